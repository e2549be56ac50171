"""The metadata of an anomaly score's graph."""

from typing import Any, Literal

import pydantic

from training.tasks.anomaly.options import Method


class AnomalyMetadata(pydantic.BaseModel, frozen=True):
    task: Literal["anomaly"]
    variables: list[str]
    mass: str | None
    network: str
    method: Method
    window: list[float] | None
    side_bands: list[float] | None
    input_selection: dict[str, Any] | None = None  # stored only if the training files were prepared with a selection
    working_points: list[dict[str, Any]]  # `background_efficiency`, and its `cut` or each fold's `cuts`
