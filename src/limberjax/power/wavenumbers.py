"""The fixed wavenumbers on which linear spectra are tabulated and integrated."""

from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from limberjax.numerics.arrays import Values
from limberjax.numerics.fusion import materialize_array
from limberjax.numerics.interpolation import Quintic, gather_stencil, interpolate_uniform

# In 1/Mpc. The top is where Halofit looks for the non-linear scale at high redshift.
K_RANGE = (3e-6, 1e7)

# The step in ln k is finest where the BAO oscillate fastest, and a rational function of
# ln k, so that finding a wavenumber's index in the table costs no logarithm.
_LN_K_FINEST = np.log(0.25)
_FINE_WIDTH = 1.5
_FINE_STEP = 0.017
_COARSE_STEP = 0.3
_GHOST_NODE_COUNT = 2  # nodes beyond each end, for the interpolation stencil


class WavenumberGrid(NamedTuple):
    """Nodes in ln(k Mpc), and weights that integrate over ln k."""

    ln_k: np.ndarray
    weights: np.ndarray
    accuracy: float

    def interpolate(self, table: jax.Array, ln_k: Values) -> jax.Array:
        """Interpolate a table of ln P at the nodes to `ln_k`; a power law beyond `K_RANGE`."""
        clipped_ln_k = jnp.clip(
            ln_k, self.ln_k[_GHOST_NODE_COUNT], self.ln_k[-1 - _GHOST_NODE_COUNT]
        )
        extrapolation = self._extrapolate_power_law(table, ln_k, clipped_ln_k)
        return (
            interpolate_uniform(table, self._compute_fractional_index(clipped_ln_k)) + extrapolation
        )

    def interpolate_rows(self, rows: Values, ln_k: Values) -> jax.Array:
        """Interpolate tables that broadcast against `ln_k`, faster than a map of `interpolate`."""
        nodes, length = self.ln_k, len(self.ln_k)
        clipped_ln_k = jnp.clip(ln_k, nodes[_GHOST_NODE_COUNT], nodes[-1 - _GHOST_NODE_COUNT])
        index = materialize_array(self._compute_fractional_index(clipped_ln_k))
        interval = materialize_array(
            jnp.clip(index.astype(jnp.int32), _GHOST_NODE_COUNT, length - 4)
        )
        row_starts = np.arange(0, rows.size, length, dtype=np.int32).reshape(rows.shape[:-1])
        samples = gather_stencil(jnp.ravel(rows), interval + row_starts)
        extrapolation = self._extrapolate_power_law(rows, ln_k, clipped_ln_k)
        return materialize_array(Quintic.from_samples(samples)(index - interval) + extrapolation)

    def _compute_fractional_index(self, ln_k: jax.Array) -> jax.Array:
        return self.accuracy * (
            _compute_grid_coordinate(ln_k) - _compute_grid_coordinate(self.ln_k[0])
        )

    def _extrapolate_power_law(
        self, table: Values, ln_k: Values, clipped_ln_k: jax.Array
    ) -> jax.Array:
        """Compute the linear change of ln P from `clipped_ln_k`, which is in range, to `ln_k`."""
        nodes = self.ln_k
        first_slope = (table[..., 1] - table[..., 0]) / (nodes[1] - nodes[0])
        last_slope = (table[..., -1] - table[..., -2]) / (nodes[-1] - nodes[-2])
        return jnp.where(ln_k < nodes[_GHOST_NODE_COUNT], first_slope, last_slope) * (
            ln_k - clipped_ln_k
        )


@cache
def build_wavenumber_grid(accuracy: float) -> WavenumberGrid:
    """Build the grid at this accuracy: about 260 nodes at 1."""
    first, last = accuracy * _compute_grid_coordinate(np.log(K_RANGE))
    coordinates = np.arange(first - _GHOST_NODE_COUNT, last + _GHOST_NODE_COUNT + 1) / accuracy
    dense_ln_k = np.linspace(np.log(K_RANGE[0]) - 5, np.log(K_RANGE[1]) + 5, 4000)
    ln_k = np.interp(coordinates, _compute_grid_coordinate(dense_ln_k), dense_ln_k)
    for _ in range(3):
        ln_k -= (_compute_grid_coordinate(ln_k) - coordinates) / _compute_node_density(ln_k)
    return WavenumberGrid(ln_k, 1 / (accuracy * _compute_node_density(ln_k)), accuracy)


def _compute_grid_coordinate(ln_k: Any) -> Any:
    x = ln_k - _LN_K_FINEST
    stretch_squared = 1 + (x / _FINE_WIDTH) ** 2
    root = jax.lax.rsqrt(stretch_squared) if isinstance(x, jax.Array) else stretch_squared**-0.5
    return x / _COARSE_STEP + x * root * (1 / _FINE_STEP - 1 / _COARSE_STEP)


def _compute_node_density(ln_k: np.ndarray) -> np.ndarray:
    stretch_squared = 1 + ((ln_k - _LN_K_FINEST) / _FINE_WIDTH) ** 2
    return 1 / _COARSE_STEP + stretch_squared**-1.5 * (1 / _FINE_STEP - 1 / _COARSE_STEP)
