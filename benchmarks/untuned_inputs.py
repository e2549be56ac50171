"""Toy inputs of each type, only for timing. No hyperparameter was tuned on them."""

from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np

from jetwright.arrays import ArrayDict
from reco.io.formats.suffixes import get_file_format
from reco.io.formats.writers import append_collections, write_chunks
from tests.support.toy_decays import DecayStep, make_toy_events

type ToyGenerator = Callable[[int, np.random.Generator], ArrayDict]
VALUES_PER_CHUNK = 20_000_000


def make_higgs_pairs(row_count: int, rng: np.random.Generator) -> ArrayDict:
    """Events of 4 to 8 jets. Class 0 has lighter bosons."""

    def make_class(mass: float, count: int) -> ArrayDict:
        steps: list[DecayStep] = [(mass, f"{boson}_b1", f"{boson}_b2") for boson in ("h1", "h2")]
        return make_toy_events(steps, count, 4, int(rng.integers(2**31))) | {"label": np.full(count, int(mass == 125))}

    signal = make_class(125, row_count // 2)
    background = make_class(110, row_count - row_count // 2)
    table = {name: np.concatenate([signal[name], background[name]]) for name in signal}
    return table | {"event": rng.integers(2**62, size=row_count)}


def make_table(row_count: int, rng: np.random.Generator) -> ArrayDict:
    values = rng.normal(size=(20, row_count)).astype("float32")
    labels = values[0] * values[1] + np.sin(2 * values[2]) + rng.normal(size=row_count) > 0
    return {f"x{index}": column for index, column in enumerate(values)} | {"label": labels.astype("int32")}


def make_spectrum(row_count: int, rng: np.random.Generator) -> ArrayDict:
    """An exponential mass spectrum, and five variables. One event in 500 is from a resonance at 1,500."""
    is_signal = rng.random(row_count) < 0.002
    values = rng.gamma(3, 1, (5, row_count))
    mass = np.where(is_signal, rng.normal(1500, 40, row_count), 1000 + rng.exponential(300, row_count))
    values[:2, is_signal] = rng.normal(7, 0.4, (2, is_signal.sum()))
    columns = {"mass": mass} | {f"x{index}": column for index, column in enumerate(values)}
    return {name: column.astype("float32") for name, column in columns.items()} | {"label": is_signal.astype("int32")}


def make_jet_images(row_count: int, rng: np.random.Generator) -> ArrayDict:
    """Images of 32 × 32 with one Gaussian prong. One in ten has a second."""
    labels = rng.random(row_count) < 0.1
    axis = np.arange(32, dtype="float32")
    profiles = np.exp(-0.2 * (axis - rng.normal(16, 4, (2, 2, row_count, 1)).astype("float32")) ** 2)
    prongs = profiles[:, 0, :, :, None] * profiles[:, 1, :, None, :]
    means = 20 * prongs[0] + 8 * prongs[1] * labels[:, None, None] + 0.02
    return {"image": rng.poisson(means).astype("float32")[..., None], "label": labels.astype("int32")}


def make_occupancy_maps(row_count: int, rng: np.random.Generator) -> ArrayDict:
    """Detector maps of 96 × 96. A fifth have a dead block (1), a hot strip (2) or an inefficient half (3)."""
    labels = rng.choice(4, row_count, p=[0.79, 0.07, 0.07, 0.07])
    profile = 40 + 30 * np.cos(np.linspace(0, 6, 96))
    means = np.tile(profile, (row_count, 96, 1)) * rng.uniform(0.5, 2, (row_count, 1, 1))
    for mean, fault, (x, y) in zip(means, labels, rng.integers(80, size=(row_count, 2)), strict=True):
        region, factor = [(np.s_[:0], 1), (np.s_[x : x + 12, y : y + 12], 0), (np.s_[x], 3), (np.s_[:48], 0.6)][fault]
        mean[region] *= factor
    return {"image": rng.poisson(means).astype("float32")[..., None], "label": labels.astype("int32")}


def write_toy(path: Path, generate: ToyGenerator, row_count: int) -> None:
    rng = np.random.default_rng(row_count)
    step = VALUES_PER_CHUNK // sum(values[0].size for values in generate(2, rng).values())
    chunks = (generate(min(step, row_count - start), rng) for start in range(0, row_count, step))
    if get_file_format(path) != "HDF5":
        write_chunks(path, map(_to_jagged_jets, chunks), tree="Events")
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for start, chunk in zip(range(0, row_count, step), chunks, strict=True):
            for name, values in chunk.items():
                file.require_dataset(name, (row_count, *values.shape[1:]), values.dtype)[start : start + step] = values


def _to_jagged_jets(chunk: ArrayDict) -> ArrayDict:
    jets = {name.removeprefix("jet_"): chunk.pop(name) for name in list(chunk) if name.startswith("jet_")}
    return append_collections(chunk, {"Jet": (jets, jets["pt"] > 0)}, "ROOT") if jets else chunk
