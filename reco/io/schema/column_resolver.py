"""Resolution of the per-event columns: identifiers, weight, spectators, features and images."""

import dataclasses
import math
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from jetwright.errors import InputError, suggest_names
from reco.io.formats.source import Source
from reco.io.schema.column_map import ColumnMap
from reco.io.schema.name_index import NameIndex
from reco.io.schema.variables import Variables

IDENTIFIERS = {
    "run": ("run", "runNumber"),
    "lumi": ("luminosityBlock", "lumi", "lumiBlock"),
    "event": ("event", "eventNumber", "event_id", "evt"),
}
IMAGE_COLUMNS = ("j1_images", "image", "images", "data")
# The event weight's default columns after `weight`, in order of precedence. Element 0 of a vector is nominal.
GUESSED_WEIGHTS = (
    *("genWeight", "Generator_weight"),
    *("weight_mc", "weight_mc_NOSYS", "mcWeight", "mcEventWeight"),
    *("mcEventWeights[0]", "EventInfoAuxDyn.mcEventWeights[0]"),
    *("Event.Weight", "eventWeight", "evtWeight", "totalWeight"),
)
INDEXED_NAME = re.compile(r"(.+)\[([0-9]{1,9})\]")
MAX_VARIABLES = 2000
MAX_PIXELS = 1 << 20


