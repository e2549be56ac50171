"""The feature importance of a graph's input variables."""

import csv
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from export.graph.interface import Port
from jetwright.arrays import ArrayDict
from reco.events.container import Events, sort_by_pt, trim_padding
from reco.explain.background import draw_background_indices
from reco.explain.shapley import ValueFunction, compute_importance, compute_shap_values
from reco.explain.variables import VariableMap
from reco.io.formats.writers import escape_csv_text
from training.parallel.executor import get_thread_count

MAX_EXPLAINED_EVENTS = 200
MIN_EXPLAINED_EVENTS = 16
MAX_BACKGROUND_SAMPLES = 6  # for each explained event
BACKGROUND_POOL_SIZE = 1000  # events that the background samples are drawn from
MAX_INPUT_VALUES = 3e7  # passed to the graph in total; large images and wide tables are explained on fewer events

type Ranking = list[tuple[str, float]]


def sort_inputs_by_pt(events: Events) -> ArrayDict:
    """Sort the objects by descending pt, so that mixing two events pairs objects of equal rank."""
    return events.inputs | {name: trim_padding(sort_by_pt(objects)[0]) for name, objects in events.collections.items()}


def get_port_columns(ports: Sequence[Port]) -> dict[str, Sequence[str]]:
    return {port.name: port.columns for port in ports if len(port.shape) > 1}


def rank_variables(
    value: ValueFunction, ports: Sequence[Port], inputs: ArrayDict, weights: np.ndarray, seed: int
) -> Ranking:
    """Rank by the mean absolute SHAP value of the first events."""
    rng = np.random.default_rng(seed)
    variables = VariableMap.from_inputs(inputs, get_port_columns(ports))
    budget = MAX_INPUT_VALUES / (2 * len(variables) * variables.count_values())  # pairs of event and background
    event_count = min(
        len(weights), int(np.clip(budget / MAX_BACKGROUND_SAMPLES, MIN_EXPLAINED_EVENTS, MAX_EXPLAINED_EVENTS))
    )
    background_count = int(np.clip(budget / event_count, 1, MAX_BACKGROUND_SAMPLES))
    background = draw_background_indices(inputs, event_count, background_count, rng)
    shap_values = compute_shap_values(value, inputs, variables, background, 1, rng, get_thread_count()).values
    importances = compute_importance(shap_values, weights[:event_count])[0]
    return sorted(zip(variables.names, importances.tolist(), strict=True), key=lambda entry: -entry[1])


def write_ranking(directory: Path, rows: Sequence[tuple[str, *tuple[float, ...]]]) -> None:
    with (directory / "ranking.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(("variable", "importance", "error")[: len(rows[0])])
        writer.writerows((escape_csv_text(name), *numbers) for name, *numbers in rows)
