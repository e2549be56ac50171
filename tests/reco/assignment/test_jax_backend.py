import os

from tests.support.helpers import EXAMPLE, ROOT, run_python

PROGRAM = """
import sys
sys.modules["tensorflow"] = None  # so that importing it fails
import jax, keras, numpy as np
import reco.models
from export import OnnxModel
from training.tasks.assignment.schema import read_events

run_directory = sys.argv[1]
events = read_events(sys.argv[2])[:40]
model = keras.saving.load_model(f"{run_directory}/model.keras")
actual = model(events.collections)
expected = OnnxModel(f"{run_directory}/model.onnx")(events.collections)
np.testing.assert_array_equal(actual["assignment"], expected["assignment"])
np.testing.assert_allclose(actual["probability"], expected["probability"], atol=1e-4)

network = model.network
batch = {name: jax.numpy.asarray(rows[:, :8]) for name, rows in events.collections.items()}
batch["labels"] = network.labels(events.truth)

def compute_loss(weights):
    with keras.StatelessScope(zip(network.trainable_variables, weights)):
        return network.event_losses(network.augment_batch(batch), training=True).mean()

gradients = jax.jit(jax.grad(compute_loss))([variable.value for variable in network.trainable_variables])
assert all(np.isfinite(gradient).all() and gradient.any() for gradient in gradients)
print(keras.backend.backend())
"""


def test_a_saved_model_and_its_loss_run_without_tensorflow(hh_run):
    assert "jax" in run_python("-c", PROGRAM, hh_run, EXAMPLE, cwd=ROOT, env=os.environ | {"KERAS_BACKEND": "jax"})
