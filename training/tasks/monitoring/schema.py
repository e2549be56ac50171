"""Resolve the image and label columns of a monitor, and decode its fault labels."""

from typing import Any

import numpy as np

from reco.io.formats.road import IS_TEST
from reco.io.reading.dataset import Dataset
from reco.io.schema.column_resolver import IDENTIFIERS
from reco.io.schema.labels import Faults
from reco.io.schema.object_resolver import ObjectResolver
from reco.io.schema.variables import Variables
from training.data.sources import ClassSources, resolve_column_maps


def open_monitor_dataset(
    sources: ClassSources, variables: Variables, saved_names: Variables | None = None, shape: tuple[int, ...] = ()
) -> Dataset:
    """`shape` defaults to that of the first source's images."""
    variables = variables.model_copy(update={"weight": None})
    if not shape:
        resolver = ObjectResolver(sources[0][1], variables)
        shape = resolver.build_column_map(image=resolver.resolve_image()).image_shape

    def resolve_inputs(resolver: ObjectResolver) -> dict[str, Any]:
        return resolver.resolve_table_or_image([], shape) | {
            "identifiers": {"event": ("ids", "id", *IDENTIFIERS["event"])},
            "auxiliary": {"for_test": IS_TEST} if IS_TEST in resolver.source.columns else {},
            "finite_images": True,
        }

    return Dataset.open(resolve_column_maps(sources, Faults(), variables, saved_names, resolve_inputs))


def list_faults(dataset: Dataset) -> list[str]:
    return sorted(dataset.class_names, key=str.lower)


def decode_faults(dataset: Dataset, bitmasks: np.ndarray | None, faults: list[str]) -> np.ndarray:
    """Convert the truth of events of `dataset` to boolean labels [samples, faults]."""
    assert bitmasks is not None
    return (bitmasks[:, None] >> np.array([dataset.class_names.index(name) for name in faults], "int64")) & 1 > 0
