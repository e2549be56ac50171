"""Strided pooling and convolution: crops the input or output, and falls back to tf2onnx for the operation."""

import logging
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from export.convert.lowering.builder import Builder, register_lowering, to_int64

log = logging.getLogger("jetwright")

POOLS_3D = {"MaxPool3D": tf.nn.max_pool3d, "AvgPool3D": tf.nn.avg_pool3d}


class Window(NamedTuple):
    axis: int
    size: int  # including dilation
    stride: int


@register_lowering("MaxPool", "AvgPool", *POOLS_3D, "Conv2D", "Conv3D", "DepthwiseConv2dNative")
def align_windows(op: Builder, images: str, *weights: str) -> None:
    shape = op.graph.get_shape(images)
    if shape is None:
        return
    first_axis = 2 if op.get_attribute("data_format", b"").startswith(b"NC") else 1
    sizes = op.graph.get_shape(weights[0]) if weights else op.get_attribute("ksize")[first_axis:]
    dilations = op.get_attribute("dilations", [1] * len(shape))
    windows = [
        Window(axis, (size - 1) * dilations[axis] + 1, op.get_attribute("strides")[axis])
        for axis, size in zip(range(first_axis, first_axis + len(shape) - 2), sizes, strict=False)
    ]
    if op.get_attribute("padding") == b"SAME":
        _crop_input(op, images, windows)
    elif op.get_attribute("padding") == b"VALID" and not weights:
        _crop_output(op, images, [w for w in windows if shape[w.axis] < w.size and min(w.size, w.stride) > 1])


def _crop_input(op: Builder, images: str, windows: list[Window]) -> None:
    """Remove the pixels outside the outermost windows, which exist if a stride exceeds the window size.

    On a dynamic axis, ONNX Runtime computes a negative SAME padding from them.
    """
    shape = op.graph.get_shape(images)
    is_centred = any(w.stride > w.size + 1 for w in windows) and _has_centred_windows(op)
    if is_centred:
        log.warning(
            "%s: with a stride above the pool size, this CPU kernel of TensorFlow centres the windows, and so does "
            "the export. To export a model trained on a GPU or with oneDNN, set TF_ENABLE_ONEDNN_OPTS=1.",
            op.node.name,
        )
    elif all(shape[window.axis] >= 0 for window in windows):
        return
    result = images
    for axis, size, stride in windows:
        if stride > size:
            length = op.get_length(images, axis)
            last_start = op.Mul(op.Div(op.Sub(length, to_int64(1)), to_int64(stride)), to_int64(stride))
            span = op.Add(last_start, to_int64(size))
            start = op.Div(op.Max(op.Sub(length, span), to_int64(0)), to_int64(2)) if is_centred else to_int64(0)
            result = op.Slice(result, start, op.Add(start, span), to_int64(axis))
            shape = [*shape[:axis], -1, *shape[axis + 1 :]]
            op.graph.set_shape(result, shape)
    op.graph.replace_input(op.node, images, result, 0)


def _has_centred_windows(op: Builder) -> bool:
    """Return whether the kernel splits a negative SAME padding between both ends, as Eigen's 3D pooling does."""
    if op.node.type not in POOLS_3D:
        return False
    with tf.__internal__.eager_context.eager_mode(), tf.device("/CPU:0"):
        ramp = np.arange(3, dtype=op.get_dtype(op.node.input[0])).reshape(1, 3, 1, 1, 1)
        return bool(POOLS_3D[op.node.type](ramp, 1, 3, "SAME").numpy().item())


def _crop_output(op: Builder, images: str, windows: list[Window]) -> None:
    """Remove the partial window that ONNX Runtime pools on an axis that is shorter than the window."""
    output = op.node.output[0]
    for axis, size, stride in windows:
        window_count = op.Div(op.Add(op.get_length(images, axis), to_int64(stride - size)), to_int64(stride))
        cropped = op.Slice(output, to_int64(0), window_count, to_int64(axis))
        # With one known channel, tf2onnx would transpose with a Reshape that throws on an empty axis.
        op.graph.set_shape(cropped, [-1] * op.graph.get_rank(output))
        op.graph.insert_node_on_output(op.get_producer(cropped), output)
