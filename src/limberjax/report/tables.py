"""Results as tables for the terminal."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from rich.table import Table
from rich.text import Text

from limberjax.inference.result import DIVERGENCE_LIMIT, R_HAT_LIMIT, Result
from limberjax.inference.summaries import ReachedBound
from limberjax.report.numbers import format_with_precision

# Large families of generated parameters are omitted from the table, but not from summary.json.
_FAMILY_MEMBER = re.compile(r"(growth_v|.+_nz)_\d+")
_MAX_LISTED_FAMILY_SIZE = 12
_MAX_PARAMETERS_PER_MODE = 4
_MAX_LISTED_DIAGNOSTICS = 8
# Above this R-hat the chains disagree, and more draws are unlikely to help.
_MAX_MIXED_R_HAT = 1.2
_MIN_DEGENERATE_CORRELATION = 0.9
_MIN_P_VALUE = 1e-3


def build_posterior_table(result: Result, truth: Mapping[str, float] | None = None) -> Table:
    """Tabulate the means, standard deviations and diagnostics, beside any `truth`."""
    table = Table(box=None, header_style="bold", caption_justify="left")
    table.add_column("parameter", overflow="fold")
    headers = ["mean", "sd", *(["true", "pull"] if truth else []), "bulk ESS", "tail ESS", "R-hat"]
    for header in headers:
        table.add_column(header, justify="right")
    unconverged = result.unconverged
    families = {
        name: match[1] for name in result.samples if (match := _FAMILY_MEMBER.fullmatch(name))
    }
    family_sizes = Counter(families.values())
    for name, row in result.statistics.items():
        if name in families and family_sizes[families[name]] > _MAX_LISTED_FAMILY_SIZE:
            table.caption = "Growth nodes and n(z) samples are listed in summary.json."
            continue
        cells = [format_with_precision(row.mean, row.sd), format_with_precision(row.sd, row.sd)]
        if truth and name in truth:
            pull = f"{(row.mean - truth[name]) / row.sd:+.1f}" if row.sd else ""
            cells += [format_with_precision(truth[name], row.sd), pull]
        elif truth:
            cells += ["", ""]
        cells += [f"{row.ess_bulk:.0f}", f"{row.ess_tail:.0f}", f"{row.r_hat:.3f}"]
        table.add_row(Text(name), *cells, style="red" if name in unconverged else None)
    return table


def format_convergence_report(result: Result) -> str:
    """Format the convergence status with advice, the modes, the chi2 and the reached bounds."""
    lines = [
        *_format_convergence(result),
        *_format_modes(result),
        *_format_goodness_of_fit(result),
        *_format_reached_bounds(result.reached_bounds or ()),
        *_format_undefined_parameters(result),
    ]
    return "\n".join(lines)


def _format_convergence(result: Result) -> list[str]:
    diverging = result.sample_stats["diverging"]
    cost = f"{result.gradient_evaluations['total']:,} gradients"
    if result.converged:
        lines = [
            f"Converged: {diverging.size:,} draws from {cost}, {result.divergences} divergences."
        ]
    else:
        lines = [f"NOT CONVERGED after {cost}.", *result.convergence_failures]
    if result.unconverged:
        names = sorted(result.unconverged, key=lambda name: result.statistics[name].ess_bulk)
        lines.append(f"Short of the requested ESS, or of R-hat < {R_HAT_LIMIT}, are")
        lines += [
            f"  {name}: {_format_diagnostics(result, name)}"
            for name in names[:_MAX_LISTED_DIAGNOSTICS]
        ]
        if omitted := names[_MAX_LISTED_DIAGNOSTICS:]:
            lines.append(f"  and {len(omitted)} more, listed in summary.json")
        lines.append(_format_advice(result))
    if diverging.mean() >= DIVERGENCE_LIMIT and not result.convergence_failures:
        lines.append(
            f"Warning: {diverging.mean():.1%} of the transitions diverged. That is harmless "
            "where the posterior meets a physical limit such as w0 + wa = 0; otherwise its "
            "tails may be under-sampled."
        )
    return lines


def _format_modes(result: Result) -> list[str]:
    """Format each mode's mass, and its mean in the parameters that best separate the modes."""
    if len(result.modes) < 2:
        return []
    widths = {name: result.statistics[name].sd for name in result.modes[0]["mean"]}
    separations = {
        name: np.ptp([mode["mean"][name] for mode in result.modes]) / width
        for name, width in widths.items()
        if width
    }
    names = sorted(separations, key=lambda name: -separations[name])[:_MAX_PARAMETERS_PER_MODE]
    lines = [f"The posterior has {len(result.modes)} modes; the table's means and sd span all."]
    for mode in result.modes:
        means = (
            f"{name} = {format_with_precision(mode['mean'][name], widths[name] / 10)}"
            for name in names
        )
        mass = f"{mode['mass']:.1%} +- {mode['mass_error']:.1%}"
        lines.append(f"  {mass} of the mass at {', '.join(means)}")
    return lines


