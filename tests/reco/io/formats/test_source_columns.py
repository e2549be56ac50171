"""Column types of in-memory tables and Parquet files, sources without rows, and source names."""

import awkward as ak
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot

from jetwright.errors import InputError
from reco.io.formats.discovery import open_sources
from reco.io.formats.memory import MemorySource
from training import classify


@pytest.fixture(params=["pandas", "pandas_arrow", "arrow", "parquet"])
def convert_frame(request, tmp_path):
    def convert(frame):
        table = pa.Table.from_pandas(frame)
        if request.param == "parquet":
            pq.write_table(table, tmp_path / "table.parquet")
            return open_sources(tmp_path / "table.parquet")[0]
        tables = {"pandas": frame, "pandas_arrow": table.to_pandas(types_mapper=pd.ArrowDtype), "arrow": table}
        return MemorySource(tables[request.param])

    return convert


def test_encoded_and_nullable_columns_are_read_as_values(convert_frame):
    columns = {
        "category": pd.Categorical([30, None, 10]),
        "integer": pd.array([30, None, 10], "Int64"),
        "real": pd.array([30, None, 10], "Float32"),
        "flag": pd.array([True, None, False], "boolean"),
        "text": pd.Categorical(["b", None, "a"]),
        "event": pd.array([2**60 + 1, 2, 3], "Int64"),
    }
    source = convert_frame(pd.DataFrame(columns))
    [chunk] = source.iter_chunks(list(columns)[:-1], ["event"])
    for name in ("category", "integer", "real"):
        np.testing.assert_array_equal(chunk[name], [30, np.nan, 10])
    np.testing.assert_array_equal(chunk["flag"], [1, np.nan, 0])
    assert chunk["text"].tolist() == ["b", "", "a"]
    assert chunk["event"].tolist() == [2**60 + 1, 2, 3]
    assert [name for name in columns if not source.is_numeric_column(name)] == ["text"]
    with pytest.raises(InputError, match="some events have no integer"):
        list(source.iter_chunks([], ["integer"]))


@pytest.mark.parametrize("dtype", ["category", "string", "str", object])
def test_missing_text_label_is_an_error(tmp_path, dtype):
    frame = pd.DataFrame({"x": np.arange(4.0), "label": pd.Series(["a", "b", None, "a"], dtype=dtype)})
    frame.to_parquet(tmp_path / "table.parquet")
    for inputs in (frame, tmp_path / "table.parquet"):
        with pytest.raises(InputError, match="2: label is empty"):
            classify.fit(inputs, tmp_path / "run")


def test_structured_array_and_nested_arrow_table_are_read():
    records = np.array([(1.5, [2, 3], b"ab")], [("x", "f4"), ("pair", "i4", 2), ("tag", "S2")])
    [chunk] = MemorySource(records).iter_chunks(["x", "pair", "tag"])
    assert {name: values.tolist() for name, values in chunk.items()} == {"x": [1.5], "pair": [[2, 3]], "tag": ["ab"]}
    [chunk] = MemorySource(pa.table({"Jet": [[{"pt": 3.0}, {"pt": 2.0}], []]})).iter_chunks(["Jet_pt"])
    assert chunk["Jet_pt"].tolist() == [[3, 2], [None, None]]


@pytest.mark.parametrize("row_count", [0, 2])
@pytest.mark.parametrize("file_format", ["TTree", "RNTuple", "Parquet", "memory"])
def test_column_types_are_known_without_rows(tmp_path, file_format, row_count):
    table = ak.Array({"number": [1.5, 2.5], "list": [[1.0], []], "text": ["a", "b"]})[:row_count]
    inputs = table
    if file_format == "Parquet":
        inputs = tmp_path / "table.parquet"
        ak.to_parquet(table, inputs, extensionarray=False)
    elif file_format != "memory":
        inputs = tmp_path / "table.root"
        with uproot.recreate(inputs) as file:
            create = file.mktree if file_format == "TTree" else file.mkrntuple
            tree = create("Events", {name: table[name].type.content for name in table.fields})
            if row_count:
                tree.extend({name: table[name] for name in table.fields})
    [source] = open_sources(inputs)
    assert source.is_empty() == (row_count == 0)
    assert [source.is_numeric_column(name) for name in table.fields] == [True, False, False]


@pytest.mark.parametrize(("rows", "expected"), [("", True), ("\n,\n", True), ("1,2\n", False)])
def test_csv_without_rows_is_empty(tmp_path, rows, expected):
    (tmp_path / "table.csv").write_text(f"x,y\n{rows}")
    assert open_sources(tmp_path / "table.csv")[0].is_empty() == expected


@pytest.mark.parametrize(
    ("file_name", "expected"), [("a.root.1", "a.1"), ("a.root", "a"), ("a.csv.gz", "a"), ("a.1.root", "a.1")]
)
def test_name_drops_only_the_format_suffix(tmp_path, file_name, expected):
    source = MemorySource({})
    source.path = tmp_path / file_name
    assert source.name == expected
