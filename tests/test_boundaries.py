"""The sampler and the evidence where a constraint or a model's range cuts the posterior."""

from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pytest
from analytic_targets import Toy
from scipy import stats

import limberjax as lj
from limberjax.inference.evidence import estimate_evidence
from limberjax.inference.range_cuts import check_range_cuts, estimate_removed_fraction
from limberjax.parameters.priors import Prior

WIDTH = 0.1
POSTERIOR_WIDTH = (1 + WIDTH**-2) ** -0.5


class CutNormal(Toy):
    """Unit normal priors and a normal likelihood at the origin, where `margin` is positive."""

    def __init__(self, dimension, margin, kind="constraint", constraint_fraction=1.0):
        def log_likelihood(x):
            return jnp.where(margin(x) >= 0, -jnp.sum(x**2) / (2 * WIDTH**2), -jnp.inf)

        super().__init__([Prior(normal=(0, 1))] * dimension, log_likelihood)
        self.boundaries = [SimpleNamespace(name="the limit", kind=kind)]
        self.compute_margins = lambda x: margin(x)[None]
        self.constraint_fraction = constraint_fraction


def compute_efficiency(result):
    ess = min(result.statistics[name].ess_bulk for name in result.parameter_names)
    return ess / result.gradient_evaluations["sampling"]


@pytest.fixture(scope="module", params=[2, pytest.param(20, marks=pytest.mark.slow)])
def uncut(request):
    """The dimension, and the effective samples per gradient without a boundary."""
    target = Toy([Prior(normal=(0, 1))] * request.param, lambda x: -jnp.sum(x**2) / (2 * WIDTH**2))
    return request.param, compute_efficiency(lj.sample(target, ess=3000))


@pytest.mark.parametrize("cut", [0.0, -3.0], ids=["half", "tail"])
def test_a_linear_constraint_gives_a_truncated_normal(uncut, cut):
    dimension, uncut_efficiency = uncut
    limit = cut * POSTERIOR_WIDTH
    target = CutNormal(
        dimension, lambda x: limit - (x[0] + x[1]) / 2**0.5, "constraint", stats.norm.cdf(limit)
    )
    result = lj.sample(target, ess=3000)
    assert result.converged and result.divergences == 0
    assert len(result.modes) == 1
    expected = stats.truncnorm(-np.inf, cut, scale=POSTERIOR_WIDTH)
    draws = (result.samples["x0"] + result.samples["x1"]) / 2**0.5
    assert draws.mean() == pytest.approx(expected.mean(), abs=0.08 * expected.std())
    assert draws.std() == pytest.approx(expected.std(), rel=0.08)
    assert compute_efficiency(result) > uncut_efficiency / 3

    evidence = estimate_evidence(target, result)
    log_z = dimension * np.log(POSTERIOR_WIDTH) + stats.norm.logcdf(cut) - stats.norm.logcdf(limit)
    assert evidence.log_z == pytest.approx(log_z, abs=4 * evidence.error)
    assert evidence.error < 0.03 and evidence.defined_share == 1
    with pytest.raises(lj.InputError, match="other priors or constraints"):
        estimate_evidence(CutNormal(dimension, lambda x: 100 - x[0]), result)


@pytest.mark.parametrize("sampler", ["microcanonical", "hmc"])
def test_a_curved_constraint_gives_a_truncated_radius(sampler):
    target = CutNormal(3, lambda x: jnp.sum(x**2) - 2 * POSTERIOR_WIDTH**2)
    result = lj.sample(target, ess=3000, sampler=sampler)
    assert result.converged
    squares = np.sum((result.vectors / POSTERIOR_WIDTH) ** 2, axis=-1)
    expected = stats.chi2(3).expect(lb=2, conditional=True)
    assert squares.mean() == pytest.approx(expected, rel=0.04)


def test_a_range_that_cuts_the_posterior_is_not_converged():
    target = CutNormal(2, lambda x: 1.5 * POSTERIOR_WIDTH - x[0], "range")
    result = lj.sample(target)
    assert not result.converged and not result.unconverged
    assert "of the posterior" in result.convergence_failures[0]
    assert "the limit" in result.convergence_failures[0]
    target.boundaries[0].kind = "constraint"
    assert check_range_cuts(target, result.vectors) == []


@pytest.mark.parametrize("prior_width", [3, 30, 3000])
@pytest.mark.parametrize("distance", [0.0, 1.5, 2.3, 3.5, 20])
def test_removed_fraction_is_that_of_a_normal_tail(distance, prior_width, rng):
    prior = (distance + 3 * prior_width) * rng.uniform(-1, 1, 2**15)
    margins = stats.truncnorm(-distance, np.inf, loc=distance).rvs(4000, random_state=rng)
    expected = stats.norm.sf(distance)
    estimate = estimate_removed_fraction(prior, margins)
    assert expected / 2.5 - 1e-3 < estimate < 2.5 * expected + 1e-3


@pytest.mark.parametrize("overhang", [0.001, 0.1])
def test_removed_fraction_of_a_flat_posterior_is_the_priors(overhang, rng):
    prior, margins = rng.uniform(-overhang, 1, 2**15), rng.uniform(0, 1, 4000)
    expected = overhang / (1 + overhang)
    assert estimate_removed_fraction(prior, margins) == pytest.approx(expected, rel=0.5)
