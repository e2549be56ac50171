"""The inputs on which an exported graph is compared with Keras."""

import numpy as np

from jetwright.arrays import ArrayDict, take_rows
from reco.events.container import Events, sort_by_pt
from reco.physics.kinematics import KINEMATIC_FIELDS
from reco.spec import InputSpec

PADDING_VALUES = np.array([0, -9, -99, -999, 1e11, np.nan, np.inf, -np.inf], "float32")


def build_parity_inputs(events: Events, spec: InputSpec, batch_size: int, min_jets: int = 1) -> list[ArrayDict]:
    """Return a batch of real events, single events, and every edge case of the graph's contract."""
    graph_spec = spec.graph_spec
    batches = [events[:batch_size].inputs, events[:1].inputs]
    rng = np.random.default_rng(0)
    small_batch = events[: min(batch_size, len(PADDING_VALUES))].inputs
    for name in small_batch.keys() - graph_spec.fields.keys():
        batches.append(small_batch | {name: insert_special_values(small_batch[name], rng)})
    if graph_spec.fields:
        batches += _build_collection_cases(events, graph_spec, min_jets, rng)
    if graph_spec is not spec:  # the graph has a selection, and the reader has removed every object that fails it
        batches.append(add_perturbed_objects(batches[0], graph_spec))
    return batches


def insert_special_values(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Replace some of each event's values by one of `PADDING_VALUES`."""
    special_values = np.resize(PADDING_VALUES, len(values)).reshape(-1, *[1] * (values.ndim - 1))
    return np.where(rng.random(values.shape) < 0.3, special_values, values)


def _build_collection_cases(
    events: Events, spec: InputSpec, min_jets: int, rng: np.random.Generator
) -> list[ArrayDict]:
    counts = events.count_jets()
    batches = [events[row : row + 1].inputs for row in np.unique(counts, return_index=True)[1]]
    base = events[np.argsort(counts < min_jets, kind="stable")[: len(PADDING_VALUES)]].inputs
    jets = base["jets"]
    padding = np.broadcast_to(PADDING_VALUES[:, None], (len(jets), len(PADDING_VALUES), jets.shape[2]))
    tied, incomplete, massless, impossible = (jets.copy() for _ in range(4))
    tied[:, :3, 0] = tied[:, :1, 0]
    incomplete[:, 0, 1] = np.nan
    massless[..., 3] = -1e-5
    impossible[:, 0, 1:] = 3e38
    oversized = np.repeat(jets[:, :min_jets], spec.max_jets // min_jets + 1, axis=1)
    oversized = oversized * rng.uniform(0.5, 1, oversized.shape).astype("float32")
    shuffled = rng.permutation(np.concatenate([jets, padding], axis=1), axis=1)
    cases = [shuffled, tied, incomplete, massless, impossible[:1], oversized, jets[:, : min_jets - 1], jets[:, :0]]
    batches += [take_rows(base, slice(len(case))) | {"jets": case} for case in cases]
    return batches + [base | {name: base[name][:, :0]} for name in list(spec.fields)[1:]]


def add_perturbed_objects(batch: ArrayDict, spec: InputSpec) -> ArrayDict:
    """Prepend a perturbed copy of each collection of `batch`, so that some objects fail the graph's selection.

    The copies' values are scaled at random, and some of their extra fields (flags, identification) are set to 0.
    For overlap removal, one jet is added in the direction of the hardest object of each other collection.
    """
    rng = np.random.default_rng(0)
    added = {}
    for name, fields in spec.fields.items():
        factors = rng.uniform(0.2, 1.8, batch[name].shape).astype("float32")
        factors[(rng.random(factors.shape) < 0.3) & ~np.isin(fields, KINEMATIC_FIELDS)] = 0
        added[name] = batch[name] * factors
    for name, fields in spec.fields.items():
        if name != "jets" and "eta" in fields:
            overlapping_jet = sort_by_pt(batch["jets"])[0][:, :1].copy()
            overlapping_jet[..., 0] *= rng.uniform(1.1, 1.5)
            overlapping_jet[..., 1:3] = sort_by_pt(batch[name])[0][:, :1, 1:3] + rng.uniform(0.03, 0.06)
            added["jets"] = np.concatenate([added["jets"], overlapping_jet], axis=1)
    return batch | {name: np.concatenate([objects, batch[name]], axis=1) for name, objects in added.items()}
