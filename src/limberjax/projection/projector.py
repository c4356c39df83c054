"""`Projector`: angular power spectra from a cosmology and tracers, on grids chosen at set-up."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

import equinox as eqx
import jax
import numpy as np

from limberjax.cosmology import AnyCosmology
from limberjax.numerics.arrays import Values, mask_with_nan
from limberjax.projection.fftlog_grid import FFTLogGrid, build_fftlog_grid
from limberjax.projection.kernels import Pairs, TracerBatch
from limberjax.projection.limber import LimberIntegrals
from limberjax.projection.matter import ProjectionPower, tabulate_projection_power
from limberjax.projection.non_limber import compute_non_limber_correction
from limberjax.projection.perturbation_theory import PerturbationKinds, get_perturbation_kinds
from limberjax.projection.redshift_grid import GridRequirements, RedshiftGrid
from limberjax.solved_cosmology import SolvedCosmology
from limberjax.tracers.line_of_sight import LineOfSight


class ProjectedSpectra(NamedTuple):
    """The result of a `Projector`.

    Attributes:
        limber: C_ell in Limber's approximation, with any perturbation-theory terms, as [row, ell].
            The rows are those of `pairs`, and then the B-modes of `b_pairs`.
        non_limber_correction: The non-Limber C_ell less Limber's, as [pair, ell], at the
            multipoles given to `with_non_limber`; None without those.
        sight: The background on the redshift grid.
    """

    limber: jax.Array
    non_limber_correction: jax.Array | None
    sight: LineOfSight


class Projector(eqx.Module):
    """The Limber, non-Limber and perturbation-theory integrals for pairs of tracers.

    A likelihood calls it inside its own program, where the grids are NumPy constants.
    `project_in_stages` passes them as arguments instead, so that new grids do not recompile.

    Attributes:
        redshift_grid: The grid of the Limber integrals.
        ell: The multipoles of the Limber spectra, as a vector.
        pairs: The indices of the two tracers of each spectrum.
        b_pairs: The same for each B-mode spectrum.
        fftlog_grid: The grid of the non-Limber correction, which has its own multipoles.
    """

    redshift_grid: RedshiftGrid
    ell: Values
    pairs: Pairs = eqx.field(static=True)
    b_pairs: Pairs = eqx.field(static=True, default=())
    fftlog_grid: FFTLogGrid | None = None

    def with_non_limber(
        self,
        requirements: Sequence[GridRequirements],
        ell: np.ndarray,
        accuracy: float,
        *,
        round_up_size: bool,
    ) -> Self:
        """Return a copy that also computes the non-Limber correction at the ascending `ell`.

        The other arguments are as in `build_redshift_grid`.
        """
        grid = build_fftlog_grid(tuple(requirements), tuple(ell.tolist()), accuracy, round_up_size)
        return replace(self, fftlog_grid=grid)

    def __call__(
        self, cosmology: SolvedCosmology, batches: Sequence[TracerBatch]
    ) -> ProjectedSpectra:
        """Compute the spectra within the caller's trace. The cosmology's range is not checked."""
        cosmology, kinds = cosmology.solve("nonlinear"), get_perturbation_kinds(batches)
        power = tabulate_projection_power(
            cosmology, self.redshift_grid, self.ell, kinds, self._power_redshifts
        )
        integrals = self._build_integrals(power, batches)
        limber = integrals.compute_spectra(power, self.ell, self.b_pairs)
        correction = None
        if self.fftlog_grid is not None:
            correction = compute_non_limber_correction(
                cosmology, power, integrals, self.fftlog_grid
            )
        return ProjectedSpectra(limber, correction, power.sight)

    def project_in_stages(
        self, cosmology: AnyCosmology, batches: Sequence[TracerBatch]
    ) -> ProjectedSpectra:
        """Compute the spectra with up to three compiled programs. They are NaN out of range.

        A new kind of tracer then does not recompile the matter spectrum, which takes longest.
        """
        power = self._run_power_stage(cosmology, get_perturbation_kinds(batches))
        correction = None
        if self.fftlog_grid is not None:
            correction = _run_non_limber_stage(self, cosmology, power, batches)
        limber = _run_limber_stage(
            replace(self, fftlog_grid=None), power._replace(ln_amplitudes=None), batches
        )
        return ProjectedSpectra(limber, correction, power.sight)

    def compute_correction_in_stages(
        self, cosmology: AnyCosmology, batches: Sequence[TracerBatch]
    ) -> jax.Array:
        """Compute only the `non_limber_correction` of `project_in_stages`."""
        return _run_non_limber_stage(self, cosmology, self._run_power_stage(cosmology, ()), batches)

    @property
    def _power_redshifts(self) -> Values | None:
        return None if self.fftlog_grid is None else self.fftlog_grid.power_redshifts

    def _run_power_stage(
        self, cosmology: AnyCosmology, kinds: PerturbationKinds
    ) -> ProjectionPower:
        return _tabulate_checked_power(
            cosmology, self.redshift_grid, self.ell, kinds, self._power_redshifts
        )

    def _build_integrals(
        self, power: ProjectionPower, batches: Sequence[TracerBatch]
    ) -> LimberIntegrals:
        return LimberIntegrals(batches, power.sight, self.redshift_grid, self.pairs)


@partial(jax.jit, static_argnums=3)
def _tabulate_checked_power(
    cosmology: AnyCosmology,
    redshift_grid: RedshiftGrid,
    ell: jax.Array,
    kinds: PerturbationKinds,
    power_redshifts: jax.Array | None,
) -> ProjectionPower:
    solved = cosmology.solve("nonlinear")
    power = tabulate_projection_power(solved, redshift_grid, ell, kinds, power_redshifts)
    return power._replace(power=mask_with_nan(cosmology.is_valid(), power.power))


@jax.jit
def _run_limber_stage(
    projector: Projector, power: ProjectionPower, batches: Sequence[TracerBatch]
) -> jax.Array:
    integrals = projector._build_integrals(power, batches)
    return integrals.compute_spectra(power, projector.ell, projector.b_pairs)


@jax.jit
def _run_non_limber_stage(
    projector: Projector,
    cosmology: AnyCosmology,
    power: ProjectionPower,
    batches: Sequence[TracerBatch],
) -> jax.Array:
    assert projector.fftlog_grid is not None
    integrals = projector._build_integrals(power, batches)
    return compute_non_limber_correction(
        cosmology.solve("growth"), power, integrals, projector.fftlog_grid
    )
