"""Fits and forecasts with constraints and non-Gaussian terms, against closed forms."""

import json

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from test_fisher import WIDE, Model, draw_covariance

from limberjax.errors import InputError
from limberjax.inference.best_fit import find_best_fit
from limberjax.inference.fisher import Fisher
from limberjax.inference.fisher_matrix import compute_fisher
from limberjax.inference.jacobian import Jacobian
from limberjax.inference.linear_constraints import LinearConstraint
from limberjax.inference.quadratic_program import solve_quadratic_program
from limberjax.parameters.priors import Prior
from limberjax.run_storage.forecast_directory import read_fisher, write_fit

PAIR = dict.fromkeys("ab", Prior(uniform=(-10, 10)))


def build_jacobian(data, covariance=None, priors=PAIR, **options):
    """Build the derivatives of a target whose Gaussian part measures the parameters directly."""
    data = np.array(data, dtype=float)
    covariance = np.eye(len(data)) if covariance is None else covariance
    return Jacobian(Model(priors, lambda x: x[: len(data)], data, covariance, **options))


def build_forecast(matrix, constraints, bounds=(-np.inf, np.inf), offset_pull=None):
    """Build a forecast of a and b at the origin, with the derived parameter a + b."""
    return Fisher(
        ["a", "b"],
        dict.fromkeys(["a", "b", "sum"], 0.0),
        np.array(matrix, dtype=float),
        np.zeros((2, 2)),
        np.ones((1, 2)),
        dict.fromkeys("ab", bounds),
        offset_pull,
        constraints=tuple(
            LinearConstraint(name, margin, np.array(gradient, dtype=float))
            for name, margin, gradient in constraints
        ),
    )


def test_quadratic_program_satisfies_the_optimality_conditions(rng):
    for _ in range(50):
        root = rng.standard_normal((5, 5)) * 10.0 ** rng.uniform(-2, 3, 5)
        hessian, gradient = root @ root.T + 1e-6 * np.eye(5), 100 * rng.standard_normal(5)
        normals, margins = rng.standard_normal((12, 5)), rng.random(12)
        step, multipliers = solve_quadratic_program(hessian, gradient, normals, margins)
        slack = margins + normals @ step
        assert slack.min() > -1e-10 and multipliers.min() >= 0
        assert_allclose(slack[multipliers > 0], 0, atol=1e-10)
        imbalance = gradient + hessian @ step - multipliers @ normals
        assert np.linalg.norm(imbalance) < 1e-4 * np.linalg.norm(gradient)
    incompatible = np.array([[1.0], [-1.0]]), -np.ones(2)
    assert np.isnan(solve_quadratic_program(np.eye(1), np.zeros(1), *incompatible)[0]).all()


def test_gaussian_term_gives_the_same_fit_through_either_route(rng):
    # Units as unlike as those of A_s and h.
    units = np.array([1, 1e-9, 1e3])
    design, data = rng.standard_normal((9, 3)) / units, rng.standard_normal(9)
    priors = {"a": Prior(normal=(1, 0.5))}
    priors |= {"b": Prior(uniform=(-1e-7, 1e-7)), "c": Prior(uniform=(-1e5, 1e5))}

    def compute_log_likelihood(x):
        return -jnp.sum((design[6:] @ x - data[6:]) ** 2) / 2

    split = Model(priors, lambda x: design[:6] @ x, data[:6], np.eye(6), (), compute_log_likelihood)
    fit = find_best_fit(Jacobian(split))
    covariance = np.linalg.inv(design.T @ design + np.diag([4, 0, 0]))
    expected = covariance @ (design.T @ data + [4, 0, 0])
    squares = (design @ expected - data) ** 2
    assert fit.converged and not fit.warnings
    assert_allclose(list(fit.params.values()), expected, rtol=1e-4)
    assert_allclose(fit.laplace.covariance(), covariance, rtol=1e-8)
    assert fit.chi2 == pytest.approx(squares[:6].sum(), abs=1e-3)
    assert fit.non_gaussian_log_likelihood == pytest.approx(-squares[6:].sum() / 2, abs=1e-3)
    hat_matrix = design[:6] @ covariance @ design[:6].T
    assert fit.degrees_of_freedom == pytest.approx(6 - np.trace(hat_matrix), abs=1e-3)


def test_poisson_term_has_its_closed_form_maximum_and_error():
    # 25 counts with the mean a + b, beside a measurement b = 1 +- 1.
    def compute_log_likelihood(x):
        return 25 * jnp.log(x[0] + x[1]) - (x[0] + x[1])

    priors = {"b": WIDE, "a": Prior(uniform=(-100, 200))}
    fit = find_best_fit(build_jacobian([1], priors=priors, non_gaussian=compute_log_likelihood))
    assert fit.converged and fit.params == pytest.approx({"a": 24, "b": 1}, abs=1e-3)
    assert fit.errors == pytest.approx({"a": 26**0.5, "b": 1, "sum": 5}, rel=1e-4)


