"""sigma8(z) and f sigma8 where growth depends on scale."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import limberjax as lj
from limberjax.report.growth import compute_growth_bands

Z = np.array([0.5, 1.0, 2.0])
H, OMBH2, OMCH2, M_NU = 0.67, 0.0224, 0.12, 0.3
PARAMETERS = {"Omega_m": (OMBH2 + OMCH2 + M_NU / 93.14) / H**2, "Omega_b": OMBH2 / H**2}
PARAMETERS |= {"h": H, "n_s": 0.96, "m_nu": M_NU, "A_s": 2.1e-9}


def compute_camb_growth(z):
    """sigma8 and dsigma8 / dln a, by central differences in ln a."""
    camb, step = pytest.importorskip("camb"), 0.02
    redshifts = ((1 + z[:, None]) * np.exp([-step, 0, step]) - 1).ravel()
    settings = camb.set_params(
        H0=100 * H, ombh2=OMBH2, omch2=OMCH2, mnu=M_NU, num_massive_neutrinos=3, WantCls=False
    )
    settings.InitPower.set_params(As=2.1e-9, ns=0.96)
    settings.set_matter_power(redshifts[::-1], kmax=5, silent=True)
    later, sigma8, earlier = camb.get_results(settings).get_sigma8()[::-1].reshape(-1, 3).T
    return sigma8, (later - earlier) / (2 * step)


def test_sigma8_and_fsigma8_match_camb_with_massive_neutrinos(tmp_path):
    sigma8, fsigma8 = compute_camb_growth(Z)
    cosmology = lj.Cosmology(**PARAMETERS)
    assert_allclose(cosmology.sigma8(Z), sigma8, rtol=2e-3)
    assert_allclose(cosmology.fsigma8(Z), fsigma8, rtol=2e-3)

    np.savetxt(tmp_path / "rates.txt", np.column_stack([Z, fsigma8, 0.02 + 0 * Z]))
    parameters = PARAMETERS | {"m_nu": {"uniform": [0.0, 0.6]}}
    del parameters["A_s"]
    config = {
        "data": {"fsigma8": {"values": "rates.txt"}},
        "model": {"linear": "emulator"},
        "parameters": parameters | {"sigma8": float(cosmology.sigma8(0 * Z)[0])},
    }
    assert_allclose(
        lj.Analysis.from_dict(config, tmp_path).theory({"m_nu": M_NU}), fsigma8, rtol=2e-3
    )


@pytest.mark.slow
def test_fsigma8_has_the_gradient_of_finite_differences_with_massive_neutrinos():
    @jax.jit
    @jax.value_and_grad
    def compute_total(point):
        return lj.Cosmology(**point).fsigma8(np.array([0.0, 0.5, 2.0])).sum()

    point = {"m_nu": M_NU, "Omega_m": 0.3, "w0": -1.0}
    for name, derivative in compute_total(point)[1].items():
        above, below = (compute_total(point | {name: point[name] + x})[0] for x in (1e-5, -1e-5))
        assert_allclose(derivative, (above - below) / 2e-5, rtol=1e-5)
    assert np.isfinite(list(compute_total(point | {"m_nu": 0.0})[1].values())).all()


def build_table():
    """k, z and P(k, z) for a growth factor of a^0.7, up to z = 2."""
    k, z = np.geomspace(1e-4, 50, 100), np.linspace(0, 2, 8)
    return {"k": k, "z": z, "power": 1e4 * k / (1 + (k / 0.02) ** 3.5) * (1 + z[:, None]) ** -1.4}


def test_growth_bands_end_with_a_table(tmp_path):
    np.savez(tmp_path / "power.npz", **build_table())
    config = {
        "data": {"fsigma8": "limberjack"},
        "model": {"linear": {"table": "power.npz"}},
        "parameters": {"sigma8": {"uniform": [0.5, 1.0]}},
    }
    draws = SimpleNamespace(samples={"sigma8": np.array([0.7, 0.9])}, parameter_names=["sigma8"])
    bands = compute_growth_bands(lj.Analysis.from_dict(config, tmp_path), draws)
    assert bands.z[-1] == 2
    assert_allclose(bands.mean[2], 0.7 * 0.8 * (1 + bands.z) ** -0.7, rtol=1e-10)


def test_sigma8_and_fsigma8_follow_a_table():
    cosmology = lj.Cosmology(sigma8=0.8, linear=lj.TabulatedPower(**build_table()))
    assert_allclose(cosmology.sigma8(Z), 0.8 * (1 + Z) ** -0.7, rtol=1e-10)
    assert_allclose(cosmology.fsigma8(Z), 0.7 * 0.8 * (1 + Z) ** -0.7, rtol=1e-10)


def test_a_fitting_formula_gives_no_fsigma8_with_massive_neutrinos():
    with pytest.raises(lj.InputError, match="cannot represent massive neutrinos"):
        lj.Cosmology(m_nu=0.3, linear=lj.BBKS()).fsigma8(Z)


def test_massless_neutrinos_need_no_spectrum_even_if_traced():
    # The emulator's range ends at Omega_m = 0.7. Without dark energy, D = a and f = 1.
    compute_fsigma8 = jax.jit(lambda m_nu: lj.Cosmology(Omega_m=1.0, m_nu=m_nu).fsigma8(Z))
    assert_allclose(compute_fsigma8(0.0), 0.81 / (1 + Z), rtol=1e-3)
    assert np.isnan(compute_fsigma8(0.1)).all()
