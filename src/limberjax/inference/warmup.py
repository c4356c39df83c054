"""The warm-up: the modes, then a mixture of transports, a step size and a trajectory length."""

import math

import numpy as np
from scipy.special import ndtri

from limberjax.inference.chains import SamplerState, concatenate_draws, make_generator
from limberjax.inference.compiled_sampler import Draws
from limberjax.inference.kernels import DEFAULT_KERNEL, KERNELS
from limberjax.inference.mixture import Mixture
from limberjax.inference.mixture_fit import TrainingSet, fit_mixture, get_draw_unit
from limberjax.inference.mode_search import search_modes
from limberjax.inference.transport import Transport
from limberjax.inference.workers import Workers

_TRAJECTORY_LENGTH = 1.7
# A mode that needs several components has long tails, which short trajectories leave slowly.
_SPLIT_MODE_TRAJECTORY_LENGTH = 3.2
_MAX_TRAJECTORY_LENGTH = 12.0
_STEP_SIZE_UPDATES = 4
# The draws of all chains together. A first stage only leaves the maximum. The others are in units
# of `get_draw_unit`, and each ends with a fit.
_FIRST_DRAW_COUNT = 40
_EXPLORATION_SIZE = 3
_TRANSPORT_STAGE_SIZES = (2, 3, 5, 8, 14, 24)
_MIN_TRANSPORT_STAGES = 3
_STEP_SIZE_DRAW_COUNT = 300
_MAX_TRAINING_DRAWS = 12_000
# In gradients per effective sample. Below it, more components cannot repay the cost of jumps.
_MIN_COST_TO_SPLIT = 15.0
# The tuning does not depend on the requested ESS, so that a run can be extended.
_TYPICAL_ESS = 1000
# Maxima whose components overlap this much are next fitted as one mode.
_SAME_MODE_OVERLAP = 0.1


def start_chains(workers: Workers, sampler: str, count: int, seed: int) -> SamplerState:
    """Search for the modes, and start `count` chains at the heaviest."""
    search = search_modes(workers, make_generator(seed, 0))
    modes, compiled = search.modes, workers.compiled
    transports = [Transport.from_normal(compiled.prior_map, m.position, m.root) for m in modes]
    chains = SamplerState(
        sampler,
        seed,
        np.tile(modes[0].position, (count, 1)),
        Mixture.from_components(transports, [mode.log_mass for mode in modes]),
        list(range(len(modes))),
        _get_first_step_size(compiled.dimension),
        _TRAJECTORY_LENGTH,
        "mode_exploration" if len(modes) > 1 else "transport_adaptation",
        search_failures=[],
    )
    if not search.is_complete:
        chains.search_failures = [
            f"The search stopped at {len(modes)} modes while it was still finding new ones. "
            "Narrow the priors to part of them."
        ]
    chains.gradients["total"] = search.gradient_count
    return chains


def run_warmup_block(chains: SamplerState, workers: Workers) -> None:
    """Take one block and adjust the step size. At the end of a stage, act on all of its draws."""
    name = chains.sampler if chains.phase == "step_size_adaptation" else DEFAULT_KERNEL
    kernel, length = KERNELS[name], _get_stage_draw_count(chains) / len(chains.positions)
    draws = chains.run_block(workers, name, max(math.ceil(length / _STEP_SIZE_UPDATES), 3))
    blocks = chains.get_stage_draws()

    observed = np.clip(_compute_acceptance(draws), 0.01, 0.999)
    ratio = ndtri(kernel.acceptances[chains.target_acceptance_index] / 2) / ndtri(observed / 2)
    change = min(ratio ** (1 / kernel.order), 2) ** (3 / (2 + len(blocks)))
    # The floor stops a discontinuity, which rejects at any step size, from shrinking it for ever.
    chains.step_size = float(np.clip(chains.step_size * change, 0.01, 1.0))

    if len(blocks) < _STEP_SIZE_UPDATES or sum(one.steps.shape[1] for one in blocks) < length:
        return
    if chains.phase == "mode_exploration":
        _finish_exploration_stage(chains)
    elif chains.phase == "transport_adaptation":
        _finish_transport_stage(chains)
    elif (
        kernel.sets_own_length
        or chains.trajectory_length > _MAX_TRAJECTORY_LENGTH / 1.6
        or _compute_max_autocorrelation(_subtract_mode_means(chains, blocks)) < 0.65
    ):
        chains.begin_stage("sampling")
    else:
        chains.trajectory_length *= 1.6
        chains.begin_stage("step_size_adaptation")


def refit_mixture(chains: SamplerState, may_split: bool) -> None:
    """Fit the mixture to all the draws so far."""
    draws = collect_training_set(chains)
    chains.fitted_draw_count = len(draws.u)
    rng = make_generator(chains.seed, len(chains.blocks), 1)
    chains.mixture, labels = fit_mixture(
        chains.mixture,
        np.array(chains.mode_labels),
        draws.thin(_MAX_TRAINING_DRAWS),
        may_split,
        rng,
    )
    chains.mode_labels = chains.mixture.group_components(_SAME_MODE_OVERLAP, labels).tolist()
    if np.bincount(labels).max() > 1:
        chains.trajectory_length = max(chains.trajectory_length, _SPLIT_MODE_TRAJECTORY_LENGTH)


