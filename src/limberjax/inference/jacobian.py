"""The exact derivatives of a target's theory, non-Gaussian terms and boundaries."""

from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from limberjax.errors import InputError
from limberjax.inference.fit_target import FitTarget
from limberjax.inference.hessian import QuadraticExpansion, ScalarDerivatives, apply_to_unit_vectors

# The smallest secant step, as a fraction of the value at its end.
_MIN_RELATIVE_STEP = 1e-3


class Linearization(NamedTuple):
    """The theory and the derived parameters to first order about a point."""

    derivatives: np.ndarray
    """Of the theory, as [parameter, point]."""
    derived: dict[str, float]
    derived_derivatives: np.ndarray
    """As [derived parameter, parameter]."""
    non_gaussian_matrix: np.ndarray
    """Minus the Hessian of the non-Gaussian log-likelihood; zero if there is none."""
    notes: list[str]


class Jacobian:
    """The model is linearised once at each point, then applied to one parameter at a time.

    So the memory is that of a gradient, however many parameters there are. Each program is
    compiled at its first use.

    Args:
        secant_ends: For each parameter whose derivative does not represent its effect below some
            value, that value. Below it, `linearize` takes the secant from the point to that value,
            and the Hessian of the non-Gaussian terms at the middle of the secant.
    """

    def __init__(self, target: FitTarget, secant_ends: Mapping[str, float] | None = None) -> None:
        if not target.parameter_names:
            raise InputError("No parameter has a prior, so none is free.")
        self.target = target
        self._secant_ends = secant_ends or {}
        self._compiled = jax.jit(self._trace_theory_and_rows)
        # JAX would sort the keys of a plain dict.
        self._compiled_derived = _compile_with_jacobian(
            lambda vector: OrderedDict(compute_derived(target, vector))
        )
        self._compiled_margins = _compile_with_jacobian(target.compute_margins)
        self._non_gaussian = ScalarDerivatives(target.compute_non_gaussian_log_likelihood)
        self._weighted_margins = ScalarDerivatives(
            lambda vector, weights: weights @ target.compute_margins(vector)
        )

    def compute_theory(self, vector: np.ndarray) -> np.ndarray:
        """Compute the theory of the Gaussian parts; NaN where the model is undefined."""
        return np.asarray(self._compiled(vector, 0)[0])

    def compute_derivatives(self, vector: np.ndarray) -> np.ndarray:
        """Compute the derivatives of the theory, as [parameter, point]."""
        theory, rows = map(np.asarray, self._compiled(vector, len(vector)))
        self._check_finite("The model or its derivatives", vector, theory, rows)
        return rows

    def compute_non_gaussian_gradient(self, vector: np.ndarray) -> tuple[float, np.ndarray]:
        """Compute the non-Gaussian log-likelihood, which may be -inf, and its gradient."""
        if not self.target.has_non_gaussian_terms:
            return 0.0, np.zeros(len(vector))
        return self._non_gaussian.compute_value_and_gradient(vector)

    def expand_non_gaussian(self, vector: np.ndarray) -> QuadraticExpansion:
        """Expand the non-Gaussian log-likelihood to second order."""
        if not self.target.has_non_gaussian_terms:
            return QuadraticExpansion(0.0, np.zeros(len(vector)), np.zeros((len(vector),) * 2))
        expansion = self._non_gaussian.compute_expansion(vector)
        self._check_finite("The non-Gaussian terms or their derivatives", vector, *expansion)
        return expansion

    def linearize_margins(self, vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Compute the boundaries' margins, and their gradients as [boundary, parameter]."""
        if not self.target.boundaries:
            return np.zeros(0), np.zeros((0, len(vector)))
        gradients, margins = map(np.asarray, self._compiled_margins(vector))
        # A margin such as 1 - (a**2 + b**2)**0.5 has no gradient at its maximum.
        return margins, np.where(np.isfinite(gradients), gradients, 0)

    def compute_margin_hessian(self, vector: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Compute the Hessian of the sum of the margins times `weights`; 0 where undefined."""
        hessian = self._weighted_margins.compute_expansion(vector, weights).hessian
        return np.where(np.isfinite(hessian), hessian, 0)

    def linearize_derived(self, vector: np.ndarray) -> tuple[dict[str, float], np.ndarray]:
        """Compute the derived parameters, and their derivatives as [derived, parameter]."""
        gradients, values = self._compiled_derived(vector)
        rows = np.reshape([gradients[name] for name in values], (len(values), len(vector)))
        return {name: float(value) for name, value in values.items()}, rows

    def linearize(self, vector: np.ndarray) -> Linearization:
        """Compute the derivatives at a point, with secants for the parameters that need them."""
        rows, notes, midpoint = self.compute_derivatives(vector).copy(), [], vector.copy()
        derived, derived_rows = self.linearize_derived(vector)
        for name, end in self._secant_ends.items():
            index = self.target.parameter_names.index(name)
            stepped = vector.copy()
            stepped[index] = min(end, self.target.prior.high[index])
            step = stepped[index] - vector[index]
            if vector[index] >= (1 - _MIN_RELATIVE_STEP) * end:
                continue
            if step < _MIN_RELATIVE_STEP * stepped[index]:  # on an upper bound below `end`
                stepped[index] = self.target.prior.low[index]
                step = stepped[index] - vector[index]
            if (self.linearize_margins(stepped)[0] < 0).any():
                notes.append(
                    f"The derivative by {name} at {vector[index]:.4g} may not represent its "
                    f"effect, but a finite step to {stepped[index]:g} would cross a boundary."
                )
                continue
            midpoint[index] += step / 2
            rows[index] = (self.compute_theory(stepped) - self.compute_theory(vector)) / step
            if not np.isfinite(rows[index]).all():
                raise InputError(
                    f"The derivative by {name} at {vector[index]:.4g} needs a finite step to "
                    f"{name} = {stepped[index]:g}, where the model is undefined."
                )
            stepped_derived = self.linearize_derived(stepped)[0]
            derived_rows[:, index] = [(stepped_derived[q] - derived[q]) / step for q in derived]
            notes.append(
                f"The derivative by {name} is a finite difference from {vector[index]:.4g} to "
                f"{stepped[index]:g}, since the theory is far from linear in it there."
            )
        non_gaussian_matrix = -self.expand_non_gaussian(midpoint).hessian
        return Linearization(rows, derived, derived_rows, non_gaussian_matrix, notes)

    def _trace_theory_and_rows(
        self, vector: jax.Array, row_count: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        theory, linear_map = jax.linearize(self.target.theory_of_vector, vector)
        return theory, apply_to_unit_vectors(linear_map, vector, theory, row_count)

    def _check_finite(self, description: str, vector: np.ndarray, *values: Any) -> None:
        if not all(np.isfinite(value).all() for value in values):
            pairs = zip(self.target.parameter_names, vector, strict=True)
            point = ", ".join(f"{name} = {value:.4g}" for name, value in pairs)
            raise InputError(f"{description} are undefined at {point}.")


def compute_derived(target: FitTarget, vector: np.ndarray) -> dict[str, np.ndarray]:
    """Compute the derived parameters whose names are not also free."""
    derived = target.derived(vector)
    return {name: value for name, value in derived.items() if name not in target.parameter_names}


def _compile_with_jacobian(function: Callable[[Any], Any]) -> Callable[[np.ndarray], Any]:
    """Compile a function of a vector to return its Jacobian and its value."""
    return jax.jit(jax.jacfwd(lambda vector: (function(vector),) * 2, has_aux=True))
