import brute_force
import ccl_reference
import jax
import numpy as np
import pytest
import shared_data
from astropy.io import fits
from numpy.testing import assert_allclose
from scipy import special

import limberjax as lj
from limberjax.data.measurements import group_rows_by_spectrum
from limberjax.two_point_statistics.real_space import (
    compute_correlation_weights,
    select_correlation_ell,
)
from limberjax.two_point_statistics.registry import STATISTICS

ccl_reference.raise_accuracy()
COSMOLOGY = lj.Cosmology(linear=lj.EisensteinHu())
Z = np.linspace(0, 2, 201)
NZ = lj.gaussian_nz(Z, 0.5, 0.08)
LENS, SOURCE = lj.NumberCounts(Z, NZ), lj.WeakLensing(Z, NZ)
PAIRS = {"xi": (0, 0), "gamma_t": (0, 1), "xi_plus": (1, 1), "xi_minus": (1, 1)}


@pytest.mark.parametrize("statistic", PAIRS)
def test_half_an_arcminute_and_wide_bins_match_a_legendre_sum(statistic):
    reference = ccl_reference.cosmology()
    ccl_tracers = ccl_reference.six_kinds(reference, Z, NZ)
    spectrum = ccl_reference.spectrum_function(
        reference, *(ccl_tracers[i] for i in PAIRS[statistic])
    )
    tracers = [(LENS, SOURCE)[index] for index in PAIRS[statistic]]
    theta, inside = np.array([5.0, 30, 100]), np.linspace(200, 400, 41)[1::2]
    expected = brute_force.legendre_sum(statistic, np.append(theta, inside), spectrum)
    assert_allclose(lj.correlation(COSMOLOGY, *tracers, theta, statistic), expected[:3], rtol=5e-4)
    area = np.sin(np.radians(inside / 60))
    averaged = lj.correlation(COSMOLOGY, *tracers, [200, 400], statistic, edges=True)
    # w(theta) crosses zero in this bin, so its mean is no scale for the error.
    size = np.abs(expected[3:]).mean()
    assert_allclose(averaged, expected[3:] @ area / area.sum(), rtol=0, atol=2e-3 * size)

    # A power law has a closed form on the flat sky, which holds at the smallest angles.
    ell, angle = select_correlation_ell(0.5), np.radians(0.5 / 60)
    order = {"gamma_t": 2, "xi_minus": 4}.get(statistic, 0)
    closed_form = (
        2**0.5 * special.gamma(order / 2 + 0.75) / special.gamma(order / 2 + 0.25) * angle**-1.5
    )
    spins = STATISTICS[statistic].spins
    actual = compute_correlation_weights(spins, np.array([0.5]), ell) @ (ell + 0.5) ** -0.5
    assert_allclose(actual, closed_form / (2 * np.pi), rtol=2e-5)


def test_correlation_is_differentiable_and_requires_a_statistic_for_shear():
    def compute_xi(sigma8):
        return lj.correlation(COSMOLOGY.replace(sigma8=sigma8, nonlinear=None), LENS, LENS, 20.0)

    value, derivative = jax.value_and_grad(compute_xi)(0.8)
    assert_allclose(derivative, 2 * value / 0.8)
    with pytest.raises(lj.InputError, match="'xi_plus' or 'xi_minus'"):
        lj.correlation(COSMOLOGY, SOURCE, SOURCE, 10.0)
    with pytest.raises(lj.InputError, match="theta in arcmin"):
        lj.correlation(COSMOLOGY, LENS, LENS, 1e-3)


def test_des_y1_real_space_matches_ccls_spectra_summed_over_legendre_functions(survey_data):
    analysis = shared_data.des_real_space()
    params, measurements = shared_data.paper_point(analysis), analysis.measurements
    reference = ccl_reference.cosmology(**{name: params[name] for name in ccl_reference.DEFAULTS})
    tracers = {}
    for name, table in measurements.tracers.items():
        stored = type(
            "Stored", (), {"quantity": f"galaxy_{table.kind}", "z": table.z, "nz": table.nz}
        )
        tracers[name] = ccl_reference.tracer(reference, name, stored, params, samples=1600)
    expected, spectra = np.empty(457), {}
    for (statistic, *pair), rows in group_rows_by_spectrum(measurements.points).items():
        (first, first_m), (second, second_m) = map(tracers.get, pair)
        if tuple(pair) not in spectra:
            spectra[tuple(pair)] = ccl_reference.spectrum_function(reference, first, second)
        theta = [measurements.points[row].scale for row in rows]
        expected[rows] = (
            first_m * second_m * brute_force.legendre_sum(statistic, theta, spectra[tuple(pair)])
        )
    difference = analysis.theory(params) - expected
    distance = difference @ np.linalg.solve(analysis.covariance, difference)
    print(f"delta chi2 {distance:.1e}")
    assert distance < 0.05


def test_twopoint_file_with_edges_in_degrees(tmp_path):
    edges = np.array([0.1, 0.5, 2.0])

    def extension(name, quantities, kernels):
        columns = {
            "BIN1": [1, 1],
            "BIN2": [1, 1],
            "VALUE": [1.0, 2.0],
            "ANG": np.sqrt(edges[1:] * edges[:-1]),
        }
        columns |= {"ANGLEMIN": edges[:-1], "ANGLEMAX": edges[1:]}
        table = fits.BinTableHDU.from_columns(
            [
                fits.Column(key, "K" if "BIN" in key else "D", "deg", array=x)
                for key, x in columns.items()
            ],
            name=name,
        )
        keys = ["2PTDATA", "QUANT1", "QUANT2", "KERNEL_1", "KERNEL_2"]
        table.header.update(dict(zip(keys, [True, *quantities, *kernels], strict=True)))
        return table

    distributions = [
        fits.BinTableHDU.from_columns(
            [fits.Column("Z_MID", "D", array=Z), fits.Column("BIN1", "D", array=NZ)], name=name
        )
        for name in ("nz_lens", "nz_source")
    ]
    covariance = fits.ImageHDU(np.diag(np.arange(1.0, 7)), name="COVMAT")
    for block, name in enumerate(["bb", "xim", "gammat"]):
        covariance.header.update({f"NAME_{block}": name, f"STRT_{block}": 2 * block})
    tables = [
        extension("gammat", ["GPR", "G+R"], ["nz_lens", "nz_source"]),
        extension("xim", ["G-R", "G-R"], ["nz_source"] * 2),
        extension("bb", ["GBF", "GBF"], ["nz_source"] * 2),
    ]
    fits.HDUList([fits.PrimaryHDU(), covariance, *tables, *distributions]).writeto(
        tmp_path / "2pt.fits"
    )
    config = {
        "data": {"twopoint": "2pt.fits"},
        "model": {"linear": "eisenstein_hu", "limber_above": 0},
    }
    analysis = lj.Analysis.from_dict(config | {"parameters": {"lens_1_b": 1.0}}, tmp_path)
    assert_allclose(np.diag(analysis.covariance), [3, 4, 5, 6])
    assert "2 points of BB left out" in analysis.notes[0]
    expected = [
        lj.correlation(COSMOLOGY, first, SOURCE, 60 * edges, statistic, edges=True)
        for first, statistic in [(SOURCE, "xi_minus"), (LENS, "gamma_t")]
    ]
    assert_allclose(analysis.theory({}), np.ravel(expected), rtol=5e-4)
