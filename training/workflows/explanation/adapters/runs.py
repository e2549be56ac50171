"""Adapters for the models of run directories."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from jetwright.arrays import ArrayDict, map_batches, take_rows
from jetwright.errors import InputError
from reco.events.container import Events
from reco.explain.variables import is_present_object
from reco.io.reading.weights import match_weight_scales
from reco.statistics.assignment import is_correctly_assigned
from reco.statistics.weighted import compute_proportion
from training.data.folds import build_fold_input
from training.data.model_inputs import remap_truth_indices, select_hardest_objects
from training.data.sources import ClassSources
from training.runner.inference import build_explanation_inputs
from training.runner.input_checks import add_mismatch_check
from training.runner.protocols import Predictor
from training.runner.ranking import get_port_columns
from training.runner.run_directory import Run
from training.tasks.anomaly.predictor import AnomalyPredictor
from training.tasks.assignment.predictor import AssignmentPredictor
from training.tasks.classification.candidate_table import CandidatePredictor
from training.tasks.classification.predictor import ClassificationPredictor
from training.tasks.monitoring.predictor import MonitorPredictor
from training.workflows.explanation.adapters.base import Metric, ModelAdapter, ScoreAdapter, evaluate_in_batches
from training.workflows.explanation.options import ExplainOptions, ExternalModelOptions

INFERENCE_BATCH_SIZE = 128


def build_run_adapter(run: Run, class_sources: ClassSources, options: ExplainOptions) -> ModelAdapter:
    options.reject("a run directory", ExternalModelOptions)
    interface = run.model.interface
    match interface.details["task"]:
        case "assignment":
            options.reject("jet assignment, whose prediction is explained", "target", "label")
            return AssignmentAdapter(run, AssignmentPredictor(interface), class_sources, options)
        case "anomaly":
            options.reject("an anomaly score", "target")
            return AnomalyScoreAdapter(run, AnomalyPredictor(interface), class_sources, options)
        case "monitor":
            return GraphScoreAdapter(run, MonitorPredictor(interface), class_sources, options)
        case CandidatePredictor.task_name:
            return GraphScoreAdapter(run, CandidatePredictor(interface), class_sources, options)
        case ClassificationPredictor.task_name:
            return GraphScoreAdapter(run, ClassificationPredictor(interface), class_sources, options)
        case task:
            raise InputError(f"{run.path}: contains a model for {task}, which cannot be explained. Pass another to -m.")


class RunAdapter[TaskPredictor: Predictor](ModelAdapter):
    run: Run

    def __init__(
        self, run: Run, predictor: TaskPredictor, class_sources: ClassSources, options: ExplainOptions
    ) -> None:
        dataset = predictor.open_dataset(run, class_sources, options)
        self.run = run
        self.predictor = predictor
        self.label = str(run.path)
        self.column_maps = match_weight_scales(dataset.column_maps)
        self.columns = get_port_columns(run.model.interface.inputs)
        dataset = dataclasses.replace(dataset, column_maps=self.column_maps)
        self.dataset = add_mismatch_check(dataset, run, options.allow_mismatch)
        self.configure_target(options.target)

    def configure_target(self, target: str | None) -> None:
        """Select the explained quantity, if the model has several."""

    def iter_chunks(self) -> Iterator[Events]:
        return iter(self.dataset)

    @functools.cached_property
    def members(self) -> list[Any]:  # type: ignore[override]  # mypy treats a cached_property as read-only
        from export.external.loading import load_model
        from reco.layers.folds import Folds

        model = load_model(self.run.path / "model.keras", ["reco.models"])
        return list(model.members) if isinstance(model, Folds) else [model]


class GraphScoreAdapter(RunAdapter[Predictor], ScoreAdapter):
    """The values come from the exported graph, and the gradients from Keras."""

    def configure_target(self, target: str | None) -> None:
        self.classes = self.run.model.interface.details.get("classes", [])
        self.scores_anomalies = isinstance(self.predictor, MonitorPredictor)
        self.set_target(target, has_single_score=len(self.classes) <= 2)

    def build_raw_inputs(self, events: Events) -> ArrayDict:
        return build_explanation_inputs(self.run.model.interface, events)

    def compute_scores(self, batch: ArrayDict) -> np.ndarray:
        score = map_batches(self.run.model, batch, INFERENCE_BATCH_SIZE * (8 if "features" in batch else 1))["score"]
        return score.reshape(len(score), -1)

    def compute_score_tensor(self, member: Any, batch: dict[str, Any]) -> Any:
        score = member({name: batch[name] for name in self.columns})["score"]
        return score if len(score.shape) == 2 else score[:, None]


class AnomalyScoreAdapter(RunAdapter[AnomalyPredictor], ScoreAdapter):
    """A table's score is attributed to its variables, which the graph derives from the input columns."""

    scores_anomalies = True

    def configure_target(self, target: str | None) -> None:
        self.classes = []
        self.name = "image" if self.predictor.spec.image else "features"
        self.set_target(None, has_single_score=True)
        self.columns = {self.name: self.members[0].column_names}
        if self.predictor.network == "trees":  # their inference is ten times as slow
            self.evaluations_per_event //= 10

    def build_raw_inputs(self, events: Events) -> ArrayDict:
        values = np.asarray(self.members[0].select_values(events.inputs))
        return {self.name: values} | build_fold_input(self.run.model.interface, events)

    def compute_score_tensor(self, member: Any, batch: dict[str, Any]) -> Any:
        return member.combine_members(member.score_members(batch[self.name]))[:, None]


