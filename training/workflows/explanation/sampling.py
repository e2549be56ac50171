"""A bounded random subsample of the input, independent of the order of files and rows."""

import dataclasses
from typing import NamedTuple

import numpy as np

from reco.events.container import Events
from reco.events.cropping import OutlierCropper
from reco.io.formats.source import MAX_OBJECTS
from training.data.streaming import hash_for_subsampling
from training.runner.input_checks import find_training_events
from training.workflows.explanation.adapters.base import ModelAdapter

MAX_POOL_VALUES = 50_000_000


class EventPool(NamedTuple):
    events: Events  # in random order, with each event's "entry" in `auxiliary`
    was_in_training: np.ndarray


def read_pool(model: ModelAdapter, min_size: int, max_size: int, seed: int, held_out_first: bool = True) -> EventPool:
    """Sample `min_size` events, or up to `max_size` within `MAX_POOL_VALUES`. By default, training events sort last."""
    source = model.column_maps[0].source
    # An external model may depend on the order of the objects and use any number, so its events are not cropped.
    limits = model.run.model.interface.details.get("limits", {}) if model.run else {}
    cropper = OutlierCropper(dict.fromkeys(model.column_maps[0].fields, MAX_OBJECTS) | limits)

    def sort_rows(chunks: list[Events]) -> np.ndarray:
        fingerprints = np.concatenate([chunk.fingerprint for chunk in chunks])
        was_in_training = np.concatenate([chunk.auxiliary["was_in_training"] for chunk in chunks])
        keys = hash_for_subsampling(fingerprints, seed)
        return np.lexsort([keys, was_in_training & held_out_first])

    def subsample(chunks: list[Events]) -> Events:
        # Rows are selected before they are concatenated, which pads them to the widest chunk.
        is_selected = np.zeros(sum(map(len, chunks)), bool)
        is_selected[sort_rows(chunks)[: max(min_size, max_size)]] = True
        masks = np.split(is_selected, np.cumsum(list(map(len, chunks)))[:-1])
        events = cropper.concatenate(chunk[mask] for chunk, mask in zip(chunks, masks, strict=True) if mask.any())
        capacity = MAX_POOL_VALUES // sum(values[0].size for values in events.inputs.values())
        return events[sort_rows([events])[: max(min_size, min(max_size, capacity))]]

    buffer: list[Events] = []
    row_count = 0
    for events in model.iter_chunks():
        was_in_training = find_training_events(source, model.run, events) if model.run else np.zeros(len(events), bool)
        auxiliary = {"entry": row_count + np.arange(len(events)), "was_in_training": was_in_training}
        events = dataclasses.replace(events, auxiliary=auxiliary)
        row_count += len(events)
        if (is_usable := model.has_prediction(events) & (events.weights != 0)).any():
            buffer += cropper.update_and_partition(events[is_usable])
        if buffer and sum(map(len, buffer[1:])) > len(buffer[0]):
            buffer = [subsample(buffer)]
    if sum(map(len, buffer)) < 2:
        raise source.build_error(f"fewer than two events have a non-zero weight and a prediction from {model.label}.")
    events = subsample(buffer)
    return EventPool(events, events.auxiliary["was_in_training"])