def _format_goodness_of_fit(result: Result) -> list[str]:
    if (fit := result.goodness_of_fit) is None:
        return []
    best = f"{fit.chi2:.1f}"
    if result.variance_inflation != 1:
        best += f" ({fit.unbiased_chi2:.1f} with the unbiased inverse covariance)"
    text = (
        f"Best chi2 = {best} for {result.data_point_count} data points and "
        f"{fit.degrees_of_freedom:.1f} degrees of freedom"
    )
    if "chi2" in result.sample_stats:
        text += " (of the Gaussian parts alone)"
    if math.isnan(fit.p_value):
        return [f"{text}, which are too few for a p-value."]
    warning = " The model does not fit the data." if fit.p_value < _MIN_P_VALUE else ""
    return [f"{text}: p-value {fit.p_value:.2g}.{warning}"]


def _format_reached_bounds(bounds: Sequence[ReachedBound]) -> list[str]:
    counts = Counter(bound.parameter for bound in bounds if not bound.rising)
    described = {bound: f"{bound.parameter} ({bound.side}, {bound.value:g})" for bound in bounds}
    groups = {
        "Warning: a prior bound cuts a rising posterior in": [
            described[bound] for bound in bounds if bound.rising
        ],
        "The posterior has mass at a prior bound of": [
            described[bound] for bound in bounds if not bound.rising and counts[bound.parameter] < 2
        ],
        "The posterior reaches both prior bounds of": [
            name for name, count in counts.items() if count == 2
        ],
    }
    return [f"{heading} {', '.join(names)}." for heading, names in groups.items() if names]


def _format_undefined_parameters(result: Result) -> list[str]:
    return [
        f"Warning: {name} is not finite at {fraction:.2%} of the draws, so it has no summary."
        for name, draws in result.samples.items()
        if (fraction := np.mean(~np.isfinite(draws)))
    ]


def _format_diagnostics(result: Result, name: str) -> str:
    row, draws = result.statistics[name], result.samples[name]
    text = f"ESS {row.ess_bulk:.0f} of {result.target_ess:.0f}, R-hat {row.r_hat:.3f}"
    if not np.ptp(draws, axis=1).all():
        return f"{text}; a chain never moved"
    if row.r_hat > _MAX_MIXED_R_HAT:
        means, width = draws.mean(axis=1), draws.std(axis=1).mean()
        low, high = (format_with_precision(mean, width) for mean in (means.min(), means.max()))
        return f"{text}; the chains disagree, with means from {low} to {high}"
    correlations = {
        other: abs(np.corrcoef(draws.ravel(), result.samples[other].ravel())[0, 1])
        for other in result.parameter_names
        if other != name and result.statistics[other].sd
    }
    most_correlated = max(correlations, key=lambda other: correlations[other], default=None)
    if most_correlated is not None and correlations[most_correlated] > _MIN_DEGENERATE_CORRELATION:
        return f"{text}; {correlations[most_correlated]:.0%} correlated with {most_correlated}"
    return text


def _format_advice(result: Result) -> str:
    rows = [result.statistics[name] for name in result.unconverged]
    r_hat = max(row.r_hat for row in rows)
    if r_hat > _MAX_MIXED_R_HAT:
        return (
            "The chains have not mixed. Raise --max-gradients, fix a parameter that the data do "
            "not constrain or, if chains.nc shows separate modes, narrow the priors to one."
        )
    # The ESS grows as the number of draws, and R-hat - 1 falls as its inverse.
    length_factor = max(
        result.target_ess / min(row.ess_bulk for row in rows), (r_hat - 1) / (R_HAT_LIMIT - 1)
    )
    gradient_counts = result.gradient_evaluations
    required_count = (
        gradient_counts["total"] + (1.5 * length_factor - 1) * gradient_counts["sampling"]
    )
    rounded_count = round(required_count, 1 - math.floor(math.log10(required_count)))
    return (
        f"The chains agree but are too short. Run again with --max-gradients {rounded_count:.0f}, "
        "without --overwrite, to extend them. Narrower priors on degenerate parameters make a new "
        "run faster."
    )
