"""The transition from the non-Limber projection to Limber's approximation."""

import numpy as np

from limberjax.numerics.arrays import ArrayT
from limberjax.numerics.interpolation import evaluate_smooth_step
from limberjax.projection.ell_interpolation import (
    BaoRanges,
    EllInterpolation,
    build_ell_interpolation,
)

TAPER_END = 1.25
"""The non-Limber correction is complete up to `limber_above`, and 0 from this multiple of it."""


def compute_non_limber_taper(ell: ArrayT, limber_above: float) -> ArrayT:
    """Compute the weight of the non-Limber correction, which falls smoothly from 1 to 0."""
    return 1 - evaluate_smooth_step(2 * (ell / limber_above - 1) / (TAPER_END - 1) - 1)


def select_non_limber_ell(
    requested_ell: np.ndarray, limber_above: float, bao_ranges: BaoRanges, accuracy: float
) -> EllInterpolation | None:
    """Select the multipoles of the correction, for the ascending `requested_ell`.

    The interpolation matrix includes the taper. The result is None if that is 0 throughout.
    """
    low_ell = requested_ell[requested_ell < TAPER_END * limber_above]
    if not low_ell.size:
        return None
    _, ell, low_matrix = build_ell_interpolation(low_ell, bao_ranges, accuracy)
    interpolation_matrix = np.zeros((len(requested_ell), len(ell)))
    interpolation_matrix[: len(low_ell)] = (
        low_matrix * compute_non_limber_taper(low_ell, limber_above)[:, None]
    )
    return EllInterpolation(requested_ell, ell, interpolation_matrix)
