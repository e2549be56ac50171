"""The files that `prepare` writes: the tables, their selections and the control plots."""

import itertools
import re
from pathlib import Path

from jetwright.errors import InputError
from jetwright.outputs import OutputSet
from jetwright.provenance import read_provenance
from reco.io.formats.source import Source
from reco.io.formats.writers import hash_sources, read_written_columns, validate_output_paths
from training.report.page import is_report

EVENT_TREE = "Events"
CANDIDATE_TREE = "Candidates"
SELECTION_SUFFIX = ".selection.yaml"
REPORT_SUFFIX = ".matching.html"
MAX_PART_COUNT = 10_000


class PreparedSet(OutputSet):
    """The output `path` of `prepare`, or its `part_count` numbered parts if that is not None."""

    def __init__(self, path: Path, part_count: int | None, sources: list[Source]) -> None:
        if not path.name:
            raise InputError(f"{path}: is a directory. Pass a file name to --output.")
        super().__init__(path, "prepare", hash_sources(sources))
        self.is_split = part_count is not None
        self.input_paths = {source.path.resolve() for source in sources if source.path}
        self.report_path = path.with_suffix(REPORT_SUFFIX)
        self.table_paths = [path]
        if part_count is not None:
            self.table_paths = [self._get_part_path(index, len(str(part_count - 1))) for index in range(part_count)]
        validate_output_paths(self.table_paths, sources)

    def _get_part_path(self, index: int, digit_count: int) -> Path:
        return self.path.with_stem(f"{self.path.stem}_{index:0{digit_count}d}")

    def list_tables(self) -> list[Path]:
        if not self.is_split:
            return self.table_paths
        pattern = re.compile(rf"{re.escape(self.path.stem)}_\d+{re.escape(self.path.suffix)}")
        existing = {path for path in self.path.parent.iterdir() if pattern.fullmatch(path.name)}
        consecutive: set[Path] = set()
        for digit_count in range(1, len(str(MAX_PART_COUNT))):
            parts = (self._get_part_path(index, digit_count) for index in itertools.count())
            consecutive.update(itertools.takewhile(existing.__contains__, parts))
        others = sorted(existing.difference(self.table_paths))
        return self.table_paths + [path for path in others if self._is_stale_part(path, path in consecutive)]

    def _is_stale_part(self, path: Path, is_consecutive: bool) -> bool:
        """Distinguish a part of an earlier split from a separate file, such as ttbar_2018.csv for -o ttbar.csv."""
        if path.resolve() in self.input_paths or not self.is_output(path):
            return False
        if provenance := read_provenance(path):
            return provenance.output_name == self.path.name
        return is_consecutive and not path.with_suffix(REPORT_SUFFIX).exists()

    def list_sidecars(self) -> list[Path]:
        return [*(path.with_name(path.name + SELECTION_SUFFIX) for path in self.list_tables()), self.report_path]

    def has_output_format(self, path: Path) -> bool:
        if path == self.report_path:
            return is_report(path)
        if path.name.endswith(SELECTION_SUFFIX):
            return {b"select", b"overlap", b"btag_threshold"} <= set(re.findall(rb"(?m)^(\w+):", path.read_bytes()))
        columns = read_written_columns(path, [EVENT_TREE, CANDIDATE_TREE])
        if {"event_ID", "njets", "sphericity"} <= set(columns):
            return True
        if {"INPUTS/jet/pt", "INPUTS/jet/MASK"} <= set(columns) or {"njet", "jet_pt"} <= set(columns):
            return path.suffix.lower() not in (".csv", ".txt")
        # A flat table ends with the numbered columns of a collection.
        return "jet0_pt" in columns and re.sub(r"(\d)_.*", r"\1_pt", columns[-1]) in columns[:-1]
