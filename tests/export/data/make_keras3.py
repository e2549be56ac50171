"""Writes masked.keras with that release's output. Run it with keras==3.15.1."""

from pathlib import Path

import keras
import numpy as np
from keras import layers

jets = keras.Input((4, 2), name="jets")
inner = keras.Sequential([layers.Masking(), layers.LSTM(3, return_sequences=True), layers.Dense(3), layers.GRU(3)])
x = layers.Bidirectional(layers.GRU(2, return_sequences=True))(layers.Masking()(jets))
y = layers.TimeDistributed(layers.Dense(3, "tanh", bias_initializer="ones"))(layers.Masking()(jets))
model = keras.Model(jets, layers.Concatenate()([inner(jets), layers.LSTM(2)(x), layers.LSTM(2)(y)]))
model.save(Path(__file__).with_name("masked.keras"))
sample = np.random.default_rng(0).normal(size=(3, 4, 2)).astype("float32")
sample[0, 1:] = 0
np.savez(Path(__file__).with_name("masked.npz"), jets=sample, answer=model(sample))
