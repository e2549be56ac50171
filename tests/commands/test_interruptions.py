"""Killed processes, full disks and concurrent commands."""

import resource
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from export import ExportError
from jetwright.manifest import stage_directory
from tests.support.helpers import EXAMPLE, HH, ROOT, STORED_RUN, read_metrics
from training import classify, reco
from training.prepare import prepare
from training.reco import InputError

KILLED_FIT_SCRIPT = """
import os, signal, sys
from training import classify
from training.engine import loop

def save_then_kill_process(path, groups, save=loop.save_checkpoint):
    save(path, groups)
    if len(groups["training"][0]) == 2:
        os.kill(os.getpid(), signal.SIGKILL)

loop.save_checkpoint = save_then_kill_process
classify.main(sys.argv[1:])
"""


def test_killed_fit_preserves_the_previous_run_and_resumes_to_the_same_model(tmp_path, capsys):
    events = pd.read_csv(EXAMPLE, nrows=900)
    events.assign(label=events["jet0_pt"] > 90).to_csv(path := tmp_path / "events.csv", index=False)
    command = f"-i {path} -o {tmp_path}/run --epochs 4 --network dense --resume".split()  # its augmentation is random
    assert classify.main(command) == 0
    expected_scores = classify.apply(path, tmp_path / "run")["score"]
    history = read_metrics(tmp_path / "run")["history"]

    assert (
        subprocess.run([sys.executable, "-c", KILLED_FIT_SCRIPT, *command], cwd=ROOT, check=False).returncode
        == -signal.SIGKILL
    )
    np.testing.assert_array_equal(classify.apply(path, tmp_path / "run")["score"], expected_scores)
    assert classify.main([*command, "--seed", "1"]) == 2
    assert "other events, options or release" in capsys.readouterr().err
    assert classify.main(command) == 0
    assert "Resuming after epoch 2" in capsys.readouterr().err
    assert read_metrics(tmp_path / "run")["history"] == history
    np.testing.assert_array_equal(classify.apply(path, tmp_path / "run")["score"], expected_scores)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["events.csv", "run", "run.1"]


@pytest.mark.parametrize(("suffix", "size_limit"), [(".csv", 50_000), (".csv", 170_000), (".root", 50_000)])
def test_full_disk_preserves_previous_predictions(tmp_path, suffix, size_limit):
    output_path = tmp_path / f"out{suffix}"
    reco.apply(pd.read_csv(EXAMPLE, nrows=3).filter(regex="^[^w]"), STORED_RUN, predictions=output_path)
    expected = output_path.read_bytes()
    arguments = ["-i", EXAMPLE, "-f", "0", "-o", STORED_RUN, "--predictions", output_path]
    result = subprocess.run(
        [sys.executable, "-m", "training.reco", *arguments],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, size_limit)),
        capture_output=True,
        text=True,
        cwd=ROOT,
        check=False,
    )
    assert (result.returncode, "cannot be written" in result.stderr, "Traceback" in result.stderr) == (2, True, False)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [expected]


LIMITED_WRITE_SCRIPT = """
import errno, resource, sys
from pathlib import Path
import numpy as np
from reco.io.formats.writers import write_chunks

path = Path(sys.argv[1])
chunks = [{"score": np.random.default_rng(0).random(15_000), "name": np.arange(15_000).astype(str)}] * 2
write_chunks(path, chunks, tree="Events")
size = path.stat().st_size
path.unlink()
for limit in (0, 100, 3000, size // 3, size // 2, size - 50):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    try:
        write_chunks(path, chunks, tree="Events")
    except OSError as error:
        assert error.errno == errno.EFBIG
    assert not list(path.parent.iterdir())
"""


@pytest.mark.parametrize("suffix", [".csv", ".root", ".h5", ".parquet"])
def test_write_failure_at_any_offset_raises_os_error(tmp_path, suffix):
    command = [sys.executable, "-c", LIMITED_WRITE_SCRIPT, tmp_path / f"out{suffix}"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, check=False)
    assert (result.returncode, result.stderr) == (0, "")


def test_output_directory_is_locked_against_a_second_command(tmp_path):
    with stage_directory(tmp_path / "run") as staging_directory:
        (staging_directory / "first").touch()
        with pytest.raises(ExportError, match="another command is writing it"):
            reco.fit(EXAMPLE, tmp_path / "run")
    assert [path.name for path in tmp_path.rglob("*")] == ["run", "first"]


def test_unreadable_file_raises_before_any_events_are_read(tmp_path, monkeypatch):
    paths = prepare(HH, tmp_path / "in.root", split=3)
    paths[2].write_bytes(paths[2].read_bytes()[:-500])
    monkeypatch.delattr("reco.io.formats.root.RootSource.iter_chunks")
    with pytest.raises(InputError, match=r"in_2\.root: truncated"):
        reco.apply(tmp_path / "in_?.root", STORED_RUN)
