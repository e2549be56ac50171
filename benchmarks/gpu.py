"""Each network's loss and gradients on JAX's default device, compared with the CPU's. Does not require TensorFlow.

KERAS_BACKEND=jax python -m benchmarks.gpu

The events are random and the weights untrained. The rate covers the loss and its gradients, but not the optimiser.
"""

import time
from collections.abc import Iterator
from typing import Any

import jax
import keras
import numpy as np

from jetwright.arrays import ArrayDict
from reco.anomaly.dense_ensemble import DenseEnsemble
from reco.anomaly.flow import ConditionalFlow
from reco.anomaly.plain_autoencoder import PlainAutoencoder
from reco.anomaly.spec import AnomalySpec
from reco.assignment import networks as assignment
from reco.assignment.spec import AssignmentSpec
from reco.classification import networks as classification
from reco.classification.spec import ClassifierSpec
from reco.events.container import sort_by_pt
from reco.physics.topology import load_topology

EVENT_COUNT = 1024
JET_COUNT = 8
FIELDS = {"jets": ["pt", "eta", "phi", "mass", "btag"]}


def iter_cases() -> Iterator[tuple[str, Any, ArrayDict]]:
    rng = np.random.default_rng(0)
    jets = rng.uniform([25, -2.5, -3, 2, 0], [200, 2.5, 3, 20, 1], (EVENT_COUNT, JET_COUNT, 5))
    jets = sort_by_pt(jets.astype("float32"))[0]
    truth = rng.permuted(np.tile(np.arange(JET_COUNT, dtype="int32"), (EVENT_COUNT, 1)), axis=1)[:, :6]
    features = rng.normal(size=(EVENT_COUNT, 5)).astype("float32")
    images = rng.random((EVENT_COUNT, 33, 33, 1), "float32")
    labels = (rng.random(EVENT_COUNT) < 0.5).astype("float32")
    spec = AssignmentSpec(topology=load_topology("ttbar"), fields=FIELDS, max_jets=JET_COUNT)
    for name, entry in assignment.NETWORKS.items():
        if (model := entry.build_model(spec, name)).trainable_weights:
            model.adapt({"jets": jets}, truth, np.ones(EVENT_COUNT))
            yield f"assignment, {name}", model, {"jets": jets, "truth": truth, "labels": model.labels(truth)}
    input_types: dict[str, tuple[dict[str, Any], ArrayDict]] = {
        "events": ({"fields": FIELDS, "max_jets": JET_COUNT}, {"jets": jets}),
        "table": ({"features": list("abcde")}, {"features": features}),
        "images": ({"image": images.shape[1:]}, {"image": images}),
    }
    for input_type, (spec_fields, inputs) in input_types.items():
        for name, classifier in classification.NETWORKS[input_type].items():
            model = classifier.build_model(ClassifierSpec(classes=["0", "1"], **spec_fields), name)
            model.adapt(inputs)
            yield f"{input_type}, {name}", model, inputs | {"labels": labels}
    for name, model in (("flow", ConditionalFlow(4)), ("dense", DenseEnsemble(5))):
        model(features)
        yield f"anomaly, {name}", model, {"values": features, "labels": labels}
    yield "anomaly, plain", PlainAutoencoder(AnomalySpec(image=images.shape[1:])).build_weights(), {"values": images}


def measure_gradients(model: Any, batch: ArrayDict, device: Any) -> tuple[float, np.ndarray, float]:
    """Return the loss, its gradients, and the events per second."""
    frozen_state = [(variable, np.asarray(variable)) for variable in model.non_trainable_variables]

    def compute_loss(weights: list[Any], batch: ArrayDict) -> Any:
        with keras.StatelessScope([*zip(model.trainable_variables, weights, strict=True), *frozen_state]):
            return model.event_losses(batch).mean()

    arguments = jax.device_put(([np.asarray(variable) for variable in model.trainable_variables], batch), device)
    run_step = jax.jit(jax.value_and_grad(compute_loss))
    loss, gradients = jax.block_until_ready(run_step(*arguments))
    step_count = 0
    start_time = time.perf_counter()
    while time.perf_counter() - start_time < 0.5:
        jax.block_until_ready(run_step(*arguments))
        step_count += 1
    rate = step_count * EVENT_COUNT / (time.perf_counter() - start_time)
    return float(loss), np.concatenate([np.ravel(gradient) for gradient in gradients]), rate


def main() -> None:
    jax.config.update(
        "jax_default_matmul_precision", "highest"
    )  # TensorFloat-32 is too imprecise for an invariant mass
    cpu = jax.devices("cpu")[0]
    device = jax.devices()[0]
    print(f"| network | relative error: loss | gradients | 1,000 events/s, {device.device_kind} | CPU |")
    with jax.default_device(cpu):
        for name, model, batch in iter_cases():
            cpu_loss, cpu_gradients, cpu_rate = measure_gradients(model, batch, cpu)
            loss, gradients, rate = measure_gradients(model, batch, device)
            gradient_error = np.linalg.norm(gradients - cpu_gradients) / np.linalg.norm(cpu_gradients)
            errors = f"{abs(loss / cpu_loss - 1):.0e} | {gradient_error:.0e}"
            print(f"| {name} | {errors} | {rate / 1e3:.0f} | {cpu_rate / 1e3:.0f} |", flush=True)


if __name__ == "__main__":
    main()
