"""Splits, checks and trains a monitor."""

import dataclasses
import functools
import logging
from dataclasses import dataclass
from typing import Self

import numpy as np

from export.graph.interface import Interface, Port
from jetwright.errors import InputError, suggest_names
from reco.events.container import Events
from reco.events.hashing import TEST
from reco.io.reading.dataset import Dataset
from reco.io.schema.column_map import ColumnMap
from reco.monitoring.conformal import count_required_samples
from reco.monitoring.spec import NORMAL, UNKNOWN, MonitorSpec
from training.data.model_inputs import build_input_ports
from training.data.spill import SpilledRows, SpillFile
from training.data.splits import FoldData, Splits
from training.data.training_events import compute_signatures
from training.runner.protocols import ModelVariant, TrainedModel, Trainer
from training.tasks.monitoring.metadata import NETWORK, MonitorMetadata
from training.tasks.monitoring.options import ALL_CLASSES, MonitorOptions
from training.tasks.monitoring.predictor import MonitorPredictor
from training.tasks.monitoring.schema import decode_faults, list_faults
from training.tasks.monitoring.splits import select_calibration_samples, split_by_class

log = logging.getLogger("jetwright")

MIN_NORMAL_SAMPLES = 20
MIN_FAULT_SAMPLES = 5


@dataclass(frozen=True, kw_only=True)
class MonitorVariant(ModelVariant):
    left_out_fault: str | None


def _spill_images(spill_file: SpillFile, events: Events, column_map: ColumnMap, source_index: int) -> Events:
    """Replace each image by its `row` in `spill_file`. Unlabelled samples are normal."""
    auxiliary = {"for_test": np.zeros(len(events), "float32")} | events.auxiliary
    if "event" in events.identifiers:
        auxiliary["signature"] = compute_signatures(events.inputs)
    truth = np.zeros(len(events), "int64") if events.truth is None else events.truth
    rows = spill_file.append(events.inputs["image"])
    return dataclasses.replace(events, inputs={"row": rows}, truth=truth, auxiliary=auxiliary)


def _select_calibration_events(validation: Events) -> np.ndarray:
    return select_calibration_samples(validation.key, np.asarray(validation.truth == 0))


def _resolve_left_out_fault(requested: str | None, faults: list[str]) -> str | None:
    if not requested or (requested == ALL_CLASSES and faults):
        return None
    for name in faults:
        if name.lower() == requested.lower():
            return name
    raise InputError(f"--leave-out {requested}: the input has no such faults. {suggest_names(requested, faults)}")


