import hashlib
import json
import re
import shutil

import keras
import numpy as np
import onnx
import pandas as pd
import pytest
import yaml

from export import OnnxModel, export_model
from export.convert.lowering.builder import LOWERINGS
from jetwright.errors import RunFailedError
from reco.physics.topology import load_topology
from reco.statistics.assignment import is_correctly_assigned
from tests.support.helpers import EXAMPLE, HH, MIXED_TOPOLOGY, ROOT, TTBAR, load_table, read_metrics, run_python
from training import reco
from training.tasks.assignment.schema import read_events

PRODUCTS = ["w1_q1", "w1_q2", "w2_q1", "w2_q2"]


def hash_files(directory):
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in directory.rglob("*") if path.is_file()}


def test_run_directory_contents(hh_run):
    expected = {
        "model.onnx",
        "saved_model",
        "model.keras",
        "cpp",
        "metrics.json",
        "ranking.csv",
        "report.html",
        "plots",
        "run.json",
    }
    assert expected <= {path.name for path in hh_run.iterdir()}
    manifest = json.loads((hh_run / "run.json").read_text())
    assert manifest["inputs"] == [{"name": str(EXAMPLE), "bytes": EXAMPLE.stat().st_size}]
    assert manifest["checks"].keys() == {"onnx", "saved_model", "frozen_graph"}


def test_network_outperforms_chi2_on_the_test_split(hh_run):
    metrics = read_metrics(hh_run)
    assert 400 < metrics["events"] < 600
    assert metrics["efficiency"]["all"]["value"] > metrics["baseline"]["efficiency"]["all"]["value"] + 0.08 > 0.4
    assert metrics["auc"] > metrics["baseline"]["auc"]


