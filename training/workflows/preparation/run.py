"""Selects and truth-matches events, spills them to disk, and writes them as events or as candidates."""

import dataclasses
import functools
import itertools
import logging
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from jetwright.outputs import stage_outputs
from reco.events.container import Events, trim_padding
from reco.events.cropping import OutlierCropper
from reco.io.formats.source import Source
from reco.io.formats.suffixes import get_file_format
from reco.io.formats.writers import write_chunks
from reco.io.reading.dataset import Dataset
from reco.io.reading.event_cut import EventCut
from reco.io.schema.column_map import ColumnMap, validate_matching_columns
from reco.physics.kinematics import PER_GEV
from training.data.spill import SpilledTable, build_template, iter_promoted_tables, merge_small_tables
from training.parallel.executor import map_jobs, prefetch
from training.report.page import write_report
from training.tasks.assignment.schema import DecaySchema, resolve_decay
from training.tasks.common.selection_file import store_selection
from training.workflows.preparation.candidate_table import CandidateTableBuilder
from training.workflows.preparation.event_table import build_event_table
from training.workflows.preparation.options import PrepareOptions
from training.workflows.preparation.outputs import CANDIDATE_TREE, EVENT_TREE, PreparedSet
from training.workflows.preparation.report import build_matching_sections

log = logging.getLogger("jetwright")

MAX_PLOTTED_EVENTS = 200_000

type SpilledChunks = list[SpilledTable[tuple[str, str]]]


def run_preparation(sources: list[Source], output: Path, options: PrepareOptions) -> list[Path]:
    outputs = PreparedSet(output, options.split, sources)
    paths = outputs.table_paths
    schema, _, column_maps = resolve_decay(
        [(None, source) for source in sources], options.load_variables(), options, need_truth=False
    )
    topology = schema.topology
    validate_matching_columns(column_maps)
    builder = CandidateTableBuilder(schema, column_maps, options.max_jets) if options.permutations else None
    dataset = Dataset.open(column_maps, options.units, cut=EventCut(*options.cut) if options.cut else None)
    per_gev = PER_GEV[dataset.units]
    max_events = options.max_events or sys.maxsize
    with stage_outputs([outputs]):
        chunks = _spill_dataset(dataset, outputs.scratch_directory, max_events)
        event_count = selected_count = min(_count_events(chunks), max_events)
        sample = _validate_and_subsample(schema, dataset, chunks, selected_count)
        if builder:
            named_events = builder.iter_named_events(functools.partial(_iter_events, chunks, 0, selected_count))
            chunks = [SpilledTable(events.to_arrays(), outputs.scratch_directory) for events in named_events]
            event_count = _count_events(chunks)
        if event_count < len(paths):
            raise sources[0].build_error(
                f"{event_count} events are selected, too few to fill {len(paths)} file(s). Check the input and --cut."
            )
        file_size, remainder = divmod(event_count, len(paths))
        bounds = [index * file_size + min(index, remainder) for index in range(len(paths) + 1)]
        for path, (start, stop) in zip(map(outputs.get_staging_path, paths), itertools.pairwise(bounds), strict=True):
            if builder:
                tables = builder.iter_tables(_iter_events(chunks, start, stop), per_gev)
                write_chunks(path, merge_small_tables(tables), tree=CANDIDATE_TREE)
            else:
                _write_events(path, chunks, start, stop, column_maps)
                store_selection(path, schema.selection)
        summary = None
        if sample.truth is not None and (sample.truth >= 0).any():
            summary = f"{sample.is_complete.mean():.1%} of the selected events are complete."
            lead = [summary, f"From {len(sample):,} of the {selected_count:,} selected events."]
            sections = build_matching_sections(topology, sample, per_gev, column_maps[0].match_radius)
            report_path = outputs.get_staging_path(outputs.report_path)
            write_report(report_path, f"Truth matching: {topology.name}", lead, sources, sections)
    listing = ", ".join(map(str, paths if len(paths) <= 3 else [*paths[:3], "…"]))
    log.info(
        "Wrote %s events%s to %s.", f"{event_count:,}", f" in {builder.row_count:,} rows" if builder else "", listing
    )
    if summary:
        log.info("%s Control plots: %s.", summary, outputs.report_path)
    else:
        log.warning("The input has no truth for %s, so the output can be used with -f 0 only.", topology.name)
    return paths


def _count_events(chunks: SpilledChunks) -> int:
    return sum(chunk.row_count for chunk in chunks)


def _iter_events(chunks: SpilledChunks, start: int, stop: int) -> Iterator[Events]:
    return map(Events.from_arrays, iter_promoted_tables(chunks, start, stop))


def _spill_dataset(dataset: Dataset, directory: Path, max_events: int) -> SpilledChunks:
    """Spill one source in each job, until there are at least `max_events` events."""
    indices = range(len(dataset.sources))
    jobs = (functools.partial(_spill_source, dataset.select_source(index), directory, max_events) for index in indices)
    chunks: SpilledChunks = []
    for source_chunks in map_jobs(jobs, len(indices)):
        chunks += source_chunks
        if _count_events(chunks) >= max_events:
            break
    if not chunks:
        raise dataset.sources[0].build_error("no events. Pass a file with events.")
    return chunks


def _spill_source(dataset: Dataset, directory: Path, max_events: int) -> SpilledChunks:
    chunks: SpilledChunks = []
    for events in prefetch(iter(dataset)):
        inputs = {name: trim_padding(values) for name, values in events.inputs.items()}
        chunks.append(SpilledTable(dataclasses.replace(events, inputs=inputs).to_arrays(), directory))
        if _count_events(chunks) >= max_events:
            break
    return chunks


def _validate_and_subsample(schema: DecaySchema, dataset: Dataset, chunks: SpilledChunks, event_count: int) -> Events:
    """Check that the first `event_count` events have jets and matches, and return an evenly spaced subsample."""
    source = dataset.sources[0]
    if not event_count:
        raise source.build_error("0 events are selected, too few to fill a file. Check the input and --cut.")
    sample = []
    has_match = False
    has_jet = False
    cropper = OutlierCropper({})
    stride = event_count // MAX_PLOTTED_EVENTS + 1
    offset = 0
    for events in _iter_events(chunks, 0, event_count):
        sample += cropper.update_and_partition(events[np.arange(offset, len(events), stride)])
        offset = (offset - len(events)) % stride
        has_match |= events.truth is None or bool((events.truth >= 0).any())
        has_jet |= bool(events.count_jets().any())
    if schema.selection and not has_jet:
        raise source.build_error(f"the selection leaves no jet. Loosen it; the cuts are in {dataset.units}.")
    # Samples of other processes also have a generator record, in which nothing matches.
    if not has_match and not dataset.column_maps[0].generator:
        raise source.build_error(
            f"no product of {schema.topology.name} is matched to a jet in any event. Check -t and the truth."
        )
    return cropper.concatenate(sample)


def _write_events(path: Path, chunks: SpilledChunks, start: int, stop: int, column_maps: list[ColumnMap]) -> None:
    file_format = get_file_format(path)
    # The template declares the widest event's columns. ROOT's branches are jagged, and need none.
    template = [] if file_format == "ROOT" else [build_template(chunks)]
    tables = iter_promoted_tables(chunks, start, stop)
    if file_format in ("CSV", "Parquet"):  # each write has a cost for every numbered column
        tables = merge_small_tables(tables)
    event_chunks = map(Events.from_arrays, itertools.chain(template, tables))
    write_chunks(
        path, (build_event_table(events, column_maps, file_format) for events in event_chunks), tree=EVENT_TREE
    )
