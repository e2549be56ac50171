"""Lookup of columns by name, ignoring letter case, punctuation and numbering."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable

from reco.io.formats.source import Source

DIGITS = re.compile(r"(?<![0-9])[0-9]{1,4}(?![0-9])")
RANK = re.compile(r"(?:sub_?){0,9}lead(?:ing)?", re.IGNORECASE)  # Leading counts as 0, and Subleading as 1

type _SeriesByStem = dict[str, dict[int, list[str]]]


def normalise_name(name: str) -> str:
    """Return `jetpt` for each of `INPUTS/Jet/pt`, `jet_pt` and `Jet PT`."""
    return re.sub(r"^(inputs|targets)/|[\W_]", "", name.lower())


class NameIndex:
    """A source's columns by normalised name. Each lookup returns the result for the first alias that has one."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._columns: dict[str, list[str]] = defaultdict(list)
        for column in dict.fromkeys(source.columns):
            self._columns[normalise_name(column)].append(column)
        # Digits take precedence: if jet1_pt and jet2_pt exist, leading_jet_pt is a copy and not an additional jet.
        by_rank = self._index_series(RANK, lambda rank: rank.lower().count("sub"))
        self._series = by_rank | self._index_series(DIGITS, int)

    def _index_series(self, pattern: re.Pattern[str], to_number: Callable[[str], int]) -> _SeriesByStem:
        series: _SeriesByStem = defaultdict(lambda: defaultdict(list))
        for column in dict.fromkeys(self.source.columns):
            for match in pattern.finditer(column):
                stem = normalise_name(column[: match.start()] + column[match.end() :])
                series[stem][to_number(match[0])].append(column)
        return series

    def list_numbered_stems(self) -> list[str]:
        """Return the normalised names of the numbered columns, without their numbers."""
        return list(self._series)

    def find_column(self, aliases: Iterable[str]) -> str | None:
        for alias in aliases:
            if columns := self._columns.get(normalise_name(alias)):
                return alias if alias in columns else self._get_unique_column(columns)
        return None

    def find_series(self, aliases: Iterable[str]) -> dict[int, str]:
        """Return columns such as `jet0_pt`, `jet1_pt`, …, keyed by their numbers in ascending order."""
        for alias in aliases:
            if series := self._series.get(normalise_name(alias)):
                return {number: self._get_unique_column(series[number]) for number in sorted(series)}
        return {}

    def _get_unique_column(self, columns: list[str]) -> str:
        if len(columns) > 1:
            raise self.source.build_error(f"{' and '.join(columns)} are ambiguous. Remove one, or select one with -j.")
        return columns[0]
