"""Expansion of the arguments of `-i` into open sources."""

import glob
import itertools
import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from jetwright.errors import InputError, suggest_names
from reco.io.formats.memory import MemorySource
from reco.io.formats.source import Source, redact_credentials, translate_read_errors
from reco.io.formats.suffixes import FORMATS, get_file_format, strip_numeric_suffix

log = logging.getLogger("jetwright")

URL = re.compile(r"[a-z][a-z0-9+]+://", re.IGNORECASE)
# Matches a.root:tree, a.root.1:tree and *.root*:tree.
FILE_AND_INNER_PATH = re.compile(r"(.*?\.(?:root|h5|hdf5|hdf)[-\d.*?\[\]]*):(.+)", re.IGNORECASE)
PARTIAL_DOWNLOAD = re.compile(r"\.(part|partial|filepart|crdownload)$", re.IGNORECASE)
AUXILIARY_FILE = re.compile(r"^\.|\.predictions\.|\.selection\.yaml$|\.matching\.html$")
BACKUP_FILE = re.compile(r"\.backup\d+[._]")  # an earlier output, renamed by jetwright.outputs
MAX_LOGGED_NAMES = 10
MIN_PARALLEL_FILES = 50

type JobRunner = Callable[[Sequence[Callable[[], Source]]], list[Source]]


class _Location(NamedTuple):
    file: Path | str  # a string is a URL
    inner_path: str | None  # of a tree, a group or histograms in the file


def open_sources(inputs: Any, run_jobs: JobRunner | None = None) -> list[Source]:
    """Open files, directories, globs or in-memory tables. All are opened now, so that an invalid one fails early.

    From MIN_PARALLEL_FILES files on, they are opened through `run_jobs`. A NanoAOD file takes 0.2 s.
    """
    items = list(_expand_inputs(inputs))
    if not items:
        raise InputError("No input. Pass at least one file to -i.")
    locations = [item for item in items if isinstance(item, _Location)]
    sources: Iterator[Source] = itertools.starmap(_open_file, locations)
    if run_jobs and len(locations) >= MIN_PARALLEL_FILES:
        sources = _open_in_workers(locations, run_jobs)
    return [next(sources) if isinstance(item, _Location) else item for item in items]


def _expand_inputs(inputs: Any) -> Iterator[_Location | Source]:
    visited: set[_Location] = set()
    for item in inputs if isinstance(inputs, Sequence) and not isinstance(inputs, str) else [inputs]:
        if not isinstance(item, str | os.PathLike):
            yield MemorySource(item)
            continue
        match = FILE_AND_INNER_PATH.fullmatch(os.fspath(item))
        pattern, inner_path = match.groups() if match and not Path(item).exists() else (os.fspath(item), None)
        for file in [pattern] if URL.match(pattern) else _expand_pattern(pattern):
            canonical = _Location(file.resolve() if isinstance(file, Path) else file, inner_path)
            if canonical in visited:
                label = redact_credentials(str(file))
                raise InputError(f"{label}: given twice, which would duplicate its events. List it once.")
            visited.add(canonical)
            yield _Location(file, inner_path)


def _open_in_workers(locations: list[_Location], run_jobs: JobRunner) -> Iterator[Source]:
    """Pass absolute paths, since a worker may have another working directory, and restore the user's in the results."""
    files = [file.absolute() if isinstance(file, Path) else file for file, _ in locations]
    jobs = [partial(_open_file, file, location.inner_path) for file, location in zip(files, locations, strict=True)]
    for (file, _), source in zip(locations, run_jobs(jobs), strict=True):
        if isinstance(file, Path):
            source.path = file
            source.label = source.label.replace(str(file.absolute()), str(file), 1)
        yield source


def _expand_pattern(pattern: str) -> list[Path]:
    path = Path(pattern).expanduser()
    matches = [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    if not matches:
        siblings = [file.name for file in path.parent.iterdir()] if path.parent.is_dir() else []
        suggestion = suggest_names(path.name, siblings) if siblings else ""
        raise InputError(f"{pattern}: no such file. Check the path. {suggestion}")
    files = []
    for match in matches:
        if match.is_dir():
            files += _list_directory(match)
        elif BACKUP_FILE.search(match.name) and ".backup" not in path.name:
            log.info("%s: skipped, because it is a backup of an earlier output.", match)
        elif len(matches) > 1 and PARTIAL_DOWNLOAD.search(match.name):
            log.warning("%s: skipped, because it is a partial download.", match)
        else:
            files.append(match)
    return list(dict.fromkeys(files)) or matches


def _list_directory(directory: Path) -> list[Path]:
    """Return the data files directly in `directory`, and log every other entry with the reason for skipping it."""
    files = []
    skipped_names: dict[tuple[int, str], list[str]] = {}
    for path in sorted(directory.iterdir()):
        if reason := _get_skip_reason(path):
            skipped_names.setdefault(reason, []).append(path.name)
        else:
            files.append(path)
    for (level, description), names in skipped_names.items():
        remainder = f" and {len(names) - MAX_LOGGED_NAMES:,} more" if len(names) > MAX_LOGGED_NAMES else ""
        log.log(level, "%s: skipped %s%s (%s).", directory, ", ".join(names[:MAX_LOGGED_NAMES]), remainder, description)
    if not files:
        raise InputError(f"{directory}: has no ROOT, HDF5, Parquet or CSV file. Pass another directory, or a glob.")
    return files


def _get_skip_reason(path: Path) -> tuple[int, str] | None:
    """Return the log level and the reason if the directory entry `path` is not an input."""
    if AUXILIARY_FILE.search(path.name) or BACKUP_FILE.search(path.name):
        return logging.INFO, "hidden files and Jetwright's outputs"
    if path.is_dir():
        return logging.WARNING, f"subdirectories; to read them, pass a glob such as '{path.parent}/**/*.root*'"
    if PARTIAL_DOWNLOAD.search(path.name):
        return logging.WARNING, "partial downloads; complete them to read their events"
    if strip_numeric_suffix(path).suffix.lower() == ".txt":
        return logging.WARNING, "text files; to read them as tables, pass them by name or by glob"
    if get_file_format(strip_numeric_suffix(path)) is None:
        return logging.WARNING, f"unknown file types; data files end in {', '.join(FORMATS)}"
    return None


def _open_file(path: Path | str, inner_path: str | None) -> Source:
    # Each reader is imported on demand: together their libraries take over a second to load.
    with translate_read_errors(redact_credentials(str(path))):
        if isinstance(path, str) or (file_format := get_file_format(strip_numeric_suffix(path))) == "ROOT":
            from reco.io.formats.root import open_root

            return open_root(path, inner_path)
        match file_format:
            case "HDF5":
                from reco.io.formats.hdf5 import open_hdf5

                return open_hdf5(path, inner_path)
            case "Parquet":
                from reco.io.formats.parquet import ParquetSource

                return ParquetSource(path)
            case "CSV":
                from reco.io.formats.delimited import DelimitedSource

                return DelimitedSource(path)
    if PARTIAL_DOWNLOAD.search(path.name):
        raise InputError(f"{path}: is a partial download. Complete the download, or remove the file from the input.")
    raise InputError(f"{path}: unknown file type. Pass a file that ends in one of: {', '.join(FORMATS)}.")
