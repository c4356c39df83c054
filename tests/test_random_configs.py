"""Random valid configs go through check, fit, fisher, run and plot, and the fit matches the chain.

To repeat one case: pytest tests/test_random_configs.py -m "" -k seed_017
"""

import gc
import json
from pathlib import Path

import jax
import numpy as np
import pytest
import yaml
from jax.experimental.compilation_cache import compilation_cache
from random_configs import RANGES, draw_case, write_case
from scipy import stats

import limberjax as lj
from limberjax import cli
from limberjax.cli.common import NOT_CONVERGED

CASE_COUNT = 200
FAST_SEEDS = (0, 3, 16)
TARGET_ESS = 50
# How far the optimiser may stop above the minimum, in chi2.
CHI2_TOLERANCE = 0.05
FALSE_ALARM_PROBABILITY = 1e-4


def check_fit_against_draws(fit_chi2, draw_chi2, parameter_count, ess):
    """Assert that no draw is below the fit, and that the lowest is not far above it.

    Both include the normal priors' chi2. The first condition holds for any posterior.

    For the second, let D be a draw's excess over the minimum. If chi2 is convex and the prior is a
    box, the volume with D < t grows no faster than t^d in d dimensions, so D is stochastically
    smaller than a chi2 variable with 2 d degrees of freedom. That covers skewed and truncated
    posteriors; a Gaussian has only d. To allow for other modes and for log-uniform priors, only a
    quarter of the mass is assumed to obey this bound.
    """
    excess = np.min(draw_chi2) - fit_chi2
    assert excess > -CHI2_TOLERANCE, f"A draw is {-excess:.3g} below the best fit in chi2."
    quantile = 4 * (1 - FALSE_ALARM_PROBABILITY ** (1 / ess))
    assert quantile < 1, f"An ESS of {ess:.0f} is too low to test the fit."
    limit = stats.chi2(2 * parameter_count).ppf(quantile)
    assert excess < limit, f"The best draw is {excess:.3g} above the best fit (limit {limit:.3g})."


def compute_prior_chi2(config, values):
    """Compute the chi2 of the config's normal priors, for numbers or arrays by name."""
    chi2 = 0.0
    for name, setting in config["parameters"].items():
        if isinstance(setting, dict) and "normal" in setting:
            mean, sd = setting["normal"]
            chi2 += ((values[name] - mean) / sd) ** 2
    for group in config.get("multivariate_normal", ()):
        offsets = np.stack([values[name] for name in group["parameters"]], axis=-1) - group["mean"]
        chi2 += np.sum(offsets @ np.linalg.inv(group["covariance"]) * offsets, axis=-1)
    return chi2


def list_free_parameters(config):
    names = [name for name, setting in config["parameters"].items() if isinstance(setting, dict)]
    return names + [
        n for group in config.get("multivariate_normal", ()) for n in group["parameters"]
    ]


def run_command(line):
    """Run a command in this process, and return its exit status."""
    return cli.app(line.split(), standalone_mode=False) or 0


def read_limber_above(path):
    return yaml.safe_load(Path(path).read_text())["model"].get("limber_above")


