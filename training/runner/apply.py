"""`-f 0`: applies a finished run. Never imports TensorFlow."""

import dataclasses
import logging
import tempfile
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

import numpy as np

from jetwright.arrays import ArrayDict
from jetwright.errors import InputError
from jetwright.outputs import stage_outputs
from reco.events.container import concatenate_tables
from reco.io.formats.writers import prepend_passthrough_columns, write_chunks
from reco.io.reading.dataset import Dataset
from reco.io.schema.column_map import ColumnMap, validate_matching_columns, warn_default_weights
from training.data.spill import SpilledTable, iter_promoted_tables, merge_small_tables
from training.data.training_events import IN_TRAINING_COLUMN
from training.options.groups import ApplyOptions, PathLike
from training.parallel.executor import map_jobs, prefetch
from training.runner.evaluation import EvaluationAccumulator
from training.runner.inference import predict_events
from training.runner.input_checks import add_mismatch_check, find_training_events
from training.runner.prediction_paths import TREE_NAME, resolve_prediction_files
from training.runner.protocols import Predictor
from training.runner.run_directory import Run

log = logging.getLogger("jetwright")


def run_apply(
    run: Run, predictor: Predictor, dataset: Dataset, predictions: PathLike | bool, options: ApplyOptions
) -> ArrayDict:
    """Write to the path `predictions`, or to the default one if it is True. Return the rows if `options.collect`."""
    files = resolve_prediction_files(dataset.sources, predictions, any(item.has_truth for item in dataset.column_maps))
    if options.collect or files.merged:
        validate_matching_columns(dataset.column_maps)
    # Weights enter only the metrics, which need truth and a report.
    column_maps = [item if files.report and item.has_truth else item.remove_weight() for item in dataset.column_maps]
    warn_default_weights([item for item in column_maps if files.report and item.has_truth])
    dataset = dataclasses.replace(dataset, column_maps=column_maps)
    accumulator = EvaluationAccumulator(predictor.max_evaluation_events)
    tables: list[SpilledTable[str]] = []
    row_count = 0
    summary = None

    def build_job(index: int) -> _SourceJob:
        output_set = files.per_source[index] if files.per_source else None
        return _SourceJob(
            run,
            type(predictor)(predictor.interface),  # without additional samples, which only the report needs
            dataset.select_source(index),
            options,
            column_maps[index if output_set and not options.collect else 0],
            EvaluationAccumulator(accumulator.max_events, accumulator.subsample_level),
            bool(files.report) and column_maps[index].has_truth,
            output_set.get_staging_path(output_set.path) if output_set else None,
            files.merged.scratch_directory if files.merged else None,
        )

    with stage_outputs(files.list_sets()):
        for source_tables, source_row_count, source_accumulator in map_jobs(
            map(build_job, range(len(column_maps))), len(column_maps)
        ):
            tables += source_tables
            row_count += source_row_count
            accumulator.merge(source_accumulator)
        tables = [table for table in tables if table.row_count] or tables[:1]
        if files.merged:
            _write_predictions(files.merged.get_staging_path(files.merged.path), tables)
        if (report := files.report) and accumulator.chunks:
            paths = map(report.get_staging_path, (report.metrics_path, report.report_path))
            summary = accumulator.write_results(
                predictor, dataset, {predictor.network: run.model} | run.baselines, *paths
            )
    if files.merged or files.per_source:
        destination = (
            files.merged.path if files.merged else f"{len(column_maps)} file(s), such as {files.per_source[0].path}"
        )
        log.info("Wrote %s rows to %s.", f"{row_count:,}", destination)
    if accumulator.training_event_count:
        log.warning(
            "%s of these %s were used in training, so their predictions are biased. "
            "The column %s marks them, and the metrics exclude them.",
            f"{accumulator.training_event_count:,}",
            predictor.row_name,
            IN_TRAINING_COLUMN,
        )
    if report and summary:
        log.info("%s", summary)
        log.info("Wrote the metrics and %s.", report.report_path)
    return concatenate_tables([table.read() for table in tables]) if options.collect else {}


