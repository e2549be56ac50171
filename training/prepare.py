"""Convert ntuples to selected, truth-matched events that training.reco reads without further options."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jetwright.errors import InputError
from reco.io.formats.discovery import open_sources
from training.data.sources import run_jobs
from training.options.config import Command
from training.options.groups import PathLike
from training.parallel.executor import use_workers
from training.workflows.preparation.options import PrepareArguments, PrepareOptions
from training.workflows.preparation.run import run_preparation

EXAMPLES = (
    "-i ntuple.root -o events.parquet",
    "-i 'nano/*.root' -t ttbar --select 'Jet_pt > 30' --cut 'njets >= 6' -o events.root --split 4",
    "-i ntuple.root --permutations --max-jets 6 -o candidates.csv",
)


def prepare(inputs: Any, output: PathLike | None = None, **options: Any) -> list[Path]:
    """Select and match events, write them to `output` (.csv, .parquet, .root or .h5), and return the files written.

    Control plots of the matching are written to `NAME.matching.html` in the same directory.

    Args:
        inputs: A path, a list of paths, or named columns: a dict of arrays, a DataFrame or an awkward array.
        output: With `split`, `events.csv` becomes `events_0.csv`, `events_1.csv` and so on.
        **options: The command's long options, with underscores; see docs/prepare.md.
    """
    parsed = PrepareOptions.parse(**options)
    if output is None:
        raise InputError("No output. Pass a file to -o.")
    if not parsed.permutations:
        parsed.reject("prepare without --permutations, which retains all jets", "max_jets")
    with use_workers(parsed):
        return run_preparation(open_sources(inputs, run_jobs), Path(output), parsed)


def main(argv: Sequence[str] | None = None) -> int:
    return Command("prepare", __doc__, EXAMPLES).run(argv, prepare, PrepareArguments, PrepareOptions)


if __name__ == "__main__":
    sys.exit(main())
