"""Spherical collapse and halo formation times: HMcode's inputs from the expansion history."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from limberjax.background.expansion import compute_densities, compute_Omega_nu
from limberjax.background.parameters import Parameters
from limberjax.background.solution import Z_MAX, Background
from limberjax.numerics import chebyshev
from limberjax.numerics.arrays import Values
from limberjax.numerics.linear_systems import solve_linear_system

# Chebyshev nodes in the square root of the scale factor.
_NODE_COUNT = 14
_HALF_RANGE = (1 - (1 + Z_MAX) ** -0.5) / 2
_DOLAG_REDSHIFT = 10.0
# It keeps `_compute_growth_coordinate` defined where smoothing puts g slightly above g_today.
_MIN_GROWTH_RATE = 0.05
_CAMB_FIRST_SCALE_FACTOR = 1e-4

# Mead (2017, arXiv:1606.05345, Appendix A). Each row multiplies 1, 1 - g/a, (1 - g/a)^2 and
# 1 - G/a. They are the terms in log10 Omega_m(z) to the powers 1 and 0 of delta_c, then to the
# powers 1 and 2 of Delta_v.
_COLLAPSE_FIT = np.array(
    [
        [-0.0069, -0.0208, 0.0312, 0.0021],
        [0.0001, -0.0647, -0.0417, 0.0646],
        [-0.79, -10.17, 2.51, 6.51],
        [-1.89, 0.38, 18.8, -15.87],
    ]
)


class Collapse(NamedTuple):
    """Logarithms of the collapse quantities at some redshifts."""

    ln_growth: jax.Array
    """g, which equals the scale factor while matter dominates."""
    ln_threshold: jax.Array
    """delta_c, the linear overdensity of a region as it collapses."""
    ln_overdensity: jax.Array
    """Delta_v, a halo's density over the mean."""
    ln_dolag: jax.Array
    """The effect of dark energy on concentrations (Dolag et al. 2004)."""


@dataclass(frozen=True)
class CollapseHistory:
    """Collapse in a universe without radiation, whose neutrinos cluster like cold matter."""

    params: Parameters
    table: jax.Array
    """ln(g / a), G / a with G the integral of g over ln a, and `ln_dolag`, as [node, 3]."""
    inverse_growth: jax.Array
    """ln(g / a) as a polynomial in `_compute_growth_coordinate`."""
    growth_rate_today: jax.Array

    @classmethod
    def solve(cls, params: Parameters) -> Self:
        """Solve the collapse history of one cosmology."""
        radiation_free = _remove_radiation(params)
        grid = chebyshev.build_chebyshev_grid(_NODE_COUNT)
        root = 1 + _HALF_RANGE * (grid.nodes - 1)
        a = root**2
        to_today = (1 - root)[:, None] * grid.mean_to_end * (2 / root)  # integrates over ln a

        z = 1 / a - 1
        background = Background.solve(radiation_free)
        growth, rate_today = (
            background.compute_unnormalised_growth(z),
            background.growth_rate(np.zeros(())),
        )
        growth *= a[0] / growth[0] * _compute_early_growth_suppression(radiation_free, a[0])
        accumulated = growth[0] + (to_today[0] - to_today) @ growth

        # As in CAMB, the flat LCDM universe that Dolag's ratio refers to grows at Omega_m^0.55.
        flat = replace(radiation_free, w0=-1.0, wa=0.0, Omega_k=0.0)
        ln_growth = jnp.log(growth / a)
        ln_dolag = to_today @ (1 - _compute_matter_fraction(flat, z) ** 0.55) - ln_growth
        columns = [
            ln_growth,
            accumulated / a,
            ln_dolag - _interpolate_in_redshift(ln_dolag, np.array(_DOLAG_REDSHIFT)),
        ]
        coordinate = _compute_growth_coordinate(ln_growth + np.log(a) - ln_growth[-1], rate_today)
        inverse = solve_linear_system(jnp.vander(coordinate), ln_growth)
        return cls(params, jnp.stack(columns, axis=1), inverse, rate_today)

    def evaluate_at(self, z: Values) -> Collapse:
        """Evaluate the quantities at a 1-d array of redshifts."""
        ln_growth, accumulated, ln_dolag = _interpolate_in_redshift(self.table, z).T
        lag = 1 - jnp.exp(ln_growth)
        fit = _COLLAPSE_FIT @ jnp.stack([jnp.ones_like(lag), lag, lag**2, 1 - accumulated])
        # Not tabulated: phantom dark energy changes Omega_m(z) faster than the nodes resolve.
        log_matter = jnp.log10(_compute_matter_fraction(_remove_radiation(self.params), z))
        threshold = 0.15 * (12 * np.pi) ** (2 / 3) * (1 + fit[0] * log_matter + fit[1])
        overdensity = 18 * np.pi**2 * (1 + log_matter * (fit[2] + fit[3] * log_matter))
        f_nu = compute_Omega_nu(self.params) / self.params.Omega_m
        return Collapse(
            ln_growth - jnp.log1p(z),
            jnp.log(threshold * (1 - 0.041 * f_nu)),
            jnp.log(overdensity * (1 + 0.763 * f_nu)),
            jnp.where(z < _DOLAG_REDSHIFT, ln_dolag, 0.0),
        )

    def compute_ln_scale_factor(self, ln_growth: jax.Array) -> jax.Array:
        """Compute ln a at the time when ln g had this value."""
        coordinate = _compute_growth_coordinate(
            ln_growth - self.table[-1, 0], self.growth_rate_today
        )
        terms = jnp.stack([coordinate**n for n in reversed(range(_NODE_COUNT))])
        return ln_growth - jnp.tensordot(self.inverse_growth, terms, 1)


def _remove_radiation(params: Parameters) -> Parameters:
    return replace(params, T_cmb=0.0, m_nu=0.0)


def _compute_growth_coordinate(ln_normalised_growth: jax.Array, rate_today: jax.Array) -> jax.Array:
    """Map ln(g / g_today) to about 2 sqrt(a) - 1, so that the nodes stay near Chebyshev's.

    Where dark energy stalls growth, the late nodes crowd together in g, and a polynomial through
    them would oscillate. `stretch` models a growth rate that falls as a^-2 to `rate_today`.
    """
    rate = jnp.hypot(rate_today, _MIN_GROWTH_RATE)
    stretch = (1 - 2 * ln_normalised_growth / rate) / (1 - 2 * ln_normalised_growth)
    return 2 * jnp.exp(ln_normalised_growth / 2) * jax.lax.rsqrt(jnp.sqrt(stretch)) - 1


def _compute_early_growth_suppression(params: Parameters, a: float) -> jax.Array:
    """Compute g / a at an early time, as CAMB normalises it. It matters if w0 + wa is near zero.

    A smooth component with a fraction f of the density slows growth to a^(1 - 3 f / 5).
    """
    first = _CAMB_FIRST_SCALE_FACTOR
    smooth = 1 - _compute_matter_fraction(params, 1 / np.geomspace(first, a, 3) - 1)
    simpson = np.array([1, 4, 1]) / 6 * np.log(a / first)
    return jnp.exp(-0.6 * (smooth[0] * np.log(first) + simpson @ smooth))


def _compute_matter_fraction(params: Parameters, z: Values) -> jax.Array:
    density = compute_densities(params, z)
    return jnp.asarray(density.matter / density.total)


def _interpolate_in_redshift(table: jax.Array, z: Values) -> jax.Array:
    return chebyshev.interpolate_nodes(table, 1 + ((1 + z) ** -0.5 - 1) / _HALF_RANGE)
