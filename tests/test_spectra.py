import brute_force
import ccl_reference
import numpy as np
import pyccl as ccl
import pytest
from brute_force import convergence_factor, shear_factor
from numpy.testing import assert_allclose
from scipy.interpolate import Akima1DInterpolator

import limberjax as lj

ccl_reference.raise_accuracy()
COSMOLOGY = lj.Cosmology(linear=lj.EisensteinHu())
ELL = np.geomspace(10, 3000, 9)
Z = np.linspace(0, 2, 500)
NZ = lj.gaussian_nz(Z, 0.5, 0.05)
TOLERANCE = 5e-4


def compute_spectrum(first, second, cosmology=COSMOLOGY):
    return np.asarray(lj.angular_cl(cosmology, first, second, ELL))


def build_nz_function(z, nz, dz=0.0):
    interpolant = Akima1DInterpolator(z, nz)
    return lambda at: np.nan_to_num(interpolant(at - dz))


@pytest.fixture(scope="module")
def reference():
    return ccl_reference.cosmology()


@pytest.fixture(scope="module")
def limber_reference(reference):
    return brute_force.Limber(reference)


@pytest.mark.parametrize("seed", range(3))
def test_six_tracer_kinds_match_ccl(seed):
    rng = np.random.default_rng(seed)
    params = ccl_reference.random_parameters(rng, curved=False)
    nz = lj.gaussian_nz(Z, rng.uniform(0.4, 1.0), rng.uniform(0.04, 0.12))
    ccl_cosmology = ccl_reference.cosmology(**params)
    expected = ccl_reference.spectra(
        ccl_cosmology, ccl_reference.six_kinds(ccl_cosmology, Z, nz), ELL
    )
    tracers = [lj.NumberCounts(Z, nz), lj.WeakLensing(Z, nz), lj.CMBLensing()]
    actual = lj.angular_cl_matrix(COSMOLOGY.replace(**params), tracers, ELL)
    assert_allclose(actual, expected, rtol=TOLERANCE)


def test_evolving_tracer_terms_match_ccl(reference):
    bias, slope, far = 1 + Z, 0.3 + 0.8 * Z, lj.gaussian_nz(Z, 0.9, 0.2)
    ccl_tracers = [
        ccl.NumberCountsTracer(reference, dndz=(Z, NZ), bias=(Z, bias), has_rsd=True),
        ccl.NumberCountsTracer(
            reference, dndz=(Z, far), bias=(Z, 1 / reference.growth_factor(1 / (1 + Z))),
            mag_bias=(Z, slope), has_rsd=True, n_samples=1000,
        ),
        ccl.WeakLensingTracer(
            reference, dndz=(Z, far), ia_bias=(Z, 0.7 * ((1 + Z) / 1.62) ** -1.5), n_samples=1000
        ),
        ccl.ISWTracer(reference),
    ]  # fmt: skip
    tracers = [
        lj.NumberCounts(Z, NZ, lj.PowerLaw(1, 1), rsd=True),
        lj.NumberCounts(Z, far, lj.InverseGrowth(1), rsd=True, magnification=(Z, slope)),
        lj.WeakLensing(Z, far, alignment=lj.NLA(0.7, -1.5)),
        lj.ISW(),
    ]
    expected = ccl_reference.spectra(reference, ccl_tracers, ELL)
    # Some of these cross zero, so the scale is that of the auto-spectra.
    autos = np.einsum("iil->il", expected)
    scale = np.abs(expected) + 0.05 * np.sqrt(autos * autos[:, None])
    assert (
        np.max(np.abs(lj.angular_cl_matrix(COSMOLOGY, tracers, ELL) - expected) / scale) < TOLERANCE
    )


@pytest.mark.parametrize("Omega_k", [-0.1, 0.1])
def test_curved_spectra_match_brute_force(Omega_k):
    limber_reference = brute_force.Limber(ccl_reference.cosmology(Omega_k=Omega_k), z_max=1100)
    kernels = [
        limber_reference.density(build_nz_function(Z, NZ)),
        limber_reference.lensing(build_nz_function(Z, NZ)),
        limber_reference.plane(1100),
    ]
    factors = [1, shear_factor(ELL), convergence_factor(ELL)]
    tracers = [lj.NumberCounts(Z, NZ), lj.WeakLensing(Z, NZ), lj.CMBLensing()]
    actual = lj.angular_cl_matrix(COSMOLOGY.replace(Omega_k=Omega_k), tracers, ELL)
    for i, j in zip(*np.triu_indices(3), strict=True):
        expected = limber_reference.spectrum(kernels[i], kernels[j], ELL, factors[i] * factors[j])
        assert_allclose(actual[i, j], expected, rtol=TOLERANCE)


