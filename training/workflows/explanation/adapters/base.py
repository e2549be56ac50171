"""The interface between a model and the attribution methods."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jetwright.arrays import ArrayDict, take_rows
from jetwright.errors import InputError
from reco.events.container import Events
from reco.explain.background import assign_event_groups, split_into_batches
from reco.io.schema.column_map import ColumnMap
from reco.statistics.classification import average_defined_values, compute_class_aucs
from reco.statistics.weighted import compute_roc_auc
from training.runner.run_directory import Run

if TYPE_CHECKING:
    from training.engine.backends.tensorflow.gradients import TracedFunction

MAX_BATCH_VALUES = 1 << 18
MAX_LISTED_CHOICES = 20
COEFFICIENTS_KEY = "score_coefficients"

type Metric = tuple[str, Callable[[ArrayDict], float]]  # a name, and a function of perturbed inputs of the same events


class ModelAdapter(ABC):
    """A model, together with the files that it is explained on."""

    label: str  # the model's name in messages
    members: list[Any]  # the Keras model of each fold
    column_maps: list[ColumnMap]
    columns: dict[str, Sequence[str]]  # of each explained input; empty for an image
    quantity: str  # a description of the explained value
    run: Run | None = None
    scores_anomalies = False  # a blank image is then an outlier, not a neutral baseline
    evaluations_per_event = 20_000  # within this budget, SHAP uses more permutations for a narrow table

    @abstractmethod
    def iter_chunks(self) -> Iterator[Events]: ...

    @abstractmethod
    def build_inputs(self, events: Events) -> ArrayDict:
        """Return the explained inputs, and the per-event constants that `compute_value` needs."""

    def has_prediction(self, events: Events) -> np.ndarray:
        return np.ones(len(events), bool)

    @abstractmethod
    def compute_value_tensor(self, member: Any, batch: dict[str, Any]) -> Any:
        """The equivalent of `compute_value` in Keras operations, for one of `members`."""

    @abstractmethod
    def build_metric(self, events: Events, inputs: ArrayDict) -> Metric:
        """Compare with the truth if `events` have it, and otherwise with the predictions for unperturbed `inputs`."""

    def build_class_columns(self, inputs: ArrayDict) -> ArrayDict:
        """Return the column of attributions.csv that names each event's explained class, if that varies by event."""
        return {}

    def _trace_members(self, function: Callable[[Any, dict[str, Any]], Any]) -> TracedFunction:
        from training.engine.backends.tensorflow.gradients import TracedFunction

        return TracedFunction([functools.partial(function, member) for member in self.members], list(self.columns))

    @functools.cached_property
    def traced_function(self) -> TracedFunction:
        return self._trace_members(self.compute_value_tensor)

    def compute_value(self, batch: ArrayDict) -> np.ndarray:
        """Return the explained quantity of each row. The rows must be in one group of `assign_event_groups`."""
        return self.traced_function.compute_value(batch)

    def compute_gradient(self, batch: ArrayDict) -> tuple[np.ndarray, ArrayDict]:
        return self.traced_function.compute_gradient(batch)


