"""Corner plots of chains and of normal approximations."""

import logging
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import getdist
import getdist.plots
import matplotlib.pyplot as plt
import numpy as np
from getdist.gaussian_mixtures import GaussianND
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from limberjax.errors import InputError, make_unknown_name_error
from limberjax.inference.fisher import Fisher
from limberjax.inference.labels import format_tex_label
from limberjax.inference.result import Result, build_getdist_names, is_varied, to_getdist_name
from limberjax.report.style import COLOURS

Posterior: TypeAlias = Result | Fisher | getdist.MCSamples

_PREFERRED_PARAMETERS = (
    *("Omega_m", "sigma8", "sigma8_today", "S8"),
    *("w0", "wa", "m_nu", "Omega_k", "h", "H0", "n_s", "A_IA"),
)
# By default one of each pair is shown, if it alone covers every run that has either.
_EQUIVALENT_PAIRS = (("sigma8", "sigma8_today"), ("h", "H0"))
_REPORTED_PARAMETERS = {"Omega_m", "sigma8", "sigma8_today", "S8", "H0", "ombh2", "omch2"}
# The free parameters that move the preferred ones.
_MAIN_PARAMETERS = {
    *(*_PREFERRED_PARAMETERS, *_REPORTED_PARAMETERS),
    *("A_s", "logA", "Omega_c", "ombch2", "omnuh2"),
}
_DEFAULT_PARAMETER_COUNT, _MAX_PARAMETER_COUNT = 6, 30
_LINE_STYLES = ("-", "--", "-", "-.", "-", ":", "-")


class _Plotter(getdist.plots.GetDistPlotter):
    """A plotter that omits a `GaussianND`, like a chain, from panels of parameters it lacks."""

    def add_1d(self, root: Any, param: Any, *args: Any, **options: Any) -> Any:
        if param.name in root.paramNames.list():
            return super().add_1d(root, param, *args, **options)
        return None

    def add_2d_contours(self, root: Any, x: Any, y: Any, *args: Any, **options: Any) -> Any:
        if {x.name, y.name} <= set(root.paramNames.list()):
            return super().add_2d_contours(root, x, y, *args, **options)
        return None


def plot_corner(
    runs: Sequence[Posterior],
    path: Path | None,
    names: Sequence[str] | None = None,
    truth: Mapping[str, float] | None = None,
    labels: Sequence[str] = (),
    parse_math: bool = False,
) -> Figure:
    """Plot 68% and 95% contours; by default of the main cosmological parameters that vary.

    With `parse_math`, text between dollar signs in `labels` is rendered as mathematics.
    """
    if len(runs) > len(COLOURS):
        raise InputError(f"One figure holds at most {len(COLOURS)} runs, not {len(runs)}.")
    keys = build_getdist_names(name for run in runs for name in _list_names(run))

    def get_key(name: str) -> str:
        return keys.get(name, to_getdist_name(name))

    varied_keys = [[get_key(name) for name in list_varied_parameters(run)] for run in runs]
    free_keys = {get_key(name) for run in runs for name in _list_free_parameters(run)}
    names = [get_key(name) for name in names or ()] or _select_defaults(varied_keys, free_keys)
    names = _validate_selection(varied_keys, names)
    plotter = _Plotter.get_subplot_plotter(subplot_size=max(1.6, 4.5 / len(names)))
    settings = plotter.settings
    settings.scaling = False
    settings.axes_labelsize, settings.axes_fontsize = 14, 10
    settings.linewidth = 1.4
    # Filled contours would hide those that they equal, so all but the first are lines.
    filled = [index == 0 for index in range(len(runs))]
    with _suppress_bandwidth_warnings():
        plotter.triangle_plot(
            [_convert_to_getdist(run, names, keys) for run in runs],
            names,
            filled=filled,
            contour_colors=list(COLOURS),
            contour_ls=list(_LINE_STYLES),
            contour_lws=1.4,
            markers={get_key(name): value for name, value in (truth or {}).items()},
            legend_labels=[],
        )
    plt.close(plotter.fig)
    if labels:
        _add_legend(plotter.fig, labels, len(names), parse_math)
    if path:
        save_corner(plotter.fig, path)
    return plotter.fig


def save_corner(figure: Figure, path: Path) -> None:
    """Write a corner plot in the format of the suffix of `path`."""
    figure.savefig(path, dpi=150)


def list_varied_parameters(run: Posterior) -> list[str]:
    """List the quantities that have a finite, non-zero width."""
    if isinstance(run, Fisher):
        return [
            name
            for name, error in run.errors.items()
            if 1e-12 * abs(run.fiducial[name]) < error < math.inf
        ]
    if isinstance(run, Result):
        return [name for name, draws in run.samples.items() if is_varied(draws)]
    return [name for name in run.getParamNames().list() if is_varied(run[name])]


