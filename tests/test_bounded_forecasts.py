"""Errors and biases of posteriors that prior bounds truncate, and the search for the best fit."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from shared_data import merged
from test_fisher import WIDE, Model

import limberjax as lj
from limberjax.inference.best_fit import find_best_fit
from limberjax.inference.fisher import Fisher
from limberjax.inference.fisher_matrix import compute_fisher
from limberjax.inference.jacobian import Jacobian
from limberjax.parameters.priors import Prior
from limberjax.run_storage.forecast_directory import read_fisher, write_fit


def build_fisher(matrix, bounds, offset_pull=None):
    """Build a forecast at the origin, with the derived quantity a + b."""
    names, matrix = list("abc")[: len(bounds)], np.array(matrix, dtype=float)
    derived_gradients = np.array([[1.0, 1.0, 0.0][: len(names)]])
    fiducial = dict.fromkeys([*names, "sum"], 0.0)
    bounds = dict(zip(names, bounds, strict=True))
    return Fisher(names, fiducial, matrix, 0 * matrix, derived_gradients, bounds, offset_pull)


def integrate_moments(matrix, linear, bounds):
    """Compute the means and standard deviations of the parameters and a + b on a grid."""
    axes = [low + (high - low) * (np.arange(100) + 0.5) / 100 for low, high in bounds]
    points = np.reshape(np.meshgrid(*axes), (len(bounds), -1))
    weights = np.exp(linear @ points - np.sum(points * (matrix @ points), axis=0) / 2)
    columns = np.vstack([points, points[0] + points[1]])
    covariance = np.cov(columns, aweights=weights, ddof=0)
    return np.average(columns, axis=1, weights=weights), np.sqrt(np.diag(covariance))


@pytest.mark.parametrize("bounds", [(0, np.inf), (-0.1, 0.3), (-1, 50), (-1e4, 1e4)])
def test_one_bounded_parameter_has_truncated_normal_moments(bounds):
    covariance = np.array([[4, 1.6], [1.6, 1]])
    matrix, shift = np.linalg.inv(covariance), np.array([0.5, 0.1])
    fisher = build_fisher(matrix, [bounds, (-np.inf, np.inf)], matrix @ shift)
    before, after = (stats.truncnorm(*(np.array(bounds) - m) / 2, m, 2) for m in (0, shift[0]))
    # Given a, b is normal with the mean 0.4 a and the variance 0.36.
    assert fisher.errors["a"] == pytest.approx(before.std())
    assert fisher.errors["b"] == pytest.approx(np.hypot(0.4 * before.std(), 0.6))
    bias = after.mean() - before.mean()
    assert fisher.bias["a"] == pytest.approx(bias)
    assert fisher.bias["b"] == pytest.approx(0.1 + 0.4 * (bias - 0.5))
    conditional = stats.truncnorm(*np.array(bounds) / 1.2, scale=1.2)
    assert fisher.conditional_errors["a"] == pytest.approx(conditional.std())
    assert_allclose(fisher.without_bounds().covariance(), covariance)


@pytest.mark.parametrize("weak_constraint", [0.0, 0.3])
def test_degenerate_parameters_match_integration_over_the_prior(weak_constraint):
    design = np.array([[5, 1, 2], [0, weak_constraint, 0], [1, 0, -0.5]])
    bounds = [(-2, 2), (-0.5, 1), (-0.4, 0.4)]
    matrix, offset_pull = design.T @ design, design.T @ [1.0, 1.0, -1.5]
    fisher = build_fisher(matrix, bounds, offset_pull)
    means, errors = integrate_moments(matrix, np.zeros(3), bounds)
    shifted_means, _ = integrate_moments(matrix, offset_pull, bounds)
    assert_allclose(list(fisher.errors.values()), errors, rtol=0.01)
    assert_allclose(list(fisher.bias.values()), shifted_means - means, atol=0.005)
    assert "prior bounds of b, c" in fisher.warnings[-1]
    assert not fisher.without_bounds().errors["b"] < 1.5


def test_unconstrained_parameter_has_its_priors_width():
    fisher = build_fisher(np.diag([1e4, 0]), [(-1, 1), (-1e-9, 4e-9)])
    assert fisher.errors["a"] == pytest.approx(0.01)
    assert fisher.errors["b"] / 5e-9 == pytest.approx(12**-0.5)
    assert "only prior bounds constrain b" in fisher.warnings[0]


def test_bias_does_not_cross_a_bound():
    assert build_fisher([[1]], [(0, 5)], np.array([-3.0])).bias["a"] == 0
    assert 0.29 < build_fisher([[1]], [(-0.3, 0.3)], np.array([1e3])).bias["a"] < 0.3


def test_fit_on_a_bound_has_the_posteriors_width_and_round_trips(tmp_path):
    priors = {"a": Prior(uniform=(0.3, 0.5)), "b": WIDE}
    model = Model(priors, lambda x: x, np.array([0.8, 0]), np.diag([0.03**2, 1]))
    fit = find_best_fit(Jacobian(model))
    expected = stats.truncnorm(-0.5 / 0.03, -0.3 / 0.03, scale=0.03).std()
    assert fit.at_edge == ["a"]
    assert fit.errors["a"] == pytest.approx(expected, rel=1e-4)
    write_fit(tmp_path, fit)
    assert read_fisher(tmp_path / "fit.json")[0].errors == pytest.approx(fit.errors)


def test_default_search_finds_a_minimum_near_a_prior_bound():
    # The basin of the lower minimum, a > 4.2, is 8% of the prior.
    def compute_theory(x):
        return jnp.array([20 * (x[0] - 3.6) * (x[0] - 4.8), x[0] - 4.8, x[1]])

    priors = {"a": Prior(uniform=(-5, 5)), "b": WIDE}
    jacobian = Jacobian(Model(priors, compute_theory, np.zeros(3), np.eye(3)))
    for seed in range(8):
        fit = find_best_fit(jacobian, seed=seed)
        assert fit.params["a"] == pytest.approx(4.8, abs=1e-4)
        assert "one at a = 3.602 is only 1.44 higher" in fit.warnings[0]


def test_minimum_where_the_theorys_derivative_vanishes_has_converged():
    priors = {"a": Prior(uniform=(-1, 2)), "b": WIDE}
    model = Model(priors, lambda x: jnp.array([x[0] ** 2, x[1]]), np.array([-1.0, 0]), np.eye(2))
    fit = find_best_fit(Jacobian(model))
    assert fit.converged and fit.chi2 == pytest.approx(1, abs=1e-4)


def test_fit_names_a_parameter_far_from_its_normal_prior():
    priors = {"a": Prior(normal=(1, 0.1)), "b": Prior(normal=(0, 1))}
    model = Model(priors, lambda x: x, np.array([-4.4, 1.0]), np.diag([0.01, 1]))
    (warning,) = find_best_fit(Jacobian(model)).warnings
    assert "a = -1.7 is 27.0 sigma below" in warning


def test_fit_names_parameters_that_violate_a_correlated_prior():
    groups = [(["a", "b"], np.linalg.cholesky([[1, 0.99], [0.99, 1]]).T)]
    priors = dict.fromkeys("ab", Prior(normal=(0, 1)))
    model = Model(priors, lambda x: x, np.array([1.0, -1.0]), 1e-10 * np.eye(2), groups)
    expected = 1.99 / np.sqrt(1 - 0.99**2)
    assert find_best_fit(Jacobian(model)).prior_offsets == pytest.approx(
        {"a": expected, "b": -expected}
    )


@pytest.mark.parametrize(("start", "high", "end"), [(0, 1, 0.06), (0, 0.04, 0.04), (0.04, 0.04, 0)])
def test_secant_replaces_the_derivative_below_its_end(start, high, end):
    priors = {"a": Prior(uniform=(0, high)), "b": WIDE}
    jacobian = Jacobian(Model(priors, lambda x: x**2, np.zeros(2), np.eye(2)), {"a": 0.06})
    fisher = compute_fisher(jacobian, np.array([start, 1.0]))
    assert_allclose(np.diag(fisher.data_matrix), [(start + end) ** 2, 4])
    assert "finite difference" in fisher.notes[0]


def test_fit_with_no_free_parameters_reports_chi2():
    config = {"data": {"fsigma8": "limberjack"}, "model": {"linear": "bbks"}, "parameters": {}}
    analysis = lj.Analysis.from_dict(config)
    residuals = np.asarray(analysis.theory({})) - analysis.data
    chi2 = residuals @ np.linalg.solve(analysis.covariance, residuals)
    fit = lj.fit(analysis)
    assert fit.probability == pytest.approx(stats.chi2(len(residuals)).sf(chi2))
    assert fit.values["S8"] == pytest.approx(0.81) and fit.errors["S8"] == 0
    with pytest.raises(lj.InputError, match="no errors to forecast"):
        lj.fisher(analysis)


@pytest.mark.slow
def test_des_y3_feedback_bias_stays_inside_the_priors(survey_data):
    priors = {"Omega_m": (0.2, 0.6), "h": (0.55, 0.91), "Omega_b": (0.03, 0.066)}
    priors |= {"n_s": (0.87, 1.07), "A_s": (5e-10, 5e-9), "A_IA": (-5, 5)}
    config = {
        "data": {"twopoint": str(survey_data / "stage3/des_y3/des_y3_shear_227.fits")},
        "model": {"linear": "eisenstein_hu", "baryons": "a_mod", "limber_above": 0},
        "parameters": {name: {"uniform": bounds} for name, bounds in priors.items()},
    }
    analysis, changed = (
        lj.Analysis.from_dict(merged(config, {"parameters": {"A_mod": value}}))
        for value in (1, 0.9)
    )
    forecast = lj.fisher(analysis, {"Omega_m": 0.3, "A_s": 2e-9, "A_IA": 0.5}, changed=changed)
    assert forecast.without_bounds().errors["h"] > 0.36
    for name, (low, high) in priors.items():
        assert forecast.errors[name] < (high - low) / 12**0.5
        assert low < forecast.fiducial[name] + forecast.bias[name] < high
    assert -forecast.errors["S8"] < forecast.bias["S8"] < 0
