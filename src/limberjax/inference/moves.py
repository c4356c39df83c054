"""The Markov moves on a point and a component, as one traced loop with one copy of the model.

Every move leaves the joint density p(u) r_k(u) of `mixture.py` invariant:

- a trajectory is a BlackJAX kernel in the coordinates x of component k;
- a Gibbs update keeps u, and draws k from the responsibilities;
- a switch draws k from the weights, and keeps x;
- a jump draws both k and x from the mixture q.

The last two proposals are reversible under q, so their Metropolis ratio is that of p / q.
"""

from enum import IntEnum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from blackjax.mcmc.hmc import HMCState

from limberjax.inference.delayed_rejection import run_with_delayed_rejection
from limberjax.inference.kernels import KERNELS, KernelInput, Transition, select_tree
from limberjax.inference.mixture import Mixture, compute_base_log_density, select_categories
from limberjax.inference.reflection import Density

# A kernel evaluates a point by a step of no length from a state of no density, which it accepts
# wherever the model is defined. From 0 and -inf the microcanonical kernel would make NaN.
_NO_STEP, NO_DENSITY = 1e-100, -1e300


class MoveKind(IntEnum):
    """See the module's docstring."""

    TRAJECTORY = 0
    GIBBS = 1
    SWITCH = 2
    JUMP = 3


class SharedSettings(NamedTuple):
    """What vectorised chains share, so that none waits for another's trajectory. Each is [move]."""

    kind: Any
    steps: Any
    """The integrator steps of a trajectory."""
    step_size: Any


class RandomInputs(NamedTuple):
    """One chain's random numbers, with a leading axis of moves."""

    key: Any
    """Threefry key data for a trajectory, [move, 2]."""
    destination: Any
    """The component that a switch or a jump proposes."""
    uniform: Any
    """In [0, 1). A jump with 0 is accepted wherever the model is defined."""
    vector: Any
    """The momentum of a trajectory, or the x that a jump proposes, [move, dimension]."""


def trace_moves(
    kernel: str,
    posterior: Density,
    mixture: Mixture,
    start: jax.Array,
    count: jax.Array,
    settings: SharedSettings,
    inputs: RandomInputs,
) -> jax.Array:
    """Apply the first `count` moves to the state in the row `start`, and return a row for each.

    A row is x, the gradient, ln(p r_k), the acceptance, divergence, energy and likelihood
    evaluations of the move, and k. `posterior` is p(u).
    """
    size = mixture.dimension

    def apply_move(index: jax.Array, carry: tuple[jax.Array, jax.Array]) -> Any:
        row, rows = carry
        state = HMCState(row[:size], row[2 * size], row[size : 2 * size])
        move = jax.tree.map(lambda array: array[index], (settings, inputs))
        state, component, records = _apply_move(
            kernel, posterior, mixture, state, row[-1].astype(int), *move
        )
        row = jnp.hstack(
            [state.position, state.logdensity_grad, state.logdensity, *records, component]
        )
        return row, rows.at[index].set(row)

    rows = jnp.zeros((len(settings.kind), len(start)))
    return jax.lax.fori_loop(0, count, apply_move, (start, rows))[1]


def _apply_move(
    kernel: str,
    posterior: Density,
    mixture: Mixture,
    state: HMCState,
    component: jax.Array,
    settings: SharedSettings,
    inputs: RandomInputs,
) -> tuple[HMCState, jax.Array, list[jax.Array]]:
    is_trajectory, is_gibbs, is_switch, is_jump = (settings.kind == kind for kind in MoveKind)

    def draw_component() -> tuple[jax.Array, jax.Array]:
        u = mixture.get_component(component)(state.position)
        decomposition = mixture.decompose(u[None])
        drawn = select_categories(decomposition.log_responsibilities[:, 0], inputs.uniform)
        return drawn, decomposition.x[drawn, 0]

    destination = jnp.where(is_trajectory, component, inputs.destination)
    x = jnp.where(is_jump, inputs.vector, state.position)
    # The mixture's density takes seconds to compile, so a single transport does without it.
    is_mixture = mixture.component_count > 1
    if is_mixture:
        destination, x = jax.lax.cond(is_gibbs, draw_component, lambda: (destination, x))
    transport = mixture.get_component(destination)
    to_x, to_y = mixture.preconditioners[destination], mixture.inverse_preconditioners[destination]

    def compute_log_density(y: jax.Array) -> jax.Array:
        u = jnp.asarray(transport(to_x @ y))
        if not is_mixture:
            return posterior.log_density(u)
        return (
            posterior.log_density(u)
            + mixture.decompose(u[None]).log_responsibilities[destination, 0]
        )

    density = Density(compute_log_density)
    if margin := posterior.margin:
        density = Density.with_boundary(
            compute_log_density, lambda y: margin(jnp.asarray(transport(to_x @ y))), to_x.T @ to_x
        )
    start = select_tree(is_trajectory, state, HMCState(x, NO_DENSITY, jnp.zeros_like(x)))
    arguments = KernelInput(
        jax.random.wrap_key_data(inputs.key, impl="threefry2x32"),
        HMCState(to_y @ start.position, start.logdensity, start.logdensity_grad @ to_x),
        momentum=jnp.where(is_trajectory, inputs.vector, 1.0),
        step_size=jnp.where(is_trajectory, settings.step_size, _NO_STEP),
        # A move to the present state needs no evaluation.
        steps=jnp.where(is_trajectory, settings.steps, is_jump | (destination != component)),
    )
    end = _run_kernel(kernel, is_trajectory, density, arguments, inputs.uniform)
    y, log_density, gradient = end.state
    proposal = HMCState(to_x @ y, log_density, gradient @ to_y)

    def compute_log_importance(state: HMCState, index: jax.Array) -> jax.Array:
        """ln(p / q), which equals ln(p r_k / (weight_k q_k))."""
        log_scale = mixture.log_weights[index] - mixture.log_volumes[index]
        return state.logdensity - compute_base_log_density(state.position) - log_scale

    log_ratio = compute_log_importance(proposal, destination)
    log_ratio -= compute_log_importance(state, component)
    is_defined = (log_density > NO_DENSITY) & jnp.isfinite(gradient).all()
    passes_test = ~(is_switch | is_jump) | (jnp.log(inputs.uniform) < log_ratio)
    is_accepted = end.is_accepted & is_defined & passes_test
    acceptance = jnp.where(is_trajectory, end.acceptance, is_accepted)
    is_divergent = end.is_divergent
    if posterior.margin:
        # Ending beyond a known boundary is an ordinary rejection.
        is_divergent &= jnp.isfinite(end.energy)
    return (
        select_tree(is_accepted, proposal, state),
        jnp.where(is_accepted, destination, component),
        [acceptance, is_divergent, end.energy, end.evaluation_count],
    )


def _run_kernel(
    name: str,
    is_trajectory: jax.Array,
    density: Density,
    arguments: KernelInput,
    uniform: jax.Array,
) -> Transition:
    kernel = KERNELS[name]
    if kernel.is_reversible_by_momentum:
        return run_with_delayed_rejection(kernel, density, arguments, uniform)
    if not kernel.sets_own_length:
        return kernel.transition(density, arguments)
    # Such a kernel cannot be made to take one step.
    return jax.lax.cond(
        is_trajectory,
        lambda: kernel.transition(density, arguments),
        lambda: KERNELS["hmc"].transition(density, arguments),
    )
