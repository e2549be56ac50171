"""The graph contract, on exported graphs with random weights, against brute force."""

import functools
import itertools
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from export.convert.exporter import Exporter
from export.graph.interface import Interface, Port
from export.graph.runtime import OnnxModel
from reco.assignment.assigner import Assigner
from reco.assignment.networks import NETWORKS
from reco.assignment.spec import AssignmentSpec
from reco.events.container import sort_by_pt
from reco.physics.candidates import Candidates
from reco.physics.kinematics import compute_combined_mass, get_physical_limits
from reco.physics.topology import Topology, load_topology
from reco.statistics.assignment import is_correctly_assigned
from tests.support.helpers import MIXED_TOPOLOGY, enumerate_truths, make_random_objects

pytestmark = pytest.mark.integration

MAX_JETS = 8
FIELDS = {"jets": ["pt", "eta", "phi", "mass", "btag"], "photons": ["pt", "eta", "phi"], "met": ["pt", "phi"]}
PAIRNET_CASES = [("ttbar", "pairnet"), ("hh_wwgg", "pairnet"), ("trijet_pair", "pairnet"), ("mixed", "pairnet")]
INVARIANT_CASES = [*PAIRNET_CASES, ("ttbar", "chi2"), ("mixed", "chi2")]
LABELLER_CASES = [("ttbar", "hydra"), ("trijet_pair", "colalola"), ("hh_wwgg", "dense")]
PERMUTATION_CASES = [("hh_wwgg", "permutation"), ("mixed", "permutation")]
parametrize_all_cases = pytest.mark.parametrize(
    "case", [*INVARIANT_CASES, *LABELLER_CASES, *PERMUTATION_CASES], ids="-".join
)
SEEDS = st.integers(0, 2**32 - 1)


def make_events(topology, rng, event_count, jet_count):
    counts = {"jets": jet_count} | topology.context
    return {name: make_random_objects(rng, event_count, counts[name], FIELDS[name]) for name in counts}


def get_case(name, network_name):
    """The future also caches an exception, so that Hypothesis does not rebuild a failing graph for every example."""
    return _submit_build(name, network_name).result()


@functools.cache
def _submit_build(name, network_name):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(_build_case, name, network_name)


def _build_case(name, network_name):
    topology = Topology(**MIXED_TOPOLOGY) if name == "mixed" else load_topology(name)
    fields = {collection: FIELDS[collection] for collection in ["jets", *topology.context]}
    keras.utils.set_random_seed(1)
    network = NETWORKS[network_name].build_model(
        AssignmentSpec(topology=topology, fields=fields, max_jets=MAX_JETS), network_name
    )
    rng = np.random.default_rng(0)
    sample = make_events(topology, rng, 200, MAX_JETS)
    truth = rng.permuted(np.tile(np.arange(MAX_JETS), (200, 1)), axis=1)[:, : len(topology.products)]
    network.adapt(sample, truth, np.ones(200))
    if hasattr(network, "slopes"):
        network.slopes.assign(np.full(network.slopes.shape, 0.1))
    inputs = tuple(Port(collection, (None, None, len(columns))) for collection, columns in fields.items())
    outputs = tuple(Port(name, (None, *values.shape[1:])) for name, values in Assigner(network)(sample).items())
    interface = Interface(name, inputs, outputs)
    graph = Exporter.from_dict_model(Assigner(network), interface, [sample], 15).export_onnx()
    return topology, network, OnnxModel(graph)


def assert_same_prediction(actual, expected):
    np.testing.assert_array_equal(actual["assignment"], expected["assignment"])
    np.testing.assert_allclose(actual["probability"], expected["probability"], rtol=1e-3, atol=1e-7)


@pytest.mark.parametrize("case", PAIRNET_CASES, ids="-".join)
def test_softmax_and_decoder_equal_brute_force(case):
    topology, network, graph = get_case(*case)
    event = make_events(topology, np.random.default_rng(3), 1, 7)
    truths = enumerate_truths(topology, 7)
    orbits = np.array([min(map(tuple, truth[np.array(topology.group)].tolist())) for truth in truths])
    _, representatives, orbit = np.unique(orbits, axis=0, return_index=True, return_inverse=True)
    batch = {name: np.repeat(rows, len(truths), axis=0) for name, rows in event.items()}
    batch = keras.tree.map_structure(
        keras.ops.convert_to_tensor, batch | {"labels": network.combinatorics.encode_labels(truths)}
    )
    probabilities = np.exp(-np.asarray(network.event_losses(batch)))
    # The symmetries are exact.
    np.testing.assert_allclose(probabilities, probabilities[representatives][orbit], rtol=1e-4)
    assert probabilities[representatives].sum() == pytest.approx(1, rel=1e-4)
    best = np.argmax(probabilities * (truths >= 0).all(axis=1))
    outputs = graph(event)
    assert is_correctly_assigned(topology, outputs["assignment"], truths[[best]])
    assert outputs["probability"] == pytest.approx(probabilities[best], rel=1e-3)


@pytest.mark.parametrize("case", LABELLER_CASES, ids="-".join)
def test_the_assignment_maximises_the_likelihood_of_the_scores(case):
    topology, network, graph = get_case(*case)
    for seed in range(5):
        outputs = graph(make_events(topology, np.random.default_rng(seed), 1, 7))
        orders = np.array(list(itertools.permutations(range(7), len(topology.products))))
        likelihood = 1.0
        for name, labels in network.jet_labels.encode_labels(orders, MAX_JETS).items():
            likelihood *= np.where(labels, outputs[name], 1 - outputs[name].astype(float)).prod(axis=1)
        best = outputs["jet_order"][0, orders[np.argmax(likelihood)]]
        assert is_correctly_assigned(topology, outputs["assignment"], best[None])
        assert (outputs["jet_order"][0, 7], outputs["from_top"][0, 7]) == (-1, 0)


