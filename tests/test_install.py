"""The package installs outside the checkout and runs the main job."""

import os
import shutil
import subprocess
import sys
import tomllib

import pytest

from jetwright import __version__
from tests.support.helpers import HH, ROOT, run_command, run_python
from training.__main__ import COMMANDS

pytestmark = pytest.mark.integration


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package_runs_the_main_job(tmp_path, source):
    if source == "git" and not shutil.which("git"):
        pytest.skip("needs git, which .ci/run installs")
    source_directory = tmp_path / "source"
    for name in ("jetwright", "reco", "training", "export"):
        shutil.copytree(ROOT / name, source_directory / name)
    for name in ("pyproject.toml", "setup.py", "setup.cfg", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source_directory)
    uv_options = ("--no-build-isolation", "--no-index", "--no-cache", "--python", sys.executable)
    if source == "wheel":
        run_python("-m", "uv", "build", "--wheel", *uv_options, source_directory)
        (package,) = (source_directory / "dist").glob("*.whl")
    else:
        run_command("git", "init", cwd=source_directory)
        run_command("git", "add", ".", cwd=source_directory)
        run_command(
            "git",
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.org",
            "commit",
            "-m",
            "test",
            cwd=source_directory,
        )
        package = f"git+{source_directory.as_uri()}"
    run_python("-m", "uv", "pip", "install", "--no-deps", *uv_options, "--target", tmp_path / "site", package)
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    assert run_python("-c", "import reco; print(reco.__file__)", **options).startswith(str(tmp_path / "site"))
    run_python("-m", "training.reco", "-i", HH, "-f", "1", "--network", "chi2", **options)
    run_python("-m", "training.reco", "-i", HH, "-f", "0", **options)
    assert len((tmp_path / "hh.predictions.csv").read_text().splitlines()) == 401


def test_a_build_under_python_3_15_fails_with_the_reason():
    program = "import runpy, setuptools, sys; sys.version_info = (3, 15, 0); runpy.run_path('setup.py')"
    result = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert "this is Python 3.15. TensorFlow has no build" in result.stderr


def test_lock_file_has_only_versions_and_each_upper_bound_has_a_reason():
    assert "://" not in (ROOT / "requirements.lock").read_text()
    text = (ROOT / "pyproject.toml").read_text()
    assert tomllib.loads(text)["project"]["requires-python"] == ">=3.14,<3.15"
    assert all("  # " in line for line in text.splitlines() if ",<" in line)


@pytest.mark.parametrize("module", ["training", *COMMANDS])
def test_version_works_when_user_modules_shadow_the_packages(tmp_path, module):
    for name in {"reco", "export"} - {module}:
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the module of the user was imported')\n")
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    assert run_python("-m", module, "--version", cwd=tmp_path, env=environment) == f"jetwright {__version__}\n"


def test_error_names_a_shadowing_module_that_is_already_imported(tmp_path):
    (tmp_path / "reco.py").write_text("")
    program = "import reco\ntry:\n    import training\nexcept ImportError as error:\n    print(error)"
    output = run_python("-c", program, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(ROOT)})
    assert output.startswith(f"{tmp_path / 'reco.py'}: has the name of Jetwright's package reco")
