"""Cosmologies at the bounds of validity, and the reported cause of each NaN."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import quad

import limberjax as lj

LINEAR_BBKS = lj.Cosmology(linear=lj.BBKS(), nonlinear=None)
Z = np.array([0.05, 0.5, 2.0, 5.0, 1000.0])


def integrate_distances(Omega_m, Omega_k, w0):
    """The comoving distances at Z, with the radiation of T_cmb = 2.7255 K and N_eff = 3.044."""
    Omega_r = 2.47298e-5 / 0.67**2 * (1 + 0.227107 * 3.044)
    densities = np.array([Omega_r, Omega_m, Omega_k, 1 - Omega_r - Omega_m - Omega_k])

    def integrand(ln_x):
        return (densities @ np.exp(np.array([2, 1, 0, 1 + 3 * w0]) * ln_x)) ** -0.5

    return [2997.92458 / 0.67 * quad(integrand, 0, np.log1p(z), limit=200)[0] for z in Z]


@pytest.mark.parametrize(("Omega_k", "w0"), [(-0.5, -1.0), (-0.2, -1.0), (-0.3, -2.0)])
def test_closed_distances_are_accurate_or_rejected(Omega_k, w0):
    accepted = []
    for Omega_m in np.geomspace(0.02, 0.3, 60):
        try:
            cosmology = LINEAR_BBKS.replace(Omega_m=Omega_m, Omega_b=0.01, Omega_k=Omega_k, w0=w0)
        except lj.InputError as error:
            assert "H^2 falls close to zero" in str(error)
            continue
        expected = integrate_distances(Omega_m, Omega_k, w0)
        assert_allclose(cosmology.comoving_distance(Z), expected, rtol=1e-4)
        accepted.append(Omega_m)
    assert 0.02 < min(accepted) < 0.25


@pytest.mark.parametrize("Omega_m", [0.117, 0.1154, 0.05])
def test_loitering_or_bouncing_universe_is_rejected_or_nan_if_traced(Omega_m):
    with pytest.raises(lj.InputError, match=f"Omega_k = -0.5, Omega_m = {Omega_m}"):
        LINEAR_BBKS.replace(Omega_m=Omega_m, Omega_b=0.01, Omega_k=-0.5)
    compute_distance = jax.vmap(
        lambda value: LINEAR_BBKS.replace(
            Omega_m=value, Omega_b=0.01, Omega_k=-0.5
        ).comoving_distance(1)
    )
    assert np.isnan(compute_distance(np.array([Omega_m, 0.3]))).tolist() == [True, False]


def test_emulators_most_closed_corner_is_accepted():
    lj.Cosmology(Omega_m=0.1, Omega_b=0.02, h=0.8, Omega_k=-0.1, w0=-2, wa=-2).enforce_limits()


def test_higher_accuracy_resolves_a_loitering_universe():
    cosmology = LINEAR_BBKS.replace(Omega_m=0.13, Omega_k=-0.5, accuracy=4)
    assert_allclose(cosmology.comoving_distance(Z), integrate_distances(0.13, -0.5, -1), rtol=1e-4)


def test_massive_neutrinos_need_three_species_in_N_eff():
    for N_eff in (0.0, 2.5):
        with pytest.raises(lj.InputError, match=f"N_eff = {N_eff:g} .* m_nu > 0"):
            lj.Cosmology(N_eff=N_eff, m_nu=0.3)
    is_valid = jax.vmap(lambda m_nu: lj.Cosmology(N_eff=0.0, m_nu=m_nu).is_valid(spectrum=False))
    assert is_valid(np.array([0.0, 0.3])).tolist() == [True, False]


def test_sum_on_the_bound_of_its_range_is_valid_when_compiled():
    is_valid = jax.jit(lambda cosmology: cosmology.is_valid())
    assert is_valid(lj.Cosmology(w0=-0.4, wa=0.2))
    assert not is_valid(lj.Cosmology(w0=-0.4, wa=0.2001))


class NegativeAtHighK(lj.TransferFunction):
    def transfer(self, params, k):
        return jnp.sqrt(1 - k)


class NaNAtHighZ(lj.NonlinearModel):
    def ln_power(self, linear, background, ln_k, z):
        return linear.ln_power(ln_k, z) + jnp.log(1.5 - z)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"linear": NegativeAtHighK()}, "linear model NegativeAtHighK .* k = 5 /Mpc"),
        ({"nonlinear": NaNAtHighZ()}, "non-linear model NaNAtHighZ .* z = 2"),
        (
            {"growth": lj.GrowthFunction(lambda z, background: jnp.sqrt(1 - z))},
            "growth factor of GrowthFunction .* z = 2",
        ),
    ],
)
def test_nan_is_attributed_to_the_model_that_produced_it(changes, message):
    with pytest.raises(lj.InputError, match=message):
        LINEAR_BBKS.replace(**changes).power(5.0, np.array([0.0, 2.0]))


def test_table_that_ends_with_the_nz_names_the_config_key(small_config, tmp_path):
    k, z = np.geomspace(1e-4, 50, 50), np.linspace(0, 2, 5)
    np.savez(tmp_path / "power.npz", k=k, z=z, power=np.outer((1 + z) ** -2, k / (1e-6 + k**4)))
    small_config["model"]["linear"] = {"table": str(tmp_path / "power.npz")}
    with pytest.raises(lj.InputError, match=r"range \[0, 2\] of the table.*linear.extended_table"):
        lj.Analysis.from_dict(small_config)
    small_config["model"]["linear"] = {"extended_table": str(tmp_path / "power.npz")}
    lj.Analysis.from_dict(small_config)


def test_nan_in_an_angular_spectrum_is_attributed_to_its_cause():
    z, k = np.linspace(0, 2, 50), np.geomspace(1e-4, 50, 50)
    source = lj.WeakLensing(z, z**2 * np.exp(-3 * z))
    table = lj.TabulatedPower(k, z, np.outer((1 + z) ** -2, k / (1e-6 + k**4)))
    with pytest.raises(lj.InputError, match="extend_growth=True"):
        lj.angular_cl(LINEAR_BBKS.replace(linear=table), source, source, 100.0)
    closed = LINEAR_BBKS.replace(Omega_m=0.2, Omega_k=-0.5)
    with pytest.raises(lj.InputError, match=r"Omega_k = -0\.5, z = .* antipode"):
        lj.angular_cl(closed, lj.CMBLensing(), lj.CMBLensing(), 100.0)


def test_fixed_closed_cosmology_with_dark_energy_can_be_built_under_jit():
    def compute_distance(z):
        return lj.Cosmology(Omega_k=-0.05, w0=-0.9, wa=0.1, m_nu=0.1).comoving_distance(z)

    assert_allclose(jax.jit(compute_distance)(1.0), compute_distance(1.0), rtol=1e-12)
