"""Read the mass spectrum of a search, and plan its windows and cuts."""

import logging
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
import pydantic

from jetwright.errors import InputError
from reco.anomaly.spec import AnomalySpec
from reco.events.container import Events
from reco.events.hashing import splitmix64
from reco.io.formats.source import Source
from reco.io.reading.dataset import Dataset
from reco.io.schema.column_map import ColumnMap
from reco.statistics import windows
from reco.statistics.bump_hunt import WindowTest
from reco.statistics.duplicates import find_duplicates
from reco.statistics.excess import WeightedPoints
from reco.statistics.regions import Regions
from reco.statistics.weighted import compute_quantiles
from training.data.sources import open_class_sources
from training.data.splits import read_sorted_events
from training.options.groups import MAX_FOLDS, Finite, declare_option
from training.tasks.anomaly import validation
from training.tasks.anomaly.options import Fractions, Interval, ScoreOptions
from training.tasks.anomaly.resampling import select_injected_signal
from training.tasks.anomaly.schema import resolve_anomaly_columns, resolve_spec

log = logging.getLogger("jetwright")

DEFAULT_EFFICIENCIES = (0.1, 0.01, 0.001)
DEFAULT_FOLD_COUNT = 5
MAX_PSEUDO_EVENTS = 50_000_000


class SearchOptions(ScoreOptions, frozen=True):
    subject = "a search"
    method: Literal["template", "cwola"] = declare_option("template", "the background model")
    network: str | None = declare_option(None, "bumps (default), trees or dense", "NAME")
    range: Interval | None = declare_option(
        None, "the mass range (default: from above the turn-on to the end of the spectrum)", ("LOW", "HIGH"), nargs=2
    )
    width: Annotated[Finite, pydantic.Field(gt=0)] | None = declare_option(
        None, "the width of a window (default: an eighth of its mass)"
    )
    efficiencies: Annotated[Fractions, pydantic.Field(max_length=8)] | None = declare_option(
        None, f"the fractions that pass the cuts (default: {' '.join(map(str, DEFAULT_EFFICIENCIES))})", "FRACTION"
    )
    folds: Annotated[int, pydantic.Field(ge=2, le=MAX_FOLDS)] | None = declare_option(
        None, f"the number of folds; the first is used only for training (default: {DEFAULT_FOLD_COUNT})", "K"
    )
    blind: bool = declare_option(False, "report only the closure test, the fit quality and expected limits")
    signal: Annotated[Any, pydantic.Field(exclude=True)] = declare_option(
        None,
        "signal samples for 95% CLs upper limits, as FILE or NAME=FILE",
        "FILE",
        nargs="+",
        action="extend",
    )


class Selection(NamedTuple):
    """The first axis of each array is the test."""

    masks: np.ndarray  # of the counted events that pass the cut
    probe_efficiencies: np.ndarray  # for each probe event, the fraction of folds in which it passes
    attenuations: np.ndarray  # the factor of each variable


@dataclass(frozen=True)
class Scan:
    sources: list[Source]
    spec: AnomalySpec
    values: np.ndarray  # [events, 1 + variables], mass first, shuffled
    folds: np.ndarray
    edges: np.ndarray
    tests: list[WindowTest]  # ordered by window, and then by descending efficiency
    simulation: WeightedPoints | None = None  # if the input is weighted, `values` has only masses drawn from it

    @property
    def bin_indices(self) -> np.ndarray:
        """The mass bin of each counted event. Fold 0 is used only for training, and is not counted."""
        return self.find_bins(self.values[self.folds > 0, 0])

    @cached_property
    def bin_counts(self) -> np.ndarray:
        return np.bincount(self.bin_indices, minlength=len(self.edges) - 1)

    def find_bins(self, mass: np.ndarray) -> np.ndarray:
        return np.asarray(np.searchsorted(self.edges, mass, side="right") - 1)

    def build_regions(self, window: range) -> Regions:
        indices = [window.start - windows.MIN_BAND_BINS, window.start, window.stop, window.stop + windows.MIN_BAND_BINS]
        return Regions(tuple(self.edges[indices].tolist()))

    @classmethod
    def from_inputs(cls, inputs: Any, options: SearchOptions) -> Self:
        sources = open_class_sources(inputs)
        variables = options.load_variables()
        source = sources[0][1]
        spec = resolve_spec(sources, variables, options.mass)
        if not spec.mass:
            raise source.build_error("has no column called mjj, mass or m. Pass the resonant variable to --mass.")
        column_maps = _drop_guessed_weights(resolve_anomaly_columns(spec, sources, variables))
        events = read_sorted_events(Dataset.open(column_maps), source)
        if options.inject is not None:
            events = events[select_injected_signal(events, options.inject, source.label) | (events.truth != 1)]
        values = extract_values(spec, events)
        has_mass = np.isfinite(values[:, 0])
        sample = WeightedPoints(values[has_mass], events.weights[has_mass])
        validation.validate_event_count(source.label, "spectrum", sample.weights)
        if is_weighted := (events.weights != 1).any():
            values = _draw_masses(sample, source, options)
            keys = np.arange(len(values), dtype="uint64")
        else:
            values, keys = _drop_duplicates(sample.inputs, events.key[has_mass], source)
        mass = values[:, 0]
        edges = _compute_bin_edges(mass, options)
        in_range = (mass >= edges[0]) & (mass < edges[-1])
        folds = (splitmix64(keys[in_range]) % np.uint64(options.folds or DEFAULT_FOLD_COUNT)).astype("int8")
        simulation = sample if is_weighted else None
        scan = cls([source for _, source in sources], spec, values[in_range], folds, edges, [], simulation)
        scan.tests.extend(scan._plan_tests(options, validation.describe_mass_range(spec.mass, mass)))
        if options.method == "cwola":
            regions = scan.build_regions(scan.tests[0].window)
            validation.validate_side_band_agreement(
                source.label, spec, regions, sample.inputs[:, 0], sample.inputs[:, 1:], sample.weights
            )
        return scan

    def _plan_tests(self, options: SearchOptions, mass_range: str) -> list[WindowTest]:
        bin_counts = self.bin_counts
        if not windows.plan_tests(bin_counts, [1]):
            raise self.sources[0].build_error(
                f"no window from {self.edges[0]:.4g} to {self.edges[-1]:.4g} has {windows.MIN_WINDOW_EVENTS} events "
                f"and {windows.MIN_BAND_EVENTS} in each side band. {mass_range}; pass --range and --width in "
                "those units, or more events."
            )
        tests = windows.plan_tests(bin_counts, sorted(set(options.efficiencies or DEFAULT_EFFICIENCIES), reverse=True))
        for efficiency in options.efficiencies or [max(DEFAULT_EFFICIENCIES)]:
            if all(test.efficiency != efficiency for test in tests):
                raise self.sources[0].build_error(
                    f"too few events for a cut of {efficiency:g}: fewer than {windows.MIN_PASSING_EVENTS} would pass "
                    "in every window. Increase --efficiencies, or pass more events."
                )
        return tests


