"""A serving model that routes each event to the member model of its fold."""

import functools
from typing import Any, Self

import keras
from keras import ops

from jetwright.arrays import Array
from reco.layers.spec_model import Inputs


@keras.saving.register_keras_serializable(package="jetwright")
class Folds(keras.Model):
    """Accepts the members' inputs and `fold` [events], and returns the outputs of member `fold` for each event.

    `shapes` has each output's shape after the batch axis. A member runs only if the batch has an event in its fold.
    """

    def __init__(self, members: list[keras.Model], shapes: dict[str, list[int]], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.members = members
        self._shapes = tuple((name, tuple(shape)) for name, shape in shapes.items())
        self.built = True

    def call(self, inputs: Inputs) -> Inputs:
        member_inputs = {name: value for name, value in inputs.items() if name != "fold"}
        fold = ops.mod(ops.cast(inputs["fold"], "int32"), len(self.members))
        outputs = [ops.zeros((ops.shape(fold)[0], *shape)) for _, shape in self._shapes]
        for index, member in enumerate(self.members):
            in_fold = ops.equal(fold, index)
            update = functools.partial(self._update_outputs, member, member_inputs, in_fold, outputs)
            outputs = ops.cond(ops.any(in_fold), update, functools.partial(list, outputs))
        return {name: value for (name, _), value in zip(self._shapes, outputs, strict=True)}

    def _update_outputs(self, member: keras.Model, inputs: Inputs, in_fold: Array, outputs: list[Array]) -> list[Array]:
        member_outputs = member(inputs)
        return [
            ops.where(ops.reshape(in_fold, (-1, *[1] * len(shape))), member_outputs[name], output)
            for (name, shape), output in zip(self._shapes, outputs, strict=True)
        ]

    def get_build_config(self) -> dict[str, Any]:
        return {"input_shape": self.members[0].get_build_config()["input_shape"] | {"fold": [None]}}

    def build_from_config(self, config: dict[str, Any]) -> None:
        """Do nothing: the members have created every weight."""

    def get_config(self) -> dict[str, Any]:
        members = [keras.saving.serialize_keras_object(member) for member in self.members]
        return {"name": self.name, "members": members, "shapes": [[name, list(shape)] for name, shape in self._shapes]}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        members = [keras.saving.deserialize_keras_object(member) for member in config["members"]]
        return cls(members, dict(config["shapes"]), name=config["name"])
