"""Image resizing."""

import functools
from collections.abc import Callable

import numpy as np

from export.convert.lowering.builder import Builder, register_lowering, to_int64

BICUBIC_TABLE_SIZE = np.float32(1024)  # TensorFlow rounds a sampling position to this fraction of a pixel
ZERO, HALF, ONE = map(np.float32, (0, 0.5, 1))

type Kernel = Callable[[Builder, str], str]  # the weight at a non-negative distance within the radius


def _evaluate_triangle(op: Builder, distance: str) -> str:
    return op.Sub(ONE, distance)


def _evaluate_keys_cubic(op: Builder, distance: str) -> str:
    def evaluate_polynomial(*coefficients: float) -> str:
        result = op.Identity(np.float32(coefficients[0]))
        for coefficient in coefficients[1:]:
            result = op.Add(op.Mul(result, distance), np.float32(coefficient))
        return result

    return op.Where(op.Less(distance, ONE), evaluate_polynomial(1.5, -2.5, 0, 1), evaluate_polynomial(-0.5, 2.5, -4, 2))


def _evaluate_lanczos(op: Builder, distance: str, radius: int) -> str:
    angle = op.Mul(distance, np.float32(np.pi))
    scaled_angle = op.Div(angle, np.float32(radius))
    weight = op.Div(op.Mul(op.Sin(angle), op.Sin(scaled_angle)), op.Mul(angle, scaled_angle))
    return op.Where(op.Greater(distance, np.float32(1e-3)), weight, ONE)


KERNELS: dict[bytes, tuple[Kernel, int]] = {  # by `kernel_type`, each with its radius in pixels
    b"triangle": (_evaluate_triangle, 1),
    b"keyscubic": (_evaluate_keys_cubic, 2),
    b"lanczos3": (functools.partial(_evaluate_lanczos, radius=3), 3),
    b"lanczos5": (functools.partial(_evaluate_lanczos, radius=5), 5),
}


def _compute_positions(op: Builder, output_length: str, step: str) -> str:
    """Return the centres of the output pixels, in input pixels: [output_length]."""
    return op.Sub(op.Mul(op.Add(op.Range(ZERO, output_length, ONE), HALF), step), HALF)


def _resample_axis(
    op: Builder, images: str, axis: int, input_length: str, positions: str, kernel_type: bytes, kernel_scale: str
) -> str:
    """Interpolate NHWC `images` at `positions` along `axis`. The weights of the pixels inside the image sum to 1."""
    kernel, radius = KERNELS[kernel_type]
    support = op.Ceil(op.Mul(kernel_scale, np.float32(radius)))
    positions = op.Unsqueeze(positions, to_int64(1))
    indices = op.Add(op.Floor(positions), op.Range(op.Sub(ONE, support), op.Add(support, ONE), ONE))  # [outputs, taps]
    clamped_indices = op.Min(op.Max(indices, ZERO), op.Sub(input_length, ONE))
    distance = op.Div(op.Abs(op.Sub(indices, positions)), kernel_scale)
    is_used = op.And(op.Equal(indices, clamped_indices), op.Less(distance, np.float32(radius)))
    weights = op.Where(is_used, kernel(op, distance), ZERO)
    weights = op.Div(weights, op.ReduceSum(weights, to_int64(1)))
    taps = op.Gather(images, op.cast(clamped_indices, "int64"), axis=axis)
    weighted_taps = op.Mul(taps, op.Unsqueeze(weights, to_int64(*range(2, 5 - axis))))
    return op.ReduceSum(weighted_taps, to_int64(axis + 1), keepdims=0)


@register_lowering("ResizeBicubic")
def resize_bicubic(op: Builder, images: str, size: str) -> str | None:
    """ONNX's Resize does not round the sampling positions as TensorFlow does, and differs by up to 10⁻³."""
    if not op.get_attribute("half_pixel_centers"):
        return None
    result = op.cast(images, "float32")
    for axis in (1, 2):
        input_length = op.cast(op.get_length(images, axis), "float32")
        output_length = op.Gather(op.cast(size, "float32"), np.int64(axis - 1))
        positions = _compute_positions(op, output_length, op.Div(input_length, output_length))
        positions = op.Div(op.Round(op.Mul(positions, BICUBIC_TABLE_SIZE)), BICUBIC_TABLE_SIZE)
        result = _resample_axis(op, result, axis, input_length, positions, b"keyscubic", op.Identity(ONE))
    return result


@register_lowering("ScaleAndTranslate")
def resize_with_kernel(op: Builder, images: str, size: str, scale: str, translation: str) -> str | None:
    """Antialiased and Lanczos resizing, which have no `translation`."""
    kernel_type = op.get_attribute("kernel_type", b"lanczos3")
    offsets = op.get_constant(translation)
    if kernel_type not in KERNELS or offsets is None or offsets.any():
        return None
    result = op.cast(images, "float32")
    for axis in (1, 2):
        input_length = op.cast(op.get_length(images, axis), "float32")
        output_length = op.Gather(op.cast(size, "float32"), np.int64(axis - 1))
        step = op.Div(ONE, op.Gather(scale, np.int64(axis - 1)))
        kernel_scale = op.Max(step, ONE) if op.get_attribute("antialias", 1) else op.Identity(ONE)
        positions = _compute_positions(op, output_length, step)
        result = _resample_axis(op, result, axis, input_length, positions, kernel_type, kernel_scale)
    return result