def test_fit_follows_the_kink_of_a_non_gaussian_term():
    # The term holds the minimum on a = b, where the data (3, 1) give a = b = 2.
    jacobian = build_jacobian([3, 1], non_gaussian=lambda x: -50 * abs(x[0] - x[1]))
    fit = find_best_fit(jacobian)
    assert fit.converged and fit.params == pytest.approx({"a": 2, "b": 2}, abs=1e-3)


def test_search_finds_the_higher_mode_of_a_non_gaussian_term():
    def compute_log_likelihood(x):
        return jnp.logaddexp(-2 * (x[1] - 0.5) ** 2, 1 - 2 * (x[1] - 8.5) ** 2)

    jacobian = build_jacobian([0], non_gaussian=compute_log_likelihood)
    assert find_best_fit(jacobian, starts=1).params["b"] == pytest.approx(0.5, abs=1e-3)
    fit = find_best_fit(jacobian, starts=2)
    assert fit.params["b"] == pytest.approx(8.5, abs=1e-3)
    assert "one at b = 0.5 is only 2.00 higher" in fit.warnings[0]


def test_negative_curvature_is_kept_unless_the_posterior_is_convex():
    # A Cauchy term has the curvature 2 (1 - b^2) / (1 + b^2)^2, which is -0.24 at b = 2.
    options, point = {"non_gaussian": lambda x: -jnp.log1p(x[1] ** 2)}, np.array([0.0, 2.0])
    concave = compute_fisher(build_jacobian([0, 0], **options), point).without_bounds()
    assert concave.errors["b"] == pytest.approx(0.76**-0.5) and not concave.warnings
    convex = compute_fisher(build_jacobian([0], **options), point)
    assert "convex in b at" in convex.warnings[0]
    assert convex.errors["b"] == pytest.approx(20 / 12**0.5)
    assert convex.conditional_errors["b"] == pytest.approx(20 / 12**0.5)
    assert not convex.fixed("b").warnings


@pytest.mark.parametrize("kind", ["constraint", "physical", "range"])
def test_fit_on_a_linear_boundary_has_the_closed_form_optimum_and_errors(rng, kind, tmp_path):
    covariance, data, ones = 0.1 * draw_covariance(rng, 2), np.array([1.5, 0.5]), np.ones(2)
    boundaries = {("a + b < 1", kind): lambda x: 1 - x[0] - x[1]}
    fit = find_best_fit(build_jacobian(data, covariance, boundaries=boundaries))
    variance = ones @ covariance @ ones
    assert_allclose(list(fit.params.values()), data - covariance @ ones / variance, atol=1e-5)
    assert fit.active_boundaries == {"a + b < 1": kind} and not fit.at_edge
    assert fit.converged == (kind != "range")
    assert "a + b < 1" in fit.warnings[0]
    assert ("NOT CONVERGED" in fit.warnings[0]) == (kind == "range")
    expected = stats.truncnorm(-np.inf, -(variance**-0.5), scale=variance**0.5).std()
    assert fit.errors["sum"] == pytest.approx(expected, rel=1e-5)
    write_fit(tmp_path, fit)
    stored, converged = read_fisher(tmp_path / "fit.json")
    assert stored.errors == pytest.approx(fit.errors) and converged == fit.converged
    assert json.loads((tmp_path / "fit.json").read_text())["active_boundaries"] == {
        "a + b < 1": kind
    }


@pytest.mark.parametrize("sign", [1, -1])
def test_fit_follows_a_curved_constraint(sign):
    # The data lie outside a disc that holds the prior, or inside one that is cut from it.
    data, errors = np.array([3.0, 4.0]) / (1 if sign > 0 else 10), np.array([0.01, 0.3])
    boundaries = {("disc", "constraint"): lambda x: sign * (1 - x[0] ** 2 - x[1] ** 2)}
    fit = find_best_fit(build_jacobian(data, np.diag(errors**2), boundaries=boundaries))

    def compute_chi2(angle):
        return np.sum(((np.array([np.cos(angle), np.sin(angle)]) - data) / errors) ** 2)

    expected = optimize.minimize_scalar(compute_chi2, bounds=(0, 1.5), options={"xatol": 1e-10})
    assert fit.converged and list(fit.active_boundaries) == ["disc"]
    assert_allclose(list(fit.params.values()), [np.cos(expected.x), np.sin(expected.x)], atol=1e-4)
    assert fit.chi2 == pytest.approx(expected.fun, abs=1e-2)


