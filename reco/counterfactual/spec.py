"""The spec of a counterfactual generator."""

from reco.spec import InputSpec


class GeneratorSpec(InputSpec, frozen=True):
    classes: list[str]
    style: int = 4  # the length of the style vector

    def get_input_shapes(self) -> dict[str, tuple[int | None, ...]]:
        return {"image": (None, *self.image), "reference": (None, *self.image), "target": (None,)}
