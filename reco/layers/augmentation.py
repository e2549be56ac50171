"""Data augmentation: small random perturbations of training events, which reduce overfitting."""

import numpy as np
from keras import ops, random

from reco.layers.spec_model import Inputs

# The first three are below any detector's resolution, so the truth labels remain valid.
ENERGY_STD = 0.02
MASS_STD = 0.1
ANGLE_STD = 0.01
BOOST_STD = 0.2  # of the event along the beam, as a shift in eta


def smear_kinematics(inputs: Inputs, fields: dict[str, list[str]], seeds: random.SeedGenerator) -> Inputs:
    def mask_fields(*names: str, collection: str = "jets") -> np.ndarray:
        return np.isin(fields[collection], names).astype("float32")

    jets = inputs["jets"]
    energy, mass, eta, phi = ops.unstack(random.normal((4, *ops.shape(jets)[:2], 1), seed=seeds))
    jets = jets * ops.exp(energy * (ENERGY_STD * mask_fields("pt", "mass")) + mass * (MASS_STD * mask_fields("mass")))
    smeared = inputs | {"jets": jets + eta * (ANGLE_STD * mask_fields("eta")) + phi * (ANGLE_STD * mask_fields("phi"))}
    boost = random.normal((ops.shape(jets)[0], 1, 1), stddev=BOOST_STD, seed=seeds)
    return {name: smeared[name] + boost * mask_fields("eta", collection=name) for name in fields}


def reflect_angles(inputs: Inputs, fields: dict[str, list[str]], seeds: random.SeedGenerator, *angles: str) -> Inputs:
    """Negate each of `angles` (eta, phi) in a random half of the events."""
    flips = ops.cast(random.uniform((ops.shape(inputs["jets"])[0], 1, len(angles)), seed=seeds) < 0.5, "float32")
    masks = {name: np.equal.outer(np.array(angles, object), fields[name]).astype("float32") for name in fields}
    return {name: inputs[name] * (1 - 2 * ops.matmul(flips, masks[name])) for name in fields}
