"""Assign jets to decay products: fit and export a model (-f 1), or apply one (-f 0)."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jetwright.arrays import ArrayDict
from jetwright.errors import InputError as InputError
from reco.assignment.registration import register_network as register_network
from reco.physics.topology import load_topology
from training.data.sources import ClassSources, open_class_sources
from training.options.config import Command
from training.options.groups import ObjectOptions, PathLike
from training.parallel.executor import use_workers
from training.runner.apply import run_apply
from training.runner.fit import run_fit
from training.runner.run_directory import Run
from training.tasks.assignment.options import RecoApplyOptions, RecoOptions
from training.tasks.assignment.predictor import AssignmentPredictor
from training.tasks.assignment.trainer import AssignmentTrainer
from training.tasks.classification.candidate_table import (
    SUBJECT,
    CandidatePredictor,
    CandidateTrainer,
    is_candidate_table,
)
from training.tasks.common.options import ObjectSelectionOptions

EXAMPLES = (
    "-i examples/events.csv -o runs/hh",
    "-i 'nano/*.root' -t ttbar --select 'Jet_pt > 30' --overlap muons --folds 5 -o runs/ttbar",
    "-i data.root -f 0 -o runs/ttbar --predictions friend.root",
)


def fit(inputs: Any, output: PathLike = "runs/reco", *, background: Any = None, **options: Any) -> dict[str, Any]:
    """Train, evaluate, rank, export, check and report, as `-f 1` does. Return the content of metrics.json.

    Args:
        inputs: A path, a list of paths, or named columns: a dict of arrays, a DataFrame or an awkward array.
        output: The run directory. An existing run is renamed to `RUN.1`.
        background: Inputs whose reconstructed masses the report shows.
        **options: The command's long options, with underscores; see docs/assignment.md.

    Raises:
        InputError: Before any training, if the input or an option is invalid.
    """
    parsed = RecoOptions.parse(background=background, **options)
    with use_workers(parsed):
        class_sources = open_class_sources(inputs)
        variables = parsed.load_variables()
        if is_candidate_table(class_sources[0][1], variables):
            _reject_event_options(class_sources, parsed, "max_jets", "physics", "scale_blind", "beam")
            sources = [source for _, source in class_sources]
            return run_fit(CandidateTrainer.from_sources(sources, variables, parsed), variables, Path(output))
        trainer, variables = AssignmentTrainer.from_sources(class_sources, variables, parsed)
        return run_fit(trainer, variables, Path(output))


def apply(
    inputs: Any,
    output: PathLike = "runs/reco",
    *,
    predictions: PathLike | bool = False,
    background: Any = None,
    **options: Any,
) -> ArrayDict:
    """Apply the run in `output`, as `-f 0` does. Return the prediction columns, with one row for each event.

    Args:
        inputs: As for `fit`.
        output: The run directory, which is not modified.
        predictions: A file to write, or True for the default name. If the input has truth, metrics and a report are
            written to the same directory.
        background: As for `fit`.
        **options: The options of `-f 0`, such as `variations`. `topology` must be the run's.
    """
    parsed = RecoApplyOptions.parse(background=background, **options)
    with use_workers(parsed):
        class_sources = open_class_sources(inputs)
        source = class_sources[0][1]
        run = Run.open(Path(output), AssignmentTrainer.command)
        if run.model.interface.details["task"] == CandidatePredictor.task_name:
            _reject_event_options(class_sources, parsed, "variations")
            table_predictor = CandidatePredictor(run.model.interface)
            dataset = table_predictor.open_dataset(run, class_sources, parsed)
            return run_apply(run, table_predictor, dataset, predictions, parsed)
        if is_candidate_table(source, parsed.load_variables()):
            raise source.build_error(f"is {SUBJECT}, but {output} was fitted on events. Pass events, or another run.")
        predictor = AssignmentPredictor(run.model.interface)
        topology = predictor.spec.topology
        if parsed.topology and not load_topology(parsed.topology).is_same_decay(topology):
            raise InputError(
                f"{output}: was fitted for {topology.name}, not {parsed.topology}. Remove -t, or pass another run."
            )
        dataset = predictor.open_dataset(run, class_sources, parsed)
        if background is not None:
            if not any(column_map.has_truth for column_map in dataset.column_maps):
                raise source.build_error(
                    "has no truth, so there is no report for --background. Pass events with truth."
                )
            predictor = predictor.add_background(run, parsed)
        return run_apply(run, predictor, dataset, predictions, parsed)


def _reject_event_options(class_sources: ClassSources, options: RecoOptions | RecoApplyOptions, *names: str) -> None:
    """Reject `names`, and the options of both steps that do not apply to a table of candidates."""
    options.reject(SUBJECT, "topology", ObjectOptions, ObjectSelectionOptions, "match_radius", "sample_weights")
    options.reject(SUBJECT, "label", "mass_point", "background", *names)
    if class_sources[0][0]:
        raise InputError(f"CLASS=FILE does not apply to {SUBJECT}. Remove CLASS=.")


def main(argv: Sequence[str] | None = None) -> int:
    return Command("reco", __doc__, EXAMPLES).run_fit_or_apply(argv, fit, RecoOptions, apply, RecoApplyOptions)


if __name__ == "__main__":
    sys.exit(main())
