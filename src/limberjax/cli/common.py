"""Options, consoles and exit statuses that the commands share."""

import os
import time
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console

from limberjax.cli.compile_cache import enable_compile_cache
from limberjax.errors import InputError

if TYPE_CHECKING:
    from limberjax.analysis import Analysis

BAD_INPUT, NOT_CONVERGED = 2, 3

STARTED = time.perf_counter()
# Markup is off because names in messages are the user's text.
out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)

Seed = Annotated[int, typer.Option(help="The same seed gives the same draws.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace the results in the directory.")
]
Assignments = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Override one value of the config, as in parameters.m_nu=0.06. May be repeated.",
    ),
]


def parse_assignments(assignments: list[str] | None) -> dict[str, Any]:
    """Parse the values of `--set`. The import is deferred because it loads JAX."""
    from limberjax.config.overrides import parse_overrides

    return parse_overrides(assignments)


def print_analysis_summary(analysis: "Analysis") -> None:
    print_message(
        f"{len(analysis.data)} data points, {len(analysis.parameter_names)} free parameters."
    )
    for note in analysis.notes:
        print_message(note)


def parse_named_numbers(texts: list[str] | None, option: str) -> dict[str, float]:
    """Parse the values of an option that is repeated as NAME=VALUE."""
    try:
        pairs = [(name, float(value)) for name, value in (t.rsplit("=", 1) for t in texts or ())]
    except ValueError:
        raise InputError(f"Each {option} must be a name and a number, as in sigma8=0.8.") from None
    if len(dict(pairs)) < len(pairs):
        raise InputError(f"{option} gives the same name twice.")
    return dict(pairs)


def print_message(text: str) -> None:
    out.print(text, soft_wrap=True)


def use_compile_cache() -> None:
    """Enable the persistent compilation cache, and Matplotlib's non-interactive backend."""
    os.environ.setdefault("MPLBACKEND", "agg")
    enable_compile_cache()
