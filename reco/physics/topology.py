"""A decay declared as data: particles, their products, nested resonances, symmetries and context."""

import itertools
from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
import pydantic

from jetwright.errors import InputError, format_validation_error, suggest_names
from jetwright.yaml_files import load_yaml
from reco.physics.permutation_groups import Permutation, compose_cycles, generate_group
from reco.physics.spanet_event import SpanetEvent

BUILTIN_DIRECTORY = Path(__file__).with_name("topologies")
MAX_PRODUCTS = 12
# Names that inputs, outputs and predictions already use.
RESERVED_NAMES = set("jets quarks truth fold event run lumi weight assignment probability chi2".split())
RESERVED_CONTEXT_NAMES = {"scalars", "features", "spectators", "label"}
STRUCTURE_MISMATCH = (
    "{} and {} cannot be interchanged, because they differ in structure. Declare the same products, resonances and "
    "inner symmetries for both, in the same order, or remove the symmetry"
)

Name = Annotated[str, pydantic.StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9_]*$", max_length=40)]
Names = Annotated[list[Name], pydantic.Field(min_length=1, max_length=MAX_PRODUCTS)]
Context = Annotated[dict[Name, Annotated[int, pydantic.Field(ge=1, le=16)]], pydantic.Field(max_length=8)]
PdgIds = Annotated[
    list[Annotated[int, pydantic.Field(gt=-(2**31), lt=2**31)]],
    pydantic.BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
    pydantic.Field(min_length=1, max_length=32),
]
type Products = tuple[int, ...]


class Topology(pydantic.BaseModel, extra="forbid", frozen=True):
    """The content of a topology file; see docs/topologies.md."""

    name: str
    particles: Annotated[dict[Name, Names], pydantic.Field(min_length=1, max_length=MAX_PRODUCTS)]
    resonances: Annotated[dict[Name, Names], pydantic.Field(max_length=MAX_PRODUCTS)] = {}
    symmetries: Annotated[list[Names], pydantic.Field(max_length=4 * MAX_PRODUCTS)] = []
    context: Context = {}
    optional_context: Context = {}  # a fit moves the collections that its input contains to `context`
    pdg: dict[Name, PdgIds] = {}

    def is_same_decay(self, other: Self) -> bool:
        return (self.products, self.members, self.group) == (other.products, other.members, other.group)

    @property
    def particles_and_resonances(self) -> list[str]:
        return [*self.particles, *self.resonances]

    @cached_property
    def products(self) -> list[str]:
        return [f"{particle}_{jet}" for particle, jets in self.particles.items() for jet in jets]

    @cached_property
    def members(self) -> dict[str, Products]:
        """The indices into `products` of each product, particle and resonance."""
        members: dict[str, Products] = {product: (index,) for index, product in enumerate(self.products)}
        for particle, jets in self.particles.items():
            members[particle] = tuple(self.products.index(f"{particle}_{jet}") for jet in jets)
        for name, children in self.resonances.items():
            members[name] = sum((_get_members(child, members, f"resonance {name}") for child in children), ())
            if len(set(members[name])) < len(members[name]):
                raise ValueError(f"{name} contains a product twice; list each once")
        return members

    @cached_property
    def composites(self) -> dict[str, Products]:
        """The particles and resonances with more than one jet, and therefore with a mass peak."""
        return {name: members for name, members in self.members.items() if len(members) > 1}

    @cached_property
    def group(self) -> tuple[Permutation, ...]:
        """Every permutation of the products that maps an assignment to a physically equivalent one."""
        return tuple(sorted(generate_group(list(self._list_swaps().values()), len(self.products))))

    def compute_images(self, members: Products) -> np.ndarray:
        """Return the distinct tuples of products [images, len(members)] that the symmetries map `members` onto."""
        return np.unique(np.array(self.group)[:, members], axis=0)

    def compute_orbit(self, members: Products) -> tuple[Products, ...]:
        """Return `members` and its symmetric partners as distinct sorted sets."""
        return tuple(sorted({tuple(sorted(image)) for image in self.compute_images(members).tolist()}))

    def _list_swaps(self) -> dict[tuple[str, str], Permutation]:
        swaps = {}
        for names in self.symmetries:
            if len(set(names)) < 2:
                raise ValueError(f"the symmetry {names} needs at least two different names")
            for pair in itertools.pairwise(names):
                first, second = (_get_members(name, self.members, "a symmetry") for name in pair)
                if len(first) != len(second) or set(first) & set(second):
                    raise ValueError(STRUCTURE_MISMATCH.format(*pair))
                swaps[pair] = compose_cycles(zip(first, second, strict=True), len(self.products))
        return swaps

    @pydantic.model_validator(mode="after")
    def _validate_structure(self) -> Self:
        if not 2 <= len(self.products) <= MAX_PRODUCTS:
            raise ValueError(f"expected 2 to {MAX_PRODUCTS} products, found {len(self.products)}")
        names = [*self.products, *self.particles_and_resonances, *self.context, *self.optional_context]
        for name, count in Counter(name.lower() for name in names).items():
            if count > 1 or name in RESERVED_NAMES:
                raise ValueError(f"the name {name} is {'used twice' if count > 1 else 'reserved'}; rename it")
        if reserved_names := {*self.context, *self.optional_context} & RESERVED_CONTEXT_NAMES:
            raise ValueError(f"the name {min(reserved_names)} is reserved; rename it")
        for name in self.pdg:
            _get_members(name, self.members, "pdg")
        for pair in itertools.combinations(self.composites, 2):
            first, second = (set(self.members[name]) for name in pair)
            if first & second not in (set(), first, second):
                raise ValueError(f"{' and '.join(pair)} overlap partially; they must be disjoint or nested")
        self._validate_symmetries()
        return self

    def _validate_symmetries(self) -> None:
        swaps = self._list_swaps()
        for (pair, swap), names in itertools.product(swaps.items(), (self.particles, self.resonances)):
            if not _is_invariant({frozenset(self.members[name]) for name in names}, swap):
                raise ValueError(STRUCTURE_MISMATCH.format(*pair))
        inner = [map(self.products.index, names) for names in self.symmetries if set(names) <= set(self.products)]
        inner_pairs = {frozenset(pair) for indices in inner for pair in itertools.combinations(indices, 2)}
        for pair, swap in swaps.items():
            # Swapping two particles must not imply an inner symmetry that is declared for only one of them.
            if pair[0] not in self.products and not _is_invariant(inner_pairs, swap):
                raise ValueError(STRUCTURE_MISMATCH.format(*pair))
        _ = self.group  # raises if the group is too large to enumerate


