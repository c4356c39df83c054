"""The redshift grid of the Limber integrals.

Kernels are evaluated on fine cells that resolve the features of each n(z). The matter spectrum is
smoother and more expensive, so it is evaluated on coarse nodes and interpolated to the cells by a
constant matrix.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from limberjax.background.solution import Z_MAX
from limberjax.numerics.arrays import Values, is_concrete
from limberjax.numerics.cells import (
    GHOST_CELL_COUNT,
    compute_cell_weights,
    count_steps,
    distribute_points,
    limit_step_gradient,
)
from limberjax.numerics.interpolation import build_lagrange_matrix
from limberjax.tracers.evolution import collect_table_features
from limberjax.tracers.grid_hints import GridHints
from limberjax.tracers.probes import Tracer
from limberjax.tracers.terms import Bessel

_MAX_CELLS = 2048
# The maximum increase of the step per unit redshift away from a feature.
_MAX_STEP_GRADIENT = 0.2
# The approximate c / H0 in Mpc, for converting wavenumbers to redshifts.
_HUBBLE_DISTANCE = 4000.0
# The highest relevant wavenumbers in 1/Mpc, with and without sources near z = 0.
_K_MAX_NEARBY, _K_MAX = 1000.0, 100.0
# The margins above an n(z) for a photo-z shift or stretch of unknown size.
_DZ_MARGIN, _STRETCH_MARGIN = 0.3, 1.5
# The cell width at a step of a bias table, as a fraction of the width of n(z).
_MIN_TABLE_STEP = 2e-3
# The cell width in ln z wherever a discontinuity of n(z) near the observer may be shifted to.
_LN_STEP_AT_NEARBY_JUMP = 0.04


class PhotoZRange(NamedTuple):
    """The photo-z shifts and stretches of one tracer that the grids must cover.

    Attributes:
        resolved_dz_range: The range of dz over which the features of n(z) are resolved.
        max_dz: The largest shift.
        max_stretch: The largest stretch.
    """

    resolved_dz_range: tuple[float, float] = (0.0, 0.0)
    max_dz: float = 0.0
    max_stretch: float = 1.0

    @classmethod
    def from_tracer(cls, tracer: Tracer) -> Self:
        """Estimate the range from the tracer's present shift and stretch, with a margin."""
        profile = tracer.distribution.profile
        # Rounding keeps the grid fixed under small changes, as finite differences require.
        shift = round(float(profile.dz) * 20) / 20 if is_concrete(profile.dz) else 0.0
        stretch = round(float(profile.stretch)) if is_concrete(profile.stretch) else 1
        return cls((shift, shift), shift + _DZ_MARGIN, max(stretch, 1) * _STRETCH_MARGIN)


class GridRequirements(NamedTuple):
    """One tracer's requirements on the redshift and FFTLog grids.

    Attributes:
        grid_hints: The support and sharp features of n(z).
        photo_z_range: The photo-z shifts and stretches that the grid must cover.
        has_local_term: Whether a kernel is proportional to n(z), as for density and intrinsic
            alignment.
        has_rsd_term: Whether the tracer has redshift-space distortions.
        has_clustering: As `Tracer.has_clustering`.
        packed_table_features: `table_features` in a hashable form.
    """

    grid_hints: GridHints
    photo_z_range: PhotoZRange
    has_local_term: bool
    has_rsd_term: bool
    has_clustering: bool
    packed_table_features: bytes

    @classmethod
    def from_tracer(cls, tracer: Tracer, photo_z_range: PhotoZRange) -> Self:
        """Collect the requirements from a tracer's static fields."""
        if not tracer.distribution.profile.normalised:
            photo_z_range = PhotoZRange()
        return cls(
            tracer.distribution.outline,
            photo_z_range,
            has_local_term=any(term.is_local for term in tracer.terms),
            has_rsd_term=any(
                term.ell_dependence.bessel is Bessel.SECOND_DERIVATIVE for term in tracer.terms
            ),
            has_clustering=tracer.has_clustering,
            packed_table_features=collect_table_features((tracer.terms, tracer.loops)).tobytes(),
        )

    @property
    def has_jump_near_observer(self) -> bool:
        """Whether n(z) has a discontinuity that lies, or may be shifted to, just above z = 0."""
        z, photo_z_range = self.grid_hints.jumps[0], self.photo_z_range
        is_movable = photo_z_range.max_dz > 0 or photo_z_range.max_stretch != 1
        return bool(
            np.any((z + photo_z_range.resolved_dz_range[0] < 0.03) & ((z > 0) | is_movable))
        )

    @property
    def table_features(self) -> np.ndarray:
        """The redshifts and steps of the features of bias and amplitude tables within n(z)."""
        z, steps = np.frombuffer(self.packed_table_features).reshape(2, -1)
        low, high = np.add(self.grid_hints.central_range, self.photo_z_range.resolved_dz_range)
        steps = np.maximum(steps, _MIN_TABLE_STEP * np.ptp(self.grid_hints.central_range))
        return np.array([z, steps])[:, (z >= low - steps) & (z <= high + steps)]


