"""The base class of non-linear models."""

from abc import abstractmethod
from dataclasses import fields

import equinox as eqx
import jax

from limberjax.background.parameters import Parameters
from limberjax.background.solution import Background
from limberjax.numerics.arrays import Values
from limberjax.power.linear import LinearSpectrum
from limberjax.validity import Limit


class NonlinearModel(eqx.Module):
    """A correction from the linear to the non-linear matter spectrum."""

    @abstractmethod
    def ln_power(
        self, linear: LinearSpectrum, background: Background, ln_k: Values, z: Values
    ) -> jax.Array:
        """Compute ln(P / Mpc^3) at ln(k Mpc) and z, which broadcast.

        The Limber integral passes `z` of shape [nodes] and `ln_k` of shape [ell, nodes], so work
        that depends on redshift alone belongs on `z`'s own shape. `background.params` holds the
        cosmological parameters.
        """

    @property
    def has_feedback(self) -> bool:
        """Whether the spectrum includes baryonic feedback: by default, if a wrapped model does."""
        members = (getattr(self, field.name) for field in fields(self))
        return any(isinstance(member, NonlinearModel) and member.has_feedback for member in members)

    def limits(self, params: Parameters) -> list[Limit]:
        """List the ranges, of its own parameters or of `params`, in which the model is valid."""
        return []
