"""Reading the draws of a stopped run from its checkpoint, without its config or its data."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import scipy.linalg

from limberjax.config.cosmological_parameters import COSMOLOGICAL_NAMES
from limberjax.config.parameter_settings import Settings, build_cosmological_space
from limberjax.data.files import wrap_read_errors
from limberjax.errors import InputError
from limberjax.inference.result import Result
from limberjax.parameters.priors import JointPrior, Prior
from limberjax.parameters.space import ParameterValues
from limberjax.run_storage.checkpoint import Checkpoint

_MIN_DRAWS_PER_CHAIN = 20


def load_unfinished_run(directory: Path) -> Result:
    """Load the sampling phase's draws, or the later half of all draws if those are too few.

    The result is never `converged`. It lacks the derived parameters that need a solved model.
    """
    checkpoint = Checkpoint(directory, {})
    record, blocks = checkpoint.read_progress()
    draw_count = sum(block.draws.position.shape[1] for block in blocks)
    sampled = sum(block.draws.position.shape[1] for block in blocks if block.phase == "sampling")
    kept_count = sampled if sampled >= _MIN_DRAWS_PER_CHAIN else draw_count // 2
    if kept_count < _MIN_DRAWS_PER_CHAIN:
        raise InputError(
            f"The run in {directory} stopped after {draw_count} draws per chain, and a plot needs "
            f"{2 * _MIN_DRAWS_PER_CHAIN}. The same command resumes it."
        )
    if kept_count == sampled:
        blocks = [block for block in blocks if block.phase == "sampling"]
    u, log_density, diverging = (
        np.concatenate([getattr(block.draws, name) for block in blocks], axis=1)[:, -kept_count:]
        for name in ("position", "log_density", "diverging")
    )
    with wrap_read_errors(checkpoint.path, "checkpoint"):
        inputs, state = record["inputs"], record["state"]
        priors, prior = _rebuild_priors(inputs)
        indices = [inputs["parameter_names"].index(name) for name in prior.names]
        draws = np.moveaxis(np.asarray(prior.from_unit_normal(u[..., indices])), -1, 0)
        free = dict(zip(prior.names, draws, strict=True))
        return Result(
            samples=free | _compute_derived(inputs, priors, draws),
            parameter_names=list(free),
            sample_stats={
                "log_likelihood": log_density + np.sum(u**2, axis=-1) / 2,
                "diverging": diverging,
            },
            target_ess=math.inf,
            gradient_evaluations=state["gradients"],
            timings=state["seconds"],
            seed=state["seed"],
            convergence_failures=["The run was stopped before it finished."],
        ).with_prior(prior)


def _rebuild_priors(inputs: dict[str, Any]) -> tuple[dict[str, Prior], JointPrior]:
    """Rebuild the individual and joint priors from a record of `compute_input_fingerprint`.

    A version-1 record has only the config, so parameters that are not under its `parameters` are
    left out.
    """
    config, names = inputs["config"], inputs["parameter_names"]
    fields = inputs.get("priors") or {
        name: {
            key: config[f"parameters.{name}.{key}"]
            for key in Prior.model_fields
            if f"parameters.{name}.{key}" in config
        }
        for name in names
    }
    priors = {name: Prior(**fields[name]) for name in names if fields[name]}
    correlation = np.eye(len(priors))
    for row, column, value in inputs.get("prior_correlations", ()):
        correlation[row, column] = value
    return priors, JointPrior(priors, [(list(priors), scipy.linalg.cholesky(correlation))])


def _compute_derived(
    inputs: dict[str, Any], priors: dict[str, Prior], draws: np.ndarray
) -> dict[str, np.ndarray]:
    """Compute the derived parameters that need only arithmetic on `draws`, [free, chain, draw]."""
    config = inputs["config"]
    # A default must not take the place of a free parameter that an old record does not describe.
    if not (set(inputs["parameter_names"]) - priors.keys()).isdisjoint(COSMOLOGICAL_NAMES):
        return {}
    settings: Settings = {
        key.removeprefix("parameters."): value
        for key, value in config.items()
        if key.startswith("parameters.") and not isinstance(value, list)
    }
    expressions = {
        key.removeprefix("derived."): text
        for key, text in config.items()
        if key.startswith("derived.")
    }
    has_growth_model = any(
        key.startswith("model.growth") and value != "ode" for key, value in config.items()
    )
    space = build_cosmological_space(settings | priors, expressions, has_growth_model)
    values, derived = ParameterValues(space, list(priors), draws), {}
    for name in inputs.get("derived_names", ["S8"]):
        if name not in priors and (name in space or name in expressions):
            with suppress(InputError):  # It reads a value that only a model defines.
                derived[name] = np.full(draws.shape[1:], values[name])
    return derived
