"""Maps a classifier's sources to its inputs: events with their object selection, a table, or images."""

import dataclasses
import functools
import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from jetwright.errors import InputError
from reco.classification.spec import ClassifierSpec, InputType
from reco.events.container import Events
from reco.io.formats.source import Source
from reco.io.formats.spanet import NO_CLASS
from reco.io.reading.dataset import Dataset
from reco.io.schema.column_map import ColumnMap, validate_class_weights
from reco.io.schema.labels import OptionalClasses
from reco.io.schema.object_resolver import TRUTH_COLLECTIONS, Fields, ObjectResolver
from reco.io.schema.selection_resolver import resolve_selection
from reco.io.schema.variables import Variables
from reco.physics.object_selection import ObjectSelection
from training.data.sources import ClassSources, resolve_column_maps
from training.options.groups import ObjectOptions, ReadOptions
from training.runner.run_directory import Run
from training.tasks.classification.options import INPUT_TYPE_LABELS, ClassifyOptions
from training.tasks.common.schema import select_table_columns
from training.tasks.common.selection_checks import validate_fold_identifiers, validate_selection_units
from training.tasks.common.selection_file import merge_stored_selections, warn_about_missing_objects
from training.tasks.common.table_selection import validate_table_selection

log = logging.getLogger("jetwright")

DEFAULT_COLLECTIONS = ("photons", "electrons", "muons", "leptons", "taus", "met")


def detect_input_type(source: Source, variables: Variables) -> InputType:
    resolver = ObjectResolver(source, variables)
    user_columns = [resolver.name_index.find_column([name]) for name in variables.use or []]
    is_all_numeric = user_columns and all(column and source.is_numeric_column(column) for column in user_columns)
    if variables.features or (is_all_numeric and not variables.collections):
        return "table"
    if source.images:
        return "images"
    return "events" if variables.collections or _has_momenta(resolver, "jets") else "table"


def open_fit_dataset(
    input_type: InputType, class_sources: ClassSources, variables: Variables, options: ClassifyOptions
) -> tuple[Dataset, Fields]:
    """Return the dataset and the network's fields. The dataset also reads the fields that only the selection uses."""
    sources = [source for _, source in class_sources]
    resolve_inputs = _build_input_resolver(input_type, sources, variables)
    inputs = resolve_inputs(ObjectResolver(sources[0], variables))
    fields = inputs.get("fields", {})
    if selection := _resolve_selection(options, sources, variables, fields) if fields else None:
        resolve_inputs = functools.partial(_resolve_selected_inputs, selection, list(inputs["values"]))
    column_maps = resolve_column_maps(class_sources, OptionalClasses(), variables, None, resolve_inputs)
    for column_map in column_maps:
        if not column_map.has_truth:
            raise column_map.source.build_error(
                "has no classes. Pass a label column to --label, or pass -i signal=a.root background=b.root."
            )
    validate_class_weights(column_maps)
    if selection:
        validate_selection_units(selection, column_maps, options.units)
        if options.folds:
            validate_fold_identifiers(selection, column_maps)
    log.info("Read as %s; --kind overrides this. %s", INPUT_TYPE_LABELS[input_type], column_maps[0].format_summary())
    if input_type == "events" and (unused := column_maps[0].list_unused_columns()):
        listing = ", ".join([*unused[:8], "…"] if len(unused) > 8 else unused)
        log.info("Not used: %s. Add columns with --scalars or -j, or use all with --kind table.", listing)
    return Dataset.open(column_maps, options.units).add_transform(mask_unlabelled_events), fields


def open_apply_dataset(spec: ClassifierSpec, run: Run, class_sources: ClassSources, options: ReadOptions) -> Dataset:
    def resolve_inputs(resolver: ObjectResolver) -> dict[str, Any]:
        if spec.selection:
            return _resolve_selected_inputs(spec.selection, spec.scalars, resolver)
        if spec.input_type == "events":
            return resolver.resolve_inputs(spec.fields, spec.scalars)
        return resolver.resolve_table_or_image(spec.features, spec.image)

    classes = OptionalClasses(spec.classes)
    column_maps = resolve_column_maps(class_sources, classes, options.load_variables(), run.variables, resolve_inputs)
    if spec.input_type == "events":
        warn_about_missing_objects(spec.selection, spec.fields, [source for _, source in class_sources])
    elif spec.input_type == "table":
        validate_table_selection(run.model.interface.details, column_maps)
    input_units = options.get_group(ObjectOptions).units or spec.units
    return Dataset.open(column_maps, input_units, spec.units).add_transform(mask_unlabelled_events)


