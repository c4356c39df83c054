"""Distances and linear growth, solved on Chebyshev nodes: constant matrices and no stepping."""

import math
from functools import cache
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from limberjax.background.expansion import (
    SPEED_OF_LIGHT,
    compute_densities,
    compute_hubble_distance,
)
from limberjax.background.parameters import Parameters
from limberjax.background.tabulated import HubbleResidual, TabulatedExpansion
from limberjax.numerics import chebyshev
from limberjax.numerics.arrays import Values, get_array_module, is_concrete, is_fixed_at
from limberjax.numerics.linear_systems import solve_linear_system
from limberjax.validity import Limit

Z_MAX = 1500.0
"""The highest redshift of distances, growth and spectra."""

_NODE_COUNT = 32
# The nodes are placed in u = a^(1/4), which keeps both the end of radiation domination and the
# start of dark energy's well resolved.
_ROOT = 4
_HALF_RANGE = (1 - (1 + Z_MAX) ** (-1 / _ROOT)) / 2
_CURVATURE_TERM_COUNT = 14
# The error of D(z) is at most about twice that of distances, so both stay below 1e-4.
_DISTANCE_TOLERANCE = 4e-5


class Background(eqx.Module):
    """The expansion and General Relativity's linear growth. Methods take redshifts of any shape."""

    params: Parameters
    _distance_per_u: jax.Array
    _growth_over_a: jax.Array
    _growth_rate: jax.Array
    _hubble_residual: HubbleResidual | None

    @classmethod
    def solve(
        cls, params: Parameters, accuracy: float = 1.0, table: TabulatedExpansion | None = None
    ) -> Self:
        """Integrate the distance, and solve D'' + (2 + H'/H) D' = 3/2 Omega_m(a) D in ln a.

        As in CCL, H includes radiation and the source term includes massive neutrinos.
        """
        grid = chebyshev.build_chebyshev_grid(math.ceil(_NODE_COUNT * accuracy))
        u = 1 + _HALF_RANGE * (grid.nodes - 1)
        a = u**_ROOT
        density = compute_densities(params, 1 / a - 1)
        total = jnp.asarray(density.total)
        distance = grid.mean_to_end @ (_ROOT / (u * a) * jax.lax.rsqrt(total))
        residual = None if table is None else table.departure(params)
        if residual is not None:
            hubble_distance = residual.compute_hubble_distance(
                1 / a - 1, compute_hubble_distance(params) * total**-0.5
            )
            total = (compute_hubble_distance(params) / hubble_distance) ** 2

        # The equation for g = D / a, which varies slowly. Its first and last rows are replaced by
        # the initial conditions.
        ln_a_derivative = (u / (_ROOT * _HALF_RANGE))[:, None] * grid.derivative
        ln_hubble_derivative = ln_a_derivative @ jnp.log(total * a**3) / 2 - 1.5
        source = 3 + ln_hubble_derivative - 1.5 * density.matter / total
        identity = np.eye(len(u))
        equation = (
            ln_a_derivative @ ln_a_derivative
            + (4 + ln_hubble_derivative)[:, None] * ln_a_derivative
            + source[:, None] * identity
        )
        interior = (np.abs(grid.nodes) < 1)[:, None]
        conditions = np.outer(identity[0], identity[0]) + np.outer(identity[-1], ln_a_derivative[0])
        # The growing mode among matter and radiation is D = a + 2/3 a_eq (Meszaros 1974).
        early = 2 / 3 * (total[0] * a[0] ** 3 / params.Omega_m - 1)
        initial = identity[0] * (1 + early) - identity[-1] * early
        g = solve_linear_system(jnp.where(interior, equation, conditions), initial)
        return cls(
            params,
            compute_hubble_distance(params) * distance,
            g,
            1 + ln_a_derivative @ g / g,
            residual,
        )

    def hubble(self, z: Values) -> jax.Array:
        """H(z) in km/s/Mpc."""
        hubble = 100 * self.params.h * jnp.sqrt(compute_densities(self.params, z).total)
        if self._hubble_residual is None:
            return hubble
        return SPEED_OF_LIGHT / self._hubble_residual.compute_hubble_distance(
            z, SPEED_OF_LIGHT / hubble
        )

    def comoving_distance(self, z: Values) -> jax.Array:
        """The radial comoving distance in Mpc."""
        distance = self._compute_friedmann_distance(z)
        if (residual := self._hubble_residual) is None:
            return distance
        return residual.compute_comoving_distance(
            z, distance, self._compute_friedmann_distance(residual.excess.end)
        )

    def compute_transverse_distance(self, chi: jax.Array) -> jax.Array:
        """Compute the transverse comoving distance S_K(chi) from the radial one, both in Mpc."""
        return chi * self._sum_curvature_series(chi, first_factorial=1)

    def compute_transverse_derivative(self, chi: jax.Array) -> jax.Array:
        """Compute dS_K / dchi: cos, 1 or cosh."""
        return self._sum_curvature_series(chi, first_factorial=0)

    def growth_factor(self, z: Values) -> jax.Array:
        """D(z), with D(0) = 1."""
        return self.compute_unnormalised_growth(z) / self._growth_over_a[-1]

    def compute_unnormalised_growth(self, z: Values) -> jax.Array:
        """Compute D(z), scaled to equal the scale factor while matter dominates."""
        return _interpolate_table(self._growth_over_a, z) / (1 + z)

    def growth_rate(self, z: Values) -> jax.Array:
        """f = dln D / dln a."""
        return _interpolate_table(self._growth_rate, z)

    def compute_redshift(self, chi: Values) -> jax.Array:
        """Compute the redshift at a radial comoving distance in Mpc, by Newton's method."""
        one_minus_u = _HALF_RANGE * (
            1 - chebyshev.build_chebyshev_grid(len(self._growth_rate)).nodes
        )
        table = self.comoving_distance((1 - one_minus_u[::-1]) ** -_ROOT - 1)
        start = jnp.interp(chi, table, one_minus_u[::-1])
        z = jax.lax.stop_gradient((1 - start) ** -_ROOT - 1)
        for _ in range(3):
            z = z - (self.comoving_distance(z) - chi) * self.hubble(z) / SPEED_OF_LIGHT
        return z

    def _compute_friedmann_distance(self, z: Values) -> jax.Array:
        return _interpolate_table(self._distance_per_u, z) * _compute_one_minus_u(z)

    def _sum_curvature_series(self, chi: jax.Array, first_factorial: int) -> jax.Array:
        # One series for open, flat and closed space is smooth through Omega_k = 0.
        total = jnp.ones_like(chi)
        if is_fixed_at(self.params.Omega_k, 0):
            return total
        square = self.params.Omega_k * (chi / compute_hubble_distance(self.params)) ** 2
        for order in range(2 * _CURVATURE_TERM_COUNT + first_factorial, 1, -2):
            total = 1 + total * square / (order * (order - 1))
        return total


