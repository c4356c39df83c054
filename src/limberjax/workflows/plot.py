"""Contours of runs, fits and forecasts, from memory or from their directories."""

from collections.abc import Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import getdist
from matplotlib.figure import Figure

from limberjax.data.files import wrap_read_errors
from limberjax.errors import InputError, make_unknown_name_error
from limberjax.inference.fisher import Fisher
from limberjax.inference.fit import Fit
from limberjax.inference.result import Result, to_getdist_name
from limberjax.report.corner import Posterior, list_varied_parameters, plot_corner, save_corner
from limberjax.run_storage.forecast_directory import read_fisher
from limberjax.run_storage.load_run import load_run
from limberjax.run_storage.output_directory import (
    find_result_file,
    wrap_write_errors,
    write_atomically,
)

Plottable: TypeAlias = Result | Fit | Fisher | getdist.MCSamples | str | PathLike[str]

_FORMATS = (".png", ".pdf", ".svg")


def plot(
    runs: Plottable | Sequence[Plottable],
    output: str | PathLike[str] | None = None,
    *,
    parameters: Sequence[str] | None = None,
    labels: Sequence[str] | None = None,
    truth: Mapping[str, float] | None = None,
) -> Figure:
    """Draw a corner plot of 68% and 95% contours. The first run's are filled.

    Args:
        runs: One or several of: a `Result`, a `Fit`, a `Fisher`, the directory of any of those, and
            GetDist's samples. A run that has not converged is labelled so; one that was stopped
            is drawn from its checkpoint.
        output: A .png, .pdf or .svg file to write.
        parameters: By default the main cosmological ones.
        labels: One for each run; by default the directories' names, if there are several. Text
            between dollar signs in a label that you give is rendered as mathematics.
        truth: Values to mark.
    """
    run_list = list(runs) if isinstance(runs, list | tuple) else [runs]
    path = None if output is None else Path(output)
    if path:
        _check_output_path(path)
    if not run_list or (labels and len(labels) != len(run_list)):
        raise InputError(
            f"There are {len(run_list)} runs and {len(labels or ())} labels: give at least one "
            "run, and no labels or one for each."
        )
    posteriors, converged = zip(*map(_load_posterior, run_list), strict=True)
    varied_names = {name for posterior in posteriors for name in list_varied_parameters(posterior)}
    for name in truth or ():
        if varied_names.isdisjoint({name, to_getdist_name(name)}):
            raise make_unknown_name_error("free and constrained parameter", name, varied_names)
    parse_math = bool(labels)
    if not labels and (len(run_list) > 1 or not all(converged)):
        labels = _build_default_labels(run_list)
    legend_labels = [
        label if is_converged else f"{label} (NOT CONVERGED)"
        for label, is_converged in zip(labels or (), converged, strict=False)
    ]
    figure = plot_corner(posteriors, None, parameters, truth, legend_labels, parse_math)
    if path:
        write_atomically(path, partial(save_corner, figure))
    return figure


def _check_output_path(path: Path) -> None:
    with wrap_write_errors(path):
        if path.suffix.lower() not in _FORMATS or path.is_dir():
            raise InputError(
                f"The figure {path} must be a file that ends in {', '.join(_FORMATS)}."
            )
        if not path.parent.is_dir():
            raise InputError(f"The directory {path.parent} does not exist.")


def _load_posterior(run: Plottable) -> tuple[Posterior, bool]:
    """Load the posterior of `run`, and return it with whether it has converged."""
    if isinstance(run, str | PathLike):
        path = find_result_file(Path(run))
        if path and path.name != "summary.json":
            with wrap_read_errors(path, "forecast"):
                return read_fisher(path)
        if path is None and Path(run, "checkpoint.npz").exists():
            # It imports JAX, which no other plot needs.
            from limberjax.run_storage.unfinished_run import load_unfinished_run

            run = load_unfinished_run(Path(run))
        else:
            run = load_run(run)
    if isinstance(run, Result):
        if constant_names := [
            name for name in run.parameter_names if not run.statistics[name].ess_bulk
        ]:
            raise InputError(
                f"The chains never moved in {constant_names[0]}, so they have no contours."
            )
        return run, run.converged
    if isinstance(run, Fit):
        return run.laplace, run.converged
    if not isinstance(run, Fisher | getdist.MCSamples):
        raise InputError(f"Cannot plot a {type(run).__name__}: give a run, a fit or a forecast.")
    return run, True


def _build_default_labels(runs: Sequence[Plottable]) -> list[str]:
    names = [
        Path(run).resolve().name
        if isinstance(run, str | PathLike)
        else getattr(run, "label", None) or f"{type(run).__name__} {number}"
        for number, run in enumerate(runs, start=1)
    ]
    return [
        str(run) if names.count(name) > 1 and isinstance(run, str | PathLike) else name
        for run, name in zip(runs, names, strict=True)
    ]
