"""A ROOT file's two-dimensional histograms, as images."""

import fnmatch
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import uproot

from jetwright.arrays import ArrayDict
from reco.io.formats.source import Source


def list_histograms(class_names: dict[str, str], pattern: str = "*") -> list[str]:
    """Return the TH2 objects among a file's `class_names` that match `pattern`: a name, a directory or a glob."""
    names = [name for name, root_type in class_names.items() if root_type.startswith("TH2") and root_type != "TH2Poly"]
    prefix = f"{pattern.rstrip('/')}/"
    return [name for name in names if name == pattern or name.startswith(prefix) or fnmatch.fnmatchcase(name, pattern)]


class HistogramSource(Source):
    """Each histogram is a row: `image` [x bins, y bins], without the overflow, and its name as `ids`."""

    def __init__(self, location: Path | str, label: str, file: Any, names: list[str]) -> None:
        self.path = location if isinstance(location, Path) else None
        self.url = location if isinstance(location, str) else None
        self.label = label
        self.names = names
        self.columns = ["image", "ids"]
        self.images = {"image": file[names[0]].values().shape}

    def iter_chunks(self, numbers: Sequence[str], identifiers: Sequence[str] = ()) -> Iterator[ArrayDict]:
        with uproot.open({self.path or self.url: None}, object_cache=None) as file:
            for start in range(0, len(self.names), chunk_size := self.get_chunk_size(["image"])):
                names = self.names[start : start + chunk_size]
                images = [file[name].values() for name in names]
                for row, image in enumerate(images, start):
                    if image.shape != self.images["image"]:
                        raise self.build_error(
                            f"has {image.shape} bins, but {self.names[0]} has {self.images['image']}. Select "
                            f"histograms of one shape, as in '{self._file_path.name}:*occupancy*'.",
                            row,
                        )
                yield {"image": np.array(images), "ids": np.array([f"{self._file_path.name}:{name}" for name in names])}

    def format_row_location(self, row: int) -> str:
        return self.names[row]
