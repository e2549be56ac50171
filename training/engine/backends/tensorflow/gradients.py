"""A model's output and its gradient, traced as TensorFlow graphs."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from jetwright.arrays import ArrayDict


class TracedFunction:
    """Wraps one function per fold. The gradient is with respect to the inputs in `source_names`."""

    def __init__(self, functions: list[Callable[[dict[str, Any]], Any]], source_names: list[str]) -> None:
        self.functions = functions
        self.source_names = source_names
        self._graphs: dict[tuple[object, ...], Any] = {}
        self._trace_lock = threading.Lock()

    def compute_value(self, batch: ArrayDict) -> np.ndarray:
        return np.asarray(self._run_graph(batch, differentiate=False))

    def compute_gradient(self, batch: ArrayDict) -> tuple[np.ndarray, ArrayDict]:
        """Return the value and the gradients, which are 0 for non-differentiable inputs."""
        value, gradients = self._run_graph(batch, differentiate=True)
        return np.asarray(value), {name: np.asarray(gradient) for name, gradient in gradients.items()}

    def _run_graph(self, batch: ArrayDict, differentiate: bool) -> Any:
        fold = int(batch["fold"][0]) if len(self.functions) > 1 else 0
        signature = {name: tf.TensorSpec((None, *values.shape[1:]), values.dtype) for name, values in batch.items()}
        with self._trace_lock:
            if (key := (fold, differentiate, *signature.items())) not in self._graphs:
                function = self.functions[fold]
                function = functools.partial(self._differentiate_function, function) if differentiate else function
                self._graphs[key] = tf.function(function, autograph=False).get_concrete_function(signature)
        return self._graphs[key]({name: tf.constant(values) for name, values in batch.items()})

    def _differentiate_function(self, function: Callable[[dict[str, Any]], Any], batch: dict[str, Any]) -> Any:
        sources = {name: batch[name] for name in self.source_names if batch[name].dtype.is_floating}
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(sources)
            value = function(batch)
        try:
            gradients = tape.gradient(value, sources, unconnected_gradients="zero")
        except LookupError:  # an operation has no registered gradient
            gradients = {name: tf.zeros_like(values) for name, values in sources.items()}
        return value, {name: tf.convert_to_tensor(gradient) for name, gradient in gradients.items()}
