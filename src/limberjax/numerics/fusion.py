"""Hints to the XLA compiler that change no value."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.experimental.xla_metadata import set_xla_metadata

from limberjax.numerics.arrays import Values, is_concrete

_identity = jax.jit(jax.lax.optimization_barrier)


def materialize_array(values: Any) -> jax.Array:
    """Force XLA to write `values` to memory, and their cotangent in a reverse pass.

    Otherwise XLA recomputes a cheap chain inside every loop that reads it: once per stencil
    point or per gather. And one gather or logarithm in a fused loop stops all of it vectorising.
    A plain optimisation barrier is removed before fusion; a call that is not inlined stays.
    """
    with set_xla_metadata(inlineable="false"):
        return _identity(values)


def broadcast_by_matmul(like: Values, *values: Any) -> list[Any]:
    """Broadcast `values` of one shape to that of `like`, if it only adds leading axes.

    The reverse pass of plain broadcasting is a sum, for which XLA takes several slow steps. That of
    this is a product with a vector of ones.
    """
    traced = [value for value in values if not is_concrete(value)]
    shape = np.shape(like)
    if not traced or shape[(leading := len(shape) - traced[0].ndim) :] != traced[0].shape:
        return list(values)
    ones = np.ones(shape[:leading])
    if traced[0].ndim:
        repeated = iter([jnp.tensordot(ones, value, 0) for value in traced])
    else:  # XLA would turn the product of two vectors back into a sum.
        repeated = iter(jnp.unstack(jnp.tensordot(jnp.stack(traced), ones, 0)))
    return [value if is_concrete(value) else next(repeated) for value in values]


def call_with_forward_derivatives(function: Callable[..., jax.Array], *scalars: Any) -> jax.Array:
    """Call `function(*scalars)`, with one forward-mode derivative for each scalar that varies.

    A reverse pass would make one reduction for each intermediate scalar, of which a fitting formula
    has dozens. `function` must close over nothing traced.
    """

    def compute_jvp(
        primals: tuple[Any, ...], tangents: tuple[Any, ...]
    ) -> tuple[jax.Array, jax.Array]:
        value = function(*primals)
        output_tangent = jnp.zeros_like(value)
        for index, tangent in enumerate(tangents):
            if not isinstance(tangent, SymbolicZero):
                derivative = jax.jvp(
                    lambda x, index=index: function(*primals[:index], x, *primals[index + 1 :]),
                    (primals[index],),
                    (jnp.ones_like(primals[index]),),
                )[1]
                output_tangent += materialize_array(derivative) * tangent
        return value, output_tangent

    wrapped = jax.custom_jvp(function)
    wrapped.defjvp(compute_jvp, symbolic_zeros=True)
    return wrapped(*scalars)
