"""HHRecoNN's table, with one row for each candidate: the rows are classified, and evaluated by event."""

import dataclasses
import logging
from typing import Any, Self

import numpy as np

from export.graph.runtime import OnnxModel
from jetwright.arrays import ArrayDict, take_rows
from reco.classification.networks import NETWORKS
from reco.events.container import Events
from reco.events.hashing import splitmix64
from reco.io.formats.source import Source
from reco.io.reading.dataset import Dataset
from reco.io.schema.column_map import ColumnMap, validate_class_weights
from reco.io.schema.labels import Classes
from reco.io.schema.name_index import NameIndex
from reco.io.schema.object_resolver import ObjectResolver
from reco.io.schema.variables import Variables
from reco.registry import validate_network
from reco.statistics.candidates import compute_accuracy, select_best_rows
from reco.statistics.classification import ScoredEvents, check_overtraining, compute_metrics
from training.data.sources import ClassSources
from training.options.groups import FitOptions, JetNetworkOptions, ReadOptions
from training.report.formatting import format_percent, summarise_by_jet_count
from training.report.page import Section
from training.runner.protocols import Evaluation, EventResults
from training.runner.ranking import Ranking
from training.runner.run_directory import Run
from training.tasks.classification.predictor import ClassificationPredictor
from training.tasks.classification.report import build_response_section
from training.tasks.classification.trainer import ClassificationTrainer
from training.tasks.common.report import build_roc_section
from training.tasks.common.schema import select_table_columns

log = logging.getLogger("jetwright")

TARGET_COLUMN = "target"
EVENT_COLUMN = "event_ID"
JET_COUNT_COLUMN = "njets"
REQUIRED_COLUMNS = (TARGET_COLUMN, EVENT_COLUMN, JET_COUNT_COLUMN)
SUBJECT = "a table of candidates"
NETWORK = "dense"
CLASS_LABELS = ["wrong", "true"]  # of the targets 0 and 1, in the metrics and the report


def is_candidate_table(source: Source, variables: Variables) -> bool:
    """Return whether `source` has all of `REQUIRED_COLUMNS`, or lacks one of them and has no jets."""
    missing_count = sum(not NameIndex(source).find_column([name]) for name in REQUIRED_COLUMNS)
    return not missing_count or (missing_count == 1 and not ObjectResolver(source, variables).has_collection("jets"))


class CandidatePredictor(ClassificationPredictor):
    task_name = "candidates"
    title = "Jet assignment from a table of candidates"
    row_name = "rows"

    def open_dataset(self, run: Run, class_sources: ClassSources, options: ReadOptions) -> Dataset:
        resolvers = [ObjectResolver(source, options.load_variables(), run.variables) for _, source in class_sources]
        column_maps = [_resolve_column_map(resolver, self.spec.features) for resolver in resolvers]
        return Dataset.open(column_maps).add_transform(_add_event_keys)

    def get_group_keys(self, events: Events) -> ArrayDict:
        return {"event": events.auxiliary["event"], "tie_break": events.fingerprint}

    def build_group_columns(self, columns: ArrayDict, group_keys: ArrayDict) -> ArrayDict:
        is_best = np.zeros(len(columns["score"]), "int32")
        if len(is_best):
            is_best[select_best_rows(group_keys["event"], columns["score"], group_keys["tie_break"])] = 1
        return {"best": is_best}

    def compare_outputs(self, events: Events, outputs: dict[str, ArrayDict]) -> EventResults:
        rows = self._build_scored_events(events, outputs) | self.get_group_keys(events)
        return {"events": rows | {"jets": events.auxiliary.get("jets", np.zeros(len(events), "float32"))}}

    def evaluate_results(self, evaluation: Evaluation) -> tuple[dict[str, Any], list[Section]]:
        test = evaluation.results["events"]
        training = evaluation.training_results["events"] if evaluation.training_results else None
        event_metrics = compute_accuracy(test)
        row_metrics = compute_metrics(CLASS_LABELS, test)
        accuracies = {"best row": event_metrics["accuracy"], "random row": event_metrics["random_accuracy"]}
        summary = (
            f"The best row is a true one in {format_percent(accuracies['best row']['all'])} of "
            f"{event_metrics['events_with_a_true_row']:,} events that have one; a random row in "
            f"{format_percent(accuracies['random row']['all'])}."
        )
        metrics = {"summary": summary, "network": self.network, "rows": len(test["class"]), **event_metrics}
        metrics["auc"] = row_metrics["auc"]
        if training:
            metrics["overtraining"] = check_overtraining(CLASS_LABELS, *map(_select_independent_rows, (training, test)))
            metrics["overtraining"]["training_auc"] = compute_metrics(CLASS_LABELS, training)["auc"]
        plot, table = summarise_by_jet_count("accuracy", accuracies)
        text = (
            "Among events with a true row, the fraction whose highest-scoring row is true. Tied rows count equally. "
            "If every row is true, as with four jets, any prediction is correct, so compare by jet count."
        )
        return metrics, [
            Section("Accuracy", text, [plot], table),
            build_roc_section(CLASS_LABELS, row_metrics, test, training),
            build_response_section(CLASS_LABELS, metrics, test, training),
        ]

    def rank_variables(self, model: OnnxModel, events: Events, seed: int) -> Ranking:
        # Shuffle, because the first rows of `events` belong to only a few events.
        return super().rank_variables(model, events[np.argsort(events.fingerprint)[:100_000]], seed)


