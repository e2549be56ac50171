"""Resolution of the columns of jets and other collections."""

import itertools
import posixpath
import re
from collections.abc import Sequence
from typing import Any

from jetwright.errors import InputError, suggest_names
from reco.io.schema.column_map import Columns
from reco.io.schema.column_resolver import ColumnResolver, validate_model_variables
from reco.io.schema.name_index import normalise_name
from reco.physics.kinematics import KINEMATIC_FIELDS
from reco.physics.naming import to_singular

PREFIXES = {
    "jets": ("jet", "jets", "source", "momenta"),
    "photons": ("photon", "photons", "pho"),
    "met": ("met", "puppimet", "pfmet"),  # NanoAOD v15 has no MET
    "generator": ("genpart",),
    "quarks": ("genquark", "genquarks", "quark", "quarks", "genq", "parton", "partons"),
}
TRUTH_COLLECTIONS = ("quarks", "generator")
OTHER_OBJECTS = re.compile(r"gen|truth|fat|ak8|large|sub|di(jet|pho)")  # in a longer prefix, these name other objects
FIELD_ALIASES = {"mass": ("mass", "m"), "e": ("e", "energy"), "parton": ("parton", "partonindex", "partonlabel")}
# The raw fields from which each kinematic field can be computed, in order of precedence.
REPRESENTATIONS = {
    "pt": (("pt",), ("px", "py")),
    "eta": (("eta",), ("px", "py", "pz")),
    "phi": (("phi",), ("sin_phi", "cos_phi"), ("px", "py")),
    "mass": (("mass",), ("e",)),
}
RESERVED_FIELDS = {"prefix", "m", "energy", "met", "parton"}.union(*itertools.chain(*REPRESENTATIONS.values()))

type Fields = dict[str, list[str]]  # of each collection, in tensor order


def get_kinematic_fields(collection: str) -> list[str]:
    return list({"jets": KINEMATIC_FIELDS, "met": ("pt", "phi")}.get(collection, KINEMATIC_FIELDS[:3]))


