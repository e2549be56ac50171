"""Decodes and validates one source's chunks of columns into `Events`."""

import dataclasses
import functools
import logging
import os
from collections import Counter
from collections.abc import Iterator

import numpy as np

from jetwright.arrays import ArrayDict
from jetwright.errors import InputError
from reco.events.container import Events
from reco.events.hashing import hash_contents, hash_identifiers
from reco.io.reading.chunk import ColumnChunk, iter_column_chunks
from reco.io.reading.event_cut import EventCut
from reco.io.reading.targets import read_assignment, read_classes
from reco.io.reading.weights import WeightReader
from reco.io.schema.column_map import ColumnMap, to_channels_last
from reco.physics.kinematics import PER_GEV, get_physical_limits, is_object, is_physical

log = logging.getLogger("jetwright")

PLAUSIBLE_MEDIAN_PT = (1.0, 4000.0)  # in GeV; a sample's median is outside this range only in the wrong unit
MIN_SYSTEMATIC_COUNT = 10  # this many invalid values indicate a faulty column, and not faulty objects


def infer_units(median_pt: float) -> str | None:
    return next((units for units in PER_GEV if _is_plausible(median_pt, units)), None)


def _is_plausible(median_pt: float, units: str) -> bool:
    return PLAUSIBLE_MEDIAN_PT[0] <= median_pt / PER_GEV[units] <= PLAUSIBLE_MEDIAN_PT[1]


