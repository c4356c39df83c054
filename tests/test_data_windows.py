"""Window functions, bin averages and beams, against sums of a closed-form spectrum."""

import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
import sacc
from data_files import (
    apply_binning,
    build_analysis,
    build_shear_sacc,
    build_spectrum_extension,
    save_sacc,
    save_twopoint,
)
from numpy.testing import assert_allclose

import limberjax as lj

EDGES = np.array([20, 100, 500, 2000])
CENTRES = np.sqrt(EDGES[1:] * EDGES[:-1])


def compute_spectrum(ell):
    return 1 / (30 + ell) ** 1.2


def compute_bin_means(power):
    bins = [np.arange(*pair, dtype=float) for pair in pairwise(EDGES)]
    return np.array([np.average(compute_spectrum(ell), weights=ell**power) for ell in bins])


def assert_binning(analysis, expected):
    assert_allclose(apply_binning(analysis, compute_spectrum), expected, rtol=1e-5)


def save_bandpowers(path, sums):
    ell = np.arange(EDGES[-1])
    inside = (ell[:, None] >= EDGES[:-1]) & (ell[:, None] < EDGES[1:])
    window = sacc.BandpowerWindow(ell, inside * sums / np.diff(EDGES))
    tags = [{"ell": x, "window": window, "window_ind": i} for i, x in enumerate(CENTRES)]
    return {"sacc": save_sacc(build_shear_sacc(tags), path)}


@pytest.mark.parametrize(
    ("sums", "message"),
    [(np.diff(EDGES), "80 to 1500"), (np.full(3, 30), "30 to 30"), (np.full(3, 0.1), "0.1 to")],
)
def test_windows_that_do_not_sum_to_one_need_a_choice(sums, message, tmp_path):
    data = save_bandpowers(tmp_path / "data.fits", sums)
    with pytest.raises(lj.InputError, match=f"the sums are {message}.*data.windows"):
        build_analysis(data)
    assert_binning(build_analysis(data | {"windows": "normalised"}), compute_bin_means(0))
    assert_binning(build_analysis(data | {"windows": "as_stored"}), sums * compute_bin_means(0))


def test_mode_coupled_windows_apply_as_stored_and_cut_ones_are_not_checked(tmp_path):
    sums = np.array([0.1, 0.7, 1.3])
    data = save_bandpowers(tmp_path / "data.fits", sums) | {"cuts": [{"ell": [100, 2000]}]}
    assert_binning(build_analysis(data), (sums * compute_bin_means(0))[1:])


def test_harmonic_twopoint_file_is_sampled_unless_averaging_is_requested(tmp_path):
    table = build_spectrum_extension("cl", ["GEF"] * 2, ["nz_source"] * 2, CENTRES, EDGES)
    data = {"twopoint": save_twopoint(tmp_path / "data.fits", [table])}
    sampled = build_analysis(data)
    assert_binning(sampled, compute_spectrum(CENTRES))
    assert "bin_average: {cl: false}" in sampled.config.to_yaml()
    for choice in (True, {"CL": True}):
        assert_binning(build_analysis(data | {"bin_average": choice}), compute_bin_means(1))


def test_bin_average_can_be_turned_off_or_given_edges(tmp_path):
    def build_with(name, edges, **options):
        table = build_spectrum_extension(
            "xip", ["G+R"] * 2, ["nz_source"] * 2, [3, 30], edges, "arcmin"
        )
        data = {"twopoint": save_twopoint(tmp_path / f"{name}.fits", [table])}
        return apply_binning(build_analysis(data | options), compute_spectrum)

    edges = [1, 10, 100]
    averaged, sampled = build_with("a", edges), build_with("b", None)
    assert np.all(np.abs(averaged / sampled - 1) > 0.1)
    assert_allclose(build_with("c", edges, bin_average={"xi_plus": False}), sampled)
    assert_allclose(build_with("d", None, bin_average={"xi_plus": edges}), averaged)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"windows": "normalised"}, "no point has stored window weights"),
        ({"bin_average": True}, "stores no bin edges"),
        ({"bin_average": {"xi": False}}, "bin_average.xi applies to no data point"),
        ({"bin_average": {"cl": [10, 100]}}, "does not include cl of lens x lens at ell = 150"),
        ({"bin_average": {"cl": [100, 10]}}, "increasing"),
        ({"theta_unit": "deg"}, "no real-space points"),
    ],
)
def test_options_that_cannot_apply_are_rejected(options, message, small_config):
    with pytest.raises(lj.InputError, match=message):
        build_analysis(small_config["data"] | options)


def test_stored_beam_needs_a_choice_unless_it_is_all_ones(tmp_path):
    def save_with(beam):
        contents = sacc.Sacc()
        contents.add_tracer("Map", "kappa", 0, [0, 2000], beam, quantity="cmb_convergence")
        contents.add_ell_cl("cl_00", "kappa", "kappa", [1000.0], [1.0])
        contents.add_covariance(np.ones(1))
        return {"sacc": save_sacc(contents, tmp_path / "data.fits")}

    assert_binning(build_analysis(save_with([1.0, 1.0])), compute_spectrum(1000))
    data = save_with([1.0, 0.6])
    with pytest.raises(lj.InputError, match=r"0\.6 at ell = 2000. Set tracers\.kappa\.beam"):
        build_analysis(data)
    for choice, factor in [(True, 0.8**2), (False, 1)]:
        analysis = build_analysis(data, tracers={"kappa": {"beam": choice}})
        assert_binning(analysis, factor * compute_spectrum(1000))


@pytest.mark.parametrize("has_beam", [False, True])
def test_wide_top_hats_match_the_sum_over_every_ell_in_little_memory(has_beam, tmp_path):
    edges = [(low + 0.5, 1e6 - 900 * low) for low in range(1, 101)] + [(2, 5), (3000, 3001)]
    windows = [(sacc.TopHatWindow, sacc.LogTopHatWindow)[i % 2](*x) for i, x in enumerate(edges)]
    contents = build_shear_sacc([{"ell": window.min, "window": window} for window in windows])
    # The step in the beam is inside a segment of the shared multipoles.
    np.savetxt(tmp_path / "beam.txt", beam_table := [[0, 1], [5000, 0.8], [5001, 0.3], [1e6, 0.1]])
    tracers = {"source": {"beam": {"file": tmp_path / "beam.txt"}}} if has_beam else {}
    tracemalloc.start()
    analysis = build_analysis({"sacc": save_sacc(contents, tmp_path / "a.fits")}, tracers=tracers)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 100e6

    ell = np.arange(1.0, 1e6)
    observed = compute_spectrum(ell) * np.interp(ell, *np.transpose(beam_table)) ** (2 * has_beam)
    rows, expected = [0, 1, 50, 99, 100, 101], []
    for row in rows:
        inside = (ell >= edges[row][0]) & (ell < edges[row][1])
        expected.append(np.average(observed, weights=inside / ell ** (row % 2)))
    assert_allclose(apply_binning(analysis, compute_spectrum)[rows], expected, rtol=1e-5)


def test_top_hat_past_the_limit_states_the_limit_unless_it_is_cut(tmp_path):
    tags = [{"ell": x, "window": sacc.TopHatWindow(x, 1e4 * x)} for x in (10.0, 200.0)]
    data = {"sacc": save_sacc(build_shear_sacc(tags), tmp_path / "data.fits")}
    with pytest.raises(lj.InputError, match=r"200 to 2e\+06; the limit is ell = 1,000,000"):
        build_analysis(data)
    assert len(build_analysis(data | {"cuts": [{"ell": [0, 100]}]}).data) == 1
