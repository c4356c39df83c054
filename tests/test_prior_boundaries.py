"""The boundaries inside the priors, and the prior mass that they remove, against closed forms."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import ndtr

import limberjax as lj
from limberjax.numerics.batch_evaluation import BatchFunction
from limberjax.parameters.boundaries import Boundaries
from limberjax.parameters.priors import JointPrior, Prior
from limberjax.parameters.space import ParameterSpace
from limberjax.validity import Limit

UNIFORM, NORMAL = Prior(uniform=(0, 1)), Prior(normal=(0, 1))


def build_boundaries(given, constraints=(), get_limits=lambda values: [], correlations=()):
    space = ParameterSpace(given, constraints)
    for name in given:
        space.declare(name)
    prior = JointPrior(space.finalize(), correlations)
    return Boundaries(space, prior, lambda values: [("Model", get_limits(values))])


@pytest.mark.parametrize(
    ("prior", "constraints", "expected"),
    [
        (UNIFORM, ["x < y"], 0.5),
        (UNIFORM, ["x + y < 0.1"], 0.005),
        (UNIFORM, ["x < y < z"], 1 / 6),
        (UNIFORM, ["x**2 + y**2 + z**2 < 0.25"], math.pi / 48),
        (UNIFORM, ["x > 0.4", "y <= 0.3"], 0.18),
        (UNIFORM, ["(x - 0.75)**0.5 >= 0"], 0.25),
        (NORMAL, ["x + y + z > 1"], ndtr(-1 / math.sqrt(3))),
    ],
)
def test_constraint_fraction_matches_closed_form(prior, constraints, expected):
    boundaries = build_boundaries(dict.fromkeys("xyz", prior), constraints)
    assert boundaries.constraint_fraction == pytest.approx(expected, rel=2e-3)
    assert {boundary.kind for boundary in boundaries.crossed} == {"constraint"}
    assert (boundaries.compute_margins(boundaries.reference_point) > 1e-3).all()


def test_constraint_fraction_uses_prior_correlations_and_is_deterministic():
    factor = np.linalg.cholesky([[1, 0.1, 0.6], [0.1, 1, 0], [0.6, 0, 1]], upper=True)
    first, second = (
        build_boundaries(
            dict.fromkeys("xyz", NORMAL), ["x + z > 2"], correlations=[("xyz", factor)]
        )
        for _ in range(2)
    )
    assert first.constraint_fraction == pytest.approx(ndtr(-2 / math.sqrt(3.2)), rel=2e-3)
    assert first.constraint_fraction == second.constraint_fraction
    np.testing.assert_array_equal(first.reference_point, second.reference_point)


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        (["x < 0.5", "x > 2"], r"constraints\.1 \(x > 2\) leaves no prior"),
        (["x < 0.3", "x > 0.6"], r"combination of constraints\.0 .* constraints\.1 .* no prior"),
        (["fixed < 1"], r"constraints\.0 \(fixed < 1\) leaves no prior"),
    ],
)
def test_constraint_that_leaves_no_prior_is_rejected(constraints, message):
    with pytest.raises(lj.InputError, match=message):
        build_boundaries({"x": UNIFORM, "fixed": 1.0}, constraints)


def test_boundaries_outside_the_priors_are_omitted():
    boundaries = build_boundaries(
        {"x": UNIFORM}, ["x < 2"], lambda values: [Limit("x", values["x"], 0, 1)]
    )
    assert (boundaries.crossed, boundaries.notes) == ([], [])
    assert (boundaries.constraint_fraction, boundaries.range_fraction) == (1, 0)
    assert boundaries.compute_margins(np.array([0.5])).shape == (0,)


def test_range_is_found_through_an_expression():
    boundaries = build_boundaries(
        {"unrelated": NORMAL, "x": UNIFORM, "a": "x**2"},
        get_limits=lambda values: [Limit("a", values["a"], 0.64, 2)],
    )
    assert boundaries.crossed == [("a >= 0.64 (the range of Model)", "range")]
    assert boundaries.constraint_fraction == 1
    assert boundaries.range_fraction == pytest.approx(0.8, abs=1e-3)
    assert "80% of the prior" in boundaries.notes[0]
    assert boundaries.reference_point[0] == 0
    assert 0.85 < boundaries.reference_point[1] < 0.95
    outside = np.array([0.0, 0.5])
    np.testing.assert_allclose(boundaries.compute_margins(outside), [-0.39])
    np.testing.assert_allclose(jax.jacrev(boundaries.compute_margins)(outside), [[0, 1]])


def test_range_is_found_at_a_corner_that_no_draw_reaches():
    boundaries = build_boundaries(
        dict.fromkeys("xyz", UNIFORM),
        get_limits=lambda values: [Limit("sum", values.stack("xyz").sum(), high=2.999)],
    )
    assert [boundary.kind for boundary in boundaries.crossed] == ["range"]


@pytest.mark.parametrize(
    ("constraint", "kinds"),
    [("x + y < 1.5", ["constraint"]), ("x + y < 1.50001", ["constraint", "range"])],
)
def test_constraint_replaces_a_range_only_if_it_covers_it(constraint, kinds):
    boundaries = build_boundaries(
        dict.fromkeys("xy", UNIFORM),
        [constraint],
        lambda values: [Limit("sum", values["x"] + values["y"], high=1.5)],
    )
    assert [boundary.kind for boundary in boundaries.crossed] == kinds


def test_physical_limit_replaces_an_equal_range():
    boundaries = build_boundaries(
        {"x": NORMAL},
        get_limits=lambda values: [
            Limit("x", values["x"], 0),
            Limit("x", values["x"], 0, physical_bound="low"),
        ],
    )
    assert boundaries.crossed == [("x >= 0", "physical")]
    assert boundaries.range_fraction == 0
    assert boundaries.reference_point[0] > 0.5


def test_reference_point_is_valid_in_a_region_that_is_not_convex():
    boundaries = build_boundaries({"x": NORMAL}, ["x**2 > 1"])
    assert abs(boundaries.reference_point[0]) > 1


def test_priors_without_a_valid_point_are_rejected():
    with pytest.raises(lj.InputError, match=r"100% of their draws violate x >= 2 .* Advice"):
        build_boundaries(
            {"x": UNIFORM}, get_limits=lambda values: [Limit("x", values["x"], 2, hint="Advice")]
        )


def compute_arithmetic(vector):
    x, y, z = jnp.unstack(vector)
    table = jnp.sqrt(np.arange(1.0, 7).reshape(2, 3) * x**2 + jnp.exp(y))
    return jnp.concatenate(
        [
            table @ vector,
            np.arange(8.0).reshape(4, 2) @ table.T.reshape(2, 3).max(axis=1),
            jnp.where(
                (z > 0) & (x <= y), jnp.log1p(abs(vector[np.array([2, 0])])), -vector[1:] / z
            ),
            jnp.nan_to_num(jnp.stack([z**0.5, (x > 0) * jnp.minimum(y, vector[2])]), nan=-1),
        ]
    )


@pytest.mark.parametrize(
    ("function", "is_compiled"), [(compute_arithmetic, False), (jnp.sort, True)]
)
def test_batch_function_matches_jax_and_compiles_only_if_needed(function, is_compiled, rng, caplog):
    vectors = rng.normal(size=(600, 3))
    with jax.log_compiles():
        actual = BatchFunction(function, 3)(vectors)
    assert ("Compiling" in caplog.text) == is_compiled
    np.testing.assert_allclose(actual, jax.jit(jax.vmap(function))(vectors), rtol=1e-10)
