"""Files as pipelines write them; cuts, covariances and priors; checking and simulating."""

import jax
import numpy as np
import pytest
import sacc
import scipy.linalg
import yaml
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.interpolate import CubicSpline
from shared_data import merged
from typer.testing import CliRunner

import limberjax as lj
from limberjax import cli
from limberjax.data.sacc_file import read_sacc
from limberjax.forecasting.covariance import compute_gaussian_covariance
from limberjax.likelihoods.gaussian import FactorizedGaussian
from limberjax.projection.ell_interpolation import get_bao_redshift_ranges
from limberjax.two_point_statistics.binning import Band, build_binning
from limberjax.workflows.starter import write_starting_config

FITTED = lj.Cosmology(linear=lj.EisensteinHu(), sigma8=0.8)
EXTERNAL = {
    "firecrown/bug_398.sacc.gz": 540,
    "firecrown/des_y1_3x2pt_sacc_data.fits": 457,
    "firecrown/sacc_data.hdf5": 457,
    "firecrown/old_format_harmonic.sacc": 9,
    "firecrown/old_format_real.sacc": 12,
    "firecrown/srd_v1_sacc_data.fits": 334,
    "soliket/cs82_gs-planck_kappa_binned.sim.sacc.fits": "the sums are 43 to 43",
    "soliket/des_s-act_kappa.toy-sim.sacc.fits": "the sums are 100 to 100",
    "soliket/unwise_g-so_kappa.sim.sacc.fits": "the sums are 30 to 30",
    "twopoint/kids1000_xipm_with_m_bias.fits": 270,
    "twopoint/hsc_y3_real.fits": r"no n\(z\)",
    "sacc/dummy_v0.2.0.fits": "do not sum to about 1",
    "sacc/dummy_v0.3.0.fits": "do not sum to about 1",
    "sacc/dummy_v2.1.2.hdf5": "do not sum to about 1",
}


@pytest.fixture
def run_command(monkeypatch, tmp_path):
    for commands in (cli.preparing, cli.sampling):
        monkeypatch.setattr(commands, "use_compile_cache", lambda: None)
    monkeypatch.chdir(tmp_path)
    return lambda *words: (
        CliRunner().invoke(cli.app, list(map(str, words)), catch_exceptions=False).output
    )


@pytest.mark.parametrize(("name", "outcome"), EXTERNAL.items())
def test_external_files_load_or_are_rejected_with_the_cause(name, outcome, survey_data, tmp_path):
    write_starting_config(survey_data / "external" / name, tmp_path / "start.yaml")
    if isinstance(outcome, int):
        assert len(lj.Analysis.from_file(tmp_path / "start.yaml").data) == outcome
    else:
        with pytest.raises(lj.InputError, match=outcome):
            lj.Analysis.from_file(tmp_path / "start.yaml")


def test_firecrowns_reference_values(survey_data):
    folder = survey_data / "external" / "firecrown"
    lenses = {f"lens{index}_b": 1.0 for index in range(5)}
    config = {
        "data": {"sacc": "bug_398.sacc.gz"},
        "model": {"linear": "emulator", "limber_above": 0},
        "parameters": lenses,
    }
    analysis = lj.Analysis.from_dict(config, folder)
    theory = np.asarray(analysis.theory({}))
    pairs = np.array([" ".join(point.tracers) for point in analysis.measurements.points])
    rows = np.flatnonzero(pairs == "src0 src0")
    residual = (theory - analysis.data)[rows]
    chi2 = residual @ np.linalg.solve(analysis.covariance[np.ix_(rows, rows)], residual)
    assert chi2 == pytest.approx(2 * 15.014821, abs=0.2)
    expected = np.loadtxt(folder / "bug_398_reference_theory.txt")
    assert_allclose(theory[pairs == "src2 src2"], expected[:, 0], rtol=3e-3)


