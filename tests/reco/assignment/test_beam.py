"""The beam against exact sums, and the runner-up and the particles' probabilities against brute force."""

import keras
import numpy as np
import pytest
from keras import ops

from reco.assignment.decoding import decode_assignment
from reco.assignment.likelihood import compute_total_odds
from reco.assignment.network import MASKED
from reco.assignment.pairnet import PairNet
from reco.assignment.spec import AssignmentSpec
from reco.assignment.tables import IndexTables
from reco.physics.combinatorics import Combinatorics, compute_jet_limit, list_jet_sets
from reco.physics.topology import Topology, load_topology
from reco.statistics.assignment import is_correctly_assigned
from tests.support.helpers import MIXED_TOPOLOGY, enumerate_truths, make_random_objects

THREE_PAIRS = {
    "name": "three_pairs",
    "particles": {name: ["a", "b"] for name in "xyz"} | {"lone": ["a"]},
    "symmetries": [list("xyz"), *([f"{name}_a", f"{name}_b"] for name in "xyz")],
}


def build_topology(definition):
    return Topology(**definition) if isinstance(definition, dict) else load_topology(definition)


def make_random_scores(combinatorics, rng, jet_counts, std):
    def draw_scores(type_index):
        block = combinatorics.block_types[type_index]
        is_padded = list_jet_sets(combinatorics.max_jets, block.size)[:, -1:] >= jet_counts
        return (rng.normal(0, std, (block.arrangement_count, *is_padded.shape)) + MASKED * is_padded).astype("float32")

    return {
        (pattern, type_index): ops.convert_to_tensor(draw_scores(type_index))
        for pattern in combinatorics.patterns
        for type_index in set(pattern)
    }


@pytest.mark.parametrize("definition", ["ttbar", MIXED_TOPOLOGY, THREE_PAIRS], ids=["ttbar", "mixed", "three pairs"])
def test_a_beam_without_pruning_is_exact(definition):
    exact, beam = (Combinatorics(build_topology(definition), 8, width) for width in (None, 4096))
    jet_counts = np.array([8, 8, 7, 7, 5, 0])
    scores = make_random_scores(exact, np.random.default_rng(0), jet_counts, 2)
    all_tables = [IndexTables(combinatorics, len(jet_counts), 8, 4096) for combinatorics in (exact, beam)]
    np.testing.assert_allclose(*(compute_total_odds(scores, tables) for tables in all_tables), rtol=1e-4)
    expected, actual = (decode_assignment(scores, tables) for tables in all_tables)
    np.testing.assert_array_equal(actual.jets[:4], expected.jets[:4])
    assert (np.asarray(actual.score[4:]) < MASKED / 2).all()


def test_a_beam_of_width_one_returns_a_valid_assignment():
    combinatorics = Combinatorics(load_topology("four_top"), 12, 1)
    actual = decode_assignment(
        make_random_scores(combinatorics, np.random.default_rng(0), np.full(50, 12), 1),
        IndexTables(combinatorics, 50, 12, 1),
    )
    np.testing.assert_array_equal(np.sort(actual.jets), np.tile(np.arange(12), (50, 1)))


def test_large_topologies_have_a_sufficient_jet_limit():
    cascades = {name: ["q1", "q2", "q3", "q4", "q5"] for name in ("g1", "g2")}
    inner = [[f"{name}_q{index}" for index in group] for name in cascades for group in ((1, 2), (3, 4, 5))]
    pair = Topology(name="cascades", particles=cascades, symmetries=[["g1", "g2"], *inner])
    assert compute_jet_limit(pair) >= 16
    assert compute_jet_limit(load_topology("four_top")) == 20


@pytest.mark.parametrize("definition", ["ttbar", "hh_wwgg", MIXED_TOPOLOGY], ids=["ttbar", "hh_wwgg", "mixed"])
def test_runner_up_and_particle_probabilities_equal_brute_force(definition):
    topology = build_topology(definition).model_copy(update={"context": {}})
    rng = np.random.default_rng(1)
    keras.utils.set_random_seed(0)
    spec = AssignmentSpec(topology=topology, fields={"jets": ["pt", "eta", "phi", "mass"]}, max_jets=6, physics=True)
    network = PairNet(spec).build_weights()
    jets = make_random_objects(rng, 50, 6)[..., :4]
    network.adapt({"jets": jets}, np.tile(np.arange(len(topology.products)), (50, 1)), np.ones(50))
    truths = enumerate_truths(topology, 6)
    truths = np.unique([min(map(tuple, truth[np.array(topology.group)].tolist())) for truth in truths], axis=0)
    batch = {"jets": np.repeat(jets[:1], len(truths), axis=0), "labels": network.labels(truths)}
    probabilities = np.exp(-np.asarray(network.event_losses(keras.tree.map_structure(ops.convert_to_tensor, batch))))
    _, best, outputs = keras.tree.map_structure(np.asarray, network({"jets": jets[:2]}))

    second_index = np.argsort(-probabilities * (truths >= 0).all(axis=1))[1]
    assert is_correctly_assigned(topology, outputs["runner_up"][:1], truths[[second_index]])
    assert outputs["runner_up_probability"][0] == pytest.approx(probabilities[second_index], rel=1e-3)
    predictions = np.repeat(best[:1], len(truths), axis=0)
    for name, actual in zip(topology.particles, outputs["particle_probabilities"][0], strict=True):
        is_correct = is_correctly_assigned(topology, truths, predictions, topology.members[name])
        assert actual == pytest.approx(probabilities[is_correct].sum(), abs=1e-5)
