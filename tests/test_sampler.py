"""The samplers on targets whose moments are known."""

import re

import jax.numpy as jnp
import numpy as np
import pytest
from analytic_targets import Toy
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import limberjax as lj
from limberjax.inference import workers
from limberjax.inference.blocks import Schedule
from limberjax.inference.compiled_sampler import CompiledSampler
from limberjax.inference.kernels import KERNELS
from limberjax.inference.mixture import Mixture
from limberjax.inference.sampler import SamplerOptions, run_chains
from limberjax.inference.transport import Transport
from limberjax.parameters.priors import Prior
from limberjax.report.tables import format_convergence_report

every_sampler = pytest.mark.parametrize("sampler", KERNELS)


def assert_moments(result, means, sds):
    assert result.converged
    for row, mean, sd in zip(result.statistics.values(), means, sds, strict=True):
        assert abs(row.mean - mean) < 4 * sd / np.sqrt(row.ess_bulk)
        assert abs(row.sd / sd - 1) < 5 / np.sqrt(row.ess_tail)


@every_sampler
def test_correlated_normal_with_widths_spanning_decades(sampler, rng):
    response = rng.standard_normal((6, 8)) * np.geomspace(1, 1e3, 6)[:, None]
    data = response @ rng.standard_normal(8)
    target = Toy([Prior(normal=(0, 1))] * 8, lambda x: -jnp.sum((response @ x - data) ** 2) / 2)
    covariance = np.linalg.inv(np.eye(8) + response.T @ response)
    result = lj.sample(target, ess=4000, sampler=sampler)
    assert_moments(result, covariance @ response.T @ data, np.sqrt(np.diag(covariance)))
    assert result.divergences == 0


def banana():
    priors = [Prior(normal=(0, 1)), Prior(uniform=(-30, 30))]
    return Toy(priors, lambda x: -((x[1] - 0.5 * x[0] ** 2) ** 2) / (2 * 0.2**2))


@every_sampler
def test_banana(sampler):
    result = lj.sample(banana(), ess=4000, sampler=sampler)
    assert_moments(result, [0, 0.5], [1, np.sqrt(0.5 + 0.04)])


def walled():
    def log_likelihood(x):
        return jnp.where(x[1] > 1, -jnp.inf, -((x[0] / 0.1) ** 2) / 2)

    return Toy([Prior(uniform=(0, 1)), Prior(normal=(0, 1))], log_likelihood)


@every_sampler
def test_posterior_cut_by_a_prior_edge_and_by_an_undefined_region(sampler):
    exact = [stats.halfnorm(scale=0.1), stats.truncnorm(-np.inf, 1)]
    result = lj.sample(walled(), ess=3000, sampler=sampler)
    assert_moments(result, [d.mean() for d in exact], [d.std() for d in exact])


def test_a_gpu_gets_many_vectorised_chains_which_move_as_single_ones_do(monkeypatch):
    compiled = CompiledSampler(banana())
    single = workers.LocalWorkers(compiled)
    monkeypatch.setattr(workers.jax, "default_backend", lambda: "gpu")
    batched = workers.LocalWorkers(compiled)
    result = run_chains(batched, SamplerOptions(ess=4000))
    assert result.samples["x0"].shape[0] == 64
    assert_moments(result, [0, 0.5], [1, np.sqrt(0.5 + 0.04)])

    positions = np.column_stack([np.linspace(-0.5, 0.5, 64), np.zeros(64)])
    schedule = Schedule(np.full(5, 0.004), np.arange(1, 6), 0)
    mixture = Mixture.from_components(
        [Transport.from_normal(compiled.prior_map, np.zeros(2), np.eye(2))]
    )
    job = workers.make_block_job("microcanonical", mixture, schedule, positions, np.arange(64))
    assert np.ptp(single(job)[..., 0], axis=1).all()
    assert_allclose(batched(job), single(job), rtol=1e-8, atol=1e-10)


def test_a_seed_fixes_the_draws_on_any_number_of_threads(monkeypatch):
    target, draws = Toy([Prior(uniform=(0, 1))], lambda x: 3 * jnp.log(x[0])), []
    for cores, seed in [(1, 5), (3, 5), (3, 6)]:
        monkeypatch.setattr(workers, "count_available_cores", lambda cores=cores: cores)
        draws.append(lj.sample(target, ess=100, seed=seed).samples["x0"][:, :100])
    assert_array_equal(draws[0], draws[1])
    assert not np.allclose(draws[0], draws[2])


def test_a_run_that_diverges_at_every_step_size_is_not_converged():
    def log_likelihood(x):
        return jnp.where(x[0] > 1, -1e4, 0.0)

    result = lj.sample(Toy([Prior(normal=(0, 1))] * 2, log_likelihood), ess=200)
    assert not result.converged and not result.unconverged
    assert re.search(
        r"NOT CONVERGED.*\n[\d.]+% of the transitions diverged", format_convergence_report(result)
    )


def test_the_budget_that_a_short_run_suggests_is_enough():
    def log_likelihood(x):
        return -(((x[0] - x[1]) / 0.1) ** 2) / 2

    local = workers.LocalWorkers(CompiledSampler(Toy([Prior(normal=(0, 1))] * 2, log_likelihood)))
    short = run_chains(local, SamplerOptions(ess=20_000, max_gradients=10_000))
    assert 10_000 <= short.gradient_evaluations["total"] < 13_000
    assert re.search(
        r"x0: ESS \d+ of 20000, .* correlated with x1", format_convergence_report(short)
    )
    budget = int(re.search(r"--max-gradients (\d+)", format_convergence_report(short))[1])
    enough = run_chains(local, SamplerOptions(ess=20_000, max_gradients=budget))
    assert enough.converged
    assert budget < 3 * enough.gradient_evaluations["total"]


def test_a_physical_limit_is_reported_and_does_not_shorten_the_steps():
    result = lj.sample(walled())
    assert result.sample_stats["n_steps"].mean() < 10
    assert "physical limit" in format_convergence_report(result)


def test_an_unknown_sampler_is_refused():
    with pytest.raises(lj.InputError, match="Did you mean 'nuts'"):
        lj.sample(banana(), sampler="nut")


def test_a_likelihood_that_is_nowhere_defined_is_an_error():
    with pytest.raises(lj.InputError, match="undefined at all"):
        lj.sample(Toy([Prior(normal=(0, 1))], lambda x: x[0] - jnp.inf))
