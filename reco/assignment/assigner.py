"""The serving model: from raw jets to jet indices and a probability."""

from typing import Any, Self

import keras
import numpy as np
from keras import ops

from jetwright.arrays import Array
from reco.assignment.network import AssignmentNetwork
from reco.layers.hardest_objects import build_sorting_layers, sort_collections
from reco.layers.indexing import gather_per_event
from reco.layers.spec_model import Inputs, to_build_config
from reco.physics import kinematics


@keras.saving.register_keras_serializable(package="jetwright")
class Assigner(keras.Model):
    """Wraps a network in the graph contract of docs/graphs.md.

    Accepts each collection [events, objects, fields], in any order and with any padding. Returns `assignment`
    [events, products], `probability` [events] and the network's additional outputs.
    """

    def __init__(self, network: AssignmentNetwork, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.network = network
        self.hardest = build_sorting_layers(network.spec, network.min_jets)
        self.built = True

    def call(self, inputs: Inputs) -> dict[str, Array]:
        spec = self.network.spec
        inputs, order = sort_collections(self.hardest, spec.apply_selection(ops, inputs))
        enough_jets, jet_indices, outputs = self.network(spec.preprocess_inputs(ops, inputs))
        has_prediction = ops.expand_dims(enough_jets, 1)
        shape = ops.shape(inputs["jets"])[:2]

        def to_input_indices(indices: Array, is_valid: Array) -> Array:
            return ops.where(is_valid, ops.cast(gather_per_event(order, indices, *shape), "float32"), -1.0)

        outputs = {"assignment": to_input_indices(jet_indices, has_prediction)} | outputs
        if "runner_up" in outputs:
            outputs["runner_up"] = to_input_indices(ops.maximum(outputs["runner_up"], 0), outputs["runner_up"] >= 0)
        if spec.physics:
            four_vectors = self._compute_four_vectors(gather_per_event(inputs["jets"], jet_indices, *shape))
            outputs["particles"] = ops.where(has_prediction, four_vectors, 0.0)
        if self.network.scores_each_jet:
            outputs["jet_order"] = ops.where(inputs["jets"][..., 0] > 0, ops.cast(order, "float32"), -1.0)
        return outputs

    def _compute_four_vectors(self, jets: Array) -> Array:
        """`jets` [events, products, fields] → pt, eta, phi, mass of each particle and resonance [events, 4 * count]."""
        topology = self.network.spec.topology
        pt, eta, phi, mass = ops.split(jets[..., :4], 4, axis=-1)
        eta = ops.clip(eta, -kinematics.MAX_ETA, kinematics.MAX_ETA)
        phi = ops.clip(phi, -kinematics.MAX_PHI, kinematics.MAX_PHI)
        momenta = kinematics.compute_four_momentum(ops, pt, eta, phi, mass)
        # In float64, since the mass of a light, fast particle is a small difference of large squares.
        momenta = kinematics.append_energy(ops, ops.cast(momenta[..., :3], "float64"), ops.cast(mass, "float64"))
        members = [topology.members[name] for name in topology.particles_and_resonances]
        incidence = np.array([np.isin(range(len(topology.products)), products) for products in members])
        sums = ops.matmul(ops.convert_to_tensor(incidence, "float64"), momenta)
        pt, eta, phi = kinematics.from_cartesian(ops, *ops.split(ops.cast(sums, "float32"), 4, axis=-1)[:3])
        mass = ops.cast(kinematics.compute_invariant_mass(ops, sums), "float32")
        fields = [pt, ops.where(pt > 0, eta, 0.0), phi, mass]
        return ops.reshape(ops.concatenate(fields, axis=-1), (-1, 4 * len(members)))

    def get_build_config(self) -> dict[str, Any]:
        return to_build_config(self.network.spec.graph_spec)

    def build_from_config(self, config: dict[str, Any]) -> None:
        """Do nothing: the network has created every weight."""

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "network": keras.saving.serialize_keras_object(self.network)}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        return cls(**config | {"network": keras.saving.deserialize_keras_object(config["network"])})
