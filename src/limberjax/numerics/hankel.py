"""The spherical Bessel transform of a power law: the kernel of FFTLog (Hamilton 2000)."""

import numpy as np
import scipy


def compute_bessel_mellin_transform(ell: np.ndarray, s: np.ndarray | float) -> np.ndarray:
    """Compute the integral of x^(s - 1) j_ell(x) dx, continued to any complex s that is not a pole.

    It is 2^(s - 2) sqrt(pi) Gamma((ell + s) / 2) / Gamma((3 + ell - s) / 2) (DLMF 10.22.43).
    """
    loggamma = scipy.special.loggamma
    ratio = loggamma((ell + s) / 2) - loggamma((3 + ell - s) / 2)
    return np.sqrt(np.pi) * np.exp((s - 2) * np.log(2) + ratio)
