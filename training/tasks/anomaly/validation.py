"""Check that the window, side bands and variables are suitable for weak supervision."""

import numpy as np

from jetwright.errors import InputError
from reco.anomaly.spec import AnomalySpec
from reco.statistics.regions import Regions

MIN_EVENT_COUNT = 100


def validate_event_count(label: str, region: str, weights: np.ndarray, hint: str = "Pass more events.") -> None:
    if len(weights) < MIN_EVENT_COUNT or weights.sum() <= 0:
        raise InputError(
            f"{label}: the {region} has {len(weights)} events to fit; at least {MIN_EVENT_COUNT} with a positive "
            f"total weight are required. {hint}"
        )


def describe_mass_range(name: str, mass: np.ndarray) -> str:
    finite = mass[np.isfinite(mass)]
    return f"{name} ranges from {finite.min():.4g} to {finite.max():.4g}" if len(finite) else f"{name} is never finite"


def validate_regions(
    label: str, mass_name: str, regions: Regions, mass: np.ndarray, weights: np.ndarray, uses_side_bands: bool
) -> None:
    first, low, high, last = regions.edges
    in_lower_band, in_window, in_upper_band = regions.compute_masks(mass)
    mass_range = describe_mass_range(mass_name, mass)
    hint = f"{mass_range}; pass --window in those units."
    validate_event_count(label, f"window {low:g} to {high:g}", weights[in_window], hint)
    if uses_side_bands:
        hint = f"{mass_range}; move --window, widen --side-bands, or pass a background sample to --reference."
        validate_event_count(label, f"side band {first:g} to {low:g}", weights[in_lower_band], hint)
        validate_event_count(label, f"side band {high:g} to {last:g}", weights[in_upper_band], hint)


def validate_side_band_agreement(
    label: str, spec: AnomalySpec, regions: Regions, mass: np.ndarray, variables: np.ndarray, weights: np.ndarray
) -> None:
    if distances := regions.find_drifting_variables(mass, variables, weights):
        names = ", ".join(f"{spec.variables[index]} (KS distance {value:.2f})" for index, value in distances.items())
        raise InputError(
            f"{label}: the two side bands differ in {names}, so cwola would learn {spec.mass} and sculpt a bump. "
            "Use --method template, or exclude these variables with -j."
        )
