"""The serving model: from a raw sample to its verdict."""

import math
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from jetwright.arrays import Array
from reco.layers.pixel_scaling import PixelScaling
from reco.layers.spec_model import Inputs, SpecModel
from reco.monitoring.bank import Bank
from reco.monitoring.closed_form import ClosedFormDetectors
from reco.monitoring.conformal import compute_conformal_threshold
from reco.monitoring.fault_classifier import FaultClassifier
from reco.monitoring.fault_head import FaultHead
from reco.monitoring.flattening import Flattening
from reco.monitoring.patches import build_patch_resnet, extract_patches, pool_features
from reco.monitoring.spec import MonitorSpec

FAULT_BANK_SIZE = 1024
MIN_TAIL_WIDTH = 0.02
MIN_THRESHOLD = 0.1
ROUNDING_MARGIN = 1.001  # so that a score that ties with the threshold is not flagged by a rounding error


class Detection(NamedTuple):
    samples: Array  # preprocessed
    scores: Array  # [samples, rows, columns, detectors], before scaling
    signature: Array | None  # from `ClosedFormDetectors`


def append_predicted_class(signature: Array, logits: Array) -> Array:
    """Append a one-hot class, so that a bank's nearest signature is one of the predicted class."""
    is_predicted = ops.cast(logits >= ops.max(logits, axis=1, keepdims=True), "float32")
    return ops.concatenate([signature, is_predicted], axis=1)


@keras.saving.register_keras_serializable(package="jetwright")
class Monitor(SpecModel):
    """Accepts `image`. Returns `score` and `verdict` [samples], and the patches' `heat_map` [samples, rows, columns].

    The score is the heat map's maximum, and the threshold is 1. If the spec has `faults`, the model also returns
    `class_scores` [samples, 1 + faults].
    """

    spec_type = MonitorSpec
    spec: MonitorSpec

    def __init__(self, spec: MonitorSpec, **kwargs: Any) -> None:
        super().__init__(spec, **kwargs)
        self.flatten = Flattening(spec)
        self.standardise = PixelScaling()
        self.resnet = build_patch_resnet(spec)
        self.bank = Bank(spec.bank)
        sensitivities = [1.0] * (2 if spec.faults else 1)
        if spec.closed_form:
            self.closed_form = ClosedFormDetectors(spec)
            sensitivities += self.closed_form.get_sensitivities()
        self.sensitivities = np.array(sensitivities)
        if spec.faults:
            self.head = FaultHead(spec)
            self.classifier = FaultClassifier(spec)
            self.known = Bank(FAULT_BANK_SIZE)
            self.known_limit = self.add_weight(shape=(), initializer="zeros", trainable=False)
        if spec.faults and spec.closed_form:
            self.signatures = Bank(FAULT_BANK_SIZE)
            self.signature_limit = self.add_weight(shape=(), initializer="zeros", trainable=False)
        self.medians = self.add_weight(shape=(len(sensitivities),), initializer="zeros", trainable=False)
        self.slopes = self.add_weight(shape=self.medians.shape, initializer="ones", trainable=False)

    def preprocess_samples(self, raw_samples: Array) -> Array:
        return self.standardise(self.flatten(raw_samples))

    def compute_patch_features(self, samples: Array) -> Array:
        """Include each patch's minimum and maximum pixel, since one dead or hot cell barely changes a mean."""
        patches = extract_patches(samples, self.spec)
        pixels = ops.reshape(patches, (-1, math.prod(patches.shape[1:])))
        extremes = ops.stack([ops.min(pixels, axis=1), ops.max(pixels, axis=1)], axis=1)
        return ops.concatenate([pool_features(self.resnet(patches)), extremes], axis=1)

    def compute_patch_scores(self, samples: Array) -> Array:
        """Return each patch's log distance to the bank, and the head's log odds [samples, rows, columns, 1 or 2]."""
        scores = [self.bank(self.compute_patch_features(samples))]
        scores += [self.head(extract_patches(samples, self.spec))] if self.spec.faults else []
        return ops.reshape(ops.stack(scores, axis=1), (-1, *self.spec.grid, len(scores)))

    def run_detectors(self, raw_samples: Array) -> Detection:
        flattened = self.flatten(raw_samples)
        samples = self.standardise(flattened)
        scores = self.compute_patch_scores(samples)
        if not self.spec.closed_form:
            return Detection(samples, scores, None)
        closed_form_scores, signature = self.closed_form(raw_samples, flattened)
        return Detection(samples, ops.concatenate([scores, closed_form_scores], axis=3), signature)

    def calibrate(self, validation_scores: np.ndarray, calibration_scores: np.ndarray, false_alarm_rate: float) -> None:
        """Give the detectors a common scale, on which the conformal threshold of their maximum is 1.

        Both arrays are the maxima [samples, detectors] of normal samples. The samples of `calibration_scores` must
        have had no other use.
        """
        medians = np.median(validation_scores, axis=0)
        tail_widths = np.sqrt(2 * np.mean((validation_scores - medians).clip(0) ** 2, axis=0))
        slopes = self.sensitivities / np.maximum(tail_widths, MIN_TAIL_WIDTH)
        threshold = compute_conformal_threshold(((calibration_scores - medians) * slopes).max(axis=1), false_alarm_rate)
        self.medians.assign(medians)
        self.slopes.assign(slopes / max(ROUNDING_MARGIN * threshold, MIN_THRESHOLD))

    def call(self, inputs: Inputs) -> dict[str, Array]:
        samples, detector_scores, signature = self.run_detectors(inputs["image"])
        heat_map = ops.max((detector_scores - self.medians) * self.slopes, axis=3)
        score = ops.max(heat_map, axis=(1, 2))
        verdict = ops.ones_like(score)  # 0 is normal, 1 is unknown, and the faults follow
        extra_outputs = {}
        if self.spec.faults:
            embedding, logits = self.classifier(samples)
            predicted_class = ops.cast(ops.argmax(logits, axis=1), "float32") + 1  # so normal maps to unknown
            is_known = self.known(ops.normalize(embedding)) <= self.known_limit
            if signature is not None:
                log_distance = self.signatures(append_predicted_class(signature, logits))
                is_known = ops.logical_and(is_known, log_distance <= self.signature_limit)
            verdict = ops.where(is_known, predicted_class, 1.0)
            extra_outputs = {"class_scores": ops.sigmoid(logits)}
        return {"score": score, "verdict": ops.where(score > 1, verdict, 0.0), "heat_map": heat_map} | extra_outputs
