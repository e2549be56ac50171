"""Training on several devices or hosts matches training on one."""

import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest

from tests.support.helpers import EXAMPLE, ROOT, read_metrics, run_command, run_python
from training import classify, reco

pytestmark = pytest.mark.integration

TWO_DEVICE_SCRIPT = """
import sys
import tensorflow as tf
from training import classify

(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
sys.exit(classify.main(sys.argv[1:]))
"""
# TensorFlow's server listens on every interface, so the hosts run in a network namespace with only loopback.
TWO_HOST_SCRIPT = """
import fcntl, json, os, socket, struct, subprocess, sys

assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en"))] == []
SIOCSIFFLAGS = 0x8914
IFF_UP = 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH14x", b"lo", IFF_UP))
cluster = {"worker": ["127.0.0.1:20000", "127.0.0.1:20001"]}
hosts = [
    subprocess.Popen(
        [sys.executable, "-m", "training.reco", *sys.argv[1:]],
        env={name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        | {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})},
    )
    for index in (0, 1)
]
try:
    sys.exit(max(abs(host.wait(300)) for host in hosts))
finally:
    for host in hosts:
        host.kill()
"""


def assert_same_loss_history(actual_run, expected_run, tolerance=1e-3):
    for name, losses in read_metrics(expected_run)["history"].items():
        np.testing.assert_allclose(read_metrics(actual_run)["history"][name], losses, rtol=tolerance)


@pytest.fixture(scope="module")
def table_fit(tmp_path_factory):
    """Return the run directory and the options of a single-device fit."""
    directory = tmp_path_factory.mktemp("table")
    rows = np.random.default_rng(0).normal(size=(1500, 3))
    pd.DataFrame(rows, columns=list("abc")).assign(label=rows.sum(axis=1) > 0).to_csv(directory / "in.csv", index=False)
    options = f"-i {directory}/in.csv --epochs 2 --batch-size 63".split()
    assert classify.main([*options, "-o", str(directory / "run")]) == 0
    return directory / "run", options


def test_two_devices_shard_a_batch_of_odd_size(table_fit, tmp_path):
    assert "on 2 CPUs" in run_python(
        "-c", TWO_DEVICE_SCRIPT, *table_fit[1], "--devices", "2", "-o", tmp_path / "run", cwd=ROOT
    )
    assert_same_loss_history(tmp_path / "run", table_fit[0])


def test_mixed_precision_has_similar_losses_and_exports_in_float32(table_fit, tmp_path):
    assert classify.main([*table_fit[1], "--mixed-precision", "-o", str(tmp_path / "run")]) == 0
    assert_same_loss_history(tmp_path / "run", table_fit[0], 0.1)
    assert read_metrics(tmp_path / "run")["history"] != read_metrics(table_fit[0])["history"]
    assert json.loads((tmp_path / "run/run.json").read_text())["checks"]["onnx"]["largest_difference"] < 1e-5


def test_two_hosts_match_one(tmp_path):
    pd.read_csv(EXAMPLE, nrows=700).to_csv(tmp_path / "in.csv", index=False)
    options = f"-i {tmp_path}/in.csv --epochs 2 --max-jets 5 --network dense --layers 32".split()
    assert reco.main([*options, "-o", str(tmp_path / "one")]) == 0
    isolated_python = (shutil.which("unshare"), "--map-root-user", "--net", sys.executable)
    assert "on 2 CPUs" in run_command(
        *isolated_python, "-c", TWO_HOST_SCRIPT, *options, "-o", tmp_path / "two", cwd=ROOT
    )
    assert_same_loss_history(tmp_path / "two", tmp_path / "one")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.csv", "one", "two"]
