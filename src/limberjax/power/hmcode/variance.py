"""The variance of the cold matter's density, and of displacements."""

from dataclasses import dataclass
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import spherical_jn

from limberjax.background.expansion import compute_densities, compute_Omega_nu
from limberjax.background.parameters import Parameters
from limberjax.numerics.arrays import Values, get_array_module, is_fixed_at
from limberjax.numerics.interpolation import build_lagrange_matrix
from limberjax.power.linear import LinearSpectrum
from limberjax.power.wavenumbers import build_wavenumber_grid

# In Mpc. The smallest holds about one solar mass, where CAMB's tables start.
_RADIUS_RANGE = (1e-4, 500.0)
_LN_RADIUS_STEP = 0.3
# In h/Mpc. CAMB continues the linear spectrum from here as a power law. That sets the slope at
# the non-linear scale when little has collapsed, so we do the same.
_K_POWER_LAW = 100.0
_SLOPE_STEP = 0.02
# It keeps the first-order variance of that power law positive.
_MAX_SLOPE_CHANGE = 0.05


@cache
def build_ln_radius_grid(accuracy: float) -> np.ndarray:
    """Build the even steps in ln(R / Mpc) on which variances are tabulated."""
    return np.arange(np.log(_RADIUS_RANGE[0]), np.log(_RADIUS_RANGE[1]), _LN_RADIUS_STEP / accuracy)


