"""Atomic writes, and what a run leaves in its output directory."""

import json
import os
import resource
import shutil
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path

import arviz
import getdist
import numpy as np
import pytest
import yaml
from numpy.testing import assert_allclose
from scipy import stats

import limberjax as lj
from limberjax.emulator_training.camb_runs import _record_design
from limberjax.inference.compiled_sampler import CompiledSampler
from limberjax.report.tables import format_convergence_report
from limberjax.run_storage.output_directory import (
    find_result_file,
    lock_output_directory,
    stage_output_files,
    write_atomically,
)
from limberjax.run_storage.unfinished_run import load_unfinished_run
from limberjax.workflows import run as run_module
from limberjax.workflows import run_outputs

STORED = Path(__file__).with_name("stored_3x2pt")
RATES = Path(__file__).with_name("stored_run") / "rates.txt"


class SimulatedKill(BaseException):
    pass


@contextmanager
def limit_file_size(byte_count):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def read_files(directory):
    paths = (path for path in directory.iterdir() if not path.name.startswith((".", "checkpoint")))
    return {path.name: path.read_bytes() for path in paths}


def build_analysis(parameters, **sections):
    config = {"data": {"fsigma8": {"values": str(RATES)}}, "model": {"linear": "eisenstein_hu"}}
    return lj.Analysis.from_dict(config | {"parameters": parameters} | sections)


@pytest.fixture(scope="module")
def compiled():
    """Only sigma8 is free, under a prior that excludes the 0.8 that the data prefer."""
    return CompiledSampler(build_analysis({"sigma8": {"uniform": [0.3, 0.5]}, "Omega_m": 0.3}))


@pytest.fixture
def run(compiled, monkeypatch):
    monkeypatch.setattr(run_module, "CompiledSampler", lambda analysis: compiled)
    monkeypatch.setattr(run_outputs, "write_plots", lambda *arguments: None)
    return lambda directory, **options: lj.run(compiled.target, directory, **{"ess": 100} | options)


def test_failed_write_names_the_file_and_keeps_its_old_contents(tmp_path):
    path = tmp_path / "data.txt"
    write_atomically(path, "old")
    with limit_file_size(100), pytest.raises(lj.InputError) as raised:
        write_atomically(path, lambda temporary: temporary.write_text("new" * 100))
    assert str(raised.value) == f"Cannot write {path}: File too large."
    assert [one.read_text() for one in tmp_path.iterdir()] == ["old"]


def test_failed_staged_write_names_the_final_path(tmp_path):
    with (
        pytest.raises(lj.InputError) as raised,
        lock_output_directory(tmp_path, False),
        stage_output_files(tmp_path) as staging,
        limit_file_size(100),
    ):
        write_atomically(staging / "fit.json", bytes(200))
    assert str(raised.value) == f"Cannot write {tmp_path / 'fit.json'}: File too large."
    assert not read_files(tmp_path)


