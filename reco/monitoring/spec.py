"""The spec of a monitor."""

from typing import Literal

from reco.spec import InputSpec

Scaling = Literal["median", "reference", "percentiles"]

# The first stage's channel count, and the number of residual blocks in each stage.
BACKBONES = {"tiny": (12, 1), "small": (24, 1), "medium": (48, 2), "large": (64, 3)}
NORMAL = "normal"
UNKNOWN = "unknown"


class MonitorSpec(InputSpec, frozen=True):
    faults: list[str] = []  # the classes that the model can identify
    scaling: Scaling = "median"
    time_axis: int = 0  # of a spectrogram: the axis of the median
    logarithm: bool = True  # False for values that can be negative, such as decibels, which are already logarithmic
    backbone: str = "small"
    patch: int = 32
    bank: int = 4096
    closed_form: bool = False  # whether the model has `ClosedFormDetectors`; runs of release 0.3 do not

    @property
    def verdicts(self) -> list[str]:
        return [NORMAL, UNKNOWN, *self.faults]

    @property
    def grid(self) -> tuple[int, int]:
        """The number of patches along each side."""
        return -(-self.image[0] // self.patch), -(-self.image[1] // self.patch)
