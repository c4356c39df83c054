"""Kernels with discontinuities: their values, and their gradients along photo-z parameters."""

from functools import partial
from itertools import pairwise

import brute_force
import ccl_reference
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import sacc
from bessel_reference import Direct
from numpy.testing import assert_allclose, assert_array_less
from scipy import special
from scipy.interpolate import CubicSpline

import limberjax as lj

COSMOLOGY = lj.Cosmology(linear=lj.EisensteinHu())
ELL = np.array([20.0, 150.0, 1000.0])


@pytest.fixture(scope="module")
def ccl_cosmology():
    ccl_reference.raise_accuracy()
    return ccl_reference.cosmology()


@pytest.fixture(scope="module")
def limber_reference(ccl_cosmology):
    return brute_force.Limber(ccl_cosmology)


def build_top_hat(low, high):
    return lj.RedshiftDistribution.from_histogram([low, high], [1])


def compute_thin_shell_spectra(ccl_cosmology, edges, ell):
    """Integrate j_ell across touching top hats, with P(k) and H at each centre: [shell, shell]."""
    distance = ccl_cosmology.comoving_radial_distance(1 / (1 + edges))
    x = np.arange(0, 60_000, 0.25)
    antiderivative = CubicSpline(x, special.spherical_jn(ell, x)).antiderivative()
    k = np.arange(0.5, x[-1], 0.5) / distance[-1]
    integrals = np.diff(antiderivative(distance[:, None] * k), axis=0) / k
    centres = (edges[1:] + edges[:-1]) / 2
    power = np.array([ccl_cosmology.nonlin_matter_power(k, 1 / (1 + z)) for z in centres])
    transfer = integrals / np.diff(distance)[:, None] * np.sqrt(power) * k
    return 2 / np.pi * (k[1] - k[0]) * transfer @ transfer.T


@pytest.mark.parametrize(
    "z_min",
    [0.5, pytest.param(1.5, marks=pytest.mark.slow), pytest.param(3, marks=pytest.mark.slow)],
)
def test_touching_thin_shells_match_direct_integration(ccl_cosmology, z_min):
    edges, ell = z_min + 0.002 * np.arange(4), [2, 100, 400]
    tracers = [lj.NumberCounts(build_top_hat(*pair)) for pair in pairwise(edges)]
    spectra = lj.angular_cl_matrix(COSMOLOGY, tracers, ell, limber_above=400)
    expected = np.stack([compute_thin_shell_spectra(ccl_cosmology, edges, one) for one in ell], -1)
    assert_array_less(np.abs(spectra - expected) / expected[0, 0], 2e-3)


def test_a_shell_too_thin_for_the_non_limber_projection_is_rejected():
    tracer = lj.NumberCounts(build_top_hat(1.0, 1.00001))
    with pytest.raises(lj.InputError, match=r"is 1e-05 wide, .* needs a width of at least"):
        lj.angular_cl(COSMOLOGY, tracer, tracer, ELL, limber_above=400)


SCAN_Z = np.linspace(0, 0.5, 201)
SCANNED_DISTRIBUTIONS = {
    "non-zero at z = 0": lj.RedshiftDistribution.from_table(
        SCAN_Z, lj.gaussian_nz(SCAN_Z, 0.15, 0.07)
    ),
    "top hat": build_top_hat(0.1, 0.2),
}


def scan_derivative(function, values):
    """Evaluate a function of one number, and its derivative, at each of `values`."""
    compiled = jax.jit(lambda value: jax.jvp(function, (value,), (1.0,)))
    return np.swapaxes([compiled(value) for value in values], 0, 1)


@pytest.mark.parametrize(
    ("name", "limber_above"),
    [
        ("non-zero at z = 0", 200),
        ("top hat", 0),
        pytest.param("non-zero at z = 0", 0, marks=pytest.mark.slow),
        pytest.param("top hat", 200, marks=pytest.mark.slow),
    ],
)
def test_gradients_are_smooth_along_shift_and_stretch(name, limber_above):
    @jax.jit
    def differentiate(point, direction):
        def compute_ln_spectrum(point):
            tracer = lj.NumberCounts(
                SCANNED_DISTRIBUTIONS[name], rsd=True, dz=point[0], stretch=point[1]
            )
            return jnp.log(lj.angular_cl(COSMOLOGY, tracer, tracer, ELL, limber_above=limber_above))

        return jax.jvp(compute_ln_spectrum, (point,), (direction,))

    # The cells are finest where the edges lie at dz = 0, so larger shifts have a wider tolerance.
    scans = [
        ([1.0, 0.0], np.geomspace(1e-5, 3e-3, 30), 0.03),
        ([1.0, 0.0], np.linspace(0.01, 0.02, 30), 0.2),
        ([0.0, 1.0], -np.geomspace(1e-4, 0.05, 40), 0.01),
    ]
    for direction, offsets, tolerance in scans:
        points = np.array([0.0, 1.0]) + np.outer(offsets, direction)
        results = [differentiate(point, np.array(direction)) for point in points]
        values, derivatives = np.swapaxes(results, 0, 1)
        # The secants span many cells, so they average over any oscillation of the derivative.
        expected = np.diff(values, axis=0) / np.diff(offsets)[:, None]
        derivatives = (derivatives[1:] + derivatives[:-1]) / 2
        assert_allclose(derivatives, expected, rtol=0.03, atol=tolerance)


