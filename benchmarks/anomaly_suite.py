"""The default weakly supervised classifier against 20 boosted-tree models, on synthetic signals of varied shapes.

python -m benchmarks.anomaly_suite [tuning | held_out]     caches the trees' scores in runs/benchmarks

The two halves have the same kinds of signal, with independent positions, widths, curves and background correlations.
Choose settings only on `tuning`.
"""

import functools
import hashlib
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.stats import random_correlation, special_ortho_group

from benchmarks.anomaly import compute_sic, compute_tree_scores
from benchmarks.commands import RUNS, print_result
from reco.anomaly.encoder import Encoder
from reco.layers.batches import map_tensor_batches
from reco.statistics.excess import WeightedPoints
from training.tasks.anomaly.options import ScoreOptions
from training.tasks.anomaly.weak_supervision_keras import adapt_encoder, fit_classifier

HALVES = ("tuning", "held_out")
INPUT_COUNT = 4  # excluding noise columns
DATA_COUNT = 20_000
REFERENCE_COUNT = 40_000
TEST_COUNTS = (100_000, 5000)  # background, signal
LARGE_SIGNAL_FACTOR = 3
BACKGROUND_EFFICIENCIES = (1e-2, 1e-3)

type Sampler = Callable[[int], np.ndarray]


class Case(NamedTuple):
    name: str
    data: np.ndarray
    reference: np.ndarray
    test: np.ndarray


def draw_directions(rng: np.random.Generator, count: int) -> np.ndarray:
    """Return `count` orthogonal unit vectors."""
    return np.asarray(special_ortho_group.rvs(INPUT_COUNT, random_state=rng)[:count])


def build_clusters(rng: np.random.Generator, cluster_count: int) -> Sampler:
    centres = draw_directions(rng, cluster_count) * rng.uniform(1.5, 2.5, (cluster_count, 1))
    widths = rng.uniform(0.15, 0.4, centres.shape)

    def draw_signal(count: int) -> np.ndarray:
        clusters = np.arange(count) % cluster_count
        return rng.normal(centres[clusters], widths[clusters])

    return draw_signal


def build_broad_excess(rng: np.random.Generator) -> Sampler:
    centre = 1.8 * draw_directions(rng, 1)
    widths = rng.uniform(0.6, 1.0, INPUT_COUNT)
    return lambda count: rng.normal(centre, widths, (count, INPUT_COUNT))


def build_tail_excess(rng: np.random.Generator) -> Sampler:
    """The first two inputs fall exponentially above a threshold."""
    thresholds = rng.uniform(0.8, 1.8, 2)
    return lambda count: np.c_[thresholds + rng.exponential(0.6, (count, 2)), rng.normal(size=(count, INPUT_COUNT - 2))]


def build_curve(rng: np.random.Generator) -> Sampler:
    """A randomly oriented arc, of 120° to 240°, in three inputs."""
    axes = special_ortho_group.rvs(3, random_state=rng)[:2] * rng.uniform(1.2, 2, (2, 1))
    max_angle = np.radians(rng.uniform(120, 240))

    def draw_signal(count: int) -> np.ndarray:
        angles = rng.uniform(0, max_angle, count)
        arc = np.c_[np.cos(angles), np.sin(angles)] @ axes
        return np.c_[rng.normal(arc, 0.12), rng.normal(size=(count, INPUT_COUNT - 3))]

    return draw_signal


# For each kind: the builder of its sampler, the smaller signal count, and the number of noise columns.
SIGNALS: dict[str, tuple[Callable[[np.random.Generator], Sampler], int, int]] = {
    "one cluster": (functools.partial(build_clusters, cluster_count=1), 80, 0),
    "two clusters": (functools.partial(build_clusters, cluster_count=2), 160, 0),
    "three clusters": (functools.partial(build_clusters, cluster_count=3), 240, 0),
    "broad": (build_broad_excess, 400, 0),
    "tail": (build_tail_excess, 100, 0),
    "curve": (build_curve, 250, 0),
    "two clusters, 8 noise columns": (functools.partial(build_clusters, cluster_count=2), 200, 8),
}


def iter_cases(half: str) -> Iterator[Case]:
    for index, (name, (build_sampler, small_count, noise_count)) in enumerate(SIGNALS.items()):
        for signal_count in (small_count, LARGE_SIGNAL_FACTOR * small_count):
            rng = np.random.default_rng([HALVES.index(half), index, signal_count])
            correlation = random_correlation.rvs((1.6, 1.1, 0.8, 0.5), random_state=rng)
            draw_signal = build_sampler(rng)
            samples = []
            for counts in ((DATA_COUNT, signal_count), (REFERENCE_COUNT, 0), TEST_COUNTS):
                background = rng.multivariate_normal(np.zeros(INPUT_COUNT), correlation, counts[0])
                noise = rng.normal(size=(sum(counts), noise_count))
                samples.append(np.exp(np.c_[np.r_[background, draw_signal(counts[1])], noise] / 2).astype("float32"))
            yield Case(f"{name}, {signal_count} events", *samples)


def compute_default_scores(case: Case) -> np.ndarray:
    encoder = Encoder(case.data.shape[1], decorrelated=False)
    reference = adapt_encoder(encoder, WeightedPoints(case.reference, np.ones(len(case.reference))))
    data = WeightedPoints(map_tensor_batches(encoder, case.data), np.ones(len(case.data)))
    classifier, _ = fit_classifier("bumps", data, reference, ScoreOptions())
    return map_tensor_batches(lambda batch: classifier.combine_members(classifier(encoder(batch))), case.test)


def load_tree_scores(case: Case) -> np.ndarray:
    """Return the trees' scores for `case.test`, from a cache that is keyed by the events."""
    digest = hashlib.sha256(np.concatenate([case.data, case.reference, case.test])).hexdigest()
    path = RUNS / "anomaly_suite" / f"{digest[:16]}.npy"
    if not path.exists():
        weights = np.full(len(case.reference), len(case.data) / len(case.reference))
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, compute_tree_scores(case.data, case.reference, weights, case.test))
    return np.asarray(np.load(path))


def measure_half(half: str) -> None:
    is_signal = np.repeat([False, True], TEST_COUNTS)
    for case in iter_cases(half):
        scores = (compute_default_scores(case), load_tree_scores(case))
        for efficiency in BACKGROUND_EFFICIENCIES:
            sic, tree_sic = (compute_sic(values, is_signal, background_efficiency=efficiency) for values in scores)
            print_result(f"{case.name}: SIC at {efficiency:g}", sic, minimum=round(tree_sic, 3))


if __name__ == "__main__":
    measure_half(sys.argv[1] if len(sys.argv) > 1 else "held_out")
