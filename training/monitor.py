"""Detect and identify faults in spectrograms or detector maps: fit and export a monitor (-f 1), or apply one (-f 0)."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jetwright.errors import InputError as InputError
from training.data.sources import open_class_sources
from training.options.config import Command
from training.options.groups import PathLike
from training.runner.apply import run_apply
from training.runner.fit import run_fit
from training.runner.run_directory import Run
from training.tasks.monitoring.options import MonitorApplyOptions, MonitorOptions
from training.tasks.monitoring.predictor import MonitorPredictor
from training.tasks.monitoring.schema import open_monitor_dataset
from training.tasks.monitoring.trainer import MonitorTrainer

EXAMPLES = (
    "-i spectrograms.h5 -o runs/monitor",
    "-i 'normal.root:*/occupancy' --false-alarms 0.01",
    "-i spectrograms.h5 --leave-out all",
    "-i new.h5 -f 0 -o runs/monitor --predictions verdicts.csv",
)


def fit(inputs: Any, output: PathLike = "runs/monitor", **options: Any) -> dict[str, Any]:
    """Train, evaluate, rank, export, check and report, as `-f 1` does. Return the content of metrics.json.

    Args:
        inputs: A path, a list of paths, an array of images, named columns, or a dict from each class to its inputs.
        output: The run directory. An existing run there is renamed.
        **options: The command's long options, with underscores; see docs/monitor.md.

    Raises:
        InputError: Before any training, if the input or an option is invalid.
    """
    fit_options = MonitorOptions.parse(**options)
    variables = fit_options.load_variables()
    dataset = open_monitor_dataset(open_class_sources(inputs), variables)
    return run_fit(MonitorTrainer.from_dataset(dataset, fit_options), variables, Path(output))


def apply(
    inputs: Any, output: PathLike = "runs/monitor", *, predictions: PathLike | bool = False, **options: Any
) -> dict[str, np.ndarray]:
    """Apply the run in `output`, as `-f 0` does. Return the prediction columns, with one row for each sample.

    Args:
        inputs: As for `fit`; labels are optional.
        output: The run directory, which is not modified.
        predictions: The path of a file to write, or True for the default path. If the input has labels, metrics and
            a report are written to the same directory.
        **options: `variables`, `label`, `spectators` and `collect`.
    """
    apply_options = MonitorApplyOptions.parse(**options)
    sources = open_class_sources(inputs)
    run = Run.open(Path(output), MonitorTrainer.command)
    predictor = MonitorPredictor(run.model.interface)
    return run_apply(run, predictor, predictor.open_dataset(run, sources, apply_options), predictions, apply_options)


def main(argv: Sequence[str] | None = None) -> int:
    return Command("monitor", __doc__, EXAMPLES).run_fit_or_apply(argv, fit, MonitorOptions, apply, MonitorApplyOptions)


if __name__ == "__main__":
    sys.exit(main())
