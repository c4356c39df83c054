"""Measure the emulator against CAMB at raised precision, on cosmologies it has never seen.

    python benchmarks/emulator_accuracy.py FOLDER [--count 200] [--derivatives 12] [--weights FILE]

The references take about 3 s each, and are kept in FOLDER so that the script resumes. Through the
wiggles they are CAMB's ordinary matter-power output, which training does not use. At smaller
scales, where the spectrum is smooth and modes are costly, they are single modes between the nodes.
"""

import argparse
from dataclasses import asdict, replace
from pathlib import Path

import camb
import jax
import jax.numpy as jnp
import numpy as np

from limberjax.background.solution import Background
from limberjax.emulator_training.camb_runs import build_physical_parameters
from limberjax.power import camb_solver
from limberjax.power.camb_model import CAMB
from limberjax.power.emulator import Emulator
from limberjax.power.wavenumbers import build_wavenumber_grid

SEED = 20240
K_GRID_RANGE = (1e-3, 0.6)
K_MODES = np.array([0.72, 1.0, 1.45, 2.4, 4.0, 9.0, 21.0, 50.0])
LATE = np.array([0, 0.05, 0.2, 0.35, 0.5, 0.75, 1, 1.5, 2, 3, 4, 5])
EARLY = np.array([10, 30, 100, 300, 1100])
REDSHIFTS = np.concatenate([LATE, EARLY])
DRAWN = ("omega_b", "omega_c", "h", "m_nu", "w0", "wa", "Omega_k", "N_eff", "T_cmb")
VARIED = ("Omega_m", "Omega_b", "h", "m_nu", "w0", "wa", "Omega_k", "N_eff", "T_cmb")
DERIVATIVE_K = np.geomspace(1e-3, 2, 400)
DERIVATIVE_Z = np.array([0.0, 1.0, 3.0])
PADDED_LENGTH = 1024


def held_out(ranges, count):
    """Uniform draws from the ranges. Every fifth is massless, a case that uniform draws miss."""
    random = np.random.default_rng(SEED)
    cosmologies = []
    while len(cosmologies) < count:
        draw = {name: random.uniform(*getattr(ranges, name)) for name in DRAWN}
        if len(cosmologies) % 5 == 4:
            draw["m_nu"] = ranges.m_nu[0]
        primordial = {"A_s": random.uniform(1e-9, 4e-9), "n_s": random.uniform(0.84, 1.1)}
        params = replace(build_physical_parameters(**draw), **primordial)
        if all(limit.low <= limit.value <= limit.high for limit in ranges.limits(params)):
            cosmologies.append(params)
    return cosmologies


def reference_power(params):
    """k, and P as [cold or total, z, k]."""
    settings = camb_solver.build_camb_parameters(
        params, camb_solver.HIGH_PRECISION, K_GRID_RANGE[1], REDSHIFTS
    )
    results = camb.get_results(settings)
    (k, _, cold), (_, _, total) = (
        results.get_linear_matter_power_spectrum(name, name, hubble_units=False, k_hunit=False)
        for name in ("delta_nonu", "delta_tot")
    )
    used = (k >= K_GRID_RANGE[0]) & (k < K_GRID_RANGE[1])
    small_scales = np.exp(camb_solver.solve_modes(params, K_MODES, REDSHIFTS))
    power = np.concatenate([np.array([cold, total])[..., used], small_scales], axis=-1)
    return {"k": np.append(k[used], K_MODES), "power": power}


def ln_power(model, params, k, z):
    """ln P as [cold or total, z, k]."""
    spectrum = model.spectrum(params, Background.solve(params), build_wavenumber_grid(1.0))
    return jnp.array([s.ln_power(jnp.log(k), z[:, None]) for s in (spectrum.cold(), spectrum)])


def derivatives_of(model):
    """A function from parameters to dln P / d(each of VARIED), as [z, k, parameter]."""

    def derivatives(params):
        def total(values):
            moved = replace(params, **dict(zip(VARIED, values, strict=True)))
            return ln_power(model, moved, DERIVATIVE_K, DERIVATIVE_Z)[1]

        return jax.jacfwd(total)(jnp.array([getattr(params, name) for name in VARIED]))

    return jax.jit(derivatives)


