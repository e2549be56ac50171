"""The options of `training.anomaly`, and those that it shares with `training.search`."""

from typing import Annotated, Any, Literal, Self

import pydantic

from jetwright.errors import InputError
from reco.anomaly.spec import NETWORKS, AnomalySpec
from reco.statistics.regions import Regions
from training.options.groups import (
    ApplyOptions,
    Count,
    Finite,
    FitOptions,
    FoldOptions,
    LabelOptions,
    NetworkOptions,
    ParallelOptions,
    ReadOptions,
    TrainingOptions,
    WeightOptions,
    declare_option,
    wrap_in_list,
)


def _validate_ascending(edges: list[float]) -> list[float]:
    if edges[0] >= edges[1]:
        raise ValueError("expected the lower edge first")
    return edges


Method = Literal["template", "cwola", "autoencoder"]
Fraction = Annotated[float, pydantic.Field(gt=0, lt=1)]
Fractions = Annotated[list[Fraction], pydantic.BeforeValidator(wrap_in_list), pydantic.Field(min_length=1)]
Masses = Annotated[list[Finite], pydantic.BeforeValidator(wrap_in_list), pydantic.Field(min_length=1, max_length=2)]
Interval = Annotated[
    list[Finite], pydantic.Field(min_length=2, max_length=2), pydantic.AfterValidator(_validate_ascending)
]


class ScoreInputOptions(ParallelOptions, LabelOptions, WeightOptions, frozen=True):
    subject = "anomaly scores, which use the file's columns and units"
    label: str | None = declare_option(None, "1 for signal, or none; used only for evaluation and --inject", "COLUMN")


class ScoreOptions(ScoreInputOptions, FoldOptions, NetworkOptions, TrainingOptions, ReadOptions, frozen=True):
    topic = "model"
    mass: str | None = declare_option(None, "the resonant variable (default: mjj, mass or m)", "COLUMN")
    window: Interval | None = declare_option(None, "the signal window, in the file's units", ("LOW", "HIGH"), nargs=2)
    inject: Annotated[int, pydantic.Field(ge=0)] | None = declare_option(
        None, "inject only N of the labelled signal events", "N"
    )
    ensemble: Annotated[Count, pydantic.Field(le=100)] | None = declare_option(None, "the ensemble size", "N")

    def resolve_network(self, method: Method) -> str:
        if (network := self.network or NETWORKS[method][0]) not in NETWORKS[method]:
            raise InputError(f"--network {network}: {method} accepts {', '.join(NETWORKS[method])}.")
        if network != "dense":
            self.reject(network, "layers")
        if method != "template" and network not in ("dense", "plain"):
            self.reject(f"{network}, which is not trained by gradient descent", "epochs", "batch_size")
        return network


class AnomalyOptions(ScoreOptions, FitOptions, frozen=True):
    method: Method | None = declare_option(None, "default: template for tables, autoencoder for images")
    network: str | None = declare_option(
        None, "bumps (default), trees or dense; for an autoencoder, mixture (default) or plain", "NAME"
    )
    side_bands: Masses | None = declare_option(
        None, "the side bands' width, or their two outer edges (default: half the window's width)", "MASS"
    )
    reference: Annotated[Any, pydantic.Field(exclude=True)] = declare_option(
        None, "a background sample that replaces the side bands", "FILE", nargs="+", action="extend"
    )
    latent: Annotated[Count, pydantic.Field(le=64)] | None = declare_option(None, "an autoencoder's latent size", "N")
    contamination: Annotated[Fractions, pydantic.Field(max_length=12)] | None = declare_option(
        None, "also train the autoencoder with each of these fractions of labelled signal, and compare", "FRACTION"
    )

    def resolve_model(self, spec: AnomalySpec, label: str) -> Self:
        """Return the options with `method` and `network` set, after checking that all of them suit `spec`."""
        has_reference = self.reference is not None
        method = self.method or ("autoencoder" if spec.image else "cwola" if has_reference else "template")
        network = self.resolve_network(method)
        if has_reference and method != "cwola":
            raise InputError(f"--reference replaces the side bands, so it requires --method cwola, not {method}.")
        if has_reference or method == "autoencoder":
            self.reject("--reference" if has_reference else "an autoencoder", "side_bands")
        if method != "autoencoder":
            self.reject(method, "latent", "contamination")
            if spec.image:
                raise InputError(f"{label}: has images, and {method} requires a table. Use --method autoencoder.")
            if not (self.window or has_reference):
                raise InputError(
                    f"{method} requires --window LOW HIGH, in the file's units. Alternatively, pass a background "
                    "sample to --reference, or use --method autoencoder."
                )
        if self.window and not spec.mass:
            raise InputError(f"{label}: has no column called mjj, mass or m for --window. Pass one to --mass.")
        if not self.window:
            self.reject("a fit without --window", "side_bands")
        if self.folds:
            self.reject("--folds, which scores every event", "inject", "contamination")
        return self.model_copy(update={"method": method, "network": network})


class AnomalyApplyOptions(ScoreInputOptions, ApplyOptions, frozen=True):
    """The options of `-f 0`."""


def build_regions(window: list[float] | None, side_bands: list[float] | None) -> Regions | None:
    if window is None:
        return None
    low, high = window
    side_bands = side_bands or [(high - low) / 2]
    first, last = side_bands if len(side_bands) == 2 else (low - side_bands[0], high + side_bands[0])
    if not first < low < high < last:
        raise InputError("--side-bands: pass one positive width, or two outer edges that enclose --window.")
    return Regions((first, low, high, last))
