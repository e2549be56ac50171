"""The manual's quick commands run, its other commands parse, and its links resolve."""

import argparse
import importlib
import json
import os
import re
import shlex
import sys
from pathlib import Path

import awkward as ak
import keras
import numpy as np
import pytest
import uproot

from reco.io.schema.variables import Variables
from reco.physics.topology import load_topology
from tests.support.helpers import HH, ROOT, TTBAR, load_table, read_metrics, run_command
from tests.support.nanoaod import write_nanoaod

pytestmark = pytest.mark.integration

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def get_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def test_tutorial_runs(tmp_path, consumer):
    page = ROOT / "docs/tutorial.md"
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/main.cc").write_text(get_code_blocks(page, "cpp")[0])
    environment = {
        "ORT": str(consumer("onnxruntime-1.24.2")),
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    stdout = run_command(
        "bash", "-ec", "".join(get_code_blocks(page, "sh")), cwd=tmp_path, env=os.environ | environment
    )
    assert re.search(r"The heavier W has jets [1-4] and [1-4], of mass \d\d", stdout)


def parse_commands(page):
    lines = [line for block in get_code_blocks(page, "sh") for line in block.replace("\\\n", "").splitlines()]
    return [shlex.split(line, comments=True)[2:] for line in lines if line.startswith("python -m ")]


def run_main(module, *arguments):
    return importlib.import_module("export.__main__" if module == "export" else module).main(arguments)


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """A user's working directory, which contains the example."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "runs").mkdir()
    return tmp_path


def test_readme_commands_without_training_run(working_directory, hh_run):
    (working_directory / "runs/reco").symlink_to(hh_run)
    (working_directory / "ntuple.root").symlink_to(HH)
    keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)]).save("my_model.keras")
    for module, *arguments in parse_commands(ROOT / "README.md"):
        if module in ("training.prepare", "training.explain", "export") or arguments[-2:] == ["-f", "0"]:
            assert run_main(module, *arguments) == 0
    for path in ("events.predictions.csv", "events.csv", "runs/explain/report.html", "runs/mine/cpp/model.h"):
        assert (working_directory / path).is_file()


def test_analysis_page_options_and_variations(working_directory):
    write_nanoaod(working_directory / "generated.root")
    with uproot.open(working_directory / "generated.root") as file:
        events = file["Events"].arrays()
    events["Jet_btagDeepFlavB"] = events.Jet_btag
    events["Muon_tightId"] = events.Muon_pt > 0
    events["genWeight"] = 2.0
    for field in ("pt", "mass"):
        events[f"Jet_{field}_jesDown"] = events[f"Jet_{field}"] * 0.9
    ak.to_parquet(events, working_directory / "nano.parquet", extensionarray=False)
    for name, text in zip(
        ("options.yaml", "jes.yaml"), get_code_blocks(ROOT / "docs/analysis.md", "yaml"), strict=True
    ):
        (working_directory / name).write_text(text)
    arguments = ("training.reco", "-i", "nano.parquet", "--config", "options.yaml")
    assert run_main(*arguments, "--network", "chi2") == 0
    assert read_metrics(working_directory / "runs/reco")["complete_events"] > 10
    assert run_main(*arguments, "-f", "0", "--variations", "jes.yaml") == 0
    friend = load_table(working_directory / "friends/nano.root")
    assert friend["t1_mass_jesDown"].mean() < friend["t1_mass"].mean() < friend["t1_mass_jesUp"].mean()


def test_graph_page_python_example_runs(working_directory):
    assert run_main("training.reco", "-i", str(TTBAR), "-o", "runs/ttbar", "--network", "chi2") == 0
    namespace = {"jets": np.ones((2, 7, 5), "float32")}
    exec(get_code_blocks(ROOT / "docs/graphs.md", "python")[0], namespace)
    assert namespace["model"].interface.inputs[0].columns[:4] == ("pt", "eta", "phi", "mass")


def test_example_topology_and_variables_load(working_directory):
    (working_directory / "custom.yaml").write_text(get_code_blocks(ROOT / "docs/topologies.md", "yaml")[0])
    assert load_topology(working_directory / "custom.yaml").products == ["t_b", "t_q1", "t_q2", "z_b1", "z_b2"]
    listed, mapped = (Variables.load(json.loads(text)) for text in get_code_blocks(ROOT / "docs/inputs.md", "json"))
    assert (listed.use[1], mapped.event) == ("Jet_qgl", "evtNo")


class ParsedError(Exception):
    pass


def test_every_documented_command_parses(monkeypatch):
    def parse_and_stop(parser, argv, parse=argparse.ArgumentParser.parse_args):
        raise ParsedError(parse(parser, argv))

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
    commands = [command for page in PAGES for command in parse_commands(page)]
    assert len(commands) > 20
    for command in commands:
        with pytest.raises(ParsedError):
            run_main(*command)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
