"""Spectrum models that users write, and those that wrap built-in ones."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import limberjax as lj
from limberjax.power import abcmb_model

K = np.array([0.1, 1.0])


@dataclass(frozen=True)
class PowerLawSpectrum(lj.LinearSpectrum):
    amplitude: float

    def ln_power(self, ln_k, z):
        return jnp.log(self.amplitude) - 2 * ln_k - 2 * jnp.log1p(z)


class PowerLawModel(lj.LinearModel):
    def spectrum(self, params, background, grid):
        return PowerLawSpectrum(params.A_s).rescaled(lambda z: jnp.asarray(1e9))


class Doubled(lj.LinearModel):
    def spectrum(self, params, background, grid):
        return lj.Emulator().spectrum(params, background, grid).rescaled(lambda z: jnp.asarray(2.0))


class Delegating(lj.NonlinearModel):
    inner: lj.NonlinearModel

    def ln_power(self, linear, background, ln_k, z):
        return self.inner.ln_power(linear, background, ln_k, z)


def test_a_linear_spectrum_needs_only_ln_power():
    cosmology = lj.Cosmology(sigma8=0.8, linear=PowerLawModel())
    # For P = A / k^2, sigma^2(R) = 3 A / (10 pi R).
    expected = 0.8**2 * 10 * np.pi * (8 / 0.67) / 3 / K**2 / 4
    assert_allclose(cosmology.linear_power(K, 1.0), expected, rtol=1e-4)
    assert_allclose(cosmology.power(1e-3, 1.0), expected[1] * 1e6, rtol=1e-2)


def build_table_without_cold():
    k, z = np.geomspace(1e-4, 50, 20), np.arange(4.0)
    return lj.TabulatedPower(k, z, np.outer((1 + z) ** -2, k**-2))


@pytest.mark.parametrize("linear", [PowerLawModel(), build_table_without_cold()])
def test_cold_power_needs_a_cold_spectrum_if_neutrinos_are_massive(linear):
    massless = lj.Cosmology(sigma8=0.8, linear=linear)
    expected = 0.8**2 * 10 * np.pi * (8 / 0.67) / 3 / K**2
    assert_allclose(massless.linear_power(K, cold=True), expected, rtol=1e-4)
    with pytest.raises(lj.InputError, match=f"m_nu = 0.3 .*{type(linear).__name__} has only"):
        massless.replace(m_nu=0.3).linear_power(K, cold=True)


def test_a_wrapped_emulator_keeps_its_range():
    with pytest.raises(lj.InputError, match=r"h = 0.95 is outside .* of Emulator"):
        lj.Cosmology(h=0.95, linear=Doubled()).linear_power(0.1)
    compute_power = jax.vmap(lambda h: lj.Cosmology(h=h, linear=Doubled()).linear_power(0.1))
    assert np.isnan(compute_power(np.array([0.7, 0.95]))).tolist() == [False, True]


def test_a_wrapped_nonlinear_model_keeps_its_range():
    nonlinear = Delegating(lj.AMod(lj.Halofit(), 3.0))
    with pytest.raises(lj.InputError, match=r"A_mod = 3 is outside .* of AMod"):
        lj.Cosmology(linear=lj.BBKS(), nonlinear=nonlinear).power(1.0)


@pytest.mark.parametrize(
    "inner",
    [
        lj.HMcode(7.8),
        lj.AMod(lj.Halofit(), 0.8),
        lj.SchneiderTeyssier(lj.HMcode()),
        Delegating(lj.HMcode(7.8)),
    ],
)
def test_feedback_cannot_be_applied_twice(inner):
    with pytest.raises(lj.InputError, match="applied twice"):
        lj.SchneiderTeyssier(inner)
    with pytest.raises(lj.InputError, match="applied twice"):
        lj.AMod(inner, 0.8)


def test_abcmb_has_no_derivative_with_respect_to_parameters_that_it_ignores(monkeypatch):
    # ABCMB needs an environment of its own, so a closed form stands in for the solver.
    monkeypatch.setattr(abcmb_model, "_build_solver", lambda massive_neutrinos: None)
    monkeypatch.setattr(
        lj.ABCMB, "modes", lambda self, params, k, z: jnp.zeros((2, len(z), len(k)))
    )

    def compute_ln_power(point):
        return jnp.log(lj.Cosmology(**point, linear=lj.ABCMB()).linear_power(0.1))

    point = {"A_s": 2e-9, "w0": -1.0, "wa": 0.0, "Omega_k": 0.0, "m_nu": 0.0}
    derivatives = jax.jacfwd(compute_ln_power)(point)
    assert_allclose(derivatives.pop("A_s"), 1 / 2e-9)
    assert np.isnan(list(derivatives.values())).all()
