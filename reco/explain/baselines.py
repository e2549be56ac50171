"""The baselines of integrated gradients."""

import numpy as np

from jetwright.arrays import ArrayDict
from reco.explain.background import draw_background_indices, preserve_padding
from reco.explain.variables import is_present_object

ZERO_BASELINE_SCALE = 1e-3
BLUR_FRACTION = 0.1  # of each side of an image


def build_baselines(
    baseline_type: str, inputs: ArrayDict, names: list[str], event_count: int, rng: np.random.Generator
) -> ArrayDict:
    """Return the `zero`, `noise`, `blurred` or `data` baselines of the first `event_count` events, with their padding.

    `noise` applies to floating-point inputs and `blurred` to images. Other inputs then use the `data` baseline.
    """
    background_indices = draw_background_indices(inputs, event_count, 1, rng)[:, 0]
    baselines = {}
    for name in names:
        values = inputs[name][:event_count]
        match baseline_type:
            case "zero" if values.ndim == 3 and values.dtype.kind != "f":
                # Integers cannot be scaled to nearly zero, and `preserve_padding` would treat exact zeros as padding.
                baselines[name] = np.where(is_present_object(values)[..., None], np.zeros_like(values), values)
                continue
            case "zero":
                baseline = values * ZERO_BASELINE_SCALE if values.ndim == 3 else np.zeros_like(values)
            case "noise" if values.dtype.kind == "f":
                baseline = _draw_noise(inputs[name], values.shape, rng)
            case "blurred" if values.ndim == 4:
                baseline = _blur_images(values)
            case _:
                baseline = inputs[name][background_indices]
        baselines[name] = preserve_padding(values, baseline.astype(values.dtype))
    return baselines


def _draw_noise(values: np.ndarray, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Draw Gaussian noise with the mean and standard deviation of each column or channel, clipped to its range."""
    rows = values[is_present_object(values)] if values.ndim == 3 else values.reshape(-1, values.shape[-1])
    if not len(rows):
        return np.zeros(shape)
    columns = np.ma.masked_invalid(rows)
    mean, std, low, high = (np.ma.filled(reduce(columns, axis=0), 0) for reduce in (np.mean, np.std, np.min, np.max))
    return np.asarray(rng.normal(mean, std, shape).clip(low, high))


def _blur_images(images: np.ndarray) -> np.ndarray:
    from scipy.ndimage import gaussian_filter

    widths = [BLUR_FRACTION * side for side in images.shape[1:3]]
    return np.asarray(gaussian_filter(np.where(np.isfinite(images), images, 0), widths, axes=(1, 2)))
