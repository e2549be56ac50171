"""The χ² graph predicts the same assignment as Keras, even if one term is many orders of magnitude above the others."""

import numpy as np
import pytest

from export import OnnxModel, Port
from export.convert.exporter import Exporter
from export.graph.interface import Interface
from reco.assignment.assigner import Assigner
from reco.assignment.chi_square import ChiSquare
from reco.assignment.spec import AssignmentSpec
from reco.physics.kinematics import get_physical_limits
from reco.physics.topology import load_topology
from tests.support.helpers import make_random_objects

FIELDS = ["pt", "eta", "phi", "mass", "btag"]


@pytest.fixture(scope="module")
def models():
    network = ChiSquare(AssignmentSpec(topology=load_topology("ttbar"), fields={"jets": FIELDS}, max_jets=7))
    sample = {"jets": make_random_objects(np.random.default_rng(0), 100, 7)}
    network.adapt(sample, np.tile(np.arange(6), (100, 1)), np.ones(100))
    model = Assigner(network)
    outputs = tuple(Port(name, (None, *values.shape[1:])) for name, values in model(sample).items())
    interface = Interface("ttbar", (Port("jets", (None, None, 5)),), outputs)
    return model, OnnxModel(Exporter.from_dict_model(model, interface, [sample], 15).export_onnx())


@pytest.mark.parametrize("fields", [[0], [3], [4], [0, 3], [1, 2, 3, 4]], ids=str)
@pytest.mark.parametrize("extreme_count", [1, 2, 6])
def test_extreme_jets_get_the_same_assignment(models, fields, extreme_count):
    model, graph = models
    rng = np.random.default_rng(1)
    jets = make_random_objects(rng, 1000, 6)
    jets[:, :extreme_count, fields] = 10 ** rng.uniform(3, 8.99, (1000, extreme_count, len(fields)))
    jets[::2] = jets[::2].clip(*0.999 * get_physical_limits(FIELDS, 1.0))  # in the other events, most become padding
    jets[:100, 1] = jets[:100, 0]  # duplicates give exact ties
    expected = model({"jets": jets})
    actual = graph({"jets": jets})
    np.testing.assert_array_equal(actual["assignment"], expected["assignment"])
    np.testing.assert_allclose(actual["chi2"], expected["chi2"], rtol=1e-6)


def test_masses_of_collinear_jets_do_not_cancel(models):
    model, graph = models
    jets = np.tile(np.float32([4e4, 7.9, 1, 50, 0]), (1, 6, 1))  # equal velocities, so the masses add
    pulls = ([150, 100, 0, 0, 0] - model.network.expected.numpy()) / model.network.widths.numpy()
    assert graph({"jets": jets})["chi2"] == pytest.approx(2 * np.square(pulls).sum(), rel=1e-5)
