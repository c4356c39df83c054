"""The tracers that users build. None depends on a cosmology."""

from typing import Any

import equinox as eqx
from jax.typing import ArrayLike

from limberjax.errors import InputError, make_unknown_name_error
from limberjax.numerics.arrays import describe_value, to_float_scalar
from limberjax.tracers import terms
from limberjax.tracers.distribution import RedshiftDistribution
from limberjax.tracers.evolution import (
    AlignmentResponse,
    Constant,
    Evolution,
    EvolutionLike,
    to_evolution,
)
from limberjax.tracers.perturbation_theory import (
    TATT,
    IntrinsicAlignmentTerms,
    OneLoopBias,
    PerturbationTerms,
)

_KERNEL_KINDS = {
    "density": terms.DENSITY,
    "convergence": terms.CONVERGENCE,
    "shear": terms.SHEAR,
    "potential": terms.POTENTIAL,
    "velocity": terms.VELOCITY,
}


class Tracer(eqx.Module):
    """A field on the sky: a redshift distribution, and radial terms that read it."""

    distribution: RedshiftDistribution
    terms: tuple[terms.Term, ...]
    loops: PerturbationTerms | None = None
    """The one-loop perturbation-theory terms, which use the Limber approximation."""

    @property
    def has_b_modes(self) -> bool:
        """Whether the model gives the field a B-mode."""
        return isinstance(self.loops, IntrinsicAlignmentTerms)

    @property
    def has_clustering(self) -> bool:
        """Whether a density or velocity term projects the radial structure of n(z) undamped."""
        return any(
            term.ell_dependence.bessel is not terms.Bessel.OVER_SQUARE for term in self.terms
        )

    @property
    def is_shear(self) -> bool:
        """Whether the field has spin 2."""
        return self.terms[0].ell_dependence.factor is terms.EllFactor.SHEAR


class NumberCounts(Tracer):
    """Galaxy clustering: W = b(z) n(z) H(z) / c, in 1/Mpc (arXiv:2310.08306, Sect. 2).

    Args:
        z, nz: Point samples of n(z), or one `RedshiftDistribution`.
        bias: The linear bias: a number, a (z, values) pair, or an `Evolution`. Or a
            `OneLoopBias`.
        rsd: Whether to add linear redshift-space distortions.
        magnification: The magnification bias slope s = dlog10 N / dm, in any form of a linear
            bias. At 0.4 the term vanishes.
        dz, stretch: See `RedshiftDistribution.distorted`.
    """

    def __init__(
        self,
        z: ArrayLike | RedshiftDistribution,
        nz: ArrayLike | None = None,
        bias: EvolutionLike | OneLoopBias = 1.0,
        *,
        rsd: bool = False,
        magnification: EvolutionLike | None = None,
        dz: ArrayLike = 0.0,
        stretch: ArrayLike = 1.0,
    ) -> None:
        self.distribution = _to_distribution(z, nz).distorted(dz, stretch)
        if isinstance(bias, OneLoopBias):
            self.loops, bias = bias.loops(), bias.linear
        parts: list[terms.Term] = [terms.SourceTerm(terms.DENSITY, to_evolution("bias", bias))]
        if rsd:
            parts.append(terms.RedshiftSpaceTerm(terms.VELOCITY))
        if magnification is not None:
            slope = to_evolution("magnification", magnification)
            parts.append(terms.MagnificationTerm(terms.CONVERGENCE, slope))
        self.terms = tuple(parts)


