import json

import h5py
import keras
import numpy as np
import pandas as pd
import pytest
import shap

from export import OnnxModel, Port, export_model
from reco.events.hashing import assign_splits
from reco.io.schema.variables import Variables
from tests.support.helpers import EXAMPLE, ROOT, make_dijets, make_random_objects, read_metrics, read_ranking
from training import explain, reco
from training.data.sources import open_class_sources
from training.explain import InputError
from training.runner import run_directory
from training.workflows.explanation.adapters.external_keras import ExternalKerasAdapter
from training.workflows.explanation.options import ExplainOptions
from training.workflows.explanation.sampling import read_pool

STORED_RUNS = ROOT / "tests/data/runs_format_1"


@pytest.fixture
def skip_report(monkeypatch):
    """Plots dominate the run time of a small explanation."""
    monkeypatch.setattr(run_directory, "write_report", lambda *_: None)


def read_attributions(directory):
    return pd.read_csv(directory / "attributions.csv")


def assert_attributions_sum_to_output(directory, tolerance=1e-4):
    table = read_attributions(directory)
    total = table["base"] + table[read_ranking(directory)].sum(axis=1)
    assert (total - table["output"]).abs().max() <= tolerance * (table["output"] - table["base"]).abs().max()


def build_linear_model(weights, dtype="float32"):
    model = keras.Sequential([keras.Input((len(weights),), dtype=dtype), keras.layers.Dense(1, dtype=dtype)])
    model.set_weights([np.array(weights)[:, None], np.zeros(1)])
    return model


def make_table(row_count=400):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(row_count, 3)), columns=["a", r"$\b <i>", "useless"])
    return table.assign(label=(table["a"] > 0) * 1, event=2**60 + np.arange(row_count))


def test_an_assignment_is_explained_by_its_log_probability(hh_run, tmp_path):
    assert explain.main(f"-m {hh_run} -i {EXAMPLE} -o {tmp_path}/out --max-events 40 --background 4".split()) == 0
    directory = tmp_path / "out"
    table = read_attributions(directory)
    predicted = reco.apply(EXAMPLE, hh_run)
    np.testing.assert_array_equal(table["event"], predicted["event"][table["entry"]])
    np.testing.assert_allclose(np.exp(table["output"]), predicted["probability"][table["entry"]], atol=1e-4)
    assert_attributions_sum_to_output(directory)
    pruning = read_metrics(directory)["pruning"]
    assert (pruning["metric"], pruning["includes_fitted_events"]) == ("efficiency", False)
    assert pruning["by_variables_kept"]["8"] == pytest.approx(read_metrics(hh_run)["efficiency"]["all"]["value"])
    assert pruning["by_variables_kept"]["0"] < pruning["by_variables_kept"]["8"] - 0.05
    assert Variables.load(directory / "variables.json").use == pruning["kept"]
    plots = {path.stem for path in (directory / "plots").iterdir()}
    assert {"ranking", "beeswarm", "dependence_1", "waterfall_highest", "pruning"} <= plots


def test_padding_has_zero_attribution_when_grouped_by_jet_in_folds(folded_run, tmp_path, skip_report):
    events = pd.read_csv(EXAMPLE, nrows=300)
    result = explain.explain(folded_run, events, tmp_path / "out", group="jet", max_events=60, background=2)
    table = read_attributions(tmp_path / "out")
    assert isinstance(result.explanation, shap.Explanation)
    np.testing.assert_allclose(result.explanation[:, "jet 0"].values, table["jet 0"], atol=1e-9)
    has_fifth = events["jet4_pt"].notna().to_numpy()[table["entry"]]
    assert not table["jet 4"][~has_fifth].any()
    assert table["jet 4"][has_fifth].any()
    predicted = reco.apply(events, folded_run)["probability"][table["entry"]]
    np.testing.assert_allclose(np.exp(table["output"]), predicted, atol=1e-4)


def make_stored_run_input(name):
    if name in ("convolutional", "mixture", "plain_autoencoder"):
        return np.random.default_rng(1).poisson(1, (60, 7, 6, 1)).astype("float32")
    if name in ("template", "trees", "dense_ensemble"):
        return make_dijets(100, 20)
    if name in ("candidates", "monitor", "analysis"):
        return {
            key[3:]: values for key, values in np.load(STORED_RUNS / name / "expected.npz").items() if key[:3] == "in_"
        }
    events = pd.read_csv(EXAMPLE, nrows=60)
    return events.assign(ht=events.filter(regex="jet._pt").sum(axis=1))


