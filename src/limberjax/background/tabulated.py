"""An expansion history from a table of H(z)."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from limberjax.background.expansion import (
    SPEED_OF_LIGHT,
    compute_densities,
    compute_hubble_distance,
)
from limberjax.background.parameters import Parameters
from limberjax.numerics.arrays import Scalar, Values
from limberjax.numerics.piecewise import PiecewiseCubic, validate_knots, validate_samples
from limberjax.validity import Limit, check_limits


class HubbleResidual(NamedTuple):
    """The difference between a table of H(z) and the parameters' Friedmann equation."""

    excess: PiecewiseCubic
    """The table's c / H minus the Friedmann equation's, in Mpc."""
    last_ratio: jax.Array
    """`excess` over the Friedmann c / H at the last redshift, beyond which it is constant."""

    def compute_hubble_distance(self, z: Values, friedmann: Values) -> jax.Array:
        """Compute c / H in Mpc from the Friedmann equation's value."""
        beyond = z > self.excess.end
        return jnp.where(beyond, self.last_ratio * friedmann, self.excess(z)) + friedmann

    def compute_comoving_distance(
        self, z: Values, friedmann: jax.Array, at_end: Scalar
    ) -> jax.Array:
        """Compute the distance in Mpc from the Friedmann distances to `z` and the table's end."""
        beyond = self.last_ratio * jnp.maximum(friedmann - at_end, 0)
        return friedmann + self.excess.compute_integrals(z)[0] + beyond


class TabulatedExpansion(eqx.Module):
    """Your own H(z), from which distances and the growth factor follow.

    Results can be differentiated with respect to the table. Beyond its last redshift, H keeps its
    ratio to that of the cosmological parameters. Those still set the matter density, the curvature
    and the fitted coefficients of the spectrum models, so give the nearest that you have.

    Args:
        z: Ascending, concrete redshifts, from 0.
        hubble: H in km/s/Mpc.
    """

    z: tuple[float, ...] = eqx.field(static=True, repr=False)
    hubble: Values

    def __init__(self, z: ArrayLike, hubble: ArrayLike) -> None:
        z = validate_knots("z", z)
        self.z, self.hubble = tuple(z.tolist()), validate_samples("H(z)", hubble, len(z))
        limits = [
            Limit("The first z", z[0], 0.0, 0.0, "Distances are measured from there."),
            Limit("H", self.hubble, 10.0, hint="Give H itself in km/s/Mpc, not H / H0."),
        ]
        check_limits(limits, "TabulatedExpansion")

    def departure(self, params: Parameters) -> HubbleResidual:
        """Compute the residual from the Friedmann equation, which interpolates better than H."""
        z = np.array(self.z)
        friedmann = compute_hubble_distance(params) * compute_densities(params, z).total ** -0.5
        excess = SPEED_OF_LIGHT / jnp.asarray(self.hubble) - friedmann
        # A parabola's weights make the curve linear in the table and smooth in the parameters.
        curve = PiecewiseCubic.from_akima(z, excess, reference=z**2)
        return HubbleResidual(curve, excess[-1] / friedmann[-1])
