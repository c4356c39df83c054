"""An analysis as a NumPyro model, or as a part of one."""

import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from limberjax.analysis import Analysis
from limberjax.errors import InputError, make_missing_extra_error, make_unknown_name_error
from limberjax.inference.range_cuts import MAX_REMOVED_FRACTION, estimate_removed_fraction
from limberjax.parameters.priors import Prior

try:
    import numpyro
    from numpyro import distributions
except ImportError as error:
    raise make_missing_extra_error("NumPyro", "numpyro") from error

_MARGIN_SITE = "limberjax_margins"
_PRIOR_DRAW_COUNT = 2**15


def numpyro_model(
    analysis: Analysis, params: Mapping[str, ArrayLike] | None = None
) -> dict[str, Any]:
    """Sample the free parameters from the config's priors, and add the likelihood as a factor.

    Each free or derived parameter is a site of its own name. The density is zero outside the
    config's constraints. It is also zero outside a model's range: a warning names each range that
    an evaluation leaves, and `check_numpyro_ranges` tests whether that changed the posterior.

    Args:
        params: Free parameters that your own model samples or computes. The config's priors on
            them are not used.

    Returns:
        Every free parameter.
    """
    values = _sample_remaining_parameters(analysis, params or {})
    vector: Any = jnp.asarray(analysis.vector(values))
    if params or any(boundary.kind == "range" for boundary in analysis.boundaries):
        margins = analysis.valid_region.compute_candidate_margins(vector)
        numpyro.deterministic(_MARGIN_SITE, margins)
        # `Predictive` masks the density, and its draws outside a range are expected.
        if numpyro.get_mask() is not False:
            _warn_outside_ranges(analysis, margins)
    # The normalisation is known only for the config's own priors.
    if not params and analysis.constraint_fraction < 1:
        numpyro.factor("constraint_normalisation", -np.log(analysis.constraint_fraction))
    numpyro.factor("log_likelihood", analysis.log_likelihood(values))
    for name, value in analysis.derived(vector).items():
        numpyro.deterministic(name, value)
    return values


def check_numpyro_ranges(
    analysis: Analysis,
    model: Callable[..., Any],
    samples: Mapping[str, ArrayLike],
    *args: Any,
    **kwargs: Any,
) -> float:
    """Check that the ranges of the models do not cut the posterior of a NumPyro run.

    Args:
        analysis: The analysis that `model` passes to `numpyro_model`.
        model: The NumPyro model that was sampled.
        samples: The result of `mcmc.get_samples()`.
        args, kwargs: The arguments of `model`.

    Returns:
        The fraction of the prior, inside the constraints, that the ranges remove.

    Raises:
        InputError: If they remove an estimated 0.5% of the posterior or more.
    """
    predictive = numpyro.infer.Predictive(
        model, num_samples=_PRIOR_DRAW_COUNT, return_sites=[_MARGIN_SITE]
    )
    # Under jit, the likelihood is dead code.
    prior_draws = jax.jit(lambda key: predictive(key, *args, **kwargs))(jax.random.key(0))
    if _MARGIN_SITE not in prior_draws:
        return 0.0
    if _MARGIN_SITE not in samples:
        raise InputError(f"samples lacks the site {_MARGIN_SITE}: pass all of mcmc.get_samples().")
    boundaries, is_range = analysis.valid_region.candidates, _flag_ranges(analysis)
    in_prior = np.asarray(prior_draws[_MARGIN_SITE])
    in_prior = in_prior[(in_prior[:, ~is_range] >= 0).all(axis=1)]
    in_posterior = np.asarray(samples[_MARGIN_SITE])
    fractions = {
        boundaries[i].name: estimate_removed_fraction(in_prior[:, i], in_posterior[..., i].ravel())
        for i in np.flatnonzero(is_range).tolist()
    }
    if (total := sum(fractions.values())) >= MAX_REMOVED_FRACTION:
        worst = max(fractions, key=fractions.__getitem__)
        raise InputError(
            f"The models' ranges remove about {total:.1%} of the posterior (threshold "
            f"{MAX_REMOVED_FRACTION:.1%}), most of it at {worst}. "
            "Use a model with a wider range, or state the cut in the priors or under constraints."
        )
    return float((in_prior < 0).any(axis=1).mean())


def _sample_remaining_parameters(
    analysis: Analysis, params: Mapping[str, ArrayLike]
) -> dict[str, Any]:
    """Add to `params` a sample site for each other free parameter."""
    values = dict(params)
    for name in values.keys() - analysis.priors.keys():
        raise make_unknown_name_error("free parameter", name, analysis.parameter_names)
    rows = [row for row, name in enumerate(analysis.parameter_names) if name not in values]
    cholesky = np.linalg.cholesky(analysis.prior.correlation[np.ix_(rows, rows)])
    # A correlated normal prior is a chain of conditional ones, so that each name has its site.
    whitened: dict[int, Any] = {}
    for index, row in enumerate(rows):
        name = analysis.parameter_names[row]
        prior = analysis.priors[name]
        if prior.normal and not prior.bounds:
            mean, sd = prior.normal
            shift = sum(
                cholesky[index, column] * value
                for column, value in whitened.items()
                if cholesky[index, column]
            )
            mean, sd = mean + sd * shift, sd * cholesky[index, index]
            values[name] = numpyro.sample(name, distributions.Normal(mean, sd))
            whitened[index] = (values[name] - mean) / sd
        else:
            values[name] = numpyro.sample(name, _build_bounded_distribution(prior))
    return values


def _flag_ranges(analysis: Analysis) -> np.ndarray:
    return np.array([one.kind == "range" for one in analysis.valid_region.candidates], dtype=bool)


def _warn_outside_ranges(analysis: Analysis, margins: jax.Array) -> None:
    """Warn at run time of each range that excludes a point which nothing else excludes."""
    if not (is_range := _flag_ranges(analysis)).any():
        return

    def warn(is_cut: np.ndarray) -> None:
        for index in np.flatnonzero(is_cut).tolist():
            warnings.warn(
                f"The prior extends beyond {analysis.valid_region.candidates[index].name}, where "
                "the density is zero. After sampling, lj.check_numpyro_ranges tests whether that "
                "cuts the posterior.",
                stacklevel=1,
            )

    is_cut = (margins < 0) & (margins[~is_range] >= 0).all()
    jax.lax.cond(is_cut.any(), partial(jax.debug.callback, warn), lambda _: None, is_cut)


def _build_bounded_distribution(prior: Prior) -> distributions.Distribution:
    if prior.normal:
        low, high = (x if np.isfinite(x) else None for x in prior.support)
        return distributions.TruncatedNormal(*prior.normal, low=low, high=high)
    return (distributions.LogUniform if prior.log_uniform else distributions.Uniform)(
        *prior.support
    )
