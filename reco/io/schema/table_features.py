"""Selecting the default features of a table, and reporting the columns that are excluded."""

import contextlib
import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from jetwright.errors import InputError
from reco.io.formats.source import LABEL_COLUMNS, Source, translate_read_errors
from reco.io.schema.bookkeeping import is_bookkeeping
from reco.io.schema.column_resolver import IDENTIFIERS, ColumnResolver
from reco.io.schema.name_index import normalise_name
from reco.io.schema.text_values import TEXT_DTYPE_KINDS, parse_numbers

log = logging.getLogger("jetwright")

RESERVED_NAMES = {normalise_name(name) for names in (LABEL_COLUMNS, *IDENTIFIERS.values()) for name in names}
# Why a column is excluded, and how to include it.
BOOKKEEPING = "bookkeeping or truth; to include one, list it with the other features in -j"
NOT_IN_EVERY_FILE = "not in every file; to include one, add it to the other files"
TEXT = "text; to include one, encode it as numbers, such as a 0/1 column for each category"
NOT_SCALAR = "lists, or another type than a number; to include one, store each number in a separate column"
UNREADABLE = "nested or pickled objects; to include one, store it as a numeric column"


def select_features(resolvers: Sequence[ColumnResolver], other_uses: Iterable[str | None]) -> list[str]:
    """Return the numeric columns that every source has, except for bookkeeping and the columns in `other_uses`.

    One warning for each reason names the excluded columns.
    """
    excluded: dict[str, list[str]] = defaultdict(list)
    candidates = []
    for column in list_unassigned_columns(resolvers, other_uses):
        if normalise_name(column) in RESERVED_NAMES or is_bookkeeping(column):
            excluded[BOOKKEEPING].append(column)
        elif all(resolver.name_index.find_column([column]) for resolver in resolvers):
            candidates.append(column)
        else:
            excluded[NOT_IN_EVERY_FILE].append(column)
    resolvers[0].validate_variable_count(len(candidates))
    # A source without rows has no reliable column types.
    while len(resolvers) > 1 and _is_empty(resolvers[0].source):
        resolvers = resolvers[1:]
    features: list[str] = []
    for column in candidates:
        reason = _find_type_mismatch(resolvers[0], column)
        if reason in (TEXT, UNREADABLE) and any(_has_numbers(resolver, column) for resolver in resolvers[1:]):
            reason = None
        (excluded[reason] if reason else features).append(column)
    for reason, columns in excluded.items():
        warn_unused_columns(columns, reason)
    return features


def list_unassigned_columns(resolvers: Sequence[ColumnResolver], other_uses: Iterable[str | None]) -> list[str]:
    """Return the columns of all sources that are no identifier, weight, label or spectator, nor in `other_uses`."""
    other_uses = list(other_uses)
    columns: list[str] = []
    previous_names: set[str] = set()
    for resolver in resolvers:
        column_map = resolver.build_column_map()
        is_label_specified = "label" in resolver.variables.model_fields_set
        label = None if is_label_specified else resolver.name_index.find_column(LABEL_COLUMNS)
        assigned = [*other_uses, *column_map.identifiers.values(), *column_map.spectators, column_map.weight, label]
        skipped_names = previous_names | {normalise_name(name) for name in assigned if name}
        columns += [column for column in resolver.source.columns if normalise_name(column) not in skipped_names]
        previous_names.update(map(normalise_name, resolver.source.columns))
    return columns


def warn_unused_columns(columns: Sequence[str], reason: str) -> None:
    if columns:
        log.warning("Not used as features: %s (%s).", ", ".join(name or "(unnamed)" for name in columns), reason)


def _is_empty(source: Source) -> bool:
    with translate_read_errors(source.label):
        return source.is_empty()


def _has_numbers(resolver: ColumnResolver, column: str) -> bool:
    """Return whether `column` is numeric and has a finite value in the source's first chunk."""
    column = resolver.name_index.find_column([column]) or column
    with contextlib.suppress(InputError), translate_read_errors(resolver.source.label):
        if resolver.source.is_numeric_column(column):
            return bool(np.isfinite(resolver.source.read_first_chunk(column)).any())
    return False


def _find_type_mismatch(resolver: ColumnResolver, column: str) -> str | None:
    """Return why `column` cannot be a feature, or None. Strings are numeric unless most of them fail to parse."""
    column = resolver.name_index.find_column([column]) or column
    with translate_read_errors(resolver.source.label):
        if resolver.source.is_numeric_column(column):
            return None
    try:
        with translate_read_errors(resolver.source.label):
            values = resolver.source.read_first_chunk(column)
    except InputError:
        return UNREADABLE
    if values.ndim > 1 or values.dtype.kind not in TEXT_DTYPE_KINDS:
        return NOT_SCALAR
    numbers, is_invalid = parse_numbers(values)
    return TEXT if is_invalid.sum() > np.isfinite(numbers).sum() else None
