"""Option groups that several commands share. A command's options are a class that inherits from its groups."""

import os
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import pydantic

from export.options import DEFAULT_OPSET, OPSETS
from jetwright.errors import InputError, format_validation_error
from reco.io.schema.variables import Variables
from reco.physics.kinematics import PER_GEV

MAX_FOLDS = 10
MAX_WORKERS = 256

type PathLike = str | os.PathLike[str]


def declare_option(
    default: Any, description: str, metavar: str | tuple[str, ...] | None = None, *flags: str, **arguments: Any
) -> Any:
    """Return a pydantic field that is also a command-line option.

    `flags` replace the default `--field-name`. `arguments` override those derived from the field's type.
    """
    arguments |= {"flags": flags} | ({"metavar": metavar} if metavar else {})
    return pydantic.Field(default, description=description, json_schema_extra=arguments)


def wrap_in_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


def _parse_unit(text: str) -> str:
    spellings = {unit.lower(): unit for unit in PER_GEV}
    if text.lower() not in spellings:
        raise ValueError(f"expected {' or '.join(PER_GEV)}")
    return spellings[text.lower()]


Finite = Annotated[float, pydantic.Field(allow_inf_nan=False)]
Count = Annotated[int, pydantic.Field(ge=1)]
Names = Annotated[list[str], pydantic.BeforeValidator(wrap_in_list)]
Widths = Annotated[
    list[Annotated[Count, pydantic.Field(le=4096)]],
    pydantic.Field(min_length=1, max_length=16),
    pydantic.BeforeValidator(wrap_in_list),
]


class Options(pydantic.BaseModel, extra="forbid", frozen=True, defer_build=True):
    topic: ClassVar[str] = "model"  # the heading in --help of the fields that a class adds
    subject: ClassVar[str] = "this command"  # what a shared option that the class lacks "does not apply to"

    @classmethod
    def parse(cls, **values: Any) -> Self:
        for name in [name for name in SHARED_OPTIONS if name in values and name not in cls.model_fields]:
            _reject_option(cls.subject, name, values.pop(name))
        try:
            return cls(**values)
        except pydantic.ValidationError as error:
            raise InputError(f"Invalid option {format_validation_error(error)}.") from None

    def reject(self, subject: str, *options: str | type[Options]) -> None:
        """Raise `InputError` if one of `options` is set. A group stands for those of its fields that this class has."""
        for option in options:
            for name in [option] if isinstance(option, str) else option.model_fields.keys() & vars(self).keys():
                _reject_option(subject, name, getattr(self, name))

    def get_group[Group: Options](self, group: type[Group]) -> Group:
        """Return the values of `group`'s fields, with defaults for those that this class lacks."""
        return group.model_construct(**{name: value for name, value in self if name in group.model_fields})

    def to_manifest(self) -> dict[str, Any]:
        """Return the `options` entry of run.json, which has a key for every shared option but the scheduler."""
        values = dict.fromkeys(SHARED_OPTIONS) | self.model_dump(mode="json", exclude={"reference"})
        return {name: value for name, value in values.items() if name != "scheduler"}


def _reject_option(subject: str, name: str, value: Any) -> None:
    if value is not None and value is not False:
        raise InputError(f"--{name.replace('_', '-')} does not apply to {subject}. Remove it.")


class WeightOptions(Options, frozen=True):
    topic = "input"
    weight: str | None = declare_option(
        None, "the event weight, NAME[k], or none (default: weight, or a generator weight such as genWeight)", "COLUMN"
    )


class LabelOptions(Options, frozen=True):
    topic = "input"
    label: str | None = declare_option(None, "each row's class, or none (default: a column called label)", "COLUMN")


class SpectatorOptions(Options, frozen=True):
    topic = "input"
    spectators: Names | None = declare_option(None, "columns to copy to the output unchanged", "COLUMN")


class ObjectOptions(Options, frozen=True):
    """For events that have jets."""

    topic = "input"
    units: Annotated[str, pydantic.AfterValidator(_parse_unit)] | None = declare_option(
        None, "the unit of the input's pt, mass and energy", "{GeV,MeV}"
    )
    scalars: Names | None = declare_option(None, "per-event columns to use as additional inputs", "COLUMN")


