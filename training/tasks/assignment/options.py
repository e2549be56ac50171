"""The options of the commands that read a decay's events."""

import argparse
from pathlib import Path
from typing import Annotated, Any

import pydantic

from jetwright.yaml_files import load_yaml
from reco.assignment.networks import DEFAULT_NETWORK, NETWORKS
from reco.physics.combinatorics import BEAM_WIDTH
from reco.physics.matching import MATCH_RADIUS
from reco.physics.topology import list_builtin_files
from training.options.groups import (
    ApplyOptions,
    Finite,
    FitOptions,
    FoldOptions,
    JetNetworkOptions,
    LabelOptions,
    ObjectOptions,
    ParallelOptions,
    ReadOptions,
    SpectatorOptions,
    WeightOptions,
    declare_option,
)
from training.tasks.common.options import ObjectSelectionOptions, Radius, build_pair_validator

MAX_BEAM_WIDTH = 4096


def _load_variations(value: Any) -> Any:
    if isinstance(value, str | Path) and not (value := load_yaml(path := Path(value))):
        raise ValueError(f"{path} names no variation. Add one, such as jesUp: {{Jet_pt: Jet_pt_jesUp}}")
    return value


Variations = Annotated[dict[str, dict[str, str]] | None, pydantic.BeforeValidator(_load_variations)]


class DecayOptions(ObjectOptions, WeightOptions, SpectatorOptions, ReadOptions, frozen=True):
    topic = "input"
    topology: Path | None = declare_option(
        None,
        f"{', '.join(list_builtin_files())}, or a Jetwright or SPANet YAML file (default: inferred from the truth)",
        "NAME",
        "-t",
        "--topology",
    )
    match_radius: Radius | None = declare_option(
        None, f"the maximum distance between a quark and its jet (default: {MATCH_RADIUS})", "ΔR"
    )
    sample_weights: Annotated[dict[str, Finite], build_pair_validator(None)] | None = declare_option(
        None, "multiply the event weights of the files that match a glob", "FILES=FACTOR"
    )


class SelectionOptions(ObjectSelectionOptions, DecayOptions, frozen=True):
    """The options that determine which events and objects are read."""


class ReportOptions(LabelOptions, DecayOptions, frozen=True):
    topic = "input"
    label: str | None = declare_option(
        None, "each event's class, for a classification head; or pass -i CLASS=FILE", "COLUMN"
    )
    mass_point: str | None = declare_option(
        None, "each event's generated mass, for the report (default: massPoint)", "COLUMN"
    )
    background: Annotated[Any, pydantic.Field(exclude=True)] = declare_option(
        None, "a sample whose reconstructed masses the report shows", "FILE", nargs="+", action="extend"
    )


class RecoApplyOptions(ParallelOptions, ReportOptions, ApplyOptions, frozen=True):
    topic = "input"
    subject = "-f 0"
    variations: Variations = declare_option(
        None, "with -f 0; YAML or JSON: the columns that each variation replaces", "FILE", nargs=None, action="store"
    )


class RecoOptions(
    JetNetworkOptions, FoldOptions, ParallelOptions, SelectionOptions, ReportOptions, FitOptions, frozen=True
):
    topic = "model"
    network: str | None = declare_option(None, f"{', '.join(NETWORKS)} (default: {DEFAULT_NETWORK})", "NAME")
    physics: bool | None = declare_option(
        None, "also output each particle's four-vector and probability, and the second-best assignment"
    )
    scale_blind: bool | None = declare_option(
        None,
        "divide all momenta by the event's HT (default: if the sample spans a range of masses)",
        action=argparse.BooleanOptionalAction,
    )
    beam: Annotated[int, pydantic.Field(ge=1, le=MAX_BEAM_WIDTH)] | None = declare_option(
        None, f"force a beam search of this width (default: {BEAM_WIDTH}, for large topologies only)", "WIDTH"
    )
