"""The Bayesian evidence of a finished run, by bridge sampling.

The estimator is Meng & Wong's (1996) and its error Fruehwirth-Schnatter's (2004), both as set out
by Gronau et al. (2017, arXiv:1703.05984). The bridge's far end is a mixture of transports that
is fitted to the draws of every mode, so it overlaps the posterior even in a hundred dimensions.
"""

import math
from typing import NamedTuple

import jax
import numpy as np
import scipy.optimize
from arviz_stats.base import array_stats
from scipy.special import expit
from threadpoolctl import threadpool_limits

from limberjax.errors import InputError
from limberjax.inference.compiled_sampler import CompiledSampler
from limberjax.inference.mixture import Mixture
from limberjax.inference.mixture_fit import TrainingSet, fit_mixture
from limberjax.inference.mode import Evaluate, Mode, is_mode_sampled
from limberjax.inference.mode_search import search_modes
from limberjax.inference.result import R_HAT_LIMIT, Result
from limberjax.inference.target import BoundedTarget, Target, get_constraint_fraction
from limberjax.inference.transport import Transport
from limberjax.inference.workers import LocalWorkers, make_evaluation_job
from limberjax.validity import Limit, check_limits

_MAX_DRAWS, _PROPOSAL_COUNT, _PRIOR_DRAW_COUNT = 8000, 4000, 1000
# In ln L. Another machine or release rounds differently; other data or another model differ more.
_MAX_CHANGE = 0.05
# A mode that the Laplace approximation gives this mass, and that no draw is in, was missed.
_MIN_MISSED_MASS = 0.05


class Evidence(NamedTuple):
    """The integral over the normalised prior of exp(-chi2 / 2).

    Attributes:
        log_z: Its natural logarithm. Differences of it are log Bayes factors if the two analyses
            share their data and covariance.
        error: The standard deviation of `log_z`.
        defined_share: The share of the prior in which the model is defined, from 1000 draws.
            Elsewhere, as above w0 + wa = 0, the likelihood counts as zero.
        log_normalisation: -ln det(2 pi C) / 2. Added to `log_z`, it gives the density of the data.
    """

    log_z: float
    error: float
    defined_share: float
    log_normalisation: float = 0.0