class RedshiftGrid(NamedTuple):
    """The fine cells and the coarse nodes, in redshift.

    Attributes:
        edges: The edges of the cells, with `GHOST_CELL_COUNT` more at each end.
        z: The centres of the cells.
        weights: The quadrature weight of each cell, in redshift.
        coarse_z: The nodes at which the matter spectrum is evaluated.
        coarse_to_fine: The [cell, node] interpolation matrix.
    """

    edges: Values
    z: Values
    weights: Values
    coarse_z: Values
    coarse_to_fine: Values


@lru_cache(maxsize=32)
def build_redshift_grid(
    requirements: Sequence[GridRequirements], ell_min: float, accuracy: float, round_up_size: bool
) -> RedshiftGrid:
    """Build the grid that meets every tracer's requirements.

    Args:
        requirements: One for each tracer, as a tuple.
        ell_min: The lowest multipole that must be accurate.
        accuracy: The factor on the number of points.
        round_up_size: Round the sizes up to a few classes, so that other tracers can reuse the
            compiled program. Otherwise they are the smallest that keep the accuracy.
    """
    local = [requirement for requirement in requirements if requirement.has_local_term]
    has_nearby_sources = any(requirement.grid_hints.support[0] < 0.1 for requirement in local)
    z_min = (ell_min + 0.5) / (_K_MAX_NEARBY if has_nearby_sources else _K_MAX) / _HUBBLE_DISTANCE
    z_max = max(compute_max_source_redshift(requirement) for requirement in requirements)
    trial_z = np.geomspace(min(z_min, z_max / 1e3), min(1.3 * z_max, Z_MAX / 1.1), 400)
    # Below this redshift every multipole reads P(k) above the BAO scales, or has negligible weight.
    bao_z_min = min((ell_min + 0.5) / 0.3 / _HUBBLE_DISTANCE, 0.02)

    z, steps = _refine_steps(trial_z, _compute_cell_steps, list(map(_collect_features, local)))
    # The stencil spreads each source over the cells next to it.
    step_counts = count_steps(z, steps)
    required_steps = np.interp(z_max, z, step_counts) + 2 * GHOST_CELL_COUNT
    end = min(np.searchsorted(step_counts, required_steps), len(z) - 1) + 1
    z, steps = z[:end], steps[:end]
    cell_count = min(step_counts[end - 1], _MAX_CELLS)
    point_count = _round_point_count(cell_count, accuracy, 512 if round_up_size else None)
    points = distribute_points(z, steps, 2 * point_count, 2 * GHOST_CELL_COUNT)
    edges, centres = points[::2], points[2 * GHOST_CELL_COUNT + 1 : -2 * GHOST_CELL_COUNT : 2]

    trial_z = np.geomspace(centres[0], centres[-1], 400)
    bao_features = list(map(_compute_bao_features, local))
    z, steps = _refine_steps(trial_z, lambda z: _compute_spectrum_steps(z, bao_z_min), bao_features)
    point_count = _round_point_count(
        count_steps(z, steps)[-1], accuracy, 192 if round_up_size else None
    )
    coarse = distribute_points(z, steps, point_count - 1, 0)
    coarse_to_fine = build_lagrange_matrix(np.log(coarse), np.log(centres))
    return RedshiftGrid(edges, centres, compute_cell_weights(edges), coarse, coarse_to_fine)


