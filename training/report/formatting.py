"""The formatting of proportions and other numbers in a report."""

from typing import TYPE_CHECKING, Any

import numpy as np

from training.report.plots import Plot

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MIN_EVENTS_PER_BIN = 30


def format_percent(proportion: dict[str, Any]) -> str:
    value = proportion["value"]
    return "n/a" if value is None else f"{100 * value:.1f} ± {100 * proportion['error']:.1f}%"


def format_number(value: float | None, format_spec: str = ".3f") -> str:
    return "n/a" if value is None else format(value, format_spec)


def unpack_proportions(proportions: list[dict[str, Any]]) -> tuple[np.ndarray, np.ndarray]:
    values, errors = (np.array([entry[key] for entry in proportions], float) for key in ("value", "error"))
    return values, errors


def summarise_by_jet_count(name: str, curves: dict[str, dict[str, Any]]) -> tuple[Plot, list[tuple[str, ...]]]:
    """Return a plot and a table. `curves` maps each label to proportions under "jets", "at_least" and "all"."""
    first = next(iter(curves.values()))
    # The sparse high multiplicities are merged into the last bin.
    counts = [count for count, entry in first["at_least"].items() if entry["events"] >= MIN_EVENTS_PER_BIN]
    counts = counts or list(first["at_least"])[:1]
    bins = {count: ("jets", count) for count in counts}
    if len(counts) < len(first["jets"]):
        del bins[counts[-1]]
        bins[f"≥ {counts[-1]}"] = ("at_least", counts[-1])
    columns = [[*(curve[group][count] for group, count in bins.values()), curve["all"]] for curve in curves.values()]

    def draw(axes: Axes) -> None:
        for label, proportions in zip(curves, columns, strict=True):
            values, errors = unpack_proportions(proportions[:-1])
            axes.errorbar(range(len(bins)), 100 * values, 100 * errors, fmt="o-", label=label, clip_on=False)
        axes.set_xticks(range(len(bins)), list(bins))
        axes.set_ylim(0, 100)

    event_counts = [f"{proportion['events']:,}" for proportion in columns[0]]
    rows = zip([*bins, "all"], event_counts, *(map(format_percent, column) for column in columns), strict=True)
    return Plot(name, draw, "jet multiplicity", f"{name} [%]"), [("jets", "events", *curves), *rows]
