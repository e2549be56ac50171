"""What a kind of model provides: a stateless `Trainer`, and a `Predictor` built from its graph's metadata."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from export.graph.interface import Interface
from export.graph.runtime import OnnxModel
from jetwright.arrays import ArrayDict
from reco.events.container import Events
from reco.events.hashing import assign_splits
from reco.io.reading.dataset import Dataset
from reco.spec import InputSpec
from training.data.model_inputs import iter_batches_by_jet_count
from training.data.sources import ClassSources
from training.data.splits import FoldData, Splits
from training.options.groups import FitOptions, ReadOptions
from training.report.page import Section
from training.runner.parity_inputs import build_parity_inputs
from training.runner.ranking import Ranking
from training.runner.run_directory import Run

if TYPE_CHECKING:
    import keras

type EventResults = dict[str, ArrayDict]  # groups of arrays with one row for each event


@dataclass(frozen=True)
class ModelVariant:
    """One of the models that a fit trains and evaluates. Only the first, main one is exported in every format."""

    name: str  # the key of its outputs; the main variant's is the network's name
    is_baseline: bool = False  # its graph is stored in the run, for the reports of `-f 0`
    reuses_main_model: bool = False  # `Trainer.train` receives the main variant's result


@dataclass(frozen=True)
class TrainedModel:
    model: keras.Model  # raw values in, predictions out
    history: dict[str, list[float]] = field(default_factory=dict)


@dataclass(frozen=True)
class Evaluation:
    dataset: Dataset
    models: dict[str, OnnxModel]  # by variant, the main one first
    results: EventResults  # of the test events
    training_results: EventResults | None = None  # of some training events, if `Trainer.checks_overtraining`


@dataclass(frozen=True)
class Predictor(ABC):
    """Runs and evaluates an exported graph, in both `-f 1` and `-f 0`. Never imports Keras."""

    interface: Interface
    row_name: ClassVar[str] = "events"
    max_evaluation_events: ClassVar[int] = 2_000_000  # in `-f 0`

    @property
    def network(self) -> str:
        return str(self.interface.details["network"])

    @property
    @abstractmethod
    def spec(self) -> InputSpec: ...

    @property
    @abstractmethod
    def title(self) -> str: ...

    @abstractmethod
    def open_dataset(self, run: Run, class_sources: ClassSources, options: ReadOptions) -> Dataset:
        """Map new sources to the inputs of `run`."""

    @abstractmethod
    def get_batch_size(self, jet_count: int) -> int: ...

    def iter_batches(self, events: Events) -> Iterator[tuple[np.ndarray, ArrayDict]]:
        """Yield row indices of `events`, and the graph's inputs for those rows."""
        return iter_batches_by_jet_count(events, self.get_batch_size)

    def build_parity_inputs(self, events: Events) -> list[ArrayDict]:
        """Return real and edge-case batches on which the exports must equal Keras."""
        return build_parity_inputs(events, self.spec, self.get_batch_size(self.spec.max_jets))

    @abstractmethod
    def build_columns(self, outputs: ArrayDict) -> ArrayDict:
        """Convert the graph's outputs to columns of the predictions."""

    def get_group_keys(self, events: Events) -> ArrayDict:
        """Return what `build_group_columns` needs of these rows, or nothing if every column depends on one row."""
        return {}

    def build_group_columns(self, columns: ArrayDict, group_keys: ArrayDict) -> ArrayDict:
        """Return the columns that depend on several rows, given all the rows of one source."""
        return {}

    @abstractmethod
    def compare_outputs(self, events: Events, outputs: dict[str, ArrayDict]) -> EventResults:
        """Return what `evaluate_results` needs of `events`, given each variant's outputs."""

    @abstractmethod
    def evaluate_results(self, evaluation: Evaluation) -> tuple[dict[str, Any], list[Section]]:
        """Return the metrics, with a one-line `summary`, and the report's sections."""

    @abstractmethod
    def rank_variables(self, model: OnnxModel, events: Events, seed: int) -> Ranking: ...


@dataclass(frozen=True)
class Trainer[Spec, Options: FitOptions](ABC):
    """The runner calls the methods in the order of their definition. Only `train` and later ones may import Keras."""

    dataset: Dataset
    options: Options
    command: ClassVar[str]
    row_name: ClassVar[str] = "events"
    can_stream: ClassVar[bool] = False  # `train` accepts a `FoldData.stream`, and `assign_splits` is the default one

    @property
    def checks_overtraining(self) -> bool:
        return False

    def get_min_widths(self) -> dict[str, int]:
        """Return the number of objects that the network may use of each collection, whatever the sample's widths."""
        return {}

    def assign_strata(self, events: Events) -> np.ndarray:
        """Where only a subsample fits in memory, each stratum gets the same quota."""
        return np.zeros(len(events), "int8")

    def assign_splits(self, events: Events) -> np.ndarray:
        """Return TRAIN, VALIDATION or TEST for each event."""
        return assign_splits(events.key)

    @abstractmethod
    def build_spec(self, splits: Splits) -> Spec:
        """Return everything that the sample determines about the model."""

    @abstractmethod
    def list_variants(self, spec: Spec) -> list[ModelVariant]: ...

    @abstractmethod
    def validate_fold(self, spec: Spec, fold: FoldData) -> None:
        """Raise `InputError` if no model can be trained on `fold`."""

    @abstractmethod
    def train(self, spec: Spec, variant: ModelVariant, fold: FoldData, main: TrainedModel | None) -> TrainedModel:
        """May run on a worker."""

    @abstractmethod
    def build_interface(self, spec: Spec, variant: ModelVariant, members: list[TrainedModel]) -> Interface:
        """`members` has the variant's model of each fold."""

    @abstractmethod
    def build_predictor(self, spec: Spec, interface: Interface, members: list[TrainedModel]) -> Predictor:
        """Return the main variant's predictor, with any results that only training can provide."""
