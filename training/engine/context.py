"""The devices and checkpoints of the training loop. The runner sets them, so that no task has to forward them."""

import itertools
import json
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from jetwright.errors import InputError


@dataclass(frozen=True)
class Hosts:
    count: int = 1
    is_chief: bool = True  # only the chief writes files

    @classmethod
    def from_tf_config(cls) -> Hosts:
        try:
            config = json.loads(os.environ.get("TF_CONFIG") or "{}")
            cluster = config.get("cluster", {})
            tasks = [(role, index) for role in ("chief", "worker") for index in range(len(cluster.get(role, [])))]
            if not tasks:
                return cls()
            return cls(len(tasks), tasks.index((config["task"]["type"], config["task"]["index"])) == 0)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(
                f'TF_CONFIG: "task" is not a chief or worker of "cluster" ({error}). Correct it.'
            ) from None


@dataclass(frozen=True)
class TrainingContext:
    checkpoint_prefix: Path | None = None
    resume: bool = False
    hosts: Hosts = field(default_factory=Hosts)
    device_count: int = 1
    mixed_precision: bool = False
    _stage_indices: Iterator[int] = field(default_factory=itertools.count)

    def allocate_checkpoint_path(self) -> Path | None:
        """Return a new path on each call, since a model may be trained in several stages."""
        return self.checkpoint_prefix and Path(f"{self.checkpoint_prefix}-{next(self._stage_indices)}.npz")


_CONTEXT: ContextVar[TrainingContext | None] = ContextVar("training_context", default=None)


def get_context() -> TrainingContext:
    return _CONTEXT.get() or TrainingContext()


def use_context(context: TrainingContext) -> AbstractContextManager[object]:
    """Set `context` until the end of the `with` block that this is called in."""
    return _CONTEXT.set(context)
