import h5py
import numpy as np
import pandas as pd
import pytest

from jetwright.errors import InputError
from reco.events.container import Events
from reco.io.schema.variables import Variables
from reco.layers.class_scores import compute_cross_entropy
from tests.support.helpers import EXAMPLE, STORED_RUN, assert_same_events, make_random_objects
from training import reco
from training.data.sources import open_class_sources
from training.data.splits import Splits
from training.prepare import prepare
from training.tasks.assignment.options import RecoOptions
from training.tasks.assignment.schema import read_events, resolve_decay
from training.tasks.assignment.trainer import AssignmentTrainer

PRODUCTS = ["t1/b", "t1/q1", "t1/q2", "t2/b", "t2/q1", "t2/q2"]
LABEL = "CLASSIFICATIONS/EVENT/signal"
EVENT_FILE = """
INPUTS: {SEQUENTIAL: {Source: {pt: none, eta: none, phi: none, mass: none, btag: none}}}
EVENT: {t1: [b, q1, q2], t2: [b, q1, q2]}
PERMUTATIONS: {EVENT: [[t1, t2]], t1: [[q1, q2]], t2: [[q1, q2]]}
CLASSIFICATIONS: {EVENT: [signal]}
"""


def build_datasets(event_count):
    jets = make_random_objects(np.random.default_rng(0), event_count, 6)
    fields = ["pt", "eta", "phi", "mass", "btag"]
    datasets = {f"INPUTS/Source/{name}": jets[..., index] for index, name in enumerate(fields)}
    return datasets | {f"TARGETS/{name}": np.full(event_count, index) for index, name in enumerate(PRODUCTS)}


def write_hdf5(path, datasets):
    with h5py.File(path, "w") as file:
        file.update(datasets)
    return path


def create_trainer(inputs, **options):
    options = RecoOptions.parse(**options)
    return AssignmentTrainer.from_sources(open_class_sources(inputs), options.load_variables(), options)[0]


def read_fit_events(inputs, **options):
    return Events.concatenate(list(create_trainer(inputs, **options).dataset))


@pytest.mark.parametrize("name", ["TARGETS/t1/MASK", "targets/T1/mask", "TARGETS/t1/WEIGHT"])
@pytest.mark.parametrize("in_memory", [False, True])
def test_indices_of_a_masked_particle_are_ignored(tmp_path, name, in_memory):
    datasets = build_datasets(4) | {name: np.array([True, False, False, False])}
    datasets["TARGETS/t1/b"][2:] = 99, 3  # out of range, and a duplicate of t2/b
    events = read_events(datasets if in_memory else write_hdf5(tmp_path / "in.h5", datasets))
    assert events.truth.tolist() == [[0, 1, 2, 3, 4, 5]] + 3 * [[-1, -1, -1, 3, 4, 5]]


def build_weighted_datasets():
    datasets = build_datasets(7) | {
        "weight": np.array([1.0, 2, 1, 1, 1, 1, 1]),
        "TARGETS/t1/WEIGHT": np.array([0.1, 1, 0, 0, 5, 2, 0]),
        "TARGETS/t2/WEIGHT": np.array([0.1, 4, 3, 0, np.nan, 4, 1]),
    }
    datasets["TARGETS/t2/b"][4:] = -1
    datasets["TARGETS/t1/b"][5] = -1
    return datasets


def test_event_weight_is_scaled_by_the_mean_target_weight(caplog):
    with caplog.at_level("INFO", "jetwright"):
        events = read_fit_events(build_weighted_datasets())
    assert events.weights.tolist() == [0.1, 5, 3, 0, 5, 3, 0]
    assert "Target weights: TARGETS/t1/WEIGHT, TARGETS/t2/WEIGHT" in caplog.text


def test_weight_option_replaces_or_multiplies_target_weights():
    datasets = build_datasets(2) | {"TARGETS/t1/WEIGHT": np.array([2.0, 3])}
    assert read_fit_events(datasets, weight="none").weights.tolist() == [1, 1]
    assert read_fit_events(datasets, weight="TARGETS/t1/WEIGHT").weights.tolist() == [2, 3]
    datasets["variations"] = np.array([[1.0, 2], [1, 4]])
    assert read_fit_events(datasets, weight="variations[1]").weights.tolist() == [3, 8]


def test_ordinary_columns_are_not_target_weights_or_masks():
    events = read_fit_events(build_datasets(2) | {"t1_weight": np.zeros(2), "t1_mask": np.zeros(2)})
    assert events.is_complete.all()
    assert events.weights.tolist() == [1, 1]


def test_non_finite_target_weight_is_rejected():
    with pytest.raises(InputError, match="entry 1: TARGETS/t2/WEIGHT is empty or not finite"):
        read_events(build_datasets(2) | {"TARGETS/t2/WEIGHT": np.array([1, np.inf])})


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".root", ".h5"])
def test_prepare_preserves_target_weights_and_classes(tmp_path, suffix, monkeypatch):
    monkeypatch.setattr("training.workflows.preparation.run.build_matching_sections", lambda *_: [])
    (topology := tmp_path / "event.yaml").write_text(EVENT_FILE)
    labelled = build_weighted_datasets() | {LABEL: np.array([-1, 0, 1, 1, 0, -1, 1])}
    (output,) = prepare([build_datasets(1) | {"weight": np.ones(1)}, labelled], tmp_path / f"out{suffix}")
    trainer = create_trainer(output, topology=topology)
    events = Events.concatenate(list(trainer.dataset))
    assert events.weights[0] == 1
    assert_same_events(events[1:], read_fit_events(labelled))
    assert trainer.dataset.class_names == ["0", "1"]
    assert events.auxiliary["class"].tolist() == [-1, -1, 0, 1, 1, 0, -1, 1]


