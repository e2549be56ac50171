"""Search for a topology's quarks in a generator's particle record, such as NanoAOD's GenPart."""

import numpy as np

from reco.physics.topology import Topology

QUARK_IDS = [1, 2, 3, 4, 5]  # the default for a product without a `pdg` entry
TOP_ID = 6
W_BOSON_ID = 24


def find_products(topology: Topology, ids: np.ndarray, mothers: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """Return each product's particle index [events, products], or -1, from the record's columns [events, particles].

    Among several matches the heaviest is selected, and then the first. A particle represents all of its copies.
    """
    is_copy, parents = _resolve_copies(ids, mothers)
    children = _map_children(topology)
    pdg_ids = dict.fromkeys(children, QUARK_IDS) | topology.pdg

    def count_children(mask: np.ndarray) -> np.ndarray:
        flat_parents = (np.arange(len(ids))[:, None] * ids.shape[1] + parents)[mask & (parents >= 0)]
        return np.bincount(flat_parents, minlength=ids.size).reshape(ids.shape)

    def find_hadronic_tops() -> np.ndarray:
        """A record may omit the W, in which case the top has three quarks as children."""
        quark_counts = count_children(np.isin(abs(ids), QUARK_IDS))
        has_hadronic_w = count_children((abs(ids) == W_BOSON_ID) & (quark_counts > 0)) > 0
        return np.asarray((abs(ids) == TOP_ID) & (has_hadronic_w | (quark_counts >= 3)))

    # For each name, from the products upward: the particles that have its PDG ID and enough matching children.
    matches: dict[str, np.ndarray] = {}
    for name in filter(None, children):
        matches[name] = ~is_copy & np.isin(ids, [*pdg_ids[name], *(-pdg_id for pdg_id in pdg_ids[name] if pdg_id > 0)])
        if child_masks := [matches[child] for child in children[name]]:
            if len(topology.members[name]) == 1:  # a top whose only jet is its b decays leptonically
                matches[name] &= ~find_hadronic_tops()
            matches[name] &= count_children(np.any(child_masks, axis=0)) >= len(child_masks)
            for child_mask in child_masks:
                matches[name] &= count_children(child_mask) > 0
    selected_indices: dict[str, np.ndarray] = {}
    is_unused = np.ones(ids.shape, bool)

    def get_priority(name: str) -> tuple[int, bool, int]:
        """The most constrained is first, so that a hadronic top is not selected for a top with an arbitrary decay."""
        return -len(topology.members[name]), min(pdg_ids[name]) > 0, len(pdg_ids[name])

    def select_children(parent: str) -> None:
        for name in sorted(children[parent], key=get_priority):
            mask = matches[name] & is_unused
            if parent:
                mask &= (parents == selected_indices[parent][:, None]) & (parents >= 0)
            selected_indices[name] = np.where(mask.any(axis=1), np.where(mask, masses, -np.inf).argmax(axis=1), -1)
            is_unused[np.arange(ids.shape[1]) == selected_indices[name][:, None]] = False
            select_children(name)

    select_children("")
    return np.stack([selected_indices[product] for product in topology.products], axis=1)


def _resolve_copies(ids: np.ndarray, mothers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return whether each particle is a copy of its mother, and the index of its parent's first copy or -1."""
    rows = np.arange(len(ids))[:, None]
    indices = np.arange(ids.shape[1])
    has_mother = (mothers >= 0) & (mothers < indices.size) & (mothers != indices)
    mothers = np.where(has_mother, mothers, indices)
    is_copy = has_mother & (ids[rows, mothers] == ids)
    first_copy = np.where(is_copy, mothers, indices)
    for _ in range(indices.size.bit_length()):
        first_copy = first_copy[rows, first_copy]
    # Radiation that is emitted before a particle's last copy is not a decay product.
    has_later_copy = np.zeros(ids.shape, bool)
    has_later_copy[np.nonzero(is_copy)[0], mothers[is_copy]] = True
    return is_copy, np.where(has_mother & ~has_later_copy[rows, mothers], first_copy[rows, mothers], -1)


def _map_children(topology: Topology) -> dict[str, list[str]]:
    """Map each product, and each composite with a PDG ID, to its direct children. The key "" has the outermost."""
    names = [name for name in topology.members if name in topology.pdg or name in topology.products]
    names.sort(key=lambda name: len(topology.members[name]))
    children: dict[str, list[str]] = {name: [] for name in [*names, ""]}
    for position, name in enumerate(names, start=1):
        ancestors = (other for other in names[position:] if set(topology.members[name]) <= set(topology.members[other]))
        children[next(ancestors, "")].append(name)
    return children
