"""The state for resuming an interrupted fit, stored in `RUN.checkpoint` until the run is written."""

import hashlib
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from jetwright import __version__
from jetwright.atomic import find_unused_path, stage_file, translate_write_errors
from jetwright.errors import InputError, RunFailedError
from reco.io.formats.source import translate_read_errors
from training.data.splits import Splits
from training.options.groups import FitOptions

log = logging.getLogger("jetwright")

UNHASHED_OPTIONS = {"allow_mismatch", "resume", "workers", "scheduler", "devices", "opset", "frozen_graph"}
DIGEST_PATTERN = re.compile(r"[0-9a-f]{16}")
FILE_NAME_PATTERN = re.compile(r"(\.[0-9a-f]{8}\.)?\d+-\d+\S*\.npz")  # with the prefix of an interrupted write


def compute_fit_digest(options: FitOptions, splits: Splits) -> str:
    """Hash the release, the events and the options that affect training."""
    settings = f"{__version__} {options.model_dump_json(exclude=UNHASHED_OPTIONS)}"
    digest = hashlib.blake2b(settings.encode(), digest_size=8)
    for values in splits.events.to_arrays().values():
        digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()


def get_checkpoint_directory(output: Path) -> Path:
    return Path(f"{output.resolve()}.checkpoint")


@contextmanager
def open_checkpoint_directory(output: Path, digest: str, resume: bool) -> Iterator[Path]:
    """Yield the directory for the checkpoints of the fit `digest`. It is retained if the block is interrupted."""
    directory = get_checkpoint_directory(output)
    if os.path.lexists(directory) and not directory.is_dir():
        raise InputError(f"{directory}: exists and is not a checkpoint directory. Move it, or pass another path to -o.")
    has_checkpoint = bool(_list_fit_directories(directory))
    if has_checkpoint and not resume:
        backup_path = directory.rename(find_unused_path(directory))
        log.warning("Restarting, since --resume is not set. The existing checkpoint was renamed to %s.", backup_path)
    elif has_checkpoint and not (directory / digest).is_dir():
        raise InputError(
            f"{directory}: is from a fit with other events, options or release. Pass the same ones, or remove --resume."
        )
    try:
        yield directory / digest
    except RunFailedError:  # resuming would fail again
        remove_checkpoints(output)
        raise


def _list_fit_directories(directory: Path) -> list[Path]:
    return [path for path in directory.glob("*/") if DIGEST_PATTERN.fullmatch(path.name) and not path.is_symlink()]


def remove_checkpoints(output: Path) -> None:
    """Delete the checkpoint files of the run `output`, and their directories if those contain nothing else."""
    directory = get_checkpoint_directory(output)
    for fit_directory in _list_fit_directories(directory):
        with suppress(OSError):
            for path in list(fit_directory.iterdir()):
                if FILE_NAME_PATTERN.fullmatch(path.name):
                    path.unlink()
            fit_directory.rmdir()
            directory.rmdir()


def save_checkpoint(path: Path, groups: dict[str, list[np.ndarray]]) -> None:
    arrays = {f"{name} {index}": values for name, group in groups.items() for index, values in enumerate(group)}
    with translate_write_errors(path, InputError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with stage_file(path) as staging_path:
            np.savez(staging_path, allow_pickle=False, **arrays)


def load_checkpoint(path: Path) -> dict[str, list[np.ndarray]]:
    groups: dict[str, list[np.ndarray]] = {}
    with translate_read_errors(str(path)), np.load(path, allow_pickle=False) as archive:
        for key in archive:
            groups.setdefault(key.split()[0], []).append(archive[key])
    return groups
