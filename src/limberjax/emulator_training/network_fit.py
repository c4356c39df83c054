"""From CAMB runs to an emulator's weights: the BAO by regression, then the network."""

from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from limberjax.background.parameters import Parameters
from limberjax.background.solution import Background
from limberjax.emulator_training.camb_runs import LN_PHASES, RUN_REDSHIFTS, Run
from limberjax.emulator_training.optimiser import Layers, minimise_loss
from limberjax.power.camb_solver import K_SMALL_SCALES
from limberjax.power.emulator import (
    K_NODES,
    NETWORK_REDSHIFTS,
    ExpansionFeatures,
    compute_acoustic_terms,
    interpolate_bao,
    run_network,
)
from limberjax.power.emulator_weights import EmulatorRanges, EmulatorWeights
from limberjax.power.evolving import compute_ln_reference_power, compute_spatial_curvature

HIDDEN_WIDTHS = (80, 80, 80, 80)

# Below this redshift the BAO are constant in time.
_IS_BAO_CONSTANT = RUN_REDSHIFTS < 10
_RIDGE = 1e-3


class _Examples(NamedTuple):
    """What the network is fitted to, with the runs on the first axis."""

    inputs: Any
    neutrino_fraction: Any
    targets: Any
    """[run, cold or total, redshift, k]."""
    node_weights: Any
    """[run, k]: the weight in the loss, from 0 at nodes that the run lacks to 1."""


def fit_weights(ranges: EmulatorRanges, runs: list[Run], steps: int, seed: int) -> EmulatorWeights:
    """Fit an emulator's weights to `runs`, in `steps` steps of the network's optimiser."""
    terms = np.asarray(
        _map_over_runs(
            lambda p: compute_acoustic_terms(ranges, p, ExpansionFeatures.from_parameters(p)), runs
        )
    )
    horizon = _solve_ridge_regression(terms, np.log([run.sound_horizon for run in runs]))
    detailed = [index for index, run in enumerate(runs) if run.at_phases.size]
    bao = _solve_ridge_regression(
        terms[detailed], _measure_bao([runs[index] for index in detailed])
    )
    # The emulator keeps only the late-time BAO. Those of each earlier redshift are still
    # subtracted from the targets, because the network's few nodes would alias them.
    late_bao = bao[:, _IS_BAO_CONSTANT].mean(axis=1)
    bao[:, _IS_BAO_CONSTANT] = late_bao[:, None]
    layers = _fit_network(_build_examples(runs, terms, horizon, bao), steps, seed)
    return EmulatorWeights(ranges, np.column_stack([horizon, late_bao]), layers)


def _map_over_runs(function: Any, runs: list[Run], *arrays: np.ndarray) -> Any:
    params = jax.tree.map(lambda *values: np.array(values), *(run.params for run in runs))
    return jax.jit(jax.vmap(function))(params, *arrays)


