"""One block of transitions: its sequence of moves, and the draws that they give.

With one component a transition is a trajectory. With several, it is some jumps, a Gibbs update of
the component, and a trajectory.
"""

from typing import NamedTuple

import jax
import numpy as np

from limberjax.inference.compiled_sampler import CompiledSampler, Draws
from limberjax.inference.mixture import Mixture, draw_base_points, select_categories
from limberjax.inference.moves import MoveKind, RandomInputs, SharedSettings

# A switch cancels the misfit that two components share, which grows with the dimension. A jump
# also moves within a component.
_JUMP_CYCLE = [MoveKind.SWITCH, MoveKind.JUMP]


class Schedule(NamedTuple):
    """What all chains share in one block."""

    step_sizes: np.ndarray
    steps: np.ndarray
    """The integrator steps of each trajectory."""
    jump_count: int
    """The switches and jumps before each trajectory."""


def run_block(
    compiled: CompiledSampler,
    kernel: str,
    mixture: Mixture,
    schedule: Schedule,
    positions: np.ndarray,
    seeds: np.ndarray,
) -> np.ndarray:
    """Return the row after each transition, [..., transition, column], for `convert_rows`.

    `positions` is u, [dimension], and `seeds` a scalar; or both have a leading axis of chains to
    vectorise. A row's count of evaluations includes the transition's other moves. The block costs
    one evaluation more than those.
    """
    settings = _build_settings(schedule, mixture.component_count)
    chains = [
        _draw_inputs(mixture, settings, position, np.random.default_rng(seed))
        for position, seed in zip(np.atleast_2d(positions), np.atleast_1d(seeds), strict=True)
    ]
    inputs = jax.tree.map(lambda *parts: np.stack(parts), *chains) if seeds.ndim else chains[0]
    rows = compiled.run_moves(kernel, compiled.upload_mixture(mixture), settings, inputs)[
        ..., 1:, :
    ]
    by_transition = rows.reshape(*seeds.shape, len(schedule.steps), -1, rows.shape[-1])
    last = by_transition[..., -1, :]
    last[..., -2] = by_transition[..., -2].sum(axis=-1)
    return last


def convert_rows(mixture: Mixture, rows: np.ndarray) -> Draws:
    """The draws of the posterior in unit-normal coordinates, from rows of `run_block`."""
    in_x, component = Draws.from_rows(rows), rows[..., -1]
    u, gradient = np.empty(in_x.position.shape), np.empty(in_x.position.shape)
    log_density = in_x.log_density.copy()
    for index, transport in enumerate(mixture.components):
        own = component == index
        u[own] = transport(in_x.position[own])
        decomposition = mixture.decompose(u[own])
        log_density[own] -= decomposition.log_responsibilities[index]
        gradient[own] = transport.compute_gradient_in_u(u[own], in_x.gradient[own])
        gradient[own] -= mixture.differentiate_responsibilities(u[own], decomposition)[index]
    draws = in_x._replace(position=u, gradient=gradient, log_density=log_density)
    # Rounding depends on the layout in memory, so use the one that a checkpoint restores.
    return Draws(*map(np.ascontiguousarray, draws))


def _build_settings(schedule: Schedule, component_count: int) -> SharedSettings:
    """The moves of all transitions, after a jump that sets the initial state."""
    moves = [MoveKind.TRAJECTORY]
    if component_count > 1:
        moves = [*np.resize(_JUMP_CYCLE, schedule.jump_count), MoveKind.GIBBS, *moves]
    kind = np.append(MoveKind.JUMP, np.tile(moves, len(schedule.steps)))
    steps = np.append(1, np.repeat(schedule.steps, len(moves))).astype(int)
    step_size = np.append(0.0, np.repeat(schedule.step_sizes, len(moves)))
    return SharedSettings(kind, steps, step_size)


def _draw_inputs(
    mixture: Mixture, settings: SharedSettings, position: np.ndarray, rng: np.random.Generator
) -> RandomInputs:
    count = len(settings.kind)
    key = rng.integers(2**32, size=(count, 2), dtype=np.uint32)
    destination = select_categories(mixture.log_weights[:, None], rng.random(count))
    uniform, vector = rng.random(count), rng.standard_normal((count, mixture.dimension))
    is_jump = settings.kind == MoveKind.JUMP
    vector[is_jump] = draw_base_points(is_jump.sum(), mixture.dimension, rng)
    # The first move is a Gibbs update of the component at `position`.
    start = mixture.decompose(position[None])
    destination[0] = select_categories(start.log_responsibilities[:, 0], uniform[0])
    uniform[0], vector[0] = 0.0, start.x[destination[0], 0]
    return RandomInputs(key, destination, uniform, vector)
