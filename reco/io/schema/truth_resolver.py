"""Resolution of the truth columns of a jet assignment, and inference of their topology."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jetwright.errors import InputError, suggest_names
from reco.io.formats.source import translate_read_errors
from reco.io.formats.spanet import find_target_columns
from reco.io.schema.column_map import GENERATOR_FIELDS
from reco.io.schema.object_resolver import Fields, ObjectResolver
from reco.physics.kinematics import KINEMATIC_FIELDS
from reco.physics.topology import Topology, load_builtin_topologies


class DecayResolver(ObjectResolver):
    def resolve_inputs_and_truth(self, topology: Topology, fields: Fields, scalars: list[str]) -> dict[str, Any]:
        """Return the `ColumnMap` entries for the inputs and for the first representation of truth in the source."""
        for name in self.variables.truth:
            if name not in topology.products:
                raise InputError(f"-j: {topology.name} has no product {name}. {suggest_names(name, topology.products)}")
        entries = self.resolve_inputs(fields, scalars) | {"topology": topology}
        if indices := self._resolve_index_columns(topology):
            entries["truth_indices"] = indices
        elif labels := self.find_field_columns("jets", "parton"):
            entries["parton_labels"] = labels
        elif self.has_collection("quarks"):
            entries["quarks"] = self.resolve_collection("quarks", KINEMATIC_FIELDS[:3])
        elif topology.pdg and self.has_collection("generator"):
            entries["generator"] = self.resolve_collection("generator", GENERATOR_FIELDS)
        return entries

    def find_auxiliary_columns(self, topology: Topology) -> dict[str, str]:
        """Return the columns of SPANet's target masks and target weights, by role.

        The weights are omitted if `--weight` is `none`, or names one of them as the event weight.
        """
        indices = self._resolve_index_columns(topology)
        masks = find_target_columns(self.source, topology, indices, "MASK")
        weights = find_target_columns(self.source, topology, indices, "WEIGHT")
        variables = self._get_variables("weight")
        is_event_weight = variables.weight and self.name_index.find_column([variables.weight]) in weights.values()
        return masks if is_event_weight or variables.is_disabled("weight") else masks | weights

    def has_indices(self, topology: Topology) -> bool:
        return all(self._find_index_column(product) for product in topology.products)

    def count_partons(self) -> int:
        """Return the number of quarks, or the largest parton label, in the first chunk that has any; otherwise 0."""
        labels = self.find_field_columns("jets", "parton")
        columns = labels or self.find_field_columns("quarks", "pt") or self.find_field_columns("quarks", "px")
        with translate_read_errors(self.source.label):
            for chunk in self.source.iter_chunks(columns) if columns else ():
                if labels:
                    count = int(max(np.nanmax(np.ma.filled(values, 0), initial=0) for values in chunk.values()))
                else:
                    count = sum(values.shape[1] if values.ndim == 2 else 1 for values in chunk.values())
                if count:
                    return count
        return 0

    def _find_index_column(self, product: str) -> str | None:
        if name := self.variables.truth.get(product):
            return self.resolve_column(name, f"which -j specifies for {product}")
        defaults = [product, f"truth_{product}", f"{product}_index", f"{product}_idx"]
        return self.name_index.find_column([*filter(None, [self.saved_variables.truth.get(product)]), *defaults])

    def _resolve_index_columns(self, topology: Topology) -> list[str]:
        columns = {product: self._find_index_column(product) for product in topology.products}
        if any(columns.values()) and (missing := [product for product, column in columns.items() if not column]):
            reason = f'a product of {topology.name}; check -t, or map it under "truth" in -j'
            raise self.build_missing_error(missing[0], reason)
        return list(filter(None, columns.values()))


def infer_topology(resolvers: Sequence[DecayResolver]) -> Topology:
    """Return the only built-in topology that matches the truth. Sources without truth are ignored."""
    builtins = load_builtin_topologies()
    by_source = [matches for resolver in resolvers if (matches := list(filter(resolver.has_indices, builtins)))]
    resolver = resolvers[0]
    if by_source:
        common = [topology for topology in builtins if all(topology in matches for matches in by_source)]
        matches = common or by_source[0]  # a source that does not match is reported when its column map is built
        product_count = max(len(topology.products) for topology in matches)
        matches = [topology for topology in matches if len(topology.products) == product_count]
    else:
        product_count = 0
        for candidate in resolvers:
            # Every event with quarks has all of them, whereas a small file may lack the largest parton label.
            may_have_more = not product_count or candidate.find_field_columns("jets", "parton")
            if may_have_more and (parton_count := candidate.count_partons()) > product_count:
                resolver = candidate
                product_count = parton_count
        matches = [topology for topology in builtins if len(topology.products) == product_count]
        with_context = [item for item in matches if item.context and all(map(resolver.has_collection, item.context))]
        matches = with_context or matches
    if len(matches) == 1:
        return matches[0]
    if matches:
        names = " and ".join(topology.name for topology in matches)
        raise resolver.source.build_error(f"the truth matches {names}. Select one with -t.")
    resolver.resolve_collection("jets", KINEMATIC_FIELDS)  # missing jets are reported before missing truth
    names = "; ".join(f"{topology.name} ({topology.products[0]}, …)" for topology in builtins)
    raise resolver.source.build_error(
        f"found no truth that matches a built-in topology: {names}. Truth is a {resolver.source.column_term} of jet "
        "indices for each product, or generator quarks (GenQuark_pt, …). Map it with -j, or pass the topology to -t, "
        "which GenPart requires."
    )
