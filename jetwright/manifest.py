"""Run directories: their manifest, and their atomic replacement, which preserves the earlier run."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jetwright import __version__
from jetwright.atomic import find_unused_path, rename_all, translate_write_errors
from jetwright.errors import ExportError
from jetwright.scratch import create_scratch_directory, lock_parent_directory

MANIFEST_FILE = "run.json"
FORMAT_VERSION = 1
RECORDED_PACKAGES = ("keras", "tensorflow", "tf2onnx", "onnx", "onnxruntime", "numpy")


def write_manifest(run_directory: Path, command: str, **content: Any) -> None:
    versions = {name: sys.modules[name].__version__ for name in RECORDED_PACKAGES if name in sys.modules}
    manifest = {"jetwright_format": FORMAT_VERSION, "command": command, **content}
    manifest["versions"] = {"jetwright": __version__} | versions
    (run_directory / MANIFEST_FILE).write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")


def read_manifest(run_directory: Path) -> dict[str, Any] | None:
    """Return the content of run.json, or None if it is missing, unreadable or not written by Jetwright."""
    try:
        manifest = json.loads((run_directory / MANIFEST_FILE).read_bytes())
    except OSError, ValueError:
        return None
    return manifest if isinstance(manifest, dict) and "jetwright_format" in manifest else None


def validate_output_directory(path: Path) -> None:
    """Raise `ExportError` if `path` contains the working directory, or exists and is neither empty nor a run."""
    if path.exists() and not (path.is_dir() and (read_manifest(path) or not any(path.iterdir()))):
        raise ExportError(f"{path}: exists and is not a run directory. It was not modified. Pass another path to -o.")
    if Path.cwd().is_relative_to(path.resolve()):
        raise ExportError(f"{path}: contains the working directory. Pass another path to -o.")


@contextmanager
def lock_output(path: Path) -> Iterator[Path]:
    """Exclude other commands from writing `path`, and yield a temporary directory with the same parent."""
    with translate_write_errors(path, ExportError), create_scratch_directory(path.resolve()) as scratch_directory:
        yield scratch_directory


@contextmanager
def stage_directory(output_directory: Path) -> Iterator[Path]:
    """Yield a staging directory that is renamed to `output_directory` if the block succeeds.

    An earlier run is renamed with a numeric suffix. The staging directory's parent may be used for temporary files.
    """
    validate_output_directory(output_directory)
    with lock_output(output_directory) as scratch_directory:
        output_directory = output_directory.resolve()
        staging_directory = scratch_directory / "run"
        staging_directory.mkdir()
        yield staging_directory
        with lock_parent_directory(scratch_directory):
            validate_output_directory(output_directory)  # The path may have been created while the command ran.
            has_earlier_run = output_directory.exists() and any(output_directory.iterdir())
            backups = [(output_directory, find_unused_path(output_directory))] if has_earlier_run else []
            rename_all([*backups, (staging_directory, output_directory)])
