"""Small dense linear systems, which a CPU solves one matrix at a time under `vmap`.

In jaxlib 0.10 a batch of LAPACK calls blocks a thread of the pool until the others have done its
work, so as many batches at once as there are cores deadlock.
"""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import jax
import numpy as np
import scipy
from jax.custom_batching import sequential_vmap
from jax.scipy.linalg import lu_factor, lu_solve

from limberjax.numerics.arrays import Values, is_concrete


def solve_linear_system(matrix: jax.Array, vector: Values) -> jax.Array:
    """Solve `matrix` x = `vector`, as `jnp.linalg.solve` does."""
    # The lambdas hide default arguments, which sequential_vmap would trace.
    factors = _call_sequentially_on_cpu(lambda a: lu_factor(a), jax.lax.stop_gradient(matrix))

    def substitute(transposed: int, _: object, values: jax.Array) -> jax.Array:
        return _call_sequentially_on_cpu(lambda lu, b: lu_solve(lu, b, transposed), factors, values)

    solvers = partial(substitute, 0), partial(substitute, 1)
    return jax.lax.custom_linear_solve(lambda x: matrix @ x, vector, *solvers)


def compute_inverse_cholesky(matrix: Values) -> Values:
    """Compute the upper triangular W for which W^T `matrix` W is the identity."""
    return (
        _invert_cholesky_factor(scipy, matrix)
        if is_concrete(matrix)
        else _invert_traced_cholesky_factor(matrix)
    )


def _invert_cholesky_factor(library: ModuleType, matrix: Values) -> Any:
    return library.linalg.solve_triangular(library.linalg.cholesky(matrix), np.eye(len(matrix)))


@jax.custom_jvp
def _invert_traced_cholesky_factor(matrix: Values) -> jax.Array:
    return _call_sequentially_on_cpu(lambda a: _invert_cholesky_factor(jax.scipy, a), matrix)


@_invert_traced_cholesky_factor.defjvp
def _invert_traced_cholesky_factor_jvp(
    primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    # Differentiate W^T M W = 1, and use that W^-1 dW is upper triangular.
    inverse = _invert_traced_cholesky_factor(*primals)
    upper_half = np.triu(np.ones(inverse.shape)) - np.eye(len(inverse)) / 2
    return inverse, -inverse @ (upper_half * (inverse.T @ tangents[0] @ inverse))


def _call_sequentially_on_cpu(function: Callable[..., Any], *arguments: Any) -> Any:
    return jax.lax.platform_dependent(*arguments, cpu=sequential_vmap(function), default=function)