def _list_names(run: Posterior) -> list[str]:
    """List the names that have yet to be converted to GetDist's."""
    if isinstance(run, Fisher):
        return list(run.fiducial)
    return list(run.samples) if isinstance(run, Result) else []


def _list_free_parameters(run: Posterior) -> list[str]:
    if isinstance(run, Fisher | Result):
        return run.parameter_names
    return run.getParamNames().getRunningNames()


def _select_defaults(varied_by_run: Sequence[list[str]], free: Collection[str]) -> list[str]:
    """Select the main cosmological parameters; or, if under two are free, the first free ones."""
    varied = list(dict.fromkeys(name for names in varied_by_run for name in names))
    for pair in _EQUIVALENT_PAIRS:
        first, second = sorted(pair, key=lambda name: name not in free)
        for kept, dropped in ((first, second), (second, first)):
            if all(kept in names for names in varied_by_run if dropped in names):
                varied = [name for name in varied if name != dropped]
                break
    preferred = [name for name in _PREFERRED_PARAMETERS if name in varied]
    if len(preferred) < 2 or len(_MAIN_PARAMETERS.intersection(free)) < 2:
        # Parameters that every run reports would only repeat the free one.
        preferred = [name for name in varied if name in free or name not in _REPORTED_PARAMETERS]
    return preferred[:_DEFAULT_PARAMETER_COUNT]


def _validate_selection(varied_by_run: Sequence[list[str]], requested: Sequence[str]) -> list[str]:
    """Return `requested` without repeats, if each varies in some run and each run varies some."""
    varied = list(dict.fromkeys(name for names in varied_by_run for name in names))
    selected = list(dict.fromkeys(requested))
    for name in selected:
        if name not in varied:
            raise make_unknown_name_error("free and constrained parameter", name, varied)
    if len(selected) > _MAX_PARAMETER_COUNT:
        raise InputError(
            f"One figure holds at most {_MAX_PARAMETER_COUNT} parameters, not {len(selected)}."
        )
    for number, names in enumerate(varied_by_run, start=1):
        if set(selected).isdisjoint(names):
            raise InputError(f"Run {number} constrains none of the parameters {selected}.")
    return selected


@contextmanager
def _suppress_bandwidth_warnings() -> Iterator[None]:
    """Drop GetDist's log records that it smooths a flat marginal with its fallback bandwidth."""

    def is_kept(record: logging.LogRecord) -> bool:
        return "bandwidth" not in record.getMessage()

    logging.root.addFilter(is_kept)
    try:
        yield
    finally:
        logging.root.removeFilter(is_kept)


def _add_legend(figure: Figure, labels: Sequence[str], column_count: int, parse_math: bool) -> None:
    lines = zip(COLOURS[1 : len(labels)], _LINE_STYLES[1:], strict=False)
    handles = [Patch(color=COLOURS[0]), *(Line2D([], [], color=c, ls=ls) for c, ls in lines)]
    legend = figure.legend(
        handles, ["?"] * len(labels), frameon=False, fontsize=min(9 + column_count, 16)
    )
    # Set afterwards, since matplotlib hides a label with a leading underscore.
    renderer = FigureCanvasAgg(figure).get_renderer()
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=parse_math)
        try:
            text.get_window_extent(renderer)
        except ValueError as error:
            cause = str(error).strip().splitlines()[-1]
            raise InputError(f"The label {label!r} is not valid mathtext: {cause}") from None
    legend.set_in_layout(False)
    _make_legend_margin(figure, legend)


def _make_legend_margin(figure: Figure, legend: Legend) -> None:
    """Extend the figure above and to the right of its panels, if `legend` would cross them."""
    box = legend.get_window_extent()
    if box.x0 >= 0 and not any(box.overlaps(axes.bbox) for axes in figure.axes):
        return
    old_size = figure.get_size_inches()
    legend_width, legend_height = np.array(box.size) / figure.dpi + 0.2
    new_size = np.array([max(old_size[0], legend_width), old_size[1] + legend_height])
    figure.set_layout_engine("none")
    for axes in figure.axes:
        axes.set_position(tuple(axes.get_position().bounds * np.tile(old_size / new_size, 2)))
    figure.set_size_inches(*new_size)


def _convert_to_getdist(
    run: Posterior, shown: Sequence[str], keys: Mapping[str, str]
) -> getdist.MCSamples | GaussianND:
    """Convert `run`, given the GetDist names that are `shown` and that of each parameter."""
    if isinstance(run, Result):
        return run.to_getdist(names=keys)
    if not isinstance(run, Fisher):
        return run
    names = [name for name in list_varied_parameters(run) if keys[name] in shown]
    # S8 is a function of two others, and GetDist inverts the whole matrix.
    covariance = run.covariance(*names) * (1 + 1e-6 * np.eye(len(names)))
    return GaussianND(
        [run.fiducial[name] for name in names],
        covariance,
        names=[keys[name] for name in names],
        labels=[format_tex_label(name) for name in names],
    )
