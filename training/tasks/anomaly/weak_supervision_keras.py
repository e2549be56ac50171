"""Estimate the background density, and train classifiers of data against background."""

import dataclasses
import functools
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from jetwright.arrays import Array, ArrayDict, count_rows, take_rows
from jetwright.errors import RunFailedError
from reco.anomaly.bumps import Bumps
from reco.anomaly.dense_ensemble import DenseEnsemble
from reco.anomaly.encoder import Encoder
from reco.anomaly.trees import Trees
from reco.anomaly.weakly_supervised import MAX_ROUNDING_ERROR
from reco.layers.batches import map_tensor_batches
from reco.statistics.excess import WeightedPoints, find_bumps
from reco.statistics.weighted import compute_quantiles
from training.engine.batching import TrainingSet
from training.engine.loop import build_validation_loss, train_model
from training.engine.schedule import Schedule
from training.parallel import executor
from training.tasks.anomaly.options import ScoreOptions
from training.tasks.anomaly.resampling import cancel_negative_weights

DEFAULT_MEMBER_COUNTS = {"bumps": 8, "trees": 20, "dense": 8}
MAX_FLOW_EVENTS = 200_000  # on each side of the window
FLOW_STEP_COUNT = 1500
MIN_FLOW_BATCH_SIZE = 256  # with smaller batches, the flow misses the kinematic edges of a small sample
OVERSAMPLING = 5
TEMPLATE_SIZE_RANGE = (100_000, 500_000)
VALIDATION_FRACTION = 0.1
BIN_COUNT = 255  # equiprobable for a unit Gaussian
SPIKE_FACTOR = 4  # a bin with more than this multiple of the mean count is a spike

type History = dict[str, list[float]]


def fit_arrays(
    model: Any, arrays: ArrayDict, schedule: Schedule, seed: int, *, require_improvement: bool = False
) -> History:
    """Train `model` on shuffled `arrays`, whose first `VALIDATION_FRACTION` of rows is the validation split.

    By default the loss need not improve, because a sample without signal may contain nothing to learn.
    """
    validation_count = max(1, int(VALIDATION_FRACTION * count_rows(arrays)))
    arrays = arrays | {"weight": (arrays["weight"] / np.abs(arrays["weight"]).mean()).astype("float32")}
    train = TrainingSet(take_rows(arrays, slice(validation_count, None)), lambda _: 1)
    validation = TrainingSet(take_rows(arrays, slice(validation_count)), lambda _: 1)
    validation_loss = build_validation_loss(model, validation, 8 * schedule.batch_size)
    return train_model(model, train, validation_loss, schedule, seed, require_improvement=require_improvement)


