"""`--method shap`."""

import json
import logging
from pathlib import Path
from typing import Any

import numpy as np

from jetwright.arrays import ArrayDict, take_rows
from jetwright.errors import InputError
from reco.explain.background import draw_background_indices
from reco.explain.pruning import prune_variables
from reco.explain.shapley import compute_importance, compute_shap_values
from reco.explain.variables import VariableMap
from reco.physics.naming import to_singular
from training.parallel.executor import get_thread_count
from training.workflows.explanation.adapters.base import ModelAdapter
from training.workflows.explanation.options import ExplainOptions
from training.workflows.explanation.report import shap_values as report
from training.workflows.explanation.results import Attributions, ExplanationResult
from training.workflows.explanation.sampling import EventPool

log = logging.getLogger("jetwright")

TABLE_BACKGROUND_SIZE = 100
NON_TABLE_BACKGROUND_SIZE = 16  # these models are much slower to evaluate
MIN_HELD_OUT_EVENTS = 100
VARIABLES_FILE = "variables.json"


def explain_by_shap(
    model: ModelAdapter, pool: EventPool, inputs: ArrayDict, event_count: int, options: ExplainOptions, directory: Path
) -> ExplanationResult:
    rng = np.random.default_rng(options.seed)
    by_object = options.group == "jet"
    variables = VariableMap.from_inputs(inputs, model.columns, by_object)
    is_table = all(inputs[name].ndim == 2 for name in model.columns)
    default_size = TABLE_BACKGROUND_SIZE if is_table else NON_TABLE_BACKGROUND_SIZE
    background_size = min(options.background or default_size, len(pool.events))
    pass_budget = model.evaluations_per_event // (2 * len(variables) * background_size) if is_table else 1
    pass_count = options.permutations or int(np.clip(pass_budget, 1 if len(variables) > 100 else 2, 16))
    message = "SHAP values of %d variables in %s events, with %d background samples."
    log.info(message, len(variables), f"{event_count:,}", background_size)
    background_indices = draw_background_indices(inputs, event_count, background_size, rng, True)
    values, base, output, sampling_error = compute_shap_values(
        model.compute_value, inputs, variables, background_indices, pass_count, rng, get_thread_count()
    )
    if not np.isfinite(values).all():
        raise InputError(f"{model.label}: the output is not finite for inputs mixed between events. Check the inputs.")
    events = pool.events[:event_count]
    explained_inputs = take_rows(inputs, slice(event_count))
    variable_values = variables.compute_display_values(explained_inputs, by_object)
    class_columns = model.build_class_columns(explained_inputs)
    attributions = Attributions(events, variables.names, values, base, output, variable_values, class_columns)
    order = np.argsort(-compute_importance(values, events.weights)[0], kind="stable")
    pruning = _evaluate_pruning(model, pool, inputs, variables, order, rng)
    if not by_object and all(model.columns.values()):
        content = _build_variables_file(model, pruning["kept"])
        (directory / VARIABLES_FILE).write_text(json.dumps(content, indent=2) + "\n")
        pruning["file"] = VARIABLES_FILE
    metrics = {"background": background_size, "permutations": pass_count, "sampling_error": sampling_error}
    sections = report.build_value_sections(attributions, model.quantity, sampling_error)
    sections += report.build_region_sections(attributions, explained_inputs, variables)
    sections.append(report.build_pruning_section(pruning))
    return ExplanationResult(attributions, metrics | {"pruning": pruning}, sections)


def _evaluate_pruning(
    model: ModelAdapter,
    pool: EventPool,
    inputs: ArrayDict,
    variables: VariableMap,
    order: np.ndarray,
    rng: np.random.Generator,
) -> dict[str, Any]:
    held_out_count = int((~pool.was_in_training).sum())
    is_held_out = held_out_count >= min(MIN_HELD_OUT_EVENTS, len(pool.events))
    rows = slice(held_out_count if is_held_out else None)
    metric_name, metric = model.build_metric(pool.events[rows], take_rows(inputs, rows))
    curve = prune_variables(metric, take_rows(inputs, rows), variables, order, rng)
    return {
        "metric": metric_name,
        "events": len(pool.events[rows]),
        "includes_fitted_events": not is_held_out,
        "by_variables_kept": {str(count): value for count, value in curve.metrics.items()},
        "kept": [variables.names[index] for index in order[: curve.min_variable_count]],
    }


def _build_variables_file(model: ModelAdapter, selected: list[str]) -> list[str] | dict[str, Any]:
    """Return a `-j` file for a new fit on the `selected` variables, with the run's column mappings for them."""
    if model.run is None:
        return selected
    mass = model.run.model.interface.details.get("mass")
    selected = [name for name in selected if name != mass]  # an anomaly fit has a separate option for its mass
    content = model.run.variables.to_dict() | {"use": selected}
    for key in ("features", "scalars"):
        content[key] = {name: column for name, column in getattr(model.run.variables, key).items() if name in selected}
    for collection, fields in model.run.variables.collections.items():
        extra_fields = model.columns.get(collection, ())[4 if collection == "jets" else 3 :]
        dropped = {field for field in extra_fields if f"{to_singular(collection)}_{field}" not in selected}
        content[collection] = {field: column for field, column in fields.items() if field not in dropped}
    content = {key: value for key, value in content.items() if value != {}}
    return selected if list(content) == ["use"] else content
