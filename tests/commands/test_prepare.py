import itertools
import shutil

import numpy as np
import pandas as pd
import pytest
import uproot

from jetwright.errors import InputError
from reco.io.formats.discovery import open_sources
from reco.physics.kinematics import compute_four_momentum
from tests.support.helpers import EXAMPLE, HH, TTBAR, assert_same_events
from training.prepare import main, prepare
from training.tasks.assignment.schema import read_events


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".root", ".h5"])
@pytest.mark.parametrize("source", [HH, TTBAR], ids=["hh", "ttbar"])
def test_prepared_file_round_trip(tmp_path, source, suffix):
    assert main(["-i", str(source), "-o", str(tmp_path / f"out{suffix}")]) == 0
    assert_same_events(read_events(tmp_path / f"out{suffix}"), read_events(source))


@pytest.mark.parametrize("source", [HH, EXAMPLE], ids=["lists", "numbered columns"])
def test_cut_and_split_retain_every_selected_event(tmp_path, source):
    paths = prepare(
        source, tmp_path / "out.csv", cut="njets >= 5 && sum(Jet_pt > 40) >= 2 && Photon_pt[1] > 50", split=7
    )
    events = read_events(source)
    has_two_hard_jets = (events.collections["jets"][..., 0] > 40).sum(axis=1) >= 2
    expected = events[(events.count_jets() >= 5) & has_two_hard_jets & (events.collections["photons"][:, 1, 0] > 50)]
    assert 7 == len(paths) < len(expected) < len(events) / 2
    assert_same_events(read_events(paths), expected)


def test_weights_and_non_standard_identifiers_are_preserved(tmp_path):
    table = (
        pd.read_csv(EXAMPLE, nrows=50).rename(columns={"event": "tag"}).assign(w=np.linspace(-1, 3, 50), runNumber=3)
    )
    (path,) = prepare(table, tmp_path / "out.root", weight="w", variables={"event": "tag"}, max_events=40)
    assert_same_events(read_events(path), read_events(table[:40], variables={"event": "tag", "weight": "w"}))


def test_input_is_never_overwritten(tmp_path):
    path = shutil.copy(HH, tmp_path / "hh.root")
    with pytest.raises(InputError, match="would be overwritten"):
        prepare(path, path)
    assert path.read_bytes() == HH.read_bytes()


def test_cut_on_unknown_branch_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"Jet_ptt.*Jet_pt"):
        prepare(HH, tmp_path / "out.csv", cut="Jet_ptt[0] > 3")


def write_flat_ntuple(path, format_jet_name, field_names, photon_names, **extra_branches):
    """Write hh.root as flat branches, padded with -999, in a ROOT directory with a second tree. Return its events."""
    events = read_events(HH)
    branches = dict(extra_branches)

    def add_branches(names, objects):
        pt, eta, phi = np.moveaxis(objects[..., :3].astype("float64"), 2, 0)
        mass = objects[..., 3] if objects.shape[2] > 3 else 0 * pt
        momenta = compute_four_momentum(np, *(values[..., None] for values in (pt, eta, phi, mass)))
        px, py, pz, energy = np.moveaxis(momenta, 2, 0)
        fields = {"pT": pt, "eta": eta, "phi": phi, "M": mass, "E": energy, "px": px, "py": py, "pz": pz}
        for (index, name), field in itertools.product(enumerate(names), field_names.split()):
            branches[f"{name}_{field}"] = np.where(pt[:, index] > 0, fields[field][:, index], -999.0)

    add_branches(map(format_jet_name, range(events.inputs["jets"].shape[1])), events.inputs["jets"])
    add_branches(photon_names, events.inputs["photons"])
    with uproot.open(HH) as file:
        quarks = [np.asarray(file[f"Events/GenQuark_{field}"].array()) for field in ("pt", "eta", "phi")]
    add_branches([f"GEN_Q{index}" for index in (1, 2, 3, 4)], np.stack(quarks, axis=-1))
    with uproot.recreate(path) as file:
        file.mktree("dumper/trees/HH", branches)
        file.mktree("dumper/trees/other", {"x": np.arange(3)})
    return events


@pytest.mark.parametrize(
    ("format_jet_name", "field_names", "photon_names"),
    [
        (lambda index: f"FullyResolved_Jet{index + 1}", "pT eta phi M", ["pho1", "pho2"]),
        (lambda index: f"goodJets_{index}", "pT eta phi E", ["Leading_Photon", "Subleading_Photon"]),
        (lambda index: f"goodJets_{index}", "px py pz E", ["Photon_0", "Photon_1"]),
    ],
)
def test_flat_branches_in_a_directory(tmp_path, format_jet_name, field_names, photon_names):
    expected = write_flat_ntuple(tmp_path / "in.root", format_jet_name, field_names, photon_names)
    paths = prepare(f"{tmp_path}/in.root:dumper/trees/HH", tmp_path / "out.root", split=3)
    assert [uproot.open(path).keys(cycle=False) for path in paths] == [["Events"]] * 3
    actual = read_events(paths)
    np.testing.assert_array_equal(actual.truth, expected.truth)
    np.testing.assert_allclose(actual.inputs["jets"], expected.inputs["jets"][..., :4], atol=1e-3)
    np.testing.assert_allclose(actual.inputs["photons"], expected.inputs["photons"], atol=1e-3)
    html = (tmp_path / "out.matching.html").read_text()
    assert all(f'alt="{plot}"' in html for plot in ("complete", "matched", "delta_r", "pt_ratio", "masses"))


