"""Detection of the delimiter and the header of a CSV file from its first lines."""

import csv
import math
import re
import statistics
from typing import NamedTuple

DELIMITERS = ",;\t| "
MISSING_VALUES = ("", "na", "n/a", "#n/a", "null", "none")
NON_TEXT_VALUES = {*MISSING_VALUES, "nan", "true", "false"}
MAX_SAMPLE_ROWS = 5
UNIT = re.compile(r"[\[(].*[\])]|[kmgt]?ev|rad", re.IGNORECASE)
MALFORMED_NUMBER = re.compile(r"^#.*[!?]$|(?<![\w.])\d")  # such as #DIV/0! or 12 GeV

type Rows = dict[int, list[str]]  # the cells of each non-blank line, by line index


class _Candidate(NamedTuple):
    rank: tuple[int, ...]
    delimiter: str
    line_index: int
    names: list[str]


def detect_header(lines: list[str]) -> tuple[str, int, list[str]]:
    """Return the delimiter, the index of the header in `lines`, and the column names.

    The last of `lines` are assumed to be data. The delimiter is the one that splits them into numbers, and into as many
    cells as a row of names above them.

    Raises:
        ValueError: If there is no header, or if the columns are aligned with runs of spaces.
    """
    candidates = [candidate for delimiter in DELIMITERS if (candidate := _evaluate_delimiter(lines, delimiter))]
    best = max(candidates, key=lambda candidate: candidate.rank, default=None)
    if best is None or not best.names:
        raise ValueError("no header. The table requires a row of column names, such as jet0_pt, jet0_eta.")
    if best.delimiter == " " and "" in best.names[1:-1]:
        columns = zip(*_split_lines(lines[best.line_index :], " ").values(), strict=False)
        if any(not name and any(cells) for name, *cells in list(columns)[1:]):
            raise ValueError("its columns are aligned with runs of spaces. Separate them with commas or single spaces.")
    return best.delimiter, best.line_index, [best.names[0].lstrip("# "), *best.names[1:]]


def _split_lines(lines: list[str], delimiter: str) -> Rows:
    """Split each line separately, so that an unbalanced quote in a title does not affect the following lines."""
    rows = {}
    for index, line in enumerate(lines):
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=delimiter != " "), [])
        if line.strip(f"{DELIMITERS}\n") and any(cells := [cell.strip() for cell in cells]):
            rows[index] = cells
    return rows


def _evaluate_delimiter(lines: list[str], delimiter: str) -> _Candidate | None:
    try:
        rows = _split_lines(lines, delimiter)
    except csv.Error:  # a long line without this delimiter exceeds the field size limit
        return None
    if not rows:
        return None
    sample = list(reversed(rows.values()))[: min(MAX_SAMPLE_ROWS, math.ceil(len(rows) / 3))]
    width = statistics.mode(map(len, sample))
    if delimiter == " ":  # numpy.savetxt starts the header with "# "
        rows |= {index: cells[1:] for index, cells in rows.items() if cells[0] == "#" and len(cells) == width + 1}
    full_rows = [row for row in sample if len(row) == width]
    numbers = [(index, cell) for row in full_rows for index, cell in enumerate(row) if is_number(cell)]
    line_index = _find_header_index(rows, width, {index for index, _ in numbers})
    names = [] if line_index is None else rows[line_index]
    numeric_length = sum(len(cell) for _, cell in numbers)
    # Names and text cells often contain spaces, so any other delimiter that fits takes precedence over the space.
    rank = (bool(numbers), len(names) == width, width > 1, delimiter != " ", numeric_length, width)
    return _Candidate(rank, delimiter, line_index or 0, names)


def _find_header_index(rows: Rows, width: int, numeric_columns: set[int]) -> int | None:
    """Return the index of the row with the most names above the data, preferring rows of `width` cells."""
    header_index = None
    header_rank = (False, 0)
    for index, cells in rows.items():
        name_columns = {column for column, cell in enumerate(cells) if _is_name(cell)}
        has_width = len(cells) == width
        is_below_header = header_index is not None and header_rank[0] and _is_filled(rows[header_index])
        if has_width and is_below_header and (any(map(is_number, cells)) or not name_columns or not numeric_columns):
            break
        if has_width and _is_filled(cells) and not name_columns & numeric_columns:
            # The first data row, unless it is a header such as `0,1,2,label`, or no column is numeric.
            return index if not is_below_header and _has_unique_names(index, rows) else header_index
        rank = (has_width, len(name_columns))
        has_enough_names = len(name_columns) >= (1 if has_width else 2)
        # Of two rows with equally many names, the first is a title.
        if has_enough_names and rank >= header_rank and not (is_below_header and _is_body_row(index, rows)):
            header_index = index
            header_rank = rank
    return header_index


def _is_body_row(line_index: int, rows: Rows) -> bool:
    """Return whether a row of text below a possible header contains units or malformed data, and not column names."""
    cells = rows[line_index]
    has_malformed_number = line_index - 1 in rows and any(map(MALFORMED_NUMBER.search, cells))
    return has_malformed_number or any(map(UNIT.fullmatch, cells)) or not _has_unique_names(line_index, rows)


def _has_unique_names(line_index: int, rows: Rows) -> bool:
    """Return whether a row has names, none of which occurs in another row, and no number but column indices."""
    cells = rows[line_index]
    names = set(filter(_is_name, cells))
    indices = [int(cell) if cell.isdecimal() else math.nan for cell in cells if is_number(cell)]
    has_only_indices = len(indices) != 1 and indices == sorted(set(filter(math.isfinite, indices)))
    is_repeated = any(names.intersection(row) for index, row in rows.items() if index > line_index)
    return bool(names) and has_only_indices and not is_repeated


def _is_filled(cells: list[str]) -> bool:
    """Return whether most cells are non-empty. A spreadsheet pads a title with empty cells."""
    return 2 * sum(map(bool, cells)) > len(cells)


def _is_name(cell: str) -> bool:
    return any(map(str.isalpha, cell)) and not is_number(cell) and cell.lower() not in NON_TEXT_VALUES


def is_number(cell: str) -> bool:
    try:
        float(cell.replace(",", "."))
    except ValueError:
        return False
    return True
