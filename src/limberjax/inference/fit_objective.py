"""The function that a fit minimises, in coordinates scaled by the priors' widths."""

from typing import NamedTuple, Protocol

import numpy as np

from limberjax.inference.hessian import QuadraticExpansion
from limberjax.inference.jacobian import Jacobian

MAX_BOUND_DISTANCE = 0.01
"""A position is on a bound or a boundary only if it is this close, in prior widths."""
MIN_BOUND_GRADIENT = 1e-3
"""The outward gradient of half the objective, per prior width, that holds a position on a bound."""


class Minimum(NamedTuple):
    """Where one local search ended, in the coordinates of `FitObjective`."""

    position: np.ndarray
    value: float
    residuals: np.ndarray
    jacobian: np.ndarray
    """As [residual, parameter]."""
    reached_tolerance: bool
    """False if the search ran out of evaluations."""


class PredictedStep(NamedTuple):
    """The step from a `Minimum` to the constrained minimum of the local quadratic model."""

    step: np.ndarray
    decrease: float
    """Of the objective, according to that model."""
    on_bound: np.ndarray
    """Which parameters are held at a bound of their prior."""
    on_boundary: np.ndarray
    """Which of the target's boundaries hold the position."""


class LocalOptimizer(Protocol):
    """A method that finds a local minimum of a `FitObjective`."""

    def find_minimum(self, start: np.ndarray) -> Minimum:
        """Minimise from the position `start`, where the objective is finite."""

    def predict_step(self, minimum: Minimum) -> PredictedStep:
        """Compute the step that remains from `minimum`."""


class FitObjective:
    """The chi2 of the Gaussian parts and the normal priors, plus -2 ln L of the other terms.

    The optimisers' tolerances are absolute, so a position is the offset from the target's centre in
    units of the priors' widths.

    Attributes:
        low, high: The priors' bounds, as positions.
    """

    def __init__(self, jacobian: Jacobian) -> None:
        self._jacobian, self.target = jacobian, jacobian.target
        self._prior = self.target.prior
        self._centre = np.array([self.target.centre[name] for name in self.target.parameter_names])
        self.units = self._prior.compute_widths(self._centre)
        self.low, self.high = map(self.to_position, (self._prior.low, self._prior.high))

    def to_vector(self, position: np.ndarray) -> np.ndarray:
        """Convert a position to parameter values."""
        return np.clip(self._centre + self.units * position, self._prior.low, self._prior.high)

    def to_position(self, vector: np.ndarray) -> np.ndarray:
        """Convert parameter values to a position."""
        return (vector - self._centre) / self.units

    def compute_value(self, position: np.ndarray) -> float:
        """Compute the objective; infinite outside a boundary or where the model is undefined."""
        if not (self.compute_margins(position)[0] >= 0).all():
            return np.inf
        chi2 = float(np.sum(self.compute_residuals(position) ** 2))
        value = chi2 + self.compute_non_gaussian_term(position)[0]
        return value if np.isfinite(value) else np.inf

    def compute_residuals(self, position: np.ndarray) -> np.ndarray:
        """Compute the whitened residuals of the data, followed by those of the normal priors."""
        vector, gaussian = self.to_vector(position), self.target.likelihood
        of_data = gaussian.whiten_residuals(self._jacobian.compute_theory(vector) - gaussian.data)
        return np.append(of_data, self._prior.compute_residuals(vector))

    def compute_jacobian(self, position: np.ndarray) -> np.ndarray:
        """Compute the derivatives of the residuals, as [residual, parameter]."""
        derivatives = self._jacobian.compute_derivatives(self.to_vector(position))
        of_data = self.target.likelihood.whiten_residuals(derivatives)
        return np.hstack([of_data, self._prior.residual_jacobian]).T * self.units

    def compute_non_gaussian_term(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        """Compute -2 ln L of the non-Gaussian terms, and its gradient."""
        value, gradient = self._jacobian.compute_non_gaussian_gradient(self.to_vector(position))
        return -2 * value, -2 * gradient * self.units

    def expand_non_gaussian_term(self, position: np.ndarray) -> QuadraticExpansion:
        """Expand -2 ln L of the non-Gaussian terms to second order."""
        value, gradient, hessian = self._jacobian.expand_non_gaussian(self.to_vector(position))
        scales = np.outer(self.units, self.units)
        return QuadraticExpansion(-2 * value, -2 * gradient * self.units, -2 * hessian * scales)

    def compute_margins(self, position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Compute the boundaries' margins, and their gradients as [boundary, parameter]."""
        margins, gradients = self._jacobian.linearize_margins(self.to_vector(position))
        return margins, gradients * self.units

    def compute_margin_hessian(self, position: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Compute the Hessian of the sum of the margins times `weights`."""
        hessian = self._jacobian.compute_margin_hessian(self.to_vector(position), weights)
        return hessian * np.outer(self.units, self.units)
