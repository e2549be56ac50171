import awkward as ak
import numpy as np
import pandas as pd
import pytest
import uproot

from jetwright.errors import InputError
from reco.events import hashing
from reco.events.container import concatenate_arrays
from reco.io.formats import root
from tests.support.helpers import EXAMPLE, HH, TTBAR, assert_same_events
from training.tasks.assignment.schema import read_events


@pytest.fixture(scope="module")
def arrays():
    with uproot.open(HH) as file:
        branches = file["Events"].arrays(filter_name="/^[^n]/")
    return {name: branches[name] for name in branches.fields}


def write_tree(path, arrays, *names):
    with uproot.recreate(path) as file:
        for name in names:
            file.mktree(name, {key: values.type.content for key, values in arrays.items()}).extend(arrays)
    return path


def test_matched_quarks_equal_the_example_file():
    events = read_events(HH)
    assert_same_events(events, read_events(EXAMPLE)[:400])
    assert events.identifiers["event"][:2].tolist() == [2**53, 2**53 + 1]
    assert events.truth[:2].tolist() == [[-1, -1, 0, 3], [1, 0, 3, 2]]


def test_spanet_layout_is_read():
    events = read_events(TTBAR)
    assert events.collections["jets"].shape == (3000, 10, 5)
    assert 0.15 < events.is_complete.mean() < 0.25


def test_rntuple_parquet_lists_and_arrays_equal_the_tree(tmp_path, arrays):
    with uproot.recreate(tmp_path / "a.root") as file:
        file.mkrntuple("reco", ak.Array(arrays))
    ak.to_parquet(ak.Array(arrays), tmp_path / "a.parquet")
    for inputs in (
        tmp_path / "a.root",
        tmp_path / "a.parquet",
        arrays,
        ak.Array(arrays),
        pd.read_csv(EXAMPLE, nrows=400),
    ):
        assert_same_events(read_events(inputs), read_events(HH))


def test_no_event_is_lost_at_chunk_or_file_boundaries(tmp_path, arrays, monkeypatch):
    expected = read_events(HH)
    for index, rows in enumerate([slice(0, 1), slice(1, 150), slice(150, None)]):
        write_tree(tmp_path / f"shard{index}.root", {name: values[rows] for name, values in arrays.items()}, "Events")
    monkeypatch.setattr(root, "CHUNK_ROWS", 37)
    assert_same_events(read_events(tmp_path), expected)
    assert_same_events(read_events(f"{tmp_path}/shard*.root:Events"), expected)


def test_file_with_several_trees_requires_a_tree_name(tmp_path, arrays):
    path = write_tree(tmp_path / "a.root", arrays, "up", "directory/down")
    assert len(read_events(f"{path}:directory/down")) == 400
    with pytest.raises(InputError, match="several trees"):
        read_events(path)
    with pytest.raises(InputError, match=r"no tree called upp.*up"):
        read_events(f"{path}:upp")


def test_cartesian_four_vectors_in_mev_are_converted(arrays):
    pt, eta, phi, mass = (ak.values_astype(arrays[f"Jet_{name}"], "float64") for name in ("pt", "eta", "phi", "mass"))
    cartesian = {
        "px": pt * np.cos(phi),
        "py": pt * np.sin(phi),
        "pz": pt * np.sinh(eta),
        "E": np.hypot(pt * np.cosh(eta), mass),
    }
    table = {name: values for name, values in arrays.items() if name[:4] != "Jet_" or name == "Jet_btag"}
    table |= {f"jet_{name}": 1000 * values for name, values in cartesian.items()} | {
        "Photon_pt": 1000 * arrays["Photon_pt"]
    }
    actual = read_events([arrays, table])[400:]
    expected = read_events(HH)
    np.testing.assert_allclose(actual.collections["jets"], expected.collections["jets"], rtol=1e-5, atol=1e-4)
    np.testing.assert_array_equal(actual.truth, expected.truth)


def test_variables_map_names_and_select_fields(arrays):
    renamed = {
        name.replace("Jet_pt", "jet_pt_nom").replace("Jet_btag", "GN2"): values for name, values in arrays.items()
    }
    renamed["Jet_pt"] = 2 * arrays["Jet_pt"]
    assert_same_events(read_events(renamed, variables={"jets": {"pt": "jet_pt_nom", "btag": "gn2"}}), read_events(HH))
    assert read_events(HH, variables=["Jet_pt", "eta"]).collections["jets"].shape[2] == 4
    assert read_events(HH, variables={"jets": {"btag": None}}).collections["jets"].shape[2] == 4
    assert (
        read_events(arrays | {"Jet_qgl": arrays["Jet_eta"]}, variables=["btag", "Jet_qgl"]).collections["jets"].shape[2]
        == 6
    )
    with pytest.raises(InputError, match=r"no collection jet\b.*jets"):
        read_events(HH, variables={"jet": {"pt": "Jet_pt"}})
    with pytest.raises(InputError, match=r"no branch Jet_ptt.*Jet_pt"):
        read_events(HH, variables={"jets": {"pt": "Jet_ptt"}})


def test_parton_labels_are_converted_to_indices(arrays):
    expected = read_events(HH)
    labels = ((expected.truth[:, :, None] == np.arange(12)) * np.arange(1, 5)[:, None]).sum(axis=1)
    jagged = ak.Array([row[:count] for row, count in zip(labels, expected.count_jets(), strict=True)])
    table = {name: values for name, values in arrays.items() if "Quark" not in name} | {"jet_parton": jagged}
    assert_same_events(read_events(table), expected)


def test_branches_of_different_lengths_are_rejected(arrays):
    with pytest.raises(InputError, match="differ in length"):
        read_events(arrays | {"Jet_eta": arrays["Jet_eta"][:, 1:]})


def test_split_is_independent_of_row_order_and_dtype():
    numbers = np.arange(20_000) * 3
    splits = hashing.assign_splits(hashing.hash_identifiers([numbers]))
    np.testing.assert_allclose(np.bincount(splits) / len(splits), [0.8, 0.1, 0.1], atol=0.01)
    for converted in (numbers.astype("uint32"), numbers.astype(float), numbers.astype(str)):
        np.testing.assert_array_equal(hashing.assign_splits(hashing.hash_identifiers([converted[::-1]])), splits[::-1])
    assert (
        hashing.splitmix64(np.zeros(1, "uint64")) == 0xE220A8397B1DCDAF
    )  # SplitMix64's first output; stored runs rely on it


def test_contents_hash_ignores_order_padding_and_units():
    jets = read_events(TTBAR).collections["jets"]
    transformed = np.concatenate([np.full_like(jets, -999), jets[:, ::-1] * np.float32([1000, 1, 1, 1000, 1])], axis=1)
    np.testing.assert_array_equal(hashing.hash_contents(transformed), hashing.hash_contents(jets))
    assert len(set(hashing.hash_contents(jets))) == len(jets)


def test_signed_and_unsigned_identifiers_stay_exact():
    assert concatenate_arrays([np.array([2**53 + 1]), np.array([2**63 + 1], "uint64")]).tolist() == [
        2**53 + 1,
        2**63 + 1,
    ]


def test_jet_without_pt_is_counted_in_a_warning(caplog):
    table = pd.read_csv(EXAMPLE, nrows=20)
    original_counts = read_events(table).count_jets()
    assert "no finite pt" not in caplog.text
    table.loc[3, "jet0_pt"] = np.nan
    assert (original_counts - read_events(table).count_jets()).tolist() == [0, 0, 0, 1] + [0] * 16
    assert "1 jets have a direction but no finite pt" in caplog.text
