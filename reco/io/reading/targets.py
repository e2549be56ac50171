"""Reading a chunk's truth: classes, jet indices, parton labels, quarks or the generator record."""

from collections import Counter

import numpy as np

from jetwright.arrays import ArrayDict, count_rows
from reco.io.formats.spanet import CLASS_PREFIX, NO_CLASS, TARGET_WEIGHTS, format_target_name, is_class_column
from reco.io.reading.chunk import REMAP_HINT, ColumnChunk, fill_with_nan
from reco.io.schema.column_map import GENERATOR_FIELDS, ColumnMap, Columns
from reco.io.schema.labels import normalise_label
from reco.physics import matching
from reco.physics.decay_walk import find_products
from reco.physics.kinematics import is_object
from reco.physics.topology import Topology

GENERATOR_BATCH_SIZE = 5000  # events; each has hundreds of generator particles


def read_classes(chunk: ColumnChunk, column_map: ColumnMap, row_count: int) -> np.ndarray:
    """Return each row's index in `column_map.classes`, or `NO_CLASS` for an unlabelled event of a SPANet file."""
    classes = column_map.classes
    if (column := column_map.class_column) is None:
        return np.full(row_count, classes.encode_label(column_map.class_name), classes.dtype)
    raw = chunk.read_raw(column)
    labels, first_rows, label_indices = np.unique(raw.astype(str) if raw.dtype == object else raw, True, True)
    codes = np.full(len(labels), NO_CLASS, classes.dtype)
    # A stored model may have a class called -1.
    is_optional = classes.allows_unlabelled and str(NO_CLASS) not in classes.names and is_class_column(column)
    for index in np.argsort(first_rows):
        label = labels[index].item()
        try:
            if not (is_optional and normalise_label(label) == str(NO_CLASS)):
                codes[index] = classes.encode_label(label)
        except ValueError as error:
            raise chunk.source.build_error(f"{column} {error}.", chunk.first_row + int(first_rows[index])) from None
    return codes[label_indices]


def read_assignment(
    chunk: ColumnChunk, column_map: ColumnMap, jets: np.ndarray, is_selected: np.ndarray, warning_counts: Counter[str]
) -> tuple[np.ndarray, ArrayDict]:
    """Return each product's index in the raw `jets` or -1, and auxiliary arrays: target weights and match quality.

    `is_selected` [events, jets] marks the jets that are not padding and pass the object selection.
    """
    topology = column_map.topology
    assert topology
    product_count = len(topology.products)
    absent = sorted(column_map.optional_roles - set(column_map.auxiliary))  # roles that only other sources have
    auxiliary = {role: np.full(len(jets), NO_CLASS, "float32") for role in absent if role.startswith(CLASS_PREFIX)}
    masks = _read_target_values(chunk, column_map, topology, "MASK")
    weights = _read_target_values(chunk, column_map, topology, "WEIGHT")
    if weights is not None:
        auxiliary[TARGET_WEIGHTS] = weights
    if column_map.quarks or column_map.generator:
        if column_map.quarks:
            quarks = _read_quarks(chunk, column_map.quarks, product_count)
        else:
            quarks = _read_decay_products(chunk, column_map.generator, topology)
        jets = np.where(is_selected[..., None], jets, np.float32(0))
        with np.errstate(all="ignore"):
            truth = matching.match_quarks(jets, quarks, column_map.match_radius)
            return truth, auxiliary | matching.compute_match_quality(jets, quarks, truth)
    truth = np.full((len(jets), product_count), -1)  # background has only a class
    if column_map.parton_labels:
        truth = _read_parton_labels(chunk, column_map.parton_labels, jets.shape[1], product_count)
    elif columns := column_map.truth_indices:
        for index, particle in enumerate(topology.particles):
            is_target = np.ones(len(jets), bool) if masks is None else np.nan_to_num(masks[:, index]) != 0
            if weights is not None:
                is_target &= weights[:, index] != 0
            members = topology.members[particle]
            for product in members:
                truth[:, product] = _read_jet_indices(chunk, columns[product], jets, is_selected, is_target)
            if weights is not None and (column := column_map.auxiliary.get(format_target_name(particle, "WEIGHT"))):
                is_invalid = (truth[:, members] >= 0).all(axis=1) & ~np.isfinite(weights[:, index])
                chunk.reject_rows(is_invalid, f"{column} is empty or not finite for a matched particle. Correct it.")
    distinct = matching.unmatch_merged_products(truth)
    warning_counts["products share their jet with another, and count as unmatched"] += int((distinct != truth).sum())
    return np.where(np.take_along_axis(is_selected, np.maximum(distinct, 0), axis=1), distinct, -1), auxiliary


