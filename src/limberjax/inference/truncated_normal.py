"""The mean and covariance of a multivariate normal distribution under linear inequalities.

They come from expectation propagation (EP): the bounds on each direction are replaced by a Gaussian
factor, tuned until that marginal has the mean and variance that the true bounds would give it.
"""

from typing import NamedTuple

import numpy as np

_MAX_SWEEPS = 200
# The change of a marginal's mean or standard deviation in one sweep, in standard deviations.
_TOLERANCE = 1e-9
# The quadrature covers the interval where the log density is within this of its maximum.
_LOG_DENSITY_RANGE = 40.0
# Added to the unit diagonal, so that a singular precision matrix has an inverse.
_JITTER = 1e-14
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(64)


class BoundFactors(NamedTuple):
    """The factors exp(linear x - precision x^2 / 2) that replace the bounds, as [direction]."""

    precision: np.ndarray
    linear: np.ndarray


def compute_truncated_moments(
    precision: float, linear: float, low: float, high: float
) -> tuple[float, float]:
    """Compute the mean and variance of exp(linear x - precision x^2 / 2) on [low, high].

    `precision` may be 0 if both bounds are finite.
    """
    unbounded_mode = linear / precision if precision > 0 else np.copysign(np.inf, linear)
    mode = min(max(unbounded_mode, low), high)
    gradient = linear - precision * mode
    decay_rate = abs(gradient) + np.sqrt(gradient**2 + 2 * _LOG_DENSITY_RANGE * precision)
    extent = 2 * _LOG_DENSITY_RANGE / decay_rate if decay_rate else np.inf
    start, stop = max(low - mode, -extent), min(high - mode, extent)
    offsets = start + (stop - start) * (_NODES + 1) / 2
    weights = _WEIGHTS * np.exp(gradient * offsets - precision * offsets**2 / 2)
    weights /= weights.sum()
    mean_offset = weights @ offsets
    return float(mode + mean_offset), float(weights @ (offsets - mean_offset) ** 2)


def fit_bound_factors(
    precision: np.ndarray,
    linear: np.ndarray,
    directions: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
) -> BoundFactors:
    """Approximate low <= D x <= high on exp(linear . x - x . precision . x / 2) by factors in D x.

    The truncated distribution has the covariance C = (precision + D^T diag(factors.precision) D)^-1
    and the mean C (linear + D^T factors.linear). Both are exact if one direction's bounds matter.

    Args:
        precision: Positive semi-definite, as [parameter, parameter].
        linear: As [parameter].
        directions: D, as [direction, parameter].
        low, high: As [direction]. They may be infinite.
    """
    bounded = np.flatnonzero(np.isfinite(low) | np.isfinite(high))
    factors = BoundFactors(12 / (high - low) ** 2, np.zeros(len(directions)))
    for _ in range(_MAX_SWEEPS):
        covariance = _invert_precision(precision + directions.T * factors.precision @ directions)
        max_change = 0.0
        for index in bounded:
            column = covariance @ directions[index]
            mean = column @ (linear + factors.linear @ directions)
            variance = column @ directions[index]
            # The cavity distribution is this direction's marginal without its own factor.
            cavity_precision = max(1 / variance - factors.precision[index], 0.0)
            cavity_linear = mean / variance - factors.linear[index]
            new_mean, new_variance = compute_truncated_moments(
                cavity_precision, cavity_linear, low[index], high[index]
            )
            factors.precision[index] = max(1 / new_variance - cavity_precision, 0.0)
            factors.linear[index] = new_mean / new_variance - cavity_linear
            covariance += np.outer(column, column) * (new_variance - variance) / variance**2
            change = abs(new_mean - mean) + abs(new_variance**0.5 - variance**0.5)
            max_change = max(max_change, change / new_variance**0.5)
        if max_change < _TOLERANCE:
            break
    return factors


def _invert_precision(precision: np.ndarray) -> np.ndarray:
    diagonal = np.diag(precision)
    units = np.where(diagonal > 0, diagonal, 1) ** -0.5
    scales = np.outer(units, units)
    return np.linalg.inv(precision * scales + _JITTER * np.eye(len(units))) * scales
