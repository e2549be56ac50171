"""Classify events, table rows or images: fit and export a model (-f 1), or apply one (-f 0)."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jetwright.arrays import ArrayDict
from jetwright.errors import InputError as InputError
from reco.classification.networks import NETWORKS
from reco.registry import validate_network
from training.data.sources import open_class_sources
from training.options.config import Command
from training.options.groups import ObjectOptions, PathLike
from training.parallel.executor import use_workers
from training.runner.apply import run_apply
from training.runner.fit import run_fit
from training.runner.run_directory import Run
from training.tasks.classification.options import INPUT_TYPE_LABELS, ClassifyApplyOptions, ClassifyOptions
from training.tasks.classification.predictor import ClassificationPredictor
from training.tasks.classification.schema import detect_input_type, open_fit_dataset
from training.tasks.classification.trainer import ClassificationTrainer
from training.tasks.common.options import ObjectSelectionOptions
from training.tasks.common.table_selection import find_table_selection

EXAMPLES = (
    "-i signal=hh.root background=ttbar.root",
    "-i table.csv --label process --folds 2 -o runs/process",
    "-i data.root -f 0 --predictions scores.root",
)


def fit(inputs: Any, output: PathLike = "runs/classify", **options: Any) -> dict[str, Any]:
    """Fit, evaluate, rank, export, check and report, as `-f 1` does. Return the content of metrics.json.

    Args:
        inputs: A dict from each class to its inputs, or inputs that have a label column. An input is a path, a list
            of paths, named columns (a dict of arrays, a DataFrame or an awkward array), or an array of images.
        output: The run directory. An existing run at that path is renamed to RUN.1.
        **options: The command's long options, with underscores; see docs/classification.md.

    Raises:
        InputError: Before any training, if the input or an option is invalid.
    """
    parsed = ClassifyOptions.parse(**options)
    with use_workers(parsed):
        class_sources = open_class_sources(inputs)
        variables = parsed.load_variables()
        input_type = parsed.kind or detect_input_type(class_sources[0][1], variables)
        if input_type != "events":
            parsed.reject(INPUT_TYPE_LABELS[input_type], ObjectOptions, "max_jets", ObjectSelectionOptions)
        network = parsed.network or next(iter(NETWORKS[input_type]))
        validate_network(NETWORKS[input_type], network, parsed.network_sizes, f" for {INPUT_TYPE_LABELS[input_type]}")
        dataset, fields = open_fit_dataset(input_type, class_sources, variables, parsed)
        metadata = find_table_selection(dataset.column_maps) if input_type == "table" else {}
        trainer = ClassificationTrainer(
            dataset, parsed, network, fields, parsed.max_jets, parsed.class_weights, metadata
        )
        return run_fit(trainer, variables, Path(output))


def apply(
    inputs: Any, output: PathLike = "runs/classify", *, predictions: PathLike | bool = False, **options: Any
) -> ArrayDict:
    """Apply the run in `output`, as `-f 0` does. Return the prediction columns, with one row for each event.

    Args:
        inputs: As for `fit`; classes are optional.
        output: The run directory, which is not modified.
        predictions: The file to write, or True for the default name. If the input has classes, metrics and a report
            are written to the same directory.
        **options: `variables`, `units`, `weight`, `label`, `spectators`, and those of docs/scaling.md.
    """
    parsed = ClassifyApplyOptions.parse(**options)
    with use_workers(parsed):
        class_sources = open_class_sources(inputs)
        run = Run.open(Path(output), ClassificationTrainer.command)
        predictor = ClassificationPredictor(run.model.interface)
        if predictor.spec.input_type != "events":
            parsed.reject(INPUT_TYPE_LABELS[predictor.spec.input_type], ObjectOptions)
        return run_apply(run, predictor, predictor.open_dataset(run, class_sources, parsed), predictions, parsed)


def main(argv: Sequence[str] | None = None) -> int:
    command = Command("classify", f"{__doc__} Specify the classes as -i CLASS=FILE, or with --label.", EXAMPLES)
    return command.run_fit_or_apply(argv, fit, ClassifyOptions, apply, ClassifyApplyOptions)


if __name__ == "__main__":
    sys.exit(main())
