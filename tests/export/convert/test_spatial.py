"""`export_case` raises unless ONNX Runtime matches Keras on every synthetic shape."""

import numpy as np
import pytest
from keras import layers, ops

from export import OnnxModel
from tests.support.keras_cases import export_case


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (layers.UpSampling2D(3, interpolation="bicubic"), (None, None, 2)),
        (layers.Resizing(40, 7, interpolation="bicubic"), (33, 33, 1)),
        (layers.Resizing(5, 11, interpolation="bicubic", antialias=True), (None, None, 1)),
        (layers.Resizing(5, 11, interpolation="bilinear", antialias=True), (13, 7, 1)),
        (layers.Resizing(5, 11, interpolation="lanczos3", data_format="channels_first"), (2, 13, 7)),
        (layers.MaxPooling1D(2, 5, "same"), (None, 2)),
        (layers.AveragePooling1D(3, 4, "same", data_format="channels_first"), (2, None)),
        (layers.MaxPooling2D((2, 3), (3, 2), "same"), (None, None, 1)),
        (layers.AveragePooling2D(2, 4, "same"), (7, None, 1)),
        (layers.MaxPooling3D(1, 3, "same"), (None, 5, None, 1)),
        (layers.AveragePooling3D(2, 3, "same"), (None, None, 6, 1)),
        (layers.MaxPooling2D(2, 3), (None, None, 1)),
        (layers.AveragePooling3D(2, 6, "same"), (12, 7, 10, 1)),
        (layers.AveragePooling1D(3, 4), (None, 1)),
        (layers.Conv2D(2, 1, 4, "same"), (None, None, 2)),
        (layers.DepthwiseConv1D(2, 5, "same"), (None, 2)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_layer_matches_keras(layer, shape):
    assert OnnxModel(export_case((layer, [shape]), True)).interface.outputs


def test_pooling_windows_at_every_remainder():
    graph = OnnxModel(export_case((lambda x: ops.average_pool(x, 2, 4, "same"), [(None, 1)]), False))
    for length, expected in {5: [0.5, 4], 6: [0.5, 4.5], 7: [0.5, 4.5], 8: [0.5, 4.5]}.items():
        assert graph({"x0": np.arange(length).reshape(1, -1, 1)})["output"].ravel().tolist() == expected
