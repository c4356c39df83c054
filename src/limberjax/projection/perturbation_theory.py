"""The Limber integrals of the perturbation-theory terms: one-loop galaxy bias and TATT.

As in CCL, one-loop spectra are those of today's linear spectrum times D(z)^4, and intrinsic
alignments correlate only with the linear part of the galaxy density.
"""

from collections.abc import Collection, Iterable, Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from limberjax.numerics.arrays import Values
from limberjax.numerics.fusion import materialize_array
from limberjax.power.perturbation_theory import Field, FieldPairs, compute_one_loop_power
from limberjax.projection.kernels import (
    Pairs,
    RadialKernels,
    TracerBatch,
    gather_rows,
    multiply_kernels,
)
from limberjax.projection.redshift_grid import RedshiftGrid
from limberjax.solved_cosmology import SolvedCosmology
from limberjax.tracers.line_of_sight import LineOfSight
from limberjax.tracers.perturbation_theory import (
    BiasTerms,
    IntrinsicAlignmentTerms,
    PerturbationTerms,
)
from limberjax.tracers.terms import DENSITY, SHEAR, Bessel, SourceTerm

_ELL_DEPENDENCES = {BiasTerms: DENSITY, IntrinsicAlignmentTerms: SHEAR}

PerturbationKinds: TypeAlias = tuple[type[PerturbationTerms], ...]


class PerturbationSpectra(NamedTuple):
    """The spectra of one kind of `PerturbationTerms`, each as [term, ...].

    Attributes:
        matter_cross: The cross-spectrum of each term with the matter field.
        second_order_pairs: Those of the two second-order fields, in the order 11, 12 and 22.
        b_modes: The same for their B-modes; empty if they have none.
    """

    matter_cross: jax.Array
    second_order_pairs: jax.Array
    b_modes: jax.Array


class TermSelection(NamedTuple):
    """The products to which one kind of `PerturbationTerms` contributes.

    Each entry is the index of a pair, and the indices of its two tracers.

    Attributes:
        matter_cross: The first tracer's one-loop terms with the second's linear terms. A tracer's
            pair with itself is listed once, and contributes twice.
        second_order: The second-order terms of both tracers.
        couples_to_alignment: Whether those linear terms include intrinsic alignment.
    """

    matter_cross: list[tuple[int, int, int]]
    second_order: list[tuple[int, int, int]]
    couples_to_alignment: bool


def select_terms(
    kind: type[PerturbationTerms], tracer_indices: Collection[int], pairs: Pairs
) -> TermSelection:
    """Apply CCL's selection rules to `pairs`, where the tracers at `tracer_indices` have `kind`."""
    matter_cross = [
        (index, first, second)
        for index, pair in enumerate(pairs)
        for first, second in dict.fromkeys([pair, pair[::-1]])
        if first in tracer_indices
    ]
    second_order = [
        (index, first, second)
        for index, (first, second) in enumerate(pairs)
        if first in tracer_indices and second in tracer_indices
    ]
    return TermSelection(matter_cross, second_order, couples_to_alignment=kind is not BiasTerms)


def get_perturbation_kinds(batches: Sequence[TracerBatch]) -> PerturbationKinds:
    """Get the subclasses of `PerturbationTerms` that occur in `batches`."""
    return tuple(
        kind
        for kind in _ELL_DEPENDENCES
        if any(type(batch.perturbation_terms) is kind for batch in batches)
    )


def compute_perturbation_spectra(
    cosmology: SolvedCosmology,
    kinds: PerturbationKinds,
    ln_k: Values,
    power: jax.Array,
    scale: jax.Array,
) -> tuple[PerturbationSpectra, ...]:
    """Compute one-loop spectra at D = 1 times `scale`; a derivative term is k^2 times `power`."""
    groups = [pairs for kind in kinds for pairs in _list_field_pairs(kind)]
    scale = scale / cosmology.compute_growth_factor(np.zeros(())) ** 4
    one_loop_power = compute_one_loop_power(cosmology.linear, sum(groups, ()), ln_k) * scale
    blocks = jnp.split(one_loop_power, np.cumsum([len(pairs) for pairs in groups[:-1]]))
    spectra = []
    for kind_index, kind in enumerate(kinds):
        matter_cross, second_order_pairs, b_modes = blocks[3 * kind_index : 3 * kind_index + 3]
        if kind.has_derivative:
            matter_cross = jnp.concatenate([matter_cross, (jnp.exp(2 * ln_k) * power)[None]])
        spectra.append(PerturbationSpectra(matter_cross, second_order_pairs, b_modes))
    return tuple(spectra)


