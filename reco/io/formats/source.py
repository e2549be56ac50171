"""The base class of the readers, which yield named columns in chunks."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from jetwright.arrays import ArrayDict, count_rows
from jetwright.errors import InputError
from reco.io.formats.jagged import JaggedColumn, split_rows

CHUNK_ROWS = 50_000
CHUNK_VALUES = 4_000_000  # limits a chunk of images to tens of megabytes
MAX_TOTAL_VALUES = 8_000_000  # in all the columns of a chunk that are not images or lists
MAX_OBJECTS = 1000
IMAGE_RANKS = (3, 4)  # of a column of images, without or with channels
LABEL_COLUMNS = ("label", "labels", "target", "class", "is_signal")


class Source(ABC):
    """A file, tree or in-memory table. A column is [rows], [rows, objects] with absent objects masked, or images."""

    label: str  # its name in messages
    path: Path | None = None
    columns: list[str]
    row_count: int | None = None  # if the file's metadata record it
    images: Mapping[str, tuple[int, ...]] = {}  # the shape of one image, for each column of images
    shapes: Mapping[str, tuple[int, ...]] = {}  # of the columns that are stored as rectangular arrays
    column_term = "column"  # the format's terms, for messages
    row_term = "entry"
    url: str | None = None  # of a remote file, which has no path

    @property
    def name(self) -> str:
        """The file name without its format suffix. A grid job's number is retained: `a.root.1` becomes `a.1`."""
        if match := re.fullmatch(r"(.+)\.[a-z]\w+((?:\.\d+)+)", self._file_path.name, re.IGNORECASE):
            return match[1] + match[2]
        return Path(self._file_path.name.removesuffix(".gz")).stem

    @property
    def directory_name(self) -> str:
        return self._file_path.absolute().parent.name

    @property
    def _file_path(self) -> Path:
        return self.path or Path(urlsplit(self.url).path if self.url else "arrays")

    def __getstate__(self) -> dict[str, Any]:
        """Make `path` absolute, since a worker process may have another working directory."""
        return self.__dict__ | ({"path": self.path.absolute()} if self.path else {})

    @abstractmethod
    def iter_chunks(self, numbers: Sequence[str], identifiers: Sequence[str] = ()) -> Iterator[ArrayDict]:
        """Yield the columns `numbers` and `identifiers` in chunks. Identifiers are never rounded, and may be text."""

    def is_empty(self) -> bool:
        """Whether the source has no rows."""
        if self.row_count is not None:
            return self.row_count == 0
        try:
            return not self.columns or next(self.iter_chunks(self.columns[:1]), None) is None
        except InputError:  # an invalid value or shape, which is reported if the column is used
            return False

    def is_numeric_column(self, name: str) -> bool:
        """Whether the column `name` has one number per row, as opposed to text, lists or images."""
        if name in self.images or len(self.shapes.get(name, ())) > 1:
            return False
        try:
            return self.is_numeric_array(name, self.read_first_chunk(name))
        except InputError:
            return False

    def read_first_chunk(self, name: str) -> np.ndarray:
        return next(self.iter_chunks([name]), {name: np.zeros(0)})[name]

    def is_numeric_array(self, name: str, array: Any) -> bool:
        """Whether a NumPy or awkward `array`, which may be empty, has the type of one number per row."""
        if array.ndim != 1 or getattr(array, "fields", None):
            return False
        values = self._convert_array(name, array)
        return isinstance(values, np.ndarray) and values.dtype.kind in "fiub"

    def get_chunk_size(self, names: Sequence[str]) -> int:
        image_size = max(math.prod(self.images.get(name, ())) for name in names)
        row_size = sum(math.prod(self.shapes.get(name, ())[1:]) for name in names if name not in self.images)
        return max(1, min(CHUNK_ROWS, CHUNK_VALUES // image_size, MAX_TOTAL_VALUES // max(1, row_size)))

    def format_row_location(self, row: int) -> str:
        """Return how messages refer to `row`, an index from the start of the source."""
        return f"{self.row_term} {row}"

    def build_error(self, message: str, row: int | None = None) -> InputError:
        return InputError(f"{self.label}{'' if row is None else f', {self.format_row_location(row)}'}: {message}")

    def validate_width(self, name: str, width: int) -> None:
        if width > MAX_OBJECTS:
            message = f"{name} has {width:,} objects in one event; the limit is {MAX_OBJECTS:,}. Store fewer objects."
            raise self.build_error(message)

    def split_chunk(self, arrays: Mapping[str, Any]) -> Iterator[ArrayDict]:
        """Pad NumPy or awkward `arrays` of equal length, in several chunks if a few lists are far longer than most."""
        columns = {name: self._convert_array(name, array) for name, array in arrays.items()}
        jagged_columns = [column for column in columns.values() if isinstance(column, JaggedColumn)]
        for rows in split_rows(jagged_columns, count_rows(columns)):
            yield {name: column[rows] for name, column in columns.items()}

    def _convert_array(self, name: str, array: Any) -> np.ndarray | JaggedColumn:
        if isinstance(array, np.ndarray):
            return array
        import awkward as ak

        if array.ndim == 1 and not array.fields:
            values: np.ndarray = ak.to_numpy(array)
            return values
        if array.ndim != 2 or array.fields:
            raise self.build_error(f"{name} has type {array.type.content}; expected numbers or lists of numbers.")
        lengths = ak.to_numpy(ak.fill_none(ak.num(array), 0))
        self.validate_width(name, lengths.max(initial=0))
        return JaggedColumn(ak.to_numpy(ak.flatten(array)), lengths)


def redact_credentials(text: str) -> str:
    """Remove the user information and query of each URL in `text`, so that no token is logged or saved."""
    return re.sub(r"(?<=://)[^/@\s]*@", "", re.sub(r"(://[^\s?]*)\?[^\s'\"]*", r"\1", text))


@contextmanager
def translate_read_errors(label: str) -> Iterator[None]:
    """Raise an `InputError` that names `label` for any exception, since a corrupt file can cause one of any type."""
    try:
        yield
    except InputError, MemoryError:
        raise
    except Exception as error:
        cause = " ".join(redact_credentials(str(error)).split())[:300] or type(error).__name__
        hint = "It may be truncated, corrupt or in another format; copy or write it again."
        raise InputError(f"{label}: cannot be read ({cause}). {hint}") from error
