"""The state of a run, and moving its chains on by one block."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from limberjax.inference.blocks import Schedule, convert_rows
from limberjax.inference.compiled_sampler import Draws
from limberjax.inference.kernels import MAX_STEPS
from limberjax.inference.mixture import Mixture
from limberjax.inference.workers import Workers, make_block_job

Phase: TypeAlias = Literal[
    "mode_exploration", "transport_adaptation", "step_size_adaptation", "sampling"
]
"""Draws serve to fit one of several modes, to fit the mixture, to adapt the kernel's settings, or
as the result."""

MAX_BLOCK_LENGTH = 128
"""In transitions."""

# For each chain. It bounds what a killed run loses, and makes a checkpoint's cost negligible.
_GRADIENTS_PER_BLOCK = 600
_JUMP_COUNT_RANGE = (3, 16)


class Block(NamedTuple):
    """The draws of all chains between two checkpoints, in unit-normal coordinates."""

    phase: Phase
    stage: int
    draws: Draws


@dataclass
class SamplerState:
    """The state from which a run continues. Random numbers follow from the seed and the block."""

    sampler: str
    seed: int
    positions: np.ndarray
    """In unit-normal coordinates."""
    mixture: Mixture
    mode_labels: list[int]
    """For each component, the index of the mode to which it is fitted."""
    step_size: float
    trajectory_length: float
    """The mean length of a trajectory. A quarter period of a unit normal is pi / 2."""
    phase: Phase = "transport_adaptation"
    stage: int = 0
    """It counts the sequences of blocks that have one purpose, through all the phases. During
    mode exploration it is the index of the mode."""
    target_acceptance_index: int = 0
    """How often divergences have shortened the steps."""
    next_convergence_check: tuple[float, int] = (0, 0)
    """The ESS last requested, and the count of blocks at which to test for it next."""
    fitted_draw_count: int = 0
    """The draws to which the mixture was last fitted."""
    search_failures: list[str] | None = None
    """Why the modes may be incomplete, as sentences. None if they were never searched for."""
    gradients: dict[str, int] = field(default_factory=lambda: {"total": 0, "sampling": 0})
    seconds: dict[str, float] = field(
        default_factory=lambda: {"compilation": 0.0, "warm_up": 0.0, "sampling": 0.0}
    )
    blocks: list[Block] = field(default_factory=list)

    @property
    def mean_steps(self) -> float:
        """Gradients per trajectory."""
        return min(max(self.trajectory_length / self.step_size, 1), MAX_STEPS)

    @property
    def jump_count(self) -> int:
        """Jumps per transition: they cost somewhat less than the trajectory."""
        if self.phase == "mode_exploration" or self.mixture.component_count == 1:
            return 0
        return int(np.clip(0.75 * self.mean_steps, *_JUMP_COUNT_RANGE))

    @property
    def max_block_length(self) -> int:
        """In transitions."""
        cost = self.mean_steps + self.jump_count
        return min(MAX_BLOCK_LENGTH, math.ceil(_GRADIENTS_PER_BLOCK / cost))

    @property
    def has_begun_sampling(self) -> bool:
        """Whether sampling has begun. Any later tuning counts towards its cost."""
        return self.phase == "sampling" or self.gradients["sampling"] > 0

    def get_stage_draws(self) -> list[Draws]:
        """The blocks of the present stage."""
        return [block.draws for block in self.blocks if block.stage == self.stage]

    def begin_stage(self, phase: Phase) -> None:
        """Go on to the next stage."""
        self.phase, self.stage = phase, self.stage + 1

    def run_block(self, workers: Workers, kernel: str, transitions: int) -> Draws:
        """Add one block, of these transitions or as many as fit."""
        count, mixture = min(transitions, self.max_block_length), self.mixture
        if self.phase == "mode_exploration":
            mixture = Mixture.from_components([mixture.get_component(self.stage)])
        rng = make_generator(self.seed, len(self.blocks) + 1)
        # Varied lengths avoid resonances, and short steps pass through stiff corners. The chains
        # share them, so that all finish together.
        step_sizes = self.step_size * rng.uniform(0.6, 1.2, count)
        lengths = self.trajectory_length * rng.uniform(0.6, 1.4, count)
        steps = np.clip(np.floor(lengths / step_sizes + rng.random(count)), 1, MAX_STEPS)
        schedule = Schedule(step_sizes, steps, self.jump_count)
        seeds = rng.integers(2**63, size=len(self.positions))
        rows = workers(make_block_job(kernel, mixture, schedule, self.positions, seeds))
        draws = convert_rows(mixture, rows)
        self.positions = draws.position[:, -1].copy()
        self.blocks.append(Block(self.phase, self.stage, draws))
        for counter in ("total", "sampling") if self.has_begun_sampling else ("total",):
            self.gradients[counter] += int(draws.steps.sum()) + len(seeds)
        return draws


def make_generator(seed: int, *stream: int) -> np.random.Generator:
    """The random numbers of one block, counted from 1. Block 0 is the search for modes."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=stream))


def concatenate_draws(blocks: Iterable[Draws]) -> Draws:
    """Consecutive blocks of all chains as one."""
    return Draws(*(np.concatenate(parts, axis=1) for parts in zip(*blocks, strict=True)))
