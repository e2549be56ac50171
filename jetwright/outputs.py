"""Committing output files to a directory that also contains the user's files and earlier outputs."""

import filecmp
import itertools
import logging
import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from jetwright.atomic import rename_all, translate_write_errors
from jetwright.errors import InputError
from jetwright.provenance import Provenance, read_provenance, write_provenance
from jetwright.scratch import create_scratch_directory, lock_parent_directory

log = logging.getLogger("jetwright")

MAX_LOCK_COUNT = 100  # Each lock uses a file descriptor.


class OutputSet(ABC):
    """Tables and the sidecar files that describe them. Every file name starts with the stem of `path`."""

    scratch_directory: Path  # set by `stage_outputs`

    def __init__(self, path: Path, command: str, input_digest: str) -> None:
        self.path = path
        self.provenance = Provenance(command, path.name, input_digest)

    @abstractmethod
    def list_tables(self) -> list[Path]:
        """Return the tables to write, and the existing tables that they supersede."""

    @abstractmethod
    def list_sidecars(self) -> list[Path]:
        """Return the sidecar files to write, and those that would be stale after the commit."""

    @abstractmethod
    def has_output_format(self, path: Path) -> bool:
        """Return whether the content of the file `path` has the structure that this command writes."""

    def get_staging_path(self, path: Path) -> Path:
        """Return the path at which to write the file that the commit renames to `path`."""
        return self.scratch_directory / f"new.{path.name}"

    def is_output(self, path: Path) -> bool:
        """Return whether `path` is an output of the same command, by its provenance or else by its content."""
        if provenance := read_provenance(path):
            return provenance.command == self.provenance.command
        return path.is_file() and self.has_output_format(path)

    def is_unchanged(self, path: Path) -> bool:
        """Return whether `path` and its staged file both exist and have the same content."""
        staging_path = self.get_staging_path(path)
        return path.is_file() and staging_path.is_file() and filecmp.cmp(path, staging_path, shallow=False)

    def validate_paths(self) -> None:
        """Raise `InputError` if one of the paths is a file that may be neither replaced nor renamed."""
        for path in filter(os.path.lexists, self.list_tables() + self.list_sidecars()):
            status = path.lstat()
            if not stat.S_ISREG(status.st_mode):
                cause = "is a symbolic link" if path.is_symlink() else "is not a regular file"
            elif not status.st_mode & stat.S_IWUSR:
                cause = "is read-only"
            elif status.st_size and not self.is_output(path):
                cause = f"exists and is not an output of {self.provenance.command}"
            else:
                continue
            raise InputError(
                f"{self.path}: cannot be written, because {path} {cause}. It was not modified. "
                "Move it, or pass another output path."
            )

    def plan_backups(self) -> dict[Path, Path]:
        """Map each existing file that must be preserved to its backup path. A table's backup includes its set."""
        tables = [path for path in self.list_tables() if path.exists()]
        sidecars = [path for path in self.list_sidecars() if path.exists()]
        if all(map(self._is_replaceable, tables)):
            paths = [path for path in sidecars if not self._is_replaceable(path)]
        else:
            paths = tables + sidecars
        if not paths:
            return {}
        stem = self.path.stem
        names = [path.name for path in self.path.parent.iterdir()]
        prefixes = (f"{stem}.backup{number}" for number in itertools.count(1))
        prefix = next(prefix for prefix in prefixes if not any(name.startswith(prefix) for name in names))
        return {path: path.with_name(prefix + path.name.removeprefix(stem)) for path in paths}

    def _is_replaceable(self, path: Path) -> bool:
        return read_provenance(path) == self.provenance or not path.stat().st_size or self.is_unchanged(path)


@contextmanager
def stage_outputs(output_sets: Sequence[OutputSet]) -> Iterator[None]:
    """Commit all the files that the block writes to `OutputSet.get_staging_path`, or none if the block fails.

    Raises:
        InputError: If a path is not an earlier output, another command is writing the output, or a write fails.
    """
    if not output_sets:
        yield
        return
    with translate_write_errors(output_sets[0].path, InputError), ExitStack() as stack:
        scratch_directories: dict[Path, Path] = {}
        for output_set in output_sets:
            parent = output_set.path.parent.resolve()
            if parent not in scratch_directories:
                context = create_scratch_directory(output_set.path, lock=len(scratch_directories) < MAX_LOCK_COUNT)
                scratch_directories[parent] = stack.enter_context(context)
            output_set.scratch_directory = scratch_directories[parent]
            output_set.validate_paths()
        yield
        for parent in sorted(scratch_directories):  # A fixed order prevents deadlock.
            stack.enter_context(lock_parent_directory(scratch_directories[parent]))
        _commit_outputs(output_sets)


def _commit_outputs(output_sets: Sequence[OutputSet]) -> None:
    """Remove every earlier file before installing a new one, so that even SIGKILL cannot leave a mixture."""
    removals: dict[Path, Path] = {}
    installations: dict[Path, Path] = {}
    backups: dict[Path, Path] = {}
    for output_set in output_sets:
        output_set.validate_paths()  # A file may have appeared while the command ran.
        backups |= output_set.plan_backups()
        for path in output_set.list_tables() + output_set.list_sidecars():
            if path.exists():
                removals[path] = backups.get(path, output_set.scratch_directory / f"old.{path.name}")
            if (staging_path := output_set.get_staging_path(path)).exists():
                write_provenance(staging_path, output_set.provenance)
                installations[staging_path] = path
    # Tables are removed first and installed last, so a table is never visible without its sidecars.
    rename_all([*removals.items(), *reversed(installations.items())])
    if backups:
        message = "Renamed %d earlier output file(s) that may be modified or come from another input, such as %s to %s."
        log.warning(message, len(backups), *next(iter(backups.items())))
