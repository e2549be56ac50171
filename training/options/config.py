"""Runs a command: from its arguments and its `--config` file to a Python function, and on to an exit status."""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jetwright.command import run_command
from jetwright.errors import InputError, suggest_names
from jetwright.yaml_files import load_yaml
from training.options.groups import Options
from training.options.parser import CommandArguments, StepArguments, build_parser, collect_fields, get_flags

type Action = Callable[..., object]


@dataclass(frozen=True)
class Command:
    name: str  # in `python -m training.NAME`
    description: str
    examples: Sequence[str]  # the arguments of typical calls

    def run(self, argv: Sequence[str] | None, action: Action, *groups: type[Options]) -> int:
        """Call `action` with the options of `groups` that are set, and return the exit status."""
        groups = (CommandArguments, *groups)
        parser = build_parser(self.name, self.description, self.examples, *groups)
        arguments = vars(parser.parse_args(argv))
        return run_command(lambda: action(**_merge_config(parser, groups, arguments)))

    def run_fit_or_apply(
        self,
        argv: Sequence[str] | None,
        fit: Action,
        fit_group: type[Options],
        apply: Action,
        apply_group: type[Options],
    ) -> int:
        """One `--config` file serves both steps, so its options for the other step are ignored."""
        groups = (StepArguments, apply_group, fit_group)
        parser = build_parser(self.name, self.description, self.examples, *groups)
        arguments = vars(parser.parse_args(argv))

        def run_step() -> None:
            options = _merge_config(parser, groups, arguments)
            if (step := options.get("fit", 1)) not in (0, 1):
                raise InputError(f"{arguments['config']}: fit is {step!r}. Expected 1 to fit, or 0 to apply.")
            names = {
                "inputs",
                "output",
                *(fit_group.model_fields if step else ["predictions", *apply_group.model_fields]),
            }
            if misplaced := arguments.keys() - {"fit", "config", *names}:
                flag = f"--{min(misplaced).replace('_', '-')}"
                parser.error(
                    f"{flag} requires -f 0" if step else f"{flag} requires -f 1; -f 0 applies the run unchanged"
                )
            options = {name: value for name, value in options.items() if name in names}
            if step:
                fit(**options)
            else:
                apply(**{"predictions": True, "collect": False} | options)

        return run_command(run_step)


def _merge_config(
    parser: argparse.ArgumentParser, groups: Sequence[type[Options]], arguments: dict[str, Any]
) -> dict[str, Any]:
    options = (_load_config(Path(arguments["config"]), groups) if "config" in arguments else {}) | arguments
    if "inputs" not in options:
        parser.error("the following arguments are required: -i/--input")
    return {name: value for name, value in options.items() if name != "config"}


def _load_config(path: Path, groups: Sequence[type[Options]]) -> dict[str, Any]:
    def normalise_key(key: object) -> str:
        return str(key).lstrip("-").replace("-", "_")

    names = {
        normalise_key(spelling): name
        for name, (_, field) in collect_fields(groups).items()
        for spelling in [name, *get_flags(name, field)]
        if name != "config"
    }
    if not isinstance(content := load_yaml(path), dict):
        raise InputError(f"{path}: expected options and their values, such as 'network: hydra'.")
    options = {}
    for key, value in content.items():
        if (name := names.get(normalise_key(key))) is None:
            raise InputError(f"{path}: no such option as {key}. {suggest_names(str(key), set(names.values()))}")
        if name in options:
            raise InputError(f"{path}: {key} is specified twice, under two names. Remove one.")
        if name in ("output", "predictions") and not isinstance(value, str):
            raise InputError(f"{path}: {key} must be a path. Put it in quotes.")
        options[name] = value
    return options
