"""Priors: how a config states them, their density, and their map from unit normals."""

from collections.abc import Mapping, Sequence
from typing import Self, TypeAlias

import jax.numpy as jnp
import numpy as np
import pydantic
from jax.scipy.special import ndtr, ndtri
from scipy import special

from limberjax.data.schema import StrictSchema
from limberjax.numerics.arrays import Values, get_array_module

Correlations: TypeAlias = Sequence[tuple[Sequence[str], np.ndarray]]
"""Groups of parameters, each with the upper Cholesky factor of its correlation matrix."""

# The half-width of a normal prior's effective support, in standard deviations.
EFFECTIVE_SUPPORT_SIGMAS = 5.0


class Prior(StrictSchema):
    """One of `uniform: [low, high]`, `log_uniform: [low, high]` or `normal: [mean, sd]`.

    A normal prior may be truncated with `bounds: [low, high]`.
    """

    model_config = pydantic.ConfigDict(allow_inf_nan=True)

    uniform: tuple[pydantic.FiniteFloat, pydantic.FiniteFloat] | None = None
    log_uniform: tuple[pydantic.FiniteFloat, pydantic.FiniteFloat] | None = None
    normal: tuple[pydantic.FiniteFloat, pydantic.FiniteFloat] | None = None
    bounds: tuple[float, float] | None = None

    @pydantic.model_validator(mode="after")
    def _validate_distribution(self) -> Self:
        if sum(form is not None for form in (self.uniform, self.log_uniform, self.normal)) != 1:
            raise ValueError("a prior needs exactly one of uniform, log_uniform and normal")
        if self.bounds and not self.normal:
            raise ValueError("bounds belong only with a normal prior")
        low, high = self.support
        if not low < high:
            raise ValueError(f"impossible prior: the lower bound {low:g} is not below {high:g}")
        if self.log_uniform and low <= 0:
            raise ValueError("impossible prior: log_uniform needs positive bounds")
        if self.normal and self.normal[1] <= 0:
            raise ValueError("impossible prior: the standard deviation must be positive")
        if self.normal and self.tail_probabilities[1] < 1e-9:
            raise ValueError("impossible prior: the bounds exclude all of the normal distribution")
        return self

    @property
    def support(self) -> tuple[float, float]:
        """The interval in which the density is positive."""
        return self.uniform or self.log_uniform or self.bounds or (-np.inf, np.inf)

    @property
    def tail_probabilities(self) -> tuple[float, float, float]:
        """A normal prior's untruncated probability below, within and above its bounds."""
        if self.normal is None:
            return 0.0, 1.0, 0.0
        mean, sd = self.normal
        low, high = (np.array(self.support) - mean) / sd
        below, above = special.ndtr(low), special.ndtr(-high)
        return below, 1 - below - above, above

    def compute_quantile(self, sigmas: float) -> float:
        """Compute the quantile whose probability is that of `sigmas` in a unit normal."""
        return float(JointPrior({"": self}).from_unit_normal(np.array([sigmas]))[0])


