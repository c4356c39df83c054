"""How much of a posterior a model's range removes, where the prior reaches beyond that range."""

import jax
import numpy as np
import scipy.optimize
from scipy.special import expit, logsumexp, ndtri
from scipy.stats import qmc

from limberjax.inference.target import BoundedTarget, Target

MAX_REMOVED_FRACTION = 0.005

_PRIOR_DRAW_COUNT = 2**15
# The fraction of the draws, nearest to the boundary, from which the likelihood is extrapolated.
_TAIL_FRACTION = 0.3


def check_range_cuts(target: Target, vectors: np.ndarray) -> list[str]:
    """Return a sentence for each range that cuts the posterior of draws [..., parameter]."""
    if not isinstance(target, BoundedTarget) or all(b.kind != "range" for b in target.boundaries):
        return []
    size = vectors.shape[-1]
    u = ndtri(qmc.LatinHypercube(size, seed=0).random(_PRIOR_DRAW_COUNT))
    points = np.vstack([target.prior.from_unit_normal(u), vectors.reshape(-1, size)])
    margins = np.asarray(jax.lax.map(target.compute_margins, points))
    in_prior, in_posterior = np.split(margins, [_PRIOR_DRAW_COUNT])
    is_range = np.array([boundary.kind == "range" for boundary in target.boundaries], bool)
    in_prior = in_prior[np.all(in_prior[:, ~is_range] >= 0, axis=1)]
    fractions = {
        target.boundaries[int(i)].name: estimate_removed_fraction(
            in_prior[:, i], in_posterior[:, i]
        )
        for i in np.flatnonzero(is_range)
    }
    if sum(fractions.values()) < MAX_REMOVED_FRACTION:
        return []
    return [
        f"A model's range removes about {fraction:.1%} of the posterior (threshold "
        f"{MAX_REMOVED_FRACTION:.1%} in all): {name}. Use a model with a wider range or, if you "
        "mean that cut, state it in the priors or under constraints."
        for name, fraction in fractions.items()
        if fraction >= MAX_REMOVED_FRACTION / len(fractions)
    ]


def estimate_removed_fraction(prior_margins: np.ndarray, margins: np.ndarray) -> float:
    """Estimate the fraction of the uncut posterior that has a negative margin.

    Near the boundary the marginal likelihood is taken as normal in the margin. It is fitted, by
    maximum likelihood, to the nearest of the posterior's `margins`, and then weights the prior's.
    """
    edge = np.quantile(margins, _TAIL_FRACTION)
    if not (edge > 0 and (prior_margins < 0).any()):
        return 0.0
    tail, prior = margins[margins <= edge] / edge, prior_margins / edge
    inside, outside = prior[(prior >= 0) & (prior <= 1)], prior[prior < 0]
    if len(inside) < 50:
        # The posterior is far narrower than the prior, which is then flat across it.
        inside, outside = np.split(np.linspace(1, -30, 6200), [200])

    def compute_log_weights(coefficients: np.ndarray, x: np.ndarray) -> np.ndarray:
        return coefficients[0] * (x - 1) - coefficients[1] * (x - 1) ** 2

    def compute_objective(coefficients: np.ndarray) -> float:
        normalisation = logsumexp(compute_log_weights(coefficients, inside))
        return normalisation - compute_log_weights(coefficients, tail).mean()

    bounds = [(-50, 200), (0, 200)]
    best = scipy.optimize.minimize(compute_objective, np.ones(2), bounds=bounds).x
    log_masses = [logsumexp(compute_log_weights(best, x)) for x in (outside, inside)]
    log_odds = log_masses[0] - log_masses[1] + np.log(len(tail) / len(margins))
    return float(expit(log_odds))
