"""Identification of a command's input files, which it must not delete or replace."""

from collections.abc import Iterator
from pathlib import Path

from limberjax.analysis import Analysis
from limberjax.registry.modules import ClassReference


def list_input_files(analysis: Analysis) -> list[Path]:
    """List the files that an analysis was read from: its config and every file that it names."""
    return [*analysis.source_paths, *iterate_paths(analysis.config.model_dump())]


def iterate_paths(node: object) -> Iterator[Path]:
    """Yield every path in a dumped config, including the source files of each `module:Class`."""
    if isinstance(node, Path):
        yield node
    elif isinstance(node, ClassReference):
        yield from node.source_files.values()
    elif isinstance(node, dict | list | tuple):
        for child in node.values() if isinstance(node, dict) else node:
            yield from iterate_paths(child)
