"""Local polynomials that invert the halo model's tables and round its corners."""

import jax
import jax.numpy as jnp

from limberjax.numerics.arrays import Values
from limberjax.numerics.interpolation import Quintic, gather_stencil


def find_row_indices(table: jax.Array, value: Values) -> jax.Array:
    """Find the fractional indices, in [2, n - 3], of [z, m] values in ascending [z, n] rows."""
    value = jnp.clip(value, table[:, 2:3], table[:, -3:-2])
    # On rows this short, counting is faster than bisection.
    interval = 2 + jnp.sum(table[:, 3:-3, None] < value[:, None], axis=1, dtype=jnp.int32)
    return interval + Quintic.from_samples(jax.vmap(gather_stencil)(table, interval)).solve(value)


def evaluate_smooth_ramp(x: Values, width: Values | float) -> jax.Array:
    """Evaluate max(x, 0), rounded within `width` of its corner.

    The rounding kernel, (1 - u^2)^2 (1 - 3 u^2), has no second moment, so an integral across the
    corner keeps its value.
    """
    u = jnp.clip(x / width, -1, 1)
    square = u**2
    even = 35 / 512 + square * (420 + square * (-350 + square * (196 - 45 * square))) / 512
    return jnp.where(x > width, x, width * (even + u / 2))
