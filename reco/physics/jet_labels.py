"""ALPACA's labels, which encode an assignment per jet. "Top" means any of the topology's particles."""

import numpy as np

from jetwright.arrays import ArrayDict
from jetwright.errors import InputError
from reco.physics.candidates import compute_candidate_jet_limit
from reco.physics.combinatorics import MAX_JETS, Combinatorics
from reco.physics.topology import Products, Topology


class JetLabels:
    """`from_top` marks the assigned jets. Among those, in descending pt, `same_top` marks each jet from the same
    particle as the first, and a group such as `is_b` marks one role. The most frequent role needs no group.
    """

    def __init__(self, topology: Topology) -> None:
        compute_candidate_jet_limit(topology)  # raises if the assignments are too many to enumerate
        product_count = len(topology.products)
        self.particle_indices = np.repeat(range(len(topology.particles)), list(map(len, topology.particles.values())))
        orbits = {tuple(topology.compute_images((product,))[:, 0].tolist()) for product in range(product_count)}
        roles = sorted(orbits, key=lambda role: (len(role), role))[:-1]
        names = [_get_role_name(topology, role) for role in roles]
        if len(set(names)) < len(names):
            names = [topology.products[role[0]] for role in roles]
        self.roles = {f"is_{name}": role for name, role in zip(names, roles, strict=True)}
        self.group_sizes = {"same_top": product_count - 1} | dict.fromkeys(self.roles, product_count)
        self.arrangements = Combinatorics(topology, product_count).list_complete_arrangements()
        labels = self.encode_labels(self.arrangements, product_count)
        self.codes = np.hstack([labels[name] for name in self.group_sizes])  # [arrangements, labels]
        if len(np.unique(self.codes, axis=0)) < len(self.codes):
            raise InputError(
                f"Topology {topology.name}: ALPACA's scores cannot distinguish all of its assignments. "
                "Use the default network."
            )

    def encode_labels(self, truth: np.ndarray, jet_count: int) -> ArrayDict:
        """Return each group of labels, for complete assignments `truth` [events, products] of jets sorted by pt."""
        products = truth.argsort(axis=1)  # of each assigned jet
        labels = {
            "from_top": (truth[:, :, None] == np.arange(jet_count)).any(axis=1),
            "same_top": self.particle_indices[products[:, 1:]] == self.particle_indices[products[:, :1]],
        }
        labels |= {name: np.isin(products, role) for name, role in self.roles.items()}
        return {name: values.astype("float32") for name, values in labels.items()}


def compute_labelling_jet_limit(topology: Topology) -> int:
    """Return `MAX_JETS`, or raise `InputError` if `JetLabels` cannot encode `topology`."""
    JetLabels(topology)
    return MAX_JETS


def _get_role_name(topology: Topology, role: Products) -> str:
    """Return the jet name common to the products in `role`, else their particle's, else the first product's."""
    pairs = [(jet, particle) for particle, jets in topology.particles.items() for jet in jets]
    jet_and_particle_names = zip(*(pairs[product] for product in role), strict=True)
    return next((str(names[0]) for names in jet_and_particle_names if len(set(names)) == 1), topology.products[role[0]])
