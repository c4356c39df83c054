"""The surfaces inside the priors' box beyond which the posterior density is zero."""

from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from limberjax.errors import InputError
from limberjax.numerics.arrays import Values, is_concrete
from limberjax.numerics.batch_evaluation import BLOCK_SIZE, BatchFunction
from limberjax.parameters.priors import JointPrior
from limberjax.parameters.space import ParameterSpace, ParameterValues
from limberjax.validity import Limit, check_limits

LimitCollector: TypeAlias = Callable[[ParameterValues], Iterable[tuple[str, Iterable[Limit]]]]
"""Gives each model's name and its limits at traced parameter values."""

# A boundary counts only if it can be crossed inside all boundaries of the earlier kinds. So a
# constraint that states a model's range takes its place.
_KINDS = ("constraint", "physical", "range")
_UNDEFINED_MARGIN = -1.0
# A limit on k parameters misses a given one of its corners with probability exp(-count / 2^k).
_CORNER_COUNT = 2048
_SEARCH_DRAW_COUNT = 1024
_BISECTION_STEPS = 20
_DRAW_COUNT = 2**14
# The constraint fraction is integrated until this many Sobol points satisfy the constraints, or
# the maximum is reached. Values that need a solved model cost about 1000 times more per point.
_TARGET_COUNT, _MAX_POINT_COUNT = 2**16, 2**22
_SOLVED_TARGET_COUNT, _SOLVED_MAX_POINT_COUNT = 2**13, 2**17
_MIN_CONSTRAINT_FRACTION = 1e-4
# In standard deviations of a margin over the prior: a reference point this close is on the surface.
_MIN_REFERENCE_MARGIN = 1e-3


class Boundary(NamedTuple):
    """One boundary.

    Attributes:
        name: The inequality that holds inside it, for messages.
        kind: "constraint" if the config states it, "physical" if no physical model exists beyond
            it, and "range" if a model is not valid beyond it.
    """

    name: str
    kind: Literal["constraint", "physical", "range"]


class _Margin(NamedTuple):
    """A boundary and the signed distance to it. `advice` completes an error message."""

    boundary: Boundary
    value: jax.Array
    advice: str


class _ConstrainedDraws(NamedTuple):
    """Prior draws that violate no constraint.

    Attributes:
        columns: The indices of the free parameters that the constraints depend on.
        draws: Their values, with shape [draw, column].
        is_crossed: For each constraint, whether any other draw violated it.
    """

    columns: list[int]
    draws: np.ndarray
    is_crossed: np.ndarray


