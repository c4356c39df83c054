"""Halofit: the non-linear spectrum fitted to N-body simulations."""

from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from limberjax.background.expansion import compute_densities, compute_Omega_nu
from limberjax.background.parameters import Parameters
from limberjax.background.solution import Background
from limberjax.numerics.arrays import Values, is_fixed_at
from limberjax.numerics.fusion import broadcast_by_matmul, materialize_array
from limberjax.numerics.interpolation import Quintic, evaluate_smooth_step
from limberjax.power.linear import LinearSpectrum
from limberjax.power.nonlinear import NonlinearModel
from limberjax.power.wavenumbers import build_wavenumber_grid

# In Mpc. Where even the smallest is linear, the fit keeps its coefficients there, and the
# spectrum tends smoothly to the linear one as the amplitude falls.
_RADIUS_RANGE = (1e-6, 150.0)
_LN_RADIUS_STEP = 0.13
_LN_TWO_PI_SQUARED = np.log(2 * np.pi**2)
_LN_10 = np.log(10)


class Halofit(NonlinearModel):
    """Halofit as revised by Takahashi et al. (2012, arXiv:1208.2701, Eqs. A1-A14).

    This is CCL's variant. The dark-energy terms take w0 whatever wa is, the open and flat forms
    of f1-f3 (Smith et al. 2003, Eqs. C17-C18) are mixed by Omega_DE / (1 - Omega_m), and the
    neutrino terms are those of Bird et al. (2012, arXiv:1109.4416) as refitted for Takahashi's.
    """

    def ln_power(
        self, linear: LinearSpectrum, background: Background, ln_k: Values, z: Values
    ) -> jax.Array:
        params = background.params
        fit = _Coefficients(*broadcast_by_matmul(ln_k, *_compute_coefficients(linear, params, z)))
        ln_volume = 3 * ln_k - _LN_TWO_PI_SQUARED
        delta = enhanced = materialize_array(jnp.exp(linear.ln_power(ln_k, z) + ln_volume))
        ln_y = ln_k + fit.ln_radius
        y, beta = jnp.exp(ln_y), fit.beta

        # The one-halo term (Eq. A3), with mu = 0.
        core = jnp.exp(fit.ln_b + fit.f2 * ln_y) + jnp.exp((3 - fit.gamma) * (fit.ln_c_f3 + ln_y))
        halo = jnp.exp(fit.ln_a + (3 * fit.f1 + 2) * ln_y) / ((1 + core) * (y**2 + fit.nu))
        if not is_fixed_at(params.m_nu, 0):
            f_nu = compute_Omega_nu(params) / params.Omega_m
            k_squared = jnp.exp(2 * ln_k) / params.h**2
            enhanced = delta * (1 + f_nu * 47.48 * k_squared / (1 + 1.5 * k_squared))
            beta = beta + f_nu * (1.081 + 0.395 * fit.n**2)
            halo = halo * (1 + f_nu * (0.977 - 18.015 * (params.Omega_m - 0.3)))
        # The two-halo term (Eq. A2).
        boost = jnp.exp(beta * materialize_array(jnp.log(1 + enhanced)) - y / 4 - y**2 / 8)
        total = materialize_array(delta * boost / (1 + fit.alpha * enhanced) + halo)
        return materialize_array(jnp.log(total)) - ln_volume


class _Coefficients(NamedTuple):
    """The coefficients that depend on redshift alone, as named by Takahashi et al."""

    ln_radius: jax.Array
    n: jax.Array
    f1: jax.Array
    f2: jax.Array
    ln_a: jax.Array
    ln_b: jax.Array
    ln_c_f3: jax.Array
    gamma: jax.Array
    alpha: jax.Array
    beta: jax.Array
    nu: jax.Array


