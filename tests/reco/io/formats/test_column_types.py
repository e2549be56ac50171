import awkward as ak
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from reco.io.formats.discovery import open_sources
from training.data.sources import open_class_sources


def read_columns(source):
    return {name: values.tolist() for name, values in next(source.iter_chunks(source.columns)).items()}


@pytest.mark.parametrize("convert", [pd.DataFrame, dict, pa.Table.from_pandas])
def test_extension_types_are_decoded(convert):
    columns = {
        "label": pd.Categorical(["s", None, "b"], categories=["s", "b"]),
        "mass": pd.Categorical([500, None, 300]),
        "flag": pd.array([True, None, False], "boolean"),
        "count": pd.array([1, None, 2], "int64[pyarrow]"),
        "name": pd.array(["a", None, "b"], "string"),
    }
    expected = {
        "label": ["s", "", "b"],
        "mass": [500, np.nan, 300],
        "flag": [1, np.nan, 0],
        "count": [1, np.nan, 2],
        "name": ["a", "", "b"],
    }
    np.testing.assert_equal(read_columns(open_sources(convert(pd.DataFrame(columns)))[0]), expected)


def test_class_enum_is_read_as_member_names(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("y", data=[0, 1], dtype=h5py.enum_dtype({"signal": 0, "background": 1}))
        file.create_dataset("flavour", data=[5, 4], dtype=h5py.enum_dtype({"c": 4, "b": 5}))
    assert read_columns(open_sources(tmp_path / "a.h5")[0]) == {"y": ["signal", "background"], "flavour": [5, 4]}


@pytest.mark.parametrize(
    "convert",
    [ak.Array, pa.table, pa.record_batch, lambda columns: np.rec.fromarrays(list(columns.values()), names="x")],
)
@pytest.mark.parametrize("is_list", [False, True])
def test_dict_of_tables_maps_classes_to_sources(convert, is_list):
    tables = {"top": convert({"x": [1, 2]}), "w": convert({"x": [3, 4]})}
    sources = open_class_sources({name: [table] if is_list else table for name, table in tables.items()})
    assert [(name, read_columns(source)) for name, source in sources] == [("top", {"x": [1, 2]}), ("w", {"x": [3, 4]})]


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ({"Jet": ak.Array([[{"pt": 1}]]), "MET": ak.Array([{"pt": 2}])}, ["Jet_pt", "MET_pt"]),
        ({"jet1": ak.Array([{"pt": 1}]), "jet2": ak.Array([{"pt": 2}])}, ["jet1_pt", "jet2_pt"]),
        ({"PV": ak.Array([{"z": 1}]), "Rho": ak.Array([{"all": 2}])}, ["PV_z", "Rho_all"]),
    ],
)
def test_dict_of_record_arrays_is_one_source(inputs, expected):
    assert [(name, source.columns) for name, source in open_class_sources(inputs)] == [(None, expected)]
