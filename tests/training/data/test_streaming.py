"""Inputs that exceed the memory limit. The tests lower the limit, so that small inputs are streamed."""

import asyncio
import json
import threading

import numpy as np
import pandas as pd
import pytest
from aiohttp import web

from tests.support.helpers import EXAMPLE, HH, STORED_RUN, load_table, read_metrics
from training import classify, reco
from training.data import splits
from training.engine.batching import StreamedTrainingSet
from training.engine.schedule import Schedule
from training.prepare import prepare
from training.tasks.assignment.predictor import AssignmentPredictor
from training.tasks.classification import training

pytestmark = pytest.mark.integration


@pytest.fixture
def low_memory_limit(monkeypatch):
    monkeypatch.setattr(splits, "MAX_IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(splits, "MIN_IN_MEMORY_EVENTS", 2000)
    monkeypatch.setattr("reco.io.formats.source.CHUNK_ROWS", 700)


def make_classes(background_count=20_000, signal_count=400):
    rng = np.random.default_rng(0)
    counts = {"background": background_count, "signal": signal_count}
    return {
        name: pd.DataFrame({"x": rng.normal(2 * index, 1, count), "y": rng.random(count)})
        for index, (name, count) in enumerate(counts.items())
    }


class TrainingInterceptedError(Exception):
    """Aborts a fit at the start of training. Its arguments are the captured training data."""


def capture_training_data(inputs, run_directory, monkeypatch, **options):
    def intercept_training(model, training_set, *_, **__):
        raise TrainingInterceptedError(
            training_set,
            [training_set.read_partition(index).arrays for index in range(training_set.partition_count)],
            read_batches(training_set, 0),
            read_batches(training_set, 37),
        )

    def read_batches(training_set, start):
        batches = training_set.iter_batches(Schedule(2, 100, 64, 0.1, 0.0), 0, start)
        return np.array([next(batches)["features"][:, 0] for _ in range(start, 80)])

    monkeypatch.setattr(training, "train_model", intercept_training)
    with pytest.raises(TrainingInterceptedError) as interception:
        classify.fit(inputs, run_directory, **options)
    return interception.value.args


def test_every_partition_mixes_files_in_any_order(low_memory_limit, tmp_path, monkeypatch):
    classes = make_classes()
    training_set, partitions, batches, resumed_batches = capture_training_data(classes, tmp_path / "run", monkeypatch)
    assert isinstance(training_set, StreamedTrainingSet)
    assert len(training_set.sample) < 1000
    assert 0.79 * 20_400 < len(training_set) == sum(len(partition["weight"]) for partition in partitions)
    assert all(0 < partition["labels"].mean() < 0.06 for partition in partitions)
    weights, labels = (np.concatenate([partition[name] for partition in partitions]) for name in ("weight", "labels"))
    assert weights[labels == 1].sum() / weights.sum() == pytest.approx(0.5, abs=0.05)
    assert training_set.mean_weight == pytest.approx(weights.mean(), rel=0.1)
    np.testing.assert_array_equal(resumed_batches, batches[37:])

    monkeypatch.setattr("reco.io.formats.source.CHUNK_ROWS", 1900)
    shuffled = {name: rows.sample(frac=1, random_state=0) for name, rows in reversed(classes.items())}
    np.testing.assert_array_equal(capture_training_data(shuffled, tmp_path / "run", monkeypatch)[2], batches)


def test_streamed_fit_with_folds_learns_and_records_all_fingerprints(low_memory_limit, tmp_path):
    classes = make_classes()
    assert classify.fit(classes, tmp_path / "run", folds=2, epochs=2)["auc"] == pytest.approx(0.92, abs=0.03)
    fingerprints = np.load(tmp_path / "run/fitted_events.npy")
    assert len(fingerprints) == 20_400
    assert (fingerprints[1:] > fingerprints[:-1]).all()
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_jet_assignment_streams(low_memory_limit, tmp_path):
    metrics = reco.fit(pd.read_csv(EXAMPLE), tmp_path / "run", epochs=3, max_jets=6)
    assert metrics["efficiency"]["all"]["value"] > metrics["baseline"]["efficiency"]["all"]["value"] + 0.05
    reco.apply(EXAMPLE, tmp_path / "run", predictions=tmp_path / "out.csv")
    apply_metrics = json.loads((tmp_path / "out.metrics.json").read_text())
    assert apply_metrics["efficiency"] == read_metrics(tmp_path / "run")["efficiency"]


@pytest.mark.parametrize("suffix", [".csv", ".root", ".parquet"])
def test_column_types_are_promoted_across_files(tmp_path, suffix):
    events = pd.read_csv(EXAMPLE, nrows=6).filter(regex="^[^w]")
    tables = [events[:3].assign(tag=1, event=-5), events[:0].assign(tag=0), events[3:].assign(tag=0.5, event="x")]
    for index, table in enumerate(tables):
        table.to_csv(tmp_path / f"in{index}.csv", index=False)
    output_path = tmp_path / f"out{suffix}"
    assert (
        reco.main(f"-i {tmp_path}/in?.csv -f 0 -o {STORED_RUN} --predictions {output_path} --spectators tag".split())
        == 0
    )
    predictions = load_table(output_path)
    assert (list(predictions["tag"]), list(predictions["event"])) == ([1] * 3 + [0.5] * 3, ["-5"] * 3 + ["x"] * 3)


def test_per_file_predictions_retain_the_identifiers_of_each_input(tmp_path):
    events = pd.read_csv(EXAMPLE, nrows=3).filter(regex="^[^w]")
    events.to_csv(tmp_path / "a.csv", index=False)
    events.assign(runNumber=5).to_csv(tmp_path / "b.csv", index=False)
    assert reco.main(f"-i {tmp_path} -f 0 -o {STORED_RUN} --predictions {tmp_path}/out/{{name}}.csv".split()) == 0
    assert [pd.read_csv(tmp_path / f"out/{name}.csv").columns[0] for name in "ab"] == ["event", "runNumber"]


def test_evaluation_subsample_is_independent_of_input_order(tmp_path, monkeypatch, low_memory_limit):
    monkeypatch.setattr(AssignmentPredictor, "max_evaluation_events", 800)
    monkeypatch.setattr("training.runner.evaluation.write_report", lambda path, *_: path.touch())
    events = pd.read_csv(EXAMPLE)
    metrics = []
    events[events.filter(like="_eta").columns] *= -1
    for inputs in (events, [events[3000:], events[:3000]]):
        assert len(reco.apply(inputs, STORED_RUN, predictions=tmp_path / "out.csv")["event"]) == 5000
        metrics.append(json.loads((tmp_path / "out.metrics.json").read_text()))
    assert metrics[0]["judged_share"] == 1 / 8
    assert metrics[0]["efficiency"] == metrics[1]["efficiency"]


@pytest.fixture
def server_url():
    application = web.Application()
    loop = asyncio.new_event_loop()
    application.router.add_static("/", HH.parent)
    runner = web.AppRunner(application)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0).start())
    threading.Thread(target=loop.run_forever, daemon=True).start()
    yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
    loop.call_soon_threadsafe(loop.stop)


def test_url_is_read_and_its_token_is_redacted(server_url, tmp_path):
    remote, local = (
        prepare(inputs, tmp_path / f"{index}.csv")[0]
        for index, inputs in enumerate([f"{server_url}/hh.root?token=SECRET", HH])
    )
    assert remote.read_bytes() == local.read_bytes()
    assert "hh.root:Events" in (page := (tmp_path / "0.matching.html").read_text())
    assert "SECRET" not in page
    with pytest.raises(reco.InputError, match=r"absent\.root: cannot be read") as error:
        prepare(f"{server_url}/absent.root?token=SECRET", tmp_path / "out.csv")
    assert "SECRET" not in str(error.value)
