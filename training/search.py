"""Scan a mass spectrum with anomaly scores, and compute significances and upper limits."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from jetwright.errors import InputError as InputError
from training.options.config import Command
from training.options.groups import Options, PathLike, declare_option
from training.parallel.executor import use_workers
from training.workflows.resonance_search.plan import SearchOptions
from training.workflows.resonance_search.run import run_search

EXAMPLES = (
    "-i dijets.h5 -o runs/search",
    "-i dijets.h5 --range 2700 4500 --efficiencies 0.01 0.001",
    "-i dijets.h5 --window 3300 3700 --blind",
    "-i dijets.h5 --signal w3500.h5 w4000.h5",
)


class _StepArgument(Options, frozen=True):
    topic = "command"
    fit: Literal[1] = declare_option(1, "has no effect: a search always trains", None, "-f", "--fit")


def search(inputs: Any, output: PathLike = "runs/search", **options: Any) -> dict[str, Any]:
    """Run a search, write metrics.json, report.html and histograms.root to `output`, and return the metrics.

    Args:
        inputs: A path, a list of paths, or named columns.
        output: The run directory. An existing run there is renamed.
        **options: The command's long options, with underscores; see docs/search.md.

    Raises:
        InputError: Before any training, if the input or an option is invalid.
    """
    search_options = SearchOptions.parse(**options)
    with use_workers(search_options):
        return run_search(inputs, Path(output), search_options)


def main(argv: Sequence[str] | None = None) -> int:
    command = Command("search", __doc__, EXAMPLES)
    return command.run(argv, lambda fit=1, **options: search(**options), _StepArgument, SearchOptions)


if __name__ == "__main__":
    sys.exit(main())
