"""The split-conformal threshold of an anomaly score."""

import math

import numpy as np


def count_required_samples(false_alarm_rate: float) -> int:
    """Return the smallest number of calibration samples that guarantees `false_alarm_rate`."""
    return math.ceil(round(1 / false_alarm_rate, 9)) - 1


def compute_conformal_threshold(scores: np.ndarray, false_alarm_rate: float) -> float:
    """Return the ceil((n + 1)(1 - `false_alarm_rate`))-th smallest of n calibration `scores`.

    A new score that is exchangeable with `scores` exceeds it with a probability of at most `false_alarm_rate`. If
    that rank exceeds n, the maximum is extrapolated with an exponential tail, and only 1 / (n + 1) is guaranteed.
    """
    scores = np.sort(scores)
    count = len(scores)
    rank = math.ceil(round((count + 1) * (1 - false_alarm_rate), 9))
    if rank <= count:
        return float(scores[rank - 1])
    upper_half = scores[(count - 1) // 2 :]
    tail_scale = np.sum(upper_half - upper_half[0]) / max(len(upper_half) - 1, 1)
    return float(scores[-1] - tail_scale * math.log((count + 1) * false_alarm_rate))
