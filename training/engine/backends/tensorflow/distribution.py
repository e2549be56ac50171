"""Data parallelism over several devices or hosts, through `tf.distribute`.

Each host has non-mirrored weights and applies the same update, so models need no strategy scope and export unchanged.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from jetwright.arrays import ArrayDict
from jetwright.errors import InputError

type LossAndGradients = tuple[tf.Tensor, list[tf.Tensor]]
type GradientFunction = Callable[[ArrayDict, list[Any]], LossAndGradients]  # with respect to the listed tensors


@functools.cache
def get_strategy(host_count: int, device_count: int) -> tf.distribute.Strategy | None:
    """With several hosts, the first call must precede TensorFlow's first operation."""
    if host_count > 1:
        return tf.distribute.MultiWorkerMirroredStrategy()
    if device_count == 1:
        return None
    devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    if len(devices) < device_count:
        available = f"{len(devices)} {devices[0].device_type}"
        raise InputError(f"--devices {device_count}: TensorFlow finds {available}. Pass a smaller number.")
    return tf.distribute.MirroredStrategy(devices[:device_count])


def distribute_gradients(
    strategy: tf.distribute.Strategy, model: keras.Layer, compute_gradients: GradientFunction
) -> Callable[[ArrayDict], LossAndGradients]:
    """Return a function that shards a batch and sums the shards' losses and gradients, before any clipping."""
    replica_count = strategy.num_replicas_in_sync
    trainable = model.trainable_variables
    seeds = [variable for variable in model.variables if variable.name == "seed_generator_state"]

    @tf.function(jit_compile=True, autograph=False)
    def run_replica(shard: ArrayDict, values: list[tf.Tensor], replica_id: tf.Tensor) -> tuple[tf.Tensor, list[Any]]:
        state = dict(zip(map(id, model.variables), values, strict=True))
        # Without these offsets, all shards would have the same dropout mask.
        offsets = [tf.cast(tf.stack([replica_id, 0]), seed.dtype) for seed in seeds]
        state |= {id(seed): state[id(seed)] + offset for seed, offset in zip(seeds, offsets, strict=True)}
        with keras.StatelessScope([(variable, state[id(variable)]) for variable in model.variables]) as scope:
            loss, gradients = compute_gradients(shard, [scope.get_current_value(variable) for variable in trainable])
        packed = tf.concat([tf.reshape(tf.convert_to_tensor(tensor), [-1]) for tensor in [loss, *gradients]], 0)
        return packed, [scope.get_current_value(seed) - offset for seed, offset in zip(seeds, offsets, strict=True)]

    def compute_distributed(batch: ArrayDict) -> LossAndGradients:
        def select_shard(context: Any) -> ArrayDict:
            size = batch["weight"].shape[0]
            padded_size = math.ceil(size / replica_count) * replica_count
            rows = tf.range(context.replica_id_in_sync_group, padded_size, replica_count)
            shard = {name: tf.gather(values, rows % size) for name, values in batch.items()}
            return shard | {"weight": tf.where(rows < size, shard["weight"], 0.0)}

        distribute_values = strategy.experimental_distribute_values_from_function
        shards = distribute_values(select_shard)
        replica_ids = distribute_values(lambda context: tf.constant(context.replica_id_in_sync_group))
        values = [tf.convert_to_tensor(variable.value) for variable in model.variables]
        packed, seed_states = strategy.run(run_replica, (shards, values, replica_ids))
        for seed, state in zip(seeds, seed_states, strict=True):
            seed.assign(strategy.experimental_local_results(state)[0])
        sizes = [1, *(variable.value.shape.num_elements() for variable in trainable)]
        loss, *gradients = tf.split(strategy.reduce("SUM", packed, axis=None), sizes)
        return loss[0], [tf.reshape(flat, variable.shape) for flat, variable in zip(gradients, trainable, strict=True)]

    return compute_distributed


def average_across_hosts(strategy: tf.distribute.Strategy, value: float) -> float:
    """Different CPUs round differently, but all hosts must stop at the same epoch."""
    return float(_reduce_mean(strategy, tf.constant(value, "float64")))


@tf.function(autograph=False)
def _reduce_mean(strategy: tf.distribute.Strategy, value: tf.Tensor) -> tf.Tensor:
    return strategy.reduce("MEAN", strategy.run(tf.identity, (value,)), axis=None)