class WeakLensing(Tracer):
    """Cosmic shear (arXiv:2310.08306, Eq. 3).

    In flat space W is 3/2 Omega_m (H0 / c)^2 (1 + z) chi times the mean of 1 - chi / chi_source
    over the sources behind.

    Args:
        z, nz: Point samples of n(z), or one `RedshiftDistribution`.
        m: The multiplicative bias. 1 + m multiplies the lensing and the intrinsic alignment.
        alignment: The intrinsic alignment. `NLA` or `TATT`; a (z, values) table of the NLA
            amplitude A_IA(z), as CCL's `ia_bias`; or your own `Evolution` or function of the
            `LineOfSight`, which returns the ellipticity per unit tidal field, as `NLA` does.
        dz, stretch: See `RedshiftDistribution.distorted`.
    """

    def __init__(
        self,
        z: ArrayLike | RedshiftDistribution,
        nz: ArrayLike | None = None,
        m: ArrayLike = 0.0,
        *,
        alignment: EvolutionLike | TATT | None = None,
        dz: ArrayLike = 0.0,
        stretch: ArrayLike = 1.0,
    ) -> None:
        self.distribution = _to_distribution(z, nz).distorted(dz, stretch)
        calibration = 1 + to_float_scalar("m", m)
        parts: list[terms.Term] = [terms.ShearTerm(terms.SHEAR, calibration)]
        if isinstance(alignment, TATT):
            self.loops, alignment = alignment.loops(calibration), alignment.linear
        if alignment is not None:
            parts.append(terms.SourceTerm(terms.SHEAR, _build_alignment(alignment), calibration))
        self.terms = tuple(parts)


class CMBLensing(Tracer):
    """The convergence of a source plane at a concrete redshift (arXiv:2310.08306, Eq. 4)."""

    def __init__(self, z_source: float = 1100.0) -> None:
        self.distribution = RedshiftDistribution.window(0.0, z_source, sharp=False)
        self.terms = (terms.SourcePlaneTerm(terms.CONVERGENCE, float(z_source)),)


class SourcePlane(Tracer):
    """The shear of sources at one concrete redshift, with a multiplicative bias `m`."""

    def __init__(self, z_source: float, m: ArrayLike = 0.0) -> None:
        self.distribution = RedshiftDistribution.window(0.0, z_source, sharp=False)
        self.terms = (
            terms.SourcePlaneTerm(terms.SHEAR, float(z_source), 1 + to_float_scalar("m", m)),
        )


class ISW(Tracer):
    """The CMB temperature in kelvin from the integrated Sachs-Wolfe effect out to `z_max`."""

    def __init__(self, z_max: float = 6.0) -> None:
        self.distribution = RedshiftDistribution.window(0.0, z_max)
        self.terms = (terms.SachsWolfeTerm(terms.POTENTIAL),)


class KernelTracer(Tracer):
    """A field with your own radial kernel W in 1/Mpc: the integral of W(chi) delta dchi.

    Args:
        z: The concrete redshifts of a table; or, for a formula, the two ends of its range.
        kernel: The table's values; or a smooth `Evolution`, or a function of the `LineOfSight`.
        kind: The dependence on ell: "density", "convergence", "shear", "potential" (as the ISW
            effect) or "velocity" (as redshift-space distortions).
    """

    def __init__(self, z: Any, kernel: EvolutionLike, kind: str = "density") -> None:
        if kind not in _KERNEL_KINDS:
            raise make_unknown_name_error("kind of kernel", kind, _KERNEL_KINDS)
        function: Evolution = Constant(1.0)
        if callable(kernel):
            self.distribution = RedshiftDistribution.window(z[0], z[-1])
            function = to_evolution("kernel", kernel)
        else:
            table: Any = kernel
            self.distribution = RedshiftDistribution.from_table(z, table, normalise=False)
        self.terms = (terms.UserTerm(_KERNEL_KINDS[kind], function),)


def _build_alignment(alignment: Any) -> Evolution:
    """Build the ellipticity per unit tidal field from the `alignment` of `WeakLensing`."""
    if callable(alignment):
        return to_evolution("alignment", alignment)
    if isinstance(alignment, tuple | list) and len(alignment) == 2:
        return AlignmentResponse(to_evolution("alignment", alignment))
    raise InputError(
        "alignment must be a model such as NLA(1.0), a (z, values) table of A_IA or a function "
        f"of the line of sight, not {describe_value(alignment)}."
    )


def _to_distribution(
    z: ArrayLike | RedshiftDistribution, nz: ArrayLike | None
) -> RedshiftDistribution:
    if isinstance(z, RedshiftDistribution) and nz is None:
        return z
    if isinstance(z, RedshiftDistribution) or nz is None:
        raise InputError("Give either z and nz, or one RedshiftDistribution and then keywords.")
    return RedshiftDistribution.from_table(z, nz)
