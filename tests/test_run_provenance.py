"""Fingerprints, resolved configs and checkpoints with users' modules and computed parameters."""

from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from numpy.testing import assert_allclose

import limberjax as lj
from limberjax.run_storage.checkpoint import Checkpoint
from limberjax.run_storage.provenance import compute_input_fingerprint, diff_fingerprints
from limberjax.run_storage.unfinished_run import load_unfinished_run

MODULE = """
import limberjax as lj
from constants import MEAN

class LocalHubble(lj.Likelihood):
    def log_likelihood(self, cosmo):
        return -0.5 * (cosmo.hubble(0.0) - MEAN) ** 2
"""
CONFIG = {
    "data": [{"likelihood": "terms:LocalHubble"}],
    "parameters": {"H0": {"uniform": [60, 80]}},
}


def write_project(directory):
    directory.mkdir()
    (directory / "terms.py").write_text(MODULE)
    (directory / "constants.py").write_text("MEAN = 73.0\n")
    (directory / "config.yaml").write_text(yaml.safe_dump(CONFIG))
    return directory / "config.yaml"


def compute_fingerprint(path):
    return compute_input_fingerprint(lj.Analysis.from_file(path))


@pytest.mark.parametrize("module", ["terms", "constants"])
def test_fingerprint_follows_module_source_and_not_its_location(tmp_path, module):
    original = compute_fingerprint(write_project(tmp_path / "first"))
    moved = write_project(tmp_path / "second")
    assert compute_fingerprint(moved) == original
    with (tmp_path / "second" / f"{module}.py").open("a") as file:
        file.write("MEAN = 67.0\n")
    assert diff_fingerprints(original, compute_fingerprint(moved)) == [
        f"the file in data.0.likelihood.{module} has other contents"
    ]


def test_resolved_config_loads_its_module_from_another_directory(tmp_path):
    analysis = lj.Analysis.from_file(write_project(tmp_path / "project"))
    (tmp_path / "resolved_config.yaml").write_text(analysis.config.to_yaml())
    resolved = lj.Analysis.from_file(tmp_path / "resolved_config.yaml")
    assert not diff_fingerprints(*map(compute_input_fingerprint, (analysis, resolved)))
    assert resolved.log_likelihood({"H0": 70.0}) == pytest.approx(-4.5)


def test_killed_run_has_patterns_expressions_and_alternatives(
    small_config, monkeypatch, rng, tmp_path
):
    small_config["parameters"] = {
        "omch2": {"uniform": [0.1, 0.14]},
        "H0": {"normal": [70, 2]},
        "Omega_b": "0.0224 / h**2",
        "sigma8": {"uniform": [0.6, 1.0]},
        "l*_b": {"uniform": [1, 2]},
    }
    small_config["derived"] = {"product": "lens_b * S8"}
    u = rng.standard_normal((2, 30, 4))
    draws = SimpleNamespace(position=u, log_density=u[..., 0], diverging=u[..., 0] > 9)
    record = {
        "inputs": compute_input_fingerprint(lj.Analysis.from_dict(small_config)),
        "state": {"gradients": {"total": 1}, "seconds": {}, "seed": 0},
    }
    blocks = [SimpleNamespace(phase="sampling", draws=draws)]
    monkeypatch.setattr(Checkpoint, "read_progress", lambda self: (record, blocks))
    (tmp_path / "checkpoint.npz").touch()
    result = load_unfinished_run(tmp_path)
    samples = result.samples
    assert result.parameter_names == ["omch2", "H0", "sigma8", "lens_b"]
    assert_allclose(samples["H0"], 70 + 2 * u[..., 1])
    Omega_m = (samples["omch2"] + 0.0224) / (samples["H0"] / 100) ** 2
    S8 = samples["sigma8"] * np.sqrt(Omega_m / 0.3)
    expected = {"Omega_m": Omega_m, "S8": S8, "ombh2": 0.0224, "product": samples["lens_b"] * S8}
    for name, values in expected.items():
        assert_allclose(samples[name], values, rtol=1e-12)
