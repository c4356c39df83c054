"""Integrals of NFW profiles over halo size, as constant matrices.

A halo's Fourier profile u depends on k only through k times its radius. With radii and
wavenumbers on fixed nodes, both measured against the largest halo, only the concentration is left
to vary, and u is a polynomial in that. No sine or cosine integral is evaluated after set-up.
"""

import math
from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial import chebyshev, polynomial
from scipy.special import sici

from limberjax.numerics.interpolation import build_lagrange_matrix, interpolate_uniform

_HALO_COUNT = 28
# The step in ln(radius) at the largest halo, and the depth of the smallest below it.
_FIRST_STEP, _DEPTH = 0.17, 9.5
_LN_K_RANGE, _LN_K_STEP = (-3.5, 12.0), 0.45
_CONCENTRATION_TERM_COUNT = 11
_LN_CONCENTRATION_MAX = np.log1p(150.0)
# u grows as about c^1.4 at high k and not at all at low k. Dividing by half of that power
# minimises the variation that the polynomial must fit.
_CONCENTRATION_INDEX = 0.7


class Profiles(NamedTuple):
    """The nodes, in logarithms relative to the largest halo's radius, and the matrices."""

    ln_size: np.ndarray
    spacing: np.ndarray
    ln_k: np.ndarray
    volumes: np.ndarray
    """Weights that integrate size^3 times a function over ln(size)."""
    matrices: dict[int, np.ndarray]
    """The same with u or u^2 included, as [term and halo, k]."""

    def integrate(self, density: jax.Array, concentration: jax.Array, power: int) -> jax.Array:
        """Integrate density size^3 u^power over ln(size): [z, halo] to [z, k]."""
        ln_c = jnp.minimum(jnp.log(1 + concentration), _LN_CONCENTRATION_MAX)
        x = 2 * ln_c / _LN_CONCENTRATION_MAX - 1
        weight = density * jnp.exp(power * _CONCENTRATION_INDEX * ln_c)
        terms = jnp.hstack([weight * x**n for n in range(_CONCENTRATION_TERM_COUNT)])
        return terms @ self.matrices[power]

    def interpolate(self, ln_table: jax.Array, ln_k: jax.Array) -> jax.Array:
        """Interpolate a [z, k] table to `ln_k`, as [z, n]: constant below, a power law above."""
        position = (ln_k - self.ln_k[0]) / (self.ln_k[1] - self.ln_k[0])
        last = len(self.ln_k) - 3
        inside = jax.vmap(interpolate_uniform)(ln_table, jnp.clip(position, 2, last))
        slope = (ln_table[:, last + 1] - ln_table[:, last - 1]) / 2
        return inside + slope[:, None] * jnp.maximum(position - last, 0)


@cache
def build_profiles(accuracy: float) -> Profiles:
    """Build the nodes and matrices at this accuracy."""
    count = math.ceil(_HALO_COUNT * accuracy)
    # Small haloes matter only at the highest k, so the steps widen towards them.
    t = np.linspace(1, 0, count)
    even = _FIRST_STEP * (_HALO_COUNT - 1)
    ln_size = -even * t - (_DEPTH - even) * t**4
    ln_k = np.arange(_LN_K_RANGE[0], _LN_K_RANGE[1], _LN_K_STEP / accuracy)

    # Profiles oscillate faster than the nodes resolve, so they are integrated on a fine grid. Its
    # step divides that in ln k, so that one table of u serves every wavenumber.
    substeps = 32
    step = (ln_k[1] - ln_k[0]) / substeps
    fine = step * np.arange(-math.floor(_DEPTH / step), 1)
    quadrature = step * np.exp(3 * fine)[:, None] * build_lagrange_matrix(ln_size, fine)
    index = np.arange(len(fine)) + substeps * np.arange(len(ln_k))[:, None]
    x = np.exp(ln_k[0] + fine[0] + step * np.arange(index.max() + 1))

    nodes = chebyshev.chebpts1(_CONCENTRATION_TERM_COUNT)
    ln_c = _LN_CONCENTRATION_MAX * (nodes[:, None] + 1) / 2
    scaled = _compute_nfw_transform(x, np.expm1(ln_c)) * np.exp(-_CONCENTRATION_INDEX * ln_c)
    to_terms = np.linalg.inv(polynomial.polyvander(nodes, _CONCENTRATION_TERM_COUNT - 1))
    matrices = {
        power: ((to_terms @ scaled**power)[:, index] @ quadrature).swapaxes(1, 2)
        for power in (1, 2)
    }
    flattened = {power: matrix.reshape(-1, len(ln_k)) for power, matrix in matrices.items()}
    return Profiles(ln_size, np.gradient(ln_size), ln_k, quadrature.sum(axis=0), flattened)


def _compute_nfw_transform(k_radius: np.ndarray, c: np.ndarray) -> np.ndarray:
    """Compute u(k) of a truncated NFW profile of unit mass (Scoccimarro et al. 2001)."""
    x = k_radius / c
    (si_inner, ci_inner), (si_outer, ci_outer) = sici(x), sici(x + k_radius)
    transform = np.sin(x) * (si_outer - si_inner) + np.cos(x) * (ci_outer - ci_inner)
    return (transform - np.sin(k_radius) / (x + k_radius)) / (np.log1p(c) - c / (1 + c))
