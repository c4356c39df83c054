"""The 3x2pt run, fit and forecast that release 0.1.0 wrote still open, plot and resume."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import limberjax as lj
from limberjax.run_storage.forecast_directory import read_fisher
from limberjax.run_storage.unfinished_run import load_unfinished_run
from limberjax.workflows import run_outputs

STORED = Path(__file__).with_name("stored_3x2pt")
FREE_NAMES = ["Omega_m", "sigma8", "lens0_b", "source1_dz"]


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(STORED, tmp_path / "moved")


def get_legend_labels(figure):
    return [text.get_text() for text in figure.legends[0].texts]


def test_run_opens_with_every_draw_and_bound():
    result = lj.load_run(STORED / "run")
    summary = json.loads((STORED / "run" / "summary.json").read_text())
    assert summary["format_version"] == 1
    assert result.converged and result.parameter_names == FREE_NAMES
    assert result.bounds["lens0_b"] == (0.8, 3.0)
    assert result.bounds["source1_dz"] == (-np.inf, np.inf)
    assert result.goodness_of_fit.chi2 == summary["lowest_chi2"]
    for name, row in summary["parameters"].items():
        assert result.statistics[name]._asdict() == pytest.approx(row)
    text_chain = np.loadtxt(STORED / "run" / "chain_2.txt")
    assert_allclose(-result.sample_stats["lp"][1], text_chain[:, 1], rtol=1e-7)
    assert_allclose(result.vectors[1], text_chain[:, 2:6], rtol=1e-7)


@pytest.mark.parametrize("kind", ["fit", "fisher"])
def test_normal_approximation_opens_with_its_stored_errors(kind):
    path = STORED / kind / f"{kind}.json"
    fisher, converged = read_fisher(path)
    assert converged and list(fisher.parameter_names) == FREE_NAMES
    for name, row in json.loads(path.read_text())["parameters"].items():
        assert fisher.fiducial[name] == row["value"]
        assert fisher.errors[name] == pytest.approx(row["sd"], rel=1e-3)
    stored_covariance = np.loadtxt(STORED / kind / "covariance.txt")
    assert_allclose(fisher.covariance(*FREE_NAMES), stored_covariance, rtol=1e-3)


def test_run_fit_and_forecast_plot_together(tmp_path):
    directories = [STORED / name for name in ("run", "fit", "fisher")]
    figure = lj.plot(directories, tmp_path / "all.png", parameters=["Omega_m", "S8"])
    assert get_legend_labels(figure) == ["run", "fit", "fisher"]
    assert sorted(len(axes.lines) for axes in figure.axes)[-2:] == [3, 3]
    assert (tmp_path / "all.png").read_bytes().startswith(b"\x89PNG")


def test_killed_run_is_plotted_from_its_checkpoint_without_its_data(stored):
    expected = lj.load_run(stored / "run")
    for path in [*stored.glob("run/chain*"), stored / "run/summary.json", stored / "data.sacc"]:
        path.unlink()
    unfinished = load_unfinished_run(stored / "run")
    for name in [*FREE_NAMES, "S8"]:
        assert_allclose(unfinished.samples[name], expected.samples[name], rtol=1e-9)
    figure = lj.plot(stored / "run", parameters=["S8"])
    assert get_legend_labels(figure) == ["run (NOT CONVERGED)"]


def test_run_resumes_from_its_config_and_keeps_its_draws(stored, monkeypatch):
    monkeypatch.setattr(run_outputs, "write_plots", lambda *arguments: None)
    before = lj.load_run(stored / "run")
    analysis = lj.Analysis.from_file(stored / "config.yaml")
    # A later release may measure another value, and the run must keep the stored one.
    assert lj.run(analysis.with_limber_above(40), stored / "run", ess=500).converged
    assert "limber_above: 15" in (stored / "run" / "resolved_config.yaml").read_text()
    after, draw_count = lj.load_run(stored / "run"), before.vectors.shape[1]
    assert after.vectors.shape[1] > draw_count
    assert_allclose(after.vectors[:, :draw_count], before.vectors, rtol=1e-12)
