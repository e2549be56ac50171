"""Convert events to the columns of a prepared file."""

from typing import Any

import numpy as np

from jetwright.arrays import ArrayDict
from reco.events.container import Events
from reco.io.formats.spanet import CLASS_PREFIX, NO_CLASS, TARGET_WEIGHTS, format_target_name
from reco.io.formats.writers import append_collections, prepend_passthrough_columns
from reco.io.schema.column_map import ColumnMap
from reco.io.schema.column_resolver import IDENTIFIERS
from reco.io.schema.name_index import normalise_name
from reco.physics.naming import to_singular


def is_weighted(column_maps: list[ColumnMap]) -> bool:
    return any(column_map.weight or column_map.sample_weight is not None for column_map in column_maps)


def _build_spanet_columns(events: Events, column_map: ColumnMap) -> ArrayDict:
    """Return the target weights and the event classes, under SPANet's dataset names."""
    columns = {
        role: np.nan_to_num(values, nan=NO_CLASS).astype("int64")
        for role, values in events.auxiliary.items()
        if role.startswith(CLASS_PREFIX)
    }
    if TARGET_WEIGHTS in events.auxiliary and column_map.topology:
        names = [format_target_name(particle, "WEIGHT") for particle in column_map.topology.particles]
        columns |= dict(zip(names, events.auxiliary[TARGET_WEIGHTS].T.copy(), strict=True))
    return columns


def build_passthrough_columns(events: Events, column_map: ColumnMap) -> ArrayDict:
    """Return the scalars and the spectators, by name."""
    scalars = dict(zip(column_map.values, events.inputs["scalars"].T, strict=True)) if column_map.values else {}
    return scalars | column_map.name_spectators(events)


def build_event_table(events: Events, column_maps: list[ColumnMap], file_format: str | None) -> dict[str, Any]:
    column_map = column_maps[0]
    table = {}
    for role, values in events.identifiers.items():
        # A non-standard name is replaced by the canonical one, so that the file can be read without -j.
        column = column_map.identifiers[role]
        is_standard = normalise_name(column) in map(normalise_name, IDENTIFIERS[role]) and "/" not in column
        table[column if is_standard else role] = values
    if is_weighted(column_maps):
        table["weight"] = events.weights
    passthrough = build_passthrough_columns(events, column_map)
    if "mass_point" in events.auxiliary and "masspoint" not in map(normalise_name, passthrough):
        table["massPoint"] = events.auxiliary["mass_point"]
    if events.truth is not None and column_map.topology:
        products = [(particle, jet) for particle, jets in column_map.topology.particles.items() for jet in jets]
        for (particle, jet), indices in zip(products, events.truth.T.astype("int32"), strict=True):
            table[f"TARGETS/{particle}/{jet}" if file_format == "HDF5" else f"{particle}_{jet}"] = indices
    for name, values in _build_spanet_columns(events, column_map).items():
        table[name if file_format == "HDF5" else name.replace("/", "_")] = values
    collections = {}
    for name, objects in events.collections.items():
        fields = dict(zip(column_map.fields[name], np.moveaxis(objects, 2, 0), strict=True))
        collections[to_singular(name)] = (fields, objects[..., 0] > 0)
    return append_collections(prepend_passthrough_columns(table, passthrough), collections, file_format)
