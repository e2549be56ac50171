"""A NanoAOD file built from the top pairs of tests/data, with jets that fail cuts, muons and GenPart."""

import awkward as ak
import numpy as np
import uproot

from tests.support.helpers import TTBAR
from training.tasks.assignment.schema import read_events

SELECTION = {
    "select": ["Jet_pt > 20 && abs(Jet_eta) < 2.6 && bit(Jet_jetId, 1)", "Muon_pt > 25"],
    "overlap": ["muons"],
    "btag_threshold": 0.5,
}
FAILING_JET_COUNT = 4  # these precede the selected jets

# PDG id, mother, and the product whose direction it has.
GENERATOR_RECORD = [
    (21, -1, None),
    (6, 0, None),
    (-6, 0, None),
    (6, 1, None),
    (5, 1, 4),  # radiated before the top's last copy
    (24, 3, None),
    (5, 3, 0),
    (24, 5, None),
    (2, 7, 1),
    (-1, 7, 2),
    (-24, 2, None),
    (-5, 2, 3),
    (3, 10, 4),
    (-4, 10, 5),
    (5, 6, 1),  # a later copy with a different direction
]


def write_nanoaod(path, rows=slice(None)):
    """Write `rows` to `path`, and return the events that reading it with `SELECTION` is expected to produce."""
    events = read_events(TTBAR)[rows]
    rng = np.random.default_rng(0)
    selected_jets = events.inputs["jets"]
    count = len(events)
    failing_jets = np.tile(
        np.float32([[15, 0, 0, 5, 0], [90, 3.5, 1, 5, 1], [80, 1, 2, 5, 1], [70, -2.59, 0, 5, 0]]), (count, 1, 1)
    )
    is_near_muon = np.hypot(selected_jets[..., 1] + 2.59, selected_jets[..., 2]) < 0.45
    failing_jets[is_near_muon.any(axis=1), 3, 0] = 10  # without the overlapping muon, this jet must fail the pt cut
    jets = np.concatenate([failing_jets, selected_jets], axis=1)
    jets[..., 4] = 0.1 + 0.5 * jets[..., 4] + 0.3 * rng.random(jets.shape[:2])
    fields = dict(zip(["pt", "eta", "phi", "mass", "btag"], np.moveaxis(jets, 2, 0), strict=True))
    fields["jetId"] = np.broadcast_to(np.where(np.arange(jets.shape[1]) == 2, 4, 6), jets.shape[:2]).astype("int32")
    fields |= {f"{name}_jesUp": fields[name] * np.float32(1.4) for name in ("pt", "mass")}
    muons = {
        "pt": np.c_[np.where(is_near_muon.any(axis=1), 5, 40), np.full(count, 10)],
        "eta": np.c_[np.full(count, -2.59), selected_jets[:, 0, 1]],
    }
    muons["phi"] = np.c_[np.zeros(count), selected_jets[:, 0, 2]]  # the second is too soft to remove its jet

    quarks = np.take_along_axis(selected_jets[..., :3], events.truth[..., None], axis=1)
    quarks[events.truth < 0] = 50, 6, 0
    record = np.stack(
        [np.ones((count, 3)) if product is None else quarks[:, product] for _, _, product in GENERATOR_RECORD], axis=1
    )
    generator = dict(zip(["pt", "eta", "phi"], np.moveaxis(record, 2, 0), strict=True)) | {"mass": 0 * record[..., 0]}
    for index, name in enumerate(["pdgId", "genPartIdxMother"]):
        generator[name] = np.tile([particle[index] for particle in GENERATOR_RECORD], (count, 1))

    def to_jagged(columns, mask):
        return ak.zip({name: ak.unflatten(values[mask], mask.sum(axis=1)) for name, values in columns.items()})

    branches = {"runNb": np.full(count, 7), "block": np.arange(count) // 100, "evtNb": 2**60 + np.arange(count)}
    branches |= {"isSignal": events.is_complete * 1, "Jet": to_jagged(fields, jets[..., 0] > 0)}
    branches |= {
        name: to_jagged(columns, columns["pt"] > 0) for name, columns in (("Muon", muons), ("GenPart", generator))
    }
    with uproot.recreate(path) as file:
        file.mktree("Events", branches)
    return events
