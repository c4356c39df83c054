"""Finding one mode of the posterior, and its curvature, in unit-normal coordinates."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy.optimize

Evaluate: TypeAlias = Callable[[np.ndarray], tuple[Any, np.ndarray]]
"""`CompiledSampler.evaluate`."""

SAME_MODE_DISTANCE = 3.0
"""In standard deviations. Chains cross such a distance without a jump."""

_GRADIENT_TOLERANCE = 0.02
_HESSIAN_STEP = 1e-5
_SEGMENT_POINT_COUNT = 12
_MIN_BARRIER_DEPTH = 1.0


class Mode(NamedTuple):
    """A local maximum and its Laplace approximation."""

    position: np.ndarray
    log_density: float
    root: np.ndarray
    """The symmetric root of the covariance."""

    @property
    def log_mass(self) -> float:
        """The Laplace approximation to the log evidence of this mode."""
        return self.log_density + float(np.linalg.slogdet(self.root)[1])

    def compute_distance(self, u: np.ndarray) -> Any:
        """The Mahalanobis distance of `u`, [..., dimension]."""
        return np.linalg.norm(np.linalg.solve(self.root, (u - self.position).T), axis=0)


def find_maximum(
    evaluate: Evaluate, start: np.ndarray, known: Mode | None
) -> tuple[np.ndarray, float, int]:
    """Optimise from `start`; return the position, its log density and the gradients spent.

    A `known` mode preconditions the optimiser, which stops on nearing it.
    """
    # After a failed line search SciPy's value need not be that of its position, so track the best.
    position, highest, count, is_converged = start, -np.inf, 0, False

    def compute_objective(offset: np.ndarray, origin: np.ndarray, root: np.ndarray) -> Any:
        nonlocal position, highest, count, is_converged
        u, count = origin + root @ offset, count + 1
        log_density, gradient = evaluate(u)
        if log_density > highest:
            position, highest = u, log_density
            is_known = known and known.compute_distance(u) < SAME_MODE_DISTANCE / 2
            # SciPy would test the preconditioned gradient, which is small along a curved valley.
            is_converged = bool(is_known or np.abs(gradient).max() < _GRADIENT_TOLERANCE)
        if np.isfinite(log_density):
            return -log_density, -gradient @ root
        # The line search backs away from a high value, but stops at an infinite one.
        return np.nan_to_num(abs(highest), posinf=0) + 100, gradient

    def check_stop(offset: np.ndarray) -> None:
        if is_converged:
            raise StopIteration

    # Far from the known mode its preconditioner can stall the optimiser, which then does without.
    for root in [*([known.root] if known else []), np.eye(len(start))]:
        if not is_converged:
            scipy.optimize.minimize(
                compute_objective,
                np.zeros(len(start)),
                args=(position, root),
                jac=True,
                method="L-BFGS-B",
                callback=check_stop,
                options={"maxcor": 30, "ftol": 1e-10, "gtol": 0, "maxfun": 2000},
            )
    return position, highest, count


def has_barrier(evaluate: Evaluate, first: np.ndarray, second: np.ndarray) -> bool:
    """Whether the log density between two points falls well below that at both."""
    log_density = evaluate(np.linspace(first, second, _SEGMENT_POINT_COUNT))[0]
    return bool(log_density.min() < min(log_density[0], log_density[-1]) - _MIN_BARRIER_DEPTH)


def is_mode_sampled(evaluate: Evaluate, mode: Mode, u: np.ndarray) -> bool:
    """Whether any of the draws `u`, [draw, dimension], is in `mode`."""
    return not has_barrier(evaluate, mode.position, u[mode.compute_distance(u).argmin()])


def fit_laplace(evaluate: Evaluate, position: np.ndarray) -> Mode:
    """Find the curvature at a maximum from differences of the exact gradient."""
    size = len(position)
    steps = np.full(size, _HESSIAN_STEP)
    values, gradients = evaluate(np.vstack([position + np.diag(steps), position]))
    if not (is_defined := np.isfinite(values[:-1])).all():
        steps = np.where(is_defined, steps, -steps)
        gradients = evaluate(np.vstack([position + np.diag(steps), position]))[1]
    hessian = (gradients[-1] - gradients[:-1]) / steps[:, None]
    curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2)
    # The prior alone has curvature 1. A flatter direction is no guide to the posterior's width.
    return Mode(position, values[-1], axes / np.sqrt(np.maximum(curvatures, 0.5)) @ axes.T)
