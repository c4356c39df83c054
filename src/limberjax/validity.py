"""The range in which a model is valid, and how values are checked against it."""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from limberjax.errors import InputError
from limberjax.numerics.arrays import is_concrete, mask_with_nan

# Relative. It keeps a value on a bound in range, however the compiler rounds its expression.
_BOUND_TOLERANCE = 1e-12


class Limit(NamedTuple):
    """The closed range in which a parameter, a combination of them, or an argument must lie.

    Attributes:
        name: The quantity, for messages.
        value: Its value, which may be an array.
        low: The lower bound.
        high: The upper bound.
        hint: Advice that is appended to the error message.
        physical_bound: The bound, if any, beyond which no physical model exists. Such a bound may
            truncate a posterior; any other bound marks the end of the model's accuracy.
        tolerance: The absolute distance by which `value` may exceed a bound.
    """

    name: str
    value: Any
    low: float = -np.inf
    high: float = np.inf
    hint: str = ""
    physical_bound: Literal["low", "high"] | None = None
    tolerance: float = 0.0

    @property
    def accepted_range(self) -> tuple[float, float]:
        """The bounds, widened by the tolerances."""
        return (
            self.low * (1 - _BOUND_TOLERANCE * np.sign(self.low)) - self.tolerance,
            self.high * (1 + _BOUND_TOLERANCE * np.sign(self.high)) + self.tolerance,
        )


LIMIT_OBSERVER = ContextVar[Callable[[str, list[Limit]], None] | None]("observer", default=None)
"""If set, it receives the owner and the traced limits of each model that is evaluated."""


def check_limits(limits: Iterable[Limit], owner: str) -> None:
    """Raise if a concrete value is outside its range. `is_within_limits` tests traced ones."""
    for limit in limits:
        if not is_concrete(limit.value):
            continue
        values = np.asarray(limit.value)
        if (outside := ~_is_between(values, *limit.accepted_range)).any():
            raise InputError(
                f"{limit.name} = {values[outside].flat[0]:g} is outside the range "
                f"[{limit.low:g}, {limit.high:g}] of {owner}. {limit.hint}".strip()
            )


def is_within_limits(limits: Iterable[Limit]) -> jax.Array:
    """Test whether every value is in its range. Values that are arrays broadcast."""
    inside: Any = True
    for limit in limits:
        inside = inside & _is_between(limit.value, *limit.accepted_range)
    return jnp.asarray(inside)


def apply_limits(limits: Iterable[Limit], owner: str, values: jax.Array) -> jax.Array:
    """Return `values`, or NaN if a traced limit is violated. A concrete violation raises.

    A model applies its own limits to its result, so that they hold when another model calls it.
    """
    traced = register_limits(limits, owner)
    return mask_with_nan(is_within_limits(traced), values) if traced else values


def register_limits(limits: Iterable[Limit], owner: str) -> list[Limit]:
    """Check the concrete limits. Pass the traced ones to `LIMIT_OBSERVER`, and return them."""
    limits = list(limits)
    check_limits(limits, owner)
    traced = [limit for limit in limits if not is_concrete(limit.value)]
    if (observe := LIMIT_OBSERVER.get()) is not None:
        observe(owner, traced)
    return traced


def _is_between(value: Any, low: float, high: float) -> Any:
    return (value >= low) & (value <= high)
