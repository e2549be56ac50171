"""Commands preserve foreign files and the outputs of other inputs, and commit their outputs together."""

import errno
import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

from jetwright.scratch import create_scratch_directory, lock_parent_directory
from tests.support.helpers import EXAMPLE, HH, ROOT, STORED_RUN
from training import prepare, reco
from training.engine import checkpoint
from training.reco import InputError
from training.workflows.preparation import run

SUFFIXES = [".csv", ".root", ".h5", ".parquet"]
SIGNALLED_PREPARE = """
import os, signal, sys
from training import prepare
from training.workflows.preparation import run

def write_and_signal(*arguments, write_chunks=run.write_chunks, **options):
    write_chunks(*arguments, **options)
    signal.raise_signal(int(sys.argv[1]))

run.write_chunks = write_and_signal
sys.exit(prepare.main(["-i", "mc.csv", "-t", "hh_wwgg", "-o", "out/x.csv"]))
"""


@pytest.fixture(autouse=True)
def create_inputs(tmp_path, monkeypatch):
    """Write mc.csv (60 events), other.csv (40) and data.csv (20, without truth). Plotting is skipped for speed."""
    monkeypatch.chdir(tmp_path)
    events = pd.read_csv(EXAMPLE, nrows=100)
    events[events.filter(like="_eta").columns] *= -1  # The stored run was not fitted on the mirrored events.
    events[:60].to_csv("mc.csv", index=False)
    events[60:].to_csv("other.csv", index=False)
    events[:20].filter(regex="^(event|jet|photon)").to_csv("data.csv", index=False)
    Path("out").mkdir()
    monkeypatch.setattr("training.report.plots.Plot.render_png", lambda _: b"")


@pytest.fixture
def require_attributes():
    try:
        os.setxattr("mc.csv", "user.test", b"")
    except OSError:
        pytest.skip("the file system has no extended attributes")


def read_outputs():
    return {path.name: path.read_bytes() for path in Path("out").iterdir()}


def write_predictions(inputs, path):
    reco.apply(inputs, STORED_RUN, predictions=path, collect=False)


def write_prepared(inputs, path, **options):
    prepare.prepare(inputs, path, topology="hh_wwgg", **options)


def remove_provenance():
    """Copy each output without its attributes, as release 0.3.1 wrote it."""
    for name, content in read_outputs().items():
        Path("out", name).unlink()
        Path("out", name).write_bytes(content)


def disable_locks(monkeypatch, error_number):
    def fail_lock(*_):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(fcntl, "flock", fail_lock)


@pytest.mark.parametrize(
    ("write", "name"),
    [
        *((write_predictions, name) for name in ("x.root", "x.metrics.json", "x.report.html")),
        *((write_prepared, name) for name in ("x.root", "x.root.selection.yaml", "x.matching.html")),
    ],
)
def test_foreign_file_is_rejected(write, name):
    shutil.copyfile(HH, f"out/{name}")
    with pytest.raises(InputError, match=f"{name} exists and is not an output"):
        write("mc.csv", "out/x.root")
    assert read_outputs() == {name: HH.read_bytes()}


@pytest.mark.parametrize("write", [write_predictions, write_prepared])
def test_foreign_table_symlink_and_read_only_output_are_rejected(write):
    Path("out/foreign.csv").write_text("sample,cross_section\nttbar,832\n")
    Path("out/link.csv").symlink_to("locked.csv")
    write("data.csv", "out/locked.csv")
    Path("out/locked.csv").chmod(0o444)
    expected = read_outputs()
    for name, cause in (("foreign", "not an output"), ("link", "symbolic link"), ("locked", "read-only")):
        with pytest.raises(InputError, match=cause):
            write("data.csv", f"out/{name}.csv")
    assert read_outputs() == expected


@pytest.mark.usefixtures("require_attributes")
@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("write", [write_predictions, write_prepared])
def test_rerun_replaces_its_output_and_preserves_one_without_provenance(write, suffix):
    write("mc.csv", f"out/x{suffix}")
    expected = read_outputs()
    remove_provenance()
    for _ in range(2):
        write("other.csv", f"out/x{suffix}")
    outputs = read_outputs()
    assert {name: outputs.pop(name.replace("x", "x.backup1", 1)) for name in expected} == expected
    assert outputs.keys() == expected.keys()


@pytest.mark.usefixtures("require_attributes")
def test_rerun_on_equal_arrays_replaces_its_output():
    for name in ("mc.csv", "data.csv", "data.csv"):
        write_predictions(pd.read_csv(name).filter(regex="^(event|jet|photon)"), "out/x.root")
    assert read_outputs().keys() == {"x.root", "x.backup1.root"}


def test_input_without_truth_leaves_no_stale_metrics():
    write_predictions("mc.csv", "out/x.csv")
    expected = {name.replace("x", "x.backup1", 1): content for name, content in read_outputs().items()}
    write_predictions("data.csv", "out/x.csv")
    outputs = read_outputs()
    assert outputs.pop("x.csv").count(b"\n") == 21
    assert outputs == expected


