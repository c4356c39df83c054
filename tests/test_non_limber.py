"""The non-Limber projection, against direct Bessel integration and the N5K challenge."""

import ccl_reference
import jax
import jax.numpy as jnp
import n5k
import numpy as np
import pytest
from bessel_reference import Direct, open_universe_counts
from scipy.interpolate import Akima1DInterpolator

import limberjax as lj

COSMOLOGY = lj.Cosmology(linear=lj.EisensteinHu())
Z = np.linspace(0, 3, 601)
LOW_ELL = np.array([2, 10, 50])


def build_gaussian_nz(mean, width):
    return lambda z: np.exp(-0.5 * ((z - mean) / width) ** 2)


def compute_source_nz(z):
    return z**2 * np.exp(-((z / 0.6) ** 1.5)) * (z <= Z[-1])


def build_counts(nz, z=Z, **options):
    return lj.NumberCounts(z, nz(z), **options)


def assert_close(spectra, expected, tolerance):
    """Cross-spectra, which may vanish, are held to the geometric mean of the two auto-spectra."""
    autos = np.sqrt(np.einsum("aal->al", expected))
    np.testing.assert_array_less(np.abs(spectra - expected) / autos / autos[:, None], tolerance)


@pytest.fixture(scope="module")
def ccl():
    ccl_reference.raise_accuracy()
    return ccl_reference.cosmology()


@pytest.mark.parametrize("width", ["full", "half", "quarter"])
def test_spectra_meet_the_n5k_tolerance(survey_data, width):
    cosmology = n5k.cosmology(n5k.load("background"), n5k.load("pk"))
    tracers, (ell, _) = n5k.tracers(n5k.load(f"kernels_{width}width")), n5k.benchmark(width)
    limber = n5k.delta_chi2(lj.angular_cl_matrix(cosmology, tracers, ell), width)
    non_limber = n5k.delta_chi2(
        lj.angular_cl_matrix(cosmology, tracers, ell, limber_above=200), width
    )
    assert non_limber < 0.02 < 70 < limber


def test_n5k_noise_is_the_published_one(survey_data):
    np.testing.assert_allclose(n5k.noise("full"), np.loadtxt(survey_data / "n5k/noise.txt"), 1e-3)


def test_every_term_matches_direct_integration(ccl):
    lenses, direct = build_gaussian_nz(0.7, 0.08), Direct(ccl, 1100, samples=3000)
    isw = direct.isw()
    tracers_and_terms = [
        (build_counts(lenses, bias=0.0, rsd=True), direct.rsd(lenses)),
        (build_counts(lenses, bias=0.0, magnification=0.9), direct.magnification(lenses, 0.9)),
        (
            build_counts(lenses, bias=1.4, rsd=True, magnification=0.1),
            direct.density(lenses, 1.4) + direct.rsd(lenses) + direct.magnification(lenses, 0.1),
        ),
        (
            lj.WeakLensing(Z, compute_source_nz(Z), alignment=lj.NLA(1.5)),
            direct.shear(compute_source_nz, 1.5),
        ),
        (lj.CMBLensing(), direct.last_plane()),
        (lj.ISW(), [(*isw[0][:2], isw[0][2] * (direct.z < 6))]),
    ]
    tracers, terms = zip(*tracers_and_terms, strict=True)
    spectra = lj.angular_cl_matrix(COSMOLOGY, tracers, LOW_ELL, limber_above=100)
    expected = direct.spectra(terms, LOW_ELL)
    assert_close(spectra, expected, 2e-3)
    np.testing.assert_allclose(spectra[1:5, 4], expected[1:5, 4], rtol=2e-3)


