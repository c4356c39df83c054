"""The minimum of a convex quadratic function under linear inequality constraints."""

import numpy as np
import scipy.linalg
import scipy.optimize


def solve_quadratic_program(
    hessian: np.ndarray, gradient: np.ndarray, normals: np.ndarray, margins: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Minimise gradient . x + x . hessian . x / 2 subject to margins + normals @ x >= 0.

    In coordinates where `hessian` is the identity, x is the feasible point nearest to the
    unconstrained minimum. The dual of that problem is one of non-negative least squares.

    Args:
        hessian: Positive definite, as [parameter, parameter].
        gradient: As [parameter].
        normals: As [constraint, parameter]. A row of zeros is ignored.
        margins: As [constraint]. An infinite one is ignored.

    Returns:
        x, which is NaN if the constraints are incompatible, and their Lagrange multipliers.
    """
    lower = scipy.linalg.cholesky(hessian, lower=True)
    step, multipliers = -scipy.linalg.cho_solve((lower, True), gradient), np.zeros(len(margins))
    used = np.isfinite(margins) & normals.any(axis=1)
    normals, margins = normals[used], margins[used]
    whitened = scipy.linalg.solve_triangular(lower, normals.T, lower=True)
    lengths = np.linalg.norm(whitened, axis=0)
    violations = -(margins + normals @ step) / lengths
    if (scale := violations.max(initial=0)) == 0:
        return step, multipliers
    system = np.vstack([whitened / lengths, violations / scale])
    right_side = np.append(np.zeros(len(step)), 1)
    weights, residual_norm = scipy.optimize.nnls(system, right_side, maxiter=30 * len(margins))
    if residual_norm < 1e-12:
        return np.full(len(step), np.nan), multipliers
    multipliers[used] = scale * weights / (lengths * residual_norm**2)
    # Solving for the active constraints twice removes the rounding error of a long first step.
    active = weights > 0
    for _ in range(2):
        distances = -(margins + normals @ step)[active] / lengths[active]
        correction = np.linalg.lstsq(system[:-1, active].T, distances, rcond=None)[0]
        step = step + scipy.linalg.solve_triangular(lower, correction, lower=True, trans="T")
    return step, multipliers