def test_write_follows_a_symbolic_link_and_keeps_the_mode(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(0o640)
    link.symlink_to(target)
    write_atomically(link, "é")
    assert link.is_symlink() and target.read_bytes() == "é".encode()
    assert target.stat().st_mode & 0o777 == 0o640


def test_failed_writes_of_a_figure_and_of_emulator_runs_can_be_retried(tmp_path):
    (tmp_path / "figure.png").write_text("old")
    with limit_file_size(10):
        with pytest.raises(lj.InputError, match=r"figure\.png: File too large"):
            lj.plot(STORED / "run", tmp_path / "figure.png", parameters=["S8"])
        with pytest.raises(lj.InputError, match=r"design\.json: File too large"):
            _record_design(tmp_path / "runs", {"seed": 0})
    assert (tmp_path / "figure.png").read_text() == "old"
    _record_design(tmp_path / "runs", {"seed": 0})


def test_inaccessible_directory_is_an_input_error(run, tmp_path):
    """A name that is too long fails in the same calls as a lack of permission, for root too."""
    directory = tmp_path / ("x" * 300) / "run"
    for action in (run, lj.load_run, lj.plot):
        with pytest.raises(lj.InputError, match=r"too long|does not exist"):
            action(directory)


def test_kill_at_any_step_of_a_replacement_leaves_one_whole_result(tmp_path, monkeypatch):
    old = dict.fromkeys(["summary.json", "chains.nc", "chain_2.txt", "growth.png"], b"old")
    new = dict.fromkeys(["summary.json", "chains.nc", "chain_1.txt"], b"new")
    user_files, outcomes = {"notes.txt": b"user"}, []

    def kill_at_step(function, steps, fatal_step):
        def wrapper(*arguments, **options):
            if next(steps) >= fatal_step:
                raise SimulatedKill
            return function(*arguments, **options)

        return wrapper

    for fatal_step in range(11):
        directory, steps = tmp_path / str(fatal_step), count()
        directory.mkdir()
        for name, contents in (old | user_files).items():
            (directory / name).write_bytes(contents)
        with (
            lock_output_directory(directory, True),
            monkeypatch.context() as patch,
            pytest.raises(SimulatedKill),
            stage_output_files(directory) as staging,
        ):
            for name, contents in new.items():
                (staging / name).write_bytes(contents)
            for name in ("replace", "unlink", "rmdir"):
                patch.setattr(os, name, kill_at_step(getattr(os, name), steps, fatal_step))
        if "summary.json" in (files := read_files(directory)):
            assert files in (old | user_files, new | user_files)
        assert find_result_file(directory) == directory / "summary.json"
        assert read_files(directory) == (new if fatal_step else old) | user_files
        outcomes.append(files == new | user_files)
    assert outcomes[-1]


def test_stop_while_an_extended_run_is_plotted_keeps_the_old_result(run, tmp_path, monkeypatch):
    run(tmp_path)
    (tmp_path / "corner.png").write_text("old plot")
    before = read_files(tmp_path)

    def stop(*arguments):
        raise SimulatedKill

    monkeypatch.setattr(run_outputs, "write_plots", stop)
    with pytest.raises(SimulatedKill):
        run(tmp_path, ess=2000)
    assert read_files(tmp_path) == before


def test_error_in_a_plot_still_commits_the_draws(run, tmp_path, monkeypatch):
    monkeypatch.setattr(run_outputs, "write_plots", lambda *arguments: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run(tmp_path)
    assert lj.load_run(tmp_path).converged


def test_error_in_the_progress_callback_is_not_blamed_on_the_directory(run, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"log\.txt"):
        run(tmp_path, on_progress=lambda progress: (tmp_path / "absent" / "log.txt").touch())


def test_run_replaces_a_fit_in_its_directory(run, tmp_path):
    directory = shutil.copytree(STORED / "fit", tmp_path / "result")
    run(directory, overwrite=True)
    assert not {"fit.json", "covariance.txt", "fitted_config.yaml"} & read_files(directory).keys()
    # Release 0.1.0 left the fit beside the run.
    shutil.copy(STORED / "fit" / "fit.json", directory)
    assert lj.plot(directory, parameters=["sigma8"]).axes[0].get_xlim()[1] == pytest.approx(0.5)


def test_summary_gives_the_p_value_and_the_bound_that_cuts_the_posterior(run, compiled, tmp_path):
    result = run(tmp_path, ess=1000)
    summary = json.loads((tmp_path / "summary.json").read_text())
    _, values, errors = np.loadtxt(RATES).T
    theory = np.asarray(compiled.target.theory({"sigma8": 0.5}))
    chi2_at_bound = np.sum(((theory - values) / errors) ** 2)
    assert summary["lowest_chi2"] == pytest.approx(chi2_at_bound, abs=0.02)
    assert summary["degrees_of_freedom"] == 4
    assert summary["p_value"] == pytest.approx(stats.chi2.sf(chi2_at_bound, 4), rel=0.02, abs=0)
    bound = {"parameter": "sigma8", "side": "upper", "value": 0.5, "rising": True}
    assert summary["reached_bounds"] == [bound]
    report = format_convergence_report(result)
    assert "does not fit" in report and "rising posterior in sigma8 (upper, 0.5)" in report
    assert format_convergence_report(lj.load_run(tmp_path)) == report
    assert getdist.loadMCSamples(str(tmp_path / "chain")).getUpper("sigma8_today") == 0.5
    with pytest.raises(TypeError, match=r"log.likelihood"):
        arviz.loo(arviz.from_netcdf(tmp_path / "chains.nc"))


def test_p_value_undoes_the_widening_of_an_estimated_covariance(
    run, compiled, tmp_path, monkeypatch
):
    monkeypatch.setattr(compiled.target.likelihood, "variance_inflation", np.full(5, 2.0))
    report = format_convergence_report(run(tmp_path))
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["unbiased_chi2"] == pytest.approx(2 * summary["lowest_chi2"])
    expected = stats.chi2.sf(2 * summary["lowest_chi2"], 4)
    assert summary["p_value"] == pytest.approx(expected, abs=0, rel=1e-6)
    assert "unbiased" in report and format_convergence_report(lj.load_run(tmp_path)) == report


def test_convergence_failures_and_modes_are_stored_and_loaded(run, tmp_path, monkeypatch):
    fields = {
        "convergence_failures": ["Too many transitions diverged."],
        "modes": [{"mass": np.float64(0.5), "mass_error": 0.01, "mean": {"sigma8": 0.4}}] * 2,
    }
    sample = run_module.run_chains
    monkeypatch.setattr(run_module, "run_chains", lambda *given: replace(sample(*given), **fields))
    run(tmp_path)
    loaded = lj.load_run(tmp_path)
    assert {name: getattr(loaded, name) for name in fields} == fields
    assert not loaded.converged
    assert not json.loads((tmp_path / "summary.json").read_text())["converged"]


def test_run_with_constant_derived_parameters_writes_every_output(tmp_path):
    """sigma8 is fixed, so sigma8_today is constant. The prior is correlated."""
    prior = {
        "parameters": ["Omega_m", "w0"],
        "mean": [0.3, -1],
        "covariance": [[4e-4, 8e-4], [8e-4, 25e-4]],
    }
    analysis = build_analysis({"sigma8": 0.81}, multivariate_normal=[prior])
    result = lj.run(analysis, tmp_path, ess=100)
    assert {"corner.png", "growth.png", "spectra.png"} <= read_files(tmp_path).keys()
    loaded = lj.load_run(tmp_path)
    assert loaded.parameter_names == ["Omega_m", "w0"]
    assert loaded.statistics["sigma8_today"][:2] == (pytest.approx(0.81), 0)
    chains = getdist.loadMCSamples(str(tmp_path / "chain"), no_cache=True)
    assert_allclose(chains["S8"], 0.81 * np.sqrt(chains["Omega_m"] / 0.3), rtol=1e-6)
    draw_count = result.vectors.shape[1]
    assert_allclose(load_unfinished_run(tmp_path).vectors[:, -draw_count:], result.vectors)


def test_run_stopped_before_it_has_draws_cannot_be_plotted(run, tmp_path):
    def stop_in_warm_up(progress):
        if (tmp_path / "checkpoint.npz").exists():
            raise SimulatedKill

    with pytest.raises(SimulatedKill):
        run(tmp_path, on_progress=stop_in_warm_up)
    with pytest.raises(lj.InputError, match=r"stopped after \d+ draws per chain"):
        lj.plot(tmp_path)


def test_extending_a_run_keeps_the_fit_beside_it(run, tmp_path):
    run(tmp_path)
    shutil.copytree(STORED / "fit", tmp_path, dirs_exist_ok=True)
    run(tmp_path, ess=400)
    assert read_files(STORED / "fit").items() <= read_files(tmp_path).items()
    assert find_result_file(tmp_path) == tmp_path / "summary.json"


def test_run_keeps_the_files_of_a_replaced_fit_that_it_reads(run, compiled, tmp_path):
    directory = shutil.copytree(STORED / "fit", tmp_path / "fit")
    np.savetxt(directory / "covariance.txt", np.diag(np.loadtxt(RATES)[:, 2] ** 2))
    config = yaml.safe_load(compiled.target.config.to_yaml())
    config["data"]["fsigma8"]["covariance"] = "covariance.txt"
    (directory / "fitted_config.yaml").write_text(yaml.safe_dump(config))
    (tmp_path / "link").symlink_to(directory)
    expected = read_files(directory)
    del expected["fit.json"]
    analysis = lj.Analysis.from_file(tmp_path / "link" / "fitted_config.yaml")
    lj.run(analysis, directory, overwrite=True, ess=100)
    assert expected.items() <= read_files(directory).items()
    assert not (directory / "fit.json").exists()
