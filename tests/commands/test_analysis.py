"""Selection, truth, variations and physics outputs, from a NanoAOD to the graph and to C++."""

import json
import os

import awkward as ak
import h5py
import numpy as np
import pandas as pd
import pytest
import uproot
import yaml

from export import OnnxModel
from jetwright.arrays import take_rows
from reco.physics.decay_walk import find_products
from reco.physics.kinematics import compute_combined_mass, compute_four_momentum
from reco.physics.topology import load_topology
from tests.support.helpers import EXAMPLE, TTBAR, read_metrics, run_command
from tests.support.nanoaod import FAILING_JET_COUNT, SELECTION, write_nanoaod
from tests.support.toy_decays import FOUR_TOPS, make_toy_events
from training import explain, reco
from training.prepare import prepare
from training.reco import InputError
from training.tasks.assignment.schema import read_events

PRODUCTS = load_topology("ttbar").products
IDENTIFIERS = {"run": "runNb", "lumi": "block", "event": "evtNb"}
JES = {"Jet_pt": "Jet_pt_jesUp", "Jet_mass": "Jet_mass_jesUp"}


@pytest.fixture(scope="module")
def nanoaod_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("nano") / "tops.root"
    write_nanoaod(path)
    return path


@pytest.fixture(scope="module")
def analysis_run(nanoaod_path):
    options = {
        "topology": "ttbar",
        "variables": IDENTIFIERS,
        "label": "isSignal",
        "background": str(nanoaod_path),
        "epochs": 6,
    }
    (config_path := nanoaod_path.with_name("analysis.yaml")).write_text(yaml.safe_dump(SELECTION | options))
    run_directory = nanoaod_path.with_name("run")
    assert (
        reco.main(
            f"-i {nanoaod_path} -o {run_directory} --config {config_path} --physics --scale-blind --max-jets 7".split()
        )
        == 0
    )
    return run_directory


def read_raw_inputs(path, graph):
    """Read every object before selection, as a C++ caller would pass them."""

    def pad_objects(values):
        return ak.fill_none(ak.pad_none(values, int(ak.max(ak.num(values))), clip=True), np.nan).to_numpy()

    with uproot.open(f"{path}:Events") as tree:
        return {
            port.name: np.stack(
                [pad_objects(tree[f"{port.name[:-1].title()}_{name}"].array()) for name in port.columns], -1
            )
            for port in graph.interface.inputs
        }


def test_selection_and_truth_matching_recover_the_original_events(nanoaod_path):
    actual = read_events(nanoaod_path, topology="ttbar", match_radius=0.01, **SELECTION)
    expected = read_events(TTBAR)
    assert not actual.inputs["jets"][:, :FAILING_JET_COUNT].any()
    np.testing.assert_array_equal(actual.inputs["jets"][:, FAILING_JET_COUNT:, :4], expected.inputs["jets"][..., :4])
    np.testing.assert_array_equal(actual.truth, np.where(expected.truth >= 0, expected.truth + FAILING_JET_COUNT, -1))


def test_find_products_identifies_the_hadronic_top_and_the_heavier_w():
    def find_product_indices(name, record):
        ids, mothers, masses = (np.array([column]) for column in zip(*record, strict=True))
        return find_products(load_topology(name), ids, mothers, masses)[0].tolist()

    tops = [(6, -1, 175), (-6, -1, 170), (24, 0, 80), (5, 0, 0), (-11, 2, 0), (12, 2, 0), (-24, 1, 80), (-5, 1, 0)]
    assert find_product_indices("ttbar_semileptonic", [*tops, (1, 6, 0), (-2, 6, 0)]) == [7, 8, 9, 3]
    assert find_product_indices("ttbar", [*tops, (1, 6, 0), (-2, 6, 0)]) == [7, 8, 9, -1, -1, -1]
    hadronic = [*tops[:4], (2, 2, 0), (-1, 2, 0), *tops[6:], (1, 6, 0), (-2, 6, 0)]
    assert find_product_indices("ttbar_semileptonic", hadronic) == [3, 4, 5, -1]
    assert find_product_indices("tth_semileptonic", hadronic) == [3, 4, 5, -1, -1, -1]
    assert (
        find_product_indices("ttbar_semileptonic", [(6, -1, 175), (5, 0, 0), (2, 0, 0), (-1, 0, 0)]) == [-1] * 4
    )  # no W is stored
    photons = [(25, -1, 126), (22, 0, 0), (22, 0, 0)]
    assert find_product_indices(
        "hh_wwgg", [*photons, (25, -1, 125), (24, 3, 30), (-24, 3, 80), *[(2, w, 0) for w in (4, 4, 5, 5)]]
    ) == [8, 9, 6, 7]
    assert (
        find_product_indices("hh_bbbb", [(25, 1, 0), (25, 0, 0), (5, 99, 0)]) == [-1] * 4
    )  # a cycle, and a mother index out of range