def test_scale_dependent_growth_matches_direct_integration(ccl):
    def power(k, z):
        # Small scales grow a third faster: far more than neutrinos or any viable gravity allow.
        return ccl.linear_matter_power(k, 1 / (1 + z)) / (1 + z) ** (0.6 * k**2 / (k**2 + 0.02**2))

    k, z = np.geomspace(1e-5, 20, 1000), np.linspace(0, 4, 40)
    table = lj.TabulatedPower(k, z, [power(k, one) for one in z], extend_growth=True)
    shapes = [build_gaussian_nz(0.3, 0.04), build_gaussian_nz(1.4, 0.1)]
    direct = Direct(ccl, 3, power)
    expected = direct.spectra(
        [*map(direct.density, shapes), direct.shear(compute_source_nz)], LOW_ELL
    )
    tracers = [*map(build_counts, shapes), lj.WeakLensing(Z, compute_source_nz(Z))]
    cosmology = lj.Cosmology(linear=table, nonlinear=None)
    assert_close(
        lj.angular_cl_matrix(cosmology, tracers, LOW_ELL, limber_above=100), expected, 2e-3
    )


def test_open_universe_matches_hyperspherical_modes():
    lenses, ccl = build_gaussian_nz(1.5, 0.1), ccl_reference.cosmology(Omega_k=0.1)
    expected = [open_universe_counts(ccl, lenses, np.linspace(1, 2, 400), ell) for ell in (4, 10)]
    tracer, cosmology = build_counts(lenses), COSMOLOGY.replace(Omega_k=0.1)
    spectra = lj.angular_cl(cosmology, tracer, tracer, [4, 10, 50], limber_above=100)
    np.testing.assert_allclose(spectra[:2], expected, rtol=2e-3)


QUASAR_Z = np.linspace(0.05, 4, 60)
QUASARS = QUASAR_Z**2 * np.exp(-((QUASAR_Z / 1.4) ** 2))
DIFFICULT_DISTRIBUTIONS = {
    "quasars": (
        lj.NumberCounts(QUASAR_Z, QUASARS),
        lambda z: np.nan_to_num(Akima1DInterpolator(QUASAR_Z, QUASARS)(z)),
        {"z_max": 4},
    ),
    "touching the observer": (
        build_counts(build_gaussian_nz(0.01, 0.01), np.linspace(0, 0.08, 200)),
        build_gaussian_nz(0.01, 0.01),
        {"z_max": 0.08, "k_max": 1e5, "ln_k_step": 0.03},
    ),
    "thin": (
        build_counts(build_gaussian_nz(0.8, 0.005), np.linspace(0.75, 0.85, 200)),
        build_gaussian_nz(0.8, 0.005),
        {"z_max": 0.84, "k_max": 0.4, "ln_k_step": 0.001, "samples": 3000, "x_fade": 1200},
    ),
    "top hat": (
        lj.NumberCounts(lj.RedshiftDistribution.from_histogram([0.1, 0.2], [1])),
        lambda z: 1.0 * (z > 0.1),
        {"z_max": 0.2, "k_max": 1.5, "ln_k_step": 0.002, "samples": 4000, "x_fade": 1500},
    ),
}


@pytest.mark.parametrize("name", DIFFICULT_DISTRIBUTIONS)
def test_difficult_distributions_match_direct_integration(ccl, name):
    tracer, nz, settings = DIFFICULT_DISTRIBUTIONS[name]
    ell = np.array([2, 50, 30_000])
    spectrum = lj.angular_cl(COSMOLOGY, tracer, tracer, ell, limber_above=1e5)
    direct = Direct(ccl, **settings)
    expected = direct.spectra([direct.density(nz)], ell[:2])[0, 0]
    np.testing.assert_allclose(spectrum[:2], expected, rtol=2e-3)
    limber = lj.angular_cl(COSMOLOGY, tracer, tracer, ell)
    np.testing.assert_allclose(spectrum[-1], limber[-1], rtol=1e-3)


@pytest.mark.parametrize("name", ["quasars", "touching the observer"])
def test_spectra_are_converged_in_accuracy(name):
    tracer, ell = DIFFICULT_DISTRIBUTIONS[name][0], [2, 50, 30_000]
    default, finer = (
        lj.angular_cl(COSMOLOGY.replace(accuracy=accuracy), tracer, tracer, ell, limber_above=1e5)
        for accuracy in (1, 2)
    )
    np.testing.assert_allclose(default, finer, rtol=1e-3)


