"""The options of `training.prepare`."""

from typing import Annotated

import pydantic

from training.options.groups import Count, Names, ParallelOptions, declare_option
from training.options.parser import CommandArguments
from training.tasks.assignment.options import SelectionOptions
from training.workflows.preparation.outputs import MAX_PART_COUNT


class PrepareArguments(CommandArguments, frozen=True):
    output: str | None = declare_option(None, ".csv, .parquet, .root or .h5", "FILE", "-o", "--output")


class PrepareOptions(SelectionOptions, ParallelOptions, frozen=True):
    topic = "output"
    subject = "prepare"
    cut: Names | None = declare_option(
        None,
        "retain the events that pass every cut, such as 'njets >= 5 and Photon_pt[0] > 40'",
        nargs=None,
        action="append",
    )
    split: Annotated[Count, pydantic.Field(le=MAX_PART_COUNT)] | None = declare_option(
        None, "write N files of nearly equal size", "N"
    )
    max_events: Count | None = declare_option(None, "retain only the first N selected events", "N")
    permutations: bool = declare_option(False, "write one row for each assignment, in HHRecoNN's format")
    max_jets: int | None = declare_option(None, "with --permutations, use the N hardest jets", "N")
