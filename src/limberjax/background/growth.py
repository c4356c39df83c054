"""Growth histories that can replace General Relativity's."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp

from limberjax.background.solution import Background
from limberjax.numerics.arrays import Values
from limberjax.validity import Limit

GrowthHistory: TypeAlias = Callable[[Values], jax.Array]


class GrowthModel(eqx.Module):
    """A growth factor D(z) in place of the solution of the growth equation.

    It multiplies the linear spectrum by (D / D_GR)^2 before any non-linear model reads it, and it
    enters intrinsic alignment, redshift-space distortions and f sigma8.
    """

    depends_on_background: ClassVar[bool] = True
    """Whether `history` reads its argument."""

    @abstractmethod
    def history(self, background: Background) -> GrowthHistory:
        """D as a positive, differentiable, elementwise function of redshift."""

    def limits(self) -> list[Limit]:
        """The ranges of the model's own parameters."""
        return []


class GrowthFunction(GrowthModel):
    """Your own D(z): `function(z, background, *arguments)`, written with `jax.numpy`.

    Pass whatever varies as `arguments`, so that changing it does not recompile.
    """

    function: Callable[..., jax.Array] = eqx.field(static=True)
    arguments: tuple[Any, ...]

    def __init__(self, function: Callable[..., jax.Array], *arguments: Any) -> None:
        self.function = function
        self.arguments = arguments

    def history(self, background: Background) -> GrowthHistory:
        return lambda z: self.function(z, background, *self.arguments)


def compute_logarithmic_rate(history: GrowthHistory, z: Values) -> jax.Array:
    """Compute f = dln D / dln a by automatic differentiation."""
    z = jnp.asarray(z)
    growth, derivative = jax.jvp(history, (z,), (jnp.ones_like(z),))
    return -(1 + z) * derivative / growth