@pytest.mark.parametrize("name", sorted(path.name for path in STORED_RUNS.iterdir()))
def test_every_stored_run_is_explained(name, tmp_path, skip_report):
    explain.explain(STORED_RUNS / name, make_stored_run_input(name), tmp_path / "shap", max_events=6, background=3)
    assert_attributions_sum_to_output(tmp_path / "shap")
    assert read_attributions(tmp_path / "shap")[read_ranking(tmp_path / "shap")[0]].any()
    if name in ("permutation", "attention", "convolutional", "template", "trees", "mixture"):
        explain.explain(
            STORED_RUNS / name, make_stored_run_input(name), tmp_path / "ig", method="gradients", max_events=6
        )
        assert read_metrics(tmp_path / "ig")["converged"] == 1
        assert read_metrics(tmp_path / "ig")["baseline"] == ("zero" if name == "convolutional" else "data")
        assert_attributions_sum_to_output(tmp_path / "ig", 0.01)
        np.testing.assert_allclose(
            *(read_attributions(tmp_path / method)["output"] for method in ("ig", "shap")), atol=1e-4
        )


def test_external_model_on_a_table(tmp_path):
    table = make_table()
    table.to_csv(tmp_path / "rows.csv", index=False)
    build_linear_model([3.0, 0.1, 0.0]).save(tmp_path / "external.keras")
    assert explain.main(f"-m {tmp_path}/external.keras -i {tmp_path}/rows.csv -o {tmp_path}/out".split()) == 0
    attributions = read_attributions(tmp_path / "out")
    assert read_ranking(tmp_path / "out") == list(table.columns[:3])
    np.testing.assert_array_equal(attributions["event"], table["event"])
    assert np.ptp(attributions["a"] - 3 * table["a"]) < 1e-4
    assert json.loads((tmp_path / "out/variables.json").read_text()) == ["a"]
    assert "<i>" not in (tmp_path / "out/report.html").read_text()


def test_exported_model_binds_columns_by_name(tmp_path, skip_report):
    port = Port("input", (None, 2), columns=("useless", "a"))
    export_model(
        build_linear_model([0.0, 4.0]), tmp_path / "run", inputs=[port], scaler={"mean": [0, 0], "width": [2, 2]}
    )
    result = explain.explain(tmp_path / "run", make_table(), tmp_path / "out", method="gradients", baseline="zero")
    np.testing.assert_allclose(result.explanation[:, "a"].values, 2 * make_table()["a"], rtol=1e-4)


def test_float64_model_retains_its_precision(tmp_path, skip_report):
    table = {"time": 1e9 + np.arange(50.0), "target": np.linspace(0, 1, 50)}  # the target is not a class label
    result = explain.explain(build_linear_model([1.0], "float64"), table, tmp_path / "out")
    np.testing.assert_allclose(result.explanation.values[:, 0], np.arange(50) - 24.5, atol=1e-4)
    assert result.metrics["pruning"]["metric"] == "rank correlation with the full score"


