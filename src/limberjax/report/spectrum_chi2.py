"""The chi2 of each spectrum by itself."""

import numpy as np

from limberjax.analysis import Analysis


def compute_spectrum_chi2(
    analysis: Analysis, residuals: np.ndarray
) -> dict[tuple[str, ...], tuple[int, float]]:
    """Compute each spectrum's point count, and its chi2 under its own block of the covariance.

    `residuals` has the shape of `analysis.data`. A key is (statistic, tracer, tracer) for two-point
    data, and (label,) for all points of any other Gaussian part.
    """
    return {
        key: (len(rows), part.gaussian.compute_goodness_of_fit(residuals[part_rows], rows))
        for part, part_rows in analysis.gaussian_rows
        for key, rows in part.group_rows().items()
    }
