"""Export on a machine with a GPU, which is mocked at TensorFlow's device list."""

import collections
from unittest import mock

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
from keras import layers

from export import ExportError, Port, export_model
from export.convert.exporter import Exporter
from export.external.preparation import prepare_export
from export.graph.interface import Interface


@pytest.fixture
def mock_gpu(monkeypatch):
    def patch_devices():
        devices = [tf.config.LogicalDevice(f"/device:{name}:0", name) for name in ("CPU", "GPU")]

        def list_devices(device_type=None):
            return [device for device in devices if device_type in (None, device.device_type)]

        monkeypatch.setattr(tf.config, "list_logical_devices", list_devices)
        monkeypatch.setattr("keras.src.backend.tensorflow.ops.nn._cpu_only", lambda: False)

    return patch_devices


class Recurrent(keras.Model):
    def __init__(self):
        super().__init__()
        self.branches = {"nested": keras.Sequential([layers.Bidirectional(layers.GRU(2))])}

    def call(self, inputs):
        return {"y": self.branches["nested"](inputs["x"])}


def count_operators(graph):
    return collections.Counter(node.op_type for node in onnx.load_from_string(graph).graph.node)


def test_every_format_has_no_cudnn_or_device_placements(mock_gpu, tmp_path):
    model = keras.Sequential([keras.Input((3, 2)), layers.LSTM(2, use_cudnn=True)])
    mock_gpu()
    export_model(model, tmp_path / "run", frozen_graph=True)
    for file_name in ("model.onnx", "frozen_graph.pb", "saved_model/saved_model.pb"):
        assert b"CudnnRNN" not in (tmp_path / "run" / file_name).read_bytes()
    serving = tf.saved_model.load(tmp_path / "run/saved_model").serve.concrete_functions[0]
    assert {operation.device for operation in serving.graph.get_operations()} == {""}
    assert model.layers[0].use_cudnn is True
    traced = tf.function(model).get_concrete_function(tf.TensorSpec((1, 3, 2)))
    assert "CudnnRNN" in str(traced.graph.as_graph_def())  # the caller's model still uses the GPU


def test_training_exporter_with_nested_bidirectional_layer(mock_gpu):
    mock_gpu()
    interface = Interface("recurrent", (Port("x", (None, 3, 2)),), (Port("y", (None, 4)),))
    exporter = Exporter.from_dict_model(Recurrent(), interface, [{"x": np.ones((2, 3, 2), "float32")}], 15)
    assert b"CudnnRNN" not in exporter.export_onnx()


def test_convolution_and_attention_graphs_do_not_depend_on_the_gpu(mock_gpu):
    inputs = keras.Input((2, 5, 5))
    images = layers.SeparableConv2D(2, 2, data_format="channels_first")(inputs)
    sequence = layers.Reshape((8, 4))(images)
    model = keras.Model(inputs, layers.MultiHeadAttention(1, 2)(sequence, sequence))
    expected = count_operators(prepare_export(model, [], (), {}, 15).export_onnx())
    mock_gpu()
    assert count_operators(prepare_export(model, [], (), {}, 15).export_onnx()) == expected


@pytest.mark.parametrize("was_enabled", [True, False])
def test_tensor_float_32_is_disabled_and_restored_after_a_failure(was_enabled, tmp_path, request):
    is_enabled = tf.config.experimental.tensor_float_32_execution_enabled
    enable = tf.config.experimental.enable_tensor_float_32_execution
    initial_setting = is_enabled()
    request.addfinalizer(lambda: enable(initial_setting))
    enable(was_enabled)
    observed_settings = set()

    def record_setting(*args, **kwargs):
        observed_settings.add(is_enabled())
        raise ValueError("the layer fails")

    model = keras.Sequential([keras.Input((2,)), layers.Dense(1)])
    with mock.patch.object(layers.Dense, "call", record_setting), pytest.raises(ExportError):
        export_model(model, tmp_path / "run")
    assert observed_settings == {False}
    assert is_enabled() == was_enabled
