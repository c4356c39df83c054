import brute_force
import camb
import ccl_reference
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import limberjax as lj

ccl_reference.raise_accuracy()
FITTED = lj.Cosmology(linear=lj.EisensteinHu())
K, Z = np.geomspace(1e-4, 100, 600), np.linspace(0, 5, 21)
FINE_K = np.geomspace(1e-5, 1e7, 40_000)


@pytest.mark.parametrize("seed", range(5))
def test_linear_power_and_halofit_match_ccl(seed):
    params = ccl_reference.random_parameters(np.random.default_rng(seed))
    actual, expected = FITTED.replace(**params), ccl_reference.cosmology(**params)
    a = 1 / (1 + Z)
    assert_allclose(
        actual.linear_power(K, Z[:, None]), expected.linear_matter_power(K, a), rtol=1e-4
    )
    is_compared = ccl_reference.away_from_halofit_jump(expected, Z)
    assert is_compared.sum() > 12
    assert_allclose(
        actual.power(K, Z[:, None])[is_compared],
        expected.nonlin_matter_power(K, a)[is_compared],
        rtol=5e-4,
    )


@pytest.mark.parametrize(
    ("model", "name"),
    [(lj.BBKS(), "bbks"), (lj.EisensteinHu(wiggles=False), "eisenstein_hu_nowiggles")],
)
def test_other_formulae_match_ccl(model, name, rng):
    params = ccl_reference.random_parameters(rng)
    expected = ccl_reference.cosmology(name, **params).linear_matter_power(K, 0.5)
    assert_allclose(lj.Cosmology(linear=model, **params).linear_power(K, 1.0), expected, rtol=1e-4)


def test_sigma_matches_quadrature_and_sigma8():
    radii, k = np.array([0.1, 1, 8 / 0.67, 40, 100]), np.geomspace(1e-4, 3e3, 400_000)
    power = np.asarray(FITTED.linear_power(k))
    expected = [brute_force.top_hat_sigma(k, power, radius) for radius in radii]
    assert_allclose(FITTED.sigma(radii), expected, rtol=1e-4)
    assert_allclose(expected[2], 0.81, rtol=1e-5)


def test_normalisation_by_A_s_matches_camb_on_large_scales():
    settings = camb.set_params(H0=67, ombh2=0.05 * 0.67**2, omch2=0.25 * 0.67**2, mnu=0)
    settings.InitPower.set_params(As=2e-9, ns=0.96)
    settings.WantCls = False
    interpolator = camb.get_matter_power_interpolator(
        settings, zs=[0, 1], kmax=0.1, nonlinear=False, hubble_units=False, k_hunit=False
    )
    cosmology = FITTED.replace(A_s=2e-9)
    # Outside the horizon, radiation changes the growth by a few times a_eq, which T(k) omits.
    assert_allclose(cosmology.linear_power(1e-4), interpolator.P(0, 1e-4), rtol=3e-3)
    by_sigma8 = FITTED.replace(sigma8=cosmology.sigma8())
    assert_allclose(by_sigma8.linear_power(1e-4), cosmology.linear_power(1e-4), rtol=1e-12)


@pytest.mark.parametrize(
    "params",
    [{"sigma8": 0.4, "w0": -2.0}, {"Omega_m": 0.15, "sigma8": 0.55}, {"n_s": 0.8, "w0": -1.3}],
)
def test_halofit_matches_brute_force_where_ccl_is_inaccurate(params):
    cosmology, z = FITTED.replace(**params), 0.8
    Omega_m = cosmology.params.Omega_m * (1 + z) ** 3 * (67 / cosmology.hubble(z)) ** 2
    linear = np.asarray(cosmology.linear_power(FINE_K, z))
    expected = brute_force.halofit(FINE_K, linear, float(Omega_m), cosmology.params.w0)
    assert_allclose(cosmology.power(FINE_K, z)[FINE_K < 100], expected[FINE_K < 100], rtol=5e-4)


def test_halofit_passes_smoothly_to_linear_with_finite_gradients():
    z = np.geomspace(1, 1400, 3000) - 1

    def ln_boost(sigma8, w0):
        cosmology = FITTED.replace(sigma8=sigma8, w0=w0)
        return jnp.log(cosmology.power(1.0, z) / cosmology.linear_power(1.0, z))

    gradient = jax.jit(jax.grad(lambda *point: ln_boost(*point).sum(), argnums=(0, 1)))
    for point in [(0.4, -1.0), (0.4, -2.0), (0.7, -1.5)]:
        curve = ln_boost(*point)
        assert abs(curve[-1]) < 1e-3
        assert np.abs(np.diff(curve, 2)).max() < 5e-5
        assert np.isfinite(gradient(*point)).all()


def test_fitting_formulae_reject_neutrinos_only_when_a_spectrum_is_requested():
    massive = FITTED.replace(m_nu=0.1)
    assert massive.growth_factor(1.0) < 1
    with pytest.raises(lj.InputError, match="massive neutrinos"):
        massive.power(0.1)
    traced = jax.vmap(lambda m_nu: FITTED.replace(m_nu=m_nu).linear_power(0.1))
    assert np.isnan(traced(np.array([0.0, 0.1]))).tolist() == [False, True]


def test_wavenumbers_and_redshifts_broadcast():
    table = FITTED.power(K, Z[:, None])
    assert_allclose(FITTED.power(K[:21], Z), np.diag(table), rtol=1e-12)
    assert_allclose(FITTED.replace(nonlinear=None).power(K, 1.0), FITTED.linear_power(K, 1.0))


def test_the_default_emulator_has_a_cold_spectrum():
    cosmology, k = lj.Cosmology(m_nu=0.3), np.array([1e-3, 10.0])
    # Neutrinos cluster with the rest on large scales, and not at all on small ones.
    cold_fraction = 1 - 0.3 / 93.14 / (0.3 * 0.67**2)
    ratio = cosmology.linear_power(k) / cosmology.linear_power(k, cold=True)
    assert_allclose(ratio, [1, cold_fraction**2], rtol=4e-3)


@pytest.mark.parametrize(
    "models",
    [{"linear": lj.EisensteinHu(wiggles=False)}, {"linear": lj.BBKS(), "nonlinear": lj.HMcode()}],
)
def test_no_wiggle_formula_rejects_a_universe_of_baryons(models):
    with pytest.raises(lj.InputError, match="Omega_b / Omega_m is too close to 1"):
        lj.Cosmology(Omega_m=0.050005, Omega_b=0.05, **models).power(1.0)
