"""Spectral calculus on [-1, 1]: constant matrices that act on values at Chebyshev nodes."""

from functools import cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial import chebyshev

from limberjax.numerics.arrays import Values
from limberjax.numerics.fusion import materialize_array

# Above this count, a table of the basis polynomials no longer fits in the CPU cache.
_MAX_TABULATED_POINTS = 4096


class ChebyshevGrid(NamedTuple):
    """Ascending Lobatto nodes, both ends included, and linear maps of the values on them."""

    nodes: np.ndarray
    to_coefficients: np.ndarray
    derivative: np.ndarray
    mean_to_end: np.ndarray
    """The mean of the function from each node to +1, which keeps its relative accuracy there."""


@cache
def build_chebyshev_grid(size: int) -> ChebyshevGrid:
    """Build the grid with `size` nodes."""
    nodes = chebyshev.chebpts2(size)
    to_coefficients = np.linalg.inv(chebyshev.chebvander(nodes, size - 1))
    derivative = chebyshev.chebval(nodes, chebyshev.chebder(to_coefficients)).T
    integral = chebyshev.chebval(nodes[:-1], chebyshev.chebint(to_coefficients, lbnd=1)).T
    mean_to_end = np.vstack([integral / (nodes[:-1, None] - 1), np.eye(size)[-1]])
    return ChebyshevGrid(nodes, to_coefficients, derivative, mean_to_end)


def interpolate_nodes(values: jax.Array, x: Values) -> jax.Array:
    """Interpolate `values` from the nodes to `x`. For NumPy `x` it is one matrix product."""
    size = len(values)
    to_coefficients = build_chebyshev_grid(size).to_coefficients
    if isinstance(x, jax.Array):
        series = _sum_by_basis if x.size <= _MAX_TABULATED_POINTS else _sum_by_recurrence
        return series(to_coefficients @ values, x)
    basis = chebyshev.chebvander(x, size - 1).reshape(*np.shape(x), size)
    return jnp.matmul(basis @ to_coefficients, values)


def _sum_by_basis(coefficients: jax.Array, x: jax.Array) -> jax.Array:
    return _evaluate_basis(len(coefficients), x) @ coefficients


@jax.custom_jvp
def _sum_by_recurrence(coefficients: jax.Array, x: jax.Array) -> jax.Array:
    """Sum by Clenshaw's recurrence. It stores no table, but its own reverse pass would be slow."""
    x = jnp.clip(x, -1, 1).reshape(x.shape + (1,) * (coefficients.ndim - 1))
    current = previous = jnp.zeros(())
    for coefficient in coefficients[:0:-1]:
        current, previous = coefficient + 2 * x * current - previous, current
    return coefficients[0] + x * current - previous


def _compute_x_tangent(
    dx: jax.Array, _: jax.Array, coefficients: jax.Array, x: jax.Array
) -> jax.Array:
    derivatives = _sum_by_recurrence(chebyshev.chebder(np.eye(len(coefficients))) @ coefficients, x)
    return (derivatives.T * dx.T).T


_sum_by_recurrence.defjvps(lambda tangent, _, __, x: _sum_by_basis(tangent, x), _compute_x_tangent)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _evaluate_basis(size: int, x: jax.Array) -> jax.Array:
    # T_(n + m) = 2 T_n T_m - T_(n - m) doubles the degree in each step, and needs no cosine.
    basis = jnp.stack([jnp.ones_like(x), jnp.clip(x, -1, 1)], axis=-1)
    while basis.shape[-1] < size:
        higher = 2 * basis[..., -1:] * basis[..., 1:] - basis[..., -2::-1]
        basis = materialize_array(jnp.concatenate([basis, higher], axis=-1))
    return basis[..., :size]


@_evaluate_basis.defjvp
def _evaluate_basis_jvp(
    size: int, primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    # One constant matrix, which also holds at the ends, where the clip would halve the derivative.
    basis = _evaluate_basis(size, primals[0])
    derivatives = basis[..., :-1] @ chebyshev.chebder(np.eye(size))
    return basis, derivatives * tangents[0][..., None]
