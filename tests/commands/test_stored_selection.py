"""The selection of a prepared file, in the commands that read that file."""

import numpy as np
import pandas as pd
import pytest
import yaml

from export import OnnxModel
from jetwright.errors import InputError
from reco.io.formats.discovery import open_sources
from reco.physics.object_selection import ObjectSelection
from reco.spec import InputSpec
from tests.support.helpers import make_random_objects
from training import classify
from training.prepare import prepare
from training.runner.parity_inputs import add_perturbed_objects
from training.tasks.common.options import ObjectSelectionOptions
from training.tasks.common.selection_file import merge_stored_selections, warn_about_missing_objects
from training.tasks.common.table_selection import validate_table_selection

EVENT_COUNT = 300
FIELDS = {"jets": ["pt", "eta", "phi", "mass", "btag", "id"], "muons": ["pt", "eta", "phi"]}
SELECTION = {"select": ["Jet_pt > 50 && Jet_id", "Muon_pt > 45"], "overlap": ["muons=0.8"], "btag_threshold": 0.5}


def write_raw_file(path, seed, pt_scale=1):
    """Write a CSV file of 6 jets and 2 muons per event, and return the same objects as graph inputs."""
    rng = np.random.default_rng(seed)
    kinematics = make_random_objects(rng, EVENT_COUNT, 6, FIELDS["jets"][:4])
    extra_fields = np.stack([rng.random((EVENT_COUNT, 6)), rng.random((EVENT_COUNT, 6)) < 0.8], axis=-1)
    inputs = {
        "jets": np.concatenate([kinematics, extra_fields], axis=-1, dtype="float32"),
        "muons": make_random_objects(rng, EVENT_COUNT, 2, FIELDS["muons"]),
    }
    columns = {"event": seed * EVENT_COUNT + np.arange(EVENT_COUNT)}
    for name, objects in inputs.items():
        objects[..., 0] *= pt_scale
        for index, field_index in np.ndindex(objects.shape[1:]):
            columns[f"{name[:-1]}{index}_{FIELDS[name][field_index]}"] = objects[:, index, field_index]
    pd.DataFrame(columns).to_csv(path, index=False)
    return inputs


def prepare_file(input_path, output_path, **options):
    return prepare(input_path, output_path, topology="trijet_pair", **options)[0]


