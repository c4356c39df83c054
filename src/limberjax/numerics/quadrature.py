"""Averages over a bin of angle."""

import numpy as np

ARCMIN = np.pi / 10_800
"""In radians."""

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(16)


def build_bin_quadrature(
    low: float, high: float, by_area: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Build angles in arcmin, and weights that average over an annulus by area or in ln(theta).

    Edges that bound no annulus give NaN weights, which are rejected if the point is used.
    """
    if not 0 < low < high:
        return np.array([low, high]), np.full(2, np.nan)
    theta = low * (high / low) ** ((_NODES + 1) / 2)
    weights = _WEIGHTS * (theta * np.sin(theta * ARCMIN) if by_area else 1)
    return theta, weights / weights.sum()
