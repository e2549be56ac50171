"""Application and evaluation of an exported classifier."""

import functools
import math
from typing import Any, ClassVar

import numpy as np

from export.graph.runtime import OnnxModel
from jetwright.arrays import ArrayDict, map_batches, take_rows
from reco.classification.spec import ClassifierSpec
from reco.events.container import Events
from reco.io.reading.dataset import Dataset
from reco.statistics.classification import check_overtraining, compute_metrics, to_class_scores
from training.data.model_inputs import compute_batch_size, get_spec_arguments
from training.data.sources import ClassSources
from training.options.groups import ReadOptions
from training.report.formatting import format_number
from training.report.page import Section
from training.runner.inference import build_explanation_inputs
from training.runner.protocols import Evaluation, EventResults, Predictor
from training.runner.ranking import BACKGROUND_POOL_SIZE, Ranking, rank_variables
from training.runner.run_directory import Run
from training.tasks.classification import report
from training.tasks.classification.metadata import ClassifierMetadata
from training.tasks.classification.schema import open_apply_dataset
from training.tasks.common.classes import build_score_columns
from training.tasks.common.report import build_roc_section


class ClassificationPredictor(Predictor):
    task_name: ClassVar[str] = "classification"
    title = "Classification"

    @functools.cached_property
    def spec(self) -> ClassifierSpec:
        """Its `fields` are the graph's, which include those that only the selection reads."""
        metadata = ClassifierMetadata.model_validate(self.interface.details)
        return ClassifierSpec(
            classes=metadata.classes,
            units=metadata.units or "GeV",
            max_jets=metadata.limits.get("jets", 0),
            context={name: count for name, count in metadata.limits.items() if name != "jets"},
            selection=metadata.selection,
            **get_spec_arguments(self.interface.inputs),
        )

    def open_dataset(self, run: Run, class_sources: ClassSources, options: ReadOptions) -> Dataset:
        return open_apply_dataset(self.spec, run, class_sources, options)

    def get_batch_size(self, jet_count: int) -> int:
        object_count = min(jet_count, self.spec.max_jets) + sum(self.spec.context.values())
        event_cost = max(object_count**2, math.prod(self.spec.image) / 4, 1)
        return compute_batch_size(event_cost, 256 if object_count else 1024)

    def build_columns(self, outputs: ArrayDict) -> ArrayDict:
        return build_score_columns(self.spec.classes, outputs["score"])

    def _build_scored_events(self, events: Events, outputs: dict[str, ArrayDict]) -> ArrayDict:
        scores = to_class_scores(outputs[self.network]["score"])
        return {"score": scores, "class": np.asarray(events.truth), "weight": events.weights}

    def compare_outputs(self, events: Events, outputs: dict[str, ArrayDict]) -> EventResults:
        scored = self._build_scored_events(events, outputs)
        rows = np.argsort(events.fingerprint)[: report.MAX_CORRELATION_ROWS]
        variables = report.compute_summary_variables(self.spec, events[rows])
        return {"events": scored, "subsample": take_rows(scored, rows), "variables": variables}

    def evaluate_results(self, evaluation: Evaluation) -> tuple[dict[str, Any], list[Section]]:
        classes = self.spec.classes
        results = evaluation.results
        test = results["events"]
        training = evaluation.training_results["events"] if evaluation.training_results else None
        metrics = {"network": self.network, "events": len(test["class"]), **compute_metrics(classes, test)}
        summary = f"AUC {format_number(metrics['auc'], '.4f')} in {metrics['events']:,} events"
        if working_points := metrics.get("working_points"):
            rejection = format_number(working_points[1]["rejection"], ".1f")
            summary += f"; at 50% efficiency for {classes[1]}, the rejection of {classes[0]} is {rejection}"
        if training:
            metrics["overtraining"] = check_overtraining(classes, training, test)
        return {"summary": f"{summary}."} | metrics, [
            build_roc_section(classes, metrics, test, training),
            report.build_confusion_section(classes, metrics),
            report.build_response_section(classes, metrics, test, training),
            report.build_correlation_section(classes, results["subsample"], results["variables"]),
        ]

    def rank_variables(self, model: OnnxModel, events: Events, seed: int) -> Ranking:
        def predict_scores(batch: ArrayDict) -> np.ndarray:
            return to_class_scores(map_batches(model, batch, self.get_batch_size(self.spec.max_jets))["score"])

        def predict_target_score(batch: ArrayDict) -> np.ndarray:
            """Return the probability of the class that is predicted for the unperturbed event."""
            return np.asarray(np.take_along_axis(predict_scores(batch), batch["target_class"][:, None], axis=1)[:, 0])

        # Interleave the classes, so that the first rows include a rare class.
        truth = np.asarray(events.truth)
        class_count = len(self.spec.classes)
        class_rows = [np.flatnonzero(truth == index)[: BACKGROUND_POOL_SIZE // 2] for index in range(class_count)]
        order = np.argsort(np.concatenate([np.arange(len(rows)) for rows in class_rows]), kind="stable")
        rows = np.concatenate(class_rows)[order][: class_count * max(100, min(map(len, class_rows)))]
        event_counts = np.bincount(truth, minlength=class_count)
        mean_weights = np.bincount(truth, events.weights, class_count) / np.maximum(event_counts, 1)
        weights = events.weights[rows] / np.abs(mean_weights[truth[rows]]).clip(1e-300)
        inputs = build_explanation_inputs(model.interface, events[rows])
        inputs["target_class"] = predict_scores(inputs).argmax(axis=1)
        return rank_variables(predict_target_score, model.interface.inputs, inputs, weights, seed)
