"""A fitted scaler as means and widths: the graph computes (x - mean) / width along the last axis."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from jetwright.errors import ExportError

JSON_FORMAT = '{"mean": […], "width": […]}'


@dataclass(frozen=True)
class AffineScaler:
    mean: np.ndarray
    width: np.ndarray
    columns: tuple[str, ...] = ()


type Scalers = dict[str | None, AffineScaler]  # by input name; None denotes the model's only input


def read_scalers(source: Any) -> Scalers:
    if isinstance(source, str | os.PathLike):
        try:
            source = json.loads(Path(source).read_bytes())
        except (OSError, ValueError) as error:
            raise ExportError(f"{source}: cannot be read as JSON ({error}). Expected {JSON_FORMAT}.") from None
    if source is None:
        return {}
    if isinstance(source, Mapping) and not {"mean", "width"} & set(source):
        return {name: _parse_scaler(scaler) for name, scaler in source.items()}
    return {None: _parse_scaler(source)}


def _parse_scaler(source: Any) -> AffineScaler:
    if hasattr(source, "transform"):
        return _from_scikit_learn(source)
    try:
        mean, width = np.broadcast_arrays(*(np.array(source[key], "float64", ndmin=1) for key in ("mean", "width")))
    except KeyError, TypeError, ValueError, IndexError:
        raise ExportError(f"The scaler must be {JSON_FORMAT}, with two lists of equal length.") from None
    if mean.ndim > 1 or not (np.isfinite(mean) & np.isfinite(width) & (width != 0)).all():
        raise ExportError("The scaler's means and widths must be flat lists of finite numbers, with no width of 0.")
    return AffineScaler(mean, width)


def _from_scikit_learn(scaler: Any) -> AffineScaler:
    """Infer the means and widths by probing `scaler`, which must be affine in each column."""
    name = type(scaler).__name__
    if not hasattr(scaler, "n_features_in_"):
        raise ExportError(f"The {name} is not fitted. Call its fit() first.")
    columns = tuple(map(str, getattr(scaler, "feature_names_in_", ())))
    random_rows = np.random.default_rng(0).normal(0, 30, (8, scaler.n_features_in_))
    scaled_probes = np.vstack([np.zeros(scaler.n_features_in_), np.ones(scaler.n_features_in_), random_rows])
    try:
        unscaled = np.asarray(scaler.inverse_transform(scaled_probes.copy()), "float64")
        mean = unscaled[0]
        width = unscaled[1] - unscaled[0]
        probes = mean + width * scaled_probes
        if columns:
            import pandas as pd

            probes = pd.DataFrame(probes, columns=list(columns))
        is_affine = np.allclose(scaler.transform(probes), scaled_probes, atol=1e-4)
    except AttributeError, ValueError:
        is_affine = False
    if not is_affine:
        raise ExportError(f"{name} is not affine in each column, so it cannot be embedded. Use a Keras layer instead.")
    return AffineScaler(mean, width, columns)
