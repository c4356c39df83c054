"""Conversion of priors between limberjax and Cobaya."""

from collections.abc import Collection
from typing import Any

import numpy as np

from limberjax.analysis import Analysis
from limberjax.errors import InputError
from limberjax.inference.labels import format_tex_label
from limberjax.parameters.priors import Prior

# The initial proposal width, as a fraction of the prior's standard deviation.
_PROPOSAL_FRACTION = 0.1


def build_sampled_params(analysis: Analysis) -> dict[str, dict[str, Any]]:
    """Build the entry of Cobaya's `params` for each free parameter."""
    centre = np.asarray(analysis.vector(analysis.centre))
    steps = (_PROPOSAL_FRACTION * analysis.prior.compute_widths(centre)).tolist()
    return {
        name: {
            "prior": _convert_to_scipy(prior),
            "ref": {"dist": "norm", "loc": analysis.centre[name], "scale": step},
            "proposal": step,
            "latex": format_tex_label(name),
        }
        for (name, prior), step in zip(analysis.priors.items(), steps, strict=True)
    }


def build_correlation_factor(
    analysis: Analysis, sampled: Collection[str], fixed: Collection[str]
) -> dict[str, str]:
    """Build the entry of Cobaya's `prior` block that correlates the normal priors of `sampled`.

    Cobaya multiplies it by their independent priors. It is conditional on the parameters `fixed`,
    and marginalised over all others.
    """
    is_member = np.isin(analysis.parameter_names, [*sampled, *fixed])
    correlation = analysis.prior.correlation * np.outer(is_member, is_member)
    rows = np.flatnonzero(np.count_nonzero(correlation, axis=0) > 1)
    names = [analysis.parameter_names[row] for row in rows]
    if set(names).isdisjoint(sampled):
        return {}
    # Cobaya evaluates the factor as Python source.
    if invalid := [name for name in names if not name.isidentifier() or name == "np"]:
        raise InputError(f"Cobaya needs Python names in a correlated prior, not {invalid[0]!r}.")
    block = correlation[np.ix_(rows, rows)]
    means, sds = np.array([analysis.priors[name].normal for name in names]).T
    excess = (np.eye(len(rows)) - np.linalg.inv(block)) / np.outer(sds, sds) / 2
    listed = ", ".join(names)
    offsets = f"np.subtract([{listed}], {means.tolist()})"
    constant = float(np.linalg.slogdet(block)[1] / 2)
    factor = f"lambda {listed}: {offsets} @ np.array({excess.tolist()}) @ {offsets} - {constant}"
    return {f"correlation_of_{names[0]}": factor}


def convert_from_scipy(distribution: Any) -> Prior | None:
    """Convert a frozen SciPy distribution; None if limberjax has no prior of its form."""
    low, high = map(float, distribution.support())
    form, support = distribution.dist.name, (low, high)
    if form in ("norm", "truncnorm") and not distribution.args:
        normal = distribution.kwds.get("loc", 0.0), distribution.kwds.get("scale", 1.0)
        return Prior(normal=normal, bounds=support if form == "truncnorm" else None)
    if form == "loguniform" and low > 0:
        return Prior(log_uniform=support)
    return Prior(uniform=support) if form == "uniform" else None


def _convert_to_scipy(prior: Prior) -> dict[str, Any]:
    low, high = map(float, prior.support)
    if prior.log_uniform:
        # GetDist cannot read a prior that has neither a scale nor bounds.
        return {"dist": "loguniform", "a": low, "b": high, "scale": 1.0}
    if not prior.normal:
        return {"min": low, "max": high}
    mean, sd = map(float, prior.normal)
    form = {"dist": "norm", "loc": mean, "scale": sd}
    if prior.bounds:
        form |= {"dist": "truncnorm", "a": (low - mean) / sd, "b": (high - mean) / sd}
    return form
