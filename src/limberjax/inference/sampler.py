"""Sampling a posterior until it has converged, one block at a time."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from limberjax.errors import InputError, make_unknown_name_error
from limberjax.inference.chains import MAX_BLOCK_LENGTH, SamplerState, make_generator
from limberjax.inference.compiled_sampler import CompiledSampler
from limberjax.inference.convergence import Outcome, check_convergence
from limberjax.inference.kernels import DEFAULT_KERNEL, KERNELS
from limberjax.inference.mode import is_mode_sampled
from limberjax.inference.mode_search import search_modes
from limberjax.inference.range_cuts import check_range_cuts
from limberjax.inference.result import Result
from limberjax.inference.target import Target, get_constraint_fraction
from limberjax.inference.warmup import run_warmup_block, start_chains
from limberjax.inference.workers import LocalWorkers, Workers, make_compilation_job
from limberjax.validity import Limit, check_limits

GRADIENTS_PER_SAMPLE = 1000
"""The default budget, per requested effective sample, counting at least 1000 of those."""

_MAX_CHAINS = 4096
# Another machine or release moves a log density by less, and a changed model by far more.
_MAX_LOG_DENSITY_CHANGE = 0.05
_MIN_REPORTED_MASS = 1e-3


class Progress(NamedTuple):
    """The stage and the diagnostics of a run in progress."""

    stage: str
    gradients: int = 0
    ess: float = 0.0
    r_hat: float = math.inf


class SamplerOptions(NamedTuple):
    """The options of `sample`."""

    ess: float = 1000
    seed: int = 0
    chains: int | None = None
    sampler: str = DEFAULT_KERNEL
    max_gradients: int | None = None

    @property
    def budget(self) -> float:
        """In gradients."""
        return self.max_gradients or GRADIENTS_PER_SAMPLE * max(self.ess, 1000)

    def check(self, workers: Workers) -> None:
        """Reject invalid options, before anything compiles."""
        if not workers.compiled.dimension:
            raise InputError("There is nothing to sample: no parameter has a prior.")
        if self.sampler not in KERNELS:
            raise make_unknown_name_error("sampler", self.sampler, KERNELS)
        limits = [Limit("ess", self.ess, 10, 1e6), Limit("seed", self.seed, 0)]
        if self.chains is not None:
            limits.append(Limit("chains", self.chains, 1, _MAX_CHAINS))
        if self.max_gradients is not None:
            limits.append(Limit("max_gradients", self.max_gradients, 1))
        check_limits(limits, "the sampler")
        if self.chains is not None and self.chains < workers.min_chain_count:
            raise InputError(
                f"{workers.min_chain_count} ranks need at least as many chains, not {self.chains}."
            )


def sample(
    analysis: Target,
    ess: float = 1000,
    seed: int = 0,
    *,
    chains: int | None = None,
    sampler: str = DEFAULT_KERNEL,
    max_gradients: int | None = None,
    on_progress: Callable[[Progress], None] = lambda progress: None,
) -> Result:
    """Draw from the posterior with a sampler that finds its modes and tunes itself.

    If the analysis measured its `limber_above` and the modes need a higher one, that is sampled.

    Args:
        analysis: An `Analysis`, or any other `Target`.
        ess: The run ends when every parameter has this bulk effective sample size, and R-hat
            below 1.01, and each mode's mass is known to 0.4 / sqrt(ess).
        seed: The same seed and number of chains give the same draws on the same cores.
        chains: By default 4, which run one to a core; or 64, vectorised, on a GPU.
        sampler: `microcanonical`, `hmc`, `nuts` or `metropolis`. All are exact.
        max_gradients: Failing convergence, the run ends after about this many gradients, with
            `Result.converged` false. The warm-up and 100 draws per chain are always finished.
        on_progress: Called after each block and each test of convergence.
    """
    workers = LocalWorkers(CompiledSampler(analysis))
    options = SamplerOptions(ess, seed, chains, sampler, max_gradients)
    options.check(workers)
    return run_chains(workers, options, on_progress)


def run_chains(
    workers: Workers,
    options: SamplerOptions,
    on_progress: Callable[[Progress], None] = lambda progress: None,
    chains: SamplerState | None = None,
    save: Callable[[SamplerState], None] = lambda chains: None,
) -> Result:
    """Sample with checked `options`, from the start or from `chains`; `save` after each block."""
    count = len(chains.positions) if chains else options.chains or workers.default_chain_count
    progress, clock = Progress("compiling"), time.perf_counter()

    def report(**changes: str | float) -> None:
        nonlocal progress
        progress = progress._replace(**changes)  # type: ignore[arg-type]
        on_progress(progress)

    def measure_elapsed() -> float:
        nonlocal clock
        start, clock = clock, time.perf_counter()
        return clock - start

    report()
    workers(make_compilation_job(options.sampler, count))
    compilation = measure_elapsed()
    # The chains fill the cores; a threaded BLAS would only spin against them.
    with threadpool_limits(1):
        if chains:
            _check_model_unchanged(chains, workers.compiled)
            report(stage="resuming", gradients=chains.gradients["total"])
            if chains.search_failures is None:
                chains.search_failures = _check_single_mode(workers, chains)
                save(chains)
        else:
            report(stage="finding the modes")
            chains = start_chains(workers, options.sampler, count, options.seed)
            save(chains)
        chains.seconds["compilation"] += compilation
        target, ess, budget = workers.compiled.target, options.ess, options.budget
        while (outcome := check_convergence(chains, target, ess, budget, report)) is None:
            timing_key = "sampling" if chains.has_begun_sampling else "warm_up"
            stage = "sampling" if chains.phase == "sampling" else "warming up"
            report(stage=stage, gradients=chains.gradients["total"])
            if chains.phase == "sampling":
                chains.run_block(workers, chains.sampler, MAX_BLOCK_LENGTH)
            else:
                run_warmup_block(chains, workers)
            chains.seconds[timing_key] += measure_elapsed()
            save(chains)
    chains.seconds["sampling"] += measure_elapsed()
    return _build_result(target, chains, outcome, ess)


def _check_single_mode(workers: Workers, chains: SamplerState) -> list[str]:
    """Return the `search_failures` of chains from a version-1 checkpoint, which assume one mode."""
    search = search_modes(workers, make_generator(chains.seed, 0), may_refine=False)
    chains.gradients["total"] += search.gradient_count
    u = np.vstack(
        [chains.positions, *(np.concatenate(block.draws.position) for block in chains.blocks)]
    )
    if len(search.modes) == 1 and is_mode_sampled(workers.compiled.evaluate, search.modes[0], u):
        return []
    return [
        "The posterior has several modes, and this run began with a sampler that does not move "
        "between them. Choose another --output, or pass --overwrite, to start again."
    ]


def _check_model_unchanged(chains: SamplerState, compiled: CompiledSampler) -> None:
    """Detect changes that no checksum covers: another release's numerics, or in-memory data."""
    if not chains.blocks:
        return
    now = compiled.evaluate(chains.blocks[-1].draws.position[:4, -1])[0]
    change = np.abs(now - chains.blocks[-1].draws.log_density[:4, -1]).max()
    if not change < _MAX_LOG_DENSITY_CHANGE:
        raise InputError(
            f"The log posterior at the last saved draws has changed by {change:.2g}, so the model "
            "or the data are not those of the saved run. Choose another directory, or pass "
            "--overwrite to start again."
        )


