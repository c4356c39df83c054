"""A parsed config or survey file, with its `include` and any overrides resolved."""

import os
from collections.abc import Callable
from functools import partial, reduce
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, Self

from limberjax.config.merging import merge_documents
from limberjax.config.overrides import Overrides, apply_override
from limberjax.data.files import wrap_read_errors
from limberjax.data.schema import LocatedString, ModelT, validate_document
from limberjax.data.yaml_text import parse_yaml
from limberjax.errors import InputError


class ConfigDocument(NamedTuple):
    """The merged content of a config, before validation.

    Attributes:
        content: Parsed YAML without `include`.
        directory: The directory that paths are relative to, unless they are `LocatedString`s.
        paths: The absolute paths of the file itself, if any, and of all included files.
        source: The description of those files in error messages.
    """

    content: dict[str, Any]
    directory: Path
    paths: tuple[Path, ...]
    source: str

    @classmethod
    def from_file(
        cls,
        path: str | PathLike[str],
        overrides: Overrides | None = None,
        description: str = "config",
    ) -> Self:
        """Read a YAML file, merge the files that it includes, and apply `overrides`."""
        path = Path(path)
        content, source = _parse_file(path, description), f"the {description} {path}"
        return cls._from_content(content, path.parent, (path.absolute(),), source, overrides)

    @classmethod
    def from_dict(
        cls,
        content: dict[str, Any],
        directory: str | PathLike[str] = ".",
        overrides: Overrides | None = None,
    ) -> Self:
        """Like `from_file`, for parsed content whose paths are relative to `directory`."""
        return cls._from_content(content, Path(directory), (), "the config", overrides)

    def validate(self, schema: type[ModelT]) -> ModelT:
        """Convert the content to `schema`, or raise an InputError that names each invalid key."""
        return validate_document(self.content, schema, self.source, self.directory)

    @classmethod
    def _from_content(
        cls,
        content: Any,
        directory: Path,
        own_paths: tuple[Path, ...],
        source: str,
        overrides: Overrides | None,
    ) -> Self:
        included: dict[Path, dict[str, Any]] = {}
        content = _collect_includes(content, directory, source, own_paths, included)
        content = reduce(merge_documents, [*included.values(), content])
        for key, value in (overrides or {}).items():
            value = _map_strings(value, partial(_locate_override, key, directory))
            content = apply_override(content, key, value)
        additions = [*map(str, included), *(f"{key} overridden" for key in overrides or ())]
        if additions:
            source += f" (with {', '.join(additions)})"
        return cls(content, directory, (*own_paths, *included), source)


def _parse_file(path: Path, description: str) -> Any:
    with wrap_read_errors(path, description):
        return parse_yaml(path.read_bytes())


def _collect_includes(
    content: Any,
    directory: Path,
    source: str,
    ancestors: tuple[Path, ...],
    included: dict[Path, dict[str, Any]],
) -> dict[str, Any]:
    """Add the files that `content` includes to `included`, in the order in which they are merged.

    A file that is reached twice is added once, so that its data are not counted twice.

    Args:
        ancestors: The chain of files that leads to `content`, ending with its own.

    Returns:
        `content` without its `include` key.
    """
    if not isinstance(content, dict):
        raise InputError(f"Expected keys with values in {source}, such as 'data: ...'.")
    given = content.get("include", [])
    names = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(name, str | PathLike) for name in names):
        raise InputError(f"In {source}: include must be a list of file names, not {given!r}.")
    for name in names:
        path = (directory / os.path.expanduser(name)).absolute()  # noqa: PTH111
        child = _parse_file(path, f"file under include in {source}:")
        if any(map(path.samefile, ancestors)):
            cycle = " -> ".join(map(os.path.normpath, [*ancestors, path]))
            raise InputError(f"In {source}: include forms a loop: {cycle}.")
        if not any(map(path.samefile, included)):
            child = _collect_includes(
                child, path.parent, f"the included file {path}", (*ancestors, path), included
            )
            locate = partial(LocatedString.from_directory, directory=path.parent)
            included[path] = _map_strings(child, locate)
    return {key: value for key, value in content.items() if key != "include"}


def _locate_override(key: str, config_directory: Path, text: str) -> str:
    """Make `text` relative to the working directory if it names a file or a module only there."""
    module, separator, _ = text.partition(":")
    name = f"{module.replace('.', '/')}.py" if separator else text
    local, beside_config = Path(name), config_directory / name
    if not os.path.isfile(local):  # noqa: PTH113 - Path's method raises on a long string
        return text
    if beside_config.is_file() and not beside_config.samefile(local):
        raise InputError(
            f"Cannot set {key}: {text!r} may mean {local.absolute()} or "
            f"{beside_config.absolute()}. Give an absolute path, or change the working directory."
        )
    return LocatedString.from_directory(text, Path.cwd())


def _map_strings(node: Any, convert: Callable[[str], str]) -> Any:
    """Copy parsed YAML with `convert` applied to each string, including keys."""
    if isinstance(node, dict):
        return {_map_strings(key, convert): _map_strings(x, convert) for key, x in node.items()}
    if isinstance(node, list):
        return [_map_strings(item, convert) for item in node]
    return convert(node) if isinstance(node, str) else node
