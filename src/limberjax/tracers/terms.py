"""Radial terms, the parts of which every tracer is a sum.

A term adds f(ell) times the integral of W(chi) delta(k, z) B(k chi) dchi to a field's multipole,
as in CCL (Chisari et al. 2019, arXiv:1812.05995). B is a spherical Bessel function or a relative.
"""

from abc import abstractmethod
from enum import Enum
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp

from limberjax.background.expansion import compute_hubble_distance
from limberjax.numerics.arrays import Scalar, Values, get_array_module
from limberjax.numerics.cells import integrate_to_end
from limberjax.numerics.fusion import broadcast_by_matmul
from limberjax.tracers.evolution import Evolution
from limberjax.tracers.line_of_sight import LineOfSight


class EllFactor(Enum):
    """f(ell): the factor from angular derivatives of the potential."""

    NONE = "1"
    CONVERGENCE = "ell (ell + 1)"
    SHEAR = "sqrt((ell + 2)! / (ell - 2)!)"

    def __call__(self, ell: Values) -> Any:
        xp = get_array_module(ell)
        if self is EllFactor.NONE:
            return xp.ones_like(ell)
        if self is EllFactor.CONVERGENCE:
            return ell * (ell + 1)
        product = (ell - 1) * ell * (ell + 1) * (ell + 2)
        return (ell > 1) * xp.sqrt(xp.where(ell > 1, product, 1.0))


class Bessel(Enum):
    """B(x), with CCL's `der_bessel` as the value."""

    PLAIN = 0
    OVER_SQUARE = -1
    """j(x) / x^2, for terms that trace the potential."""
    SECOND_DERIVATIVE = 2
    """j''(x), for redshift-space distortions."""


class EllDependence(NamedTuple):
    """How a term depends on ell. Terms that agree in this add up before any integral."""

    factor: EllFactor
    bessel: Bessel


DENSITY = EllDependence(EllFactor.NONE, Bessel.PLAIN)
VELOCITY = EllDependence(EllFactor.NONE, Bessel.SECOND_DERIVATIVE)
POTENTIAL = EllDependence(EllFactor.NONE, Bessel.OVER_SQUARE)
CONVERGENCE = EllDependence(EllFactor.CONVERGENCE, Bessel.OVER_SQUARE)
SHEAR = EllDependence(EllFactor.SHEAR, Bessel.OVER_SQUARE)


class Term(eqx.Module):
    """One radial term."""

    ell_dependence: EllDependence = eqx.field(static=True)
    is_local: ClassVar[bool] = True
    """Whether W is `compute_kernel` times n(z) at the same redshift, or `compute_kernel` alone."""

    @abstractmethod
    def compute_kernel(self, sight: LineOfSight, nz_weights: jax.Array) -> Scalar:
        """Compute W in 1/Mpc at `sight.z`, without the factor n(z) if `is_local`.

        `nz_weights` is the integral of n dz in each cell.
        """


class SourceTerm(Term):
    """A term proportional to n(z): the biased density, or the intrinsic alignment."""

    response: Evolution
    calibration: Scalar = 1.0

    def compute_kernel(self, sight: LineOfSight, nz_weights: jax.Array) -> Scalar:
        return (
            broadcast_by_matmul(nz_weights, self.calibration * self.response(sight))[0]
            * sight.hubble
        )


class RedshiftSpaceTerm(Term):
    """Linear redshift-space distortions (Kaiser 1987)."""

    def compute_kernel(self, sight: LineOfSight, nz_weights: jax.Array) -> Scalar:
        return -sight.growth_rate * sight.hubble


class ShearTerm(Term):
    """Lensing of a distribution of sources (arXiv:2310.08306, Eq. 3)."""

    calibration: Scalar
    is_local: ClassVar[bool] = False

    def compute_kernel(self, sight: LineOfSight, nz_weights: jax.Array) -> Scalar:
        return broadcast_by_matmul(nz_weights, self.calibration)[0] * _compute_lensing_kernel(
            sight, nz_weights
        )


class MagnificationTerm(Term):
    """The change in counts from lensing: (5 s - 2) times the convergence."""

    magnification_slope: Evolution
    is_local: ClassVar[bool] = False

    def compute_kernel(self, sight: LineOfSight, nz_weights: jax.Array) -> Scalar:
        return _compute_lensing_kernel(
            sight, (5 * self.magnification_slope(sight) - 2) * nz_weights
        )


class SourcePlaneTerm(Term):
    """Lensing of sources at one redshift (arXiv:2310.08306, Eq. 4), in a window that ends there."""

    z_source: float
    calibration: Scalar = 1.0

    def compute_kernel(self, sight: LineOfSight, nz_weights: jax.Array) -> Scalar:
        background = sight.background
        source = background.comoving_distance(
            get_array_module(self.z_source).asarray(self.z_source)
        )
        efficiency = background.compute_transverse_distance(
            source - sight.distance
        ) / background.compute_transverse_distance(source)
        return self.calibration * _compute_lensing_prefactor(sight) * efficiency


class SachsWolfeTerm(Term):
    """The integrated Sachs-Wolfe effect in kelvin: 3 T_cmb Omega_m H0^2 H chi^2 (1 - f) / c^3."""

    def compute_kernel(self, sight: LineOfSight, nz_weights: jax.Array) -> Scalar:
        params = sight.background.params
        strength = 3 * params.T_cmb * params.Omega_m / compute_hubble_distance(params) ** 2
        return strength * sight.hubble * sight.transverse_distance**2 * (1 - sight.growth_rate)


class UserTerm(Term):
    """A kernel that the user gives."""

    function: Evolution

    def compute_kernel(self, sight: LineOfSight, nz_weights: jax.Array) -> Scalar:
        return self.function(sight)


def _compute_lensing_prefactor(sight: LineOfSight) -> jax.Array:
    params = sight.background.params
    potential = 1.5 * params.Omega_m / compute_hubble_distance(params) ** 2
    return sight.transverse_distance * potential * (1 + sight.z)


def _compute_lensing_kernel(sight: LineOfSight, nz_weights: jax.Array) -> jax.Array:
    # S(source - lens) / S(source) = S'(lens) - S(lens) S'(source) / S(source) in any curvature,
    # which makes the integral over sources two running sums.
    transverse, transverse_derivative = (
        sight.transverse_distance,
        sight.background.compute_transverse_derivative(sight.distance),
    )
    background_fraction, over_distance = integrate_to_end(
        jnp.stack([nz_weights, nz_weights * transverse_derivative / transverse])
    )
    return _compute_lensing_prefactor(sight) * (
        transverse_derivative * background_fraction - transverse * over_distance
    )
