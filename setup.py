"""Stops a build under an unsupported Python with the reason, which `requires-python` cannot carry."""

import sys

from setuptools import setup

if sys.version_info[:2] != (3, 14):
    sys.exit(
        f"Jetwright requires Python 3.14, and this is Python {sys.version_info[0]}.{sys.version_info[1]}. "
        "TensorFlow has no build for Python 3.15 or later. Create an environment with `uv venv --python 3.14`, "
        "or run `make install` in a clone."
    )

setup()