def test_ambiguous_jet_collections_require_a_prefix():
    table = pd.read_csv(EXAMPLE, nrows=50)
    jets = table.filter(regex="^jet")
    collections = [jets.add_prefix(prefix) for prefix in ("good", "all", "gen")]
    ambiguous = pd.concat([table.drop(columns=jets.columns), *collections], axis=1)
    with pytest.raises(InputError, match=r"several sets of jets \(alljet0_pt, goodjet0_pt\).*prefix"):
        read_events(ambiguous)
    assert_same_events(read_events(ambiguous, variables={"jets": {"prefix": "goodJet"}}), read_events(table))


def test_permutations_list_each_assignment_once(tmp_path):
    events = read_events(HH)[:60]
    assert main(["-i", str(HH), "-o", str(tmp_path / "out.csv"), "--permutations", "--max-events", "60"]) == 0
    table = pd.read_csv(tmp_path / "out.csv")
    assert list(table.columns[-3:]) == ["target", "event_ID", "njets"]
    assert table["event_ID"].unique().tolist() == events.identifiers["event"].tolist()
    for index, (_, rows) in enumerate(table.groupby("event_ID", sort=False)):
        jets = events.inputs["jets"][index]
        assignments = rows.filter(like="jet_index").to_numpy()
        permutations = itertools.permutations(range(rows["njets"].iloc[0]), 4)
        pairs = sorted((sorted(row[:2]), sorted(row[2:])) for row in assignments.tolist())
        assert pairs == [([a, b], [c, d]) for a, b, c, d in permutations if a < b and c < d]
        assert rows["target"].tolist() == [set(row) == set(events.truth[index]) for row in assignments]
        np.testing.assert_allclose(rows["w2_q1_log_pt"], np.log(jets[assignments[:, 2], 0]), rtol=1e-5)
        transverse = compute_four_momentum(np, *np.split(jets[assignments[0], :4], 4, axis=-1))[:, :2]
        min_eigenvalue, max_eigenvalue = np.linalg.eigvalsh(transverse.T @ transverse)
        assert rows["sphericity"].iloc[0] == pytest.approx(
            2 * min_eigenvalue / (min_eigenvalue + max_eigenvalue), abs=1e-4
        )


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".root", ".h5"])
def test_split_candidate_table_has_each_event_in_one_file(tmp_path, suffix, monkeypatch):
    monkeypatch.setattr("training.workflows.preparation.candidate_table.CHUNK_ROW_COUNT", 100)
    events = pd.read_csv(EXAMPLE, nrows=40).assign(event=np.arange(40) % 30)
    paths = prepare(events, tmp_path / f"out{suffix}", permutations=True, split=2, max_jets=5)
    names = [
        np.concatenate([chunk["event_ID"] for chunk in source.iter_chunks([], ["event_ID"])]).astype(str)
        for source in open_sources(paths)
    ]
    assert [len(set(file_names)) for file_names in names] == [20, 20]
    assert set(names[0]).isdisjoint(names[1])
    assert sum(map(len, names)) == np.where(read_events(events).count_jets() > 4, 30, 6).sum()


def test_events_without_truth_can_be_prepared_for_a_named_topology(tmp_path):
    events = pd.read_csv(EXAMPLE, nrows=20).filter(regex="^[^w]").assign(tag=2**60 + 1)
    (path,) = prepare(events, tmp_path / "out.csv", topology="hh_wwgg", permutations=True, spectators=["tag"])
    table = pd.read_csv(path)
    assert "target" not in table
    assert set(table["tag"]) == {2**60 + 1}


def test_fewer_events_than_files_is_rejected(tmp_path):
    with pytest.raises(InputError, match="2 events are selected, too few to fill 3"):
        prepare(HH, tmp_path / "out.csv", max_events=2, split=3)


def test_leading_jet_alias_is_not_an_additional_jet():
    table = pd.read_csv(EXAMPLE, nrows=50)
    copies = table.filter(like="jet0_").rename(columns=lambda name: name.replace("jet0", "leading_jet"))
    assert_same_events(read_events(pd.concat([copies, table], axis=1)), read_events(table))


@pytest.mark.parametrize("padding", [0, -999])
def test_cut_excludes_padding(tmp_path, padding):
    events = pd.read_csv(EXAMPLE, nrows=300)
    expected = events["event"][(events.filter(regex=r"jet\d_eta").abs() < 1).sum(axis=1) >= 3]
    prepare(events.fillna(padding), tmp_path / "out.csv", cut="sum(abs(jet_eta) < 1) >= 3 && all(jet_pt > 1)")
    assert pd.read_csv(tmp_path / "out.csv")["event"].tolist() == expected.tolist()
