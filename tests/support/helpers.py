import itertools
import json
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import uproot

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/events.csv"
HH = ROOT / "tests/data/hh.root"
TTBAR = ROOT / "tests/data/ttbar.h5"
STORED_RUN = ROOT / "tests/data/run_format_1"
STRICT_COMPILER_FLAGS = "-Wall -Wextra -Werror"

# Every type of block: different particles, a single jet, a nested resonance and a context object.
MIXED_TOPOLOGY = {
    "name": "mixed",
    "particles": {"lt": ["b"], "h": ["b1", "b2"], "t": ["b", "q1", "q2"]},
    "resonances": {"w": ["t_q1", "t_q2"]},
    "symmetries": [["h_b1", "h_b2"], ["t_q1", "t_q2"]],
    "context": {"met": 1},
}


def assert_same_events(actual, expected):
    assert actual.collections.keys() == expected.collections.keys()
    for name, objects in expected.collections.items():
        width = min(objects.shape[1], actual.collections[name].shape[1])
        np.testing.assert_array_equal(actual.collections[name][:, :width], objects[:, :width])
    for name in ("truth", "key", "fingerprint", "weights"):
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name))


def make_random_objects(rng, event_count, object_count, fields=("pt", "eta", "phi", "mass", "btag")):
    shape = (event_count, object_count)
    columns = {
        "pt": 25 + rng.exponential(60, shape),
        "eta": rng.uniform(-2.5, 2.5, shape),
        "phi": rng.uniform(-np.pi, np.pi, shape),
        "mass": rng.uniform(2, 20, shape),
        "btag": rng.random(shape) < 0.3,
    }
    return np.stack([columns[field] for field in fields], axis=-1).astype("float32")


def run_command(*command, **options):
    """Run `command`, assert that its exit status is 0, and return its stdout and stderr."""
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout + process.stderr


def run_python(*arguments, **options):
    return run_command(sys.executable, *arguments, **options)


def build_with_cmake(source, build_directory, prefix):
    run_command(
        "cmake",
        "-S",
        source,
        "-B",
        build_directory,
        f"-DCMAKE_PREFIX_PATH={prefix}",
        f"-DCMAKE_CXX_FLAGS={STRICT_COMPILER_FLAGS}",
    )
    run_command("cmake", "--build", build_directory)


def read_metrics(run_directory):
    return json.loads((run_directory / "metrics.json").read_text())


def read_ranking(run_directory):
    return pd.read_csv(run_directory / "ranking.csv")["variable"].tolist()


def make_dijets(background, signal=0, seed=0):
    """Toy LHC Olympics events. The signal has jets of 100 and 500 GeV at 3.5 TeV; ΔR increases with the mass."""
    rng = np.random.default_rng(seed)
    count = background + signal
    label = np.arange(count) >= background
    mass = np.where(label, rng.normal(3500, 90, count), 2600 + rng.exponential(700, count))
    eta = np.arccosh(np.maximum(mass / 2400, 1)) * np.sqrt(rng.random(count))
    jet_masses = np.where(label, rng.normal([[100], [500]], [[6], [20]], (2, count)), rng.gamma(2, 100, (2, count)))
    phi = rng.uniform(-np.pi, np.pi, count)
    columns = {}
    momentum = np.sqrt(np.maximum(mass**2 / 4 - np.square(jet_masses).mean(axis=0), 1)) / np.cosh(eta)
    for jet, sign, jet_mass in zip("12", (1, -1), rng.permuted(jet_masses, axis=0), strict=True):
        direction = {"px": np.cos(phi), "py": np.sin(phi), "pz": np.sinh(eta)}
        columns |= {f"{name}j{jet}": sign * momentum * component for name, component in direction.items()}
        tau1 = rng.random(count) * (rng.random(count) > 0.01)  # 0 for a few jets
        tau2 = tau1 * np.where(label, rng.beta(2, 6, count), rng.beta(4, 3, count))
        tau3 = tau2 * rng.random(count)
        columns |= {f"mj{jet}": jet_mass, f"tau1j{jet}": tau1, f"tau2j{jet}": tau2, f"tau3j{jet}": tau3}
    return pd.DataFrame(columns | {"label": label * 1.0}).astype("float32")


def make_spectrograms(count, seed, fault=None):
    """Return [count, 24 times, 20 frequencies, 2]. Each sample has a different bandpass."""
    rng = np.random.default_rng(seed)
    samples = rng.uniform(0.5, 2, (count, 1, 20, 1)) * rng.normal(1e6, 2e4, (count, 24, 20, 2))
    for sample, index in zip(samples, rng.integers(2, 14, count), strict=True):
        sample[index] *= 1.3 if "flash" in (fault or "") else 1
        sample[:, index] *= 0 if "dead" in (fault or "") else 1
        sample[index : index + 4, 1:6] *= 1.2 if fault == "blob" else 1
    return samples.astype("float32")


def make_maps(count, seed):
    """Return a detector's occupancy [count, 20, 18], which is non-uniform and has a dead region."""
    relative_rates = np.random.default_rng(0).uniform(0.5, 2, (20, 18))
    relative_rates[3:5, 4:8] = 0
    rng = np.random.default_rng(seed)
    return rng.poisson(rng.uniform(400, 600, (count, 1, 1)) * relative_rates).astype("float32")


def enumerate_truths(topology, jet_count):
    """Return every truth in which each particle is entirely matched or unmatched, including symmetric duplicates."""
    particles = [topology.members[name] for name in topology.particles]
    rows = []
    for is_matched in itertools.product([True, False], repeat=len(particles)):
        products = [product for members in itertools.compress(particles, is_matched) for product in members]
        for jets in itertools.permutations(range(jet_count), len(products)):
            assignment = dict(zip(products, jets, strict=True))
            rows.append([assignment.get(product, -1) for product in range(len(topology.products))])
    return np.array(rows)


def load_table(path):
    if path.suffix == ".root":
        with uproot.open(path) as file:
            assert file["predictions"].classname == "TTree"
            return file["predictions"].arrays(library="np")
    if path.suffix == ".h5":
        with h5py.File(path) as file:
            return {name: values[()] for name, values in file.items()}
    return dict((pd.read_csv if path.suffix == ".csv" else pd.read_parquet)(path).items())
