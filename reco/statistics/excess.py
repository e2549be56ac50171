"""Search for regions in which data exceed a reference, and a fit of that excess as a sum of Gaussian bumps.

A resonance's decays cluster in a few inputs, so this needs far fewer events than an unconstrained classifier.
Inputs are [events, inputs], scaled so that each is a unit Gaussian in the reference.
"""

from operator import itemgetter
from typing import NamedTuple

import numpy as np
from scipy.special import log_expit

from reco.statistics.box_scan import EDGES, SHAPE_ERROR, BoxScanner, has_cut
from reco.statistics.bump_fit import (
    Bump,
    Component,
    Fit,
    Sample,
    add_inputs,
    compute_resampled_gain,
    extend_component,
    fit_components,
)
from reco.statistics.threads import limit_blas_threads

MARGIN = 0.8  # the first fit of a bump includes events up to this distance outside its box
RESAMPLING_STD = 0.5  # of the random weights by which each ensemble member resamples the data
MEMBER_STEP_COUNT = 2  # a member's fit starts at the optimum for the original weights
MAX_BUMPS = 8
MIN_SIGNIFICANT_GAIN = 12.0  # in log likelihood; on background, the best bump's gain is typically below 7
# Near a kinematic edge, a template's error can exceed SHAPE_ERROR, and a bump there makes a loose cut depend on the
# mass. A larger error is therefore assumed for an additional bump whose mean excess is low.
LOW_EXCESS = 1.0
LOW_EXCESS_SHAPE_ERROR = 0.1
# A marginal bump may be a fluctuation or mismodelling, so its excess is weighted by a logistic function of its gain.
HALF_WEIGHT_GAIN = 16.0
WEIGHT_GAIN_SCALE = 2.0
# A fit samples the data, and the reference, with a probability proportional to the excess.
FULLY_SAMPLED_EXCESS = 0.01
REGION_EVENT_RANGE = (4000, 15_000)
JOINT_EVENT_RANGE = (30_000, 60_000)


class WeightedPoints(NamedTuple):
    inputs: np.ndarray
    weights: np.ndarray


class Region(NamedTuple):
    """The neighbourhood of a box, and the fits of one bump to it, with an increasing number of inputs."""

    sample: Sample
    candidates: list[tuple[Fit, float]]  # each fit, and the factor that discounts its gain


def _build_sample(data: WeightedPoints, reference: WeightedPoints) -> Sample:
    """Scale the weights so that the data's counts have Poisson errors, and the reference has the same total."""
    observed = data.weights * (data.weights.sum() / np.square(data.weights).sum())
    expected = reference.weights * (observed.sum() / reference.weights.sum())
    inputs = np.ascontiguousarray(np.concatenate([data.inputs, reference.inputs]).T, "float32")
    reference_variance = float(np.square(expected).sum() / observed.sum())
    return Sample(inputs, np.r_[observed, expected].astype("float64"), len(observed), reference_variance)


def _compute_sampling_probabilities(excess: np.ndarray, min_count: int, max_count: int) -> np.ndarray:
    """Return probabilities that increase with `excess`, and whose sum is from `min_count` to `max_count`."""
    if len(excess) <= max_count:
        return np.ones(len(excess))
    scaled = excess / FULLY_SAMPLED_EXCESS
    while (probabilities := scaled.clip(min_count / len(excess), 1)).sum() > max_count:
        scaled /= 2
    return np.asarray(probabilities)


def _subsample(sample: Sample, excess: np.ndarray, event_range: tuple[int, int]) -> Sample:
    """Limit the data and the reference to `event_range` each, by systematic sampling that prefers a high `excess`."""
    classes = np.split(excess, [sample.data_count])
    probabilities = np.concatenate([_compute_sampling_probabilities(values, *event_range) for values in classes])
    rows = np.flatnonzero(np.diff(probabilities.cumsum(dtype="float64").astype(int), prepend=0))
    return sample.select_rows(rows, 1 / probabilities[rows])


def _select_neighbourhood(sample: Sample, box: np.ndarray) -> Sample:
    """Return the events within `MARGIN` of `box`."""
    is_near = np.ones(len(sample.weights), bool)
    for column in np.flatnonzero(has_cut(box)):
        low, high = EDGES[box[column]].tolist()
        is_near &= (sample.inputs[column] > low - MARGIN) & (sample.inputs[column] < high + MARGIN)
    return sample.select_rows(np.flatnonzero(is_near))


def _compute_discount(fit: Fit, sample: Sample, is_additional: bool) -> float:
    """Return the factor that reduces the gain of a one-bump `fit` for the shape error and for unequal weights.

    Where weights are large or cancel, a count fluctuates more than the likelihood assumes.
    """
    memberships = np.split(np.minimum(fit.excesses[0], 1), [sample.data_count])
    class_weights = np.split(sample.weights, [sample.data_count])
    variance = 0.0  # per event in the bump
    for membership, weights in zip(memberships, class_weights, strict=True):
        variance += (weights**2 @ membership**2) / max(weights @ membership**2, 1e-30)
    excess = fit.excesses[0, sample.data_count :]
    is_low = class_weights[1] @ excess**2 < LOW_EXCESS * (class_weights[1] @ excess)
    shape_error = LOW_EXCESS_SHAPE_ERROR if is_additional and is_low else SHAPE_ERROR
    expected = max(class_weights[1] @ memberships[1], 0)
    return float(1 / (max(variance / (1 + sample.reference_variance), 1) + shape_error**2 * expected))


