"""Train the classifiers of a search, and select the events that pass each cut."""

import functools
import logging
from typing import NamedTuple

import numpy as np

from reco.layers.batches import map_tensor_batches
from reco.statistics.anomaly import select_top_scores
from reco.statistics.excess import WeightedPoints
from training.engine.loop import initialise_tensorflow
from training.parallel import executor
from training.tasks.anomaly import weak_supervision_keras as weak_supervision
from training.workflows.resonance_search.encoding import Encoding, encode_events
from training.workflows.resonance_search.plan import Scan, SearchOptions, Selection

log = logging.getLogger("jetwright")

REFERENCE_SIZE_RANGE = (20_000, weak_supervision.TEMPLATE_SIZE_RANGE[1])


class _Cut(NamedTuple):
    mask: np.ndarray
    probe_efficiencies: np.ndarray


def select_events(scan: Scan, network: str, options: SearchOptions, probes: np.ndarray | None = None) -> Selection:
    """Apply each test's cut to the counted events, and to `probes`, which affect neither training nor thresholds.

    Each fold is scored by classifiers trained on the preceding folds, so the selected events are independent of the
    classifier, and fold 0 is used only for training. Cross-validation would correlate the fluctuations of the folds,
    and bias the p-values low.
    """
    initialise_tensorflow(options.seed)
    encoding = encode_events(scan, options, scan.values[:0] if probes is None else probes)
    windows = list(dict.fromkeys(test.window for test in scan.tests))
    jobs = (functools.partial(_scan_window, scan, window, encoding, network, options) for window in windows)
    results = executor.map_jobs(jobs, len(windows), seeded=network == "dense")
    masks, probe_efficiencies = zip(*(cut for cuts in results for cut in cuts), strict=True)
    attenuations = [encoding.attenuations[test.window] for test in scan.tests]
    return Selection(np.array(masks), np.array(probe_efficiencies), np.array(attenuations))


def _scan_window(scan: Scan, window: range, encoding: Encoding, network: str, options: SearchOptions) -> list[_Cut]:
    """Return the cut of each test of `window`."""
    initialise_tensorflow(options.seed)
    log.info("Window %.4g to %.4g.", scan.edges[window.start], scan.edges[window.stop])
    mass = scan.values[:, 0]
    encoded, probes = np.split(encoding.attenuate_values(window, options.seed), [len(mass)])
    regions = scan.build_regions(window)
    in_window = regions.compute_masks(mass)[1]
    tests = [test for test in scan.tests if test.window == window]
    masks = np.zeros((len(tests), len(mass)), bool)
    probe_counts = np.zeros((len(tests), len(probes)))
    fold_count = int(scan.folds.max())
    for fold in range(1, fold_count + 1):
        is_train = scan.folds < fold
        data = encoded[is_train & in_window]
        if options.method == "template":
            size = np.clip(weak_supervision.OVERSAMPLING * len(data), *REFERENCE_SIZE_RANGE)
            template = np.random.default_rng([options.seed, 2]).standard_normal((size, data.shape[1]), "float32")
            reference = WeightedPoints(template, np.ones(size))
        else:
            weights = regions.compute_band_weights(mass[is_train], np.ones(is_train.sum()))
            reference = WeightedPoints(encoded[np.flatnonzero(is_train)[weights != 0]], weights[weights != 0])
        window_points = WeightedPoints(data, np.ones(len(data)))
        classifier, _ = weak_supervision.fit_classifier(network, window_points, reference, options)
        rows = np.flatnonzero(scan.folds == fold)
        score = map_tensor_batches(classifier, np.concatenate([encoded[rows], probes]))
        score = map_tensor_batches(classifier.combine_members, score)
        bins = np.r_[scan.find_bins(mass[rows]), np.full(len(probes), -1)]
        for test, mask, counts in zip(tests, masks, probe_counts, strict=True):
            in_range = (bins >= test.fit_range.start) & (bins < test.fit_range.stop)
            passes = select_top_scores(score, in_range, round(test.efficiency * in_range.sum()))
            mask[rows] = passes[: len(rows)]
            counts += passes[len(rows) :]
    return [_Cut(*cut) for cut in zip(masks[:, scan.folds > 0], probe_counts / fold_count, strict=True)]
