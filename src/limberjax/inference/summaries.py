"""Statistics of posterior draws: the goodness of fit, and the posterior at the prior's bounds."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from arviz_stats.base import array_stats
from scipy.special import chdtrc

# Fractions of the posterior mass, counted from a bound.
_MASS_FRACTIONS = np.array([0.005, 0.1, 0.4, 0.8])
# The density in the outermost 0.5% of the mass over that in the outermost 10%. A normal
# distribution has this ratio at a bound 2.6 standard deviations from its mean.
_MIN_EDGE_DENSITY_RATIO = 0.25
# The density in the outermost 40% of the mass over that in the next 40%. It is 1 for a flat
# distribution, 1.44 for a half-normal and 2.15 for an exponential.
_MIN_RISING_DENSITY_RATIO = 1.3


class GoodnessOfFit(NamedTuple):
    """The lowest chi2 among the draws, and its p-value.

    Attributes:
        unbiased_chi2: `chi2` without the widening of an estimated covariance; otherwise equal.
        p_value: The p-value of `unbiased_chi2`. NaN if `degrees_of_freedom` < 1.
    """

    chi2: float
    unbiased_chi2: float
    degrees_of_freedom: float
    p_value: float


class ReachedBound(NamedTuple):
    """A bound of a prior at which the marginal posterior has mass.

    Attributes:
        rising: Whether the posterior rises towards the bound, and faster than the prior does.
    """

    parameter: str
    side: Literal["lower", "upper"]
    value: float
    rising: bool


def compute_goodness_of_fit(
    chi2: np.ndarray, data_point_count: int, parameter_count: int, variance_inflation: float = 1.0
) -> GoodnessOfFit:
    """Compute the p-value of the lowest of the draws' `chi2`.

    Under a true model a posterior draw is distributed as the true parameters are, so its chi2 has
    the expectation `data_point_count`. The lowest chi2 then has that less mean(chi2) - min(chi2),
    which is the effective number of parameters. It leaves out those that only their prior
    constrains, and allows for the best draw lying above the minimum in many dimensions.

    Where the likelihood's covariance is the unbiased one times `variance_inflation`, the minimum
    of chi2 is too low by that factor, while the draws' excess over the minimum is not. That excess
    has the mean var(chi2) / 2.
    """
    lowest = float(chi2.min())
    effective_count = min(float(chi2.mean()) - lowest, parameter_count)
    degrees_of_freedom = data_point_count - effective_count
    best_excess = min(float(chi2.var()) / 2, parameter_count) - effective_count
    minimum = lowest - min(max(best_excess, 0), lowest)
    unbiased = lowest + (variance_inflation - 1) * minimum
    p_value = float(chdtrc(degrees_of_freedom, unbiased)) if degrees_of_freedom >= 1 else math.nan
    return GoodnessOfFit(lowest, unbiased, degrees_of_freedom, p_value)


def find_reached_bounds(
    name: str,
    draws: np.ndarray,
    bounds: tuple[float, float],
    prior_cdf: Callable[[np.ndarray], np.ndarray],
) -> list[ReachedBound]:
    """Find the finite `bounds` at which one parameter's `draws`, [chain, draw], have mass.

    Each criterion must hold both in the parameter and in `prior_cdf` of it, so that neither the
    1 / x of a log-uniform prior nor a far bound of a normal prior is reported.
    """
    reached = []
    sides: tuple[Literal["lower", "upper"], ...] = ("lower", "upper")
    for side, bound in zip(sides, bounds, strict=True):
        if not math.isfinite(bound):
            continue
        fractions = _MASS_FRACTIONS if side == "lower" else 1 - _MASS_FRACTIONS
        values = np.append(bound, np.quantile(draws, fractions))
        coordinates = np.array([values, prior_cdf(values)])
        distances = np.abs(coordinates[:, 1:] - coordinates[:, :1])
        with np.errstate(all="ignore"):
            edge, near, outer, _ = (_MASS_FRACTIONS / distances).T
            inner = np.diff(_MASS_FRACTIONS)[-1] / np.diff(distances)[:, -1]
            if not (edge >= _MIN_EDGE_DENSITY_RATIO * near).all():
                continue
            # Three standard errors of the logarithm of the ratio of two bins with 40% each.
            noise = 3 * np.sqrt(2 / (0.4 * array_stats.ess(draws, method="bulk")))
            min_ratio = max(_MIN_RISING_DENSITY_RATIO, np.exp(noise))
            # The second condition excludes a narrow mode that falls off before the bound.
            rising = (outer > min_ratio * inner) & (near > outer / min_ratio)
        reached.append(ReachedBound(name, side, bound, bool(rising.all())))
    return reached


def infer_power_law_bounds(
    derived: np.ndarray, free: np.ndarray, bounds: tuple[float, float]
) -> tuple[float, float] | None:
    """Map the `bounds` of `free` to `derived`, if its draws are a power law of those of `free`.

    That holds for sigma8_today and sigma8, and for S8 where only one of its factors is free.
    """
    stride = 1 + free.size // 100
    x, y = free.ravel()[::stride], derived.ravel()[::stride]
    if not (x.min() > 0 and y.min() > 0 and len(np.unique(x)) >= 10):
        return None
    exponent, offset = np.polyfit(np.log(x), np.log(y), 1)
    if np.abs(offset + exponent * np.log(x) - np.log(y)).max() > 1e-10:
        return None
    with np.errstate(divide="ignore"):
        mapped = np.exp(offset) * np.maximum(bounds, 0.0) ** exponent
    low, high = sorted(float(f"{value:.10g}") for value in mapped)
    return low, high
