"""The results of an attribution method, and their output files."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from export.graph.interface import deduplicate_names
from jetwright.arrays import ArrayDict, take_rows
from reco.events.container import Events
from reco.explain.shapley import compute_importance
from reco.io.formats.writers import prepend_passthrough_columns, write_chunks
from reco.io.schema.column_map import ColumnMap
from training.report.page import Section
from training.runner.ranking import write_ranking

if TYPE_CHECKING:
    import shap


@dataclass(frozen=True)
class Attributions:
    """For each event, `base` and the `values` sum to `output`."""

    events: Events
    names: list[str]
    values: np.ndarray  # [events, variables]
    base: np.ndarray
    output: np.ndarray
    variable_values: np.ndarray  # [events, variables]: the inputs, for plotting
    columns: ArrayDict = field(default_factory=dict)  # additional columns of attributions.csv
    arrays: ArrayDict = field(default_factory=dict)  # the content of attributions.npz, such as per-pixel attributions

    def rank_variables(self) -> list[tuple[str, float, float]]:
        mean, error = compute_importance(self.values, self.events.weights)
        return sorted(zip(self.names, mean.tolist(), error.tolist(), strict=True), key=lambda entry: -entry[1])

    def to_shap_explanation(self) -> shap.Explanation:
        import shap

        order = self.events.auxiliary["entry"].argsort()
        variable_values = self.variable_values[order]
        return shap.Explanation(self.values[order], self.base[order], variable_values, feature_names=self.names)

    def write_files(self, directory: Path, column_map: ColumnMap) -> None:
        write_ranking(directory, self.rank_variables())
        table = {"entry": self.events.auxiliary["entry"], "output": self.output, "base": self.base} | self.columns
        order = table["entry"].argsort()
        table |= dict(zip(deduplicate_names(self.names, table), self.values.T, strict=True))
        passthrough = column_map.name_identifiers(self.events.identifiers) | column_map.name_spectators(self.events)
        table = prepend_passthrough_columns(table, passthrough)
        write_chunks(directory / "attributions.csv", [take_rows(table, order)], tree="")
        if self.arrays:
            arrays: dict[str, Any] = take_rows(self.arrays, order)
            np.savez_compressed(directory / "attributions.npz", **arrays)


@dataclass(frozen=True)
class ExplanationResult:
    attributions: Attributions
    metrics: dict[str, Any]
    sections: list[Section]
