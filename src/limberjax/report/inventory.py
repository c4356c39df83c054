"""Terminal tables of an analysis's tracers, spectra and likelihoods."""

from collections.abc import Mapping

import jax
import numpy as np
from rich.table import Table
from rich.text import Text

from limberjax.analysis import Analysis
from limberjax.data.measurements import Measurements, TracerKind, group_rows_by_spectrum
from limberjax.forecasting.survey import SurveyBin
from limberjax.likelihoods.two_point.distributions import build_fixed_distribution
from limberjax.report.spectrum_chi2 import compute_spectrum_chi2


def build_tracer_table(analysis: Analysis, measurements: Measurements) -> Table:
    """Tabulate each tracer's kind, mean redshift and beam."""
    table = Table("tracer", "kind", "mean z", "beam", box=None, header_style="bold")
    for name, stored in measurements.tracers.items():
        options = analysis.tracer_options[name]
        kind, mean = options.kind or stored.kind, ""
        if kind in (TracerKind.DENSITY, TracerKind.SHEAR):
            mean = f"{build_fixed_distribution(stored, options).profile.mean:.3f}"
        beam = "applied" if options.beam else ""
        if stored.beam is not None and not options.beam:
            ell, transfer = stored.beam[:, -1]
            beam = f"stored ({transfer:.3g} at ell = {ell:g}), not applied"
        table.add_row(Text(name), kind, mean, beam)
    return table


def build_spectrum_table(
    analysis: Analysis, measurements: Measurements, theory: np.ndarray
) -> Table:
    """Tabulate each spectrum's points after cuts, and its chi2 under its own covariance block."""
    spectra = compute_spectrum_chi2(analysis, theory - analysis.data)
    return _tabulate_spectra(
        measurements, "chi2", {key: chi2 for key, (_, chi2) in spectra.items()}
    )


def build_part_table(analysis: Analysis, theory: np.ndarray) -> Table:
    """Tabulate each part's point count, chi2 and log-likelihood at `analysis.centre`.

    `theory` is the prediction for `analysis.data` there. A non-Gaussian part has only the last.
    """
    cells: dict[str, tuple[str, ...]] = {}
    for part, rows in analysis.gaussian_rows:
        residuals = (theory - analysis.data)[rows]
        chi2 = part.gaussian.compute_goodness_of_fit(residuals)
        log_likelihood = -part.gaussian.delta_chi2(residuals) / 2
        cells[part.label] = str(len(residuals)), f"{chi2:.2f}", f"{log_likelihood:.2f}"
    if labels := [part.label for part in analysis.parts if not part.is_gaussian]:

        @jax.jit
        def compute_terms(vector: jax.Array) -> list[jax.Array]:
            terms = analysis.compute_part_log_likelihoods(vector)
            return [terms[label] for label in labels]

        terms = compute_terms(analysis.vector(analysis.centre))
        cells |= {label: ("", "", f"{term:.2f}") for label, term in zip(labels, terms, strict=True)}
    table = Table("likelihood", "points", "chi2", "ln L", box=None, header_style="bold")
    for label in (part.label for part in analysis.parts):
        table.add_row(Text(label), *cells[label])
    return table


def format_survey_tables(analysis: Analysis, bins: Mapping[str, SurveyBin]) -> list[Table]:
    """Tabulate a simulated survey's densities and noise, and each spectrum's signal-to-noise."""
    assert analysis.measurements is not None
    headers = "tracer", "kind", "mean z", "per arcmin2", "noise (sr)"
    tracers = Table(*headers, box=None, header_style="bold")
    for name in analysis.measurements.tracers:
        table, density, noise = bins[name]
        mean = build_fixed_distribution(table, analysis.tracer_options[name]).profile.mean
        tracers.add_row(Text(name), table.kind, f"{mean:.3f}", f"{density:.4g}", f"{noise:.4g}")
    spectra = compute_spectrum_chi2(analysis, analysis.data)
    signal_to_noise = {key: chi2**0.5 for key, (_, chi2) in spectra.items()}
    return [tracers, _tabulate_spectra(analysis.measurements, "S/N", signal_to_noise)]


def _tabulate_spectra(
    measurements: Measurements, header: str, values: Mapping[tuple[str, ...], float]
) -> Table:
    table = Table(
        "statistic", "tracers", "points", "scales", "windows", header, box=None, header_style="bold"
    )
    for (statistic, *pair), rows in group_rows_by_spectrum(measurements.points).items():
        points = [measurements.points[row] for row in rows]
        scales = [point.scale for point in points]
        windows = "yes" if any(point.window for point in points) else "no"
        extent = f"{min(scales):.4g} to {max(scales):.4g}"
        value = f"{values[str(statistic), *pair]:.1f}"
        table.add_row(statistic, Text(" x ".join(pair)), str(len(rows)), extent, windows, value)
    return table
