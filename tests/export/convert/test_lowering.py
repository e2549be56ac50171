"""The lowerings that correct tf2onnx. `export_case` raises unless ONNX Runtime matches Keras."""

import numpy as np
import onnx
import pytest
from keras import ops

from export import OnnxModel
from export.external.preparation import prepare_export
from tests.support.keras_cases import build_activation_cases, build_layer_cases, build_op_cases, export_case
from tests.support.model_zoo import ZOO, build_model

OPS = """argmax argmin binary_crossentropy bitwise_and bitwise_invert bitwise_xor clip copysign cross digitize einsum
    erfc erfinv expm1 floor_divide in_top_k isfinite lgamma log1p nan_to_num roll scatter searchsorted select signbit
    slice_update take take_along_axis top_k where""".split()
LAYERS = ["Dense", "EinsumDense", "GroupQueryAttention", "IntegerLookup", "LayerNormalization", "Normalization"]


@pytest.mark.parametrize("opset", [13, 15, 18])
@pytest.mark.parametrize("name", OPS)
def test_operation_matches_keras(name, opset):
    assert onnx.load_from_string(export_case(build_op_cases()[name], False, opset)).opset_import[0].version == opset


@pytest.mark.parametrize("name", [*LAYERS, "gelu", "celu"])
def test_layer_matches_keras(name):
    assert OnnxModel(export_case((build_layer_cases() | build_activation_cases())[name], True)).interface.outputs


@pytest.mark.parametrize("name", sorted(ZOO.keys() - {"hashed", "mobilenet"}))
def test_model_matches_keras(name):
    exporter = prepare_export(build_model(name), [], (), {}, 15)
    exporter.export_onnx()
    assert exporter.checks["onnx"]["samples"] >= 3


def export_function(function, shape):
    model = OnnxModel(export_case((function, [shape]), False))
    return lambda values, dtype="float32": model({"x0": np.array(values, dtype)})["output"]


def test_where_ignores_the_unselected_branch():
    guard = export_function(lambda x: ops.where(ops.isfinite(x), x, 0.0), (4,))
    assert guard([[np.nan, np.inf, -np.inf, 2]]).tolist() == [[0, 0, 0, 2]]


def test_log1p_and_expm1_are_accurate_for_small_and_infinite_values():
    values = np.float32([[1e-10, -1e-6, 0, 30, np.inf]])
    np.testing.assert_allclose(export_function(ops.log1p, (5,))(values), np.log1p(values), rtol=1e-5)
    np.testing.assert_allclose(export_function(ops.expm1, (5,))(values), np.expm1(values), rtol=1e-5)


def test_doubles_are_sorted_as_doubles():
    order = export_function(lambda x: ops.top_k(1 + ops.cast(x, "float64") * 1e-12, 3)[1], (3,))
    assert order([[1, 3, 2]]).tolist() == [[1, 2, 0]]


@pytest.mark.parametrize("name", ["deep_sets", "transformer", "rolled"])
def test_empty_jet_axis_and_empty_batch(name):
    model = build_model(name)
    graph = OnnxModel(prepare_export(model, [], (), {}, 15).export_onnx())
    (actual,) = graph({"jets": np.zeros((2, 0, 4))}).values()
    np.testing.assert_allclose(actual, model(np.zeros((2, 0, 4))), rtol=1e-5)
    assert [len(values) for values in graph({"jets": np.zeros((0, 3, 4))}).values()] == [0]


def test_redundant_nodes_are_removed():
    dense = onnx.load_from_string(export_case(build_layer_cases()["Dense"], True))
    assert [node.op_type for node in dense.graph.node] == ["MatMul", "Add"]
    take = onnx.load_from_string(export_case(build_op_cases()["take"], False))
    assert [node.op_type for node in take.graph.node] == ["Gather"]
