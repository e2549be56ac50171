"""The metadata of a classifier's graph."""

from typing import Any

import pydantic

from reco.physics.object_selection import ObjectSelection


class ClassifierMetadata(pydantic.BaseModel, frozen=True):
    """`Interface.details`, which omits the fields that are None."""

    task: str
    network: str
    classes: list[str]
    limits: dict[str, int]  # the maximum object count of each collection of the network
    units: str | None = None  # for events
    selection: ObjectSelection | None = None
    input_selection: dict[str, Any] | None = None  # for a table: the options that its files were prepared with
