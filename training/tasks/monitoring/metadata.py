"""The metadata of a monitor's graph."""

from typing import Literal

import pydantic

from reco.monitoring.spec import Scaling

NETWORK = "road"


class MonitorMetadata(pydantic.BaseModel, frozen=True):
    task: Literal["monitor"] = "monitor"
    network: str = NETWORK
    verdicts: list[str]  # normal, unknown, and the known faults
    scaling: Scaling
    patch: int
    false_alarms: float
