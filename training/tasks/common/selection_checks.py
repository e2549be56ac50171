"""Checks that a fit can apply its object selection to its inputs."""

from collections.abc import Sequence

import numpy as np

from reco.events.container import Events
from reco.io.reading.dataset import detect_units
from reco.io.schema.column_map import ColumnMap
from reco.physics.expressions import find_variables, parse_cut
from reco.physics.object_selection import ObjectSelection
from training.tasks.common.selection_file import load_stored_selection


def validate_selection_units(selection: ObjectSelection, column_maps: Sequence[ColumnMap], units: str | None) -> None:
    """Check that each prepared file is in the graph's units, in which its stored cuts on pt and mass are evaluated."""
    cut_fields = {variable.id for cut in selection.cuts.values() for variable in find_variables(parse_cut(cut))}
    if units or len(column_maps) == 1 or not cut_fields & {"pt", "mass"}:
        return
    graph_units = None
    for column_map in column_maps:
        if not ((stored := load_stored_selection(column_map.source)) and stored.select):
            continue
        graph_units = graph_units or detect_units(column_maps)
        if (file_units := detect_units([column_map])) not in (None, graph_units):
            raise column_map.source.build_error(
                f"its stored selection is in {file_units}, but the graph would be in {graph_units}, the units of "
                f"{column_maps[0].source.label}. Prepare the inputs in the same units, and list a prepared file first."
            )


def validate_fold_identifiers(selection: ObjectSelection, column_maps: Sequence[ColumnMap]) -> None:
    """Without event numbers, C++ computes the fold from the hash of all jets, and the fit from the selected jets."""
    for column_map in column_maps:
        if "event" not in column_map.identifiers and (selection.overlaps or "jets" in selection.cuts):
            raise column_map.source.build_error(
                'has no event numbers, which --folds requires with a selection of jets. Pass -j {"event": "NAME"}.'
            )


def validate_btag_threshold(selection: ObjectSelection, events: Events, column_map: ColumnMap) -> None:
    """Check that `events`, which must contain a jet, have jets on both sides of the b-tag threshold."""
    if (threshold := selection.btag_threshold) is None:
        return
    jets = events.inputs["jets"]
    tags = jets[..., selection.fields["jets"].index("btag")][jets[..., 0] > 0]
    if not np.min(tags) < threshold <= np.max(tags):
        raise column_map.source.build_error(
            f"--btag-threshold {threshold:g} separates no jets: btag ranges from {tags.min():g} to {tags.max():g}."
        )
