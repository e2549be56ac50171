"""One small test case for each of Keras's layers, activations and operations. `None` in a shape is a dynamic axis."""

import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import layers, ops

import export
from export.external.preparation import prepare_export
from export.options import DEFAULT_OPSET

type Shape = tuple[int | None, ...]
type Case = tuple[Callable[..., Any], list[Shape]]  # a function, and its inputs' shapes without the batch axis

TABLE = (6,)
SEQUENCE = (None, 4)
IMAGE = (12, 12, 3)
VOLUME = (6, 6, 6, 2)
SPATIAL: dict[int, Shape] = {1: (12, 3), 2: IMAGE, 3: VOLUME}


class Apply(keras.Model):
    """Runs a function inside `call`, as users' custom layers do."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def call(self, inputs: Any) -> Any:
        return self.function(*keras.tree.flatten(inputs))


def to_small_integers(x: Any) -> Any:
    """Map `x` to integers from 0 to 3."""
    return ops.cast(ops.minimum(ops.abs(x) * 2, 3), "int32")


def to_positive_definite(x: Any) -> Any:
    return ops.matmul(x, ops.swapaxes(x, 1, 2)) + 4 * ops.eye(3)


def insert_nans(x: Any) -> Any:
    return ops.where(x > 1, np.nan, x)


def build_layer_case(name: str, *shapes: Shape, args: tuple[Any, ...] = (), **options: Any) -> dict[str, Case]:
    return {name: (lambda *x: getattr(layers, name)(*args, **options)(x[0] if len(x) == 1 else list(x)), list(shapes))}


def build_layer_cases() -> dict[str, Case]:
    cases: dict[str, Case] = {}
    default_layers = """ActivityRegularization BatchNormalization ELU Identity LayerNormalization LeakyReLU Masking
        RMSNormalization ReLU Softmax UnitNormalization GlobalAveragePooling1D GlobalMaxPooling1D"""
    for name in default_layers.split():
        cases |= build_layer_case(name, SEQUENCE)
    cases |= build_layer_case("Normalization", SEQUENCE, mean=1.0, variance=2.0)
    for name in ("AlphaDropout", "Dropout", "GaussianDropout", "GaussianNoise"):
        cases |= build_layer_case(name, TABLE, args=(0.3,))
    for name in (
        "Add",
        "AdditiveAttention",
        "Attention",
        "Average",
        "Concatenate",
        "Maximum",
        "Minimum",
        "Multiply",
        "Subtract",
    ):
        cases |= build_layer_case(name, SEQUENCE, SEQUENCE)
    for name in ("GRU", "LSTM", "SimpleRNN"):
        cases |= build_layer_case(name, SEQUENCE, args=(5,), return_sequences=True)
    for rank, shape in SPATIAL.items():
        depthwise_names = ["DepthwiseConv{}D", "SeparableConv{}D"] if rank < 3 else []
        for name in ("Conv{}D", "Conv{}DTranspose", *depthwise_names):
            cases |= build_layer_case(
                name.format(rank), shape, args=(3,) if "Depth" in name else (4, 3), strides=2, padding="same"
            )
        for name in (
            "AveragePooling",
            "MaxPooling",
            "AdaptiveAveragePooling",
            "AdaptiveMaxPooling",
            "UpSampling",
            "ZeroPadding",
            "Cropping",
        ):
            cases |= build_layer_case(f"{name}{rank}D", shape, args=(2,))
        cases |= build_layer_case(f"GlobalAveragePooling{rank}D", shape) | build_layer_case(
            f"GlobalMaxPooling{rank}D", shape
        )
        cases |= build_layer_case(f"SpatialDropout{rank}D", shape, args=(0.3,))
        cases |= build_layer_case(f"ConvLSTM{rank}D", (3, *shape), args=(2, 3), padding="same")
    image_layers = """AugMix AutoContrast ContrastLimitedAdaptiveHistogramEqualization CutMix MixUp Mosaic RandAugment
        RandomColorJitter RandomElasticTransform RandomErasing RandomFlip RandomGaussianBlur RandomGrayscale
        RandomInvert RandomPerspective RandomShear Solarization Flatten PReLU"""
    for name in image_layers.split():
        cases |= build_layer_case(name, IMAGE)
    for name in ("Brightness", "ColorDegeneration", "Contrast", "Hue", "Rotation", "Saturation", "Sharpness", "Zoom"):
        cases |= build_layer_case(f"Random{name}", IMAGE, args=(0.2,))
    arguments: dict[str, tuple[Shape, tuple[Any, ...]]] = {
        "Activation": (TABLE, ("tanh",)),
        "CenterCrop": (IMAGE, (8, 8)),
        "Dense": (SEQUENCE, (5,)),
        "Discretization": (TABLE, ([-1.0, 0.0, 1.0],)),
        "EinsumDense": (SEQUENCE, ("abc,cd->abd", (None, 5))),
        "GroupNormalization": (IMAGE, (3,)),
        "Lambda": (TABLE, (ops.square,)),
        "MelSpectrogram": ((256,), (64, 32, None, "hann", 16000, 8)),
        "Permute": (SEQUENCE, ((2, 1),)),
        "RandomCrop": (IMAGE, (8, 8)),
        "RandomPosterization": (IMAGE, (4,)),
        "RandomTranslation": (IMAGE, (0.1, 0.1)),
        "RepeatVector": (TABLE, (3,)),
        "Rescaling": (TABLE, (2.0, 1.0)),
        "Reshape": (TABLE, ((2, 3),)),
        "Resizing": (IMAGE, (7, 9)),
        "STFTSpectrogram": ((128, 1), ("log", 32)),
        "TernaryDense": (TABLE, (4,)),
    }
    for name, (shape, args) in arguments.items():
        cases |= build_layer_case(name, shape, args=args)
    cases |= build_layer_case("Dot", TABLE, TABLE, axes=1, normalize=True)
    return cases | {
        "Bidirectional": (lambda x: layers.Bidirectional(layers.LSTM(3))(layers.Masking()(x)), [SEQUENCE]),
        "CategoryEncoding": (lambda x: layers.CategoryEncoding(4, "multi_hot")(to_small_integers(x)), [TABLE]),
        "Equalization": (lambda x: Apply(layers.Equalization())(x), [IMAGE]),
        "Embedding": (lambda x: layers.Embedding(4, 3)(to_small_integers(x)), [(None,)]),
        "GroupQueryAttention": (lambda x: layers.GroupQueryAttention(4, 4, 2)(x, x), [SEQUENCE]),
        "HashedCrossing": (
            lambda x, y: layers.HashedCrossing(5)((to_small_integers(x), to_small_integers(y))),
            [(1,), (1,)],
        ),
        "Hashing": (lambda x: layers.Hashing(3)(to_small_integers(x)), [TABLE]),
        "IntegerLookup": (
            lambda x: layers.IntegerLookup(vocabulary=[3, 1])(ops.cast(to_small_integers(x), "int64")),
            [TABLE],
        ),
        "MultiHeadAttention": (lambda x: layers.MultiHeadAttention(2, 4)(m := layers.Masking()(x), m), [SEQUENCE]),
        "Pipeline": (lambda x: layers.Pipeline([layers.Rescaling(2.0), layers.CenterCrop(4, 4)])(x), [IMAGE]),
        "RNN": (lambda x: layers.RNN([layers.LSTMCell(3), layers.GRUCell(3), layers.SimpleRNNCell(2)])(x), [SEQUENCE]),
        "ReversibleEmbedding": (
            lambda x: (e := layers.ReversibleEmbedding(4, 3))(e(to_small_integers(x)), reverse=True),
            [TABLE],
        ),
        "SpectralNormalization": (lambda x: layers.SpectralNormalization(layers.Dense(3))(x), [TABLE]),
        "TimeDistributed": (lambda x: layers.TimeDistributed(layers.Dense(3))(x), [(5, 4)]),
    }


def build_activation_cases() -> dict[str, Case]:
    names = [name for name in dir(keras.activations) if not name.startswith(("_", "get", "serialize", "deserialize"))]
    cases: dict[str, Case] = {name: (getattr(keras.activations, name), [TABLE]) for name in names}
    return cases | {"threshold": (lambda x: keras.activations.threshold(x, 0.5, -1.0), [TABLE])}


def build_op_cases() -> dict[str, Case]:
    cases: dict[str, Case] = {}

    def add_cases(names: str, shapes: list[Shape], call_op: Callable[..., Any] = lambda op, *x: op(*x)) -> None:
        for name in names.split():
            cases[name] = (functools.partial(call_op, functools.reduce(getattr, name.split("."), ops)), shapes)

    add_cases(
        """abs absolute angle arccos arccosh arcsin arcsinh arctan arctanh argsort cbrt ceil celu conj conjugate copy
        cos cosh deg2rad diff elu erf erfc erfinv exp exp2 expm1 fabs fliplr floor gelu glu hard_shrink hard_sigmoid
        hard_silu hard_swish hard_tanh i0 imag isreal layer_normalization leaky_relu lgamma log log10 log1p log2
        log_sigmoid log_softmax negative normalize ones_like rad2deg real reciprocal relu relu6 rms_normalization
        round rsqrt selu sigmoid sign signbit silu sin sinc sinh soft_shrink softmax softplus softsign sort
        sparse_plus sparse_sigmoid sqrt square squareplus stop_gradient swish tan tanh tanh_shrink trapezoid tril triu
        trunc zeros_like""",
        [SEQUENCE],
    )
    add_cases("sparsemax", [TABLE])
    add_cases("isfinite isinf isnan isneginf isposinf nan_to_num", [SEQUENCE], lambda op, x: op(ops.log(ops.round(x))))
    add_cases(
        """add arctan2 cdist copysign divide divide_no_nan equal float_power floor_divide fmax fmin fmod greater
        greater_equal heaviside hypot isclose less less_equal logaddexp logaddexp2 maximum minimum mod multiply
        nextafter not_equal power subtract true_divide""",
        [SEQUENCE, SEQUENCE],
    )
    add_cases(
        """amax amin argmax argmin average count_nonzero cumprod cumsum flip logsumexp max mean median min norm prod
        ptp std sum var""",
        [SEQUENCE],
        lambda op, x: op(x, axis=1),
    )
    add_cases(
        "nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmedian nanmin nanprod nanstd nansum nanvar",
        [TABLE],
        lambda op, x: op(insert_nans(x), axis=1),
    )
    add_cases("quantile percentile nanquantile nanpercentile", [TABLE], lambda op, x: op(x, 0.3, axis=1))
    add_cases("all any", [SEQUENCE], lambda op, x: op(x > 0, axis=1))
    add_cases("logical_and logical_or logical_xor", [TABLE, TABLE], lambda op, x, y: op(x > 0, y > 0))
    add_cases("logical_not", [TABLE], lambda op, x: op(x > 0))
    add_cases(
        "bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift left_shift right_shift gcd lcm isin",
        [TABLE, TABLE],
        lambda op, x, y: op(to_small_integers(x) - 1, to_small_integers(y)),
    )
    add_cases("bitwise_invert bitwise_not", [TABLE], lambda op, x: op(to_small_integers(x)))
    add_cases("column_stack dstack hstack vstack", [TABLE, TABLE], lambda op, x, y: op([x, y]))
    add_cases("concatenate stack", [SEQUENCE, SEQUENCE], lambda op, x, y: op([x, y], axis=-1))
    add_cases("array_split split", [TABLE], lambda op, x: op(x, 2, axis=1))
    add_cases("hsplit dsplit", [(4, 4)], lambda op, x: op(x, 2))
    add_cases("dot matmul", [SEQUENCE], lambda op, x: op(x, np.ones((4, 2), "float32")))
    add_cases(
        "cholesky cholesky_inverse det eigh inv logdet matrix_rank pinv qr slogdet svd",
        [(3, 3)],
        lambda op, x: op(to_positive_definite(x)),
    )
    add_cases("solve solve_triangular", [(3, 3), (3, 2)], lambda op, x, y: op(to_positive_definite(x), y))
    add_cases("diagonal trace", [(3, 3)], lambda op, x: op(x, axis1=1, axis2=2))
    add_cases("moveaxis swapaxes", [SEQUENCE], lambda op, x: op(x, 1, 2))
    add_cases("ravel transpose corrcoef cov", [TABLE])
    add_cases(
        "average_pool max_pool adaptive_average_pool adaptive_max_pool space_to_depth unfold",
        [IMAGE],
        lambda op, x: op(x, 2),
    )
    add_cases("conv depthwise_conv conv_transpose", [IMAGE], lambda op, x: op(x, np.ones((3, 3, 3, 3), "float32")))
    add_cases(
        "binary_crossentropy categorical_crossentropy",
        [TABLE, TABLE],
        lambda op, x, y: op(ops.softmax(x), ops.softmax(y)),
    )
    add_cases(
        "segment_max segment_min segment_prod segment_sum",
        [TABLE],
        lambda op, x: op(ops.transpose(x), np.array([0, 0, 1, 1, 2, 0]), 3),
    )
    add_cases("fft fft2 ifft2", [(4, 8), (4, 8)], lambda op, x, y: op((x, y)))
    add_cases("one_hot multi_hot", [TABLE], lambda op, x: op(to_small_integers(x), 4))
    add_cases(
        "image.hsv_to_rgb image.rgb_to_grayscale image.rgb_to_hsv image.gaussian_blur image.sobel_edges",
        [IMAGE],
        lambda op, x: op(ops.sigmoid(x)),
    )
    add_cases("lu_factor", [(3, 3)], lambda op, x: op(to_positive_definite(x)[0]))
    add_cases("diag diagflat vander", [TABLE], lambda op, x: op(x[0]))
    add_cases("correlate inner kron outer vdot", [TABLE, TABLE], lambda op, x, y: op(x[0], y[0]))
    add_cases("bartlett blackman hamming hanning", [TABLE], lambda op, x: x * op(6))
    add_cases("eye identity tri", [TABLE], lambda op, x: ops.matmul(x, op(6)))
    add_cases("linspace logspace geomspace", [TABLE], lambda op, x: x * ops.cast(op(1.0, 2.0, 6), "float32"))
    add_cases("ones zeros", [SEQUENCE], lambda op, x: op(ops.shape(x)) + x)
    special_cases: dict[str, Case] = {
        "allclose": (lambda x, y: ops.allclose(x, y), [TABLE, TABLE]),
        "append": (lambda x, y: ops.append(x, y, axis=1), [SEQUENCE, SEQUENCE]),
        "arange": (lambda x: x + ops.arange(ops.shape(x)[1], dtype="float32"), [(None,)]),
        "argpartition": (lambda x: ops.argpartition(x, 2), [TABLE]),
        "associative_scan": (lambda x: ops.associative_scan(ops.add, x, axis=1), [TABLE]),
        "batch_normalization": (lambda x: ops.batch_normalization(x, np.ones(6, "f4"), np.ones(6, "f4"), -1), [TABLE]),
        "bincount": (lambda x: ops.bincount(to_small_integers(x), minlength=4), [TABLE]),
        "broadcast_to": (lambda x: ops.broadcast_to(x, (ops.shape(x)[0], 5)), [(1,)]),
        "cast": (lambda x: ops.cast(x, "int32"), [TABLE]),
        "clip": (lambda x: ops.clip(x, -0.5, 0.5), [TABLE]),
        "cond": (lambda x: ops.cond(ops.sum(x) > 0, lambda: x * 2, lambda: -x), [TABLE]),
        "cross": (ops.cross, [(3,), (3,)]),
        "depth_to_space": (lambda x: ops.depth_to_space(x, 2), [(4, 4, 8)]),
        "digitize": (lambda x: ops.digitize(x, [-1.0, 0.0, 1.0]), [TABLE]),
        "dot_product_attention": (lambda x: ops.dot_product_attention(x, x, x, is_causal=True), [(None, 2, 4)]),
        "einsum": (lambda x, y: ops.einsum("bif,bjf->bij", x, y), [SEQUENCE, SEQUENCE]),
        "expand_dims": (lambda x: ops.expand_dims(x, 1), [SEQUENCE]),
        "extract_sequences": (lambda x: ops.extract_sequences(x, 3, 2), [TABLE]),
        "flipud": (ops.flipud, [TABLE]),
        "fori_loop": (lambda x: ops.fori_loop(0, 3, lambda _, y: ops.tanh(y), x), [TABLE]),
        "full": (lambda x: ops.full(ops.shape(x), 2.0), [SEQUENCE]),
        "full_like": (lambda x: ops.full_like(x, 2.0), [SEQUENCE]),
        "gammainc": (lambda x, y: ops.gammainc(ops.abs(x) + 1, ops.abs(y)), [TABLE, TABLE]),
        "get_item": (lambda x: x[:, ::2, 1:3], [SEQUENCE]),
        "histogram": (lambda x: ops.histogram(x[0], 4, (-2.0, 2.0))[0], [TABLE]),
        "image.affine_transform": (
            lambda x: ops.image.affine_transform(x[0], np.array([1, 0, 1, 0, 1, 1, 0, 0], "f4")),
            [IMAGE],
        ),
        "image.crop_images": (lambda x: ops.image.crop_images(x, 1, 1, 2, 2), [IMAGE]),
        "image.extract_patches": (lambda x: ops.image.extract_patches(x, 4), [IMAGE]),
        "image.pad_images": (lambda x: ops.image.pad_images(x, 1, 1, 2, 2), [IMAGE]),
        "image.resize": (
            lambda x: [ops.image.resize(x, (7, 17), method) for method in ("nearest", "bilinear")],
            [IMAGE],
        ),
        "image.ssim": (lambda x, y: ops.image.ssim(ops.sigmoid(x), ops.sigmoid(y)), [IMAGE, IMAGE]),
        "in_top_k": (lambda x: ops.in_top_k(to_small_integers(x)[:, 0], x, 2), [TABLE]),
        "irfft": (lambda x, y: ops.irfft((x, y)), [(5,), (5,)]),
        "ldexp": (lambda x, y: ops.ldexp(x, to_small_integers(y)), [TABLE, TABLE]),
        "map": (lambda x: ops.map(ops.tanh, x), [TABLE]),
        "matrix_power": (lambda x: ops.matrix_power(x, 3), [(3, 3)]),
        "meshgrid": (lambda x: ops.meshgrid(x[0], x[0]), [TABLE]),
        "moments": (lambda x: ops.moments(x, [1]), [SEQUENCE]),
        "nonzero": (lambda x: ops.nonzero(x > 0), [TABLE]),
        "pad": (
            lambda x: [ops.pad(x, [(0, 0), (1, 2)], mode) for mode in ("constant", "reflect", "symmetric")],
            [TABLE],
        ),
        "psnr": (lambda x, y: ops.psnr(x, y, 1.0), [TABLE, TABLE]),
        "rearrange": (lambda x: ops.rearrange(x, "b h w c -> b c (h w)"), [IMAGE]),
        "repeat": (lambda x: ops.repeat(x, 2, axis=1), [SEQUENCE]),
        "reshape": (lambda x: ops.reshape(x, (-1, 2, 3)), [TABLE]),
        "rfft": (ops.rfft, [(8,)]),
        "roll": (lambda x: [ops.roll(x, 2, axis=1), ops.roll(x, (-5, 1), axis=(1, 2))], [SEQUENCE]),
        "rot90": (lambda x: ops.rot90(x, axes=(1, 2)), [IMAGE]),
        "saturate_cast": (lambda x: ops.saturate_cast(x * 100, "uint8"), [TABLE]),
        "scan": (lambda x: ops.scan(lambda c, y: (c + y, c * y), x[:, 0], ops.transpose(x))[0], [TABLE]),
        "scatter": (lambda x: ops.scatter(np.array([[1], [3], [1]]), x[0, :3], (5,)), [TABLE]),
        "scatter_update": (lambda x: ops.scatter_update(x, np.array([[0, 1]]), np.ones(1, "f4")), [TABLE]),
        "searchsorted": (lambda x: ops.searchsorted(np.array([-1, 0, 1], "f4"), x[0]), [TABLE]),
        "select": (lambda x: ops.select([x < -1, x > 1], [ops.log(-x), ops.log(x)], 0.0), [TABLE]),
        "separable_conv": (
            lambda x: ops.separable_conv(x, np.ones((3, 3, 3, 1), "f4"), np.ones((1, 1, 3, 2), "f4")),
            [IMAGE],
        ),
        "size": (lambda x: x * ops.cast(ops.size(x), "float32"), [SEQUENCE]),
        "slice": (lambda x: ops.slice(x, (0, 1), (ops.shape(x)[0], 3)), [TABLE]),
        "slice_update": (lambda x: ops.slice_update(x, (0, 1), x[:, :2] * 2), [TABLE]),
        "sparse_categorical_crossentropy": (
            lambda x: ops.sparse_categorical_crossentropy(to_small_integers(x)[:, 0], x, True),
            [TABLE],
        ),
        "squeeze": (lambda x: ops.squeeze(x, -1), [(None, 1)]),
        "stft": (lambda x: ops.stft(x, 8, 4, 8), [(32,)]),
        "switch": (lambda x: ops.switch(to_small_integers(x)[0, 0] % 2, [ops.tanh, ops.negative], x), [TABLE]),
        "take": (lambda x: ops.take(x, np.array([0, -1]), axis=1), [SEQUENCE]),
        "take_along_axis": (lambda x: ops.take_along_axis(x, ops.argsort(x[..., :1], axis=1), axis=1), [SEQUENCE]),
        "tensordot": (lambda x: ops.tensordot(x, np.ones((4, 2), "f4"), 1), [SEQUENCE]),
        "threshold": (lambda x: ops.threshold(x, 0.5, -1.0), [TABLE]),
        "tile": (lambda x: ops.tile(x, (1, 2, 1)), [SEQUENCE]),
        "top_k": (lambda x: ops.top_k(x, 3), [(None,)]),
        "unique": (lambda x: ops.unique(to_small_integers(x)), [TABLE]),
        "unravel_index": (lambda x: ops.unravel_index(to_small_integers(x), (2, 2)), [TABLE]),
        "unstack": (lambda x: ops.unstack(x, axis=2), [SEQUENCE]),
        "vectorized_map": (lambda x: ops.vectorized_map(ops.tanh, x), [TABLE]),
        "view": (lambda x: ops.view(x, "int32"), [TABLE]),
        "where": (lambda x: ops.where(x > 0, ops.log(x), 0.0), [SEQUENCE]),
        "while_loop": (lambda x: ops.while_loop(lambda y: ops.max(y) > 0.1, lambda y: (y / 2,), (x,))[0], [TABLE]),
    }
    return cases | special_cases


def export_case(case: Case, symbolic: bool, opset: int = DEFAULT_OPSET) -> bytes:
    function, shapes = case
    keras.utils.set_random_seed(0)
    ports = [export.Port(f"x{index}", (None, *shape)) for index, shape in enumerate(shapes)]
    model: keras.Model = Apply(function)
    if symbolic:
        inputs = [keras.Input(port.shape[1:], name=port.name) for port in ports]
        model = keras.Model(inputs if len(inputs) > 1 else inputs[0], function(*inputs))
        for weight in model.trainable_weights:  # zero biases would hide conversion errors
            weight.assign(weight + np.random.default_rng(0).normal(0, 0.1, weight.shape))
    return prepare_export(model, [], ports, {}, opset).export_onnx()
