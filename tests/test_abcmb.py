"""ABCMB against the emulator. It takes minutes, in an environment of its own: pytest -m slow."""

import jax
import numpy as np
import pytest

import limberjax as lj

pytestmark = pytest.mark.slow
pytest.importorskip("abcmb")

K = np.geomspace(1e-3, 10, 300)
Z = np.array([0.0, 1.0, 5.0])[:, None]


@pytest.mark.parametrize("m_nu", [0.0, 0.3])
def test_spectrum_agrees_with_the_emulator(m_nu):
    emulated = lj.Cosmology(A_s=2e-9, m_nu=m_nu, linear=lj.Emulator())
    solved = emulated.replace(linear=lj.ABCMB(massive_neutrinos=m_nu > 0))
    error = np.abs(solved.linear_power(K, Z) / emulated.linear_power(K, Z) - 1).max()
    print(f"P(k, z) at m_nu = {m_nu}: {error:.2%}")
    assert error < 0.01


def test_forward_derivative_of_an_angular_spectrum_agrees_with_the_emulator():
    z = np.linspace(0, 2, 200)
    source = lj.WeakLensing(z, np.exp(-0.5 * ((z - 0.8) / 0.2) ** 2))
    ell = np.geomspace(10, 3000, 30)

    def value_and_derivative(linear):
        def spectrum(Omega_m):
            cosmo = lj.Cosmology(Omega_m=Omega_m, A_s=2e-9, linear=linear)
            return lj.angular_cl(cosmo, source, source, ell)

        return np.array(jax.jvp(spectrum, (0.3,), (1.0,)))

    ratio = value_and_derivative(lj.ABCMB()) / value_and_derivative(lj.Emulator())
    errors = np.abs(ratio - 1).max(axis=1)
    print(f"C_ell: {errors[0]:.2%}; dC_ell / dOmega_m: {errors[1]:.2%}")
    assert (errors < 0.01).all()


@pytest.mark.parametrize("change", [{"w0": -0.9}, {"Omega_k": 0.01}, {"m_nu": 0.06}])
def test_unsupported_cosmologies_are_rejected(change):
    with pytest.raises(lj.InputError, match=f"{next(iter(change))} .* ABCMB"):
        lj.Cosmology(linear=lj.ABCMB(), **change).linear_power(0.1)