def test_edited_output_is_preserved():
    write_predictions("data.csv", "out/x.csv")
    pd.read_csv("out/x.csv").assign(checked=1).to_csv("out/x.csv", index=False)
    expected = read_outputs()["x.csv"]
    write_predictions("data.csv", "out/x.csv")
    assert read_outputs()["x.backup1.csv"] == expected


def test_shared_metrics_describe_the_predictions_in_every_format():
    write_predictions("mc.csv", "out/x.csv")
    write_predictions("mc.csv", "out/x.h5")
    assert read_outputs().keys() == {"x.csv", "x.h5", "x.metrics.json", "x.report.html"}
    write_predictions("other.csv", "out/x.root")
    outputs = read_outputs()
    assert {name for name in outputs if "backup" not in name} == {"x.root", "x.metrics.json", "x.report.html"}
    assert [json.loads(outputs[f"{stem}.metrics.json"])["events"] for stem in ("x", "x.backup1")] == [40, 60]


@pytest.mark.usefixtures("require_attributes")
@pytest.mark.parametrize("has_provenance", [True, False])
def test_smaller_split_leaves_no_stale_part(has_provenance):
    write_prepared("data.csv", "out/x_2018.csv")
    write_prepared("data.csv", "out/x.csv", split=11, select=["pt > 30"])
    if not has_provenance:
        remove_provenance()
    write_prepared("data.csv", "out/x.csv", split=2)
    names = read_outputs().keys()
    assert {name for name in names if "backup" not in name} == {"x_0.csv", "x_1.csv", "x_2018.csv"}
    assert len(names) == (3 if has_provenance else 3 + 22)


def test_failed_report_preserves_previous_outputs(monkeypatch):
    def fail_write(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    write_prepared("mc.csv", "out/x.csv", split=3)
    write_predictions("mc.csv", "out/y.csv")
    expected = read_outputs()
    monkeypatch.setattr("training.workflows.preparation.run.write_report", fail_write)
    monkeypatch.setattr("training.runner.evaluation.write_report", fail_write)
    with pytest.raises(InputError, match="No space left"):
        write_prepared("other.csv", "out/x.csv", split=2)
    with pytest.raises(InputError, match="No space left"):
        write_predictions(["other.csv", "mc.csv"], "out/{name}.csv")
    assert read_outputs() == expected


def test_failed_rename_is_rolled_back(monkeypatch):
    def rename_or_fail(source, destination):
        if source.name == "new.x_0.csv":
            raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))
        os.rename(source, destination)  # noqa: PTH104

    write_prepared("mc.csv", "out/x.csv", split=3)
    expected = read_outputs()
    monkeypatch.setattr(Path, "rename", rename_or_fail)
    with pytest.raises(InputError, match="cannot be written"):
        write_prepared("other.csv", "out/x.csv", split=3)
    assert read_outputs() == expected


def run_signalled_prepare(signal_number):
    command = [sys.executable, "-c", SIGNALLED_PREPARE, str(int(signal_number))]
    return subprocess.run(command, env=os.environ | {"PYTHONPATH": str(ROOT)}, capture_output=True, check=False)


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP])
def test_termination_cleans_up_and_exits_with_2(signal_number):
    result = run_signalled_prepare(signal_number)
    assert (result.returncode, read_outputs()) == (2, {})
    assert signal_number.name.encode() in result.stderr


@pytest.mark.parametrize("error_number", [None, errno.ENOLCK])
def test_next_command_removes_stale_files_after_sigkill(monkeypatch, error_number):
    assert run_signalled_prepare(signal.SIGKILL).returncode == -signal.SIGKILL
    assert list(Path("out").glob(".*/*x.csv"))
    if error_number:
        disable_locks(monkeypatch, error_number)
    write_prepared("data.csv", "out/x.csv")
    assert read_outputs().keys() == {"x.csv"}


@pytest.mark.parametrize("error_number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_commits_are_serialized_without_locks(monkeypatch, error_number):
    def write_and_notify(*arguments, write_chunks=run.write_chunks, **options):
        write_chunks(*arguments, **options)
        is_staged.set()

    is_staged = threading.Event()
    disable_locks(monkeypatch, error_number)
    monkeypatch.setattr(run, "write_chunks", write_and_notify)
    with ThreadPoolExecutor(1) as pool, create_scratch_directory(Path("out/x.csv")) as scratch_directory:
        with lock_parent_directory(scratch_directory):
            future = pool.submit(write_prepared, "data.csv", "out/x.csv")
            assert is_staged.wait(timeout=60)
            with pytest.raises(TimeoutError):
                future.result(timeout=0.2)
        future.result()
        assert scratch_directory.exists()
    assert read_outputs().keys() == {"x.csv"}


def test_checkpoint_removal_keeps_foreign_files():
    Path("run.checkpoint").mkdir()
    Path("run.checkpoint/notes.txt").touch()
    with checkpoint.open_checkpoint_directory(Path("run"), "0123456789abcdef", resume=False) as directory:
        checkpoint.save_checkpoint(directory / "0-0-0.npz", {})
    checkpoint.remove_checkpoints(Path("run"))
    assert list(Path().glob("run*/**/*")) == [Path("run.checkpoint/notes.txt")]