def test_solikets_reference_value(survey_data):
    data = {"sacc": survey_data / "external/soliket/cs82_gs-planck_kappa_binned.sim.sacc.fits"}
    data["windows"] = "as_stored"
    parameters = {"Omega_m": (0.0222 + 0.118) / 0.68**2, "Omega_b": 0.0222 / 0.68**2, "h": 0.68}
    parameters |= {"A_s": 2.1e-9, "n_s": 0.962, "N_eff": 3.046}
    analysis = lj.Analysis.from_dict(
        {"data": data, "model": {"linear": "emulator", "limber_above": 0}, "parameters": parameters}
        | {"tracers": {"ck_planck": {"beam": False}}}
    )
    normalisation = np.linalg.slogdet(2 * np.pi * analysis.covariance)[1] / 2
    assert analysis.log_likelihood({}) - normalisation == pytest.approx(637.644737, abs=0.1)


def test_windows_match_every_integer_ell(survey_data):
    path = survey_data / "external/firecrown/bug_398.sacc.gz"
    parameters = {"sigma8": 0.8} | {f"lens{index}_b": 1.5 for index in range(5)}
    config = {
        "data": {"sacc": path},
        "model": {"linear": "eisenstein_hu", "limber_above": 0},
        "parameters": parameters,
    }
    analysis, stored = lj.Analysis.from_dict(config), sacc.Sacc.load(str(path))
    tracers = [
        lj.NumberCounts(t.z, t.nz, 1.5) if name.startswith("lens") else lj.WeakLensing(t.z, t.nz)
        for name, t in stored.tracers.items()
    ]
    spectra, names = (
        np.asarray(lj.angular_cl_matrix(FITTED, tracers, np.arange(2001))),
        list(stored.tracers),
    )
    expected = [
        spectra[tuple(map(names.index, point.tracers))]
        @ point["window"].weight[:, point["window_ind"]]
        for point in stored.data
    ]
    difference = analysis.theory({}) - np.array(expected)
    distance = difference @ np.linalg.solve(analysis.covariance, difference)
    print(f"delta chi2 {distance:.1e}")
    assert distance < 0.01


def test_every_window_class_and_a_beam_on_request(small_sacc, tmp_path, run_command):
    ell = np.arange(400.0)
    beam, bump = np.exp(-((ell / 500) ** 2)), 3 * np.exp(-(((ell - 100) / 20) ** 2))
    in_band = (ell >= 50) & (ell < 200)
    windows = [
        (sacc.TopHatWindow(50, 200), in_band / 150),
        (sacc.LogTopHatWindow(50, 200), in_band / np.maximum(ell, 1) / np.sum(1 / ell[50:200])),
        (sacc.Window(ell, bump), bump),
    ]
    contents = sacc.Sacc()
    contents.add_tracer_object(table := small_sacc.tracers["source"])
    contents.add_tracer("Map", "kappa", 0, ell, beam, quantity="cmb_convergence")
    contents.add_data_point("cl_b0", ("source", "kappa"), 0.0, ell=100.0)
    for window, _ in windows:
        contents.add_data_point("cl_e0", ("source", "kappa"), 1.0, ell=100.0, window=window)
    contents.add_covariance(np.ones(4))
    contents.save_fits(str(tmp_path / "windows.fits"))
    # The cut falls inside the windows, which must stay whole.
    config = {
        "data": {"sacc": "windows.fits", "cuts": [{"ell": [90, 110]}], "windows": "as_stored"}
    }
    config |= {
        "model": {"linear": "eisenstein_hu", "limber_above": 0},
        "parameters": {"sigma8": 0.8},
    }
    spectrum = lj.angular_cl(FITTED, lj.WeakLensing(table.z, table.nz), lj.CMBLensing(), ell)
    for tracers, applied in [({"kappa": {"beam": False}}, 1), ({"kappa": {"beam": True}}, beam)]:
        theory = lj.Analysis.from_dict(config | {"tracers": tracers}, tmp_path).theory({})
        assert_allclose(
            theory, [weights @ (applied * spectrum) for _, weights in windows], rtol=2e-4
        )
    with pytest.raises(lj.InputError, match=r"Set data\.windows"):
        run_command("check", "windows.fits")
    starting = yaml.safe_load((tmp_path / "windows.yaml").read_text())
    choices = {"data": {"windows": "as_stored"}, "tracers": {"kappa": {"beam": False}}}
    (tmp_path / "windows.yaml").write_text(yaml.safe_dump(merged(starting, choices)))
    shown = run_command("check", "windows.yaml")
    assert "1 points of type cl_b0 left out" in shown
    assert "not applied" in shown
    assert "chi2 at the centre of the priors: 3.00" in shown
    with pytest.raises(lj.InputError, match="already exists"):
        run_command("check", "windows.fits")