def build_difficult_distributions():
    rng = np.random.default_rng(3)
    thin, uneven, long = (
        np.linspace(0.7, 0.9, 300),
        np.sort(rng.uniform(0, 2, 200)),
        np.linspace(0, 10, 500),
    )
    near = np.linspace(0, 0.1, 100)
    quasars = np.linspace(0.2, 2.9, 60)
    return {
        "thin": (thin, lj.gaussian_nz(thin, 0.8, 0.005), 0.0),
        "thin and shifted": (thin, lj.gaussian_nz(thin, 0.8, 0.005), 0.02),
        "top hat": (Z, 1.0 * ((Z > 0.4) & (Z < 0.6)), 0.0),
        "noisy and partly negative": (
            Z,
            lj.gaussian_nz(Z, 0.7, 0.2) + rng.normal(0, 0.1, 500),
            0.0,
        ),
        "uneven": (uneven, lj.gaussian_nz(uneven, 0.6, 0.1), 0.0),
        "not zero at zero": (Z, np.exp(-((Z / 0.5) ** 2)), 0.0),
        "pushed below zero": (Z, lj.gaussian_nz(Z, 0.2, 0.1), -0.15),
        "ends while not zero": (Z[100:200], 1 + Z[100:200], 0.013),
        "empty tail": (long, lj.gaussian_nz(long, 0.5, 0.08) * (long < 1), 0.0),
        "shell at the observer": (near, lj.gaussian_nz(near, 0.01, 0.015), 0.0),
        "quasars": (quasars, lj.smail_nz(quasars, 1.2), 0.0),
    }


@pytest.mark.parametrize("case", build_difficult_distributions())
def test_difficult_distributions_match_brute_force(case, limber_reference):
    z, nz, dz = build_difficult_distributions()[case]
    counts, shear = lj.NumberCounts(z, nz, dz=dz), lj.WeakLensing(z, nz, dz=dz)
    density, lensing = (
        limber_reference.density(build_nz_function(z, nz, dz)),
        limber_reference.lensing(build_nz_function(z, nz, dz)),
    )
    assert_allclose(
        compute_spectrum(counts, counts),
        limber_reference.spectrum(density, density, ELL),
        rtol=TOLERANCE,
    )
    expected = limber_reference.spectrum(lensing, lensing, ELL, shear_factor(ELL) ** 2)
    assert_allclose(compute_spectrum(shear, shear), expected, rtol=TOLERANCE)
    expected = limber_reference.spectrum(density, lensing, ELL, shear_factor(ELL))
    assert_allclose(compute_spectrum(counts, shear), expected, rtol=TOLERANCE)


def test_histogram_and_stretch_match_brute_force(limber_reference, rng):
    edges, counts = np.linspace(0.2, 1.0, 17), rng.poisson(30, 16)
    mean = counts @ (edges[1:] + edges[:-1]) / 2 / counts.sum()
    padded = np.pad(counts, 1)
    density = limber_reference.density(
        lambda z: padded[np.digitize(mean + (z - 0.01 - mean) / 1.2, edges)]
    )
    tracer = lj.NumberCounts(
        lj.RedshiftDistribution.from_histogram(edges, counts), dz=0.01, stretch=1.2
    )
    assert_allclose(
        compute_spectrum(tracer, tracer),
        limber_reference.spectrum(density, density, ELL),
        rtol=TOLERANCE,
    )


def test_source_plane_matches_brute_force(limber_reference):
    plane, counts = limber_reference.plane(0.55), limber_reference.density(build_nz_function(Z, NZ))
    expected = limber_reference.spectrum(plane, plane, ELL, (1.1 * shear_factor(ELL)) ** 2)
    assert_allclose(compute_spectrum(*[lj.SourcePlane(0.55, m=0.1)] * 2), expected, rtol=TOLERANCE)
    expected = limber_reference.spectrum(plane, counts, ELL, shear_factor(ELL))
    assert_allclose(
        compute_spectrum(lj.SourcePlane(0.55), lj.NumberCounts(Z, NZ)), expected, rtol=TOLERANCE
    )


@pytest.mark.parametrize("shape", ["gaussian", "top hat"])
def test_barely_overlapping_bins_are_accurate_relative_to_their_variance(shape, limber_reference):
    tables = [
        lj.gaussian_nz(Z, mean, 0.03) if shape == "gaussian" else 1.0 * (abs(Z - mean) < 0.1)
        for mean in (0.4, 0.6)
    ]
    first, second = (lj.NumberCounts(Z, nz) for nz in tables)
    expected = limber_reference.spectrum(
        *(limber_reference.density(build_nz_function(Z, nz)) for nz in tables), ELL
    )
    error_bar = np.sqrt(
        compute_spectrum(first, first) * compute_spectrum(second, second) / (2 * ELL + 1)
    )
    assert np.max(np.abs(compute_spectrum(first, second) - expected) / error_bar) < 0.01


