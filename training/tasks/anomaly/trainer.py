"""Splits, checks and trains an anomaly score."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from export.graph.interface import Interface, Port
from jetwright.errors import InputError
from reco.anomaly.spec import AnomalySpec
from reco.events.container import Events
from reco.events.hashing import TEST, TRAIN
from reco.io.reading.dataset import Dataset
from reco.io.schema.variables import Variables
from reco.statistics.anomaly import EFFICIENCIES
from reco.statistics.regions import Regions
from training.data.model_inputs import build_input_ports
from training.data.sources import ClassSources
from training.data.splits import FoldData, Splits, read_sorted_events
from training.runner.protocols import ModelVariant, TrainedModel, Trainer
from training.tasks.anomaly import schema, validation
from training.tasks.anomaly.metadata import AnomalyMetadata
from training.tasks.anomaly.options import AnomalyOptions, build_regions
from training.tasks.anomaly.predictor import AnomalyPredictor
from training.tasks.anomaly.resampling import select_injected_signal
from training.tasks.common.table_selection import find_table_selection

if TYPE_CHECKING:
    from training.tasks.anomaly.training import TrainedScore


@dataclass(frozen=True, kw_only=True)
class ContaminatedVariant(ModelVariant):
    contamination: float  # the signal fraction of the training split


@dataclass(frozen=True)
class AnomalyTrainer(Trainer[AnomalySpec, AnomalyOptions]):
    spec: AnomalySpec
    regions: Regions | None
    reference: Events | None = None  # the events of --reference that are in the window
    selection_metadata: dict[str, Any] = field(default_factory=dict)
    command = "anomaly"

    @classmethod
    def from_sources(cls, sources: ClassSources, options: AnomalyOptions, variables: Variables) -> Self:
        spec = schema.resolve_spec(sources, variables, options.mass)
        options = options.resolve_model(spec, sources[0][1].label)
        regions = build_regions(options.window, options.side_bands)
        column_maps = schema.normalise_mixture(schema.resolve_anomaly_columns(spec, sources, variables))
        reference_maps = schema.resolve_reference_columns(spec, options.reference, sources, variables)
        selection_metadata = find_table_selection([*column_maps, *reference_maps])
        reference = None
        if reference_maps:
            reference = read_sorted_events(Dataset.open(reference_maps), reference_maps[0].source)
            reference = reference[schema.compute_window_mask(spec, regions, reference)]
        return cls(Dataset.open(column_maps), options, spec, regions, reference, selection_metadata)

    def _select_injected_signal(self, events: Events) -> np.ndarray:
        return select_injected_signal(events, self.options.inject or 0, self.dataset.sources[0].label)

    def assign_splits(self, events: Events) -> np.ndarray:
        """Signal that is not injected goes to the test split, except the training events that --contamination uses."""
        splits = super().assign_splits(events)
        if self.options.inject is None and not self.options.contamination:
            return splits
        is_test_signal = (events.truth == 1) & ((splits != TRAIN) | (not self.options.contamination))
        return np.where(self._select_injected_signal(events), TRAIN, np.where(is_test_signal, TEST, splits))

    def build_spec(self, splits: Splits) -> AnomalySpec:
        return self.spec

    def list_variants(self, spec: AnomalySpec) -> list[ModelVariant]:
        fractions = sorted(set(self.options.contamination or []))
        comparisons = [ContaminatedVariant(f"{fraction:g}", contamination=fraction) for fraction in fractions]
        return [ModelVariant(str(self.options.network)), *comparisons]

    def _select_training_events(self, variant: ModelVariant, train: Events) -> Events:
        if not self.options.contamination:
            return train
        is_signal = np.asarray(train.truth == 1)
        if not isinstance(variant, ContaminatedVariant):
            injected_fingerprints = train.fingerprint[self._select_injected_signal(train)]
            return train[~is_signal | np.isin(train.fingerprint, injected_fingerprints)]
        signal_count = round(variant.contamination / (1 - variant.contamination) * (~is_signal).sum())
        if signal_count > is_signal.sum():
            raise InputError(
                f"--contamination {variant.name} requires {signal_count:,} signal events, but the training split has "
                f"{is_signal.sum():,}. Decrease it."
            )
        return train[~is_signal | (np.cumsum(is_signal) <= signal_count)]

    def validate_fold(self, spec: AnomalySpec, fold: FoldData) -> None:
        for variant in self.list_variants(spec)[1:]:
            self._select_training_events(variant, fold.train)
        label = self.dataset.sources[0].label
        weights = fold.train.weights
        if self.regions and spec.mass:
            mass = schema.extract_mass(spec, fold.train)
            uses_side_bands = self.reference is None and self.options.method != "autoencoder"
            validation.validate_regions(label, spec.mass, self.regions, mass, weights, uses_side_bands)
            if uses_side_bands and self.options.method == "cwola":
                variables = spec.select_columns(np, fold.train.inputs["features"], spec.variables)
                validation.validate_side_band_agreement(label, spec, self.regions, mass, variables, weights)
        validation.validate_event_count(label, "training sample", weights)
        if self.reference is not None:
            region = "window" if self.regions else "sample"
            validation.validate_event_count("--reference", region, self.reference.weights)

    def train(
        self, spec: AnomalySpec, variant: ModelVariant, fold: FoldData, main: TrainedModel | None
    ) -> TrainedModel:
        from training.tasks.anomaly.training import fit_autoencoder, fit_weakly_supervised

        train = self._select_training_events(variant, fold.train)
        if self.options.method == "autoencoder":
            return fit_autoencoder(spec, train, fold.validation, self.options)
        events = Events.concatenate([train, fold.validation])
        if self.reference is not None:
            events = events[schema.compute_window_mask(spec, self.regions, events)]
        return fit_weakly_supervised(spec, events, self.regions, self.reference, self.options)

    def build_interface(self, spec: AnomalySpec, variant: ModelVariant, members: list[TrainedModel]) -> Interface:
        scores = cast("list[TrainedScore]", members)
        fold_cuts = [] if isinstance(variant, ContaminatedVariant) else [score.compute_cuts() for score in scores]
        working_points = [
            {"background_efficiency": efficiency} | ({"cuts": list(cuts)} if self.options.folds else {"cut": cuts[0]})
            for efficiency, cuts in zip(EFFICIENCIES, zip(*fold_cuts, strict=False), strict=False)
        ]
        details = self.options.model_dump(include={"method", "network", "window", "side_bands"})
        details |= self.selection_metadata
        metadata = AnomalyMetadata(
            task="anomaly", variables=spec.variables, mass=spec.mass, working_points=working_points, **details
        )
        member_count = scores[0].model.score_members(scores[0].background.inputs[:1]).shape[1]
        outputs = (Port("score", (None,)), Port("members", (None, member_count)))
        return Interface("anomaly", build_input_ports(spec), outputs, metadata.model_dump(exclude_unset=True))

    def build_predictor(self, spec: AnomalySpec, interface: Interface, members: list[TrainedModel]) -> AnomalyPredictor:
        return AnomalyPredictor(interface, cast("list[TrainedScore]", members))
