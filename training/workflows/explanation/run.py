"""Runs `training.explain`: opens the model, computes the attributions and writes the output directory."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from export.graph.interface import Port
from jetwright.errors import InputError
from jetwright.manifest import read_manifest
from reco.io.schema.column_map import validate_matching_columns, warn_default_weights
from training.data.sources import ClassSources, open_class_sources
from training.options.groups import PathLike
from training.report.sections import build_ranking_section
from training.runner.run_directory import Run, open_run_writer
from training.workflows.explanation.adapters.base import ModelAdapter
from training.workflows.explanation.adapters.output_type import read_saved_loss
from training.workflows.explanation.adapters.runs import build_run_adapter
from training.workflows.explanation.methods.dispatch import compute_attributions
from training.workflows.explanation.options import ExplainOptions
from training.workflows.explanation.results import Attributions

DEFAULT_OUTPUT = "runs/explain"
TITLES = {"shap": "SHAP values", "gradients": "Integrated gradients", "counterfactual": "Counterfactuals"}


def run_explanation(
    model: Any = None, inputs: Any = None, output: PathLike = DEFAULT_OUTPUT, **raw_options: Any
) -> tuple[dict[str, Any], Attributions]:
    """Return the content of metrics.json, and the attributions."""
    options = ExplainOptions.parse(**raw_options)
    options.validate_method_options()
    if options.property:
        options = options.model_copy(update={"spectators": [*(options.spectators or []), options.property]})
    for path in (model, options.generator):
        if isinstance(path, str | os.PathLike) and Path(path).resolve().is_relative_to(Path(output).resolve()):
            raise InputError(f"{output}: contains {path}, which would be renamed. Pass another directory to -o.")
    class_sources = open_class_sources(inputs)
    with open_run_writer(Path(output), "explain", options, [source for _, source in class_sources]) as writer:
        adapter = _open_model(model, class_sources, options)
        validate_matching_columns(adapter.column_maps)
        warn_default_weights(adapter.column_maps)
        result = compute_attributions(adapter, options, writer.directory)
        attributions = result.attributions
        attributions.write_files(writer.directory, adapter.column_maps[0])
        ranking = attributions.rank_variables()
        ranking_section = build_ranking_section(ranking, "SHAP value" if options.method == "shap" else "attribution")
        quantity = adapter.quantity
        sections = [ranking_section, *result.sections]
        if options.needs_generator():
            quantity = "the score margin of each image's class over its target"
            sections = [*result.sections, ranking_section]
        event_count = len(attributions.events)
        summary = f"In {event_count:,} events, {quantity} depends most on {ranking[0][0]}."
        metrics = {"summary": summary, "method": options.method, "explained": quantity, "events": event_count}
        metrics |= result.metrics
        title = f"{TITLES[options.method]}: {Path(adapter.label).name}"
        writer.write_results(title, metrics, sections, model=adapter.label)
    return metrics, attributions


def _open_model(model: Any, class_sources: ClassSources, options: ExplainOptions) -> ModelAdapter:
    if model is None:
        raise InputError("No model. Pass a run directory or a .keras file to -m.")
    path = Path(model) if isinstance(model, str | os.PathLike) else None
    declared_ports: Sequence[Port] = ()
    if path and (manifest := read_manifest(directory := path.parent if path.name == "model.keras" else path)):
        if (command := str(manifest.get("command"))) in ("search", "explain"):
            raise InputError(f"{path}: was made by {command}, and contains no model to explain. Pass another to -m.")
        run = Run.open(directory, command)
        if command != "export":
            return build_run_adapter(run, class_sources, options)
        path = directory / "model.keras"
        declared_ports = run.model.interface.inputs
    if path and not (path.is_file() and path.suffix.lower() in (".keras", ".h5", ".hdf5")):
        raise InputError(f"{path}: no such run directory, .keras file or .h5 file. Pass one to -m.")
    from export.external.loading import load_model
    from training.workflows.explanation.adapters.external_keras import ExternalKerasAdapter

    loaded = load_model(path, ["reco.models", *(options.modules or [])]) if path else model
    loss = read_saved_loss(path) if path else getattr(model, "loss", None)
    return ExternalKerasAdapter(loaded, str(path or model.name), declared_ports, class_sources, options, loss)
