"""The description of a graph's inputs and outputs, which is stored in its ONNX metadata."""

import dataclasses
import hashlib
import itertools
import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Self

METADATA_KEY = "jetwright"
DIGEST_KEY = "jetwright_interface"


@dataclass(frozen=True)
class Port:
    """One input or output. `None` in the shape is a dynamic axis; the batch axis comes first."""

    name: str
    shape: tuple[int | None, ...]
    dtype: str = "float32"
    columns: tuple[str, ...] = ()  # names along the last axis
    units: tuple[str, ...] = ()  # one for each column
    indices: bool = False  # whether the values are integers, although stored as floats
    modulo: int = 0  # if not 0, the input is a 64-bit key modulo this value
    hash_of: str = ""  # if set, the key is the row hash of the input of this name, and is not passed by the caller


@dataclass(frozen=True)
class Interface:
    name: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    details: dict[str, Any] = field(default_factory=dict)  # additional metadata

    def to_json(self) -> str:
        fields = dataclasses.asdict(self)
        return json.dumps(fields.pop("details") | fields)

    @classmethod
    def from_json(cls, text: str) -> Self:
        metadata = json.loads(text)
        inputs, outputs = (tuple(map(_parse_port, metadata.pop(key))) for key in ("inputs", "outputs"))
        return cls(metadata.pop("name"), inputs, outputs, metadata)

    @property
    def digest(self) -> str:
        """A hash of the ports, which changes whenever a generated C++ header would be incompatible with the graph."""
        return hashlib.sha256(dataclasses.replace(self, name="", details={}).to_json().encode()).hexdigest()[:16]


def _parse_port(entry: dict[str, Any]) -> Port:
    fields: dict[str, Any] = {key: tuple(value) if isinstance(value, list) else value for key, value in entry.items()}
    return Port(**fields)


def deduplicate_names(names: Iterable[str], reserved: Iterable[str] = (), key: Callable[[str], str] = str) -> list[str]:
    """Append a numeric suffix to each name that is reserved or already used. Names are compared by their `key`."""
    used_keys = set(map(key, reserved))
    unique_names = []
    for name in names:
        candidates = itertools.chain([name], (f"{name}_{suffix}" for suffix in itertools.count(1)))
        unique_name = next(candidate for candidate in candidates if key(candidate) not in used_keys)
        used_keys.add(key(unique_name))
        unique_names.append(unique_name)
    return unique_names


def make_identifiers(names: Iterable[str], reserved: Iterable[str] = ()) -> list[str]:
    """Convert `names` to unique ASCII identifiers that are not in `reserved`."""
    sanitised = (re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_") for name in names)
    return deduplicate_names((name if name[:1].isalpha() else f"x{name}" for name in sanitised), reserved)