def _is_invariant(product_sets: set[frozenset[int]], permutation: Permutation) -> bool:
    return {frozenset(permutation[product] for product in members) for members in product_sets} == product_sets


def _get_members(name: str, members: dict[str, Products], referrer: str) -> Products:
    if name not in members:
        raise ValueError(f"{referrer} names {name}, which is not defined above it. {suggest_names(name, members)}")
    return members[name]


def list_builtin_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BUILTIN_DIRECTORY.glob("*.yaml"))}


def load_builtin_topologies() -> list[Topology]:
    return [load_topology(path) for path in list_builtin_files().values()]


def load_topology(name_or_path: str | Path) -> Topology:
    return load_topology_and_variables(name_or_path)[0]


def load_topology_and_variables(name_or_path: str | Path) -> tuple[Topology, dict[str, Any]]:
    """Load a built-in topology or a YAML file. For a SPANet event file, also return the content of a `-j` file."""
    builtin_files = list_builtin_files()
    path = builtin_files.get(str(name_or_path).lower(), Path(name_or_path))
    if not path.is_file():
        raise InputError(f"{path}: no such topology. Pass a YAML file or one of: {', '.join(builtin_files)}.")
    content = load_yaml(path)
    if not isinstance(content, dict):
        raise InputError(f"{path}: expected a mapping with the key 'particles'; see docs/topologies.md.")
    try:
        event = SpanetEvent.model_validate(content) if "EVENT" in content else None
        topology = Topology.model_validate({"name": path.stem} | (event.to_topology() if event else content))
        if event:
            event.validate_group_order(len(topology.group))
    except ValueError as error:
        cause = format_validation_error(error) if isinstance(error, pydantic.ValidationError) else error
        raise InputError(f"{path}: {cause}") from None
    return topology, event.to_variables() if event else {}