class CandidateTrainer(ClassificationTrainer):
    command = "reco"
    row_name = "rows"
    interface_name = "candidates"
    predictor_type = CandidatePredictor

    @classmethod
    def from_sources(cls, sources: list[Source], variables: Variables, options: FitOptions) -> Self:
        network_options = options.get_group(JetNetworkOptions)
        network = network_options.network or NETWORK
        validate_network(NETWORKS["table"], network, network_options.network_sizes, f" for {SUBJECT}")
        resolvers = [ObjectResolver(source, variables) for source in sources]
        for resolver in resolvers:
            for name in REQUIRED_COLUMNS:
                resolver.resolve_column(name, f"which {SUBJECT} requires")
        features = select_table_columns(resolvers, list(REQUIRED_COLUMNS))
        column_maps = [_resolve_column_map(resolver, features) for resolver in resolvers]
        validate_class_weights(column_maps)
        log.info("Read as %s. %s", SUBJECT, column_maps[0].format_summary())
        return cls(Dataset.open(column_maps).add_transform(_add_event_keys), options, network)

    def assign_strata(self, events: Events) -> np.ndarray:
        """Use a single stratum, so that subsampling retains all rows of an event."""
        return np.zeros(len(events), "int8")


def _resolve_column_map(resolver: ObjectResolver, features: list[str]) -> ColumnMap:
    jet_count_column = resolver.name_index.find_column([JET_COUNT_COLUMN])
    target_column = resolver.resolve_role("label", [TARGET_COLUMN])
    column_map = resolver.build_column_map(
        {"event": [EVENT_COLUMN]},
        values=resolver.resolve_values("features", features),
        classes=Classes(("0", "1")),
        class_column=target_column,
        auxiliary={"jets": jet_count_column} if jet_count_column and target_column else {},
    )
    if "event" not in column_map.identifiers:
        raise resolver.build_missing_error(EVENT_COLUMN, "which groups the rows by event")
    if target_column in column_map.values.values():
        raise resolver.source.build_error(f"{target_column} is both the truth and a variable. Remove it from -j.")
    return column_map


def _add_event_keys(events: Events, column_map: ColumnMap, source_index: int) -> Events:
    """Event numbers repeat between samples, so the key also depends on `source_index`."""
    keys = splitmix64(events.key) + np.uint64(source_index)
    return dataclasses.replace(events, auxiliary=events.auxiliary | {"event": keys})


def _select_independent_rows(rows: ScoredEvents) -> ScoredEvents:
    """Select one true and one wrong row per event. An event's rows are correlated, which would reduce the p-value."""
    groups = rows["event"] * np.uint64(2) + rows["class"].astype("uint64")
    return take_rows(rows, select_best_rows(groups, np.zeros(len(groups)), rows["tie_break"]))