def test_fit_stops_in_the_corner_of_a_constraint_and_a_bound():
    priors = {"a": Prior(uniform=(-1, 0.2)), "b": Prior(uniform=(-2, 2))}
    boundaries = {("a + b < 1", "constraint"): lambda x: 1 - x[0] - x[1]}
    fit = find_best_fit(build_jacobian([5, 2], priors=priors, boundaries=boundaries))
    assert fit.converged and fit.params == pytest.approx({"a": 0.2, "b": 0.8})
    assert fit.at_edge == ["a"] and list(fit.active_boundaries) == ["a + b < 1"]


def test_fit_passes_a_boundary_on_the_way_to_an_interior_optimum():
    boundaries = {("disc", "range"): lambda x: (x[0] - 2) ** 2 + (x[1] - 0.1) ** 2 - 1}
    fit = find_best_fit(build_jacobian([4, 0], 0.01 * np.eye(2), boundaries=boundaries), starts=1)
    assert fit.converged and not fit.warnings
    assert fit.params == pytest.approx({"a": 4, "b": 0}, abs=1e-4)


def test_random_starts_satisfy_a_constraint_that_keeps_little_of_the_prior():
    boundaries = {("disc", "constraint"): lambda x: 1e-4 - x[0] ** 2 - x[1] ** 2}
    fit = find_best_fit(build_jacobian([3, 4], boundaries=boundaries))
    assert fit.params == pytest.approx({"a": 0.006, "b": 0.008}, abs=1e-5)


def test_forecast_is_truncated_by_constraints_and_not_by_ranges():
    for kind, expected in [("constraint", stats.halfnorm.std()), ("range", 1)]:
        jacobian = build_jacobian([0, 0], boundaries={("a > 0", kind): lambda x: x[0]})
        forecast = compute_fisher(jacobian, np.zeros(2))
        assert forecast.errors["a"] == pytest.approx(expected)
        assert forecast.without_bounds().errors["a"] == pytest.approx(1)


@pytest.mark.parametrize("low", [-np.inf, -0.2])
def test_constrained_direction_has_truncated_normal_moments(low):
    covariance, shift = np.array([[4, 1.6], [1.6, 1]]), np.array([-0.5, 0.4])
    constraints = [("upper", 1.0, [-2, -2])] + [("lower", -low, [1, 1])] * int(np.isfinite(low))
    matrix = np.linalg.inv(covariance)
    forecast = build_forecast(matrix, constraints, offset_pull=matrix @ shift)
    sd = covariance.sum() ** 0.5
    before, after = (stats.truncnorm((low - m) / sd, (0.5 - m) / sd, m, sd) for m in (0, -0.1))
    assert forecast.errors["sum"] == pytest.approx(before.std())
    # The regression of a on a + b is not changed by a cut in a + b.
    slope = 5.6 / sd**2
    assert forecast.errors["a"] ** 2 == pytest.approx(4 - slope**2 * (sd**2 - before.var()))
    bias = after.mean() - before.mean()
    assert forecast.bias["sum"] == pytest.approx(bias)
    assert forecast.bias["a"] == pytest.approx(-0.5 + slope * (bias + 0.1))
    conditional = stats.truncnorm(low / 1.2, 0.5 / 1.2, scale=1.2).std()
    assert forecast.conditional_errors["a"] == pytest.approx(conditional)
    assert forecast.fixed("b").errors["a"] == pytest.approx(conditional)
    assert "truncated by upper" in forecast.warnings[0]
    assert "constraint upper is within two sigma" in forecast.without_bounds().warnings[0]


def test_constraint_and_bounds_together_match_integration():
    matrix = np.array([[1.0, 0.3], [0.3, 2.0]])
    forecast = build_forecast(matrix, [("a + b < 0.3", 0.3, [-1, -1])], bounds=(-1, 1))
    a, b = np.meshgrid(*[np.linspace(-1, 1, 801)] * 2)
    weights = np.exp(-(a**2 + 0.6 * a * b + 2 * b**2) / 2) * (a + b < 0.3)
    covariance = np.cov([a.ravel(), b.ravel(), (a + b).ravel()], aweights=weights.ravel())
    assert_allclose(list(forecast.errors.values()), np.sqrt(np.diag(covariance)), rtol=0.05)


def test_bias_does_not_cross_a_constraint():
    forecast = build_forecast(np.eye(2), [("a + b < 0", 0, [-1, -1])], offset_pull=np.array([4, 2]))
    assert [forecast.bias[name] for name in "ab"] == pytest.approx([1, -1])


def test_derived_name_that_is_also_free_has_one_row():
    jacobian = build_jacobian([1, 2])
    jacobian.target.derived = lambda x: {"twice": 2 * x[1], "a": x[0], "constant": 0 * x[0] + 3}
    laplace = find_best_fit(jacobian).laplace
    errors = laplace.errors
    assert list(errors) == ["a", "b", "twice", "constant"]
    assert list(errors.values()) == pytest.approx([1, 1, 2, 0])
    with pytest.raises(InputError, match="prior on constant would have no effect"):
        laplace.with_priors({"constant": 1})
