"""The variables that an output is attributed to, and their positions in a model's inputs."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from jetwright.arrays import ArrayDict, count_rows
from reco.physics.naming import to_singular

REGIONS_PER_SIDE = 4  # of an image


def is_present_object(objects: np.ndarray) -> np.ndarray:
    """Return False for padding in `objects` [..., objects, fields]: one value, such as 0 or -999, in every field."""
    padding_value = objects[..., :1] if objects.shape[-1] > 1 else 0
    return np.asarray(((objects != padding_value) & ~np.isnan(objects)).any(axis=-1))


@dataclass(frozen=True)
class VariableMap:
    """For each input, `variable_indices` [layers, ...] contains the index into `names` of each value's variable.

    An image of several channels has two layers, since a pixel belongs to a region and to a channel. An input without
    variables, such as `fold`, is held constant.
    """

    names: list[str]
    variable_indices: ArrayDict

    @classmethod
    def from_inputs(cls, inputs: ArrayDict, columns: dict[str, Sequence[str]], by_object: bool = False) -> Self:
        """The variables are a table's columns, a collection's fields or objects, or an image's regions and channels.

        `columns` names the last axis of each input that is explained; for an image it is empty.
        """
        names: list[str] = []
        variable_indices = {}
        for name, column_names in columns.items():
            shape = inputs[name].shape[1:]
            if len(shape) == 3:
                prefix = f"{name}: " if len(columns) > 1 else ""
                suffixes, indices = _build_image_variables(shape)
            elif len(shape) == 2 and by_object:
                prefix = f"{to_singular(name)} "
                suffixes = list(map(str, range(shape[0])))
                indices = np.indices(shape)[:1]
            else:
                prefix = f"{to_singular(name)}_" if len(shape) == 2 else ""
                suffixes = list(column_names)
                indices = np.indices(shape)[-1:]
            variable_indices[name] = indices + len(names)
            names += [prefix + suffix for suffix in suffixes]
        return cls(names, variable_indices)

    def __len__(self) -> int:
        return len(self.names)

    def sum_by_variable(self, values: ArrayDict) -> np.ndarray:
        """Return [events, variables]. To conserve the sum, a pixel counts half each in its region and channel."""
        totals = np.zeros((count_rows(values), len(self)))
        for name, layers in self.variable_indices.items():
            for total, row in zip(totals, values[name], strict=True):
                total += sum(np.bincount(layer.ravel(), row.ravel(), len(self)) for layer in layers) / len(layers)
        return totals

    def compute_display_values(self, inputs: ArrayDict, by_object: bool = False) -> np.ndarray:
        """Return [events, variables]: the mean of a variable's finite, unpadded values, or an object's first field."""
        masks = {name: np.isfinite(inputs[name]) for name in self.variable_indices}
        for name, mask in masks.items():
            if mask.ndim == 3:
                mask &= is_present_object(inputs[name])[..., None]
                mask[..., 1:] &= not by_object
        totals = self.sum_by_variable({name: np.where(mask, inputs[name], 0) for name, mask in masks.items()})
        with np.errstate(invalid="ignore"):
            return np.asarray(totals / self.sum_by_variable(masks))

    def count_values(self) -> int:
        """Return the number of input values in one event."""
        return sum(layers[0].size for layers in self.variable_indices.values())


def _build_image_variables(shape: tuple[int, ...]) -> tuple[list[str], np.ndarray]:
    strips = [np.array_split(np.arange(size), min(REGIONS_PER_SIDE, size)) for size in shape[:2]]
    names = [f"rows {y[0]}-{y[-1]}, columns {x[0]}-{x[-1]}" for y, x in itertools.product(*strips)]
    row, column = (np.repeat(np.arange(len(axis)), list(map(len, axis))) for axis in strips)
    regions = np.broadcast_to((row[:, None] * len(strips[1]) + column)[..., None], shape)
    if shape[2] == 1:
        return names, regions[None]
    channel_names = [f"channel {index}" for index in range(shape[2])]
    return names + channel_names, np.stack([regions, len(names) + np.indices(shape)[2]])
