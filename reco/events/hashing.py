"""Stable hashes of events, and the splits and folds that they determine. `jetwright.h` repeats them."""

import hashlib
import math
from collections.abc import Iterable

import numpy as np

from reco.physics.kinematics import is_object

TRAIN, VALIDATION, TEST = range(3)
VALIDATION_FRACTION = TEST_FRACTION = 0.1
BATCH_VALUE_COUNT = 1 << 15  # values hashed at a time, so that intermediate arrays stay in the CPU cache


def splitmix64(values: np.ndarray) -> np.ndarray:
    """Apply the SplitMix64 step (Steele, Lea and Flood, 2014), in which every input bit affects every output bit."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(values ^ (values >> np.uint64(31)))


def to_uint64(identifiers: np.ndarray) -> np.ndarray:
    """Convert integer values of any dtype, including text, to uint64. Other values become a hash of their text."""
    if identifiers.dtype.kind in "iub":
        return identifiers.astype("uint64")
    # A candidate table repeats each identifier in consecutive rows.
    starts = np.flatnonzero(np.r_[True, identifiers[1:] != identifiers[:-1]][: len(identifiers)])
    integers = [_text_to_uint64(str(value).removesuffix(".0")) for value in identifiers[starts].tolist()]
    return np.repeat(np.array(integers, "uint64"), np.diff(starts, append=len(identifiers)))


def _text_to_uint64(text: str) -> int:
    if len(text) <= 20 and text.removeprefix("-").isdecimal():
        return int(text) % 2**64
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())


def hash_identifiers(columns: Iterable[np.ndarray]) -> np.ndarray:
    key = np.zeros(1, "uint64")
    for column in columns:
        key = splitmix64(key ^ to_uint64(column))
    return key


def hash_contents(values: np.ndarray) -> np.ndarray:
    """Hash each row of `values`, the events' first input.

    For a collection [events, objects, fields], only the directions are hashed, so the result is independent of order,
    padding and units. For a table or an image, each finite value is hashed with its index.
    """
    batch_size = max(1, BATCH_VALUE_COUNT // max(1, math.prod(values.shape[1:])))
    starts = range(0, len(values) or 1, batch_size)
    return np.concatenate([_hash_batch(values[start : start + batch_size]) for start in starts])


def _hash_batch(values: np.ndarray) -> np.ndarray:
    if values.ndim == 3:
        bits = _to_float32_bits(values[..., 1:3])
        is_hashed = is_object(np, values)[..., 0]
        words = bits[..., 0] << np.uint64(32) | bits[..., 1]
    else:
        flat = values.reshape(len(values), math.prod(values.shape[1:]))
        words = np.arange(flat.shape[1], dtype="uint64") << np.uint64(32) | _to_float32_bits(flat)
        is_hashed = np.isfinite(flat)
    return np.asarray(np.einsum("ij,ij->i", splitmix64(words), is_hashed))


def _to_float32_bits(values: np.ndarray) -> np.ndarray:
    return (values.astype("float32") + np.float32(0)).view("uint32").astype("uint64")  # -0 becomes 0


def assign_folds(identifiers: np.ndarray, fold_count: int) -> np.ndarray:
    return np.asarray(to_uint64(identifiers) % np.uint64(fold_count), "int64")


def assign_splits(key: np.ndarray) -> np.ndarray:
    """Return TRAIN, VALIDATION or TEST for each event's `key`."""
    uniform = (splitmix64(key) >> np.uint64(11)) / 2.0**53
    return np.searchsorted([1 - VALIDATION_FRACTION - TEST_FRACTION, 1 - TEST_FRACTION], uniform).astype("int8")