def compute_term_growth(kind: type[PerturbationTerms], growth: jax.Array) -> jax.Array:
    """Compute the growth of each `matter_cross` spectrum relative to the matter spectrum."""
    return jnp.stack([growth**2] * len(kind.fields) + [jnp.ones_like(growth)] * kind.has_derivative)


def compute_second_order_products(
    first: Sequence[jax.Array], second: Sequence[jax.Array]
) -> list[jax.Array]:
    """Compute the coefficient of each of `second_order_pairs`, from two tracers' amplitudes."""
    mixed = first[0] * second[1] + first[1] * second[0]
    return [first[0] * second[0], mixed, first[1] * second[1]]


def remove_intrinsic_alignment(
    kernels: RadialKernels, batches: Sequence[TracerBatch]
) -> RadialKernels:
    """Return `kernels` without the intrinsic alignment part of each shear row."""
    aligned = {
        (index, SHEAR)
        for batch in batches
        if any(
            isinstance(term, SourceTerm) and term.ell_dependence == SHEAR for term in batch.terms
        )
        for index in batch.tracer_indices
    }
    intrinsic = np.array([[label in aligned] for label in kernels.labels]) * kernels.per_source
    return kernels._replace(
        values=kernels.values - intrinsic * kernels.density,
        per_source=kernels.per_source - intrinsic,
    )


class _Sources(NamedTuple):
    """The tracers that have one kind of `PerturbationTerms`.

    Attributes:
        row_by_tracer: Each tracer's row in `kernels`, in the order of `amplitudes`.
        kernels: n(z) dz / dchi, which every amplitude multiplies.
        amplitudes: The terms' amplitudes, as [term, tracer, cell].
    """

    kind: type[PerturbationTerms]
    row_by_tracer: dict[int, int]
    kernels: RadialKernels
    amplitudes: jax.Array

    def gather_amplitudes(self, rows: np.ndarray, scales: Iterable[Values]) -> list[jax.Array]:
        """Gather the first terms' amplitudes, each times its scale, at `rows` of `kernels`."""
        positions = np.argmax(rows[:, None] == list(self.row_by_tracer.values()), axis=1)
        return [
            gather_rows(self.amplitudes[term] * scale, positions)
            for term, scale in enumerate(scales)
        ]


_Contribution: TypeAlias = tuple[list[tuple[int, int, int]], jax.Array]
"""Entries, each a row of the result and two rows of kernels; and the integral of each."""


