"""Separation of the BAO from a linear spectrum, as CAMB's HMcode does."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np

from limberjax.background.parameters import Parameters
from limberjax.numerics.interpolation import build_lagrange_matrix
from limberjax.power.fitting import EisensteinHu
from limberjax.power.wavenumbers import WavenumberGrid, build_wavenumber_grid

_SMOOTHING_WIDTH = 0.25  # in ln k
# In 1/Mpc: the range of the BAO, and the wider range that their smoothing reads.
_K_BAO = (4e-3, 1.5)
_K_READ = (1e-3, 6.0)


def compute_bao_fraction(
    params: Parameters, grid: WavenumberGrid, ln_power: jax.Array
) -> jax.Array:
    """Compute 1 - P_smooth / P on the grid, from ln P there."""
    node_slice, bao_filter, pad_widths = _build_bao_filter(grid.accuracy)
    ln_k = grid.ln_k[node_slice]
    transfer = EisensteinHu(wiggles=False).transfer(params, np.exp(ln_k))
    ratio = jnp.exp(ln_power[node_slice] - params.n_s * ln_k) / transfer**2
    return jnp.pad(bao_filter @ ratio / ratio, pad_widths)


@cache
def _build_bao_filter(accuracy: float) -> tuple[slice, np.ndarray, tuple[int, int]]:
    """Build the slice of nodes, the high-pass filter on them, and the padding to the full grid."""
    grid = build_wavenumber_grid(accuracy)
    first, end = np.searchsorted(grid.ln_k, np.log(_K_READ)).tolist()
    ln_k = grid.ln_k[first:end]
    fine = np.linspace(ln_k[0], ln_k[-1], 2000)
    gaussian = np.exp(-0.5 * np.minimum(((ln_k[:, None] - fine) / _SMOOTHING_WIDTH) ** 2, 100))
    smoothing = gaussian / gaussian.sum(axis=1, keepdims=True) @ build_lagrange_matrix(ln_k, fine)
    is_in_bao_range = (ln_k > np.log(_K_BAO[0])) & (ln_k < np.log(_K_BAO[1]))
    bao_filter = is_in_bao_range[:, None] * (np.eye(len(ln_k)) - smoothing)
    return slice(first, end), bao_filter, (first, len(grid.ln_k) - end)
