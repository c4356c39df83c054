"""The one compiled program that the optimiser, the warm-up and the sampling all run.

Compiling a gradient takes longer than sampling with it. So everything that is tuned is an argument,
and the model appears in the program once. Only another kernel, a batch of chains or a mixture of
several components compiles again. Mixtures are padded, so that they can grow within one program.
"""

import threading
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from limberjax.inference.kernels import DEFAULT_KERNEL
from limberjax.inference.mixture import Mixture
from limberjax.inference.moves import (
    NO_DENSITY,
    MoveKind,
    RandomInputs,
    SharedSettings,
    trace_moves,
)
from limberjax.inference.reflection import Density
from limberjax.inference.target import BoundedTarget, Target
from limberjax.inference.transport import Transport

MAX_COMPONENTS = 64

_MOVES_PER_CALL = 128
_CAPACITIES = (1, 16, MAX_COMPONENTS)


class Draws(NamedTuple):
    """Consecutive states of chains, as [chain, transition, ...]."""

    position: np.ndarray
    gradient: np.ndarray
    log_density: np.ndarray
    acceptance: np.ndarray
    diverging: np.ndarray
    energy: np.ndarray
    steps: np.ndarray

    @classmethod
    def from_rows(cls, rows: np.ndarray) -> Self:
        """From the rows of `trace_moves`. Their last column, the component, is left out."""
        size = (rows.shape[-1] - 6) // 2
        log_density, acceptance, diverging, energy, steps = (rows[..., i] for i in range(-6, -1))
        scalars = log_density, acceptance, diverging > 0, energy, steps.astype(int)
        return cls(rows[..., :size], rows[..., size:-6], *scalars)


