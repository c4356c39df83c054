"""Errors that are caused by the user's input or installation."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A value, file or name that cannot be used. The message names the cause."""


def make_missing_extra_error(package: str, extra: str) -> ImportError:
    """Make an error that says how to install an optional dependency."""
    return ImportError(f'This needs {package}. In a clone of limberjax: pip install ".[{extra}]"')


def make_unknown_name_error(kind: str, name: str, valid: Iterable[str]) -> InputError:
    """Make an error that suggests the nearest valid name, or lists them all."""
    by_lower_case = {choice.lower(): choice for choice in valid}
    matches = get_close_matches(str(name).lower(), by_lower_case, n=1)
    if matches:
        return InputError(f"Unknown {kind} {name!r}. Did you mean {by_lower_case[matches[0]]!r}?")
    choices = ", ".join(by_lower_case.values()) or "none"
    return InputError(f"Unknown {kind} {name!r}. Valid names: {choices}.")
