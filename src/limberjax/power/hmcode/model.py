"""HMcode-2020: the two-halo and one-halo terms, and the response to baryonic feedback."""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from limberjax.background.expansion import compute_Omega_nu
from limberjax.background.parameters import Parameters
from limberjax.background.solution import Background
from limberjax.numerics.arrays import Scalar, Values, to_float_scalar
from limberjax.parameter_fields import parameter
from limberjax.power.fitting import build_no_wiggle_limit
from limberjax.power.hmcode.bao import compute_bao_fraction
from limberjax.power.hmcode.collapse import CollapseHistory
from limberjax.power.hmcode.haloes import Haloes, Peaks
from limberjax.power.hmcode.polynomials import evaluate_smooth_ramp
from limberjax.power.hmcode.profiles import Profiles, build_profiles
from limberjax.power.hmcode.variance import Variances, build_ln_radius_grid
from limberjax.power.linear import LinearSpectrum
from limberjax.power.nonlinear import NonlinearModel
from limberjax.validity import Limit, apply_limits

_LN_10 = np.log(10)
_CRITICAL_DENSITY = 2.775e11  # in solar masses per Mpc^3 at h = 1
# Each redshift needs about 20 kB of tables, so longer lists are taken a batch at a time.
_REDSHIFT_BATCH_SIZE = 1024


class HMcode(NonlinearModel):
    """The halo model of Mead et al. (2021, arXiv:2009.01858), with the conventions of CAMB 2.1.

    Args:
        log10_T_AGN: The strength of baryonic feedback, as log10 of the heating temperature in
            kelvin; the BAHAMAS simulations span 7.6 to 8.0. None gives the gravity-only model.
    """

    log10_T_AGN: Scalar | None = parameter(None)

    def __init__(self, log10_T_AGN: ArrayLike | None = None) -> None:
        self.log10_T_AGN = (
            None if log10_T_AGN is None else to_float_scalar("log10_T_AGN", log10_T_AGN)
        )

    @property
    def has_feedback(self) -> bool:
        return self.log10_T_AGN is not None

    def limits(self, params: Parameters) -> list[Limit]:
        hint = "The fits to spherical collapse fail in a universe that nearly stops expanding."
        limits = [
            Limit("Omega_m", params.Omega_m, 0.05),
            Limit("Omega_k / Omega_m", params.Omega_k / params.Omega_m, -1.1, hint=hint),
            build_no_wiggle_limit(params),
        ]
        if self.log10_T_AGN is None:
            return limits
        return [*limits, Limit("log10_T_AGN", self.log10_T_AGN, 7.0, 9.0)]

    def ln_power(
        self, linear: LinearSpectrum, background: Background, ln_k: Values, z: Values
    ) -> jax.Array:
        params, grid = background.params, linear.grid
        today = linear.ln_power(grid.ln_k, np.zeros(()))
        fraction = compute_bao_fraction(params, grid, today)
        fraction = apply_limits(self.limits(params), type(self).__name__, fraction)
        ln_boost = partial(
            self._compute_ln_boost,
            CollapseHistory.solve(params),
            Variances(linear, params),
        )
        ln_linear = linear.ln_power(ln_k, z)
        # Scale-dependent growth is smooth in k, so today's BAO fraction holds at all times.
        bao_fraction = grid.interpolate(fraction, ln_k)
        return ln_linear + _map_over_redshifts(ln_boost, z, ln_k, ln_linear, bao_fraction)

    def _compute_ln_boost(
        self,
        history: CollapseHistory,
        variances: Variances,
        z: Values,
        ln_k: jax.Array,
        ln_linear: jax.Array,
        bao_fraction: jax.Array,
    ) -> jax.Array:
        """Compute ln(P / P_linear), for 1-d `z` and the other arrays as [z, n]."""
        params, accuracy = variances.params, variances.linear.grid.accuracy
        nodes, collapse = build_profiles(accuracy), history.evaluate_at(z)
        ln_sigma, displacement_variance = variances.evaluate_at(z, collapse.ln_growth)
        peaks = Peaks(build_ln_radius_grid(accuracy), ln_sigma, collapse, history)
        ln_sigma8 = jnp.log(peaks.compute_sigma(8 / params.h))[:, None]
        ln_kh = ln_k - jnp.log(params.h)

        damped = bao_fraction * (1 - jnp.exp(-jnp.exp(2 * ln_k) * displacement_variance[:, None]))
        damping_amplitude = jnp.minimum(0.2696 * jnp.exp(0.9403 * ln_sigma8), 0.99)
        onset = jax.nn.sigmoid(2.85 * (ln_kh - np.log(0.05699) + 1.089 * ln_sigma8))
        ln_two_halo = jnp.log((1 - damped) * (1 - damping_amplitude * onset))

        # Mass conservation removes the one-halo term on large scales.
        ln_cut = 4 * (np.log(0.05618) - 1.013 * ln_sigma8 - ln_kh)
        ln_scale = -ln_linear - jnp.log(1 + jnp.exp(ln_cut))

        def compute_ln_one_halo(haloes: Haloes, integral: jax.Array) -> jax.Array:
            return ln_scale + nodes.interpolate(jnp.log(integral), ln_k + haloes.ln_largest)

        # The fit exceeds 1 only where no halo has formed, and would then overflow.
        bloating = jnp.minimum(0.1281 * jnp.exp(-0.3644 * ln_sigma8[:, 0]), 1.0)
        haloes = peaks.build_haloes(nodes, bloating)
        one_halo = compute_ln_one_halo(
            haloes, _integrate_gravity_only(nodes, params, haloes, 5.196)
        )
        # CAMB holds the transition's exponent above 0.5, which it reaches beyond z = 3.
        fitted = 1.875 * jnp.exp(np.log(1.603) * peaks.compute_effective_index())
        alpha = 0.5 + evaluate_smooth_ramp(fitted - 0.5, 0.003)[:, None]
        ln_boost = jnp.log(jnp.exp(alpha * ln_two_halo) + jnp.exp(alpha * one_halo)) / alpha
        if self.log10_T_AGN is None:
            return ln_boost

        # Feedback is a ratio of two plain halo models, with none of the fitted adjustments.
        haloes = peaks.build_haloes(nodes, None)
        with_gas = compute_ln_one_halo(
            haloes, _integrate_with_feedback(nodes, params, haloes, self.log10_T_AGN, z)
        )
        without_gas = compute_ln_one_halo(
            haloes, _integrate_gravity_only(nodes, params, haloes, 4.0)
        )
        return ln_boost + jnp.log((1 + jnp.exp(with_gas)) / (1 + jnp.exp(without_gas)))


