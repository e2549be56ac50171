"""Saved runs must load in every later release."""

import importlib
import json
import shutil

import keras
import numpy as np
import pandas as pd
import pytest

from export import OnnxModel
from tests.support.helpers import EXAMPLE, ROOT, STORED_RUN
from training import reco
from training.runner.run_directory import Run
from training.tasks.assignment.schema import read_events

EXPECTED = pd.read_csv(STORED_RUN / "expected.csv")


def test_a_stored_run_applies_and_excludes_its_training_events_from_the_metrics(tmp_path):
    actual = pd.DataFrame(reco.apply(EXAMPLE, STORED_RUN, predictions=tmp_path / "out.csv"))[:40]
    actual = actual.drop(columns="in_training")
    pd.testing.assert_frame_equal(actual, EXPECTED, check_dtype=False, atol=1e-4)
    assert json.loads((tmp_path / "out.metrics.json").read_text())["fitted_events_left_out"] == 4503


def test_the_keras_model_of_a_stored_run_loads():
    importlib.import_module("reco.models")
    actual = keras.saving.load_model(STORED_RUN / "model.keras")(read_events(EXAMPLE)[:40].collections)
    np.testing.assert_allclose(actual["probability"], EXPECTED["probability"], atol=1e-4)


def test_a_later_format_is_rejected(tmp_path):
    run_directory = shutil.copytree(STORED_RUN, tmp_path / "run")
    (run_directory / "run.json").write_text(json.dumps({"jetwright_format": 2}))
    with pytest.raises(reco.InputError, match="Upgrade"):
        reco.apply(EXAMPLE, run_directory)


@pytest.mark.parametrize(
    "run_directory", sorted((ROOT / "tests/data/runs_format_1").iterdir()), ids=lambda path: path.name
)
def test_each_stored_run_applies_and_its_keras_model_loads(run_directory):
    arrays = dict(np.load(run_directory / "expected.npz"))
    rows = {name.removeprefix("in_"): values for name, values in arrays.items() if name.startswith("in_")}
    command = importlib.import_module(f"training.{json.loads((run_directory / 'run.json').read_text())['command']}")
    actual = command.apply(rows, run_directory)
    for name in (name for name in arrays if name.startswith("out_")):
        np.testing.assert_allclose(actual[name.removeprefix("out_")], arrays[name], rtol=1e-3, atol=1e-4)

    importlib.import_module("reco.models")
    graph = OnnxModel(run_directory / "model.onnx")
    rng = np.random.default_rng(0)
    inputs = {
        port.name: rng.uniform(1, 3, [size or 6 for size in port.shape]).astype("float32")
        for port in graph.interface.inputs
    }
    keras_outputs = keras.saving.load_model(run_directory / "model.keras")(inputs)
    for name, expected in graph(inputs).items():
        np.testing.assert_allclose(keras_outputs[name], expected, rtol=1e-3, atol=1e-4)


def test_a_generator_opens_and_its_keras_model_loads():
    importlib.import_module("reco.models")
    run_directory = ROOT / "tests/data/generator_format_1"
    images = np.random.default_rng(0).random((2, 3, 6, 7, 3), "float32")
    pairs = {"image": images[0], "reference": images[1], "target": np.ones(3, "float32")}
    actual = Run.open(run_directory, "explain").model(pairs)["counterfactual"]
    np.testing.assert_allclose(
        keras.saving.load_model(run_directory / "model.keras")(pairs)["counterfactual"], actual, atol=1e-4
    )
    assert np.abs(actual - images[0]).max() > 0.1