def _solve_ridge_regression(terms: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Solve least squares with a weak ridge penalty on all coefficients but the intercept."""
    prior = _RIDGE * np.eye(terms.shape[1])[1:]
    return np.tensordot(np.linalg.pinv(np.vstack([terms, prior]))[:, : len(terms)], values, 1)


def _measure_bao(runs: list[Run]) -> np.ndarray:
    """Compute the cold matter's ln P minus a smooth fit, as [run, redshift, phase]."""
    ln_k = LN_PHASES - np.log([run.sound_horizon for run in runs])[:, None]
    reference = np.asarray(_map_over_runs(compute_ln_reference_power, runs, ln_k))
    ratio = np.array([run.at_phases[0] for run in runs]) - reference[:, None]

    # The smooth fit must be resolved by the network's nodes, and match ln P at both ends.
    centres = np.arange(LN_PHASES[0] - 1, LN_PHASES[-1] + 1, 0.4)
    gaussians = np.exp(-(((LN_PHASES[:, None] - centres) / 0.8) ** 2) / 2)
    basis = np.column_stack([np.ones_like(LN_PHASES), LN_PHASES, gaussians])
    outer = (LN_PHASES < 0) | (np.log(90) < LN_PHASES)
    weights = np.sqrt(np.gradient(LN_PHASES)) * np.where(outer, 1, 0.05)
    smoother = basis @ _solve_ridge_regression(weights[:, None] * basis, np.diag(weights))
    ramps = np.clip([(LN_PHASES - LN_PHASES[4]) / 0.6, (LN_PHASES[-5] - LN_PHASES) / 0.4], 0, 1)
    return (ratio - ratio @ smoother.T) * np.prod(np.sin(np.pi / 2 * ramps) ** 2, axis=0)


def _build_examples(
    runs: list[Run], terms: np.ndarray, horizon: np.ndarray, bao: np.ndarray
) -> _Examples:
    ln_k = np.log(K_NODES)

    def compute_baseline(
        params: Parameters, terms: jax.Array
    ) -> tuple[ExpansionFeatures, jax.Array]:
        """Compute the network's features, and the part of ln P that it does not model."""
        features = ExpansionFeatures.from_parameters(params)
        growth = Background.solve(params).compute_unnormalised_growth
        growth_residual = features.ln_growth - jnp.log(growth(NETWORK_REDSHIFTS.z))
        ln_growth = NETWORK_REDSHIFTS.compute_weights(RUN_REDSHIFTS) @ growth_residual + jnp.log(
            growth(RUN_REDSHIFTS)
        )
        tables = jnp.tensordot(terms, bao, 1)
        ln_bao = jax.vmap(interpolate_bao, (0, None))(tables, ln_k + terms @ horizon)
        return features, compute_ln_reference_power(params, ln_k) + ln_bao + 2 * ln_growth[:, None]

    features, ln_power = jax.tree.map(np.asarray, _map_over_runs(compute_baseline, runs, terms))
    targets = np.zeros((len(runs), 2, len(RUN_REDSHIFTS), len(K_NODES)))
    node_counts = np.array([run.at_nodes.shape[-1] for run in runs])
    for index, run in enumerate(runs):
        targets[index, ..., : node_counts[index]] = (
            run.at_nodes - ln_power[index, :, : node_counts[index]]
        )
    # Modes beyond the curvature scale were solved at a substitute wavenumber.
    curvature = np.array([abs(compute_spatial_curvature(run.params)) for run in runs])[:, None]
    node_weights = (np.arange(len(K_NODES)) < node_counts[:, None]) * np.where(
        9 * curvature < K_NODES**2, 1, 0.02
    )
    return _Examples(features.inputs, features.neutrino_fraction, targets, node_weights)


def _fit_network(examples: _Examples, steps: int, seed: int) -> tuple[np.ndarray, ...]:
    input_mean, input_sd = examples.inputs.mean(axis=(0, 1)), examples.inputs.std(axis=(0, 1))
    # An input that the ranges fix is ignored.
    input_sd = np.where(input_sd > 1e-9, input_sd, np.inf)
    examples = examples._replace(inputs=(examples.inputs - input_mean) / input_sd)

    # Accuracy matters less before z = 10 and beyond the horizon. Few runs reach the small scales.
    small_scales = K_NODES > K_SMALL_SCALES
    by_redshift = 1 / (1 + (RUN_REDSHIFTS / 10) ** 2.5)
    by_scale = 0.02 + 1 / (1 + (7e-4 / K_NODES) ** 6) + 0.7 * small_scales
    importance = np.float32(np.maximum(by_redshift[:, None] * by_scale, 0.004))
    redshift_weights = np.float32(NETWORK_REDSHIFTS.compute_weights(RUN_REDSHIFTS))

    # At the nodes that few runs reach, the network learns only the change from the last other one.
    from_changes = np.eye(len(K_NODES))
    from_changes[np.argmax(small_scales) - 1, small_scales] = 1
    from_changes = np.kron(np.eye(2), from_changes).astype(np.float32)

    def compute_loss(layers: Layers, batch: _Examples) -> jax.Array:
        layers = (*layers[:-1], layers[-1] @ from_changes)
        cold, response = jnp.split(run_network(layers, batch.inputs), 2, axis=-1)
        dilution = batch.neutrino_fraction[..., None] * (response - 1)
        total = cold + 2 * jnp.log(1 + jnp.maximum(dilution, -0.9))  # Finite for any weights.
        error = (
            jnp.einsum("ze,rsek->rszk", redshift_weights, jnp.stack([cold, total], 1))
            - batch.targets
        )
        return jnp.mean((error * importance * batch.node_weights[:, None, None]) ** 2)

    generator = np.random.default_rng(seed)
    widths = (len(input_mean), *HIDDEN_WIDTHS, 2 * len(K_NODES))
    initial = [generator.normal(size=(n + 1, m)) / np.sqrt(n) for n, m in pairwise(widths)]
    initial[-1][:] = 0
    start, data = jax.tree.map(
        lambda values: jnp.asarray(values, np.float32), (tuple(initial), examples)
    )
    first, *middle, last = (
        np.asarray(layer, float) for layer in minimise_loss(compute_loss, start, data, steps, seed)
    )
    scaled = first[:-1] / input_sd[:, None]
    return (np.vstack([scaled, first[-1] - input_mean @ scaled]), *middle, last @ from_changes)