def test_limber_rsd_of_a_top_hat_matches_brute_force(ccl_cosmology, limber_reference):
    reference, z = limber_reference, np.linspace(0, 0.6, 301)
    shapes = [
        lambda z: 1.0 * (np.abs(z - 0.15) < 0.05),
        partial(lj.gaussian_nz, mean=0.2, width=0.05),
    ]
    distributions = [build_top_hat(0.1, 0.2), lj.RedshiftDistribution.from_table(z, shapes[1](z))]
    tracers = [lj.NumberCounts(distribution, rsd=True) for distribution in distributions]
    growth = ccl_cosmology.growth_factor(reference.a)

    def compute_kernel(nz, ell):
        """Chisari et al. (2019), arXiv:1812.05995, Sect. 2.4."""
        density, near, far = reference.density(nz), ell + 0.5, ell + 1.5
        velocity = ccl_cosmology.growth_rate(reference.a) * density
        displaced = np.interp(reference.chi * far / near, reference.chi, velocity * growth) / growth
        return (
            density
            + (2 * near - 0.75) / near**2 * velocity
            - 2 * (near / far**3) ** 0.5 * displaced
        )

    spectra = lj.angular_cl_matrix(COSMOLOGY, tracers, ELL)
    for index, ell in enumerate(ELL):
        kernels = [compute_kernel(nz, ell) for nz in shapes]
        expected = [[reference.spectrum(a, b, ELL)[index] for b in kernels] for a in kernels]
        assert_allclose(spectra[..., index], expected, rtol=5e-4)


@pytest.mark.parametrize("shape", ["histogram", "touching top hats"])
def test_cross_spectra_are_continuous_in_separate_shifts(limber_reference, rng, shape):
    if shape == "histogram":
        histograms = [(np.linspace(0.4, 0.6, 101), rng.uniform(0.2, 1, 100))] * 2
    else:
        histograms = [([0.5, 0.6], [1]), ([0.4, 0.5], [1])]
    first, second = (lj.RedshiftDistribution.from_histogram(*one) for one in histograms)
    common_dz = 0.02

    def compute_spectrum(offset):
        moved = lj.NumberCounts(second, dz=common_dz + offset)
        return lj.angular_cl(COSMOLOGY, lj.NumberCounts(first, dz=common_dz), moved, ELL)

    def compute_kernel(histogram, dz):
        edges, counts = histogram
        return limber_reference.density(lambda z: np.pad(counts, 1)[np.digitize(z - dz, edges)])

    def compute_expected(offset):
        kernels = map(compute_kernel, histograms, (common_dz, common_dz + offset))
        return limber_reference.spectrum(*kernels, ELL)

    offsets = np.array([0.0, 1e-9, -1e-9, 5e-4, -5e-4])
    values, derivatives = scan_derivative(compute_spectrum, offsets)
    kernel = compute_kernel(histograms[0], common_dz)
    auto = limber_reference.spectrum(kernel, kernel, ELL)
    assert_array_less(np.abs(values - list(map(compute_expected, offsets))) / auto, 5e-4)
    # The spectrum is linear on each side of 0, out to the width of a histogram bin.
    above, below = (
        (compute_expected(offset) - compute_expected(0.0)) / offset for offset in (1.5e-3, -1.5e-3)
    )
    expected = [(above + below) / 2, above, below, above, below]
    assert_array_less(np.abs(derivatives - expected) / np.abs(above - below), 0.03)


BIN_EDGES = np.array([0.0, 0.418, 0.56, 0.678, 0.789, 0.9, 2.5])
BIN_BIASES = np.array([1.1, 1.6, 1.2, 1.9, 1.4, 1.7])
FINE_Z = np.arange(2501) * 1e-3 + 5e-4
STEP_TABLES = {
    "corners": (np.ravel([BIN_EDGES[:-1] + 1e-5, BIN_EDGES[1:] - 1e-5], "F"), BIN_BIASES.repeat(2)),
    "samples": (FINE_Z, BIN_BIASES[np.digitize(FINE_Z, BIN_EDGES[1:-1])]),
}


def compute_step_bias(z):
    return BIN_BIASES[np.digitize(z, BIN_EDGES[1:-1])]


