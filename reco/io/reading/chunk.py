"""Typed access to one chunk of a source, with errors that name the row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from jetwright.arrays import ArrayDict, count_rows, take_rows
from reco.io.formats.source import Source, translate_read_errors
from reco.io.schema.column_map import Columns
from reco.io.schema.text_values import TEXT_DTYPE_KINDS, parse_numbers
from reco.physics import kinematics

REMAP_HINT = "Select another column with -j."


@dataclass(frozen=True)
class ColumnChunk:
    source: Source
    arrays: ArrayDict
    first_row: int  # the index in `source` of the chunk's first row

    def reject_rows(self, is_invalid: np.ndarray, message: str) -> None:
        """Raise `InputError` for the first row in which `is_invalid` has a true element."""
        if is_invalid.any():
            raise self.source.build_error(message, self.first_row + int(np.argwhere(is_invalid)[0, 0]))

    def iter_batches(self, batch_size: int, columns: list[str]) -> Iterator[ColumnChunk]:
        arrays = {name: self.arrays[name] for name in columns}
        for start in range(0, count_rows(arrays), batch_size):
            yield ColumnChunk(self.source, take_rows(arrays, slice(start, start + batch_size)), self.first_row + start)

    def read_numbers(self, name: str, max_rank: int) -> np.ndarray:
        values = self.arrays[name]
        if values.ndim == 1 and values.dtype.kind in TEXT_DTYPE_KINDS:
            numbers, is_invalid = parse_numbers(values)
            if is_invalid.any():
                self.reject_rows(
                    is_invalid,
                    f"{name} contains text such as {str(values[is_invalid][0])[:40]!r}, not a number. Correct the "
                    "value, encode the column as numbers, or list the variables without it in -j.",
                )
            return numbers
        if values.dtype.kind not in "fiub" or values.ndim > max_rank:
            content = f"values of type {values.dtype}" if values.ndim == 1 else "lists"
            raise self.source.build_error(f"{name} contains {content}, not a number. {REMAP_HINT}", self.first_row)
        return values

    def stack_columns(self, columns: list[str]) -> np.ndarray:
        """Return a single column unchanged, or several numbered columns as [events, objects]."""
        if len(columns) == 1:
            return self.read_numbers(columns[0], 2)
        return np.ma.stack([self.read_numbers(name, 1) for name in columns], axis=1)

    def read_per_object(self, columns: list[str]) -> np.ndarray:
        values = self.stack_columns(columns)
        return values[:, None] if values.ndim == 1 else values

    def read_per_event(self, column: str) -> np.ndarray:
        values = self.read_per_object([column])
        if values.shape[1] != 1:
            raise self.source.build_error(f"{column} contains lists; expected one number per event. {REMAP_HINT}")
        return fill_with_nan(values[:, 0])

    def read_flattened(self, columns: list[str]) -> np.ndarray:
        """Return [events, values], from one column of any shape or from several scalar columns."""
        values = fill_with_nan(self.read_numbers(columns[0], 4) if len(columns) == 1 else self.stack_columns(columns))
        return values.reshape(len(values), -1)

    def read_raw(self, column: str) -> np.ndarray:
        """Return one value per event, in the dtype of the file."""
        if self.arrays[column].ndim != 1 or np.ma.is_masked(self.arrays[column]):
            raise self.source.build_error(f"{column} does not have one value per event. {REMAP_HINT}")
        return np.asarray(self.arrays[column])

    def read_objects(self, columns: Columns, fields: list[str]) -> np.ndarray:
        """Return float32 [events, objects, fields], with NaN for absent objects and the file's raw padding values."""
        raw = {field: self.read_per_object(names) for field, names in columns.items()}
        self._validate_lengths(raw, columns)
        dtype = "float64" if raw.keys() & {"px", "sin_phi", "e"} else "float32"  # derived fields need double precision
        with np.errstate(over="ignore"):
            values = {field: fill_with_nan(array, dtype) for field, array in raw.items()}
        if (px := values.get("px")) is not None:
            pt, eta, phi = kinematics.from_cartesian(np, px, values["py"], values.get("pz", 0.0))
            # Padding such as -999 in every component would otherwise have a large pt.
            is_padding = (px == values["py"]) & (px == values.get("pz", px)) & (px == values.get("e", px))
            values = {"pt": np.where(is_padding | (values.get("e", 0) < 0), 0, pt), "eta": eta, "phi": phi} | values
        if "sin_phi" in values:
            values["phi"] = np.arctan2(values["sin_phi"], values["cos_phi"])
        if "e" in values:
            values["mass"] = kinematics.compute_mass_from_energy(values["pt"], values["eta"], values["e"])
        event_count, width = values["pt"].shape
        objects = np.full((event_count, max(width, 1), len(fields)), np.nan, "float32")
        with np.errstate(over="ignore"):
            for index, field in enumerate(fields):
                objects[:, :width, index] = values[field]
        return objects

    def _validate_lengths(self, arrays: ArrayDict, columns: Columns) -> None:
        (first_field, reference), *others = arrays.items()
        for field, values in others:
            if not np.array_equal(np.ma.getmaskarray(values), np.ma.getmaskarray(reference)):
                is_mismatch = np.ma.count(values, axis=1) != np.ma.count(reference, axis=1)
                names = f"{columns[field][0]} and {columns[first_field][0]}"
                is_invalid = is_mismatch if is_mismatch.any() else is_mismatch | (values.shape != reference.shape)
                self.reject_rows(is_invalid, f"{names} differ in length. They must describe the same objects.")


def iter_column_chunks(source: Source, names: Sequence[str], identifiers: Sequence[str] = ()) -> Iterator[ColumnChunk]:
    numbers = [name for name in dict.fromkeys(names) if name not in identifiers]
    first_row = 0
    with translate_read_errors(source.label):
        for arrays in source.iter_chunks(numbers, identifiers):
            yield ColumnChunk(source, arrays, first_row)
            first_row += count_rows(arrays)


def fill_with_nan(values: np.ndarray, dtype: str = "float64") -> np.ndarray:
    return np.asarray(np.ma.filled(values.astype(dtype, copy=False), np.nan))
