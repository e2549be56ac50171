"""The options of `training.monitor`."""

from typing import Annotated, Literal

import pydantic

from reco.monitoring.spec import Scaling
from training.options.groups import ApplyOptions, FitOptions, LabelOptions, declare_option

ALL_CLASSES = "all"
MAX_BANK_SIZE = 65_536


class FaultLabelOptions(LabelOptions, frozen=True):
    subject = "a monitor"
    label: str | None = declare_option(
        None, "each sample's faults, or none (default: a column called labels)", "COLUMN"
    )


class MonitorOptions(FaultLabelOptions, FitOptions, frozen=True):
    topic = "model"
    false_alarms: Annotated[float, pydantic.Field(gt=0, lt=0.5)] = declare_option(
        0.02, "the fraction of normal samples that are flagged", "FRACTION"
    )
    scaling: Scaling | None = declare_option(None, "default: median or reference, whichever gives flatter samples")
    backbone: Literal["tiny", "small", "medium", "large"] = declare_option("small", "the size of the ResNets")
    patch_size: Literal[8, 16, 32, 64] | None = declare_option(
        None, "in pixels (default: 32, or less for small images)"
    )
    bank_size: Annotated[int, pydantic.Field(ge=16, le=MAX_BANK_SIZE)] = declare_option(
        4096, "the number of normal patches in the memory bank", "N"
    )
    leave_out: Annotated[str, pydantic.BeforeValidator(str)] | None = declare_option(
        None, "train without this class, or without each class (all), and measure its detection rate", "CLASS"
    )


class MonitorApplyOptions(FaultLabelOptions, ApplyOptions, frozen=True):
    """The options of `-f 0`."""
