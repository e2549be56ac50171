import importlib.util
import json
import sys

import h5py
import keras
import numpy as np
import pandas as pd
import pytest
import uproot

from export import OnnxModel
from reco.events.container import Events
from reco.events.hashing import TEST
from reco.io.schema.variables import Variables
from tests.support.helpers import ROOT, make_maps, make_spectrograms, read_metrics, run_python
from training import explain, monitor
from training.data.sources import open_class_sources
from training.data.splits import read_splits
from training.monitor import InputError
from training.runner import run_directory
from training.tasks.monitoring.options import MonitorOptions
from training.tasks.monitoring.schema import open_monitor_dataset
from training.tasks.monitoring.trainer import MonitorTrainer

TRAINING_MODULE = "training.tasks.monitoring.training"


def write_road_file(path, seed, normal_count=200, faults=(("flash", 40), ("dead", 40))):
    groups = {"train_data": ("", normal_count), "test_data": ("", 100)}
    groups |= {f"anomaly_data/{name}": (name, count) for name, count in faults}
    with h5py.File(path, "w", track_order=True) as file:
        for group_index, (group, (label, count)) in enumerate(reversed(groups.items())):
            file[f"{group}/data"] = make_spectrograms(count, 10 * seed + group_index, label)
            file[f"{group}/frequency_band"] = np.ones((count, 24, 20, 1))
            file[f"{group}/labels"] = np.full(count, label, "S100")
            file[f"{group}/ids"] = np.array([f"{group}/{index}" for index in range(count)], "S100")
    return path


@pytest.fixture(scope="module")
def road_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("road")
    write_road_file(directory / "road.h5", 0, faults=(("flash", 40), ("dead", 40), ("dead-flash", 20), ("blob", 30)))
    options = "--backbone tiny --bank-size 256 --epochs 25 --leave-out BLOB"
    assert monitor.main(f"-i {directory}/road.h5 -o {directory}/run {options}".split()) == 0
    return directory / "run"


def test_known_faults_are_identified_and_an_unknown_fault_is_flagged(road_run):
    metrics = read_metrics(road_run)
    assert metrics["verdicts"] == ["normal", "unknown", "dead", "flash"]
    assert metrics["false_alarms"]["events"] == 100
    # The threshold is the maximum of 66 calibration scores, so the rate exceeds 7% with a probability below 1%.
    verdicts = monitor.apply(make_spectrograms(1000, seed=1000), road_run)["verdict"]
    assert np.mean(verdicts != "normal") < 0.07
    assert min(metrics["classes"][name]["named"]["value"] for name in ("dead", "flash")) > 0.8
    assert metrics["left_out"]["blob"]["joined"]["events"] == 30
    assert metrics["left_out"]["blob"]["joined"]["value"] > 0.9
    assert metrics["left_out"]["blob"]["called_unknown"]["value"] > 0.7
    assert {"confusion", "highest_scores", "closest_calls"} <= {path.stem for path in (road_run / "plots").iterdir()}


def test_apply_preserves_group_order_without_tensorflow(road_run, tmp_path):
    input_path = write_road_file(tmp_path / "new.h5", 1, 5, (("flash", 9), ("dead-flash", 6), ("blob", 4)))
    program = "import sys; sys.modules['tensorflow'] = None; from training.monitor import main; sys.exit(main())"
    arguments = ["-i", input_path, "-o", road_run, "-f", "0", "--predictions", tmp_path / "out.csv"]
    run_python("-c", program, *arguments, cwd=ROOT)
    predictions = pd.read_csv(tmp_path / "out.csv")
    groups = predictions["ids"].str.rpartition("/")[0].str.removeprefix("anomaly_data/")
    assert groups.unique().tolist() == ["train_data", "test_data", "blob", "dead-flash", "flash"]
    assert ((predictions["verdict"] != "normal") == (predictions["score"] > 1)).all()
    assert predictions[groups == "flash"]["verdict"].mode()[0] == "flash"
    assert (predictions[groups == "dead-flash"][["score_dead", "score_flash"]].median() > 0.5).all()
    assert json.loads((tmp_path / "out.metrics.json").read_text())["flagged"]["value"] > 0.9
    monitor.apply(input_path, road_run, predictions=tmp_path / "out.root")
    assert (
        uproot.open(f"{tmp_path}/out.root:predictions")["verdict"].array().tolist() == predictions["verdict"].tolist()
    )


def test_graph_localises_a_fault_and_flags_dead_channels(road_run, replay):
    graph = OnnxModel(road_run / "model.onnx")
    samples = make_spectrograms(5, 99)
    samples[0, 18:22, 1:5] *= 1.5
    samples[1, ..., 0] = 0
    samples[2, ..., 1] = 7
    samples[3] = np.nan
    samples[4, :, 3] = 7
    predictions = graph({"image": samples})
    assert np.unravel_index(predictions["heat_map"][0].argmax(), (3, 3)) == (2, 0)
    assert (predictions["verdict"] > 0).all()
    assert all(np.isfinite(values).all() for values in predictions.values())
    np.testing.assert_allclose(graph({"image": samples[:1]})["score"], predictions["score"][:1], rtol=1e-4)
    import reco.models  # noqa: F401

    keras_predictions = keras.saving.load_model(road_run / "model.keras")({"image": samples})
    np.testing.assert_allclose(keras_predictions["score"], predictions["score"], rtol=1e-3)
    replay(road_run)


