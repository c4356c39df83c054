"""SOAP (Vyas et al. 2024, arXiv:2409.11321): Adam in the eigenbasis of each layer's gradients.

On small, smooth regressions it reaches errors many times lower than Adam's in the same time.
"""

import logging
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

logger = logging.getLogger(__name__)

Layers: TypeAlias = tuple[jax.Array, ...]

_MAX_LEARNING_RATE = 3e-3
_MOMENTUM = 0.95
_SECOND_MOMENT_DECAY = 0.99
_BATCH_SIZE = 32
_STEPS_PER_BASIS = 40


class _LayerState(NamedTuple):
    """One layer's running averages. Only `second_moment` is in the rotated basis."""

    matrix: jax.Array
    mean: jax.Array
    second_moment: jax.Array
    row_covariance: jax.Array
    column_covariance: jax.Array


def minimise_loss(
    loss: Callable[[Layers, Any], jax.Array], layers: Layers, examples: Any, steps: int, seed: int
) -> Layers:
    """Minimise `loss(layers, batch)`, with batches drawn from the first axis of `examples`."""

    @jax.jit
    def run_block(states: list[_LayerState], examples: Any, schedule: Any) -> Any:
        bases = [
            (_compute_eigenbasis(s.row_covariance), _compute_eigenbasis(s.column_covariance))
            for s in states
        ]

        def take_step(states: list[_LayerState], schedule_row: Any) -> Any:
            learning_rate, batch_indices = schedule_row
            batch = jax.tree.map(lambda values: values[batch_indices], examples)
            value, gradients = jax.value_and_grad(loss)(tuple(s.matrix for s in states), batch)
            layer_inputs = zip(states, gradients, bases, strict=True)
            return [
                _update_layer(state, gradient, *basis, learning_rate)
                for state, gradient, basis in layer_inputs
            ], value

        return jax.lax.scan(take_step, states, schedule)

    states = [
        _LayerState(m, 0 * m, 0 * m, *(jnp.zeros((n, n), m.dtype) for n in m.shape)) for m in layers
    ]
    example_count = len(jax.tree.leaves(examples)[0])
    generator = np.random.default_rng(seed)
    block_count = max(steps // _STEPS_PER_BASIS, 2)
    progress = np.linspace(0, 1, block_count * _STEPS_PER_BASIS).reshape(block_count, -1)
    learning_rates = _MAX_LEARNING_RATE * np.minimum(progress / 0.02, 1) * (1 - progress) ** 2
    learning_rates[0] = 0  # The first block only measures the gradients.
    for block, learning_rate in enumerate(learning_rates.astype(np.float32), start=1):
        batch_indices = generator.integers(example_count, size=(_STEPS_PER_BASIS, _BATCH_SIZE))
        states, losses = run_block(states, examples, (learning_rate, batch_indices))
        if block % max(block_count // 10, 1) == 0:
            logger.info("Fitted %d%%: loss %.3g", 100 * block // block_count, losses.mean())
    return tuple(state.matrix for state in states)


def _compute_eigenbasis(covariance: jax.Array) -> jax.Array:
    # The eigenvalues span more than single precision resolves.
    return jnp.linalg.eigh(covariance.astype(float))[1].astype(covariance.dtype)


def _update_layer(
    state: _LayerState,
    gradient: jax.Array,
    row_basis: jax.Array,
    column_basis: jax.Array,
    learning_rate: jax.Array,
) -> _LayerState:
    def update_average(
        old: jax.Array, new: jax.Array, decay: float = _SECOND_MOMENT_DECAY
    ) -> jax.Array:
        return decay * old + (1 - decay) * new

    mean = update_average(state.mean, gradient, _MOMENTUM)
    second_moment = update_average(
        state.second_moment, (row_basis.T @ gradient @ column_basis) ** 2
    )
    # Just after a change of basis, `second_moment` can be far below the squared rotated mean.
    rotated = jnp.clip(
        row_basis.T @ mean @ column_basis * jax.lax.rsqrt(second_moment + 1e-24), -1, 1
    )
    return _LayerState(
        state.matrix - learning_rate * (row_basis @ rotated @ column_basis.T),
        mean,
        second_moment,
        update_average(state.row_covariance, gradient @ gradient.T),
        update_average(state.column_covariance, gradient.T @ gradient),
    )
