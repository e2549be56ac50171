"""The command-line parser, built from option groups."""

import argparse
import textwrap
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Union, cast, get_args, get_origin

from pydantic.fields import FieldInfo

from jetwright.version import add_version_option
from training.options.groups import Options, declare_option

TOPIC_ORDER = ("command", "input", "object selection", "model", "training")  # other topics follow


class CommandArguments(Options, frozen=True):
    """The arguments that the Python functions take as parameters, and `--config`."""

    topic = "command"
    inputs: list[str] | None = declare_option(
        None,
        "files, directories or globs; file.root:tree and file.h5:key select an object in a file",
        "FILE",
        "-i",
        "--input",
        "--input_dataframe",
    )
    output: str | None = declare_option(
        None, "the run directory (default: runs/COMMAND)", "DIR", "-o", "--output", "--outputs"
    )
    config: str | None = declare_option(
        None, "YAML: options by their long names; the command line overrides it", "FILE"
    )


class StepArguments(CommandArguments, frozen=True):
    fit: Literal[0, 1] = declare_option(
        1,
        "1: train, evaluate, rank, export, check and report; 0: apply the run in -o",
        None,
        "-f",
        "--fit",
        "--fit_model",
    )
    predictions: str | None = declare_option(
        None,
        "the output of -f 0: .csv, .root, .h5 or .parquet (default: INPUT.predictions.csv). With {name} in the path, "
        "each input gets a separate file",
        "FILE",
    )


def collect_fields(groups: Sequence[type[Options]]) -> dict[str, tuple[str, FieldInfo]]:
    """Return the topic and the field of each command-line option. A later group overrides an earlier one."""
    fields = {}
    for group in groups:
        bases = [base for base in reversed(group.__mro__) if issubclass(base, Options)]
        for name, field in group.model_fields.items():
            if field.description:
                fields[name] = next(base.topic for base in bases if name in base.model_fields), field
    return fields


def get_flags(name: str, field: FieldInfo) -> Sequence[str]:
    return cast(dict[str, Any], field.json_schema_extra)["flags"] or [f"--{name.replace('_', '-')}"]


def build_parser(
    command: str, description: str, examples: Sequence[str], *groups: type[Options]
) -> argparse.ArgumentParser:
    """`examples` are the arguments of typical calls. An option that is not passed is absent from the result."""
    program = f"python -m training.{command}"
    parser = argparse.ArgumentParser(
        program,
        usage="%(prog)s -i FILE [FILE ...] [options]",
        description=textwrap.fill(description),
        epilog="\n  ".join(["examples:", *(f"{program} {example}" for example in examples)]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
        argument_default=argparse.SUPPRESS,
    )
    add_version_option(parser)
    fields = collect_fields(groups)
    topics = dict.fromkeys([*TOPIC_ORDER, *(topic for topic, _ in fields.values())])
    sections = {topic: parser.add_argument_group(topic) for topic in topics}
    for name, (topic, field) in fields.items():
        text = str(field.description).replace("COMMAND", command).replace("%", "%%")
        if field.default is not None and field.default is not False:
            text += f" (default: {field.default})"
        arguments = _derive_arguments(field.annotation) | cast(dict[str, Any], field.json_schema_extra)
        arguments = {key: value for key, value in arguments.items() if key != "flags" and value is not None}
        sections[topic].add_argument(*get_flags(name, field), dest=name, help=text, **arguments)
    return parser


def _derive_arguments(annotation: Any) -> dict[str, Any]:
    """Return the keywords of `add_argument` for a field's type. The first member of a union decides."""
    origin = get_origin(annotation)
    parameters = get_args(annotation)
    if origin is Annotated or origin is Union:
        return _derive_arguments(parameters[0])
    if origin is Literal:
        return {"choices": parameters, "type": type(parameters[0])}
    if origin is list or origin is dict:
        element = _derive_arguments(parameters[0])
        return element | {"nargs": "+", "action": "store" if element else "extend"}  # repeated names accumulate
    if annotation is bool:
        return {"action": "store_true"}
    return {"type": annotation} if annotation in (int, float) else {}
