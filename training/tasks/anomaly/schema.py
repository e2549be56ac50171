"""Resolve the input variables and the mass column of an anomaly score."""

import itertools
import logging
from typing import Any

import numpy as np

from jetwright.errors import InputError
from reco.anomaly.spec import AnomalySpec
from reco.events.container import Events
from reco.io.formats.discovery import open_sources
from reco.io.reading.weights import match_weight_scales, normalise_weights
from reco.io.schema.column_map import ColumnMap, validate_class_weights, warn_default_weights
from reco.io.schema.labels import Classes
from reco.io.schema.name_index import normalise_name
from reco.io.schema.object_resolver import ObjectResolver
from reco.io.schema.table_features import list_unassigned_columns, warn_unused_columns
from reco.io.schema.variables import Variables
from reco.physics import dijet
from reco.statistics.regions import Regions
from training.data.sources import ClassSources, resolve_column_maps, run_jobs, validate_distinct_sources
from training.tasks.common.schema import select_table_columns

log = logging.getLogger("jetwright")

MASS_NAMES = ("mjj", "mass", "m")
MAX_VARIABLES = 60
# The dijet variables that each normalised name in -j selects.
DERIVED_VARIABLES = {normalise_name(name): [name] for name in [*dijet.DEFAULT_VARIABLES, *dijet.EXTRA_VARIABLES]}
DERIVED_VARIABLES |= {"tau32": dijet.EXTRA_VARIABLES[1:], "tau21": dijet.DEFAULT_VARIABLES[2:]}


def resolve_spec(sources: ClassSources, variables: Variables, mass: str | None) -> AnomalySpec:
    resolvers = [ObjectResolver(source, variables) for _, source in sources]
    resolver = resolvers[0]
    requested = [(name, normalise_name(name)) for name in [*(variables.use or []), *variables.features]]
    if resolver.source.images and not requested and not mass:
        return AnomalySpec(image=resolver.build_column_map(image=resolver.resolve_image()).image_shape)
    if all(resolver.name_index.find_column([column]) for column in dijet.COLUMNS):
        derived = [name for _, key in requested for name in DERIVED_VARIABLES.get(key, [])]
        columns = [key if key in dijet.COLUMNS else name for name, key in requested if key not in DERIVED_VARIABLES]
        defaults = [] if set(derived) & set(dijet.DEFAULT_VARIABLES) else dijet.DEFAULT_VARIABLES
        names = [*defaults, *derived, *columns]
        mass = dijet.MASS if mass is None or normalise_name(mass) == dijet.MASS else mass
        features = [*dijet.COLUMNS, *columns, *([] if mass == dijet.MASS else [mass])]
        if not requested:
            unused = list_unassigned_columns(resolvers, [*features, variables.label])
            warn_unused_columns(unused, "a dijet table has default variables; to add a numeric column, list it in -j")
    else:
        if mass:
            mass = resolver.resolve_column(mass, "which --mass specifies")
        else:
            mass = resolver.name_index.find_column(MASS_NAMES)
        names = select_table_columns(resolvers, [mass, variables.label])
        features = [mass, *names] if mass else names
    if mass and normalise_name(mass) in map(normalise_name, names):
        raise InputError(f"-j: {mass} is the mass, and a score that depends on it would sculpt a bump. Remove it.")
    if len(names) > MAX_VARIABLES:
        raise resolver.source.build_error(f"{len(names)} variables; the limit is {MAX_VARIABLES}. Select some with -j.")
    names = list(dict.fromkeys(names))
    log.info("Variables: %s. Mass: %s.", ", ".join(names), mass or "none")
    return AnomalySpec(features=list(dict.fromkeys(features)), variables=names, mass=mass)


def resolve_anomaly_columns(
    spec: AnomalySpec, sources: ClassSources, variables: Variables, saved_names: Variables | None = None
) -> list[ColumnMap]:
    def resolve_inputs(resolver: ObjectResolver) -> dict[str, Any]:
        return resolver.resolve_table_or_image(spec.features, spec.image)

    return resolve_column_maps(sources, Classes(["0", "1"]), variables, saved_names, resolve_inputs)


def normalise_mixture(column_maps: list[ColumnMap]) -> list[ColumnMap]:
    """Put the sources on one weight scale, since the fit merges them, and `--inject` counts events.

    The generator weights of two processes have unrelated scales, so each class is normalised separately.
    """
    validate_class_weights(column_maps)
    classes = [list(group) for _, group in itertools.groupby(column_maps, lambda column_map: column_map.class_name)]
    if len(classes) > 1 and any(column_map.weight_is_guessed for column_map in column_maps):
        return [column_map for group in classes for column_map in normalise_weights(group)]
    return match_weight_scales(column_maps)


def resolve_reference_columns(
    spec: AnomalySpec, reference: Any, data_sources: ClassSources, variables: Variables
) -> list[ColumnMap]:
    if reference is None:
        return []
    sources = open_sources(reference, run_jobs)
    validate_distinct_sources([*(source for _, source in data_sources), *sources])
    # The reference requires no labels or spectators, and may have weights even if the data have none.
    variables = Variables.load(variables.to_dict() | {"label": None, "spectators": []})
    column_maps = resolve_anomaly_columns(spec, [(None, source) for source in sources], variables)
    warn_default_weights(column_maps)
    return match_weight_scales(column_maps)


def extract_mass(spec: AnomalySpec, events: Events) -> np.ndarray:
    if not spec.mass:
        return np.zeros(len(events), "float32")
    return np.asarray(spec.select_columns(np, events.inputs["features"], [spec.mass])[:, 0])


def compute_window_mask(spec: AnomalySpec, regions: Regions | None, events: Events) -> np.ndarray:
    return regions.compute_masks(extract_mass(spec, events))[1] if regions else np.ones(len(events), bool)
