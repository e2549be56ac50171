"""The exception types that commands report with an exit status instead of a traceback."""

import difflib
from collections.abc import Iterable

import pydantic


class InputError(ValueError):
    """Invalid input. The message names the file, the location, the cause and the fix."""


class ExportError(ValueError):
    """A model, a sample or an output directory cannot be used. The message names the cause and the fix."""


class RunFailedError(RuntimeError):
    """The input was valid, but a fit or the parity check of its export failed."""


def suggest_names(name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence that lists the `valid_names` most similar to `name`, or else the first 12 of them."""
    by_lowercase = {valid_name.lower(): valid_name for valid_name in valid_names}
    if matches := difflib.get_close_matches(name.lower(), by_lowercase, n=5, cutoff=0.5):
        return f"The nearest names are: {', '.join(by_lowercase[match] for match in matches)}."
    names = list(by_lowercase.values())
    return f"Available names: {', '.join(names[:12]) if names else 'none'}{', …' if len(names) > 12 else ''}."


def format_validation_error(error: pydantic.ValidationError) -> str:
    """Format each of the first five pydantic errors as 'location: cause'."""
    messages = []
    for detail in error.errors()[:5]:
        cause = "unknown key; check its spelling" if detail["type"] == "extra_forbidden" else detail["msg"]
        cause = cause.removeprefix("Value error, ")
        location = ".".join(map(str, detail["loc"]))
        messages.append(f"{location}: {cause}" if location else cause)
    return "; ".join(messages)
