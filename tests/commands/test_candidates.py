"""HHRecoNN's table, with one row for each candidate."""

import json
import uuid

import numpy as np
import pandas as pd
import pytest

from export import OnnxModel
from reco.statistics.candidates import compute_accuracy, select_best_rows
from tests.support.helpers import EXAMPLE, read_metrics, read_ranking
from training import reco
from training.prepare import prepare


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    (path,) = prepare(
        EXAMPLE, tmp_path_factory.mktemp("table") / "rows.csv", permutations=True, max_events=1500, max_jets=5
    )
    rows = pd.read_csv(path)
    rows["event_ID"] = [str(uuid.UUID(int=number * 2**64 + 7)) for number in rows["event_ID"]]
    # As HHRecoNN writes it, with an event's true rows first.
    return rows.sort_values(["event_ID", "target"], ascending=False).reset_index(drop=True)


@pytest.fixture(scope="module")
def table_run(table, tmp_path_factory):
    directory = tmp_path_factory.mktemp("candidates")
    table.to_csv(directory / "events.csv")
    arguments = f"--input_dataframe {directory}/events.csv --outputs {directory}/run --fit_model 1 --epochs 4"
    assert reco.main(arguments.split()) == 0
    return directory / "run"


def test_fit_splits_by_event_and_writes_report(table, table_run):
    metrics = read_metrics(table_run)
    model = OnnxModel(table_run / "model.onnx")
    assert metrics["accuracy"]["jets"]["4"]["value"] == 1
    assert metrics["accuracy"]["jets"]["5"]["value"] > 0.7
    assert metrics["random_accuracy"]["jets"]["5"]["value"] == pytest.approx(0.2)
    assert metrics["auc"] > 0.8
    assert all(0.001 < test["p_value"] <= 1 for test in metrics["overtraining"]["ks"].values())
    assert {"accuracy.png", "roc.png", "response.png"} <= {path.name for path in (table_run / "plots").iterdir()}
    assert [port.name for port in model.interface.inputs + model.interface.outputs] == ["features", "score"]
    assert list(model.interface.inputs[0].columns) == [name for name in table.columns[:-3] if "index" not in name]
    assert read_ranking(table_run)[0] == "h_mass"


def test_every_event_has_one_best_row_for_any_row_order(table, table_run, tmp_path, monkeypatch):
    monkeypatch.setattr("reco.io.formats.source.CHUNK_ROWS", 1000)
    shuffled = table.sample(frac=1, random_state=0)[table.columns[::-1]]
    predictions = pd.DataFrame(reco.apply(shuffled, table_run, predictions=tmp_path / "out.csv"), index=shuffled.index)
    assert list(predictions.columns) == ["event_ID", "score", "best", "in_training"]
    assert predictions["event_ID"].tolist() == shuffled["event_ID"].tolist()
    assert set(predictions.groupby("event_ID")["best"].sum()) == {1}
    assert (predictions["score"] == predictions.groupby("event_ID")["score"].transform("max"))[
        predictions["best"] == 1
    ].all()
    unlabelled_predictions = reco.apply(table.drop(columns=["target", "njets"]), table_run)
    np.testing.assert_array_equal(predictions.sort_index()["best"], unlabelled_predictions["best"])
    # The split is by event, so the rows that were not used in training are exactly the test split.
    apply_metrics = json.loads((tmp_path / "out.metrics.json").read_text())
    fit_metrics = read_metrics(table_run)
    assert (apply_metrics["rows"], apply_metrics["accuracy"]) == (fit_metrics["rows"], fit_metrics["accuracy"])


def test_equal_event_ids_in_different_files_are_distinct_events(table, table_run):
    assert reco.apply([table[:60], table[:60]], table_run)["best"].sum() == 2 * table[:60]["event_ID"].nunique()


def test_accuracy_of_constant_score_is_independent_of_row_order():
    rows = {"event": np.repeat([5, 9], 4), "class": np.tile([1, 0, 0, 0], 2), "score": np.full((8, 2), 0.5)}
    assert compute_accuracy(rows | {"weight": np.ones(8), "jets": np.full(8, 5)})["accuracy"]["all"]["value"] == 0.25
    best = select_best_rows(np.arange(4000) // 4, np.zeros(4000), np.zeros(4000))
    assert (best % 4 == 0).mean() == pytest.approx(0.25, abs=0.05)


def test_scores_are_independent_of_csv_locale(table, table_run, tmp_path):
    subset = table[:200]
    text = subset.rename(columns=str.upper).to_csv(sep=";", decimal=",", index=False, lineterminator="\r\n")
    (tmp_path / "saved.csv").write_text(f"Candidates, 2018\r\n\r\n{text};;;\r\n", encoding="utf-8-sig")
    expected = reco.apply(subset, table_run)["score"]
    np.testing.assert_array_equal(reco.apply(tmp_path / "saved.csv", table_run)["score"], expected)


def test_cpp_replay_matches_python(table_run, replay):
    replay(table_run)


@pytest.mark.parametrize(
    ("modify_table", "options", "message"),
    [
        (lambda table: table.assign(target=table["target"] * 2), {}, r"entry \d+: target is '2'. Expected 0 or 1"),
        (lambda table: table.assign(target=0), {}, "class 1 has 0 training rows"),
        (lambda table: table.drop(columns="njets"), {}, "no column njets"),
        (lambda table: table, {"variables": ["h_mas"]}, "no column h_mas.*h_mass"),
        (lambda table: table, {"variables": ["h_mass", "target"]}, "both the truth and a variable"),
        (lambda table: table, {"network": "hydra"}, "no such network for a table"),
        (lambda table: table, {"units": "GeV"}, "--units does not apply"),
        (lambda table: table.assign(sphericity=np.nan), {}, "sphericity is empty in every row"),
    ],
)
def test_invalid_table_is_rejected_before_training(table, tmp_path, modify_table, options, message):
    with pytest.raises(reco.InputError, match=message):
        reco.fit(modify_table(table), tmp_path / "run", **options)


def test_invalid_table_is_rejected_by_apply(table, table_run):
    for invalid_table, message in [
        (table.drop(columns="w1_mass"), "no column w1_mass"),
        (table.drop(columns="event_ID"), "no column event_ID"),
        (table.assign(h_mass=table["h_mass"] * 1000), "h_mass ranges from.*another unit"),
    ]:
        with pytest.raises(reco.InputError, match=message):
            reco.apply(invalid_table, table_run)
    assert list(reco.apply(table[:0], table_run)) == ["event_ID", "score", "best", "in_training"]
