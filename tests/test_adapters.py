"""The adapters, each against the real package."""

import subprocess
import sys

import arviz
import cobaya
import getdist
import jax
import numpy as np
import numpyro
import pytest
import yaml
from numpy.testing import assert_allclose
from numpyro import distributions
from numpyro.infer.util import log_density
from shared_data import REPOSITORY, prior_draws

import limberjax as lj

STORED = REPOSITORY / "tests" / "stored_run"
RATES = {"data": {"fsigma8": "limberjack"}, "model": {"linear": "eisenstein_hu"}}
EVERY_PRIOR = RATES | {
    "parameters": {
        "Omega_m": {"uniform": [0.15, 0.6]},
        "sigma8": {"log_uniform": [0.5, 1.2]},
        "h": {"normal": [0.7, 0.05], "bounds": [0.65, float("inf")]},
    },
    "multivariate_normal": [
        {
            "parameters": ["wa", "w0"],
            "mean": [-0.2, -1],
            "covariance": [[4e-2, -8e-3], [-8e-3, 25e-4]],
        }
    ],
}


@pytest.fixture(scope="module")
def analysis():
    return lj.Analysis.from_dict(EVERY_PRIOR)


def test_numpyro_model_has_the_posteriors_density(analysis, rng):
    compute_density = jax.jit(
        lambda params: log_density(lj.numpyro_model, (analysis,), {}, params)[0]
    )
    for params in prior_draws(analysis, 5, rng):
        assert compute_density(params) == pytest.approx(analysis.log_posterior(params))
    with pytest.raises(lj.InputError, match="Did you mean 'sigma8'"):
        lj.numpyro_model(analysis, {"sigma_8": 0.8})


def test_numpyro_samples_a_users_hierarchical_model():
    flat = {"Omega_m": {"uniform": [0.15, 0.6]}, "sigma8": {"uniform": [0.5, 1.1]}}
    rates = lj.Analysis.from_dict(RATES | {"parameters": flat})

    def model():
        mean = numpyro.sample("mean", distributions.Normal(0.25, 0.03))
        lj.numpyro_model(rates, {"Omega_m": numpyro.sample("Om", distributions.Normal(mean, 0.02))})

    kernel = numpyro.infer.NUTS(model, init_strategy=numpyro.infer.init_to_median)
    mcmc = numpyro.infer.MCMC(kernel, num_warmup=300, num_samples=2000, progress_bar=False)
    mcmc.run(jax.random.key(0))
    Omega_m, sigma8 = np.meshgrid(np.linspace(0.08, 0.45, 40), np.linspace(0.5, 1.1, 60))
    grid = {"Omega_m": Omega_m.ravel(), "sigma8": sigma8.ravel()}
    weights = np.exp(
        jax.vmap(rates.log_likelihood)(grid) - (grid["Omega_m"] - 0.25) ** 2 / (2 * 13e-4)
    )
    S8 = grid["sigma8"] * np.sqrt(grid["Omega_m"] / 0.3)
    for site, values in [("Om", grid["Omega_m"]), ("S8", S8)]:
        draws = np.asarray(mcmc.get_samples()[site])
        error = float(arviz.mcse(draws[None]))
        assert draws.mean() == pytest.approx(np.average(values, weights=weights), abs=4 * error)


def test_cobaya_has_the_posteriors_density_and_samples_from_yaml(analysis, rng, tmp_path):
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(EVERY_PRIOR))
    info = {"likelihood": {"limberjax.CobayaLikelihood": {"config": str(tmp_path / "config.yaml")}}}
    model = cobaya.get_model(info)
    for params in prior_draws(analysis, 5, rng):
        posterior = model.logposterior(params, as_dict=True)
        assert posterior["logpost"] == pytest.approx(float(analysis.log_posterior(params)))
        S8 = params["sigma8"] * np.sqrt(params["Omega_m"] / 0.3)
        assert posterior["derived"]["S8"] == pytest.approx(S8)
    assert model.logpost(params | {"wa": 2.0}) == -np.inf

    info["params"] = {"h": 0.7, "Omega_m": {"prior": {"min": 0.3, "max": 0.4}}}
    info |= {"sampler": {"mcmc": {"max_samples": 200, "seed": 0}}, "output": str(tmp_path / "out")}
    (tmp_path / "cobaya.yaml").write_text(yaml.safe_dump(info))
    cobaya.run(str(tmp_path / "cobaya.yaml"), no_mpi=True)
    chains = getdist.loadMCSamples(str(tmp_path / "out"), no_cache=True)
    assert 0.3 <= chains["Omega_m"].min() < chains["Omega_m"].max() <= 0.4
    last = {name: chains[name][-1] for name in analysis.priors if name != "h"} | {"h": 0.7}
    assert chains["chi2"][-1] == pytest.approx(-2 * float(analysis.log_likelihood(last)), rel=1e-5)


@pytest.mark.parametrize(
    "extra, name", [("numpyro", "numpyro_model"), ("cobaya", "CobayaLikelihood")]
)
def test_a_missing_extra_is_named(extra, name):
    script = f"import sys, limberjax; sys.modules[{extra!r}] = None; limberjax.{name}"
    failed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert f'pip install ".[{extra}]"' in failed.stderr


def test_arviz_and_getdist_agree_with_a_stored_run():
    result = lj.load_run(STORED / "run")
    assert result.converged and result.parameter_names == ["Omega_m", "sigma8"]
    posterior, chains = result.to_datatree().posterior, result.to_getdist()
    written = getdist.loadMCSamples(str(STORED / "run" / "chain"), no_cache=True)
    for name, row in result.statistics.items():
        assert arviz.ess(posterior.to_dataset())[name] == pytest.approx(row.ess_bulk)
        assert_allclose(chains[name], written[name], rtol=1e-7)
    assert_allclose(chains.loglikes, written.loglikes, rtol=1e-7)
    assert (chains.getLower("Omega_m"), chains.getUpper("sigma8")) == (0.15, 1.1)
    assert chains.getParamNames().getDerivedNames() == ["S8", "sigma8_today"]
