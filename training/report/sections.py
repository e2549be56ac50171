"""The report sections that all fits have."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from training.report.page import Section
from training.report.plots import COLOURS, Plot

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def build_loss_section(history: dict[str, list[float]]) -> Section:
    def draw(axes: Axes) -> None:
        for index, (name, losses) in enumerate(history.items()):
            style = "o-" if index % 2 else "--"
            colour = COLOURS[index // 2 % len(COLOURS)]
            axes.plot(range(1, len(losses) + 1), losses, style, color=colour, markersize=3, label=name)
        axes.locator_params(axis="x", integer=True)
        later_losses = [loss for losses in history.values() for loss in losses[1:]]
        if len(later_losses) > 2 * len(history):  # the first epoch's loss would dominate the axis range
            margin = 0.1 * (max(later_losses) - min(later_losses))
            axes.set_ylim(min(later_losses) - margin, max(later_losses) + margin)

    text = "The saved weights are those of the epoch with the lowest validation loss."
    return Section("Training", text, [Plot("loss", draw, "epoch", "loss")])


def build_ranking_section(ranking: Sequence[tuple[Any, ...]], quantity: str = "SHAP value") -> Section:
    """Each entry of `ranking` is (variable, importance) or (variable, importance, error)."""
    names, values, *errors = zip(*ranking[:25][::-1], strict=True)
    plot = Plot(
        "ranking",
        lambda axes: axes.barh(range(len(names)), values, tick_label=names, xerr=errors[0] if errors else None),
        f"mean absolute {quantity}",
        height=1.2 + 0.3 * len(names),
        left_margin=min(0.55, 0.06 + 0.017 * max(map(len, names))),
    )
    rows = [(name, f"{value:.3g} ± {error[0]:.2g}" if error else f"{value:.3g}") for name, value, *error in ranking]
    text = "How much the model's output depends on each variable." + (" The errors are statistical." if errors else "")
    return Section("Variables", text, [plot], [("variable", "importance"), *rows])
