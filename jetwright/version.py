"""The `--version` option of every command."""

import argparse

from jetwright import __version__


def add_version_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--version", action="version", version=f"jetwright {__version__}")
