"""Safe loading of users' YAML configuration files: only scalars, lists and mappings are constructed."""

from collections import Counter
from pathlib import Path
from typing import Any

import yaml

from jetwright.errors import InputError

MAX_FILE_BYTES = 100_000


class _StrictLoader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Reject duplicate keys, of which PyYAML would silently retain only the last."""
        key_counts = Counter(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        if duplicates := [key for key, count in key_counts.items() if count > 1]:
            raise yaml.YAMLError(f"duplicate key {duplicates[0]} in one mapping. Rename or remove one.")
        return super().construct_mapping(node, deep)

    def compose_scalar_node(self, anchor: Any) -> yaml.ScalarNode:
        """Reject the tag `!`, which YAML would drop from a cut such as `! (njets > 4)`."""
        if (event := self.peek_event()).tag == "!":
            raise yaml.YAMLError(f"line {event.start_mark.line + 1}: a value starts with '!'. Put it in quotes.")
        return super().compose_scalar_node(anchor)

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        """Do not expand merge keys: nested ones grow exponentially."""


def load_yaml(path: Path) -> Any:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            cause = f"too large for a configuration (over {MAX_FILE_BYTES:,} bytes)"
            raise InputError(f"{path}: {cause}. Pass a YAML file.")
        return yaml.load(path.read_bytes(), _StrictLoader)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path}: not valid YAML: {error}") from None