def test_graph_applies_the_selection_and_indexes_the_unselected_collection(analysis_run, nanoaod_path, replay):
    graph = OnnxModel(analysis_run / "model.onnx")
    table = reco.apply(nanoaod_path, analysis_run)
    assert [(port.name, port.columns[-1]) for port in graph.interface.inputs] == [("jets", "jetId"), ("muons", "phi")]
    inputs = read_raw_inputs(nanoaod_path, graph)
    outputs = graph(inputs)
    assert outputs["assignment"].min() == FAILING_JET_COUNT
    np.testing.assert_array_equal(outputs["assignment"].T, [table[name] for name in PRODUCTS])
    assert list(table)[:3] == list(IDENTIFIERS.values())
    inputs["jets"][..., 4] = np.where(inputs["jets"][..., 4] >= 0.5, 0.99, -3)
    np.testing.assert_array_equal(graph(inputs)["probability"], outputs["probability"])
    replay(analysis_run)
    assert all(
        f"{name};" in (analysis_run / "cpp/model.h").read_text()
        for name in ("t1_mass", "t2_probability", "runner_up_t1_b")
    )


def test_physics_columns_match_the_assignment(analysis_run, nanoaod_path):
    table = pd.DataFrame(reco.apply(nanoaod_path, analysis_run))
    jets = read_events(nanoaod_path, topology="ttbar").inputs["jets"]
    assignment = table[PRODUCTS].to_numpy()
    np.testing.assert_allclose(table["w2_mass"], compute_combined_mass(jets, assignment[:, 4:]), rtol=1e-4)
    top_jets = np.take_along_axis(jets, assignment[:, :3, None], 1)[..., :4]
    expected = compute_four_momentum(np, *np.split(top_jets, 4, -1)).sum(axis=1)
    actual = compute_four_momentum(np, *(table[[f"t1_{field}"]].to_numpy() for field in ("pt", "eta", "phi", "mass")))
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=0.05)
    assert (table["t1_probability"] > table["probability"] - 1e-5).all()
    assert table["runner_up_probability"].between(1e-30, table["probability"]).all()
    assert (table[[f"runner_up_{name}" for name in PRODUCTS]].to_numpy() != assignment).any(axis=1).all()


def test_scale_blind_model_is_scale_invariant_and_reports_all_metrics(analysis_run, nanoaod_path):
    graph = OnnxModel(analysis_run / "model.onnx")
    inputs = take_rows(read_raw_inputs(nanoaod_path, graph), slice(200))
    inputs["jets"] = inputs["jets"][:, FAILING_JET_COUNT:]
    doubled = inputs | {"jets": inputs["jets"] * [2, 1, 1, 2, 1, 1]}
    np.testing.assert_allclose(graph(doubled)["probability"], graph(inputs)["probability"], atol=1e-5)
    metrics = read_metrics(analysis_run)
    assert metrics["efficiency"]["all"]["value"] > 0.25
    assert metrics["classification"]["auc"] > 0.6
    assert 0.95 * 6000 < sum(metrics["background"]["counts"]["chi2"]) <= 6000
    assert "blind to the overall mass scale" in (analysis_run / "report.html").read_text()


