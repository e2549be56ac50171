"""Writes the Keras 2 files in this directory, with Keras 2's outputs. Run it with tensorflow==2.15."""

from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow import keras
from tensorflow.keras import layers


def build_dense():
    hidden = [layers.BatchNormalization(), layers.LeakyReLU(alpha=0.2), layers.Dropout(0.1), layers.Dense(3, "softmax")]
    return keras.Sequential([layers.Dense(6, input_shape=(5,)), *hidden])


def build_recurrent():
    jets = keras.Input((None, 4), name="jets")
    event = keras.Input((2,), name="event")
    x = layers.Bidirectional(layers.LSTM(3, return_sequences=True))(layers.Masking()(jets))
    x = layers.SimpleRNN(3)(layers.GRU(3, return_sequences=True)(x))
    return keras.Model([jets, event], layers.Dense(1, "sigmoid", name="score")(layers.Concatenate()([x, event])))


def build_convolutional():
    x = image = keras.Input((8, 8, 2), name="image")
    for layer in (
        layers.Conv2D(2, 3),
        layers.DepthwiseConv2D(3),
        layers.SeparableConv2D(2, 3),
        layers.Conv2DTranspose(2, 3),
    ):
        x = layers.BatchNormalization()(layer(x))
    return keras.Model(image, layers.Dense(2)(layers.Flatten()(layers.SpatialDropout2D(0.1)(layers.MaxPooling2D()(x)))))


def build_arithmetic():
    jets = keras.Input((5, 4), name="jets")
    x = layers.TimeDistributed(layers.Dense(4, "relu"))(jets)
    x = layers.LayerNormalization()(x * 0.5 + jets)
    return keras.Model(jets, layers.Dense(1)(tf.concat([tf.reduce_sum(x, axis=1), tf.nn.tanh(jets[:, 0, 1:3])], -1)))


def build_attention():
    jets = keras.Input((None, 4), name="jets")
    return keras.Model(jets, layers.GlobalAveragePooling1D()(layers.MultiHeadAttention(2, 3)(jets, jets)))


def build_nested():
    x = features = keras.Input((5,), name="features")
    inner = keras.Input((3,))
    functional = keras.Model(inner, layers.Dense(3, "tanh")(inner))
    x = functional(functional(build_dense()(x)))
    return keras.Model(features, keras.Sequential([layers.Dense(2, input_shape=(3,))])(1 - x[..., ::-1]))


def build_masked():
    hidden_layers = [
        layers.TimeDistributed(layers.Dense(3, "tanh")),
        layers.BatchNormalization(),
        layers.LSTM(3, return_sequences=True),
    ]
    return keras.Sequential(
        [layers.Masking(input_shape=(4, 2)), *hidden_layers, layers.Dropout(0.1), layers.GlobalAveragePooling1D()]
    )


def build_assorted():
    """One branch for each layer or option whose meaning might have changed."""
    x = keras.Input((4, 4), name="x")
    scaler = layers.Normalization()
    scaler.adapt(np.random.default_rng(1).normal(3, 2, (50, 4, 4)))
    image = layers.Reshape((4, 4, 1))(x)
    activations = "elu exponential gelu hard_sigmoid leaky_relu mish selu softmax softplus softsign swish"
    branches = [layers.Activation(name)(x) for name in activations.split()]
    branches += [
        layer(x)
        for layer in (
            scaler,
            layers.LSTM(2, recurrent_activation="hard_sigmoid"),
            layers.GRU(2, reset_after=False),
            layers.Conv1D(2, 2, padding="causal"),
            layers.AveragePooling1D(3, padding="same"),
            layers.PReLU(),
            layers.ReLU(1.0, 0.1, 0.2),
            layers.ELU(0.5),
            layers.Softmax(axis=1),
            layers.GaussianNoise(0.1),
            layers.AlphaDropout(0.1),
            layers.Rescaling(2.0, 1.0),
        )
    ]
    branches += [layers.UpSampling2D(interpolation="bilinear")(image), layers.ZeroPadding2D()(image)]
    branches += [layers.Dot(2, normalize=True)([x, x]), layers.Attention(use_scale=True)([x, x])]
    branches += [layers.Embedding(9, 2, input_length=4)(tf.cast(tf.abs(x[:, 0]), "int32"))]
    return keras.Model(x, layers.Concatenate()([layers.Flatten()(branch) for branch in branches]))


def build_with_lambda():
    return keras.Sequential([layers.Lambda(lambda x: x * 2, input_shape=(3,), name="doubler")])


BUILDERS = {
    "dense": build_dense,
    "recurrent": build_recurrent,
    "convolutional": build_convolutional,
    "arithmetic": build_arithmetic,
    "attention": build_attention,
    "nested": build_nested,
    "masked": build_masked,
    "assorted": build_assorted,
    "with_lambda": build_with_lambda,
}

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    arrays = {}
    for name, build_model in BUILDERS.items():
        model = build_model()
        model.set_weights([w + rng.uniform(0, 0.3, w.shape).astype(w.dtype) for w in model.get_weights()])
        model.compile("adam", "mse")
        model.save(Path(__file__).with_name(f"{name}.h5"))
        inputs = [rng.normal(size=[size or 3 for size in x.shape]).astype("float32") for x in model.inputs]
        if name in ("recurrent", "masked"):
            inputs[0][0, 1:] = 0  # masked jets
        arrays |= {f"{name}_{index}": x for index, x in enumerate(inputs)}
        arrays[name] = model(inputs if len(inputs) > 1 else inputs[0]).numpy()
    np.savez(Path(__file__).with_name("answers.npz"), **arrays)
