"""Prepared files as inputs of a model that reads a table.

Such a graph has no objects to select. If it reads object columns (`jet0_pt`), its run records the stored selection of
the training files, and every input file must have been prepared with that selection.
"""

import logging
import re
from collections.abc import Sequence
from typing import Any

from reco.io.formats.source import Source
from reco.io.schema.column_map import ColumnMap
from training.tasks.common.options import ObjectSelectionOptions
from training.tasks.common.selection_comparison import NormalisedSelection
from training.tasks.common.selection_file import load_stored_selection, warn_about_missing_objects

log = logging.getLogger("jetwright")

METADATA_KEY = "input_selection"
OBJECT_COLUMN = re.compile(r"(.+?)\d+_.+")  # as `training.prepare` names it; the group is the collection


def find_table_selection(column_maps: Sequence[ColumnMap]) -> dict[str, Any]:
    """Return the graph metadata that records the stored selection of `column_maps`; empty if it affects no feature.

    Raises:
        InputError: If the sources differ in a selection that affects a feature.
    """
    collections = _list_collections(column_maps[0])
    sources = [column_map.source for column_map in column_maps]
    for source in sources if collections else []:
        stored = load_stored_selection(source)
        if stored and _normalise(stored, collections) != _normalise(None, collections):
            for other_source in sources:
                _validate_source(other_source, stored, collections, source.label)
            advice = "A graph that reads a table cannot apply that selection. Prepare its inputs with the same options."
            log.warning("%s was prepared with %s. %s", source.label, stored.format_selection(), advice)
            return {METADATA_KEY: stored.model_dump(include={"select", "overlap"})}
    return {}


def validate_table_selection(metadata: dict[str, Any], column_maps: Sequence[ColumnMap]) -> None:
    """Check that the input files of a run were prepared with the selection that its graph's `metadata` records."""
    collections = _list_collections(column_maps[0])
    sources = [column_map.source for column_map in column_maps]
    if METADATA_KEY not in metadata:
        if collections:
            warn_about_missing_objects(None, collections, sources)
        return
    expected = ObjectSelectionOptions.parse(**metadata[METADATA_KEY])
    for source in sources:
        if source.path:
            _validate_source(source, expected, collections, "the model's training input")
        else:
            log.warning("%s: must already have the selection %s.", source.label, expected.format_selection())


def _list_collections(column_map: ColumnMap) -> list[str]:
    return list({match[1] for name in column_map.values if (match := OBJECT_COLUMN.fullmatch(name))})


def _normalise(options: ObjectSelectionOptions | None, collections: list[str]) -> NormalisedSelection:
    return NormalisedSelection.from_options(options or ObjectSelectionOptions(), collections)


def _validate_source(source: Source, expected: ObjectSelectionOptions, collections: list[str], origin: str) -> None:
    stored = load_stored_selection(source)
    if _normalise(stored, collections) != _normalise(expected, collections):
        raise source.build_error(
            f"its stored selection is {stored.format_selection() if stored else 'none'}, but that of {origin} is "
            f"{expected.format_selection()}, and a model that reads a table cannot select objects. Run "
            "training.prepare with that selection, and keep FILE.selection.yaml in the directory of FILE."
        )
