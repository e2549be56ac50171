"""An immutable set of sources, whose units and classes are resolved before any event is decoded."""

import dataclasses
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Self

import numpy as np

from reco.events.container import Events
from reco.io.formats.source import Source
from reco.io.formats.spanet import NO_CLASS, is_class_column
from reco.io.reading.chunk import iter_column_chunks
from reco.io.reading.decoder import EventDecoder, infer_units
from reco.io.reading.event_cut import EventCut
from reco.io.reading.weights import match_weight_scales
from reco.io.schema.column_map import ColumnMap
from reco.io.schema.labels import Classes, normalise_label
from reco.physics.kinematics import is_object

log = logging.getLogger("jetwright")

type Transform = Callable[[Events, ColumnMap, int], Events]  # takes a chunk, and its source's column map and index


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Iterating yields the sources' events in chunks, in input order."""

    column_maps: Sequence[ColumnMap]
    input_units: str | None  # of the sources; None infers each source's from its pt
    units: str  # of the decoded events
    cut: EventCut | None = None
    transforms: Sequence[Transform] = ()
    first_index: int = 0  # of `column_maps[0]` among all sources, after `select_source`

    @classmethod
    def open(
        cls,
        column_maps: Sequence[ColumnMap],
        input_units: str | None = None,
        units: str | None = None,
        cut: EventCut | None = None,
    ) -> Self:
        """`units` defaults to those of the first source that has an object."""
        if all(column_map.has_truth for column_map in column_maps):  # a loss or a metric will sum over all sources
            column_maps = match_weight_scales(column_maps)
        return cls(column_maps, input_units, units or input_units or detect_units(column_maps) or "GeV", cut)

    @property
    def sources(self) -> list[Source]:
        return [column_map.source for column_map in self.column_maps]

    @property
    def class_names(self) -> list[str]:
        return list(self.column_maps[0].classes.names)

    def add_transform(self, transform: Transform) -> Self:
        return dataclasses.replace(self, transforms=[*self.transforms, transform])

    def select_source(self, index: int) -> Self:
        return dataclasses.replace(self, column_maps=[self.column_maps[index]], first_index=index)

    def __iter__(self) -> Iterator[Events]:
        for index, column_map in enumerate(self.column_maps, self.first_index):
            decoder = EventDecoder(column_map, self.input_units, self.units, self.cut)
            for events in decoder:
                for transform in self.transforms:
                    events = transform(events, column_map, index)
                yield events
            if not self.input_units and decoder.units not in (None, "GeV"):
                log.info("%s is in %s, as inferred from its pt.", column_map.source.label, decoder.units)


def detect_units(column_maps: Sequence[ColumnMap]) -> str | None:
    """Return the unit that the first jets' pt suggests, or None if the sources have no jets."""
    for column_map in column_maps:
        if jet_columns := column_map.collections.get("jets"):
            names = [name for field_columns in jet_columns.values() for name in field_columns]
            for chunk in iter_column_chunks(column_map.source, names):
                jets = chunk.read_objects(jet_columns, column_map.fields["jets"])
                if (is_present := is_object(np, jets)[..., 0]).any():
                    return infer_units(float(np.median(jets[is_present, 0]))) or "GeV"
    return None


def discover_classes(classes: Classes, column_maps: Sequence[ColumnMap]) -> Classes:
    """Return `classes` with the labels of all sources added, in the order of a new model's outputs."""
    for column_map in column_maps:
        if (column := column_map.class_column) is None:
            classes = classes.add_label(column_map.class_name)
            continue
        unlabelled = str(NO_CLASS) if classes.allows_unlabelled and is_class_column(column) else None
        for chunk in iter_column_chunks(column_map.source, [column]):
            values = chunk.read_raw(column)
            labels, first_rows = np.unique(values.astype(str) if values.dtype == object else values, return_index=True)
            for label in labels[np.argsort(first_rows)].tolist():
                if len(classes.names) == classes.max_count:
                    break
                if normalise_label(label) != unlabelled:
                    classes = classes.add_label(label)
    return classes.sort_for_model(by_file=column_maps[0].class_name is not None)