class BackgroundTemplate:
    """A normalising flow, conditional on the mass, fitted to `background` [events, 1 + variables] (mass first)."""

    def __init__(self, background: WeightedPoints, pivot_mass: float, options: ScoreOptions) -> None:
        """Subsample separately above and below `pivot_mass`, so that the spectrum's tail is represented."""
        self.rng = np.random.default_rng(options.seed)
        is_above = background.inputs[:, 0] >= pivot_mass
        subsamples = [self.rng.permutation(np.flatnonzero(mask))[:MAX_FLOW_EVENTS] for mask in (is_above, ~is_above)]
        rows = self.rng.permutation(np.concatenate(subsamples))
        values = background.inputs[rows]
        weights = background.weights[rows]
        variables = np.where(np.isfinite(values[:, 1:]), values[:, 1:], -np.inf)
        self.encoder = encoder = Encoder(variables.shape[1], decorrelated=True)
        encoder.scale_mass.adapt(values[:, :1])
        encoder.scale.adapt(variables, weights)
        # The flow is trained on ranks, with ties broken at random.
        order = np.lexsort([self.rng.random(variables.shape), variables], axis=0)
        self.sorted_variables = np.take_along_axis(variables, order, axis=0)
        ranks = ndtri((order.argsort(axis=0) + 0.5) / len(rows))
        arrays = {"values": np.c_[encoder.scale_mass(values[:, :1]), ranks].astype("float32"), "weight": weights}
        schedule = Schedule.from_sample_size(len(rows), 1, 1, options.batch_size, max_batch_size=1024)
        if not options.batch_size and schedule.batch_size < MIN_FLOW_BATCH_SIZE:
            schedule = Schedule.from_sample_size(len(rows), 1, 1, MIN_FLOW_BATCH_SIZE)
        epochs = options.epochs or int(np.clip(FLOW_STEP_COUNT // schedule.steps_per_epoch, 3, 80))
        schedule = dataclasses.replace(schedule, epochs=epochs, weight_decay=schedule.weight_decay / 4)
        self.history = fit_arrays(encoder.flow, arrays, schedule, options.seed)

    def draw_sample(self, masses: np.ndarray, weights: np.ndarray) -> WeightedPoints:
        """Draw about `OVERSAMPLING` unweighted events per entry of `masses`, with the same mass distribution."""

        def draw_batch(batch: Array) -> Array:
            return self.encoder.flow.draw_samples(np.asarray(self.encoder.scale_mass(batch))[:, 0], self.rng)

        count = int(np.clip(OVERSAMPLING * len(masses), *TEMPLATE_SIZE_RANGE))
        drawn_masses = compute_quantiles(masses, weights, self.rng.random(count))[:, None]
        ranks = ndtr(map_tensor_batches(draw_batch, drawn_masses))
        rows = np.minimum(ranks * len(self.sorted_variables), len(self.sorted_variables) - 1).astype(int)
        variables = np.take_along_axis(self.sorted_variables, rows, axis=0)
        return WeightedPoints(np.c_[drawn_masses, variables], np.ones(count))


def adapt_encoder(encoder: Encoder, reference: WeightedPoints) -> WeightedPoints:
    """Adapt the output scaling of `encoder` to `reference`, and return the encoded `reference`."""
    latent = map_tensor_batches(encoder.compute_latent, reference.inputs)
    encoder.adapt_output_scaling(latent, reference.weights)
    return WeightedPoints(map_tensor_batches(encoder.finish, latent), reference.weights)


def fit_classifier(
    network: str, data: WeightedPoints, reference: WeightedPoints, options: ScoreOptions
) -> tuple[Any, History]:
    """Train an ensemble layer, which has `combine_members`, to separate encoded `data` from encoded `reference`."""
    member_count = options.ensemble or DEFAULT_MEMBER_COUNTS[network]
    if network == "bumps":
        return Bumps.from_bumps(find_bumps(data, reference, member_count, options.seed)), {}
    class_weights = [
        cancel_negative_weights(points, options.seed) if network == "trees" else points.weights
        for points in (data, reference)
    ]
    count = len(data.weights) + len(reference.weights)
    order = np.random.default_rng(options.seed).permutation(count)
    values = np.concatenate([data.inputs, reference.inputs])[order]
    weights = np.concatenate([weights / weights.sum() for weights in class_weights])[order] * count / 2
    is_data = order < len(data.weights)
    if network == "trees":
        return _fit_trees(values, is_data, weights, member_count, options.seed), {}
    model = DenseEnsemble(member_count, **options.network_sizes)
    model(values[:1])
    schedule = Schedule.from_sample_size(
        count, 1, options.epochs, options.batch_size, max_batch_size=1024, stopping_rule="early"
    )
    arrays = {"values": values, "labels": is_data.astype("float32"), "weight": weights}
    return model, fit_arrays(model, arrays, schedule, options.seed)


def _collapse_spikes(column: np.ndarray) -> np.ndarray:
    """Map each spike to its maximum: the flow smears a repeated value by mass, and trees must not split within it."""
    bins = (ndtr(column) * BIN_COUNT).astype(int)
    np.maximum.at(bin_maxima := np.full(BIN_COUNT + 1, -np.inf, column.dtype), bins, column)
    return np.where(np.bincount(bins)[bins] > SPIKE_FACTOR * len(column) / BIN_COUNT, bin_maxima[bins], column)


def _fit_trees(values: np.ndarray, is_data: np.ndarray, weights: np.ndarray, member_count: int, seed: int) -> Trees:
    from sklearn.ensemble import HistGradientBoostingClassifier

    # scikit-learn puts a threshold exactly at a repeated value. The offset raises it by more than any rounding error.
    values = np.column_stack([_collapse_spikes(column) for column in values.T]) + 3 * MAX_ROUNDING_ERROR
    # Each member stops early on a different random half of the rows.
    settings = {"max_iter": 100, "max_depth": 8, "early_stopping": True, "validation_fraction": 0.5}
    seeds = [(seed + index) % 2**31 for index in range(member_count)]
    estimators = [HistGradientBoostingClassifier(**settings, random_state=member_seed) for member_seed in seeds]
    jobs = (functools.partial(estimator.fit, values, is_data, weights) for estimator in estimators)
    members = list(executor.map_jobs(jobs, member_count))
    layer = Trees.from_estimators(members)
    expected = np.transpose([member.decision_function(values[:1000]) for member in members])
    if not np.allclose(layer(values[:1000]), expected, atol=1e-4):
        raise RunFailedError("This scikit-learn release has an unsupported tree format. Pass another --network.")
    return layer
