"""The product of two tracers' n(z) within each cell, where they share unresolved structure.

The product of two cell means omits the covariance within the cell. That matters for one table with
two photo-z shifts, and for two bins whose sharp edges meet.
"""

from collections.abc import Sequence
from itertools import combinations

import jax
import numpy as np

from limberjax.numerics.arrays import Values, is_concrete
from limberjax.numerics.cells import compute_cell_weights
from limberjax.numerics.piecewise import integrate_product
from limberjax.tracers.distribution import NzInterpolant
from limberjax.tracers.probes import Tracer

# A feature is an edge if its step is below this fraction of the width of the n(z).
_MAX_EDGE_STEP = 0.01
# Edges that are farther apart in redshift are taken never to share a cell.
_MAX_EDGE_SEPARATION = 0.1


def find_overlap_pairs(tracers: Sequence[Tracer]) -> list[tuple[int, int]]:
    """Find the ascending pairs of tracer indices that need `compute_overlap_weights`.

    Identical distributions are omitted, as the integral of n^2 gives their product.
    """
    local = {
        index: tracer
        for index, tracer in enumerate(tracers)
        if any(term.is_local for term in tracer.terms)
    }
    edges = {index: find_sharp_edges(tracer) for index, tracer in local.items()}
    pairs = []
    for (first_index, first), (second_index, second) in combinations(local.items(), 2):
        is_candidate = _have_same_table(first, second) or _have_nearby_edges(
            edges[first_index], edges[second_index]
        )
        if is_candidate and not _are_identical(first, second):
            pairs.append((first_index, second_index))
    return pairs


def compute_overlap_weights(
    first: NzInterpolant, second: NzInterpolant, cell_edges: Values
) -> jax.Array:
    """Compute the integral of n_first n_second dz, as a weight for each cell.

    Where discontinuities coincide, the derivative by a shift is the mean of the one-sided ones.
    """
    curves = first.build_distorted_curve(), second.build_distorted_curve()
    total = integrate_product(*curves, cell_edges) + integrate_product(*curves[::-1], cell_edges)
    return compute_cell_weights(total / 2)


def _have_same_table(first: Tracer, second: Tracer) -> bool:
    if first.distribution.profile.curve.rows is second.distribution.profile.curve.rows:
        return True
    one, other = first.distribution.outline, second.distribution.outline
    return one.is_from_values and (one.support, one.central_range) == (
        other.support,
        other.central_range,
    )


def _are_identical(first: Tracer, second: Tracer) -> bool:
    leaves = (jax.tree.leaves(tracer.distribution.profile) for tracer in (first, second))
    return all(
        one is other or (is_concrete(one, other) and np.array_equal(one, other))
        for one, other in zip(*leaves, strict=True)
    )


def find_sharp_edges(tracer: Tracer) -> np.ndarray:
    """Find the ascending redshifts of a clustering tracer's edges, after any concrete shift."""
    outline, dz = tracer.distribution.outline, tracer.distribution.profile.dz
    if not (tracer.has_clustering and outline.is_from_values):
        return np.empty(0)
    z, steps = outline.features
    edges = np.sort(z[steps < _MAX_EDGE_STEP * np.ptp(outline.central_range)])
    return edges + (float(dz) if is_concrete(dz) else 0.0)


def _have_nearby_edges(first: np.ndarray, second: np.ndarray) -> bool:
    if not (first.size and second.size):
        return False
    # Thin shells are taken to move by less than their widths, so each has few such neighbours.
    extent = max(np.ptp(first), np.ptp(second))
    margin = min(1.5 * extent or np.inf, _MAX_EDGE_SEPARATION)
    below, above = np.searchsorted(second, [first - margin, first + margin])
    return bool(np.any(above > below))
