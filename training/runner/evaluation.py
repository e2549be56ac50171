"""The metrics and the report of `-f 0`, from a subsample whose size does not grow with the input."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from export.graph.runtime import OnnxModel
from jetwright.arrays import ArrayDict, take_rows
from reco.events.container import Events, concatenate_tables
from reco.io.reading.dataset import Dataset
from training.data.streaming import hash_for_subsampling
from training.report.page import write_metrics, write_report
from training.runner.inference import predict_events
from training.runner.protocols import Evaluation, EventResults, Predictor


@dataclass
class EvaluationAccumulator:
    """Drops half of its events, by hash, whenever it has over `max_events`. The order of adding does not matter."""

    max_events: int
    subsample_level: int = 0  # one event in 2 ** subsample_level is retained
    training_event_count: int = 0  # of events that are excluded because the model was trained on them
    chunks: list[tuple[np.ndarray, EventResults]] = field(default_factory=list)  # with their events' keys
    _event_count: int = 0

    def add_events(
        self,
        predictor: Predictor,
        events: Events,
        is_held_out: np.ndarray,
        outputs: ArrayDict,
        baselines: dict[str, OnnxModel],
    ) -> None:
        if (mask := is_held_out & (events.weights != 0) & self._is_sampled(events.key)).any():
            events = events[mask]
            variant_outputs = {predictor.network: take_rows(outputs, mask)}
            variant_outputs |= {name: predict_events(predictor, model, events) for name, model in baselines.items()}
            self.add_results(events.key, predictor.compare_outputs(events, variant_outputs))

    def add_results(self, keys: np.ndarray, results: EventResults) -> None:
        self.chunks.append(self._subsample_results(keys, results))
        self._event_count += len(self.chunks[-1][0])
        while self._event_count > self.max_events and self.subsample_level < 63:
            self._halve_sample()

    def merge(self, other: Self) -> None:
        self.training_event_count += other.training_event_count
        while self.subsample_level < other.subsample_level:
            self._halve_sample()
        for chunk in other.chunks:
            self.add_results(*chunk)

    def write_results(
        self,
        predictor: Predictor,
        dataset: Dataset,
        models: dict[str, OnnxModel],
        metrics_path: Path,
        report_path: Path,
    ) -> str:
        """Write the metrics and the report, and return the one-line summary."""
        results = {name: concatenate_tables([chunk[name] for _, chunk in self.chunks]) for name in self.chunks[0][1]}
        metrics, sections = predictor.evaluate_results(Evaluation(dataset, models, results))
        metrics |= {"fitted_events_left_out": self.training_event_count, "judged_share": 0.5**self.subsample_level}
        lead = f"From the exported ONNX graph, on {metrics['events']:,} events that the model was not trained on."
        if self.subsample_level:
            lead += f" They are a random subsample of one in {2**self.subsample_level:,}."
        if self.training_event_count:
            lead += f" Another {self.training_event_count:,} were used in training and are excluded."
        write_metrics(metrics_path, metrics)
        write_report(report_path, predictor.title, [metrics["summary"], lead], dataset.sources, sections)
        return str(metrics["summary"])

    def _is_sampled(self, keys: np.ndarray) -> np.ndarray:
        return np.asarray(hash_for_subsampling(keys) <= np.uint64((2**64 - 1) >> self.subsample_level))

    def _halve_sample(self) -> None:
        self.subsample_level += 1
        self.chunks = [self._subsample_results(*chunk) for chunk in self.chunks]
        self._event_count = sum(len(keys) for keys, _ in self.chunks)

    def _subsample_results(self, keys: np.ndarray, results: EventResults) -> tuple[np.ndarray, EventResults]:
        """A group with fewer rows, such as a gallery, is subsampled by the first entries of the same mask."""
        if (mask := self._is_sampled(keys)).all():
            return keys, results
        return keys[mask], {
            name: {key: values[mask[: len(values)]] for key, values in group.items()} for name, group in results.items()
        }
