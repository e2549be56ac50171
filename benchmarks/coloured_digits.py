"""MNIST digits, labelled by the colour map from which their colour is drawn."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from matplotlib import colormaps

COLOUR_MAPS = ("spring", "summer", "autumn", "winter")


def write_coloured_digits(mnist_path: Path, output_path: Path, seed: int) -> None:
    rng = np.random.default_rng(seed)
    table = pd.read_csv(mnist_path, header=None).to_numpy()
    labels = rng.integers(len(COLOUR_MAPS), size=len(table))
    hues = rng.random(len(table))
    colours = np.array([colormaps[COLOUR_MAPS[label]](hue)[:3] for label, hue in zip(labels, hues, strict=True)])
    with h5py.File(output_path, "w") as file:
        file["image"] = (table[:, :-1].reshape(-1, 28, 28, 1) / 255 * colours[:, None, None]).astype("float32")
        file["label"] = np.array(COLOUR_MAPS, "S")[labels]
        file["hue"] = hues
        file["digit"] = table[:, -1]
