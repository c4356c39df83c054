"""Best fits and Fisher matrices, against closed forms and CCL."""

from dataclasses import replace
from types import SimpleNamespace

import ccl_fisher
import ccl_reference
import jax.numpy as jnp
import numpy as np
import pytest
import shared_data
from matplotlib.patches import Ellipse
from numpy.testing import assert_allclose
from scipy import optimize, stats

import limberjax as lj
from limberjax.inference.best_fit import find_best_fit
from limberjax.inference.fisher_matrix import compute_fisher
from limberjax.inference.jacobian import Jacobian
from limberjax.likelihoods.gaussian import FactorizedGaussian
from limberjax.parameters.priors import JointPrior, Prior

WIDE = Prior(uniform=(-100, 100))


class Model:
    """A `FitTarget`. `boundaries` maps each (name, kind) to its margin as a function."""

    def __init__(
        self, priors, theory, data, covariance, correlations=(), non_gaussian=None, boundaries=None
    ):
        self.parameter_names = list(priors)
        self.prior = JointPrior(priors, correlations)
        median = self.prior.from_unit_normal(np.zeros(len(priors)))
        self.centre = dict(zip(priors, median, strict=True))
        self.likelihood = FactorizedGaussian(data, covariance)
        self.has_non_gaussian_terms = non_gaussian is not None
        self.boundaries = [SimpleNamespace(name=name, kind=kind) for name, kind in boundaries or ()]
        self._theory, self._non_gaussian, self._margins = theory, non_gaussian, boundaries or {}

    def theory_of_vector(self, vector):
        return jnp.where((self.compute_margins(vector) >= 0).all(), self._theory(vector), jnp.nan)

    def compute_non_gaussian_log_likelihood(self, vector):
        is_inside = (self.compute_margins(vector) >= 0).all()
        return jnp.where(is_inside, self._non_gaussian(vector), -jnp.inf)

    def compute_margins(self, vector):
        return jnp.array([margin(vector) for margin in self._margins.values()])

    def derived(self, vectors):
        return {"sum": vectors[..., 0] + vectors[..., 1]}


def draw_covariance(rng, size):
    root = np.eye(size) + 0.2 * rng.standard_normal((size, size))
    return root @ root.T


def test_linear_model_has_the_closed_form_fit_errors_and_bias(rng):
    # Units as unlike as those of A_s and h.
    units = np.array([1, 1, 1e-9, 1e3])
    design, covariance = rng.standard_normal((12, 4)) / units, draw_covariance(rng, 12)
    data, correlation = rng.standard_normal(12), np.array([[1, 0.8], [0.8, 1]])
    priors = {"a": Prior(normal=(1, 0.5)), "b": Prior(normal=(-1, 0.2))}
    priors |= {"c": Prior(uniform=(-1e-7, 1e-7)), "d": Prior(uniform=(-1e5, 1e5))}
    groups = [(["a", "b"], np.linalg.cholesky(correlation).T)]
    jacobian = Jacobian(Model(priors, lambda x: design @ x, data, covariance, groups))
    of_priors = np.zeros((4, 4))
    of_priors[:2, :2] = np.linalg.inv(correlation * np.outer([0.5, 0.2], [0.5, 0.2]))
    weighted = np.linalg.solve(covariance, design).T
    exact = np.linalg.inv(weighted @ design + of_priors)

    def solve_normal_equations(values):
        return exact @ (weighted @ values + of_priors @ [1, -1, 0, 0])

    fit = find_best_fit(jacobian)
    assert fit.converged and not fit.warnings
    assert_allclose(list(fit.params.values()), solve_normal_equations(data), rtol=1e-5)
    residuals = design @ solve_normal_equations(data) - data
    assert fit.chi2 == pytest.approx(residuals @ np.linalg.solve(covariance, residuals), 1e-5)
    assert_allclose(fit.laplace.covariance(), exact, rtol=1e-8)
    assert fit.errors["sum"] == pytest.approx(np.sqrt(exact[:2, :2].sum()))

    change, point = rng.standard_normal(12), solve_normal_equations(data)
    fisher = compute_fisher(jacobian, point, changed_theory=design @ point + change)
    assert_allclose(
        list(fisher.bias.values())[:4], solve_normal_equations(data + change) - point, rtol=1e-8
    )
    given_b = exact - np.outer(exact[1], exact[1]) / exact[1, 1]
    assert_allclose(fisher.fixed("b").covariance("a", "d"), given_b[::3, ::3], rtol=1e-8)
    assert fisher.fixed("b").bias["a"] == pytest.approx((given_b @ weighted @ change)[0])
    assert fisher.fixed("[bcd]").errors["a"] == pytest.approx(fisher.conditional_errors["a"])
    tighter = (fisher.errors["sum"] ** -2 + 0.1**-2) ** -0.5
    assert fisher.with_priors({"sum": 0.1}).errors["sum"] == pytest.approx(tighter)

    draws = rng.multivariate_normal(point[:2], exact[:2, :2], 20_000)
    patch = Ellipse(*fisher.ellipse("a", "b", 0.9)[:3], angle=fisher.ellipse("a", "b").angle)
    radii = np.hypot(*patch.get_patch_transform().inverted().transform(draws).T)
    assert np.mean(radii < 1) == pytest.approx(0.9, abs=0.01)
    assert fisher.figure_of_merit("a", "b") == pytest.approx(np.linalg.det(exact[:2, :2]) ** -0.5)