def _compute_coefficients(linear: LinearSpectrum, params: Parameters, z: Values) -> _Coefficients:
    """Compute the coefficients of Eqs. A6-A13 at redshifts `z`."""
    ln_radius, n, C = map(materialize_array, _compute_nonlinear_scale(linear, z))
    Omega_de, (f1, f2, f3) = _compute_density_factors(params, z)
    dark_energy_term = Omega_de * (1 + params.w0)
    a_of_n = 1.5222 + n * (2.8553 + n * (2.3706 + n * (0.9903 + n * 0.2250)))
    derived = {
        "f1": f1,
        "f2": f2,
        "ln_a": _LN_10 * (a_of_n - 0.6038 * C + 0.1749 * dark_energy_term),
        "ln_b": _LN_10
        * (-0.5642 + n * (0.5864 + n * 0.5716) - 1.5474 * C + 0.2279 * dark_energy_term),
        "ln_c_f3": _LN_10 * (0.3698 + n * (2.0404 + n * 0.8161) + 0.5869 * C) + jnp.log(f3),
        "gamma": 0.1971 - 0.0843 * n + 0.8460 * C,
        "alpha": jnp.abs(6.0835 + n * (1.3373 - n * 0.1959) - 5.5274 * C),
        "beta": 2.0379 + n * (-0.7354 + n * (0.3157 + n * (1.2490 + n * 0.3980))) - 0.1682 * C,
        "nu": jnp.exp(_LN_10 * (5.2105 + 3.6902 * n)),
    }
    return _Coefficients(ln_radius, n, **jax.tree.map(materialize_array, derived))


def _compute_nonlinear_scale(
    linear: LinearSpectrum, z: Values
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Compute ln R, n_eff and C where the Gaussian-smoothed variance is 1 (Eqs. A4-A5)."""
    ln_radii, windows = _build_gaussian_windows(linear.grid.accuracy)
    step = ln_radii[1] - ln_radii[0]
    nonlinear_radius_count = jnp.sum(
        linear.integrate(windows, z)[..., 2:-3] > 1, axis=-1, dtype=jnp.int32
    )
    interval = materialize_array(jnp.maximum(nonlinear_radius_count + 1, 2))
    variance = linear.integrate_columns(windows, z, interval[..., None] + np.arange(-2, 4))
    ln_variance = Quintic.from_samples(jnp.log(variance))
    t = materialize_array(jnp.where(nonlinear_radius_count > 0, ln_variance.solve(0.0), 0.0))
    slope = ln_variance.differentiate()
    return (
        ln_radii[0] + step * (interval + t),
        -3 - slope(t) / step,
        -slope.differentiate()(t) / step**2,
    )


@cache
def _build_gaussian_windows(accuracy: float) -> tuple[np.ndarray, np.ndarray]:
    """Build ln(R / Mpc), and the [k, R] matrix from P(k) to the variance at each radius."""
    grid = build_wavenumber_grid(accuracy)
    ln_radii = np.arange(
        np.log(_RADIUS_RANGE[0]), np.log(_RADIUS_RANGE[1]), _LN_RADIUS_STEP / accuracy
    )
    weights = grid.weights * np.exp(3 * grid.ln_k - _LN_TWO_PI_SQUARED)
    # The cap keeps subnormal numbers, which are slow to multiply, out of the matrix.
    exponent = np.minimum(np.exp(2 * (grid.ln_k[:, None] + ln_radii)), 300)
    return ln_radii, weights[:, None] * np.exp(-exponent)


def _compute_density_factors(params: Parameters, z: Values) -> tuple[jax.Array, list[jax.Array]]:
    """Compute Omega_DE(z), and f1, f2 and f3."""
    density = compute_densities(params, z)
    matter, radiation, curvature, dark_energy = (jnp.asarray(d / density.total) for d in density)
    deficit = 1 - matter
    # CCL and CAMB set all three to 1 where |deficit| < 0.01, which makes P jump. We taper over
    # 5% in 1 + z either side, so that we equal them elsewhere and keep our derivatives.
    w = params.w0 + params.wa * z / (1 + z)
    deficit_derivative = matter * (3 * w * dark_energy + radiation - curvature)
    transition_width = 0.05 * jnp.sqrt(deficit_derivative**2 + 0.005**2)
    active = 1 - evaluate_smooth_step((0.01 - deficit) / transition_width) * evaluate_smooth_step(
        (0.01 + deficit) / transition_width
    )

    flat_weight = dark_energy / jnp.where(jnp.abs(deficit) < 1e-9, 1.0, deficit)
    ln_matter = jnp.log(matter)
    factors = []
    for open_index, flat_index in [(-0.0732, -0.0307), (-0.1423, -0.0585), (0.0725, 0.0743)]:
        if_open, if_flat = jnp.exp(open_index * ln_matter), jnp.exp(flat_index * ln_matter)
        factors.append(1 + active * (if_open + flat_weight * (if_flat - if_open) - 1))
    return dark_energy, factors
