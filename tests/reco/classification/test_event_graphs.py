"""Exported event classifiers, with random weights."""

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from export.convert.exporter import Exporter
from export.graph.interface import Interface, Port
from export.graph.runtime import OnnxModel
from reco.classification.networks import NETWORKS
from reco.classification.spec import ClassifierSpec
from reco.physics.object_selection import ObjectSelection
from tests.support.helpers import make_random_objects
from training.data.model_inputs import build_input_ports

FIELDS = {"jets": ["pt", "eta", "phi", "mass", "btag"], "met": ["pt", "phi"]}
SPEC = ClassifierSpec(classes=["a", "b", "c"], fields=FIELDS, scalars=["x"], max_jets=7, context={"met": 1})


def make_events(rng, event_count, jet_count):
    counts = {"jets": jet_count, "met": 1}
    objects = {name: make_random_objects(rng, event_count, counts[name], fields) for name, fields in FIELDS.items()}
    return objects | {"scalars": rng.random((event_count, 1), "float32")}


@pytest.fixture(scope="module", params=NETWORKS["events"])
def graph(request):
    network = request.param
    keras.utils.set_random_seed(0)
    model = NETWORKS["events"][network].build_model(SPEC, network)
    sample = make_events(np.random.default_rng(0), 100, 7)
    model.adapt(sample)
    interface = Interface(network, build_input_ports(SPEC), (Port("score", (None, 3)),))
    return OnnxModel(Exporter.from_dict_model(model, interface, [sample], 15).export_onnx())


@given(seed=st.integers(0, 2**32 - 1), jet_count=st.integers(0, 9), padding=st.sampled_from([0, -999, 1e11, np.nan]))
def test_the_score_does_not_depend_on_order_padding_or_batch(graph, seed, jet_count, padding):
    rng = np.random.default_rng(seed)
    event = make_events(rng, 1, jet_count)
    batch = make_events(rng, 3, 12)
    batch["jets"][1] = padding
    batch["jets"][1, rng.permutation(12)[:jet_count]] = event["jets"][0]
    batch["met"][1] = event["met"][0]
    batch["scalars"][1] = event["scalars"][0]
    np.testing.assert_allclose(graph(batch)["score"][1], graph(event)["score"][0], atol=1e-4)


@given(seed=st.integers(0, 2**32 - 1), value=st.sampled_from([3e38, -3e38, 9e8, 1e-30, np.nan, np.inf]))
def test_scores_sum_to_one_for_extreme_inputs(graph, seed, value):
    rng = np.random.default_rng(seed)
    events = make_events(rng, 4, 6)
    for values in events.values():
        values[rng.random(values.shape) < 0.4] = value
    np.testing.assert_allclose(graph(events)["score"].sum(axis=1), 1, atol=1e-5)


@pytest.mark.parametrize("network", NETWORKS["events"])
def test_a_selection_equals_preselected_inputs(network):
    selection = ObjectSelection(
        fields=FIELDS | {"jets": [*FIELDS["jets"], "id"], "muons": ["pt", "eta", "phi"]},
        cuts={"jets": "pt > 40 and id", "muons": "pt > 25"},
        overlaps={"muons": 0.4},
        btag_threshold=0.5,
    )
    reference = NETWORKS["events"][network].build_model(SPEC, network)
    model = NETWORKS["events"][network].build_model(SPEC.model_copy(update={"selection": selection}), network)
    reference.adapt(make_events(np.random.default_rng(0), 100, 7))
    model.set_weights(reference.get_weights())
    jets = [
        [30, 0.0, 0.0, 5, 0.9, 1],  # fails the pt cut
        [90, 1.0, 1.0, 5, 0.9, 0],  # fails the identification
        [80, -1.0, 2.0, 5, 0.9, 1],  # overlaps the selected muon
        [70, 2.0, -2.0, 5, 0.7, 1],  # overlaps only the rejected muon
        [60, 0.5, -1.0, 5, 0.3, 1],
    ]
    common_inputs = {"met": np.float32([[[50, 1]]]), "scalars": np.float32([[0.5]])}
    raw_inputs = {"jets": np.float32([jets]), "muons": np.float32([[[30, -1.1, 2], [10, 2, -2]]])}
    selected_jets = np.float32([[[70, 2, -2, 5, 1], [60, 0.5, -1, 5, 0]]])
    expected = reference(common_inputs | {"jets": selected_jets})["score"]
    np.testing.assert_allclose(model(common_inputs | raw_inputs)["score"], expected, atol=1e-6)
    assert model.get_build_config()["input_shape"]["muons"] == [None, None, 3]
