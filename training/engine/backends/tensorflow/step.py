"""One compiled step of the training loop."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from jetwright.arrays import ArrayDict
from training.engine.backends.tensorflow.distribution import LossAndGradients, distribute_gradients
from training.engine.schedule import Schedule

# The loss of an event with a negative weight is clipped to this; otherwise the weighted sum has no lower bound.
MAX_NEGATIVE_LOSS = 8.0


def sum_weighted_losses(losses: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(weights * tf.where(weights < 0, tf.minimum(losses, MAX_NEGATIVE_LOSS), losses))


class TrainingStep:
    """Applies `model.augment_batch` if defined, updates the weights and their averages, and returns the loss."""

    def __init__(
        self, model: keras.Model, schedule: Schedule, mean_weight: float, strategy: Any, mixed_precision: bool
    ) -> None:
        optimizer = keras.optimizers.Muon(0.0, weight_decay=schedule.weight_decay, global_clipnorm=1.0)
        variables = model.trainable_variables
        augment_batch = getattr(model, "augment_batch", dict)
        optimizer.build(variables)
        self.moving_averages = [tf.Variable(variable.value) for variable in variables]
        self.state = [*model.variables, *optimizer.variables, *self.moving_averages]  # what a checkpoint must store

        def compute_gradients(batch: ArrayDict, sources: list[Any]) -> LossAndGradients:
            with tf.GradientTape() as tape, _use_bfloat16(model._flatten_layers() if mixed_precision else []):
                tape.watch(sources)
                losses = model.event_losses(batch, training=True)
                loss = sum_weighted_losses(losses, batch["weight"]) / (mean_weight * schedule.batch_size)
            return loss, tape.gradient(loss, sources)

        # As a separate function, the update is compiled once instead of once per batch shape.
        @_compile_with_xla
        def apply_gradients(gradients: list[tf.Tensor], rates: tf.Tensor) -> None:
            optimizer.learning_rate.assign(rates[0])
            optimizer.apply(gradients, variables)
            for average, variable in zip(self.moving_averages, variables, strict=True):
                average.assign((1 - rates[1]) * average + rates[1] * variable)

        @_compile_with_xla
        def compute_locally(batch: ArrayDict) -> LossAndGradients:
            return compute_gradients(augment_batch(batch), [variable.value for variable in variables])

        compute_distributed = strategy and distribute_gradients(strategy, model, compute_gradients)
        compiled_augment = _compile_with_xla(augment_batch)

        def run_step(batch: ArrayDict, rates: tf.Tensor) -> tf.Tensor:
            loss, gradients = compute_distributed(compiled_augment(batch)) if strategy else compute_locally(batch)
            apply_gradients(gradients, rates)
            return loss

        self._run_step = tf.function(run_step, autograph=False)

    def __call__(self, batch: ArrayDict, learning_rate: float, averaging_rate: float) -> float:
        return float(self._run_step(batch, np.array([learning_rate, averaging_rate], "float32")))


def _compile_with_xla(function: Callable[..., Any]) -> Any:
    return tf.function(lambda *arguments: function(*arguments), jit_compile=True, autograph=False)


@contextmanager
def _use_bfloat16(layers: list[keras.Layer]) -> Iterator[None]:
    """Compute only inside dense and convolutional layers in bfloat16: kinematics and sums of logits stay float32."""
    layers = [layer for layer in layers if isinstance(layer, keras.layers.Dense | keras.layers.Conv2D)]
    for layer in layers:
        layer.dtype_policy = "mixed_bfloat16"
        layer.call = functools.partial(lambda call, inputs: tf.cast(call(inputs), "float32"), layer.call)
    try:
        yield
    finally:
        for layer in layers:
            layer.dtype_policy = "float32"
            layer.call = layer.call.args[0]
