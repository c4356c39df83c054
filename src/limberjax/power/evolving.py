"""Spectra whose shape changes with redshift, as Boltzmann solvers and their emulators give.

They are held as a table of ln(P / D^2) at a few redshifts, on the shared wavenumber grid. The
table is a reference spectrum, which has the right tails, plus the solver's ratio to it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from limberjax.background.expansion import compute_hubble_distance, compute_Omega_nu
from limberjax.background.parameters import Parameters
from limberjax.background.solution import Z_MAX
from limberjax.numerics.arrays import Scalar, Values, get_array_module
from limberjax.numerics.fusion import materialize_array
from limberjax.numerics.interpolation import STENCIL
from limberjax.power.fitting import EisensteinHu
from limberjax.power.linear import LinearSpectrum, compute_ln_primordial_power
from limberjax.power.wavenumbers import WavenumberGrid

# The spline's nodes are even in ln a + 10 a: in ln a at first, and in a once dark energy matters.
_LATE_STRETCH = 10.0
_FIRST_COORDINATE = _LATE_STRETCH / (1 + Z_MAX) - np.log1p(Z_MAX)


def invert_time_coordinate(coordinate: np.ndarray, stretch: float) -> np.ndarray:
    """Compute the redshifts, clipped at 0, at which ln a + `stretch` a equals `coordinate`."""
    a = scipy.special.lambertw(stretch * np.exp(coordinate)).real / stretch
    return np.maximum(1 / a - 1, 0)


@dataclass(frozen=True)
class RedshiftSpline:
    """`count` redshifts from `Z_MAX` down to 0, and the cubic spline through values at them."""

    count: int

    @cached_property
    def z(self) -> np.ndarray:
        """The redshifts, earliest first."""
        stretched = np.linspace(_FIRST_COORDINATE, _LATE_STRETCH, self.count)
        return invert_time_coordinate(stretched, _LATE_STRETCH)

    def compute_weights(self, z: Values) -> Values:
        """Compute the weight of each node in the spline at `z`, on a new last axis."""
        xp = get_array_module(z)
        stretched = _LATE_STRETCH / (1 + z) - xp.log1p(z)
        position = (
            (stretched - _FIRST_COORDINATE) / (_LATE_STRETCH - _FIRST_COORDINATE) * (self.count - 1)
        )
        return self._evaluate_b_splines(xp.asarray(position)) @ self._coefficient_matrix

    def _evaluate_b_splines(self, position: Values) -> Values:
        xp = get_array_module(position)
        distance = xp.abs(position[..., None] - np.arange(-1, self.count + 1))
        return (xp.maximum(2 - distance, 0) ** 3 - 4 * xp.maximum(1 - distance, 0) ** 3) / 6

    @cached_property
    def _coefficient_matrix(self) -> np.ndarray:
        not_a_knot = np.diff(np.eye(self.count + 2), n=4, axis=0)[[0, -1]]
        conditions = np.vstack([self._evaluate_b_splines(np.arange(self.count)), not_a_knot])
        return np.linalg.inv(conditions)[:, : self.count]


@dataclass(frozen=True)
class EvolvingSpectrum(LinearSpectrum):
    """P(k, z) from [z, k] tables of ln(P / growth^2), for total matter and for cold matter."""

    grid: WavenumberGrid
    spline_redshifts: RedshiftSpline
    table: jax.Array
    cold_table: jax.Array
    growth: Callable[[Values], jax.Array]

    def ln_power(self, ln_k: Values, z: Values) -> jax.Array:
        weights = self.spline_redshifts.compute_weights(z)
        # Interpolate first along whichever axis makes the smaller intermediate array.
        if (
            np.size(z) * len(self.grid.ln_k)
            <= np.size(ln_k) * self.spline_redshifts.count * STENCIL
        ):
            shape = self.grid.interpolate_rows(weights @ self.table, ln_k)
        else:
            at_nodes = jax.vmap(self.grid.interpolate, (0, None), -1)(self.table, ln_k)
            shape = jnp.einsum("...e,...e->...", at_nodes, weights)
        return shape + 2 * jnp.log(self.growth(z))

    def integrate(self, windows: Values, z: Values) -> jax.Array:
        at_nodes = jnp.exp(self.table) @ windows
        return self.growth(z)[..., None] ** 2 * (
            self.spline_redshifts.compute_weights(z) @ at_nodes
        )

    def rescaled(self, factor: Callable[[Values], jax.Array]) -> LinearSpectrum:
        return replace(
            self, growth=lambda z: materialize_array(self.growth(z) * jnp.sqrt(factor(z)))
        )

    def cold(self) -> LinearSpectrum:
        return replace(self, table=self.cold_table)


def compute_ln_reference_power(params: Parameters, ln_k: Values) -> jax.Array:
    """Compute the no-wiggle ln(P / Mpc^3) of CDM and baryons, with no curvature or growth."""
    cold = replace(params, Omega_m=params.Omega_m - compute_Omega_nu(params))
    transfer = EisensteinHu(wiggles=False).transfer(cold, get_array_module(ln_k).exp(ln_k))
    return compute_ln_primordial_power(cold, ln_k) + 2 * jnp.log(transfer)


def compute_spatial_curvature(params: Parameters) -> Scalar:
    """Compute K in 1/Mpc^2; positive is closed."""
    return -params.Omega_k / compute_hubble_distance(params) ** 2


def clip_k_squared(curvature: Scalar, k: Values) -> Values:
    """Compute k^2, clipped from below at that of the longest mode of the curved space."""
    xp = get_array_module(curvature, k)
    return xp.maximum(k**2, xp.where(curvature > 0, 8.0, -1.2) * curvature)


def compute_ln_curvature_factor(params: Parameters, ln_k: Values) -> Values:
    """Compute ln (1 - 3 K / k^2)^2, which the Poisson equation of a curved space puts into P."""
    curvature = compute_spatial_curvature(params)
    xp = get_array_module(curvature, ln_k)
    k_squared = clip_k_squared(curvature, xp.exp(ln_k))
    return 2 * xp.log1p(-3 * curvature / k_squared)


def build_extension_matrix(ln_nodes: np.ndarray, ln_k: np.ndarray) -> np.ndarray:
    """Build the [nodes, k] matrix that interpolates a ratio, and levels it off beyond the nodes."""
    spline = scipy.interpolate.make_interp_spline(ln_nodes, np.eye(len(ln_nodes)), k=5)
    inside = np.clip(ln_k, ln_nodes[0], ln_nodes[-1])
    # The slope at either end decays over about one e-fold, so the join has no kink.
    return (spline(inside) + np.tanh(ln_k - inside)[:, None] * spline(inside, nu=1)).T