def test_taper_is_smooth_and_ell_interpolation_is_accurate():
    tracer, ell = build_counts(build_gaussian_nz(0.7, 0.05), rsd=True), np.arange(200)
    spectrum = np.asarray(lj.angular_cl(COSMOLOGY, tracer, tracer, ell, limber_above=100))
    limber = np.asarray(lj.angular_cl(COSMOLOGY, tracer, tracer, ell))
    np.testing.assert_allclose(spectrum[125:], limber[125:], rtol=1e-9)
    assert abs(spectrum[100] / limber[100] - 1) > 0.01
    assert np.abs(np.diff(np.log(spectrum[90:]), 2)).max() < 1e-3
    few = np.array([3, 13, 37, 71, 99])
    expected_at_few = lj.angular_cl(COSMOLOGY, tracer, tracer, few, limber_above=1000)
    np.testing.assert_allclose(spectrum[few], expected_at_few, rtol=5e-4)

    def compute_spectrum(ell):
        return lj.angular_cl(COSMOLOGY, tracer, tracer, ell, limber_above=100)

    np.testing.assert_allclose(jax.jit(compute_spectrum)(ell[::-1])[::-1], spectrum, rtol=1e-4)


def test_derivatives_match_finite_differences():
    nz = build_gaussian_nz(0.7, 0.08)(Z)

    def spectra(x):
        cosmology = COSMOLOGY.replace(Omega_m=x[0], h=x[1], w0=x[2], Omega_k=x[3])
        lens = lj.NumberCounts(Z, nz, 1.4, rsd=True, magnification=x[4], dz=x[5], stretch=x[6])
        return jnp.log(lj.angular_cl(cosmology, lens, lens, LOW_ELL, limber_above=100))

    centre, step = np.array([0.3, 0.67, -1, 0, 0.3, 0, 1]), 1e-5
    reverse = jax.jit(jax.jacrev(spectra))(centre)
    differences = [(spectra(centre + e) - spectra(centre - e)) / 2 / step for e in step * np.eye(7)]
    np.testing.assert_allclose(reverse, np.transpose(differences), rtol=1e-4, atol=1e-5)


def test_tabulated_expansion_reproduces_its_source_cosmology():
    z, other = np.expm1(np.linspace(0, 7.3, 400)), COSMOLOGY.replace(w0=-0.8, wa=-0.4)
    tabulated = COSMOLOGY.replace(expansion=lj.TabulatedExpansion(z, other.hubble(z)))
    between = np.array([0.013, 0.4, 1.7, 30, 1100])
    for method in ("hubble", "comoving_distance", "growth_factor", "growth_rate"):
        expected = getattr(other, method)(between)
        np.testing.assert_allclose(getattr(tabulated, method)(between), expected, rtol=2e-5)
    with pytest.raises(lj.InputError, match="km/s/Mpc"):
        lj.TabulatedExpansion(z, other.hubble(z) / 67)


def test_measured_limber_above_depends_on_the_data_precision(small_sacc, small_config):
    del small_config["model"]["limber_above"]
    imprecise = lj.Analysis.from_dict(small_config)
    assert imprecise.config.model.limber_above == 0

    small_sacc.add_covariance(small_sacc.covariance.dense / 1e4, overwrite=True)
    small_sacc.save_fits(small_config["data"]["sacc"], overwrite=True)
    precise = lj.Analysis.from_dict(small_config)
    limber_above = precise.config.model.limber_above
    assert f"limber_above: {limber_above}" in precise.config.to_yaml()
    assert f"non-Limber up to model.limber_above: {limber_above:g}" in precise.notes[-1]

    cosmology, tables = precise.cosmology(precise.centre), small_sacc.tracers
    lens = lj.NumberCounts(tables["lens"].z, tables["lens"].nz, precise.centre["lens_b"])
    source = lj.WeakLensing(tables["source"].z, tables["source"].nz)

    def compute_delta_chi2(theory):
        non_limber = lj.angular_cl_matrix(
            cosmology, [lens, source], [50, 150, 400], limber_above=400
        )
        difference = theory - non_limber[np.triu_indices(2)].ravel()
        return difference @ np.linalg.solve(precise.covariance, difference)

    assert compute_delta_chi2(precise.theory(precise.centre)) < 0.2
    assert compute_delta_chi2(imprecise.theory(imprecise.centre)) > 0.2
