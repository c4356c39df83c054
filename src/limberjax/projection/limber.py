"""Limber's approximation for any list of pairs of tracers (arXiv:2310.08306, Eq. 2)."""

from collections.abc import Sequence
from functools import cached_property
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np

from limberjax.numerics.arrays import Scalar, Values, get_array_module
from limberjax.numerics.fusion import materialize_array
from limberjax.numerics.interpolation import (
    evaluate_smooth_step,
    find_fractional_index,
    interpolate_columns,
)
from limberjax.projection.kernels import (
    Pairs,
    TracerBatch,
    add_overlaps,
    compute_radial_kernels,
    gather_rows,
    multiply_kernels,
)
from limberjax.projection.matter import ProjectionPower
from limberjax.projection.perturbation_theory import PerturbationIntegrals
from limberjax.projection.redshift_grid import RedshiftGrid
from limberjax.tracers.line_of_sight import LineOfSight
from limberjax.tracers.terms import Bessel, EllDependence


class LimberIntegrals:
    """The Limber integrals of the tracers' kernels, in pairs, against any matter spectrum.

    A `power` argument is P / (chi D)^2 as [ell, coarse node], and results are [pair, ell]. In
    curved space, k and the area use the transverse distance.
    """

    def __init__(
        self,
        batches: Sequence[TracerBatch],
        sight: LineOfSight,
        redshift_grid: RedshiftGrid,
        pairs: Pairs,
    ) -> None:
        self.batches, self.sight, self.redshift_grid, self.pairs = (
            batches,
            sight,
            redshift_grid,
            pairs,
        )
        self.kernels = add_overlaps(
            compute_radial_kernels(batches, sight, redshift_grid), batches, redshift_grid, pairs
        )
        self._measure = redshift_grid.weights / sight.hubble * sight.growth_factor**2
        rows_by_tracer: dict[int, list[int]] = {}
        for row, (tracer, _) in enumerate(self.kernels.labels):
            rows_by_tracer.setdefault(tracer, []).append(row)
        self._pair_indices, self._left_rows, self._right_rows = np.transpose(
            [
                (index, *rows)
                for index, (first, second) in enumerate(pairs)
                for rows in product(rows_by_tracer[first], rows_by_tracer[second])
            ]
        )

    def compute_spectra(
        self, matter: ProjectionPower, ell: Values, b_pairs: Pairs = ()
    ) -> jax.Array:
        """Compute C_ell of all terms for `pairs`, followed by the B-modes of `b_pairs`."""
        spectra = self.integrate_linear_terms(matter.power, ell)
        if b_pairs:
            spectra = jnp.pad(spectra, [(0, len(b_pairs)), (0, 0)])
        if matter.perturbation_spectra:
            factors = self._compute_ell_factors(ell)
            integrals = PerturbationIntegrals(
                self.sight, self.redshift_grid, self.kernels, factors, self._measure
            )
            spectra += integrals(matter.perturbation_spectra, self.batches, self.pairs, b_pairs)
        return spectra

    def integrate_linear_terms(
        self, power: jax.Array, ell: Values, window: Scalar = 1.0
    ) -> jax.Array:
        """Compute C_ell of the terms linear in the matter field, with a `window` over the cells."""
        factors = self._compute_ell_factors(ell)
        spectra = self.integrate_with_factors(power, factors, window)
        if not any(_is_velocity(dependence) for _, dependence in self.kernels.labels):
            return spectra
        weights = power @ self.redshift_grid.coarse_to_fine.T * (self._measure * window)
        return spectra + self._integrate_velocity_terms(weights, ell, factors)

    def integrate_with_factors(
        self, power: jax.Array, factors: Values, window: Scalar
    ) -> jax.Array:
        """Integrate the kernels' products, with the ell `factors` of each row as [row, ell]."""
        measure, coarse_to_fine = self._measure * window, self.redshift_grid.coarse_to_fine
        if len(self._pair_indices) < 2 * len(power):
            spectra = (self._products * measure) @ coarse_to_fine @ power.T
        else:
            spectra = self._products @ (power @ coarse_to_fine.T * measure).T
        return self._sum_by_pair(spectra, factors)

    def sum_products(self, rows: jax.Array, weights: jax.Array, factors: Values) -> jax.Array:
        """Sum the products of kernel `rows` on another grid, with [ell, point] `weights`."""
        products = gather_rows(rows, self._left_rows) * gather_rows(rows, self._right_rows)
        return self._sum_by_pair(products @ weights.T, factors)

    @cached_property
    def membership(self) -> np.ndarray:
        """The [tracer, row] matrix that is 1 where a row of the kernels belongs to the tracer."""
        tracers = np.array([tracer for tracer, _ in self.kernels.labels])
        return np.eye(tracers.max() + 1)[:, tracers]

    @cached_property
    def _products(self) -> jax.Array:
        return multiply_kernels(self.kernels, self.kernels, self._left_rows, self._right_rows)

    def _sum_by_pair(self, row_integrals: jax.Array, factors: Values) -> jax.Array:
        spectra = row_integrals * (factors[self._left_rows] * factors[self._right_rows])
        if len(self._pair_indices) == len(self.pairs):
            return spectra
        return jax.ops.segment_sum(
            spectra, self._pair_indices, len(self.pairs), indices_are_sorted=True
        )

    def _compute_ell_factors(self, ell: Values) -> Values:
        return get_array_module(ell).stack(
            [_compute_limber_factor(dependence, ell) for _, dependence in self.kernels.labels]
        )

    def _integrate_velocity_terms(
        self, weights: jax.Array, ell: Values, factors: Values
    ) -> jax.Array:
        """Integrate every product with a velocity term. `weights` is the measure times the power.

        j'' is a combination of j at ell and ell + 1, whose delta functions lie at two distances
        (Chisari et al. 2019, arXiv:1812.05995, Sect. 2.4). Between those, P grows as D^2.
        """
        sight, values = self.sight, self.kernels.values
        velocity_rows = np.flatnonzero(
            [_is_velocity(dependence) for _, dependence in self.kernels.labels]
        )
        near, far = ell[:, None] + 0.5, ell[:, None] + 1.5
        ln_distance = materialize_array(jnp.log(sight.distance))
        ln_ratio, undisplaced_factor = (
            get_array_module(ell).log(far / near),
            -(2 * near - 0.75) / near**2,
        )
        is_sharp = any(batch.has_sharp_velocity for batch in self.batches)
        undisplaced = materialize_array(values[velocity_rows].T)
        displace = _displace_cell_means if is_sharp else _displace_samples
        displaced = displace(undisplaced * sight.growth_factor[:, None], ln_distance, ln_ratio)
        velocities = materialize_array(
            (2 * (near / far) ** 0.5 / far / sight.growth_factor)[..., None] * displaced
            + undisplaced_factor[..., None] * undisplaced
        )
        weighted = materialize_array(velocities * weights[..., None])
        velocity_membership = self.membership[:, velocity_rows]
        velocity_cross = jnp.einsum("lzm,rz->lmr", weighted, values) * factors.T[:, None]
        velocity_auto = jnp.einsum("lzm,lzn->lmn", weighted, velocities)
        half = jnp.einsum(
            "sm,lmt->stl",
            velocity_membership,
            velocity_cross @ self.membership.T + velocity_auto @ velocity_membership.T / 2,
        )
        first, second = np.transpose(self.pairs)
        spectra = half[first, second] + half[second, first]
        if not is_sharp:
            return spectra
        # Structure within a cell is lost from the displaced kernel only if it moves to another.
        is_displaced = evaluate_smooth_step(ln_ratio / jnp.gradient(ln_distance) - 1)
        return spectra + self._integrate_unresolved(
            weights * is_displaced, factors, undisplaced_factor.T
        )

    def _integrate_unresolved(
        self, weights: jax.Array, factors: Values, velocity_factor: Values
    ) -> jax.Array:
        """Integrate the structure within cells, in the products with an undisplaced velocity term.

        `weights` is [ell, cell], `factors` is [row, ell], and `velocity_factor` is [1, ell].
        """
        is_velocity = np.array([_is_velocity(dependence) for _, dependence in self.kernels.labels])
        kernels = self.kernels._replace(values=jnp.zeros_like(self.kernels.values))
        products = multiply_kernels(kernels, kernels, self._left_rows, self._right_rows)
        has_velocity = is_velocity[self._left_rows] | is_velocity[self._right_rows]
        factors = factors + is_velocity[:, None] * velocity_factor
        return self._sum_by_pair(has_velocity[:, None] * (products @ weights.T), factors)


