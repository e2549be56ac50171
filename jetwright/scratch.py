"""Hidden scratch directories in the outputs' parent directory, through which concurrent commands also coordinate.

Each command has a separate directory, so a file system without locks never makes two commands share one.
"""

import os
import random
import re
import shutil
import socket
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from jetwright.signals import defer_signals

NAME_PATTERN = re.compile(r"\.jetwright\.(?P<key>\d+)\.(?P<host>\d+)\.(?P<pid>\d{1,9})\.\d+")
LOCK_FILE = "lock"
COMMIT_MARKER = "committing"
COMMIT_TIMEOUT_SECONDS = 120


class OutputBusyError(Exception):
    """Another command is writing the same output."""


@contextmanager
def create_scratch_directory(target: Path, *, lock: bool = True) -> Iterator[Path]:
    """Yield a temporary directory in the parent of the output `target`, after removing those of killed commands.

    With `lock`, a file lock is held, which uses a file descriptor.

    Raises:
        OutputBusyError: If an earlier command holds the lock of a scratch directory for `target`.
    """
    key = _hash_name(target.name)
    host = _hash_name(socket.gethostname())
    scratch_directory = target.parent.resolve() / f".jetwright.{key}.{host}.{os.getpid()}.{time.time_ns()}"
    stack = ExitStack()
    try:
        for directory, fields in _list_other_directories(scratch_directory):
            is_locked = _probe_lock(directory)
            if is_locked and fields["key"] == key:
                raise OutputBusyError
            # On some cluster file systems a lock is visible only on its host, so other hosts' jobs appear unlocked.
            if (fields["key"] == key or fields["host"] == host) and _is_abandoned(fields, is_locked):
                shutil.rmtree(directory, ignore_errors=True)
        scratch_directory.mkdir(parents=True)
        if lock:
            lock_file = stack.enter_context((scratch_directory / f"{LOCK_FILE}.new").open("wb"))
            if _try_lock(lock_file, shared=False):  # Renamed after locking, so that it never appears unlocked.
                Path(lock_file.name).rename(scratch_directory / LOCK_FILE)
        yield scratch_directory
    finally:
        with defer_signals():
            stack.close()  # NFS cannot remove a directory that contains an open file.
            shutil.rmtree(scratch_directory, ignore_errors=True)


@contextmanager
def lock_parent_directory(scratch_directory: Path) -> Iterator[None]:
    """Exclude other commands from committing to the parent of `scratch_directory`, with or without file locks.

    A command creates its marker and then checks for others, so at most one of two concurrent commands proceeds.
    """
    marker = scratch_directory / COMMIT_MARKER
    try:
        marker.touch()
        while any(_is_committing(path, fields) for path, fields in _list_other_directories(scratch_directory)):
            marker.unlink()
            time.sleep(random.SystemRandom().uniform(0.01, 0.1))  # Seeded jobs would otherwise retry in lockstep.
            marker.touch()
        yield
    finally:
        marker.unlink(missing_ok=True)


def _hash_name(name: str) -> str:
    return str(zlib.crc32(os.fsencode(name)))


def _list_other_directories(scratch_directory: Path) -> list[tuple[Path, re.Match[str]]]:
    paths = (path for path in scratch_directory.parent.glob(".jetwright.*") if path != scratch_directory)
    return [(path, fields) for path in paths if (fields := NAME_PATTERN.fullmatch(path.name))]


def _try_lock(file: IO[bytes], *, shared: bool) -> bool | None:
    """Return whether the lock was acquired, or None if the platform or the file system has no `flock`."""
    try:
        import fcntl

        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except ImportError, OSError:
        return None
    return True


def _probe_lock(scratch_directory: Path) -> bool | None:
    """Return whether the owner of `scratch_directory` holds its lock, or None if there is no usable lock."""
    with suppress(OSError), (scratch_directory / LOCK_FILE).open("rb") as file:
        is_acquired = _try_lock(file, shared=True)
        return None if is_acquired is None else not is_acquired
    return None


def _is_abandoned(fields: re.Match[str], is_locked: bool | None) -> bool:
    """Return whether a scratch directory's owner has provably exited: by its lock, or else by its process ID."""
    if is_locked is not None:
        return not is_locked
    if fields["host"] == _hash_name(socket.gethostname()) and sys.platform != "win32":
        try:
            os.kill(int(fields["pid"]), 0)  # Signal 0 only checks that the process exists.
        except OSError as error:
            return isinstance(error, ProcessLookupError)
    return False


def _is_committing(scratch_directory: Path, fields: re.Match[str]) -> bool:
    try:
        marker_age = time.time() - (scratch_directory / COMMIT_MARKER).stat().st_mtime
    except OSError:
        return False
    is_locked = _probe_lock(scratch_directory)
    return is_locked or (marker_age < COMMIT_TIMEOUT_SECONDS and not _is_abandoned(fields, is_locked))
