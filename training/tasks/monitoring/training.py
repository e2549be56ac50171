"""Train a monitor on labelled images that are spilled to disk."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from jetwright.arrays import Array
from reco.layers.batches import map_tensor_batches
from reco.monitoring.bank import Bank
from reco.monitoring.fault_classifier import EMBEDDING_WIDTH
from reco.monitoring.flattening import select_scaling
from reco.monitoring.monitor import Monitor, append_predicted_class
from reco.monitoring.patches import shift_randomly
from reco.monitoring.pretraining import Pretraining
from reco.monitoring.spec import MonitorSpec
from training.data.spill import SpilledRows, SpillFile
from training.engine.batching import TrainingSet
from training.engine.loop import build_validation_loss, train_model
from training.engine.schedule import Schedule
from training.runner.protocols import TrainedModel
from training.tasks.monitoring.options import MonitorOptions

log = logging.getLogger("jetwright")

MAX_ADAPT_VALUES = 10_000_000
MAX_PATCHES = 20_000
MAX_VALIDATION_SAMPLES = 400
BATCH_VALUES = 1 << 20  # for inference
BATCH_SIZE = 16
LEARNING_RATE = 3e-3
WEIGHT_DECAY = 0.05
# The steps of each stage for `REFERENCE_SAMPLE_COUNT` samples. They scale with the square root of the sample count.
STEP_COUNTS = {"pretraining": 400, "head": 1200, "classifier": 1600}
REFERENCE_SAMPLE_COUNT = 600
DEFAULT_EPOCH_COUNT = 8
NORMAL_WEIGHT_FRACTION = 0.4  # the remainder is divided equally among the faults
# A sample matches a known fault within `DISTANCE_MARGIN` times this quantile of the validation faults' distances.
DISTANCE_QUANTILE = 0.98
DISTANCE_MARGIN = 1.5


class LabelledImages(NamedTuple):
    samples: SpilledRows
    labels: np.ndarray  # [samples, faults]

    @property
    def is_faulty(self) -> np.ndarray:
        return np.asarray(self.labels.any(axis=1))

    @property
    def normal(self) -> SpilledRows:
        return self.samples[~self.is_faulty]

    def select_faults(self, fault_mask: np.ndarray) -> LabelledImages:
        """Remove the label columns outside `fault_mask`, and every sample that has one of those faults."""
        keep_mask = ~self.labels[:, ~fault_mask].any(axis=1)
        return LabelledImages(self.samples[keep_mask], self.labels[np.ix_(keep_mask, fault_mask)])

    def to_training_set(self) -> TrainingSet:
        """Balance the classes. A sample with several faults gets the weight of the rarest."""
        classes = np.c_[~self.is_faulty, self.labels]
        fractions = np.full(classes.shape[1], (1 - NORMAL_WEIGHT_FRACTION) / max(self.labels.shape[1], 1))
        fractions[0] = NORMAL_WEIGHT_FRACTION
        weights = (classes * fractions / classes.sum(axis=0).clip(1)).max(axis=1)
        arrays: dict[str, Any] = {"image": self.samples, "weight": (weights / weights.mean()).astype("float32")}
        return TrainingSet(arrays | {"labels": self.labels.astype("float32")}, lambda _: 1.0)


@dataclass(frozen=True, kw_only=True)
class TrainedMonitor(TrainedModel):
    fitter: MonitorFitter


def _map_samples(function: Callable[[Array], Array], samples: SpilledRows) -> np.ndarray:
    return np.concatenate([map_tensor_batches(function, chunk, BATCH_VALUES) for chunk in samples.iter_chunks()])


class MonitorFitter:
    """Fits the stages that use only normal samples once, and reuses them in a monitor for any subset of the faults."""

    def __init__(
        self,
        spec: MonitorSpec,
        train: LabelledImages,
        validation: LabelledImages,
        calibration: SpilledRows,
        options: MonitorOptions,
    ) -> None:
        """`calibration` contains normal samples, which only set the threshold."""
        self.options = options
        self.raw_train = train
        self.raw_validation = validation
        self.raw_calibration = calibration
        raw_images = train.normal[: max(16, MAX_ADAPT_VALUES // math.prod(spec.image))].load()
        self.spec = spec = select_scaling(spec, raw_images, options.scaling)
        axis_note = f", along axis {spec.time_axis + 1} of the samples" if spec.scaling == "median" else ""
        log.info("Scaling: %s%s. Patch size: %d pixels.", spec.scaling, axis_note, spec.patch)
        self.detector = detector = Monitor(spec.model_copy(update={"faults": []})).build_weights()
        detector.flatten.adapt(raw_images)
        flattened = map_tensor_batches(detector.flatten, raw_images)
        detector.standardise.adapt(flattened)
        detector.closed_form.adapt(raw_images, flattened)
        spill_file = SpillFile(spec.image, "float16")

        def preprocess_split(split: LabelledImages) -> LabelledImages:
            rows = [
                spill_file.append(map_tensor_batches(detector.preprocess_samples, chunk, BATCH_VALUES))
                for chunk in split.samples.iter_chunks()
            ]
            return LabelledImages(SpilledRows(spill_file, np.concatenate(rows)), split.labels)

        self.train = preprocess_split(train)
        self.validation = preprocess_split(validation)
        no_faults = np.zeros(len(spec.faults), bool)
        self.history = self._train_stage("pretraining", Pretraining(spec, detector.resnet), no_faults)
        detector.bank.adapt(self._extract_normal_patches())

    def _extract_normal_patches(self) -> np.ndarray:
        """Return patch features of randomly shifted normal samples. A small data set is repeated up to 4 times."""
        normal = self.train.normal
        seeds = keras.random.SeedGenerator(self.options.seed)
        count = min(4 * len(normal), max(16, MAX_PATCHES // math.prod(self.spec.grid)))

        def compute_features(batch: Array) -> Array:
            return self.detector.compute_patch_features(shift_randomly(batch, self.spec, seeds, mirror=True))

        return _map_samples(compute_features, normal[np.arange(count) % len(normal)])

    def fit_monitor(self, left_out_fault: str | None = None) -> TrainedMonitor:
        """Train a monitor for `spec.faults`, except `left_out_fault`."""
        faults = [name for name in self.spec.faults if name != left_out_fault]
        fault_mask = np.array([name in faults for name in self.spec.faults], bool)
        model = Monitor(self.spec.model_copy(update={"faults": faults})).build_weights()
        for layer_name in ("flatten", "standardise", "resnet", "bank", "closed_form"):
            getattr(model, layer_name).set_weights(getattr(self.detector, layer_name).get_weights())
        history = dict(self.history)
        if faults:
            model.head.resnet.set_weights(model.resnet.get_weights())
            history |= self._train_stage("head", model.head, fault_mask)
            history |= self._train_stage("classifier", model.classifier, fault_mask)
            _adapt_known_faults(
                model, self.raw_train.select_faults(fault_mask), self.raw_validation.select_faults(fault_mask)
            )

        def compute_maxima(raw_samples: Array) -> Array:
            return ops.max(model.run_detectors(raw_samples).scores, axis=(1, 2))

        validation_scores = _map_samples(compute_maxima, self.raw_validation.normal)
        calibration_scores = _map_samples(compute_maxima, self.raw_calibration)
        model.calibrate(validation_scores, calibration_scores, self.options.false_alarms)
        return TrainedMonitor(model, history, fitter=self)

    def _train_stage(self, stage: str, network: keras.Layer, fault_mask: np.ndarray) -> dict[str, list[float]]:
        log.info("Stage: %s.", stage)
        train = self.train.select_faults(fault_mask)
        batch_size = min(self.options.batch_size or BATCH_SIZE, len(train.samples))
        epochs = self.options.epochs or DEFAULT_EPOCH_COUNT
        if self.options.epochs:
            steps_per_epoch = len(train.samples) / batch_size
        else:
            steps_per_epoch = STEP_COUNTS[stage] * math.sqrt(len(train.samples) / REFERENCE_SAMPLE_COUNT) / epochs
        schedule = Schedule(epochs, batch_size, math.ceil(steps_per_epoch), LEARNING_RATE, WEIGHT_DECAY)
        samples, labels = self.validation.select_faults(fault_mask)
        validation = LabelledImages(samples[:MAX_VALIDATION_SAMPLES], labels[:MAX_VALIDATION_SAMPLES])
        validation_loss = build_validation_loss(network, validation.to_training_set(), 2 * BATCH_SIZE)
        history = train_model(
            network, train.to_training_set(), validation_loss, schedule, self.options.seed, require_improvement=False
        )
        return {f"{name}, {stage}": losses for name, losses in history.items()}


def _adapt_known_faults(model: Monitor, train: LabelledImages, validation: LabelledImages) -> None:
    """Store the embeddings and signatures of the raw faulty samples in `train`, and set the limits on `validation`."""

    def describe_samples(raw_samples: Array) -> Array:
        flattened = model.flatten(raw_samples)
        embedding, logits = model.classifier(model.standardise(flattened))
        signature = append_predicted_class(model.closed_form(raw_samples, flattened)[1], logits)
        return ops.concatenate([ops.normalize(embedding), signature], axis=1)

    (embeddings, signatures), (validation_embeddings, validation_signatures) = (
        np.hsplit(_map_samples(describe_samples, split.samples[split.is_faulty]), [EMBEDDING_WIDTH])
        for split in (train, validation)
    )
    classes = np.unique_inverse(train.labels[train.is_faulty].argmax(axis=1)).inverse_indices
    model.known_limit.assign(_adapt_fault_bank(model.known, embeddings, classes, validation_embeddings))
    # A misclassified sample is far from the signatures of its predicted class, and would inflate the limit.
    fault_count = len(model.spec.faults)
    is_identified = (validation_signatures[:, -fault_count:] * validation.labels[validation.is_faulty]).any(axis=1)
    identified = validation_signatures[is_identified] if is_identified.any() else validation_signatures
    predicted_classes = np.unique_inverse(signatures[:, -1 - fault_count :].argmax(axis=1)).inverse_indices
    model.signature_limit.assign(_adapt_fault_bank(model.signatures, signatures, predicted_classes, identified))


def _adapt_fault_bank(bank: Bank, features: np.ndarray, classes: np.ndarray, validation_features: np.ndarray) -> float:
    """Whiten `features` by their scatter within `classes`, and return the largest log distance of a known fault."""
    centres = np.array([features[classes == index].mean(axis=0) for index in np.unique(classes)])
    bank.adapt(features, features - centres[classes])
    log_distances = map_tensor_batches(bank, validation_features)
    return float(np.quantile(log_distances, DISTANCE_QUANTILE, method="weibull")) + math.log(DISTANCE_MARGIN)
