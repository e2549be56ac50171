"""The ROC section of the report, for classifiers and classification heads."""

import functools
from typing import TYPE_CHECKING, Any

from reco.statistics.classification import ScoredEvents, balance_weights
from reco.statistics.weighted import compute_roc_curve
from training.report.formatting import format_number, format_percent
from training.report.page import Section
from training.report.plots import COLOURS, Plot

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_PLOTTED_CLASSES = 10
MAX_CURVE_POINTS = 20_000


def get_colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def build_roc_section(
    classes: list[str], metrics: dict[str, Any], test: ScoredEvents, training: ScoredEvents | None
) -> Section:
    aucs = metrics["auc_by_class"]
    is_binary = len(classes) == 2  # Then the signal's score determines the background's.
    class_indices = [1] if is_binary else range(min(len(classes), MAX_PLOTTED_CLASSES))
    splits = [("test", test, "-"), ("training", training, ":")] if training else [("test", test, "-")]

    def draw_roc(axes: Axes, is_rejection: bool) -> None:
        for split_name, events, line_style in splits:
            weights = balance_weights(events)
            for colour_index, index in enumerate(index for index in class_indices if aucs[classes[index]] is not None):
                signal, background = compute_roc_curve(events["score"][:, index], events["class"] == index, weights)
                step = max(1, len(signal) // MAX_CURVE_POINTS)
                signal = signal[background > 0][::step]
                background = background[background > 0][::step]
                label = split_name if is_binary else classes[index] if events is test else None
                curve = (signal, 1 / background) if is_rejection else (background, signal)
                axes.plot(*curve, line_style, color=get_colour(colour_index), label=label)
        axes.set(xlim=(0, 1), yscale="log" if is_rejection else "linear")

    plots = [
        Plot("roc", functools.partial(draw_roc, is_rejection=False), "background efficiency", "signal efficiency"),
        Plot("rejection", functools.partial(draw_roc, is_rejection=True), "signal efficiency", "background rejection"),
    ]
    table: list[tuple[str, ...]]
    if is_binary:
        auc = format_number(metrics["auc"], ".4f")
        text = f"The signal is {classes[1]}, and the background is {classes[0]}. The AUC is {auc}."
        table = [("score ≥", "signal efficiency", "background efficiency", "rejection")]
        for point in metrics.get("working_points", []):
            efficiencies = map(format_percent, (point["signal"], point["background"]))
            table.append((f"{point['cut']:.4g}", *efficiencies, format_number(point["rejection"], ".1f")))
    else:
        text = "Each class against the rest, with all classes weighted equally. Dotted lines show the training split."
        table = [("class", "events", "AUC")]
        table += [(name, f"{metrics['classes'][name]:,}", format_number(auc, ".4f")) for name, auc in aucs.items()]
    return Section("ROC", text, plots, table)