def collect_training_set(chains: SamplerState) -> TrainingSet:
    """Pool all draws, less those in which the chains were leaving a maximum or had no gradient."""
    has_gradient = KERNELS[chains.sampler].has_gradient
    kept = [
        block.draws
        for previous, block in zip(chains.blocks, chains.blocks[1:], strict=False)
        if (block.stage == previous.stage if block.phase == "mode_exploration" else block.stage)
        and (has_gradient or block.phase in ("mode_exploration", "transport_adaptation"))
    ]
    return TrainingSet.from_draws(concatenate_draws(kept))


def _finish_exploration_stage(chains: SamplerState) -> None:
    """Move the chains to the next mode, or after the last, fit all the modes."""
    if chains.stage + 1 < chains.mixture.component_count:
        chains.begin_stage("mode_exploration")
        centre = chains.mixture.get_component(chains.stage).centre
        chains.positions = np.tile(centre, (len(chains.positions), 1))
        chains.step_size = _get_first_step_size(len(centre))
        return
    refit_mixture(chains, may_split=False)
    # Chains start in different modes, so that R-hat shows it if they cannot move between them.
    last = {block.stage: block.draws.position[:, -1] for block in chains.blocks}
    chains.positions = np.array([last[i % len(last)][i] for i in range(len(chains.positions))])
    chains.begin_stage("transport_adaptation")


def _finish_transport_stage(chains: SamplerState) -> None:
    """Fit the mixture, and go on fitting while a stage costs less than the sampling would."""
    index, draws = _get_transport_stage_index(chains), concatenate_draws(chains.get_stage_draws())
    correlation = np.clip(_compute_max_autocorrelation(draws.position), 0, 0.99)
    cost_per_sample = draws.steps.mean() * (1 + correlation) / (1 - correlation)
    if index:
        refit_mixture(chains, may_split=cost_per_sample > _MIN_COST_TO_SPLIT)
    is_finished = index >= _MIN_TRANSPORT_STAGES
    if is_finished and index < len(_TRANSPORT_STAGE_SIZES):
        draw_count = _TRANSPORT_STAGE_SIZES[index] * get_draw_unit(chains.mixture.dimension)
        stage_cost = draw_count * draws.steps.mean()
        is_finished = cost_per_sample < max(_MIN_COST_TO_SPLIT, stage_cost / _TYPICAL_ESS)
    chains.begin_stage("step_size_adaptation" if is_finished else "transport_adaptation")


def _get_transport_stage_index(chains: SamplerState) -> int:
    """Count the stages of the fitting phase from 1. Stage 0 leaves the maximum of a single mode."""
    exploring_count = len(
        {block.stage for block in chains.blocks if block.phase == "mode_exploration"}
    )
    return chains.stage - max(exploring_count - 1, 0)


def _get_stage_draw_count(chains: SamplerState) -> int:
    if chains.phase == "step_size_adaptation":
        return _STEP_SIZE_DRAW_COUNT
    unit = get_draw_unit(chains.mixture.dimension)
    if chains.phase == "mode_exploration":
        return _EXPLORATION_SIZE * unit
    index = _get_transport_stage_index(chains)
    return _TRANSPORT_STAGE_SIZES[index - 1] * unit if index else _FIRST_DRAW_COUNT


def _get_first_step_size(dimension: int) -> float:
    return 0.3 * dimension**-0.25


def _compute_acceptance(draws: Draws) -> float:
    """The mean rate, less trajectories that ended in an undefined region if they are the minority.

    A physical limit rejects those at any step size.
    """
    defined = np.isfinite(draws.energy)
    return float((draws.acceptance[defined] if defined.mean() > 0.5 else draws.acceptance).mean())


def _subtract_mode_means(chains: SamplerState, blocks: list[Draws]) -> np.ndarray:
    """Positions relative to their mode, since longer trajectories do not move between modes."""
    position = concatenate_draws(blocks).position
    flat = position.reshape(-1, position.shape[-1])
    components = chains.mixture.decompose(flat).log_responsibilities.argmax(axis=0)
    labels = np.array(chains.mode_labels)[components]
    for mode in np.unique(labels):
        flat[labels == mode] -= flat[labels == mode].mean(axis=0)
    return flat.reshape(position.shape)


def _compute_max_autocorrelation(position: np.ndarray) -> float:
    """The largest lag-one autocorrelation of any coordinate of [chain, draw, dimension]."""
    deviation = position - position.mean(axis=(0, 1))
    lagged = np.mean(deviation[:, 1:] * deviation[:, :-1], axis=(0, 1))
    return float(np.max(lagged / (np.mean(deviation**2, axis=(0, 1)) + 1e-300)))