@pytest.mark.parametrize("method", ["shap", "gradients"])
def test_model_with_mixed_input_types(tmp_path, method, skip_report):
    rng = np.random.default_rng(0)
    layers = keras.layers
    inputs = {
        "jets": keras.Input((4, 5), name="jets"),
        "calo": keras.Input((5, 5), name="image"),
        "globals": keras.Input((2,), name="globals"),
        "era": keras.Input((), dtype="int32", name="era"),
    }
    branches = [
        layers.GRU(3)(inputs["jets"] / 100),
        layers.Flatten()(inputs["calo"]),
        layers.Embedding(3, 2)(inputs["era"]),
    ]
    hidden = layers.Dense(8, "gelu")(layers.Concatenate()([*branches, inputs["globals"]]))
    model = keras.Model(list(inputs.values()), {"flavour": layers.Dense(3, "softmax")(hidden), "energy": hidden})
    jets = make_random_objects(rng, 40, 3)
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.update(
            {f"jet_{name}": jets[..., index] for index, name in enumerate(["pt", "eta", "phi", "mass", "btag"])}
        )
        file.update(image=rng.random((40, 5, 5)), globals=rng.random((40, 2)), era=rng.integers(3, size=40))
        arrays = [np.pad(jets, [(0, 0), (0, 1), (0, 0)]), *(file[name][:] for name in ("image", "globals", "era"))]
    options = {"method": method, "model_output": "flavour", "classes": ["u", "c", "b"], "target": "B"}
    explain.explain(model, tmp_path / "in.h5", tmp_path / "out", **options)
    np.testing.assert_allclose(read_attributions(tmp_path / "out")["output"], model(arrays)["flavour"][:, 2], atol=1e-5)
    assert {"jet_pt", "globals_1", "era", "image: rows 0-1, columns 0-1"} <= set(read_ranking(tmp_path / "out"))
    assert_attributions_sum_to_output(tmp_path / "out", 0.01)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("four", {}, r"has 3 variables \(a, .*4 are required.*expects, per event: input \[4\]"),
        ("image", {}, r"contains no images.*expects, per event: picture \[8, 8, 1\]"),
        ("three", {"method": "counterfactual"}, "need a classifier whose only input is an image"),
        ("three", {"method": "gradients", "baseline": "blurred"}, "has no image input"),
        ("three", {"baseline": "zero"}, "--baseline does not apply to --method shap"),
        ("three", {"group": "jet"}, "has no input of jets"),
        ("three", {"target": "top"}, "has no class top"),
        (STORED_RUNS / "hydra", {}, "no column jet_pt"),
        ("missing.keras", {}, "no such run directory"),
    ],
)
def test_mismatch_raises_input_error_and_writes_nothing(tmp_path, model, options, message):
    image = keras.Input((8, 8, 1), name="picture")
    models = {
        "four": build_linear_model([1.0] * 4),
        "three": build_linear_model([1.0] * 3),
        "image": keras.Model(image, image + 1),
    }
    with pytest.raises(InputError, match=message):
        explain.explain(models.get(model, model), make_table(), tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_non_differentiable_inputs_are_attributed(tmp_path, skip_report):
    rng = np.random.default_rng(0)
    table = {name: rng.uniform(0, 4, 50).astype("float32") for name in ("index", "binned", "rounded", "stopped", "pt")}
    table |= {"category": rng.integers(4, size=50), "flag": rng.random(50) < 0.5}
    inputs = {name: keras.Input((1,), dtype=values.dtype.name, name=name) for name, values in table.items()}
    embedding = keras.layers.Embedding(4, 1, weights=[np.array([[0.0], [5], [-2], [1]])])
    terms = [
        embedding(keras.ops.cast(inputs["index"], "int32"))[:, 0],
        keras.ops.cast(keras.layers.Discretization([1.0, 3.0])(inputs["binned"]), "float32"),
        keras.ops.round(inputs["rounded"]),
        inputs["stopped"] + keras.ops.stop_gradient(inputs["stopped"] ** 2),
        inputs["pt"],
        embedding(inputs["category"])[:, 0],
        keras.ops.cast(inputs["flag"], "float32"),
    ]
    model = keras.Model(inputs, keras.layers.Add()(terms))
    metrics, explanation = explain.explain(model, table, tmp_path / "out", method="gradients", baseline="zero")
    expected = keras.Model(inputs, terms)({name: values[:, None] for name, values in table.items()})
    for name, term in zip(table, expected, strict=True):
        tolerance = 0.1 if name == "stopped" else 1e-4  # a partly stopped gradient is integrated to 1% of the output
        np.testing.assert_allclose(explanation[:, name].values, term[:, 0], atol=tolerance, err_msg=name)
    assert metrics["converged"] == 1


def build_two_column_model(activation=None, loss=None):
    """The columns are `activation` of 3 * a and of useless."""
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, activation, use_bias=False)])
    model.set_weights([np.array([[3.0, 0], [0, 0], [0, 1]])])
    if loss:
        model.compile(loss=loss)
    return model


@pytest.mark.parametrize(
    ("activation", "loss", "options", "message"),
    [
        (None, None, {}, r"is not a class probability.*--target.*: 0, 1\..*--classes"),
        (None, "mse", {"classes": ["x", "y"]}, r"is a regression.*--target.*: x, y\.$"),
        ("sigmoid", None, {"classes": ["x", "y"], "method": "gradients"}, r"is multi-label.*: x, y\.$"),
        (None, None, {"target": 2}, r"no output column.*: 0, 1\.$"),
    ],
)
def test_an_ambiguous_output_lists_the_choices(tmp_path, activation, loss, options, message):
    with pytest.raises(InputError, match=message):
        explain.explain(build_two_column_model(activation, loss), make_table(20), tmp_path / "out", **options)


@pytest.mark.parametrize("target", ["angle", 1])
def test_a_regression_column_is_explained_in_all_events(tmp_path, skip_report, target):
    table = make_table(40)
    options = {"output_columns": ["energy", "angle"], "target": target}
    metrics, _ = explain.explain(build_two_column_model(), table, tmp_path / "out", **options)
    np.testing.assert_allclose(read_attributions(tmp_path / "out")["output"], table["useless"], rtol=1e-5)
    assert metrics["explained"] == "output column angle"
    assert metrics["pruning"]["metric"] == "rank correlation with the full score"
    assert metrics["pruning"]["kept"] == ["useless"]


