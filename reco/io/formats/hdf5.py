"""HDF5 files with one dataset for each column, such as SPANet's."""

import posixpath
from collections.abc import Iterator, Sequence
from pathlib import Path

import h5py
import hdf5plugin  # noqa: F401  (registers the compression filters)

from jetwright.arrays import ArrayDict
from jetwright.errors import InputError, suggest_names
from reco.io.formats.pandas_hdf5 import FrameSource, is_frame
from reco.io.formats.road import RoadSource, list_road_groups, read_dataset
from reco.io.formats.source import IMAGE_RANKS, Source
from reco.io.formats.spanet import apply_input_masks, find_input_masks, select_input_masks


def open_hdf5(path: Path, key: str | None) -> Source:
    """Open the group or image dataset `key`. The default is the file's only DataFrame, or else its root group."""
    with h5py.File(path) as file:
        if key is None and list_road_groups(file):
            return RoadSource(path, file)
        hard_links = [name for name in file if isinstance(file.get(name, getlink=True), h5py.HardLink)]
        frames = [name for name in hard_links if is_frame(file[name])]
        if key is None and len(frames) > 1:
            raise InputError(f"{path}: has several tables ({', '.join(frames)}). Select one, as in {path}:{frames[0]}.")
        node = file.get(key or next(iter(frames), "/"))
        if isinstance(node, h5py.Dataset) and node.ndim in IMAGE_RANKS:
            return Hdf5Source(path, node.parent, image_name=posixpath.basename(node.name))
        if not isinstance(node, h5py.Group):
            raise InputError(f"{path}: no group called {key}. {suggest_names(key or '', file)}")
        return FrameSource(path, node) if is_frame(node) else Hdf5Source(path, node)


class Hdf5Source(Source):
    path: Path
    column_term = "dataset"

    def __init__(self, path: Path, group: h5py.Group, image_name: str | None = None) -> None:
        self.path = path
        self.key = group.name
        self.label = f"{path}:{group.name.lstrip('/')}".removesuffix(":")
        names: list[str] = []
        group.visit(names.append)
        self.shapes = {name: group[name].shape for name in names if getattr(group[name], "shape", None)}
        self.masks = find_input_masks(self.shapes)
        self.columns = [name for name in self.shapes if name not in self.masks.values()]
        image_names = [name for name in self.columns if len(self.shapes[name]) in IMAGE_RANKS]
        self.images = {name: self.shapes[name][1:] for name in ([image_name] if image_name else image_names)}

    def iter_chunks(self, numbers: Sequence[str], identifiers: Sequence[str] = ()) -> Iterator[ArrayDict]:
        names = [*numbers, *identifiers]
        masks = select_input_masks(numbers, self.shapes, self.masks)
        row_count = self.shapes[names[0]][0]
        for name in names:
            shape = self.shapes[name]
            mask = masks.get(name)
            has_valid_rank = len(shape) <= 2 or name in self.images
            if shape[0] != row_count or not has_valid_rank or (mask and self.shapes[mask] != shape):
                expected = f"{self.shapes[mask]} like {mask}" if mask else f"({row_count},) or ({row_count}, objects)"
                raise self.build_error(f"{name} has shape {shape}; expected {expected}. Write the file again.")
            self.validate_width(name, shape[-1] if len(shape) == 2 else 1)
        chunk_size = self.get_chunk_size(names)
        with h5py.File(self.path) as file:
            group = file[self.key]
            for start in range(0, row_count, chunk_size):
                rows = slice(start, start + chunk_size)
                mask_values = {mask: group[mask][rows] for mask in set(masks.values())}
                yield apply_input_masks({name: read_dataset(group[name], rows) for name in names}, masks, mask_values)
