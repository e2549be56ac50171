"""Opening the input of any command, with each source's class or its column of labels."""

import dataclasses
import os
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jetwright.errors import InputError
from reco.io.formats.discovery import open_sources
from reco.io.formats.source import LABEL_COLUMNS, Source
from reco.io.reading.dataset import discover_classes
from reco.io.schema.column_map import ColumnMap
from reco.io.schema.labels import BACKGROUND, SIGNAL, Classes
from reco.io.schema.name_index import normalise_name
from reco.io.schema.object_resolver import ObjectResolver
from reco.io.schema.variables import Variables
from training.parallel.executor import map_jobs

type ClassSources = list[tuple[str | None, Source]]

OBJECT_NAME = re.compile(
    r"(sub)*(lead(ing)?)?(fat|good|gen)?(jet|photon|pho|lepton|lep|electron|muon|tau)s?\d*|j\d+|\w*met"
)


def open_class_sources(inputs: Any) -> ClassSources:
    """Open `CLASS=FILE` items, a dict from classes to inputs, or inputs without a class."""
    groups: list[tuple[str | None, Any]] = []
    if isinstance(inputs, Mapping) and _is_keyed_by_class(inputs):
        groups = [(str(name), _wrap_image_array(value)) for name, value in inputs.items()]
    else:
        for item in inputs if isinstance(inputs, Sequence) and not isinstance(inputs, str) else [inputs]:
            name, separator, path = item.partition("=") if isinstance(item, str) else ("", "", "")
            if separator and name and os.sep not in name and not Path(item).exists():
                groups.append((name, [path]))
            elif groups:  # a shell expands `signal=a.root b*.root` so that the later files follow the name
                groups[-1][1].append(_wrap_image_array(item))
            else:
                groups.append((None, [_wrap_image_array(item)]))
    class_sources = [(name, source) for name, items in groups for source in open_sources(items, run_jobs)]
    if not class_sources:
        raise InputError("No input. Pass at least one file to -i.")
    validate_distinct_sources([source for _, source in class_sources])
    if len({name is None for name, _ in class_sources}) > 1:
        raise class_sources[0][1].build_error("has no class, but later files do. Write it as CLASS=FILE.")
    return class_sources


def validate_distinct_sources(sources: Sequence[Source]) -> None:
    """Raise `InputError` if two sources are the same tree or table of one file."""
    files = Counter(
        (source.path.resolve(), source.label.removeprefix(str(source.path))) for source in sources if source.path
    )
    for (path, _), count in files.items():
        if count > 1:
            raise InputError(f"{path}: given twice, which would count its events twice. List it once.")


def run_jobs[Result](jobs: Sequence[Callable[[], Result]]) -> list[Result]:
    return list(map_jobs(jobs, len(jobs)))


def _is_keyed_by_class(inputs: Mapping[Any, Any]) -> bool:
    def is_input(value: Any) -> bool:
        first = value[0] if isinstance(value, list | tuple) and value else value
        is_structured = isinstance(first, np.ndarray) and first.ndim == 1 and first.dtype.names is not None
        is_table = hasattr(first, "columns") or isinstance(first, Mapping) or is_structured or _is_record_array(first)
        return isinstance(first, os.PathLike) or is_table or (isinstance(first, str) and "." in first)

    if inputs and all(map(_is_record_array, inputs.values())):
        return _are_class_samples(inputs)
    are_images = len(inputs) > 1 and all(isinstance(value, np.ndarray) and value.ndim > 2 for value in inputs.values())
    return are_images or all(is_input(value) or isinstance(value, str) for value in inputs.values())


def _is_record_array(value: Any) -> bool:
    """Return whether `value` is an awkward array with one record, not a list of records, for each event."""
    return bool(getattr(value, "fields", None)) and getattr(value, "ndim", None) == 1


def _are_class_samples(arrays: Mapping[Any, Any]) -> bool:
    """Distinguish `{"top": records, "qcd": records}` from objects of the same events, such as `MET` and `PV`."""
    names = [normalise_name(str(name)) for name in arrays]
    if len(set(map(len, arrays.values()))) > 1 or any(name in (*SIGNAL, *BACKGROUND) for name in names):
        return True
    field_sets = [set(array.fields) for array in arrays.values()]
    has_same_fields = set.intersection(*field_sets) in field_sets  # a simulated sample may have additional fields
    return has_same_fields and not any(map(OBJECT_NAME.fullmatch, names))


def _wrap_image_array(value: Any) -> Any:
    return {"image": value} if isinstance(value, np.ndarray) and value.ndim > 2 else value


def resolve_column_maps(
    class_sources: ClassSources,
    classes: Classes,
    variables: Variables,
    saved_names: Variables | None,
    resolve_inputs: Callable[[ObjectResolver], dict[str, Any]],
    default_labels: Sequence[str] = LABEL_COLUMNS,
) -> list[ColumnMap]:
    """Return each source's column map, with its class or its label column if it has either.

    If `classes` has no names, they are read from the sources, so that labels encode to a new model's class indices.
    """
    column_maps = []
    for name, source in class_sources:
        if name is not None and variables.label:
            raise InputError(f"Classes come from CLASS=FILE or from --label {variables.label}, not both. Remove one.")
        resolver = ObjectResolver(source, variables, saved_names)
        column = None if name else resolver.resolve_role("label", default_labels)
        column_maps.append(resolver.build_column_map(**resolve_inputs(resolver), class_name=name, class_column=column))
        if column in column_maps[-1].values.values():
            raise source.build_error(f"{column} is both the label and a variable. Remove it from the variables.")
    classes = classes if classes.names else discover_classes(classes, column_maps)
    for name, source in class_sources:
        try:
            if name is not None:
                classes.encode_label(name)
        except ValueError as error:
            raise source.build_error(f"its class {error}.") from None
    return [dataclasses.replace(column_map, classes=classes) for column_map in column_maps]