@pytest.mark.parametrize("case", [*LABELLER_CASES, *PERMUTATION_CASES], ids="-".join)
def test_every_network_returns_the_canonical_assignment_of_a_symmetry_orbit(case):
    topology, _, graph = get_case(*case)
    events = make_events(topology, np.random.default_rng(0), 50, 7)
    events["jets"] = sort_by_pt(events["jets"])[0]
    canonical_assignments = set(map(tuple, Candidates(topology, 7).table.tolist()))
    for actual in (graph(events), get_case(case[0], "pairnet")[2](events)):
        assert set(map(tuple, actual["assignment"].astype(int).tolist())) <= canonical_assignments


def test_chi2_equals_brute_force():
    topology, network, graph = get_case("ttbar", "chi2")
    event = make_events(topology, np.random.default_rng(4), 1, 7)
    orders = np.array(list(itertools.permutations(range(7), 6)))
    jets = np.repeat(event["jets"], len(orders), axis=0)
    chi2 = 0
    for top in (orders[:, :3], orders[:, 3:]):
        measured = [
            compute_combined_mass(jets, top),
            compute_combined_mass(jets, top[:, 1:]),
            *event["jets"][0, top.T, 4],
        ]
        pulls = (np.transpose(measured) - np.asarray(network.expected)) / np.asarray(network.widths)
        chi2 += np.square(pulls).sum(axis=1)
    assert is_correctly_assigned(topology, graph(event)["assignment"], orders[[np.argmin(chi2)]])


@parametrize_all_cases
@given(seed=SEEDS, jet_count=st.integers(6, 11), padding=st.sampled_from([0, -9, -99, -999, 1e11, np.nan, np.inf]))
def test_prediction_does_not_depend_on_order_padding_or_batch(case, seed, jet_count, padding):
    topology, _, graph = get_case(*case)
    rng = np.random.default_rng(seed)
    event = make_events(topology, rng, 1, jet_count)
    event["jets"][0, rng.choice(jet_count, 3), 0] = event["jets"][0, 0, 0]  # jets of equal pt
    expected = graph(event)
    assert len(set(expected["assignment"][0])) == len(topology.products)

    batch = make_events(topology, rng, 3, 14)
    indices = rng.permutation(14)[:jet_count]
    for name in topology.context:
        batch[name][1] = event[name][0, ::-1]
    batch["jets"][1] = padding
    batch["jets"][1, indices] = event["jets"][0]
    actual = {name: values[1:2] for name, values in graph(batch).items()}
    assert_same_prediction(actual, expected | {"assignment": indices[expected["assignment"].astype(int)]})


@parametrize_all_cases
def test_only_the_hardest_jets_are_used_above_max_jets(case):
    topology, _, graph = get_case(*case)
    events = make_events(topology, np.random.default_rng(0), 20, 30)
    events["jets"] = np.take_along_axis(events["jets"], np.argsort(-events["jets"][..., :1], axis=1), axis=1)
    assert_same_prediction(graph(events), graph(events | {"jets": events["jets"][:, :MAX_JETS]}))


@parametrize_all_cases
@pytest.mark.parametrize("jet_count", [0, 1, 3])
def test_an_event_with_too_few_jets_has_no_prediction(case, jet_count):
    topology, _, graph = get_case(*case)
    outputs = graph(make_events(topology, np.random.default_rng(0), 2, jet_count))
    assert outputs["assignment"].tolist() == [[-1] * len(topology.products)] * 2
    assert outputs["probability"].tolist() == [0, 0]


@parametrize_all_cases
@given(seed=SEEDS, value=st.sampled_from([3e38, -3e38, 9e8, 1e-30, -1e-5]))
def test_extreme_values_produce_a_valid_prediction(case, seed, value):
    topology, _, graph = get_case(*case)
    rng = np.random.default_rng(seed)
    events = make_events(topology, rng, 4, 7)
    for name, rows in events.items():
        is_extreme = rng.random(rows.shape) < 0.4
        is_extreme[..., 0] &= 0 < value < 1e9  # any other pt would make it padding
        limits = 0.999 * get_physical_limits(FIELDS[name], 1.0)  # an object outside them would be padding too
        np.copyto(rows, np.clip(np.float32(value), *limits), where=is_extreme)
    outputs = graph(events)
    assert all(len(set(row) & set(range(7))) == len(topology.products) for row in outputs["assignment"])
    assert ((outputs["probability"] >= 0) & (outputs["probability"] <= 1)).all()


@pytest.mark.parametrize("case", INVARIANT_CASES, ids="-".join)
def test_prediction_is_invariant_under_rotation_and_reflection(case):
    topology, network, graph = get_case(*case)
    events = make_events(topology, np.random.default_rng(0), 5, 7)
    transformed = {}
    for name, rows in events.items():
        fields = np.array(network.spec.fields[name])
        transformed[name] = rows * np.where(fields == "eta", -1, 1) + 0.7 * (fields == "phi")
    assert_same_prediction(graph(transformed), graph(events))


def test_a_batch_without_matched_particles_has_a_finite_loss():
    topology, network, _ = get_case("ttbar", "pairnet")
    batch = make_events(topology, np.random.default_rng(0), 1, 6) | {
        "labels": network.combinatorics.encode_labels(np.full((1, 6), -1))
    }
    assert 0 < float(network.event_losses(keras.tree.map_structure(keras.ops.convert_to_tensor, batch))[0]) < np.inf
