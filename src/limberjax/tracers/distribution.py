"""Redshift distributions n(z), with their photo-z shift and stretch."""

from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from limberjax.background.solution import Z_MAX
from limberjax.errors import InputError
from limberjax.numerics.arrays import Scalar, Values, is_concrete, mask_with_nan, to_float_scalar
from limberjax.numerics.cells import GHOST_CELL_COUNT, compute_cell_weights
from limberjax.numerics.fusion import broadcast_by_matmul
from limberjax.numerics.piecewise import (
    CubicPieces,
    PiecewiseCubic,
    validate_knots,
    validate_samples,
)
from limberjax.tracers.grid_hints import GridHints
from limberjax.validity import Limit, check_limits

MAX_SOURCE_REDSHIFT = 0.8 * Z_MAX
"""The background extends further, as a margin for nodes beyond the sources."""

# The fraction of a distribution that may fall beyond the last node before the result is NaN.
_MAX_TRUNCATED_FRACTION = 2e-5


class CellIntegrals(NamedTuple):
    """A distribution on a projection's cells."""

    nz_weights: jax.Array
    """The integral of n dz, as a weight for each cell."""
    nz_squared_weights: jax.Array
    """The same for n^2, which is exact even where the cells are too wide to resolve n."""


class NzInterpolant(eqx.Module):
    """The differentiable part of a `RedshiftDistribution`."""

    curve: PiecewiseCubic
    mean: Scalar
    dz: Scalar
    stretch: Scalar
    normalised: bool = eqx.field(static=True)

    def integrate_cells(self, edges: Values, antialias: bool = False) -> CellIntegrals:
        """Integrate through the antiderivatives, so that a shifted edge has the right gradient.

        With `antialias`, that gradient is also continuous as the edge crosses the cells. It needs
        cells of nearly equal width.
        """
        z = jnp.concatenate([np.array([0.0, Z_MAX]), edges])
        dz, stretch = broadcast_by_matmul(z, self.dz, self.stretch)
        table_z = self.mean + (z - dz - self.mean) / stretch
        curve_integrals, square_integrals = self.curve.compute_integrals(table_z)
        scale: Scalar = 1.0
        if self.normalised:
            total, truncated = (
                curve_integrals[1] - curve_integrals[0],
                curve_integrals[1] - curve_integrals[-1 - 2 * GHOST_CELL_COUNT],
            )
            scale = mask_with_nan(
                (jnp.abs(truncated) < _MAX_TRUNCATED_FRACTION * total) & (self.stretch > 0),
                1 / total,
            )
        at_edges = self._antialias_integral(table_z[2:]) if antialias else curve_integrals[2:]
        nz_weights, nz_squared_weights = (
            compute_cell_weights(at_edges),
            compute_cell_weights(square_integrals[2:]),
        )
        scales = broadcast_by_matmul(nz_weights, scale, scale**2 / self.stretch)
        return CellIntegrals(scales[0] * nz_weights, scales[1] * nz_squared_weights)

    def build_distorted_curve(self) -> CubicPieces:
        """Build the shifted, stretched and normalised n(z) as a function of redshift."""
        rows = jnp.asarray(self.curve.rows)
        knots = jnp.append(rows[:, 0], self.curve.end)
        coefficients = rows[:, 1:5] / self.stretch ** np.arange(1, 5)
        if self.normalised:
            ends = self.mean + (jnp.array([0.0, Z_MAX]) - self.dz - self.mean) / self.stretch
            coefficients /= jnp.diff(self.curve.compute_integrals(ends)[0])
        # In this form, equal knots of two tables stay bitwise equal at a stretch of 1.
        return CubicPieces(knots + self.dz + (self.stretch - 1) * (knots - self.mean), coefficients)

    def _antialias_integral(self, edges: jax.Array) -> jax.Array:
        """Average the antiderivative over a cell around each edge, and undo the smoothing."""
        half_width = jnp.asarray(jnp.gradient(edges)) / 2
        mean = self.curve.average_integral(edges - half_width, edges + half_width)
        slope = jnp.diff(mean) / jnp.where(jnp.diff(edges) > 0, jnp.diff(edges), 1)
        return mean - jnp.pad(jnp.diff(slope), 1) * half_width / 12


