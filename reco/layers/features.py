"""Kinematic features of objects, pairs and sets, invariant under reflections and rotations about the beam.

Each is the logarithm of a sum of squares, so that a group of features costs one product with a constant matrix.
"""

from typing import NamedTuple

import numpy as np
from keras import ops

from jetwright.arrays import Array
from reco.physics.kinematics import KINEMATIC_FIELDS, MASS_SQUARED, MAX_ETA, MAX_PHI, PT_SQUARED, compute_four_momentum

_PX, _PY, _PZ, _ENERGY, _ETA, _COS, _SIN, _MASS = np.eye(8, dtype="float32")
# The added fraction of E² exceeds the rounding error, so a squared mass is never negative.
_SUM_MASS = np.pad(MASS_SQUARED, (0, 4)) + np.float32(2e-6) * _ENERGY
_PT = np.pad(PT_SQUARED, (0, 4))
_ENERGY_FLOOR = 4.0  # GeV²
_ANGLE_FLOOR = 0.05  # radians²


class ObjectKinematics(NamedTuple):
    mask: Array  # [objects, events, 1]: 1, or 0 for padding
    momentum: Array  # [objects, events, 4]
    geometry: Array  # [objects, events, 8]: the momentum, eta, cos phi, sin phi, mass
    extras: Array | None  # [objects, events, non-kinematic fields]


def compute_kinematics(rows: Array, fields: list[str]) -> ObjectKinematics:
    """`rows` [events, objects, fields] must be sorted and zero-padded. A missing eta or mass counts as 0."""
    kinematic_fields = [name for name in KINEMATIC_FIELDS if name in fields]
    split_indices = list(range(1, min(len(kinematic_fields) + 1, len(fields))))
    sections = ops.split(ops.transpose(rows, (1, 0, 2)), split_indices, axis=-1)
    columns = dict(zip([*kinematic_fields, "extras"], sections, strict=False))
    pt = columns["pt"]
    eta = ops.clip(columns["eta"], -MAX_ETA, MAX_ETA) if "eta" in columns else pt * 0.0
    mass = columns["mass"] if "mass" in columns else pt * 0.0
    phi = ops.clip(columns["phi"], -MAX_PHI, MAX_PHI)
    momentum = compute_four_momentum(ops, pt, eta, phi, mass)
    geometry = ops.concatenate([momentum, eta, ops.cos(phi), ops.sin(phi), mass], axis=-1)
    return ObjectKinematics(ops.sign(pt), momentum, geometry, columns.get("extras"))


def rotate_to_hardest_jet(inputs: dict[str, Array], fields: dict[str, list[str]]) -> dict[str, Array]:
    """Rotate the sorted collections about the beam so that the hardest jet has phi 0."""
    phi = ops.reshape(ops.clip(inputs["jets"][:, 0, 2], -MAX_PHI, MAX_PHI), (-1, 1, 1))
    return {name: inputs[name] - phi * np.isin(fields[name], "phi").astype("float32") for name in fields}


def compute_mass_feature(mass: np.ndarray, per_gev: float) -> np.ndarray:
    """Return the first feature of a pair or set whose invariant mass is `mass`."""
    return np.log(mass**2 + _ENERGY_FLOOR * per_gev**2)


def _compute_log_squares(
    vectors: Array, energies: list[np.ndarray], angles: list[np.ndarray], per_gev: float, clamp: bool = False
) -> Array:
    floors = [_ENERGY_FLOOR * per_gev**2] * len(energies) + [_ANGLE_FLOOR] * len(angles)
    sums = ops.matmul(ops.square(vectors), np.stack(energies + angles, axis=1))
    return ops.log((ops.relu(sums) if clamp else sums) + np.array(floors, "float32"))


def compute_object_features(objects: ObjectKinematics, per_gev: float) -> Array:
    """Return the mass, pt, energy and |eta|, then the extra fields."""
    features = _compute_log_squares(objects.geometry, [_MASS, _PT, _ENERGY], [_ETA], per_gev)
    return features if objects.extras is None else ops.concatenate([features, objects.extras], axis=-1)


def compute_pair_features(first: Array, second: Array, per_gev: float) -> Array:
    """Return the mass, pt, |pz|, Δη, Δφ (as a chord) and ΔR of a pair, from the `geometry` of its two objects."""
    signs = np.diag(1 - 2 * (_ETA + _COS + _SIN))
    angles = [_ETA, _COS + _SIN, _ETA + _COS + _SIN]
    return _compute_log_squares(first + ops.matmul(second, signs), [_SUM_MASS, _PT, _PZ], angles, per_gev)


def compute_log_masses(momenta: Array) -> Array:
    """Concatenated four-momenta in GeV [..., 4 * count] → the logarithms of their squared masses [..., count]."""
    forms = [np.kron(row, _SUM_MASS[:4]) for row in np.eye(momenta.shape[-1] // 4, dtype="float32")]
    return _compute_log_squares(momenta, forms, [], 1.0, clamp=True)


def compute_set_features(momenta: list[Array], per_gev: float) -> Array:
    """Return the mass, pt and energy of each of `momenta`."""
    identity = np.eye(len(momenta), dtype="float32")
    forms = [np.kron(row, form[:4]) for row in identity for form in (_SUM_MASS, _PT, _ENERGY)]
    # A difference of very large momenta can have a negative squared mass after rounding.
    return _compute_log_squares(ops.concatenate(momenta, axis=-1), forms, [], per_gev, clamp=True)


def drop_padding(values: Array, mask: Array) -> np.ndarray:
    """Return the rows of `values` [..., features] for which the first column of `mask` is positive."""
    return np.asarray(ops.convert_to_numpy(values)[ops.convert_to_numpy(mask)[..., 0] > 0])
