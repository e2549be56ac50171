"""Keras models with the architectures that analyses use, with random weights."""

import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

from tests.support.keras_cases import Apply, Shape

ZOO: dict[str, Callable[[], keras.Model]] = {}


def register_sequential(name: str, shape: Shape, build_layers: Callable[[], list[Any]], dtype: str = "float32") -> None:
    ZOO[name] = lambda: keras.Sequential([keras.Input(shape, dtype=dtype), *build_layers()], name=name)


def register_functional(**shapes: Shape) -> Callable[[Callable[..., Any]], None]:
    def register_function(function: Callable[..., Any]) -> None:
        def build_functional() -> keras.Model:
            inputs = {name: keras.Input(shape, name=name) for name, shape in shapes.items()}
            tensors = list(inputs.values())
            return keras.Model(inputs if len(inputs) > 1 else tensors[0], function(*tensors), name=function.__name__)

        ZOO[function.__name__] = build_functional

    return register_function


def call_once(model: keras.Model, *shape: int) -> keras.Model:
    model(np.ones((2, *shape), "float32"))
    return model


def build_head(units: int = 1) -> list[Any]:
    return [layers.Dense(16, "relu"), layers.Dense(units, "sigmoid" if units == 1 else "softmax")]


def build_dense_layers(activation: str) -> list[Any]:
    return [layers.Dense(64, activation), layers.Dense(64, activation), *build_head()]


JETS = (None, 4)
IMAGE = (32, 32, 1)
for activation in ("relu", "gelu", "selu", "silu", "mish", "celu"):
    register_sequential(f"dense_{activation}", (20,), functools.partial(build_dense_layers, activation))