class RedshiftDistribution(eqx.Module):
    """An n(z) of any normalisation. It is zero outside its table, and cut at z = 0."""

    profile: NzInterpolant
    outline: GridHints = eqx.field(static=True)

    @classmethod
    def from_table(
        cls, z: ArrayLike, nz: ArrayLike, reference: ArrayLike | None = None, normalise: bool = True
    ) -> Self:
        """Build from point samples, with Akima interpolation as in CCL.

        Args:
            z: Ascending, concrete redshifts, at any spacing.
            nz: The samples. They may be traced, and gradients flow to each.
            reference: Typical concrete samples, for when `nz` are free parameters. They fix the
                interpolation's weights and the nodes, so that the curve is linear in `nz`. It
                needs no nodes where they vanish, so `nz` must vanish there too.
            normalise: False keeps the values as given, for a kernel rather than a distribution.
        """
        z = validate_knots("z", z)
        nz = validate_samples("n(z)", nz, len(z))
        typical = _get_concrete_values(nz)
        if reference is not None:
            typical = reference = np.asarray(validate_samples("reference", reference, len(z)))
        width = np.diff(z)
        area = (nz[1:] + nz[:-1]) / 2 * width
        _check_not_empty(z, area, typical, normalise)
        curve = PiecewiseCubic.from_akima(z, nz, reference)
        # Trapezoids, like the weights: the mean is only the pivot of a stretch.
        moment = ((nz * z)[1:] + (nz * z)[:-1]) @ width / 2
        mean = moment / area.sum() if normalise else 0.0
        return cls._from_curve(curve, mean, GridHints.from_samples(z, typical), normalise)

    @classmethod
    def from_histogram(cls, edges: ArrayLike, counts: ArrayLike) -> Self:
        """Build from galaxy counts, which are uniform between the concrete edges of each bin."""
        edges = validate_knots("The histogram's edges", edges)
        counts = validate_samples("The histogram's counts", counts, len(edges) - 1)
        heights = counts / np.diff(edges)
        _check_not_empty(edges, counts, _get_concrete_values(heights), normalise=True)
        mean = counts @ (edges[1:] + edges[:-1]) / 2 / counts.sum()
        outline = GridHints.from_steps(edges, _get_concrete_values(heights))
        return cls._from_curve(
            PiecewiseCubic.from_steps(edges, heights), mean, outline, normalised=True
        )

    @classmethod
    def window(cls, z_min: float, z_max: float, sharp: bool = True) -> Self:
        """Build an unnormalised top hat in redshift, which bounds a kernel given by a formula.

        `sharp=False` says that the kernel goes to zero at the ends, which then need no extra nodes.
        """
        edges, one = validate_knots("The redshift range", [z_min, z_max]), np.ones(1)
        outline = GridHints.from_steps(edges, one)
        if not sharp:
            outline = GridHints(outline.support, outline.central_range, b"")
        return cls._from_curve(
            PiecewiseCubic.from_steps(edges, one), 0.0, outline, normalised=False
        )

    def distorted(self, dz: ArrayLike = 0.0, stretch: ArrayLike = 1.0) -> Self:
        """Apply a photo-z shift and stretch: n(mean + (z - dz - mean) / stretch).

        The result is truncated at z = 0 and renormalised. A positive `dz` moves it to higher
        redshift, and a `stretch` above 1 widens it.
        """
        old = self.profile
        dz = old.dz + to_float_scalar("dz", dz)
        stretch = old.stretch * to_float_scalar("stretch", stretch)
        check_limits(self.build_limits(dz, stretch), "limberjax")
        return type(self)(
            NzInterpolant(old.curve, old.mean, dz, stretch, old.normalised), self.outline
        )

    def build_limits(self, dz: Scalar, stretch: Scalar) -> list[Limit]:
        """Build the limits on a total photo-z shift and stretch of the original table."""
        mean = self.profile.mean
        top = mean + dz + stretch * (self.outline.support[1] - mean)
        return [
            Limit("stretch", stretch, 1e-3),
            Limit("The top of n(z)", top, 1e-3, MAX_SOURCE_REDSHIFT),
        ]

    @classmethod
    def _from_curve(
        cls, curve: PiecewiseCubic, mean: ArrayLike, outline: GridHints, normalised: bool
    ) -> Self:
        check_limits(
            [Limit("The highest redshift", outline.support[1], 1e-3, MAX_SOURCE_REDSHIFT)],
            "limberjax",
        )
        return cls(
            NzInterpolant(curve, to_float_scalar("The mean", mean), 0.0, 1.0, normalised), outline
        )


def _get_concrete_values(values: Values) -> np.ndarray | None:
    return np.asarray(values) if is_concrete(values) else None


def _check_not_empty(
    edges: np.ndarray, area: Values, typical: np.ndarray | None, normalise: bool
) -> None:
    if typical is not None and not typical.any():
        raise InputError("n(z) is zero everywhere.")
    if normalise and is_concrete(area) and area[edges[1:] > 0].sum() <= 0:
        raise InputError("n(z) must have a positive integral over z > 0.")