def _read_target_values(chunk: ColumnChunk, column_map: ColumnMap, topology: Topology, name: str) -> np.ndarray | None:
    """Return SPANet's dataset `name` (MASK or WEIGHT) as [events, particles], default 1; None if no source has it."""
    roles = [format_target_name(particle, name) for particle in topology.particles]
    if column_map.optional_roles.isdisjoint(roles):
        return None
    default = np.ones(count_rows(chunk.arrays))
    columns = map(column_map.auxiliary.get, roles)
    return np.stack([chunk.read_per_event(column) if column else default for column in columns], axis=1)


def _read_jet_indices(
    chunk: ColumnChunk, column: str, jets: np.ndarray, is_selected: np.ndarray, is_target: np.ndarray
) -> np.ndarray:
    indices = np.where(is_target, np.nan_to_num(chunk.read_per_event(column), nan=-1), -1)
    clipped = np.clip(indices, 0, jets.shape[1] - 1).astype(int)
    is_invalid = (indices >= 0) & ((indices != clipped) | ~is_selected[np.arange(len(indices)), clipped])
    # The index of a jet that fails the selection, or that has a missing value, is valid.
    unselected = jets[is_invalid, clipped[is_invalid]]
    is_finite = np.isfinite(unselected)
    is_incomplete = is_finite.any(axis=1) & ~is_finite.all(axis=1) & (unselected[:, 0] != 0)
    is_invalid[is_invalid] = (indices != clipped)[is_invalid] | ~(is_object(np, unselected)[:, 0] | is_incomplete)
    if is_invalid.any():
        message = f"{column} is {indices[is_invalid][0]:g}, but there is no such jet."
        chunk.reject_rows(is_invalid, f"{message} Jet indices start at 0; -1 means unmatched.")
    return np.where(indices >= 0, clipped, -1)


def _read_parton_labels(chunk: ColumnChunk, columns: list[str], jet_count: int, product_count: int) -> np.ndarray:
    labels = np.nan_to_num(fill_with_nan(chunk.read_per_object(columns)))
    if max(labels.shape[1], 1) != jet_count:
        raise chunk.source.build_error(f"{columns[0]} does not have one label per jet. {REMAP_HINT}")
    message = f"{columns[0]} must be 0, or 1 to {product_count} for the topology's products. Check -t."
    chunk.reject_rows((labels > product_count) | (labels != np.round(labels)), message)
    return matching.convert_parton_labels(np.pad(labels, [(0, 0), (0, 1)]), product_count)


def _read_decay_products(chunk: ColumnChunk, columns: Columns, topology: Topology) -> np.ndarray:
    """Return pt, eta and phi [events, products, 3] from the generator record, with NaN for an absent product."""
    products = []
    for batch in chunk.iter_batches(GENERATOR_BATCH_SIZE, [name for names in columns.values() for name in names]):
        record = np.nan_to_num(batch.read_objects(columns, GENERATOR_FIELDS))
        pdg_ids, mothers = (record[..., index].astype("int32") for index in (4, 5))
        indices = find_products(topology, pdg_ids, mothers, record[..., 3])[..., None]
        products.append(np.where(indices >= 0, np.take_along_axis(record[..., :3], indices, axis=1), np.float32("nan")))
    return np.concatenate(products)


def _read_quarks(chunk: ColumnChunk, columns: Columns, product_count: int) -> np.ndarray:
    quarks = chunk.read_objects(columns, ["pt", "eta", "phi"])
    counts = np.isfinite(quarks).any(axis=2).sum(axis=1)
    if len(next(iter(columns.values()))) > 1:  # numbered columns identify a missing quark; a list does not
        counts[:] = quarks.shape[1]
    is_invalid = (counts != product_count) & (counts != 0)
    message = f"{counts[is_invalid][:1].sum()} generator quarks, but the topology has {product_count} products. "
    chunk.reject_rows(is_invalid, message + 'Check -t, or ignore them with -j {"quarks": {"pt": null}}.')
    return np.pad(quarks, [(0, 0), (0, product_count), (0, 0)])[:, :product_count]