class JointPrior:
    """The priors on a vector of parameters, of which normal ones may be correlated."""

    def __init__(self, priors: Mapping[str, Prior], correlations: Correlations = ()) -> None:
        self.names = tuple(priors)
        self._priors = dict(priors)
        self._correlation_factor = np.eye(len(priors)) if correlations else None
        for names, factor in correlations:
            assert self._correlation_factor is not None
            members = [self.names.index(name) for name in names]
            self._correlation_factor[np.ix_(members, members)] = factor
        distributions = list(priors.values())
        self.low, self.high = np.reshape([prior.support for prior in distributions], (-1, 2)).T
        self._is_normal = np.array(
            [prior.normal is not None for prior in distributions], dtype=bool
        )
        self._is_log_uniform = np.array(
            [prior.log_uniform is not None for prior in distributions], dtype=bool
        )
        self._tail_probabilities = np.reshape(
            [prior.tail_probabilities for prior in distributions], (-1, 3)
        ).T
        self._origin, self._scale = np.reshape(
            [_get_origin_and_scale(p) for p in distributions], (-1, 2)
        ).T

    @property
    def effective_support(self) -> np.ndarray:
        """The supports, or 5 sigma quantiles if normal, with shape [lower or upper, parameter]."""
        size = len(self.names)
        quantiles = self.transform_marginals(
            np.outer([-EFFECTIVE_SUPPORT_SIGMAS, EFFECTIVE_SUPPORT_SIGMAS], np.ones(size))
        )
        return np.where(self._is_normal, quantiles, [self.low, self.high])

    def select_marginal(self, indices: Sequence[int]) -> "JointPrior":
        """Build the marginal prior of the parameters at `indices`."""
        priors = {self.names[index]: self._priors[self.names[index]] for index in indices}
        if self._correlation_factor is None or not priors:
            return JointPrior(priors)
        factor = np.linalg.cholesky(self.correlation[np.ix_(indices, indices)], upper=True)
        return JointPrior(priors, [(list(priors), factor)])

    def from_unit_normal(self, u: Values) -> Values:
        """Transform independent unit normals `u`, on the last axis, to a draw from the prior."""
        return self.transform_marginals(
            u if self._correlation_factor is None else u @ self._correlation_factor
        )

    def transform_marginals(self, u: Values) -> Values:
        """Transform each unit normal in `u` to the same quantile of its marginal prior."""
        is_numpy = isinstance(u, np.ndarray)
        xp, cdf, quantile = (np, special.ndtr, special.ndtri) if is_numpy else (jnp, ndtr, ndtri)
        below, inside, above = self._tail_probabilities
        # Evaluating the nearer tail keeps the precision in both tails.
        side = xp.where(u < 0, 1.0, -1.0)
        tail = cdf(side * u)
        standard = xp.where(self._is_normal, u, 0.5 + side * (tail - 0.5))
        truncated = self._is_normal & (np.isfinite(self.low) | np.isfinite(self.high))
        if truncated.any():
            probability = xp.where(u < 0, below, above) + inside * tail
            standard = xp.where(
                truncated, side * quantile(xp.where(truncated, probability, 0.5)), standard
            )
        values = self._origin + self._scale * standard
        if self._is_log_uniform.any():
            values = xp.where(self._is_log_uniform, xp.exp(self._is_log_uniform * values), values)
        return values

    def to_unit_normal(self, values: np.ndarray) -> np.ndarray:
        """Invert `from_unit_normal`. A value on a bound maps to 8 standard deviations."""
        logarithms = np.log(np.where(self._is_log_uniform, values, 1))
        standard = (np.where(self._is_log_uniform, logarithms, values) - self._origin) / self._scale
        below, inside, above = self._tail_probabilities
        lower = np.where(self._is_normal, (special.ndtr(standard) - below) / inside, standard)
        upper = np.where(self._is_normal, (special.ndtr(-standard) - above) / inside, 1 - standard)
        u = np.sign(upper - lower) * special.ndtri(np.maximum(np.minimum(lower, upper), 1e-15))
        u = np.where(np.isfinite(self.low) | np.isfinite(self.high), u, standard)
        return (
            u if self._correlation_factor is None else u @ np.linalg.inv(self._correlation_factor)
        )

    def compute_residuals(self, values: np.ndarray) -> np.ndarray:
        """Compute residuals whose squares sum to the normal priors' chi2; zero for other priors."""
        return (values - self._origin) @ self.residual_jacobian

    @property
    def residual_jacobian(self) -> np.ndarray:
        """The Jacobian of `compute_residuals`, with shape [parameter, residual]."""
        jacobian = np.diag(self._is_normal / self._scale)
        return (
            jacobian
            if self._correlation_factor is None
            else jacobian @ np.linalg.inv(self._correlation_factor)
        )

    @property
    def correlation(self) -> np.ndarray:
        """The priors' correlation matrix."""
        return (
            np.eye(len(self.names))
            if self._correlation_factor is None
            else self._correlation_factor.T @ self._correlation_factor
        )

    def compute_widths(self, values: np.ndarray) -> np.ndarray:
        """Compute standard deviations: untruncated if normal, and x sd(ln x) if log-uniform."""
        uniform_sd = self._scale * np.where(self._is_log_uniform, values, 1) / np.sqrt(12)
        return np.where(self._is_normal, self._scale, uniform_sd)

    def log_density(self, values: Values) -> Values:
        """Compute the normalised log density over the last axis; -inf outside the support."""
        xp = get_array_module(values)
        standard = self._is_normal * (values - self._origin) / self._scale
        normalisation = (
            np.where(self._is_normal, np.sqrt(2 * np.pi) * self._tail_probabilities[1], 1)
            * self._scale
        )
        if self._correlation_factor is not None:
            standard = standard @ np.linalg.inv(self._correlation_factor)
            normalisation = normalisation * np.diag(self._correlation_factor)
        density = -xp.sum(standard**2, axis=-1) / 2 - np.log(normalisation).sum()
        if self._is_log_uniform.any():
            density -= xp.sum(xp.log(values[..., self._is_log_uniform]), axis=-1)
        return xp.where(
            ((values >= self.low) & (values <= self.high)).all(axis=-1), density, -np.inf
        )


def _get_origin_and_scale(prior: Prior) -> tuple[float, float]:
    if prior.normal:
        return prior.normal
    low, high = np.log(prior.support) if prior.log_uniform else prior.support
    return low, high - low