def stored(path, params, compute):
    """`compute(params)`, a dict of arrays, read from `path` if it is there for these parameters."""
    label = np.array([value for value in asdict(params).values() if value is not None])
    if not path.exists() or not np.allclose(np.load(path)["label"], label, rtol=1e-7, atol=0):
        np.savez(path, label=label, **compute(params))
    return np.load(path)


def print_row(label, errors):
    cells = " | ".join(f"{value:.3f}" for value in np.percentile(100 * errors, [50, 95, 100]))
    print(f"| {label} | {len(errors)} | {cells} |")


def report_spectra(emulator, cosmologies, folder):
    emulated = jax.jit(lambda params, k: ln_power(emulator, params, k, REDSHIFTS))
    largest = []
    for index, params in enumerate(cosmologies):
        reference = stored(folder / f"power_{index:04d}.npz", params, reference_power)
        k = reference["k"]
        ours = np.exp(emulated(params, np.resize(k, PADDED_LENGTH)))[..., : len(k)]
        largest.append(np.abs(ours / reference["power"] - 1).max(axis=-1))
    cold, total = np.moveaxis(largest, 1, 0)
    late = total[:, : len(LATE)].max(axis=1)

    print("| Largest error over k, in % | Cosmologies | Median | 95th percentile | Worst |")
    print("|---|---|---|---|---|")
    print_row("All matter, z <= 5", late)
    print_row("CDM and baryons, z <= 5", cold[:, : len(LATE)].max(axis=1))
    for label, belongs in [
        ("m_nu = 0", lambda p: p.m_nu == 0),
        ("Omega_b / Omega_m > 0.3", lambda p: p.Omega_b / p.Omega_m > 0.3),
        ("w0 + wa > -0.5", lambda p: p.w0 + p.wa > -0.5),
    ]:
        chosen = late[[belongs(params) for params in cosmologies]]
        if len(chosen):
            print_row(f"All matter, z <= 5, {label}", chosen)
    for z, errors in zip(EARLY, total[:, len(LATE) :].T, strict=True):
        print_row(f"All matter, z = {z}", errors)
    print(f"\n{np.sum(late < 1e-3)} of {len(late)} are within 0.1% up to z = 5.\n")


def report_derivatives(emulator, cosmologies, folder):
    emulated, solved = derivatives_of(emulator), derivatives_of(CAMB(k_max=3))
    errors = []
    for index, params in enumerate(cosmologies):
        path = folder / f"derivatives_{index:04d}.npz"
        expected = stored(path, params, lambda p: {"slopes": solved(p)})["slopes"]
        error = np.abs(emulated(params) - expected).max(axis=1) / np.abs(expected).max(axis=1)
        errors.append(100 * error)
    print(f"Error in dln P / dx, in % of its largest over k, on {len(errors)} cosmologies:\n")
    print("| x | Median of the worst z |", *(f"Worst at z = {z:g} |" for z in DERIVATIVE_Z))
    print("|---|---|" + "---|" * len(DERIVATIVE_Z))
    for name, by_redshift in zip(VARIED, np.transpose(errors), strict=True):
        cells = [np.median(by_redshift.max(axis=0)), *by_redshift.max(axis=1)]
        print(f"| {name} |", *(f"{cell:.2f} |" for cell in cells))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="where to keep CAMB's results")
    parser.add_argument("--count", type=int, default=200, help="cosmologies for the spectra")
    parser.add_argument("--derivatives", type=int, default=12, help="and for the derivatives")
    parser.add_argument("--weights", type=Path, help="in place of the shipped ones")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    emulator = Emulator(arguments.weights)
    if arguments.count:
        report_spectra(emulator, held_out(emulator.ranges, arguments.count), arguments.folder)
    if arguments.derivatives:
        # The massless ones are left out: P has no derivative by m_nu at 0 (see docs/emulator.md).
        cosmologies = held_out(emulator.ranges, 2 * arguments.derivatives)
        massive = [params for params in cosmologies if params.m_nu > 0]
        report_derivatives(emulator, massive[: arguments.derivatives], arguments.folder)


if __name__ == "__main__":
    main()