def _build_result(target: Target, chains: SamplerState, outcome: Outcome, ess: float) -> Result:
    draws, u = outcome.draws, outcome.draws.position
    vectors = np.asarray(target.prior.from_unit_normal(u))
    free = dict(zip(target.parameter_names, np.moveaxis(vectors, -1, 0), strict=True))
    energy = {"energy": draws.energy} if KERNELS[chains.sampler].has_energy else {}
    modes = [
        {
            "mass": float(mass),
            "mass_error": float(error),
            "mean": {name: float(np.average(free[name], weights=membership)) for name in free},
        }
        for mass, error, membership in zip(*outcome.mode_masses, strict=True)
        if mass >= _MIN_REPORTED_MASS
    ]
    return Result(
        samples=free | {name: x for name, x in target.derived(vectors).items() if name not in free},
        parameter_names=list(target.parameter_names),
        sample_stats={
            "log_likelihood": draws.log_density + np.sum(u**2, axis=-1) / 2,
            "diverging": draws.diverging,
            "acceptance_rate": draws.acceptance,
            "n_steps": draws.steps,
        }
        | energy,
        target_ess=ess,
        gradient_evaluations=chains.gradients,
        timings=chains.seconds,
        seed=chains.seed,
        convergence_failures=[*outcome.failures, *check_range_cuts(target, vectors)],
        modes=sorted(modes, key=lambda mode: -mode["mass"]),  # type: ignore[operator]
    ).with_prior(target.prior, get_constraint_fraction(target))
