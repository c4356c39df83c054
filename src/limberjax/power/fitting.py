"""Fitting formulae for the transfer function."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from limberjax.background.parameters import Parameters
from limberjax.numerics.arrays import Scalar, get_array_module
from limberjax.numerics.fusion import call_with_forward_derivatives
from limberjax.power.linear import TransferFunction
from limberjax.validity import Limit


class EisensteinHu(TransferFunction):
    """The transfer function of Eisenstein & Hu (1998, astro-ph/9709112).

    It is several per cent from a Boltzmann solver. With `wiggles=False` it is their zero-baryon
    shape with the baryons' suppression (Eqs. 28-31), and has no BAO.
    """

    wiggles: bool = eqx.field(static=True, default=True)

    def limits(self, params: Parameters) -> list[Limit]:
        return super().limits(params) + ([] if self.wiggles else [build_no_wiggle_limit(params)])

    def transfer(self, params: Parameters, k: np.ndarray) -> jax.Array:
        formula = _compute_transfer_with_bao if self.wiggles else _compute_no_wiggle_transfer
        return call_with_forward_derivatives(
            lambda *densities: formula(_Densities(*densities), k),
            *_Densities.from_parameters(params),
        )


class NoWiggleEisensteinHu(EisensteinHu):
    """`EisensteinHu(wiggles=False)`, for a config."""

    wiggles: bool = eqx.field(static=True, default=False)


class BBKS(TransferFunction):
    """Bardeen et al. (1986, Eq. G3), with the baryon correction of Sugiyama (1995, Eq. 3.9)."""

    def transfer(self, params: Parameters, k: np.ndarray) -> jax.Array:
        baryons = params.Omega_b * (1 + jnp.sqrt(2 * params.h) / params.Omega_m)
        q = k * (params.T_cmb / 2.7) ** 2 * jnp.exp(baryons) / (params.Omega_m * params.h**2)
        polynomial = 1 + 3.89 * q + (16.1 * q) ** 2 + (5.46 * q) ** 3 + (6.71 * q) ** 4
        return jnp.log1p(2.34 * q) / (2.34 * q) * polynomial**-0.25


class _Densities(NamedTuple):
    """The inputs of Eisenstein and Hu's formulae: Omega_m h^2, Omega_b h^2 and T_cmb / 2.7 K."""

    omega_m: Scalar
    omega_b: Scalar
    theta: Scalar

    @classmethod
    def from_parameters(cls, params: Parameters) -> "_Densities":
        return cls(params.Omega_m * params.h**2, params.Omega_b * params.h**2, params.T_cmb / 2.7)


def _compute_equality_and_drag(densities: _Densities) -> tuple[Scalar, ...]:
    """Compute z and k at equality; z, baryon loading and sound horizon at drag (Eqs. 2-6)."""
    omega_m, omega_b, theta = densities
    z_eq, k_eq = 2.5e4 * omega_m / theta**4, 7.46e-2 * omega_m / theta**2
    drag_b1 = 0.313 * omega_m**-0.419 * (1 + 0.607 * omega_m**0.674)
    drag_b2 = 0.238 * omega_m**0.223
    z_drag = 1291 * omega_m**0.251 / (1 + 0.659 * omega_m**0.828) * (1 + drag_b1 * omega_b**drag_b2)
    # Like CCL, we take the loading at 1 + z for the drag epoch, and at z for equality.
    loading, at_equality = (31.5e3 * omega_b / theta**4 / z for z in (1 + z_drag, z_eq))
    ratio = (jnp.sqrt(1 + loading) + jnp.sqrt(loading + at_equality)) / (1 + jnp.sqrt(at_equality))
    horizon = 2 / (3 * k_eq) * jnp.sqrt(6 / at_equality) * jnp.log(ratio)
    return z_eq, k_eq, z_drag, loading, horizon


