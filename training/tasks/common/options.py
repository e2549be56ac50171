"""The options of an object selection."""

import shlex
from typing import Annotated, Any

import pydantic

from reco.io.schema.selection_resolver import EXAMPLE_CUT
from training.options.groups import Finite, Names, Options, declare_option, wrap_in_list

OVERLAP_RADIUS = 0.4
SELECTION_OPTIONS = ("select", "overlap", "btag_threshold")
Radius = Annotated[float, pydantic.Field(gt=0, le=10)]


def build_pair_validator(default: float | None) -> pydantic.BeforeValidator:
    """Return a validator that converts words such as NAME=NUMBER to a dict."""

    def parse_pairs(value: Any) -> Any:
        if not isinstance(words := wrap_in_list(value), list):
            return value
        pairs = (str(word).rpartition("=") for word in words)
        return {name or number: number if name else default for name, _, number in pairs}

    return pydantic.BeforeValidator(parse_pairs)


Overlaps = Annotated[dict[str, Radius], build_pair_validator(OVERLAP_RADIUS), pydantic.Field(max_length=8)]


class ObjectSelectionOptions(Options, frozen=True):
    topic = "object selection"
    select: Annotated[Names, pydantic.Field(max_length=20)] | None = declare_option(
        None, f"one cut for each collection, such as {EXAMPLE_CUT}", "CUT"
    )
    overlap: Overlaps | None = declare_option(
        None, f"remove jets near these objects, such as muons (default ΔR: {OVERLAP_RADIUS})", "OBJECTS[=ΔR]"
    )
    btag_threshold: Finite | None = declare_option(None, "binarise the b tag: 1 from this value up, 0 below", "VALUE")

    def format_selection(self) -> str:
        """Return the selection as command-line arguments, or `none`."""
        arguments = ["--select", *self.select] if self.select else []
        if self.overlap:
            arguments += ["--overlap", *(f"{name}={radius}" for name, radius in self.overlap.items())]
        if self.btag_threshold is not None:
            arguments += ["--btag-threshold", str(self.btag_threshold)]
        return shlex.join(arguments) or "none"
