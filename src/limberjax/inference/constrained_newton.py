"""The local optimiser for non-Gaussian terms, and for boundaries inside the priors' bounds.

It is sequential quadratic programming with Levenberg-Marquardt damping. The curvature is the
Gauss-Newton matrix of the Gaussian parts plus the exact Hessian of the other terms, so it takes
about as few Jacobians as least squares. The model is undefined beyond a boundary, so every step is
brought inside before the objective is evaluated; SciPy's constrained methods do not ensure that.
"""

from typing import NamedTuple

import numpy as np

from limberjax.inference.fit_objective import (
    MAX_BOUND_DISTANCE,
    MIN_BOUND_GRADIENT,
    FitObjective,
    Minimum,
    PredictedStep,
)
from limberjax.inference.hessian import QuadraticExpansion
from limberjax.inference.quadratic_program import solve_quadratic_program

_MAX_ITERATIONS = 300
_MAX_TRIALS_PER_ITERATION = 100
_MAX_CORRECTIONS = 30
# The search ends when a step is predicted to lower the objective by less than this.
_TOLERANCE = 1e-8
# How far inside each bound and boundary a step ends, in prior widths.
_INSET = 1e-9
# In inverse squared prior widths. The second is relative to the largest eigenvalue.
_MIN_DAMPING, _MIN_RELATIVE_DAMPING = 1e-6, 1e-14


class _LocalModel(NamedTuple):
    """The objective to second order, and the lower bounds, upper bounds and boundaries to first."""

    position: np.ndarray
    residuals: np.ndarray
    jacobian: np.ndarray
    non_gaussian: QuadraticExpansion
    gradient: np.ndarray
    hessian: np.ndarray
    """Of the Lagrangian, with negative eigenvalues made positive."""
    margins: np.ndarray
    normals: np.ndarray
    """The gradients of `margins`, as [constraint, parameter]."""


class ConstrainedNewtonOptimizer:
    """Damped Newton steps that stay within the priors' bounds and the target's boundaries."""

    def __init__(self, objective: FitObjective) -> None:
        self._objective = objective
        self._bound_count = 2 * len(objective.units)

    def find_minimum(self, start: np.ndarray) -> Minimum:
        """Minimise from the position `start`."""
        model, value, damping = self._build_model(start), self._objective.compute_value(start), 1.0
        for _ in range(_MAX_ITERATIONS):
            if (accepted := self._find_descent(model, value, damping)) is None:
                break
            position, value, damping = accepted
            model = self._build_model(position)
        return Minimum(model.position, value, model.residuals, model.jacobian, accepted is None)

    def predict_step(self, minimum: Minimum) -> PredictedStep:
        """Compute the undamped step from `minimum` within the bounds and boundaries."""
        model = self._build_model(minimum.position)
        step, multipliers = _solve_step(model, model.margins, _MIN_DAMPING)
        lengths = np.linalg.norm(model.normals, axis=1)
        active = model.margins < MAX_BOUND_DISTANCE * lengths
        active &= multipliers * lengths / 2 > MIN_BOUND_GRADIENT
        on_bound = active[: self._bound_count].reshape(2, -1).any(axis=0)
        decrease = _predict_decrease(model, step)
        return PredictedStep(step, decrease, on_bound, active[self._bound_count :])

    def _build_model(self, position: np.ndarray) -> _LocalModel:
        objective = self._objective
        residuals = objective.compute_residuals(position)
        jacobian = objective.compute_jacobian(position)
        non_gaussian = objective.expand_non_gaussian_term(position)
        gradient = 2 * residuals @ jacobian + non_gaussian.gradient
        hessian = 2 * jacobian.T @ jacobian + non_gaussian.hessian
        margins, normals = objective.compute_margins(position)
        identity = np.eye(len(position))
        model = _LocalModel(
            position,
            residuals,
            jacobian,
            non_gaussian,
            gradient,
            _make_positive_definite(hessian),
            np.concatenate([position - objective.low, objective.high - position, margins]),
            np.vstack([identity, -identity, normals]),
        )
        # The curvature of a boundary matters once the position lies on it.
        multipliers = _solve_step(model, model.margins, _MIN_DAMPING)[1][self._bound_count :]
        multipliers *= margins < MAX_BOUND_DISTANCE * np.linalg.norm(normals, axis=1)
        if not multipliers.any():
            return model
        lagrangian_hessian = hessian - objective.compute_margin_hessian(position, multipliers)
        return model._replace(hessian=_make_positive_definite(lagrangian_hessian))

    def _find_descent(
        self, model: _LocalModel, value: float, damping: float
    ) -> tuple[np.ndarray, float, float] | None:
        """Return a lower position, its value and the next damping; None if there is none."""
        for _ in range(_MAX_TRIALS_PER_ITERATION):
            step = _solve_step(model, model.margins, damping)[0]
            if not (predicted := _predict_decrease(model, step)) > _TOLERANCE:
                break
            step = self._correct_step(model, step, damping)
            position = np.clip(model.position + step, self._objective.low, self._objective.high)
            trial_value = self._objective.compute_value(position)
            if (ratio := (value - trial_value) / predicted) > 1e-4:
                factor = 0.1 if ratio > 0.75 else 1.0 if ratio > 0.25 else 4.0
                return position, trial_value, max(damping * factor, _MIN_DAMPING)
            # A kink in a non-Gaussian term shortens the step along its normal alone, since more
            # damping would stall the other directions too.
            gradient_change = np.zeros(len(step))
            if np.isfinite(trial_value):
                expected = model.non_gaussian.gradient + model.non_gaussian.hessian @ step
                gradient_change = self._objective.compute_non_gaussian_term(position)[1] - expected
            if (curvature := gradient_change @ step) > predicted:
                update = np.outer(gradient_change, gradient_change) / curvature
                model = model._replace(hessian=_make_positive_definite(model.hessian + update))
            else:
                damping = max(4 * damping, 1e-3)
        return None

    def _correct_step(self, model: _LocalModel, step: np.ndarray, damping: float) -> np.ndarray:
        """Adjust `step` for the non-linear part of the margins, so that it follows a boundary."""
        margins, normals = model.margins.copy(), model.normals[self._bound_count :]
        tolerances = _INSET / 2 * np.linalg.norm(normals, axis=1)
        for _ in range(_MAX_CORRECTIONS):
            intercepts = self._objective.compute_margins(model.position + step)[0] - normals @ step
            errors = abs(intercepts - margins[self._bound_count :])
            if (errors <= tolerances).all() or not np.isfinite(errors).all():
                break
            margins[self._bound_count :] = intercepts
            corrected = _solve_step(model, margins, damping)[0]
            if np.isnan(corrected).any():
                break
            step = corrected
        return step


def _solve_step(
    model: _LocalModel, margins: np.ndarray, damping: float
) -> tuple[np.ndarray, np.ndarray]:
    """Compute the damped step that keeps the linearised `margins`, and their multipliers."""
    hessian = model.hessian + damping * np.eye(len(model.gradient))
    insets = _INSET * np.linalg.norm(model.normals, axis=1)
    return solve_quadratic_program(hessian, model.gradient, model.normals, margins - insets)


def _predict_decrease(model: _LocalModel, step: np.ndarray) -> float:
    return float(-step @ (model.gradient + model.hessian @ step / 2))


def _make_positive_definite(hessian: np.ndarray) -> np.ndarray:
    """Replace the eigenvalues by their absolute values, with a floor above the rounding error."""
    values, vectors = np.linalg.eigh(hessian)
    return vectors * (abs(values) + _MIN_RELATIVE_DAMPING * abs(values).max()) @ vectors.T