def _compute_transfer_with_bao(densities: _Densities, k: np.ndarray) -> jax.Array:
    omega_m, omega_b, _ = densities
    f_b = omega_b / omega_m
    z_eq, k_eq, z_drag, loading, horizon = _compute_equality_and_drag(densities)
    q, ks = k / (13.41 * k_eq), k * horizon

    def compute_pressureless_transfer(alpha: Scalar, beta: Scalar) -> jax.Array:  # Eqs. 19-20
        logarithm = jnp.log(np.e + 1.8 * beta * q)
        q_power = k**1.08 * (13.41 * k_eq) ** -1.08
        return logarithm / (logarithm + (14.2 / alpha + 386 / (1 + 69.9 * q_power)) * q**2)

    # Cold dark matter: Eqs. 11-12 and 17-18.
    a1 = (46.9 * omega_m) ** 0.670 * (1 + (32.1 * omega_m) ** -0.532)
    a2 = (12.0 * omega_m) ** 0.424 * (1 + (45.0 * omega_m) ** -0.582)
    alpha_c = a1**-f_b * a2 ** -(f_b**3)
    b1 = 0.944 / (1 + (458 * omega_m) ** -0.708)
    beta_c = 1 / (1 + b1 * ((1 - f_b) ** ((0.395 * omega_m) ** -0.0266) - 1))
    blend = 1 / (1 + (ks / 5.4) ** 4)
    cdm = blend * compute_pressureless_transfer(1, beta_c) + (
        1 - blend
    ) * compute_pressureless_transfer(alpha_c, beta_c)

    # Baryons: Eqs. 7, 14-15 and 21-24.
    k_silk = 1.6 * omega_b**0.52 * omega_m**0.73 * (1 + (10.4 * omega_m) ** -0.95)
    y = z_eq / (1 + z_drag)
    root = jnp.sqrt(1 + y)
    suppression = y * (-6 * root + (2 + 3 * y) * jnp.log((root + 1) / (root - 1)))
    alpha_b = 2.07 * k_eq * horizon * (1 + loading) ** -0.75 * suppression
    beta_b = 0.5 + f_b + (3 - 2 * f_b) * jnp.sqrt((17.2 * omega_m) ** 2 + 1)
    phase = ks * jnp.exp(-jnp.log(1 + (8.41 * omega_m**0.435 / ks) ** 3) / 3)
    damping = jnp.exp(-(k**1.4) * k_silk**-1.4)
    envelope = compute_pressureless_transfer(1, 1) / (1 + (ks / 5.2) ** 2) + alpha_b * damping / (
        1 + (beta_b / ks) ** 3
    )
    return f_b * envelope * jnp.sin(phase) / phase + (1 - f_b) * cdm


def build_no_wiggle_limit(params: Parameters) -> Limit:
    """Build the limit outside which the no-wiggle transfer function is undefined."""
    alpha = _compute_shape_suppression(_Densities.from_parameters(params))
    hint = "Omega_b / Omega_m is too close to 1 for this Omega_m h^2."
    return Limit("Eisenstein and Hu's alpha_Gamma", alpha, 1e-3, hint=hint)


def _compute_shape_suppression(densities: _Densities) -> Scalar:
    """Compute alpha_Gamma, the baryons' suppression of the shape parameter (Eq. 31)."""
    omega_m, f_b = densities.omega_m, densities.omega_b / densities.omega_m
    xp = get_array_module(densities)
    return 1 - 0.328 * xp.log(431 * omega_m) * f_b + 0.38 * xp.log(22.3 * omega_m) * f_b**2


def _compute_no_wiggle_transfer(densities: _Densities, k: np.ndarray) -> jax.Array:
    omega_m, omega_b, theta = densities
    horizon = 44.5 * jnp.log(9.83 / omega_m) / jnp.sqrt(1 + 10 * omega_b**0.75)  # Eq. 26
    alpha = _compute_shape_suppression(densities)
    shape = omega_m * (alpha + (1 - alpha) / (1 + (0.43 * k * horizon) ** 4))
    q = k * theta**2 / shape
    logarithm = jnp.log(2 * np.e + 1.8 * q)
    return logarithm / (logarithm + (14.2 + 731 / (1 + 62.5 * q)) * q**2)
