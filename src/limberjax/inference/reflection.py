"""Reflecting trajectories at a boundary, beyond which the density is zero.

At a point outside, the momentum is reflected in the level set of the margin, between the
integrator's two half kicks. That preserves volume and is reversible for any boundary, without
finding the crossing point. A trajectory that ends outside is rejected.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from blackjax.mcmc.integrators import IntegratorState

ScalarField = Callable[[jax.Array], jax.Array]


class Density(NamedTuple):
    """A kernel's target, as functions of the position."""

    log_density: ScalarField
    margin: ScalarField | None = None
    """The margin of the nearest boundary, which is negative outside; None without boundaries."""

    @classmethod
    def with_boundary(
        cls, log_density: ScalarField, margin: ScalarField, metric: jax.Array
    ) -> Self:
        """A target whose gradient outside is that of a normal of inverse covariance `metric`.

        Skipping the kick there would give an energy error that grows with the dimension.
        """

        def differentiate(position: jax.Array) -> tuple[jax.Array, jax.Array]:
            value, gradient = jax.value_and_grad(log_density)(position)
            is_defined = jnp.isfinite(value)
            return jnp.where(is_defined, value, -jnp.inf), jnp.where(
                is_defined, gradient, -metric @ position
            )

        masked = jax.custom_vjp(lambda position: log_density(position))
        masked.defvjp(differentiate, lambda gradient, scale: (scale * gradient,))
        return cls(masked, margin)

    def reflect_momentum(self, state: IntegratorState) -> IntegratorState:
        """Reflect the momentum if the integrator's `state` is outside a boundary."""
        if (margin := self.margin) is None:
            return state

        def reflect() -> Any:
            normal = jax.grad(margin)(state.position)
            normal = jnp.nan_to_num(normal / jnp.linalg.norm(normal))
            return state.momentum - 2 * (state.momentum @ normal) * normal

        is_inside = jnp.isfinite(state.logdensity)
        return state._replace(momentum=jax.lax.cond(is_inside, lambda: state.momentum, reflect))
