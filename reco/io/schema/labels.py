"""Class labels and fault labels, in any spelling, and their integer codes."""

import dataclasses
import re
from collections.abc import Sequence
from typing import ClassVar, Self

MAX_CLASSES = 100
SIGNAL = ("signal", "sig", "s")
BACKGROUND = ("background", "bkg", "bg", "b", "qcd", "multijet")
MISSING_LABELS = ("", "nan", "none")
MAX_FAULTS = 60
NORMAL_LABELS = (*MISSING_LABELS, "0", "normal", "good", "ok")


def normalise_label(label: object) -> str:
    """1, 1.0, "1" and True name one class."""
    text = str(label).strip()
    return {"true": "1", "false": "0"}.get(text.lower(), text.removesuffix(".0"))


@dataclasses.dataclass(frozen=True)
class Classes:
    """Encodes a label as its index in `names`, ignoring letter case."""

    names: Sequence[str] = ()
    dtype: ClassVar[str] = "int8"
    max_count: ClassVar[int] = MAX_CLASSES
    allows_unlabelled: ClassVar[bool] = False

    def add_label(self, label: object) -> Self:
        """Return classes that include `label`, unless it is invalid or beyond `max_count`, which encoding reports."""
        names = list(self.names)
        for name in self._split_label(label):
            if name.lower() not in map(str.lower, names) and len(names) < self.max_count:
                names.append(name)
        return dataclasses.replace(self, names=names)

    def sort_for_model(self, by_file: bool) -> Self:
        """Of two classes the signal is last: the one named so, or else the first file's or the larger label."""
        names = list(self.names) if by_file else sorted(self.names, key=_get_sort_key)
        if len(names) == 2:
            names = names[::-1] if by_file else names
            names.sort(key=lambda name: (name.lower() in SIGNAL) - (name.lower() in BACKGROUND))
        return dataclasses.replace(self, names=names)

    def encode_label(self, label: object) -> int:
        """Raises `ValueError` with the cause, if `label` is not one of the classes."""
        name = normalise_label(label)
        known_names = [known.lower() for known in self.names]
        if name.lower() in known_names:
            return known_names.index(name.lower())
        if name.lower() in MISSING_LABELS:
            raise ValueError("is empty. Every row needs a class")
        if len(known_names) == self.max_count:
            raise ValueError(f"has over {MAX_CLASSES} different values. Select a column of classes with --label")
        for index, synonyms in enumerate([{"0", *BACKGROUND}, {"1", *SIGNAL}]):
            if len(known_names) == 2 and {name.lower(), known_names[index]} <= synonyms:
                return index
        raise ValueError(f"is {name[:40]!r}. Expected {' or '.join(self.names)}")

    def _split_label(self, label: object) -> list[str]:
        name = normalise_label(label)
        return [] if name.lower() in MISSING_LABELS else [name]


class OptionalClasses(Classes):
    """Classes for a task that accepts unlabelled events, which have the index -1."""

    allows_unlabelled = True


class Faults(Classes):
    """Encodes a label as a bitmask with one bit for each of `names`."""

    dtype = "int64"
    max_count = MAX_FAULTS

    def sort_for_model(self, by_file: bool) -> Self:
        return self

    def encode_label(self, label: object) -> int:
        known_names = [known.lower() for known in self.names]
        faults = {name.lower() for name in self._split_label(label)}
        if not faults <= set(known_names):
            raise ValueError(f"has over {MAX_FAULTS} different faults. Select a column of classes with --label")
        return sum(1 << known_names.index(fault) for fault in faults)

    def _split_label(self, label: object) -> list[str]:
        names = map(str.strip, re.split(r"(?<=.)-", normalise_label(label)))
        return [name for name in names if name.lower() not in NORMAL_LABELS]


def _get_sort_key(name: str) -> tuple[float, str]:
    return int(name) if name.removeprefix("-").isdecimal() else float("inf"), name.lower()
