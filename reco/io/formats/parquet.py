"""Parquet files, with scalar or list columns."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from jetwright.arrays import ArrayDict
from reco.io.formats.arrow import convert_arrow, validate_identifiers
from reco.io.formats.source import Source


class ParquetSource(Source):
    path: Path
    row_term = "row"

    def __init__(self, path: Path) -> None:
        self.path = path
        self.label = str(path)
        with pq.ParquetFile(path) as file:
            self.schema = file.schema_arrow
            self.row_count = file.metadata.num_rows
        self.columns = self.schema.names

    def is_numeric_column(self, name: str) -> bool:
        return self.is_numeric_array(name, convert_arrow(pa.nulls(0, self.schema.types[self.columns.index(name)])))

    def iter_chunks(self, numbers: Sequence[str], identifiers: Sequence[str] = ()) -> Iterator[ArrayDict]:
        names = [*numbers, *identifiers]
        with pq.ParquetFile(self.path) as file:
            for batch in file.iter_batches(self.get_chunk_size(names), columns=names):
                columns = {name: batch[name] for name in batch.column_names}
                validate_identifiers(self, columns, identifiers)
                yield from self.split_chunk({name: convert_arrow(column) for name, column in columns.items()})
