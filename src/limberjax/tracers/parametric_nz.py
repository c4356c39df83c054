"""Parametric n(z), as samples on the caller's redshifts. Every parameter is differentiable."""

import jax.scipy.special
import numpy as np
import scipy
from jax.typing import ArrayLike

from limberjax.numerics.arrays import (
    Values,
    get_array_module,
    mask_with_nan,
    to_float_array,
    to_float_scalar,
)
from limberjax.numerics.piecewise import validate_knots, validate_samples
from limberjax.validity import Limit, check_limits, is_within_limits

_TINY = 1e-12


def gaussian_nz(z: ArrayLike, mean: ArrayLike, width: ArrayLike) -> Values:
    """Evaluate the normal density with this mean and standard deviation."""
    z, mean, width = (
        to_float_array("z", z),
        to_float_scalar("mean", mean),
        to_float_scalar("width", width),
    )
    limits = [Limit("width", width, _TINY)]
    check_limits(limits, "gaussian_nz")
    xp = get_array_module(z, mean, width)
    return _mask_outside_limits(
        limits, xp.exp(-0.5 * ((z - mean) / width) ** 2) / (np.sqrt(2 * np.pi) * width)
    )


def smail_nz(z: ArrayLike, z0: ArrayLike, alpha: ArrayLike = 2.0, beta: ArrayLike = 1.5) -> Values:
    """Evaluate (z / z0)^alpha exp(-(z / z0)^beta), unnormalised (Smail et al. 1994)."""
    z, z0 = to_float_array("z", z), to_float_scalar("z0", z0)
    alpha, beta = to_float_scalar("alpha", alpha), to_float_scalar("beta", beta)
    limits = [Limit("z0", z0, _TINY), Limit("alpha", alpha, _TINY), Limit("beta", beta, _TINY)]
    check_limits(limits, "smail_nz")
    xp = get_array_module(z, z0, alpha, beta)
    ratio = xp.where(z > 0, z, 1.0) / z0
    return _mask_outside_limits(limits, (z > 0) * ratio**alpha * xp.exp(-(ratio**beta)))


def tomographic_bins(
    z: ArrayLike, nz: ArrayLike, edges: ArrayLike, scatter: ArrayLike, offset: ArrayLike = 0.0
) -> Values:
    """Compute the true n(z) of each photo-z bin, as [bin, z] (Ma, Hu & Huterer 2006, Eq. 6).

    A galaxy's photometric redshift is normal, with mean z + offset (1 + z) and standard deviation
    scatter (1 + z). `edges` bound the bins in photometric redshift.
    """
    z = validate_knots("z", z)
    nz, edges = validate_samples("n(z)", nz, len(z)), to_float_array("edges", edges)
    scatter, offset = to_float_scalar("scatter", scatter), to_float_scalar("offset", offset)
    limits = [
        Limit("scatter", scatter, _TINY),
        Limit("The narrowest bin's width", get_array_module(edges).diff(edges).min(), _TINY),
    ]
    check_limits(limits, "tomographic_bins")
    sigmas = (edges[:, None] - z - offset * (1 + z)) / (scatter * (1 + z))
    below = (scipy if get_array_module(sigmas) is np else jax.scipy).special.ndtr(sigmas)
    return _mask_outside_limits(limits, nz * (below[1:] - below[:-1]))


def _mask_outside_limits(limits: list[Limit], values: Values) -> Values:
    return (
        np.asarray(values)
        if get_array_module(values) is np
        else mask_with_nan(is_within_limits(limits), values)
    )
