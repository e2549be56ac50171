"""Sampling the events to explain, and dispatching to the attribution method."""

import logging
from pathlib import Path

import numpy as np

from jetwright.arrays import ArrayDict, take_rows
from jetwright.errors import InputError
from reco.explain.baselines import build_baselines
from training.workflows.explanation.adapters.base import ModelAdapter, evaluate_in_batches
from training.workflows.explanation.generator.graph import generate_counterfactuals
from training.workflows.explanation.generator.image_pool import ImagePool
from training.workflows.explanation.methods import counterfactual
from training.workflows.explanation.methods.gradients import explain_by_gradients
from training.workflows.explanation.methods.shap_values import explain_by_shap
from training.workflows.explanation.options import NON_TABLE_EVENT_COUNT, TABLE_EVENT_COUNT, ExplainOptions
from training.workflows.explanation.results import ExplanationResult
from training.workflows.explanation.sampling import EventPool, read_pool

log = logging.getLogger("jetwright")

POOL_SIZE = 5000
GENERATOR_POOL_SIZE = 50_000


def compute_attributions(model: ModelAdapter, options: ExplainOptions, directory: Path) -> ExplanationResult:
    needs_generator = options.needs_generator()
    pool_size = GENERATOR_POOL_SIZE if needs_generator else POOL_SIZE
    # A generator needs events from all three splits.
    pool = read_pool(model, options.max_events or 2, pool_size, options.seed, held_out_first=not needs_generator)
    pool, inputs = _drop_non_finite_outputs(model, pool, model.build_inputs(pool.events))
    ranks = {inputs[name].ndim for name in model.columns}
    default_count = TABLE_EVENT_COUNT if ranks == {2} else NON_TABLE_EVENT_COUNT
    event_count = min(options.max_events or default_count, len(pool.events))
    if options.group == "jet" and 3 not in ranks:
        raise InputError(f"--group jet: {model.label} has no input of jets or other objects. Remove the option.")
    if options.method == "shap":
        return explain_by_shap(model, pool, inputs, event_count, options, directory)
    if needs_generator:
        image_pool = ImagePool(model, pool.events, inputs)
        generated = generate_counterfactuals(image_pool, event_count, options, directory)
        if options.method == "gradients":
            return counterfactual.integrate_from_counterfactuals(image_pool, generated, options)
        return counterfactual.explain_by_counterfactuals(image_pool, generated, options)
    baseline = options.baseline or ("zero" if ranks == {4} and not model.scores_anomalies else "data")
    if baseline == "blurred" and 4 not in ranks:
        raise InputError(f"--baseline blurred: {model.label} has no image input. Pass zero, noise or data.")
    baselines = build_baselines(baseline, inputs, list(model.columns), event_count, np.random.default_rng(options.seed))
    inputs = take_rows(inputs, slice(event_count))
    events = pool.events[:event_count]
    result = explain_by_gradients(model, events, inputs, baselines, options, model.build_class_columns(inputs))
    result.metrics["baseline"] = baseline
    return result


def _drop_non_finite_outputs(model: ModelAdapter, pool: EventPool, inputs: ArrayDict) -> tuple[EventPool, ArrayDict]:
    is_finite = np.isfinite(evaluate_in_batches(model.compute_value, inputs))
    if is_finite.sum() < 2:
        source = model.column_maps[0].source
        raise InputError(f"{model.label}: fewer than two outputs for {source.label} are finite. Check the inputs.")
    if is_finite.all():
        return pool, inputs
    log.warning("Skipping %s events whose output is not finite.", f"{(~is_finite).sum():,}")
    return EventPool(pool.events[is_finite], pool.was_in_training[is_finite]), take_rows(inputs, is_finite)
