"""Resolve the topology and the columns of a set of sources, for `training.reco` and `training.prepare`."""

import dataclasses
import fnmatch
import logging
import re
from collections.abc import Iterable
from typing import Any

from jetwright.errors import InputError, suggest_names
from reco.events.container import Events
from reco.io.formats.discovery import open_sources
from reco.io.formats.source import Source, translate_read_errors
from reco.io.formats.spanet import apply_target_weights, find_class_columns
from reco.io.reading.dataset import Dataset
from reco.io.schema.column_map import ColumnMap, validate_class_weights, warn_default_weights
from reco.io.schema.labels import Classes, OptionalClasses
from reco.io.schema.object_resolver import Fields, ObjectResolver
from reco.io.schema.selection_resolver import resolve_selection
from reco.io.schema.truth_resolver import DecayResolver, infer_topology
from reco.io.schema.variables import Variables
from reco.physics.matching import MATCH_RADIUS
from reco.physics.naming import to_singular
from reco.physics.object_selection import ObjectSelection
from reco.physics.topology import Topology, load_topology_and_variables
from training.data.sources import ClassSources, open_class_sources, resolve_column_maps
from training.tasks.assignment.options import DecayOptions, ReportOptions, SelectionOptions
from training.tasks.common.selection_checks import (
    validate_btag_threshold,
    validate_fold_identifiers,
    validate_selection_units,
)
from training.tasks.common.selection_file import merge_stored_selections, warn_about_missing_objects

log = logging.getLogger("jetwright")

MASS_POINT_COLUMNS = ("massPoint",)


@dataclasses.dataclass(frozen=True)
class DecaySchema:
    """The topology and the variables that an assignment model reads."""

    topology: Topology
    fields: Fields  # the network's; a selection may read additional ones
    scalars: list[str]
    selection: ObjectSelection | None
    classes: Classes = dataclasses.field(default_factory=OptionalClasses)

    def build_column_maps(
        self, sources: ClassSources, variables: Variables, options: DecayOptions, saved_names: Variables | None = None
    ) -> list[ColumnMap]:
        fields = self.selection.fields if self.selection else self.fields

        def resolve_entries(object_resolver: ObjectResolver) -> dict[str, Any]:
            resolver = DecayResolver(object_resolver.source, variables, saved_names)
            auxiliary = _find_mass_point_column(resolver, options.get_group(ReportOptions).mass_point)
            return resolver.resolve_inputs_and_truth(self.topology, fields, self.scalars) | {
                "selection": self.selection,
                "match_radius": options.match_radius or MATCH_RADIUS,
                "auxiliary": auxiliary | resolver.find_auxiliary_columns(self.topology),
            }

        maps = resolve_column_maps(sources, self.classes, variables, saved_names, resolve_entries, default_labels=())
        warn_about_missing_objects(self.selection, self.fields, [source for _, source in sources])
        auxiliary_columns = [item for column_map in maps for item in column_map.auxiliary.items()]
        if weight_columns := [column for role, column in auxiliary_columns if role.endswith("/WEIGHT")]:
            log.info(
                "Target weights: %s. An event's weight is multiplied by their mean over its matched particles; a "
                "particle of weight 0 counts as unmatched.",
                ", ".join(dict.fromkeys(weight_columns)),
            )
        return _apply_sample_weights(_make_auxiliary_optional(maps), options.sample_weights or {})

    def open_background(self, inputs: Any, saved_names: Variables, units: str) -> Dataset:
        """Open `inputs` without truth or classes. Columns may have the default names or `saved_names`."""
        sources: ClassSources = [(None, source) for _, source in open_class_sources(inputs)]
        column_maps = dataclasses.replace(self, classes=OptionalClasses()).build_column_maps(
            sources, Variables(label=None, spectators=[]), DecayOptions(), saved_names
        )
        warn_default_weights(column_maps)
        no_truth: dict[str, Any] = {"generator": {}, "quarks": {}, "parton_labels": [], "truth_indices": []}
        return Dataset.open([dataclasses.replace(column_map, **no_truth) for column_map in column_maps], None, units)