@dataclass(frozen=True)
class Variances:
    """Integrals of one linear spectrum."""

    linear: LinearSpectrum
    params: Parameters

    def evaluate_at(self, z: Values, ln_growth: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Compute cold matter's ln sigma as [z, radius], and the 1-d displacement variance.

        The latter is in Mpc^2, as [z].
        """
        linear, params, grid = self.linear, self.params, self.linear.grid
        ln_k_start = jnp.log(_K_POWER_LAW * params.h)
        in_tail = grid.ln_k > ln_k_start
        windows = ~in_tail[:, None] * _build_top_hat_windows(grid.accuracy)
        displacement = grid.weights * np.exp(grid.ln_k) / (6 * np.pi**2)
        integrals = linear.integrate(jnp.column_stack([windows, displacement]), z)
        total, tail = integrals[:, :-1], _integrate_tail(linear, ln_k_start, z)
        if is_fixed_at(params.m_nu, 0):
            return jnp.log(total + tail) / 2, integrals[:, -1]

        if linear.has_cold:
            cold = linear.cold().integrate(windows, z)
        else:
            power = linear.integrate(np.eye(len(grid.ln_k)), z)
            cold = (power * estimate_cold_ratio(params, grid.ln_k, z, ln_growth)) @ windows
        # P_cb / P_m where neutrinos do not cluster at all, as in the tail.
        max_ratio = (1 - compute_Omega_nu(params) / params.Omega_m) ** -2
        variance = cold + max_ratio * tail
        # CAMB's excess is a rounded minimum of its estimate and the margin below `max_ratio`.
        margin = (max_ratio * total - cold) / (2 * variance)
        excess = _estimate_cdm_excess(params, ln_growth)[:, None]
        excess *= jnp.abs(margin) / (jnp.abs(margin) + excess + 1e-12)
        return jnp.log(variance) / 2 + excess, integrals[:, -1]


def _estimate_cdm_excess(params: Parameters, ln_growth: jax.Array) -> jax.Array:
    """Estimate ln(sigma in CAMB 2.1's HMcode / sigma of CDM and baryons), as [z].

    CAMB's variances exceed the latter as if the neutrinos' mass fraction followed the CDM:
    by f_nu (delta_cdm / delta_cb - 1). The baryons' lag behind the CDM is constant after
    recombination, so it falls as 1 / g relative to delta_cb. Its size is fitted to CAMB's HMcode
    for Omega_m h^2 from 0.03 to 0.08. The result is 4e-6 today for Planck's cosmology.
    """
    Omega_neutrinos = compute_Omega_nu(params)
    baryon_fraction = params.Omega_b / (params.Omega_m - Omega_neutrinos)
    lag = 2e-3 + 3e-4 / (params.Omega_m * params.h**2)
    return Omega_neutrinos / params.Omega_m * baryon_fraction * lag / (jnp.exp(ln_growth) + lag)


def _integrate_tail(spectrum: LinearSpectrum, ln_k_start: jax.Array, z: Values) -> jax.Array:
    """Compute sigma^2 as [z, radius] from the power law that continues P above `ln_k_start`.

    Baryon pressure changes the slope there by about 0.005 up to z = 3. That change is taken to
    first order, so that two integrals serve every redshift.
    """
    grid = spectrum.grid
    ln_k = ln_k_start - np.array([[_SLOPE_STEP], [0.0]])
    before, last = spectrum.ln_power(ln_k, get_array_module(z).append(z, 0.0))
    slope = (last - before) / _SLOPE_STEP
    offset = jnp.maximum(grid.ln_k - ln_k_start, 0)
    shape = (offset > 0) * jnp.exp(slope[-1] * offset)
    integral, derivative = jnp.stack([shape, shape * offset]) @ _build_top_hat_windows(
        grid.accuracy
    )
    change = jnp.clip(slope[:-1] - slope[-1], -_MAX_SLOPE_CHANGE, _MAX_SLOPE_CHANGE)
    return jnp.exp(last[:-1, None]) * (integral + change[:, None] * derivative)


def estimate_cold_ratio(
    params: Parameters, ln_k: np.ndarray, z: Values, ln_growth: jax.Array
) -> jax.Array:
    """Estimate P_cb / P_m as [z, k], for a linear model that has no cold spectrum.

    delta_nu / delta_cb is a function of k over the free-streaming wavenumber, which is
    proportional to m_nu sqrt(Omega_m h^2 a). Its constants are a least-squares fit to CAMB 2.1 at
    `m_nu` = 0.6 eV and z to 3, over extreme cosmologies. The rms error there is 0.07%, and the
    largest 0.4%.

    Args:
        params: The cosmological parameters.
        ln_k: ln(k Mpc), as [k].
        z: Redshifts, as [z].
        ln_growth: The logarithm of the growth factor that equals a in matter domination, as [z].
    """
    ln_a = -jnp.log1p(z)
    # The offset keeps the logarithm finite at m_nu = 0, where the ratio is 1 regardless.
    ln_scale = jnp.log((params.m_nu + 1e-9) * params.h * jnp.sqrt(params.Omega_m))
    ln_k_free_streaming = (ln_scale + ln_a / 2)[:, None]

    def compute_power_law(exponent: float) -> jax.Array:
        return np.exp(exponent * ln_k) * jnp.exp(-exponent * ln_k_free_streaming)

    density, f_nu = compute_densities(params, z), compute_Omega_nu(params) / params.Omega_m
    ln_matter = jnp.log(density.matter / density.total)
    history = jnp.exp(0.85 * f_nu - 0.072 * ln_matter - 0.266 * (ln_growth - ln_a))[:, None]
    suppression = 1 + 6.056 * history * compute_power_law(1.191) + 3.307 * compute_power_law(2.0)
    return (1 - f_nu * (1 - 1 / suppression)) ** -2


@cache
def _build_top_hat_windows(accuracy: float) -> np.ndarray:
    """Build the [k, R] matrix from P(k) to sigma^2(R).

    The windows oscillate faster than the grid resolves, so they are integrated finely against
    the interpolant of k^3 P(k).
    """
    ln_k = build_wavenumber_grid(accuracy).ln_k
    fine, step = np.linspace(ln_k[0], ln_k[-1], 6000, retstep=True)
    x = np.exp(fine[:, None] + build_ln_radius_grid(accuracy))
    windows = build_lagrange_matrix(ln_k, fine).T @ (3 * spherical_jn(1, x) / x) ** 2
    return windows * (step * np.exp(3 * ln_k) / (2 * np.pi**2))[:, None]
