"""The images, class labels and splits that a generator is trained on."""

import logging

import numpy as np

from jetwright.arrays import ArrayDict
from jetwright.errors import InputError
from reco.events.container import Events
from reco.events.hashing import TRAIN, assign_splits
from reco.statistics.classification import to_class_scores
from training.workflows.explanation.adapters.base import ModelAdapter, ScoreAdapter, evaluate_in_batches

log = logging.getLogger("jetwright")

MIN_IMAGES_PER_CLASS = 30
MAX_IMAGE_SIDE = 256
INFERENCE_BATCH_SIZE = 32


class ImagePool:
    """An image classifier, with the class label and the split of each image."""

    def __init__(self, model: ModelAdapter, events: Events, inputs: ArrayDict) -> None:
        self.input_name = next(iter(model.columns))
        self.images = inputs[self.input_name]
        has_only_image_input = len(model.columns) == 1 and self.images.ndim == 4
        if not (isinstance(model, ScoreAdapter) and model.classes and has_only_image_input):
            raise InputError(
                f"{model.label}: counterfactuals need a classifier whose only input is an image. Pass --method shap, "
                "or gradients with another baseline."
            )
        if max(self.images.shape[1:3]) > MAX_IMAGE_SIDE:
            raise InputError(f"Counterfactuals support images of up to {MAX_IMAGE_SIDE} pixels a side. Resize them.")
        self.model = model
        self.events = events
        self.inputs = inputs
        scores = evaluate_in_batches(model.compute_scores, inputs)
        sums = scores.sum(axis=1)
        self.score_count = scores.shape[1]
        self.has_logits = bool(scores.min() < 0 or sums.max() > 1.01 or (self.score_count > 1 and sums.min() < 0.99))
        labels = model.get_labels(events)
        self.has_labels = labels is not None
        if labels is None:
            log.info("The input has no class labels, so the model's predictions are used as labels.")
        self.labels = self._to_probabilities(scores).argmax(axis=1) if labels is None else labels.astype(int)
        self.splits = assign_splits(events.key)
        for label, name in enumerate(model.classes):
            counts = np.bincount(self.splits[self.labels == label], minlength=3)
            if counts.sum() < MIN_IMAGES_PER_CLASS or not counts.all():
                raise model.column_maps[0].source.build_error(
                    f"has {counts.sum()} images of class {name}, too few for training, validation and test splits. "
                    f"Pass at least {MIN_IMAGES_PER_CLASS} images of every class."
                )

    def _to_probabilities(self, scores: np.ndarray) -> np.ndarray:
        from scipy.special import expit, softmax

        if scores.shape[1] == 1:
            return to_class_scores(expit(scores[:, 0]) if self.has_logits else scores[:, 0])
        return np.asarray(softmax(scores, axis=1) if self.has_logits else scores)

    def classify_images(self, rows: np.ndarray, images: np.ndarray) -> np.ndarray:
        """Return the probabilities [images, classes] of the pool's `rows`, with their images replaced by `images`."""
        inputs = {name: values[rows] for name, values in self.inputs.items() if name != self.input_name}
        inputs[self.input_name] = images.astype(self.images.dtype)
        return self._to_probabilities(evaluate_in_batches(self.model.compute_scores, inputs))

    def interleave_classes(self, split: int) -> np.ndarray:
        """Return the rows of `split` in round-robin order of their classes."""
        rows = np.flatnonzero(self.splits == split)
        index_in_class = np.zeros(len(rows), int)
        for label in np.unique(self.labels):
            class_mask = self.labels[rows] == label
            index_in_class[class_mask] = np.arange(class_mask.sum())
        return np.asarray(rows[np.argsort(index_in_class, kind="stable")])

    def draw_pairs(self, rows: np.ndarray, rng: np.random.Generator, target: int | None = None) -> ArrayDict:
        """Return the generator's inputs: each image, and a training image of `target` or of a random other class."""
        class_count = len(self.model.classes)
        targets = (self.labels[rows] + rng.integers(1, class_count, len(rows))) % class_count
        targets = targets if target is None else np.full(len(rows), target)
        references = np.zeros(len(rows), int)
        for label in range(class_count):
            references[targets == label] = rng.choice(self.find_training_rows(label), (targets == label).sum())
        pairs = {"image": self.images[rows], "reference": self.images[references], "target": targets}
        return {name: values.astype("float32", copy=False) for name, values in pairs.items()}

    def find_training_rows(self, label: int) -> np.ndarray:
        return np.flatnonzero((self.labels == label) & (self.splits == TRAIN))
