"""Assignment of single values in a parsed config, as `--set KEY=VALUE` requests."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from ruamel.yaml import YAMLError

from limberjax.config.merging import (
    is_choice,
    is_prior,
    list_tracer_options,
    prioritize_tracer_options,
)
from limberjax.data.yaml_text import parse_yaml
from limberjax.errors import InputError, make_unknown_name_error

Overrides: TypeAlias = Mapping[str, Any]
"""Values by dotted key, such as {"parameters.m_nu": 0.06}. None removes the key."""


def parse_overrides(assignments: Iterable[str] | None) -> dict[str, Any]:
    """Parse `KEY=VALUE` strings whose values are YAML. The last value of a key is kept."""
    overrides: dict[str, Any] = {}
    for assignment in assignments or ():
        key, _, text = (part.strip() for part in assignment.partition("="))
        if not (key and text):
            raise InputError(
                f"--set {assignment!r} must have the form KEY=VALUE, as in parameters.m_nu=0.06."
            )
        overrides.pop(key, None)
        try:
            overrides[key] = parse_yaml(text.encode())
        except (YAMLError, ValueError, TypeError) as error:
            raise InputError(f"--set {key}: the value {text!r} is invalid YAML: {error}") from None
    return overrides


def apply_override(document: dict[str, Any], dotted_key: str, value: Any) -> dict[str, Any]:
    """Return a copy of `document` with `value` at `dotted_key`, or without the key for None.

    Raises:
        InputError: If the key passes through a scalar, has an invalid list index, or is to be
            removed but does not exist.
    """
    segments = dotted_key.split(".")
    try:
        if "" in segments:
            raise InputError("the key has an empty segment.")
        if segments[0] == "include":
            raise InputError("included files are merged first, so list them in the config.")
        return dict(_assign_value(document, segments, value, ()))
    except InputError as error:
        raise InputError(f"Cannot set {dotted_key}: {error}") from None


def _assign_value(node: Any, segments: list[str], value: Any, keys: tuple[Any, ...]) -> Any:
    """Copy `node`, which is at `keys`, with `value` at the remaining `segments` of the key."""
    if not segments:
        return value
    if keys == ("data",) and isinstance(node, dict) and segments[0].isdecimal():
        data_sets = _assign_value([node], segments, value, keys)
        return data_sets[0] if data_sets else None

    key: str | int
    if isinstance(node, list):
        key, segments = _parse_index(segments[0], len(node), keys), segments[1:]
        node = list(node)
        child = node[key]
    else:
        key, segments = _split_key(node, segments)
        if value is not None and _is_replaced_whole(node, key, keys):
            node = {}
        elif node is not None and not isinstance(node, dict):
            raise InputError(f"{_join_keys(keys)} is {node!r}, which has no key {key!r}.")
        node = dict(node or {})
        if value is None and key not in node:
            error = make_unknown_name_error("key", key, map(str, node))
            raise InputError(f"null removes a key that the config gives. {error}")
        child = node.get(key)

    if value is None and not segments:
        del node[key]
    else:
        node[key] = _assign_value(child, segments, value, (*keys, key))
        if keys == ("tracers",) and isinstance(key, str) and value is not None:
            node = prioritize_tracer_options(node, key, segments[:1] or list_tracer_options(value))
    return node


def _split_key(node: Any, segments: list[str]) -> tuple[str, list[str]]:
    """Split off the longest existing key, since a name may contain dots; else one segment."""
    for length in range(len(segments), 1, -1):
        if isinstance(node, dict) and (key := ".".join(segments[:length])) in node:
            return key, segments[length:]
    return segments[0], segments[1:]


def _is_replaced_whole(node: Any, key: str, keys: tuple[Any, ...]) -> bool:
    """Check whether `key` selects another distribution or alternative than `node` holds."""
    if len(keys) < 2 or (isinstance(node, dict) and key in node):
        return False
    return is_prior({key: None}) or is_choice(keys)


def _parse_index(segment: str, length: int, keys: tuple[Any, ...]) -> int:
    if not segment.isdecimal() or int(segment) >= length:
        raise InputError(
            f"{_join_keys(keys)} is a list of length {length}, so it must be followed by an index "
            f"from 0, as in {_join_keys(keys)}.0, not by {segment!r}."
        )
    return int(segment)


def _join_keys(keys: tuple[Any, ...]) -> str:
    return ".".join(map(str, keys))