register_sequential(
    "batch_norm",
    (20,),
    lambda: [layers.Dense(32), layers.BatchNormalization(), layers.PReLU(), layers.Dropout(0.2), *build_head(4)],
)
register_sequential(
    "normalised", (3,), lambda: [layers.Normalization(mean=[1, 2, 3], variance=[4, 1, 9]), *build_head()]
)
register_sequential(
    "autoencoder", (30,), lambda: [layers.Dense(16, "elu"), layers.Dense(2), layers.Dense(16, "elu"), layers.Dense(30)]
)
register_sequential(
    "binned",
    (5,),
    lambda: [layers.Discretization([-1.0, 0.0, 1.0]), layers.Embedding(4, 3), layers.Flatten(), *build_head()],
)
register_sequential(
    "double", (8,), lambda: [layers.Dense(8, "tanh", dtype="float64"), layers.Dense(1, dtype="float64")], "float64"
)
register_sequential(
    "mixed_precision", (8,), lambda: [layers.Dense(8, "relu", dtype="mixed_float16"), layers.Dense(1, dtype="float32")]
)
register_sequential(
    "particle_codes",
    (None,),
    lambda: [
        layers.IntegerLookup(vocabulary=[1, 2, 11, -11]),
        layers.Embedding(5, 4),
        layers.GlobalAveragePooling1D(),
        *build_head(),
    ],
    "int64",
)
register_sequential(
    "embedding_masked",
    (None,),
    lambda: [layers.Embedding(20, 8, mask_zero=True), layers.GRU(8), *build_head()],
    "int32",
)
register_sequential(
    "hashed", (3,), lambda: [layers.Hashing(8), layers.Embedding(8, 4), layers.Flatten(), *build_head()], "int64"
)
register_sequential("lstm", JETS, lambda: [layers.LSTM(16), *build_head()])
register_sequential("lstm_masked", JETS, lambda: [layers.Masking(), layers.LSTM(16, go_backwards=True), *build_head(3)])
register_sequential("gru_stack", JETS, lambda: [layers.GRU(12, return_sequences=True), layers.GRU(8), *build_head()])
register_sequential("bidirectional", JETS, lambda: [layers.Bidirectional(layers.LSTM(8)), *build_head()])
register_sequential("simple_rnn", (10, 4), lambda: [layers.SimpleRNN(8), *build_head()])
register_sequential(
    "conv1d",
    JETS,
    lambda: [
        layers.Conv1D(16, 1, activation="relu"),
        layers.Conv1D(8, 3, padding="causal", dilation_rate=2),
        layers.GlobalMaxPooling1D(),
        *build_head(),
    ],
)
register_sequential(
    "time_distributed",
    (6, 4),
    lambda: [layers.TimeDistributed(layers.Dense(8, "relu")), layers.Flatten(), *build_head()],
)
register_sequential(
    "cnn",
    IMAGE,
    lambda: [
        layers.Conv2D(8, 3, activation="relu"),
        layers.MaxPooling2D(),
        layers.Conv2D(8, 3),
        layers.Flatten(),
        *build_head(),
    ],
)
register_sequential(
    "cnn_any_size",
    (None, None, 3),
    lambda: [
        layers.Conv2D(8, 3, padding="same"),
        layers.GroupNormalization(2),
        layers.GlobalAveragePooling2D(),
        *build_head(),
    ],
)
register_sequential(
    "separable",
    IMAGE,
    lambda: [layers.SeparableConv2D(8, 3), layers.DepthwiseConv2D(3, 2), layers.GlobalMaxPooling2D(), *build_head()],
)
register_sequential(
    "conv_autoencoder",
    (33, 33, 1),
    lambda: [
        layers.Conv2D(5, 3, padding="same", activation="elu"),
        layers.AveragePooling2D(3),
        layers.UpSampling2D(3),
        layers.Conv2DTranspose(1, 3, padding="same"),
    ],
)
register_sequential(
    "calorimeter_3d",
    (8, 8, 8, 1),
    lambda: [layers.Conv3D(4, 3, activation="relu"), layers.MaxPooling3D(), layers.Flatten(), *build_head()],
)
register_sequential(
    "augmented",
    IMAGE,
    lambda: [
        layers.RandomFlip(),
        layers.RandomRotation(0.1),
        layers.Resizing(16, 16),
        layers.Conv2D(4, 3),
        layers.Flatten(),
        *build_head(),
    ],
)
register_sequential("conv_lstm", (4, 8, 8, 1), lambda: [layers.ConvLSTM2D(4, 3), layers.Flatten(), *build_head()])
ZOO["mobilenet"] = lambda: keras.applications.MobileNetV2((32, 32, 3), alpha=0.35, weights=None, classes=3)


@register_functional(jets=JETS)
def deep_sets(jets: Any) -> Any:
    mask = ops.cast(jets[..., :1] != 0, "float32")
    return layers.Dense(1)(ops.sum(layers.Dense(32, "relu")(layers.Dense(32, "relu")(jets)) * mask, axis=1))


@register_functional(jets=JETS)
def transformer(jets: Any) -> Any:
    x = layers.Dense(32)(jets)
    for _ in range(2):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 8)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(32)(layers.Dense(64, "gelu")(x)))
    return layers.Dense(2)(x)


@register_functional(jets=JETS, leptons=(None, 3))
def cross_attention(jets: Any, leptons: Any) -> Any:
    return layers.MultiHeadAttention(2, 4)(layers.Masking()(jets), layers.Masking()(leptons))


@register_functional(tracks=(None, 5), event=(3,))
def flavour_tagger(tracks: Any, event: Any) -> Any:
    x = layers.Concatenate()([layers.LSTM(8)(layers.Conv1D(8, 1)(tracks)), event])
    return {"flavour": layers.Dense(4, "softmax")(x), "energy": layers.Dense(1, "softplus")(x)}


@register_functional(features=(10,), mass=(1,))
def parametrised(features: Any, mass: Any) -> Any:
    shared = layers.Dense(10, "tanh")
    return layers.Dense(1, "sigmoid")(shared(shared(features) * layers.Dense(10)(mass)))


