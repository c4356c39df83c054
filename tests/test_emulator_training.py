"""Training an emulator on a range of one's own."""

from dataclasses import replace

import numpy as np
import pytest

import limberjax as lj
from limberjax.emulator_training.camb_runs import draw_cosmologies, solve_runs
from limberjax.emulator_training.train import train_emulator
from limberjax.errors import InputError
from limberjax.power.camb_solver import solve_modes
from limberjax.power.emulator_weights import EmulatorRanges

pytest.importorskip("camb")

# Outside the shipped range in h, with everything but the densities fixed.
NARROW = EmulatorRanges(
    omega_b=(0.0222, 0.0226),
    omega_c=(0.119, 0.121),
    h=(0.95, 0.95),
    m_nu=(0, 0),
    w0=(-1, -1),
    wa=(0, 0),
    Omega_k=(0, 0),
)


def test_trains_and_resumes(tmp_path):
    emulator, errors = train_emulator(tmp_path / "mine.npz", NARROW, runs=12, steps=800)
    assert emulator.ranges == NARROW
    # Twelve runs are too few for small scales, but they fix the rest. Eisenstein-Hu is 8% off.
    cosmo = lj.Cosmology(Omega_m=0.1424 / 0.95**2, Omega_b=0.0224 / 0.95**2, h=0.95, A_s=2e-9)
    k, z = np.geomspace(1e-3, 1, 60), np.array([0, 2.0])
    power = cosmo.replace(linear=emulator).linear_power(k, z[:, None])
    error = np.abs(np.log(power) - solve_modes(cosmo.params, k, z)[1]).max()
    assert error < 0.01
    assert errors.max() > error

    directory = tmp_path / "mine_runs"
    lost = directory / "broad_00003.npz"
    expected = np.load(lost)["at_nodes"]
    lost.unlink()
    kept = {path: path.stat().st_mtime_ns for path in directory.iterdir()}
    runs = solve_runs(directory, NARROW, 12, seed=0, workers=2)
    np.testing.assert_allclose(runs[3].at_nodes, expected, atol=1e-4)
    assert kept == {path: path.stat().st_mtime_ns for path in kept}
    with pytest.raises(InputError, match="other ranges"):
        train_emulator(tmp_path / "mine.npz", replace(NARROW, h=(0.9, 1.0)), runs=12)


def test_draws_extend_beyond_every_bound_of_the_shipped_ranges():
    ranges = EmulatorRanges()
    limits = [ranges.limits(params) for params in draw_cosmologies(ranges, 2000, 0, hard=False)]
    for column in zip(*limits, strict=True):
        name, _, low, high, *_ = column[0]
        values = [limit.value for limit in column]
        assert max(values) > high, name
        # These two have no lower edge of their own: the other ranges imply it.
        assert min(values) <= low or name in ("Omega_b / Omega_m", "w0 + wa"), name


@pytest.mark.parametrize(
    ("ranges", "options", "message"),
    [
        ({"h": (0.8, 0.6)}, {}, r"h must be \(low, high\)"),
        ({"h": 0.7}, {}, r"h must be \(low, high\)"),
        ({"m_nu": (-0.1, 0.6)}, {}, "cannot start"),
        ({"Omega_m": (3, 4)}, {}, "Almost no cosmology"),
        ({"w_early": (-1, 0.5)}, {}, r"w0 \+ wa"),
        ({}, {"runs": 3}, "runs = 3"),
    ],
)
def test_invalid_options_are_rejected_before_any_camb_run(tmp_path, ranges, options, message):
    with pytest.raises(InputError, match=message):
        train_emulator(tmp_path / "mine.npz", EmulatorRanges(**ranges), **options)
    assert not list(tmp_path.iterdir())
