"""CAMB as a linear model."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from test_emulator import EXTENDED, PLANCK, compute_camb_power

import limberjax as lj
from limberjax.errors import InputError
from limberjax.power import camb_model
from limberjax.power.camb_model import CAMB
from limberjax.power.emulator import Emulator

pytest.importorskip("camb")


def test_agrees_with_camb_called_directly():
    cosmo, z = lj.Cosmology(**EXTENDED, linear=CAMB(k_max=1)), np.array([0, 0.7, 5, 100])
    k, (_, expected) = compute_camb_power(cosmo.params, z)
    solved = k < 0.9
    power = cosmo.linear_power(k, z[:, None])
    np.testing.assert_allclose(power[:, solved], expected[:, solved], rtol=5e-4)
    np.testing.assert_allclose(power, expected, rtol=0.01)


def test_gradient_matches_the_emulators_and_solves_only_what_varies(monkeypatch):
    solve, calls = camb_model.solve_modes, []
    monkeypatch.setattr(camb_model, "solve_modes", lambda *args: calls.append(0) or solve(*args))

    def gradient(linear):
        def ln_power(values):
            varied = dict(zip(("Omega_m", "n_s"), values, strict=True))
            return jnp.log(lj.Cosmology(**PLANCK | varied, linear=linear).linear_power(0.11, 0.5))

        return np.asarray(jax.jit(jax.grad(ln_power))(jnp.array([0.3, 0.96])))

    np.testing.assert_allclose(gradient(CAMB(k_max=1)), gradient(Emulator()), rtol=0.01)
    assert 2 <= len(calls) <= 3


def test_outside_its_range_the_solver_is_not_called(monkeypatch):
    calls = []
    monkeypatch.setattr(camb_model, "solve_modes", lambda *args: calls.append(0))
    cosmo = lj.Cosmology(Omega_b=0.001, linear=CAMB(k_max=1))
    with pytest.raises(InputError, match=r"Omega_b h\^2 .* of CAMB"):
        cosmo.linear_power(0.1)
    assert np.isnan(jax.jit(lj.Cosmology.linear_power)(cosmo, 0.1))
    assert not calls
    with pytest.raises(InputError, match="k_max"):
        CAMB(k_max=0.01)
