"""Checks on the input of a fit, and on new events for a finished run."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from jetwright.arrays import ArrayDict
from reco.events.container import Events
from reco.io.formats.source import Source
from reco.io.reading.dataset import Dataset
from reco.io.schema.column_map import ColumnMap
from training.data.distributions import MIN_ENCODING_COUNT, MismatchCheck, TrainingDistributions, summarise_inputs
from training.data.folds import FoldAssigner
from training.data.training_events import compute_signatures
from training.runner.run_directory import Run


class TrainingInputCheck:
    """Requires all files of a fit to encode the objects' masses and b tags identically, and adds signatures.

    Other fields may differ between classes, and a classifier is to learn from that.
    """

    def __init__(self, allow_mismatch: bool) -> None:
        self.allow_mismatch = allow_mismatch
        self.check: MismatchCheck | None = None
        self.reference_index = -1

    def __call__(self, events: Events, column_map: ColumnMap, source_index: int) -> Events:
        if self.check and source_index != self.reference_index:
            self.check.check_inputs(column_map, events.collections)
        elif not self.check and column_map.fields and events.count_jets().sum() >= MIN_ENCODING_COUNT:
            self.reference_index = source_index
            distributions = summarise_inputs(column_map, events.collections).distributions
            compared = {name: value for name, value in distributions.items() if name.endswith((".mass", ".btag"))}
            self.check = MismatchCheck(
                TrainingDistributions(distributions=compared), self.allow_mismatch, column_map.source.label
            )
        if "event" not in events.identifiers or "signature" in events.auxiliary:
            return events
        return dataclasses.replace(
            events, auxiliary=events.auxiliary | {"signature": compute_signatures(events.inputs)}
        )


def add_mismatch_check(dataset: Dataset, run: Run, allow_mismatch: bool) -> Dataset:
    """Require the events, and their variations, to be encoded like the run's training data."""
    check = MismatchCheck(TrainingDistributions.model_validate(run.manifest), allow_mismatch)

    def check_variation(column_map: ColumnMap, read_inputs: Callable[[], ArrayDict]) -> ArrayDict:
        check.check_inputs(column_map, inputs := read_inputs())
        return inputs

    def check_chunk(events: Events, column_map: ColumnMap, source_index: int) -> Events:
        check.check_inputs(column_map, events.inputs)
        variations = {
            name: functools.partial(check_variation, column_map, read) for name, read in events.variations.items()
        }
        return dataclasses.replace(events, variations=variations)

    return dataset.add_transform(check_chunk)


def find_training_events(source: Source, run: Run, events: Events) -> np.ndarray:
    """Return the mask of events that are scored by a model that was trained on them."""
    in_training = run.training_events.contains(events)
    if not (folds := FoldAssigner.from_interface(run.model.interface)):
        return in_training
    if in_training.any() and folds.lacks_numbers(events):
        raise source.build_error(
            f"contains events that {run.path} was trained on, but not the event numbers that select their fold. "
            'Add them, or name them with -j, as in {"event": "NAME"}.'
        )
    return np.zeros_like(in_training)
