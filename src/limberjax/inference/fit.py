"""A best fit, and its goodness of fit."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from limberjax.inference.fisher import Fisher

# In standard deviations: a larger offset from a normal prior's mean is reported.
_MAX_PRIOR_OFFSET = 3.0
# Minima that differ by less than this in chi2 have the same value.
CHI2_RESOLUTION = 0.1
_BOUNDARY_WARNINGS = {
    "constraint": "The best fit lies on the constraint {name}. Sample for intervals.",
    "physical": "The best fit lies on a physical limit: {name}. Sample for intervals.",
    "range": "NOT CONVERGED: chi2 still falls at the end of a model's range: {name}. Choose a "
    "model with a wider range, or state that limit as a prior bound or a constraint.",
}


class SecondaryMinimum(NamedTuple):
    """A minimum nearly as low as the best fit, and the parameter that differs most between them."""

    name: str
    value: float
    delta_chi2: float


class PartChi2(NamedTuple):
    """A number of data points, and their chi2 under their own block of the covariance."""

    points: int
    chi2: float

    @property
    def probability(self) -> float:
        """The p-value of `chi2`, with one degree of freedom for each point."""
        return float(chdtrc(self.points, self.chi2))


@dataclass(frozen=True, eq=False)
class Fit:
    """The minimum of `chi2` + `prior_chi2` - 2 `non_gaussian_log_likelihood`.

    It lies within the priors' bounds, the constraints and the models' ranges.

    Attributes:
        chi2: The chi2 of the Gaussian parts of the likelihood; 0 if there are none.
        prior_chi2: The chi2 of the normal priors. Flat ones, in x or in ln x, only set bounds.
        effective_parameters: How many parameters the data constrain rather than the priors:
            tr F (F + P)^-1, for the Fisher matrices of data and priors (Raveri & Hu 2019).
            F is that of the Gaussian parts, and P includes any non-Gaussian terms.
        theory: The prediction at the best fit.
        laplace: The normal approximation there, with the Gauss-Newton curvature of the Gaussian
            parts and the Hessian of any other terms.
        at_edge: The parameters that stopped on a bound.
        minima: The minimised sum where each start ended, lowest first.
        spectra: Each spectrum's own chi2, by its statistic and tracers, and that of each other
            Gaussian part, by its label.
        prior_offsets: How many standard deviations each parameter is from its normal prior's mean.
            For correlated priors, the larger of the marginal and the conditional offset.
        secondary_minimum: The lowest other minimum that `errors` do not cover, if nearly as low.
        unbiased_chi2: For a covariance that is widened because it was estimated from simulations,
            the data's chi2 under its unbiased inverse. `probability` then tests this one.
        non_gaussian_log_likelihood: The sum of the non-Gaussian terms; None if there are none.
        active_boundaries: The name of each boundary on which the best fit lies, with its kind:
            "constraint", "physical", or "range". On a model's range it has not `converged`.
    """

    chi2: float
    prior_chi2: float
    effective_parameters: float
    theory: np.ndarray
    laplace: Fisher
    at_edge: list[str]
    converged: bool
    minima: list[float]
    spectra: Mapping[tuple[str, ...], PartChi2] = field(default_factory=dict)
    prior_offsets: Mapping[str, float] = field(default_factory=dict)
    secondary_minimum: SecondaryMinimum | None = None
    unbiased_chi2: float | None = None
    non_gaussian_log_likelihood: float | None = None
    active_boundaries: Mapping[str, str] = field(default_factory=dict)

    @property
    def params(self) -> dict[str, float]:
        """The free parameters, as an analysis's methods take them."""
        return {name: self.values[name] for name in self.laplace.parameter_names}

    @property
    def values(self) -> Mapping[str, float]:
        """The free and derived parameters."""
        return self.laplace.fiducial

    @property
    def errors(self) -> dict[str, float]:
        """The marginal standard deviation of each of `values`, under `laplace`."""
        return self.laplace.errors

    @property
    def degrees_of_freedom(self) -> float:
        """The data points less the effective parameters: the mean of `chi2` under a true model."""
        return len(self.theory) - self.effective_parameters

    @property
    def probability(self) -> float:
        """The p-value of `chi2` for `degrees_of_freedom`, or NaN if `degrees_of_freedom` < 1."""
        degrees = self.degrees_of_freedom
        chi2 = self.chi2 if self.unbiased_chi2 is None else self.unbiased_chi2
        return float(chdtrc(degrees, chi2)) if degrees >= 1 else np.nan

    @property
    def warnings(self) -> list[str]:
        """Sentences that say why the fit or its errors may mislead."""
        return self.search_warnings + self.laplace.warnings

    @property
    def search_warnings(self) -> list[str]:
        """The warnings about the best-fit point itself."""
        texts = [
            _BOUNDARY_WARNINGS[kind].format(name=name)
            for name, kind in self.active_boundaries.items()
        ]
        if not self.converged and "range" not in self.active_boundaries.values():
            texts.append(
                "NOT CONVERGED: chi2 still falls where the search stopped. The model may be "
                "undefined beyond that point."
            )
        if self.at_edge:
            texts.append(
                f"The best fit lies on a prior bound of {', '.join(self.at_edge)}. The gradient is "
                "not zero there, so those errors are approximate: sample for intervals."
            )
        texts += [
            f"{name} = {self.values[name]:.4g} is {abs(offset):.1f} sigma "
            f"{'above' if offset > 0 else 'below'} the mean of its normal prior: the data and that "
            "prior disagree."
            for name, offset in self.prior_offsets.items()
            if abs(offset) > _MAX_PRIOR_OFFSET
        ]
        if other := self.secondary_minimum:
            texts.append(
                f"There are several minima: one at {other.name} = {other.value:.4g} is only "
                f"{other.delta_chi2:.2f} higher in chi2. The errors describe the lowest alone, so "
                "sample for intervals."
            )
        elif (spread := np.ptp(self.minima)) > CHI2_RESOLUTION:
            texts.append(
                f"The starts ended up to {spread:.3g} apart in chi2, so there are several minima. "
                "The lowest is shown; more starts may find a lower one."
            )
        return texts