def test_custom_kernels_reproduce_the_built_in_tracers(limber_reference):
    counts, cmb = lj.NumberCounts(Z, NZ), lj.CMBLensing(1.5)
    table = lj.KernelTracer(Z, NZ * COSMOLOGY.hubble(Z) / 299792.458)
    assert_allclose(compute_spectrum(table, table), compute_spectrum(counts, counts), rtol=2e-5)
    source = COSMOLOGY.comoving_distance(1.5)
    strength = 1.5 * 0.3 * (0.67 / 2997.92458) ** 2
    formula = lj.KernelTracer(
        (0, 1.5),
        lambda s: strength * (1 + s.z) * s.distance * (1 - s.distance / source),
        "convergence",
    )
    assert_allclose(compute_spectrum(formula, formula), compute_spectrum(cmb, cmb), rtol=2e-5)


def test_tomographic_bins_match_scattered_galaxies(rng):
    parent, edges = lj.smail_nz(Z, 0.5), np.array([0.3, 0.6, 1.0])
    true = rng.choice(Z, 1_000_000, p=parent / parent.sum())
    observed = true + (1 + true) * rng.normal(0.01, 0.05, len(true))
    for index, nz in enumerate(lj.tomographic_bins(Z, parent, edges, 0.05, offset=0.01)):
        members = true[np.digitize(observed, edges) == index + 1]
        assert_allclose(nz.sum() / parent.sum(), len(members) / len(true), rtol=0.01)
        assert_allclose(nz @ Z / nz.sum(), members.mean(), atol=1e-3)


@pytest.mark.parametrize("seed", range(8))
def test_spectra_satisfy_symmetries_and_scaling_relations(seed):
    rng = np.random.default_rng(seed)
    cosmology = COSMOLOGY.replace(**ccl_reference.random_parameters(rng))
    tables = [lj.gaussian_nz(Z, rng.uniform(0.2, 1.2), rng.uniform(0.03, 0.3)) for _ in range(3)]
    bias, scale, m = rng.uniform(0.5, 3), 10 ** rng.uniform(-12, 12), rng.normal(0, 0.1)
    alignment = lj.NLA(rng.uniform(-3, 3), rng.uniform(-3, 3))
    tracers = [lj.NumberCounts(Z, nz) for nz in tables]
    tracers += [lj.NumberCounts(Z, scale * tables[0], bias), lj.CMBLensing()]
    tracers += [lj.WeakLensing(Z, tables[1], m, alignment=alignment) for m in (0.0, m)]
    matrix = np.asarray(lj.angular_cl_matrix(cosmology, tracers, ELL))
    sizes = np.sqrt(np.einsum("iil->il", matrix))
    correlation = matrix / (sizes * sizes[:, None])
    assert np.linalg.eigvalsh(correlation.T).min() > -1e-8
    assert_allclose(sizes[[3, 6]], sizes[[0, 5]] * [[bias], [1 + m]], rtol=1e-9)
    assert_allclose(correlation[[3, 6]], correlation[[0, 5]], atol=1e-9)
    forward, backward = (compute_spectrum(*tracers[:2][::order], cosmology) for order in (1, -1))
    assert_allclose(forward, backward, rtol=1e-12)
    assert_allclose(forward / (sizes[0] * sizes[1]), correlation[0, 1], atol=TOLERANCE / 5)


@pytest.mark.parametrize(
    ("z", "nz", "message"),
    [
        (Z, 0 * Z, "zero everywhere"),
        (Z, -NZ, "positive integral"),
        (Z, np.where(Z > 1, np.nan, NZ), r"n\(z\) must be finite"),
        (Z[::-1], NZ, "sorted"),
        (np.repeat(Z, 2), np.repeat(NZ, 2), "repeated"),
        (Z, NZ[1:], "length 500"),
        (1e4 * Z, NZ, "highest redshift"),
    ],
)
def test_invalid_distributions_are_rejected_at_construction(z, nz, message):
    with pytest.raises(lj.InputError, match=message):
        lj.WeakLensing(z, nz)


def test_invalid_arguments_are_rejected():
    counts = lj.NumberCounts(Z, NZ)
    with pytest.raises(lj.InputError, match="ell = -1"):
        lj.angular_cl(COSMOLOGY, counts, counts, [-1, 10])
    with pytest.raises(lj.InputError, match="limber_above"):
        lj.angular_cl(COSMOLOGY, counts, counts, ELL, limber_above=-1)
    with pytest.raises(lj.InputError, match="number of tracers"):
        lj.angular_cl_matrix(COSMOLOGY, [counts] * 1000, ELL)
    with pytest.raises(lj.InputError, match="top of n"):
        lj.NumberCounts(Z, NZ, dz=-3)
