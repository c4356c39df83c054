"""The grid of the non-Limber projection: points evenly spaced in ln distance, for FFTLog."""

import math
from collections.abc import Sequence
from functools import lru_cache

import equinox as eqx
import numpy as np
import scipy

from limberjax.errors import InputError
from limberjax.numerics.arrays import Values
from limberjax.numerics.hankel import compute_bessel_mellin_transform
from limberjax.projection.redshift_grid import (
    GridRequirements,
    compute_max_source_redshift,
    estimate_distance,
)
from limberjax.tracers.grid_hints import MAX_ALIASED_JUMP
from limberjax.tracers.terms import Bessel

BESSELS = tuple(Bessel)
NEAR_TAPER_WIDTH = 0.7
"""The width in ln distance of the taper that leaves the nearest matter to the Limber integral."""
NEAR_TAPER_MIDPOINT = 2.2 * NEAR_TAPER_WIDTH
HIGH_REDSHIFT = 15.0
"""Above this redshift the horizon is only a few grid points away."""

_MAX_POINTS = 8192
# A thin clustering n(z) may exceed that. These are the target and minimum numbers of points across
# its width, and the limit on the total.
_POINTS_PER_WIDTH, _MIN_POINTS_PER_WIDTH, _MAX_POINTS_IF_THIN = 5, 2.5, 131_072
_MAX_LN_STEP = 0.05
# The ratio of the step to that of the redshift grid at the same feature.
_STEP_PER_CELL = 1.8
# The Limber wavenumbers in 1/Mpc at the near taper, with and without sources near z = 0.
_K_TAPER_NEARBY, _K_TAPER = 50.0, 2.0
# The width of the transform's taper below the Nyquist frequency, in radians per unit ln distance.
_TAPER_WIDTH = 2.5
# Samples per grid point for kernels with discontinuities.
_OVERSAMPLING = 4
_POWER_REDSHIFT_COUNT = 3
# Limber's approximation cannot correct the interpolation of P(k) in redshift for an n(z) that is
# narrower than this in ln distance, so P(k) is evaluated at more redshifts.
_THIN_LN_WIDTH, _POWER_REDSHIFT_COUNT_IF_THIN = 0.01, 6
_TABLE_SIZE = 144


class FFTLogGrid(eqx.Module):
    """The radial grid, the wavenumbers of each multipole, and the transform between them.

    Point j lies at the distance r_0 exp(j ln_step). Sample i of a multipole's transform lies at the
    wavenumber exp((k_index_offset + max_k_index[ell] - i) ln_step) / r_0. Only r_0 depends on the
    cosmology.

    Attributes:
        transform: The factor on the Fourier transform of a kernel, as [Bessel, ell, frequency].
        unresolved_k_index: For each multipole, the index of the wavenumber that represents
            structure finer than the grid.
        table_z: Redshifts evenly spaced in ln z, from which those of the points are interpolated.
        power_redshifts: The redshifts between which the shape of P(k) is interpolated.
        point_count: The number of radial points.
        wavenumber_count: The number of wavenumbers of all multipoles together.
        has_high_redshift: Whether the grid extends beyond `HIGH_REDSHIFT`.
        oversampling: The samples of a kernel per point. Above 1 they are low-pass filtered.
    """

    ell: Values
    ln_step: Values
    k_index_offset: Values
    max_k_index: Values
    transform: Values
    unresolved_k_index: Values
    table_z: Values
    power_redshifts: Values
    point_count: int = eqx.field(static=True)
    wavenumber_count: int = eqx.field(static=True)
    has_high_redshift: bool = eqx.field(static=True)
    oversampling: int = eqx.field(static=True)

    @property
    def fft_length(self) -> int:
        """The length of the transform, which pads the kernels with zeros."""
        return 2 * (self.transform.shape[-1] - 1)


