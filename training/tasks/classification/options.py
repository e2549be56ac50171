"""The options of `training.classify`."""

from typing import Annotated, Any, Literal

import pydantic

from reco.classification.networks import NETWORKS
from reco.classification.spec import InputType
from training.options import groups
from training.options.groups import Finite, declare_option
from training.tasks.common.options import ObjectSelectionOptions

INPUT_TYPE_LABELS = {"events": "events", "table": "a table", "images": "images"}
NETWORK_LISTING = "; ".join(f"for {INPUT_TYPE_LABELS[key]}: {', '.join(names)}" for key, names in NETWORKS.items())

ClassWeights = Literal["balanced", "none"] | dict[str, Annotated[Finite, pydantic.Field(gt=0)]]


def _parse_class_weights(value: Any) -> Any:
    """Convert a list of command-line words to `balanced`, `none` or a dict."""
    if not isinstance(value, list) or not all(isinstance(word, str) for word in value):
        return value
    return value[0] if value in (["balanced"], ["none"]) else dict(word.partition("=")[::2] for word in value)


class _SharedOptions(
    groups.ParallelOptions, groups.ObjectOptions, groups.LabelOptions, groups.WeightOptions, frozen=True
):
    """The groups of both `-f 1` and `-f 0`."""


class ClassifyApplyOptions(_SharedOptions, groups.ApplyOptions, frozen=True):
    subject = "-f 0"


class ClassifyOptions(
    ObjectSelectionOptions, groups.JetNetworkOptions, groups.FoldOptions, _SharedOptions, groups.FitOptions, frozen=True
):
    topic = "model"
    kind: InputType | None = declare_option(None, "the input type (default: detected from the columns)")
    network: str | None = declare_option(None, f"{NETWORK_LISTING} (default: the first)", "NAME")
    class_weights: Annotated[ClassWeights, pydantic.BeforeValidator(_parse_class_weights)] = declare_option(
        "balanced",
        "each class's relative total weight in training; balanced; or none, to use the event weights unchanged",
        "CLASS=WEIGHT",
        nargs="+",
        choices=None,
    )
