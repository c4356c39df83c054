"""The CAMB runs that an emulator is trained on: their cosmologies and their resumable storage."""

import json
import logging
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, replace
from itertools import chain, islice
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.stats import qmc

from limberjax.background.expansion import compute_Omega_nu
from limberjax.background.parameters import Parameters
from limberjax.background.solution import Z_MAX
from limberjax.errors import InputError
from limberjax.inference.archive import serialize_arrays
from limberjax.power.camb_model import CAMB
from limberjax.power.camb_solver import K_SMALL_SCALES, compute_drag_horizon, solve_modes
from limberjax.power.emulator import K_NODES, PHASE_COUNT, PHASE_RANGE, compute_phase_index
from limberjax.power.emulator_weights import FORMAT_VERSION, EmulatorRanges
from limberjax.power.evolving import invert_time_coordinate
from limberjax.run_storage.output_directory import wrap_write_errors, write_atomically
from limberjax.validity import check_limits

logger = logging.getLogger(__name__)

_SAMPLED_NAMES = ("omega_b", "omega_c", "h", "m_nu", "w0", "wa", "Omega_k", "N_eff", "T_cmb")
# Draws are uniform in these powers of the parameters, because the spectrum changes fastest at the
# lower bounds.
_SAMPLING_EXPONENTS = {"omega_b": 1 / 2, "omega_c": 1 / 3, "m_nu": 2 / 3}
# Draws extend beyond the ranges, so that their bounds are interpolated. Narrow ranges are
# widened further, so that the variation across them exceeds the error of the fit.
_MARGIN_FRACTION = 0.03
_MIN_WIDTHS = {"N_eff": 0.6, "T_cmb": 0.08}
_FLAT_LCDM_VALUES = {"w0": -1.0, "wa": 0.0, "Omega_k": 0.0}
_BLOCK_SIZE = 2**16
_MAX_BLOCK_COUNT = 64


def _compute_run_redshifts() -> np.ndarray:
    """Compute Chebyshev nodes in ln a + 6 a, from z = 0 to `Z_MAX`."""
    first = 6 / (1 + Z_MAX) - np.log1p(Z_MAX)
    stretched = first + (6 - first) * (1 + np.cos(np.linspace(0, np.pi, 25))) / 2
    return np.minimum(invert_time_coordinate(stretched, 6), Z_MAX)


def _compute_ln_phases() -> np.ndarray:
    bracket = np.log(PHASE_RANGE) + np.array([-1, 1])
    return np.array(
        [brentq(lambda x, i=i: compute_phase_index(x) - i, *bracket) for i in range(PHASE_COUNT)]
    )


RUN_REDSHIFTS = _compute_run_redshifts()
LN_PHASES = _compute_ln_phases()


class Run(NamedTuple):
    """One cosmology's ln P, without the curvature factor, as [cold or total, redshift, k]."""

    params: Parameters
    sound_horizon: float
    at_nodes: np.ndarray
    """At `K_NODES`, or at those below `K_SMALL_SCALES` if the run is not detailed."""
    at_phases: np.ndarray
    """At `LN_PHASES`, or at none if the run is not detailed."""


class _Job(NamedTuple):
    path: Path
    params: Parameters
    is_detailed: bool
    """Whether it also resolves the BAO and the small scales, at 25 times the cost."""


def build_physical_parameters(
    omega_b: float, omega_c: float, h: float, **others: float
) -> Parameters:
    """Build parameters from Omega_b h^2 and Omega_c h^2, with a nominal primordial spectrum."""
    cold = Parameters(
        Omega_m=(omega_b + omega_c) / h**2,
        Omega_b=omega_b / h**2,
        h=h,
        n_s=1.0,
        sigma8=None,
        A_s=2e-9,
        **others,
    )
    return replace(cold, Omega_m=cold.Omega_m + float(compute_Omega_nu(cold)))


def draw_cosmologies(ranges: EmulatorRanges, count: int, seed: int, hard: bool) -> list[Parameters]:
    """Draw Sobol points in `ranges`; if `hard`, weighted to where the fit is least accurate."""
    sequence = qmc.Sobol(len(_SAMPLED_NAMES) + 2, seed=seed)
    blocks = (
        _iterate_accepted_cosmologies(ranges, sequence.random(_BLOCK_SIZE), hard)
        for _ in range(_MAX_BLOCK_COUNT)
    )
    cosmologies = list(islice(chain.from_iterable(blocks), count))
    if len(cosmologies) < count:
        raise InputError(
            "Almost no cosmology meets the ranges of Omega_m, baryon_fraction and w_early. "
            "Make them agree with the other ranges."
        )
    for params in cosmologies:
        # The margin of N_eff reaches below the 3 that massive neutrinos need; CAMB solves that.
        limits = replace(params, m_nu=0.0).limits() if params.N_eff < 3 else params.limits()
        check_limits([*limits, *CAMB().limits(params)], "CAMB, once the ranges have margins")
    return cosmologies