def evaluate_in_batches(function: Callable[[ArrayDict], np.ndarray], inputs: ArrayDict) -> np.ndarray:
    """Call `function` on batches within the groups of `assign_event_groups`, and restore the row order."""
    size = int(np.clip(MAX_BATCH_VALUES // sum(values[0].size for values in inputs.values()), 1, 4096))
    batches = split_into_batches(assign_event_groups(inputs), size)
    outputs = np.concatenate([function(take_rows(inputs, rows)) for rows in batches])
    return np.asarray(outputs[np.concatenate(batches).argsort()])


class ScoreAdapter(ModelAdapter):
    """A model with one score, or one per class. The explained value is their sum, weighted by `COEFFICIENTS_KEY`."""

    classes: list[str]  # a single score is that of the second of two classes; empty for other outputs
    target: int | None = None  # the index of the explained class, or of one of several output columns

    @abstractmethod
    def build_raw_inputs(self, events: Events) -> ArrayDict: ...

    @abstractmethod
    def compute_score_tensor(self, member: Any, batch: dict[str, Any]) -> Any:
        """The equivalent of `compute_scores` in Keras operations, for one of `members`."""

    @functools.cached_property
    def _traced_scores(self) -> TracedFunction:
        return self._trace_members(self.compute_score_tensor)

    def compute_scores(self, batch: ArrayDict) -> np.ndarray:
        """Return [rows, scores]. The rows must be in one group of `assign_event_groups`."""
        return self._traced_scores.compute_value({name: batch[name] for name in batch if name != COEFFICIENTS_KEY})

    def set_target(self, target: str | None, has_single_score: bool) -> None:
        """Explain the only score, or that of the class `target`, or else that of each event's predicted class."""
        self.target = None if target is None else self.find_target_index(target, self.classes)
        if has_single_score:
            self.quantity = "minus the score" if self.target == 0 else "the score"
        else:
            class_name = "the predicted class" if self.target is None else self.classes[self.target]
            self.quantity = f"the score of {class_name}"

    def find_target_index(self, target: str, names: list[str]) -> int:
        """Look `target` up in `names`, ignoring case. If no name is a number, `target` may also be an index."""
        lower_names = [name.lower() for name in names]
        if target.lower() in lower_names:
            return names.index(target) if target in names else lower_names.index(target.lower())
        if target.isdecimal() and int(target) < len(names) and not any(name.isdecimal() for name in names):
            return int(target)
        raise InputError(
            f"--target: {self.label} has no class {target}, and no output column with that name or index. "
            f"The choices are: {format_choices(names) or 'none'}."
        )

    def resolve_target(self, events: Events, scores: np.ndarray) -> None:
        """Set `classes`, `target` and `quantity`, if they depend on the `scores` of the unperturbed `events`."""

    def get_labels(self, events: Events) -> np.ndarray | None:
        """Return each event's index in `classes`, or None if the input has no usable labels."""
        return events.truth

    def build_inputs(self, events: Events) -> ArrayDict:
        inputs = self.build_raw_inputs(events)
        scores = evaluate_in_batches(self.compute_scores, inputs)
        self.resolve_target(events, scores)
        predicted = np.ones(len(scores), int) if scores.shape[1] == 1 else scores.argmax(axis=1)
        labels = predicted if self.target is None else np.full(len(scores), self.target)
        return inputs | {COEFFICIENTS_KEY: build_class_coefficients(labels, scores.shape[1])}

    def build_class_columns(self, inputs: ArrayDict) -> ArrayDict:
        if self.target is not None or inputs[COEFFICIENTS_KEY].shape[1] == 1:
            return {}
        return {"explained_class": np.array(self.classes)[inputs[COEFFICIENTS_KEY].argmax(axis=1)]}

    def compute_value(self, batch: ArrayDict) -> np.ndarray:
        return np.asarray((self.compute_scores(batch) * batch[COEFFICIENTS_KEY].astype("float64")).sum(axis=1))

    def compute_value_tensor(self, member: Any, batch: dict[str, Any]) -> Any:
        from keras import ops

        scores = ops.cast(self.compute_score_tensor(member, batch), "float64")
        return ops.sum(scores * ops.cast(batch[COEFFICIENTS_KEY], "float64"), axis=1)

    def build_metric(self, events: Events, inputs: ArrayDict) -> Metric:
        from scipy.stats import rankdata

        compute_scores = functools.partial(evaluate_in_batches, self.compute_scores)
        reference = compute_scores(inputs)
        labels = self.get_labels(events)
        column = self.target if self.target is not None and reference.shape[1] > 1 else 0

        def compute_auc(scores: np.ndarray) -> float | None:
            assert labels is not None
            if scores.shape[1] == 1:
                return compute_roc_auc(scores[:, 0], labels > 0, events.weights)
            aucs = compute_class_aucs(self.classes, {"score": scores, "class": labels, "weight": events.weights})
            return average_defined_values(aucs.values())

        def compute_agreement(batch: ArrayDict) -> float:
            return float(np.mean(compute_scores(batch).argmax(axis=1) == reference.argmax(axis=1)))

        def compute_rank_correlation(batch: ArrayDict) -> float:
            ranks = rankdata([reference[:, column], compute_scores(batch)[:, column]], axis=1)
            with np.errstate(invalid="ignore", divide="ignore"):  # it is undefined for a constant score
                return float(np.nan_to_num(np.corrcoef(ranks)[0, 1]))

        if labels is not None and compute_auc(reference) is not None:
            return "AUC", lambda batch: compute_auc(compute_scores(batch)) or 0.0
        if reference.shape[1] > 1 and self.target is None:
            return "fraction of events with unchanged class", compute_agreement
        return "rank correlation with the full score", compute_rank_correlation


def build_class_coefficients(labels: np.ndarray, score_count: int) -> np.ndarray:
    """Return the coefficients [events, scores] that select the score of each label: one-hot, or ±1 for one score."""
    if score_count == 1:
        return np.where(labels[:, None] == 0, -1, 1).astype("float32")
    return np.asarray(labels[:, None] == np.arange(score_count), "float32")


def format_choices(names: list[str]) -> str:
    return ", ".join(names if len(names) <= MAX_LISTED_CHOICES else [*names[: MAX_LISTED_CHOICES - 1], "…", names[-1]])
