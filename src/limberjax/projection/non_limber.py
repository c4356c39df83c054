"""The non-Limber correction to C_ell, for the terms that are linear in the matter field.

The non-Limber spectrum is 2 / pi times the integral of k^2 T_a(k) T_b(k) dk, where T is the
integral of f(ell) W(chi) sqrt(P(k, z)) B(k chi) dchi. As in Fang et al. (2020, arXiv:1911.11947),
FFTLog transforms a spectrum that separates in k and z, and Limber's approximation is used for the
remainder. Here that spectrum is the non-linear one interpolated between a few redshifts, so the
remainder is small at every k, even if growth depends on scale.

Curved space is conformally flat. Distances are those of the flat space, and its wavenumbers are
rescaled at each redshift; the error is of order K / k^2.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from limberjax.numerics.arrays import Values, get_array_module
from limberjax.numerics.cells import GHOST_CELL_COUNT
from limberjax.numerics.fusion import materialize_array
from limberjax.numerics.interpolation import (
    evaluate_lagrange_basis,
    evaluate_smooth_step,
    find_fractional_index,
)
from limberjax.power.wavenumbers import build_wavenumber_grid
from limberjax.projection.fftlog_grid import (
    BESSELS,
    HIGH_REDSHIFT,
    NEAR_TAPER_MIDPOINT,
    NEAR_TAPER_WIDTH,
    FFTLogGrid,
)
from limberjax.projection.kernels import RadialKernels, TracerBatch, compute_radial_kernels
from limberjax.projection.limber import LimberIntegrals
from limberjax.projection.matter import ProjectionPower, compute_ln_flat_distance
from limberjax.projection.redshift_grid import RedshiftGrid
from limberjax.solved_cosmology import SolvedCosmology
from limberjax.tracers.line_of_sight import LineOfSight, evaluate_line_of_sight
from limberjax.tracers.terms import Bessel, EllDependence

# Above this many array elements in all, the multipoles are transformed one at a time.
_MAX_BATCH_ELEMENTS = 1_000_000
# The anti-aliasing filter, in units of the grid's Nyquist frequency.
_FILTER_CUTOFF, _FILTER_WIDTH = 0.82, 0.08


def compute_non_limber_correction(
    cosmology: SolvedCosmology, matter: ProjectionPower, limber: LimberIntegrals, grid: FFTLogGrid
) -> jax.Array:
    """Compute the non-Limber C_ell less Limber's, as [pair, ell], at `grid.ell`.

    Structure in n(z) that is finer than `grid` contributes the difference between the
    integrals of n^2 on the two grids, with the power at the resolution limit of `grid`.
    """
    assert matter.ln_amplitudes is not None
    xp, k_grid = get_array_module(grid), build_wavenumber_grid(cosmology.accuracy)
    sight, cells, ln_min_distance = _compute_grid_redshifts(cosmology, grid)
    ln_x_unresolved = (grid.unresolved_k_index + grid.k_index_offset) * grid.ln_step
    factors = xp.stack(
        [
            _compute_wave_factor(dependence, grid.ell, xp.exp(ln_x_unresolved))
            for _, dependence in limber.kernels.labels
        ]
    )
    ln_k = (grid.k_index_offset + np.arange(grid.wavenumber_count)) * grid.ln_step - ln_min_distance
    amplitudes = jnp.exp(k_grid.interpolate_rows(matter.ln_amplitudes, ln_k[:, None])).T
    rows = _compute_fftlog_integrands(limber.batches, sight, cells, grid)
    redshift_weights = _compute_redshift_weights(grid, sight.z[:: grid.oversampling]).T
    transformed = _compute_transformed_spectra(rows, redshift_weights, amplitudes, limber, grid)
    unresolved_amplitudes = jax.vmap(_slice_reversed, (None, 0, None))(
        amplitudes, grid.unresolved_k_index, grid.point_count
    )
    resolved = limber.sum_products(
        rows,
        materialize_array(jnp.sum(unresolved_amplitudes * redshift_weights, axis=1) ** 2),
        factors,
    )

    coarse = evaluate_line_of_sight(cosmology, limber.redshift_grid.coarse_z)
    ln_x = xp.append(xp.log(grid.ell + 0.5), ln_x_unresolved)
    ln_k = ln_x[:, None] - compute_ln_flat_distance(coarse)
    amplitude = k_grid.interpolate_rows(
        _compute_redshift_weights(grid, coarse.z) @ jnp.exp(matter.ln_amplitudes),
        jnp.clip(ln_k, k_grid.ln_k[2], k_grid.ln_k[-3]),
    )
    limber_power, unresolved_power = jnp.split(
        materialize_array((amplitude / coarse.transverse_distance) ** 2), 2
    )
    window = _compute_near_taper(compute_ln_flat_distance(matter.sight) - ln_min_distance) ** 2
    return (
        grid.ln_step * (transformed - resolved)
        + limber.integrate_with_factors(unresolved_power, factors, window)
        - limber.integrate_linear_terms(limber_power, grid.ell, window)
    )


def _compute_transformed_spectra(
    rows: jax.Array,
    redshift_weights: Values,
    amplitudes: jax.Array,
    limber: LimberIntegrals,
    grid: FFTLogGrid,
) -> jax.Array:
    """Compute the non-Limber spectra divided by the step in ln k, as [pair, ell].

    Args:
        rows: The FFTLog integrands, as [kernel, point].
        redshift_weights: The weight of each of `power_redshifts`, as [redshift, point].
        amplitudes: sqrt(P) / D, as [redshift, wavenumber of `grid`].
    """
    labels = limber.kernels.labels
    dependences = list(dict.fromkeys(dependence for _, dependence in labels))
    modes = jnp.fft.rfft(redshift_weights[:, None] * rows, grid.fft_length)
    # A tracer has at most one row for each `EllDependence`; a missing one reads a row of zeros.
    row_indices = np.full((len(dependences), len(limber.membership)), len(labels))
    for row, (tracer, dependence) in enumerate(labels):
        row_indices[dependences.index(dependence), tracer] = row
    padded = jnp.pad(modes, [(0, 0), (0, 1), (0, 0)])
    modes_by_dependence = [materialize_array(padded[:, indices]) for indices in row_indices]
    transforms = [
        dependence.factor(grid.ell)[:, None] * grid.transform[BESSELS.index(dependence.bessel)]
        for dependence in dependences
    ]

    def transform_multipole(arguments: tuple[list[Values], Values]) -> jax.Array:
        transform, max_k_index = arguments
        product = sum(
            factor * kernel_modes
            for factor, kernel_modes in zip(transform, modes_by_dependence, strict=True)
        )
        transformed = jnp.fft.irfft(product, grid.fft_length)
        amplitudes_at_k = _slice_reversed(amplitudes, max_k_index, grid.fft_length)
        transfer = materialize_array(
            sum(
                part * amplitude
                for part, amplitude in zip(transformed, amplitudes_at_k, strict=True)
            )
        )
        return 2 / np.pi * (transfer @ transfer.T)

    if 2 * modes_by_dependence[0].size * len(grid.ell) <= _MAX_BATCH_ELEMENTS:
        spectra = jax.vmap(transform_multipole)((transforms, grid.max_k_index))
    else:
        # Transforming again in a reverse pass is faster than keeping every multipole's transform.
        spectra = jax.lax.map(
            jax.checkpoint(transform_multipole, prevent_cse=False), (transforms, grid.max_k_index)
        )
    return spectra[:, *np.transpose(limber.pairs)].T


def _compute_grid_redshifts(
    cosmology: SolvedCosmology, grid: FFTLogGrid
) -> tuple[LineOfSight, RedshiftGrid, jax.Array]:
    """Locate the oversampled points of `grid` in this cosmology.

    Returns:
        The background at the points, their cells in redshift, and ln(distance / Mpc) of the first.
    """
    table = compute_ln_flat_distance(evaluate_line_of_sight(cosmology, grid.table_z))
    ln_min_distance = table[-3] - (grid.point_count - 2 - 2 * GHOST_CELL_COUNT) * grid.ln_step
    count, step = (grid.point_count * grid.oversampling, grid.ln_step / grid.oversampling)
    half_steps = np.arange(-2 * GHOST_CELL_COUNT - 1, 2 * (count + GHOST_CELL_COUNT))
    position = find_fractional_index(table, ln_min_distance + half_steps * step / 2)
    first, second = get_array_module(grid).log(grid.table_z[:2])
    z = materialize_array(jnp.exp(first + (second - first) * position))
    sight = evaluate_line_of_sight(
        cosmology, z[2 * GHOST_CELL_COUNT + 1 : -2 * GHOST_CELL_COUNT : 2]
    )
    sight = LineOfSight(sight.background, *map(materialize_array, sight[1:-1]))
    widths = sight.hubble * sight.transverse_distance * step
    cells = RedshiftGrid(z[::2], sight.z, widths, np.empty(0), np.empty(0))
    return sight._replace(cell_edges=cells.edges), cells, ln_min_distance


def _compute_fftlog_integrands(
    batches: Sequence[TracerBatch], sight: LineOfSight, cells: RedshiftGrid, grid: FFTLogGrid
) -> jax.Array:
    """Compute the FFTLog integrands W(chi) D(z) / sqrt(chi), tapered to zero at the nearest point.

    The factor chi^(-1/2), for the transverse distance chi, makes the Hankel transform unitary.

    Returns:
        An array of shape [kernel, point].
    """
    kernels = compute_radial_kernels(batches, sight, cells, antialias=grid.oversampling > 1)
    values = (
        _resample_high_redshift(kernels, batches, sight.z)
        if grid.has_high_redshift
        else kernels.values
    )
    scale = sight.growth_factor * jax.lax.rsqrt(sight.transverse_distance)
    ln_distance = np.arange(len(sight.z)) * (grid.ln_step / grid.oversampling)
    rows = materialize_array(values * scale * _compute_near_taper(ln_distance))
    return rows if grid.oversampling == 1 else materialize_array(_decimate_integrands(rows, grid))


def _decimate_integrands(rows: jax.Array, grid: FFTLogGrid) -> jax.Array:
    """Low-pass filter oversampled [kernel, sample] integrands, and return [kernel, point]."""
    frequency = np.linspace(0, 1, grid.fft_length // 2 + 1)
    response = scipy.special.erfc((frequency - _FILTER_CUTOFF) / _FILTER_WIDTH) / 2
    modes = jnp.fft.rfft(rows, grid.fft_length * grid.oversampling)[:, : len(frequency)]
    return jnp.fft.irfft(modes * (response / grid.oversampling))[:, : grid.point_count]


def _resample_high_redshift(
    kernels: RadialKernels, batches: Sequence[TracerBatch], z: Values
) -> jax.Array:
    """Return the kernels' values, with tabulated kernels sampled at `z` above `HIGH_REDSHIFT`.

    There z(distance) is too steep for an average over each cell.
    """
    density = kernels.density
    for batch in batches:
        if not batch.interpolant.normalised:
            rows = [
                row
                for row, (tracer_index, _) in enumerate(kernels.labels)
                if tracer_index in batch.tracer_indices
            ]
            sampled = jax.vmap(lambda nz: nz.curve.evaluate_within_table(z))(batch.interpolant)
            copies = len(rows) // len(sampled)
            density = density.at[np.array(rows)].set(jnp.tile(sampled, (copies, 1)))
    return kernels.values + kernels.per_source * (density - kernels.density) * (z > HIGH_REDSHIFT)


def _compute_near_taper(ln_distance: Values) -> jax.Array:
    """Compute the taper that rises from 0 at the first grid point, where `ln_distance` is 0, to 1.

    A step there would cause ringing at the lowest wavenumbers, which have far more power.
    """
    rise = jax.scipy.special.erfc((NEAR_TAPER_MIDPOINT - ln_distance) / NEAR_TAPER_WIDTH) / 2
    return rise * evaluate_smooth_step(2 * ln_distance / NEAR_TAPER_WIDTH - 1)


def _compute_redshift_weights(grid: FFTLogGrid, z: Values) -> Values:
    """Compute the weights that interpolate from `power_redshifts` to `z`, as [z, redshift]."""
    return evaluate_lagrange_basis(1 / (1 + grid.power_redshifts), 1 / (1 + z))


def _compute_wave_factor(dependence: EllDependence, ell: Values, x: Values) -> Values:
    """Compute a term's ell factor times B(x) / j(x), for a mode with k r = x."""
    if dependence.bessel is Bessel.SECOND_DERIVATIVE:
        return dependence.factor(ell) * ((ell + 0.5) ** 2 / x**2 - 1)
    return dependence.factor(ell) / x ** (2 if dependence.bessel is Bessel.OVER_SQUARE else 0)


def _slice_reversed(table: jax.Array, start: Values, length: int) -> jax.Array:
    """Slice `length` columns of `table`, backwards from column `start`."""
    first = table.shape[1] - 1 - start
    return materialize_array(jax.lax.dynamic_slice_in_dim(table[:, ::-1], first, length, axis=1))
