"""Batches with a few fixed shapes, since XLA compiles the training step for each shape."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from jetwright.arrays import ArrayDict, count_rows
from reco.events.container import Events
from training.data.splits import FoldData
from training.engine.schedule import Schedule, limit_batch_size

SHAPE_COST = 1e7  # compiling one more shape takes about as long as training on this many candidates


class Bucket(NamedTuple):
    rows: np.ndarray
    length: int  # the jet axis is truncated to this
    batch_size: int


@dataclass(frozen=True)
class TrainingSet:
    arrays: ArrayDict  # includes "weight"
    cost: Callable[[int], float]  # of one event, given the padded length of "jets", or 0 without that array
    min_jets: int = 0

    def __len__(self) -> int:
        return count_rows(self.arrays)

    @property
    def mean_weight(self) -> float:
        return float(self.arrays["weight"].mean(dtype="float64"))

    @property
    def typical_cost(self) -> float:
        return self.cost(int(np.median(self.count_jets())))

    def iter_batches(self, schedule: Schedule, seed: int, start_step: int) -> Iterator[ArrayDict]:
        buckets = self.build_buckets(schedule.batch_size, SHAPE_COST / schedule.epochs)
        return iter(self.build_shuffled_dataset(buckets, seed, start_step))

    def count_jets(self) -> np.ndarray:
        if "jets" not in self.arrays:
            return np.zeros(len(self), "int8")
        return np.asarray(np.maximum(np.count_nonzero(self.arrays["jets"][..., 0], axis=1), self.min_jets))

    def build_buckets(self, batch_size: int, shape_cost: float | None = None) -> list[Bucket]:
        """Group the events by jet count, in descending order. Buckets of costly events have smaller batches.

        With `shape_cost`, a jet count is merged into the previous bucket if that has less than one batch, or if a
        separate shape would save less than `shape_cost`.
        """
        lengths = self.count_jets()
        buckets: list[Bucket] = []
        for length in np.unique(lengths)[::-1].tolist():
            rows = np.flatnonzero(lengths == length)
            if buckets and shape_cost is not None:
                previous = buckets[-1]
                saving = (lengths <= length).sum() * (self.cost(previous.length) - self.cost(length))
                if len(previous.rows) < previous.batch_size or saving < shape_cost:
                    buckets[-1] = previous._replace(rows=np.concatenate([previous.rows, rows]))
                    continue
            buckets.append(Bucket(rows, length, limit_batch_size(batch_size, self.cost(length))))
        return buckets

    def build_signature(self) -> dict[str, tf.TensorSpec]:
        shapes = {name: [None, *values.shape[1:]] for name, values in self.arrays.items()}
        if "jets" in shapes and self.min_jets < self.arrays["jets"].shape[1]:
            shapes["jets"][1] = None
        return {name: tf.TensorSpec(shape, self.arrays[name].dtype) for name, shape in shapes.items()}

    def build_shuffled_dataset(self, buckets: list[Bucket], seed: int, start_step: int = 0) -> tf.data.Dataset:
        """Return an infinite dataset of full batches, each from one bucket."""

        def gather_batch(rows: tf.Tensor, length: tf.Tensor) -> dict[str, tf.Tensor]:
            # Gather in NumPy, since a tensor of all the events would be a second copy of them.
            dtypes = [values.dtype for values in self.arrays.values()]
            return dict(zip(self.arrays, tf.numpy_function(self._gather_arrays, [rows, length], dtypes), strict=True))

        datasets = [_build_row_dataset(bucket, seed + index) for index, bucket in enumerate(buckets)]
        batch_counts = np.array([len(bucket.rows) / bucket.batch_size for bucket in buckets])
        dataset = tf.data.Dataset.sample_from_datasets(datasets, (batch_counts / batch_counts.sum()).tolist(), seed)
        options = tf.data.Options()
        # Threads give no speed-up here, and deleting the iterator would block on them for seconds.
        options.autotune.enabled = False
        options.experimental_optimization.apply_default_optimizations = False
        options.experimental_optimization.inject_prefetch = False
        return dataset.skip(start_step).map(gather_batch).with_options(options)

    def iter_ordered_batches(self, buckets: list[Bucket]) -> Iterator[ArrayDict]:
        for rows, length, batch_size in buckets:
            for start in range(0, len(rows), batch_size):
                yield dict(zip(self.arrays, self._gather_arrays(rows[start : start + batch_size], length), strict=True))

    def _gather_arrays(self, rows: np.ndarray, length: int) -> list[np.ndarray]:
        return [
            values[rows, :length] if name == "jets" else values.take(rows, axis=0)
            for name, values in self.arrays.items()
        ]


@dataclass(frozen=True)
class StreamedTrainingSet:
    """A training set that is read in partitions of similar size and composition."""

    sample: TrainingSet  # a subsample, reweighted to represent all `event_count` events
    event_count: int
    partition_count: int
    read_partition: Callable[[int], TrainingSet]

    def __len__(self) -> int:
        return self.event_count

    @property
    def mean_weight(self) -> float:
        return self.sample.mean_weight * len(self.sample) / self.event_count

    def iter_batches(self, schedule: Schedule, seed: int, start_step: int) -> Iterator[ArrayDict]:
        """Shuffle the partitions in each epoch. All use the batch shapes of `sample`, so that few are compiled."""
        shape_cost = SHAPE_COST / schedule.epochs * len(self.sample) / self.event_count
        templates = self.sample.build_buckets(schedule.batch_size, shape_cost)[::-1]
        steps_per_partition = math.ceil(schedule.steps_per_epoch / self.partition_count)
        for read_index in itertools.count(start_step // steps_per_partition):
            epoch, position = divmod(read_index, self.partition_count)
            order = np.random.default_rng([seed, epoch]).permutation(self.partition_count)
            partition = self.read_partition(int(order[position]))
            lengths = partition.count_jets()
            template_indices = np.searchsorted([template.length for template in templates[:-1]], lengths)
            buckets = [
                Bucket(rows, max(template.length, int(lengths[rows].max())), template.batch_size)
                for index, template in enumerate(templates)
                if len(rows := np.flatnonzero(template_indices == index))
            ]
            if buckets:
                skipped_steps = max(0, start_step - read_index * steps_per_partition)
                dataset = partition.build_shuffled_dataset(buckets, seed + read_index, skipped_steps)
                yield from itertools.islice(dataset, steps_per_partition - skipped_steps)
                del dataset
            del partition  # free its memory before the next one is read


def build_training_sets(
    fold: FoldData, convert: Callable[[Events], TrainingSet]
) -> tuple[TrainingSet, TrainingSet | StreamedTrainingSet]:
    """Return the in-memory training set and the complete one. `convert` may drop events."""
    sample = convert(fold.train)
    if (stream := fold.stream) is None:
        return sample, sample
    event_count = len(stream) * len(sample) // len(fold.train)
    return sample, StreamedTrainingSet(
        sample, event_count, stream.partition_count, lambda index: convert(stream.read_partition(index))
    )


def _build_row_dataset(bucket: Bucket, seed: int) -> tf.data.Dataset:
    """Permute the rows once per epoch, since a shuffle buffer uses several hundred bytes per row."""
    batch_count = math.ceil(len(bucket.rows) / bucket.batch_size)
    rows = tf.constant(bucket.rows)
    length = tf.constant(bucket.length)

    def shuffle_epoch(epoch: tf.Tensor) -> tf.data.Dataset:
        shuffled = tf.random.experimental.stateless_shuffle(rows, tf.stack([tf.constant(seed, "int64"), epoch]))
        padded = tf.gather(shuffled, tf.range(batch_count * bucket.batch_size) % len(bucket.rows))
        return tf.data.Dataset.from_tensor_slices(tf.reshape(padded, (batch_count, bucket.batch_size)))

    return tf.data.Dataset.counter().flat_map(shuffle_epoch).map(lambda batch_rows: (batch_rows, length))
