"""The command, end to end."""

import json
import os
import subprocess
import sys

import arviz
import getdist
import numpy as np
import pytest
import sacc
import shared_data
import yaml

from limberjax.errors import InputError
from limberjax.run_storage.output_directory import lock_output_directory, stage_output_files


def run_command(*arguments, directory):
    environment = os.environ | {
        "JAX_COMPILATION_CACHE_DIR": str(directory / "cache"),
        "XLA_FLAGS": "",
    }
    command = [sys.executable, "-m", "limberjax", *map(str, arguments)]
    return subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)


def read_converged_summary(finished, run):
    assert finished.returncode == 0, finished.stderr
    summary = json.loads((run / "summary.json").read_text())
    assert summary["converged"]
    assert all(p["ess_bulk"] >= 1000 and p["r_hat"] < 1.01 for p in summary["parameters"].values())
    assert summary["divergences"] < 1e-3 * summary["chains"] * summary["draws_per_chain"]
    return summary


def test_des_y1_gives_the_reference_posterior(survey_data, tmp_path):
    finished = run_command(
        "run", shared_data.ANALYSES / "des_y1.yaml", "--output", "run", directory=tmp_path
    )
    run = tmp_path / "run"
    summary = read_converged_summary(finished, run)
    # From an independent JAX script with a NUTS chain.
    reference = {"Omega_m": (0.293, 0.028), "sigma8": (0.799, 0.045), "S8": (0.787, 0.016)}
    posterior = arviz.from_netcdf(run / "chains.nc").posterior
    chains = getdist.loadMCSamples(str(run / "chain"), no_cache=True)
    for name, (mean, sd) in reference.items():
        found = summary["parameters"][name]
        assert found["mean"] == pytest.approx(mean, abs=0.15 * sd)
        assert found["sd"] == pytest.approx(sd, rel=0.1)
        assert arviz.ess(posterior[name].values) == pytest.approx(found["ess_bulk"])
        assert chains.mean(name) == pytest.approx(found["mean"])
        assert name in finished.stdout
    worst = min(row["ess_bulk"] for row in summary["parameters"].values())
    assert worst / summary["gradient_evaluations"]["sampling"] > 0.04
    assert {"corner.png", "spectra.png", "resolved_config.yaml"} <= {p.name for p in run.iterdir()}


def test_gaussian_process_run_gives_the_papers_posterior(survey_data, tmp_path):
    config = shared_data.ANALYSES / "7x2pt_rsd_gp.yaml"
    finished = run_command("run", config, "--output", "run", directory=tmp_path)
    summary = read_converged_summary(finished, tmp_path / "run")
    assert "APPROXIMATE" in finished.stdout
    assert len(summary["parameters"]) == 127 + 6
    table6 = {"Omega_m": (0.286, 0.024), "sigma8_today": (0.815, 0.039), "S8": (0.793, 0.017)}
    for name, (mean, sd) in table6.items():
        assert summary["parameters"][name]["mean"] == pytest.approx(mean, abs=0.3 * sd)
        assert summary["parameters"][name]["sd"] == pytest.approx(sd, rel=0.2)
    today = np.genfromtxt(tmp_path / "run" / "growth.txt", names=True)[0]
    assert today["S8"] == pytest.approx(summary["parameters"]["S8"]["mean"], abs=2e-3)


def test_demo_recovers_its_truth(tmp_path):
    finished = run_command("demo", directory=tmp_path)
    demo = tmp_path / "limberjax-demo"
    summary = read_converged_summary(finished, demo / "run")
    for name, true in {"Omega_m": 0.3, "S8": 0.8, "A_IA": 0.5, "lens2_b": 1.7}.items():
        assert (
            abs(summary["parameters"][name]["mean"] - true) < 3 * summary["parameters"][name]["sd"]
        )
    assert "true" in finished.stdout
    data = sacc.Sacc.load_fits(str(demo / "synthetic.fits"))
    assert "SYNTHETIC" in data.metadata["origin"]
    assert summary["lowest_chi2"] == pytest.approx(len(data.mean), rel=0.2)


def test_unconverged_run_exits_3_and_a_second_process_reuses_the_compile_cache(
    small_sacc, small_config, tmp_path
):
    odd = r"a$_{1}/b $c"
    small_sacc.rename_tracer("lens", odd)
    small_sacc.save_fits(str(tmp_path / "odd.fits"))
    small_config["data"]["sacc"] = "odd.fits"
    small_config["parameters"][f"{odd}_b"] = small_config["parameters"].pop("lens_b")
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(small_config))
    arguments = ["run", "config.yaml", "--output", "run", "--max-gradients", 1, "--ess", 50_000]
    first = run_command(*arguments, directory=tmp_path)
    assert first.returncode == 3, first.stderr
    assert "NOT CONVERGED" in first.stdout
    assert f"{odd}_b" in json.loads((tmp_path / "run" / "summary.json").read_text())["parameters"]
    compiled = set((tmp_path / "cache").glob("jit_run_moves*-cache"))
    (tmp_path / "run" / "notes.txt").write_text("mine")
    assert run_command(*arguments, "--overwrite", "--chains", 1, directory=tmp_path).returncode == 3
    assert len(compiled) == 1
    assert set((tmp_path / "cache").glob("jit_run_moves*-cache")) == compiled
    assert (tmp_path / "run" / "notes.txt").exists()
    assert [path.name for path in (tmp_path / "run").glob("chain_*.txt")] == ["chain_1.txt"]


def test_help_does_not_import_jax():
    script = "import sys, limberjax.cli; assert 'jax' not in sys.modules; limberjax.cli.main()"
    assert b"demo" in subprocess.check_output([sys.executable, "-c", script, "--help"])


def test_plotting_does_not_import_jax():
    # ArviZ 1 puts a lazy placeholder for jax in sys.modules; only a real import loads jaxlib.
    script = "import sys, limberjax; limberjax.plot; assert 'jaxlib' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_failed_or_concurrent_run_keeps_the_old_results(tmp_path):
    (tmp_path / "summary.json").write_text("old")
    with (
        pytest.raises(KeyboardInterrupt),
        lock_output_directory(tmp_path, True),
        stage_output_files(tmp_path) as staging,
    ):
        (staging / "summary.json").write_text("new")
        with (
            pytest.raises(InputError, match="Another run"),
            lock_output_directory(tmp_path, overwrite=True),
        ):
            pass
        raise KeyboardInterrupt
    assert (tmp_path / "summary.json").read_text() == "old"