def test_variations_equal_separate_runs(analysis_run, nanoaod_path, tmp_path):
    (tmp_path / "v.json").write_text(json.dumps({"jesUp": JES, "ptUp": {"jet_pt": "Jet_pt_jesUp"}}))
    actual = reco.apply(nanoaod_path, analysis_run, variations=tmp_path / "v.json")
    expected = reco.apply(
        nanoaod_path, analysis_run, variables={"jets": {"pt": JES["Jet_pt"], "mass": JES["Jet_mass"]}}
    )
    for name in list(expected)[3:-1]:  # without the identifiers and in_training
        np.testing.assert_array_equal(actual[f"{name}_jesUp"], expected[name])
    assert min(actual[f"{name}_jesUp"].min() for name in PRODUCTS) == 0  # the soft jet now passes
    assert (actual["t1_mass_ptUp"] != actual["t1_mass_jesUp"]).any()
    for invalid_variation, message in (
        ({"Jet_qgl": "Jet_pt"}, "does not read"),
        ({"Jet_pt": "Jet_pt_up"}, "no branch Jet_pt_up"),
    ):
        with pytest.raises(InputError, match=message):
            reco.apply(nanoaod_path, analysis_run, variations={"up": invalid_variation})
    (tmp_path / "v.json").write_text("")
    with pytest.raises(InputError, match=r"v\.json names no variation"):
        reco.apply(nanoaod_path, analysis_run, variations=tmp_path / "v.json")


def test_root_reads_the_friend_tree_of_each_input(analysis_run, tmp_path, consumer):
    for name, rows in (("a", slice(40)), ("b", slice(40, 100))):
        write_nanoaod(tmp_path / f"{name}.root", rows)
    pattern = f"{tmp_path}/out/{{name}}.root"
    assert reco.main(["-i", f"{tmp_path}/?.root", "-f", "0", "-o", str(analysis_run), "--predictions", pattern]) == 0
    macro = """TChain events("Events"), friends("predictions"); events.Add("a.root"); events.Add("b.root");
        friends.Add("out/a.root"); friends.Add("out/b.root"); events.AddFriend(&friends);
        auto cut = "block == predictions.block && Jet_jetId[t1_b] == 6 && Jet_pt[t1_b] > 20 && t1_mass > 0";
        std::cout << "passed " << events.GetEntries(cut) << std::endl; gSystem->Exit(0);"""
    root = consumer("root")
    environment = os.environ | {"PATH": f"{root}/bin:{os.environ['PATH']}", "CONDA_PREFIX": str(root)}
    command = (root / "bin/root", "-l", "-b", "-q", "-e", " ".join(macro.split()))
    assert "passed 100" in run_command(*command, cwd=tmp_path, env=environment)
    with pytest.raises(InputError, match="would both be written"):
        reco.apply(f"{tmp_path}/?.root", analysis_run, predictions=f"{tmp_path}/{{folder}}.csv")


def test_explain_supports_a_run_with_a_selection(analysis_run, nanoaod_path, tmp_path, monkeypatch):
    monkeypatch.setattr("training.runner.run_directory.write_report", lambda *_: None)
    explanation = explain.explain(analysis_run, nanoaod_path, tmp_path / "out", max_events=8, background=2).explanation
    entries = pd.read_csv(tmp_path / "out/attributions.csv")["entry"]
    np.testing.assert_allclose(
        np.exp(explanation.base_values + explanation.values.sum(axis=1)),
        reco.apply(nanoaod_path, analysis_run)["probability"][entries],
        rtol=1e-3,
    )


