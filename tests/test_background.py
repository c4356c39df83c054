import brute_force
import ccl_reference
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import limberjax as lj

ccl_reference.raise_accuracy()
EISENSTEIN_HU = lj.Cosmology(linear=lj.EisensteinHu())


@pytest.mark.parametrize("seed", range(12))
def test_background_matches_ccl(seed):
    params = ccl_reference.random_parameters(np.random.default_rng(seed), neutrinos=seed % 3 > 0)
    actual, reference = EISENSTEIN_HU.replace(**params), ccl_reference.cosmology(**params)
    z = np.geomspace(1e-3, 1100, 60)
    a = 1 / (1 + z)
    assert_allclose(actual.hubble(z), 100 * params["h"] * reference.h_over_h0(a), rtol=1e-5)
    assert_allclose(actual.comoving_distance(z), reference.comoving_radial_distance(a), rtol=1e-5)
    assert_allclose(actual.luminosity_distance(z), reference.luminosity_distance(a), rtol=1e-5)
    transverse = reference.comoving_angular_distance(a)
    assert_allclose(actual.transverse_comoving_distance(z), transverse, rtol=1e-5)
    assert_allclose(actual.angular_diameter_distance(z), transverse * a, rtol=1e-5)
    assert_allclose(actual.redshift_at_distance(actual.comoving_distance(z)), z, rtol=1e-10)
    z = np.linspace(0, 5, 60)
    growth, rate = reference.growth_factor(1 / (1 + z)), reference.growth_rate(1 / (1 + z))
    assert_allclose(actual.growth_factor(z), growth, rtol=5e-5)
    assert_allclose(actual.growth_rate(z), rate, rtol=5e-5)
    if not actual.params.m_nu:
        assert_allclose(actual.fsigma8(z), params["sigma8"] * growth * rate, rtol=5e-5)


def test_distance_keeps_relative_accuracy_at_small_redshift():
    z = np.array([0, 1e-9, 1e-6])
    assert_allclose(EISENSTEIN_HU.comoving_distance(z), z * 2997.92458 / 0.67, rtol=1e-6)


def test_distance_without_radiation_matches_quadrature():
    z = np.array([0.1, 1, 3])
    expected = brute_force.flat_distance(0.3, z) * 2997.92458 / 0.67
    assert_allclose(
        EISENSTEIN_HU.replace(T_cmb=1.0, N_eff=0).comoving_distance(z), expected, rtol=5e-6
    )


def test_planck_preset_gives_plancks_derived_values():
    planck = lj.Cosmology.planck18()
    # arXiv:1807.06209, Table 2: r* / theta* at z*.
    assert_allclose(planck.comoving_distance(1089.92), 144.43 / 1.04110e-2, rtol=3e-4)


def test_replace_changes_only_the_given_arguments():
    changed = EISENSTEIN_HU.replace(w0=-0.9, h=0.7).replace(A_s=2e-9)
    assert (changed.params.w0, changed.params.h, changed.params.sigma8) == (-0.9, 0.7, None)
    assert EISENSTEIN_HU.params.w0 == -1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"h": 70}, "h = 70 is outside.*100 km/s/Mpc"),
        ({"Omega_b": 0.4}, "Omega_m - Omega_b"),
        ({"sigma8": 0.8, "A_s": 2e-9}, "Both sigma8 and A_s"),
        ({"sigma_8": 0.8}, "Did you mean 'sigma8'"),
        ({"Omega_c": 0.25}, "in place of Omega_c"),
        ({"A_s": 2.1}, "about 2e-9"),
        ({"n_s": np.nan}, "n_s must be finite"),
        ({"w0": -0.5, "wa": 1.0}, r"w0 \+ wa"),
        ({"h": [0.6, 0.7]}, "vmap"),
        ({"nonlinear": "halofit"}, "model object"),
    ],
)
def test_invalid_argument_is_named_in_the_error(arguments, message):
    with pytest.raises(lj.InputError, match=message):
        lj.Cosmology(**arguments)


def test_out_of_range_raises_when_concrete_and_is_nan_when_traced():
    for z in (-0.1, 2000):
        with pytest.raises(lj.InputError, match="z = "):
            EISENSTEIN_HU.comoving_distance(z)
    with pytest.raises(lj.InputError, match="beyond 1500"):
        EISENSTEIN_HU.redshift_at_distance(2e4)
    traced = jax.vmap(lambda h, z: EISENSTEIN_HU.replace(h=h).hubble(z))
    assert np.isnan(traced(np.array([0.7, 70, 0.7]), np.array([1, 1, -0.1]))).tolist() == [0, 1, 1]


def test_single_precision_is_rejected():
    with jax.enable_x64(False), pytest.raises(RuntimeError, match="jax_enable_x64"):
        EISENSTEIN_HU.hubble(0.5)


def test_values_and_derivatives_are_independent_of_redshift_count(rng):
    z = rng.uniform(0, 5, 10_000)

    def compute_first_values(Omega_m, z):
        return EISENSTEIN_HU.replace(Omega_m=Omega_m).growth_factor(z)[:5]

    assert_allclose(compute_first_values(0.3, z), compute_first_values(0.3, z[:5]), rtol=1e-12)
    assert_allclose(
        *(jax.jacrev(compute_first_values)(0.3, redshifts) for redshifts in (z, z[:5])), rtol=1e-9
    )
    derivatives = [
        jax.jvp(compute_first_values, (0.3, redshifts), (0.0, 1 + redshifts))[1]
        for redshifts in (z, z[:5])
    ]
    assert_allclose(*derivatives, rtol=1e-9)


def test_background_accepts_a_python_float_in_a_growth_model():
    model = lj.GrowthFunction(lambda z, background: background.hubble(0.5) / background.hubble(z))
    assert_allclose(EISENSTEIN_HU.replace(growth=model).growth_factor(0.5), 1)


def test_batched_linear_solve_is_sequential_only_on_cpu():
    derivatives = jax.jit(
        jax.vmap(jax.grad(lambda x: EISENSTEIN_HU.replace(Omega_m=x).growth_factor(1.0)))
    )
    traced = derivatives.trace(np.linspace(0.2, 0.4, 8))
    assert "stablehlo.while" in traced.lower(lowering_platforms=("cpu",)).as_text()
    assert "stablehlo.while" not in traced.lower(lowering_platforms=("cuda",)).as_text()