def _write_predictions(path: Path, tables: list[SpilledTable[str]]) -> None:
    write_chunks(path, merge_small_tables(iter_promoted_tables(tables)), tree=TREE_NAME)


@dataclasses.dataclass(frozen=True)
class _SourceJob:
    """Predicts the events of one source, here or on a worker."""

    run: Run
    predictor: Predictor
    dataset: Dataset
    options: ApplyOptions
    naming_map: ColumnMap  # whose identifier and spectator names head the output's columns
    accumulator: EvaluationAccumulator
    is_evaluated: bool
    output_path: Path | None  # if the source has a separate output
    spill_directory: Path | None  # otherwise, for rows that are not returned in memory

    def __call__(self) -> tuple[list[SpilledTable[str]], int, EvaluationAccumulator]:
        """Return the tables that the caller still needs, the source's row count, and its evaluation results."""
        path = self.output_path
        with tempfile.TemporaryDirectory(dir=path.parent) if path else nullcontext(self.spill_directory) as directory:
            spill_directory = Path(directory) if directory and not self.options.collect else None
            tables = [SpilledTable(table, spill_directory) for table in self._iter_tables()]
            if path:
                _write_predictions(path, tables)
        return (
            tables if self.options.collect or not path else [],
            sum(table.row_count for table in tables),
            self.accumulator,
        )

    def _iter_tables(self) -> Iterator[ArrayDict]:
        predictor = self.predictor
        column_map = self.dataset.column_maps[0]
        grouped_chunks = []
        is_empty = True
        for events in prefetch(iter(add_mismatch_check(self.dataset, self.run, self.options.allow_mismatch))):
            is_empty = False
            in_training = find_training_events(column_map.source, self.run, events)
            outputs = predict_events(predictor, self.run.model, events)
            if self.is_evaluated:
                self.accumulator.add_events(predictor, events, ~in_training, outputs, self.run.baselines)
            self.accumulator.training_event_count += int(in_training.sum())
            varied_outputs = {
                name: predict_events(predictor, self.run.model, dataclasses.replace(events, inputs=read_inputs()))
                for name, read_inputs in events.variations.items()
            }
            columns = self._build_columns(outputs, varied_outputs, in_training)
            passthrough = self.naming_map.name_identifiers(events.identifiers) | self.naming_map.name_spectators(events)
            if group_keys := predictor.get_group_keys(events):
                grouped_chunks.append((columns, group_keys, passthrough))
            else:
                yield prepend_passthrough_columns(columns, passthrough)
        if is_empty:
            outputs = self.run.model.allocate_outputs(0)
            empty = np.zeros(0, "int64")
            passthrough = self.naming_map.name_identifiers(dict.fromkeys(column_map.identifiers, empty))
            passthrough |= dict.fromkeys(self.naming_map.spectators, empty)
            grouped_chunks.append(
                (self._build_columns(outputs, dict.fromkeys(column_map.variations, outputs), empty), {}, passthrough)
            )
        if grouped_chunks:
            columns, group_keys, passthrough = map(concatenate_tables, zip(*grouped_chunks, strict=True))
            columns |= predictor.build_group_columns(columns, group_keys)
            columns[IN_TRAINING_COLUMN] = columns.pop(IN_TRAINING_COLUMN)  # stays last
            yield prepend_passthrough_columns(columns, passthrough)

    def _build_columns(
        self, outputs: ArrayDict, varied_outputs: dict[str, ArrayDict], in_training: np.ndarray
    ) -> ArrayDict:
        columns = self.predictor.build_columns(outputs)
        for variation, varied in varied_outputs.items():
            for name, values in self.predictor.build_columns(varied).items():
                if columns.setdefault(f"{name}_{variation}", values) is not values:
                    raise InputError(
                        f"--variations: {variation} would create a second column {name}_{variation}. Rename it."
                    )
        return columns | {IN_TRAINING_COLUMN: in_training.astype("int32")}
