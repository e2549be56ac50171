"""Resolution of `--select`, `--overlap` and `--btag-threshold` to an `ObjectSelection`."""

import ast
import keyword
from collections.abc import Sequence

import numpy as np

from jetwright.errors import InputError
from reco.io.schema.name_index import normalise_name
from reco.io.schema.object_resolver import RESERVED_FIELDS, Fields, ObjectResolver, get_kinematic_fields
from reco.physics.expressions import find_variables, parse_cut
from reco.physics.kinematics import KINEMATIC_FIELDS
from reco.physics.naming import to_singular
from reco.physics.object_selection import ObjectSelection

EXAMPLE_CUT = "'Jet_pt > 30 and abs(Jet_eta) < 2.4'"


def resolve_selection(
    resolver: ObjectResolver,
    network_fields: Fields,
    cuts: Sequence[str],
    overlaps: dict[str, float],
    btag_threshold: float | None,
) -> ObjectSelection | None:
    """Return the selection, whose fields are `network_fields` plus those that `cuts` and `overlaps` require."""
    if not cuts and not overlaps and btag_threshold is None:
        return None
    fields = {name: list(field_names) for name, field_names in network_fields.items()}
    radii = {}
    for user_name, radius in overlaps.items():
        stem = to_singular(normalise_name(user_name))
        name = next((name for name in fields if to_singular(normalise_name(name)) == stem), f"{stem}s")
        if name in ("jets", "met", "scalars"):
            raise InputError(f"--overlap {user_name}: expected other objects with a direction, such as muons.")
        fields.setdefault(name, get_kinematic_fields(name))
        radii[name] = radius
    if btag_threshold is not None and "btag" not in network_fields["jets"]:
        message = '--btag-threshold requires a b tag. Map it with -j, as in {"jets": {"btag": "NAME"}}.'
        raise resolver.source.build_error(message)
    expressions: dict[str, str] = {}
    for text in cuts:
        try:
            name, expression = _resolve_cut(resolver, fields, text)
            expressions[name] = f"{expressions[name]} and ({expression})" if name in expressions else f"({expression})"
            # A dry run reports an invalid cut before any event is read.
            inputs = {key: np.zeros((1, 1, len(field_names)), "float32") for key, field_names in fields.items()}
            ObjectSelection(fields=fields, cuts={name: expressions[name]}).apply_cuts(np, inputs)
        except InputError:
            raise
        except (ValueError, ArithmeticError) as error:
            raise InputError(f"--select {text[:200]!r}: {error}. Example: {EXAMPLE_CUT}.") from None
    return ObjectSelection(fields=fields, cuts=expressions, overlaps=radii, btag_threshold=btag_threshold)


def _resolve_cut(resolver: ObjectResolver, fields: Fields, text: str) -> tuple[str, str]:
    """Return the collection of the cut `text`, and the cut in canonical names. Add its variables to `fields`."""
    tree = parse_cut(text)
    collections = set()
    for node in find_variables(tree):
        collection, field = resolver.split_variable(node.id, list(fields))
        matches = [
            name
            for name in fields[collection]
            if normalise_name(name) == normalise_name(field)
            or resolver.find_field_columns(collection, name) == resolver.find_columns([node.id]) != []
        ]
        if matches and matches[0].isidentifier():
            field = matches[0]
        elif field in RESERVED_FIELDS - set(KINEMATIC_FIELDS):
            raise ValueError(f"{node.id} cannot be cut on; use pt, eta, phi and mass")
        elif resolver.find_field_columns(collection, field):
            fields[collection].append(field)
        else:
            reason = f"which --select names, among the {' or '.join(fields)}. --overlap adds other objects"
            raise resolver.build_missing_error(node.id, reason)
        if not field.isidentifier() or keyword.iskeyword(field):
            raise ValueError(f"the field {field} is a number or a keyword; rename it with -j")
        node.id = field
        collections.add(collection)
    if len(collections) != 1:
        raise ValueError(f"names {' and '.join(sorted(collections)) or 'no field'}; pass one cut per collection")
    return collections.pop(), ast.unparse(tree)
