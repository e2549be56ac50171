"""Text in a written CSV file is never a spreadsheet formula."""

import numpy as np
import pandas as pd
import pytest

from reco.io.formats.discovery import open_sources
from reco.io.formats.writers import escape_csv_text, write_chunks
from reco.io.schema.name_index import NameIndex


@pytest.mark.parametrize("text", ["=1+1", "+x", "-1+2", "@SUM(A1)", "\tx", "\rx", "-", "-1\n"])
def test_formula_is_escaped(text):
    assert escape_csv_text(text) == f"'{text}"


@pytest.mark.parametrize("text", ["", "jet0_pt", "a=b", "-5", "+1.5e-3", "-.5", "'=1"])
def test_numbers_and_non_formula_text_are_unchanged(text):
    assert escape_csv_text(text) == text


@pytest.mark.parametrize("dtype", [object, "U", "S"])
def test_header_and_text_cells_are_escaped_only_in_csv(tmp_path, dtype):
    chunks = [{"event": np.array(texts, dtype), "=tag": np.array([-1, 2])} for texts in (["a", "b"], ["=c", "-5"])]
    write_chunks(tmp_path / "out.csv", chunks, tree="")
    write_chunks(tmp_path / "out.parquet", chunks, tree="")
    expected = {"event": ["a", "b", "'=c", "-5"], "'=tag": [-1, 2, -1, 2]}
    assert pd.read_csv(tmp_path / "out.csv").to_dict("list") == expected
    assert list(pd.read_parquet(tmp_path / "out.parquet")) == ["event", "=tag"]
    (source,) = open_sources(tmp_path / "out.csv")
    assert NameIndex(source).find_column(["=tag"]) == source.columns[1]
