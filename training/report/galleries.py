"""Grids of images in a report. The colour conversions return [images, height, width, RGB], from 0 to 1."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from training.report.plots import Plot

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_PLOTTED_IMAGES = 8
TILE_INCHES = 1.1
LABEL_INCHES = 1.2
SPARSE_THRESHOLD = 0.05  # the fourth root is plotted if the median non-zero pixel is below this fraction of the maximum


def apply_colour_map(values: np.ndarray, colour_map: str) -> np.ndarray:
    import matplotlib

    return np.asarray(matplotlib.colormaps[colour_map](values)[..., :3])


def _normalise_images(values: np.ndarray) -> np.ndarray:
    """Divide each image by its maximum absolute value, unless that is 0."""
    max_values = np.abs(values).max(axis=tuple(range(1, values.ndim)), keepdims=True)
    return np.asarray(values / np.where(max_values > 0, max_values, 1))


def to_rgb(images: np.ndarray) -> np.ndarray:
    """Use one scale for all `images`. Three channels are treated as RGB; any other number is averaged."""
    values = np.nan_to_num(images.astype("float64"), posinf=0, neginf=0)
    values = _normalise_images((values - values.min())[None])[0]
    if values.shape[3] == 3:
        return np.asarray(values)
    values = values.mean(axis=3)
    is_sparse = values.any() and np.median(values[values > 1e-6]) < SPARSE_THRESHOLD
    return apply_colour_map(values**0.25 if is_sparse else values, "viridis")


def to_heat_map(attributions: np.ndarray) -> np.ndarray:
    """Sum the channels: red is positive and blue negative, on a square-root scale so that small values are visible."""
    values = _normalise_images(attributions.sum(axis=3))
    return apply_colour_map(0.5 + np.sign(values) * np.sqrt(np.abs(values)) / 2, "RdBu_r")


def to_channel_magnitudes(attributions: np.ndarray) -> np.ndarray:
    """Map the absolute attributions of three channels to RGB."""
    return _normalise_images(np.abs(attributions))


def build_gallery(name: str, rows: dict[str, np.ndarray], captions: Sequence[str] = ()) -> Plot:
    column_count, image_height, image_width = next(iter(rows.values())).shape[:3]

    def draw(axes: Axes) -> None:
        for row, tiles in enumerate(rows.values()):
            for column, tile in enumerate(tiles):
                extent = (column - 0.48, column + 0.48, row + 0.48, row - 0.48)
                axes.imshow(tile.clip(0, 1), extent=extent, aspect="auto", interpolation="antialiased")
        axes.set(xlim=(-0.5, column_count - 0.5), ylim=(len(rows) - 0.5, -0.5))
        axes.set_yticks(range(len(rows)), list(rows), fontsize=9)
        axes.set_xticks(range(len(captions)), captions, fontsize=8)
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)

    tile_inches = TILE_INCHES * (1 if column_count > 3 else 2)
    left = LABEL_INCHES if any(rows) else 0.1
    bottom = max((0.3 + 0.15 * text.count("\n") for text in captions), default=0.1)
    width = left + tile_inches * column_count
    height = bottom + 0.15 + tile_inches * len(rows) * float(np.clip(image_height / image_width, 0.4, 2))
    return Plot(name, draw, "", height=height, left_margin=left / width, bottom_inches=bottom, width_inches=width)
