"""The factors of the projection integrands that do not depend on the tracers."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from limberjax.numerics.arrays import Values, get_array_module
from limberjax.numerics.fusion import materialize_array
from limberjax.power.wavenumbers import build_wavenumber_grid
from limberjax.projection.perturbation_theory import (
    PerturbationKinds,
    PerturbationSpectra,
    compute_perturbation_spectra,
)
from limberjax.projection.redshift_grid import RedshiftGrid
from limberjax.solved_cosmology import SolvedCosmology
from limberjax.tracers.line_of_sight import LineOfSight, evaluate_line_of_sight


class ProjectionPower(NamedTuple):
    """The background and the matter spectrum on a projection's grids.

    Attributes:
        sight: The background on the fine cells.
        power: P((ell + 1/2) / chi, z) / (chi D)^2, which interpolates well, as [ell, coarse node].
        perturbation_spectra: The one-loop spectra over chi^2, for each requested kind.
        ln_amplitudes: For the non-Limber projection, ln(sqrt(P) / D) as [redshift, k]. Here k is
            that of `build_wavenumber_grid`, in the conformally flat space.
    """

    sight: LineOfSight
    power: jax.Array
    perturbation_spectra: tuple[PerturbationSpectra, ...]
    ln_amplitudes: jax.Array | None


def tabulate_projection_power(
    cosmology: SolvedCosmology,
    redshift_grid: RedshiftGrid,
    ell: Values,
    kinds: PerturbationKinds,
    power_redshifts: Values | None = None,
) -> ProjectionPower:
    """Tabulate a `ProjectionPower`. It has `ln_amplitudes` if `power_redshifts` are given."""
    coarse = evaluate_line_of_sight(cosmology, redshift_grid.coarse_z)
    ln_distance = jnp.log(coarse.transverse_distance)
    ln_k = get_array_module(ell).log(ell + 0.5)[:, None] - ln_distance
    if power_redshifts is None:
        ln_power, ln_amplitudes = cosmology.compute_ln_power(ln_k, redshift_grid.coarse_z), None
    else:
        ln_power, ln_amplitudes = _compute_power_and_amplitudes(
            cosmology, ln_k, redshift_grid.coarse_z, power_redshifts
        )
    power = materialize_array(jnp.exp(ln_power - 2 * (ln_distance + jnp.log(coarse.growth_factor))))
    inverse_area = coarse.transverse_distance**-2
    perturbation_spectra = (
        compute_perturbation_spectra(cosmology, kinds, ln_k, power, inverse_area) if kinds else ()
    )
    return ProjectionPower(
        evaluate_line_of_sight(cosmology, redshift_grid.z, redshift_grid.edges),
        power,
        perturbation_spectra,
        ln_amplitudes,
    )


def compute_ln_flat_distance(sight: LineOfSight) -> jax.Array:
    """Compute ln(distance / Mpc) in the flat space of which a curved one is a conformal image.

    That distance is 2 tan(chi / 2), in units of a closed space's radius.
    """
    derivative = sight.background.compute_transverse_derivative(sight.distance)
    return jnp.log(2 * sight.transverse_distance / (1 + derivative))


def _compute_power_and_amplitudes(
    cosmology: SolvedCosmology, ln_k: Values, z: Values, power_redshifts: Values
) -> tuple[jax.Array, jax.Array]:
    """Compute ln P at `ln_k` and `z`, and `ProjectionPower.ln_amplitudes`.

    The amplitudes' wavenumbers are appended as further columns, so that the non-linear model is
    compiled only once.
    """
    sight = evaluate_line_of_sight(cosmology, power_redshifts)
    grid_ln_k = build_wavenumber_grid(cosmology.accuracy).ln_k
    ln_stretch = compute_ln_flat_distance(sight) - jnp.log(sight.transverse_distance)
    column_count = math.ceil(len(grid_ln_k) / len(ln_k))
    folded = np.resize(grid_ln_k, (len(ln_k), column_count, 1)) + ln_stretch
    xp = get_array_module(z, power_redshifts)
    ln_power = cosmology.compute_ln_power(
        jnp.hstack([ln_k, folded.reshape(len(ln_k), -1)]),
        xp.append(z, xp.tile(power_redshifts, column_count)),
    )
    at_redshifts = ln_power[:, len(z) :].reshape(-1, len(power_redshifts))[: len(grid_ln_k)]
    ln_amplitudes = materialize_array((at_redshifts / 2 - jnp.log(sight.growth_factor)).T)
    return ln_power[:, : len(z)], ln_amplitudes
