"""A Keras model that is built from a spec."""

from typing import Any, ClassVar, Self, cast

import keras
from keras import ops

from jetwright.arrays import Array, ArrayDict
from reco.spec import InputSpec

type Inputs = dict[str, Array]  # by graph input name; inside a network, collections are sorted and zero-padded


def take_tensors(arrays: ArrayDict, row_count: int) -> Inputs:
    """Convert the first `row_count` rows of each array to a tensor."""
    return {name: ops.convert_to_tensor(rows[:row_count]) for name, rows in arrays.items()}


def to_build_config(spec: InputSpec) -> dict[str, Any]:
    """`python -m export` reads the inputs of a saved model from its build config."""
    return {"input_shape": {name: list(shape) for name, shape in spec.get_input_shapes().items()}}


class SpecModel(keras.Model):
    """A subclass stores its other constructor arguments in `options`, so that it can be saved and loaded."""

    spec_type: ClassVar[type[InputSpec]]

    def __init__(self, spec: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.spec = spec
        self.options: dict[str, Any] = {}

    @property
    def call_spec(self) -> InputSpec:
        """The spec of the inputs of `call`."""
        return cast(InputSpec, self.spec)

    @property
    def min_jets(self) -> int:
        """The minimum length to which the jets are padded."""
        return int(self.spec.max_jets)

    def build_weights(self) -> Self:
        """Call the model on one event of zeros, unless it is already built."""
        if not self.built:
            lengths = self.spec.object_limits | {"jets": self.min_jets}
            shapes = self.call_spec.get_input_shapes().items()
            dims = {name: [1, *(size or lengths.get(name, 1) for size in shape[1:])] for name, shape in shapes}
            self({name: ops.zeros(shape) for name, shape in dims.items()})
        return self

    def build(self, input_shape: Any) -> None:
        """Leave building to the first call. Keras would trace it, which JAX cannot do for a variable jet count."""

    def get_build_config(self) -> dict[str, Any]:
        return to_build_config(self.call_spec)

    def build_from_config(self, config: dict[str, Any]) -> None:
        """Do nothing: `from_config` has created every weight."""

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "spec": self.spec.model_dump_json(), **self.options}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        return cls(**config | {"spec": cls.spec_type.model_validate_json(config["spec"])}).build_weights()
