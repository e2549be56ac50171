"""Learn an anomaly score without truth labels: fit and export a model (-f 1), or apply one (-f 0)."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jetwright.errors import InputError as InputError
from training.data.sources import open_class_sources
from training.options.config import Command
from training.options.groups import PathLike
from training.parallel.executor import use_workers
from training.runner.apply import run_apply
from training.runner.fit import run_fit
from training.runner.run_directory import Run
from training.tasks.anomaly.options import AnomalyApplyOptions, AnomalyOptions
from training.tasks.anomaly.predictor import AnomalyPredictor
from training.tasks.anomaly.trainer import AnomalyTrainer

EXAMPLES = (
    "-i dijets.h5 --window 3300 3700 -o runs/anomaly",
    "-i data.root --reference simulation.root --network trees",
    "-i images.h5 --method autoencoder",
    "-i new.h5 -f 0 -o runs/anomaly --predictions scores.root",
)


def fit(inputs: Any, output: PathLike = "runs/anomaly", *, reference: Any = None, **options: Any) -> dict[str, Any]:
    """Train, evaluate, rank, export, check and report, as `-f 1` does. Return the content of metrics.json.

    Args:
        inputs: A path, a list of paths, named columns, or an array of images; or `{"signal": …, "background": …}`.
        output: The run directory. An existing run there is renamed.
        reference: A background sample that replaces the side bands.
        **options: The command's long options, with underscores; see docs/anomaly.md.

    Raises:
        InputError: Before any training, if the input or an option is invalid.
    """
    fit_options = AnomalyOptions.parse(reference=reference, **options)
    variables = fit_options.load_variables()
    with use_workers(fit_options):
        trainer = AnomalyTrainer.from_sources(open_class_sources(inputs), fit_options, variables)
        return run_fit(trainer, variables, Path(output))


def apply(
    inputs: Any, output: PathLike = "runs/anomaly", *, predictions: PathLike | bool = False, **options: Any
) -> dict[str, np.ndarray]:
    """Apply the run in `output`, as `-f 0` does. Return the prediction columns, with one row for each event.

    Args:
        inputs: As for `fit`.
        output: The run directory, which is not modified.
        predictions: The path of a file to write, or True for the default path. If the input has labels, metrics and
            a report are written to the same directory.
        **options: `variables`, `weight`, `label`, `spectators`, and those of docs/scaling.md.
    """
    apply_options = AnomalyApplyOptions.parse(**options)
    with use_workers(apply_options):
        sources = open_class_sources(inputs)
        run = Run.open(Path(output), AnomalyTrainer.command)
        predictor = AnomalyPredictor(run.model.interface)
        dataset = predictor.open_dataset(run, sources, apply_options)
        return run_apply(run, predictor, dataset, predictions, apply_options)


def main(argv: Sequence[str] | None = None) -> int:
    return Command("anomaly", __doc__, EXAMPLES).run_fit_or_apply(argv, fit, AnomalyOptions, apply, AnomalyApplyOptions)


if __name__ == "__main__":
    sys.exit(main())
