"""Correlation functions on the curved sky, as weights on a spectrum.

Each is the sum over ell of (2 ell + 1) / (4 pi) C_ell d^ell_mn(theta), with Wigner's d (Chisari et
al. 2019, arXiv:1812.05995, Sect. 2.5). The sum is tapered smoothly once d oscillates far faster
than any spectrum varies, which changes nothing measurable and fixes the highest ell from theta.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from limberjax.data.measurements import DataPoint
from limberjax.data.windows import Window
from limberjax.errors import InputError
from limberjax.numerics.quadrature import ARCMIN
from limberjax.two_point_statistics.base import ModeBands, TwoPointStatistic, build_validated_window
from limberjax.two_point_statistics.binning import Band
from limberjax.validity import Limit, check_limits

THETA_RANGE = (0.05, 10_800.0)
"""In arcmin."""

_MAX_ANGLES = 20_000
# The taper starts at this ell theta, or this ell if that is higher, and ends at twice it.
_TAPER_PHASE, _MIN_TAPER_ELL = 50.0, 900.0
# From this ell to twice it, the sum over integer ell passes smoothly to an integral in ln ell.
_TRANSITION_ELL, _LN_ELL_STEP = 1800, 0.015
_ANGLE_BATCH_SIZE = 512


@dataclass(frozen=True)
class CorrelationFunction(TwoPointStatistic):
    """A correlation function at one angle, or averaged over a window in theta.

    Attributes:
        spins: The indices m and n of Wigner's d.
        b_mode_sign: The function transforms C_ell + `b_mode_sign` C_ell^BB.
    """

    spins: tuple[int, int]
    b_mode_sign: int = 0

    def compute_weights(self, points: Sequence[DataPoint]) -> list[ModeBands]:
        windows = [build_validated_window(point, "theta", THETA_RANGE) for point in points]
        bands = self.transform_windows(windows)
        if not self.b_mode_sign:
            return [ModeBands(band) for band in bands]
        by_id = {
            key: ModeBands(band, Band(band.ell, self.b_mode_sign * band.weights))
            for key, band in {id(band): band for band in bands}.items()
        }
        return [by_id[id(band)] for band in bands]

    def transform_windows(self, windows: Sequence[Window]) -> list[Band]:
        """Transform weights over theta in arcmin to weights over ell. Equal windows share one."""
        keys = [(theta.tobytes(), weights.tobytes()) for theta, weights in windows]
        distinct = dict(zip(keys, windows, strict=True))
        angles = np.unique(np.concatenate([theta for theta, _ in distinct.values()]))
        if len(angles) > _MAX_ANGLES:
            raise InputError(
                f"A correlation function needs {len(angles):,} angles; the limit is "
                f"{_MAX_ANGLES:,}."
            )
        ell = select_correlation_ell(angles[0])
        matrix = compute_correlation_weights(self.spins, angles, ell)
        bands = {
            key: Band(ell, weights @ matrix[np.searchsorted(angles, theta)])
            for key, (theta, weights) in distinct.items()
        }
        return [bands[key] for key in keys]


@dataclass(frozen=True)
class TangentialShear(CorrelationFunction):
    """gamma_t, which includes the shear of a lens's point mass."""

    spins: tuple[int, int] = (2, 0)

    def compute_point_mass_response(self, point: DataPoint) -> float:
        theta, weights = point.build_window()
        return float(weights @ (theta * ARCMIN) ** -2)


def select_correlation_ell(min_theta: float) -> np.ndarray:
    """Select the multipoles for angles from `min_theta` in arcmin: integers, then logarithmic."""
    check_limits([Limit("theta in arcmin", min_theta, *THETA_RANGE)], "correlation functions")
    max_ell = 2 * max(_TAPER_PHASE / (min_theta * ARCMIN), _TRANSITION_ELL)
    sparse_ell = np.exp(np.arange(np.log(_TRANSITION_ELL), np.log(max_ell), _LN_ELL_STEP))
    return np.concatenate([np.arange(2.0 * _TRANSITION_ELL), sparse_ell])


def compute_correlation_weights(
    spins: tuple[int, int], theta: np.ndarray, ell: np.ndarray
) -> np.ndarray:
    """Compute the [theta, ell] matrix from a spectrum on `select_correlation_ell` to arcmin."""
    check_limits([Limit("theta in arcmin", theta, *THETA_RANGE)], "correlation functions")
    m, n = spins
    integer_ell, sparse_ell = np.split(ell, [2 * _TRANSITION_ELL])
    measure = np.append(
        _compute_taper(integer_ell / _TRANSITION_ELL),
        (1 - _compute_taper(sparse_ell / _TRANSITION_ELL)) * sparse_ell * _LN_ELL_STEP,
    )
    weights = np.empty((len(theta), len(ell)))
    for start in range(0, len(theta), _ANGLE_BATCH_SIZE):
        angle = theta[start : start + _ANGLE_BATCH_SIZE, None] * ARCMIN
        # Above the transition only small angles remain, where d is a Bessel function.
        asymptotic = np.sinc(angle / np.pi) ** -0.5 * special.jv(m - n, (sparse_ell + 0.5) * angle)
        wigner = np.hstack([_compute_wigner_d(m, n, angle[:, 0], len(integer_ell)), asymptotic])
        taper = _compute_taper(ell / np.maximum(_TAPER_PHASE / angle, _MIN_TAPER_ELL))
        weights[start : start + _ANGLE_BATCH_SIZE] = wigner * taper
    return weights * measure * (2 * ell + 1) / (4 * np.pi)


def _compute_taper(x: np.ndarray) -> np.ndarray:
    """Compute a taper from 1 at x = 1 to 0 at x = 2, whose Fourier transform decays fastest."""
    return np.where(x < 2, special.erfc((x - 1.5) / 0.14) / 2, 0.0)


def _compute_wigner_d(m: int, n: int, angle: np.ndarray, count: int) -> np.ndarray:
    """Compute d^ell_mn as [angle, ell] for ell < `count`, by the three-term recurrence in ell."""
    cosine, d = np.cos(angle), np.zeros((count, len(angle)))
    if m == 0:
        d[0], d[1] = 1, cosine
    else:
        norm = np.sqrt(special.comb(2 * m, m + n))
        d[m] = norm * np.cos(angle / 2) ** (m + n) * np.sin(angle / 2) ** (m - n)
    ell = np.arange(count, dtype=float)
    root = np.sqrt(np.maximum((ell**2 - m**2) * (ell**2 - n**2), 0))
    for j in range(max(m, 1), count - 1):
        step = (2 * j + 1) * (j * (j + 1) * cosine - m * n) * d[j]
        d[j + 1] = (step - (j + 1) * root[j] * d[j - 1]) / (j * root[j + 1])
    return d.T
