"""Fits, forecasts, runs and plots of analyses with no two-point data or no Gaussian part."""

import json

import numpy as np
import pytest
import yaml
from scipy import stats
from shared_data import merged

import limberjax as lj
from limberjax import cli
from limberjax.report.tables import format_convergence_report

MODULE = """
import numpy as np

import limberjax as lj


class LocalHubble(lj.Likelihood):
    offset: float = 0.0

    def log_likelihood(self, cosmo):
        return -0.5 * (cosmo.hubble(0.0) + self.offset - 73.0) ** 2


class Chronometer(lj.GaussianLikelihood):
    data = np.array([70.0, 72.0])
    covariance = 8 * np.eye(2)

    def theory(self, cosmo):
        return cosmo.hubble(np.zeros(2))
"""
LOCAL_HUBBLE = {"likelihood": "hubble_parts:LocalHubble"}
CHRONOMETER = {"likelihood": "hubble_parts:Chronometer"}
MEASURED_H0 = {"parameter_gaussian": {"parameters": ["H0"], "mean": [68], "covariance": [[4]]}}
FREE_H = {"h": {"uniform": [0.5, 0.9]}}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    path = tmp_path_factory.mktemp("parts")
    (path / "hubble_parts.py").write_text(MODULE)
    return path


@pytest.fixture
def build_analysis(directory):
    def build(data, parameters=FREE_H, **sections):
        return lj.Analysis.from_dict({"data": data, "parameters": parameters} | sections, directory)

    return build


@pytest.fixture
def run_command(directory, tmp_path, monkeypatch, capsys):
    """Run a command on a config, and return its text and its output directory."""
    monkeypatch.setattr("limberjax.cli.forecasting.use_compile_cache", lambda: None)

    def run(command, data):
        path = directory / f"{tmp_path.name}.yaml"
        path.write_text(yaml.safe_dump({"data": data, "parameters": FREE_H}))
        output = tmp_path / command
        assert not cli.app([command, str(path), "--output", str(output)], standalone_mode=False)
        return " ".join(capsys.readouterr().out.split()), output

    return run


def test_fit_joins_every_kind_of_part(run_command):
    text, output = run_command("fit", [MEASURED_H0, LOCAL_HUBBLE, CHRONOMETER])
    fit = json.loads((output / "fit.json").read_text())
    H0 = (68 / 4 + 73 + 71 / 4) / 1.5
    assert fit["parameters"]["H0"] == pytest.approx({"value": H0, "sd": 1.5**-0.5}, rel=1e-5)
    chi2 = [(H0 - 68) ** 2 / 4, ((H0 - 70) ** 2 + (H0 - 72) ** 2) / 8]
    assert [part["chi2"] for part in fit["spectra"]] == pytest.approx(chi2, abs=1e-3)
    assert fit["chi2"] == pytest.approx(sum(chi2), abs=1e-3)
    assert fit["degrees_of_freedom"] == pytest.approx(3 - 0.5 / 1.5, abs=0.01)
    assert "parameter_gaussian" in text and "Chronometer" in text
    assert not {"S8", "sigma8"} & fit["parameters"].keys()
    assert (output / "spectra.png").exists()


@pytest.mark.parametrize("command", ["fit", "fisher"])
def test_analysis_with_no_gaussian_part_has_errors_and_no_chi2(run_command, command):
    text, output = run_command(command, [LOCAL_HUBBLE])
    stored = json.loads((output / f"{command}.json").read_text())
    assert stored["parameters"]["h"]["sd"] == pytest.approx(0.01)
    assert stored["parameters"]["h"]["value"] == pytest.approx(0.73 if command == "fit" else 0.7)
    assert "chi2 =" not in text and not (output / "spectra.png").exists()
    assert [axes.get_xlabel() for axes in lj.plot(output).axes] == ["$h$"]


def test_fixed_model_reports_its_non_gaussian_terms(build_analysis):
    fit = lj.fit(build_analysis([MEASURED_H0, LOCAL_HUBBLE], {"h": 0.7}))
    assert (fit.chi2, fit.non_gaussian_log_likelihood) == pytest.approx((1, -4.5))


def test_bias_includes_the_change_of_a_non_gaussian_term(build_analysis):
    analysis = build_analysis([MEASURED_H0, LOCAL_HUBBLE])
    changed = build_analysis([MEASURED_H0, LOCAL_HUBBLE], FREE_H | {"offset": 2.0})
    # One of two measurements, with the weights 1 / 4 and 1, moves by 2 and the other by 0.
    assert lj.fisher(analysis, changed=changed).bias["H0"] == pytest.approx(2 / 1.25)
    assert lj.fisher(analysis, changed=[75.0]).bias["H0"] == pytest.approx(5 / 4 / 1.25)
    with pytest.raises(lj.InputError, match="has hubble_parts:LocalHubble and the changed one has"):
        lj.fisher(analysis, changed=build_analysis([MEASURED_H0]))
    with pytest.raises(lj.InputError, match="depend on h, so the bias needs"):
        lj.fisher(analysis, changed=build_analysis([MEASURED_H0, LOCAL_HUBBLE], {"h": 0.68}))


