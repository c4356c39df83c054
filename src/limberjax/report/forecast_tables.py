"""Fits and forecasts as text for the terminal."""

import math
from typing import TYPE_CHECKING

from rich.table import Table
from rich.text import Text

from limberjax.inference.fisher import Fisher
from limberjax.inference.fit import Fit
from limberjax.report.numbers import format_with_precision

if TYPE_CHECKING:
    from limberjax.inference.evidence import Evidence


def build_error_table(fisher: Fisher, heading: str, at_edge: list[str] | None = None) -> Table:
    """Tabulate the values under `heading`, their errors, and any bias."""
    bias = fisher.bias if fisher.offset_pull is not None else {}
    table = Table(box=None, header_style="bold")
    table.add_column("parameter", overflow="fold")
    for header in (heading, "error", "others fixed", *(["bias", "in errors"] if bias else [""])):
        table.add_column(header, justify="right")
    conditional = fisher.conditional_errors
    for name, value in fisher.fiducial.items():
        error = fisher.errors[name]
        cells = [
            format_with_precision(value, error / 10 if math.isfinite(error) else 0),
            f"{error:#.3g}",
        ]
        cells.append(f"{conditional[name]:#.3g}" if name in conditional else "")
        if bias and 0 < error < math.inf:
            cells += [f"{bias[name]:+#.3g}", f"{bias[name] / error:+.2f}"]
        if name in (at_edge or ()):
            cells.append("on a bound")
        table.add_row(Text(name), *cells)
    return table


def build_chi2_table(fit: Fit) -> Table:
    """Tabulate the chi2 of each spectrum, and of each other Gaussian part, by itself."""
    table = Table("statistic", "tracers", box=None, header_style="bold")
    for header in ("points", "chi2", "p-value"):
        table.add_column(header, justify="right")
    for (statistic, *pair), part in fit.spectra.items():
        cells = str(part.points), f"{part.chi2:.1f}", f"{part.probability:.2g}"
        table.add_row(Text(statistic), Text(" x ".join(pair)), *cells)
    return table


def format_fit_report(fit: Fit) -> list[str]:
    """Format the goodness of fit, the other terms of the objective, and any warnings."""
    lines = []
    if len(fit.theory):
        chi2 = fit.chi2 if fit.unbiased_chi2 is None else fit.unbiased_chi2
        p_value = f"the probability of a higher one (p-value) is {fit.probability:.3g}"
        lines.append(
            f"chi2 = {chi2:.2f} for {fit.degrees_of_freedom:.1f} degrees of freedom "
            f"({len(fit.theory)} points less {fit.effective_parameters:.1f} effective parameters); "
            f"{'those are too few for a p-value' if math.isnan(fit.probability) else p_value}."
        )
    if fit.unbiased_chi2 is not None:
        lines.append(
            f"That is for the unbiased inverse covariance. The likelihood widens the covariance "
            f"for its sampling noise, and has chi2 = {fit.chi2:.2f}."
        )
    if fit.non_gaussian_log_likelihood is not None:
        lines.append(
            f"The non-Gaussian terms have ln L = {fit.non_gaussian_log_likelihood:.2f}. They are "
            "part of the fit, but have no chi2 or p-value."
        )
    lines.append(f"The normal priors add {fit.prior_chi2:.2f} to chi2.")
    return [*lines, *fit.laplace.notes, *fit.warnings]


def format_fisher_report(fisher: Fisher) -> list[str]:
    """Format the forecast's notes, its figure of merit, and any warnings."""
    lines = list(fisher.notes)
    if {"w0", "wa"} <= set(fisher.parameter_names):
        lines.append(f"Figure of merit, 1 / sqrt(det Cov(w0, wa)): {fisher.figure_of_merit():.4g}")
        unbounded = fisher.without_bounds().figure_of_merit()
        if unbounded < 0.99 * fisher.figure_of_merit():
            lines.append(f"Without the priors' bounds (--ignore-bounds) it is {unbounded:.4g}.")
    if fisher.offset_chi2 is not None:
        lines.append(
            f"The changed model is chi2 = {fisher.offset_chi2:.4g} from the fiducial one. The bias "
            "linearises the theory: check one of several errors by fitting simulated data."
        )
    return lines + fisher.warnings


def format_evidence_report(evidence: "Evidence") -> list[str]:
    """The evidence under both normalisations of the likelihood."""
    log_z, error, fraction, constant = evidence
    lines = [
        f"ln Z = {log_z:.3f} +- {error:.2g} for L = exp(-chi2 / 2), times any non-Gaussian terms, "
        "with normalised priors.",
        f"ln Z = {log_z + constant:.3f} with L divided by sqrt(det(2 pi C)).",
    ]
    if 0 < fraction < 1:
        lines.append(
            f"The model is undefined in about {1 - fraction:.1%} of the prior, where L counts as "
            f"zero. For a prior normalised over the rest, add {-math.log(fraction):.2f}."
        )
    return lines