@lru_cache(maxsize=16)
def build_fftlog_grid(
    requirements: Sequence[GridRequirements],
    multipoles: tuple[float, ...],
    accuracy: float,
    round_up_size: bool,
) -> FFTLogGrid:
    """Build the grid for ascending `multipoles`; see `build_redshift_grid` for the rest."""
    ell = np.array(multipoles)
    local = [requirement for requirement in requirements if requirement.has_local_term]
    clustering = [requirement for requirement in local if requirement.has_clustering]
    has_nearby_sources = any(_has_nearby_sources(requirement) for requirement in local)
    taper_distance = (
        (ell[0] + 0.5) / (_K_TAPER_NEARBY if has_nearby_sources else _K_TAPER) / accuracy
    )
    z_max = max(compute_max_source_redshift(requirement) for requirement in requirements)
    span = max(np.log(estimate_distance(z_max) / taper_distance), 5) + NEAR_TAPER_MIDPOINT

    z, steps = np.hstack([np.empty((2, 0)), *map(_compute_ln_steps, local)])
    max_step = _MAX_LN_STEP / (2 if z_max > HIGH_REDSHIFT else 1)
    max_count = max(
        [_MAX_POINTS, *(_count_points_to_resolve(requirement, span) for requirement in clustering)]
    )
    count = _round_fft_size(
        min(span / steps.min(initial=max_step), max_count) * accuracy, round_up_size
    )
    step = span / (count - 6)
    min_distance = estimate_distance(z_max) * np.exp(-span)

    # Each transform spans x = k r from that of the finest radial structure down to where the Bessel
    # function is negligible at the farthest source.
    k_sharp = np.pi / np.maximum(steps, step) / estimate_distance(z)
    x_sharp = min(k_sharp.max(initial=0) * min_distance, np.pi / step)
    if any(requirement.has_jump_near_observer for requirement in clustering):
        # Frequencies beyond the transform's range would wrap around to its lowest wavenumbers.
        x_sharp = np.pi / step
    x_max = np.hypot(1.2 * (ell + 0.5), x_sharp + 3)
    x_min = (ell + 0.5) * np.exp(-4.5 * accuracy**0.5 / np.maximum(ell - 0.5, 0.5) ** (2 / 3))
    fft_length = _round_fft_size(count + np.log(x_max / x_min).max() / step, round_up_size)
    x_unresolved = np.hypot(ell + 0.5, 1.3 * np.pi / step)
    max_k_index, unresolved = (
        np.rint(np.log(x) / step).astype(np.int32) for x in (x_max, x_unresolved)
    )
    k_index_offset = min(max_k_index.min() - fft_length, unresolved.min() - count)
    wavenumber_count = max(max_k_index.max(), unresolved.max()) - k_index_offset + 1

    frequency = 2 * np.pi * np.fft.rfftfreq(fft_length, step)
    phase = np.exp(-1j * frequency * max_k_index[:, None] * step)
    # A sharp cut-off would cause ringing at the lowest wavenumbers, which have far more power.
    taper = scipy.special.erfc((frequency - frequency[-1]) / _TAPER_WIDTH + 3) / 2
    is_thin = any(_compute_ln_width(requirement) < _THIN_LN_WIDTH for requirement in clustering)
    redshift_count = _POWER_REDSHIFT_COUNT_IF_THIN if is_thin else _POWER_REDSHIFT_COUNT
    table_z = np.geomspace(min_distance / 3e4, 1.05 * z_max, _TABLE_SIZE - 2)
    ratio = table_z[1] / table_z[0]
    max_support = max(requirement.grid_hints.support[1] for requirement in requirements)
    s = 1.5 + 1j * frequency
    mellin = np.array([_compute_mellin_transform(bessel, ell[:, None], s) for bessel in BESSELS])
    return FFTLogGrid(
        ell=ell,
        ln_step=np.asarray(step),
        k_index_offset=np.asarray(k_index_offset),
        max_k_index=max_k_index - k_index_offset,
        transform=mellin * (phase * taper),
        unresolved_k_index=unresolved - k_index_offset,
        table_z=np.append(table_z, table_z[-1] * ratio ** np.array([1, 2])),
        power_redshifts=_select_power_redshifts(max_support, math.ceil(redshift_count * accuracy)),
        point_count=count,
        wavenumber_count=_round_fft_size(wavenumber_count, round_up_size),
        has_high_redshift=bool(z_max > HIGH_REDSHIFT),
        oversampling=_OVERSAMPLING if any(map(_is_aliased, clustering)) else 1,
    )


