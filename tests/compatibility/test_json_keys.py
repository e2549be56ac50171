"""Every key that release 0.3.1 wrote to run.json, metrics.json and the ONNX metadata is still written."""

import json
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest

from export import OnnxModel, export_model
from tests.support.helpers import EXAMPLE, HH, make_dijets, make_spectrograms
from training import anomaly, classify, monitor, reco
from training.explain import explain
from training.prepare import prepare
from training.search import search

pytestmark = pytest.mark.integration


def build_table():
    values = np.random.default_rng(0).normal(size=(1500, 2))
    return pd.DataFrame(values, columns=["x", "y"]).assign(label=values[:, 0] > 0)


def build_model():
    keras.utils.set_random_seed(0)
    return keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, "sigmoid")])


def fit_candidates(output):
    (path,) = prepare(HH, output.with_name("candidates.parquet"), permutations=True, max_jets=5)
    reco.fit(path, output, epochs=1, layers=[4])


def fit_monitor(output):
    samples = {"normal": make_spectrograms(60, 0), "dead": make_spectrograms(20, 1, "dead")}
    monitor.fit(samples, output, epochs=1, backbone="tiny", bank_size=16)


TREES = {"method": "cwola", "network": "trees", "ensemble": 2}
COMMANDS = {
    "reco": lambda output: reco.fit(EXAMPLE, output, network="chi2"),
    "candidates": fit_candidates,
    "classify": lambda output: classify.fit(build_table(), output, epochs=1, layers=[4]),
    "anomaly": lambda output: anomaly.fit(make_dijets(12_000, 2000), output, window=[3300, 3700], **TREES),
    "search": lambda output: search(make_dijets(10_000), output, range=[2900, 4100], efficiencies=[0.1], **TREES),
    "monitor": fit_monitor,
    "explain": lambda output: explain(build_model(), build_table(), output, max_events=20),
    "export": lambda output: export_model(build_model(), output),
}


def list_key_paths(value, prefix):
    if isinstance(value, list):
        return {path for item in value for path in list_key_paths(item, prefix)}
    if not isinstance(value, dict) or prefix.count("/") == 3:
        return {prefix}
    return {prefix}.union(
        *(list_key_paths(item, f"{prefix}/{key}") for key, item in value.items() if not key.isdigit())
    )


def collect_key_paths(directory):
    documents = {path.name: path.read_text() for path in directory.glob("*.json")}
    if (directory / "model.onnx").exists():
        documents["model.onnx"] = OnnxModel(directory / "model.onnx").interface.to_json()
    paths = {path for name, text in documents.items() for path in list_key_paths(json.loads(text), name)}
    # The versions are those of the packages that the process happens to have imported.
    return {path for path in paths if "/versions/" not in path} | {path.name for path in directory.iterdir()}


@pytest.mark.parametrize("command", COMMANDS)
def test_no_file_or_key_is_lost(command, tmp_path):
    COMMANDS[command](tmp_path / "run")
    expected = json.loads(Path(__file__).with_name("json_keys.json").read_text())[command]
    assert set(expected) - collect_key_paths(tmp_path / "run") == set()
