"""Whole searches on background only, with varied variables, spectra and sizes: are the global p-values calibrated?

python -m benchmarks.search_null [DATA_DIRECTORY [FIRST LAST]]     runs searches FIRST to LAST - 1 (default: 0 to 99)

Each result is stored in runs/benchmarks/search_null, and the summary covers all stored results.
"""

import json
import sys
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.commands import RUNS, get_data_directory, print_result, read_json
from training.workflows.resonance_search.plan import Scan, SearchOptions
from training.workflows.resonance_search.results import ScanResult
from training.workflows.resonance_search.training import select_events

SEARCH_COUNT = 100
BACKGROUND_COUNT = 1_000_000
EVENT_COUNTS = (8_000, 15_000, 8_000, 30_000, 15_000, 8_000, 100_000)  # coprime to the number of variable sets
DEFAULT_VARIABLES = ["m_light", "delta_m", "tau21_light", "tau21_heavy"]
DIJET_VARIABLES = [
    DEFAULT_VARIABLES,
    [*DEFAULT_VARIABLES, "pt1", "pt2"],
    ["m_light", "delta_m", "delta_r"],
    ["pt1", "pt2", "eta1", "eta2"],
    ["energy1", "energy2", "pz1", "pz2"],
    ["ht", "delta_eta", "delta_phi"],
    ["pt2", "tau21_heavy"],
]
# Functions of the mass in units of its threshold, and of two unit Gaussians.
TOY_VARIABLES: dict[str, Callable[[np.ndarray, np.ndarray, np.ndarray], list[np.ndarray]]] = {
    "moving edge": lambda mass, x, y: [mass * stats.norm.cdf(x), y],
    "sum is the mass": lambda mass, x, y: [x, mass - x, y],
    "radius is the mass": lambda mass, x, y: [mass * np.cos(3 * x), mass * np.sin(3 * x)],
    "integers": lambda mass, x, y: [np.round(2 * x + 3 * mass), y > mass - 1, np.round(x * y)],
    "changing correlation": lambda mass, x, y: [x, x * np.cos(2 * mass) + y * np.sin(2 * mass)],
    "changing width": lambda mass, x, y: [x * mass**2, np.exp(y / mass)],
}
SPECTRA: list[Callable[[np.random.Generator, int], np.ndarray]] = [
    lambda rng, count: 1 + rng.exponential(0.2, count),
    lambda rng, count: 1 + rng.pareto(6, count),
    lambda rng, count: 0.9 + rng.gamma(2, 0.12, count),  # has a turn-on
]


def compute_kinematics(events: pd.DataFrame) -> pd.DataFrame:
    events = events.astype("float64")
    px, py, pz = (events[[f"p{axis}j1", f"p{axis}j2"]].to_numpy() for axis in "xyz")
    mass, tau1, tau2 = (events[[f"{name}j1", f"{name}j2"]].to_numpy() for name in ("m", "tau1", "tau2"))
    pt = np.hypot(px, py)
    eta = np.arcsinh(pz / pt)
    energy = np.sqrt(pt**2 + pz**2 + mass**2)
    tau21 = np.take_along_axis(np.divide(tau2, tau1, out=np.zeros_like(tau1), where=tau1 > 0), mass.argsort(), axis=1)
    delta_phi = np.arccos(np.clip((px.prod(axis=1) + py.prod(axis=1)) / pt.prod(axis=1), -1, 1))
    columns = {
        "mjj": np.sqrt(energy.sum(axis=1) ** 2 - sum(component.sum(axis=1) ** 2 for component in (px, py, pz))),
        "m_light": mass.min(axis=1),
        "delta_m": np.ptp(mass, axis=1),
        "tau21_light": tau21[:, 0],
        "tau21_heavy": tau21[:, 1],
        "delta_eta": np.ptp(eta, axis=1),
        "delta_phi": delta_phi,
        "delta_r": np.hypot(np.ptp(eta, axis=1), delta_phi),
        "ht": pt.sum(axis=1),
    }
    for name, values in {"pt": pt, "eta": eta, "pz": pz, "energy": energy}.items():
        columns |= {f"{name}1": values[:, 0], f"{name}2": values[:, 1]}
    return pd.DataFrame(columns)


def build_sample(index: int, dijets: pd.DataFrame) -> tuple[str, pd.DataFrame]:
    """Return a description and the events of search `index`. Dijet samples with the same variables are disjoint."""
    repetition, set_index = divmod(index, len(DIJET_VARIABLES) + len(TOY_VARIABLES))
    count = EVENT_COUNTS[index % len(EVENT_COUNTS)]
    rng = np.random.default_rng(index)
    if set_index < len(DIJET_VARIABLES):
        start = repetition * max(EVENT_COUNTS)
        rows = np.random.default_rng(set_index).permutation(BACKGROUND_COUNT)[start : start + count]
        return ", ".join(DIJET_VARIABLES[set_index]), dijets.iloc[rows][["mjj", *DIJET_VARIABLES[set_index]]]
    name, build_variables = list(TOY_VARIABLES.items())[set_index - len(DIJET_VARIABLES)]
    mass = SPECTRA[repetition % len(SPECTRA)](rng, count)
    variables = build_variables(mass, *rng.normal(size=(2, count)))
    return name, pd.DataFrame({"mass": 1000 * mass} | {f"x{column}": x for column, x in enumerate(variables)})


def run_searches(indices: range) -> None:
    (directory := RUNS / "search_null").mkdir(parents=True, exist_ok=True)
    dijets = compute_kinematics(pd.read_hdf(get_data_directory() / "dijet_features.h5", "df", stop=BACKGROUND_COUNT))
    options = SearchOptions()
    for index in indices:
        name, table = build_sample(index, dijets)
        scan = Scan.from_inputs(table, options)
        result = ScanResult.from_selection(scan, select_events(scan, "bumps", options))
        summary = {"variables": name, "events": len(table), "passed": result.closure.passed}
        summary |= {"global_p": float(np.exp(result.compute_log_global_p()))}
        print(index, summary, flush=True)
        (directory / f"{index}.json").write_text(json.dumps(summary | {"local_z": [fit.z for fit in result.fits]}))


def print_summary() -> None:
    results = pd.DataFrame(map(read_json, (RUNS / "search_null").glob("*.json")))
    print_result(f"fraction of {len(results)} searches that fail closure", 1 - results["passed"].mean(), maximum=0.05)
    reported = results[results["passed"]]
    for level in (0.05, 0.01):
        count = int((reported["global_p"] < level).sum())
        label = f"{count} of {len(reported)} have global p < {level}; binomial p-value"
        print_result(label, stats.binom.sf(count - 1, len(reported), level), minimum=0.05)
    print_result("smallest global p", reported["global_p"].min())
    z = np.concatenate(reported["local_z"].tolist())
    print(f"{len(z)} local significances: mean {z.mean():.2f}, standard deviation {z.std():.2f}")


if __name__ == "__main__":
    run_searches(range(*map(int, sys.argv[2:])) if sys.argv[2:] else range(SEARCH_COUNT))
    print_summary()
