"""The value, gradient and Hessian of a scalar function, from one compiled program."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


class QuadraticExpansion(NamedTuple):
    """A scalar function to second order about a point."""

    value: float
    gradient: np.ndarray
    hessian: np.ndarray


class ScalarDerivatives:
    """Exact derivatives of `function(vector, *arguments)` with respect to `vector`.

    The Hessian is computed one row at a time, so memory does not grow with the parameter count.
    """

    def __init__(self, function: Callable[..., jax.Array]) -> None:
        self._function = function
        self._compiled = jax.jit(self._trace_derivatives)

    def compute_value_and_gradient(self, vector: np.ndarray) -> tuple[float, np.ndarray]:
        """Compute the value and the gradient, without the cost of the Hessian."""
        value, gradient, _ = self._compiled(vector, 0)
        return float(value), np.asarray(gradient)

    def compute_expansion(self, vector: np.ndarray, *arguments: Any) -> QuadraticExpansion:
        """Compute the value, the gradient and the symmetrised Hessian."""
        value, gradient, rows = map(np.asarray, self._compiled(vector, len(vector), *arguments))
        return QuadraticExpansion(float(value), gradient, (rows + rows.T) / 2)

    def _trace_derivatives(
        self, vector: jax.Array, row_count: jax.Array, *arguments: Any
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        def compute_gradient(point: jax.Array) -> tuple[jax.Array, jax.Array]:
            value, gradient = jax.value_and_grad(self._function)(point, *arguments)
            return gradient, value

        gradient, linear_map, value = jax.linearize(compute_gradient, vector, has_aux=True)
        return value, gradient, apply_to_unit_vectors(linear_map, vector, gradient, row_count)


def apply_to_unit_vectors(
    linear_map: Callable[[jax.Array], jax.Array],
    vector: jax.Array,
    output: jax.Array,
    row_count: jax.Array,
) -> jax.Array:
    """Apply `linear_map` to the first `row_count` unit vectors, one at a time.

    Returns:
        An array of shape [len(vector), len(output)], whose remaining rows are zero.
    """

    def set_row(index: jax.Array, rows: jax.Array) -> jax.Array:
        return rows.at[index].set(linear_map(jax.nn.one_hot(index, len(vector))))

    return jax.lax.fori_loop(0, row_count, set_row, jnp.zeros((len(vector), len(output))))
