"""The cosmological parameters, and the ranges that models declare for them."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from limberjax.numerics.arrays import Scalar
from limberjax.validity import Limit

# Planck 2018, TT,TE,EE+lowE+lensing (arXiv:1807.06209, Table 2). Omega_b is 0.02237 / h^2.
PLANCK18 = {
    "Omega_m": 0.3153,
    "Omega_b": 0.02237 / 0.6736**2,
    "h": 0.6736,
    "n_s": 0.9649,
    "sigma8": 0.8111,
    "m_nu": 0.06,
    "N_eff": 3.046,
}

DEFAULT_PARAMETERS = {
    "Omega_m": 0.3,
    "Omega_b": 0.05,
    "h": 0.67,
    "n_s": 0.96,
    "sigma8": 0.81,
    "w0": -1.0,
    "wa": 0.0,
    "Omega_k": 0.0,
    "m_nu": 0.0,
    "N_eff": 3.044,
    "T_cmb": 2.7255,
}
"""The values of the parameters that a `Cosmology` or a config omits."""

# Three massive species contribute 3.04 to N_eff. Down to this value the massless remainder, which
# is then negative, is under 1% of the photon density.
_MIN_N_EFF_WITH_MASS = 3.0


class Parameters(eqx.Module):
    """The cosmological parameters, in CCL's conventions. See `Cosmology` for their meanings.

    Exactly one of `sigma8` and `A_s` is set, except that a linear model always receives an `A_s`.
    """

    Omega_m: Scalar
    Omega_b: Scalar
    h: Scalar
    n_s: Scalar
    sigma8: Any
    A_s: Any
    w0: Scalar
    wa: Scalar
    Omega_k: Scalar
    m_nu: Scalar
    N_eff: Scalar
    T_cmb: Scalar

    def compute_S8(self, sigma8: Scalar) -> jax.Array:
        """Compute sigma8 sqrt(Omega_m / 0.3), for `sigma8` at any redshift."""
        return sigma8 * jnp.sqrt(self.Omega_m / 0.3)

    def limits(self) -> list[Limit]:
        """The ranges in which the background and the grids are valid. Models may narrow them."""
        amplitude = (
            Limit("A_s", self.A_s, 1e-13, 1e-7, "Give A_s itself, about 2e-9.")
            if self.sigma8 is None
            else Limit("sigma8", self.sigma8, 1e-3, 5.0)
        )
        return [
            Limit("Omega_m", self.Omega_m, 0.02, 1.5),
            Limit("Omega_b", self.Omega_b, 1e-4, 1.0),
            Limit("h", self.h, 0.2, 2.0, "h is H0 in units of 100 km/s/Mpc."),
            Limit("n_s", self.n_s, 0.3, 1.7),
            amplitude,
            Limit("w0", self.w0, -3.0, 0.0),
            Limit("wa", self.wa, -5.0, 3.0),
            Limit(
                "w0 + wa",
                self.w0 + self.wa,
                high=0.0,
                hint="Above zero, dark energy would dominate the early universe.",
                physical_bound="high",
            ),
            Limit("Omega_k", self.Omega_k, -0.5, 0.9),
            Limit("m_nu", self.m_nu, 0.0, 5.0, "m_nu is the sum of the masses in eV.", "low"),
            Limit("N_eff", self.N_eff, 0.0, 10.0),
            Limit(
                "N_eff",
                self.N_eff + _MIN_N_EFF_WITH_MASS * (self.m_nu == 0),
                _MIN_N_EFF_WITH_MASS,
                hint="With m_nu > 0 it includes three massive species. Raise it, or set m_nu = 0.",
            ),
            Limit("T_cmb", self.T_cmb, 1.0, 5.0, "T_cmb is in kelvin."),
        ]
