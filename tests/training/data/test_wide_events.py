"""A few events with up to 1,000 objects must not widen the padded arrays of the other events."""

import tracemalloc

import awkward as ak
import numpy as np
import pandas as pd
import pytest
import uproot

from reco.events.container import Events
from reco.events.cropping import OutlierCropper
from reco.io.formats.discovery import open_sources
from reco.io.schema.variables import Variables
from tests.support.helpers import STORED_RUN, make_random_objects
from training import reco
from training.data import splits
from training.data.sources import open_class_sources
from training.prepare import prepare
from training.runner.run_directory import Run
from training.tasks.assignment.options import RecoOptions
from training.tasks.assignment.predictor import AssignmentPredictor
from training.tasks.assignment.schema import read_events
from training.tasks.assignment.trainer import AssignmentTrainer
from training.workflows.explanation.adapters.runs import build_run_adapter
from training.workflows.explanation.options import ExplainOptions
from training.workflows.explanation.sampling import read_pool

FIELDS = ("pt", "eta", "phi", "mass", "btag")
PRODUCTS = ("t1_b", "t1_q1", "t1_q2", "t2_b", "t2_q1", "t2_q2")


def make_columns(wide_rows, event_count=3000):
    """Events with 7 jets, except for 1,000 in `wide_rows`. The last six jets are the truth."""
    counts = np.full(event_count, 7)
    counts[wide_rows] = 1000
    jets = make_random_objects(np.random.default_rng(0), 1, counts.sum())[0]
    columns = {
        f"Jet_{field}": ak.unflatten(values.copy(), counts) for field, values in zip(FIELDS, jets.T, strict=True)
    }
    columns |= {product: counts - 1 - index for index, product in enumerate(PRODUCTS)}
    return columns | {"event": np.arange(event_count)}


def add_photons(columns):
    """Add the two photons that STORED_RUN requires."""
    photons = make_random_objects(np.random.default_rng(1), len(columns["event"]), 2)
    return columns | {f"Photon_{field}": photons[..., index] for index, field in enumerate(FIELDS[:4])}


def write_input(columns, directory, file_format):
    if file_format == "memory":
        return columns
    if file_format == "Parquet":
        ak.to_parquet(ak.Array(columns), directory / "input.parquet", extensionarray=False)
        return directory / "input.parquet"
    with uproot.recreate(directory / "input.root") as file:
        create = file.mktree if file_format == "TTree" else file.mkrntuple
        create("Events", {name: ak.type(values).content for name, values in columns.items()}).extend(columns)
    return directory / "input.root"


@pytest.mark.parametrize("file_format", ["TTree", "RNTuple", "Parquet", "memory"])
@pytest.mark.parametrize("wide_rows", [[2999], [400, 1400, 1401, 2400]])
def test_chunks_pad_only_the_wide_events(tmp_path, file_format, wide_rows):
    columns = make_columns(wide_rows)
    [source] = open_sources(write_input(columns, tmp_path, file_format))
    chunks = list(source.iter_chunks(["Jet_pt"], ["event"]))
    assert sum(chunk["Jet_pt"].size for chunk in chunks) == ak.count(columns["Jet_pt"])
    assert np.concatenate([chunk["event"] for chunk in chunks]).tolist() == list(range(3000))
    assert [row.compressed().tolist() for chunk in chunks for row in chunk["Jet_pt"]] == columns["Jet_pt"].tolist()


def test_first_chunk_is_large_enough_to_infer_units():
    [source] = open_sources(make_columns([1]))
    assert [chunk["Jet_pt"].shape for chunk in source.iter_chunks(["Jet_pt"])] == [(100, 1000), (2900, 7)]


def test_cropping_retains_hardest_jets_truth_and_jet_count():
    events = read_events(make_columns([5, 200], 300), topology="ttbar")
    cropper = OutlierCropper({"jets": 9})
    cropper.update(events)
    cropped = cropper.concatenate([events[:100], events[100:150], events[150:]])
    assert cropped.inputs["jets"].shape == (300, 9 + 6, 5)
    np.testing.assert_array_equal(cropped.count_jets(), events.count_jets())
    np.testing.assert_array_equal(cropped.fingerprint, events.fingerprint)
    np.testing.assert_array_equal(cropped.is_complete_within(9), events.is_complete_within(9))
    actual_pt = cropped.inputs["jets"][..., 0]
    expected_pt = events.inputs["jets"][..., 0]
    np.testing.assert_array_equal(np.sort(actual_pt)[:, -9:], np.sort(expected_pt)[:, -9:])
    np.testing.assert_array_equal(
        np.take_along_axis(actual_pt, cropped.truth, 1), np.take_along_axis(expected_pt, events.truth, 1)
    )


@pytest.mark.parametrize(("is_separate_class", "expected_width"), [(True, 100), (False, 2)])
def test_rare_class_with_many_objects_is_not_cropped(is_separate_class, expected_width):
    photons = make_random_objects(np.random.default_rng(0), 1000, 100)
    photons[5:, 2:] = 0
    keys = np.arange(1000, dtype="uint64")
    events = Events({"photons": photons}, {}, np.ones(1000), keys, keys)
    cropper = OutlierCropper({})
    cropper.update(events, (keys < 5).astype("int8") if is_separate_class else None)
    assert cropper.crop(events).inputs["photons"].shape[1] == expected_width


