"""The tables and plots of a classifier's report."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jetwright.arrays import ArrayDict
from reco.classification.spec import ClassifierSpec
from reco.events.container import Events, sort_by_pt
from reco.physics.naming import to_singular
from reco.statistics.classification import ScoredEvents, balance_weights
from reco.statistics.weighted import compute_rank_correlations
from training.report.formatting import format_number
from training.report.page import Section
from training.report.plots import Plot, build_matrix_plot
from training.tasks.common.report import MAX_PLOTTED_CLASSES, get_colour

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_CORRELATION_ROWS = 20_000
MAX_CORRELATION_VARIABLES = 30


def build_confusion_section(classes: list[str], metrics: dict[str, Any]) -> Section:
    matrix = np.array([[entry["value"] for entry in row.values()] for row in metrics["confusion"].values()], float)
    plot = build_matrix_plot("confusion", matrix, classes, 0, "predicted class", "true class")
    text = "For each true class, the fraction of its events in which each class has the highest score."
    return Section("Confusion", f"{text} The mean of the diagonal is {format_number(metrics['accuracy'])}.", [plot])


def build_response_section(
    classes: list[str], metrics: dict[str, Any], test: ScoredEvents, training: ScoredEvents | None
) -> Section:
    edges = np.linspace(0, 1, 26)
    centres = (edges[1:] + edges[:-1]) / 2

    def compute_histogram(events: ScoredEvents, class_index: int, weight_power: int = 1) -> np.ndarray:
        class_mask = events["class"] == class_index
        scores = events["score"][class_mask, 1 if len(classes) == 2 else class_index]
        return np.histogram(scores, edges, weights=balance_weights(events)[class_mask] ** weight_power)[0]

    def draw_response(axes: Axes) -> None:
        for colour_index, index in enumerate(reversed(range(min(len(classes), MAX_PLOTTED_CLASSES)))):
            colour = get_colour(colour_index)
            if training:
                axes.stairs(compute_histogram(training, index), edges, fill=True, color=colour, alpha=0.25)
            fractions = compute_histogram(test, index)
            errors = np.sqrt(compute_histogram(test, index, weight_power=2))
            axes.errorbar(centres, fractions, errors, fmt="o", markersize=3, color=colour, label=classes[index])
        axes.set(yscale="log", xlim=(0, 1))

    x_label = "score" if len(classes) == 2 else "score of the true class"
    plots = [Plot("response", draw_response, x_label, "fraction of the class")]
    if not (overtraining := metrics.get("overtraining")):
        return Section("Response", "The score distribution of each class.", plots)
    table = [("class", "KS distance", "p-value")]
    for name, ks_test in overtraining["ks"].items():
        table.append((name, format_number(ks_test["statistic"]), format_number(ks_test["p_value"], ".2g")))
    text = (
        "Points show the test split, and areas the training split. A small Kolmogorov-Smirnov p-value indicates that "
        "the distributions differ, so training events must not be used in the analysis; --folds avoids this. The "
        f"training AUC is {format_number(overtraining['training_auc'], '.4f')}, and the test AUC is "
        f"{format_number(metrics['auc'], '.4f')}."
    )
    return Section("Overtraining", text, plots, table)


def compute_summary_variables(spec: ClassifierSpec, events: Events) -> ArrayDict:
    """Return per-event scalars by label: a table's columns, or summaries of the objects or of the image."""
    variables: ArrayDict = {}
    for name, values in events.inputs.items():
        if name == "image":
            variables |= {f"sum of channel {index}": sums for index, sums in enumerate(np.nansum(values, (1, 2)).T)}
            variables["nonzero pixels"] = np.count_nonzero(values, axis=(1, 2, 3))
        elif values.ndim == 2:
            variables = dict(zip(spec.features or spec.scalars, values.T, strict=True)) | variables
        else:
            if name != "met":
                variables[f"number of {name}"] = np.count_nonzero(values[..., 0], axis=1)
            variables[f"pt sum of {name}"] = values[..., 0].sum(axis=1)
            labels = [f"hardest {to_singular(name)} {field}" for field in spec.graph_spec.fields[name]]
            variables |= zip(labels, sort_by_pt(values)[0][:, 0].T, strict=True)
    return dict(list(variables.items())[:MAX_CORRELATION_VARIABLES])


def build_correlation_section(classes: list[str], events: ScoredEvents, variables: ArrayDict) -> Section:
    plots = []
    for index, name in enumerate(classes[:MAX_PLOTTED_CLASSES]):
        rows = np.flatnonzero(events["class"] == index)
        rows = rows[:: len(rows) // (MAX_CORRELATION_ROWS + 1) + 1]
        if (weights := events["weight"][rows]).sum() > 0:
            columns = [*variables.values(), events["score"][:, 1 if len(classes) == 2 else index]]
            matrix = compute_rank_correlations(np.column_stack([values[rows] for values in columns]), weights)
            plots.append(build_matrix_plot(f"correlations_{index}", matrix, [*variables, "score"], -1, f"class {name}"))
    text = "Rank correlations of the variables and the score within each class, from -1 (blue) to 1 (red)."
    return Section("Correlations", text, plots)