def test_changed_model_in_other_parameters_takes_the_fiducial_point(build_analysis):
    changed = build_analysis([MEASURED_H0], {"H0": {"uniform": [40, 80]}})
    forecast = lj.fisher(build_analysis([MEASURED_H0]), {"h": 0.72}, changed=changed)
    assert forecast.offset_chi2 == pytest.approx(0, abs=1e-12)
    assert "The changed model has H0 = 72." in forecast.notes


def test_constraint_holds_in_a_fit_and_a_forecast(build_analysis):
    parameters = {"H0": {"uniform": [50, 90]}, "offset": {"normal": [0, 1]}}
    analysis = build_analysis([LOCAL_HUBBLE], parameters, constraints=["H0 + offset < 71"])
    fit = lj.fit(analysis)
    assert fit.converged and fit.params == pytest.approx({"H0": 71, "offset": 0}, abs=1e-3)
    assert fit.active_boundaries == {"H0 + offset < 71": "constraint"}
    assert fit.errors["H0"] ** 2 == pytest.approx(1 + stats.truncnorm(2, np.inf).var(), rel=1e-3)
    forecast = lj.fisher(analysis, {"H0": 70, "offset": 0})
    assert forecast.errors["H0"] ** 2 == pytest.approx(1 + stats.truncnorm(-1, np.inf).var())
    with pytest.raises(lj.InputError, match=r"H0 \+ offset < 71"):
        lj.fisher(analysis, {"H0": 72, "offset": 0})


def test_forecast_needs_only_its_fiducial_point_in_a_models_range(small_config):
    config = merged(small_config, {"model": {"linear": "emulator"}})
    config["parameters"]["h"] = {"uniform": [0.1, 0.9]}
    analysis = lj.Analysis.from_dict(config)
    with pytest.raises(lj.InputError, match=r"is outside the range .* of Emulator"):
        lj.fisher(analysis, {"h": 0.3})
    forecast = lj.fisher(analysis, {"h": 0.7})
    assert forecast.bounds["h"] == (0.1, 0.9) and not forecast.constraints
    assert 0 < forecast.errors["h"] < 0.8 / 12**0.5


def test_overrides_apply_to_a_path_and_not_to_an_analysis(build_analysis, tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text(yaml.safe_dump({"data": [MEASURED_H0], "parameters": FREE_H}))
    overrides = {"parameters.h": {"normal": [0.72, 0.02]}}
    assert lj.fit(path, overrides=overrides).params["h"] == pytest.approx(0.7)
    assert lj.fisher(path, overrides=overrides).errors["H0"] == pytest.approx(2**0.5)
    with pytest.raises(lj.InputError, match="not to an Analysis"):
        lj.fit(build_analysis([MEASURED_H0]), overrides=overrides)


@pytest.mark.parametrize("gaussian_parts", [[], [MEASURED_H0, CHRONOMETER]])
def test_run_takes_its_chi2_from_the_gaussian_parts(build_analysis, tmp_path, gaussian_parts):
    derived = {"excess": "(H0 - 72)**0.5", "hubble_time": "978 / H0"}
    analysis = build_analysis([*gaussian_parts, LOCAL_HUBBLE], derived=derived)
    lj.run(analysis, tmp_path, ess=100, chains=2)
    result, summary = lj.load_run(tmp_path), json.loads((tmp_path / "summary.json").read_text())
    report, H0 = format_convergence_report(result), result.samples["H0"]
    assert result.converged and "excess is not finite at" in report
    assert result.to_getdist().mean("hubble_time") == pytest.approx(np.mean(978 / H0))
    assert (tmp_path / "corner.png").exists()
    assert (tmp_path / "spectra.png").exists() == bool(gaussian_parts)
    if gaussian_parts:
        chi2 = (H0 - 68) ** 2 / 4 + ((H0 - 70) ** 2 + (H0 - 72) ** 2) / 8
        assert summary["lowest_chi2"] == pytest.approx(chi2.min())
        assert result.goodness_of_fit.chi2 == summary["lowest_chi2"]
    else:
        assert summary["lowest_chi2"] is summary["p_value"] is None and "chi2" not in report
