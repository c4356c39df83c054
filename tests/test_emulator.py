"""The shipped emulator: against CAMB, at its singular points and in its tails, and its files."""

import subprocess
import sys
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import limberjax as lj
from limberjax.errors import InputError
from limberjax.power.emulator import Emulator
from limberjax.power.emulator_weights import SHIPPED_WEIGHTS, EmulatorRanges, load_weights
from limberjax.validity import is_within_limits

PLANCK = {"Omega_m": 0.315, "Omega_b": 0.049, "h": 0.674, "n_s": 0.965, "A_s": 2.1e-9}
EXTENDED = {"Omega_m": 0.25, "Omega_b": 0.07, "h": 0.8, "n_s": 1.05, "A_s": 3e-9}
EXTENDED |= {"m_nu": 0.5, "w0": -0.6, "wa": -0.9, "Omega_k": 0.08, "N_eff": 3.09, "T_cmb": 2.74}
CLOSED = {"Omega_m": 0.6, "Omega_b": 0.03, "h": 0.6, "n_s": 0.9, "A_s": 1e-9}
CLOSED |= {"m_nu": 0.06, "w0": -1.7, "wa": 0.8, "Omega_k": -0.09}


def build_cosmology(**values):
    return lj.Cosmology(**{"linear": Emulator(), "nonlinear": None} | values)


@jax.jit
def compute_cold_and_total_power(cosmo, k, z):
    spectrum = cosmo.solve().linear
    return jnp.exp(jnp.array([s.ln_power(jnp.log(k), z) for s in (spectrum.cold(), spectrum)]))


def compute_camb_power(params, z):
    """Compute P with CAMB's public API, sharing no set-up code with training."""
    camb = pytest.importorskip("camb")
    omega_nu = params.m_nu / 93.14 * (params.T_cmb / 2.7255) ** 3
    settings = camb.set_params(
        H0=100 * params.h,
        ombh2=params.Omega_b * params.h**2,
        omch2=(params.Omega_m - params.Omega_b) * params.h**2 - omega_nu,
        omk=params.Omega_k,
        mnu=None,
        omnuh2_active=omega_nu,
        num_massive_neutrinos=3,
        nnu=params.N_eff,
        TCMB=params.T_cmb,
        YHe=0.2454,
        w=params.w0,
        wa=params.wa,
        dark_energy_model="ppf",
        As=params.A_s,
        ns=params.n_s,
        redshifts=z[::-1],
        kmax=2.0,
        AccuracyBoost=1.5,
        lAccuracyBoost=2,
        WantCls=False,
    )
    results = camb.get_results(settings)
    (k, _, cold), (_, _, total) = (
        results.get_linear_matter_power_spectrum(name, name, hubble_units=False, k_hunit=False)
        for name in ("delta_nonu", "delta_tot")
    )
    return k[k > 1e-3], np.array([cold, total])[..., k > 1e-3]


@pytest.mark.parametrize("values", [PLANCK, EXTENDED, CLOSED], ids=["planck", "extended", "closed"])
def test_agrees_with_camb(values):
    cosmo, z = build_cosmology(**values), np.array([0, 0.3, 1, 5, 100])
    k, expected = compute_camb_power(cosmo.params, z)
    padded = compute_cold_and_total_power(cosmo, np.resize(k, 512), z[:, None])
    error = np.abs(padded[..., : len(k)] / expected - 1)
    assert error[:, :-1].max() < 1e-3
    assert error[:, -1].max() < 0.02


def test_tails_have_the_right_slopes():
    k, z = np.geomspace(1e-5, 1e7, 512), np.array([0, 1, 30, 300, 1500])
    for values in (PLANCK, EXTENDED | {"Omega_k": 0.0}):
        power = compute_cold_and_total_power(build_cosmology(**values), k, z[:, None])
        slope = np.diff(np.log(power)) / np.diff(np.log(k))
        np.testing.assert_allclose(slope[..., 0], values["n_s"], atol=0.02)
        # T falls as ln(k) / k^2, with k in units of about the equality scale.
        expected = values["n_s"] - 4 + 2 / np.log(k[1:] / 0.08)
        np.testing.assert_array_less(np.abs(slope - expected)[..., k[1:] > 20], 0.1)


def test_cold_spectrum_is_continuous_at_zero_mass():
    k, z = np.geomspace(1e-4, 50, 512), np.arange(5.0)[:, None]
    massless = compute_cold_and_total_power(build_cosmology(**PLANCK), k, z)
    np.testing.assert_allclose(massless[0], massless[1], rtol=1e-12)
    # However light they are, massive neutrinos bring their 1.7e-5 / h^2 into Omega_m.
    light = PLANCK | {"m_nu": 1e-6, "Omega_m": PLANCK["Omega_m"] + 1.707e-5 / PLANCK["h"] ** 2}
    np.testing.assert_allclose(
        compute_cold_and_total_power(build_cosmology(**light), k, z)[0], massless[0], rtol=1e-5
    )


