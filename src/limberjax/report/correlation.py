"""The correlation matrix of a data vector."""

import math
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from limberjax.analysis import Analysis
from limberjax.data.covariance_matrix import densify_covariance, select_covariance
from limberjax.report.style import save_figure

# This exceeds the figure's width in pixels.
_MAX_PLOTTED_ROWS = 2000


def plot_correlation(analysis: Analysis, path: Path) -> None:
    """Plot log10 of the magnitude of each correlation, in the order of `analysis.data`."""
    point_count = len(analysis.data)
    rows = np.arange(0, point_count, math.ceil(point_count / _MAX_PLOTTED_ROWS))
    covariance = densify_covariance(select_covariance(analysis.likelihood.covariance, rows))
    errors = analysis.likelihood.errors[rows]
    size = np.abs(covariance) / np.outer(errors, errors)
    first, last = -0.5, point_count - 0.5
    figure = Figure(figsize=(6.4, 5.4))
    axes = figure.add_axes((0.1, 0.1, 0.86, 0.86), xlabel="data point", ylabel="data point")
    image = axes.imshow(
        np.log10(np.maximum(size, 1e-4)),
        vmin=-4,
        vmax=0,
        interpolation_stage="data",
        extent=(first, last, last, first),
    )
    figure.colorbar(image, label=r"$\log_{10}|$correlation$|$", fraction=0.06)
    save_figure(figure, path)
