"""Conversion of SPANet's event file to a topology and a variable selection."""

import itertools
import math
from typing import Any

import pydantic

from jetwright.errors import suggest_names
from reco.physics.permutation_groups import Permutation, compose_cycles, decompose_group, generate_group

Features = dict[str, dict[str, Any] | None] | None  # by input; SPANet's normalisation of each is ignored

CONTEXT_OBJECT_COUNT = 4
MAX_PERMUTED_NAMES = 12
KINEMATIC_FEATURES = {"pt", "eta", "phi", "mass", "sin_phi", "cos_phi", "met", "e", "energy", "px", "py", "pz"}


class _Inputs(pydantic.BaseModel, extra="forbid"):
    SEQUENTIAL: Features = None
    GLOBAL: Features = None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _normalise_case(cls, content: Any) -> Any:
        return {str(key).upper(): value for key, value in content.items()} if isinstance(content, dict) else content


class SpanetEvent(pydantic.BaseModel, extra="forbid"):
    INPUTS: _Inputs = _Inputs()
    # A product may name the input that it comes from.
    EVENT: dict[str, list[str | dict[str, str]] | dict[str, str]]
    # An entry lists fully interchangeable names, or the cycles of one generator.
    PERMUTATIONS: dict[str, list[list[str] | list[list[str]]] | None] | None = None
    REGRESSIONS: Any = None
    CLASSIFICATIONS: dict[str, Any] | None = None

    def _list_products(self, particle: str) -> list[tuple[str, str | None]]:
        declaration = self.EVENT[particle]
        entries = declaration if isinstance(declaration, list) else [declaration]
        return [pair for entry in entries for pair in ([(entry, None)] if isinstance(entry, str) else entry.items())]

    def _map_collections(self) -> dict[str, tuple[str, list[str]]]:
        """Map each collection to SPANet's input name and features. `jets` is the input that has the products."""
        sequential = self.INPUTS.SEQUENTIAL or {}
        sources = {source for particle in self.EVENT for _, source in self._list_products(particle) if source}
        if len(sources) > 1:
            source_names = " and ".join(sorted(sources))
            raise ValueError(f"products come from {source_names}; remove the products that are not jets")
        jet_input = next(iter(sources or sequential), None)
        self._validate_index_offsets(jet_input, has_named_source=bool(sources))
        collections = {}
        for name, features in sequential.items():
            collection = "other_jets" if name.lower() == "jets" else name.lower()
            collections["jets" if name == jet_input else collection] = (name, list(features or {}))
        for name, features in (self.INPUTS.GLOBAL or {}).items():
            names = set(features or {})
            # An object with an eta, such as a lepton, is not missing momentum.
            has_met = "met" in names or ("pt" in names and ("eta" not in names or "met" in name.lower()))
            if has_met and {"phi", "sin_phi"} & names:
                collections.setdefault("met", (name, list(features or {})))
        return collections

    def _validate_index_offsets(self, jet_input: str | None, has_named_source: bool) -> None:
        """The index of a product that names no input counts across all sequential inputs, padding included."""
        names = list(self.INPUTS.SEQUENTIAL or {})
        if names and jet_input not in names:
            hint = suggest_names(jet_input or "", names)
            raise ValueError(f"products come from {jet_input}, which is not SEQUENTIAL. {hint}")
        if not has_named_source:
            jet_input = next((name for name in names if name.lower() == "jets"), jet_input)
        unbound = [(owner, name) for owner in self.EVENT for name, source in self._list_products(owner) if not source]
        if unbound and names and jet_input != names[0]:
            particle, product = unbound[0]
            raise ValueError(
                f"{particle}/{product} names no input, so its index counts across {', '.join(names)}, which is "
                f"supported only if the jets come first. Write '{product}: {jet_input}', and count from the start of "
                f"{jet_input}"
            )

    def _build_group(self, owner: str) -> tuple[list[str], set[Permutation]]:
        """Return the names that the PERMUTATIONS of `owner` mention, and the group that they generate on those."""
        generators: list[list[list[str]]] = []
        for entry in (self.PERMUTATIONS or {})[owner] or []:
            if symmetric_names := [item for item in entry if isinstance(item, str)]:
                generators += [[list(pair)] for pair in itertools.pairwise(symmetric_names)]
            else:
                generators.append([item for item in entry if isinstance(item, list)])
        cycles = [cycle for generator in generators for cycle in generator]
        names = list(dict.fromkeys(name for cycle in cycles for name in cycle))
        if names and owner != "EVENT" and owner not in self.EVENT:
            raise ValueError(f"PERMUTATIONS names {owner}, which is not in EVENT. {suggest_names(owner, self.EVENT)}")
        valid_names = [name for name, _ in self._list_products(owner)] if owner in self.EVENT else list(self.EVENT)
        if unknown := [name for name in names if name not in valid_names]:
            raise ValueError(f"PERMUTATIONS.{owner} names {unknown[0]}; expected one of {', '.join(valid_names)}")
        if len(names) > MAX_PERMUTED_NAMES:
            raise ValueError(f"PERMUTATIONS.{owner} has {len(names)} names; the limit is {MAX_PERMUTED_NAMES}")
        if repeating := [cycle for cycle in cycles if len(set(cycle)) < len(cycle)]:
            raise ValueError(f"PERMUTATIONS.{owner} repeats a name in {repeating[0]}; list each once")
        indexed_generators = ([list(map(names.index, cycle)) for cycle in generator] for generator in generators)
        permutations = {compose_cycles(generator, len(names)) for generator in indexed_generators}
        return names, generate_group(list(permutations), len(names))

    def validate_group_order(self, order: int) -> None:
        """Check that `order`, that of the topology's symmetry group, is the order of SPANet's group."""
        expected = math.prod(len(self._build_group(owner)[1]) for owner in self.PERMUTATIONS or {})
        if order != expected:
            raise ValueError(
                f"PERMUTATIONS declares {expected} reorderings, but the topology would have {order}. Declare "
                "the same permutations for interchangeable particles"
            )

    def to_topology(self) -> dict[str, Any]:
        """Return the content of a topology file.

        Interchangeable products that are a proper subset of a particle form a resonance, such as a top's W. So do
        products or particles that can only be swapped together.
        """
        particles = {name: [product for product, _ in self._list_products(name)] for name in self.EVENT}
        symmetries = []
        resonances: dict[str, list[str]] = {}
        for owner in self.PERMUTATIONS or {}:
            names, group = self._build_group(owner)
            families = decompose_group(group, len(names))
            if families is None:
                raise ValueError(
                    f"PERMUTATIONS.{owner} generates a group of order {len(group)} on {', '.join(names)} that a "
                    "topology cannot express: its symmetries are swaps of products, particles or resonances. To make "
                    f"all of them interchangeable, write [{', '.join(names)}]"
                )
            prefix = "" if owner == "EVENT" else f"{owner}_"
            for family in families:
                blocks = [[names[index] for index in block] for block in family]
                symmetries.append([prefix + "_".join(block) for block in blocks])
                if len(blocks[0]) == 1:
                    is_partial = len(blocks) < len(particles.get(owner, ()))
                    blocks = [[name for (name,) in blocks]] if is_partial else []
                resonances |= {prefix + "_".join(block): [prefix + name for name in block] for block in blocks}
        context_names = [name for name in self._map_collections() if name != "jets"]
        context = {name: 1 if name == "met" else CONTEXT_OBJECT_COUNT for name in context_names}
        return {"particles": particles, "resonances": resonances, "symmetries": symmetries, "context": context}

    def to_variables(self) -> dict[str, Any]:
        """Return the content of a `-j` file."""
        collections = self._map_collections()
        variables: dict[str, Any] = {
            name: {"prefix": source} | ({"pt": f"{source}/met"} if "met" in features else {})
            for name, (source, features) in collections.items()
        }
        if collections:
            pairs = [(source, feature) for source, features in collections.values() for feature in features]
            variables["use"] = [f"{source}/{name}" for source, name in pairs if name.lower() not in KINEMATIC_FEATURES]
        sources = dict(collections.values())
        scalars = {name: features or {} for name, features in (self.INPUTS.GLOBAL or {}).items() if name not in sources}
        variables["scalars"] = [f"{name}_{feature}" for name, features in scalars.items() for feature in features]
        if isinstance(labels := (self.CLASSIFICATIONS or {}).get("EVENT"), list) and labels:
            variables["label"] = f"CLASSIFICATIONS/EVENT/{labels[0]}"
        return variables
