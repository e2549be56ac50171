"""`--method gradients`."""

import logging
from typing import TYPE_CHECKING, Any

import numpy as np

from jetwright.arrays import ArrayDict
from jetwright.errors import InputError
from reco.events.container import Events
from reco.explain.integration import TOLERANCE, integrate_gradients
from reco.explain.variables import VariableMap
from training.report.galleries import MAX_PLOTTED_IMAGES, build_gallery, to_channel_magnitudes, to_heat_map, to_rgb
from training.report.page import Section
from training.report.plots import Plot
from training.workflows.explanation.adapters.base import ModelAdapter
from training.workflows.explanation.options import ExplainOptions
from training.workflows.explanation.results import Attributions, ExplanationResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes

log = logging.getLogger("jetwright")


def explain_by_gradients(
    model: ModelAdapter,
    events: Events,
    inputs: ArrayDict,
    baselines: ArrayDict,
    options: ExplainOptions,
    class_columns: ArrayDict,
) -> ExplanationResult:
    log.info("Integrating the gradients of %s events.", f"{len(events):,}")
    by_object = options.group == "jet"
    variables = VariableMap.from_inputs(inputs, model.columns, by_object)
    result = integrate_gradients(model.compute_gradient, inputs, baselines, variables, options.seed)
    if non_finite_count := np.count_nonzero(~np.isfinite(result.residual)):
        raise InputError(
            f"{model.label}: the output is not finite on the path from the baseline in {non_finite_count:,} of "
            f"{len(events):,} events. Pass another --baseline, or --method shap."
        )
    is_converged = result.residual < TOLERANCE
    if not is_converged.all():
        log.warning(
            f"In {(~is_converged).sum():,} events the attributions differ from output - base by over {TOLERANCE:.0%}; "
            "see residual in attributions.csv. Check that the model is deterministic, and that an event's output does "
            "not depend on its batch."
        )
    maps = result.attributions
    arrays = {
        f"{prefix}_{name}": group[name].astype("float32")
        for prefix, group in (("input", inputs), ("baseline", baselines), ("attribution", maps))
        for name in baselines
        if inputs[name].ndim > 2
    }
    values = variables.sum_by_variable(maps)
    variable_values = variables.compute_display_values(inputs, by_object)
    columns = class_columns | {"residual": result.residual, "steps": result.step_counts}
    attributions = Attributions(
        events, variables.names, values, result.base_values, result.output, variable_values, columns, arrays
    )
    metrics: dict[str, Any] = {
        "converged": float(is_converged.mean()),
        "largest_residual": float(result.residual.max()),
        "mean_steps": float(result.step_counts.mean()),
        "finite_difference_fraction": float(result.uses_finite_differences.mean()),
    }
    image_names = [name for name in baselines if maps[name].ndim == 4]
    sections = [_build_image_section(name, inputs[name], baselines[name], maps[name]) for name in image_names[:1]]
    return ExplanationResult(attributions, metrics, [*sections, _build_completeness_section(result.residual, metrics)])


def _build_image_section(name: str, images: np.ndarray, baselines: np.ndarray, attributions: np.ndarray) -> Section:
    plotted = slice(MAX_PLOTTED_IMAGES)
    rgb_images, rgb_baselines = np.split(to_rgb(np.concatenate([images[plotted], baselines[plotted]])), 2)
    rows = {"image": rgb_images, "baseline": rgb_baselines, "heat map": to_heat_map(attributions[plotted])}
    if images.shape[3] == 3:
        rows["per channel"] = to_channel_magnitudes(attributions[plotted])
    means = {
        "mean image": to_rgb(np.nan_to_num(images).mean(axis=0)[None]),
        "mean attribution": to_heat_map(attributions.mean(axis=0)[None]),
        "mean absolute attribution": to_rgb(np.abs(attributions).sum(axis=3, keepdims=True).mean(axis=0)[None]),
    }
    text = (
        f"The contribution of each pixel of {name} to the output, relative to the baseline. Red is positive, and blue "
        "negative. The second plot averages over all events."
    )
    mean_plot = build_gallery("mean_attribution", {"": np.concatenate(list(means.values()))}, list(means))
    return Section("Pixels", text, [build_gallery("attributions", rows), mean_plot])


def _build_completeness_section(residual: np.ndarray, metrics: dict[str, Any]) -> Section:
    def draw(axes: Axes) -> None:
        axes.hist(100 * residual.clip(max=3 * TOLERANCE), 30, range=(0, 300 * TOLERANCE))
        axes.axvline(100 * TOLERANCE, color="0.5", linestyle=":")

    text = (
        "The attributions should sum to the change in the output. Integration steps are added until the residual is "
        f"below {TOLERANCE:.0%}; {metrics['converged']:.1%} of the events converge, in {metrics['mean_steps']:.0f} "
        f"steps on average. In {metrics['finite_difference_fraction']:.1%} of the events, discrete inputs or "
        "discontinuities are attributed by finite differences."
    )
    return Section("Completeness", text, [Plot("completeness", draw, "residual [%], overflow in last bin", "events")])
