"""A user's non-linear and bias models in every command and both adapters, from another directory.

The one data point is C_ell = b^2 (1 - depth) C_ell(linear, b = 1). With b fixed it is linear in
`depth`, so the posterior and the evidence have closed forms.
"""

import shutil
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
import sacc
import yaml

import limberjax as lj

pytestmark = pytest.mark.slow

MODULE = """
import jax.numpy as jnp
import limberjax as lj

class Suppressed(lj.NonlinearModel):
    depth: float

    def ln_power(self, linear, background, ln_k, z):
        return linear.ln_power(ln_k, z) + jnp.log1p(-self.depth)

class Squared(lj.Evolution):
    root: float

    def __call__(self, sight):
        return self.root**2
"""
DEPTH, DEPTH_ERROR, PRIOR_WIDTH = 0.3, 0.02, 0.6


@pytest.fixture(scope="module")
def config_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("config")
    (directory / "my_models.py").write_text(MODULE)

    def write_data(value, error):
        contents, z = sacc.Sacc(), np.linspace(0, 2, 41)
        nz = np.exp(-(((z - 0.8) / 0.2) ** 2))
        contents.add_tracer("NZ", "lens", z, nz, quantity="galaxy_density")
        contents.add_ell_cl("cl_00", "lens", "lens", [100.0], [value])
        contents.add_covariance(np.array([[error**2]]))
        contents.save_fits(str(directory / "data.fits"), overwrite=True)

    model = {"linear": "bbks", "nonlinear": "none", "limber_above": 0}
    config = {"data": {"sacc": "data.fits"}, "model": model, "parameters": {"lens_b": 1.2**2}}
    write_data(1.0, DEPTH_ERROR / (1 - DEPTH))
    linear = float(lj.Analysis.from_dict(config, directory).theory({})[0])
    write_data((1 - DEPTH) * linear, DEPTH_ERROR * linear)
    config |= {
        "model": model | {"nonlinear": "my_models:Suppressed"},
        "tracers": {"lens": {"bias": "my_models:Squared"}},
        "parameters": {"depth": {"uniform": [0, PRIOR_WIDTH]}, "lens_root": 1.2},
    }
    (directory / "config.yaml").write_text(yaml.safe_dump(config))
    return directory / "config.yaml"


def run_command(directory, *arguments, launcher=()):
    command = [*launcher, sys.executable, "-m", "limberjax", *map(str, arguments)]
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_fit_and_fisher_match_the_closed_form(config_path):
    analysis = lj.Analysis.from_file(config_path)
    assert lj.fit(analysis).laplace.fiducial["depth"] == pytest.approx(DEPTH, abs=1e-4)
    assert lj.fisher(analysis).errors["depth"] == pytest.approx(DEPTH_ERROR, rel=1e-3)


def test_run_under_mpi_then_evidence_and_plot(config_path, tmp_path):
    has_mpi = shutil.which("mpirun") and find_spec("mpi4py")
    launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"] if has_mpi else []
    assert "chi2 at the centre of the priors: 0.00" in run_command(tmp_path, "check", config_path)
    run_command(tmp_path, "run", config_path, "-o", "run", "--ess", 400, launcher=launcher)
    draws = lj.load_run(tmp_path / "run").samples["depth"]
    assert draws.mean() == pytest.approx(DEPTH, abs=DEPTH_ERROR / 4)
    assert draws.std() == pytest.approx(DEPTH_ERROR, rel=0.15)
    run_command(tmp_path, "plot", "run", "-o", "corner.png")
    expected = np.log(np.sqrt(2 * np.pi) * DEPTH_ERROR / PRIOR_WIDTH)
    assert lj.evidence(tmp_path / "run").log_z == pytest.approx(expected, abs=0.05)


def test_adapters_match_the_closed_form(config_path):
    numpyro = pytest.importorskip("numpyro")
    cobaya = pytest.importorskip("cobaya")
    analysis = lj.Analysis.from_file(config_path)
    points = [{"depth": DEPTH + DEPTH_ERROR}, {"depth": DEPTH}]
    densities = [
        numpyro.infer.util.log_density(lj.numpyro_model, (analysis,), {}, point)[0]
        for point in points
    ]
    assert densities[0] - densities[1] == pytest.approx(-0.5, abs=1e-3)
    likelihood = {"limberjax.CobayaLikelihood": {"config": str(config_path)}}
    model = cobaya.get_model({"likelihood": likelihood})
    assert model.loglike(points[0], return_derived=False) == pytest.approx(-0.5, abs=1e-3)