def read_events(inputs: Any, *, need_truth: bool = True, **options: Any) -> Events:
    """Read and truth-match all events of `inputs`. `options` are the fields of `SelectionOptions`."""
    parsed = SelectionOptions.parse(**options)
    sources: ClassSources = [(None, source) for source in open_sources(inputs)]
    _, _, column_maps = resolve_decay(sources, parsed.load_variables(), parsed, need_truth)
    return Events.concatenate(list(Dataset.open(column_maps, parsed.units)))


def open_weighted_dataset(column_maps: list[ColumnMap], input_units: str | None, units: str | None = None) -> Dataset:
    """Open a dataset whose event weights include SPANet's target weights."""
    return Dataset.open(column_maps, input_units, units).add_transform(_apply_target_weights)


def _apply_target_weights(events: Events, column_map: ColumnMap, source_index: int) -> Events:
    assert column_map.topology
    return apply_target_weights(events, column_map.topology)


def select_assignable(topology: Topology, events: Events) -> Events:
    """Drop the events with fewer jets than products, for which the graph predicts nothing."""
    has_enough_jets = events.count_jets() >= len(topology.products)
    return events if has_enough_jets.all() else events[has_enough_jets]


def resolve_decay(
    class_sources: ClassSources, variables: Variables, options: SelectionOptions, need_truth: bool = True
) -> tuple[DecaySchema, Variables, list[ColumnMap]]:
    """The first source determines the fields and scalars; all sources determine the topology and optional context."""
    sources = [source for _, source in class_sources]
    topology, variables = _resolve_topology(sources, variables, options)
    resolver = DecayResolver(sources[0], variables)
    fields, scalars = resolver.select_inputs(["jets", *topology.context])
    options = merge_stored_selections(options, sources, fields)
    selection = resolve_selection(resolver, fields, options.select or [], options.overlap or {}, options.btag_threshold)
    schema = DecaySchema(topology, fields, scalars, selection)
    column_maps = schema.build_column_maps(class_sources, variables, options)
    if not need_truth and not all(column_map.has_truth for column_map in column_maps):  # data mixed with simulation
        column_maps = [dataclasses.replace(column_map, generator={}) for column_map in column_maps]
    expects_truth = need_truth or any(column_map.has_truth for column_map in column_maps)
    for column_map in column_maps:
        if expects_truth and not column_map.has_truth:
            raise column_map.source.build_error(
                f"no truth for {topology.name}. Expected jet indices named {', '.join(topology.products)}, generator "
                "quarks (GenQuark_pt, …), jet_parton, or GenPart and a topology with pdg. Check -t, or name the truth "
                "columns with -j."
            )
        if column_map.has_classes != column_maps[0].has_classes:
            raise column_map.source.build_error(f"either it or {sources[0].label} has no classes. Label both.")
    if not need_truth:
        column_maps = _make_auxiliary_optional([_add_class_columns(column_map) for column_map in column_maps])
    validate_class_weights(column_maps)
    if selection:
        validate_selection_units(selection, column_maps, options.units)
    log.info("%s", column_maps[0].format_summary())
    return schema, variables, column_maps


def _resolve_topology(sources: list[Source], variables: Variables, options: DecayOptions) -> tuple[Topology, Variables]:
    """Return the topology with its optional context resolved, and `variables` merged with the topology file's."""
    # Name lookups need only one source for each distinct set of columns.
    distinct_sources = {tuple(source.columns): source for source in sources}.values()
    if options.topology:
        topology, file_names = load_topology_and_variables(options.topology)
        label = file_names.pop("label", None)
        label_columns = (ObjectResolver(source, variables).find_columns([label]) for source in distinct_sources)
        if label and isinstance(options, ReportOptions) and any(label_columns):
            file_names["label"] = label
        _rename_prepared_inputs(file_names, ObjectResolver(sources[0], variables), ["jets", *topology.context])
        for key, value in variables.to_dict().items():
            file_names[key] = file_names[key] | value if isinstance(file_names.get(key), dict) else value
        variables = Variables.load(file_names)
    else:
        topology = infer_topology([DecayResolver(source, variables) for source in sources])
        log.info("Topology: %s, the built-in topology that matches the truth.", topology.name)
    optional = _find_optional_context(topology, (ObjectResolver(source, variables) for source in distinct_sources))
    context = {"context": topology.context | optional, "optional_context": {}}
    return Topology.model_validate(topology.model_dump() | context), variables