class Boundaries:
    """The constraints and limits that the priors can cross, and the prior mass that they remove.

    They are found on corners and draws of the priors, so any expression or conversion may lie
    between a free parameter and a limit. All results are deterministic.

    Attributes:
        candidates: Every boundary that depends on a free parameter, and every constraint.
        crossed: Those that the priors can cross.
        constraint_fraction: The prior mass that satisfies the constraints.
        range_fraction: Of the mass inside the constraints and the physical limits, the fraction
            that is outside a model's range.
        reference_point: A valid vector: the priors' median if possible, else one well inside.
        notes: Sentences that report the boundaries and fractions.
    """

    def __init__(
        self, space: ParameterSpace, prior: JointPrior, collect_limits: LimitCollector
    ) -> None:
        self._space, self._prior, self._collect_limits = space, prior, collect_limits
        self._median = np.asarray(prior.from_unit_normal(np.zeros(len(prior.names))))
        self.candidates: list[Boundary] = []
        self._advice: list[str] = []
        self.constraint_fraction, self.range_fraction = 1.0, 0.0
        self.reference_point = self._median
        self.notes: list[str] = []
        self._evaluate = BatchFunction(self._record_candidates, len(prior.names))
        self._kinds = np.array([_KINDS.index(one.kind) for one in self.candidates], dtype=int)

        constrained = self._integrate_constraints() if space.constraints else None
        points = self._build_search_points()
        margins = self._evaluate(points)
        is_crossed = np.zeros(len(self.candidates), dtype=bool)
        if (margins < 0).any() or self.constraint_fraction < 1:
            draws = self._draw_constrained_prior(constrained)
            draw_margins = self._evaluate(draws)
            self.reference_point = self._select_reference_point(draws, draw_margins, margins)
            is_crossed = self._find_crossed(
                np.vstack([points, draws]), np.vstack([margins, draw_margins])
            )
            if constrained is not None:
                is_crossed[: len(space.constraints)] |= constrained.is_crossed
            self._report_fractions(is_crossed, draw_margins)
        self._indices = tuple(np.flatnonzero(is_crossed).tolist())
        self.crossed = [self.candidates[index] for index in self._indices]
        # Tracing keeps model constructors from raising for a concrete vector that is outside.
        self._compiled_margins = jax.jit(self._select_margins, static_argnums=1)

    def compute_margins(self, vector: Values) -> jax.Array:
        """Compute the signed distance to each of `crossed`, in the units of its inequality.

        The result has shape [boundary], is positive inside, and is finite on both sides.
        """
        return self._compiled_margins(vector, self._indices)

    def compute_candidate_margins(self, vector: Values) -> jax.Array:
        """Compute the signed distance to each of `candidates`; see `compute_margins`."""
        return self._compiled_margins(vector, tuple(range(len(self.candidates))))

    def _select_margins(self, vector: jax.Array, indices: tuple[int, ...]) -> jax.Array:
        margins = list(self._iterate_margins(vector)) if indices else []
        return _stack_margins([margins[index].value for index in indices])

    def _record_candidates(self, vector: jax.Array) -> jax.Array:
        margins = list(self._iterate_margins(vector))
        self.candidates = [margin.boundary for margin in margins]
        self._advice = [margin.advice for margin in margins]
        return _stack_margins([margin.value for margin in margins])

    def _iterate_margins(self, vector: jax.Array) -> Iterator[_Margin]:
        """Yield the margin of each constraint and each finite bound. Fixed limits are checked."""
        values = self._space.build_values(vector)
        for _, inequality in self._space.constraints:
            margin = inequality.margin.evaluate(values)
            if self._space.needs_solution(*inequality.margin.names):
                # Outside a model's range, the boundary is that range and not this constraint.
                is_defined = _test_solved_values(self._space, values, inequality.margin.names)
                margin = jnp.where(is_defined, margin, -_UNDEFINED_MARGIN)
            yield _Margin(Boundary(inequality.text, "constraint"), margin, "")
        for owner, limits in self._collect_limits(values):
            for limit in limits:
                if is_concrete(limit.value):
                    check_limits([limit], owner)
                else:
                    yield from _iterate_limit_margins(limit, owner)

    def _integrate_constraints(self) -> _ConstrainedDraws:
        """Set `constraint_fraction` by quasi-Monte Carlo integration over the names that enter.

        Where a solved value is undefined, the fraction is taken to be the same as elsewhere.
        """
        space = self._space
        names = [name for _, inequality in space.constraints for name in inequality.margin.names]
        inputs = space.get_free_inputs(*names)
        columns = [index for index, name in enumerate(self._prior.names) if name in inputs]
        marginal = self._prior.select_marginal(columns)
        solved = [name for name in names if space.needs_solution(name)]

        def test_constraints(vector: jax.Array) -> jax.Array:
            values = ParameterValues(space, marginal.names, vector)
            tests = [inequality.is_satisfied(values) for _, inequality in space.constraints]
            return jnp.array([*tests, _test_solved_values(space, values, names)])

        evaluate = BatchFunction(test_constraints, len(columns))
        if evaluate.has_callback:
            raise InputError(
                f"constraints reads {solved[0]}, which would take thousands of Boltzmann solver "
                f"calls to normalise the prior. Sample {solved[0]} itself, or use the emulator."
            )
        target_count, max_count = _TARGET_COUNT, _MAX_POINT_COUNT
        if solved:
            target_count, max_count = _SOLVED_TARGET_COUNT, _SOLVED_MAX_POINT_COUNT
        counts, defined_count, kept_count, kept = np.zeros(len(space.constraints)), 0, 0, []
        for index, draws in enumerate(_iterate_sobol_draws(marginal, _SOLVED_TARGET_COUNT), 1):
            tests = evaluate(draws)
            counts += tests[:, :-1].sum(axis=0)
            defined_count += tests[:, -1].sum()
            kept_count += tests.all(axis=1).sum()
            kept.append(draws[tests.all(axis=1) | ~tests[:, -1]])
            point_count = index * len(draws)
            is_finished = kept_count >= target_count or point_count >= max_count
            # A Sobol sequence is balanced at powers of two.
            if index.bit_count() == 1 and (
                is_finished or (point_count >= target_count and not kept_count)
            ):
                break
        self.constraint_fraction = float(kept_count / max(defined_count, 1))
        if self.constraint_fraction < _MIN_CONSTRAINT_FRACTION:
            raise self._make_empty_prior_error(counts / max(defined_count, 1))
        return _ConstrainedDraws(columns, np.vstack(kept)[:_DRAW_COUNT], counts < defined_count)

    def _make_empty_prior_error(self, fractions: np.ndarray) -> InputError:
        labels = np.array([f"{key} ({one.text})" for key, one in self._space.constraints])
        is_empty = fractions < _MIN_CONSTRAINT_FRACTION
        subject = (
            labels[is_empty][0]
            if is_empty.any()
            else f"The combination of {' and '.join(labels[fractions < 1])}"
        )
        return InputError(
            f"{subject} leaves no prior: it keeps a fraction {self.constraint_fraction:.2g} of the "
            f"prior mass, and the minimum is {_MIN_CONSTRAINT_FRACTION:g}. Change the constraints, "
            "or move the priors to where they hold."
        )

    def _build_search_points(self) -> np.ndarray:
        """Build the median, random corners of the priors' effective support, and random draws."""
        rng, size = np.random.default_rng(0), len(self._median)
        corners = np.where(rng.random((_CORNER_COUNT, size)) < 0.5, *self._prior.effective_support)
        draws = self._prior.from_unit_normal(rng.standard_normal((_SEARCH_DRAW_COUNT - 1, size)))
        return np.vstack([self._median, corners, draws])

    def _draw_constrained_prior(self, constrained: _ConstrainedDraws | None) -> np.ndarray:
        """Draw vectors from the prior, with the columns that the constraints read replaced."""
        draws = next(_iterate_sobol_draws(self._prior, _DRAW_COUNT))
        if constrained is None:
            return draws
        columns, kept, _ = constrained
        draws = draws[: len(kept)]
        # Two Sobol sequences in the same order would be correlated.
        draws[:, columns] = np.random.default_rng(0).permutation(kept)
        return draws

    def _select_reference_point(
        self, draws: np.ndarray, draw_margins: np.ndarray, search_margins: np.ndarray
    ) -> np.ndarray:
        """Select the median, or else the mean of the valid draws or the draw nearest to it."""
        is_valid = (draw_margins >= 0).all(axis=1)
        if not is_valid.any():
            raise self._make_out_of_range_error(draw_margins)
        is_active = (np.vstack([search_margins, draw_margins]) < 0).any(axis=0)
        scale = np.subtract(*np.quantile(draw_margins, [0.84, 0.16], axis=0)) / 2
        thresholds = _MIN_REFERENCE_MARGIN * scale * is_active
        if (search_margins[0] >= thresholds).all():
            return self._median
        unit_draws = self._prior.to_unit_normal(draws[is_valid])
        unit_mean = unit_draws.mean(axis=0)
        nearest = draws[is_valid][np.linalg.norm(unit_draws - unit_mean, axis=1).argmin()]
        point = np.asarray(self._prior.from_unit_normal(unit_mean))
        if not (self._evaluate(point[None]) >= thresholds).all():
            point = nearest
        # Parameters that no active margin depends on return to their medians.
        trials = np.vstack([point, np.where(np.eye(len(point)), self._median, point)])
        margins = self._evaluate(trials)[:, is_active]
        reset = np.where((margins[1:] == margins[0]).all(axis=1), self._median, point)
        return reset if (self._evaluate(reset[None]) >= thresholds).all() else point

    def _make_out_of_range_error(self, draw_margins: np.ndarray) -> InputError:
        fractions = (draw_margins < 0).mean(axis=0)
        index = int(fractions.argmax())
        return InputError(
            f"The priors under parameters contain no valid point: {fractions[index]:.0%} of their "
            f"draws violate {self.candidates[index].name}. {self._advice[index]}".strip()
        )

    def _find_crossed(self, points: np.ndarray, margins: np.ndarray) -> np.ndarray:
        """Flag each candidate that is violated somewhere inside all those of earlier kinds."""
        is_crossed = np.zeros(len(self.candidates), dtype=bool)
        for kind in range(len(_KINDS)):
            is_earlier, is_current = self._kinds < kind, self._kinds == kind
            is_inside = (margins[:, is_earlier] >= 0).all(axis=1)
            is_crossed |= is_current & (margins[is_inside] < 0).any(axis=0)
            # A thin layer between two boundaries may contain no draw and no corner.
            is_undecided = is_current & ~is_crossed & (margins < 0).any(axis=0)
            if is_undecided.any():
                outside = points[(margins[:, is_undecided] < 0).any(axis=1)]
                outside = np.random.default_rng(0).permutation(outside)[:BLOCK_SIZE]
                surface = self._bisect_to_surface(outside, is_earlier)
                is_crossed |= is_undecided & (self._evaluate(surface) < 0).any(axis=0)
        return is_crossed

    def _bisect_to_surface(self, outside: np.ndarray, is_selected: np.ndarray) -> np.ndarray:
        """Move points toward `reference_point` until they are just inside selected boundaries."""
        inside = np.broadcast_to(self.reference_point, outside.shape)
        for _ in range(_BISECTION_STEPS):
            middle = (inside + outside) / 2
            is_inside = (self._evaluate(middle)[:, is_selected] >= 0).all(axis=1, keepdims=True)
            inside, outside = np.where(is_inside, [middle, outside], [inside, middle])
        return inside

    def _report_fractions(self, is_crossed: np.ndarray, draw_margins: np.ndarray) -> None:
        """Set `range_fraction` and `notes`. Each fraction is of what the earlier kinds keep."""
        subjects = ("Constraints", "Physical limits", "The ranges of the models")
        for kind, subject in enumerate(subjects):
            is_current = is_crossed & (self._kinds == kind)
            is_inside = (draw_margins[:, is_current] >= 0).all(axis=1)
            removed = 1 - float(is_inside.mean() if kind else self.constraint_fraction)
            draw_margins = draw_margins[is_inside]
            if _KINDS[kind] == "range":
                self.range_fraction = removed
            if names := [self.candidates[index].name for index in np.flatnonzero(is_current)]:
                amount = f"{100 * removed:.3g}%" if removed >= 1e-3 else "less than 0.1%"
                self.notes.append(f"{subject} remove {amount} of the prior: {'; '.join(names)}")


