"""Where the chains run: one to a core, or all in one vectorised program on an accelerator.

A job is a few named arrays. Its `seeds` and `positions` have a row for each chain or point, and so
has its result, which depends on nothing else. So dividing a job changes nothing but rounding.
"""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Protocol

import jax
import numpy as np

from limberjax.inference.archive import Arrays
from limberjax.inference.blocks import Schedule, run_block
from limberjax.inference.compiled_sampler import CompiledSampler
from limberjax.inference.kernels import DEFAULT_KERNEL
from limberjax.inference.mixture import Mixture
from limberjax.inference.mode import Mode, find_maximum
from limberjax.inference.target import Target

PER_CHAIN = ("seeds", "positions")


class Workers(Protocol):
    """Whatever carries out the sampler's jobs."""

    default_chain_count: int
    min_chain_count: int

    @property
    def compiled(self) -> CompiledSampler:
        """This process's compiled sampler."""

    def __call__(self, job: Arrays) -> np.ndarray:
        """The job's result."""

    def replace_target(self, target: Target) -> None:
        """Do all later jobs on `target`."""


def make_compilation_job(kernel: str, chains: int) -> Arrays:
    """The job of compiling all that a run needs."""
    return {"task": np.array("compile"), "kernel": np.array(kernel), "seeds": np.zeros(chains)}


def make_evaluation_job(positions: np.ndarray, has_barrier: bool = False) -> Arrays:
    """The job of `CompiledSampler.evaluate`. Each row of its result is a gradient and ln p."""
    task = {"task": np.array("evaluate"), "has_barrier": np.array(has_barrier)}
    return task | {"positions": positions}


def make_optimisation_job(starts: np.ndarray, known: Mode | None) -> Arrays:
    """The job of `find_maximum` from each start. Each row of its result is the returned values."""
    fields = {key: np.asarray(value) for key, value in known._asdict().items()} if known else {}
    return {"task": np.array("optimise"), "positions": starts} | fields


def make_block_job(
    kernel: str, mixture: Mixture, schedule: Schedule, positions: np.ndarray, seeds: np.ndarray
) -> Arrays:
    """The job of `run_block` for every chain."""
    task = {"task": np.array("block"), "kernel": np.array(kernel)}
    return task | schedule._asdict() | {"positions": positions, "seeds": seeds} | mixture.arrays


class LocalWorkers:
    """The cores of this process, or its accelerator if JAX has found one."""

    min_chain_count = 1

    def __init__(self, compiled: CompiledSampler) -> None:
        self.compiled = compiled
        self.vectorised = jax.default_backend() != "cpu"
        self.default_chain_count = 64 if self.vectorised else 4

    def __call__(self, job: Arrays) -> np.ndarray:
        """The job's result."""
        tasks = {
            "compile": self._compile,
            "evaluate": self._evaluate,
            "optimise": self._optimise,
            "block": self._run_block,
        }
        return tasks[str(job["task"])](job)

    def replace_target(self, target: Target) -> None:
        """Do all later jobs on `target`."""
        self.compiled = CompiledSampler(target)

    def _compile(self, job: Arrays) -> np.ndarray:
        self.compiled.compile_program(DEFAULT_KERNEL)
        for kernel in (DEFAULT_KERNEL, str(job["kernel"])):
            self.compiled.compile_program(kernel, job["seeds"].shape if self.vectorised else ())
        return job["seeds"]

    def _evaluate(self, job: Arrays) -> np.ndarray:
        evaluate = (
            self.compiled.evaluate_with_barrier if job["has_barrier"] else self.compiled.evaluate
        )

        def evaluate_part(positions: np.ndarray) -> np.ndarray:
            return np.column_stack(evaluate(positions)[::-1])

        parts = [
            part for part in np.array_split(job["positions"], count_available_cores()) if len(part)
        ]
        no_rows = np.zeros((0, self.compiled.dimension + 1))
        return np.concatenate([no_rows, *_map_on_cores(evaluate_part, parts)])

    def _optimise(self, job: Arrays) -> np.ndarray:
        known = Mode._make(job[key] for key in Mode._fields) if "root" in job else None

        def optimise_from(start: np.ndarray) -> np.ndarray:
            return np.hstack(find_maximum(self.compiled.evaluate_with_barrier, start, known))

        rows = _map_on_cores(optimise_from, job["positions"])
        return np.reshape(rows, (-1, self.compiled.dimension + 2))

    def _run_block(self, job: Arrays) -> np.ndarray:
        mixture = Mixture.from_arrays(self.compiled.prior_map, job)
        schedule = Schedule._make(job[key] for key in Schedule._fields)
        run = partial(run_block, self.compiled, str(job["kernel"]), mixture, schedule)
        if self.vectorised:
            return run(job["positions"], job["seeds"])
        return np.array(_map_on_cores(run, job["positions"], job["seeds"]))


def count_available_cores() -> int:
    """The cores that this process may use, which under a batch system are fewer than the node's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _map_on_cores(
    function: Callable[..., np.ndarray], *arguments: Iterable[object]
) -> list[np.ndarray]:
    with ThreadPoolExecutor(count_available_cores()) as pool:
        return list(pool.map(function, *arguments))
