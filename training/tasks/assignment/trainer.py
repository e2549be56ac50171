"""Builds, validates and trains an assignment model and its χ² baseline."""

import logging
from dataclasses import dataclass
from typing import Self

import numpy as np

from export.graph.interface import Interface
from jetwright.errors import InputError
from reco.assignment.networks import BASELINE_NETWORK, BUILTIN_NETWORKS, DEFAULT_NETWORK, NETWORKS
from reco.assignment.spec import AssignmentSpec
from reco.events.container import Events
from reco.io.formats.spanet import NO_CLASS
from reco.io.reading.dataset import Dataset
from reco.io.schema.variables import Variables
from reco.physics.combinatorics import compute_jet_limit
from reco.registry import validate_network
from training.data.model_inputs import build_input_ports, compute_object_limit
from training.data.sources import ClassSources
from training.data.splits import FoldData, Splits
from training.options.groups import ParallelOptions
from training.runner.protocols import ModelVariant, TrainedModel, Trainer
from training.tasks.assignment import mass_study
from training.tasks.assignment.metadata import AssignmentMetadata, TrainedMasses
from training.tasks.assignment.options import RecoOptions
from training.tasks.assignment.outputs import build_output_ports
from training.tasks.assignment.predictor import AssignmentPredictor
from training.tasks.assignment.schema import (
    DecaySchema,
    open_weighted_dataset,
    resolve_decay,
    select_assignable,
    validate_selection,
)
from training.tasks.common.classes import get_model_classes

log = logging.getLogger("jetwright")

MIN_COMPLETE_EVENTS = 10


@dataclass(frozen=True)
class AssignmentPlan:
    spec: AssignmentSpec
    trained_masses: TrainedMasses
    background: Events | None  # read before training, so that an error in it is raised early

    def get_spec(self, variant: ModelVariant) -> AssignmentSpec:
        baseline_fields = {"scale_blind": False, "classes": [], "physics": False}
        return self.spec.model_copy(update=baseline_fields) if variant.is_baseline else self.spec


@dataclass(frozen=True, kw_only=True)
class TrainedAssigner(TrainedModel):
    output_shapes: dict[str, tuple[int, ...]]  # without the batch axis


