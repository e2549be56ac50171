"""The specification of a model's inputs. It does not import Keras, so that it can be read when a run is applied."""

from typing import Any

import pydantic

from jetwright.arrays import Array
from reco.physics.kinematics import PER_GEV
from reco.physics.object_selection import ObjectSelection


class InputSpec(pydantic.BaseModel, extra="forbid", frozen=True):
    """Has collections and scalars, or a table's `features`, or an `image`."""

    fields: dict[str, list[str]] = {}  # each collection's columns, in order; jets first
    scalars: list[str] = []
    features: list[str] = []
    image: tuple[int, ...] = ()
    units: str = "GeV"
    max_jets: int = 0

    @property
    def per_gev(self) -> float:
        return PER_GEV[self.units]

    @property
    def object_limits(self) -> dict[str, int]:
        """The maximum number of objects of each collection that the model uses."""
        return {}

    @property
    def graph_spec(self) -> InputSpec:
        """The spec of the graph's inputs."""
        return self

    def get_input_shapes(self) -> dict[str, tuple[int | None, ...]]:
        shapes: dict[str, tuple[int | None, ...]] = {name: (None, None, len(self.fields[name])) for name in self.fields}
        vectors = {"scalars": self.scalars, "features": self.features}
        shapes |= {name: (None, len(columns)) for name, columns in vectors.items() if columns}
        return shapes | ({"image": (None, *self.image)} if self.image else {})


class SelectingSpec(InputSpec, frozen=True):
    """The spec of a model whose graph can apply an object selection.

    `fields` are the network's inputs. With a `selection`, the graph's inputs are `selection.fields`, a superset.
    """

    selection: ObjectSelection | None = None

    @property
    def graph_spec(self) -> InputSpec:
        return self.model_copy(update={"fields": self.selection.fields}) if self.selection else self

    def apply_selection(self, xp: Any, inputs: dict[str, Array]) -> dict[str, Array]:
        """Set each object of the graph's raw `inputs` that fails the selection to zero. Object axes may be empty."""
        if not self.selection:
            return inputs
        padded = {name: xp.pad(inputs[name], [(0, 0), (0, 1), (0, 0)]) for name in self.selection.fields}
        return self.selection.apply_cuts(xp, inputs | padded)

    def preprocess_inputs(self, xp: Any, inputs: dict[str, Array]) -> dict[str, Array]:
        """Convert the graph's selected, sorted and zero-padded `inputs` to the network's inputs.

        Drops the collections and fields that only the selection reads, and applies the b-tag threshold.
        """
        if not self.selection:
            return inputs
        network_inputs = {name: values for name, values in inputs.items() if name not in self.selection.fields}
        network_inputs |= {name: inputs[name][..., : len(fields)] for name, fields in self.fields.items()}
        return network_inputs | {"jets": self.selection.apply_btag_threshold(xp, network_inputs["jets"])}