def estimate_distance(z: Any) -> Any:
    """Estimate the comoving distance in Mpc, to about 10% for any usual cosmology."""
    return 4400 * z / (1 + z / 3)


def compute_max_source_redshift(requirement: GridRequirements) -> float:
    """Compute the upper end of a tracer's n(z) at its largest photo-z shift and stretch."""
    low, high = requirement.grid_hints.support
    stretched = (requirement.photo_z_range.max_stretch - 1) * (high - max(low, 0))
    return high + max(requirement.photo_z_range.max_dz, 0) + max(stretched, 0)


def _compute_cell_steps(z: np.ndarray) -> np.ndarray:
    """Compute the largest steps in redshift that resolve lensing kernels and the growth."""
    return 1 / (1 / (0.45 * z) + 1 / (0.06 * z + 0.012))


def _compute_spectrum_steps(z: np.ndarray, bao_z_min: float) -> np.ndarray:
    """Compute the largest steps in redshift that resolve P(ell / chi, z) under a broad kernel."""
    in_ln_z = 0.1 + 1.0 / (1 + (z / bao_z_min) ** 2) + 0.35 * z / (z + 5)
    return in_ln_z * z


def _collect_features(requirement: GridRequirements) -> np.ndarray:
    """Collect the redshifts and steps of a tracer's features, over its resolved photo-z shifts."""
    z, steps = requirement.grid_hints.features
    low, high = requirement.photo_z_range.resolved_dz_range
    shifted_z = z + np.linspace(low, high, 9 if high > low else 1)[:, None]
    if requirement.has_rsd_term:
        # Limber's velocity term reads the kernel at 1 + 1/ell times the distance.
        shifted_z = shifted_z * np.linspace(0.85, 1, 9)[:, None, None]
    nz_features = np.array([shifted_z.ravel(), np.broadcast_to(steps, shifted_z.shape).ravel()])
    features = [nz_features, requirement.table_features]
    if requirement.has_clustering and requirement.has_jump_near_observer:
        # The gradient by a shift reads the integrand at the centre of the cell that holds the jump.
        nearby = np.geomspace(1e-5, 0.05 + max(high, 0), 60)
        features.append(np.array([nearby, _LN_STEP_AT_NEARBY_JUMP * nearby]))
    return np.hstack(features)


def _compute_bao_features(requirement: GridRequirements) -> np.ndarray:
    """Compute redshifts and steps across a narrow kernel, which does not average out the BAO."""
    low, high = np.add(
        requirement.grid_hints.central_range, requirement.photo_z_range.resolved_dz_range
    )
    low = max(low * (0.85 if requirement.has_rsd_term else 1), abs(high) / 100)
    z = np.geomspace(low, max(high, low), 12)
    return np.array([z, (0.04 + 0.015 * np.log(z[-1] / low)) * z * np.sqrt(1 + z)])


def _refine_steps(
    trial_z: np.ndarray,
    compute_base_steps: Callable[[np.ndarray], np.ndarray],
    features: list[np.ndarray],
) -> tuple[np.ndarray, np.ndarray]:
    """Compute ascending redshifts and the step at each, which is reduced near `features`."""
    z, steps = np.hstack([np.array([trial_z, np.full_like(trial_z, np.inf)]), *features])
    inside = np.flatnonzero((z >= trial_z[0]) & (z <= trial_z[-1]))
    order = inside[np.argsort(z[inside])]
    z, steps = limit_step_gradient(
        z[order], np.minimum(steps[order], 10 * trial_z[-1]), _MAX_STEP_GRADIENT
    )
    distinct = np.diff(z, prepend=0) > 1e-9 * z
    return z[distinct], np.minimum(steps, compute_base_steps(z))[distinct]


def _round_point_count(count: float, accuracy: float, min_size_class: int | None) -> int:
    if min_size_class is not None:
        count = min_size_class * 2 ** max(math.ceil(math.log2(count / min_size_class)), 0)
    return 8 * math.ceil(max(count, 24) * accuracy / 8)