def test_generic_tracers_take_their_kind_from_rows_in_any_order(small_sacc, tmp_path):
    for tracer in small_sacc.tracers.values():
        tracer.quantity = "generic"
    small_sacc.remove_selection("cl_00")
    small_sacc.reorder([5, 0, 3, 2, 4, 1])
    small_sacc.save_hdf5(str(tmp_path / "generic.hdf5"))
    read = read_sacc(tmp_path / "generic.hdf5")
    assert {name: table.kind for name, table in read.tracers.items()} == {
        "lens": "density",
        "source": "shear",
    }
    assert_array_equal(read.values, small_sacc.mean)
    small_sacc.remove_selection("cl_ee")
    small_sacc.save_hdf5(str(tmp_path / "ambiguous.hdf5"))
    config = {
        "data": {"sacc": "ambiguous.hdf5"},
        "model": {"linear": "bbks", "limber_above": 0},
        "parameters": {},
    }
    with pytest.raises(lj.InputError, match=r"Set tracers\.\w+\.kind"):
        lj.Analysis.from_dict(config, tmp_path)


@pytest.mark.parametrize(
    ("data", "rows"),
    [
        (
            {"cuts": [{"ell": [50, 1000]}, {"tracers": ["source", "l*"], "ell": [0, 400]}]},
            [1, 2, 4, 7, 8],
        ),
        # The lenses are at 1950 Mpc.
        (
            {"cuts": [{"tracers": ["lens", "*"], "statistic": "CL", "k_max": 0.08}]},
            [0, 1, 3, 4, 6, 7, 8],
        ),
        ({"cuts": [{"tracers": ["lens", "*"], "k_max": 0.075}]}, [0, 3, 6, 7, 8]),
        ({"drop": ["source"]}, [0, 1, 2]),
        ({"cuts": "order.yml"}, [4, 5]),
    ],
)
def test_cuts(data, rows, small_config, small_sacc, tmp_path):
    order = [{"tracers": ["lens", "source"], "ell_cuts": [100, 2000], "cls": "cl_0e"}]
    (tmp_path / "order.yml").write_text(yaml.safe_dump({"order": order}))
    analysis = lj.Analysis.from_dict(merged(small_config, {"data": data}), tmp_path)
    assert_array_equal(analysis.data, small_sacc.mean[rows])


def test_independent_data_sets_and_the_hartlap_correction(small_config, small_sacc, tmp_path):
    data = small_config["data"]
    small_sacc.mean = 1.1 * small_sacc.mean
    small_sacc.save_fits(str(tmp_path / "other.fits"))
    other = {"sacc": tmp_path / "other.fits", "covariance_correction": "hartlap"}
    small_config["data"] = [
        data,
        other | {"prefix": "b_", "simulations": 21, "fsigma8": "limberjack"},
    ]
    small_config["parameters"]["b_lens_b"] = 2.0
    analysis = lj.Analysis.from_dict(small_config)
    variances = np.diag(small_sacc.covariance.dense)
    assert_allclose(analysis.covariance[:18, :18], np.diag([*variances, *(2 * variances)]))
    theory = analysis.theory({"sigma8": 0.8, "lens_b": 1.0})
    assert_allclose(theory[9:18] / theory[:9], np.repeat([4, 2, 1], 3))
    assert len(theory) == 28
    small_config["data"][1]["simulations"] = 11
    with pytest.raises(lj.InputError, match="11 simulations cannot describe 9 points"):
        lj.Analysis.from_dict(small_config)


