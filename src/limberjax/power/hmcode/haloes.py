"""The population of haloes: their abundance, sizes and formation times."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from limberjax.numerics.fusion import materialize_array
from limberjax.numerics.interpolation import Quintic, gather_stencil, interpolate_uniform
from limberjax.power.hmcode.collapse import Collapse, CollapseHistory
from limberjax.power.hmcode.polynomials import evaluate_smooth_ramp, find_row_indices
from limberjax.power.hmcode.profiles import Profiles

# Peak heights: of the largest halo counted, and beyond which abundances would underflow.
_LN_MAX_PEAK_HEIGHT, _LN_UNDERFLOW_PEAK_HEIGHT = np.log(7.5), np.log(15.0)
# A halo forms when 1% of its mass collapses (Bullock et al. 2001).
_LN_CORE_RADIUS = np.log(0.01) / 3


class Haloes(NamedTuple):
    """Haloes on the size nodes of `Profiles`, as [z, halo] or [z, 1]."""

    ln_radius: jax.Array
    """Of the sphere, in Mpc, that holds the halo's mass at the mean density."""
    density: jax.Array
    """M^2 dn / dln(size) over the squared mean density and size^3, in Mpc^3."""
    compaction: jax.Array
    """The concentration divided by its minimum, B."""
    ln_largest: jax.Array
    """The radius in Mpc at which the largest halo's profile ends."""


@dataclass(frozen=True)
class Peaks:
    """Peak heights nu = delta_c / sigma at some redshifts, and the haloes that follow from them."""

    ln_radii: np.ndarray
    ln_sigma: jax.Array
    """As [z, radius]."""
    collapse: Collapse
    history: CollapseHistory

    def compute_sigma(self, radius: jax.Array | float) -> jax.Array:
        """Compute sigma at a radius in Mpc."""
        index = (jnp.log(radius) - self.ln_radii[0]) / self._ln_radius_step
        return jnp.exp(jax.vmap(interpolate_uniform, (0, None))(self.ln_sigma, index))

    def compute_effective_index(self) -> jax.Array:
        """Compute n_eff = -3 - dln sigma^2 / dln R where nu = 1."""
        return 2 * self._interpolate_peak_heights(self._reference_indices[:, 0])[1] - 3

    def build_haloes(self, nodes: Profiles, bloating: jax.Array | None) -> Haloes:
        """Build the haloes whose profiles are stretched by nu^bloating."""
        top, table = self._reference_indices[:, 1:], self._ln_heights
        ln_top = self.ln_radii[0] + self._ln_radius_step * top
        if bloating is None:
            eta = jnp.zeros_like(top)
            index = top + nodes.ln_size / self._ln_radius_step
        else:
            eta = bloating[:, None]
            ln_top += eta * jnp.clip(_LN_MAX_PEAK_HEIGHT, table[:, 2:3], table[:, -3:-2])
            index = find_row_indices(self.ln_radii + eta * table, ln_top + nodes.ln_size)
        core = index + _LN_CORE_RADIUS / self._ln_radius_step
        heights, slopes = self._interpolate_peak_heights(jnp.stack([index, core], axis=1))
        ln_height, slope = heights[:, 0], slopes[:, 0]

        volume = 4 / 3 * np.pi * jnp.exp(3 * (ln_top - eta * ln_height))
        density = volume * _compute_mass_fraction(ln_height) * slope / (1 + eta * slope)

        # A core that has yet to collapse forms now. The nodes must resolve that corner.
        ln_growth = self.collapse.ln_growth[:, None]
        ln_growth_since = evaluate_smooth_ramp(-heights[:, 1], 2 * nodes.spacing * slopes[:, 1])
        ln_a = self.history.compute_ln_scale_factor(
            jnp.hstack([ln_growth, ln_growth - ln_growth_since])
        )
        return Haloes(
            self.ln_radii[0] + self._ln_radius_step * index,
            density,
            jnp.exp(ln_a[:, :1] - ln_a[:, 1:] + self.collapse.ln_dolag[:, None]),
            ln_top - self.collapse.ln_overdensity[:, None] / 3,
        )

    @property
    def _ln_radius_step(self) -> float:
        return self.ln_radii[1] - self.ln_radii[0]

    @cached_property
    def _ln_heights(self) -> jax.Array:
        return self.collapse.ln_threshold[:, None] - self.ln_sigma

    @cached_property
    def _reference_indices(self) -> jax.Array:
        """The fractional radius indices of nu = 1 and of the maximum nu, as [z, 2]."""
        return find_row_indices(self._ln_heights, np.array([0.0, _LN_MAX_PEAK_HEIGHT]))

    def _interpolate_peak_heights(self, index: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Interpolate ln nu and dln nu / dln R at fractional radius indices, clipped to range."""
        inside = jnp.clip(index, 2, len(self.ln_radii) - 3)
        interval = materialize_array(jnp.minimum(inside.astype(jnp.int32), len(self.ln_radii) - 4))
        curve = Quintic.from_samples(jax.vmap(gather_stencil)(self._ln_heights, interval))
        t = materialize_array(inside - interval)
        ln_height, slope = (
            materialize_array(curve(t)),
            materialize_array(curve.differentiate()(t) / self._ln_radius_step),
        )
        # Below a cut-off in the linear spectrum the slope is zero, up to rounding.
        return ln_height, jnp.maximum(slope, 1e-6)


def _compute_mass_fraction(ln_height: jax.Array) -> jax.Array:
    """Compute the fraction of mass in haloes per unit ln nu (Sheth & Tormen 1999)."""
    ln_height = jnp.minimum(ln_height, _LN_UNDERFLOW_PEAK_HEIGHT)
    ln_scaled = np.log(0.707) + 2 * ln_height
    return 0.21616 * (1 + jnp.exp(-0.3 * ln_scaled)) * jnp.exp(ln_height - jnp.exp(ln_scaled) / 2)
