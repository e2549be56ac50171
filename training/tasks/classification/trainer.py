"""The specification, validation and class weights of a classifier's fit."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from export.graph.interface import Interface, Port
from jetwright.errors import InputError
from reco.classification.networks import NETWORKS
from reco.classification.spec import ClassifierSpec
from reco.events.container import Events
from reco.io.schema.object_resolver import Fields
from training.data.model_inputs import build_input_ports, compute_object_limit
from training.data.splits import FoldData, Splits
from training.options.groups import FitOptions, JetNetworkOptions
from training.runner.protocols import ModelVariant, Predictor, TrainedModel, Trainer
from training.tasks.classification.metadata import ClassifierMetadata
from training.tasks.classification.options import ClassWeights
from training.tasks.classification.predictor import ClassificationPredictor
from training.tasks.common.classes import get_model_classes
from training.tasks.common.selection_checks import validate_btag_threshold

MIN_CLASS_EVENTS = 10
MAX_JETS = 128
MAX_CONTEXT_OBJECTS = 16


@dataclass(frozen=True)
class ClassificationTrainer(Trainer[ClassifierSpec, FitOptions]):
    network: str
    network_fields: Fields = field(default_factory=dict)  # the dataset also reads the fields of the selection
    max_jets: int | None = None
    class_weights: ClassWeights = "balanced"
    table_metadata: dict[str, Any] = field(default_factory=dict)

    command = "classify"
    can_stream = True
    checks_overtraining = True
    interface_name: ClassVar[str] = "classifier"
    predictor_type: ClassVar[type[ClassificationPredictor]] = ClassificationPredictor

    def __post_init__(self) -> None:
        if self.max_jets is not None and not 1 <= self.max_jets <= MAX_JETS:
            raise InputError(f"--max-jets {self.max_jets}: expected 1 to {MAX_JETS}.")

    def get_min_widths(self) -> dict[str, int]:
        return {"jets": self.max_jets} if self.max_jets else {}

    def assign_strata(self, events: Events) -> np.ndarray:
        return np.asarray(events.truth)

    def build_spec(self, splits: Splits) -> ClassifierSpec:
        column_map = self.dataset.column_maps[0]
        classes = get_model_classes(column_map)
        if isinstance(self.class_weights, dict) and set(self.class_weights) != set(classes):
            raise InputError(f"--class-weights must name each class once: {', '.join(classes)}.")
        if column_map.selection:
            if not splits.events.count_jets().any():
                raise column_map.source.build_error(
                    f"the selection leaves no jet. Loosen --select or --overlap. The cuts are in {self.dataset.units}."
                )
            validate_btag_threshold(column_map.selection, splits.events, column_map)
        limits = {name: max(1, compute_object_limit(splits.events, name)) for name in self.network_fields}
        return ClassifierSpec(
            classes=classes,
            fields=self.network_fields,
            selection=column_map.selection,
            units=self.dataset.units,
            max_jets=self.max_jets or min(limits.get("jets", 0), MAX_JETS),
            context={name: min(count, MAX_CONTEXT_OBJECTS) for name, count in limits.items() if name != "jets"},
            image=column_map.image_shape,
            **{column_map.values_input_name: list(column_map.values)},
        )

    def list_variants(self, spec: ClassifierSpec) -> list[ModelVariant]:
        return [ModelVariant(self.network)]

    def validate_fold(self, spec: ClassifierSpec, fold: FoldData) -> None:
        counts = np.bincount(np.asarray(fold.train.truth), minlength=len(spec.classes))
        weights = np.transpose([_sum_class_weights(spec, fold.train), _sum_class_weights(spec, fold.validation)])
        for name, count, (training_weight, validation_weight) in zip(spec.classes, counts, weights, strict=True):
            if count < MIN_CLASS_EVENTS or min(training_weight, validation_weight) <= 0:
                raise self.dataset.sources[0].build_error(
                    f"class {name} has {count} training {self.row_name} of total weight {training_weight:.3g}, and a "
                    f"validation weight of {validation_weight:.3g}. At least {MIN_CLASS_EVENTS} {self.row_name} and "
                    f"positive totals are required. Pass more {self.row_name}, or check the classes and --weight."
                )

    def train(
        self, spec: ClassifierSpec, variant: ModelVariant, fold: FoldData, main: TrainedModel | None
    ) -> TrainedModel:
        from training.tasks.classification.training import train_classifier

        factors = np.ones(len(spec.classes))
        if isinstance(self.class_weights, dict):
            factors = np.array([self.class_weights[name] for name in spec.classes])
        if self.class_weights != "none":
            factors = factors / _sum_class_weights(spec, fold.train)
        sizes = self.options.get_group(JetNetworkOptions).network_sizes
        model = NETWORKS[spec.input_type][variant.name].build_model(spec, variant.name, **sizes)
        return train_classifier(model, fold, factors, self.options)

    def build_interface(self, spec: ClassifierSpec, variant: ModelVariant, members: list[TrainedModel]) -> Interface:
        classes = tuple(spec.classes)
        score = Port("score", (None,)) if len(classes) == 2 else Port("score", (None, len(classes)), columns=classes)
        metadata = ClassifierMetadata(
            task=self.predictor_type.task_name,
            network=variant.name,
            classes=spec.classes,
            limits=spec.object_limits,
            units=spec.units if spec.fields else None,
            selection=spec.selection,
            **self.table_metadata,
        )
        inputs = build_input_ports(spec.graph_spec)
        return Interface(self.interface_name, inputs, (score,), metadata.model_dump(exclude_defaults=True))

    def build_predictor(self, spec: ClassifierSpec, interface: Interface, members: list[TrainedModel]) -> Predictor:
        return self.predictor_type(interface)


def _sum_class_weights(spec: ClassifierSpec, events: Events) -> np.ndarray:
    return np.bincount(np.asarray(events.truth), events.weights, len(spec.classes))