@pytest.fixture
def no_control_plots(monkeypatch):
    monkeypatch.setattr("training.workflows.preparation.run.write_report", lambda path, *_: path.touch())


def measure_peak_bytes(function, *arguments, **options):
    tracemalloc.start()
    try:
        function(*arguments, **options)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("suffix", [".root", ".h5", ".parquet", ".csv"])
def test_prepare_writes_every_jet_in_order(tmp_path, no_control_plots, monkeypatch, suffix):
    monkeypatch.setattr("training.data.spill.MAX_TOTAL_VALUES", 100_000)
    columns = make_columns([150], 200)
    [path] = prepare(columns, tmp_path / f"output{suffix}", topology="ttbar")
    if suffix in (".csv", ".parquet"):
        frame = (pd.read_csv if suffix == ".csv" else pd.read_parquet)(path)
        actual_pt = np.nan_to_num(frame[[f"jet{index}_pt" for index in range(1000)]].to_numpy("float32"))
        actual_truth = frame[list(PRODUCTS)]
    else:
        events = read_events(path, topology="ttbar")
        actual_pt = events.inputs["jets"][..., 0]
        actual_truth = events.truth
    np.testing.assert_array_equal(actual_pt, ak.fill_none(ak.pad_none(columns["Jet_pt"], 1000), 0))
    np.testing.assert_array_equal(actual_truth, np.transpose([columns[product] for product in PRODUCTS]))


def test_prepare_memory_does_not_depend_on_widest_event(tmp_path, no_control_plots):
    prepare(make_columns([], 10), tmp_path / "imports.root", topology="ttbar")
    regular, wide = (
        measure_peak_bytes(prepare, make_columns(rows, 10_000), tmp_path / "output.root", topology="ttbar")
        for rows in ([], [5000])
    )
    assert wide < 1.5 * regular


def test_predictions_index_the_callers_jets():
    columns = add_photons(make_columns([150], 300))
    predictions = reco.apply(columns, STORED_RUN)
    assert predictions["event"].tolist() == list(range(300))
    hardest = np.argsort(-ak.to_numpy(columns["Jet_pt"][150]))[:20]
    products = Run.open(STORED_RUN, "reco").model.interface.outputs[0].columns
    assert len({predictions[product][150] for product in products} & set(hardest)) == 4


def read_fit_splits(columns, spill_directory):
    options = RecoOptions(topology="ttbar", background=columns)
    trainer, _ = AssignmentTrainer.from_sources(open_class_sources(columns), Variables(), options)
    spill_directory.mkdir()
    fit_splits = splits.read_splits(trainer.dataset, trainer, None, spill_directory)
    return trainer.build_spec(fit_splits), fit_splits, sum(path.stat().st_size for path in spill_directory.iterdir())


@pytest.mark.parametrize(("max_bytes", "is_streamed"), [(1_000_000, False), (300_000, True)])
def test_wide_events_do_not_change_the_size_of_a_fit(tmp_path, monkeypatch, max_bytes, is_streamed):
    monkeypatch.setattr(splits, "MAX_IN_MEMORY_BYTES", max_bytes)
    monkeypatch.setattr(splits, "MIN_IN_MEMORY_EVENTS", 100)
    _, expected, expected_spill_bytes = read_fit_splits(make_columns([]), tmp_path / "regular")
    plan, actual, spill_bytes = read_fit_splits(make_columns([0, 900, 1900, 2900]), tmp_path / "wide")
    assert bool(actual.spilled) == is_streamed
    assert spill_bytes <= expected_spill_bytes + 4 * 1000 * 5 * 4
    np.testing.assert_array_equal(actual.test.key, expected.test.key)
    np.testing.assert_array_equal(actual.events.key, expected.events.key)
    is_wide = np.isin(actual.events.identifiers["event"], [0, 900, 1900, 2900])
    assert is_wide.any()
    np.testing.assert_array_equal(actual.events.count_jets(), np.where(is_wide, 1000, 7))
    assert actual.events.is_complete.all()
    assert plan.spec.max_jets == 7
    assert actual.events.inputs["jets"].shape[1] <= 7 + len(PRODUCTS)
    assert plan.background.inputs["jets"].shape[1] <= 7 + len(PRODUCTS)


def test_explained_events_are_cropped_to_the_models_limit():
    run = Run.open(STORED_RUN, "reco")
    model = build_run_adapter(run, [(None, *open_sources(add_photons(make_columns([150], 300))))], ExplainOptions())
    events = read_pool(model, 2, 5000, seed=0).events
    assert events.count_jets()[events.auxiliary["entry"] == 150].tolist() == [1000]
    assert events.inputs["jets"].shape[1] == max(7, AssignmentPredictor(run.model.interface).spec.max_jets)