@pytest.mark.parametrize(
    ("options", "metric"), [({"target": 0}, "rank correlation with the full score"), ({"classes": ["b", "s"]}, "AUC")]
)
def test_a_single_linear_output_is_a_class_score_only_if_declared(tmp_path, skip_report, options, metric):
    table = make_table(40)
    metrics, _ = explain.explain(build_linear_model([3.0, 0, 0]), table, tmp_path / "out", **options)
    np.testing.assert_allclose(read_attributions(tmp_path / "out")["output"], 3 * table["a"], rtol=1e-5)
    assert metrics["pruning"]["metric"] == metric


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_a_saved_loss_identifies_logits_and_each_row_names_its_class(tmp_path, skip_report, suffix):
    table = make_table(40)
    model_path = tmp_path / f"model.{suffix}"
    build_two_column_model(loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True)).save(model_path)
    explain.explain(model_path, table, tmp_path / "out", method="gradients")
    expected = table["useless"] > 3 * table["a"]
    np.testing.assert_array_equal(read_attributions(tmp_path / "out")["explained_class"], expected)


def test_names_are_not_written_as_spreadsheet_formulas(tmp_path, skip_report):
    table = make_table(40).drop(columns="label").rename(columns={"a": "=1+1"})
    explain.explain(build_two_column_model(), table, tmp_path / "out", classes=["@x", "y"])
    attributions = read_attributions(tmp_path / "out")
    assert read_ranking(tmp_path / "out")[0] == "'=1+1"
    assert "'=1+1" in attributions
    assert set(attributions["explained_class"]) == {"'@x", "y"}


def test_the_run_is_not_replaced_by_its_explanation():
    with pytest.raises(InputError, match="would be renamed"):
        explain.explain(STORED_RUNS / "hydra", EXAMPLE, STORED_RUNS / "hydra")


def test_counterfactuals_change_the_colour_and_preserve_the_shape(tmp_path, replay):
    """The class is the colour, red or blue, of random pixels."""
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=1200)
    shapes = rng.random((1200, 6, 7, 1)) < 0.3
    images = (shapes * np.array([[1, 0.2, 0.1], [0.1, 0.2, 1]])[labels][:, None, None]).astype("float32")
    model = keras.Sequential([keras.Input((6, 7, 3)), keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(1)])
    model.set_weights([np.array([[-20.0], [0], [20]]), np.zeros(1)])
    data = {"image": images, "label": labels, "size": shapes.sum(axis=(1, 2, 3))}
    directory = tmp_path / "out"
    metrics = explain.explain(model, data, directory, method="counterfactual", epochs=5, property="size").metrics
    assert metrics["target_class"]["value"] > 0.9
    assert metrics["quac"]["counterfactual"] > metrics["quac"]["random"] + 0.15
    arrays = np.load(directory / "attributions.npz")
    brightest = (arrays[name].max(axis=3).ravel() for name in ("input_input", "baseline_input"))
    assert np.corrcoef(*brightest)[0, 1] > 0.6  # another image's shape would have correlation 0
    assert {"style_by_property", "interpolation", "masks", "confusion"} <= {
        path.stem for path in (directory / "plots").iterdir()
    }
    replay(directory)
    pair = {"image": images[:2], "reference": images[2:4], "target": labels[2:4].astype("float32")}
    expected = keras.saving.load_model(directory / "model.keras")(pair)["counterfactual"]
    np.testing.assert_allclose(OnnxModel(directory / "model.onnx")(pair)["counterfactual"], expected, atol=1e-4)

    options = {"method": "gradients", "baseline": "counterfactual", "generator": directory}
    assert explain.explain(model, images, tmp_path / "again", **options).metrics["converged"] == 1
    assert (read_attributions(tmp_path / "again").eval("`class` + target") == 1).all()
    with pytest.raises(InputError, match=r"is not a class probability.*--classes"):
        explain.explain(model, images, tmp_path / "again", method="counterfactual")
    with pytest.raises(InputError, match=r"its generator is for images .* of 0, 1"):
        explain.explain(model, images, tmp_path / "again", **options, classes=["red", "blue"])


def test_pool_of_a_large_input_covers_all_splits():
    model = keras.Sequential([keras.Input((1,), name="x"), keras.layers.Dense(1)])
    sources = open_class_sources({"x": np.arange(20_000.0)})
    pool = read_pool(ExternalKerasAdapter(model, "external", (), sources, ExplainOptions()), 2, 1000, seed=0)
    assert np.bincount(assign_splits(pool.events.key)) == pytest.approx([800, 100, 100], abs=40)
