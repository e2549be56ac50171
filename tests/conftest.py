import os
import shutil

import pytest
from hypothesis import settings

from tests.support.helpers import EXAMPLE, ROOT, TTBAR, build_with_cmake, run_command
from training import reco

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def hh_run(tmp_path_factory):
    """A run of the default network, fitted through the command line."""
    run_directory = tmp_path_factory.mktemp("runs") / "hh"
    assert reco.main(["-i", str(EXAMPLE), "-f", "1", "-o", str(run_directory), "--epochs", "5", "--frozen-graph"]) == 0
    return run_directory


@pytest.fixture(scope="session")
def folded_run(tmp_path_factory):
    """Three folds by event number."""
    run_directory = tmp_path_factory.mktemp("runs") / "folded"
    reco.fit(EXAMPLE, run_directory, network="chi2", folds=3)
    return run_directory


@pytest.fixture(scope="session")
def ttbar_run(tmp_path_factory):
    """The default network in two folds, on events without event numbers."""
    run_directory = tmp_path_factory.mktemp("runs") / "ttbar"
    reco.fit(TTBAR, run_directory, folds=2, max_jets=8)
    return run_directory


@pytest.fixture(scope="session")
def consumer():
    """A function that returns the prefix of a program that `make consumers` installs."""

    def get_prefix(name):
        prefix = ROOT / ".conda" / name
        if not (prefix.is_dir() and shutil.which("cmake") and shutil.which("g++")):
            report = pytest.fail if os.environ.get("JETWRIGHT_NO_SKIPS") else pytest.skip
            report(f"needs {name} (run `make consumers`), cmake and g++")
        return prefix

    return get_prefix


@pytest.fixture
def replay(consumer, tmp_path):
    """A function that builds a run's `cpp/`, and asserts that its outputs equal Python's."""

    def check_replay(run_directory, runtime="onnxruntime-1.15.1"):
        build_with_cmake(run_directory / "cpp", tmp_path / "replay", consumer(runtime))
        stdout = run_command("ctest", "--verbose", cwd=tmp_path / "replay")
        assert int(stdout.split(" events agree")[0].split()[-1]) >= 20

    return check_replay


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the integration tests, and group the tests that share a run or a cached graph, so that it is built once."""
    for item in items:
        shares_runs = {"hh_run", "folded_run", "ttbar_run"} & set(item.fixturenames) or item.path.stem == "test_wrapper"
        item.add_marker(pytest.mark.xdist_group("runs" if shares_runs else item.path.stem))
        if shares_runs or "consumer" in item.fixturenames or item.path.parent.name == "commands":
            item.add_marker(pytest.mark.integration)
