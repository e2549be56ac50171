"""The report sections for counterfactuals."""

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from reco.explain.masks import MaskCurves
from training.report.formatting import format_number, format_percent
from training.report.galleries import MAX_PLOTTED_IMAGES, build_gallery, to_heat_map, to_rgb
from training.report.page import Section
from training.report.plots import Plot, build_matrix_plot
from training.workflows.explanation.generator.graph import Counterfactuals

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_PLOTTED_CLASSES = 8
CURVE_LABELS = {"counterfactual": "counterfactual baseline", "zero": "zero baseline", "random": "random"}


def build_example_section(
    classes: list[str], labels: np.ndarray, generated: Counterfactuals, curves: MaskCurves
) -> Section:
    plotted = slice(MAX_PLOTTED_IMAGES)
    sources = generated.pairs["image"][plotted]
    images = generated.images[plotted]
    mask = (curves.ranks[plotted] <= curves.min_sizes[plotted, None, None])[..., None]
    tiles = np.concatenate([sources, generated.pairs["reference"][plotted], images, np.where(mask, images, sources)])
    rows = dict(zip(("image", "style reference", "counterfactual", "masked"), np.split(to_rgb(tiles), 4), strict=True))
    rows["smallest mask"] = to_heat_map(mask.astype(float))
    transitions = zip(labels[plotted], generated.targets[plotted], strict=True)
    captions = [f"{classes[label][:12]}\n→ {classes[target][:12]}" for label, target in transitions]
    text = (
        "Test images, each translated to the style of a reference image of another class. The masked image copies "
        "from the counterfactual the fewest pixels that change the predicted class."
    )
    return Section("Counterfactuals", text, [build_gallery("counterfactuals", rows, captions)])


def build_confusion_section(classes: list[str], metrics: dict[str, Any]) -> Section:
    fractions = np.array([[cell["value"] for cell in row.values()] for row in metrics["confusion"].values()], float)
    text = (
        f"{format_percent(metrics['target_class'])} of the counterfactuals are classified as their target class, and "
        f"{format_percent(metrics['closer_than_real'])} are closer to their source than any real image of that class."
    )
    if metrics["model_labelled"]:
        text += " The input has no class labels, so the model's predictions are used as labels."
    plot = build_matrix_plot("confusion", fractions, classes, 0, "predicted class", "target class")
    return Section("Confusion", text, [plot])


def build_change_section(classes: list[str], sources: np.ndarray, generated: Counterfactuals) -> Section:
    targets = np.unique(generated.targets)[:MAX_PLOTTED_CLASSES]
    # The square root keeps small changes visible next to those of the brightest pixels.
    change = np.subtract(*(np.sign(images) * np.sqrt(np.abs(images)) for images in (generated.images, sources)))
    means = np.array([change[generated.targets == target].mean(axis=0) for target in targets])
    plot = build_gallery("mean_change", {"": to_heat_map(means)}, [f"to {classes[target][:16]}" for target in targets])
    text = "The mean change in each pixel's square root. Red is an increase, and blue a decrease."
    return Section("Mean change", text, [plot])


def build_interpolation_section(
    classes: list[str], targets: np.ndarray, steps: np.ndarray, scores: np.ndarray
) -> Section:
    def draw(axes: Axes) -> None:
        for target in np.unique(targets)[:MAX_PLOTTED_CLASSES]:
            lower, median, upper = np.quantile(scores[targets == target, :, target], [0.16, 0.5, 0.84], axis=0)
            (line,) = axes.plot(steps, median, label=f"to {classes[target]}")
            axes.fill_between(steps, lower, upper, color=line.get_color(), alpha=0.2, linewidth=0)

    plot = Plot("interpolation", draw, "from the image (0) to its counterfactual (1)", "target class probability")
    return Section("Interpolation", "The median over the images, and the central 68% interval.", [plot])


def build_mask_section(curves: dict[str, MaskCurves]) -> Section:
    def draw(axes: Axes) -> None:
        for name, curve in curves.items():
            axes.plot(100 * curve.sizes[1:], curve.gains.mean(axis=0)[1:], label=CURVE_LABELS[name])
        axes.set_xscale("log")

    table = [("attribution", "QuAC", "median smallest mask")]
    for name, curve in curves.items():
        sizes = curve.min_sizes[np.isfinite(curve.min_sizes)]
        median_size = format_number(np.median(sizes) if len(sizes) else None, ".1%")
        table.append((CURVE_LABELS[name], f"{curve.scores.mean():.3f}", median_size))
    text = (
        "Pixels are copied from the counterfactual in descending order of attribution. The QuAC score is the area "
        "under this curve, on a linear axis from 0 to 1."
    )
    return Section("Masks", text, [Plot("masks", draw, "pixels copied [%]", "gain in target class probability")], table)


def build_style_section(class_names: np.ndarray, styles: np.ndarray, property_name: str, values: np.ndarray) -> Section:
    """`class_names`, `styles` and the property's `values` have one row per image."""
    from sklearn.decomposition import PCA

    x, y = PCA(2).fit_transform(styles).T

    def draw_categorical(labels: np.ndarray, axes: Axes) -> None:
        for label in np.unique(labels)[: 2 * MAX_PLOTTED_CLASSES]:
            axes.scatter(x[labels == label], y[labels == label], s=8, label=f" {label}")

    def draw_numeric(values: np.ndarray, axes: Axes) -> None:
        axes.figure.colorbar(axes.scatter(x, y, s=8, c=values), ax=axes, fraction=0.2, label=property_name)

    draw_property = draw_numeric if values.dtype.kind in "fiub" else draw_categorical
    axis_labels = "first principal component", "second principal component"
    plots = [
        Plot("style_by_class", functools.partial(draw_categorical, class_names), *axis_labels),
        Plot("style_by_property", functools.partial(draw_property, values), *axis_labels),
    ]
    return Section("Styles", f"The encoder's style vector of each image, by class and by {property_name}.", plots)
