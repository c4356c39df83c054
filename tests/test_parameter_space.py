"""Expressions, patterns, derived values and alternative parameters, without an analysis."""

import math
from itertools import product

import jax
import numpy as np
import pytest

import limberjax as lj
from limberjax.config.cosmological_parameters import (
    declare_cosmological_parameters,
    get_default_parameters,
)
from limberjax.parameters.priors import Prior
from limberjax.parameters.space import ParameterSpace

UNIFORM, NORMAL = Prior(uniform=(0, 1)), Prior(normal=(0, 0.01))


def build_space(given, names=("a",), **sections):
    """Build a finalized space whose model reads `names`. Returns it and its free names."""
    space = ParameterSpace(given, **sections)
    for name in names:
        space.declare(name, 0.0)
    return space, list(space.finalize())


def build_cosmological_space(given, has_growth_model=False):
    space = ParameterSpace(given)
    declare_cosmological_parameters(
        space, has_own_amplitude=False, has_growth_model=has_growth_model
    )
    space.finalize()
    return space


def test_expression_has_closed_form_derivatives():
    space, names = build_space({"x": UNIFORM, "a": "-(x - 0.5)**2 / 4 + 2**b", "b": "3 * x"})
    assert names == ["x"]

    def evaluate(x):
        return space.build_values(x[None])["a"]

    x, rate = np.array(0.5), 3 * math.log(2)
    assert evaluate(x) == pytest.approx(2**1.5)
    assert jax.grad(evaluate)(x) == pytest.approx(rate * 2**1.5)
    assert jax.hessian(evaluate)(x) == pytest.approx(rate**2 * 2**1.5 - 0.5)


def test_expression_of_fixed_values_is_a_python_float_under_tracing():
    space, _ = build_space({"x": UNIFORM, "b": 3.0, "a": "b**2 - 9"}, names=("a", "x"))
    seen = []
    jax.make_jaxpr(lambda vector: seen.append(space.build_values(vector)["a"]))(np.ones(1))
    assert type(seen[0]) is float
    assert seen[0] == 0
    assert not space.is_free("a")


def test_names_may_contain_operators():
    given = {"x": UNIFORM, "y": 0.25, "x-y": 7.0, "a": "x-y", "b": "2 * 'x-y' + x - y"}
    values = build_space(given, names=("a", "b"))[0].build_values(np.array([0.5]))
    assert (values["a"], values["b"]) == (7.0, 14.25)


def test_stack_combines_fixed_free_and_computed_values():
    space, _ = build_space({"a": 2.0, "b": UNIFORM, "c": "3 * b"}, names="abc")
    np.testing.assert_allclose(space.build_values(np.array([0.5])).stack("cab"), [1.5, 2, 0.5])


