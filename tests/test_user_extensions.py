"""A user's non-linear model, bias model and non-Gaussian likelihood, through every command.

The reference posterior is integrated on a grid, from CCL's spectra and SciPy's densities.
"""

import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec

import ccl_reference
import numpy as np
import pyccl as ccl
import pytest
import sacc
import yaml
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import logsumexp

import limberjax as lj

MODULE = '''
import jax.numpy as jnp

import limberjax as lj


class Suppressed(lj.NonlinearModel):
    """Linear power, lowered by the fraction `depth` above k = 0.2 / Mpc."""

    depth: float = 0.0

    def ln_power(self, linear, background, ln_k, z):
        k_squared = jnp.exp(2 * ln_k)
        return linear.ln_power(ln_k, z) + jnp.log1p(-self.depth * k_squared / (k_squared + 0.04))


class RisingBias(lj.Evolution):
    """b(z) = amplitude (1 + z)."""

    amplitude: float = 1.0

    def __call__(self, sight):
        return self.amplitude * (1 + sight.z)


class ClusterCounts(lj.Likelihood):
    """90 clusters, from a Poisson distribution whose mean rises with sigma8."""

    efficiency: float = 1.0

    def log_likelihood(self, cosmo):
        mean = 100 * self.efficiency * (cosmo.sigma8(0.0) / 0.8) ** 4
        return 90 * jnp.log(mean / 90) - (mean - 90)
'''
PRIORS = {
    "sigma8": {"uniform": [0.5, 1.1]},
    "depth": {"uniform": [-0.5, 0.9]},
    "lens_amplitude": {"uniform": [0.5, 1.7]},
    "efficiency": {"normal": [1.0, 0.05]},
}
CONFIG = {
    "data": [{"sacc": "data.fits"}, {"likelihood": "user_extensions:ClusterCounts"}],
    "model": {
        "linear": "eisenstein_hu",
        "nonlinear": "user_extensions:Suppressed",
        "limber_above": 0,
    },
    "tracers": {"lens": {"bias": "user_extensions:RisingBias"}},
    "parameters": ccl_reference.DEFAULTS | PRIORS,
    "derived": {"b_sigma8": "lens_amplitude * sigma8"},
}
NAMES = ["sigma8", "depth", "lens_amplitude", "efficiency"]
ELL = np.array([50.0, 150.0, 400.0])
PAIRS = {"cl_00": ("lens", "lens"), "cl_0e": ("lens", "source"), "cl_ee": ("source", "source")}
Z = np.linspace(0, 2, 401)
NZ = {"lens": np.exp(-(((Z - 0.5) / 0.1) ** 2)), "source": Z**2 * np.exp(-((Z / 0.6) ** 2))}
ESS = 400