def test_distribution_from_an_npz_file(small_config, tmp_path):
    z = np.linspace(0, 1, 50)
    np.savez(
        tmp_path / "nz.npz", z=z, a=lj.gaussian_nz(z, 0.3, 0.05), b=lj.gaussian_nz(z, 0.7, 0.05)
    )
    np.savez(tmp_path / "pickled.npz", z=z, a=np.array([{}]))

    def kept(**table):
        changes = {
            "tracers": {"lens": {"nz": {"table": table}}},
            "data": {"cuts": [{"k_max": 0.09}]},
        }
        return len(lj.Analysis.from_dict(merged(small_config, changes), tmp_path).data)

    assert (kept(file="nz.npz", column="a"), kept(file="nz.npz", column="b")) == (4, 6)
    with pytest.raises(lj.InputError, match="has the arrays z, a, b"):
        kept(file="nz.npz")
    with pytest.raises(lj.InputError, match="allow_pickle=False"):
        kept(file="pickled.npz")


def test_multivariate_normal_prior(small_config, rng):
    mean, covariance = [0.01, 1.0], np.array([[1e-4, -3e-4], [-3e-4, 25e-4]])
    group = {
        "parameters": ["source_dz", "source_stretch"],
        "mean": mean,
        "covariance": covariance.tolist(),
    }
    prior = lj.Analysis.from_dict(small_config | {"multivariate_normal": [group]}).prior
    draws = prior.from_unit_normal(rng.standard_normal((100_000, 4)))
    assert_allclose(np.cov(draws[:, 2:].T), covariance, rtol=0.03)
    expected = stats.multivariate_normal(mean, covariance).logpdf(draws[:9, 2:]) - np.log(0.6 * 2)
    assert_allclose(prior.log_density(draws[:9]), expected)


def test_gaussian_covariance_matches_simulated_modes(rng):
    total, modes = np.array([[2.0, 0.9], [0.9, 1.0]]), 30
    fields = rng.multivariate_normal([0, 0], total, (100_000, modes))
    first, second = np.triu_indices(2)
    estimates = np.mean(fields[..., first] * fields[..., second], axis=1)
    found = compute_gaussian_covariance(
        total[..., None], np.array([modes]), first, second, np.zeros(3, int)
    )
    assert_allclose(found, np.cov(estimates.T), rtol=0.03)


@pytest.mark.parametrize("sizes", [(14,), (4, 3, 1, 4, 2), (12, 1, 1)])
def test_independent_groups_of_points_give_the_dense_likelihood(sizes, rng):
    roots = [np.tril(rng.normal(size=(n, n))) + 3 * np.eye(n) for n in sizes]
    root = scipy.linalg.block_diag(*roots)[rng.permutation(14)] * np.geomspace(1e-3, 1, 14)[:, None]
    covariance, data, theory = root @ root.T, *rng.normal(size=(2, 14))
    likelihood = FactorizedGaussian(data, covariance)
    weighted = np.linalg.solve(covariance, theory - data)
    chi2, slopes = jax.value_and_grad(likelihood.chi2)(theory)
    assert_allclose([chi2, *slopes], [weighted @ (theory - data), *(2 * weighted)], rtol=1e-9)
    assert_allclose(np.sum(likelihood.whiten_residuals(theory - data) ** 2), chi2, rtol=1e-9)
    assert_allclose(
        likelihood.unwhiten_residuals(np.eye(14)).T, np.linalg.cholesky(covariance), atol=1e-12
    )
    assert_allclose(-2 * likelihood.log_normalisation, np.linalg.slogdet(2 * np.pi * covariance)[1])