def _integrate_gravity_only(
    nodes: Profiles, params: Parameters, haloes: Haloes, min_concentration: float
) -> jax.Array:
    """Compute the one-halo integral in Mpc^3, as [z, k]. Haloes hold no neutrinos."""
    density = haloes.density * (1 - compute_Omega_nu(params) / params.Omega_m) ** 2
    return nodes.integrate(density, min_concentration * haloes.compaction, power=2)


def _integrate_with_feedback(
    nodes: Profiles, params: Parameters, haloes: Haloes, log10_T_AGN: Scalar, z: Values
) -> jax.Array:
    """Compute the one-halo integral for haloes with ejected gas and a central stellar mass."""
    heating, z = log10_T_AGN - 7.8, z[:, None]
    min_concentration = (3.44 - 0.496 * heating) * jnp.exp(
        _LN_10 * z * (-0.0671 - 0.0371 * heating)
    )
    ln_half_gas_mass = _LN_10 * (13.87 + 1.81 * heating + z * (-0.108 + 0.195 * heating))
    ln_stars = jnp.log(0.0201 - 0.003 * heating) + _LN_10 * z * (0.409 + 0.0224 * heating)

    baryons = params.Omega_b / params.Omega_m
    cdm = 1 - baryons - compute_Omega_nu(params) / params.Omega_m
    # The fit would put more than all the baryons into stars beyond z = 2 or so.
    stars = baryons * jnp.exp(-evaluate_smooth_ramp(jnp.log(baryons) - ln_stars, 0.005))
    # In solar masses over h.
    ln_mass = 3 * haloes.ln_radius + jnp.log(
        4 / 3 * np.pi * _CRITICAL_DENSITY * params.Omega_m * params.h**3
    )
    extended = cdm + (baryons - stars) * jax.nn.sigmoid(2 * (ln_mass - ln_half_gas_mass))
    concentration = min_concentration * haloes.compaction
    return (
        nodes.integrate(haloes.density * extended**2, concentration, power=2)
        + nodes.integrate(2 * haloes.density * extended * stars, concentration, power=1)
        + stars**2 * (haloes.density @ nodes.volumes)[:, None]
    )


def _map_over_redshifts(
    function: Callable[..., jax.Array], z: Values, *arrays: Values
) -> jax.Array:
    """Apply `function(z, *arrays)`, which takes shapes [z] and [z, n], to any that broadcast."""
    shape = np.broadcast_shapes(z.shape, *(array.shape for array in arrays))
    if not math.prod(shape):
        return jnp.zeros(shape)
    z_shape = (1,) * (len(shape) - z.ndim) + z.shape
    order = sorted(range(len(shape)), key=lambda axis: z_shape[axis] == 1)
    rows = [jnp.broadcast_to(a, shape).transpose(order).reshape(z.size, -1) for a in arrays]
    if z.size <= _REDSHIFT_BATCH_SIZE:
        result = function(z.ravel(), *rows)
    else:
        batches = (
            np.arange(math.ceil(z.size / _REDSHIFT_BATCH_SIZE) * _REDSHIFT_BATCH_SIZE).reshape(
                -1, _REDSHIFT_BATCH_SIZE
            )
            % z.size
        )
        batched = [array[batches] for array in (z.ravel(), *rows)]
        result = jax.lax.map(jax.checkpoint(lambda batch: function(*batch)), batched)
        result = result.reshape(batches.size, -1)[: z.size]
    return result.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))
