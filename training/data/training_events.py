"""Recognition of the events that a model was trained or validated on.

An exact copy has the same fingerprint. A rounded or recalibrated copy has the same event number and a similar
signature. The number alone is not sufficient, because independent samples reuse event numbers.
"""

import math
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from jetwright.arrays import ArrayDict, take_rows
from reco.events.container import Events, sort_by_pt
from reco.events.hashing import splitmix64, to_uint64
from reco.io.formats.source import translate_read_errors

IN_TRAINING_COLUMN = "in_training"  # of the predictions
FINGERPRINTS_FILE = "fitted_events.npy"
KEYS_FILE = "fitted_keys.npy"
SIGNATURES_FILE = "fitted_signatures.npy"

SIGNATURE_SIZE = 6
MAX_COMPARED_JETS = 6  # among which a copy must have the three leading jets of the original
TOLERANCE = 0.05  # in standard deviations of each signature component
MAX_CANDIDATES = 64  # that one event is compared with
# A key has a hash of the event number in its high bits and the first signature component, in fixed point, in the rest.
SIGNATURE_BITS = np.uint64(24)
SIGNATURE_RESOLUTION = 2.0**-16


def compute_signatures(inputs: ArrayDict) -> np.ndarray:
    """Return [events, `SIGNATURE_SIZE`] numbers that change little when the values are rounded."""
    points = _compute_points(inputs)
    return points.reshape(len(points), math.prod(points.shape[1:]))[:, :SIGNATURE_SIZE].copy()


def _compute_points(inputs: ArrayDict) -> np.ndarray:
    """Return [events, points, components].

    The points are (eta, phi) of the leading jets. A row or an image is one point, of means over interleaved values.
    """
    values = next(iter(inputs.values()))
    if "jets" in inputs:
        directions = sort_by_pt(values[..., :3])[0][:, :MAX_COMPARED_JETS, 1:]
        return np.pad(directions, [(0, 0), (0, MAX_COMPARED_JETS - directions.shape[1]), (0, 0)])
    flat = np.nan_to_num(np.arcsinh(values.reshape(len(values), math.prod(values.shape[1:]))), posinf=0, neginf=0)
    subsets = (flat[:, start % flat.shape[1] :: SIGNATURE_SIZE] for start in range(SIGNATURE_SIZE))
    return np.stack([subset.mean(axis=1) for subset in subsets], axis=1)[:, None]


def compute_keys(event_numbers: np.ndarray, first_components: np.ndarray) -> np.ndarray:
    level_count = 2 ** int(SIGNATURE_BITS)
    levels = np.clip(first_components.astype("float64") / SIGNATURE_RESOLUTION + level_count / 2, 0, level_count - 1)
    return np.asarray(splitmix64(to_uint64(event_numbers)) << SIGNATURE_BITS | levels.astype("uint64"))


def build_index_tables(events: Events) -> list[ArrayDict]:
    """The arrays to store, by file name. Each table is to be sorted by its first array."""
    tables = [{FINGERPRINTS_FILE: events.fingerprint}]
    if "signature" in events.auxiliary:
        signatures = events.auxiliary["signature"]
        tables.append(
            {KEYS_FILE: compute_keys(events.identifiers["event"], signatures[:, 0]), SIGNATURES_FILE: signatures}
        )
    return tables


def write_index_table(directory: Path, partitions: Iterable[ArrayDict], row_count: int) -> None:
    """Sort and write `partitions`, which are consecutive ranges of the first array, as `np.save` would."""
    with ExitStack() as stack:
        files = {}
        for partition in partitions:
            order = np.argsort(next(iter(partition.values())), kind="stable")
            for name, values in partition.items():
                if name not in files:
                    files[name] = stack.enter_context((directory / name).open("wb"))
                    header = np.lib.format.header_data_from_array_1_0(values[order])
                    np.lib.format.write_array_header_1_0(
                        files[name], header | {"shape": (row_count, *values.shape[1:])}
                    )
                files[name].write(values[order].tobytes())


@dataclass(frozen=True)
class TrainingEvents:
    fingerprints: np.ndarray  # sorted
    keys: np.ndarray | None  # sorted; None if the training sample had no event numbers
    signatures: np.ndarray | None  # in the order of `keys`

    @classmethod
    def load(cls, run_directory: Path) -> Self:
        def map_array(name: str) -> np.ndarray:
            with translate_read_errors(str(run_directory / name)):
                return np.asarray(np.load(run_directory / name, mmap_mode="r", allow_pickle=False))

        if (run_directory / KEYS_FILE).exists():
            return cls(map_array(FINGERPRINTS_FILE), map_array(KEYS_FILE), map_array(SIGNATURES_FILE))
        return cls(map_array(FINGERPRINTS_FILE), None, None)

    @cached_property
    def _tolerances(self) -> np.ndarray:
        assert self.signatures is not None
        return np.asarray(TOLERANCE * self.signatures[:10_000].std(axis=0, dtype="float64"))

    def contains(self, events: Events) -> np.ndarray:
        """A boolean mask over `events`."""
        indices = np.searchsorted(self.fingerprints, events.fingerprint) % len(self.fingerprints)
        is_contained = np.asarray(self.fingerprints[indices] == events.fingerprint)
        is_contained &= events.fingerprint != 0  # that of every event without jets
        if self.keys is None or "event" not in events.identifiers:
            return is_contained
        numbers = to_uint64(events.identifiers["event"])
        first_keys = compute_keys(numbers, np.full(len(events), -np.inf))
        following_keys = self.keys[np.searchsorted(self.keys, first_keys) % len(self.keys)]
        has_known_number = following_keys >> SIGNATURE_BITS == first_keys >> SIGNATURE_BITS
        rows = np.flatnonzero(has_known_number & ~is_contained)
        is_contained[rows] = self._match_points(numbers[rows], _compute_points(take_rows(events.inputs, rows)))
        return is_contained

    def _match_points(self, numbers: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Whether a signature with the same event number has each of its points among the event's `points`."""
        assert self.keys is not None and self.signatures is not None
        tolerances = self._tolerances.reshape(-1, 1, points.shape[2])
        is_matched = np.zeros(len(numbers), bool)
        for first_components in points[:, :3, 0].T:  # rounding or a calibration may reorder the leading jets
            starts = np.searchsorted(self.keys, compute_keys(numbers, first_components - self._tolerances[0]))
            stops = np.searchsorted(self.keys, compute_keys(numbers, first_components + self._tolerances[0]), "right")
            for offset in range(min(MAX_CANDIDATES, int((stops - starts).max(initial=0)))):
                rows = np.flatnonzero(starts + offset < stops)
                stored = self.signatures[starts[rows] + offset].reshape(len(rows), *tolerances.shape)
                is_close = (np.abs(stored - points[rows, None]) <= tolerances).all(axis=3)  # [rows, stored, points]
                has_match = is_close.any(axis=2)
                has_match[~points[rows, 2:].any(axis=(1, 2)), 2:] = True  # a cut may have removed the third jet
                is_matched[rows] |= has_match.all(axis=1)
        return is_matched