class PerturbationIntegrals(NamedTuple):
    """The one-loop integrals, on the kernels and the grid of a `LimberIntegrals`.

    Attributes:
        factors: The ell factor of each row of `kernels`, as [row, ell].
        measure: D^2 dchi of each cell.
    """

    sight: LineOfSight
    redshift_grid: RedshiftGrid
    kernels: RadialKernels
    factors: Values
    measure: Values

    def __call__(
        self,
        spectra: Sequence[PerturbationSpectra],
        batches: Sequence[TracerBatch],
        pairs: Pairs,
        b_pairs: Pairs,
    ) -> jax.Array:
        """Compute the one-loop part of C_ell for `pairs`, and then the B-modes of `b_pairs`."""
        blocks = []
        for kind, kind_spectra in zip(get_perturbation_kinds(batches), spectra, strict=True):
            sources = self._collect_sources(kind, batches)
            selection = select_terms(kind, sources.row_by_tracer, pairs)
            linear = self.kernels
            if not selection.couples_to_alignment:
                linear = remove_intrinsic_alignment(linear, batches)
            blocks += self._integrate_matter_cross(
                sources, linear, kind_spectra.matter_cross, selection, pairs
            )
            blocks += self._integrate_second_order(
                sources, kind_spectra.second_order_pairs, selection, 0
            )
            if kind.b_mode_fields:
                b_selection = select_terms(kind, sources.row_by_tracer, b_pairs)
                blocks += self._integrate_second_order(
                    sources, kind_spectra.b_modes, b_selection, len(pairs)
                )
        total = jnp.zeros((len(pairs) + len(b_pairs), self.factors.shape[1]))
        if not blocks:
            return total
        entries, integrals = zip(*blocks, strict=True)
        index, left, right = np.concatenate(entries).T
        return total.at[index].add(
            jnp.concatenate(integrals) * (self.factors[left] * self.factors[right])
        )

    def _collect_sources(
        self, kind: type[PerturbationTerms], batches: Sequence[TracerBatch]
    ) -> _Sources:
        selected = [
            (batch.tracer_indices, batch.perturbation_terms)
            for batch in batches
            if isinstance(batch.perturbation_terms, kind)
        ]
        labels = self.kernels.labels
        row_by_tracer = {
            index: labels.index((index, _ELL_DEPENDENCES[kind]))
            for indices, _ in selected
            for index in indices
        }
        amplitudes = [
            jax.vmap(kind.__call__, (0, None), 1)(terms, self.sight) for _, terms in selected
        ]
        hubble = jnp.broadcast_to(self.sight.hubble, self.kernels.density.shape)
        kernels = self.kernels._replace(values=hubble * self.kernels.density, per_source=hubble)
        return _Sources(kind, row_by_tracer, kernels, jnp.concatenate(amplitudes, axis=1))

    def _integrate_matter_cross(
        self,
        sources: _Sources,
        linear: RadialKernels,
        spectra: jax.Array,
        selection: TermSelection,
        pairs: Pairs,
    ) -> list[_Contribution]:
        """Integrate each tracer's one-loop terms with the other's linear terms, except RSD."""
        rows_by_tracer: dict[int, list[int]] = {}
        for row, (tracer, dependence) in enumerate(linear.labels):
            if dependence.bessel is not Bessel.SECOND_DERIVATIVE:
                rows_by_tracer.setdefault(tracer, []).append(row)
        entries = [
            (index, sources.row_by_tracer[first], row)
            for index, first, second in selection.matter_cross
            for row in rows_by_tracer.get(second, ())
        ]
        if not entries:
            return []
        index, left, right = np.transpose(entries)
        growth = compute_term_growth(sources.kind, self.sight.growth_factor)
        products = multiply_kernels(sources.kernels, linear, left, right)
        integrals = self._sum_terms(
            sources.gather_amplitudes(left, growth * self.measure), products, spectra
        )
        # The two orders of an auto-spectrum are equal, and are listed once.
        multiplicity = np.array([[3 - len(set(pairs[entry]))] for entry in index])
        return [(entries, multiplicity * integrals)]

    def _integrate_second_order(
        self, sources: _Sources, spectra: jax.Array, selection: TermSelection, first_index: int
    ) -> list[_Contribution]:
        """Integrate each tracer's second-order terms with those of the other."""
        row_by_tracer = sources.row_by_tracer
        entries = [
            (first_index + index, row_by_tracer[first], row_by_tracer[second])
            for index, first, second in selection.second_order
        ]
        if not entries:
            return []
        _, left, right = np.transpose(entries)
        growth = self.sight.growth_factor
        amplitudes = compute_second_order_products(
            sources.gather_amplitudes(left, [growth * self.measure] * 2),
            sources.gather_amplitudes(right, [growth] * 2),
        )
        products = multiply_kernels(sources.kernels, sources.kernels, left, right)
        return [(entries, self._sum_terms(amplitudes, products, spectra))]

    def _sum_terms(
        self, amplitudes: Sequence[jax.Array], products: jax.Array, spectra: jax.Array
    ) -> jax.Array:
        """Sum over terms and cells, giving [entry, ell].

        Terms are taken one by one: a broadcast over them has a reverse pass three times as slow.
        """
        products, coarse_to_fine = materialize_array(products), self.redshift_grid.coarse_to_fine
        terms = (
            jnp.linalg.multi_dot(
                [materialize_array(amplitude * products), coarse_to_fine, spectrum.T]
            )
            for amplitude, spectrum in zip(amplitudes, spectra, strict=True)
        )
        return jnp.asarray(sum(terms))


def _list_field_pairs(kind: type[PerturbationTerms]) -> tuple[FieldPairs, FieldPairs, FieldPairs]:
    return (
        tuple((Field.MATTER, field) for field in kind.fields),
        tuple(combinations_with_replacement(kind.fields[:2], 2)),
        tuple(combinations_with_replacement(kind.b_mode_fields, 2)),
    )