def _compute_ln_width(requirement: GridRequirements) -> float:
    """Compute the width in ln distance of the central range of n(z), at its highest resolved dz."""
    low, high = np.add(
        requirement.grid_hints.central_range, requirement.photo_z_range.resolved_dz_range[1]
    )
    return float(np.log(estimate_distance(high) / estimate_distance(low))) if low > 0 else math.inf


def _count_points_to_resolve(requirement: GridRequirements, span: float) -> float:
    """Count the points over `span`, in ln distance, that resolve the width of a clustering n(z)."""
    width_count = span / _compute_ln_width(requirement)
    excess = _MIN_POINTS_PER_WIDTH * width_count / _MAX_POINTS_IF_THIN
    if excess > 1:
        low, high = requirement.grid_hints.central_range
        raise InputError(
            f"The n(z) at z = {low:.4g} is {high - low:.2g} wide, but the non-Limber projection "
            f"needs a width of at least {excess * (high - low):.2g} there. Widen it, or set "
            "limber_above to 0 for Limber's approximation, which overestimates so thin a shell."
        )
    return min(_POINTS_PER_WIDTH * width_count, _MAX_POINTS_IF_THIN)


def _is_aliased(requirement: GridRequirements) -> bool:
    """Whether one sample per point would make spectra oscillate as a kernel crosses the grid."""
    _, steps, min_steps = _compute_feature_steps(requirement)
    z, heights = requirement.grid_hints.jumps
    has_jump = np.any((z > 0) & (heights > MAX_ALIASED_JUMP)) or requirement.has_jump_near_observer
    return bool(has_jump or np.any(steps < min_steps / 2))


def _compute_feature_steps(requirement: GridRequirements) -> np.ndarray:
    """Compute three rows: redshifts, the steps that resolve the kernel, and the smallest allowed.

    Finer structure is treated at `FFTLogGrid.unresolved_k_index`.
    """
    z, steps = np.hstack([requirement.grid_hints.features, requirement.table_features])
    min_steps = np.minimum(np.ptp(requirement.grid_hints.central_range) / 30, 0.004 * (1 + z))
    return np.array([z, _STEP_PER_CELL * steps, min_steps])


def _has_nearby_sources(requirement: GridRequirements) -> bool:
    """Whether the kernel is large near z = 0, which that of lensing is not."""
    hints, min_dz = requirement.grid_hints, requirement.photo_z_range.resolved_dz_range[0]
    is_lensing_plane = not hints.features.size and hints.support[0] == 0
    return not is_lensing_plane and hints.central_range[0] + min_dz < 0.03


def _compute_ln_steps(requirement: GridRequirements) -> np.ndarray:
    """Compute two rows: redshifts, and the step in ln distance that resolves the kernel at each."""
    z, steps, min_steps = _compute_feature_steps(requirement)
    steps = np.maximum(steps, min_steps)
    z = np.maximum(z + requirement.photo_z_range.resolved_dz_range[1], 1e-3)
    return np.array([z, np.log(estimate_distance(z + steps) / estimate_distance(z))])


def _compute_mellin_transform(bessel: Bessel, ell: np.ndarray, s: np.ndarray) -> np.ndarray:
    """Compute the integral of x^(s - 1) B(x) dx (Fang et al. 2020, arXiv:1911.11947, Sect. 2)."""
    if bessel is Bessel.PLAIN:
        return compute_bessel_mellin_transform(ell, s)
    if bessel is Bessel.SECOND_DERIVATIVE:
        return (s - 1) * (s - 2) * compute_bessel_mellin_transform(ell, s - 2)
    # The monopole of a potential diverges on large scales, and cannot be observed.
    return (ell >= 1) * compute_bessel_mellin_transform(np.maximum(ell, 1), s - 2)


def _select_power_redshifts(z_max: float, count: int) -> np.ndarray:
    """Select `count` redshifts below `z_max`, at Chebyshev nodes in the scale factor."""
    position = (1 + np.polynomial.chebyshev.chebpts1(count)) / 2
    return 1 / (1 - position * z_max / (1 + z_max)) - 1


def _round_fft_size(min_size: float, round_up_size: bool) -> int:
    """Round `min_size` up to a multiple of 8 for which the FFT is fast."""
    if round_up_size:
        min_size = 2 ** (math.ceil(2 * math.log2(min_size)) / 2)
    return 8 * scipy.fft.next_fast_len(math.ceil(min_size / 8), real=True)
