"""Where `-f 0` writes: one file, or one for each input."""

import os
from pathlib import Path
from typing import NamedTuple

from jetwright.errors import InputError
from jetwright.outputs import OutputSet
from jetwright.provenance import read_provenance
from reco.io.formats.source import Source
from reco.io.formats.suffixes import FORMATS
from reco.io.formats.writers import hash_sources, read_written_columns, validate_output_paths
from training.report.page import is_report

NAME_PLACEHOLDER = "{name}"
DIRECTORY_PLACEHOLDER = "{folder}"
TREE_NAME = "predictions"


class PredictionSet(OutputSet):
    """The predictions for `sources` at `path`, with their metrics and report."""

    def __init__(self, path: Path, sources: list[Source], input_paths: set[Path], *, has_table: bool = True) -> None:
        super().__init__(path, "-f 0", hash_sources(sources))
        self.input_paths = input_paths
        self.has_table = has_table
        self.has_report = False
        self.metrics_path = path.with_suffix(".metrics.json")
        self.report_path = path.with_suffix(".report.html")

    def list_tables(self) -> list[Path]:
        tables = [self.path] if self.has_table else []
        if self.get_staging_path(self.metrics_path).exists() and not self.is_unchanged(self.metrics_path):
            # x.csv and x.root share x.metrics.json, so new metrics supersede the predictions in other formats.
            paths = (self.path.with_suffix(suffix) for suffix in FORMATS)
            tables += [path for path in paths if path not in tables and self._shares_metrics(path)]
        return tables

    def _shares_metrics(self, path: Path) -> bool:
        has_evidence = read_provenance(path) is not None or self.metrics_path.exists()
        return has_evidence and path.resolve() not in self.input_paths and self.is_output(path)

    def list_sidecars(self) -> list[Path]:
        return [path for path in (self.metrics_path, self.report_path) if self.has_report or self.is_output(path)]

    def has_output_format(self, path: Path) -> bool:
        if path == self.metrics_path:
            return b'"fitted_events_left_out"' in path.read_bytes()
        if path == self.report_path:
            return is_report(path)
        columns = read_written_columns(path, [TREE_NAME])
        return any(name in ("probability", "score") or name.startswith("score_") for name in columns)


class PredictionFiles(NamedTuple):
    merged: PredictionSet | None  # for all the rows
    per_source: list[PredictionSet]  # or else one for each source
    report: PredictionSet | None  # the set that includes the metrics and the report

    def list_sets(self) -> list[PredictionSet]:
        return list(dict.fromkeys(filter(None, [self.merged, *self.per_source, self.report])))


def resolve_prediction_files(
    sources: list[Source], predictions: str | os.PathLike[str] | bool, has_truth: bool
) -> PredictionFiles:
    if predictions is False:
        return PredictionFiles(None, [], None)
    pattern = f"{sources[0].name}.predictions.csv" if predictions is True else os.fspath(predictions)
    input_paths = {source.path.resolve() for source in sources if source.path}
    if NAME_PLACEHOLDER not in pattern and DIRECTORY_PLACEHOLDER not in pattern:
        validate_output_paths([Path(pattern)], sources)
        output_set = PredictionSet(Path(pattern), sources, input_paths)
        output_set.has_report = has_truth
        return PredictionFiles(output_set, [], output_set)

    def format_path(directory_name: str, name: str) -> Path:
        return Path(pattern.replace(DIRECTORY_PLACEHOLDER, directory_name).replace(NAME_PLACEHOLDER, name))

    output_sets: dict[Path, PredictionSet] = {}
    paths = [format_path(source.directory_name, source.name) for source in sources]
    for path, source in zip(paths, sources, strict=True):
        if path in output_sets:
            raise InputError(
                f"{sources[paths.index(path)].label} and {source.label} would both be written to {path}. "
                f"Put {DIRECTORY_PLACEHOLDER} and {NAME_PLACEHOLDER} in --predictions."
            )
        output_sets[path] = PredictionSet(path, [source], input_paths)
    validate_output_paths(paths, sources)
    report_path = paths[0] if len(paths) == 1 else format_path("all", "all")
    report = output_sets.get(report_path) or PredictionSet(report_path, sources, input_paths, has_table=False)
    report.has_report = has_truth
    return PredictionFiles(None, list(output_sets.values()), report if has_truth or report.list_sidecars() else None)
