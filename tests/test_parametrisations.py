"""Analyses with alternative parameters, constraints, and priors that leave a model's range."""

import math

import jax
import numpy as np
import pytest
import shared_data
import yaml
from numpy.testing import assert_allclose
from shared_data import merged

import limberjax as lj

GROWTH_CONFIG = {"data": {"fsigma8": "limberjack"}, "model": {"linear": "eisenstein_hu"}}


def build_growth_analysis(parameters, **sections):
    return lj.Analysis.from_dict(merged(GROWTH_CONFIG, {"parameters": parameters, **sections}))


def test_des_y1_likelihood_is_the_same_in_physical_densities_and_S8(des):
    point = shared_data.paper_point(des)
    h, Omega_m, Omega_b = point["h"], point["Omega_m"], point["Omega_b"]
    alternatives = {
        "omch2": (Omega_m - Omega_b) * h**2,
        "ombh2": Omega_b * h**2,
        "H0": 100 * h,
        "S8": point["sigma8"] * math.sqrt(Omega_m / 0.3),
    }
    priors = {name: {"uniform": [0.8 * x, 1.3 * x]} for name, x in alternatives.items()}
    changes = {"parameters": dict.fromkeys(["Omega_m", "Omega_b", "h", "sigma8"]) | priors}
    analysis = lj.Analysis.from_dict(
        merged(shared_data.config("des_y1"), changes), shared_data.ANALYSES
    )
    params = {name: (point | alternatives)[name] for name in analysis.parameter_names}
    assert abs(analysis.log_likelihood(params) - des.log_likelihood(point)) < 1e-8
    derived = analysis.derived(analysis.vector(params))
    assert list(derived) == ["sigma8", "sigma8_today", "Omega_m"]
    assert_allclose([derived["sigma8"], derived["Omega_m"]], [point["sigma8"], Omega_m], rtol=1e-14)
    assert des.boundaries == analysis.boundaries == []


def test_fixed_alternatives_and_expressions_leave_the_program_unchanged():
    def trace_program(parameters):
        analysis = build_growth_analysis({"sigma8": {"uniform": [0.5, 1]}} | parameters)
        return len(jax.make_jaxpr(analysis.log_likelihood_of_vector)(np.ones(1)).eqns)

    fixed = {"H0": 70, "ombh2": 0.022, "omch2": 0.12, "omnuh2": 0, "w0": "wa - 1"}
    assert trace_program(fixed) == trace_program({})


def test_range_is_found_through_an_alias_without_compiling(small_config, caplog):
    parameters = {"h": "hh", "hh": {"uniform": [0.4, 1.0]}, "ombh2": 0.022, "omch2": 0.11}
    config = merged(small_config, {"model": {"linear": "emulator"}, "parameters": parameters})
    with jax.log_compiles():
        analysis = lj.Analysis.from_dict(config)
    assert "Compiling" not in caplog.text
    ranges = [boundary.name for boundary in analysis.boundaries if boundary.kind == "range"]
    assert {"h >= 0.55 (the range of Emulator)", "h <= 0.91 (the range of Emulator)"} <= {*ranges}
    assert any("remove 40% of the prior" in note for note in analysis.notes)
    with pytest.raises(lj.InputError, match=r"h = 0\.5 is outside"):
        analysis.theory(analysis.centre | {"hh": 0.5})

    constrained = lj.Analysis.from_dict(config | {"constraints": ["0.55 < h < 0.91"]})
    assert {boundary.kind for boundary in constrained.boundaries} == {"constraint"}
    assert constrained.constraint_fraction == pytest.approx(0.6, rel=1e-3)


def test_margins_of_the_emulators_physical_densities_are_differentiable(small_config):
    parameters = {"ombh2": {"uniform": [0.001, 0.024]}, "h": 0.7}
    config = merged(small_config, {"model": {"linear": "emulator"}, "parameters": parameters})
    analysis = lj.Analysis.from_dict(config)
    names = [boundary.name for boundary in analysis.boundaries]
    row = next(index for index, name in enumerate(names) if name.startswith("Omega_b h^2 >="))
    jacobian = jax.jacfwd(analysis.compute_margins)(analysis.vector(analysis.centre))
    assert_allclose(jacobian[row], [0, 0, 1])


def test_constraint_on_a_derived_value_normalises_the_posterior():
    analysis = build_growth_analysis(
        {"sigma8": {"uniform": [0.5, 1.0]}},
        derived={"Sigma8": "2 * S8"},
        constraints=["Sigma8 > 1.8"],
    )
    assert 0.92 < analysis.centre["sigma8"] < 0.98
    assert analysis.derived(np.array([0.95]))["Sigma8"] == pytest.approx(1.9)
    inside, outside = {"sigma8": 0.95}, {"sigma8": 0.85}
    log_prior = analysis.log_posterior(inside) - analysis.log_likelihood(inside)
    assert log_prior == pytest.approx(math.log(10), abs=1e-3)
    assert analysis.log_likelihood(outside) == -np.inf
    with pytest.raises(lj.InputError, match=r"constraints\.0.* Sigma8 = 1\.7"):
        analysis.theory(outside)


def test_constraint_on_a_solved_value_matches_its_scaling_with_A_s():
    analysis = build_growth_analysis(
        {"A_s": {"uniform": [1e-9, 4e-9]}}, constraints=["sigma8 < 0.7"]
    )
    sigma8 = analysis.derived(np.array([1e-9]))["sigma8"]
    assert analysis.constraint_fraction == pytest.approx(((0.7 / sigma8) ** 2 - 1) / 3, rel=1e-3)


def test_resolved_config_keeps_alternatives_patterns_and_constraints(small_config):
    parameters = {"sigma8": None, "S8": 0.8, "omch2": {"uniform": [0.1, 0.2]}, "H0": 70}
    parameters |= {"Omega_b": "0.0224 / h**2", "*_dz": {"normal": [0, 0.01]}}
    sections = {"constraints": ["lens_dz < source_dz"], "derived": {"Omega_c": "Omega_c"}}
    analysis = lj.Analysis.from_dict(merged(small_config, {"parameters": parameters} | sections))
    resolved = lj.Analysis.from_dict(yaml.safe_load(analysis.config.to_yaml()))
    assert analysis.parameter_names == ["lens_b", "omch2", "lens_dz", "source_dz"]
    assert resolved.centre == analysis.centre
    assert resolved.derived_names == analysis.derived_names
    assert resolved.derived_names[-1] == "Omega_c"


def test_replacement_cosmology_must_agree_with_a_sampled_alternative():
    analysis = build_growth_analysis({"S8": {"uniform": [0.5, 1.0]}, "Omega_m": 0.3})
    cosmology = lj.Cosmology(sigma8=0.8, linear=lj.EisensteinHu())
    with pytest.raises(lj.InputError, match="S8"):
        analysis.theory({"S8": 0.7}, cosmology)


def test_constraint_that_needs_a_boltzmann_solver_is_rejected():
    pytest.importorskip("camb")
    with pytest.raises(lj.InputError, match=r"constraints reads sigma8.* Boltzmann solver"):
        build_growth_analysis(
            {"logA": {"uniform": [2, 4]}}, model={"linear": "camb"}, constraints=["sigma8 < 1"]
        )
