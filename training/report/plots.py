"""The plots of a report, rendered as PNG images."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLOURS = ("#1f5fbf", "#d9730d", "#2f8f5b", "#8a4fbf", "#b03a48", "#3aa6b9", "#8c6d31", "#566173")
SCREEN_DPI = 96
IMAGE_DPI = 130
PLOT_WIDTH = 5.2  # inches
# Longer tick labels would push the axis's label out of the margin.
STYLE: dict[Any, Any] = {"axes.spines.top": False, "axes.spines.right": False, "axes.formatter.limits": (-3, 5)}


class PlotLike(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def width(self) -> int: ...

    def render_png(self) -> bytes: ...


@dataclass(frozen=True)
class Plot:
    name: str
    draw: Callable[[Axes], object]
    xlabel: str
    ylabel: str = ""
    height: float = 3.6
    left_margin: float = 0.14  # a fraction of the width
    bottom_inches: float = 0.55
    width_inches: float = PLOT_WIDTH

    @property
    def width(self) -> int:
        return round(self.width_inches * SCREEN_DPI)

    def render_png(self) -> bytes:
        from matplotlib import rc_context
        from matplotlib.figure import Figure

        # Disabling parse_math prevents variable names from being parsed as mathtext.
        with rc_context({"text.parse_math": False, **STYLE}):
            # Fixed margins: an automatic layout would render the figure twice.
            figure = Figure((self.width_inches, self.height), IMAGE_DPI)
            bottom = self.bottom_inches / self.height
            top = 1 - 0.15 / self.height
            axes = figure.add_axes((self.left_margin, bottom, 0.97 - self.left_margin, top - bottom))
            axes.set_prop_cycle(color=COLOURS)
            self.draw(axes)
            for axis in (axes.xaxis, axes.yaxis):
                if axis.get_scale() == "log":
                    axis.set_major_formatter(_format_log_tick)  # the default labels are mathtext
                    axis.set_minor_formatter("")
            axes.set_xlabel(self.xlabel, x=0.5)
            axes.set_ylabel(self.ylabel)
            if axes.get_legend_handles_labels()[0]:
                axes.legend(frameon=False)
            figure.savefig(image := io.BytesIO(), format="png", pil_kwargs={"compress_level": 3})
        return image.getvalue()


def _format_log_tick(value: float, position: float) -> str:
    return f"{value:g}" if 1e-3 <= value <= 1e4 else f"{value:.0e}".replace("e+0", "e").replace("e-0", "e-")


def build_matrix_plot(
    name: str,
    values: np.ndarray,
    row_names: list[str],
    min_value: float,
    xlabel: str,
    ylabel: str = "",
    column_names: list[str] | None = None,
) -> Plot:
    """The colour scale spans `min_value` to 1. `column_names` defaults to `row_names`."""
    row_labels, column_labels = (
        [text if len(text) <= 24 else f"{text[:23]}…" for text in names]
        for names in (row_names, column_names or row_names)
    )
    is_small = len(row_names) <= 12
    font_size = 9 if is_small else 6.5

    def draw(axes: Axes) -> None:
        axes.imshow(values, cmap="RdBu_r" if min_value else "Blues", vmin=min_value, vmax=1, aspect="auto")
        axes.set_xticks(range(len(column_labels)), column_labels, rotation=90, fontsize=font_size)
        axes.set_yticks(range(len(row_labels)), row_labels, fontsize=font_size)
        for row, column in np.argwhere(values) if is_small else ():
            colour = "white" if abs(values[row, column]) > 0.6 else "black"
            axes.text(column, row, f"{values[row, column]:.2f}", ha="center", va="center", color=colour, fontsize=7.5)

    margin = 0.5 + font_size * 0.0085 * max(map(len, row_labels + column_labels))  # inches
    return Plot(name, draw, xlabel, ylabel, height=3.4 + margin, left_margin=margin / PLOT_WIDTH, bottom_inches=margin)
