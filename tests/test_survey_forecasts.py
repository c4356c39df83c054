"""Survey files in check, fisher, fit and simulate."""

import errno
import json
import os
import sys

import numpy as np
import pytest
import yaml
from numpy.testing import assert_allclose
from scipy import integrate, stats
from shared_data import REPOSITORY, merged

import limberjax as lj
from limberjax.cli import main
from limberjax.data.files import read_yaml
from limberjax.forecasting.survey import LogBands, SurveyFile, build_bins
from limberjax.workflows.sources import PRESETS, load_source

SOURCES = {"kind": "shear", "nz": {"smail": {"z0": 0.5}}, "per_arcmin2": 12, "ellipticity": 0.26}
LENSES = {"kind": "density", "nz": {"smail": {"z0": 0.5}}, "per_arcmin2": 2}
SURVEY = {
    "survey": {
        "sky_fraction": 0.2,
        "bands": {"ell": [30, 1500], "count": 4},
        "samples": {"source": SOURCES},
    },
    "model": {"linear": "bbks", "nonlinear": "none", "limber_above": 0},
    "parameters": {"A_IA": {"uniform": [-5, 5]}, "alpha_IA": {"uniform": [-5, 5]}},
    "truth": {"A_IA": 1.0},
}


@pytest.fixture
def write_survey(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(changes=None):
        (tmp_path / "survey.yaml").write_text(yaml.safe_dump(merged(SURVEY, changes or {})))
        return "survey.yaml"

    return write


@pytest.fixture
def run_command(monkeypatch, capsys):
    for module in ("forecasting", "preparing"):
        monkeypatch.setattr(f"limberjax.cli.{module}.use_compile_cache", lambda: None)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["limberjax", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize(
    ("path", "lens_density", "source_density"),
    [
        (PRESETS["lsst_y1"], 18, 10),
        (PRESETS["lsst_y10"], 48, 27),
        (REPOSITORY / "examples/lsst_y10/survey.yaml", 48, 27),
    ],
)
def test_lsst_bins_hold_the_srd_densities(path, lens_density, source_density):
    bins = build_bins(read_yaml(path, "survey", SurveyFile).survey)
    per_steradian = (180 * 60 / np.pi) ** 2
    lenses = sum(1 / one.noise for name, one in bins.items() if "lens" in name)
    sources = sum(0.26**2 / one.noise for name, one in bins.items() if "source" in name)
    assert_allclose(np.array([lenses, sources]) / per_steradian, [lens_density, source_density])


def test_des_y1_example_has_the_surveys_lens_shifts():
    config = yaml.safe_load((REPOSITORY / "examples/real_space/des_y1_real.yaml").read_text())
    means = [config["parameters"][f"lens{index}_dz"]["normal"][0] for index in range(5)]
    assert means == [0.008, -0.005, 0.006, 0, 0]


def test_check_and_fisher_print_densities_noise_and_omitted_spectra(write_survey, run_command):
    samples = {"lens": LENSES | {"bins": [0.2, 0.5, 0.8]}}
    write_survey({"survey": {"samples": samples}, "parameters": {"lens0_b": 1, "lens1_b": 1}})

    def compute_parent(z):
        return z**2 * np.exp(-((z / 0.5) ** 1.5))

    def compute_first_bin(z):
        return compute_parent(z) * np.diff(stats.norm.cdf([0.2, 0.5], z, 0.05 * (1 + z)))[0]

    density = 2 * integrate.quad(compute_first_bin, 0, 1.5)[0]
    density /= integrate.quad(compute_parent, 0, 4)[0]
    for command in ("check", "fisher"):
        status, text = run_command(f"{command} survey.yaml")
        assert status == 0, text
        row = next(line.split() for line in text.splitlines() if "lens0" in line)
        noise = (np.pi / 180 / 60) ** 2 / density
        assert_allclose([float(row[3]), float(row[4])], [density, noise], rtol=1e-3)
        assert "lens1 x source0" in text and "lens0 x lens1" not in text
        assert "1 cross-spectra between lens bins are left out" in text


def test_simulated_config_is_forecast_at_its_truth(write_survey, run_command, tmp_path):
    lj.simulate(write_survey(), "mock.fits", truth={"alpha_IA": 0.5})
    assert run_command("fisher mock.yaml --ignore-bounds -o forecast")[0] == 0
    rows = json.loads((tmp_path / "forecast/fisher.json").read_text())["parameters"]
    assert (rows["A_IA"]["value"], rows["alpha_IA"]["value"]) == (1, 0.5)
    assert rows["alpha_IA"]["sd"] is not None

    config = yaml.safe_load((tmp_path / "mock.yaml").read_text())
    edited = lj.Analysis.from_dict(merged(config, {"parameters": {"alpha_IA": None}}))
    forecast = lj.fisher(edited)
    assert forecast.fiducial["A_IA"] == 1 and "truth has alpha_IA" in forecast.notes[-1]


@pytest.mark.parametrize(("ell", "count"), [((10, 5000), 100), ((2, 30), 28), ((20, 3000), 20)])
def test_log_bands_hold_at_least_one_multipole(ell, count):
    edges = LogBands(ell=ell, count=count).compute_edges()
    assert (edges[0], edges[-1], len(edges)) == (*ell, count + 1)
    assert np.diff(edges).min() >= 1
    widened = np.maximum(np.geomspace(*ell, count + 1), ell[0] + np.arange(count + 1))
    assert_allclose(edges, widened, atol=0.5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bands": {"count": 100_000_000}}, r"survey.bands.count: .* 20000"),
        ({"bands": {"ell": [20, 60], "count": 41}}, "count is 41, .* only 40 multipoles"),
        ({"bands": {"ell": [60, 20]}}, "ell must be strictly increasing"),
        ({"bands": {"ell": [60, 1e30]}}, "survey.bands.ell"),
        ({"bands": [10, 27, 27]}, "bands must be strictly increasing, but 27 is followed by 27"),
        ({"samples": {"source": {"bins": 100_000_000}}}, r"source.bins: .* 200"),
        ({"samples": {"source": {"bins": [0.5, 0.2]}}}, "bins must be strictly increasing"),
        ({"samples": {"source": {"bins": [0, 1, 20, 30]}}}, "from 20 to 30 .* no galaxies"),
        ({"samples": {"source": {"per_arcmin2_in_bins": 3}}}, "exactly one of per_arcmin2"),
        ({"samples": {"source": {"bins": 11}, "source1": SOURCES}}, "bin named 'source10'"),
    ],
)
def test_invalid_survey_names_the_key(write_survey, changes, message):
    with pytest.raises(lj.InputError, match=message):
        load_source(write_survey({"survey": changes}), {})


def test_simulate_rejects_a_name_that_fits_cannot_store(write_survey, tmp_path):
    path = write_survey({"survey": {"samples": {"source": None, "étoile": SOURCES}}})
    with pytest.raises(lj.InputError, match=r"'étoile0'.*ASCII"):
        lj.simulate(path, "mock.fits")
    assert [path.name for path in tmp_path.iterdir()] == ["survey.yaml"]


def test_simulate_rejects_other_names_for_its_inputs(write_survey, small_config, tmp_path):
    (tmp_path / "real.yaml").write_text(yaml.safe_dump(small_config))
    os.link("real.yaml", "mock.yaml")
    os.link("small.fits", "other.fits")
    with pytest.raises(lj.InputError, match="in use"):
        lj.simulate("real.yaml", "mock.fits", overwrite=True)
    with pytest.raises(lj.InputError, match="own data"):
        lj.simulate("real.yaml", "other.fits", overwrite=True)


@pytest.mark.parametrize(
    ("line", "writer", "outputs"),
    [
        ("simulate survey.yaml -o mock.fits", "sacc.Sacc.save_fits", "mock.*"),
        ("fisher survey.yaml -o forecast", "numpy.savetxt", "forecast/*"),
    ],
)
def test_full_disk_keeps_the_old_files(
    write_survey, run_command, monkeypatch, tmp_path, line, writer, outputs
):
    def fail_to_write(*args, **kwargs):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_survey()
    assert run_command(line)[0] == 0
    old_contents = {path: path.read_bytes() for path in tmp_path.glob(outputs)}
    write_survey({"truth": {"A_IA": 2.0}})
    monkeypatch.setattr(writer, fail_to_write)
    status, text = run_command(f"{line} --overwrite")
    assert status == 2 and "No space left" in text and "unfinished" not in text
    assert {path: path.read_bytes() for path in tmp_path.glob(outputs)} == old_contents


def test_p_value_uses_the_unbiased_inverse_of_an_estimated_covariance(small_sacc, small_config):
    changes = {"data": {"simulations": 20}, "parameters": {"sigma8": 0.8}}
    fit = lj.fit(lj.Analysis.from_dict(merged(small_config, changes)), starts=1)
    # Hartlap's factor for 9 points; the covariance is diagonal.
    chi2 = (20 - 9 - 2) / 19 * np.sum(((fit.theory / small_sacc.mean - 1) / 0.2) ** 2)
    assert fit.chi2 < 0.9 * chi2
    assert sum(part.chi2 for part in fit.spectra.values()) == pytest.approx(chi2)
    assert np.log(fit.probability) == pytest.approx(stats.chi2(fit.degrees_of_freedom).logsf(chi2))


def test_fit_finds_the_lower_of_two_intrinsic_alignment_minima(write_survey):
    sample = {"nz": {"smail": {"z0": 0.45}}, "bins": [0.2, 0.43], "scatter": 0.08}
    survey = {"sky_fraction": 0.12, "bands": {"ell": [300, 1420]}, "samples": {"source": sample}}
    changes = {"survey": survey, "parameters": {"alpha_IA": None}, "truth": {"A_IA": 4.4}}
    analysis = load_source(write_survey(changes), {}).analysis
    assert lj.fit(analysis, starts=1).params["A_IA"] < 0
    fit = lj.fit(analysis)
    assert fit.params["A_IA"] == pytest.approx(4.4, abs=1e-3)
    assert "several minima: one at A_IA = -" in fit.warnings[0]


def test_neutrino_forecast_at_zero_mass_matches_a_finite_step(write_survey):
    priors = {"Omega_m": {"uniform": [0.2, 0.4]}, "m_nu": {"uniform": [0, 0.6]}}
    changes = {
        "survey": {"bands": {"count": 10}, "samples": {"source": {"bins": 3}}},
        "model": {"linear": "emulator", "nonlinear": "halofit"},
        "parameters": {"A_IA": None, "alpha_IA": None, "A_s": {"normal": [2.1e-9, 3e-11]}} | priors,
        "truth": {"A_IA": None, "m_nu": 0},
    }
    analysis = load_source(write_survey(changes), {}).analysis
    forecast = lj.fisher(analysis)

    point = analysis.vector(analysis.config.truth)
    steps = analysis.vector({"A_s": 1e-13, "Omega_m": 1e-5, "m_nu": 0.06})
    vectors = point + np.vstack([0 * steps, np.diag(steps)])
    names = analysis.parameter_names
    theory = np.array([analysis.theory(dict(zip(names, row, strict=True))) for row in vectors])
    S8 = analysis.derived(vectors)["S8"]
    # All matrices are in units of the steps.
    design, gradient = theory[1:] - theory[0], S8[1:] - S8[0]
    matrix = design @ np.linalg.solve(analysis.covariance, design.T)
    matrix[names.index("A_s"), names.index("A_s")] += (1e-13 / 3e-11) ** 2
    draws = np.random.default_rng(0).standard_normal((400_000, 3))
    draws = draws @ np.linalg.cholesky(np.linalg.inv(matrix)).T
    masses = 0.06 * draws[:, names.index("m_nu")]
    unbounded, bounded = draws @ gradient, (draws @ gradient)[(masses > 0) & (masses < 0.6)]
    assert forecast.without_bounds().errors["S8"] == pytest.approx(unbounded.std(), rel=0.01)
    assert forecast.errors["S8"] == pytest.approx(bounded.std(), rel=0.01)


@pytest.mark.slow
def test_fit_and_fisher_measure_limbers_error_at_their_own_point(write_survey):
    sample = {"nz": {"smail": None, "gaussian": {"mean": 0.5, "width": 0.03}}, "per_arcmin2": 1}
    survey = {"sky_fraction": 0.5, "bands": {"ell": [4, 60]}, "samples": {"source": sample}}
    parameters = {"A_IA": {"uniform": [-20, 20]}, "alpha_IA": None}
    changes = {"survey": survey, "parameters": parameters, "truth": {"A_IA": 15}}
    exact = load_source(write_survey(changes | {"model": {"limber_above": 200}}), {}).analysis
    unstated = exact.config.with_limber_above(None)
    analysis = lj.Analysis(unstated, exact.measurements)
    assert analysis.config.model.limber_above == 0
    assert exact.likelihood.delta_chi2(analysis.theory({"A_IA": 15.0}) - exact.data) > 2

    fit = lj.fit(analysis)
    assert fit.chi2 < 0.2 and "limber_above" in fit.laplace.notes[0]
    forecast = lj.fisher(analysis, changed=exact.data)
    assert forecast.offset_chi2 < 0.2
