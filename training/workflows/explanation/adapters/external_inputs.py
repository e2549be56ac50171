"""Matching the inputs of an external model to the columns of a file."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from export.graph.interface import Port
from jetwright.errors import InputError
from reco.io.schema.column_map import to_channels_last
from reco.io.schema.column_resolver import IMAGE_COLUMNS
from reco.io.schema.object_resolver import ObjectResolver
from training.tasks.common.schema import select_table_columns

MAX_FIELD_COUNT = 16  # an input [batch, a, b] is an image if both a and b are larger


@dataclass(frozen=True)
class InputBinding:
    """The source of one model input: either `columns`, or a `collection` whose fields are `names`."""

    shape: tuple[int, ...]  # of one event; the first axis is -1 for a collection of variable length
    columns: list[str] = field(default_factory=list)
    collection: str = ""
    names: Sequence[str] = ()  # along the last axis; empty for an image

    def to_canonical_shape(self, raw: np.ndarray) -> np.ndarray:
        """Return [events, columns], [events, objects, fields] or [events, height, width, channels]."""
        if self.collection:
            length = raw.shape[1] if self.shape[0] < 0 else self.shape[0]
            return np.pad(raw, [(0, 0), (0, length), (0, 0)])[:, :length]
        values = raw.reshape(len(raw), *self.shape)
        return values if self.names else to_channels_last(values)


def format_ports(ports: Sequence[Port]) -> str:
    return ", ".join(f"{port.name} {str(list(port.shape[1:])).replace('None', 'any')}" for port in ports)


def bind_inputs(resolver: ObjectResolver, ports: Sequence[Port], model_label: str) -> dict[str, InputBinding]:
    """Match `ports` to the file by name if possible. Otherwise match images, jets and table columns by shape."""
    try:
        bindings = {
            port.name: binding
            for port in ports
            if (binding := _bind_by_shape(resolver, port) or _bind_by_name(resolver, port))
        }
        if unbound_ports := [port for port in ports if port.name not in bindings]:
            bound_columns = [column for binding in bindings.values() for column in binding.columns]
            bindings |= _bind_table_columns(resolver, unbound_ports, bound_columns)
    except InputError as error:
        raise InputError(f"{error} The model {model_label} expects, per event: {format_ports(ports)}.") from None
    return {port.name: bindings[port.name] for port in ports}


def build_column_map_entries(resolver: ObjectResolver, bindings: dict[str, InputBinding]) -> dict[str, Any]:
    fields = {binding.collection: list(binding.names) for binding in bindings.values() if binding.collection}
    return {
        "fields": fields,
        "collections": {name: resolver.resolve_collection(name, field_names) for name, field_names in fields.items()},
        "arrays": {name: binding.columns for name, binding in bindings.items() if binding.columns},
    }


def _is_compatible(shape: Sequence[int], port: Port) -> bool:
    is_same_rank = len(shape) == len(port.shape) - 1
    return is_same_rank and all(expected in (None, size) for size, expected in zip(shape, port.shape[1:], strict=True))


def _bind_by_shape(resolver: ObjectResolver, port: Port) -> InputBinding | None:
    if len(port.shape) < 3:
        return None
    source = resolver.source
    named_column = resolver.name_index.find_column([port.name])
    collection = next((name for name in (port.name, "jets") if resolver.has_collection(name)), None)
    if named_column not in source.images and len(port.shape) == 3 and collection:
        fields = resolver.select_inputs([collection])[0][collection]
        if port.shape[2] != len(fields):
            listed = ", ".join(fields)
            raise source.build_error(f"its {collection} have {len(fields)} fields ({listed}). Select them with -j.")
        return InputBinding((port.shape[1] or -1, len(fields)), collection=collection, names=fields)
    column = named_column if named_column and named_column in source.images else resolver.resolve_image()
    shape = source.images[column]
    image_shape = to_channels_last(np.empty((0, *shape))).shape[1:]
    candidates = (shape, image_shape, image_shape[:2] if image_shape[2] == 1 else ())
    if not any(_is_compatible(candidate, port) for candidate in candidates):
        raise source.build_error(f"{column} has shape {list(shape)}, which does not match {port.name}. Resize it.")
    is_image = 3 in (len(port.shape) - 1, len(shape)) or column.lower() in IMAGE_COLUMNS or min(shape) > MAX_FIELD_COUNT
    return InputBinding(shape, [column], names=() if is_image else port.columns or list(map(str, range(shape[1]))))


def _bind_by_name(resolver: ObjectResolver, port: Port) -> InputBinding | None:
    user_columns = resolver.variables.use or resolver.variables.features
    is_table = port.columns or (user_columns and port.shape[1:] not in ((), (1,)))
    if is_table or not (columns := resolver.find_columns([port.name])):
        return None
    width = math.prod(size or len(columns) for size in port.shape[1:])
    if len(columns) not in (1, width):
        source = resolver.source
        raise source.build_error(f"has {len(columns)} {source.column_term}s for {port.name}. Select them with -j.")
    names = columns if len(columns) == width else [f"{columns[0]}_{index}" for index in range(width)]
    return InputBinding((width,), columns, names=names)


def _bind_table_columns(resolver: ObjectResolver, ports: list[Port], excluded: list[str]) -> dict[str, InputBinding]:
    """Distribute the table's columns over `ports`, in order."""
    variables = resolver.variables
    names = [name for port in ports for name in port.columns]
    if not all(port.columns for port in ports):
        names = list(variables.scalars) or select_table_columns([resolver], [variables.label, *excluded])
        names = [name for name in names if name not in excluded]
    columns = list(resolver.resolve_values("scalars" if variables.scalars else "features", names).values())
    widths = [math.prod(size or len(names) for size in port.shape[1:]) for port in ports]
    if sum(widths) != len(names):
        listed = ", ".join(names[:12]) + (", …" if len(names) > 12 else "")
        raise resolver.source.build_error(
            f"has {len(names)} variables ({listed}), but {sum(widths)} are required. List them, in order, with -j."
        )
    return {
        port.name: InputBinding((width,), columns[end - width : end], names=names[end - width : end])
        for port, width, end in zip(ports, widths, np.cumsum(widths).tolist(), strict=True)
    }