def test_all_interpolation_paths_agree():
    z = np.array([0, 0.13, 2.4, 40])

    @jax.jit
    def readings(cosmo):
        spectrum = cosmo.solve().linear
        ln_k = np.append(spectrum.grid.ln_k[60:180:30], np.log([1e-9, 1e9]))
        on_a_grid = spectrum.ln_power(np.tile(ln_k, 20), z[:, None])[:, :6]
        paired = spectrum.ln_power(*np.broadcast_arrays(ln_k, z[:, None]))
        picked = spectrum.integrate(np.eye(len(spectrum.grid.ln_k))[:, 60:180:30], z)
        return on_a_grid, paired, jnp.log(picked)

    on_a_grid, paired, picked = readings(build_cosmology(**EXTENDED))
    np.testing.assert_allclose(paired, on_a_grid, atol=1e-10)
    np.testing.assert_allclose(picked, on_a_grid[:, :4], atol=2e-4)


def test_derivatives_at_the_singular_point():
    point = PLANCK | {"w0": -1.0, "wa": 0.0, "Omega_k": 0.0, "m_nu": 0.0, "N_eff": 3.044, "z": 0.0}

    def ln_power(values):
        parameters = dict(zip(point, values, strict=True))
        z = parameters.pop("z")
        return jnp.log(build_cosmology(**parameters).linear_power(0.2, z))

    values = jnp.array(list(point.values()))
    reverse = dict(zip(point, jax.jit(jax.grad(ln_power))(values), strict=True))
    np.testing.assert_allclose(list(reverse.values()), jax.jit(jax.jacfwd(ln_power))(values))
    assert np.isfinite(list(reverse.values())).all()
    assert reverse["A_s"] * PLANCK["A_s"] == pytest.approx(1, abs=1e-9)
    assert reverse["n_s"] == pytest.approx(np.log(0.2 / 0.05), abs=1e-5)
    assert reverse["z"] == pytest.approx(-2 * PLANCK["Omega_m"] ** 0.55, rel=0.01)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"m_nu": 0.7}, r"m_nu = 0.7 is outside the range \[0, 0.6\] of Emulator"),
        ({"Omega_b": 0.01}, r"Omega_b h\^2"),
        ({"Omega_m": 0.69, "h": 0.9}, r"Omega_c h\^2"),
        ({"Omega_b": 0.115}, "Omega_b / Omega_m"),
        ({"w0": -0.5, "wa": 0.4}, r"w0 \+ wa"),
    ],
)
def test_values_outside_the_range_are_rejected(change, message):
    k = np.array([0.1])
    with pytest.raises(InputError, match=message):
        build_cosmology(**PLANCK | change).linear_power(k)
    assert np.isnan(jax.jit(lj.Cosmology.linear_power)(build_cosmology(**PLANCK | change), k)).all()


def test_range_includes_its_bounds():
    for h in np.linspace(0.6, 0.9, 30):
        params = build_cosmology(Omega_m=0.45, Omega_b=0.055 / h**2, h=h, w0=-0.9, wa=0.7).params
        assert is_within_limits(Emulator().limits(params))
        outside = build_cosmology(Omega_m=0.45, Omega_b=0.055001 / h**2, h=h).params
        assert not is_within_limits(Emulator().limits(outside))


def test_shipped_weights_are_small_and_load_on_first_use():
    assert SHIPPED_WEIGHTS.stat().st_size < 5e6
    assert Emulator().ranges == EmulatorRanges()
    script = (
        "from limberjax.power import emulator; emulator.Emulator();"
        "assert emulator.load_weights.cache_info().misses == 0"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_rewritten_file_is_read_again(tmp_path):
    path, weights = tmp_path / "mine.npz", load_weights(SHIPPED_WEIGHTS, 0)
    weights.save(path)
    before = Emulator(path)
    weights._replace(ranges=replace(weights.ranges, h=(0.6, 0.7))).save(path)
    assert Emulator(path).ranges.h == (0.6, 0.7)
    assert jax.tree.structure(Emulator(path)) != jax.tree.structure(before)


def test_invalid_files_are_rejected(tmp_path):
    (tmp_path / "text.npz").write_text("not arrays")
    np.savez(tmp_path / "other.npz", k=np.ones(3))
    np.savez(tmp_path / "pickled.npz", format_version=np.array([{}]))
    np.savez(tmp_path / "future.npz", format_version=99)
    for name, message in [
        ("absent", "no file"),
        ("text", "not a file of emulator weights"),
        ("other", "not a file of emulator weights"),
        ("pickled", "allow_pickle"),
        ("future", "format version 99"),
    ]:
        with pytest.raises(InputError, match=message):
            Emulator(tmp_path / f"{name}.npz")
