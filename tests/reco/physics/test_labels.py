import numpy as np
import pytest

from jetwright.errors import InputError
from reco.physics.candidates import Candidates
from reco.physics.jet_labels import JetLabels
from reco.physics.matching import convert_parton_labels
from reco.physics.topology import Topology, load_builtin_topologies, load_topology
from reco.statistics.assignment import is_correctly_assigned
from tests.support.helpers import MIXED_TOPOLOGY


def test_labels_match_alpaca_encoding():
    truth = convert_parton_labels(np.array([[0, 3, 4, 1, 5, 0, 2, 6, 0, 0]]), 6)
    expected = {"from_top": [0, 1, 1, 1, 1, 0, 1, 1, 0, 0], "same_top": [0, 1, 0, 1, 0], "is_b": [0, 1, 1, 0, 0, 0]}
    for topology, group_count in (("ttbar", 3), ("trijet_pair", 2)):
        actual = JetLabels(load_topology(topology)).encode_labels(truth, 10)
        assert [(name, labels[0].tolist()) for name, labels in actual.items()] == list(expected.items())[:group_count]


def test_a_topology_that_the_labels_cannot_encode_is_rejected():
    symmetries = [["a", "b", "c"], *([f"{name}_x", f"{name}_y"] for name in "abc")]
    with pytest.raises(InputError, match="cannot distinguish"):
        JetLabels(Topology(name="hhh", particles={name: ["x", "y"] for name in "abc"}, symmetries=symmetries))


SMALL_TOPOLOGIES = [
    topology for topology in [*load_builtin_topologies(), Topology(**MIXED_TOPOLOGY)] if len(topology.products) < 8
]


@pytest.mark.parametrize("topology", SMALL_TOPOLOGIES, ids=lambda topology: topology.name)
def test_every_assignment_has_one_row(topology):
    candidates = Candidates(topology, 8)
    np.testing.assert_array_equal(candidates.find_rows(candidates.table), np.arange(candidates.counts[8]))
    assert candidates.table[: candidates.counts[7]].max() == 6
    truth = np.random.default_rng(0).permuted(np.tile(np.arange(8), (300, 1)), axis=1)[:, : len(topology.products)]
    assert is_correctly_assigned(topology, candidates.table[candidates.find_rows(truth)], truth).all()
