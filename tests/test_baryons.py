"""Baryon corrections on a non-linear model."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import limberjax as lj
from limberjax.validity import Limit

K, Z = np.geomspace(1e-3, 100, 30), np.array([0.0, 1.0, 4.0])[:, None]


class Steepened(lj.NonlinearModel):
    """P = P_linear (1 + k), so that every result has a closed form."""

    def ln_power(self, linear, background, ln_k, z):
        return linear.ln_power(ln_k, z) + jnp.log1p(jnp.exp(ln_k))


class Restricted(Steepened):
    def limits(self, params):
        return [Limit("h", params.h, 0.7, 0.8)]


def compute_boost(nonlinear):
    cosmo = lj.Cosmology(linear=lj.BBKS(), nonlinear=nonlinear)
    return cosmo.power(K, Z) / cosmo.linear_power(K, Z)


@pytest.mark.parametrize("values", [(), (13.0, 0.8, 20.0)])
def test_schneider_teyssier_matches_ccl(values):
    ccl = pytest.importorskip("pyccl")
    cosmo = ccl.CosmologyVanillaLCDM(transfer_function="bbks")
    expected = ccl.BaryonsSchneider15(*values).boost_factor(cosmo, K, 1 / (1 + Z[:, 0]))
    np.testing.assert_allclose(
        compute_boost(lj.SchneiderTeyssier(Steepened(), *values)), expected * (1 + K)
    )


def test_a_mod_scales_the_nonlinear_excess():
    value, slope = jax.jvp(lambda A_mod: compute_boost(lj.AMod(Steepened(), A_mod)), (0.7,), (1.0,))
    np.testing.assert_allclose(value, np.tile(1 + 0.7 * K, (3, 1)))
    np.testing.assert_allclose(slope, np.tile(K, (3, 1)))


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (lj.AMod(lj.Halofit(), -0.1), "A_mod"),
        (lj.AMod(Restricted(), 0.8), "h"),
        (lj.SchneiderTeyssier(lj.Halofit(), log10_M_c=1e14), "log10_M_c"),
        (lj.SchneiderTeyssier(lj.Halofit(), eta_b=0.0), "eta_b"),
        (lj.SchneiderTeyssier(lj.Halofit(), k_s=0.0), "k_s"),
        (lj.SchneiderTeyssier(Restricted()), "h"),
    ],
)
def test_its_own_and_the_wrapped_models_ranges_are_enforced(model, name):
    with pytest.raises(lj.InputError, match=f"{name} = .* is outside"):
        compute_boost(model)


def test_only_a_model_can_be_wrapped():
    with pytest.raises(lj.InputError, match=r"such as Halofit\(\)"):
        lj.AMod("halofit", 0.8)