@register_functional(features=(6,))
def guarded_log(features: Any) -> Any:
    return layers.Dense(1)(ops.where(features > 0, ops.log(features), 0.0))


@register_functional(features=(6,))
def finite_guard(features: Any) -> Any:
    ratio = features[:, :3] / ops.round(features[:, 3:])
    return layers.Dense(1)(ops.where(ops.isfinite(ratio), ratio, 0.0))


@register_functional(features=(6,))
def log_scaled(features: Any) -> Any:
    return ops.expm1(layers.Dense(2, "tanh")(ops.log1p(ops.abs(features))))


@register_functional(features=(12,))
def decision(features: Any) -> Any:
    scores = layers.Dense(5, "softmax")(features)
    return {"scores": scores, "best": ops.argmax(scores, axis=-1), "accepted": scores[:, 0] > 0.2}


@register_functional(jets=JETS)
def rolled(jets: Any) -> Any:
    return layers.Dense(2)(jets - ops.roll(jets, 1, axis=1))


@register_functional(jets=(8, 4))
def hardest_jets(jets: Any) -> Any:
    order = ops.top_k(jets[..., 0], 3)[1]
    return layers.Dense(1)(layers.Flatten()(ops.take_along_axis(jets, order[..., None], axis=1)))


@register_functional(image=IMAGE)
def residual(image: Any) -> Any:
    x = layers.Conv2D(8, 3, padding="same")(image)
    x = layers.ReLU()(x + layers.BatchNormalization()(layers.Conv2D(8, 3, padding="same")(x)))
    return layers.Dense(2, "softmax")(layers.GlobalAveragePooling2D()(x))


@register_functional(image=IMAGE)
def unet(image: Any) -> Any:
    skip = layers.Conv2D(4, 3, padding="same", activation="relu")(image)
    x = layers.Conv2DTranspose(4, 2, 2)(layers.Conv2D(8, 3, 2, "same")(skip))
    return layers.Conv2D(1, 1, activation="sigmoid")(layers.Concatenate()([x, skip]))


class EdgeConvolution(keras.Model):
    """Aggregates messages from each point's three nearest neighbours."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.edge = layers.Dense(16, "relu")
        self.out = layers.Dense(2, "softmax")

    def call(self, points: Any) -> Any:
        differences = points[:, None] - points[:, :, None]
        neighbour_indices = ops.top_k(-ops.sum(ops.square(differences), axis=-1), 3)[1]
        return self.out(
            ops.mean(self.edge(ops.take_along_axis(differences, neighbour_indices[..., None], axis=2)), axis=(1, 2))
        )


class Variational(keras.Model):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.encode = layers.Dense(4)
        self.decode = layers.Dense(10)

    def call(self, x: Any, training: bool = False) -> Any:
        mean, log_variance = ops.split(self.encode(x), 2, axis=-1)
        latent = mean + ops.exp(log_variance / 2) * keras.random.normal(ops.shape(mean)) if training else mean
        return {"latent": mean, "score": ops.mean(ops.square(self.decode(latent) - x), axis=-1)}


def compute_minkowski_products(momenta: Any) -> Any:
    return ops.einsum("bim,bjm->bij", momenta * np.array([1, -1, -1, -1], "float32"), momenta)


ZOO["edge_convolution"] = lambda: call_once(EdgeConvolution(), 10, 3)
ZOO["variational"] = lambda: call_once(Variational(), 10)
ZOO["minkowski"] = lambda: call_once(Apply(compute_minkowski_products), 6, 4)
ZOO["nested_jit"] = lambda: call_once(Apply(tf.function(lambda x: tf.tanh(x) * x, jit_compile=True)), 5)


def build_model(name: str) -> keras.Model:
    keras.utils.set_random_seed(0)
    model = ZOO[name]()
    rng = np.random.default_rng(0)
    for weight in model.trainable_weights:  # zero biases would hide conversion errors
        weight.assign(weight + rng.normal(0, 0.05, weight.shape))
    return model
