"""CSV files with any common delimiter, decimal commas, blank rows, or a title above the header."""

import contextlib
import csv
import gzip
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions, InvalidRow, ParseOptions, ReadOptions, open_csv

from jetwright.arrays import ArrayDict
from reco.io.formats.csv_header import MISSING_VALUES, NON_TEXT_VALUES, detect_header, is_number
from reco.io.formats.source import Source
from reco.io.formats.suffixes import strip_numeric_suffix

HEAD_LINE_COUNT = 60
MAX_LINE_LENGTH = 1 << 20
BLOCK_BYTES = 8 << 20
MISSING = pa.array(MISSING_VALUES)
NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)$"
AMBIGUOUS_NUMBER = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"  # 1,234 or 1.234: a decimal, or an integer with a separator
GROUPED_INTEGER = "^[1-9]\\d{0,2}([.,' \u00a0\u202f]\\d{3})+$"  # unambiguous in an identifier, which has no fraction
INVALID_IDENTIFIERS = {r"^$": "is empty", r"^\d[.,]\d+[eE]\+?\d+$": "has lost digits, as spreadsheets round numbers"}


class DelimitedSource(Source):
    path: Path

    def __init__(self, path: Path) -> None:
        self.path = path
        self.label = str(path)
        self._is_compressed = strip_numeric_suffix(path).suffix.lower() == ".gz"
        with self._open_text() as file:
            head = list(itertools.islice(iter(lambda: file.readline(MAX_LINE_LENGTH), ""), HEAD_LINE_COUNT))
        if any("\0" in line for line in head):
            raise self.build_error("not UTF-8 text (UTF-16, or a binary file). Save it as CSV in UTF-8.")
        try:
            self.delimiter, self.header_index, self.columns = detect_header(head)
        except ValueError as error:
            raise self.build_error(str(error)) from None
        rows = csv.reader(head[self.header_index + 1 :], delimiter=self.delimiter)
        first_cells = itertools.zip_longest(*rows, fillvalue="")
        self._text_columns = {name for name, cells in zip(self.columns, first_cells, strict=False) if _is_text(cells)}

    def is_numeric_column(self, name: str) -> bool:
        return name not in self._text_columns

    def _open_text(self) -> IO[str]:
        opener = gzip.open if self._is_compressed else open
        return opener(self.path, "rt", encoding="utf-8-sig", errors="replace")

    def iter_chunks(self, numbers: Sequence[str], identifiers: Sequence[str] = ()) -> Iterator[ArrayDict]:
        names = [*numbers, *identifiers]
        if duplicates := [name for name in names if self.columns.count(name) > 1]:
            raise self.build_error(f"the header names {duplicates[0]} twice. Rename or remove one.")
        first_row = 0
        validator = _DecimalMarkValidator(self)
        for block in self._iter_blocks():
            cells = {name: block[self.columns.index(name)] for name in names}
            chunk = {name: self._parse_values(name, cells[name], first_row, validator) for name in numbers}
            validator.reject_ambiguous_comma()
            yield chunk | {name: self._parse_identifiers(name, cells[name], first_row) for name in identifiers}
            first_row += len(block)

    def _iter_blocks(self) -> Iterator[pa.RecordBatch]:
        """Yield blocks of text cells, without blank rows."""
        invalid_rows: list[InvalidRow] = []

        def handle_error(row: InvalidRow) -> str:
            if _is_blank([row.text.replace(self.delimiter, "")]):
                return "skip"
            invalid_rows.append(row)
            return "error"

        names = [str(index) for index in range(len(self.columns))]
        skip_rows = self.header_index + 1
        try:
            for block in open_csv(
                pa.input_stream(self.path, compression="gzip" if self._is_compressed else None),
                ReadOptions(use_threads=False, block_size=BLOCK_BYTES, skip_rows=skip_rows, column_names=names),
                ParseOptions(delimiter=self.delimiter, newlines_in_values=True, invalid_row_handler=handle_error),
                ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
            ):
                is_blank = np.ones(len(block), bool)
                for column in block.columns:
                    if is_blank.any():
                        is_blank &= pc.equal(pc.ascii_trim_whitespace(column), "").to_numpy(zero_copy_only=False)
                if not is_blank.all():
                    yield block.filter(~is_blank) if is_blank.any() else block
        except pa.ArrowInvalid as error:
            if invalid_rows:
                raise self.build_error(
                    f"{invalid_rows[0].actual_columns} cells where the header has {len(names)}. The file is truncated, "
                    f"the row is not an event, or a value has an unquoted '{self.delimiter}'. Correct or remove it.",
                    next((row for row, (_, cells) in enumerate(self._iter_rows()) if len(cells) != len(names)), None),
                ) from None
            if "Empty CSV" not in str(error):
                raise

    def _iter_rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield the line number and the cells of each data row."""
        with self._open_text() as file:
            reader = csv.reader(itertools.islice(file, self.header_index + 1, None), delimiter=self.delimiter)
            yield from ((self.header_index + 1 + reader.line_num, cells) for cells in reader if not _is_blank(cells))

    def format_row_location(self, row: int) -> str:
        return next((f"line {line}" for line, _ in itertools.islice(self._iter_rows(), row, None)), f"row {row + 1}")

    def _parse_values(self, name: str, cells: pa.Array, first_row: int, validator: _DecimalMarkValidator) -> np.ndarray:
        cells = pc.utf8_trim_whitespace(cells)
        if name in self._text_columns:
            return _decode_text(cells)
        if pc.all(pc.ascii_is_decimal(cells)).as_py() and (integers := _parse_integers(cells)) is not None:
            return integers
        validator.update(name, cells, first_row)
        try:
            values = pc.cast(pc.if_else(pc.equal(cells, ""), None, cells), pa.float64())
        except pa.ArrowInvalid:
            text = pc.ascii_lower(cells)
            for old, new in ((",", "."), ("\N{MINUS SIGN}", "-"), ("true", "1"), ("false", "0")):
                text = pc.replace_substring(text, old, new)
            text = pc.if_else(pc.is_in(text, MISSING), None, text)
            if (row := pc.index(pc.match_substring_regex(text, NUMBER), False).as_py()) >= 0:
                cell = cells[row].as_buffer().to_pybytes()[:40].decode(errors="replace")
                message = f"{name} is {cell!r}, not a number. Write numbers without units or thousands separators."
                raise self.build_error(message, first_row + row) from None
            values = pc.cast(text, pa.float64())
        return np.asarray(values.to_numpy(zero_copy_only=False))

    def _parse_identifiers(self, name: str, cells: pa.Array, first_row: int) -> np.ndarray:
        """Return 64-bit integers if all `cells` are integers, and otherwise text."""
        cells = pc.utf8_trim_whitespace(cells)
        for pattern, cause in INVALID_IDENTIFIERS.items():
            if (row := pc.index(pc.match_substring_regex(cells, pattern), True).as_py()) >= 0:
                raise self.build_error(f"{name} {cause}. Save every identifier in full, as text.", first_row + row)
        is_grouped = pc.match_substring_regex(cells, GROUPED_INTEGER)
        digits = pc.if_else(is_grouped, pc.replace_substring_regex(cells, r"\D", ""), cells)
        digits = pc.replace_substring_regex(digits, r"^\+?(-?\d+)([.,]0{1,2})?$", r"\1")
        is_integer = pc.all(pc.match_substring_regex(digits, r"^(0|-?[1-9]\d*)$")).as_py()
        integers = _parse_integers(digits) if is_integer else None
        return _decode_text(cells) if integers is None else integers


def _parse_integers(cells: pa.Array) -> np.ndarray | None:
    for data_type in (pa.int64(), pa.uint64()):
        with contextlib.suppress(pa.ArrowInvalid):
            return np.asarray(pc.cast(cells, data_type).to_numpy())
    return None


def _decode_text(cells: pa.Array) -> np.ndarray:
    """Convert text cells to an array, without the apostrophe that `escape_csv_text` adds."""
    unescaped = pc.replace_substring_regex(cells, r"^'([=+\-@\t\r])", r"\1")
    return np.asarray(unescaped.to_numpy(zero_copy_only=False))


class _DecimalMarkValidator:
    """Checks that a file has one decimal mark, so that a thousands separator is never parsed as one."""

    def __init__(self, source: DelimitedSource) -> None:
        self.source = source
        self.examples: dict[str, tuple[int, str]] = {}  # the row and a description of the first cell with each mark
        self.comma_is_decimal = False

    def update(self, name: str, cells: pa.Array, first_row: int) -> None:
        for mark in ".,":
            if mark not in self.examples or (mark == "," and not self.comma_is_decimal):
                has_mark = pc.match_substring(cells, mark)
                if (row := pc.index(has_mark, True).as_py()) >= 0:
                    self.examples.setdefault(mark, (first_row + row, f"{name} is {cells[row]}"))
                    if mark == ",":
                        is_ambiguous = pc.match_substring_regex(cells.filter(has_mark), AMBIGUOUS_NUMBER)
                        self.comma_is_decimal = not pc.all(is_ambiguous).as_py()
        if len(self.examples) == 2:
            point_row, point_example = self.examples["."]
            comma_row, comma_example = self.examples[","]
            raise self.source.build_error(
                f"{point_example}, but on {self.source.format_row_location(comma_row)} {comma_example}, so the decimal "
                "mark is ambiguous. Save the file with one decimal mark and no thousands separators.",
                point_row,
            )

    def reject_ambiguous_comma(self) -> None:
        if "," in self.examples and not self.comma_is_decimal and self.source.delimiter == ",":
            row, example = self.examples[","]
            message = f"{example}, whose comma may be a thousands separator. Save the file with decimal points."
            raise self.source.build_error(message, row)


def _is_text(cells: Sequence[str]) -> bool:
    """Whether `cells` contain words and no number. A cell such as "12 GeV" is a malformed number, not a word."""
    texts = [text for cell in cells if (text := cell.strip().lower()) not in NON_TEXT_VALUES]
    return any(text[0].isalpha() or text[0] == "'" for text in texts) and not any(map(is_number, texts))


def _is_blank(cells: list[str]) -> bool:
    return not any(cell.strip() for cell in cells)
