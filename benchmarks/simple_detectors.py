"""Baselines for a monitor: PCA, summary statistics, an autoencoder, and nearest neighbours on an untrained backbone."""

from pathlib import Path

import h5py
import keras
import numpy as np
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

from export.external.loading import load_model
from jetwright.arrays import ArrayDict
from reco.layers.batches import map_tensor_batches
from reco.monitoring.monitor import Monitor

FALSE_ALARM_RATE = 0.02
PCA_COMPONENT_COUNT = 16


def divide_by_mean(samples: np.ndarray) -> np.ndarray:
    return np.asarray(samples / samples.mean(axis=(1, 2), keepdims=True))


def score_with_pca(train: np.ndarray, groups: ArrayDict) -> ArrayDict:
    """Return the mean squared reconstruction error."""
    pca = PCA(PCA_COMPONENT_COUNT, random_state=0).fit(train.reshape(len(train), -1))
    pixels = {name: test.reshape(len(test), -1) for name, test in groups.items()}
    return {name: np.mean((pca.inverse_transform(pca.transform(test)) - test) ** 2, 1) for name, test in pixels.items()}


def _compute_summary_statistics(samples: np.ndarray) -> np.ndarray:
    views = [samples.reshape(len(samples), -1), samples.mean(axis=(1, 3)), samples.mean(axis=(2, 3))]
    statistics = [function(view, axis=1) for view in views for function in (np.std, np.min, np.max)]
    return np.stack([views[0].mean(axis=1), *statistics], axis=1)


def score_with_summary_statistics(train: np.ndarray, groups: ArrayDict) -> ArrayDict:
    """Return the nearest-neighbour distance in the mean, and the spread and extremes of the pixels and projections."""
    statistics = _compute_summary_statistics(train.astype("float64"))
    scaler = StandardScaler().fit(statistics)
    neighbours = NearestNeighbors(n_neighbors=1).fit(scaler.transform(statistics))
    return {
        name: neighbours.kneighbors(scaler.transform(_compute_summary_statistics(test.astype("float64"))))[0][:, 0]
        for name, test in groups.items()
    }


def _score_with_autoencoder(train: np.ndarray, groups: ArrayDict) -> ArrayDict:
    widths = (16, 32, 32, 8)
    encoder = [keras.layers.Conv2D(width, 3, 2, "same", activation="relu") for width in widths]
    decoder = [keras.layers.Conv2DTranspose(width, 3, 2, "same", activation="relu") for width in widths[-2::-1]]
    model = keras.Sequential([*encoder, *decoder, keras.layers.Conv2DTranspose(train.shape[3], 3, 2, "same")])
    model.compile("adam", "mse")
    model.fit(train, train, epochs=30, batch_size=16, verbose=0)
    return {name: np.mean((map_tensor_batches(model, test) - test) ** 2, (1, 2, 3)) for name, test in groups.items()}


def _score_with_untrained_backbone(trained: Monitor, train: np.ndarray, groups: ArrayDict) -> ArrayDict:
    model = Monitor(trained.spec.model_copy(update={"faults": []})).build_weights()
    model.bank.adapt(map_tensor_batches(model.compute_patch_features, train))
    return {name: map_tensor_batches(model.compute_patch_scores, test).max((1, 2, 3)) for name, test in groups.items()}


def compute_recalls(scores: ArrayDict) -> dict[str, float]:
    threshold = np.quantile(scores["normal"], 1 - FALSE_ALARM_RATE)
    return {name: np.mean(values > threshold) for name, values in scores.items()}


def compute_baseline_recalls(path: Path, run: Path) -> dict[str, dict[str, float]]:
    """Return the recall by detector and class. The detectors use the preprocessing of the monitor in `run`.

    `train_data` is halved, for training and for setting the threshold.
    """
    keras.utils.set_random_seed(0)
    trained = load_model(run / "model.keras", ["reco.models"])
    with h5py.File(path) as file:
        raw = {"normal": file["train_data"]} | dict(file["anomaly_data"])
        groups = {name: map_tensor_batches(trained.preprocess_samples, group["data"][:]) for name, group in raw.items()}
    train, groups["normal"] = np.array_split(groups["normal"], 2)
    return {
        "autoencoder": compute_recalls(_score_with_autoencoder(train, groups)),
        "untrained": compute_recalls(_score_with_untrained_backbone(trained, train, groups)),
    }
