"""The sidecar file `FILE.selection.yaml`, which records the object selection that a prepared file was written with."""

import logging
from collections.abc import Collection, Sequence
from pathlib import Path

import yaml

from jetwright.atomic import stage_file
from jetwright.errors import InputError
from jetwright.yaml_files import load_yaml
from reco.io.formats.source import Source
from reco.io.schema.object_resolver import Fields
from reco.physics.object_selection import ObjectSelection
from training.tasks.common.options import SELECTION_OPTIONS, ObjectSelectionOptions
from training.tasks.common.selection_comparison import NormalisedSelection, normalise_collection, parse_object_cut

log = logging.getLogger("jetwright")


def _get_sidecar_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.selection.yaml")


def _find_sidecar(path: Path) -> Path | None:
    """The sidecar of a symlink's target takes precedence over the sidecar of the symlink."""
    if path.is_symlink() and (target_sidecar := _find_sidecar(path.parent / path.readlink())):
        return target_sidecar
    return _get_sidecar_path(path) if _get_sidecar_path(path).is_file() else None


def _convert_to_options(selection: ObjectSelection | None) -> ObjectSelectionOptions:
    if selection is None:
        return ObjectSelectionOptions()
    return ObjectSelectionOptions(
        select=selection.format_cuts(), overlap=selection.overlaps, btag_threshold=selection.btag_threshold
    )


def store_selection(path: Path, selection: ObjectSelection | None) -> None:
    """Write the sidecar of the prepared file `path`, or delete an outdated one if `selection` is None."""
    if selection is None:
        _get_sidecar_path(path).unlink(missing_ok=True)
        _get_sidecar_path(path.resolve()).unlink(missing_ok=True)
        return
    content = _convert_to_options(selection).model_dump(include=set(SELECTION_OPTIONS))
    with stage_file(_get_sidecar_path(path.resolve())) as staging_path:
        staging_path.write_text(yaml.safe_dump(content), encoding="utf-8")


def load_stored_selection(source: Source) -> ObjectSelectionOptions | None:
    """Return the selection that `source` was prepared with, or None if it has no sidecar."""
    sidecar_path = _find_sidecar(source.path) if source.path else None
    if sidecar_path is None:
        return None
    content = load_yaml(sidecar_path)
    if not isinstance(content, dict) or not set(content) <= set(SELECTION_OPTIONS):
        raise InputError(f"{sidecar_path}: expected {', '.join(SELECTION_OPTIONS)}. Prepare the file again.")
    try:
        stored = ObjectSelectionOptions.parse(**content)
        NormalisedSelection.from_options(stored, [])
    except InputError as error:
        raise InputError(f"{sidecar_path}: {error} Or prepare the file again.") from None
    return stored


def _load_distinct_selections(sources: Sequence[Source]) -> list[tuple[Source, ObjectSelectionOptions]]:
    """Return each distinct stored selection with the first of `sources` that has it."""
    distinct: dict[str, tuple[Source, ObjectSelectionOptions]] = {}
    for source in sources:
        if stored := load_stored_selection(source):
            distinct.setdefault(stored.model_dump_json(), (source, stored))
    return list(distinct.values())


def _describe_missing_objects(
    options: ObjectSelectionOptions, stored: ObjectSelectionOptions, collections: Collection[str]
) -> str | None:
    selection = NormalisedSelection.from_options(options, collections)
    return selection.describe_missing_objects(NormalisedSelection.from_options(stored, selection.bounds))


def merge_stored_selections[Options: ObjectSelectionOptions](
    options: Options, sources: Sequence[Source], fields: Fields | None = None
) -> Options:
    """Return `options` with the stored selections of all `sources` added, so that every source is selected equally.

    The overlap radii and b-tag threshold of `options` override the stored ones. If `fields`, the network's inputs, is
    specified, stored cuts and thresholds that cannot affect those inputs are omitted.

    Raises:
        InputError: If a source lacks objects that pass the combined selection, or the stored thresholds conflict.
    """
    prepared = _load_distinct_selections(sources)
    if not prepared:
        return options
    radii: dict[str, float] = {}
    for _, stored in prepared:
        for name, radius in (stored.overlap or {}).items():
            radii[name] = max(radius, radii.get(name, 0))
    stored_names = {normalise_collection(name): name for name in radii}
    for name, radius in (options.overlap or {}).items():
        radii[stored_names.get(normalise_collection(name), name)] = radius
    collections = ["jets", *(fields or []), *radii]
    cuts = [cut for _, stored in prepared for cut in stored.select or []]
    cuts = [cut for cut in cuts if fields is None or parse_object_cut(cut, collections)[0]]
    threshold = options.btag_threshold
    if threshold is None and (fields is None or "btag" in fields["jets"]):
        threshold = _get_common_threshold(prepared)
    cuts = list(dict.fromkeys([*cuts, *(options.select or [])]))
    combined = options.model_copy(update={"select": cuts, "overlap": radii, "btag_threshold": threshold})
    for source, stored in prepared:
        if missing := _describe_missing_objects(combined, stored, collections):
            raise source.build_error(
                f"was prepared with {stored.format_selection()}, which removed {missing}. The selection of all "
                f"inputs and options together, {combined.format_selection()}, retains some of them. Prepare every "
                "input from its raw file with the same selection."
            )
    log.info("Selection for all inputs, including that of %s: %s", prepared[0][0].label, combined.format_selection())
    return combined


def _get_common_threshold(prepared: list[tuple[Source, ObjectSelectionOptions]]) -> float | None:
    """A prepared file contains the raw b tag, so any one threshold can be applied to every source."""
    sources = {stored.btag_threshold: source for source, stored in prepared if stored.btag_threshold is not None}
    if len(sources) > 1:
        listing = ", ".join(f"{threshold:g} in {source.label}" for threshold, source in sources.items())
        raise InputError(f"The stored selections have different b-tag thresholds: {listing}. Pass --btag-threshold.")
    return next(iter(sources), None)


def warn_about_missing_objects(
    selection: ObjectSelection | None, collections: Collection[str], sources: Sequence[Source]
) -> None:
    """Warn if one of `sources` was prepared without objects of `collections` that a model's `selection` retains."""
    options = _convert_to_options(selection)
    for source, stored in _load_distinct_selections(sources):
        if missing := _describe_missing_objects(options, stored, collections):
            log.warning(
                f"{source.label}: was prepared with {stored.format_selection()}, which removed {missing}. The model's "
                f"selection ({options.format_selection()}) does not imply that, so the results can differ from those "
                "of the raw file. Pass the raw file."
            )
