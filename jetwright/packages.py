"""Imports of Jetwright's top-level packages, whose generic names can be shadowed by a user's modules."""

import importlib.util
import sys
from pathlib import Path

INSTALLATION_DIRECTORY = Path(__file__).parents[1]


def import_package(name: str) -> None:
    """Import Jetwright's package `name`, even if a module such as `reco.py` precedes it on `sys.path`.

    Raises:
        ImportError: If another module of that name has already been imported.
    """
    init_path = INSTALLATION_DIRECTORY / name / "__init__.py"
    if (module := sys.modules.get(name)) is not None:
        module_path = getattr(module, "__file__", None)
        if module_path is None or Path(module_path).resolve() != init_path.resolve():
            raise ImportError(f"{module_path or name}: has the name of Jetwright's package {name}. Rename it.")
        return
    spec = importlib.util.spec_from_file_location(name, init_path)
    assert spec and spec.loader
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