def test_explanation_localises_a_fault(road_run, tmp_path, monkeypatch):
    monkeypatch.setattr(run_directory, "write_report", lambda *_: None)
    samples = make_spectrograms(12, 5)
    samples /= np.median(
        samples, axis=1, keepdims=True
    )  # a common scale, since SHAP combines regions of different samples
    samples[0, 19:23, 1:4] *= 1.5
    explanation = explain.explain(road_run, samples, tmp_path / "out", background=4).explanation
    assert explanation.feature_names[explanation.values[0, :16].argmax()] == "rows 18-23, columns 0-4"


def test_detector_trains_on_normal_histograms_only(tmp_path):
    def write_maps(name, maps):
        with uproot.recreate(tmp_path / name) as file:
            for index, counts in enumerate(maps):
                file[f"run{index}/occupancy"] = counts, np.arange(21.0), np.arange(19.0)
            file["run0/timing"] = np.ones((3, 3)), np.arange(4.0), np.arange(4.0)
        return f"{tmp_path / name}:*/occupancy"

    training_path = write_maps("normal.root", make_maps(150, 1))
    monitor.fit(training_path, tmp_path / "run", backbone="tiny", epochs=5, false_alarms=0.05)
    test_maps = make_maps(44, 2)
    test_maps[0, :, 11] = 0
    test_maps[1, 12, 12] = 0
    test_maps[2, 3, 5] = 500
    test_maps[3, 10:14, 2:6] *= 0.6
    predictions = monitor.apply(write_maps("new.root", test_maps), tmp_path / "run")
    assert predictions["ids"][1] == "new.root:run1/occupancy"
    assert predictions["verdict"][:4].tolist() == ["unknown"] * 4
    assert np.mean(predictions["verdict"][4:] == "normal") > 0.8
    with pytest.raises(InputError, match=r"run0/timing: has \(3, 3\) bins"):
        monitor.apply(tmp_path / "new.root", tmp_path / "run")


def test_leave_out_all_evaluates_each_class(tmp_path):
    classes = {"normal": None, "dead": "dead"}
    inputs = {name: make_spectrograms(20 if fault else 60, 0, fault) for name, fault in classes.items()}
    metrics = monitor.fit(inputs, tmp_path / "run", leave_out="all", epochs=1, backbone="tiny", scaling="percentiles")
    assert metrics["verdicts"][2:] == ["dead"]
    assert metrics["left_out"]["dead"]["joined"]["events"] == 18  # includes the exported model's training samples


def insert_nan(file):
    file["anomaly_data/flash/data"][3, 0, 0, 0] = np.nan


def test_rare_faults_are_neither_rejected_nor_normal(tmp_path, caplog):
    faults = (("flash", 4), ("dead", 10), ("blob", 1))
    with h5py.File(write_road_file(tmp_path / "road.h5", 0, 30, faults), "r+") as file:
        file["anomaly_data/dead/labels"][:6] = [f"dead-rare{index}".encode() for index in range(6)]
    dataset = open_monitor_dataset(open_class_sources(tmp_path / "road.h5"), Variables())
    trainer = MonitorTrainer.from_dataset(dataset, MonitorOptions())
    splits = trainer.assign_splits(Events.concatenate(list(trainer.dataset)))
    assert trainer.build_spec(read_splits(trainer.dataset, trainer, None, tmp_path)).faults == ["dead"]
    assert splits[130] == TEST  # blob
    assert np.bincount(splits[131:141]).tolist() == [7, 1, 2]  # dead, with or without a second label
    assert splits[141:].tolist() == [TEST] * 4  # flash
    assert "Fault flash has 4 distinct samples" in caplog.text
    assert "Fault rare0 has 1 distinct samples" in caplog.text


def resize_test_data(file):
    del file["test_data/data"]
    file["test_data/data"] = np.ones((100, 8, 8, 2))


@pytest.mark.parametrize(
    ("corrupt_file", "options", "message"),
    [
        (insert_nan, {}, "anomaly_data/flash, sample 3: has pixels that are not finite"),
        (resize_test_data, {}, r"test_data/data has shape \(100, 8, 8, 2\); expected \(100, 24, 20, 2\)"),
        (lambda file: file.pop("train_data"), {}, "class normal has 0 distinct samples"),
        (None, {"leave_out": "flsh"}, "no such faults. The nearest names are: flash"),
        (None, {"folds": 2}, "--folds does not apply to a monitor"),
        (None, {"false_alarms": 2}, "false_alarms"),
    ],
)
def test_invalid_input_is_rejected_before_training(tmp_path, monkeypatch, corrupt_file, options, message):
    assert importlib.util.find_spec(TRAINING_MODULE), f"{TRAINING_MODULE} does not exist, so blocking it has no effect"
    monkeypatch.setitem(sys.modules, TRAINING_MODULE, None)
    # `from package import module` bypasses sys.modules if an earlier import has set the package's attribute.
    monkeypatch.delattr(TRAINING_MODULE, raising=False)
    write_road_file(tmp_path / "road.h5", 0)
    if corrupt_file:
        with h5py.File(tmp_path / "road.h5", "r+") as file:
            corrupt_file(file)
    with pytest.raises(InputError, match=message):
        monitor.fit(tmp_path / "road.h5", tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_apply_rejects_a_different_image_shape(road_run):
    with pytest.raises(InputError, match=r"shape \(20, 24, 2\); expected \(24, 20, 2\)"):
        monitor.apply(make_spectrograms(3, 0).swapaxes(1, 2), road_run)
