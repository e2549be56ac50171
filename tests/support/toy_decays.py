"""Toy events of decays too large for tests/data: isotropic two-body steps, and jets that are smeared quarks."""

from typing import Any

import numpy as np

from reco.physics.kinematics import compute_four_momentum, from_cartesian

# A step is a mass in GeV and two children. A child is another step, or a product's name.
type DecayStep = tuple[float, Any, Any]

FOUR_TOPS: list[DecayStep] = [(173, f"{t}_b", (80.4, f"{t}_q1", f"{t}_q2")) for t in ("t1", "t2", "t3", "t4")]
CASCADES: list[DecayStep] = [
    (1200, f"{g}_q1", (900, f"{g}_q2", (400, f"{g}_q3", (150, f"{g}_q4", f"{g}_q5")))) for g in ("g1", "g2")
]
CASCADE_TOPOLOGY = """
particles: {g1: [q1, q2, q3, q4, q5], g2: [q1, q2, q3, q4, q5]}
resonances: {n1: [g1_q3, g1_q4, g1_q5], n2: [g2_q3, g2_q4, g2_q5]}
symmetries: [[g1, g2], [g1_q1, g1_q2], [g2_q1, g2_q2], [g1_q3, g1_q4, g1_q5], [g2_q3, g2_q4, g2_q5]]
"""
RESOLUTION = 0.08


def _simulate_decay(step: DecayStep | str, momentum: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
    if isinstance(step, str):
        return {step: momentum}
    mass, *children = step
    first_mass, second_mass = (0 if isinstance(child, str) else child[0] for child in children)
    energy = (mass**2 + first_mass**2 - second_mass**2) / (2 * mass)
    direction = rng.normal(size=(len(momentum), 3))
    rest_momentum = direction / np.linalg.norm(direction, axis=1, keepdims=True) * np.sqrt(energy**2 - first_mass**2)
    lab_energy = ((rest_momentum * momentum[:, :3]).sum(axis=1, keepdims=True) + energy * momentum[:, 3:]) / mass
    lab_momentum = np.c_[rest_momentum + momentum[:, :3] * (energy + lab_energy) / (momentum[:, 3:] + mass), lab_energy]
    return _simulate_decay(children[0], lab_momentum, rng) | _simulate_decay(children[1], momentum - lab_momentum, rng)


def make_toy_events(steps: list[DecayStep], count: int, extra_jets: int, seed: int) -> dict[str, np.ndarray]:
    """Return columns for `training.reco`. Events have up to `extra_jets` additional jets; 1/5 lack a quark's jet."""
    rng = np.random.default_rng(seed)
    quarks = dict[str, np.ndarray]()

    def draw_momenta(mass: float, mean_pt: float) -> np.ndarray:
        pt = rng.gamma(2, mean_pt / 2, count)
        eta = rng.normal(0, 1, count)
        phi = rng.uniform(-np.pi, np.pi, count)
        return np.asarray(compute_four_momentum(np, *np.stack([pt, eta, phi, np.full(count, mass)])[..., None]))

    for step in steps:
        quarks |= _simulate_decay(step, draw_momenta(step[0], step[0]), rng)
    momenta: np.ndarray = np.stack([*quarks.values(), *(draw_momenta(0, 60) for _ in range(extra_jets))], axis=1)
    truth = np.where(rng.random((count, len(quarks))) < 0.2 / len(quarks), -1, np.arange(len(quarks)))
    momenta[:, : len(quarks)][truth < 0] = draw_momenta(0, 60)[np.nonzero(truth < 0)[0]]
    pt, eta, phi = from_cartesian(np, *np.moveaxis(momenta[..., :3], 2, 0))
    pt *= np.exp(rng.normal(0, RESOLUTION, pt.shape))
    pt *= np.arange(pt.shape[1]) < len(quarks) + rng.integers(extra_jets + 1, size=(count, 1))
    is_b = np.pad((truth >= 0) & [name.endswith("_b") for name in quarks], [(0, 0), (0, extra_jets)])
    jets = {
        "pt": pt,
        "eta": eta,
        "phi": phi,
        "mass": 0.05 * pt,
        "btag": rng.random(pt.shape) < np.where(is_b, 0.75, 0.03),
    }
    columns = {f"jet_{name}": values.astype("float32") for name, values in jets.items()}
    return columns | dict(zip(quarks, truth.T, strict=True))
