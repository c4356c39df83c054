"""Retrying a failed trajectory with shorter steps, so that stiff regions need not slow the rest.

This is delayed rejection for Hamiltonian Monte Carlo (see Turok, Modi & Carpenter,
arXiv:2406.02741), with one retry. For detailed balance, the retry's end must be as likely to be
retried itself: a third, "ghost" trajectory runs back from it with the original steps to test that.
"""

import jax
import jax.numpy as jnp

from limberjax.inference.kernels import Kernel, KernelInput, Transition, select_tree
from limberjax.inference.reflection import Density

# A rejection is retried if its acceptance probability was below this.
_RETRY_BELOW = 1e-6
_STEP_REDUCTION = 4
_FIRST, _RETRY, _GHOST, _DONE = range(4)


def run_with_delayed_rejection(
    kernel: Kernel, density: Density, arguments: KernelInput, uniform: jax.Array
) -> Transition:
    """Run up to three trajectories in one loop, so that the model is compiled once.

    The result has the first trajectory's acceptance, by which the step size is tuned. It is
    divergent only if the retry diverged too. `uniform` in [0, 1) decides the ghost's test.
    """

    def run_stage(carry: tuple[jax.Array, Transition]) -> tuple[jax.Array, Transition]:
        stage, earlier = carry
        factor = jnp.where(stage == _RETRY, _STEP_REDUCTION, 1)
        state, momentum = select_tree(
            stage == _GHOST,
            (earlier.state, earlier.reverse_momentum),
            (arguments.state, arguments.momentum),
        )
        key = jax.random.fold_in(arguments.key, stage)
        end = kernel.transition(
            density,
            KernelInput(
                key, state, momentum, arguments.step_size / factor, arguments.steps * factor
            ),
        )
        retry_probability = jnp.where(
            (end.acceptance < _RETRY_BELOW) & jnp.isfinite(end.energy), 1 - end.acceptance, 0.0
        )
        is_retry_accepted = uniform * (1 - earlier.acceptance) < retry_probability
        after_ghost = earlier._replace(
            state=select_tree(is_retry_accepted, earlier.state, arguments.state),
            is_accepted=is_retry_accepted,
        )
        after_retry = end._replace(acceptance=earlier.acceptance)
        result = select_tree(
            stage == _FIRST, end, select_tree(stage == _RETRY, after_retry, after_ghost)
        )
        continues = jnp.where(
            stage == _FIRST, ~end.is_accepted & (retry_probability > 0), end.is_accepted
        )
        count = earlier.evaluation_count + end.evaluation_count
        return jnp.where(continues, stage + 1, _DONE), result._replace(evaluation_count=count)

    initial = Transition(arguments.state, 0.0, False, False, 0.0, 0, arguments.momentum)
    return jax.lax.while_loop(
        lambda carry: carry[0] < _DONE, run_stage, (jnp.array(_FIRST), initial)
    )[1]
