"""The samplers on offer: BlackJAX's transitions behind one signature, each with a unit metric."""

from collections.abc import Callable
from typing import Any, NamedTuple

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from blackjax.mcmc import adjusted_mclmc, hmc, integrators, metrics, random_walk
from blackjax.mcmc.hmc import HMCState

from limberjax.inference.reflection import Density

MAX_STEPS = 256


class KernelInput(NamedTuple):
    """The arguments of one transition."""

    key: jax.Array
    state: HMCState
    momentum: jax.Array
    """A unit normal draw, for the kernels that take their momentum as an argument."""
    step_size: jax.Array
    steps: jax.Array


class Transition(NamedTuple):
    """The result of one transition."""

    state: HMCState
    acceptance: Any
    is_accepted: Any
    is_divergent: Any
    energy: Any
    evaluation_count: Any
    reverse_momentum: Any
    """The momentum with which the proposed point retraces the trajectory."""


class Kernel(NamedTuple):
    """A Markov transition, and what the warm-up must know of it."""

    transition: Callable[[Density, KernelInput], Transition]
    acceptances: tuple[float, ...] = (0.85, 0.92, 0.96, 0.985)
    """The rate to tune for. Too many divergences move the sampler on to the next."""
    order: int = 2
    """On a normal target the acceptance is 2 Phi(-c step^order) (Beskos et al. 2013)."""
    sets_own_length: bool = False
    is_reversible_by_momentum: bool = True
    """Whether `reverse_momentum` retraces a trajectory, which delayed rejection needs."""
    has_gradient: bool = True
    """Whether its states hold the gradient, to which a transport is fitted."""
    has_energy: bool = True
    """Whether the energy is that of a Hamiltonian, to which ArviZ's diagnostics apply."""
    has_unbounded_velocity: bool = True
    """If not, a trajectory ends in an undefined region only where the posterior borders on one."""


def select_tree(condition: jax.Array, if_true: Any, if_false: Any) -> Any:
    """`jnp.where` on each leaf of two pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def _run_hamiltonian(density: Density, arguments: KernelInput) -> Transition:
    kinetic_energy = metrics.default_metric(np.ones(arguments.momentum.shape)).kinetic_energy
    integrator = integrators.velocity_verlet(density.log_density, kinetic_energy)
    propose = hmc.hmc_proposal(
        lambda state, step_size: density.reflect_momentum(integrator(state, step_size)),
        kinetic_energy,
        arguments.step_size,
        arguments.steps,
    )
    end, info, _ = propose(arguments.key, _attach_momentum(arguments.state, arguments.momentum))
    # BlackJAX has already reversed this proposal's momentum.
    return _build_transition(end, info, arguments.steps, info.proposal.momentum)


def _run_microcanonical(density: Density, arguments: KernelInput) -> Transition:
    """Robnik, Cohn-Gordon & Seljak (arXiv:2503.01707). One dimension has no such dynamics."""
    if arguments.momentum.size == 1:
        return _run_hamiltonian(density, arguments)
    # An integrator of several stages would compile the model once for each.
    integrator = integrators.isokinetic_velocity_verlet(density.log_density)

    def take_step(state: integrators.IntegratorState, step_size: jax.Array, *_: Any) -> Any:
        state, kinetic_change = integrator(state, step_size)
        return density.reflect_momentum(state), kinetic_change

    propose = adjusted_mclmc.adjusted_mclmc_proposal(
        take_step,
        # The particle has unit speed, where a Hamiltonian one has about the root of the dimension.
        step_size=arguments.step_size * np.sqrt(arguments.momentum.size),
        L_proposal_factor=np.inf,
        num_integration_steps=arguments.steps,
        # Energy errors grow far more slowly than Hamiltonian ones: on a funnel, 100 flags about
        # what 1000 does there.
        divergence_threshold=100,
    )
    direction = arguments.momentum / jnp.linalg.norm(arguments.momentum)
    end, info, _ = propose(arguments.key, _attach_momentum(arguments.state, direction))
    return _build_transition(end, info, arguments.steps, -info.proposal.momentum)


def _attach_momentum(state: HMCState, momentum: jax.Array) -> integrators.IntegratorState:
    position, log_density, gradient = state
    return integrators.IntegratorState(position, momentum, log_density, gradient)


def _build_transition(end: Any, info: Any, steps: Any, reverse_momentum: Any) -> Transition:
    state = HMCState(end.position, end.logdensity, end.logdensity_grad)
    is_accepted = getattr(info, "is_accepted", True)
    records = info.acceptance_rate, is_accepted, info.is_divergent, info.energy
    return Transition(state, *records, steps, reverse_momentum)


def _run_no_u_turn(density: Density, arguments: KernelInput) -> Transition:
    unit, doublings = np.ones(arguments.momentum.shape), MAX_STEPS.bit_length() - 1
    kernel = blackjax.nuts.build_kernel()
    end, info = kernel(
        arguments.key, arguments.state, density.log_density, arguments.step_size, unit, doublings
    )
    # As for the other kernels, the energy is infinite if the trajectory left the defined region.
    ends = info.trajectory_leftmost_state.logdensity + info.trajectory_rightmost_state.logdensity
    info = info._replace(energy=jnp.where(jnp.isfinite(ends), info.energy, jnp.inf))
    return _build_transition(end, info, info.num_integration_steps, arguments.momentum)


def _run_metropolis(density: Density, arguments: KernelInput) -> Transition:
    """A random walk of which only the last step is kept, since neighbours add next to nothing."""
    kernel, proposal = random_walk.build_additive_step(), random_walk.normal(arguments.step_size)

    def take_step(
        index: jax.Array, carry: tuple[random_walk.RWState, jax.Array]
    ) -> tuple[random_walk.RWState, jax.Array]:
        walker, info = kernel(
            jax.random.fold_in(arguments.key, index), carry[0], density.log_density, proposal
        )
        return walker, carry[1] + info.acceptance_rate

    start = random_walk.RWState(arguments.state.position, arguments.state.logdensity), jnp.zeros(())
    walker, accepted = jax.lax.fori_loop(0, arguments.steps, take_step, start)
    state = HMCState(*walker, jnp.zeros_like(arguments.momentum))
    return Transition(
        state, accepted / arguments.steps, True, False, 0.0, arguments.steps, arguments.momentum
    )


KERNELS = {
    "microcanonical": Kernel(_run_microcanonical, has_energy=False, has_unbounded_velocity=False),
    "hmc": Kernel(_run_hamiltonian),
    "nuts": Kernel(_run_no_u_turn, sets_own_length=True, is_reversible_by_momentum=False),
    "metropolis": Kernel(
        _run_metropolis,
        (0.25,),
        order=1,
        has_gradient=False,
        is_reversible_by_momentum=False,
        has_energy=False,
    ),
}
DEFAULT_KERNEL = "microcanonical"
"""It also evaluates single points, and makes the draws to which the transport is fitted."""
