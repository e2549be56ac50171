"""Reads the signal samples of `--signal`."""

from typing import Any, NamedTuple

import numpy as np

from reco.io.formats.source import Source
from reco.io.reading.dataset import Dataset
from reco.io.schema.variables import Variables
from reco.statistics.excess import WeightedPoints
from training.data.sources import open_class_sources
from training.data.splits import read_sorted_events
from training.tasks.anomaly.resampling import cancel_negative_weights, draw_unweighted_rows
from training.tasks.anomaly.schema import resolve_anomaly_columns
from training.workflows.resonance_search.plan import Scan, extract_values

MIN_SIGNAL_EVENTS = 200
MIN_WINDOW_FRACTION = 0.05


class Signal(NamedTuple):
    name: str
    values: np.ndarray  # unweighted and shuffled, at all masses
    window: range  # the tested window with the largest S / √B


def read_signals(inputs: Any, scan: Scan, variables: Variables) -> list[Signal]:
    """Each file is one sample, unless `NAME=FILE` groups files."""
    samples: dict[str, list[Source]] = {}
    for name, source in open_class_sources(inputs):
        samples.setdefault(name or source.label, []).append(source)
    variables = Variables.load(variables.to_dict() | {"label": None})
    return [_read_signal(name, sources, scan, variables) for name, sources in samples.items()]


def _read_signal(name: str, sources: list[Source], scan: Scan, variables: Variables) -> Signal:
    column_maps = resolve_anomaly_columns(scan.spec, [(None, source) for source in sources], variables)
    events = read_sorted_events(Dataset.open(column_maps), sources[0])
    values = extract_values(scan.spec, events)
    weights = cancel_negative_weights(WeightedPoints(values, events.weights), 0)
    values = values[draw_unweighted_rows(weights, np.random.default_rng(0))]
    if len(values) < MIN_SIGNAL_EVENTS:
        raise sources[0].build_error(
            f"has {len(values)} unweighted signal events, and --signal requires {MIN_SIGNAL_EVENTS}. Pass more events."
        )
    signal_counts = np.histogram(values[:, 0], scan.edges)[0]
    background_counts = scan.bin_counts
    windows = [test.window for test in scan.tests]
    window = max(windows, key=lambda bins: signal_counts[bins].sum() / np.sqrt(background_counts[bins].sum()))
    if signal_counts[window].sum() < MIN_WINDOW_FRACTION * len(values):
        raise sources[0].build_error(
            f"no window from {scan.edges[0]:.4g} to {scan.edges[-1]:.4g} contains {MIN_WINDOW_FRACTION:.0%} of this "
            f"signal. Check the units of {scan.spec.mass}, or change --range and --width."
        )
    return Signal(name, values, window)
