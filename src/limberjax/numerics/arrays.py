"""Concrete and traced values, and the conversion of user input to arrays.

Work on concrete values runs in NumPy: it compiles nothing, and under `jit` it becomes a constant.
"""

import reprlib
from types import ModuleType
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from limberjax.errors import InputError

Values: TypeAlias = jax.Array | np.ndarray
Scalar: TypeAlias = float | jax.Array
ArrayT = TypeVar("ArrayT", jax.Array, np.ndarray)


def is_concrete(*trees: Any) -> bool:
    """Test whether no leaf of `trees` is a JAX tracer."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def is_fixed_at(value: Scalar, number: float) -> bool:
    """Test whether `value` is concrete and equals `number`, so that zero terms can be omitted."""
    return is_concrete(value) and bool(np.all(value == number))


def get_array_module(*trees: Any) -> ModuleType:
    """Get NumPy if every value is concrete, and `jax.numpy` otherwise."""
    return np if is_concrete(*trees) else jnp


def describe_value(value: Any) -> str:
    """Describe user input for an error message, in a bounded length and without array contents."""
    if getattr(value, "ndim", 0):
        return f"an array of shape {value.shape} and dtype {getattr(value, 'dtype', 'object')}"
    if isinstance(value, tuple | list) and not all(map(np.isscalar, value)):
        return f"a {type(value).__name__} of {len(value)} items"
    return reprlib.repr(value)


def to_float_array(name: str, values: Any) -> Values:
    """Convert user input to a float64 array. Concrete values must be finite."""
    if not is_concrete(values):
        return jnp.asarray(values, dtype=float)
    try:
        array = np.asarray(values, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be numeric, not {describe_value(values)}.") from None
    if not np.isfinite(array).all():
        raise InputError(f"{name} must be finite, but it holds NaN or infinity.")
    return array


def to_float_scalar(name: str, value: Any) -> Scalar:
    """Convert user input to a float64, so that 1, 1.0 and NumPy's 1.0 share a compiled program."""
    array = to_float_array(name, value)
    if array.ndim:
        raise InputError(f"{name} must be one number; use jax.vmap for a batch of values.")
    return float(array) if isinstance(array, np.ndarray) else array


def mask_with_nan(valid: Any, values: Values) -> jax.Array:
    """Set `values` to NaN where not `valid`. Multiplying makes the derivatives NaN too."""
    return jnp.where(valid, 1.0, jnp.nan) * values


def require_double_precision() -> None:
    """Raise if JAX is in float32, where spectra and chi2 lose their documented accuracy."""
    if not jax.config.read("jax_enable_x64"):
        raise RuntimeError(
            "limberjax needs double precision, which was switched off after import. "
            'Call jax.config.update("jax_enable_x64", True).'
        )
