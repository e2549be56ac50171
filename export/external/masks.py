"""Keras 3.16 drops a mask at every recurrent or time-distributed layer, whereas earlier releases propagated it.

A model saved by an earlier release was trained with its masks, and its outputs for padded input differ without them.
"""

import json
import zipfile
from pathlib import Path

import h5py
import keras

from export.external.diagnosis import iter_operations

FIRST_VERSION_DROPPING_MASKS = (3, 16)
AFFECTED_LAYER_TYPES = (keras.layers.RNN, keras.layers.Bidirectional, keras.layers.TimeDistributed)


def read_keras_version(path: Path) -> tuple[int, ...]:
    """Return the Keras version that wrote `path`, as (major, minor)."""
    if path.suffix.lower() == ".keras":
        with zipfile.ZipFile(path) as archive:
            version = json.loads(archive.read("metadata.json"))["keras_version"]
    else:
        with h5py.File(path) as file:
            version = file.attrs.get("keras_version", "2.0")
    return tuple(map(int, (version.decode() if isinstance(version, bytes) else version).split(".")[:2]))


def restore_masks(model: keras.Model, keras_version: tuple[int, ...]) -> None:
    if keras_version < FIRST_VERSION_DROPPING_MASKS:
        for layer in iter_operations(model):
            if isinstance(layer, AFFECTED_LAYER_TYPES):
                layer.supports_masking = True


def has_restored_masks(model: keras.Model) -> bool:
    """Return whether `model` depends on `restore_masks`, whose effect is lost if the model is saved again."""
    layers = list(iter_operations(model))
    has_mask = any(isinstance(layer, keras.layers.Masking) or getattr(layer, "mask_zero", False) for layer in layers)
    return has_mask and any(isinstance(layer, AFFECTED_LAYER_TYPES) and layer.supports_masking for layer in layers)
