"""The sparse multipoles at which a spectrum is evaluated, and the interpolation between them."""

import math
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

import numpy as np
import scipy

from limberjax.numerics.cells import count_steps, distribute_points
from limberjax.numerics.interpolation import build_lagrange_matrix
from limberjax.projection.redshift_grid import estimate_distance
from limberjax.tracers.probes import Tracer
from limberjax.tracers.terms import DENSITY

BaoRanges: TypeAlias = tuple[tuple[float, float], ...]
"""The redshift range of each tracer whose spectra show the BAO."""

# Below this ell the ell factors vary too fast to interpolate, so spectra are evaluated directly.
_MIN_INTERPOLATED_ELL = 8.0
_SOUND_HORIZON = 150.0
_INTERPOLATION_TOLERANCE = 2e-4


class EllInterpolation(NamedTuple):
    """The interpolation of a spectrum in ell.

    Attributes:
        requested_ell: The multipoles at which the spectrum is needed, ascending.
        ell: The multipoles at which it is evaluated.
        interpolation_matrix: The linear map between them, as [requested_ell, ell].
    """

    requested_ell: np.ndarray
    ell: np.ndarray
    interpolation_matrix: np.ndarray


def build_ell_interpolation(
    requested_ell: np.ndarray, bao_ranges: BaoRanges, accuracy: float
) -> EllInterpolation:
    """Build the interpolation from sparse nodes, or the identity if those would not be fewer."""
    low, high = (
        requested_ell[requested_ell < _MIN_INTERPOLATED_ELL],
        requested_ell[requested_ell >= _MIN_INTERPOLATED_ELL],
    )
    nodes = _select_sparse_nodes(high[0], high[-1], bao_ranges, accuracy) if len(high) > 1 else high
    if len(high) <= len(nodes):
        return EllInterpolation(requested_ell, requested_ell, np.eye(len(requested_ell)))
    # ell C_ell is interpolated, as it is flatter than C_ell.
    interpolation = build_lagrange_matrix(np.log(nodes), np.log(high)) * nodes / high[:, None]
    return EllInterpolation(
        requested_ell,
        np.append(low, nodes),
        scipy.linalg.block_diag(np.eye(len(low)), interpolation),
    )


def get_bao_redshift_ranges(tracers: Iterable[Tracer]) -> BaoRanges:
    """Get the central redshift range of each tracer with a density term, which shows the BAO."""
    return tuple(
        tracer.distribution.outline.central_range
        for tracer in tracers
        if any(term.ell_dependence == DENSITY for term in tracer.terms)
    )


def _select_sparse_nodes(
    ell_min: float, ell_max: float, bao_ranges: BaoRanges, accuracy: float
) -> np.ndarray:
    """Select multipoles that resolve the BAO, until a tracer's radial depth averages them out."""
    ell = np.geomspace(ell_min, ell_max, 400)
    ln_steps = 0.13 + 0.2 / (1 + ell / 20) + 0.25 / (1 + 8000 / ell)
    for z_range in bao_ranges:
        z = np.maximum(z_range, 1e-3)
        near, far = estimate_distance(z)
        k = np.minimum(2 * ell / (near + far), 1)
        phase, depth = _SOUND_HORIZON * k, np.log(far / near) / 4.4
        ln_bao_amplitude = (
            np.log(0.07) - (k / 0.17) ** 1.6 - np.minimum((phase * depth / 2) ** 2, 50)
        )
        # The error of a quintic is 0.005 times the sixth power of the phase between nodes.
        ln_steps = np.minimum(
            ln_steps,
            np.exp((np.log(_INTERPOLATION_TOLERANCE / 0.005) - ln_bao_amplitude) / 6) / phase,
        )
    # The stencils are one-sided at the ends.
    ln_steps *= 1 - 0.5 * np.maximum(ell_min / ell, ell / ell_max) ** 3
    step_count = max(math.ceil(count_steps(ell, ell * ln_steps)[-1] * accuracy), 8)
    return distribute_points(ell, ell * ln_steps, step_count, 0)
