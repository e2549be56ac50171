"""The training of a generator on labelled images."""

import math

import numpy as np

from jetwright.arrays import map_batches
from reco.counterfactual.distances import compute_nearest_distances
from reco.counterfactual.generator import Generator
from reco.counterfactual.spec import GeneratorSpec
from reco.counterfactual.stargan import StarGan
from reco.events.hashing import VALIDATION
from training.engine.batching import TrainingSet
from training.engine.loop import initialise_tensorflow, train_model
from training.engine.schedule import Schedule
from training.workflows.explanation.generator.image_pool import INFERENCE_BATCH_SIZE, ImagePool
from training.workflows.explanation.options import ExplainOptions

EPOCHS = 8
MAX_STEPS_PER_EPOCH = 500
BATCH_SIZE = 32
LEARNING_RATE = 1e-3
MAX_PAIR_VALUES = 30_000_000
MAX_VALIDATION_IMAGES = 400
DISTANCE_LOSS_WEIGHT = 0.05  # in the validation loss, to break ties between epochs with equal failure rates


def train_generator(
    pool: ImagePool, spec: GeneratorSpec, options: ExplainOptions
) -> tuple[Generator, dict[str, list[float]]]:
    """A GAN's losses do not measure its quality, so the classifier and the distances select the best epoch."""
    initialise_tensorflow(options.seed)
    rng = np.random.default_rng(options.seed)
    class_rows = [pool.find_training_rows(label) for label in range(len(spec.classes))]
    steps = min(MAX_STEPS_PER_EPOCH, math.ceil(4 * sum(map(len, class_rows)) / BATCH_SIZE))
    pairs_per_class = math.ceil(min(steps * BATCH_SIZE, MAX_PAIR_VALUES // pool.images[0].size) / len(class_rows))
    training_rows = np.stack([np.resize(rows, pairs_per_class) for rows in class_rows], axis=1).ravel()
    validation_rows = pool.interleave_classes(VALIDATION)[:MAX_VALIDATION_IMAGES]
    training_pairs = pool.draw_pairs(training_rows, rng)
    validation_pairs = pool.draw_pairs(validation_rows, rng)
    generator = Generator(spec).build_weights()
    labels = pool.labels[training_rows].astype("float32")
    training_pairs |= {"labels": labels, "weight": np.ones(len(labels), "float32")}
    for pairs in (training_pairs, validation_pairs):
        nearest = compute_nearest_distances(pairs["image"], pairs["target"], training_pairs["image"], labels)
        pairs["nearest"] = np.maximum(nearest, max(np.median(nearest) / 2, 1e-30)).astype("float32")  # classes overlap
    gan = StarGan(generator, training_pairs)

    def validate() -> float:
        generated = map_batches(generator, validation_pairs, 4 * INFERENCE_BATCH_SIZE)["counterfactual"]
        is_missed = pool.classify_images(validation_rows, generated).argmax(axis=1) != validation_pairs["target"]
        scaled, scaled_sources = map(generator.scale, (generated, validation_pairs["image"]))
        distances = np.asarray(gan.compute_distance(scaled, scaled_sources, validation_pairs["nearest"]))
        return float(np.mean(is_missed | (distances > 1)) + DISTANCE_LOSS_WEIGHT * distances.mean())

    schedule = Schedule(options.epochs or EPOCHS, BATCH_SIZE, steps, LEARNING_RATE, 0.0, average_weights=True)
    training_set = TrainingSet(training_pairs, lambda _: 1.0)
    return generator, train_model(gan, training_set, validate, schedule, options.seed, require_improvement=False)
