import json
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from sklearn import preprocessing

from export import ExportError, OnnxModel, Port, export_model
from export.__main__ import main
from tests.support.helpers import ROOT, run_python
from tests.support.model_zoo import build_model

pytestmark = pytest.mark.integration

DATA_DIRECTORY = Path(__file__).with_name("data")
UNSCALED_ROWS = np.random.default_rng(0).normal([5e4, 0, -3], [2e4, 1e-3, 1], (300, 3))
CUSTOM_MODEL_SOURCE = """
import keras

class Pool(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.dense = keras.layers.Dense(2)

    def call(self, jets):
        return keras.ops.sum(self.dense(jets), axis=1)
"""


def build_dense_model():
    return keras.Sequential([keras.Input((3,), name="features"), keras.layers.Dense(4, "gelu"), keras.layers.Dense(1)])


def test_every_format_preserves_names_and_order(tmp_path):
    jets = keras.Input((None, 2), name="z jets")
    category = keras.Input((1,), dtype="int32", name="a")
    total = keras.layers.Dense(2, name="zeta")(keras.ops.sum(jets, axis=1))
    offset = keras.layers.Dense(1, name="alpha")(keras.ops.cast(category, "float32"))
    model = keras.Model([jets, category], [total, offset])
    model.save(tmp_path / "m.keras")
    batch = {"z jets": np.ones((2, 5, 2), "float32"), "a": np.ones((2, 1), "int32")}
    np.savez(tmp_path / "sample.npz", **batch)
    output_directory = tmp_path / "out"
    arguments = [str(tmp_path / "m.keras"), "-o", str(output_directory), "-i", str(tmp_path / "sample.npz")]
    assert main([*arguments, "--frozen-graph", "--opset", "17"]) == 0
    session = OnnxModel(output_directory / "model.onnx").session
    assert [port.name for port in session.get_inputs() + session.get_outputs()] == ["z jets", "a", "zeta", "alpha"]
    expected = model(list(batch.values()))[0]
    np.testing.assert_allclose(session.run(["zeta"], batch)[0], expected, rtol=1e-5)
    saved_model = tf.saved_model.load(str(output_directory / "saved_model"))
    np.testing.assert_allclose(
        saved_model.signatures["serving_default"](z_jets=batch["z jets"], a=batch["a"])["zeta"], expected, rtol=1e-5
    )
    frozen = tf.compat.v1.GraphDef.FromString((output_directory / "frozen_graph.pb").read_bytes())
    assert {node.name for node in frozen.node if node.op == "Placeholder"} == {"z_jets", "a"}
    assert not [node for node in frozen.node if "Variable" in node.op]


@pytest.mark.parametrize(
    "name", ["dense", "recurrent", "convolutional", "arithmetic", "attention", "nested", "masked", "assorted"]
)
def test_keras2_files_reproduce_keras2_outputs(tmp_path, name):
    interface = export_model(DATA_DIRECTORY / f"{name}.h5", tmp_path / "out")
    with np.load(DATA_DIRECTORY / "answers.npz") as archive:
        (actual,) = OnnxModel(tmp_path / "out/model.onnx")(
            {port.name: archive[f"{name}_{index}"] for index, port in enumerate(interface.inputs)}
        ).values()
        np.testing.assert_allclose(actual, archive[name], rtol=1e-4, atol=1e-5)


