"""The options and the documented Python names of release 0.3.1 still exist."""

import argparse
import importlib
import inspect
import json
import pkgutil
from pathlib import Path

import pytest

OPTIONS = json.loads(Path(__file__).with_name("options.json").read_text())
FIT = "inputs output"
APPLY = "inputs output predictions"
# Each documented name, with its leading parameters.
NAMES = {
    "training.reco:fit": f"{FIT} background",
    "training.reco:apply": f"{APPLY} background",
    "training.anomaly:fit": f"{FIT} reference",
    "training.anomaly:apply": APPLY,
    "training.classify:fit": FIT,
    "training.classify:apply": APPLY,
    "training.monitor:fit": FIT,
    "training.monitor:apply": APPLY,
    "training.reco:main": "argv",
    "training.reco:register_network": "",
    "training.prepare:prepare": FIT,
    "training.search:search": FIT,
    "training.explain:explain": "model inputs output",
    "export:export_model": "model output sample inputs scaler modules opset frozen_graph",
    "export:OnnxModel": "graph threads",
    "export:Port": "name shape dtype columns units indices modulo hash_of",
    "reco.assignment.labeller:Labeller.logits": "self inputs training",
    "reco.assignment.network:Answer": "",
    **{
        f"reco.assignment.network:AssignmentNetwork.{name}": "self"
        for name in "adapt call labels event_losses log_probability training_cost calibrate".split()
    },
}


class ParserCapturedError(Exception):
    pass


@pytest.mark.parametrize("name", NAMES)
def test_a_documented_name_keeps_its_parameters(name):
    expected = NAMES[name].split()
    assert list(inspect.signature(pkgutil.resolve_name(name)).parameters)[: len(expected)] == expected


def test_the_documented_errors_are_value_errors():
    modules = ("reco", "classify", "anomaly", "monitor")
    for name in ("export:ExportError", *(f"training.{module}:InputError" for module in modules)):
        assert issubclass(pkgutil.resolve_name(name), ValueError)


@pytest.mark.parametrize("module", OPTIONS)
def test_every_option_keeps_its_spellings_and_values(module, monkeypatch):
    def capture_parser(parser, argv):
        raise ParserCapturedError(parser)

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", capture_parser)
    with pytest.raises(ParserCapturedError) as raised:
        importlib.import_module(module).main([])
    actions = {
        flag: action for action in raised.value.args[0]._actions for flag in action.option_strings or [action.dest]
    }
    for flags, expected in OPTIONS[module].items():
        for flag in flags.split():
            action = actions[flag]
            assert (action.dest, action.nargs) == (expected["name"], expected.get("nargs")), flag
            assert action.choices is None or set(expected.get("choices", [])) <= set(action.choices), flag
            assert "type" not in expected or action.type.__name__ == expected["type"], flag
            assert "repeatable" not in expected or isinstance(action, argparse._AppendAction), flag