@pytest.fixture
def build_trainer(tmp_path, monkeypatch):
    """Return a function that runs `classify.fit` up to the start of the fit, in a directory with a.csv and b.csv."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(classify, "run_fit", lambda trainer, *_: trainer)
    write_raw_file("a.csv", 1)
    write_raw_file("b.csv", 2)
    return lambda signal, background, **options: classify.fit({"signal": signal, "background": background}, **options)


def read_jets(trainer):
    return np.concatenate([events.inputs["jets"][events.inputs["jets"][..., 0] > 0] for events in trainer.dataset])


def test_raw_and_prepared_files_have_equal_scores(tmp_path, caplog):
    raw_inputs = write_raw_file(tmp_path / "a.csv", 1)
    write_raw_file(tmp_path / "b.csv", 2, pt_scale=4)
    prepared_path = prepare_file(tmp_path / "a.csv", tmp_path / "a.parquet", **SELECTION)
    run_directory = tmp_path / "run"
    inputs = {"signal": prepared_path, "background": tmp_path / "b.csv"}
    classify.fit(inputs, run_directory, network="dense", layers=16, epochs=4, variables={"muons": {"pt": None}})
    graph = OnnxModel(run_directory / "model.onnx")
    assert {port.name: list(port.columns) for port in graph.interface.inputs} == FIELDS
    assert list(graph.interface.details["limits"]) == ["jets"]
    expected = classify.apply(prepared_path, run_directory)["score"]
    assert expected.std() > 1e-3
    np.testing.assert_allclose(classify.apply(tmp_path / "a.csv", run_directory)["score"], expected, atol=1e-5)
    np.testing.assert_allclose(graph(raw_inputs)["score"], expected, atol=1e-5)
    assert "Pass the raw file" not in caplog.text
    classify.apply(prepare_file(prepared_path, tmp_path / "tight.csv", select="pt > 70"), run_directory)
    assert "removed jet objects that fail its cuts" in caplog.text


def test_different_cuts_are_applied_to_every_class(build_trainer):
    trainer = build_trainer(
        prepare_file("a.csv", "a.parquet", select="pt > 60", btag_threshold=0.5),
        prepare_file("b.csv", "b.root", select="abs(eta) < 1"),
        select="mass > 5",
    )
    expected = build_trainer("a.csv", "b.csv", select="pt > 60 and abs(eta) < 1 and mass > 5")
    np.testing.assert_array_equal(read_jets(trainer), read_jets(expected))
    assert read_jets(trainer)[:, 0].min() > 60
    assert trainer.dataset.column_maps[1].selection.btag_threshold == 0.5


def test_repeating_stored_options_is_idempotent(build_trainer):
    prepared_path = prepare_file("a.csv", "a.parquet", **SELECTION)
    prepared_twice = prepare_file(prepared_path, "twice.parquet")
    expected = read_jets(build_trainer("a.csv", "b.csv", **SELECTION))
    np.testing.assert_array_equal(read_jets(build_trainer(prepared_path, "b.csv", **SELECTION)), expected)
    np.testing.assert_array_equal(read_jets(build_trainer(prepared_twice, "b.csv")), expected)


def test_stored_options_for_unused_inputs_are_omitted(build_trainer, tmp_path):
    stored = {"select": ["jet_pt > 60", "photon_pt > 25"], "btag_threshold": 0.5}
    (tmp_path / "a.csv.selection.yaml").write_text(yaml.safe_dump(stored))
    selection = build_trainer("a.csv", "b.csv", variables={"jets": {"btag": None}}).dataset.column_maps[0].selection
    assert (selection.format_cuts(), selection.btag_threshold) == (["jet_pt > 60"], None)


@pytest.mark.parametrize(
    ("background_options", "fit_options", "message"),
    [
        (None, {"select": "Muon_pt > 60"}, "removed jets that overlap a muon selected by different cuts"),
        (None, {"overlap": "muon=0.2"}, "removed jets within ΔR 0.8 of a muon"),
        (None, {"folds": 2, "variables": {"event": None}}, "has no event numbers"),
        (None, {"kind": "table"}, r"b\.csv: its stored selection is none, but that of a\.parquet is --select"),
        (None, {"kind": "table", "select": "pt > 1"}, "--select does not apply to a table"),
        ({"overlap": "muons"}, {}, r"b\.parquet: was prepared with --overlap muons=0.4, which removed jets"),
        ({"btag_threshold": 0.7}, {}, "different b-tag thresholds: 0.5 in a.parquet, 0.7 in b.parquet"),
        ({}, {}, r"must apply to every input\. b\.parquet: no column jet_id"),
    ],
)
def test_an_irreproducible_selection_is_rejected(build_trainer, background_options, fit_options, message):
    background = "b.csv" if background_options is None else prepare_file("b.csv", "b.parquet", **background_options)
    with pytest.raises(InputError, match=message):
        build_trainer(prepare_file("a.csv", "a.parquet", **SELECTION), background, **fit_options)


def test_stored_cuts_in_other_units_are_rejected(build_trainer):
    write_raw_file("mev.csv", 3, pt_scale=1000)
    with pytest.raises(InputError, match="stored selection is in GeV, but the graph would be in MeV"):
        build_trainer("mev.csv", prepare_file("b.csv", "b.parquet", select="pt > 60"))


def test_a_table_model_requires_the_selection_of_its_training_files(build_trainer):
    paths = [prepare_file(f"{name}.csv", f"{name}.parquet", select="pt > 60") for name in "ab"]
    trainer = build_trainer(*paths, kind="table")
    validate_table_selection(trainer.table_metadata, trainer.dataset.column_maps)
    with pytest.raises(InputError, match=r"a\.csv: its stored selection is none.*jet_pt > 60"):
        validate_table_selection(
            trainer.table_metadata, build_trainer("a.csv", "b.csv", kind="table").dataset.column_maps
        )


def test_the_sidecar_is_found_through_symlinks_and_directories(build_trainer, tmp_path):
    prepare_file("a.csv", "prepared/a.parquet", select="pt > 60")
    (tmp_path / "links").mkdir()
    (tmp_path / "links/link.parquet").symlink_to("../prepared/a.parquet")
    for input_path in ("links/link.parquet", "links", "prepared"):
        assert merge_stored_selections(ObjectSelectionOptions(), open_sources(input_path)).select == ["jet_pt > 60"]


@pytest.mark.parametrize(
    ("model_cut", "stored_cut", "is_missing"),
    [
        (None, "jet_pt > 30", True),
        ("pt > 20", "jet_pt > 30", True),
        ("pt >= 30", "jet_pt > 30", True),
        ("pt > 40 or btag", "jet_pt > 30", True),
        ("abs(eta) < 2.5", "abs(jet_eta) < 2.4", True),
        ("30.0 < pt", "jet_pt > 30", False),
        ("id and pt > 40", "jet_pt >= 30 and jet_id", False),
        ("-1 < eta < 1", "jet_eta > -2 and jet_eta < 2", False),
        (None, "photon_pt > 25", False),
    ],
)
def test_missing_objects_are_reported(tmp_path, caplog, model_cut, stored_cut, is_missing):
    (tmp_path / "a.csv").write_text("x,y\n1,2\n")
    (tmp_path / "a.csv.selection.yaml").write_text(yaml.safe_dump({"select": [stored_cut]}))
    selection = ObjectSelection(fields=FIELDS, cuts={"jets": model_cut}) if model_cut else None
    warn_about_missing_objects(selection, FIELDS, open_sources(tmp_path / "a.csv"))
    assert ("Pass the raw file" in caplog.text) == is_missing


@pytest.mark.parametrize(
    "options", [{"cuts": {"jets": "id"}}, {"cuts": {"jets": "pt > 50"}}, {"overlaps": {"muons": 0.1}}]
)
def test_parity_inputs_have_jets_that_fail_the_selection(tmp_path, options):
    selection = ObjectSelection(fields=FIELDS, **options)
    selected = selection.apply_cuts(np, write_raw_file(tmp_path / "a.csv", 1))
    sample = add_perturbed_objects(selected, InputSpec(fields=FIELDS))
    is_removed = selection.apply_cuts(np, sample)["jets"][..., 0] != sample["jets"][..., 0]
    assert is_removed.any(axis=1).mean() > 0.5
