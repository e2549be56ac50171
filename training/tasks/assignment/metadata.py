"""The metadata of an assignment graph."""

from typing import Any, Literal, Self, TypedDict

import pydantic

from export.graph.interface import Port
from reco.assignment.spec import AssignmentSpec
from reco.physics.object_selection import ObjectSelection
from reco.physics.topology import Topology
from training.data.model_inputs import get_spec_arguments

OPTIONAL_FIELDS = {"selection", "scale_blind", "classes", "beam"}  # omitted where they have their defaults
SPEC_FIELDS = {"units", "topology", *OPTIONAL_FIELDS}


class TrainedMasses(TypedDict, total=False):
    """The true masses of the training sample, in GeV. Empty if it has none."""

    one_mass: bool
    central: list[float]  # the median, between the bounds of the central 68%
    points: list[float]  # the generated mass points


class AssignmentMetadata(pydantic.BaseModel, frozen=True):
    task: Literal["assignment"] = "assignment"
    network: str
    units: str = "GeV"
    topology: Topology
    limits: dict[str, int]  # the number of objects that the network uses of each collection
    trained_masses: TrainedMasses = {}
    selection: ObjectSelection | None = None
    scale_blind: bool = False
    beam: int | None = None
    classes: list[str] = []

    @classmethod
    def from_spec(cls, spec: AssignmentSpec, network: str, trained_masses: TrainedMasses) -> Self:
        fields = {name: getattr(spec, name) for name in SPEC_FIELDS}
        return cls(network=network, limits=spec.object_limits, trained_masses=trained_masses, **fields)

    def to_spec(self, input_ports: tuple[Port, ...]) -> AssignmentSpec:
        fields = {name: getattr(self, name) for name in SPEC_FIELDS}
        return AssignmentSpec(max_jets=self.limits["jets"], **fields, **get_spec_arguments(input_ports))

    def to_details(self) -> dict[str, Any]:
        details = self.model_dump(exclude=OPTIONAL_FIELDS)
        del details["topology"]["optional_context"]
        return details | self.model_dump(include=OPTIONAL_FIELDS, exclude_defaults=True)
