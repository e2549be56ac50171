"""Makes tracing and the parity check independent of the machine's accelerators."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest import mock

import keras
import tensorflow as tf

# The overrides are process-wide, so concurrent exports would restore them in the wrong order.
_OVERRIDE_LOCK = threading.RLock()


@contextmanager
def use_cpu_kernels() -> Iterator[None]:
    """Trace and run Keras models as on a machine without a GPU, and restore every setting on exit.

    No layer instance is modified. Traced functions do not inherit the device scope, so no export is pinned to the CPU.
    """
    with (
        _OVERRIDE_LOCK,
        tf.device("/CPU:0"),
        # The subclasses' loops select cuDNN operations, which have neither an ONNX form nor a CPU kernel.
        mock.patch.object(keras.layers.LSTM, "inner_loop", keras.layers.RNN.inner_loop),
        mock.patch.object(keras.layers.GRU, "inner_loop", keras.layers.RNN.inner_loop),
        # Keras has no public switch for its GPU-only channels_first convolutions, and caches this device query.
        mock.patch("keras.src.backend.tensorflow.ops.nn._cpu_only", lambda: True),
        ExitStack() as stack,
    ):
        # A layer with a separate GPU device scope would otherwise round matrix operands to 10 mantissa bits.
        was_enabled = tf.config.experimental.tensor_float_32_execution_enabled()
        stack.callback(tf.config.experimental.enable_tensor_float_32_execution, was_enabled)
        tf.config.experimental.enable_tensor_float_32_execution(False)
        yield