@pytest.mark.parametrize(
    ("given", "sections", "message"),
    [
        ({"a": "b + 1", "b": "2 * a"}, {}, r"parameters\.a .* itself: a -> b -> a"),
        ({"a": "a"}, {}, r"parameters\.a .* itself"),
        ({"a": "2 * depht", "depth": 1.0}, {}, r"parameters\.a .* Did you mean 'depth'"),
        ({"a": "exp(b)", "b": 1.0}, {}, r"parameters\.a .* exp\(b\) is a function call"),
        ({"a": "b.real", "b": 1.0}, {}, r"parameters\.a .* b\.real is not arithmetic"),
        ({"a": "b^2", "b": 1.0}, {}, r"parameters\.a .* not arithmetic.*\*\*"),
        ({"a": "1 if b else 2", "b": 1.0}, {}, "not arithmetic"),
        ({"a": "True"}, {}, "not arithmetic"),
        ({"a": "2 *"}, {}, r"parameters\.a .* not a valid expression"),
        ({"a": "1; 2"}, {}, "not a valid expression"),
        ({"a": ""}, {}, "not a valid expression"),
        ({"a": "1+" * 300 + "1"}, {}, r"parameters\.a has 601 characters"),
        ({"a": "1 / b", "b": 0.0}, {}, r"parameters\.a .* inf, with b = 0"),
        ({"a": "b**0.5", "b": -1.0}, {}, r"parameters\.a .* nan, with b = -1"),
        ({"a": "9**9**9"}, {}, "evaluates to inf"),
        ({"b": "2 * a"}, {}, r"Nothing in this model reads parameters\.b"),
        ({"z*": UNIFORM}, {}, r"parameters\.z\* sets no parameter"),
        ({"a*": UNIFORM, "a": 1.0}, {}, r"parameters\.a\* sets no parameter"),
        ({"a*": UNIFORM}, {"derived": {"d": "a9"}}, "a9 matches the pattern"),
        ({}, {"derived": {"a": "2"}}, r"derived\.a .* already defined"),
        ({}, {"derived": {"d": "e", "e": "d + 1"}}, r"derived\.d .* itself"),
        ({}, {"derived": {"d": "unknown"}}, r"derived\.d .* 'unknown'"),
        ({}, {"constraints": ["a < 1", "a == 1"]}, r"constraints\.1 .* must be an inequality"),
        ({}, {"constraints": ["a < 1 and a > 0"]}, "must be an inequality"),
        ({}, {"constraints": ["abs(a) < 1"]}, r"constraints\.0 .* a function call"),
        ({}, {"constraints": ["unknown < 1"]}, r"constraints\.0 .* 'unknown'"),
    ],
)
def test_invalid_entry_names_its_key(given, sections, message):
    with pytest.raises(lj.InputError, match=message):
        build_space(given, **sections)


def test_pattern_gives_each_match_its_own_parameter_at_its_position():
    given = {"x": UNIFORM, "s*_m": NORMAL, "s2_m": 0.5, "y": UNIFORM, "s4*": UNIFORM}
    space, names = build_space(given, names=("y", "s1_m", "s2_m", "s3_m", "s4_m", "x"))
    assert names == ["x", "s1_m", "s3_m", "y", "s4_m"]
    assert [space[f"s{index}_m"] for index in (1, 2, 3, 4)] == [NORMAL, 0.5, NORMAL, UNIFORM]


def test_expression_may_read_a_match_that_is_declared_later():
    space = ParameterSpace({"s*": UNIFORM, "a": "2 * s1"})
    space.declare("a")
    assert space.is_free("a")
    space.declare("s1", 0.0)
    assert list(space.finalize()) == ["s1"]


def test_pattern_does_not_match_a_cosmological_parameter():
    space = ParameterSpace({"*_m": NORMAL})
    declare_cosmological_parameters(space, has_own_amplitude=False, has_growth_model=False)
    space.declare("source_m", 0.0)
    assert list(space.finalize()) == ["source_m"]
    assert space["Omega_m"] == 0.3


def test_quantile_of_an_expression_bounds_it():
    given = {"x": NORMAL, "y": NORMAL, "a": "1 - 2 * x", "b": "x - y", "c": "x**2"}
    space, _ = build_space(given, names="abc")
    quantiles = [[space.compute_quantile(name, sigmas) for sigmas in (-2, 2)] for name in "abc"]
    np.testing.assert_allclose(quantiles, [[0.96, 1.04], [-0.04, 0.04], [0, 4e-4]], atol=1e-15)


def test_constraint_reads_derived_values_and_chains():
    space, _ = build_space({"a": UNIFORM}, constraints=["1 <= d < 2"], derived={"d": "4 * a"})
    draws = np.array([[0.2, 0.25, 0.4, 0.5]])
    assert space.satisfies_constraints(space.build_values(draws)).tolist() == [0, 1, 1, 0]
    with pytest.raises(lj.InputError, match=r"constraints\.0, 'd < 2', is violated at d = 3"):
        space.check_constraints(space.build_values(np.array([0.75])))


