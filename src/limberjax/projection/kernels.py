"""Radial kernels on a redshift grid. Tracers of one structure are stacked, and compiled once."""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from limberjax.numerics.arrays import get_array_module
from limberjax.numerics.fusion import materialize_array
from limberjax.projection.overlap import (
    compute_overlap_weights,
    find_overlap_pairs,
    find_sharp_edges,
)
from limberjax.projection.redshift_grid import RedshiftGrid
from limberjax.tracers.distribution import CellIntegrals, NzInterpolant
from limberjax.tracers.evolution import strip_table_features
from limberjax.tracers.grid_hints import MAX_ALIASED_JUMP
from limberjax.tracers.line_of_sight import LineOfSight
from limberjax.tracers.perturbation_theory import PerturbationTerms
from limberjax.tracers.probes import Tracer
from limberjax.tracers.terms import VELOCITY, EllDependence, Term

Pairs: TypeAlias = tuple[tuple[int, int], ...]


class TracerBatch(eqx.Module):
    """Tracers of one pytree structure, with their leaves stacked along a first axis.

    Attributes:
        interpolant: Their n(z).
        terms: Their terms that are linear in the matter field.
        tracer_indices: The index of each in the list given to `stack_tracers`.
        perturbation_terms: Their one-loop terms, if any.
        overlap_pairs: The pairs of `find_overlap_pairs` whose first tracer is in this batch.
        has_sharp_velocity: Whether one of them has a velocity term and an n(z) with sharp edges.
    """

    interpolant: NzInterpolant
    terms: tuple[Term, ...]
    tracer_indices: tuple[int, ...] = eqx.field(static=True)
    perturbation_terms: PerturbationTerms | None = None
    overlap_pairs: Pairs = eqx.field(static=True, default=())
    has_sharp_velocity: bool = eqx.field(static=True, default=False)


class RadialKernels(NamedTuple):
    """Radial kernels as [row, cell]. A row sums one tracer's terms with one `EllDependence`.

    Attributes:
        labels: The tracer index and the ell dependence of each row.
        values: W in 1/Mpc.
        per_source: The part of W that is proportional to n(z), divided by n(z).
        density: The tracer's n(z).
        unresolved: The mean of n^2 in each cell, less `density` squared.
        overlap_pairs: The pairs of tracers that have a row in `cross_unresolved`.
        cross_unresolved: As `unresolved`, for the product of the two n(z) of each of those pairs.
    """

    labels: list[tuple[int, EllDependence]]
    values: jax.Array
    per_source: jax.Array
    density: jax.Array
    unresolved: jax.Array
    overlap_pairs: Pairs = ()
    cross_unresolved: jax.Array | None = None


def stack_tracers(tracers: Sequence[Tracer]) -> list[TracerBatch]:
    """Group tracers by structure. Grid hints are omitted, so a new n(z) does not recompile."""
    groups: dict[Any, dict[int, list[Any]]] = {}
    for index, tracer in enumerate(tracers):
        parts = (tracer.distribution.profile, *strip_table_features((tracer.terms, tracer.loops)))
        leaves, structure = jax.tree.flatten(parts)
        shapes = tuple(getattr(leaf, "shape", ()) for leaf in leaves)
        groups.setdefault((structure, shapes), {})[index] = leaves
    batches, overlap_pairs = [], find_overlap_pairs(tracers)
    for (structure, _), leaves_by_index in groups.items():
        columns = zip(*leaves_by_index.values(), strict=True)
        interpolant, terms, perturbation_terms = structure.unflatten(
            get_array_module(column).stack(column) for column in columns
        )
        own_pairs = tuple(pair for pair in overlap_pairs if pair[0] in leaves_by_index)
        is_sharp = VELOCITY in _list_ell_dependences(terms) and any(
            _has_sharp_edge(tracers[index]) for index in leaves_by_index
        )
        batches.append(
            TracerBatch(
                interpolant, terms, tuple(leaves_by_index), perturbation_terms, own_pairs, is_sharp
            )
        )
    return batches


