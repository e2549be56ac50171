"""The assignment of events to cross-validation folds."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from export.graph.interface import Interface, Port
from jetwright.arrays import ArrayDict
from reco.events.container import Events
from reco.events.hashing import assign_folds


@dataclass(frozen=True)
class FoldAssigner:
    """An event's fold is its number modulo `count`, or its fingerprint's if the training sample had no numbers."""

    count: int
    hashed_input: str  # the input that the fingerprint is computed from, or "" if event numbers are used

    @classmethod
    def from_events(cls, events: Events, count: int) -> Self:
        return cls(count, "" if "event" in events.identifiers else next(iter(events.inputs)))

    @classmethod
    def from_interface(cls, interface: Interface) -> Self | None:
        return next((cls(port.modulo, port.hash_of) for port in interface.inputs if port.modulo), None)

    def to_port(self) -> Port:
        return Port("fold", (None,), indices=True, modulo=self.count, hash_of=self.hashed_input)

    def lacks_numbers(self, events: Events) -> bool:
        """Whether `events` lack the numbers that selected the folds in training, so that fingerprints replace them."""
        return not self.hashed_input and "event" not in events.identifiers

    def assign_events(self, events: Events) -> np.ndarray:
        uses_fingerprint = self.hashed_input or self.lacks_numbers(events)
        return assign_folds(events.fingerprint if uses_fingerprint else events.identifiers["event"], self.count)


def build_fold_input(interface: Interface, events: Events) -> ArrayDict:
    """Return the input `fold`, or nothing for a graph without folds."""
    folds = FoldAssigner.from_interface(interface)
    return {"fold": folds.assign_events(events).astype("float32")} if folds else {}