class ObjectResolver(ColumnResolver):
    def select_inputs(self, collections: Sequence[str]) -> tuple[Fields, list[str]]:
        """Return the fields and the scalars of a new model, as determined by the source and `-j`."""
        fields = {}
        scalars = list(self.variables.scalars)
        for name in collections:
            mapping = self.variables.collections.get(name, {})
            fields[name] = get_kinematic_fields(name)
            if mapping.get("mass") and "mass" not in fields[name]:
                fields[name].append("mass")
            defaults = self._list_default_extras(name) if self.variables.use is None else []
            extras = [field for field in dict.fromkeys([*defaults, *mapping]) if mapping.get(field, field)]
            fields[name] += [field for field in extras if field not in RESERVED_FIELDS]
        for variable in self.variables.use or []:
            name, field = self.split_variable(variable, collections)
            is_field = self.find_field_columns(name, field) or field in RESERVED_FIELDS
            if not is_field and self.find_columns([variable]):
                scalars.append(variable)
            elif field not in RESERVED_FIELDS and field not in fields[name]:
                fields[name].append(field)
        return fields, list(dict.fromkeys(scalars))

    def resolve_inputs(self, fields: Fields, scalars: list[str]) -> dict[str, Any]:
        """Return the `ColumnMap` entries for `fields` and `scalars`, which must include all that `-j` specifies."""
        valid_names = [*fields, *TRUTH_COLLECTIONS]
        for name, mapping in self.variables.collections.items():
            if name not in valid_names and mapping.get("pt", name):
                raise InputError(f"-j: the model has no collection {name}. {suggest_names(name, valid_names)}")
        selected_fields, selected_scalars = self.select_inputs(list(fields))
        for name, selected in selected_fields.items():
            mapping = self.variables.collections.get(name, {})
            mapped = [field for field, column in mapping.items() if column and field not in RESERVED_FIELDS]
            for field in selected if self.variables.use else mapped:
                if field not in fields[name]:
                    raise InputError(f"-j: the model has no field {field}; its {name} have {', '.join(fields[name])}.")
        validate_model_variables(selected_scalars, scalars, "scalars")
        collections = {name: self.resolve_collection(name, field_names) for name, field_names in fields.items()}
        return {"fields": fields, "collections": collections, "values": self.resolve_values("scalars", scalars)}

    def has_collection(self, collection: str) -> bool:
        return any(self.find_field_columns(collection, field) for field in ("pt", "px"))

    def has_momenta(self, collection: str) -> bool:
        return all(self._find_representation(collection, field) for field in get_kinematic_fields(collection))

    def _list_default_extras(self, collection: str) -> list[str]:
        extras = ["btag"] if collection == "jets" and self.find_field_columns("jets", "btag") else []
        # In SPANet's layout, every dataset in the INPUTS group of pt is an input.
        group = posixpath.dirname(next(iter(self.find_field_columns(collection, "pt")), ""))
        if group.upper().startswith("INPUTS/"):
            paths = map(posixpath.split, self.source.columns)
            extras += [field for parent, field in paths if parent == group and normalise_name(field) != "btag"]
        return [field for field in extras if field.lower() not in RESERVED_FIELDS]

    def split_variable(self, variable: str, collections: Sequence[str]) -> tuple[str, str]:
        """Return the collection and the field of a `variable` such as `Photon_pt`, `jets.btag` or `btag`."""
        name = "jets"
        field = variable
        path = variable.removeprefix("INPUTS/")
        for collection in collections:
            for prefix, separator in itertools.product(self._list_prefixes(collection), re.finditer("[_./]", path)):
                if normalise_name(path[: separator.start()]) == normalise_name(prefix):
                    name = collection
                    field = path[separator.end() :]
        return name, field.lower() if field.lower() in {*RESERVED_FIELDS, "btag"} else field

    def _get_mappings(self, collection: str) -> tuple[dict[str, str | None], dict[str, str | None]]:
        """Return the mappings from fields to columns in `-j` and in the saved run."""
        return self.variables.collections.get(collection, {}), self.saved_variables.collections.get(collection, {})

    def _list_prefixes(self, collection: str) -> Sequence[str]:
        """Return the specified prefix, or else the saved one, the default ones, or a longer one such as `goodJets`."""
        mapping, saved_mapping = self._get_mappings(collection)
        if prefix := mapping.get("prefix"):
            return [prefix]
        defaults = PREFIXES.get(collection, (to_singular(collection).lower(), collection.lower()))
        for prefixes in ([*filter(None, [saved_mapping.get("prefix")])], defaults):
            if self.find_columns([f"{prefix}_{field}" for prefix in prefixes for field in ("pt", "px", "met")]):
                return prefixes
        if collection in TRUTH_COLLECTIONS:
            return defaults
        names = [item[field] or "" for item in (mapping, saved_mapping) for field in ("pt", "px") if field in item]
        stems = [normalise_name(name) for name in names if self.find_columns([name])]
        pattern = re.compile(f"(.+(?:{'|'.join(map(re.escape, defaults[:2]))}))p[tx]")
        matches = filter(None, map(pattern.fullmatch, stems or self.name_index.list_numbered_stems()))
        long_prefixes = sorted({match[1] for match in matches if not OTHER_OBJECTS.search(match[1])})
        if len(long_prefixes) > 1:
            examples = [self.find_columns([f"{prefix}pt", f"{prefix}px"])[0] for prefix in long_prefixes]
            raise self.source.build_error(
                f"has several sets of {collection} ({', '.join(examples)}). Select one with -j, as in "
                f'{{"{collection}": {{"prefix": "{long_prefixes[0]}"}}}}.'
            )
        return [*long_prefixes, *defaults]

    def find_field_columns(self, collection: str, field: str) -> list[str]:
        mapping, saved_mapping = self._get_mappings(collection)
        if field in mapping:
            name = mapping[field]
            columns = self.find_columns([name]) if name else []
            if name and not columns:
                raise self.build_missing_error(name, f"which -j specifies for {collection}.{field}")
            return columns
        suffixes = FIELD_ALIASES.get(field, [field])
        aliases = [f"{prefix}_{suffix}" for prefix in self._list_prefixes(collection) for suffix in suffixes]
        if (collection, field) == ("met", "pt"):
            aliases += ["met_met", "met"]
        if field == "parton":
            aliases.append("partonindex")
        saved_name = saved_mapping.get(field)
        return (self.find_columns([saved_name]) if saved_name else []) or self.find_columns(aliases)

    def _find_representation(self, collection: str, field: str) -> Columns:
        """Return the columns from which `field` is computed, preferring those that `-j` or the saved run maps."""
        mapped_fields = set[str]().union(*self._get_mappings(collection))
        for components in sorted(REPRESENTATIONS.get(field, [(field,)]), key=mapped_fields.isdisjoint):
            columns = {component: self.find_field_columns(collection, component) for component in components}
            if all(columns.values()):
                return columns
        return {}

    def resolve_collection(self, collection: str, fields: Sequence[str]) -> Columns:
        columns: Columns = {}
        for field in fields:
            if not (representation := self._find_representation(collection, field)):
                raise self._build_unmapped_error(f"{self._list_prefixes(collection)[0]}_{field}", collection, field)
            columns |= representation
        longest = max(columns.values(), key=len)
        for field, series in columns.items():
            if len(series) != len(longest):
                raise self.source.build_error(
                    f"the {collection} have {len(longest)} {self.source.column_term}s up to {longest[-1]}, but "
                    f"{len(series)} for {field}, up to {series[-1]}. Add the missing ones."
                )
        return columns
