"""Convert events to HHRecoNN's table, which has one row for each assignment up to symmetry."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from jetwright.arrays import ArrayDict, take_rows
from jetwright.errors import InputError
from reco.assignment.spec import AssignmentSpec
from reco.events.container import Events, concatenate_tables, sort_by_pt
from reco.io.formats.spanet import TARGET_WEIGHTS, apply_target_weights
from reco.io.formats.writers import prepend_passthrough_columns
from reco.io.schema.column_map import ColumnMap
from reco.physics.candidates import Candidates, compute_candidate_jet_limit, compute_jet_variables
from reco.physics.kinematics import (
    compute_four_momentum,
    compute_invariant_mass,
    compute_sphericity,
    compute_transverse_moments,
)
from training.tasks.assignment.schema import DecaySchema
from training.workflows.preparation.event_table import build_passthrough_columns, is_weighted

log = logging.getLogger("jetwright")

MAX_ROW_COUNT = 200_000_000
CHUNK_ROW_COUNT = 100_000


def _build_event_names(identifiers: ArrayDict) -> np.ndarray:
    """Join each event's identifiers into a unique name. A duplicate gets its occurrence count as a suffix."""
    if len(identifiers) == 1 and len(set(identifiers["event"].tolist())) == len(identifiers["event"]):
        return identifiers["event"]
    occurrences: Counter[str] = Counter()
    names = []
    for row in zip(*(column.tolist() for column in identifiers.values()), strict=True):
        name = ":".join(map(str, row))
        occurrences[name] += 1
        names.append(name if occurrences[name] == 1 else f"{name}#{occurrences[name]}")
    return np.array(names, object)


class CandidateTableBuilder:
    def __init__(self, schema: DecaySchema, column_maps: list[ColumnMap], max_jets: int | None) -> None:
        self.topology = topology = schema.topology
        self.spec = AssignmentSpec(topology=topology, fields=schema.fields, selection=schema.selection)
        self.column_map = column_maps[0]
        self.is_weighted = is_weighted(column_maps)
        self.row_count = 0
        jet_limit = compute_candidate_jet_limit(topology)
        if max_jets is not None and not len(topology.products) <= max_jets <= jet_limit:
            raise InputError(f"--max-jets {max_jets}: {topology.name} accepts {len(topology.products)} to {jet_limit}.")
        self.max_jets = max_jets or jet_limit
        self.candidates = Candidates(topology, self.max_jets)

    def _count_candidates(self, events: Events) -> np.ndarray:
        return np.asarray(self.candidates.counts[np.minimum(events.count_jets(), self.max_jets)], "int64")

    def iter_named_events(self, read_chunks: Callable[[], Iterator[Events]]) -> Iterator[Events]:
        """Yield the events that have candidates, with the auxiliary column `name`. Calls `read_chunks` twice."""
        identifiers = []
        skipped_count = 0
        for events in read_chunks():
            counts = self._count_candidates(events)
            self.row_count += int(counts.sum())
            skipped_count += int((counts == 0).sum())
            if self.row_count > MAX_ROW_COUNT:
                raise self.column_map.source.build_error(
                    f"would produce over {MAX_ROW_COUNT:,} rows. Lower --max-jets or --max-events."
                )
            identifiers.append(take_rows(events.identifiers, counts > 0))
        if skipped_count:
            log.warning("%s events have too few jets for any assignment, and are skipped.", f"{skipped_count:,}")
        names = _build_event_names(concatenate_tables(identifiers)) if "event" in identifiers[0] else None
        start = 0
        for events in read_chunks():
            self.is_weighted |= TARGET_WEIGHTS in events.auxiliary
            events = apply_target_weights(events[self._count_candidates(events) > 0], self.topology)
            indices = np.arange(start, start + len(events))
            start += len(events)
            yield dataclasses.replace(events, auxiliary={"name": indices if names is None else names[indices]})

    def iter_tables(self, chunks: Iterator[Events], per_gev: float) -> Iterator[ArrayDict]:
        """Yield the rows of `chunks`, from `iter_named_events`, in tables of about CHUNK_ROW_COUNT rows."""
        for events in chunks:
            table_indices = np.cumsum(self._count_candidates(events)) // CHUNK_ROW_COUNT
            for indices in np.split(np.arange(len(events)), np.flatnonzero(np.diff(table_indices)) + 1):
                yield self._build_rows(events[indices], per_gev)

    def _build_rows(self, events: Events, per_gev: float) -> ArrayDict:
        topology = self.topology
        jets, jet_order = sort_by_pt(events.inputs["jets"])
        inputs = {"jets": jets} | {
            name: np.pad(sort_by_pt(events.inputs[name])[0], [(0, 0), (0, count), (0, 0)])[:, :count]
            for name, count in topology.context.items()
        }
        counts = self._count_candidates(events)
        event_indices = np.repeat(np.arange(len(events)), counts)  # [rows]
        candidate_indices = np.arange(len(event_indices)) - (np.cumsum(counts) - counts)[event_indices]
        assignments = self.candidates.table[candidate_indices]  # [rows, products], into the sorted jets
        variables = compute_jet_variables(np, self.spec.preprocess_inputs(np, inputs), self.spec.fields, per_gev)
        table = {
            f"{product}_{name}": values[event_indices, jet_indices, 0].astype("float32")
            for product, jet_indices in zip(topology.products, assignments.T, strict=True)
            for name, values in variables.items()
        }
        pt, eta, phi, mass = np.split(jets[..., :4].astype("float64"), 4, axis=-1)
        moments = compute_transverse_moments(np, pt, phi)[event_indices[:, None], assignments].sum(axis=1)
        table["sphericity"] = compute_sphericity(np, moments)[:, 0].astype("float32")
        momenta = compute_four_momentum(np, pt, eta, phi, mass) / per_gev
        for name, members in topology.composites.items():
            total = momenta[event_indices[:, None], assignments[:, members]].sum(axis=1)
            table[f"{name}_mass"] = compute_invariant_mass(np, total)[:, 0].astype("float32")
        indices = jet_order[event_indices[:, None], assignments].astype("int32")  # into the input's jets
        table |= {f"{product}_jet_index": column for product, column in zip(topology.products, indices.T, strict=True)}
        if self.is_weighted:
            table["weight"] = events.weights[event_indices]
        if events.truth is not None:
            table["target"] = (np.sort(indices) == np.sort(events.truth)[event_indices]).all(axis=1).astype("int32")
        table["event_ID"] = events.auxiliary["name"][event_indices]
        table["njets"] = events.count_jets()[event_indices].astype("int32")
        passthrough = take_rows(build_passthrough_columns(events, self.column_map), event_indices)
        return prepend_passthrough_columns(table, passthrough)
