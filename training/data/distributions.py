"""The distribution of each input field in training, and the detection of input that is encoded differently.

The rules look for another unit or another encoding. A sample of another process, whose spectra are merely shifted,
passes all of them.
"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
import pydantic

from jetwright.arrays import ArrayDict
from reco.io.schema.column_map import ColumnMap
from reco.physics.naming import to_singular

log = logging.getLogger("jetwright")

QUANTILES = (0.01, 0.5, 0.99)
MAX_TRAINING_VALUES = 5_000_000
MAX_CHECKED_ROWS = 2000  # of each chunk
MAX_CHECKED_VALUES = 200_000
MIN_QUANTILE_COUNT = 20  # values
MIN_ENCODING_COUNT = 200  # values, to conclude that a field is discrete or continuous
MIN_OUTLIER_COUNT = 3
MIN_OUTLIER_FRACTION = 0.05
MAX_CATEGORY_COUNT = 10
UNIT_FACTOR = 300  # a factor of 1,000, with a margin for spectra that differ
PLACEHOLDER_DISTANCE = 10  # from the training range, in widths of that range
MASS_RATIO_FACTORS = (1 / 50, 4)  # limits of the median mass / pt, relative to its 1% and 99% quantiles in training

type Role = Literal["column", "channel", "pt", "mass", "attribute"]  # an attribute is an object's non-kinematic field
ROLES: dict[str, Role] = {"pt": "pt", "mass": "mass"}


class FieldValues(NamedTuple):
    """The finite values of one input field, without padding."""

    name: str  # the key in run.json
    label: str  # the name in messages
    role: Role
    values: np.ndarray
    pt: np.ndarray | None = None  # of the same objects


class Distribution(pydantic.BaseModel, frozen=True):
    count: int
    range: tuple[float, float]
    categories: list[float] = []  # of a discrete field: its values, the most frequent first
    is_continuous: bool = False
    is_flag: bool = False  # 0 or 1, each too frequent to be the tail of a count
    mass_ratio: list[float] = []  # the `QUANTILES` of mass / pt


class TrainingDistributions(pydantic.BaseModel, frozen=True):
    """The two entries of run.json, by field name."""

    magnitudes: dict[str, list[float]] = {}  # the `QUANTILES` of the absolute values other than 0
    distributions: dict[str, Distribution] = {}


def summarise_inputs(column_map: ColumnMap, inputs: ArrayDict) -> TrainingDistributions:
    magnitudes = {}
    distributions = {}
    for item in _iter_fields(column_map, inputs, MAX_TRAINING_VALUES):
        if quantiles := _compute_magnitudes(item.values, MIN_QUANTILE_COUNT):
            magnitudes[item.name] = quantiles
        if len(item.values) and item.role != "channel":
            distributions[item.name] = _summarise_field(item)
    return TrainingDistributions(magnitudes=magnitudes, distributions=distributions)


@dataclass(frozen=True)
class MismatchCheck:
    """Compares chunks of input with the distributions of `reference`, such as "training"."""

    expected: TrainingDistributions
    allow_mismatch: bool
    reference: str = "training"
    _warned: set[tuple[str, str]] = field(default_factory=set)

    def check_inputs(self, column_map: ColumnMap, inputs: ArrayDict) -> None:
        """Raises `InputError` for the first field with a gross mismatch, or warns of each with `allow_mismatch`."""
        sample = {name: values[:: len(values) // MAX_CHECKED_ROWS + 1] for name, values in inputs.items()}
        for item in _iter_fields(column_map, sample, MAX_CHECKED_VALUES):
            magnitudes = self.expected.magnitudes.get(item.name)
            distribution = self.expected.distributions.get(item.name)
            cause = _find_encoding_mismatch(item, distribution) if distribution else None
            cause = cause or (_find_unit_mismatch(item, magnitudes) if magnitudes else None)
            is_gross = cause is not None
            cause = cause or _find_extrapolation(item, magnitudes, distribution)
            if cause is None or ((column_map.source.label, item.name) in self._warned and self._is_allowed(is_gross)):
                continue
            if distribution:
                expected = f"from {distribution.range[0]:.4g} to {distribution.range[1]:.4g}"
            else:
                assert magnitudes
                expected = f"in magnitude from {magnitudes[0]:.4g} to {magnitudes[2]:.4g}"
            message = (
                f"{item.label} ranges from {item.values.min():.4g} to {item.values.max():.4g}, but {expected} in "
                f"{self.reference}: {cause}."
            )
            if not self._is_allowed(is_gross):
                raise column_map.source.build_error(
                    f"{message} Convert it, choose another column with -j, or pass --allow-mismatch to continue."
                )
            self._warned.add((column_map.source.label, item.name))
            log.warning("%s: %s", column_map.source.label, message)

    def _is_allowed(self, is_gross: bool) -> bool:
        return self.allow_mismatch or not is_gross


def _iter_fields(column_map: ColumnMap, inputs: ArrayDict, max_values: int) -> Iterator[FieldValues]:
    """Angles are omitted: their limits are physical, and the reader checks them."""
    for input_name, array in inputs.items():
        if not array.size:
            continue
        array = array[:: array.size // max(max_values, MIN_QUANTILE_COUNT * array[0].size) + 1]
        if input_name in column_map.fields:
            objects = array[array[..., 0] > 0]
            for name, values in zip(column_map.fields[input_name], objects.T, strict=True):
                label = f"{to_singular(input_name)} {name}"
                if name not in ("eta", "phi"):
                    yield FieldValues(
                        f"{input_name}.{name}", label, ROLES.get(name, "attribute"), values, objects[:, 0]
                    )
        elif input_name == "image":
            for index, values in enumerate(array.reshape(-1, array.shape[-1]).T):
                yield FieldValues(f"channel {index}", f"channel {index}", "channel", values[np.isfinite(values)])
        elif input_name == column_map.values_input_name:
            for (name, column), values in zip(column_map.values.items(), array.T, strict=True):
                yield FieldValues(name, column, "column", values[np.isfinite(values)])


def _compute_magnitudes(values: np.ndarray, min_count: int) -> list[float]:
    magnitudes = np.abs(values[values != 0])
    return np.quantile(magnitudes, QUANTILES).tolist() if len(magnitudes) >= min_count else []


def _summarise_field(item: FieldValues) -> Distribution:
    distinct, counts = np.unique(item.values, return_counts=True)
    fractions = counts / len(item.values)
    is_conclusive = len(item.values) >= MIN_ENCODING_COUNT
    is_discrete = is_conclusive and 2 <= len(distinct) <= MAX_CATEGORY_COUNT
    return Distribution(
        count=len(item.values),
        range=(float(distinct[0]), float(distinct[-1])),
        categories=distinct[np.argsort(-counts, kind="stable")].tolist() if is_discrete else [],
        is_continuous=is_conclusive and bool(fractions[distinct != np.round(distinct)].sum() > 0.5) and not is_discrete,
        is_flag=is_discrete and distinct.tolist() == [0, 1] and bool(fractions.min() >= MIN_OUTLIER_FRACTION),
        mass_ratio=_compute_magnitudes(item.values / item.pt, MIN_QUANTILE_COUNT) if item.role == "mass" else [],
    )


def _find_unit_mismatch(item: FieldValues, expected: list[float]) -> str | None:
    if not (actual := _compute_magnitudes(item.values, MIN_QUANTILE_COUNT)):
        return None
    if expected[0] <= actual[1] <= expected[2] or 1 / UNIT_FACTOR < actual[1] / expected[1] < UNIT_FACTOR:
        return None
    return f"its median magnitude is {actual[1]:.3g} in place of {expected[1]:.3g}, which suggests another unit"


def _find_extrapolation(item: FieldValues, magnitudes: list[float] | None, expected: Distribution | None) -> str | None:
    """The cause for a warning about valid input that the model has not been trained on, or None."""
    if item.role == "pt" and expected and min(expected.count, len(item.values)) >= MIN_ENCODING_COUNT:
        fraction = np.mean(item.values < 0.9 * expected.range[0])
        cause = f"{fraction:.0%} of the objects are below that threshold, and the model extrapolates for them"
        return cause if fraction >= MIN_OUTLIER_FRACTION else None
    if item.role in ("column", "channel") and magnitudes:
        actual = _compute_magnitudes(item.values, MIN_QUANTILE_COUNT)
        if actual and not magnitudes[0] <= actual[1] <= magnitudes[2]:
            return f"it is typically {actual[1]:.3g} in place of {magnitudes[1]:.3g}, so the model extrapolates"
    return None


def _find_encoding_mismatch(item: FieldValues, expected: Distribution) -> str | None:
    """The cause of the mismatch, or None."""
    values = item.values
    low, high = expected.range

    def is_frequent(count: np.integer) -> bool:
        return bool(count >= max(MIN_OUTLIER_COUNT, MIN_OUTLIER_FRACTION * len(values)))

    if item.role == "pt":
        return None
    if item.role == "mass":
        # Unlike the mass itself, this ratio hardly depends on the process.
        ratios = _compute_magnitudes(values / item.pt, MIN_OUTLIER_COUNT) if expected.mass_ratio else []
        limits = np.multiply(MASS_RATIO_FACTORS, expected.mass_ratio[::2] or 0)
        if ratios and not limits[0] < ratios[1] < limits[1]:
            return (
                f"the median mass / pt is {ratios[1]:.3g} in place of {expected.mass_ratio[1]:.3g}, which suggests "
                "another unit or quantity"
            )
        return None
    margin = PLACEHOLDER_DISTANCE * max(high - low, 1)
    is_distant = (values < low - margin) | (values > high + margin) | ((values < 0) & (0 <= low < high))
    distant, counts = np.unique(values[is_distant], return_counts=True)
    if len(distant) and is_frequent(counts.max()):
        return f"{counts.max() / len(values):.0%} of the values are the placeholder {distant[counts.argmax()]:g}"
    is_fractional = values != np.round(values)
    if expected.categories:
        is_unseen = ~np.isclose(values[:, None], expected.categories, rtol=1e-3).any(axis=1)
        # An event's integer column may be a count, which is larger in another process.
        if item.role == "column" and not expected.is_flag:
            is_unseen &= is_fractional & all(value.is_integer() for value in expected.categories)
        lacks_mode = len(values) >= MIN_ENCODING_COUNT and expected.categories[0] not in values
        if is_frequent(is_unseen.sum()) or (lacks_mode and is_unseen.sum() >= MIN_OUTLIER_COUNT):
            categories = ", ".join(f"{value:g}" for value in sorted(expected.categories))
            return f"{is_unseen.mean():.0%} of the values are none of {categories}"
    if not expected.is_continuous:
        return None
    if len(values) >= MIN_ENCODING_COUNT and not is_fractional.any():
        category_count = len(np.unique(values))
        is_outside = category_count > 1 and is_frequent(np.count_nonzero((values < low) | (values > high)))
        if category_count <= MAX_CATEGORY_COUNT and (item.role == "attribute" or is_outside):
            return "it has a few integer values in place of continuous ones"
    # An object's field that fills the interval up to 1 is a probability or a discriminant.
    if item.role == "attribute" and low >= -1 and 0.9 < high <= 1 and is_frequent(np.count_nonzero(abs(values) > 1.5)):
        return "it is not a score of magnitude up to 1"
    return None
