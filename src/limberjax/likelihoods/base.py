"""The base classes of users' likelihoods."""

from abc import abstractmethod
from typing import ClassVar

import equinox as eqx
import jax
import numpy as np
from jax.typing import ArrayLike

from limberjax.background.parameters import Parameters
from limberjax.likelihoods.gaussian import FactorizedGaussian
from limberjax.solved_cosmology import SolvedCosmology
from limberjax.validity import Limit


class Likelihood(eqx.Module):
    """One term of a log-likelihood. A config names it under `data` as `likelihood: module:Class`.

    Its `float` fields, and those marked with `parameter`, are parameters of the config.

    Attributes:
        reads: What `log_likelihood` reads from the cosmology: any of "background", "growth",
            "sigma8", "linear" and "nonlinear", each of which includes those before it. Only that
            is solved and range-checked. If it is None, set-up finds it by tracing the method.
    """

    reads: ClassVar[tuple[str, ...] | None] = None

    @abstractmethod
    def log_likelihood(self, cosmo: SolvedCosmology) -> ArrayLike:
        """Compute ln L, a scalar, with `jax.numpy`. `cosmo` has the methods of `Cosmology`."""

    def limits(self, params: Parameters) -> list[Limit]:
        """List the ranges, of its own parameters or of `params`, outside which it is undefined."""
        return []


class GaussianLikelihood(Likelihood):
    """A likelihood with normal errors and a fixed covariance. A subclass defines `theory`.

    Its points join `Analysis.data`, so they count in chi2, p-values and Fisher matrices.

    Attributes:
        data: The measured values, of shape [point]: a class attribute or a property.
        covariance: Their covariance, of shape [point, point]. Neither may depend on a parameter.
    """

    data: eqx.AbstractVar[ArrayLike]
    covariance: eqx.AbstractVar[ArrayLike]

    @abstractmethod
    def theory(self, cosmo: SolvedCosmology) -> ArrayLike:
        """Compute the prediction for `data` with `jax.numpy`."""

    def log_likelihood(self, cosmo: SolvedCosmology) -> jax.Array:
        """Compute -chi2 / 2."""
        data, covariance = np.asarray(self.data, float), np.asarray(self.covariance, float)
        return -FactorizedGaussian(data, covariance).chi2(jax.numpy.asarray(self.theory(cosmo))) / 2