def test_singular_matrix_gives_infinite_errors_only_for_unconstrained_quantities():
    def compute_theory(x):
        return jnp.array([x[0] + x[1], x[0] + x[1] + x[2], 0 * x[3]])

    jacobian = Jacobian(Model(dict.fromkeys("abcd", WIDE), compute_theory, np.zeros(3), np.eye(3)))
    fisher = compute_fisher(jacobian, np.zeros(4), changed_theory=np.array([1.0, 3, 0]))
    fisher = fisher.without_bounds()
    expected = {"a": np.inf, "b": np.inf, "c": np.sqrt(2), "d": np.inf, "sum": 1}
    assert fisher.errors == pytest.approx(expected)
    assert_allclose(list(fisher.bias.values()), [np.nan, np.nan, 2, np.nan, 1])
    assert "nothing constrains a, b, d" in fisher.warnings[0]
    assert fisher.figure_of_merit("a", "c") == 0
    assert fisher.fixed("b").errors["a"] == pytest.approx(1)
    bounded = compute_fisher(jacobian, np.zeros(4), flat_as_normal=True)
    assert bounded.errors["d"] == pytest.approx(stats.uniform(scale=200).std())


def test_fit_reports_a_prior_bound_and_an_undefined_region(rng):
    design, data = rng.standard_normal((8, 2)), rng.standard_normal(8)
    data += design @ [-3, 2]
    priors = {"a": Prior(uniform=(0, 5)), "b": WIDE}
    fit = find_best_fit(Jacobian(Model(priors, lambda x: design @ x, data, np.eye(8))))
    assert fit.converged and fit.at_edge == ["a"]
    assert fit.params == pytest.approx(
        {"a": 0, "b": np.linalg.lstsq(design[:, 1:], data)[0][0]}, abs=1e-5
    )

    def compute_limited_theory(x):
        return jnp.where(x[0] > 1, design @ x, jnp.nan)

    stopped = find_best_fit(Jacobian(Model(priors, compute_limited_theory, data, np.eye(8))))
    assert not stopped.converged and "NOT CONVERGED" in stopped.warnings[0]


def test_further_starts_find_the_lower_of_two_minima():
    def compute_theory(x):
        return jnp.array([5 * (x[0] ** 2 - 1), x[0] + 1, x[1]])

    priors = {"a": Prior(uniform=(-3, 3.5)), "b": WIDE}
    jacobian = Jacobian(Model(priors, compute_theory, np.zeros(3), np.eye(3)))
    assert find_best_fit(jacobian, starts=1).params["a"] > 0
    fit = find_best_fit(jacobian, starts=8)
    assert fit.params["a"] == pytest.approx(-1, abs=1e-4)
    assert "several minima" in fit.warnings[0]


def test_p_value_is_uniform_when_priors_also_constrain_the_parameters(rng):
    design = rng.standard_normal((14, 8)) * [10, 10, 0.3, 0.3, 0.1, 0.01, 0.01, 0.01]
    priors = dict.fromkeys("abcdefg", Prior(normal=(0, 1))) | {"h": Prior(uniform=(-1, 1))}
    model = Model(priors, lambda x: design @ x, np.zeros(14), np.eye(14))
    jacobian, fits = Jacobian(model), []
    jacobian.linearize_derived = lambda vector: ({}, np.empty((0, 8)))
    for _ in range(250):
        truth = model.prior.from_unit_normal(rng.standard_normal(8))
        model.likelihood.data = design @ truth + rng.standard_normal(14)
        fits.append(find_best_fit(jacobian, starts=1))
    assert stats.kstest([fit.probability for fit in fits], "uniform").pvalue > 0.01
    naive = [replace(fit, effective_parameters=8).probability for fit in fits]
    assert stats.kstest(naive, "uniform").pvalue < 1e-6


@pytest.mark.slow
def test_des_y1_best_fit_is_the_mode_of_the_posterior(des):
    import jax

    fit = lj.fit(des)
    centre, sd = (np.array([of[name] for name in fit.params]) for of in (des.centre, fit.errors))
    compute_objective = jax.jit(
        jax.value_and_grad(
            lambda x: -des.log_posterior(dict(zip(fit.params, centre + sd * x, strict=True)))
        )
    )
    bounds = zip((des.prior.low - centre) / sd, (des.prior.high - centre) / sd, strict=True)
    optimum = optimize.minimize(
        compute_objective, 0 * sd, jac=True, bounds=list(bounds), options={"ftol": 1e-13}
    )
    assert des.log_posterior(fit.params) == pytest.approx(-optimum.fun, abs=1e-3)
    assert fit.chi2 == pytest.approx(-2 * des.log_likelihood(fit.params))
    assert fit.chi2 < -2 * des.log_likelihood(shared_data.paper_point(des))


@pytest.mark.slow
def test_lsst_y1_errors_match_differences_through_ccl(tmp_path):
    ccl_reference.raise_accuracy()
    changes = {"model": {"linear": "eisenstein_hu"}, "parameters": {"m_nu": None}}
    analysis, truth = ccl_fisher.lsst_y1(tmp_path, changes)
    forecast = lj.fisher(analysis, truth, ignore_bounds=True)
    theory = ccl_fisher.theory_function(analysis, ccl_reference.cosmology)
    expected = ccl_fisher.errors(analysis, theory, truth, 0.5)
    assert forecast.figure_of_merit() == pytest.approx(expected.pop("merit"), rel=0.02)
    assert {name: forecast.errors[name] for name in truth} == pytest.approx(expected, rel=0.01)
