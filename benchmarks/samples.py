"""Read a sample as `training.reco` does."""

from pathlib import Path
from typing import Any

import numpy as np

from jetwright.arrays import ArrayDict
from reco.events.container import Events
from reco.physics.topology import Topology
from training.tasks.assignment.schema import read_events

JET_FIELDS = ("pt", "eta", "phi", "mass", "btag")


def read_sample(inputs: Any, topology: str | Path) -> Events:
    return read_events(inputs, topology=topology, need_truth=False)


def build_columns(events: Events, topology: Topology | None = None) -> ArrayDict:
    """Return the jet columns and, if `topology` is specified, the identifiers and the truth."""
    fields = zip(JET_FIELDS, np.moveaxis(events.inputs["jets"], 2, 0), strict=False)
    columns = {f"jet_{field}": values for field, values in fields}
    if topology:
        columns |= events.identifiers | dict(zip(topology.products, np.asarray(events.truth).T, strict=True))
    return columns | ({"massPoint": events.auxiliary["mass_point"]} if "mass_point" in events.auxiliary else {})