class AssignmentAdapter(RunAdapter[AssignmentPredictor]):
    """The graph returns only its best assignment's probability, so Keras computes that of a fixed assignment."""

    quantity = "the log probability of the predicted assignment"

    def has_prediction(self, events: Events) -> np.ndarray:
        return events.count_jets() >= len(self.predictor.spec.topology.products)

    def _predict_assignment(self, batch: ArrayDict) -> np.ndarray:
        return map_batches(self.run.model, batch, INFERENCE_BATCH_SIZE)["assignment"].astype("int32")

    def build_inputs(self, events: Events) -> ArrayDict:
        model = self.members[0]
        inputs = select_hardest_objects(model.hardest, events)[0] | build_fold_input(self.run.model.interface, events)
        assignment = evaluate_in_batches(self._predict_assignment, inputs)
        return inputs | {"truth": assignment, "labels": model.network.labels(assignment)}

    def _trim_padding(self, batch: ArrayDict) -> ArrayDict:
        jet_count = max(int(is_present_object(batch["jets"]).sum(axis=1).max()), self.members[0].network.min_jets)
        return batch | {"jets": batch["jets"][:, :jet_count]}

    def compute_value(self, batch: ArrayDict) -> np.ndarray:
        def compute_outputs(rows: ArrayDict) -> ArrayDict:
            return {"value": self.traced_function.compute_value(rows)}

        return map_batches(compute_outputs, self._trim_padding(batch), 4 * INFERENCE_BATCH_SIZE)["value"]

    def compute_gradient(self, batch: ArrayDict) -> tuple[np.ndarray, ArrayDict]:
        value, gradients = self.traced_function.compute_gradient(self._trim_padding(batch))
        padding = batch["jets"].shape[1] - gradients["jets"].shape[1]
        return value, gradients | {"jets": np.pad(gradients["jets"], [(0, 0), (0, padding), (0, 0)])}

    def compute_value_tensor(self, member: Any, batch: dict[str, Any]) -> Any:
        from keras import ops

        return member.network.log_probability(member.network.spec.preprocess_inputs(ops, batch))

    def build_metric(self, events: Events, inputs: ArrayDict) -> Metric:
        name = "fraction of events with unchanged assignment"
        truth = inputs["truth"]
        mask = np.ones(len(events), bool)
        if events.truth is not None and events.weights[events.is_complete].sum() > 0:
            name = "efficiency"
            truth = remap_truth_indices(events.truth, select_hardest_objects(self.members[0].hardest, events)[1])
            mask = events.is_complete

        def compute_efficiency(batch: ArrayDict) -> float:
            assignment = evaluate_in_batches(self._predict_assignment, take_rows(batch, mask))
            is_correct = is_correctly_assigned(self.predictor.spec.topology, assignment, truth[mask])
            return compute_proportion(is_correct, events.weights[mask])["value"] or 0.0

        return name, compute_efficiency
