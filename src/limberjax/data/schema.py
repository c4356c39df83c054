"""Validation of parsed documents against pydantic schemas."""

import os
import reprlib
from pathlib import Path
from typing import Any, Self, TypeVar

import pydantic

from limberjax.errors import InputError, make_unknown_name_error

ModelT = TypeVar("ModelT", bound=pydantic.BaseModel)

_MAX_REPORTED_ERRORS = 10
_MAX_ERROR_LENGTH = 600


def _convert_to_lower_case(given: Any) -> Any:
    return given.lower() if isinstance(given, str) else given


AnyCase = pydantic.BeforeValidator(_convert_to_lower_case)


class StrictSchema(pydantic.BaseModel):
    """A part of a YAML file, in which an unknown key is an error that suggests a valid one."""

    model_config = pydantic.ConfigDict(frozen=True, allow_inf_nan=False)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise make_unknown_name_error("key", key, cls.model_fields)
        return given


class LocatedString(str):
    """A string of a merged document, with the directory of the file that it came from."""

    directory: Path

    @classmethod
    def from_directory(cls, text: str, directory: Path) -> Self:
        """Attach `directory` to `text`."""
        located = cls(text)
        located.directory = directory
        return located


def get_base_directory(given: Any, info: pydantic.ValidationInfo) -> Path:
    """Get the directory that a path or a `module:Class` is relative to.

    `given` must be the raw input of a before or wrap validator, since pydantic converts a
    `LocatedString` to `str`.
    """
    if isinstance(given, LocatedString):
        return given.directory
    return Path((info.context or {}).get("directory", ""))


def resolve_path(
    given: Any, validate: pydantic.ValidatorFunctionWrapHandler, info: pydantic.ValidationInfo
) -> Path:
    """Convert a path to an absolute one, as the wrap validator of a `Path` field."""
    expanded = os.path.expanduser(validate(given))  # noqa: PTH111 - Path's raises on "~data.fits"
    return (get_base_directory(given, info) / expanded).resolve()


def validate_document(document: Any, schema: type[ModelT], source: str, directory: Path) -> ModelT:
    """Validate a parsed document whose paths are relative to `directory`.

    Raises:
        InputError: With `source`, and one line for each invalid value.
    """
    if not isinstance(document, dict):
        example_key = next(iter(schema.model_fields))
        raise InputError(f"Expected keys with values in {source}, such as '{example_key}: ...'.")
    try:
        return schema.model_validate(document, context={"directory": directory})
    except pydantic.ValidationError as error:
        lines = [_format_error(details) for details in error.errors()[:_MAX_REPORTED_ERRORS]]
        if (omitted_count := error.error_count() - len(lines)) > 0:
            lines.append(f"and {omitted_count} more errors")
        raise InputError("\n  ".join([f"In {source}:", *lines])) from None


def _format_error(details: Any) -> str:
    # Pydantic puts the names of union members, which we write in brackets, among the keys.
    location = ".".join(str(key) for key in details["loc"] if not str(key).startswith("<"))
    message = details["msg"].removeprefix("Value error, ")
    if details["type"] not in ("value_error", "missing"):
        abbreviator = reprlib.Repr()
        abbreviator.maxlevel, abbreviator.maxstring = 2, 80
        message += f", not {abbreviator.repr(details['input'])}"
    line = f"{location}: {message}" if location else message
    return line if len(line) <= _MAX_ERROR_LENGTH else f"{line[:_MAX_ERROR_LENGTH]}..."
