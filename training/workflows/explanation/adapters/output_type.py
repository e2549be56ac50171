"""Inferring whether the output of an external model contains class scores."""

import json
import re
import zipfile
from pathlib import Path
from typing import Any, Literal

import numpy as np

type OutputType = Literal["probabilities", "logits", "multi-label", "regression", "unknown"]

SUM_TOLERANCE = 0.01  # a softmax in half precision sums to 1 within this
REGRESSION_LOSS = re.compile(r"meansquared|meanabsolute|huber|logcosh|poisson|\b(mse|mae|msle|mape)\b")


def read_saved_loss(path: Path) -> Any:
    """Return the JSON configuration of the loss in a `.keras` or `.h5` model file, or None if it was not compiled."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            config = json.loads(archive.read("config.json")).get("compile_config")
    else:
        import h5py

        with h5py.File(path) as file:
            config = json.loads(file.attrs.get("training_config", "null"))
    return (config or {}).get("loss")


def infer_output_type(outputs: np.ndarray, loss: Any, has_class_names: bool) -> OutputType:
    """Classify finite `outputs` [events, columns] by their `loss` or its JSON, and by whether --classes is set."""
    loss = str(loss).lower().replace("_", "")
    is_bounded = bool(((outputs >= 0) & (outputs <= 1)).all())
    is_regression = REGRESSION_LOSS.search(loss) is not None
    if outputs.shape[1] == 1:
        if is_regression and not has_class_names:
            return "regression"
        if is_bounded:
            return "probabilities"
        return "logits" if has_class_names or "crossentropy" in loss else "unknown"
    if is_bounded and np.allclose(outputs.sum(axis=1), 1, atol=SUM_TOLERANCE):
        return "probabilities"
    is_log_softmax = (outputs <= 0).all() and np.allclose(np.exp(outputs).sum(axis=1), 1, atol=SUM_TOLERANCE)
    if is_log_softmax or "categorical" in loss:
        return "logits"
    if is_regression:
        return "regression"
    if is_bounded or "binary" in loss:
        return "multi-label"
    return "logits" if has_class_names else "unknown"


def logits_match_labels(outputs: np.ndarray, labels: np.ndarray) -> bool:
    """Return whether `outputs`, read as logits, predict the label for most events of every class."""
    predicted = outputs[:, 0] > 0 if outputs.shape[1] == 1 else outputs.argmax(axis=1)
    class_count = max(outputs.shape[1], 2)
    correct_counts = np.bincount(labels[predicted == labels], minlength=class_count)
    return bool((2 * correct_counts > np.bincount(labels, minlength=class_count)).all())
