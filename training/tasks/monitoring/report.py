"""The report sections of a monitor."""

import itertools
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from jetwright.arrays import ArrayDict
from reco.statistics.monitoring import FAULT_RATES, RESAMPLE_COUNT
from training.report.formatting import format_percent
from training.report.galleries import MAX_PLOTTED_IMAGES, apply_colour_map, build_gallery
from training.report.page import Section
from training.report.plots import Plot, build_matrix_plot

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_THUMBNAIL_SIZE = 256
MAX_HEAT_MAP_VALUE = 3.0
SCORE_KEYS = ("f2", "auprc")


def build_thumbnails(images: np.ndarray) -> np.ndarray:
    """Return pixel ranks in (0, 1], [samples, height, width, 1]. Ranks display both faint and bright faults."""
    from scipy.stats import rankdata

    row_step, column_step = (math.ceil(size / MAX_THUMBNAIL_SIZE) for size in images.shape[1:3])
    grey = images[:, ::row_step, ::column_step].mean(axis=3, keepdims=True, dtype="float64")
    return np.asarray(rankdata(grey.reshape(len(grey), -1), axis=1).reshape(grey.shape) / grey[0].size, "float16")


def build_score_section(score: np.ndarray, is_faulty: np.ndarray, false_alarm_rate: float) -> Section:
    def draw_scores(axes: Axes) -> None:
        edges = np.histogram_bin_edges(np.r_[score, 1], 50)
        for label, mask in (("normal", ~is_faulty), ("faulty", is_faulty)):
            if mask.any():
                axes.stairs(np.histogram(score[mask], edges)[0], edges, label=label, linewidth=1.5)
        axes.axvline(1, color="0.5", linestyle=":")

    text = f"A score above 1 is flagged. This threshold is calibrated for {100 * false_alarm_rate:g}% false alarms."
    return Section("Score", text, [Plot("score", draw_scores, "score", "samples")])


def build_class_section(metrics: dict[str, Any]) -> Section:
    table: list[tuple[str, ...]] = [("class", "samples", "flagged", "correctly identified", "F2", "AUPRC")]
    for name, result in [*metrics["classes"].items(), ("any fault", metrics)]:
        rates = [format_percent(result[key]) for key in ("flagged", "named")]
        scores = ["{value:.2f} ± {spread:.2f}".format(**result[key]) if key in result else "n/a" for key in SCORE_KEYS]
        table.append((name, f"{result['flagged']['events']:,}", *rates, *scores))
    text = (
        f"F2 and AUPRC are the mean and standard deviation over {RESAMPLE_COUNT} resamples, in which each class has "
        f"{FAULT_RATES[0]:.0%} to {FAULT_RATES[1]:.0%} as many samples as the normal class. They measure "
        "identification for a single class, and detection for any fault."
    )
    return Section("Faults", text, table=table)


def build_confusion_section(counts: dict[str, list[int]], verdicts: list[str]) -> Section:
    fractions = np.array([np.divide(row, max(sum(row), 1)) for row in counts.values()])
    plot = build_matrix_plot("confusion", fractions, list(counts), 0, "verdict", "true class", verdicts)
    return Section("Confusion", "For each true class, the fraction of its samples with each verdict.", [plot])


def build_left_out_section(results: dict[str, dict[str, Any]]) -> Section:
    headers = {
        "classifier": "classifier only",
        "joined": "combined",
        "called_unknown": "verdict unknown",
        "classifier_false_alarms": "false alarms, classifier only",
        "false_alarms": "false alarms, combined",
    }
    table = [("left-out class", *headers.values())]
    for name, result in results.items():
        table.append((name, *(format_percent(result[key]) if key in result else "n/a" for key in headers)))
    text = "The fraction of each class that is flagged by a monitor trained without that class."
    return Section("Faults excluded from training", text, table=table)


def _abbreviate_name(name: str) -> str:
    return name if len(name) <= 15 else f"{name[:7]}…{name[-7:]}"


def select_gallery_rows(samples: ArrayDict) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows with the highest scores, and those of the highest normal and the lowest faulty scores."""
    order = np.argsort(-samples["score"])
    is_faulty = samples["truth"][order] > 0
    count = MAX_PLOTTED_IMAGES // 2
    return order[:MAX_PLOTTED_IMAGES], np.r_[order[~is_faulty][:count], order[is_faulty][::-1][:count]]


def build_gallery_section(samples: ArrayDict, faults: list[str], verdicts: list[str]) -> Section:
    def build_plot(name: str, rows: np.ndarray) -> Plot:
        captions = []
        for row in rows:
            truth = "-".join(itertools.compress(faults, samples["labels"][row])) or verdicts[0]
            verdict = verdicts[int(samples["verdict"][row])]
            captions.append(f"{_abbreviate_name(truth)}\n→ {_abbreviate_name(verdict)}\n{samples['score'][row]:.1f}")
        images = {
            "sample": apply_colour_map(samples["image"][rows, ..., 0].astype(float), "viridis"),
            "heat map": apply_colour_map((samples["heat_map"][rows] / MAX_HEAT_MAP_VALUE).clip(0, 1), "inferno"),
        }
        return build_gallery(name, images, captions)

    highest_rows, borderline_rows = select_gallery_rows(samples)
    plots = [build_plot("highest_scores", highest_rows)]
    if samples["truth"].any():
        plots.append(build_plot("closest_calls", borderline_rows))
    text = (
        "First the highest scores; then the highest-scoring normal and lowest-scoring faulty samples. Each caption has "
        f"the true class, verdict and score. The heat map ranges from 0 (black) to {MAX_HEAT_MAP_VALUE:g}."
    )
    return Section("Highest-scoring and borderline samples", text, plots)
