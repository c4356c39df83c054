"""The public function for angular correlation functions."""

from functools import lru_cache
from itertools import pairwise

import jax
import numpy as np
from jax.typing import ArrayLike

from limberjax.cosmology import AnyCosmology
from limberjax.data.windows import Window
from limberjax.errors import InputError
from limberjax.numerics.arrays import is_concrete, to_float_array
from limberjax.numerics.piecewise import validate_knots
from limberjax.numerics.quadrature import build_bin_quadrature
from limberjax.projection.ell_interpolation import BaoRanges, get_bao_redshift_ranges
from limberjax.projection.spectra import angular_cl
from limberjax.tracers.probes import Tracer
from limberjax.two_point_statistics.binning import Binning, build_binning
from limberjax.two_point_statistics.real_space import CorrelationFunction
from limberjax.two_point_statistics.registry import STATISTICS


def correlation(
    cosmology: AnyCosmology,
    first: Tracer,
    second: Tracer,
    theta: ArrayLike,
    statistic: str | None = None,
    *,
    edges: bool = False,
    limber_above: float = 0,
) -> jax.Array:
    """A correlation function on the curved sky, at concrete angles in arcmin.

    It is the sum over ell of (2 ell + 1) / (4 pi) C_ell d_ell(theta), with the Wigner d-function of
    the two spins (Chisari et al. 2019, arXiv:1812.05995).

    Args:
        statistic: "xi_plus" or "xi_minus" for two shear tracers. Otherwise the tracers determine
            it: "xi", which is w(theta), or "gamma_t".
        edges: Take `theta` as the edges of bins, and average over the area of each.
        limber_above: See `angular_cl`.
    """
    shear_count = first.is_shear + second.is_shear
    functions = {
        tag.value: function
        for tag, function in STATISTICS.items()
        if isinstance(function, CorrelationFunction)
        and np.count_nonzero(function.spins) == shear_count
    }
    if statistic is None and len(functions) == 1:
        (statistic,) = functions
    if not isinstance(statistic, str) or statistic not in functions:
        raise InputError(
            f"For these tracers, statistic must be {' or '.join(map(repr, functions))}."
        )
    if not is_concrete(theta):
        raise InputError("theta must be concrete: close over it, or make it static under jit.")
    angles = validate_knots("theta", theta) if edges else np.asarray(to_float_array("theta", theta))
    if not angles.size:
        raise InputError("theta is empty.")
    binning = _build_correlation_binning(
        functions[statistic],
        tuple(angles.ravel().tolist()),
        edges,
        get_bao_redshift_ranges([first, second]),
        cosmology.accuracy,
    )
    spectrum = angular_cl(cosmology, first, second, binning.ell, limber_above=limber_above)
    if first.has_b_modes and second.has_b_modes:
        sign = functions[statistic].b_mode_sign
        spectrum += sign * angular_cl(cosmology, first, second, binning.ell, b_modes=True)
    values = binning.weights @ spectrum
    return values if edges else values.reshape(angles.shape)


@lru_cache(maxsize=32)
def _build_correlation_binning(
    function: CorrelationFunction,
    theta: tuple[float, ...],
    edges: bool,
    bao_ranges: BaoRanges,
    accuracy: float,
) -> Binning:
    if edges:
        windows = [Window(*build_bin_quadrature(*pair)) for pair in pairwise(theta)]
    else:
        windows = [Window(np.array([angle]), np.ones(1)) for angle in theta]
    bands = function.transform_windows(windows)
    return build_binning(bands, [0] * len(bands), bao_ranges, accuracy)