def test_graph_format(hh_run):
    model = onnx.load(hh_run / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert (model.ir_version, [(entry.domain, entry.version) for entry in model.opset_import]) == (8, [("", 15)])
    ports = [*model.graph.input, *model.graph.output]
    assert [port.name for port in ports] == ["jets", "photons", "assignment", "probability"]
    assert {port.type.tensor_type.elem_type for port in ports} == {onnx.TensorProto.FLOAT}
    metadata = json.loads({entry.key: entry.value for entry in model.metadata_props}["jetwright"])
    assert metadata["inputs"][0]["columns"] == ["pt", "eta", "phi", "mass", "btag"]
    assert metadata["inputs"][0]["units"][0] == "GeV"
    assert metadata["outputs"][0]["columns"] == PRODUCTS


def test_ranking_orders_variables_by_importance(hh_run):
    ranking = pd.read_csv(hh_run / "ranking.csv", index_col="variable")["importance"]
    assert len(ranking) == 8
    assert ranking.is_monotonic_decreasing
    assert ranking["jet_phi"] > 5 * ranking["jet_btag"] > 0


def test_report_is_self_contained(hh_run):
    html = (hh_run / "report.html").read_text()
    assert re.findall("<h2>(.*)</h2>", html) == [
        "Efficiency",
        "Particles",
        "Mass",
        "Probability",
        "Training",
        "Variables",
    ]
    assert "trained at one mass" in html
    sources = re.findall('(?:src|href)="(.{5})', html)
    assert sources == ["data:"] * len(list((hh_run / "plots").iterdir()))


@pytest.mark.parametrize("suffix", [".csv", ".root", ".h5", ".parquet"])
def test_predictions_have_one_row_for_each_event(hh_run, tmp_path, suffix):
    path = tmp_path / f"out{suffix}"
    assert reco.main(["-i", str(HH), "-f", "0", "-o", str(hh_run), "--predictions", str(path)]) == 0
    table = load_table(path)
    events = read_events(HH)
    expected = OnnxModel(hh_run / "model.onnx")(events.collections)
    assert list(table) == ["event", *PRODUCTS, "probability", "in_training"]
    assert table["event"].tolist() == events.identifiers["event"].tolist()
    np.testing.assert_array_equal(np.transpose([table[name] for name in PRODUCTS]), expected["assignment"])
    np.testing.assert_allclose(table["probability"], expected["probability"], atol=1e-5)


def test_copied_run_applies_without_tensorflow_and_is_not_modified(hh_run, tmp_path):
    run_directory = shutil.copytree(hh_run, tmp_path / "moved")
    expected_hashes = hash_files(run_directory)
    program = f"""
import sys; sys.path.insert(0, {str(ROOT)!r}); sys.modules.update(tensorflow=None, keras=None)
from training.reco import main
assert main(["-i", "absent.csv"]) == 2
assert main(["-i", {str(EXAMPLE)!r}, "-f", "0", "-o", "moved"]) == 0
main(["--help"])"""
    assert "--predictions" in run_python("-c", program, cwd=tmp_path)
    assert hash_files(run_directory) == expected_hashes
    assert len(pd.read_csv(tmp_path / "events.predictions.csv")) == 5000
    assert "χ²" in (tmp_path / "events.predictions.report.html").read_text()
    # On its training input, a run is evaluated on the test split only.
    apply_metrics = json.loads((tmp_path / "events.predictions.metrics.json").read_text())
    fit_metrics = read_metrics(run_directory)
    assert apply_metrics["efficiency"] == fit_metrics["efficiency"]
    assert apply_metrics["fitted_events_left_out"] == 5000 - fit_metrics["events"]


def test_metrics_match_the_predictions(hh_run, tmp_path):
    table = pd.read_csv(EXAMPLE, nrows=1000)
    table[table.filter(like="_eta").columns] *= -1  # so that no event counts as a training event
    table["weight"] = np.random.default_rng(0).choice([2.0, 1.0, 0.0, -0.5], len(table))
    predictions = reco.apply(table, hh_run, predictions=tmp_path / "out.csv")
    truth = table[PRODUCTS].to_numpy()
    is_correct = is_correctly_assigned(
        load_topology("hh_wwgg"), np.transpose([predictions[name] for name in PRODUCTS]), truth
    )
    expected = np.average(is_correct, weights=table["weight"] * (truth >= 0).all(axis=1))
    metrics = json.loads((tmp_path / "out.metrics.json").read_text())
    assert metrics["efficiency"]["all"]["value"] == pytest.approx(expected)


def test_units_are_converted_or_rejected(hh_run, tmp_path, capsys):
    table = pd.read_csv(EXAMPLE, nrows=200)
    expected = reco.apply(table, hh_run)
    table[table.filter(regex="_(pt|mass)$").columns] *= 1000
    table.to_csv(tmp_path / "mev.csv")
    np.testing.assert_allclose(
        reco.apply(table, hh_run, units="mev")["probability"], expected["probability"], atol=1e-4
    )
    arguments = ["-i", tmp_path / "mev.csv", "-f", "0", "-o", hh_run, "--predictions", tmp_path / "out.csv"]
    assert reco.main(list(map(str, arguments))) == 2
    assert re.search(r"mev\.csv.*--units MeV", capsys.readouterr().err)
    assert not (tmp_path / "out.csv").exists()


def test_events_without_truth_jets_or_rows(hh_run, tmp_path):
    table = pd.read_csv(EXAMPLE, nrows=3).drop(columns=PRODUCTS)
    table.loc[1, table.filter(like="jet").columns] = np.nan
    predictions = reco.apply(table, hh_run, predictions=tmp_path / "out.csv")
    assert (predictions["w1_q1"] >= 0).tolist() == (predictions["probability"] > 0).tolist() == [True, False, True]
    assert [path.name for path in tmp_path.iterdir()] == ["out.csv"]
    table[:0].to_csv(tmp_path / "none.csv", index=False)
    reco.apply(tmp_path / "none.csv", hh_run, predictions=tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == ",".join(["event", *PRODUCTS, "probability", "in_training"]) + "\n"


def test_previous_run_is_backed_up_and_names_are_escaped(tmp_path):
    table = pd.read_csv(EXAMPLE, nrows=600).rename(columns=lambda name: name.replace("_pt", "_nominal"))
    table[table.filter(regex="_(nominal|mass)$").columns] *= 1000
    name = "<b>$x^$"
    variables = {"jets": {"pt": "jet_nominal", name: "jet_btag"}, "photons": {"pt": "photon_nominal"}}
    for seed in (1, 2):
        reco.fit(table, tmp_path / "run", network="chi2", variables=variables, seed=seed)
    assert [json.loads((tmp_path / run / "run.json").read_text())["seed"] for run in ("run.1", "run")] == [1, 2]
    assert name not in (tmp_path / "run/report.html").read_text()
    assert OnnxModel(tmp_path / "run/model.onnx").interface.details["units"] == "MeV"
    assert len(reco.apply(table, tmp_path / "run")["chi2"]) == 600  # the names are stored in run.json


def test_failed_parity_check_preserves_the_weights_and_the_previous_run(hh_run, tmp_path, monkeypatch):
    previous_run = shutil.copytree(hh_run, tmp_path / "run")
    expected_hashes = hash_files(previous_run)
    monkeypatch.setitem(LOWERINGS, "Sin", lambda op, x: op.Identity(x))  # an incorrect lowering
    with pytest.raises(RunFailedError, match=r"where Keras returns.*run\.failed"):
        reco.fit(HH, previous_run, network="chi2")
    assert hash_files(previous_run) == expected_hashes
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run", "run.failed"]
    assert 100 < keras.saving.load_model(tmp_path / "run.failed/model.keras").network.expected.numpy().max() < 140


def test_saved_keras_model_can_be_reexported(hh_run, tmp_path):
    export_model(hh_run / "model.keras", tmp_path / "again", modules=["reco.models"], opset=13)
    events = read_events(HH).collections
    actual, expected = (OnnxModel(directory / "model.onnx")(events) for directory in (tmp_path / "again", hh_run))
    np.testing.assert_array_equal(actual["assignment"], expected["assignment"])


def test_topology_file_with_single_jet_particle_met_and_negative_weights(tmp_path):
    (tmp_path / "mixed.yaml").write_text(yaml.safe_dump(MIXED_TOPOLOGY, sort_keys=False))
    events = read_events(TTBAR)
    rng = np.random.default_rng(0)
    table = dict(zip(["had_b", "h_b1", "h_b2", "t_b", "t_q1", "t_q2"], events.truth.T, strict=True))
    jets = events.collections["jets"]
    table |= {f"jet_{name}": jets[..., index] for index, name in enumerate(["pt", "eta", "phi", "m", "btag"])}
    table |= {
        "MET_pt": rng.exponential(40, 3000),
        "MET_phi": rng.uniform(-3, 3, 3000),
        "w": rng.choice([1] * 6 + [-1], 3000),
    }
    variables = {"truth": {"lt_b": "had_b"}}
    metrics = reco.fit(
        table, tmp_path / "run", topology=tmp_path / "mixed.yaml", variables=variables, weight="w", max_jets=7
    )
    assert metrics["efficiency"]["all"]["value"] > 0.2  # one in 180 by chance, at six jets
    assert OnnxModel(tmp_path / "run/model.onnx").interface.inputs[1].columns == ("pt", "phi")


@pytest.mark.parametrize(
    "overrides", [{"w1_q1": -1}, {"weight": -1.0}, {}], ids=["none complete", "negative", "unmodified"]
)
@pytest.mark.parametrize("row_count", [1, 30])
def test_report_on_very_few_events(hh_run, tmp_path, overrides, row_count):
    table = pd.read_csv(EXAMPLE, skiprows=[1], nrows=row_count).assign(**overrides)
    table[table.filter(like="_eta").columns] *= -1
    reco.apply(table, hh_run, predictions=tmp_path / "out.csv")
    efficiency = json.loads((tmp_path / "out.metrics.json").read_text())["efficiency"]["all"]["value"]
    assert (efficiency is None) == bool(overrides)
    assert "Probability" in (tmp_path / "out.report.html").read_text()
