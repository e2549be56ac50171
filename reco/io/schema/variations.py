"""Systematic variations: named replacements of the columns that a model reads."""

import dataclasses
import re

from jetwright.errors import InputError, suggest_names
from reco.io.schema.column_map import ColumnMap
from reco.io.schema.column_resolver import ColumnResolver
from reco.io.schema.variables import Variables

MAX_VARIATIONS = 500


def resolve_variations(column_map: ColumnMap, variations: dict[str, dict[str, str]]) -> ColumnMap:
    if len(variations) > MAX_VARIATIONS:
        raise InputError(f"--variations: received {len(variations)}; the limit is {MAX_VARIATIONS}. Split them.")
    source = column_map.source
    resolver = ColumnResolver(source, Variables())
    columns_read = [name for group in column_map.collections.values() for names in group.values() for name in names]
    columns_read += column_map.values.values()
    resolved: dict[str, dict[str, str]] = {name: {} for name in variations}
    for name, replacements in variations.items():
        if not re.fullmatch(r"\w{1,100}", name, re.ASCII) or not replacements:
            raise InputError(f"--variations: expected names such as jesUp, each with a replacement. Received: {name!r}")
        for old, new in replacements.items():
            nominal = resolver.find_columns([old])
            varied = resolver.find_columns([new])
            if not nominal or not set(nominal) <= set(columns_read):
                suggestion = suggest_names(old, columns_read)
                raise source.build_error(f"{name} replaces {old}, which the model does not read. {suggestion}")
            if not varied:
                raise resolver.build_missing_error(new, f"which {name} requires")
            if len(varied) != len(nominal):
                raise source.build_error(f"{new} has {len(varied)} columns and {old} {len(nominal)}. Add the others.")
            resolved[name] |= dict(zip(nominal, varied, strict=True))
    return dataclasses.replace(column_map, variations=resolved)
