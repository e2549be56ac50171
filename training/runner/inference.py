"""Runs an exported graph over events."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from export.graph.interface import Interface
from export.graph.runtime import OnnxModel
from jetwright.arrays import ArrayDict, take_rows
from reco.events.container import Events
from training.data.folds import build_fold_input
from training.parallel.executor import get_thread_count
from training.runner.protocols import Predictor
from training.runner.ranking import sort_inputs_by_pt

MAX_PENDING_BATCHES = 64


def build_explanation_inputs(interface: Interface, events: Events) -> ArrayDict:
    return sort_inputs_by_pt(events) | build_fold_input(interface, events)


def predict_events(predictor: Predictor, model: OnnxModel, events: Events, fold: int | None = None) -> ArrayDict:
    """Return the graph's outputs in the order of `events`. In a graph with folds, `fold` overrides each event's."""
    fold_input = build_fold_input(model.interface, events)
    if fold_input and fold is not None:
        fold_input["fold"][:] = fold
    outputs = model.allocate_outputs(len(events))

    def predict_batch(job: tuple[np.ndarray, ArrayDict]) -> None:
        rows, batch = job
        for name, values in model(batch | take_rows(fold_input, rows)).items():
            outputs[name][rows] = values

    # A batch from one fold runs only one of the graph's models.
    folds = fold_input.get("fold")
    groups = (
        [np.arange(len(events))] if folds is None else [np.flatnonzero(folds == index) for index in np.unique(folds)]
    )
    with ThreadPoolExecutor(get_thread_count()) as pool:
        for group in groups:
            batches = predictor.iter_batches(events[group] if fold_input else events)
            list(
                pool.map(
                    predict_batch, ((group[rows], batch) for rows, batch in batches), buffersize=MAX_PENDING_BATCHES
                )
            )
    return outputs