@threadpool_limits.wrap(1)
def estimate_evidence(target: Target, result: Result, seed: int = 0) -> Evidence:
    """The first half of each chain fits the proposal, and the second half is bridged to it."""
    check_limits([Limit("seed", seed, 0)], "the evidence")
    _check_run(target, result)
    chains, length, size = result.vectors.shape
    kept = np.arange(0, length, math.ceil(length / max(_MAX_DRAWS // chains, 16)))
    u = target.prior.to_unit_normal(result.vectors[:, kept])
    workers, rng = LocalWorkers(CompiledSampler(target)), np.random.default_rng(seed)
    modes = search_modes(workers, rng).modes

    def evaluate(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = workers(make_evaluation_job(points.reshape(-1, size)))
        return rows[:, -1].reshape(points.shape[:-1]), rows[:, :-1].reshape(points.shape)

    log_density, gradient = evaluate(u)
    log_likelihood = log_density + np.sum(u**2, axis=-1) / 2
    change = np.abs(log_likelihood - result.sample_stats["log_likelihood"][:, kept]).max()
    if not change < _MAX_CHANGE:
        raise InputError(
            f"These draws are of another likelihood: their chi2 has changed by up to "
            f"{2 * change:.3g}. Give the data and the config of the run."
        )

    half = len(kept) // 2
    early = (part[:, :half].reshape(-1, *part.shape[2:]) for part in (u, gradient, log_density))
    transports = [
        Transport.from_normal(target.prior.transform_marginals, m.position, m.root) for m in modes
    ]
    laplace = Mixture.from_components(transports, [mode.log_mass for mode in modes])
    mixture, _ = fit_mixture(laplace, np.arange(len(modes)), TrainingSet(*early), True, rng)
    proposals = mixture.draw_points(_PROPOSAL_COUNT, rng)
    drawn = mixture.decompose(u[:, half:].reshape(-1, size)).log_density.reshape(chains, -1)
    log_z, error = _solve_bridge(
        log_density[:, half:] - drawn,
        evaluate(proposals)[0] - mixture.decompose(proposals).log_density,
    )
    _check_modes_sampled(evaluate, modes, u.reshape(-1, size), log_z)
    prior_draws = rng.standard_normal((_PRIOR_DRAW_COUNT, size))
    is_defined = np.isfinite(evaluate(prior_draws)[0])[_satisfy_constraints(target, prior_draws)]
    # Constraints are part of the prior, so it is normalised within them. A model's range is not.
    fraction = get_constraint_fraction(target)
    return Evidence(
        log_z - math.log(fraction), error, float(is_defined.mean()) if is_defined.size else 1.0
    )


def _satisfy_constraints(target: Target, u: np.ndarray) -> np.ndarray:
    """Whether each of the points `u`, [point, dimension], satisfies the target's constraints."""
    if not isinstance(target, BoundedTarget) or not target.boundaries:
        return np.ones(len(u), bool)
    margins = np.asarray(jax.lax.map(target.compute_margins, target.prior.from_unit_normal(u)))
    is_constraint = [boundary.kind == "constraint" for boundary in target.boundaries]
    return np.asarray((margins[:, is_constraint] >= 0).all(axis=1))


def _check_modes_sampled(
    evaluate: Evaluate, modes: list[Mode], u: np.ndarray, log_z: float
) -> None:
    """Raise if the draws `u` miss a mode, as those of a format-1 run can."""
    for mode in modes:
        is_heavy = mode.log_mass - log_z > np.log(_MIN_MISSED_MASS)
        if is_heavy and not is_mode_sampled(evaluate, mode, u):
            raise InputError(
                "The run has no draw in one of the posterior's modes, so it gives no evidence. "
                "Sample again, in a new directory or with --overwrite."
            )


def _solve_bridge(drawn: np.ndarray, proposed: np.ndarray) -> tuple[float, float]:
    """ln Z and its error, from ln(posterior / proposal) at [chain, draw] and at the proposals."""
    log_odds = np.log(_compute_effective_size(drawn) / proposed.size)

    def compute_bridge_terms(log_z: float) -> tuple[np.ndarray, np.ndarray]:
        return expit(log_z - drawn - log_odds), expit(proposed + log_odds - log_z)

    def compute_imbalance(log_z: float) -> float:
        draw_terms, proposal_terms = compute_bridge_terms(log_z)
        return np.exp(log_odds) * draw_terms.mean() - proposal_terms.mean()

    log_z = scipy.optimize.brentq(compute_imbalance, drawn.min() - 1e3, drawn.max() + 1e3)
    draw_terms, proposal_terms = compute_bridge_terms(log_z)
    if min(draw_terms.sum(), proposal_terms.sum()) < 20:
        raise InputError(
            "Too few draws overlap the fitted proposal to give an evidence. Sample to a higher ESS."
        )
    variance = draw_terms.var() / draw_terms.mean() ** 2 / _compute_effective_size(draw_terms)
    variance += proposal_terms.var() / proposal_terms.mean() ** 2 / proposed.size
    return log_z, float(np.sqrt(variance))


def _compute_effective_size(values: np.ndarray) -> float:
    return float(np.fmin(array_stats.ess(values, method="mean"), values.size))


def _check_run(target: Target, result: Result) -> None:
    if list(result.parameter_names) != list(target.parameter_names):
        raise InputError("The run and the analysis have different free parameters.")
    if mixed := [n for n in result.parameter_names if result.statistics[n].r_hat >= R_HAT_LIMIT]:
        raise InputError(
            f"The chains disagree on {', '.join(mixed)} (R-hat is {R_HAT_LIMIT} or more), so they "
            "give no evidence. Sample for longer."
        )
    if result.convergence_failures:
        raise InputError(f"The run gives no evidence. {result.convergence_failures[0]}")
    expected = result.with_prior(target.prior, get_constraint_fraction(target))
    stored = result.sample_stats.get("lp", expected.sample_stats["lp"])
    same_bounds = all(
        np.allclose(ends, expected.bounds[n], atol=0) for n, ends in result.bounds.items()
    )
    if not (same_bounds and np.allclose(stored, expected.sample_stats["lp"], rtol=0, atol=1e-6)):
        raise InputError(
            "These draws are of other priors or constraints. Give the config of the run."
        )
