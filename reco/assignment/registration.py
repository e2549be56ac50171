"""Adds a user's network to the registry."""

import inspect
import re

from reco.assignment.networks import BUILTIN_NETWORKS, NETWORKS, SIZE_OPTIONS, AssignmentNetworkEntry
from reco.physics.combinatorics import compute_jet_limit
from reco.physics.jet_labels import compute_labelling_jet_limit


def register_network(name: str, model: type) -> None:
    """Make `model`, a subclass of `Labeller` or another `AssignmentNetwork`, a choice for `--network`.

    Its constructor accepts the spec and `**kwargs`. It receives `--layers` and `--combinations` if it declares them.
    """
    import keras

    from reco.assignment.labeller import Labeller
    from reco.assignment.network import AssignmentNetwork

    if not (isinstance(model, type) and issubclass(model, AssignmentNetwork)):
        raise TypeError(f"Expected a subclass of Labeller or AssignmentNetwork. Received: {model!r}")
    if name in (*BUILTIN_NETWORKS, "events") or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise ValueError(f"Expected an identifier that is not 'events' or a built-in network. Received: {name=}")
    keras.saving.register_keras_serializable(package="user")(model)
    options = tuple(option for option in SIZE_OPTIONS if option in inspect.signature(model.__init__).parameters)
    get_jet_limit = compute_labelling_jet_limit if issubclass(model, Labeller) else compute_jet_limit
    NETWORKS[name] = AssignmentNetworkEntry(model, options, get_jet_limit)