def _find_optional_context(topology: Topology, resolvers: Iterable[ObjectResolver]) -> dict[str, int]:
    """Return the optional context that every source has, and log the rest."""
    context = dict(topology.optional_context)
    for resolver in resolvers if context else ():
        if missing := [name for name in context if not resolver.has_momenta(name)]:
            context = {name: count for name, count in context.items() if name not in missing}
            log.warning(
                '%s: optional context not found, so not used: %s. Name it with -j, as in {"%s": {"prefix": "NAME"}}.',
                resolver.source.label,
                ", ".join(missing),
                missing[-1],
            )
    return context


def _rename_prepared_inputs(names: dict[str, Any], resolver: ObjectResolver, collections: list[str]) -> None:
    """Adapt `names`, the `-j` content of a SPANet event file, in place to the collection names of a prepared file."""
    for collection in (name for name in collections if name in names):
        group = names[collection]["prefix"]
        prefix = to_singular(collection)
        group_columns = [f"{group}_{field}" for field in ("pt", "px", "met")]
        if resolver.find_columns([f"{prefix}_pt"]) and not resolver.find_columns(group_columns):
            names[collection] = {"prefix": prefix}
            names["use"] = [re.sub(f"^{re.escape(group)}/", f"{prefix}/", variable) for variable in names["use"]]


def _add_class_columns(column_map: ColumnMap) -> ColumnMap:
    """Map SPANet's event classes as auxiliary columns, so that `training.prepare` copies them to its output."""
    with translate_read_errors(column_map.source.label):
        columns = find_class_columns(column_map.source)
    columns = {role: column for role, column in columns.items() if column not in column_map.spectators}
    return dataclasses.replace(column_map, auxiliary=column_map.auxiliary | columns)


def _make_auxiliary_optional(column_maps: list[ColumnMap]) -> list[ColumnMap]:
    """Make every role optional in every map, so that a source without the column gets the role's default."""
    roles = frozenset(role for column_map in column_maps for role in column_map.auxiliary)
    return [dataclasses.replace(column_map, optional_roles=roles) for column_map in column_maps]


def validate_selection(schema: DecaySchema, events: Events, dataset: Dataset, has_folds: bool) -> None:
    assert schema.selection
    product_count = len(schema.topology.products)
    if (max_jet_count := events.count_jets().max()) < product_count:
        raise dataset.sources[0].build_error(
            f"the selection leaves no event with the {product_count} jets of {schema.topology.name}; the maximum is "
            f"{max_jet_count}. Loosen --select or --overlap. The cuts are in {dataset.units}."
        )
    validate_btag_threshold(schema.selection, events, dataset.column_maps[0])
    if has_folds:
        validate_fold_identifiers(schema.selection, list(dataset.column_maps))


def _find_mass_point_column(resolver: DecayResolver, requested: str | None) -> dict[str, str]:
    """Return the auxiliary role `mass_point` with its column, or an empty dict if the source has none."""
    if requested:
        return {"mass_point": resolver.resolve_column(requested, "which --mass-point names")}
    with translate_read_errors(resolver.source.label):
        column = resolver.name_index.find_column(MASS_POINT_COLUMNS)
        return {"mass_point": column} if column and resolver.source.is_numeric_column(column) else {}


def _apply_sample_weights(column_maps: list[ColumnMap], factors: dict[str, float]) -> list[ColumnMap]:
    def is_match(source: Source, pattern: str) -> bool:
        names = filter(None, [source.label, source.path])
        return any(str(name) == pattern or fnmatch.fnmatch(f"/{name}", f"*/{pattern}") for name in names)

    sources = [column_map.source for column_map in column_maps]
    for pattern in factors:
        if not any(is_match(source, pattern) for source in sources):
            suggestion = suggest_names(pattern, [source.label for source in sources])
            raise InputError(f"--sample-weights: no input matches {pattern}. {suggestion}")
    weighted = []
    for source, column_map in zip(sources, column_maps, strict=True):
        patterns = [pattern for pattern in factors if is_match(source, pattern)]
        if len(patterns) > 1:
            raise source.build_error(f"matches both {patterns[0]} and {patterns[1]} in --sample-weights. Narrow one.")
        weighted.append(dataclasses.replace(column_map, sample_weight=factors[patterns[0]]) if patterns else column_map)
    return weighted
