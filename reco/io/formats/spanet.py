"""SPANet's special datasets: input masks, target masks, target weights and event classes."""

import dataclasses
import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from jetwright.arrays import ArrayDict
from reco.events.container import Events
from reco.io.formats.source import Source
from reco.physics.topology import Topology

# CSV, Parquet and ROOT files from `training.prepare` have underscores in place of slashes.
EVENT_CLASS_COLUMN = re.compile(r"classifications[/_]event[/_](.+)", re.IGNORECASE)
CLASS_PREFIX = "CLASSIFICATIONS/EVENT/"
NO_CLASS = -1
TARGET_WEIGHTS = "target_weights"  # key of `Events.auxiliary`: float64 [events, particles]


def is_class_column(column: str) -> bool:
    """Return whether `column` is one of SPANet's CLASSIFICATIONS, in which `NO_CLASS` marks an unlabelled event."""
    return column.lower().startswith("classifications/") or bool(EVENT_CLASS_COLUMN.fullmatch(column))


def find_class_columns(source: Source) -> dict[str, str]:
    """Return the numeric event-level class columns of `source`, keyed by their SPANet dataset names."""
    matches = filter(None, map(EVENT_CLASS_COLUMN.fullmatch, source.columns))
    return {CLASS_PREFIX + match[1]: match[0] for match in matches if source.is_numeric_column(match[0])}


def format_target_name(particle: str, dataset: str) -> str:
    return f"TARGETS/{particle}/{dataset}"


def find_target_columns(
    source: Source, topology: Topology, index_columns: Sequence[str], dataset: str
) -> dict[str, str]:
    """Return each particle's `dataset` column (MASK or WEIGHT), if any, keyed by its SPANet dataset name.

    It is in the group of the particle's `index_columns`, or is called `TARGETS_<particle>_<dataset>`.
    """
    candidates = [name for name in source.columns if name.upper().endswith(dataset) and name not in index_columns]
    columns = {}
    for particle in topology.particles if index_columns else ():
        group = posixpath.dirname(index_columns[topology.members[particle][0]]).lower()
        aliases = {f"targets_{particle}_{dataset}".lower()}
        if group.startswith("targets/") or posixpath.basename(group) == particle.lower():
            aliases.add(f"{group}/{dataset.lower()}")
        matches = [name for name in candidates if name.lower() in aliases]
        if len(matches) > 1:
            raise source.build_error(f"{' and '.join(matches)} are both the {dataset} of {particle}. Remove one.")
        if matches:
            columns[format_target_name(particle, dataset)] = matches[0]
    return columns


def apply_target_weights(events: Events, topology: Topology) -> Events:
    """Multiply each event's weight by the mean target weight of its matched particles.

    Without a matched particle, the factor is 0 if any target weight is 0, and otherwise the mean of all of them.
    """
    if TARGET_WEIGHTS not in events.auxiliary or events.truth is None:
        return events
    weights = events.auxiliary[TARGET_WEIGHTS]
    truth_by_particle = [events.truth[:, topology.members[particle]] for particle in topology.particles]
    is_matched = np.stack([(truth >= 0).all(axis=1) for truth in truth_by_particle], axis=1)
    has_match = is_matched.any(axis=1)
    is_averaged = (is_matched | ~has_match[:, None]) & np.isfinite(weights)
    # The mean is taken relative to one of the weights, so that equal weights are reproduced without rounding.
    reference = np.where(is_averaged.any(axis=1), weights[np.arange(len(events)), is_averaged.argmax(axis=1)], 1)
    deviations = np.where(is_averaged, weights - reference[:, None], 0)
    means = reference + deviations.sum(axis=1) / np.maximum(is_averaged.sum(axis=1), 1)
    factors = np.where(~has_match & (weights == 0).any(axis=1), 0, means)
    auxiliary = {role: values for role, values in events.auxiliary.items() if role != TARGET_WEIGHTS}
    return dataclasses.replace(events, weights=events.weights * factors, auxiliary=auxiliary)


def find_input_masks(shapes: Mapping[str, tuple[int, ...]]) -> dict[str, str]:
    """Return the MASK dataset of each group of inputs. A particle's target mask is an ordinary column instead."""
    masks = {posixpath.dirname(name): name for name in shapes if posixpath.basename(name).lower() == "mask"}
    return {group: name for group, name in masks.items() if len(shapes[name]) > 1 or not group or _is_input(group)}


def select_input_masks(
    names: Iterable[str], shapes: Mapping[str, tuple[int, ...]], masks: Mapping[str, str]
) -> dict[str, str]:
    """Return the mask that applies to each of `names`: per object, or per event for a global input."""
    return {
        name: mask
        for name in names
        if (mask := masks.get(posixpath.dirname(name)))
        and (len(shapes[name]) == 2 or (len(shapes[name]) == len(shapes[mask]) == 1 and _is_input(name)))
    }


def apply_input_masks(chunk: ArrayDict, masks: Mapping[str, str], mask_values: ArrayDict) -> ArrayDict:
    """Mask the absent objects of `chunk`, and set its absent per-event numbers to NaN."""
    is_absent = {mask: values == 0 for mask, values in mask_values.items()}
    chunk = dict(chunk)
    for name, mask in masks.items():
        if chunk[name].ndim == 2:
            chunk[name] = np.ma.masked_array(chunk[name], is_absent[mask])
        elif chunk[name].dtype.kind in "fiub" and is_absent[mask].any():
            chunk[name] = np.where(is_absent[mask], np.nan, chunk[name])
    return chunk


def _is_input(name: str) -> bool:
    return name.lower().startswith("inputs/")
