"""The standard variables of a dijet search, from the columns of the LHC Olympics' feature files."""

from typing import Any

from jetwright.arrays import Array
from reco.physics.kinematics import MAX_PT, compute_delta_r

FIELDS = ("px", "py", "pz", "m", "tau1", "tau2", "tau3")
COLUMNS = [f"{field}j{jet}" for jet in (1, 2) for field in FIELDS]
MASS = "mjj"
DEFAULT_VARIABLES = ["m_light", "delta_m", "tau21_light", "tau21_heavy"]
EXTRA_VARIABLES = ["delta_r", "tau32_light", "tau32_heavy"]


def compute_dijet_variables(xp: Any, columns: Array) -> dict[str, Array]:
    """Convert `COLUMNS` [events, 14] to variables [events, 1]. Non-finite inputs and x / 0 are replaced by 0."""
    columns = xp.clip(xp.where(xp.isfinite(columns), columns, 0.0), -MAX_PT, MAX_PT)
    first, second = xp.split(columns, 2, axis=1)
    is_first_heavier = first[:, 3:4] > second[:, 3:4]
    jets = {"light": xp.where(is_first_heavier, second, first), "heavy": xp.where(is_first_heavier, first, second)}
    variables = {}
    momenta = []
    directions = []
    for name, jet in jets.items():
        px, py, pz, mass, tau1, tau2, tau3 = xp.split(jet, len(FIELDS), axis=1)
        for ratio, numerator, denominator in (("tau21", tau2, tau1), ("tau32", tau3, tau2)):
            is_defined = denominator > 1e-12
            variables[f"{ratio}_{name}"] = xp.where(is_defined, numerator / xp.maximum(denominator, 1e-12), 0.0)
        pt = xp.sqrt(px * px + py * py + 1e-18)
        momenta.append([px, py, pz, xp.sqrt(pt * pt + pz * pz + mass * mass)])
        directions += [xp.arcsinh(pz / pt), xp.arctan2(py, px + 1e-18)]
    px, py, pz, energy = (light + heavy for light, heavy in zip(*momenta, strict=True))
    light_mass, heavy_mass = (jet[:, 3:4] for jet in jets.values())
    return variables | {
        MASS: xp.sqrt(xp.maximum(energy * energy - px * px - py * py - pz * pz, 0.0)),
        "m_light": light_mass,
        "delta_m": heavy_mass - light_mass,
        "delta_r": compute_delta_r(xp, *directions),
    }
