"""The files of a fit's or a forecast's output directory."""

from functools import partial
from pathlib import Path

from limberjax.analysis import Analysis
from limberjax.inference.fisher import Fisher
from limberjax.inference.fit import Fit
from limberjax.report.corner import list_varied_parameters, plot_corner
from limberjax.report.spectra import plot_spectra
from limberjax.run_storage.forecast_directory import write_fisher, write_fit
from limberjax.run_storage.output_directory import write_atomically


def write_fit_outputs(directory: Path, analysis: Analysis, fit: Fit) -> None:
    """Write the numbers, the config, the ellipses and, for Gaussian parts, the data and theory."""
    write_fit(directory, fit)
    write_atomically(directory / "fitted_config.yaml", analysis.config.to_yaml())
    if len(analysis.data):
        title = (
            rf"The best fit: $\chi^2$ = {fit.unbiased_chi2 or fit.chi2:.1f} "
            f"for {fit.degrees_of_freedom:.1f} degrees of freedom"
        )
        plot = partial(plot_spectra, analysis, fit.theory, title=title)
        write_atomically(directory / "spectra.png", plot)
    _write_ellipses(directory, fit.laplace)


def write_fisher_outputs(directory: Path, fisher: Fisher) -> None:
    """Write the numbers and the ellipses."""
    write_fisher(directory, fisher)
    _write_ellipses(directory, fisher)


def _write_ellipses(directory: Path, fisher: Fisher) -> None:
    if list_varied_parameters(fisher):
        write_atomically(directory / "corner.png", partial(plot_corner, [fisher]))