@dataclass(frozen=True)
class AssignmentTrainer(Trainer[AssignmentPlan, RecoOptions]):
    schema: DecaySchema
    network: str
    jet_limit: int
    background: Dataset | None

    command = "reco"
    can_stream = True

    @classmethod
    def from_sources(cls, sources: ClassSources, variables: Variables, options: RecoOptions) -> tuple[Self, Variables]:
        """Also return `variables`, merged with those of the topology file."""
        network = options.network or DEFAULT_NETWORK
        validate_network(NETWORKS, network, options.network_sizes)
        if network not in (DEFAULT_NETWORK, BASELINE_NETWORK):
            options.reject(network, "beam")
        if network not in BUILTIN_NETWORKS:
            options.reject("a custom network", ParallelOptions)
        schema, variables, column_maps = resolve_decay(sources, variables, options)
        if column_maps[0].has_classes and network != DEFAULT_NETWORK:
            raise InputError(
                f"Only {DEFAULT_NETWORK} has a classification head. Remove --network, or the classes (--label none)."
            )
        topology = schema.topology
        jet_limit = min(compute_jet_limit(topology), NETWORKS[network].get_jet_limit(topology))
        if options.max_jets is not None and not len(topology.products) <= options.max_jets <= jet_limit:
            raise InputError(
                f"--max-jets {options.max_jets}: {topology.name} accepts {len(topology.products)} to {jet_limit} "
                f"with {network}."
            )
        dataset = open_weighted_dataset(column_maps, options.units)
        background = None
        if options.background is not None:
            background = schema.open_background(options.background, variables, dataset.units)
        return cls(dataset, options, schema, network, jet_limit, background), variables

    def get_min_widths(self) -> dict[str, int]:
        return {"jets": self.options.max_jets or len(self.schema.topology.products)} | self.schema.topology.context

    def assign_splits(self, events: Events) -> np.ndarray:
        # Events that the selection empties have equal hashes, so the split would fail with a misleading message.
        if self.schema.selection:
            validate_selection(self.schema, events, self.dataset, bool(self.options.folds))
        return super().assign_splits(events)

    def build_spec(self, splits: Splits) -> AssignmentPlan:
        events = splits.events
        topology = self.schema.topology
        column_map = self.dataset.column_maps[0]
        if column_map.has_classes and not self.dataset.class_names:
            log.warning("%s is -1 in every event, so no classification head is trained.", column_map.class_column)
        scale_blind = bool(self.options.scale_blind)
        if self.options.scale_blind is None and mass_study.spans_mass_range(topology, events):
            scale_blind = True
            log.info("The sample spans a range of masses, so the model is scale-blind; see --no-scale-blind.")
        default_max_jets = min(max(compute_object_limit(events, "jets"), len(topology.products)), self.jet_limit)
        spec = AssignmentSpec(
            topology=topology,
            fields=self.schema.fields,
            scalars=self.schema.scalars,
            selection=self.schema.selection,
            units=self.dataset.units,
            max_jets=self.options.max_jets or default_max_jets,
            classes=get_model_classes(column_map) if self.dataset.class_names else [],
            scale_blind=scale_blind,
            beam=self.options.beam,
            physics=bool(self.options.physics),
        )
        background = mass_study.read_background(self.background, spec) if self.background else None
        message = "%.0f%% of the events are complete. The graph's inputs are in %s, and it uses up to %d jets."
        log.info(message, 100 * events.is_complete.mean(), spec.units, spec.max_jets)
        return AssignmentPlan(spec, mass_study.summarise_true_masses(spec, events), background)

    def list_variants(self, plan: AssignmentPlan) -> list[ModelVariant]:
        main = ModelVariant(self.network)
        return [main] if self.network == BASELINE_NETWORK else [main, ModelVariant(BASELINE_NETWORK, is_baseline=True)]

    def validate_fold(self, plan: AssignmentPlan, fold: FoldData) -> None:
        spec = plan.spec
        train_weights = fold.train.weights[fold.train.is_complete_within(spec.max_jets)]
        validation_weights = fold.validation.weights[fold.validation.is_complete_within(spec.max_jets)]
        if (
            len(train_weights) < MIN_COMPLETE_EVENTS
            or train_weights.sum() <= 0
            or select_assignable(spec.topology, fold.validation).weights.sum() <= 0
            or (self.network not in (DEFAULT_NETWORK, BASELINE_NETWORK) and validation_weights.sum() <= 0)
        ):
            raise self.dataset.sources[0].build_error(
                f"{len(train_weights)} of {len(fold.train):,} training events and {len(validation_weights)} validation "
                f"events have every product of {spec.topology.name} matched to a jet. Training requires at least "
                f"{MIN_COMPLETE_EVENTS}, and validation at least one. Check -t and the truth, or pass more events."
            )
        if spec.classes and len(present := set(np.unique(fold.train.auxiliary["class"]).tolist()) - {NO_CLASS}) < 2:
            absent = next(name for index, name in enumerate(spec.classes) if index not in present)
            raise self.dataset.sources[0].build_error(
                f"class {absent} has no training event with a weight other than 0. Check the classes, and the event "
                "and target weights; --weight none ignores both."
            )

    def train(
        self, plan: AssignmentPlan, variant: ModelVariant, fold: FoldData, main: TrainedModel | None
    ) -> TrainedAssigner:
        from training.tasks.assignment.training import train_assigner

        trained = train_assigner(variant.name, plan.get_spec(variant), fold, self.options)
        shapes = {name: tuple(values.shape[1:]) for name, values in trained.model(fold.train[:1].inputs).items()}
        return TrainedAssigner(trained.model, trained.history, output_shapes=shapes)

    def build_interface(self, plan: AssignmentPlan, variant: ModelVariant, members: list[TrainedModel]) -> Interface:
        assert isinstance(members[0], TrainedAssigner)
        spec = plan.get_spec(variant)
        details = AssignmentMetadata.from_spec(spec, variant.name, plan.trained_masses).to_details()
        outputs = build_output_ports(spec, members[0].output_shapes)
        return Interface(spec.topology.name, build_input_ports(spec.graph_spec), outputs, details)

    def build_predictor(
        self, plan: AssignmentPlan, interface: Interface, members: list[TrainedModel]
    ) -> AssignmentPredictor:
        return AssignmentPredictor(interface, plan.background)
