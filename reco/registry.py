"""Networks by name. Each is imported when it is built, since importing Keras takes seconds."""

import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from jetwright.errors import InputError, suggest_names
from reco.spec import InputSpec


@dataclass(frozen=True)
class NetworkEntry:
    model: str | type  # "module:Class", or the class
    options: tuple[str, ...] = ()  # the command-line options that its constructor accepts

    def resolve_class(self) -> Any:
        return pkgutil.resolve_name(self.model) if isinstance(self.model, str) else self.model

    def build_model(self, spec: InputSpec, name: str, **options: Any) -> Any:
        return self.resolve_class()(spec, name=name, **options).build_weights()


def validate_network(
    networks: Mapping[str, NetworkEntry], name: str, options: Mapping[str, Any], scope: str = ""
) -> None:
    if name not in networks:
        raise InputError(f"--network {name}: no such network{scope}. {suggest_names(name, networks)}")
    for option in options:
        if option not in networks[name].options:
            alternatives = " or ".join(network for network, entry in networks.items() if option in entry.options)
            hint = f", or pass {alternatives} to --network" if alternatives else ""
            raise InputError(f"--{option}: {name} has no such option. Remove it{hint}.")
