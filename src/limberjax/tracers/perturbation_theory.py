"""Galaxy bias and intrinsic alignment in one-loop Eulerian perturbation theory, as in CCL."""

from typing import ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from limberjax.numerics.arrays import Scalar, to_float_scalar
from limberjax.power.perturbation_theory import Field
from limberjax.tracers.evolution import (
    AlignmentResponse,
    Evolution,
    EvolutionLike,
    PowerLaw,
    compute_tidal_response,
    to_evolution,
)
from limberjax.tracers.line_of_sight import LineOfSight


class PerturbationTerms(eqx.Module):
    """A tracer's terms beyond the one that is linear in the matter field."""

    amplitudes: tuple[Evolution, ...]
    """The coefficient of each of `fields`, and then of k^2 delta if `has_derivative`."""
    calibration: Scalar = 1.0

    fields: ClassVar[tuple[Field, ...]]
    """The first two are of second order, and so correlate with each other too."""
    b_mode_fields: ClassVar[tuple[Field, ...]] = ()
    has_derivative: ClassVar[bool] = False

    def __call__(self, sight: LineOfSight) -> jax.Array:
        """Compute the amplitudes at `sight.z`, on a new first axis."""
        values = [amplitude(sight) for amplitude in self.amplitudes]
        return self.calibration * jnp.stack([jnp.broadcast_to(v, sight.z.shape) for v in values])


class BiasTerms(PerturbationTerms):
    """The one-loop terms of the galaxy density."""

    fields: ClassVar = (Field.DENSITY_SQUARED, Field.TIDE_SQUARED, Field.THIRD_ORDER)
    has_derivative: ClassVar[bool] = True


class IntrinsicAlignmentTerms(PerturbationTerms):
    """The one-loop terms of galaxy shapes."""

    fields: ClassVar = (Field.WEIGHTED_TIDE_E, Field.TORQUE_E)
    b_mode_fields: ClassVar = (Field.WEIGHTED_TIDE_B, Field.TORQUE_B)


class OneLoopBias(eqx.Module):
    """The overdensity b1 delta + (b2 delta^2 + bs s^2 + b3nl psi + bk2 k^2 delta) / 2.

    Give it to `NumberCounts` as `bias`. Each amplitude is a number, a (z, values) pair or an
    `Evolution`, and `bk2` is in Mpc^2.
    """

    b1: Evolution
    b2: Evolution
    bs: Evolution
    b3nl: Evolution
    bk2: Evolution

    def __init__(
        self,
        b1: EvolutionLike,
        b2: EvolutionLike = 0.0,
        bs: EvolutionLike = 0.0,
        b3nl: EvolutionLike = 0.0,
        bk2: EvolutionLike = 0.0,
    ) -> None:
        self.b1 = to_evolution("b1", b1)
        self.b2 = to_evolution("b2", b2)
        self.bs = to_evolution("bs", bs)
        self.b3nl = to_evolution("b3nl", b3nl)
        self.bk2 = to_evolution("bk2", bk2)

    @classmethod
    def coevolution(
        cls, b1: EvolutionLike, b2: EvolutionLike = 0.0, bk2: EvolutionLike = 0.0
    ) -> Self:
        """Set bs = -4/7 (b1 - 1) and b3nl = b1 - 1 (Pandey et al. 2020, arXiv:2008.05991)."""
        b1 = to_evolution("b1", b1)
        return cls(b1, b2, _Affine(b1, -4 / 7, 4 / 7), _Affine(b1, 1.0, -1.0), bk2)

    @property
    def linear(self) -> Evolution:
        """b1, the coefficient of the matter field."""
        return self.b1

    def loops(self) -> PerturbationTerms:
        """Build the one-loop terms."""
        return BiasTerms((self.b2, self.bs, self.b3nl, self.bk2), 0.5)


class TATT(eqx.Module):
    """Tidal alignment and tidal torquing (Blazek et al. 2019, arXiv:1708.09247).

    The shape is c1 s_ij + c1delta delta s_ij + c2 s_ik s_kj. With C = 0.013877 Omega_m, as in
    CCL's `translate_IA_norm`, c1 = -a1 C / D, c1delta = -a1delta C / D and c2 = 5 a2 C / D^2.

    Give it to `WeakLensing` as `alignment`. Each amplitude is a number, a (z, values) pair or an
    `Evolution`.
    """

    a1: Evolution
    a2: Evolution
    a1delta: Evolution

    def __init__(
        self, a1: EvolutionLike, a2: EvolutionLike = 0.0, a1delta: EvolutionLike = 0.0
    ) -> None:
        self.a1 = to_evolution("a1", a1)
        self.a2 = to_evolution("a2", a2)
        self.a1delta = to_evolution("a1delta", a1delta)

    @classmethod
    def power_laws(
        cls,
        a1: ArrayLike,
        a2: ArrayLike = 0.0,
        *,
        slope1: ArrayLike = 0.0,
        slope2: ArrayLike = 0.0,
        b_TA: ArrayLike = 0.0,
        pivot: ArrayLike = 0.62,
    ) -> Self:
        """Build DES's form: amplitudes times ((1 + z) / (1 + pivot))^slope; a1delta = b_TA a1."""
        first = PowerLaw(a1, slope1, pivot)
        return cls(
            first, PowerLaw(a2, slope2, pivot), _Affine(first, to_float_scalar("b_TA", b_TA))
        )

    @property
    def linear(self) -> Evolution:
        """c1, which multiplies the tidal field itself."""
        return AlignmentResponse(self.a1)

    def loops(self, calibration: Scalar = 1.0) -> PerturbationTerms:
        """Build the one-loop terms, times a shear calibration."""
        return IntrinsicAlignmentTerms(
            (AlignmentResponse(self.a1delta), _Torque(self.a2)), calibration
        )


class _Affine(Evolution):
    base: Evolution
    scale: Scalar
    offset: Scalar = 0.0

    def __call__(self, sight: LineOfSight) -> Scalar:
        return self.scale * self.base(sight) + self.offset


class _Torque(Evolution):
    amplitude: Evolution

    def __call__(self, sight: LineOfSight) -> Scalar:
        return 5 * self.amplitude(sight) * compute_tidal_response(sight) / sight.growth_factor
