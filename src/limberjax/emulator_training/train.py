"""Training an emulator of CAMB on a range of parameters."""

import logging
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from limberjax.background.parameters import Parameters
from limberjax.background.solution import Background
from limberjax.emulator_training.camb_runs import (
    LN_PHASES,
    RUN_REDSHIFTS,
    Run,
    solve_runs,
)
from limberjax.emulator_training.network_fit import fit_weights
from limberjax.errors import InputError
from limberjax.power.emulator import K_NODES, Emulator
from limberjax.power.emulator_weights import EmulatorRanges
from limberjax.power.evolving import compute_ln_curvature_factor
from limberjax.power.wavenumbers import build_wavenumber_grid
from limberjax.run_storage.output_directory import wrap_write_errors, write_atomically
from limberjax.validity import Limit, check_limits

logger = logging.getLogger(__name__)

# Of the detailed runs, one in this many is held out for validation.
_VALIDATION_INTERVAL = 16
_MIN_RUN_COUNT = 12
_SHIPPED_RANGES = EmulatorRanges()


class TrainedEmulator(NamedTuple):
    """An emulator, and its errors on the validation runs."""

    emulator: Emulator
    errors: np.ndarray
    """Each such run's largest |ln P - ln P_CAMB|, for k from 1e-3 to 55 /Mpc and z up to 5."""


def train_emulator(
    output: str | PathLike[str],
    ranges: EmulatorRanges = _SHIPPED_RANGES,
    *,
    runs: int = 3784,
    steps: int = 240_000,
    workers: int = 1,
    seed: int = 0,
) -> TrainedEmulator:
    """Run CAMB across the ranges and fit an emulator. The defaults made the shipped weights.

    Progress goes to the `limberjax` logger. Finished runs are kept in a directory beside `output`
    (`my.npz` has `my_runs`), so a second call resumes, or extends to a larger number of `runs`.

    Args:
        output: The file of weights to write, for `Emulator(output)`.
        ranges: The emulator's range of validity.
        runs: How many cosmologies to solve. About one in nine extends beyond 1 /Mpc.
        steps: How many steps the network's optimiser takes.
        workers: How many processes run CAMB. Above 1, a script needs a `__main__` guard.
        seed: Sets the cosmologies and the fit's random numbers.
    """
    counts = [("runs", runs, _MIN_RUN_COUNT), ("steps", steps, 100), ("workers", workers, 1)]
    check_limits([Limit(*count) for count in counts], "train_emulator")
    output = Path(output)
    with wrap_write_errors(output):
        if output.is_dir():
            raise InputError(f"{output} is a directory: name the file of weights to write.")

    solved = solve_runs(output.with_name(f"{output.stem}_runs"), ranges, runs, seed, workers)
    validation_indices = [index for index, run in enumerate(solved) if run.at_phases.size][
        ::_VALIDATION_INTERVAL
    ]
    training_runs = [run for index, run in enumerate(solved) if index not in validation_indices]
    write_atomically(output, fit_weights(ranges, training_runs, steps, seed).save)
    emulator = Emulator(output)
    errors = compute_max_errors(emulator, [solved[index] for index in validation_indices])
    logger.info(
        "Largest error on each of %d unseen runs: median %.3f%%, worst %.3f%%",
        *(len(errors), 100 * np.median(errors), 100 * errors.max()),
    )
    return TrainedEmulator(emulator, errors)


class _UnlimitedEmulator(Emulator):
    """An emulator that also evaluates the training runs in the margins of its ranges."""

    def __init__(self, emulator: Emulator) -> None:
        super().__init__(emulator.path)

    def limits(self, params: Parameters) -> list[Limit]:
        """Return no limits."""
        return []


def compute_max_errors(emulator: Emulator, runs: list[Run]) -> np.ndarray:
    """Compute each detailed run's largest error in total ln P, for k >= 1e-3 /Mpc and z <= 5."""
    is_low_redshift, emulator = RUN_REDSHIFTS <= 5, _UnlimitedEmulator(emulator)

    @jax.jit
    def compute_max_error(params: Parameters, ln_k: np.ndarray, expected: np.ndarray) -> jax.Array:
        spectrum = emulator.spectrum(params, Background.solve(params), build_wavenumber_grid(1.0))
        ln_power = spectrum.ln_power(ln_k, RUN_REDSHIFTS[is_low_redshift, None])
        error = ln_power - compute_ln_curvature_factor(params, ln_k) - expected
        return jnp.abs(error).max(where=ln_k >= np.log(1e-3), initial=0)

    return np.array(
        [
            compute_max_error(
                run.params,
                np.append(np.log(K_NODES), LN_PHASES - np.log(run.sound_horizon)),
                np.hstack([run.at_nodes[1], run.at_phases[1]])[is_low_redshift],
            )
            for run in runs
        ]
    )
