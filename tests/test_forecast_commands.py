"""fit, fisher, plot and evidence, from the command line and in Python."""

import json
import shutil
import sys

import jax
import numpy as np
import pytest
import yaml
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from shared_data import REPOSITORY, merged

import limberjax as lj
from limberjax.cli import main

RATES = yaml.safe_load((REPOSITORY / "tests" / "stored_run" / "config.yaml").read_text())


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run in a copy of the stored run's directory, and return the exit status and the text."""
    shutil.copytree(REPOSITORY / "tests" / "stored_run", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("limberjax.cli.forecasting.use_compile_cache", lambda: None)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["limberjax", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, "".join(capsys.readouterr())

    return run


def test_fit_gives_each_spectrums_chi2(command, small_config, tmp_path):
    config = merged(small_config, {"data": {"fsigma8": {"values": "rates.txt"}}})
    (tmp_path / "small.yaml").write_text(yaml.safe_dump(config))
    status, text = command("fit small.yaml -o fit")
    assert status == 0 and "lens x source" in text
    fit = json.loads((tmp_path / "fit" / "fit.json").read_text())
    analysis = lj.Analysis.from_file("small.yaml")
    # The covariance is diagonal.
    squares = (fit["theory"] - analysis.data) ** 2 / np.diag(analysis.covariance)
    assert_allclose(
        [part["chi2"] for part in fit["spectra"]], np.add.reduceat(squares, [0, 3, 6, 9])
    )
    assert fit["chi2"] == pytest.approx(squares.sum())
    assert {"spectra.png", "corner.png"} <= {path.name for path in (tmp_path / "fit").iterdir()}


def test_fisher_bias_is_the_shift_of_the_best_fit(command, tmp_path):
    (tmp_path / "w.yaml").write_text(yaml.safe_dump(merged(RATES, {"parameters": {"w0": -0.99}})))
    status, text = command(
        "fisher config.yaml --fiducial Omega_m=0.3 --fiducial sigma8=0.8 --changed w.yaml -o w"
    )
    assert status == 0, text
    rows = json.loads((tmp_path / "w" / "fisher.json").read_text())["parameters"]
    table = np.loadtxt("rates.txt")
    table[:, 1] = lj.Analysis.from_file("w.yaml").theory({"Omega_m": 0.3, "sigma8": 0.8})
    np.savetxt("rates.txt", table)
    fit = lj.fit("config.yaml")
    for name in ("Omega_m", "sigma8", "S8"):
        assert fit.values[name] - rows[name]["value"] == pytest.approx(rows[name]["bias"], rel=0.03)
        assert fit.errors[name] == pytest.approx(rows[name]["sd"], rel=0.03)
    gradient = np.array([0.8 / 0.6, 1])
    assert gradient @ np.loadtxt("w/covariance.txt") @ gradient == pytest.approx(
        rows["S8"]["sd"] ** 2
    )

    (tmp_path / "rates.txt").unlink()
    assert command("plot run w --label $x_ --label _y --truth S8=0.8 -o both.pdf")[0] == 0
    assert (tmp_path / "both.pdf").read_bytes().startswith(b"%PDF")
    figure = lj.plot([fit.laplace.fixed("sigma8"), "run"], parameters=["sigma8", "Omega_m"])
    assert [text.get_text() for text in figure.legends[0].texts] == ["Fisher 1", "run"]


def test_evidence_of_a_run_directory_matches_quadrature(command):
    status, text = command("evidence run")
    assert status == 0, text
    log_z, _, error = text.split()[3:6]
    middles = (np.arange(50) + 0.5) / 50
    Omega_m, sigma8 = np.meshgrid(0.15 + 0.45 * middles, 0.5 + 0.6 * middles)
    grid = {"Omega_m": Omega_m.ravel(), "sigma8": sigma8.ravel()}
    log_likelihoods = jax.vmap(lj.Analysis.from_file("config.yaml").log_likelihood)(grid)
    assert float(error) < 0.05
    assert float(log_z) == pytest.approx(
        logsumexp(log_likelihoods, b=1 / 2500), abs=4 * float(error)
    )


@pytest.mark.parametrize(
    "line, cause",
    [
        ("fit config.yaml -o run --overwrite", "another kind of result"),
        ("fit config.yaml --starts 0", "starts = 0"),
        ("fit config.yaml --overwrite", "needs --output"),
        ("fisher config.yaml --fiducial sigma_8=0.8", "Did you mean 'sigma8'"),
        ("fisher config.yaml --fiducial sigma8=1.5", "of its prior"),
        ("fisher config.yaml --fiducial sigma8=nan", "of its prior"),
        ("fisher config.yaml --fiducial sigma8", "a name and a number"),
        ("fisher config.yaml --fix S8", "S8 is derived"),
        ("fisher config.yaml --fix *", "fixes every parameter"),
        ("fisher config.yaml --fix w0", "Unknown free parameter 'w0'"),
        ("fisher config.yaml --prior sigma8=0", "positive width"),
        ("fisher config.yaml --changed other.yaml", "same points"),
        ("fisher absent.yaml", "does not exist"),
        ("plot absent", "does not exist"),
        ("plot .", "no finished run"),
        ("plot run -o rates.txt", "already exists"),
        ("plot run -o corner.docx", "ends in .png"),
        ("plot run -p omega_m", "Did you mean 'Omega_m'"),
        ("plot run --truth s8=1", "Did you mean 'S8'"),
        ("plot run --label a --label b", "one for each"),
        ("evidence run --config other.yaml", "other priors"),
    ],
)
def test_bad_input_is_named_before_anything_compiles(command, monkeypatch, tmp_path, line, cause):
    other = {"data": {"fsigma8": "limberjack"}, "parameters": {"sigma8": {"uniform": [0.4, 1.1]}}}
    (tmp_path / "other.yaml").write_text(yaml.safe_dump(merged(RATES, other)))
    monkeypatch.setattr(
        lj.Analysis, "cosmology_of_vector", forbid_tracing(lj.Analysis.cosmology_of_vector)
    )
    status, text = command(line)
    assert status == 2 and cause in text
    assert (tmp_path / "run" / "chain_1.txt").exists()


def forbid_tracing(method):
    def call_checked(self, vector):
        assert isinstance(vector, np.ndarray)
        return method(self, vector)

    return call_checked


def test_load_run_rejects_a_damaged_or_newer_run(command, tmp_path):
    summary = tmp_path / "run" / "summary.json"
    (tmp_path / "run" / "chains.nc").write_bytes(b"cut short")
    with pytest.raises(lj.InputError, match="Cannot read the chains"):
        lj.load_run("run")
    summary.write_text(json.dumps(json.loads(summary.read_text()) | {"format_version": 99}))
    with pytest.raises(lj.InputError, match="format version 99"):
        lj.load_run("run")


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("fit input.yaml -o out", "covariance.txt"),
        ("fisher input.yaml -o out", "covariance.txt"),
        ("fisher config.yaml --changed input.yaml -o out", "covariance.txt"),
        ("run input.yaml --no-mpi -o out", "growth.txt"),
        ("train-emulator out/ranges.npz --ranges link", "ranges.npz"),
    ],
)
def test_output_never_replaces_an_input_file(line, name, command, tmp_path, monkeypatch):
    monkeypatch.setattr("limberjax.cli.sampling.use_compile_cache", lambda: None)
    (tmp_path / "out").mkdir()
    path = shutil.copy(tmp_path / "rates.txt", tmp_path / "out" / name)
    (tmp_path / "link").symlink_to(path)
    config = merged(RATES, {"data": {"fsigma8": {"values": "link"}}})
    (tmp_path / "input.yaml").write_text(yaml.safe_dump(config))
    status, text = command(f"{line} --overwrite")
    assert status == 2 and name in text and "Choose another" in " ".join(text.split())
    assert path.read_bytes() == (tmp_path / "rates.txt").read_bytes()