class ReferencePosterior:
    """The spectra are linear in sigma8^2, in depth, and in each lens tracer's amplitude."""

    def __init__(self):
        cosmo = ccl_reference.cosmology(nonlinear="linear")
        tracers = {
            "lens": ccl.NumberCountsTracer(
                cosmo, dndz=(Z, NZ["lens"]), bias=(Z, 1 + Z), has_rsd=False
            ),
            "source": ccl.WeakLensingTracer(cosmo, dndz=(Z, NZ["source"])),
        }
        removed = ccl.Pk2D.from_function(
            lambda k, a: np.log(cosmo.linear_matter_power(k, a) * k**2 / (k**2 + 0.04))
        )
        self.linear, self.removed = (
            np.concatenate(
                [
                    ccl.angular_cl(cosmo, tracers[first], tracers[second], ELL, p_of_k_a=power)
                    for first, second in PAIRS.values()
                ]
            )
            for power in (cosmo.get_linear_power(), removed)
        )
        signal = self.compute_theory(0.8, 0.3, 1.1)
        self.errors = 0.1 * signal
        self.data = signal + self.errors * np.random.default_rng(1).standard_normal(len(signal))

    def compute_theory(self, sigma8, depth, amplitude):
        sigma8, depth, amplitude = (np.asarray(x)[..., None] for x in (sigma8, depth, amplitude))
        scale = (sigma8 / ccl_reference.DEFAULTS["sigma8"]) ** 2
        return scale * amplitude ** np.repeat([2, 1, 0], 3) * (self.linear - depth * self.removed)

    def compute_chi2(self, sigma8, depth, amplitude):
        residuals = self.compute_theory(sigma8, depth, amplitude) - self.data
        return np.sum((residuals / self.errors) ** 2, axis=-1)

    def compute_count_term(self, sigma8, efficiency):
        mean = 100 * efficiency * (sigma8 / 0.8) ** 4
        return stats.poisson.logpmf(90, mean) - stats.poisson.logpmf(90, 90)

    def compute_log_density(self, sigma8, depth, amplitude, efficiency):
        log_prior = stats.norm.logpdf(efficiency, 1, 0.05) - np.log(0.6 * 1.4 * 1.2)
        chi2 = self.compute_chi2(sigma8, depth, amplitude)
        return log_prior - chi2 / 2 + self.compute_count_term(sigma8, efficiency)

    def integrate(self):
        """Compute ln Z, and the mean and standard deviation of each parameter."""
        ranges = np.array([(0.65, 0.95), (-0.5, 0.9), (0.8, 1.5), (0.7, 1.3)])
        steps = np.ptp(ranges, axis=1) / 36
        axes = np.ix_(*(ranges[:, :1] + steps[:, None] * (np.arange(36) + 0.5)))
        log_density = self.compute_log_density(*axes)
        weights = np.exp(log_density - logsumexp(log_density))
        columns = dict(zip(NAMES, axes, strict=True)) | {"b_sigma8": axes[0] * axes[2]}
        moments = {}
        for name, values in columns.items():
            mean = np.sum(weights * values)
            moments[name] = mean, np.sqrt(np.sum(weights * (values - mean) ** 2))
        return logsumexp(log_density, b=steps.prod()), moments

    def find_maximum(self):
        start = [0.8, 0.3, 1.1, 1.0]
        return optimize.minimize(lambda x: -self.compute_log_density(*x), start).x

    def compute_covariance(self, point):
        """Invert the Gauss-Newton matrix, plus the count term's Hessian and the normal prior."""
        jacobian = optimize.approx_fprime(
            point, lambda x: self.compute_theory(*x[:3]) / self.errors
        )
        sigma8, efficiency = point[[0, 3]]
        mean = 100 * efficiency * (sigma8 / 0.8) ** 4
        log_mean_gradient = np.array([4 / sigma8, 0, 0, 1 / efficiency])
        log_mean_hessian = -np.diag([4 / sigma8**2, 0, 0, 1 / efficiency**2])
        counts = mean * np.outer(log_mean_gradient, log_mean_gradient)
        counts += (mean - 90) * log_mean_hessian
        return np.linalg.inv(jacobian.T @ jacobian + counts + np.diag([0, 0, 0, 0.05**-2]))


@pytest.fixture(scope="module")
def reference():
    return ReferencePosterior()


@pytest.fixture(scope="module")
def directory(tmp_path_factory, reference):
    """The working directory. The config, its data and the module are in `project` below it."""
    root = tmp_path_factory.mktemp("user_extensions")
    (project := root / "project").mkdir()
    contents = sacc.Sacc()
    contents.add_tracer("NZ", "lens", Z, NZ["lens"], quantity="galaxy_density")
    contents.add_tracer("NZ", "source", Z, NZ["source"], quantity="galaxy_shear")
    for (data_type, pair), values in zip(PAIRS.items(), reference.data.reshape(3, 3), strict=True):
        contents.add_ell_cl(data_type, *pair, ELL, values)
    contents.add_covariance(np.diag(reference.errors**2))
    contents.save_fits(str(project / "data.fits"))
    (project / "user_extensions.py").write_text(MODULE)
    (project / "config.yaml").write_text(yaml.safe_dump(CONFIG, sort_keys=False))
    return root


@pytest.fixture(scope="module")
def run_command(directory):
    """Run each command in a new process, so that none finds the module already imported."""
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(directory / "cache")}

    def run(line, launcher=()):
        command = [*launcher, sys.executable, "-m", "limberjax", *line.split()]
        process = subprocess.run(
            command, cwd=directory, env=environment, capture_output=True, text=True, timeout=900
        )
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    return run


@pytest.fixture(scope="module")
def run_report(run_command):
    return run_command(f"run project/config.yaml --output run --ess {ESS} --chains 2 --no-mpi")