class ReadOptions(Options, frozen=True):
    topic = "input"
    variables: Path | list[str] | dict[str, Any] | None = declare_option(
        None, "JSON: the variables to use, or a map to the file's column names", "FILE", "-j", "--variables"
    )

    def load_variables(self) -> Variables:
        """Return the content of `-j`, merged with the options that name columns."""
        variables = Variables.load(self.variables)
        roles = {"weight": self.get_group(WeightOptions).weight, "label": self.get_group(LabelOptions).label}
        for role, column in roles.items():
            if column is not None:
                setattr(variables, role, None if column.lower() == "none" else column)
        if (scalars := self.get_group(ObjectOptions).scalars) is not None:
            variables.scalars = {name: name for name in scalars} | variables.scalars
        if (spectators := self.get_group(SpectatorOptions).spectators) is not None:
            variables.spectators = spectators
        return variables


class MismatchOptions(Options, frozen=True):
    topic = "input"
    allow_mismatch: bool = declare_option(False, "continue if a field is encoded differently from the training data")


class ParallelOptions(Options, frozen=True):
    topic = "parallelism and interruptions"
    workers: Annotated[Count, pydantic.Field(le=MAX_WORKERS)] | None = declare_option(
        None, "distribute files, folds or windows over N local processes", "N"
    )
    scheduler: str | None = declare_option(None, "distribute them over the workers of a Dask cluster", "ADDRESS")


class DeviceOptions(Options, frozen=True):
    topic = "parallelism and interruptions"
    resume: bool | None = declare_option(None, "continue from the checkpoint of an interrupted fit, if there is one")
    devices: Count | None = declare_option(None, "shard each batch over N GPUs (default: 1)", "N")
    mixed_precision: bool | None = declare_option(None, "train dense and convolutional layers in bfloat16")


class SeedOptions(Options, frozen=True):
    topic = "training"
    seed: Annotated[int, pydantic.Field(ge=0, lt=2**31)] = declare_option(0, "the random seed", "N")


class TrainingOptions(SeedOptions, frozen=True):
    epochs: Count | None = declare_option(None, "the number of epochs (default: depends on the sample size)", "N")
    batch_size: Annotated[Count, pydantic.Field(le=65536)] | None = declare_option(
        None, "the batch size (default: depends on the sample size)", "N"
    )


class FoldOptions(Options, frozen=True):
    topic = "training"
    folds: Annotated[int, pydantic.Field(ge=2, le=MAX_FOLDS)] | None = declare_option(
        None, "cross-validate: K models in one graph, selected by event number modulo K", "K"
    )


class NetworkOptions(Options, frozen=True):
    """A command redeclares `network` to list its architectures."""

    network: str | None = declare_option(None, "the architecture", "NAME")
    layers: Widths | None = declare_option(None, "the widths of the dense layers", "WIDTH")

    @property
    def network_sizes(self) -> dict[str, Any]:
        """The options that are passed to the network's constructor."""
        return self.model_dump(include={"layers", "combinations"}, exclude_none=True)


class JetNetworkOptions(NetworkOptions, frozen=True):
    max_jets: int | None = declare_option(None, "use the N hardest jets (default: enough for 99.9% of events)", "N")
    combinations: Annotated[Count, pydantic.Field(le=1000)] | None = declare_option(
        None, "the number of four-vectors that CoLa appends", "N"
    )


class ExportOptions(Options, frozen=True):
    topic = "export"
    opset: Annotated[int, pydantic.Field(ge=OPSETS[0], le=OPSETS[-1])] = declare_option(
        DEFAULT_OPSET, f"the ONNX opset, {OPSETS[0]} to {OPSETS[-1]}", "N"
    )
    frozen_graph: bool = declare_option(False, "also write frozen_graph.pb, for TensorFlow's C++ interface")


class FitOptions(
    ExportOptions, DeviceOptions, TrainingOptions, MismatchOptions, SpectatorOptions, ReadOptions, frozen=True
):
    """The options of every `-f 1`."""


class ApplyOptions(MismatchOptions, SpectatorOptions, ReadOptions, frozen=True):
    """The options of every `-f 0`."""

    collect: bool = True  # Python only: return the predictions, which keeps all of them in memory


SHARED_OPTIONS = [
    name
    for group in (FitOptions, WeightOptions, ObjectOptions, ParallelOptions, FoldOptions, JetNetworkOptions)
    for name in group.model_fields
]
