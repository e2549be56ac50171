"""The mapping from a source's columns to inputs, truth, identifiers and weight."""

import logging
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from jetwright.arrays import ArrayDict
from reco.events.container import Events
from reco.io.formats.source import Source
from reco.io.schema.labels import Classes
from reco.physics.kinematics import KINEMATIC_FIELDS
from reco.physics.matching import MATCH_RADIUS
from reco.physics.object_selection import ObjectSelection
from reco.physics.topology import Topology

log = logging.getLogger("jetwright")

GENERATOR_FIELDS = [*KINEMATIC_FIELDS, "pdgId", "genPartIdxMother"]

type Columns = dict[str, list[str]]  # for each raw field: one list column, or one column per object


@dataclass(frozen=True)
class ColumnMap:
    source: Source
    identifiers: dict[str, str]  # role → column
    weight: str | None
    spectators: list[str]
    # The inputs are collections and scalars, or a table's features, or an image.
    fields: dict[str, list[str]] = field(default_factory=dict)  # of each collection, in tensor order
    collections: dict[str, Columns] = field(default_factory=dict)  # the columns that `fields` are computed from
    values: dict[str, str] = field(default_factory=dict)  # the scalars or features: canonical name → column
    image: str | None = None
    finite_images: bool = False  # a pixel that is not finite is an error, and not a missing value
    arrays: Columns = field(default_factory=dict)  # additional inputs of any shape, for an external model
    selection: ObjectSelection | None = None
    variations: dict[str, dict[str, str]] = field(default_factory=dict)  # by name: a column → its replacement
    sample_weight: float | None = None
    weight_index: int | None = None  # the element to read, if the `weight` column is a vector
    weight_is_guessed: bool = False  # the column is neither specified by the user nor called `weight`
    # The truth of an assignment has at most one of four representations.
    topology: Topology | None = None
    truth_indices: list[str] = field(default_factory=list)
    quarks: Columns = field(default_factory=dict)
    parton_labels: list[str] = field(default_factory=list)
    generator: Columns = field(default_factory=dict)
    match_radius: float = MATCH_RADIUS
    # The class is read from a column, or is constant for the source.
    classes: Classes = field(default_factory=Classes)
    class_column: str | None = None
    class_name: str | None = None
    auxiliary: dict[str, str] = field(default_factory=dict)  # role → column
    optional_roles: frozenset[str] = frozenset()  # the auxiliary roles that may be empty

    @property
    def has_truth(self) -> bool:
        return self.has_classes or bool(self.truth_indices or self.quarks or self.parton_labels or self.generator)

    @property
    def has_classes(self) -> bool:
        return bool(self.class_column or self.class_name)

    @property
    def weight_name(self) -> str:
        """The weight in the syntax of `--weight`."""
        return (self.weight or "none") if self.weight_index is None else f"{self.weight}[{self.weight_index}]"

    @property
    def values_input_name(self) -> str:
        return "scalars" if self.collections else "features"

    @property
    def image_shape(self) -> tuple[int, ...]:
        """Height, width and channels."""
        return to_channels_last(np.empty((0, *self.source.images[self.image]))).shape[1:] if self.image else ()

    def format_summary(self) -> str:
        groups = self.fields | {self.values_input_name: list(self.values), "image": [self.image] if self.image else []}
        variables = "; ".join(f"{group}: {', '.join(names)}" for group, names in groups.items() if names)
        return f"Variables: {variables}. Event weight: {self.weight_name}."

    def remove_weight(self) -> ColumnMap:
        return replace(self, weight=None, weight_index=None, weight_is_guessed=False)

    def name_identifiers(self, identifiers: ArrayDict) -> ArrayDict:
        """Replace the role keys of `identifiers` with this source's column names."""
        return {posixpath.basename(self.identifiers[role]): values for role, values in identifiers.items()}

    def name_spectators(self, events: Events) -> ArrayDict:
        return dict(zip(self.spectators, events.spectators.values(), strict=True))

    def list_numeric_columns(self) -> list[str]:
        groups = [*self.collections.values(), self.quarks, self.generator, self.arrays]
        columns = [column for group in groups for columns in group.values() for column in columns]
        columns += [*self.values.values(), *self.truth_indices, *self.parton_labels, *self.auxiliary.values()]
        columns += [column for replacements in self.variations.values() for column in replacements.values()]
        return [*columns, *filter(None, [self.image, self.weight, self.class_column])]

    def list_unused_columns(self) -> list[str]:
        used_columns = {*self.list_numeric_columns(), *self.identifiers.values(), *self.spectators}
        return [column for column in self.source.columns if column not in used_columns]


def to_channels_last(images: np.ndarray) -> np.ndarray:
    """Convert [n, height, width] or [n, at most 4 channels, height, width] to [n, height, width, channels]."""
    if images.ndim == 3:
        return images[..., None]
    return np.moveaxis(images, 1, -1) if images.shape[1] <= 4 < min(images.shape[2:]) else images


def validate_matching_columns(column_maps: Sequence[ColumnMap]) -> None:
    """Check that sources for one output table have the same identifier roles and the same number of spectators."""
    first = column_maps[0]
    for other in column_maps[1:]:
        if other.identifiers.keys() != first.identifiers.keys() or len(other.spectators) != len(first.spectators):
            actual, expected = (", ".join([*item.identifiers.values(), *item.spectators]) for item in (other, first))
            raise other.source.build_error(
                f"its identifiers and spectators ({actual or 'none'}) differ from those of {first.source.label} "
                f"({expected or 'none'}). Process each file separately."
            )


def validate_class_weights(column_maps: Sequence[ColumnMap]) -> None:
    """Check that no unweighted source is in the same class as one with a `weight` column, and log the weights."""
    weighted = {item.class_name: item.source for item in column_maps if item.weight and not item.weight_is_guessed}
    for column_map in column_maps:
        if not column_map.weight and (other := weighted.get(column_map.class_name)):
            raise column_map.source.build_error(f"has no weight, but {other.label} has. Add it, or pass --weight none.")
    warn_default_weights(column_maps)


def warn_default_weights(column_maps: Sequence[ColumnMap]) -> None:
    """Name the sources' weight columns in a warning, if one is guessed or if they differ."""
    labels_by_weight: dict[str, list[str]] = {}
    for column_map in column_maps:
        labels_by_weight.setdefault(column_map.weight_name, []).append(column_map.source.label)
    guessed_count = sum(column_map.weight_is_guessed for column_map in column_maps)
    if guessed_count or len(labels_by_weight) > 1:
        log.warning(
            "Event weight, selected by default: %s. Pass --weight none for unweighted events, or --weight COLUMN.%s",
            "; ".join(f"{name} in {summarise_labels(labels)}" for name, labels in labels_by_weight.items()),
            " The files are not normalised to their cross sections." if guessed_count > 1 else "",
        )


def summarise_labels(labels: Sequence[str]) -> str:
    return f"{labels[0]} and {len(labels) - 1} more file(s)" if len(labels) > 1 else labels[0]
