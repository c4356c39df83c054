"""Inputs that could be ignored or misread without an error: names, limits, defaults and truths."""

import warnings

import jax
import numpy as np
import pytest
import yaml

import limberjax as lj
from limberjax.parameters.priors import JointPrior, Prior

MODULE = """
import jax

import limberjax as lj


class Power(lj.Likelihood):
    reads = ("nonlinear",)

    def log_likelihood(self, cosmo):
        return -cosmo.compute_ln_power(jax.numpy.zeros(1), jax.numpy.zeros(1)).sum()


class Feedback(lj.NonlinearModel):
    heat: float = 7.8

    def ln_power(self, linear, background, ln_k, z):
        return lj.HMcode(self.heat).ln_power(linear, background, ln_k, z)


class Binned(lj.NonlinearModel):
    a_1: float = 0.0
    a_2: float = 0.0

    def ln_power(self, linear, background, ln_k, z):
        return linear.ln_power(ln_k, z) + self.a_1 + self.a_2 * z


class Nested(lj.NonlinearModel):
    fraction: float = 1.0

    def ln_power(self, linear, background, ln_k, z):
        def compute_ln_power(fraction):
            return lj.AMod(Binned(), fraction).ln_power(linear, background, ln_k, z)

        return jax.jit(compute_ln_power)(self.fraction)


@jax.jit
def compute_residual(cosmo):
    return cosmo.hubble(0.0) - 70 * cosmo.params.n_s


class Jitted(lj.Likelihood):
    def log_likelihood(self, cosmo):
        return -compute_residual(cosmo) ** 2
"""
HUBBLE = {"parameter_gaussian": {"parameters": ["H0"], "mean": [73], "covariance": [[1]]}}
POWER = {"likelihood": "input_models:Power"}
FREE_H = {"h": {"uniform": [0.6, 0.9]}}
UNIT = {"uniform": [0.5, 1.0]}
NEGATIVE = {"uniform": [-2, -0.5]}


@pytest.fixture(scope="module")
def build_analysis(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    (directory / "input_models.py").write_text(MODULE)

    def build(data=HUBBLE, parameters=FREE_H, **sections):
        return lj.Analysis.from_dict({"data": data, "parameters": parameters} | sections, directory)

    return build


def make_model(class_name):
    return {"linear": "bbks", "nonlinear": f"input_models:{class_name}"}


@pytest.mark.parametrize(
    ("parameters", "sections", "message"),
    [
        ({"w": NEGATIVE}, {"constraints": ["w + wa < 0"]}, r"parameters\.w is free, but only"),
        ({"sigma_8": UNIT}, {"derived": {"x": "2 * sigma_8"}}, "Did you mean 'sigma8'"),
        ({"w0": NEGATIVE}, {}, "w0 is free, but .* no likelihood"),
        ({}, {"model": {"limber_above": 50}}, "limber_above is 50, but data has no two-point"),
    ],
)
def test_unread_input_is_rejected(build_analysis, parameters, sections, message):
    with pytest.raises(lj.InputError, match=message):
        build_analysis(parameters=FREE_H | parameters, **sections)


def test_range_of_a_wrapped_model_is_a_boundary(build_analysis):
    analysis = build_analysis(POWER, {"heat": {"uniform": [6, 9]}}, model=make_model("Feedback"))
    assert analysis.boundaries == [("log10_T_AGN >= 7 (the range of HMcode)", "range")]
    assert analysis.valid_region.range_fraction == pytest.approx(1 / 3, abs=1e-3)
    assert jax.grad(lambda x: analysis.compute_margins(x)[0])(np.array([6.5])) == pytest.approx(1)
    analysis.check_point({"heat": 7.5})
    with pytest.raises(lj.InputError, match=r"log10_T_AGN = 6\.5 is outside .* HMcode"):
        analysis.check_point({"heat": 6.5})


def test_wrapped_model_under_jit_gives_a_note(build_analysis):
    analysis = build_analysis(POWER, {"fraction": {"uniform": [0, 3]}}, model=make_model("Nested"))
    assert any(note.startswith("AMod is called under jit") for note in analysis.notes)


def test_resolved_config_keeps_a_pattern_prior(build_analysis):
    analysis = build_analysis(POWER, {"a_*": UNIT}, model=make_model("Binned"))
    assert not any("a_1" in note for note in analysis.notes)
    resolved = lj.Analysis.from_dict(yaml.safe_load(analysis.config.to_yaml()))
    assert resolved.parameter_names == ["a_1", "a_2"]
    config = build_analysis(POWER, {"a_*": UNIT, "a_1": 0.0}, model=make_model("Binned")).config
    assert "a_1" in config.model_dump(exclude_defaults=True)["parameters"]


def test_likelihood_may_pass_the_cosmology_to_a_jitted_function(build_analysis):
    data = {"likelihood": "input_models:Jitted"}
    assert build_analysis(data, {"n_s": UNIT}).reads == {"background"}
    with pytest.raises(lj.InputError, match="sigma8 is free"):
        build_analysis(data, {"sigma8": UNIT})


def test_changed_parametrisation_gives_no_bias(build_analysis):
    analysis = build_analysis(parameters={"H0": {"uniform": [60, 90]}}, truth={"H0": 70})
    assert lj.fisher(analysis, changed=build_analysis()).bias["H0"] == pytest.approx(0, abs=1e-9)


def test_changed_amplitude_without_a_conversion_is_rejected(build_analysis):
    data, model = {"fsigma8": "limberjack"}, {"linear": "bbks"}
    changed = build_analysis(data, {"logA": {"uniform": [2, 4]}}, model=model)
    with pytest.raises(lj.InputError, match="free logA, which cannot be computed"):
        lj.fisher(build_analysis(data, {"sigma8": UNIT}), changed=changed)


@pytest.mark.parametrize(
    ("truth", "message"), [({"H0": 70}, r"Give truth\.h instead"), ({"hh": 3}, r"truth\.hh is 3")]
)
def test_truth_that_misses_a_free_parameter_is_rejected(build_analysis, truth, message):
    with pytest.raises(lj.InputError, match=message):
        lj.fisher(build_analysis(truth=truth))


@pytest.mark.parametrize("truth", [{"w0": -1}, {"h": 0.7, "log10_T_AGN": 7.8}])
def test_truth_of_a_fixed_or_removed_parameter_gives_a_note(build_analysis, truth):
    notes = lj.fisher(build_analysis(truth=truth)).notes
    assert any(note.startswith(f"truth has {list(truth)[-1]}, which") for note in notes)


def test_uniform_prior_far_from_zero_gives_no_warning():
    prior = JointPrior({"H0": Prior(uniform=(60, 90))})
    with warnings.catch_warnings(action="error"):
        assert prior.to_unit_normal(np.array([75.0])) == 0


def test_conversions_read_and_record_the_defaults(build_analysis):
    parameters = {"omch2": {"uniform": [0.1, 0.2]}, "Omega_b": "0.0224 / h**2"}
    analysis = build_analysis({"fsigma8": "limberjack"}, parameters)
    params = analysis.cosmology({"omch2": 0.12}).params
    assert params.Omega_m == pytest.approx((0.12 + 0.0224) / 0.67**2)
    assert any("default: h = 0.67" in note for note in analysis.notes)
    assert yaml.safe_load(analysis.config.to_yaml())["parameters"]["h"] == 0.67
