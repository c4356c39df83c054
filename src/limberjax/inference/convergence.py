"""Deciding whether a run has converged, and what to change if it has not."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from limberjax.inference.chains import SamplerState, concatenate_draws
from limberjax.inference.compiled_sampler import Draws
from limberjax.inference.kernels import KERNELS, Kernel
from limberjax.inference.mode_masses import ModeMasses, compute_mode_masses
from limberjax.inference.result import DIVERGENCE_LIMIT, R_HAT_LIMIT, compute_ess_and_r_hat
from limberjax.inference.target import Target
from limberjax.inference.warmup import collect_training_set, refit_mixture

_MIN_DRAWS_PER_CHAIN = 100
# Times the root of the requested ESS. Independent draws of two equal modes would give 0.5.
_MAX_MASS_ERROR = 0.4
# In gradients per effective sample.
_MIN_COST_TO_REFIT = 60.0


class Outcome(NamedTuple):
    """The end of a run."""

    draws: Draws
    mode_masses: ModeMasses
    failures: list[str]
    """Why the draws cannot be trusted, whatever their ESS and R-hat."""


def check_convergence(
    chains: SamplerState, target: Target, ess: float, budget: float, report: Callable[..., None]
) -> Outcome | None:
    """Return the outcome once the draws have converged or `budget` gradients are spent.

    If they diverge too often, the steps are shortened. Earlier draws then count only while the
    divergences among all that count stay under the limit. If they mix slowly, the mixture is
    fitted again each time that the draws double.
    """
    length = sum(draws.steps.shape[1] for draws in chains.get_stage_draws())
    if chains.phase != "sampling" or length < _MIN_DRAWS_PER_CHAIN:
        return None
    is_over_budget = chains.gradients["total"] >= budget
    # Testing for convergence occupies one core, so it waits until it has a chance.
    planned_ess, planned_blocks = chains.next_convergence_check
    too_few = length * len(chains.positions) < min(ess, 1500)
    too_soon = planned_ess == ess and len(chains.blocks) < planned_blocks
    if (too_few or too_soon) and not is_over_budget:
        return None

    kernel = KERNELS[chains.sampler]
    draws, training = _select_draws(chains, kernel), collect_training_set(chains)
    vectors = np.asarray(target.prior.from_unit_normal(draws.position))
    bulk, r_hat = compute_ess_and_r_hat(np.moveaxis(vectors, -1, 0))
    report(gradients=chains.gradients["total"], ess=float(bulk.min()), r_hat=float(r_hat.max()))
    mode_masses = compute_mode_masses(chains.mixture, draws.position, training)
    max_error = _MAX_MASS_ERROR / math.sqrt(ess)
    # How many times as many draws are needed.
    growth = max(ess / max(bulk.min(), 1), (mode_masses.errors.max() / max_error) ** 2)
    can_shorten = _may_need_shorter_steps(draws, kernel)
    can_shorten &= chains.target_acceptance_index + 1 < len(kernel.acceptances)
    if is_over_budget or (growth <= 1 and r_hat.max() < R_HAT_LIMIT and not can_shorten):
        divergence_rate = np.mean(draws.diverging & np.isfinite(draws.energy))
        failures = _describe_failures(mode_masses, max_error, divergence_rate)
        return Outcome(draws, mode_masses, [*(chains.search_failures or ()), *failures])

    is_slow = draws.steps.sum() * growth / ess > _MIN_COST_TO_REFIT and growth > 2
    if can_shorten or (is_slow and len(training.u) >= 2 * chains.fitted_draw_count):
        refit_mixture(chains, may_split=True)
        chains.target_acceptance_index += int(can_shorten)
        chains.begin_stage("step_size_adaptation")
    # One long excursion into a tail can make a short run underestimate its rate severalfold.
    shortfall = np.clip(1.05 * growth - 1, 0.15, 1.5)
    more = math.ceil(shortfall * draws.steps.shape[1] / chains.max_block_length)
    chains.next_convergence_check = ess, len(chains.blocks) + more
    return None


def _select_draws(chains: SamplerState, kernel: Kernel) -> Draws:
    """The longest run of final sampling stages with few divergences, or else the last stage."""
    sampled = [block for block in chains.blocks if block.phase == "sampling"]
    for first in sorted({block.stage for block in sampled}):
        draws = concatenate_draws(block.draws for block in sampled if block.stage >= first)
        if not _may_need_shorter_steps(draws, kernel):
            break
    return draws


def _may_need_shorter_steps(draws: Draws, kernel: Kernel) -> bool:
    """Whether too many trajectories diverge.

    No step size prevents those that cross into an undefined region, whose energy is not finite, so
    they never fail a run. They count here for a kernel whose own instability can also end there.
    """
    curable = draws.diverging & (np.isfinite(draws.energy) | kernel.has_unbounded_velocity)
    return bool(curable.mean() >= DIVERGENCE_LIMIT)


def _describe_failures(modes: ModeMasses, max_error: float, divergence_rate: float) -> list[str]:
    failures = []
    if modes.errors.max() > max_error:
        failures.append(
            f"The masses of the posterior's {len(modes.masses)} modes are uncertain by up to "
            f"{modes.errors.max():.2g} (threshold {max_error:.2g}). Raise --max-gradients, or "
            "narrow the priors to one mode for each run."
        )
    if divergence_rate >= DIVERGENCE_LIMIT:
        failures.append(
            f"{divergence_rate:.2%} of the transitions diverged (threshold "
            f"{DIVERGENCE_LIMIT:.1%}), so part of the posterior may be under-sampled. Look for a "
            "discontinuity in the model, or a parameter whose width varies greatly with another."
        )
    return failures
