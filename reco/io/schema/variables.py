"""The `-j` file, which selects variables or maps them to a source's column names."""

import json
import os
from pathlib import Path
from typing import Annotated, Any, Self

import pydantic

from jetwright.errors import InputError, format_validation_error

MAX_FILE_BYTES = 1_000_000

# Maps canonical names to column names. A list maps each name to itself.
NameMap = Annotated[
    dict[str, str],
    pydantic.BeforeValidator(lambda value: {str(name): name for name in value} if isinstance(value, list) else value),
]


class Variables(pydantic.BaseModel, extra="allow"):
    """Any extra key is a collection, which maps canonical field names to column names. `null` removes a field."""

    __pydantic_extra__: dict[str, dict[str, str | None]] = pydantic.Field(init=False)

    use: list[str] | None = None
    truth: dict[str, str] = {}
    event: str | None = None
    run: str | None = None
    lumi: str | None = None
    weight: str | None = None
    label: str | None = None
    features: NameMap = {}
    scalars: NameMap = {}
    spectators: list[str] = []

    @property
    def collections(self) -> dict[str, dict[str, str | None]]:
        return self.__pydantic_extra__

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True)

    def is_disabled(self, key: str) -> bool:
        """Whether `key` is explicitly null or empty, as opposed to unset."""
        return key in self.model_fields_set and not getattr(self, key)

    @classmethod
    def load(cls, value: str | os.PathLike[str] | list[str] | dict[str, Any] | None) -> Self:
        label = "-j"
        content = value or {}
        if isinstance(value, str | os.PathLike):
            label = str(value)
            try:
                if Path(value).stat().st_size > MAX_FILE_BYTES:
                    raise ValueError(f"over {MAX_FILE_BYTES:,} bytes")
                content = json.loads(Path(value).read_bytes())
            except (OSError, ValueError, RecursionError) as error:
                raise InputError(f"{label}: cannot be read as JSON ({error}). See docs/inputs.md for -j.") from None
        try:
            return cls.model_validate({"use": content} if isinstance(content, list) else content)
        except pydantic.ValidationError as error:
            example = '["btag"] or {"jets": {"pt": "jet_pt_nom"}}'
            raise InputError(f"{label}: {format_validation_error(error)}. Expected JSON such as {example}.") from None