def test_simulated_survey_has_its_noise_and_fits_itself(tmp_path, run_command):
    run_command("simulate", "lsst_y1", "--output", "y1.fits", "--truth", "sigma8=0.75")
    analysis = lj.Analysis.from_file(tmp_path / "y1.yaml")
    truth = {"Omega_m": 0.3156, "Omega_b": 0.0492, "h": 0.6727, "n_s": 0.9645, "sigma8": 0.75}
    assert analysis.log_likelihood(analysis.centre | truth | {"w0": -1, "wa": 0, "A_IA": 1}) > -1e-3
    last = analysis.measurements.points[-1]
    assert last.tracers == ("source4", "source4")
    noise, modes = 0.26**2 / (2 * (180 * 60 / np.pi) ** 2), 0.298 * (3000**2 - 2335**2)
    assert_allclose(
        analysis.covariance[-1, -1], 2 * (analysis.data[-1] + noise) ** 2 / modes, rtol=0.1
    )
    with pytest.raises(lj.InputError, match="already exists"):
        run_command("simulate", "lsst_y10", "--output", "y1.fits")


def test_simulating_a_config_keeps_its_windows_and_adds_noise(survey_data, tmp_path):
    data = survey_data / "external/soliket/des_s-act_kappa.toy-sim.sacc.fits"
    config = {
        "data": {"sacc": str(data), "windows": "as_stored"},
        "model": {"linear": "bbks", "limber_above": 0},
        "parameters": {},
    }
    (tmp_path / "real.yaml").write_text(
        yaml.safe_dump(config | {"tracers": {"gs_*": {"kind": "shear"}, "ck_act": {"beam": True}}})
    )
    lj.simulate(tmp_path / "real.yaml", tmp_path / "mock.fits", noise=True, seed=3)
    chi2 = -2 * lj.Analysis.from_file(tmp_path / "mock.yaml").log_likelihood({})
    assert 0.001 < stats.chi2(80).cdf(chi2) < 0.999


@pytest.mark.parametrize(("mean", "width"), [(0.05, 0.01), (1.1, 0.06), (2.5, 0.1)])
def test_sparse_multipoles_resolve_the_bao_of_any_shell(mean, width):
    z, ell = mean + width * np.linspace(-5, 5, 100), np.arange(10.0, 2000)
    shell = lj.NumberCounts(z, lj.gaussian_nz(z, mean, width))
    exact = np.asarray(lj.angular_cl(FITTED, shell, shell, ell))
    bands = [Band(np.array([multipole]), np.ones(1)) for multipole in ell]
    binning = build_binning(bands, [0] * len(ell), get_bao_redshift_ranges([shell]), accuracy=1)
    assert len(binning.ell) < len(ell) / 20
    at_nodes = CubicSpline(ell, exact)(binning.ell)
    assert_allclose(binning.weights @ at_nodes, exact, rtol=5e-4)


def test_maps_of_other_quantities_are_left_out(small_sacc, small_config):
    small_sacc.tracers["lens"].quantity = "generic"
    small_sacc.add_tracer("Map", "T", 0, [0, 1], [1, 1], quantity="cmb_temperature")
    small_sacc.covariance = None
    for pair in [("T", "T"), ("lens", "T")]:
        small_sacc.add_data_point("cl_00", pair, 1.0, ell=50.0)
    small_sacc.add_covariance(np.ones(11))
    small_sacc.save_fits(small_config["data"]["sacc"], overwrite=True)
    assert lj.Analysis.from_dict(small_config).notes[:1] == [
        "2 points left out with T (cmb_temperature): not modelled"
    ]


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ({"growth": {"gaussian_process": {}}}, "h"),
        ({}, "n_s"),
    ],
)
def test_priors_on_parameters_that_fsigma8_does_not_read_are_rejected(model, name):
    config = {"data": {"fsigma8": "limberjack"}, "model": {"linear": "bbks"} | model}
    with pytest.raises(lj.InputError, match=f"{name} is free, but"):
        lj.Analysis.from_dict(config | {"parameters": {name: {"uniform": [0.7, 0.8]}}})


def test_simulate_never_replaces_its_input(small_config, tmp_path):
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(small_config))
    with pytest.raises(lj.InputError, match="own data"):
        lj.simulate(tmp_path / "config.yaml", small_config["data"]["sacc"], overwrite=True)
