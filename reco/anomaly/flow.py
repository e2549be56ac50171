"""The background density, conditional on the mass."""

from typing import Any

import keras
import numpy as np
from keras import ops

from jetwright.arrays import Array
from reco.layers.dense_stack import DenseStack
from reco.layers.spec_model import Inputs

COMPONENT_COUNT = 6
HIDDEN_WIDTHS = (48, 48)


class ConditionalFlow(keras.Model):
    """An autoregressive flow: conditional on the mass and the preceding inputs, each input is a logistic mixture.

    Accepts [events, 1 + inputs], the mass first, with each column approximately a unit Gaussian. Returns the latent
    point [events, inputs], the logit of each input's conditional distribution function. Its background distribution is
    independent of the mass, so no cut on it can sculpt a bump.
    """

    def __init__(self, input_count: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.conditioners = [DenseStack(HIDDEN_WIDTHS, 3 * COMPONENT_COUNT) for _ in range(input_count)]

    def _to_mixture(self, outputs: Array) -> tuple[Array, Array, Array]:
        """Convert a conditioner's `outputs` to the components' log weights, centres and log widths."""
        logits, centres, widths = ops.split(outputs, 3, axis=-1)
        offsets = np.linspace(-1.5, 1.5, COMPONENT_COUNT, dtype="float32")
        return ops.log_softmax(logits), centres + offsets, 3 * ops.tanh(widths / 3) - 1.3

    def _compute_pulls(self, values: Array) -> tuple[Array, Array, Array]:
        outputs = [conditioner(values[:, : index + 1]) for index, conditioner in enumerate(self.conditioners)]
        log_weights, centres, log_widths = self._to_mixture(ops.stack(outputs, axis=1))
        return log_weights, (ops.expand_dims(values[:, 1:], -1) - centres) * ops.exp(-log_widths), log_widths

    def call(self, values: Array) -> Array:
        log_weights, pulls, _ = self._compute_pulls(values)
        cdf, survival = (ops.sum(ops.exp(log_weights) * ops.sigmoid(sign * pulls), axis=-1) for sign in (1.0, -1.0))
        return ops.log(ops.relu(cdf) + 1e-4) - ops.log(ops.relu(survival) + 1e-4)

    def event_losses(self, batch: Inputs, training: bool = False) -> Array:
        """Return the negative log likelihood of `values`."""
        log_weights, pulls, log_widths = self._compute_pulls(batch["values"])
        return -ops.sum(ops.logsumexp(log_weights - log_widths + pulls - 2 * ops.softplus(pulls), axis=-1), axis=1)

    def draw_samples(self, masses: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return one sample [events, inputs] for each of the scaled `masses`."""
        values = masses.astype("float32")[:, None]
        for conditioner in self.conditioners:
            log_weights, centres, log_widths = map(ops.convert_to_numpy, self._to_mixture(conditioner(values)))
            components = (np.exp(log_weights[:, :-1]).cumsum(axis=1) < rng.random((len(values), 1))).sum(axis=1)
            indices = np.arange(len(values)), components
            samples = centres[indices] + np.exp(log_widths[indices]) * rng.logistic(size=len(values))
            values = np.column_stack([values, samples.clip(-5, 5).astype("float32")])
        return values[:, 1:]
