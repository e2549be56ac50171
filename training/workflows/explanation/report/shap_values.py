"""The report sections for SHAP values, mostly plotted by the shap package."""

import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from jetwright.arrays import ArrayDict
from reco.explain.pruning import MAX_METRIC_LOSS
from reco.explain.variables import VariableMap
from training.report.galleries import MAX_PLOTTED_IMAGES, build_gallery, to_heat_map, to_rgb
from training.report.page import Section
from training.report.plots import IMAGE_DPI, Plot
from training.workflows.explanation.results import Attributions

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_PLOTTED_VARIABLES = 15
MAX_PLOTTED_EVENTS = 2000
MAX_DEPENDENCE_PLOTS = 4
FIGURE_WIDTH_INCHES = 6.5


@dataclass(frozen=True)
class ShapPlot:
    """shap draws on pyplot's current figure."""

    name: str
    draw: Callable[[], object]
    height: float
    width = 500

    def render_png(self) -> bytes:
        from matplotlib import pyplot

        with pyplot.ioff(), warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")  # raised for variables that are constant or missing
            figure = pyplot.figure()
            try:
                self.draw()
                figure.set_size_inches(FIGURE_WIDTH_INCHES, self.height)
                figure.savefig(image := io.BytesIO(), format="png", dpi=IMAGE_DPI, bbox_inches="tight")
            finally:
                pyplot.close(figure)
        return image.getvalue()


def build_value_sections(attributions: Attributions, quantity: str, sampling_error: float | None) -> list[Section]:
    import shap
    from matplotlib import pyplot

    names = [name.replace("$", r"\$") for name in attributions.names]  # shap needs mathtext, so these are escaped
    values = shap.Explanation(attributions.values, attributions.base, attributions.variable_values, feature_names=names)
    values = values[:MAX_PLOTTED_EVENTS]
    height = 1.5 + 0.35 * min(len(names), MAX_PLOTTED_VARIABLES)
    is_finite = np.isfinite(values.data)

    def draw_dependence(column: int) -> None:
        shap.plots.scatter(values[is_finite[:, column]][:, column], hist=False, ax=pyplot.gca(), show=False)

    def draw_waterfall(row: int) -> None:
        shap.plots.waterfall(values[row], max_display=MAX_PLOTTED_VARIABLES, show=False)
        pyplot.gcf().axes[0].set_title(f"entry {attributions.events.auxiliary['entry'][row]}", pad=28)

    def draw_beeswarm() -> None:
        shap.plots.beeswarm(values, max_display=MAX_PLOTTED_VARIABLES, show=False, plot_size=None, ax=pyplot.gca())

    columns = [attributions.names.index(name) for name, *_ in attributions.rank_variables()]
    columns = [column for column in columns if is_finite[:, column].any()][:MAX_DEPENDENCE_PLOTS]
    dependence_plots = [
        ShapPlot(f"dependence_{rank}", partial(draw_dependence, column), 4) for rank, column in enumerate(columns, 1)
    ]
    rows = attributions.output[:MAX_PLOTTED_EVENTS].argsort().tolist()
    waterfall_plots = [
        ShapPlot("waterfall_highest", partial(draw_waterfall, rows[-1]), height),
        ShapPlot("waterfall_lowest", partial(draw_waterfall, rows[0]), height),
    ]
    text = (
        f"The contribution of each variable to {quantity}. Each point is an event, coloured by the variable's value: "
        "the mean for a jet field or an image region, and pt for a single jet."
    )
    if sampling_error is not None:
        text += f" The error from sampling the permutations is about {sampling_error:.1g}."
    dependence_text = "The SHAP values of the most important variables against their values."
    return [
        Section("All events", text, [ShapPlot("beeswarm", draw_beeswarm, height)]),
        Section("Dependence", dependence_text, dependence_plots),
        Section("Single events", "From the mean background output to the highest and lowest output.", waterfall_plots),
    ]


def build_region_sections(attributions: Attributions, inputs: ArrayDict, variables: VariableMap) -> list[Section]:
    """Return a section for the first image input, if there is one."""
    name = next((name for name in variables.variable_indices if inputs[name].ndim == 4), None)
    if name is None:
        return []
    regions = attributions.values[:MAX_PLOTTED_IMAGES][:, variables.variable_indices[name][0]]
    rows = {"image": to_rgb(inputs[name][:MAX_PLOTTED_IMAGES]), "SHAP": to_heat_map(regions)}
    return [Section("Regions", "Red increases the output, and blue decreases it.", [build_gallery("regions", rows)])]


def build_pruning_section(pruning: dict[str, Any]) -> Section:
    curve = {int(count): value for count, value in pruning["by_variables_kept"].items()}
    selected = pruning["kept"]

    def draw(axes: Axes) -> None:
        axes.plot(list(curve), list(curve.values()), "o-", markersize=4)
        axes.axvline(len(selected), color="0.5", linestyle=":")
        axes.locator_params(axis="x", integer=True)

    listed = ", ".join(selected[:30]) + (", …" if len(selected) > 30 else "")
    caveat = ", including training events" if pruning["includes_fitted_events"] else ""
    text = (
        f"The least important variables are replaced by values from other events, in {pruning['events']:,} events"
        f"{caveat}. With {len(selected)} of {max(curve)} variables, under {MAX_METRIC_LOSS:.0%} of the metric's range "
        f"is lost: {listed}. Retraining on only these may improve the metric."
    )
    return Section("Pruning", text, [Plot("pruning", draw, "variables retained", pruning["metric"])])
