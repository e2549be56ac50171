"""A graph's inputs: how they are declared, grouped into batches, and sorted for training."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from export.graph.interface import Port
from jetwright.arrays import ArrayDict, take_rows
from reco.events.container import Events, trim_padding
from reco.io.formats.source import CHUNK_ROWS
from reco.spec import InputSpec

MAX_BATCH_COST = 40_000  # in candidates: a batch of this size stays in the CPU cache
# By default this fraction of events retains all objects. The rest are too few to learn their multiplicity from.
OBJECT_COUNT_QUANTILE = 0.999


def build_input_ports(spec: InputSpec) -> tuple[Port, ...]:
    units = {"pt": spec.units, "mass": spec.units, "phi": "rad"}
    columns = spec.fields | {"scalars": spec.scalars, "features": spec.features}
    return tuple(
        Port(
            name,
            shape,
            columns=tuple(columns.get(name, ())),
            units=tuple(units.get(field, "") for field in spec.fields.get(name, ())),
        )
        for name, shape in spec.get_input_shapes().items()
    )


def get_spec_arguments(ports: tuple[Port, ...]) -> dict[str, Any]:
    """Invert `build_input_ports`: return a spec's `fields`, and its `scalars`, `features` or `image`."""
    arguments: dict[str, Any] = {"fields": {port.name: list(port.columns) for port in ports if len(port.shape) == 3}}
    arguments |= {port.name: list(port.columns) for port in ports if len(port.shape) == 2}
    return arguments | {port.name: port.shape[1:] for port in ports if len(port.shape) == 4}


def compute_object_limit(events: Events, name: str) -> int:
    """Return the `OBJECT_COUNT_QUANTILE` of the object count of the collection `name`, without the cropped events."""
    counts = events.count_objects(name)
    if name in events.original_counts:
        counts = counts[events.original_counts[name] == 0]
    return int(np.quantile(counts, OBJECT_COUNT_QUANTILE, method="higher"))


def compute_batch_size(event_cost: float, max_batch_size: int = 256) -> int:
    return max(4, min(max_batch_size, int(MAX_BATCH_COST / event_cost)))


def iter_batches_by_jet_count(
    events: Events, get_batch_size: Callable[[int], int]
) -> Iterator[tuple[np.ndarray, ArrayDict]]:
    """A batch costs what its largest event costs. Events without jets all count as having none."""
    counts = events.count_jets() if "jets" in events.inputs else np.zeros(len(events), "int8")
    for count in np.unique(counts).tolist():
        rows = np.flatnonzero(counts == count)
        step = get_batch_size(count)
        inputs = (
            {name: np.ascontiguousarray(trim_padding(values[rows])) for name, values in events.inputs.items()}
            if len(rows) < len(events)
            else events.inputs
        )
        for start in range(0, len(rows), step):
            yield rows[start : start + step], take_rows(inputs, slice(start, start + step))


def select_hardest_objects(hardest: dict[str, Any], events: Events) -> tuple[ArrayDict, np.ndarray]:
    """Return the inputs after a model's `hardest` layers, and each sorted jet's index in the input, or -1."""
    inputs = dict(events.inputs)
    order = np.zeros(0)
    for name, layer in hardest.items():
        inputs[name] = np.zeros((len(events), layer.max_count, events.inputs[name].shape[2]), "float32")
        positions = np.full((len(events), layer.max_count), -1, "int16")
        for start in range(0, len(events), CHUNK_ROWS):
            span = slice(start, start + CHUNK_ROWS)
            objects, indices = map(np.asarray, layer(events.inputs[name][span]))
            inputs[name][span, : objects.shape[1]] = objects
            positions[span, : objects.shape[1]] = indices
        order = positions if name == "jets" else order
    return inputs, order


def remap_truth_indices(truth: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return the truth as indices among the sorted jets. A jet beyond the limit is unmatched."""
    is_match = truth[:, :, None] == order[:, None, :]
    return np.where(is_match.any(axis=2) & (truth >= 0), is_match.argmax(axis=2), -1).astype("int32")
