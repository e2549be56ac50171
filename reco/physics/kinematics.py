"""Kinematic formulas. `xp` is the array library: `numpy` or `keras.ops`.

Four-momenta are ordered (px, py, pz, E) along the last axis.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jetwright.arrays import Array

PER_GEV = {"GeV": 1.0, "MeV": 1000.0}
MAX_PT = 1e9
MAX_ETA = 8.0
MAX_PHI = 100.0  # networks clip to these, so that any finite input has a finite output
MAX_ENERGY = 50_000.0  # GeV: the beam energy of a 100 TeV collider
MIN_MASS = -5.0  # GeV: rounding leaves some masses slightly negative
KINEMATIC_FIELDS = ("pt", "eta", "phi", "mass")  # a collection's kinematic fields are first, in this order
# The dot products of these with an element-wise squared four-momentum are the squared mass and the squared pt.
MASS_SQUARED = np.array([-1, -1, -1, 1], "float32")
PT_SQUARED = np.array([1, 1, 0, 0], "float32")


def is_object(xp: Any, rows: Array) -> Array:
    """Return the mask [..., 1] of the `rows` [..., fields] that are not padding: finite, with 0 < pt < `MAX_PT`."""
    # Zero times an infinity or a NaN is NaN, which fails both comparisons.
    with np.errstate(invalid="ignore"):
        pt = xp.matmul(rows, np.eye(rows.shape[-1], 1, dtype="float32"))
    return xp.logical_and(pt > 0, pt < MAX_PT)


def get_physical_limits(fields: Sequence[str], per_gev: float) -> np.ndarray:
    """Return the exclusive lower and upper limits [2, fields] of an object's values."""
    limits = {
        "pt": (0, MAX_ENERGY * per_gev),
        "eta": (-MAX_ETA, MAX_ETA),
        "phi": (-4 * np.pi, 4 * np.pi),
        "mass": (MIN_MASS * per_gev, MAX_ENERGY * per_gev),
    }
    return np.array([limits.get(field, (-np.inf, np.inf)) for field in fields], "float32").T.copy()


def is_physical(xp: Any, rows: Array, limits: np.ndarray) -> Array:
    """Return the mask [..., 1] of the `rows` [..., fields] with all values within `limits`. It excludes padding."""
    is_within = xp.where(xp.logical_and(rows > limits[0], rows < limits[1]), np.float32(1), np.float32(0))
    return xp.matmul(is_within, np.ones((limits.shape[1], 1), "float32")) > limits.shape[1] - 0.5


def compute_four_momentum(xp: Any, pt: Array, eta: Array, phi: Array, mass: Array) -> Array:
    """Convert four columns [..., 1] to four-momenta [..., 4]. The sign of `mass` is ignored."""
    return append_energy(xp, pt * xp.concatenate([xp.cos(phi), xp.sin(phi), xp.sinh(eta)], axis=-1), mass)


def append_energy(xp: Any, momentum: Array, mass: Array) -> Array:
    squares = xp.square(xp.concatenate([momentum, mass], axis=-1))
    return xp.concatenate([momentum, xp.sqrt(xp.matmul(squares, np.ones((4, 1), "float32")))], axis=-1)


def compute_invariant_mass(xp: Any, momentum: Array) -> Array:
    """Convert four-momenta [..., 4] to masses [..., 1], which are 0 where rounding makes the square negative."""
    return xp.sqrt(xp.maximum(xp.matmul(xp.square(momentum), MASS_SQUARED[:, None]), 0.0))


def from_cartesian(xp: Any, px: Array, py: Array, pz: Array) -> tuple[Array, Array, Array]:
    """Return pt, eta and phi."""
    pt = xp.hypot(px, py)
    with np.errstate(divide="ignore", invalid="ignore"):
        return pt, xp.arcsinh(pz / pt), xp.arctan2(py, px)


def compute_mass_from_energy(pt: Array, eta: Array, energy: Array) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        return np.sqrt(np.maximum(energy**2 - (pt * np.cosh(eta)) ** 2, 0))


def compute_delta_r(xp: Any, eta: Array, phi: Array, other_eta: Array, other_phi: Array) -> Array:
    delta_phi = phi - other_phi
    wrapped_delta_phi = delta_phi - 2 * np.pi * xp.round(delta_phi / (2 * np.pi))
    return xp.sqrt(xp.square(eta - other_eta) + xp.square(wrapped_delta_phi))


def compute_transverse_moments(xp: Any, pt: Array, phi: Array) -> Array:
    """Convert two columns [..., 1] to the terms [..., 3] whose sum over objects `compute_sphericity` accepts."""
    return xp.square(pt) * xp.concatenate([xp.ones_like(phi), xp.cos(2 * phi), xp.sin(2 * phi)], axis=-1)


def compute_sphericity(xp: Any, moments: Array) -> Array:
    """Return 2λ₂ / (λ₁ + λ₂) of the transverse momentum tensor [..., 1]: 0 if back to back, 1 if isotropic."""
    total, cosine, sine = xp.split(moments, 3, axis=-1)
    return 1 - xp.sqrt(xp.square(cosine / (total + 1e-12)) + xp.square(sine / (total + 1e-12)))


def gather_momenta(jets: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return the four-momenta of `jets` [events, jets, fields] at `indices` [events, n]; NaN for the index -1."""
    rows = np.take_along_axis(jets[..., :4], np.maximum(indices, 0)[..., None], axis=1).astype("float64")
    with np.errstate(over="ignore", invalid="ignore"):
        momenta = compute_four_momentum(np, *np.split(rows, 4, axis=-1))
    return np.where((indices >= 0)[..., None] & np.isfinite(momenta), momenta, np.nan)


def compute_combined_mass(jets: np.ndarray, indices: np.ndarray) -> np.ndarray:
    return np.asarray(compute_invariant_mass(np, gather_momenta(jets, indices).sum(axis=1))[:, 0])