def build_curvature_limits(params: Parameters, accuracy: float) -> list[Limit]:
    """Build the limit that excludes closed universes which `Background.solve` cannot resolve.

    Curvature can cancel the other terms of H^2. The distance integrand then has a narrow peak,
    or a pole, and its Chebyshev series converges slowly. Flat and open universes have neither.
    """
    if is_concrete(params.Omega_k) and params.Omega_k >= 0:
        return []
    xp = get_array_module(params)
    nodes, to_distance, to_error = _build_error_matrices(math.ceil(_NODE_COUNT * max(accuracy, 1)))
    u = 1 + _HALF_RANGE * (nodes - 1)
    total = compute_densities(params, u**-_ROOT - 1).total
    # The floor turns H^2 <= 0 into a large error.
    integrand = u ** -(_ROOT + 1) / xp.sqrt(xp.maximum(total, 1e-8))
    error = xp.abs(to_error @ integrand / (to_distance @ integrand)).max()
    names = ("Omega_k", "Omega_m", "w0", "wa")
    values = [f"{name} = {getattr(params, name):g}" for name in names] if xp is np else names
    hint = (
        f"With {', '.join(values)}, H^2 falls close to zero or below it at some redshift. Raise "
        "Omega_k or Omega_m; a higher accuracy also helps if H^2 stays positive."
    )
    name = "The estimated relative error of distances"
    return [Limit(name, (params.Omega_k < 0) * error, 0.0, _DISTANCE_TOLERANCE, hint, "high")]


@cache
def _build_error_matrices(node_count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Build the Chebyshev grid that has one more node between each pair of `node_count` nodes.

    Returns:
        Its nodes; the matrix from an integrand on them to its mean up to today; and the matrix to
        the change in that mean when only the `node_count` nodes are used.
    """
    coarse, fine = map(chebyshev.build_chebyshev_grid, (node_count, 2 * node_count - 1))
    to_fine = (
        np.polynomial.chebyshev.chebvander(fine.nodes, node_count - 1) @ coarse.to_coefficients
    )
    to_error = -fine.mean_to_end
    to_error[:, ::2] += to_fine @ coarse.mean_to_end
    return fine.nodes, fine.mean_to_end, to_error


def _compute_one_minus_u(z: Values) -> Values:
    xp = get_array_module(z)
    return -xp.expm1(-xp.log1p(z) / _ROOT)


def _interpolate_table(table: jax.Array, z: Values) -> jax.Array:
    return chebyshev.interpolate_nodes(table, 1 - _compute_one_minus_u(z) / _HALF_RANGE)
