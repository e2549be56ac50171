"""The spec of an anomaly model."""

from typing import Any

from jetwright.arrays import Array
from reco.physics import dijet
from reco.spec import InputSpec

# Each method's networks; the first is its default.
NETWORKS = {
    "template": ("bumps", "trees", "dense"),
    "cwola": ("bumps", "trees", "dense"),
    "autoencoder": ("mixture", "plain"),
}


class AnomalySpec(InputSpec, frozen=True):
    """Has an `image`, or `features`: the file's columns, which may start with `dijet.COLUMNS`."""

    variables: list[str] = []  # the features or dijet variables that the score depends on
    mass: str | None = None  # a feature or a dijet variable

    def select_columns(self, xp: Any, features: Array, names: list[str]) -> Array:
        """Select or derive the columns `names` from `features` [events, columns], and return [events, names]."""
        columns = {}
        if set(names) - set(self.features):
            columns = dijet.compute_dijet_variables(xp, features[:, : len(dijet.COLUMNS)])
        indices = {name: self.features.index(name) for name in names if name in self.features}
        columns |= {name: features[:, index : index + 1] for name, index in indices.items()}
        return xp.concatenate([columns[name] for name in names], axis=1)
