import gzip

import h5py
import numpy as np
import pytest
import uproot

from jetwright.errors import InputError
from reco.io.formats.discovery import open_sources
from reco.io.formats.writers import validate_output_paths


def read_values(inputs):
    return [
        int(value) for source in open_sources(inputs) for chunk in source.iter_chunks(["x"]) for value in chunk["x"]
    ]


@pytest.fixture
def input_directory(tmp_path):
    for value, name in enumerate(["a.root", "b.pool.root.1", "c.ROOT.12", "c.root.2.part"]):
        with uproot.recreate(tmp_path / name) as file:
            file.mktree("Events", {"x": "int64"}).extend({"x": np.array([value])})
    with h5py.File(tmp_path / "d.h5.1", "w") as file:
        file["x"] = [4]
    (tmp_path / "e.CSV.GZ.1").write_bytes(gzip.compress(b"x,y\n5,0\n"))
    return tmp_path


def test_a_directory_is_read_with_numeric_suffixes_and_logs_skipped_entries(input_directory, caplog):
    (input_directory / "0000").mkdir()
    (input_directory / "table.txt").write_text("x,y\n6,0\n")
    (input_directory / "table.dat").touch()
    assert read_values(input_directory) == [0, 1, 2, 4, 5]
    for name in ("0000", "table.txt", "table.dat", "c.root.2.part"):
        assert f"skipped {name} (" in caplog.text


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [("b.pool.root.1", [1]), ("c.ROOT.12:Events", [2]), ("*.root*:Events", [0, 1]), ("d.h5.1:/", [4])],
)
def test_numeric_suffixes_in_paths_and_globs(input_directory, pattern, expected):
    assert read_values(f"{input_directory}/{pattern}") == expected


def test_a_numeric_suffix_in_a_url(input_directory):
    assert read_values(f"{input_directory.as_uri()}/b.pool.root.1:Events") == [1]


def test_a_partial_download_is_rejected(input_directory):
    with pytest.raises(InputError, match="partial download"):
        read_values(input_directory / "c.root.2.part")


def test_an_output_has_no_numeric_suffix(tmp_path):
    with pytest.raises(InputError, match="cannot be written"):
        validate_output_paths([tmp_path / "a.root.1"], [])
