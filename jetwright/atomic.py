"""Atomic writes: the files of a command are committed together or not at all."""

import errno
import itertools
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from jetwright.scratch import OutputBusyError
from jetwright.signals import defer_signals

STORAGE_ERROR_MESSAGES = [os.strerror(number) for number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]


def find_storage_error(error: BaseException | None) -> str | None:
    """Return the cause if `error` results from a full disk, a quota or a file size limit, and otherwise None.

    TensorFlow and HDF5 report the error number only in the text of their exceptions.
    """
    if error is None:
        return None
    cause = next((message for message in STORAGE_ERROR_MESSAGES if message in str(error)), None)
    return cause or find_storage_error(error.__context__)


@contextmanager
def translate_write_errors(target: Path, error_type: type[ValueError]) -> Iterator[None]:
    """Raise `error_type`, with a message that names `target`, for a failed write in the block."""
    try:
        yield
    except OutputBusyError:
        raise error_type(f"{target}: another command is writing it. Wait for it, or pass another path.") from None
    except Exception as error:
        cause = find_storage_error(error)
        if cause is None and isinstance(error, OSError):
            cause = error.strerror or str(error)
        if cause is None or type(error).__module__ == "jetwright.errors":
            raise
        raise error_type(
            f"{target}: cannot be written ({cause}). Check the free space and the permissions, or pass another path."
        ) from error


@contextmanager
def stage_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds. The caller must own the directory."""
    staging_path = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        yield staging_path
        staging_path.replace(path)
    finally:
        staging_path.unlink(missing_ok=True)


def rename_all(renames: Iterable[tuple[Path, Path]]) -> None:
    """Rename each source to its destination, in order. If one rename fails, roll back the earlier ones."""
    with defer_signals(), ExitStack() as rollback:
        for source, destination in renames:
            source.rename(destination)
            rollback.callback(destination.rename, source)
        rollback.pop_all()


def find_unused_path(path: Path) -> Path:
    """Return `path`, or else the first of `path.1`, `path.2`, … that does not exist."""
    numbered_paths = (path.with_name(f"{path.name}.{number}") for number in itertools.count(1))
    return next(candidate for candidate in itertools.chain([path], numbered_paths) if not os.path.lexists(candidate))