class CompiledSampler:
    """Markov moves on a target, in the coordinates of a mixture's components.

    Attributes:
        log_likelihood: An argument of the programs. Put a `Partial` of data here, before anything
            runs, and other data of the same shape need no new compilation.
    """

    def __init__(self, target: Target) -> None:
        self.dimension = len(target.parameter_names)
        self.target = target
        self.prior_map = target.prior.transform_marginals
        self.log_likelihood = Partial(target.log_likelihood_of_vector)
        self._has_boundaries = isinstance(target, BoundedTarget) and bool(target.boundaries)
        self._programs: dict[tuple[str, tuple[int, ...], int], Callable[..., jax.Array]] = {}
        self._compilation_lock = threading.Lock()

    def upload_mixture(self, mixture: Mixture) -> Mixture:
        """Pad `mixture` to a program's capacity, and copy it to the device."""
        capacity = next(size for size in _CAPACITIES if size >= mixture.component_count)
        return jax.device_put(mixture.pad(capacity))

    def run_moves(
        self, kernel: str, mixture: Mixture, settings: SharedSettings, inputs: RandomInputs
    ) -> np.ndarray:
        """Return the rows of `trace_moves` for any number of moves, [..., move, column].

        Args:
            mixture: From `upload_mixture`.
            settings: The first move must be a jump, which sets the initial state.
            inputs: They may have a leading axis of chains, to vectorise.
        """
        batch, count = inputs.uniform.shape[:-1], len(settings.kind)
        program, state = self.compile_program(kernel, batch, mixture), self._build_start(batch)
        parts = []
        for first in range(0, count, _MOVES_PER_CALL):
            # The index repeats the last move, as padding that the program does not reach.
            index = np.minimum(first + np.arange(_MOVES_PER_CALL), count - 1)
            length = min(_MOVES_PER_CALL, count - first)
            rows = program(
                self.log_likelihood,
                mixture,
                state,
                np.int64(length),
                SharedSettings(*(array.take(index) for array in settings)),
                RandomInputs(*(array.take(index, len(batch)) for array in inputs)),
            )
            parts.append(np.asarray(rows)[..., :length, :])
            state = parts[-1][..., -1, :]
        return np.concatenate(parts, axis=-2)

    def evaluate(self, u: np.ndarray) -> tuple[Any, np.ndarray]:
        """The log density of unit-normal coordinates, [..., dimension], and its gradient.

        Where either is not finite, they are -inf and zero.
        """
        moves = build_evaluation_moves(u.reshape(-1, self.dimension))
        states = Draws.from_rows(self.run_moves(DEFAULT_KERNEL, self._identity, *moves))
        is_defined = states.acceptance > 0
        log_density = np.where(is_defined, states.log_density, -np.inf).reshape(u.shape[:-1])
        return log_density[()], (states.gradient * is_defined[:, None]).reshape(u.shape)

    def evaluate_with_barrier(self, u: np.ndarray) -> tuple[Any, np.ndarray]:
        """`evaluate` for the density times each boundary's margin.

        Its maxima lie about one posterior width inside a boundary that cuts a mode. So an optimiser
        does not stall at the boundary, and the curvature there gives the width of the cut mode.
        """
        log_density, gradient = self.evaluate(u)
        if not self._has_boundaries:
            return log_density, gradient
        terms = map(self._differentiate_barrier, u.reshape(-1, self.dimension))
        barrier, repulsion = map(np.array, zip(*terms, strict=True))
        log_density = log_density + barrier.reshape(u.shape[:-1])
        is_inside = np.isfinite(log_density)
        gradient = np.where(is_inside[..., None], gradient + repulsion.reshape(u.shape), 0.0)
        return np.where(is_inside, log_density, -np.inf)[()], gradient

    @cached_property
    def _differentiate_barrier(self) -> Callable[[np.ndarray], Any]:
        return jax.jit(jax.value_and_grad(lambda u: jnp.log(self._compute_margins(u)).sum()))

    def _compute_margins(self, u: jax.Array) -> jax.Array:
        target = cast(BoundedTarget, self.target)
        return target.compute_margins(jnp.asarray(target.prior.from_unit_normal(u)))

    def compile_program(
        self, kernel: str, batch: tuple[int, ...] = (), mixture: Mixture | None = None
    ) -> Callable[..., jax.Array]:
        """A kernel's program for one chain or a batch, and for the capacity of `mixture`."""
        mixture = mixture or self._identity
        key = kernel, batch, mixture.component_count
        with self._compilation_lock:
            if key not in self._programs:
                self._programs[key] = self._compile(kernel, batch, mixture)
        return self._programs[key]

    def _compile(self, kernel: str, batch: tuple[int, ...], mixture: Mixture) -> Any:
        def run_moves(log_likelihood: Partial, *arguments: Any) -> jax.Array:
            def compute_log_posterior(u: jax.Array) -> jax.Array:
                vector = jnp.asarray(self.target.prior.from_unit_normal(u))
                return log_likelihood(vector) - jnp.sum(u**2) / 2

            margin = (lambda u: self._compute_margins(u).min()) if self._has_boundaries else None
            return trace_moves(kernel, Density(compute_log_posterior, margin), *arguments)

        function = jax.vmap(run_moves, (None, None, 0, None, None, 0)) if batch else run_moves
        moves = build_evaluation_moves(np.zeros((*batch, _MOVES_PER_CALL, self.dimension)))
        example = self.log_likelihood, mixture, self._build_start(batch), np.int64(1), *moves
        return jax.jit(function).lower(*example).compile()

    @cached_property
    def _identity(self) -> Mixture:
        origin, unit = np.zeros(self.dimension), np.eye(self.dimension)
        transport = Transport.from_normal(self.prior_map, origin, unit)
        return self.upload_mixture(Mixture.from_components([transport]))

    def _build_start(self, batch: tuple[int, ...]) -> np.ndarray:
        row = np.zeros((*batch, 2 * self.dimension + 6))
        row[..., 2 * self.dimension] = NO_DENSITY
        return row


def build_evaluation_moves(x: np.ndarray) -> tuple[SharedSettings, RandomInputs]:
    """Jumps to each point of `x`, [..., move, dimension], accepted if the model is defined."""
    shape, count = x.shape[:-1], x.shape[-2]
    kind, steps = np.full(count, MoveKind.JUMP, int), np.ones(count, int)
    key, destination = np.zeros((*shape, 2), np.uint32), np.zeros(shape, int)
    return (
        SharedSettings(kind, steps, step_size=np.zeros(count)),
        RandomInputs(key, destination, uniform=np.zeros(shape), vector=x),
    )