def test_serialised_code_is_never_executed(tmp_path):
    keras.Sequential([keras.Input((3,)), keras.layers.Lambda(lambda x: x * 2)]).save(tmp_path / "m.keras")
    for path in (tmp_path / "m.keras", DATA_DIRECTORY / "with_lambda.h5"):
        with pytest.raises(ExportError, match=r"safe mode.*Lambda"):
            export_model(path, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_subclassed_model_is_loaded_with_its_module(tmp_path, capsys):
    (tmp_path / "custom_model.py").write_text(CUSTOM_MODEL_SOURCE)
    run_python(
        "-c",
        "import custom_model, numpy; m = custom_model.Pool(); m(numpy.ones((1, 5, 4))); m.save('m.keras')",
        cwd=tmp_path,
    )
    arguments = [str(tmp_path / "m.keras"), "-o", str(tmp_path / "out")]
    assert main(arguments) == 2
    assert "--module" in capsys.readouterr().err
    run_python("-m", "export", *arguments, "--module", tmp_path / "custom_model.py", "--shape", "jets=?,?,4", cwd=ROOT)
    assert OnnxModel(tmp_path / "out/model.onnx")({"jets": np.ones((3, 11, 4))})["output"].shape == (3, 2)


class RandomNoise(keras.layers.Layer):
    def call(self, x):
        return x + tf.random.normal(tf.shape(x))


class EagerOnly(keras.layers.Layer):
    def compute_output_shape(self, shape):
        return shape

    def call(self, x):
        return x * float(np.asarray(x).max())


class TraceDependent(keras.layers.Layer):
    """Converts without an error, but its traced and eager outputs differ."""

    def call(self, x):
        return x + (0.0 if tf.executing_eagerly() else 0.01)


@pytest.mark.parametrize("layer", [RandomNoise, EagerOnly, TraceDependent])
def test_export_error_names_the_layer_and_writes_nothing(tmp_path, layer):
    inner = keras.Sequential([keras.layers.Dense(3), layer(name="unsupported")])
    with pytest.raises(ExportError, match=rf"the layer unsupported \({layer.__name__}\)"):
        export_model(keras.Sequential([keras.Input((3,)), inner, keras.layers.Dense(1)]), tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_model_without_finite_outputs_is_rejected(tmp_path):
    x = keras.Input((2,))
    model = keras.Model(x, keras.ops.log(x - 1000))
    with pytest.raises(ExportError, match="sample inputs with -i"):
        export_model(model, tmp_path / "out")
    assert export_model(model, tmp_path / "out", sample=np.full((4, 2), 2000.0)).outputs[0].shape == (None, 2)


@pytest.mark.parametrize("scaler_class", ["StandardScaler", "MinMaxScaler", "RobustScaler", "MaxAbsScaler"])
def test_scaler_is_embedded(tmp_path, scaler_class):
    model = build_dense_model()
    table = pd.DataFrame(UNSCALED_ROWS, columns=["ht", "tau", "eta"])
    scaler = getattr(preprocessing, scaler_class)().fit(table)
    interface = export_model(model, tmp_path / "out", scaler=scaler, sample=table)
    assert interface.inputs[0].columns == ("ht", "tau", "eta")
    expected = model(scaler.transform(table))
    np.testing.assert_allclose(
        OnnxModel(tmp_path / "out/model.onnx")({"features": UNSCALED_ROWS})["output"], expected, atol=1e-4
    )
    np.testing.assert_allclose(
        keras.saving.load_model(tmp_path / "out/model.keras")(UNSCALED_ROWS), expected, atol=1e-4
    )


def test_scaler_file_is_embedded(tmp_path):
    model = build_model("parametrised")
    model.save(tmp_path / "m.keras")
    (tmp_path / "scaler.json").write_text(json.dumps({"mass": {"mean": [500], "width": [100]}}))
    arguments = [str(tmp_path / "m.keras"), "-o", str(tmp_path / "out"), "--scaler", str(tmp_path / "scaler.json")]
    assert main(arguments) == 0
    (actual,) = OnnxModel(tmp_path / "out/model.onnx")({"features": np.ones((1, 10)), "mass": [[700]]}).values()
    np.testing.assert_allclose(actual, model({"features": np.ones((1, 10)), "mass": np.full((1, 1), 2.0)}), rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scaler": preprocessing.QuantileTransformer(n_quantiles=50).fit(UNSCALED_ROWS)}, "is not affine"),
        ({"scaler": preprocessing.MinMaxScaler(clip=True).fit(UNSCALED_ROWS)}, "is not affine"),
        ({"scaler": preprocessing.StandardScaler()}, "not fitted"),
        ({"scaler": {"mean": [0, 0], "width": [1, 1]}}, "2 columns"),
        ({"scaler": {"mean": [0, 0, 0], "width": [1, 0, 1]}}, "no width of 0"),
        ({"sample": np.ones((4, 5))}, r"shape \(4, 5\)"),
        ({"sample": "absent.npy"}, r"absent\.npy"),
        ({"inputs": [Port("a", (None, 3)), Port("b", (None, 3))]}, "inputs are features"),
        ({"opset": 9}, "13 to 18"),
    ],
)
def test_invalid_arguments_are_rejected(tmp_path, options, message):
    with pytest.raises(ExportError, match=message):
        export_model(build_dense_model(), tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_model_built_by_a_call_accepts_any_batch_size(tmp_path):
    model = keras.Sequential([keras.layers.Conv2D(2, 3, data_format="channels_first")])
    model(np.ones((2, 3, 5, 5)))
    assert export_model(model, tmp_path / "out").inputs == (Port("input", (None, 3, 5, 5)),)


def test_fixed_batch_size_is_preserved(tmp_path):
    x = keras.Input((3,), batch_size=4)
    assert export_model(keras.Model(x, keras.ops.reshape(x, (2, 6))), tmp_path / "out").outputs[0].shape == (2, 6)


def test_string_input_is_rejected(tmp_path):
    x = keras.Input((1,), dtype="string", name="sample")
    with pytest.raises(ExportError, match="sample has dtype string"):
        export_model(keras.Model(x, keras.layers.StringLookup(vocabulary=["a"])(x)), tmp_path / "out")


def test_masks_of_an_earlier_keras_3_file_are_restored(tmp_path):
    export_model(DATA_DIRECTORY / "masked.keras", tmp_path / "out")
    with np.load(DATA_DIRECTORY / "masked.npz") as archive:
        (actual,) = OnnxModel(tmp_path / "out/model.onnx")({"jets": archive["jets"]}).values()
        np.testing.assert_allclose(actual, archive["answer"], atol=1e-5)
    assert not (tmp_path / "out/model.keras").exists()
