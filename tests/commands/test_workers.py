"""Dask workers produce the same results as a single process."""

import functools
import http.client
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from distributed import Client

from reco.io.formats import discovery
from reco.statistics.excess import WeightedPoints
from tests.support.helpers import EXAMPLE, HH, ROOT, STORED_RUN, make_dijets
from training import anomaly, reco
from training.data.sources import open_class_sources
from training.options.groups import ParallelOptions
from training.parallel import executor
from training.prepare import prepare
from training.reco import InputError
from training.search import search
from training.tasks.anomaly.options import ScoreOptions
from training.tasks.anomaly.weak_supervision_keras import fit_classifier


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    """Yield the address of a scheduler with two workers, which have a separate working directory."""
    directory = tmp_path_factory.mktemp("dask")
    dask = [sys.executable, "-m", "dask"]
    common_arguments = [
        "--host",
        "127.0.0.1",
        "--scheduler-file",
        directory / "scheduler.json",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
    ]
    commands = [["scheduler", "--port", "0"], ["worker", "--nworkers", "2", "--nthreads", "1", "--memory-limit", "0"]]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    processes = [
        subprocess.Popen(
            [*dask, *command, *common_arguments],
            cwd=directory,
            env=environment,
            start_new_session=True,
            stderr=subprocess.DEVNULL,
        )
        for command in commands
    ]
    try:
        with Client(scheduler_file=directory / "scheduler.json", set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
        yield json.loads((directory / "scheduler.json").read_text())["address"]
    finally:
        for process in processes:
            os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return prepare(HH, "events.root", split=4)


def test_prepared_files_and_predictions_match_a_serial_run(files, scheduler):
    for name, options in (("one", {}), ("cluster", {"scheduler": scheduler})):
        prepare(files, f"{name}.csv", cut="njets > 4", **options)
        reco.apply(files, STORED_RUN, predictions=f"{name}.out.csv", collect=False, **options)
    for suffix in ("csv", "out.csv", "out.metrics.json"):
        assert Path(f"one.{suffix}").read_bytes() == Path(f"cluster.{suffix}").read_bytes()
    assert (
        reco.main(f"-i events_?.root -f 0 -o {STORED_RUN} --workers 2 --predictions per_file/{{name}}.csv".split()) == 0
    )
    concatenated = pd.concat(map(pd.read_csv, sorted(Path("per_file").glob("events_?.csv"))), ignore_index=True)
    pd.testing.assert_frame_equal(concatenated, pd.read_csv("one.out.csv"))


def test_worker_error_names_the_file(tmp_path, scheduler):
    events = pd.read_csv(EXAMPLE, nrows=20)
    events.to_csv(tmp_path / "good.csv")
    events.assign(w1_q1=15).to_csv(tmp_path / "bad.csv")
    with pytest.raises(InputError, match=r"bad\.csv, line 2: w1_q1 is 15"):
        reco.apply(tmp_path, STORED_RUN, predictions=tmp_path / "out/all.csv", scheduler=scheduler)
    assert not list((tmp_path / "out").iterdir())


def test_workers_open_many_files(files, scheduler, monkeypatch):
    monkeypatch.setattr(discovery, "MIN_PARALLEL_FILES", 3)
    serial = open_class_sources(files)
    with executor.use_workers(ParallelOptions(scheduler=scheduler)):
        parallel = open_class_sources(files)
    assert [vars(source) for _, source in parallel] == [vars(source) for _, source in serial]
    assert parallel[0][1].label == "events_0.root:Events"
    files[2].write_bytes(files[2].read_bytes()[:2000])
    with pytest.raises(InputError, match=r"/events_2\.root: truncated"):
        reco.apply(files, STORED_RUN, scheduler=scheduler)


def return_index_or_kill_worker(index, marker_path):
    if index == 3 and not marker_path.exists():
        marker_path.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(0.05)
    return index


def test_job_of_a_killed_worker_is_retried(tmp_path, scheduler):
    with executor.use_workers(ParallelOptions(scheduler=scheduler)):
        jobs = (functools.partial(return_index_or_kill_worker, index, tmp_path / "died") for index in range(8))
        assert list(executor.map_jobs(jobs, 8)) == list(range(8))
    assert (tmp_path / "died").exists()


def test_folds_ensembles_and_windows_match_a_serial_run(tmp_path, scheduler):
    events = make_dijets(12_000, 600)
    scores = []
    tests = []
    common_options = {"method": "cwola", "ensemble": 2}
    for options in ({}, {"scheduler": scheduler}):
        anomaly.fit(
            events,
            tmp_path / "run",
            window=[3300, 3700],
            network="dense",
            folds=2,
            epochs=2,
            **common_options,
            **options,
        )
        scores.append(anomaly.apply(events, tmp_path / "run")["score"])
        tests.append(
            search(events, tmp_path / "search", folds=2, efficiencies=0.1, **common_options, **options)["tests"]
        )
    np.testing.assert_array_equal(*scores)
    assert tests[0] == tests[1]
    assert len(tests[0]) > 1

    samples = [
        WeightedPoints(np.random.default_rng(mean).normal(mean, 1, (300, 2)).astype("float32"), np.ones(300))
        for mean in (0, 1)
    ]
    serial = fit_classifier("trees", *samples, ScoreOptions(ensemble=3))[0]
    with executor.use_workers(ParallelOptions(scheduler=scheduler)):
        parallel = fit_classifier("trees", *samples, ScoreOptions(ensemble=3))[0]
    np.testing.assert_array_equal(parallel(samples[0].inputs), serial(samples[0].inputs))


def test_local_cluster_does_not_serve_logs_over_http():
    with executor.use_workers(ParallelOptions(workers=1)):
        port = executor._CLUSTER.get().client.cluster.scheduler.http_server.port
        connection = http.client.HTTPConnection("127.0.0.1", port)
        connection.request("GET", "/info/main/logs.html")
        assert connection.getresponse().status == 404