def extract_values(spec: AnomalySpec, events: Events) -> np.ndarray:
    """Return [events, 1 + variables], the mass first."""
    return np.asarray(spec.select_columns(np, events.inputs["features"], [str(spec.mass), *spec.variables]))


def _drop_duplicates(values: np.ndarray, keys: np.ndarray, source: Source) -> tuple[np.ndarray, np.ndarray]:
    """Return the `values` and `keys` of independent events. Copies would inflate every fluctuation."""
    duplicates = find_duplicates(values)
    is_first = duplicates.occurrences == 0
    description = f"{(~is_first).sum():,} of {len(values):,} rows duplicate the mass and variables of another row"
    if duplicates.is_coarse and duplicates.exceeds_chance:
        raise source.build_error(
            f"{description}, more than chance explains, and the values are too coarse to distinguish copies from "
            "coincidences. Remove the duplicate events."
        )
    if duplicates.is_coarse:  # identical rows are independent events, and need independent folds
        return values, keys + duplicates.occurrences.astype("uint64")
    if not is_first.all():
        log.warning("%s: %s. Each is counted once.", source.label, description)
    return values[is_first], keys[is_first]


def _draw_masses(sample: WeightedPoints, source: Source, options: SearchOptions) -> np.ndarray:
    """Return one mass [events, 1] for each event that the weighted `sample` predicts."""
    if options.signal is None:
        raise source.build_error(
            "has event weights, but a search counts events. Pass data, or --weight none. For expected limits from "
            "weighted simulation, pass --signal."
        )
    if (count := round(sample.weights.sum())) > MAX_PSEUDO_EVENTS:
        raise source.build_error(
            f"its weights sum to {count:,} expected events, and the limit is {MAX_PSEUDO_EVENTS:,}. Normalise them to "
            "the luminosity of the data, or remove the events below the mass range."
        )
    levels = np.random.default_rng(options.seed).random(max(count, 1))
    return compute_quantiles(sample.inputs[:, 0], sample.weights, levels).astype("float32")[:, None]


def _drop_guessed_weights(column_maps: list[ColumnMap]) -> list[ColumnMap]:
    """The p-values are those of Poisson counts, so a search treats each simulated event as one recorded event."""
    if names := dict.fromkeys(column_map.weight_name for column_map in column_maps if column_map.weight_is_guessed):
        log.warning(
            "%s is not applied: a search counts events, each with weight 1. --weight none silences this warning.",
            ", ".join(names),
        )
    return [column_map.remove_weight() if column_map.weight_is_guessed else column_map for column_map in column_maps]


def _compute_bin_edges(mass: np.ndarray, options: SearchOptions) -> np.ndarray:
    low, high = options.range or windows.compute_default_range(mass)
    width = options.width
    if options.window:
        options.reject("--window, which sets the width", "width")
        start, stop = options.window
        if not ((mass >= start) & (mass < stop)).any():
            mass_range = validation.describe_mass_range(options.mass or "the mass", mass)
            raise InputError(f"--window {start:g} {stop:g}: contains no events; {mass_range}. Pass it in those units.")
        # Align the bins so that `options.window` is one of the tested windows.
        width = stop - start
        stride = width * windows.STEP_BINS / windows.WINDOW_BINS
        low = start - stride * max(1, (start - low) // stride)
        high = max(high, stop + stride)
    if high <= low:
        raise InputError("The mass has the same value in nearly every event. Pass another column to --mass.")
    edges = windows.compute_bin_edges(low, high, width)
    if len(edges) > windows.MAX_BINS:
        raise InputError(f"{low:.4g} to {high:.4g} contains too many windows. Narrow --range, or increase --width.")
    return edges if len(edges) > 1 else np.array([low, high])