def test_candidate_table_has_the_scaled_weight(tmp_path, monkeypatch):
    monkeypatch.setattr("training.workflows.preparation.run.build_matching_sections", lambda *_: [])
    datasets = build_datasets(2) | {"TARGETS/t1/WEIGHT": np.array([3.0, 5])}
    (output,) = prepare(datasets, tmp_path / "out.csv", permutations=True)
    assert pd.read_csv(output).groupby("event_ID")["weight"].mean().tolist() == [2, 3]


def test_metrics_use_target_weights_as_event_weights(tmp_path):
    table = pd.read_csv(EXAMPLE, nrows=300)
    table["jet0_pt"] *= 1.01  # so that no event counts as a training event
    weights = np.random.default_rng(0).choice([0, 0.1, 3], 300)
    metrics = []
    for names in (["weight"], ["TARGETS_w1_WEIGHT", "TARGETS_w2_WEIGHT"]):
        reco.apply(table.assign(**dict.fromkeys(names, weights)), STORED_RUN, predictions=tmp_path / "out.csv")
        metrics.append((tmp_path / "out.metrics.json").read_text())
    assert metrics[0] == metrics[1]


@pytest.mark.parametrize(
    ("column", "labels", "expected"),
    [(LABEL, [-1, 0, 1], ["0", "1"]), (LABEL, [-1, -1, -1], []), ("label", [-1, 1, 1], ["-1", "1"])],
)
def test_minus_one_is_unlabelled_only_in_classifications(column, labels, expected):
    trainer = create_trainer(build_datasets(3) | {column: np.array(labels)}, label=column)
    events = Events.concatenate(list(trainer.dataset))
    assert trainer.build_spec(Splits(events, [], events, None)).spec.classes == expected


def test_unlabelled_event_has_no_classification_loss():
    losses = compute_cross_entropy(np.zeros((2, 2), "float32"), np.array([-1, 1]))
    np.testing.assert_allclose(losses, [0, np.log(2)], atol=1e-6)


def test_mask_of_a_global_input_marks_missing_values(tmp_path):
    values = {
        "Met/met": [50.0, 60],
        "Met/phi": [1.0, 2],
        "Met/MASK": [1, 0],
        "Pileup/count": [7, 8],
        "Pileup/MASK": [0, 1],
    }
    datasets = build_datasets(2) | {f"INPUTS/{name}": column for name, column in values.items()}
    path = write_hdf5(tmp_path / "in.h5", datasets)
    (topology := tmp_path / "event.yaml").write_text(
        EVENT_FILE.replace("{SEQUENTIAL", "{GLOBAL: {Met: {met: log, phi: none}, Pileup: {count: none}}, SEQUENTIAL")
    )
    events = read_events(path, topology=topology)
    assert events.inputs["met"].tolist() == [[[50, 1]], [[0, 0]]]
    np.testing.assert_array_equal(events.inputs["scalars"], [[np.nan], [8]])


def infer_topology_name(inputs):
    return resolve_decay(open_class_sources(inputs), Variables(), RecoOptions(), need_truth=False)[0].topology.name


def build_jet_columns(event_count):
    return {name: values for name, values in build_datasets(event_count).items() if name.startswith("INPUTS")}


@pytest.mark.parametrize("step", [1, -1])
def test_topology_is_independent_of_file_order_and_leading_chunks(step, monkeypatch):
    monkeypatch.setattr("reco.io.formats.source.CHUNK_ROWS", 2)

    def build_table(quark_counts):
        quarks = [[1.0] * count for count in quark_counts]
        columns = {f"GenQuark_{field}": quarks for field in ("pt", "eta", "phi")}
        columns |= {f"Photon_{field}": np.ones((len(quarks), 2)) for field in ("pt", "eta", "phi")}
        return build_jet_columns(len(quarks)) | columns

    assert infer_topology_name([build_table([]), build_table([0]), build_table([0, 0, 4])][::step]) == "hh_wwgg"
    labelled = [
        build_jet_columns(1) | {"jet_parton": np.array([[max_label, 0, 0, 0, 0, 0]])} for max_label in (0, 4, 12)
    ]
    assert infer_topology_name(labelled[::step]) == "four_top"


@pytest.mark.parametrize("step", [1, -1])
def test_missing_optional_context_is_logged(step, caplog):
    without_met = build_jet_columns(2) | dict(zip(["ht_b", "ht_q1", "ht_q2", "lt_b"], np.mgrid[:4, :2][0], strict=True))
    with_met = without_met | {"MET_pt": np.full(2, 40.0), "MET_phi": np.zeros(2)}
    assert "met" in read_events(with_met).inputs
    assert "met" not in read_events([with_met, without_met][::step]).inputs
    assert "met. Name it with -j" in caplog.text