def test_free_parameter_must_enter_through_a_name_that_has_an_effect():
    space = build_cosmological_space({"ombh2": 0.022, "h": UNIFORM})
    space.require_constrained(["Omega_b"], "it has no effect")
    with pytest.raises(lj.InputError, match="Omega_b is free through h, but it must be fixed"):
        space.require_fixed(["Omega_b"], "it must be fixed")
    space = build_cosmological_space({"ombh2": UNIFORM, "h": UNIFORM})
    with pytest.raises(lj.InputError, match="Omega_b is free through ombh2, but it has no effect"):
        space.require_constrained(["Omega_b"], "it has no effect")


def test_every_sufficient_set_gives_the_same_cosmology():
    ccl = pytest.importorskip("pyccl")
    reference = ccl.Cosmology(
        Omega_c=0.25, Omega_b=0.05, h=0.7, n_s=0.96, sigma8=0.8, m_nu=0.3, mass_split="equal"
    )
    Omega_m = reference["Omega_m"]
    groups = [
        {"Omega_m": Omega_m, "Omega_c": 0.25, "omch2": 0.1225, "ombch2": 0.147},
        {"Omega_b": 0.05, "ombh2": 0.0245},
        {"h": 0.7, "H0": 70.0},
        {"m_nu": 0.3, "omnuh2": 0.3 / 93.14},
        {"sigma8": 0.8, "S8": 0.8 * math.sqrt(Omega_m / 0.3)},
    ]
    for given in product(*(group.items() for group in groups)):
        space = build_cosmological_space(dict(given))
        for group in groups:
            for name, expected in group.items():
                assert type(space[name]) is float
                assert space[name] == pytest.approx(expected, rel=1e-5), (given, name)


def test_logA_is_the_natural_logarithm_of_1e10_A_s():
    assert build_cosmological_space({"logA": 3.0})["A_s"] == pytest.approx(2.00855369e-9, abs=1e-17)
    assert build_cosmological_space({"A_s": 1e-9})["logA"] == pytest.approx(2.302585093)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (("h", "H0"), "Both h and H0 .* redundant"),
        (("Omega_m", "omch2", "h"), "Both Omega_m and omch2"),
        (("S8", "logA"), "Both S8 and logA"),
        (("m_nu", "omnuh2"), "Both m_nu and omnuh2"),
        (("ombh2",), "insufficient: converting ombh2 .* h, H0"),
        (("omch2", "H0"), "insufficient: converting omch2 .* Omega_b, ombh2"),
        (("Omega_c",), "insufficient: converting Omega_c .* Omega_b, ombh2"),
        (("S8",), "insufficient: converting S8 .* Omega_m"),
        (("sigma8_today",), "sigma8_today is derived"),
    ],
)
def test_redundant_or_insufficient_set_is_rejected(given, message):
    with pytest.raises(lj.InputError, match=message):
        build_cosmological_space(dict.fromkeys(given, UNIFORM))


def test_Omega_c_does_not_need_the_hubble_constant():
    assert build_cosmological_space({"Omega_c": 0.25, "Omega_b": 0.04})["Omega_m"] == 0.29


def test_cycle_through_a_conversion_is_rejected():
    with pytest.raises(lj.InputError, match="Omega_m -> Omega_b -> Omega_m"):
        build_cosmological_space({"omch2": UNIFORM, "h": 0.7, "Omega_b": "0.15 * Omega_m"})


def test_sampled_S8_is_rejected_with_a_growth_model():
    with pytest.raises(lj.InputError, match=r"parameters\.S8 .* model\.growth"):
        build_cosmological_space({"S8": UNIFORM, "Omega_m": 0.3}, has_growth_model=True)


def test_alternative_replaces_only_its_own_default():
    defaults = get_default_parameters({"H0", "logA"})
    assert get_default_parameters(()).keys() - defaults.keys() == {"h", "sigma8"}
    assert build_cosmological_space({"H0": UNIFORM})["Omega_m"] == defaults["Omega_m"]