def _test_solved_values(
    space: ParameterSpace, values: ParameterValues, names: Iterable[str]
) -> jax.Array:
    """Test whether those of `names` that need a solved model are finite, as they are in range."""
    return jnp.isfinite(sum((values[name] for name in names if space.needs_solution(name)), 0.0))


def _iterate_limit_margins(limit: Limit, owner: str) -> Iterator[_Margin]:
    low, high = limit.accepted_range
    for side, relation, bound, margin in [
        ("low", ">=", limit.low, limit.value - low),
        ("high", "<=", limit.high, high - limit.value),
    ]:
        if np.isfinite(bound):
            name = f"{limit.name} {relation} {bound:g}"
            if side == limit.physical_bound:
                boundary = Boundary(name, "physical")
            else:
                boundary = Boundary(f"{name} (the range of {owner})", "range")
            yield _Margin(boundary, margin.min() if margin.ndim else margin, limit.hint)


def _stack_margins(margins: list[jax.Array]) -> jax.Array:
    if not margins:
        return jnp.zeros(0)
    return jnp.nan_to_num(jnp.stack(margins), nan=_UNDEFINED_MARGIN, posinf=1e100, neginf=-1e100)


def _iterate_sobol_draws(prior: JointPrior, block_size: int) -> Iterator[np.ndarray]:
    """Yield consecutive blocks of a scrambled Sobol sequence of prior draws."""
    # scipy.stats takes about half a second to import, and most configs have no boundary.
    from scipy.stats import qmc

    size = len(prior.names)
    sampler = qmc.MultivariateNormalQMC(np.zeros(max(size, 1)), seed=0)
    while True:
        yield np.asarray(prior.from_unit_normal(sampler.random(block_size)[:, :size]))
