"""The Gaussian covariance of bandpowers."""

import numpy as np


def compute_gaussian_covariance(
    total_power: np.ndarray,
    mode_counts: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    band: np.ndarray,
) -> np.ndarray:
    """Compute Cov(C_ab, C_cd) = (T_ac T_bd + T_ad T_bc) / mode count in each band (Knox 1995).

    Args:
        total_power: Signal plus noise, as [tracer, tracer, band].
        mode_counts: The sky fraction times the sum of 2 ell + 1, for each band.
        first, second, band: The indices of each data point's tracers and band.

    Returns:
        An array of shape [point, point].
    """
    covariance = np.zeros((len(band), len(band)))
    for band_index, mode_count in enumerate(mode_counts):
        rows, power = np.flatnonzero(band == band_index), total_power[..., band_index]
        a, b, c, d = first[rows, None], second[rows, None], first[rows], second[rows]
        products = power[a, c] * power[b, d] + power[a, d] * power[b, c]
        covariance[np.ix_(rows, rows)] = products / mode_count
    return covariance