class ColumnResolver:
    """Looks up columns by the names in `variables`, then by those saved with a run, then by the default names."""

    def __init__(self, source: Source, variables: Variables, saved_variables: Variables | None = None) -> None:
        self.source = source
        self.name_index = NameIndex(source)
        self.variables = variables
        self.saved_variables = saved_variables or Variables()

    def build_column_map(self, identifiers: dict[str, Sequence[str]] | None = None, **entries: Any) -> ColumnMap:
        """Return a map of `entries` and the source's identifiers, weight and spectators. `identifiers` adds aliases."""
        aliases = IDENTIFIERS | (identifiers or {})
        columns = {role: column for role, names in aliases.items() if (column := self.resolve_role(role, names))}
        spectators = [column for column in self._resolve_spectators() if column not in columns.values()]
        return self._resolve_weight(ColumnMap(self.source, columns, None, spectators, **entries))

    def _get_variables(self, key: str) -> Variables:
        """Return `variables` if it sets `key`, and otherwise `saved_variables`."""
        return self.variables if key in self.variables.model_fields_set else self.saved_variables

    def _resolve_weight(self, column_map: ColumnMap) -> ColumnMap:
        """Add the specified weight to `column_map`, or else the run's, `weight`, or the first of `GUESSED_WEIGHTS`."""
        is_specified = "weight" in self.variables.model_fields_set
        variables = self._get_variables("weight")
        if variables.is_disabled("weight"):
            return column_map
        names = list(filter(None, [variables.weight, None if is_specified else "weight"]))
        for name in names if is_specified else [*names, *GUESSED_WEIGHTS]:
            column, index = self._find_element(name)
            is_guessed = name not in names
            # A model input is never guessed to be the weight. Delphes's `Weight` is a collection of weight variations.
            if is_guessed and column in column_map.list_numeric_columns():
                continue
            if column and f"{column}.Weight" not in self.source.columns:
                return dataclasses.replace(column_map, weight=column, weight_index=index, weight_is_guessed=is_guessed)
        if is_specified:
            raise self.build_missing_error(names[0], "which is specified as the weight")
        return column_map

    def _find_element(self, name: str) -> tuple[str | None, int | None]:
        """Resolve `NAME` or `NAME[k]` to a column, and to an index if that column is a vector."""
        match = None if name in self.source.columns else INDEXED_NAME.fullmatch(name)
        if match and (column := self.name_index.find_column([match[1]])):
            return column, int(match[2])
        column = self.name_index.find_column([name])
        return column, 0 if column and column.endswith("mcEventWeights") else None

    def _resolve_spectators(self) -> list[str]:
        """Return the spectator columns. A run's are optional, since recorded data lack those of simulation."""
        columns = []
        for name in self._get_variables("spectators").spectators:
            matches = self.find_columns([name])
            if not matches and "spectators" in self.variables.model_fields_set:
                raise self.build_missing_error(name, "which is specified as a spectator")
            columns += matches
        return list(dict.fromkeys(columns))

    def resolve_role(self, role: str, default_names: Sequence[str]) -> str | None:
        if role in self.variables.model_fields_set:
            name = getattr(self.variables, role)
            return self.resolve_column(name, f"which is specified as the {role}") if name else None
        if role in self.saved_variables.model_fields_set:
            saved_name = getattr(self.saved_variables, role)
            return None if saved_name is None else self.name_index.find_column([saved_name, *default_names])
        return self.name_index.find_column(default_names)

    def resolve_values(self, input_name: str, names: Iterable[str]) -> dict[str, str]:
        """Return the column for each of `names`. `input_name` is `features` or `scalars`."""
        user_names = getattr(self.variables, input_name)
        saved_names = getattr(self.saved_variables, input_name)
        columns = {}
        for name in names:
            aliases = [user_names[name]] if name in user_names else [*filter(None, [saved_names.get(name)]), name]
            matches = self.find_columns(aliases)
            if not matches:
                raise self._build_unmapped_error(aliases[0], input_name, name)
            if len(matches) > 1:
                message = f"{name} matches {len(matches)} {self.source.column_term}s. Specify one, as in {matches[0]}."
                raise self.source.build_error(message)
            columns[name] = matches[0]
        validate_model_variables(user_names, columns, input_name)
        self.validate_variable_count(len(columns))
        return columns

    def validate_variable_count(self, count: int) -> None:
        if count > MAX_VARIABLES:
            raise self.source.build_error(f"{count:,} variables; the limit is {MAX_VARIABLES:,}. Select fewer with -j.")

    def resolve_image(self) -> str:
        source = self.source
        names = list(source.images)
        if not names:
            raise source.build_error("contains no images. Expected an HDF5 dataset [images, height, width, channels].")
        candidates = names if len(names) == 1 else [name for name in names if name.lower() in IMAGE_COLUMNS]
        if len(candidates) != 1:
            message = f"has several sets of images ({', '.join(names)}). Select one, as in {source.path}:{names[0]}."
            raise source.build_error(message)
        if not 0 < math.prod(shape := source.images[candidates[0]]) <= MAX_PIXELS:
            raise source.build_error(f"an image has shape {shape}; expected 1 to {MAX_PIXELS:,} values. Resize them.")
        return candidates[0]

    def resolve_table_or_image(self, features: list[str], image_shape: tuple[int, ...]) -> dict[str, Any]:
        """Return the `ColumnMap` entries for images of `image_shape`, or for `features` if that is empty."""
        if not image_shape:
            return {"values": self.resolve_values("features", features)}
        column = self.resolve_image()
        if (actual := self.build_column_map(image=column).image_shape) != image_shape:
            raise self.source.build_error(f"its images have shape {actual}; expected {image_shape}. Resize them.")
        return {"image": column}

    def find_columns(self, aliases: Sequence[str]) -> list[str]:
        """Return one column, a series of numbered columns, or an empty list."""
        if column := self.name_index.find_column(aliases):
            return [column]
        series = self.name_index.find_series(aliases)
        if series and (gaps := set(range(min(1, *series), max(series))) - set(series)):
            message = f"has {series[max(series)]}, but no such {self.source.column_term} for number {min(gaps)}."
            raise self.source.build_error(f"{message} Add it.")
        return list(series.values())

    def resolve_column(self, name: str, reason: str) -> str:
        if column := self.name_index.find_column([name]):
            return column
        raise self.build_missing_error(name, reason)

    def build_missing_error(self, name: str, reason: str) -> InputError:
        """Return the error for the missing column `name`. `reason` is a clause such as "which --select names"."""
        suggestion = suggest_names(name, self.source.columns)
        return self.source.build_error(f"no {self.source.column_term} {name}, {reason}. {suggestion}")

    def _build_unmapped_error(self, name: str, group: str, key: str) -> InputError:
        example = f'{{"{group}": {{"{key}": "NAME"}}}}'
        return self.build_missing_error(name, f"which is required. Add it, or map another with -j, as in {example}")


def validate_model_variables(names: Iterable[str], model_names: Collection[str], input_name: str) -> None:
    for name in names:
        if name not in model_names:
            raise InputError(f"The model has no {name} among its {input_name}. {suggest_names(name, model_names)}")
