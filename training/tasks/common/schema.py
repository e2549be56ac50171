"""The feature columns of a table."""

from collections.abc import Sequence

from reco.io.schema.object_resolver import ObjectResolver
from reco.io.schema.table_features import select_features


def select_table_columns(resolvers: Sequence[ObjectResolver], excluded: list[str | None]) -> list[str]:
    """Return the columns that `-j` names, or else the numeric columns of all sources, except `excluded`."""
    variables = resolvers[0].variables
    if user_columns := [*(variables.use or []), *variables.features]:
        return list(dict.fromkeys(user_columns))
    if not (features := select_features(resolvers, excluded)):
        raise resolvers[0].source.build_error(
            "found no jets (Jet_pt, Jet_eta, Jet_phi, Jet_mass), no images, and no numeric column common to all "
            "files. Specify the variables with -j."
        )
    return features
