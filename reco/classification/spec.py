"""The spec of a classifier."""

from typing import Literal

from reco.spec import SelectingSpec

InputType = Literal["events", "table", "images"]


class ClassifierSpec(SelectingSpec, frozen=True):
    classes: list[str]  # with two classes, the signal is last
    context: dict[str, int] = {}  # the number of objects used from each collection other than the jets

    @property
    def input_type(self) -> InputType:
        return "images" if self.image else "table" if self.features else "events"

    @property
    def object_limits(self) -> dict[str, int]:
        return {"jets": self.max_jets} | self.context if self.fields else {}