def mask_unlabelled_events(events: Events, column_map: ColumnMap, source_index: int) -> Events:
    """Set the weight of unlabelled events to 0, so that they are scored, but excluded from training and metrics."""
    return dataclasses.replace(events, weights=np.where(events.truth == NO_CLASS, 0, events.weights))


def _has_momenta(resolver: ObjectResolver, collection: str) -> bool:
    try:
        return resolver.has_momenta(collection)
    except InputError:  # A table's column names often match a collection only partially.
        return False


def _build_input_resolver(
    input_type: InputType, sources: list[Source], variables: Variables
) -> Callable[[ObjectResolver], dict[str, Any]]:
    """Unless `variables` names the inputs, use those that all `sources` have, so that none leaks the class."""
    resolvers = [ObjectResolver(source, variables) for source in sources]
    if input_type == "images":
        shape = resolvers[0].build_column_map(image=resolvers[0].resolve_image()).image_shape
        return lambda resolver: resolver.resolve_table_or_image([], shape)
    if input_type == "table":
        features = select_table_columns(resolvers, [variables.label])
        return lambda resolver: resolver.resolve_table_or_image(features, ())
    defaults = [name for name in DEFAULT_COLLECTIONS if all(_has_momenta(resolver, name) for resolver in resolvers)]
    mappings = {name: fields for name, fields in variables.collections.items() if name not in TRUTH_COLLECTIONS}
    names = [name for name in dict.fromkeys(["jets", *defaults, *mappings]) if mappings.get(name, {}).get("pt", name)]
    (fields, scalars), *other_inputs = [resolver.select_inputs(names) for resolver in resolvers]
    for other_fields, _ in other_inputs:
        fields = {name: [field for field in fields[name] if field in other_fields[name]] for name in fields}
    return lambda resolver: resolver.resolve_inputs(fields, scalars)


def _resolve_selection(
    options: ClassifyOptions, sources: list[Source], variables: Variables, fields: Fields
) -> ObjectSelection | None:
    """Combine `options` with the stored selections of `sources`, for a network whose inputs are `fields`."""
    combined = merge_stored_selections(options, sources, fields)
    try:
        resolver = ObjectResolver(sources[0], variables)
        selection = resolve_selection(
            resolver, fields, combined.select or [], combined.overlap or {}, combined.btag_threshold
        )
        if selection:
            for source in sources:
                resolver = _restore_overlap_collections(ObjectResolver(source, variables), selection)
                for name, field_names in selection.fields.items():
                    resolver.resolve_collection(name, field_names)
    except InputError as error:
        raise InputError(f"The selection {combined.format_selection()} must apply to every input. {error}") from None
    return selection


def _resolve_selected_inputs(
    selection: ObjectSelection, scalars: list[str], resolver: ObjectResolver
) -> dict[str, Any]:
    """Return the `ColumnMap` arguments for `scalars` and the fields of `selection`, which include the network's."""
    resolver = _restore_overlap_collections(resolver, selection)
    return resolver.resolve_inputs(selection.fields, scalars) | {"selection": selection}


def _restore_overlap_collections(resolver: ObjectResolver, selection: ObjectSelection) -> ObjectResolver:
    """`{"muons": {"pt": null}}` in `-j` removes a collection from the network, but overlap removal still reads it."""
    mappings = {
        name: {field: column for field, column in mapping.items() if column or field != "pt"}
        for name, mapping in resolver.variables.collections.items()
        if name in selection.overlaps
    }
    variables = Variables.load(resolver.variables.to_dict() | mappings)
    return ObjectResolver(resolver.source, variables, resolver.saved_variables)
