"""ROOT files: TTree and RNTuple."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import uproot

from jetwright.arrays import ArrayDict
from jetwright.errors import InputError, suggest_names
from reco.io.formats.histograms import HistogramSource, list_histograms
from reco.io.formats.source import CHUNK_ROWS, Source, redact_credentials

TREE_CLASSES = ("TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple")
EVENT_TREES = ("events", "reco", "nominal")  # NanoAOD and ATLAS files also contain bookkeeping trees


def open_root(location: Path | str, inner_path: str | None) -> Source:
    """Open the tree or the 2D histograms at `inner_path` in a file or URL. By default, a tree takes precedence."""
    label = redact_credentials(str(location))
    with uproot.open({location: None}) as file:
        if (size := file.file.source.num_bytes) < file.file.fEND:
            raise InputError(f"{label}: truncated at {size:,} of {file.file.fEND:,} bytes. Copy it again.")
        class_names = file.classnames(cycle=False)
        trees = [name for name, class_name in class_names.items() if class_name in TREE_CLASSES]
        histograms = list_histograms(class_names, inner_path or "*")
        if histograms and (inner_path or not trees):
            return HistogramSource(location, f"{label}:{inner_path}" if inner_path else label, file, histograms)
        if inner_path and not trees and (histograms := list_histograms(class_names)):
            raise InputError(f"{label}: no histogram matches {inner_path}. {suggest_names(inner_path, histograms)}")
        return RootSource(location, label, file, _select_tree(label, trees, inner_path))


def _select_tree(label: str, trees: list[str], requested: str | None) -> str:
    if requested is not None:
        if requested.partition(";")[0] not in trees:
            raise InputError(f"{label}: no tree called {requested}. {suggest_names(requested, trees)}")
        return requested
    if not trees:
        raise InputError(f"{label}: has no TTree or RNTuple. Pass a file of events.")
    candidates = trees if len(trees) == 1 else [name for name in trees if name.lower() in EVENT_TREES]
    if len(candidates) != 1:
        raise InputError(f"{label}: has several trees ({', '.join(trees)}). Select one, as in {label}:{trees[0]}.")
    return candidates[0]


class RootSource(Source):
    column_term = "branch"

    def __init__(self, location: Path | str, label: str, file: Any, tree: str) -> None:
        self.path = location if isinstance(location, Path) else None
        self.url = location if isinstance(location, str) else None
        self.label = f"{label}:{tree}"
        self.tree = tree
        self.columns = list(file[tree].keys(full_paths=file[tree].classname == "ROOT::RNTuple"))
        self.row_count = file[tree].num_entries

    def is_numeric_column(self, name: str) -> bool:
        with uproot.open({self.path or self.url: None}, array_cache=None) as file:
            return self.is_numeric_array(name, file[self.tree][name].array(entry_stop=1))

    def iter_chunks(self, numbers: Sequence[str], identifiers: Sequence[str] = ()) -> Iterator[ArrayDict]:
        with uproot.open({self.path or self.url: None}, array_cache=None) as file:
            tree = file[self.tree]
            branches = {name: tree[name] for name in [*numbers, *identifiers]}
            for start in range(0, tree.num_entries, CHUNK_ROWS):
                stop = min(start + CHUNK_ROWS, tree.num_entries)
                arrays = {name: branch.array(entry_start=start, entry_stop=stop) for name, branch in branches.items()}
                yield from self.split_chunk(arrays)
