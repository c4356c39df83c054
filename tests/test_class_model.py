"""CLASS as a linear model."""

import jax
import numpy as np
import pytest

import limberjax as lj

classy = pytest.importorskip("classy")

K, Z = np.geomspace(1e-3, 1, 200), np.array([0.0, 3.0, 50.0])[:, None]


def compute_power(linear, **params):
    return lj.Cosmology(A_s=2e-9, linear=linear, **params).linear_power(K, Z)


@pytest.mark.parametrize("params", [{}, {"m_nu": 0.3, "w0": -0.8, "wa": -0.5, "Omega_k": -0.05}])
def test_agrees_with_the_emulator_of_camb(params):
    np.testing.assert_allclose(
        compute_power(lj.CLASS(1), **params), compute_power(lj.Emulator(), **params), rtol=0.01
    )


def test_derivative_agrees_with_the_emulators():
    def slope(linear):
        value, change = jax.jvp(lambda h: compute_power(linear, h=h), (0.67,), (1.0,))
        return np.asarray(change / value)

    expected = slope(lj.Emulator())
    np.testing.assert_allclose(slope(lj.CLASS(1)), expected, atol=0.02 * np.abs(expected).max())


def test_a_failure_gives_its_reason_and_no_spectrum(monkeypatch):
    class Failing(classy.Class):
        def compute(self):
            raise classy.CosmoComputationError("no convergence")

    monkeypatch.setattr(classy, "Class", Failing)
    with pytest.warns(UserWarning, match="no convergence"), pytest.raises(lj.InputError):
        compute_power(lj.CLASS(1))
