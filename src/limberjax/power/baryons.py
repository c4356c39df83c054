"""Corrections for baryonic feedback that apply to any non-linear model."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from limberjax.background.parameters import Parameters
from limberjax.background.solution import Background
from limberjax.errors import InputError
from limberjax.numerics.arrays import Scalar, Values, to_float_scalar
from limberjax.parameter_fields import parameter
from limberjax.power.linear import LinearSpectrum
from limberjax.power.nonlinear import NonlinearModel
from limberjax.validity import Limit, apply_limits

_DEFAULT_LOG10_M_C, _DEFAULT_ETA_B, _DEFAULT_K_S = float(np.log10(1.2e14)), 0.5, 55.0


class SchneiderTeyssier(NonlinearModel):
    """The baryonic correction of Schneider & Teyssier (2015, arXiv:1510.06034), as in CCL.

    Args:
        nonlinear: The gravity-only model.
        log10_M_c: The halo mass, in solar masses over h, below which half the gas is ejected.
        eta_b: How far the gas is ejected, relative to the escape radius.
        k_s: The wavenumber in h/Mpc at which stars double the power.
    """

    nonlinear: NonlinearModel
    log10_M_c: Scalar = parameter(_DEFAULT_LOG10_M_C)
    eta_b: Scalar = parameter(_DEFAULT_ETA_B)
    k_s: Scalar = parameter(_DEFAULT_K_S)

    def __init__(
        self,
        nonlinear: NonlinearModel,
        log10_M_c: ArrayLike = _DEFAULT_LOG10_M_C,
        eta_b: ArrayLike = _DEFAULT_ETA_B,
        k_s: ArrayLike = _DEFAULT_K_S,
    ) -> None:
        self.nonlinear = _validate_gravity_only_model(nonlinear)
        self.log10_M_c = to_float_scalar("log10_M_c", log10_M_c)
        self.eta_b = to_float_scalar("eta_b", eta_b)
        self.k_s = to_float_scalar("k_s", k_s)

    @property
    def has_feedback(self) -> bool:
        return True

    def limits(self, params: Parameters) -> list[Limit]:
        return [
            *self.nonlinear.limits(params),
            Limit("log10_M_c", self.log10_M_c, 11.0, 17.0),
            Limit("eta_b", self.eta_b, 0.01, 10.0),
            Limit("k_s", self.k_s, 1.0, 1e6, "k_s is in h/Mpc."),
        ]

    def ln_power(
        self, linear: LinearSpectrum, background: Background, ln_k: Values, z: Values
    ) -> jax.Array:
        k = jnp.exp(ln_k) / background.params.h
        depth = (0.105 * self.log10_M_c - 1.27) / (1 + (z / 2.3) ** 2.5)
        k_gas = 0.7 * (1 - depth) ** 4 * self.eta_b**-1.6
        gas = 1 - depth + depth / (1 + (k / k_gas) ** 3)
        stars = 1 + (k / self.k_s) ** 2
        ln_power = self.nonlinear.ln_power(linear, background, ln_k, z) + jnp.log(gas * stars)
        return apply_limits(self.limits(background.params), type(self).__name__, ln_power)


class AMod(NonlinearModel):
    """P = P_linear + A_mod (P_nonlinear - P_linear) (Amon & Efstathiou 2022, arXiv:2206.11794).

    Args:
        nonlinear: The gravity-only model.
        A_mod: 1 leaves that model unchanged, and 0 gives linear theory.
    """

    nonlinear: NonlinearModel
    A_mod: Scalar = parameter()

    def __init__(self, nonlinear: NonlinearModel, A_mod: ArrayLike) -> None:
        self.nonlinear = _validate_gravity_only_model(nonlinear)
        self.A_mod = to_float_scalar("A_mod", A_mod)

    @property
    def has_feedback(self) -> bool:
        return True

    def limits(self, params: Parameters) -> list[Limit]:
        return [*self.nonlinear.limits(params), Limit("A_mod", self.A_mod, 0.0, 2.0)]

    def ln_power(
        self, linear: LinearSpectrum, background: Background, ln_k: Values, z: Values
    ) -> jax.Array:
        ln_linear = linear.ln_power(ln_k, z)
        boost = jnp.exp(self.nonlinear.ln_power(linear, background, ln_k, z) - ln_linear)
        ln_power = ln_linear + jnp.log(1 - self.A_mod + self.A_mod * boost)
        return apply_limits(self.limits(background.params), type(self).__name__, ln_power)


def _validate_gravity_only_model(model: NonlinearModel) -> NonlinearModel:
    if not isinstance(model, NonlinearModel):
        raise InputError(f"nonlinear must be a model object such as Halofit(), not {model!r}.")
    if model.has_feedback:
        raise InputError(
            f"nonlinear = {type(model).__name__} already includes baryonic feedback, which would "
            "be applied twice. Wrap a gravity-only model, such as Halofit() or HMcode() without "
            "log10_T_AGN."
        )
    return model