def _fit_region(sample: Sample, box: np.ndarray, is_additional: bool) -> Region:
    # The fit starts from a Gaussian as wide as the box. An unbounded side is clipped near the opposite side.
    low = np.maximum(EDGES[box[:, 0]], np.minimum(EDGES[box[:, 1]] - 1, -1.5))
    high = np.minimum(EDGES[box[:, 1]], np.maximum(EDGES[box[:, 0]] + 1, 1.5))
    component = Component.from_gaussian((low + high) / 2, np.minimum((high - low) / 2.5, 1), has_cut(box))
    sample = _select_neighbourhood(sample, box)
    sample = _subsample(sample, component.compute_excess(sample.inputs), REGION_EVENT_RANGE)
    fits = add_inputs(fit_components([component], sample), 0, sample)
    return Region(sample, [(fit, _compute_discount(fit, sample, is_additional)) for fit in fits])


def _find_regions(sample: Sample, *, is_additional: bool = False) -> list[Region]:
    boxes = BoxScanner(sample.inputs, sample.is_data, sample.weights, sample.reference_variance).find_boxes()
    return [_fit_region(sample, box, is_additional) for box in boxes]


def _resample_data(sample: Sample, rng: np.random.Generator) -> Sample:
    weights = sample.weights.copy()
    weights[: sample.data_count] *= rng.gamma(1 / RESAMPLING_STD**2, RESAMPLING_STD**2, sample.data_count)
    return sample._replace(weights=weights)


def _fit_best_region(regions: list[Region], rng: np.random.Generator) -> Fit:
    """Resample the data, and refit the bump that then has the highest gain."""
    candidates = []
    for region in regions:
        resample = _resample_data(region.sample, rng)
        for fit, discount in region.candidates:
            candidates.append((discount * compute_resampled_gain(fit, region.sample, resample), fit, resample))
    _, fit, resample = max(candidates, key=itemgetter(0))
    return fit_components(fit.components, resample, MEMBER_STEP_COUNT)


def _compute_total_excess(components: list[Component], sample: Sample) -> np.ndarray:
    return np.asarray(np.sum([component.compute_excess(sample.inputs) for component in components], axis=0))


def _subtract_excess(sample: Sample, excess: np.ndarray) -> Sample:
    """Weight each data event by its probability to be background, and scale the reference to the same total."""
    weights = sample.weights[: sample.data_count] / (1 + excess[: sample.data_count])
    fraction = float(weights.sum() / sample.weights[: sample.data_count].sum())
    fraction = max(fraction, 0.01)  # negative weights can cancel the total
    weights = np.r_[weights, fraction * sample.weights[sample.data_count :]]
    return sample._replace(weights=weights, reference_variance=fraction * sample.reference_variance)


def _build_joint_sample(components: list[Component], sample: Sample) -> Sample:
    """Scale the reference to the data's background, and subsample the events that are far from `components`."""
    excess = _compute_total_excess(components, sample)
    background = _subtract_excess(sample, excess)
    sample = background._replace(weights=np.where(sample.is_data, sample.weights, background.weights))
    return _subsample(sample, excess, JOINT_EVENT_RANGE)


def _find_significant_bumps(sample: Sample, regions: list[Region]) -> tuple[list[Component], list[float]]:
    """Repeatedly add the best bump of `regions`, refit all bumps jointly, and scan the residual for new regions.

    Returns the bumps, and the gain with which each was found.
    """
    components: list[Component] = []
    gains = []
    while len(components) < MAX_BUMPS:
        candidates = [(discount * fit.gain, fit) for region in regions for fit, discount in region.candidates]
        gain, candidate = max(candidates, key=itemgetter(0))
        if gain < MIN_SIGNIFICANT_GAIN:
            break
        gains.append(gain)
        components += candidate.components
        joint_sample = _build_joint_sample(components, sample)
        fit = fit_components(components, joint_sample)
        components = extend_component(fit, len(components) - 1, joint_sample).components
        residual = _subtract_excess(sample, _compute_total_excess(components, sample))
        regions = _find_regions(residual, is_additional=True)
    return components, gains


def _fit_members(
    components: list[Component], gains: list[float], sample: Sample, member_count: int, rng: np.random.Generator
) -> list[list[Bump]]:
    """Refit `components` to a resample of the data for each member, and weight them according to their `gains`."""
    sample = _build_joint_sample(components, sample)
    fit = fit_components(components, sample)
    for index in range(len(components)):
        fit = extend_component(fit, index, sample)
    log_weights = log_expit((np.array(gains) - HALF_WEIGHT_GAIN) / WEIGHT_GAIN_SCALE)
    log_weights -= log_weights.max()
    fits = (fit_components(fit.components, _resample_data(sample, rng), MEMBER_STEP_COUNT) for _ in range(member_count))
    return [list(map(Component.to_bump, member.components, log_weights, strict=True)) for member in fits]


def find_bumps(data: WeightedPoints, reference: WeightedPoints, member_count: int, seed: int) -> list[list[Bump]]:
    """Return equally many bumps for each ensemble member, fitted to a separate resample of `data`.

    Every member has all significant bumps. If there is none, each has the best bump for its resample.
    """
    rng = np.random.default_rng(seed)
    sample = _build_sample(data, reference)
    with limit_blas_threads():
        regions = _find_regions(sample)
        components, gains = _find_significant_bumps(sample, regions)
        if components:
            return _fit_members(components, gains, sample, member_count, rng)
        return [[_fit_best_region(regions, rng).components[0].to_bump()] for _ in range(member_count)]