@pytest.mark.parametrize("table", STEP_TABLES)
def test_a_bias_table_with_steps_matches_brute_force(limber_reference, table):
    z, means = np.linspace(0, 1.5, 301), (0.49, 0.62, 0.73)
    tracers = [
        lj.NumberCounts(z, lj.gaussian_nz(z, one, 0.07), STEP_TABLES[table]) for one in means
    ]
    kernels = [
        limber_reference.density(partial(lj.gaussian_nz, mean=one, width=0.07))
        * compute_step_bias(limber_reference.z)
        for one in means
    ]
    expected = [
        [limber_reference.spectrum(one, other, ELL) for other in kernels] for one in kernels
    ]
    assert_allclose(lj.angular_cl_matrix(COSMOLOGY, tracers, ELL), expected, rtol=5e-4)


@pytest.mark.slow
def test_a_bias_table_with_steps_matches_direct_integration(ccl_cosmology):
    z, ell = np.linspace(0, 1.5, 301), [10, 50]
    nz = partial(lj.gaussian_nz, mean=0.62, width=0.07)
    tracer = lj.NumberCounts(z, nz(z), STEP_TABLES["corners"])
    direct = Direct(ccl_cosmology, 1.1, k_max=0.5, ln_k_step=0.003, samples=6000, x_fade=800)
    expected = direct.spectra([direct.density(nz, compute_step_bias(direct.z))], ell)[0, 0]
    spectrum = lj.angular_cl(COSMOLOGY, tracer, tracer, ell, limber_above=100)
    assert_allclose(spectrum, expected, rtol=1e-3)


def test_a_top_hat_given_by_its_corners_matches_brute_force(limber_reference):
    tracer = lj.NumberCounts([0.39999, 0.40001, 0.59999, 0.60001], [0, 1, 1, 0])
    kernel = limber_reference.density(lambda z: 1.0 * (np.abs(z - 0.5) < 0.1))
    expected = limber_reference.spectrum(kernel, kernel, ELL)
    assert_allclose(lj.angular_cl(COSMOLOGY, tracer, tracer, ELL), expected, rtol=5e-4)


@pytest.mark.slow
def test_an_analysis_of_ten_bins_with_a_step_bias_is_accurate(limber_reference, tmp_path):
    """Euclid's photometric clustering: 30 galaxies per arcmin2 on 36% of the sky, to ell = 3000."""
    edges = np.array([0.001, 0.418, 0.56, 0.678, 0.789, 0.9, 1.019, 1.155, 1.324, 1.576, 2.5])
    biases = np.sqrt(1 + (edges[1:] + edges[:-1]) / 2)

    def compute_bias(z):
        return biases[np.digitize(z, edges[1:-1])]

    def compute_bins(z):
        return lj.tomographic_bins(z, lj.smail_nz(z, 0.636) * (z < 2.5), edges, scatter=0.05)

    band_edges = np.geomspace(10, 3000, 11)
    ell, rows, columns = np.sqrt(band_edges[1:] * band_edges[:-1]), *np.triu_indices(10)
    kernels = [
        limber_reference.density(lambda z, nz=nz: nz) * compute_bias(limber_reference.z)
        for nz in compute_bins(limber_reference.z)
    ]
    expected = np.array([[limber_reference.spectrum(a, b, ell) for b in kernels] for a in kernels])
    observed = expected + np.eye(10)[..., None] * np.radians(1 / 60) ** 2 / 3
    blocks = observed[rows][:, rows] * observed[columns][:, columns]
    blocks += observed[rows][:, columns] * observed[columns][:, rows]
    blocks /= 0.36 * np.diff(band_edges**2)

    contents, z = sacc.Sacc(), np.linspace(0, 2.4999, 500)
    for index, nz in enumerate(compute_bins(z)):
        contents.add_tracer("NZ", f"lens_{index}", z, nz, quantity="galaxy_density")
    for row, column in zip(rows, columns, strict=True):
        contents.add_ell_cl("cl_00", f"lens_{row}", f"lens_{column}", ell, expected[row, column])
    contents.add_covariance(np.einsum("abl,lm->albm", blocks, np.eye(10)).reshape(550, 550))
    contents.save_fits(str(tmp_path / "euclid.fits"))
    np.savetxt(tmp_path / "bias.txt", np.column_stack([FINE_Z, compute_bias(FINE_Z)]))
    analysis = lj.Analysis.from_dict(
        {
            "data": {"sacc": str(tmp_path / "euclid.fits")},
            "model": {"linear": "eisenstein_hu", "limber_above": 0},
            "tracers": {"lens_*": {"bias": {"file": str(tmp_path / "bias.txt")}}},
            "parameters": {f"lens_{index}_b": {"uniform": [0.5, 1.5]} for index in range(10)},
        }
    )
    assert -2 * analysis.log_likelihood(analysis.centre) < 0.1
