"""Records which command wrote a file, in an extended attribute, so that the file's content is unchanged."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

EXTENDED_ATTRIBUTE = "user.jetwright"


class Provenance(NamedTuple):
    command: str
    output_name: str  # the file name passed to the command; the same for all of its tables and sidecars
    input_digest: str


def write_provenance(path: Path, provenance: Provenance) -> None:
    """Record `provenance` on the finished file `path`, if its file system has extended attributes."""
    with suppress(OSError, AttributeError):
        os.setxattr(path, EXTENDED_ATTRIBUTE, json.dumps([get_file_version(path), provenance]).encode())


def read_provenance(path: Path) -> Provenance | None:
    """Return the provenance of `path`, or None if it has none or was modified after it was recorded."""
    with suppress(OSError, AttributeError, ValueError, TypeError):
        version, fields = json.loads(os.getxattr(path, EXTENDED_ATTRIBUTE))
        return Provenance(*fields) if version == get_file_version(path) else None
    return None


def get_file_version(path: Path) -> list[int]:
    """Return the size and the modification time of `path`."""
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]
