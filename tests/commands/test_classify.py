import json
import re

import h5py
import numpy as np
import pandas as pd
import pytest

from export import OnnxModel
from tests.support.helpers import EXAMPLE, TTBAR, read_metrics, read_ranking, run_python
from training import classify
from training.runner import fit

CLASS_NAMES = ["ttH", "QCD", "<b>Z</b>"]


def make_table(row_count, seed):
    """Return a table sorted by class. The value of `x` and the presence of `gap` discriminate between the classes."""
    rng = np.random.default_rng(seed)
    class_indices = np.sort(rng.choice(3, row_count, p=[0.1, 0.6, 0.3]))
    columns = {
        "x": 1000 * (rng.normal(size=row_count) + 3 * (class_indices == 0)),
        "gap": np.where(rng.random(row_count) < np.where(class_indices == 2, 0.9, 0.1), np.nan, rng.random(row_count)),
        "noise": rng.normal(size=row_count),
    }
    return pd.DataFrame(
        columns
        | {"file": "a.root", "process": np.array(CLASS_NAMES)[class_indices], "weight": rng.uniform(-0.1, 2, row_count)}
    )


@pytest.fixture(scope="module")
def table_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("table")
    make_table(4000, 0).to_csv(directory / "rows.csv")
    assert (
        classify.main(f"-i {directory}/rows.csv -o {directory}/run --label process --folds 2 --epochs 8".split()) == 0
    )
    return directory / "run"


@pytest.fixture(scope="module")
def event_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("events") / "run"
    assert classify.main(f"-i background={TTBAR} signal={EXAMPLE} -o {directory} --epochs 2 --max-jets 4".split()) == 0
    return directory


def make_images(image_count, bright_row, seed):
    images = np.random.default_rng(seed).exponential(1, (image_count, 12, 10, 2)).astype("float32")
    images[:, bright_row, 4, 1] += 40
    return images


@pytest.fixture(scope="module")
def image_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("images") / "run"
    classify.fit({"top": make_images(300, 1, 0), "bottom": make_images(900, 10, 1)}, directory, epochs=6, layers=16)
    return directory


def test_multiclass_table_is_fitted_and_applied(table_run, tmp_path):
    metrics = read_metrics(table_run)
    new_table = make_table(3000, 1)
    assert OnnxModel(table_run / "model.onnx").interface.inputs[0].columns == ("x", "gap", "noise")
    assert metrics["events"] == 4000
    assert min(metrics["auc_by_class"].values()) > 0.85
    # With balanced class weights, the recall of the rare class equals that of the others.
    assert min(metrics["confusion"][name][name]["value"] for name in CLASS_NAMES) > 0.75
    assert read_ranking(table_run)[-1] == "noise"
    plot_names = {path.name for path in table_run.glob("plots/*")}
    assert {"roc.png", "confusion.png", "response.png", "correlations_2.png"} <= plot_names
    assert "<b>Z" not in (table_run / "report.html").read_text()

    predictions = pd.DataFrame(
        classify.apply(new_table, table_run, predictions=tmp_path / "out.csv", spectators=["process"])
    )
    assert list(predictions.columns) == ["process", "score_<b>Z<_b>", "score_QCD", "score_ttH", "in_training"]
    predicted_columns = predictions.filter(like="score_").idxmax(axis=1)
    assert (predicted_columns == "score_" + new_table["process"].str.replace("/", "_")).mean() > 0.75
    assert json.loads((tmp_path / "out.metrics.json").read_text())["auc"] == pytest.approx(metrics["auc"], abs=0.03)
    renamed = new_table.drop(columns="process").rename(columns={"x": "renamed_x"})
    renamed_predictions = classify.apply(renamed, table_run, variables={"features": {"x": "renamed_x"}})
    np.testing.assert_array_equal(renamed_predictions["score_QCD"], predictions["score_QCD"])


