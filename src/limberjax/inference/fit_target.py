"""The interface that a best fit and a Fisher matrix need from an analysis."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import jax
import numpy as np

from limberjax.inference.target import Boundary, UnitNormalPrior


class LeastSquaresPrior(UnitNormalPrior, Protocol):
    """A prior that is flat or normal between its bounds."""

    def compute_residuals(self, values: np.ndarray) -> np.ndarray:
        """Compute residuals whose squares sum to the normal priors' chi2."""

    @property
    def residual_jacobian(self) -> np.ndarray:
        """The derivatives of `compute_residuals`, as [parameter, residual]."""

    def compute_widths(self, values: np.ndarray) -> np.ndarray:
        """Compute each prior's standard deviation near the point `values`."""


class GaussianData(Protocol):
    """The data vector of all Gaussian parts. It may have no points."""

    data: np.ndarray

    def whiten_residuals(self, differences: np.ndarray) -> np.ndarray:
        """Transform `differences`, [..., point], to a basis where the noise is a unit normal."""


class FitTarget(Protocol):
    """A prior, a Gaussian likelihood with a fixed covariance, and any non-Gaussian terms."""

    parameter_names: list[str]

    @property
    def prior(self) -> LeastSquaresPrior:
        """The prior, without its constraints."""

    @property
    def centre(self) -> Mapping[str, float]:
        """A central point of the prior that is inside every boundary."""

    @property
    def likelihood(self) -> GaussianData:
        """The data of the Gaussian parts."""

    @property
    def has_non_gaussian_terms(self) -> bool:
        """Whether any part of the likelihood is not Gaussian."""

    @property
    def boundaries(self) -> Sequence[Boundary]:
        """The boundaries that the priors can cross."""

    def theory_of_vector(self, vector: jax.Array) -> jax.Array:
        """Compute the prediction for `likelihood.data`; NaN where the model is undefined."""

    def compute_non_gaussian_log_likelihood(self, vector: jax.Array) -> jax.Array:
        """Compute the sum of the non-Gaussian terms, which must be twice differentiable."""

    def compute_margins(self, vector: jax.Array) -> jax.Array:
        """Compute a differentiable value for each of `boundaries` that is positive inside it."""

    def derived(self, vectors: np.ndarray) -> dict[str, np.ndarray]:
        """Compute the derived parameters, for parameter vectors along the last axis."""