@pytest.fixture(scope="module")
def fit_report(run_command):
    return run_command("fit project/config.yaml --output fit")


def assert_matches_reference(result, reference):
    assert result.converged and result.parameter_names == NAMES
    for name, (mean, sd) in reference.integrate()[1].items():
        assert result.statistics[name].mean == pytest.approx(mean, abs=4 * sd / ESS**0.5)
        assert result.statistics[name].sd == pytest.approx(sd, rel=0.15)


def test_check_lists_the_users_likelihood(run_command):
    text = run_command("check project/config.yaml")
    assert "9 data points, 4 free parameters" in text and "ClusterCounts" in text


@pytest.mark.slow
def test_run_samples_the_reference_posterior(run_report, directory, reference):
    result = lj.load_run(directory / "run")
    assert_matches_reference(result, reference)
    assert {"Omega_m", "S8", "H0", "ombh2", "omch2"} <= result.samples.keys()
    sigma8, depth, amplitude, efficiency = (result.samples[name] for name in NAMES)
    chi2 = reference.compute_chi2(sigma8, depth, amplitude)
    assert_allclose(result.sample_stats["chi2"], chi2, atol=0.3)
    count_term = result.sample_stats["log_likelihood"] + result.sample_stats["chi2"] / 2
    assert_allclose(count_term, reference.compute_count_term(sigma8, efficiency), atol=1e-6)
    summary = json.loads((directory / "run" / "summary.json").read_text())
    assert summary["lowest_chi2"] == pytest.approx(chi2.min(), abs=0.1)
    assert "of the Gaussian parts alone" in run_report


@pytest.mark.slow
def test_two_mpi_ranks_sample_the_reference_posterior(run_command, directory, reference):
    if not (shutil.which("mpirun") and find_spec("mpi4py")):
        (pytest.fail if os.environ.get("LIMBERJAX_REQUIRE_MPI") else pytest.skip)("no MPI")
    launcher = "mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"
    run_command(f"run project/config.yaml --output mpi --ess {ESS} --chains 2 --seed 1", launcher)
    assert_matches_reference(lj.load_run(directory / "mpi"), reference)


@pytest.mark.slow
def test_evidence_of_the_run_directory_matches_quadrature(run_report, run_command, reference):
    log_z, _, error = run_command("evidence run").split()[3:6]
    assert float(error) < 0.05
    assert float(log_z) == pytest.approx(reference.integrate()[0], abs=4 * float(error) + 0.03)


def test_fit_finds_the_reference_maximum_and_errors(fit_report, directory, reference):
    fit = json.loads((directory / "fit" / "fit.json").read_text())
    expected = reference.find_maximum()
    errors = np.sqrt(np.diag(reference.compute_covariance(expected)))
    values, sd = ([fit["parameters"][name][key] for name in NAMES] for key in ("value", "sd"))
    assert_allclose((values - expected) / errors, 0, atol=0.03)
    assert_allclose(sd, errors, rtol=0.01)
    assert fit["chi2"] == pytest.approx(reference.compute_chi2(*expected[:3]), abs=0.1)
    count_term = reference.compute_count_term(values[0], values[3])
    assert fit["non_gaussian_log_likelihood"] == pytest.approx(count_term)
    assert f"ln L = {count_term:.2f}" in fit_report


@pytest.mark.slow
def test_fisher_includes_the_hessian_of_the_users_likelihood(run_command, directory, reference):
    point = np.array([0.8, 0.2, 1.1, 1.0])
    fiducial = " ".join(f"--fiducial {n}={x}" for n, x in zip(NAMES, point, strict=True))
    run_command(f"fisher project/config.yaml --ignore-bounds {fiducial} --output fisher")
    covariance = np.loadtxt(directory / "fisher" / "covariance.txt")
    assert_allclose(covariance, reference.compute_covariance(point), rtol=0.02)


@pytest.mark.slow
def test_plot_shows_the_users_parameters(run_report, fit_report, run_command, directory):
    run_command("plot run fit -p depth -p lens_amplitude -p b_sigma8 --output both.svg")
    figure = (directory / "both.svg").read_text()
    for label in ("depth", r"lens\_amplitude", r"b\_sigma8"):
        assert rf"\mathrm{{{label}}}" in figure
