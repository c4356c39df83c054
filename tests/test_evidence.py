"""The evidence, on targets whose integral is known."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
from analytic_targets import Toy
from numpy.testing import assert_allclose
from scipy import integrate, stats

import limberjax as lj
from limberjax.inference.evidence import _solve_bridge, estimate_evidence
from limberjax.likelihoods.gaussian import FactorizedGaussian
from limberjax.parameters.priors import JointPrior, Prior


def checked_evidence(target, exact):
    result = lj.sample(target, ess=1000)
    evidence = estimate_evidence(target, result)
    assert evidence.error < 0.03
    assert evidence.log_z == pytest.approx(exact, abs=4 * evidence.error + 1e-6)
    return evidence, result


def test_correlated_normal_with_widths_spanning_decades(rng):
    response = rng.standard_normal((6, 8)) * np.geomspace(1, 1e3, 6)[:, None]
    data, noise = response @ rng.standard_normal(8), np.eye(6) + 0.5
    likelihood = FactorizedGaussian(data, noise)
    target = Toy([Prior(normal=(0, 1))] * 8, lambda x: -likelihood.chi2(response @ x) / 2)
    density = stats.multivariate_normal(cov=noise + response @ response.T).logpdf(data)
    checked_evidence(target, density - likelihood.log_normalisation)


def test_banana():
    priors = [Prior(normal=(0, 1)), Prior(uniform=(-30, 30))]
    target = Toy(priors, lambda x: -((x[1] - 0.5 * x[0] ** 2) ** 2) / (2 * 0.2**2))
    checked_evidence(target, np.log(0.2 * np.sqrt(2 * np.pi) / 60))


def test_posterior_cut_by_a_prior_edge_and_by_an_undefined_region():
    def log_likelihood(x):
        return jnp.where(x[1] > 1, -jnp.inf, -((x[0] / 0.1) ** 2) / 2 - x[2])

    priors = [Prior(uniform=(0, 1)), Prior(normal=(0, 1)), Prior(log_uniform=(0.1, 10))]
    target = Toy(priors, log_likelihood)
    third = integrate.quad(lambda x: np.exp(-x) / x / np.log(100), 0.1, 10)[0]
    exact = np.log(0.1 * np.sqrt(np.pi / 2) * stats.norm.cdf(1) * third)
    evidence, result = checked_evidence(target, exact)
    assert evidence.defined_share == pytest.approx(stats.norm.cdf(1), abs=0.04)

    with pytest.raises(lj.InputError, match="other priors"):
        estimate_evidence(Toy([priors[0], Prior(normal=(0, 2)), priors[2]], log_likelihood), result)
    with pytest.raises(lj.InputError, match="another likelihood"):
        estimate_evidence(Toy(priors, lambda x: 1.1 * log_likelihood(x)), result)
    apart = result.samples["x0"] + 0.1 * np.arange(4)[:, None]
    with pytest.raises(lj.InputError, match="disagree on x0"):
        estimate_evidence(target, replace(result, samples=result.samples | {"x0": apart}))


def test_the_error_is_the_scatter_for_correlated_draws_and_a_poor_proposal(rng):
    def log_ratio(x):
        return 3 + stats.norm.logpdf(x) - stats.norm.logpdf(x, 1, 2)

    pulls = []
    for _ in range(200):
        chains = np.repeat(rng.standard_normal((4, 100)), 5, axis=1)
        log_z, error = _solve_bridge(log_ratio(chains), log_ratio(rng.normal(1, 2, 2000)))
        pulls.append((log_z - 3) / error)
    assert abs(np.mean(pulls)) < 0.25
    assert np.std(pulls) == pytest.approx(1, abs=0.17)


def test_the_map_to_unit_normals_inverts_every_kind_of_prior(rng):
    priors = {
        "a": Prior(uniform=(2, 3)),
        "b": Prior(log_uniform=(1e-9, 1e-2)),
        "c": Prior(normal=(1, 2), bounds=(0, np.inf)),
        "d": Prior(normal=(0, 0.007), bounds=(-0.2, 0.2)),
        "e": Prior(normal=(-3, 2)),
        "f": Prior(normal=(5, 0.1)),
    }
    prior = JointPrior(priors, [(["f", "e"], np.linalg.cholesky([[1, 0.7], [0.7, 1]]).T)])
    u = 1.5 * rng.standard_normal((200, 6))
    assert_allclose(prior.to_unit_normal(prior.from_unit_normal(u)), u, atol=1e-6)