def _displace_samples(table: jax.Array, ln_distance: jax.Array, ln_ratio: Values) -> jax.Array:
    """Interpolate a [cell, row] table to `ln_distance + ln_ratio`, as [ell, cell, row]."""
    return interpolate_columns(table, find_fractional_index(ln_distance, ln_distance + ln_ratio))


def _displace_cell_means(table: jax.Array, ln_distance: jax.Array, ln_ratio: Values) -> jax.Array:
    """As `_displace_samples`, but conserving the integral, so that the table may have steps."""
    padded = jnp.pad(ln_distance, 2, "reflect", reflect_type="odd")
    edges = (9 * (padded[1:-2] + padded[2:-1]) - padded[:-3] - padded[3:]) / 16
    widths = jnp.diff(edges)[:, None]
    integral = jnp.pad(jnp.cumsum(table * widths, axis=0), [(1, 0), (0, 0)])
    return jnp.diff(_displace_samples(integral, edges, ln_ratio), axis=1) / widths


def _is_velocity(dependence: EllDependence) -> bool:
    return dependence.bessel is Bessel.SECOND_DERIVATIVE


def _compute_limber_factor(dependence: EllDependence, ell: Values) -> Values:
    """Compute a term's ell factor, with its Bessel function as a delta function at ell + 1/2."""
    if dependence.bessel is Bessel.PLAIN:
        return dependence.factor(ell)
    if dependence.bessel is Bessel.OVER_SQUARE:
        return dependence.factor(ell) / (ell + 0.5) ** 2
    return 0 * ell  # `_integrate_velocity_terms` adds these
