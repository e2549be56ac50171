"""Normal samples and faults for `benchmarks.monitor`. Settings are tuned on the `tuning` faults only."""

import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from jetwright.arrays import ArrayDict

TRAINING_COUNT = 300
TEST_COUNT = 500
FAULT_COUNT = 60
MAP_SIDE = 48
SPECTROGRAM_SIDE = 64

# (row and column coordinates in [0, 1), a uniform random number in [0.1, 0.9)) → the gain of each pixel
type Gain = Callable[[np.ndarray, np.ndarray, float], np.ndarray]


@dataclass(frozen=True)
class Suite:
    training: np.ndarray
    normal: np.ndarray
    tuning: ArrayDict
    held_out: ArrayDict


def _select_interval(coordinates: np.ndarray, start: float, width: float) -> np.ndarray:
    return (coordinates >= start) & (coordinates < start + width)


def _select_cells(rows: np.ndarray, columns: np.ndarray, start: float, side: int) -> np.ndarray:
    return _select_interval(rows, start, side / MAP_SIDE) & _select_interval(columns, 1 - start, side / MAP_SIDE)


MAP_TUNING_GAINS: dict[str, Gain] = {
    "dead cell": lambda rows, columns, draw: 1.0 - _select_cells(rows, columns, draw, 1),
    "hot cell, x2": lambda rows, columns, draw: 1.0 + _select_cells(rows, columns, draw, 1),
    "row 20% low": lambda rows, _, draw: 1 - 0.2 * _select_interval(rows, draw, 1 / MAP_SIDE),
    "3% gradient": lambda _, columns, draw: 1 + 0.03 * np.sign(draw - 0.5) * (2 * columns - 1),
}
MAP_HELD_OUT_GAINS: dict[str, Gain] = {
    "column 10% high": lambda _, columns, draw: 1 + 0.1 * _select_interval(columns, draw, 1 / MAP_SIDE),
    "4 x 4 cells 20% low": lambda rows, columns, draw: 1 - 0.2 * _select_cells(rows, columns, draw, 4),
    "odd columns 4% low": lambda _, columns, __: 1 - 0.04 * (np.round(columns * MAP_SIDE) % 2),
    "4% ring": lambda rows, columns, draw: (
        1 + 0.04 * _select_interval(np.hypot(rows - 0.5, columns - 0.5), draw / 3, 0.1)
    ),
}
SPECTROGRAM_TUNING_GAINS: dict[str, Gain] = {
    "8% ripple across frequency": lambda _, band, draw: 1 + 0.08 * np.sin(2 * np.pi * (2 + 12 * draw) * (band + draw)),
    "1% oscillation in time": lambda time, _, draw: 1 + 0.01 * np.sin(2 * np.pi * (3 + 15 * draw) * (time + draw)),
    "1% diagonal fringes": lambda time, band, draw: 1 + 0.01 * np.sin(60 * draw * time + 40 * band),
    "sub-band 15% low": lambda _, band, draw: 1 - 0.15 * _select_interval(band, 0.8 * draw, 0.2),
}
SPECTROGRAM_HELD_OUT_GAINS: dict[str, Gain] = {
    "3% gain step in time": lambda time, _, draw: 1 + 0.03 * (time > draw),
    "1.5% chirp": lambda time, band, draw: 1 + 0.015 * np.sin(30 * (time + draw) * (band + 0.5)),
    "5% comb in frequency": lambda _, band, draw: 1 + 0.05 * (np.sin(2 * np.pi * (4 + 8 * draw) * band) > 0),
    "4% drifting line": lambda time, band, draw: 1 + 0.04 * (np.abs(band - draw - 0.3 * (time - 0.5)) < 0.02),
}


def _build_suite(draw_sample: Callable[[np.ndarray], np.ndarray], side: int, *gains: dict[str, Gain]) -> Suite:
    """`gains` are the tuning and the held-out faults."""
    rng = np.random.default_rng(0)
    rows, columns = np.indices((side, side)) / side

    def draw_samples(count: int, gain: Gain = lambda rows, *_: np.ones_like(rows)) -> np.ndarray:
        return np.array([draw_sample(gain(rows, columns, rng.uniform(0.1, 0.9))) for _ in range(count)], "float32")

    tuning, held_out = ({name: draw_samples(FAULT_COUNT, gain) for name, gain in half.items()} for half in gains)
    return Suite(draw_samples(TRAINING_COUNT), draw_samples(TEST_COUNT), tuning, held_out)


def build_map_suite(data_directory: Path) -> Suite:
    """Poisson maps with 75 to 160 hits in a cell, times an exposure of 0.5 to 2."""
    rng = np.random.default_rng(1)
    mean_counts = 100 * (1 + 0.6 * np.cos(np.linspace(-2, 2, MAP_SIDE)))[:, None]

    def draw_map(gain: np.ndarray) -> np.ndarray:
        return rng.poisson(mean_counts * gain * np.exp(rng.uniform(-0.7, 0.7)))[..., None]

    return _build_suite(draw_map, MAP_SIDE, MAP_TUNING_GAINS, MAP_HELD_OUT_GAINS)


def build_spectrogram_suite(data_directory: Path) -> Suite:
    module_spec = importlib.util.spec_from_file_location("spectrograms", data_directory / "generator/spectrograms.py")
    assert module_spec
    assert module_spec.loader
    generator = importlib.util.module_from_spec(module_spec)
    module_spec.loader.exec_module(generator)
    sky = generator.Sky(SPECTROGRAM_SIDE, 1)
    gains = (SPECTROGRAM_TUNING_GAINS, SPECTROGRAM_HELD_OUT_GAINS)
    return _build_suite(lambda gain: sky.normal() * gain[..., None], SPECTROGRAM_SIDE, *gains)


def build_digit_suite(data_directory: Path, digit: int = 3) -> Suite:
    """One MNIST digit is normal. The other digits are a tuning fault for the digit 3, and otherwise held out."""
    table = np.loadtxt(data_directory / "public/mnist_5k.csv.gz", "float32", delimiter=",")
    images = table[:, :-1].reshape(-1, 28, 28, 1)
    normal = np.random.default_rng(0).permutation(images[table[:, -1] == digit])
    faults = {f"digits other than {digit}": images[table[:, -1] != digit][::5]}
    tuning, held_out = (faults, {}) if digit == 3 else ({}, faults)
    return Suite(normal[:TRAINING_COUNT], normal[TRAINING_COUNT:], tuning, held_out)
