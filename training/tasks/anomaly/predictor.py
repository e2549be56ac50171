"""Applies and evaluates an anomaly score."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from export.graph.interface import Port
from export.graph.runtime import OnnxModel
from jetwright.arrays import ArrayDict, take_rows
from reco.anomaly.spec import AnomalySpec
from reco.events.container import Events
from reco.io.reading.dataset import Dataset
from reco.statistics.anomaly import compute_significance_improvement
from reco.statistics.regions import Regions
from training.data.model_inputs import compute_batch_size, get_spec_arguments
from training.data.sources import ClassSources
from training.options.groups import ReadOptions
from training.report.formatting import format_number
from training.report.page import Section
from training.runner.protocols import Evaluation, EventResults, Predictor
from training.runner.ranking import Ranking, rank_variables
from training.runner.run_directory import Run
from training.tasks.anomaly import report, schema
from training.tasks.anomaly.metadata import AnomalyMetadata
from training.tasks.anomaly.options import build_regions
from training.tasks.common.table_selection import validate_table_selection

if TYPE_CHECKING:
    from training.tasks.anomaly.training import TrainedScore

GALLERY_GROUP_SIZE = 4  # of both the most anomalous and the typical events
MAX_RANKING_CANDIDATES = 20_000
MAX_RANKED_ANOMALIES = 100


@dataclass(frozen=True)
class AnomalyPredictor(Predictor):
    trained_scores: Sequence[TrainedScore] = ()  # each fold's Keras model; empty in `-f 0`
    title = "Anomaly score"

    @cached_property
    def metadata(self) -> AnomalyMetadata:
        return AnomalyMetadata.model_validate(self.interface.details)

    @cached_property
    def spec(self) -> AnomalySpec:
        arguments = get_spec_arguments(self.interface.inputs)
        return AnomalySpec(variables=self.metadata.variables, mass=self.metadata.mass, **arguments)

    @property
    def regions(self) -> Regions | None:
        return build_regions(self.metadata.window, self.metadata.side_bands)

    def open_dataset(self, run: Run, class_sources: ClassSources, options: ReadOptions) -> Dataset:
        column_maps = schema.resolve_anomaly_columns(self.spec, class_sources, options.load_variables(), run.variables)
        validate_table_selection(self.interface.details, column_maps)
        return Dataset.open(column_maps)

    def get_batch_size(self, jet_count: int) -> int:
        return compute_batch_size(max(math.prod(self.spec.image) / 4, 1), 256 if self.spec.image else 1024)

    def build_parity_inputs(self, events: Events) -> list[ArrayDict]:
        """Omit the rows that are within rounding error of a tree's threshold."""
        batches = super().build_parity_inputs(events)
        if self.network != "trees":
            return batches
        models = [score.model for score in self.trained_scores]
        masks = (~np.any([model.is_near_threshold(batch) for model in models], axis=0) for batch in batches)
        return [take_rows(batch, mask) for batch, mask in zip(batches, masks, strict=True) if mask.any()] or batches

    def build_columns(self, outputs: ArrayDict) -> ArrayDict:
        return {"score": outputs["score"]}

    def compare_outputs(self, events: Events, outputs: dict[str, ArrayDict]) -> EventResults:
        columns = {
            "weight": events.weights,
            "signal": np.zeros(len(events), bool) if events.truth is None else events.truth == 1,
            "mass": schema.extract_mass(self.spec, events),
            "window": schema.compute_window_mask(self.spec, self.regions, events),
        }
        results = {"events": columns | outputs[self.network]}
        results["contamination"] = {name: output["score"] for name, output in outputs.items() if name != self.network}
        if names := self.spec.variables[: report.MAX_PLOTTED_VARIABLES]:
            values = self.spec.select_columns(np, events.inputs["features"], names)
            results["variables"] = dict(zip(names, values.T, strict=True))
        if self.trained_scores and self.metadata.method == "autoencoder":
            model = self.trained_scores[0].model
            order = np.argsort(-outputs[self.network]["score"])
            rows = np.r_[order[:GALLERY_GROUP_SIZE], order[len(order) // 2 :][:GALLERY_GROUP_SIZE]]
            original, reconstruction = model.reconstruct_images(model.select_values(events[rows].inputs))
            results["gallery"] = {"original": np.asarray(original), "reconstruction": np.asarray(reconstruction)}
        return results

    def evaluate_results(self, evaluation: Evaluation) -> tuple[dict[str, Any], list[Section]]:
        results = evaluation.results
        events = results["events"]
        window_events = take_rows(events, events["window"])
        is_signal = window_events["signal"]

        def evaluate_score(score: np.ndarray) -> dict[str, Any]:
            return compute_significance_improvement(score[events["window"]], is_signal, window_events["weight"])

        region = " in the window" if self.regions else ""
        event_count = len(events["weight"])
        metrics = {
            "summary": f"Scored {event_count:,} events; a ROC curve requires labelled signal and background{region}.",
            "method": self.metadata.method,
            "network": self.network,
            "events": event_count,
            **evaluate_score(events["score"]),
            "working_points": self.metadata.working_points,
        }
        sections = []
        if metrics["auc"] is not None:
            metrics["summary"] = (
                f"AUC {metrics['auc']:.3f} for {is_signal.sum():,} signal and {(~is_signal).sum():,} background "
                f"events{region}; the significance improves by up to {format_number(metrics['max_sic'], '.1f')}."
            )
            metrics["members"] = [evaluate_score(score) for score in events["members"].T]
            sections.append(report.build_performance_section(metrics, window_events))
        if results["contamination"]:
            metrics["contamination"] = {name: evaluate_score(score) for name, score in results["contamination"].items()}
            sections.append(report.build_contamination_section(metrics["contamination"]))
        sections.append(report.build_score_section(window_events, self.metadata.working_points))
        if self.spec.mass:
            sections.append(report.build_spectrum_section(events, self.spec.mass, self.regions))
        if "variables" in results:
            sections.append(report.build_input_section(events, results["variables"], self.regions, self._background))
        if "gallery" in results:
            sections.append(report.build_gallery_section(**results["gallery"]))
        return metrics, sections

    @property
    def _background(self) -> tuple[ArrayDict, np.ndarray] | None:
        """The variables and weights of the background model of weak supervision."""
        if not self.trained_scores or self.metadata.method == "autoencoder":
            return None
        values, weights = self.trained_scores[0].background
        return dict(zip(self.trained_scores[0].model.column_names, values.T, strict=True)), weights

    def rank_variables(self, model: OnnxModel, events: Events, seed: int) -> Ranking:
        """Half of the ranked events are the most anomalous. Uses Keras, because the graph derives its variables."""
        keras_model = self.trained_scores[0].model
        if (in_window := schema.compute_window_mask(self.spec, self.regions, events)).sum() > 10:
            events = events[in_window]
        values = np.asarray(keras_model.select_values(events[:MAX_RANKING_CANDIDATES].inputs))
        top_rows = np.argsort(-keras_model.predict_scores(values))[: min(MAX_RANKED_ANOMALIES, len(values) // 10)]
        rows = np.r_[top_rows, np.setdiff1d(np.arange(len(values)), top_rows)]
        port = Port("values", (None, *values.shape[1:]), columns=tuple(keras_model.column_names))

        def predict_scores(batch: ArrayDict) -> np.ndarray:
            score = keras_model.predict_scores(batch[port.name])
            # The sigmoid suppresses variations of the log odds far below any cut.
            return score if self.metadata.method == "autoencoder" else (1 + np.tanh(score / 2)) / 2

        return rank_variables(predict_scores, [port], {port.name: values[rows]}, events.weights[rows], seed)
