"""Compare the durations of several calls."""

import statistics
import time
from collections.abc import Callable


def measure_microseconds(*calls: Callable[[], object], round_count: int = 15, seconds: float = 0.05) -> list[float]:
    """Return the median duration of each call. The calls are interleaved, so CPU speed drift affects all equally."""
    counts = []
    for call in calls:
        call()
        counts.append(max(1, int(seconds / _time_call(call, 3))))
    durations = [list(map(_time_call, calls, counts, strict=True)) for _ in range(round_count)]
    return [1e6 * statistics.median(column) for column in zip(*durations, strict=True)]


def _time_call(call: Callable[[], object], repeat_count: int) -> float:
    start_time = time.perf_counter()
    for _ in range(repeat_count):
        call()
    return (time.perf_counter() - start_time) / repeat_count