@pytest.fixture
def case_directory(tmp_path, monkeypatch):
    """The working directory. The commands of one case share a compilation cache in it."""
    monkeypatch.chdir(tmp_path)
    for commands in (cli.forecasting, cli.preparing, cli.sampling):
        monkeypatch.setattr(commands, "use_compile_cache", lambda: None)
    options = {
        "jax_compilation_cache_dir": str(tmp_path / "cache"),
        "jax_persistent_cache_min_compile_time_secs": 0.1,
    }
    previous = {name: getattr(jax.config, name) for name in options}

    def apply_options(values):
        for name, value in values.items():
            jax.config.update(name, value)
        compilation_cache.reset_cache()

    apply_options(options)
    yield tmp_path
    apply_options(previous)
    jax.clear_caches()
    gc.collect()


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(
            seed, id=f"seed_{seed:03}", marks=() if seed in FAST_SEEDS else pytest.mark.slow
        )
        for seed in range(CASE_COUNT)
    ],
)
def test_commands_agree_on_a_random_config(seed, case_directory):
    config = write_case(seed, case_directory)
    print(yaml.safe_dump(config, default_flow_style=None))
    free = list_free_parameters(config)
    sampling = f"run config.yaml -o run --ess {TARGET_ESS} --chains 2 --max-gradients 40000"
    assert run_command("check config.yaml") == 0
    assert run_command("fit config.yaml -o fit") == 0
    if not free:
        for line in ("fisher config.yaml", sampling):
            with pytest.raises(lj.InputError, match="parameter has a prior"):
                run_command(line)
        return
    assert run_command("fisher config.yaml -o fisher") == 0
    # A run may stop at its budget with R-hat above 1.01; its ESS is checked below.
    assert run_command(f"{sampling} --seed {seed}") in (0, NOT_CONVERGED)
    assert run_command(f"plot run fit fisher -o all.png -p {free[0]} -p {free[-1]}") == 0
    assert Path("all.png").stat().st_size

    if read_limber_above("run/resolved_config.yaml") != read_limber_above("fit/fitted_config.yaml"):
        assert run_command("fit run/resolved_config.yaml -o fit --overwrite") == 0
    fit, forecast = (json.loads(Path(f"{n}/{n}.json").read_text()) for n in ("fit", "fisher"))
    result = lj.load_run("run")
    for output in (fit, forecast):
        assert sorted(output["parameter_names"]) == sorted(result.parameter_names) == sorted(free)
        for name in free:
            assert 0 < output["parameters"][name]["sd"] < np.ptp(RANGES[name]) / 3

    best_values = {name: fit["parameters"][name]["value"] for name in free}
    assert fit["prior_chi2"] == pytest.approx(compute_prior_chi2(config, best_values), abs=1e-6)
    draw_chi2 = (
        compute_prior_chi2(config, result.samples) - 2 * result.sample_stats["log_likelihood"]
    )
    ess = min(TARGET_ESS, *(result.statistics[name].ess_bulk for name in free))
    check_fit_against_draws(fit["chi2"] + fit["prior_chi2"], draw_chi2, len(free), ess)


@pytest.mark.parametrize(
    "distribution", [stats.chi2(3), stats.chi2(6)], ids=["normal", "on_bounds"]
)
def test_agreement_criterion_rejects_a_wrong_minimum(distribution, rng):
    draw_chi2 = 10 + distribution.rvs(200, random_state=rng)
    check_fit_against_draws(10, draw_chi2, 3, TARGET_ESS)
    with pytest.raises(AssertionError, match="below the best fit"):
        check_fit_against_draws(12, draw_chi2, 3, TARGET_ESS)
    with pytest.raises(AssertionError, match="above the best fit"):
        check_fit_against_draws(2, draw_chi2, 3, TARGET_ESS)


def test_cases_cover_every_parameter_model_and_prior():
    cases = [draw_case(seed) for seed in range(CASE_COUNT)]
    assert {name for config, *_ in cases for name in list_free_parameters(config)} == set(RANGES)
    assert {(kind, name) for _, tracers, kind, _ in cases for name in tracers} == {
        (kind, name) for kind in ("harmonic", "real") for name in ("source", "lens", "kappa")
    }
    text = yaml.safe_dump([config for config, *_ in cases])
    models = (
        "bbks nowiggles emulator halofit hmcode a_mod schneider_teyssier spline gaussian_process"
    )
    options = "inverse_growth power_law coevolution fsigma8 log_uniform bounds multivariate_normal"
    assert [word for word in f"{models} {options}".split() if word not in text] == []
    assert "source_dz: lens_dz" in text
    assert not all(list_free_parameters(config) for config, *_ in cases)
