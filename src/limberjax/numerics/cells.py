"""Sixth-order midpoint calculus on cells whose widths vary smoothly.

Sums of `cell_weights(F(edges)) * g(centres)` approximate the integral of g dF. Only g has to be
smooth, so F may be the antiderivative of a table with steps, noise or features thinner than a cell.
"""

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from limberjax.numerics.arrays import ArrayT
from limberjax.numerics.fusion import materialize_array

GHOST_CELL_COUNT = 2
"""Extra edges that the stencil needs beyond each end of the cells."""

_SMOOTHING = np.exp(-0.5 * (np.arange(-9, 10) / 3) ** 2)
_SMOOTHING /= _SMOOTHING.sum()


def compute_cell_weights(antiderivative: ArrayT) -> ArrayT:
    """Differentiate by cell index at the centres, from values at the edges (the last axis)."""
    f = antiderivative
    return (
        75 / 64 * (f[..., 3:-2] - f[..., 2:-3])
        - 25 / 384 * (f[..., 4:-1] - f[..., 1:-4])
        + 3 / 640 * (f[..., 5:] - f[..., :-5])
    )


def integrate_to_end(weighted: jax.Array) -> jax.Array:
    """Integrate values times cell weights from each centre to the end (Euler-Maclaurin)."""
    f = materialize_array(jnp.pad(weighted, [(0, 0)] * (weighted.ndim - 1) + [(2, 2)]))
    near, far = f[..., 3:-1] - f[..., 1:-3], f[..., 4:] - f[..., :-4]
    total = jax.lax.cumsum(weighted, axis=weighted.ndim - 1, reverse=True)
    return materialize_array(total - weighted / 2 + 41 / 720 * near - 11 / 1440 * far)


def limit_step_gradient(
    x: np.ndarray, steps: np.ndarray, growth: float
) -> tuple[np.ndarray, np.ndarray]:
    """Compute the largest step size below `steps` at ascending `x` with |slope| <= `growth`.

    Returns:
        The abscissae and values of the vertices of that piecewise linear function.
    """
    rising = growth * x + np.minimum.accumulate(steps - growth * x)
    steps = np.minimum.accumulate((rising + growth * x)[::-1])[::-1] - growth * x
    intersections = np.clip((x[1:] + x[:-1] + np.diff(steps) / growth) / 2, x[:-1], x[1:])
    corners = np.append(np.column_stack([x[:-1], intersections]), x[-1])
    heights = np.column_stack([steps[:-1], steps[:-1] + growth * (intersections - x[:-1])])
    return corners, np.append(heights, steps[-1])


def count_steps(x: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Count the steps before each `x`, for a step size that is linear between the points."""
    change = np.log(steps[1:] / steps[:-1])
    return np.append(0.0, np.cumsum(np.diff(x) / steps[:-1] / scipy.special.exprel(change)))


def distribute_points(
    x: np.ndarray, steps: np.ndarray, interval_count: int, ghost_count: int
) -> np.ndarray:
    """Distribute points from x[0] > 0 to x[-1], with intervals proportional to `steps`.

    There are `interval_count` intervals, and `ghost_count` more past each end. The spacing is
    smoothed, as the stencils here assume.
    """
    cumulative_steps = count_steps(x, steps)
    targets = np.linspace(0, cumulative_steps[-1], interval_count + 1)
    interval = np.clip(np.searchsorted(cumulative_steps, targets) - 1, 0, len(x) - 2)
    remainder = targets - cumulative_steps[interval]
    slope = (steps[interval + 1] - steps[interval]) / (x[interval + 1] - x[interval])
    ln_x = np.log(
        x[interval] + steps[interval] * remainder * scipy.special.exprel(slope * remainder)
    )
    continued = np.pad(ln_x, ghost_count + len(_SMOOTHING) // 2, "reflect", reflect_type="odd")
    return np.exp(np.convolve(continued, _SMOOTHING, "valid"))