def test_event_classifier_takes_one_file_per_class(event_run, tmp_path):
    metrics = read_metrics(event_run)
    interface = OnnxModel(event_run / "model.onnx").interface
    assert [port.name for port in interface.inputs] == ["jets"]  # only the signal has photons
    assert (metrics["network"], interface.details["classes"]) == ("attention", ["background", "signal"])
    assert metrics["auc"] > 0.95
    assert metrics["overtraining"]["training_auc"] == pytest.approx(metrics["auc"], abs=0.02)
    program = (
        "import sys; from training import classify; classify.main(sys.argv[1:]); assert 'keras' not in sys.modules"
    )
    run_python("-c", program, "-i", f"signal={EXAMPLE}", "-f", 0, "-o", event_run, cwd=tmp_path)
    predictions = pd.read_csv(tmp_path / "events.predictions.csv")
    assert list(predictions.columns) == ["event", "score", "in_training"]
    assert predictions["score"].median() > 0.9 > 0.1 > np.median(classify.apply(TTBAR, event_run)["score"])
    assert json.loads((tmp_path / "events.predictions.metrics.json").read_text())["auc"] is None


def test_image_classifier_is_fitted_and_applied(image_run, tmp_path):
    assert read_metrics(image_run)["auc"] > 0.99
    assert set(read_ranking(image_run)[:3]) == {"channel 1", "rows 0-2, columns 3-5", "rows 9-11, columns 3-5"}
    images = np.concatenate([make_images(5, 1, 2), make_images(5, 10, 3)])
    with h5py.File(tmp_path / "new.h5", "w") as file:
        file["first"] = np.moveaxis(images, 3, 1)
        file["second"] = images[..., 0]
        file["event"] = np.arange(10)
    predictions = classify.apply(f"{tmp_path}/new.h5:first", image_run)
    assert ((predictions["score"] > 0.5).tolist(), predictions["event"].tolist()) == (
        [True] * 5 + [False] * 5,
        list(range(10)),
    )
    for key, message in (("", "several sets of images"), (":second", r"\(12, 10, 1\); expected \(12, 10, 2\)")):
        with pytest.raises(classify.InputError, match=message):
            classify.apply(f"{tmp_path}/new.h5{key}", image_run)
    with pytest.raises(classify.InputError, match=r"channel 0 ranges from.*another unit"):
        classify.apply(images * 1000, image_run)


@pytest.mark.parametrize("run_fixture", ["table_run", "event_run", "image_run"])
def test_cpp_replay_matches_python(run_fixture, request, replay):
    replay(request.getfixturevalue(run_fixture))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-i a.csv", "has no classes.*--label"),
        ("-i signal=a.csv", "every event is of class signal"),
        ("-i a.csv signal=b.csv", "has no class, but later files do"),
        ("-i signal=a.csv background=a.csv", "given twice"),
        ("-i signal=a.csv background=b.csv --label process", "not both"),
        ("-i signal=a.csv background=empty.csv", "class background has 0 training events"),
        ("-i a.csv --label noise", "over 100 different values"),
        ("-i a.csv --label gap", r"a\.csv, line \d+: gap is empty"),
        ("-i a.csv --label proces", "no column proces.*process"),
        ("-i a.csv --label process --network attention", "no such network for a table.*dense"),
        ("-i a.csv --label process --max-jets 4", "--max-jets does not apply to a table"),
        ("-i a.csv --label process --kind events", "no column jet_pt"),
        ("-i a.csv --label process --kind images", "contains no images"),
        ("-i a.csv --label process --class-weights ttH=1", "must name each class"),
        ("-i a.csv --label process --class-weights ttH=-1", "class_weights"),
        ("-i invalid.csv --label process", r"invalid\.csv, line 4: x is 'text', not a number"),
    ],
)
def test_invalid_input_is_rejected_before_training(arguments, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(fit, "_train_variants", lambda *_: pytest.fail("training started"))
    table = make_table(600, 0)
    for name, rows in {"a": table, "b": make_table(600, 1), "empty": table[:0]}.items():
        rows.to_csv(f"{name}.csv", index=False)
    table.assign(x=table["x"].astype(object).mask(table.index == 2, "text")).to_csv("invalid.csv")
    assert classify.main(arguments.split()) == 2
    assert re.search(f"error: .*{message}", capsys.readouterr().err)