@dataclass(frozen=True)
class MonitorTrainer(Trainer[MonitorSpec, MonitorOptions]):
    spill_file: SpillFile
    left_out_fault: str | None  # excluded from the training of the exported model
    command = "monitor"
    row_name = "samples"

    @classmethod
    def from_dataset(cls, dataset: Dataset, options: MonitorOptions) -> Self:
        left_out_fault = _resolve_left_out_fault(options.leave_out, list_faults(dataset))
        spill_file = SpillFile(dataset.column_maps[0].image_shape, "float32")
        dataset = dataset.add_transform(functools.partial(_spill_images, spill_file))
        return cls(dataset, options, spill_file, left_out_fault)

    @property
    def checks_overtraining(self) -> bool:
        return self.options.leave_out == ALL_CLASSES  # each left-out fault is also evaluated on its training samples

    def _count_fault_samples(self, events: Events) -> tuple[dict[str, int], np.ndarray]:
        """Return each fault's number of distinct usable samples, and the mask of samples that are not usable.

        The faults `unknown` and `left_out_fault` are omitted, and their samples are not usable for training.
        """
        faults = list_faults(self.dataset)
        excluded = [name for name in faults if name == self.left_out_fault or name.lower() == UNKNOWN]
        is_excluded = decode_faults(self.dataset, events.truth, excluded).any(axis=1)
        masks = zip(faults, decode_faults(self.dataset, events.truth, faults).T & ~is_excluded, strict=True)
        return {name: len(np.unique(events.key[mask])) for name, mask in masks if name not in excluded}, is_excluded

    def assign_splits(self, events: Events) -> np.ndarray:
        """Unknown and left-out faults, and samples with only rare faults, go to the test split."""
        is_normal = events.truth == 0
        is_test_normal = (events.auxiliary["for_test"] > 0) & is_normal
        if (normal_count := len(np.unique(events.key[is_normal & ~is_test_normal]))) < MIN_NORMAL_SAMPLES:
            raise self.dataset.sources[0].build_error(
                f"class normal has {normal_count} distinct samples, but the training, validation and test splits "
                f"require {MIN_NORMAL_SAMPLES}. Add samples whose label is empty, 0 or normal."
            )
        counts, is_excluded = self._count_fault_samples(events)
        faults = [name for name, count in counts.items() if count >= MIN_FAULT_SAMPLES]
        labels = decode_faults(self.dataset, events.truth, faults)
        is_usable = ~is_excluded & (is_normal | labels.any(axis=1))
        splits = np.full(len(events), TEST)
        splits[is_usable] = split_by_class(events.key[is_usable], labels[is_usable], is_test_normal[is_usable])
        return splits

    def build_spec(self, splits: Splits) -> MonitorSpec:
        faults = []
        for name, count in self._count_fault_samples(Events.concatenate([splits.events, splits.test]))[0].items():
            if count >= MIN_FAULT_SAMPLES:
                faults.append(name)
            else:
                log.warning(
                    "Fault %s has %d distinct samples and training requires %d, so the monitor cannot identify it. Its "
                    "samples are trained under their other faults; those without one are tested as unknown faults.",
                    *(name, count, MIN_FAULT_SAMPLES),
                )
        if self.options.leave_out == ALL_CLASSES and not faults:
            raise InputError(
                f"--leave-out {ALL_CLASSES}: no fault has the {MIN_FAULT_SAMPLES} samples that training requires. "
                "Remove the option."
            )
        log.info("Known faults: %s.", ", ".join(faults) or "none, so the monitor is a detector")
        shape = self.spill_file.shape
        patch = self.options.patch_size or (32 if min(shape[:2]) >= 96 else 16 if min(shape[:2]) >= 48 else 8)
        return MonitorSpec(
            image=shape,
            faults=faults,
            backbone=self.options.backbone,
            patch=patch,
            bank=self.options.bank_size,
            closed_form=True,
        )

    def list_variants(self, spec: MonitorSpec) -> list[ModelVariant]:
        variants: list[ModelVariant] = [MonitorVariant(NETWORK, left_out_fault=self.left_out_fault)]
        for name in spec.faults if self.options.leave_out == ALL_CLASSES else []:
            variants.append(MonitorVariant(f"without {name}", reuses_main_model=True, left_out_fault=name))
        return variants

    def validate_fold(self, spec: MonitorSpec, fold: FoldData) -> None:
        has_every_fault = decode_faults(self.dataset, fold.train.truth, spec.faults).any(axis=0).all()
        calibration_count = int(_select_calibration_events(fold.validation).sum())
        if not (has_every_fault and calibration_count and np.any(fold.train.truth == 0)):
            raise self.dataset.sources[0].build_error(
                'samples with one identifier get the same split, which leaves a class empty. Pass -j {"event": null}.'
            )
        if calibration_count < (required_count := count_required_samples(self.options.false_alarms)):
            log.warning(
                "A false-alarm rate of %g requires %d calibration samples, but %d are available. The threshold is "
                "extrapolated, and guarantees only a rate of %.2g. Pass more normal samples.",
                *(self.options.false_alarms, required_count, calibration_count, 1 / (calibration_count + 1)),
            )

    def train(
        self, spec: MonitorSpec, variant: ModelVariant, fold: FoldData, main: TrainedModel | None
    ) -> TrainedModel:
        from training.tasks.monitoring.training import LabelledImages, MonitorFitter, TrainedMonitor

        if isinstance(main, TrainedMonitor) and isinstance(variant, MonitorVariant):
            log.info("Training %s.", variant.name)
            return main.fitter.fit_monitor(variant.left_out_fault)

        def label_images(events: Events) -> LabelledImages:
            labels = decode_faults(self.dataset, events.truth, spec.faults)
            return LabelledImages(SpilledRows(self.spill_file, events.inputs["row"]), labels)

        is_calibration = _select_calibration_events(fold.validation)
        validation = label_images(fold.validation[~is_calibration])
        calibration = label_images(fold.validation[is_calibration]).samples
        return MonitorFitter(spec, label_images(fold.train), validation, calibration, self.options).fit_monitor()

    def build_interface(self, spec: MonitorSpec, variant: ModelVariant, members: list[TrainedModel]) -> Interface:
        spec = members[0].model.spec  # has the selected scaling, and the variant's faults
        outputs = [Port("score", (None,)), Port("verdict", (None,), indices=True), Port("heat_map", (None, *spec.grid))]
        if spec.faults:
            outputs.append(Port("class_scores", (None, 1 + len(spec.faults)), columns=(NORMAL, *spec.faults)))
        metadata = MonitorMetadata(
            verdicts=spec.verdicts, scaling=spec.scaling, patch=spec.patch, false_alarms=self.options.false_alarms
        )
        return Interface("monitor", build_input_ports(spec), tuple(outputs), metadata.model_dump())

    def build_predictor(self, spec: MonitorSpec, interface: Interface, members: list[TrainedModel]) -> MonitorPredictor:
        variants = [variant for variant in self.list_variants(spec) if isinstance(variant, MonitorVariant)]
        variant_names = {variant.left_out_fault: variant.name for variant in variants if variant.left_out_fault}
        return MonitorPredictor(interface, self.spill_file, variant_names)