def test_fit_uses_the_selection_and_weights_of_a_prepared_file(nanoaod_path, tmp_path):
    (path,) = prepare(
        nanoaod_path, tmp_path / "out.csv", topology="ttbar", sample_weights=["top*.root=0.25"], **SELECTION
    )
    assert set(pd.read_csv(path)["weight"]) == {0.25}
    reco.fit(path, tmp_path / "run", network="chi2", physics=True)
    np.testing.assert_array_equal(*(reco.apply(source, tmp_path / "run")["t1_mass"] for source in (nanoaod_path, path)))
    reco.apply(nanoaod_path, tmp_path / "run", predictions=tmp_path / "raw.csv")
    assert json.loads((tmp_path / "raw.metrics.json").read_text())["events"] == read_metrics(tmp_path / "run")["events"]
    prepare(nanoaod_path, path, topology="ttbar")
    assert not list(tmp_path.glob("*.yaml"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"select": "Jet_pt > 30000"}, "leaves no event with the 6 jets"),
        ({"select": "Jet_puId > 0"}, "no branch Jet_puId, which --select names"),
        ({"select": "Muon_pt > 5"}, "--overlap adds other objects"),
        ({"select": "pt > Muon_pt", "overlap": "muons"}, "names jets and muons"),
        ({"select": "(Jet_jetId & 2) == 2"}, "not bitwise"),
        ({"select": "sum(Jet_pt) > 1"}, "not a per-object number"),
        ({"overlap": "electrons=0.2"}, "no branch electron_pt"),
        ({"select": "pt > 20", "folds": 2}, "has no event numbers"),
        ({"btag_threshold": 2}, "separates no jets"),
        ({"sample_weights": {"qcd*": 2}}, "no input matches qcd"),
        ({"background": EXAMPLE, "overlap": "muons"}, "events.csv: no column muon_pt"),
        ({"label": "isSignal", "network": "chi2"}, "Only pairnet has a classification head"),
    ],
)
def test_invalid_option_is_rejected_before_training(nanoaod_path, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        reco.fit(nanoaod_path, tmp_path / "run", topology="ttbar", **options)
    assert not list(tmp_path.iterdir())


EVENT_FILE = """
INPUTS:
  SEQUENTIAL:
    Objects: {mass: log_normalize, pt: log_normalize, eta: normalize, sin_phi: none, cos_phi: none, tag: none}
  GLOBAL:
    Missing: {met: log, sin_phi: none, cos_phi: none}
    Pileup: {vertices: none}
EVENT:
  lt: [b: Objects]
  ht: [q1, q2, b]
PERMUTATIONS:
  ht: [[q1, q2]]
REGRESSIONS:
CLASSIFICATIONS:
"""


def test_spanet_event_file_defines_the_topology_and_the_inputs(tmp_path):
    events = read_events(TTBAR)
    pt, eta, phi, mass, tag = np.moveaxis(events.inputs["jets"], 2, 0)
    objects = {"pt": pt, "eta": eta, "sin_phi": np.sin(phi), "cos_phi": np.cos(phi), "mass": mass, "tag": tag}
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.update(
            {f"INPUTS/Objects/{name}": values for name, values in (objects | {"MASK": pt > 0, "unused": pt}).items()}
        )
        file.update(
            {f"INPUTS/Missing/{name}": values[:, 0] for name, values in (objects | {"met": pt}).items() if name != "pt"}
        )
        file.update(
            {f"TARGETS/{name}": events.truth[:, index] for index, name in enumerate(["ht/b", "ht/q1", "ht/q2", "lt/b"])}
        )
        file["INPUTS/Pileup/vertices"] = eta[:, 0]
    (tmp_path / "event.yaml").write_text(EVENT_FILE)
    metrics = reco.fit(tmp_path / "in.h5", tmp_path / "run", topology=tmp_path / "event.yaml", network="chi2")
    assert list(metrics["particles"]) == ["lt", "ht", "ht_q1_q2"]
    assert [port.columns for port in OnnxModel(tmp_path / "run/model.onnx").interface.inputs] == [
        ("pt", "eta", "phi", "mass", "tag"),
        ("pt", "phi"),
        ("Pileup_vertices",),
    ]
    assert len(reco.apply(tmp_path / "in.h5", tmp_path / "run", topology=tmp_path / "event.yaml")["lt_b"]) == 3000
    # Without the event file, the built-in ttbar_semileptonic is inferred, without leptons.
    inferred = read_events(tmp_path / "in.h5", variables={"jets": {"prefix": "Objects"}})
    np.testing.assert_array_equal(inferred.truth, events.truth[:, :4])
    (tmp_path / "event.yaml").write_text(EVENT_FILE.replace("  ht: [[", "  EVENT: [[lt, ht]]\n  ht: [["))
    with pytest.raises(InputError, match="lt and ht cannot be interchanged"):
        load_topology(tmp_path / "event.yaml")


def test_four_tops_train_and_export_with_beam_search(tmp_path):
    metrics = reco.fit(make_toy_events(FOUR_TOPS, 800, extra_jets=1, seed=0), tmp_path / "run", epochs=8)
    assert metrics["topology"] == "four_top"
    assert metrics["particles"]["t1"]["value"] > 0.2  # one in 200 by chance
    assert metrics["baseline"]["particles"]["t1"]["value"] > 0.4
