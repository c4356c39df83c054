"""The data against the theory, one panel for each spectrum."""

import math
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from limberjax.analysis import Analysis
from limberjax.data.measurements import Statistic, group_rows_by_spectrum
from limberjax.likelihoods.part import GaussianPart
from limberjax.report.style import COLOURS, save_figure

_PANEL_INCHES = (2.3, 1.6)
_MAX_TICK_CHARACTERS = 30
_SYMBOLS = {
    Statistic.CL: (r"$\ell$", r"$\ell\,C_\ell$"),
    Statistic.CL_BB: (r"$\ell$", r"$\ell\,C_\ell^{BB}$"),
    Statistic.XI: (r"$\theta$ [arcmin]", r"$\theta\,w$"),
    Statistic.GAMMA_T: (r"$\theta$ [arcmin]", r"$\theta\,\gamma_t$"),
    Statistic.XI_PLUS: (r"$\theta$ [arcmin]", r"$\theta\,\xi_+$"),
    Statistic.XI_MINUS: (r"$\theta$ [arcmin]", r"$\theta\,\xi_-$"),
}


def plot_spectra(analysis: Analysis, theory: np.ndarray, path: Path, title: str) -> None:
    """Plot every spectrum and every other Gaussian part, with its errors and `theory`."""
    points = analysis.measurements.points if analysis.measurements else ()
    spectra = group_rows_by_spectrum(points)
    other_parts = [pair for pair in analysis.gaussian_rows if pair[0].name != "two_point"]
    panel_count = len(spectra) + len(other_parts)
    column_count = math.ceil(math.sqrt(panel_count * 0.7))
    row_count = math.ceil(panel_count / column_count)
    width, height = column_count * _PANEL_INCHES[0] + 0.6, row_count * _PANEL_INCHES[1] + 0.8
    figure = Figure(figsize=(width, height))
    # Fixed margins: a layout engine would take longer than the sampling.
    margins = {"left": 0.7 / width, "right": 1 - 0.1 / width, "bottom": 0.5 / height}
    grid = figure.add_gridspec(
        row_count, column_count, top=1 - 0.65 / height, wspace=0.4, hspace=0.62, **margins
    )
    figure.suptitle(title, y=1 - 0.1 / height, fontsize=min(12, 3 * width))
    data = np.array([analysis.data, analysis.likelihood.errors, theory])

    for panel, ((statistic, *pair), indices) in enumerate(spectra.items()):
        scale = np.array([points[index].scale for index in indices])
        values = data[:, indices] * scale
        exponent = math.floor(math.log10(np.abs(values).max() or 1))
        axes = figure.add_subplot(grid[panel])
        _draw_data_and_theory(axes, scale, values / 10.0**exponent)
        axes.set_title(
            " \N{MULTIPLICATION SIGN} ".join(pair), fontsize=8, y=1, pad=3, parse_math=False
        )
        x_label, y_label = _SYMBOLS[statistic]
        _set_axis_labels(axes, x_label, rf"$10^{{{-exponent}}}$ {y_label}")
        if scale.min() > 0 and scale.max() > 35 * scale.min():
            axes.set_xscale("log")
            axes.xaxis.set_minor_locator(NullLocator())
            axes.xaxis.set_major_formatter("{x:g}")
    for panel, (part, part_rows) in enumerate(other_parts, start=len(spectra)):
        axes = figure.add_subplot(grid[panel])
        if part.name == "fsigma8" and analysis.growth_rates is not None:
            _draw_data_and_theory(axes, analysis.growth_rates.z, data[:, part_rows])
            _set_axis_labels(axes, "$z$", r"$f\sigma_8$")
        else:
            _draw_normalized_residuals(axes, part, data[:, part_rows])
    save_figure(figure, path)


def _draw_normalized_residuals(axes: Axes, part: GaussianPart, values: np.ndarray) -> None:
    """Draw (data - theory) / error, since the points of `part` may have different units."""
    measured, errors, theory = values
    indices = np.arange(len(measured))
    _draw_data_and_theory(
        axes, indices, np.array([(measured - theory) / errors, errors / errors, 0 * theory])
    )
    axes.axhline(0, color=COLOURS[1], linewidth=1.3)
    axes.set_xlim(-0.5, len(indices) - 0.5)
    axes.set_title(part.name.rpartition(":")[2], fontsize=8, y=1, pad=3, parse_math=False)
    has_short_labels = max(map(len, part.labels)) * len(indices) <= _MAX_TICK_CHARACTERS
    if has_short_labels:
        axes.set_xticks(indices, part.labels, parse_math=False)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    _set_axis_labels(axes, "" if has_short_labels else "point", "(data - theory) / error")


def _draw_data_and_theory(axes: Axes, x: np.ndarray, values: np.ndarray) -> None:
    order = np.argsort(x)
    x, (measured, errors, theory) = x[order], values[:, order]
    axes.vlines(x, measured - errors, measured + errors, color="black", linewidth=0.7)
    axes.plot(x, measured, "o", color="black", markersize=2)
    axes.plot(x, theory, color=COLOURS[1], linewidth=1.3)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.yaxis.set_major_locator(MaxNLocator(3))
    axes.tick_params(labelsize=7, direction="in", pad=2)


def _set_axis_labels(axes: Axes, x_label: str, y_label: str) -> None:
    axes.set_xlabel(x_label, fontsize=8)
    axes.set_ylabel(y_label, fontsize=8)
    # With fixed label positions, matplotlib does not measure every tick label.
    axes.xaxis.set_label_coords(0.5, -0.16)
    axes.yaxis.set_label_coords(-0.15, 0.5)