def compute_radial_kernels(
    batches: Sequence[TracerBatch],
    sight: LineOfSight,
    redshift_grid: RedshiftGrid,
    antialias: bool = False,
) -> RadialKernels:
    """Evaluate every tracer's terms that are linear in the matter field.

    `antialias` is as in `NzInterpolant.integrate_cells`.
    """

    def compute_tracer_rows(
        interpolant: NzInterpolant, terms: tuple[Term, ...]
    ) -> list[tuple[jax.Array, ...]]:
        sample = interpolant.integrate_cells(redshift_grid.edges, antialias)
        sample = CellIntegrals(*map(materialize_array, sample))
        density = sample.nz_weights / redshift_grid.weights
        unresolved = sample.nz_squared_weights / redshift_grid.weights - density**2
        rows: list[tuple[jax.Array, ...]] = []
        for dependence in _list_ell_dependences(terms):
            integrated = per_source = jnp.zeros_like(density)
            for term in terms:
                if term.ell_dependence == dependence and term.is_local:
                    per_source += term.compute_kernel(sight, sample.nz_weights)
                elif term.ell_dependence == dependence:
                    integrated += term.compute_kernel(sight, sample.nz_weights)
            rows.append(
                (
                    materialize_array(integrated + per_source * density),
                    materialize_array(per_source),
                    density,
                    unresolved,
                )
            )
        return rows

    labels, blocks = [], []
    for batch in batches:
        blocks += jax.vmap(compute_tracer_rows)(batch.interpolant, batch.terms)
        for dependence in _list_ell_dependences(batch.terms):
            labels += [(index, dependence) for index in batch.tracer_indices]
    values, per_source, density, unresolved = map(jnp.concatenate, zip(*blocks, strict=True))
    return RadialKernels(labels, values, per_source, density, unresolved)


def add_overlaps(
    kernels: RadialKernels,
    batches: Sequence[TracerBatch],
    redshift_grid: RedshiftGrid,
    pairs: Pairs,
) -> RadialKernels:
    """Return `kernels` with `cross_unresolved`, for those of `pairs` that need it."""
    requested = {tuple(sorted(pair)) for pair in pairs}
    overlap_pairs, weights = [], []
    for first, second in product(batches, repeat=2):
        selected = [
            pair
            for pair in first.overlap_pairs
            if pair[1] in second.tracer_indices and pair in requested
        ]
        if selected:
            first_tracers, second_tracers = zip(*selected, strict=True)
            interpolants = (
                _select_interpolants(first, first_tracers),
                _select_interpolants(second, second_tracers),
            )
            weights.append(
                jax.vmap(compute_overlap_weights, (0, 0, None))(*interpolants, redshift_grid.edges)
            )
            overlap_pairs += selected
    if not overlap_pairs:
        return kernels
    row_by_tracer = {tracer: row for row, (tracer, _) in enumerate(kernels.labels)}
    left, right = np.transpose(
        [[row_by_tracer[tracer] for tracer in pair] for pair in overlap_pairs]
    )
    mean_products = kernels.density[left] * kernels.density[right]
    cross_unresolved = jnp.concatenate(weights) / redshift_grid.weights - mean_products
    return kernels._replace(overlap_pairs=tuple(overlap_pairs), cross_unresolved=cross_unresolved)


def multiply_kernels(
    first: RadialKernels, second: RadialKernels, left: np.ndarray, right: np.ndarray
) -> jax.Array:
    """Multiply rows `left` of `first` by rows `right` of `second`, which has the same labels.

    Products of one sample with itself, and those of `overlap_pairs`, include the structure within
    each cell.
    """
    labels, values, per_source, density, unresolved, overlap_pairs, cross_unresolved = first
    fingerprint = jax.lax.stop_gradient(density) @ np.sqrt(1 + np.arange(density.shape[1]))
    mismatch = jnp.abs(fingerprint[left] - fingerprint[right])
    is_same_sample = mismatch <= 1e-12 * abs(fingerprint[left])
    left_rows = gather_rows(jnp.hstack([values, per_source * unresolved]), left)
    right_rows = gather_rows(jnp.hstack([second.values, second.per_source]), right)
    mean_products, within_cells = jnp.split(left_rows * right_rows, 2, axis=1)
    products = mean_products + is_same_sample[:, None] * within_cells
    if cross_unresolved is None:
        return products
    index_by_pair = {frozenset(pair): index for index, pair in enumerate(overlap_pairs)}
    tracer_pairs = np.array([tracer for tracer, _ in labels])[np.array([left, right])]
    indices = np.array([index_by_pair.get(frozenset(pair), -1) for pair in tracer_pairs.T.tolist()])
    entries = np.flatnonzero(indices >= 0)
    amplitudes = per_source[left[entries]] * second.per_source[right[entries]]
    within_cells = amplitudes * cross_unresolved[indices[entries]]
    return products.at[entries].set(mean_products[entries] + within_cells)


def gather_rows(table: jax.Array, rows: np.ndarray) -> jax.Array:
    """Gather `table[rows]`, without XLA computing a row again each time that it is read."""
    return (
        materialize_array(table).at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)
    )


def _has_sharp_edge(tracer: Tracer) -> bool:
    _, heights = tracer.distribution.outline.jumps
    return bool(find_sharp_edges(tracer).size or np.any(heights > MAX_ALIASED_JUMP))


def _select_interpolants(batch: TracerBatch, tracers: Sequence[int]) -> NzInterpolant:
    indices = np.array([batch.tracer_indices.index(tracer) for tracer in tracers])
    return jax.tree.map(lambda leaf: leaf[indices], batch.interpolant)


def _list_ell_dependences(terms: tuple[Term, ...]) -> list[EllDependence]:
    return list(dict.fromkeys(term.ell_dependence for term in terms))
