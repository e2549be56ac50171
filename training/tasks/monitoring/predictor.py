"""Applies and evaluates a monitor."""

import dataclasses
import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from export.graph.runtime import OnnxModel
from jetwright.arrays import ArrayDict, map_batches, take_rows
from reco.events.container import Events, concatenate_tables
from reco.io.reading.dataset import Dataset
from reco.monitoring.spec import MonitorSpec
from reco.statistics.monitoring import compute_holdout_metrics, compute_metrics
from training.data.model_inputs import get_spec_arguments
from training.data.sources import ClassSources
from training.data.spill import SpillFile
from training.options.groups import ReadOptions
from training.report.formatting import format_percent
from training.report.page import Section
from training.runner.parity_inputs import build_parity_inputs
from training.runner.protocols import Evaluation, EventResults, Predictor
from training.runner.ranking import Ranking, rank_variables
from training.runner.run_directory import Run
from training.tasks.common.classes import build_score_columns
from training.tasks.monitoring import report
from training.tasks.monitoring.metadata import MonitorMetadata
from training.tasks.monitoring.schema import decode_faults, list_faults, open_monitor_dataset

BATCH_VALUES = 1 << 19
MAX_RANKED_SAMPLES = 32


@dataclasses.dataclass(frozen=True)
class MonitorPredictor(Predictor):
    spill_file: SpillFile | None = None  # contains the images of a fit, whose events have only a `row`
    # For each left-out fault, the name of the variant that was trained without it.
    left_out_variants: dict[str, str] = dataclasses.field(default_factory=dict)
    title = "Monitoring"
    row_name = "samples"

    @cached_property
    def metadata(self) -> MonitorMetadata:
        return MonitorMetadata.model_validate(self.interface.details)

    @cached_property
    def spec(self) -> MonitorSpec:
        arguments = get_spec_arguments(self.interface.inputs)
        return MonitorSpec(faults=self.metadata.verdicts[2:], patch=self.metadata.patch, **arguments)

    def open_dataset(self, run: Run, class_sources: ClassSources, options: ReadOptions) -> Dataset:
        return open_monitor_dataset(class_sources, options.load_variables(), run.variables, self.spec.image)

    def get_batch_size(self, jet_count: int = 0) -> int:
        return max(1, BATCH_VALUES // math.prod(self.spec.image))

    def _read_images(self, events: Events) -> np.ndarray:
        return self.spill_file.read(events.inputs["row"]) if self.spill_file else events.inputs["image"]

    def iter_batches(self, events: Events) -> Iterator[tuple[np.ndarray, ArrayDict]]:
        batch_size = self.get_batch_size()
        for rows in np.split(np.arange(len(events)), range(batch_size, len(events), batch_size)):
            yield rows, {"image": self._read_images(events[rows])}

    def build_parity_inputs(self, events: Events) -> list[ArrayDict]:
        """Include a sample of each class, and a constant image, channel and column."""
        assert events.truth is not None
        class_rows = np.unique(events.truth, return_index=True)[1][:12]
        events = events[np.r_[class_rows, np.arange(min(len(events), 12))]]
        events = dataclasses.replace(events, inputs={"image": self._read_images(events)})
        dead_images = events.inputs["image"][:3].copy()
        dead_images[0] = 0
        dead_images[1, ..., 0] = 1
        dead_images[2, :, 0] = 0
        return [*build_parity_inputs(events, self.spec, len(events)), {"image": dead_images}]

    def build_columns(self, outputs: ArrayDict) -> ArrayDict:
        columns = {"score": outputs["score"], "verdict": np.array(self.spec.verdicts)[outputs["verdict"].astype(int)]}
        if self.spec.faults:
            columns |= build_score_columns(self.spec.faults, outputs["class_scores"][:, 1:])
        return columns

    def compare_outputs(self, events: Events, outputs: dict[str, ArrayDict]) -> EventResults:
        assert events.truth is not None
        samples = outputs[self.network] | {"truth": events.truth}
        rows = np.unique(np.concatenate(report.select_gallery_rows(samples)))
        gallery = take_rows(samples, rows) | {"image": report.build_thumbnails(self._read_images(events[rows]))}
        results = {
            variant: {name: values for name, values in output.items() if name != "heat_map"}
            for variant, output in outputs.items()
        }
        return results | {"samples": {"truth": events.truth}, "gallery": gallery}

    def evaluate_results(self, evaluation: Evaluation) -> tuple[dict[str, Any], list[Section]]:
        truth = evaluation.results["samples"]["truth"]
        faults = list_faults(evaluation.dataset)
        verdicts = self.spec.verdicts
        samples = evaluation.results[self.network] | {"labels": decode_faults(evaluation.dataset, truth, faults)}
        metrics = compute_metrics(faults, verdicts, samples)
        summary = f"False alarms in {format_percent(metrics['false_alarms'])} of {(truth == 0).sum():,} normal samples"
        sections = [report.build_score_section(samples["score"], truth > 0, self.metadata.false_alarms)]
        if truth.any():
            summary += f"; of {(truth > 0).sum():,} faulty ones, {format_percent(metrics['flagged'])} are flagged and "
            summary += f"{format_percent(metrics['named'])} correctly identified"
            sections.append(report.build_class_section(metrics))
            sections.append(report.build_confusion_section(metrics["confusion"], verdicts))
        if self.left_out_variants:
            metrics["left_out"] = {name: self._evaluate_left_out(evaluation, name) for name in self.left_out_variants}
            sections.append(report.build_left_out_section(metrics["left_out"]))
        gallery = evaluation.results["gallery"]
        gallery = gallery | {"labels": decode_faults(evaluation.dataset, gallery["truth"], faults)}
        sections.append(report.build_gallery_section(gallery, faults, verdicts))
        return {"summary": f"{summary}.", "events": len(truth), "verdicts": verdicts, **metrics}, sections

    def _evaluate_left_out(self, evaluation: Evaluation, fault: str) -> dict[str, Any]:
        """Use the normal test samples, and the samples with only `fault`, since a known fault would also be flagged."""
        splits = [evaluation.results, *filter(None, [evaluation.training_results])]
        samples = concatenate_tables([split["samples"] | split[self.left_out_variants[fault]] for split in splits])
        truth = samples.pop("truth")
        is_test = np.arange(len(truth)) < len(evaluation.results["samples"]["truth"])
        has_only_fault = truth == 1 << evaluation.dataset.class_names.index(fault)
        return compute_holdout_metrics(has_only_fault, is_test & (truth == 0), samples)

    def rank_variables(self, model: OnnxModel, events: Events, seed: int) -> Ranking:
        def predict_scores(batch: ArrayDict) -> np.ndarray:
            return map_batches(model, batch, self.get_batch_size())["score"]

        events = events[:MAX_RANKED_SAMPLES]
        inputs = {"image": self._read_images(events)}
        return rank_variables(predict_scores, model.interface.inputs, inputs, events.weights, seed)
