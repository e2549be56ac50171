"""Latency for 7-jet events on one ONNX Runtime thread, compared with SPANet at its published size.

python -m benchmarks.latency [RUN [SHARED_DIRECTORY]]     RUN is a ttbar run; SPANet is installed in .peer
"""

import subprocess
import sys
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from benchmarks.commands import print_result
from benchmarks.timing import measure_microseconds
from export.graph.runtime import open_session

VENV = Path(".peer")
REQUIREMENTS = "torch==2.13.0 pytorch-lightning numba sympy opt_einsum scikit-learn onnx h5py pyyaml rich tensorboard"


def export_spanet(shared_directory: Path) -> Path:
    path = VENV / "spanet_published.onnx"
    if not path.exists():
        subprocess.run([sys.executable, "-m", "venv", VENV], check=True)
        subprocess.run([VENV / "bin/pip", "install", "--quiet", *REQUIREMENTS.split()], check=True)
        subprocess.run([VENV / "bin/pip", "install", "--quiet", "--no-deps", "spanet"], check=True)
        subprocess.run([VENV / "bin/python", shared_directory / "spanet_graph.py", VENV], check=True)
    return path


def main(run: str = "runs/benchmarks/ttbar", shared_directory: str = "../shared") -> None:
    spanet_session = open_session(export_spanet(Path(shared_directory)).read_bytes())
    session = open_session(Path(run, "model.onnx").read_bytes())
    with h5py.File(Path(shared_directory, "data/ttbar_test.h5")) as file:
        jets = np.stack([file[f"INPUTS/Source/{name}"] for name in ("pt", "eta", "phi", "mass", "btag")], axis=-1)
    jet_counts = (jets[..., 0] > 0).sum(axis=1)

    def build_call(batch_size: int, jet_count: int) -> partial[object]:
        return partial(session.run, None, {"jets": jets[jet_counts == jet_count][:batch_size, :jet_count].copy()})

    for batch_size, minimum in ((1, 15), (256, 25)):
        feed = {"data": jets[jet_counts == 7][:batch_size, :7].copy(), "mask": np.ones((batch_size, 7), bool)}
        latency, baseline = measure_microseconds(build_call(batch_size, 7), partial(spanet_session.run, None, feed))
        label = f"{latency / batch_size:.1f} µs per event, SPANet {baseline / batch_size:.0f}"
        print_result(f"batches of {batch_size}: {label}; speed-up", baseline / latency, minimum=minimum)
    for jet_count in (6, 8, 10):
        single, batched = measure_microseconds(build_call(1, jet_count), build_call(256, jet_count))
        print(f"{jet_count} jets: {single:.0f} µs for one event, {batched / 256:.1f} µs per event in batches of 256")


if __name__ == "__main__":
    main(*sys.argv[1:])
