import os
import pickle

import h5py
import numpy as np
import pandas as pd
import pytest

from jetwright.errors import InputError
from reco.io.formats import pandas_hdf5
from reco.io.formats.discovery import open_sources
from reco.physics.kinematics import compute_four_momentum
from tests.support.helpers import EXAMPLE, TTBAR, assert_same_events
from training.tasks.assignment.schema import read_events

PARAMETRIZE_FORMAT = pytest.mark.parametrize("storage_format", ["fixed", "table"])


@PARAMETRIZE_FORMAT
def test_a_flat_frame_equals_its_csv(tmp_path, storage_format):
    table = pd.read_csv(EXAMPLE, nrows=200).assign(sample="hh")
    table.to_hdf(
        tmp_path / "a.h5", key="df", format=storage_format, complevel=5, complib="blosc", data_columns=["event"]
    )
    assert_same_events(read_events(tmp_path / "a.h5"), read_events(EXAMPLE)[:200])


@PARAMETRIZE_FORMAT
def test_alpaca_multiindex_layout_is_read(tmp_path, storage_format):
    events = read_events(TTBAR)[:300]
    jets = events.collections["jets"][..., :4]
    px, py, pz, e = np.moveaxis(1000 * compute_four_momentum(np, *np.split(jets.astype(float), 4, axis=-1)), -1, 0)
    labels = ((events.truth[:, :, None] == np.arange(10)) * np.arange(1, 7)[:, None]).sum(axis=1)
    columns = pd.MultiIndex.from_product([["jet_e", "jet_px", "jet_py", "jet_pz", "partonindex"], range(10)])
    pd.DataFrame(np.hstack([e, px, py, pz, labels]), columns=columns).to_hdf(
        tmp_path / "a.h5", key="df", format=storage_format
    )
    actual = read_events(tmp_path / "a.h5", topology="ttbar")
    np.testing.assert_allclose(actual.collections["jets"] / [1000, 1, 1, 1000], jets, rtol=1e-5, atol=1e-4)
    np.testing.assert_array_equal(actual.truth, events.truth)


def test_file_with_several_frames_requires_a_key(tmp_path):
    for key, row_count in (("a", 5), ("b", 7)):
        pd.read_csv(EXAMPLE, nrows=row_count).to_hdf(tmp_path / "a.h5", key=key)
    assert len(read_events(f"{tmp_path}/a.h5:b")) == 7
    with pytest.raises(InputError, match="several tables"):
        read_events(tmp_path / "a.h5")


class MkdirPayload:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.filterwarnings("ignore::pandas.errors.PerformanceWarning")
def test_pickled_code_is_not_executed(tmp_path):
    table = pd.read_csv(EXAMPLE, nrows=20)
    payload = MkdirPayload(tmp_path / "created")
    table.assign(event=payload).to_hdf(tmp_path / "fixed.h5", key="df")
    table.to_hdf(tmp_path / "table.h5", key="df", format="table")
    with h5py.File(tmp_path / "table.h5", "r+") as file:
        file["df/table"].attrs["values_block_0_kind"] = np.bytes_(pickle.dumps([payload], 0))
    for name in ("fixed.h5", "table.h5"):
        with pytest.raises(InputError, match="never loaded"):
            read_events(tmp_path / name)
    assert not (tmp_path / "created").exists()


@pytest.mark.parametrize("data_columns", [None, True])
def test_categories_booleans_and_times_are_decoded(tmp_path, monkeypatch, data_columns):
    monkeypatch.setattr(pandas_hdf5, "CHUNK_ROWS", 2)
    columns = {
        "label": pd.Categorical(["signal", "background", None], categories=["signal", "background"]),
        "mass": pd.Categorical([500, None, 300]),
        "event": pd.Categorical([2**60 + 1, 7, 7]),
        "flag": [True, False, True],
        "time": pd.to_datetime(["2020-01-02", None, "2020-01-03"]).as_unit("s"),
    }
    pd.DataFrame(columns).to_hdf(tmp_path / "a.h5", key="df", format="table", data_columns=data_columns)
    source = open_sources(tmp_path / "a.h5")[0]
    chunks = list(source.iter_chunks(["label", "mass", "flag", "time"], ["event"]))
    actual = {name: np.concatenate([chunk[name] for chunk in chunks]).tolist() for name in columns}
    np.testing.assert_array_equal(actual.pop("mass"), [500, np.nan, 300])
    assert actual == {
        "label": ["signal", "background", ""],
        "event": [2**60 + 1, 7, 7],
        "flag": [1, 0, 1],
        "time": ["2020-01-02T00:00:00", "", "2020-01-03T00:00:00"],
    }
    with pytest.raises(InputError, match="row 1: mass is missing"):
        list(source.iter_chunks([], ["mass"]))