def _iterate_accepted_cosmologies(
    ranges: EmulatorRanges, points: np.ndarray, hard: bool
) -> Iterator[Parameters]:
    *uniforms, focus, thinning = points.T
    draws = {
        name: _map_to_range(ranges, name, u)
        for name, u in zip(_SAMPLED_NAMES, uniforms, strict=True)
    }
    # 15% of the draws are contracted towards flat LCDM, which most analyses assume.
    for name, value in _FLAT_LCDM_VALUES.items():
        centre = np.clip(value, *getattr(ranges, name))
        draws[name] = np.where(focus < 0.15, centre + (draws[name] - centre) / 4, draws[name])

    omega_m = draws["omega_b"] + draws["omega_c"] + draws["m_nu"] / 93.14
    Omega_m, w_early = omega_m / draws["h"] ** 2, draws["w0"] + draws["wa"]
    is_accepted = (w_early > ranges.w_early[0] - 0.02) & (w_early < ranges.w_early[1] + 0.02)
    for value, (low, high) in [
        (Omega_m, ranges.Omega_m),
        (draws["omega_b"] / omega_m, ranges.baryon_fraction),
    ]:
        is_accepted &= (value > low / 1.04) & (value < high * 1.04)
    if hard:
        # Favour dark energy that is significant at z = 10, and a large neutrino fraction.
        dark_energy = np.exp(3 * w_early * np.log(11) - 2.7 * draws["wa"]) * (1 / Omega_m - 1)
        neutrinos = draws["m_nu"] / 93.14 / omega_m
        is_accepted &= thinning < 0.01 + (dark_energy / 0.3) ** 2 + (neutrinos / 0.18) ** 4
    else:
        is_accepted &= (thinning < 0.5) | (w_early > -0.6)
    for index in np.flatnonzero(is_accepted):
        yield build_physical_parameters(
            **{name: float(values[index]) for name, values in draws.items()}
        )


def _map_to_range(ranges: EmulatorRanges, name: str, uniform: np.ndarray) -> np.ndarray:
    exponent = _SAMPLING_EXPONENTS.get(name, 1)
    low, high = getattr(ranges, name)
    if exponent != 1 and (low < 0 or (low == 0 and name != "m_nu")):
        raise InputError(f"The range of {name} cannot start at {low:g}.")
    low, high = low**exponent, high**exponent
    margin = max(_MARGIN_FRACTION * (high - low), (_MIN_WIDTHS.get(name, 0) - (high - low)) / 2)
    low, high = low - margin, high + margin
    if name == "m_nu":  # Negative draws become the massless cases.
        low -= 0.05 * (high - low)
    draws = low + (high - low) * uniform
    return draws if exponent == 1 else np.maximum(draws, 0) ** (1 / exponent)


def solve_runs(
    directory: Path, ranges: EmulatorRanges, count: int, seed: int, workers: int
) -> list[Run]:
    """Load `count` runs, a quarter of them `hard`, solving those that `directory` lacks."""
    planned = [
        _Job(directory / f"{name}_{index:05d}.npz", params, index % detail_interval == 0)
        for name, detail_interval, cosmologies in [
            ("broad", 8, draw_cosmologies(ranges, count - count // 4, seed, hard=False)),
            ("hard", 16, draw_cosmologies(ranges, count // 4, seed + 1, hard=True)),
        ]
        for index, params in enumerate(cosmologies)
    ]
    _record_design(
        directory, {"format_version": FORMAT_VERSION, "seed": seed, "ranges": asdict(ranges)}
    )
    jobs = [job for job in planned if not job.path.exists()]
    # Forking a process in which JAX has started its threads can deadlock.
    with ProcessPoolExecutor(workers, mp_context=get_context("spawn")) as pool:
        for solved_count, _ in enumerate(
            (map if workers == 1 else pool.map)(_solve_job, jobs), start=1
        ):
            if solved_count % 100 == 0 or solved_count == len(jobs):
                logger.info("Solved %d of %d CAMB runs", count - len(jobs) + solved_count, count)
    return [_read_run(job.path, job.params) for job in planned]


def _record_design(directory: Path, design: dict) -> None:
    """Write design.json, or raise if `directory` holds runs of another design."""
    with wrap_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
    record, text = directory / "design.json", json.dumps(design, indent=2)
    if not record.exists():
        write_atomically(record, text)
    elif record.read_text() != text:
        raise InputError(
            f"{directory} holds runs for other ranges or another seed (see {record.name}). "
            "Choose a new directory."
        )


def _solve_job(job: _Job) -> None:
    path, params, is_detailed = job
    sound_horizon = compute_drag_horizon(params)
    nodes = K_NODES if is_detailed else K_NODES[K_NODES <= K_SMALL_SCALES]
    phases = np.exp(LN_PHASES) if is_detailed else np.empty(0)
    ln_power = solve_modes(params, np.append(nodes, phases / sound_horizon), RUN_REDSHIFTS)
    at_nodes, at_phases = np.split(ln_power, [len(nodes)], axis=-1)
    arrays = {"sound_horizon": sound_horizon, "at_nodes": at_nodes, "at_phases": at_phases}
    write_atomically(path, serialize_arrays(arrays))


def _read_run(path: Path, params: Parameters) -> Run:
    with np.load(path, allow_pickle=False) as file:
        return Run(params, float(file["sound_horizon"]), file["at_nodes"], file["at_phases"])