class EventDecoder:
    """Converts energies from `units` to `target_units`. Without `units`, they are inferred from the first objects."""

    def __init__(
        self, column_map: ColumnMap, units: str | None, target_units: str, cut: EventCut | None = None
    ) -> None:
        self.column_map = column_map
        self.source = column_map.source
        self.cut = cut
        self.units = units
        self.target_units = target_units
        self._validated_collections: set[str] = set()
        self._warning_counts: Counter[str] = Counter()
        self._weight_reader = WeightReader(column_map, self._warning_counts)
        self._has_finite_value = np.zeros(len(column_map.values), bool)

    def __iter__(self) -> Iterator[Events]:
        column_map = self.column_map
        cut_columns = self.cut.resolve_columns(self.source) if self.cut else {}
        names = [*column_map.list_numeric_columns(), *column_map.spectators]
        names += [name for columns in cut_columns.values() for name in columns]
        row_count = 0
        try:
            for chunk in iter_column_chunks(self.source, names, list(column_map.identifiers.values())):
                events = self._decode_events(chunk)
                row_count += len(events)
                if self.cut:
                    values = {name: self._read_cut_variable(chunk, columns) for name, columns in cut_columns.items()}
                    events = events[self.cut.compute_mask(values, events.count_jets())]
                yield events
            if row_count >= MIN_SYSTEMATIC_COUNT and not self._has_finite_value.all():
                column = list(column_map.values.values())[int(np.argmin(self._has_finite_value))]
                message = f"{column} is empty in every row. Fill it in, or select variables with -j."
                raise self.source.build_error(message)
        finally:  # also if the caller stops early
            for message, count in (+self._warning_counts).items():
                log.warning("%s: %s %s.", self.source.label, f"{count:,}", message)

    def _read_cut_variable(self, chunk: ColumnChunk, columns: list[str]) -> np.ndarray:
        """A list with the prefix of a collection has that collection's padding masked, however it is written."""
        values = chunk.stack_columns(columns)
        for collection in self.column_map.collections.values() if values.ndim == 2 else ():
            names = [field_columns[0] for field_columns in collection.values()]
            prefix = os.path.commonprefix(names)  # noqa: RUF071
            if columns[0] in names or (prefix and columns[0].startswith(prefix)):
                is_present = is_object(np, chunk.read_objects(collection, ["pt"]))[..., 0]
                if is_present.shape == values.shape:
                    return np.ma.masked_where(~is_present, values)
        return values

    def _decode_events(self, chunk: ColumnChunk) -> Events:
        column_map = self.column_map
        raw, inputs = self._decode_inputs(chunk)
        identifiers = {role: chunk.read_raw(column) for role, column in column_map.identifiers.items()}
        # After the selection, so that a prepared file's events have the fingerprints of the raw file's; and before the
        # removal of impossible objects, which the C++ hash includes.
        fingerprint = hash_contents(next(iter(inputs.values())))
        inputs = self._remove_impossible_objects(chunk, inputs)
        key = hash_identifiers(identifiers.values()) if "event" in identifiers else fingerprint
        weights = self._weight_reader.read_chunk(chunk, len(key))
        truth = None
        auxiliary: ArrayDict = {}
        if column_map.has_truth and column_map.topology:
            is_selected = inputs["jets"][..., 0] > 0
            truth, auxiliary = read_assignment(chunk, column_map, raw["jets"], is_selected, self._warning_counts)
            if column_map.has_classes:
                auxiliary["class"] = read_classes(chunk, column_map, len(key))
        elif column_map.has_truth:
            truth = read_classes(chunk, column_map, len(key))
        for role, column in column_map.auxiliary.items():
            auxiliary[role] = chunk.read_per_event(column).astype("float32")
            if role not in column_map.optional_roles:
                chunk.reject_rows(~np.isfinite(auxiliary[role]), f"{column} is empty or not finite. Fill it in.")
        spectators = {str(index): chunk.read_raw(column) for index, column in enumerate(column_map.spectators)}
        variations = {name: functools.partial(self._decode_variation, chunk, name) for name in column_map.variations}
        return Events(inputs, identifiers, weights, key, fingerprint, truth, spectators, auxiliary, variations)

    def _decode_inputs(self, chunk: ColumnChunk) -> tuple[ArrayDict, ArrayDict]:
        """Return the raw collections, and the graph's inputs after the object selection.

        The graph also selects; selecting here makes the counts, the batches and the truth those of the selected jets.
        """
        column_map = self.column_map
        collections = column_map.collections
        raw = {name: chunk.read_objects(collections[name], fields) for name, fields in column_map.fields.items()}
        inputs = {name: self._clean_objects(chunk, name, objects) for name, objects in raw.items()}
        if column_map.values:
            inputs[column_map.values_input_name] = self._decode_values(chunk)
        if column_map.image:
            inputs["image"] = self._decode_images(chunk, column_map.image)
        inputs |= {name: chunk.read_flattened(columns) for name, columns in column_map.arrays.items()}
        return raw, column_map.selection.apply_cuts(np, inputs) if column_map.selection else inputs

    def _decode_variation(self, chunk: ColumnChunk, name: str) -> ArrayDict:
        replacements = self.column_map.variations[name]
        arrays = chunk.arrays | {nominal: chunk.arrays[varied] for nominal, varied in replacements.items()}
        decoder = EventDecoder(self.column_map, self.units, self.target_units)  # whose warnings would repeat ours
        try:
            inputs = decoder._decode_inputs(dataclasses.replace(chunk, arrays=arrays))[1]
            return decoder._remove_impossible_objects(chunk, inputs)
        except InputError as error:
            raise InputError(f"With {', '.join(replacements.values())}: {error}") from None

    def _decode_values(self, chunk: ColumnChunk) -> np.ndarray:
        columns = list(self.column_map.values.values())
        with np.errstate(over="ignore"):
            values = np.array([chunk.read_per_event(column) for column in columns], "float32").T.copy()
        finite_counts = np.isfinite(values).sum(axis=0)
        self._has_finite_value |= finite_counts > 0
        for column, count in zip(columns, (len(values) - finite_counts).tolist(), strict=True):
            self._warning_counts[f"values of {column} are empty or not finite, and count as missing"] += count
        return values

    def _decode_images(self, chunk: ColumnChunk, column: str) -> np.ndarray:
        with np.errstate(over="ignore"):
            images = np.ascontiguousarray(to_channels_last(chunk.read_numbers(column, 4)), "float32")
        is_missing = ~np.isfinite(images)
        if self.column_map.finite_images:
            chunk.reject_rows(is_missing, "has pixels that are not finite. Set dead ones to 0, or remove it.")
        self._warning_counts["pixels are not finite, and count as missing"] += int(is_missing.sum())
        return images

    def _clean_objects(self, chunk: ColumnChunk, name: str, objects: np.ndarray) -> np.ndarray:
        """Set padding to zero, validate the units, and convert them."""
        fields = self.column_map.fields[name]
        is_present = is_object(np, objects)
        lacks_pt = ~np.isfinite(objects[..., 0]) & np.isfinite(objects[..., 1])
        self._warning_counts[f"{name} have a direction but no finite pt, and count as padding"] += int(lacks_pt.sum())
        is_incomplete = is_object(np, objects[..., :1]) & ~is_present
        if incomplete_count := int(is_incomplete.sum()):
            self._warning_counts[f"{name} have a missing or infinite value, and count as padding"] += incomplete_count
            # A few missing values are flaws of single objects. If every object at an index has one, a column is faulty.
            is_faulty = (is_incomplete.sum(axis=0) >= MIN_SYSTEMATIC_COUNT) & ~is_present.any(axis=0)
            is_conclusive = chunk.first_row == 0 or incomplete_count >= MIN_SYSTEMATIC_COUNT  # later chunks may be tiny
            if (is_faulty := is_incomplete & (is_faulty | (is_conclusive and not is_present.any()))).any():
                field = fields[int(np.argmin(np.isfinite(objects[is_faulty[..., 0]]).sum(axis=0)))]
                message = f"{field} is missing for {name} that have a pt. Fill it in, or map it with -j."
                chunk.reject_rows(is_faulty, message)
        objects = np.where(is_present, objects, np.float32(0))
        if is_present.any() and name not in self._validated_collections:
            self._validated_collections.add(name)
            medians = np.median(np.abs(objects[is_present[..., 0]]), axis=0)
            self._validate_units(name, medians[0], medians[fields.index("phi")])
        for index, field in enumerate(fields):
            if field in ("pt", "mass") and self.units and self.units != self.target_units:
                energies = objects[..., index].astype("float64")
                objects[..., index] = energies * PER_GEV[self.target_units] / PER_GEV[self.units]
        return objects

    def _validate_units(self, name: str, median_pt: float, median_phi: float) -> None:
        inferred = infer_units(median_pt)
        self.units = self.units or inferred or "GeV"
        if not _is_plausible(median_pt, self.units):
            fix = f"If the file is in {inferred}, pass --units {inferred}." if inferred else "Convert it to GeV or MeV."
            message = f"the median pt of the {name} is {median_pt:g}, which cannot be {self.units}. {fix}"
            raise self.source.build_error(message)
        if median_phi > 2 * np.pi:
            raise self.source.build_error(f"the median |phi| of the {name} is {median_phi:g}. Convert phi to radians.")

    def _remove_impossible_objects(self, chunk: ColumnChunk, inputs: ArrayDict) -> ArrayDict:
        """Set each object with a value outside its physical limits to zero, as the graph does."""
        for name, fields in self.column_map.fields.items():
            objects = inputs[name]
            limits = get_physical_limits(fields, PER_GEV[self.target_units])
            is_present = objects[..., 0] > 0
            is_impossible = is_present & ~is_physical(np, objects, limits)[..., 0]
            if not is_impossible.any():
                continue
            rows = objects[is_impossible]
            is_outside = (rows <= limits[0]) | (rows >= limits[1])
            index = int(is_outside.sum(axis=0).argmax())
            cause = f"a physically impossible {fields[index]}"
            if len(rows) >= max(MIN_SYSTEMATIC_COUNT, is_present.sum() / 2):
                chunk.reject_rows(
                    is_impossible,
                    f"most {name} have {cause}, such as {rows[is_outside[:, index], index][0]:g}; expected "
                    f"{limits[0, index]:g} to {limits[1, index]:g}. Convert it, or select another column with -j.",
                )
            self._warning_counts[f"{name} have {cause}, and count as padding"] += len(rows)
            inputs = inputs | {name: np.where(is_impossible[..., None], np.float32(0), objects)}
        return inputs
