"""Analyses of several likelihoods: users' classes, parameter_gaussian, and what each reads."""

import json
import subprocess
import sys

import jax
import numpy as np
import pytest
import yaml
from numpy.testing import assert_allclose
from scipy import stats

import limberjax as lj
from limberjax import cli
from limberjax.background.solution import Background

MODULE = """
import jax
import numpy as np

import limberjax as lj


class LocalHubble(lj.Likelihood):
    offset: float = 0.0

    def log_likelihood(self, cosmo):
        return -0.5 * ((cosmo.hubble(0.0) + self.offset - 73.0) / 1.0) ** 2


class BoundedHubble(LocalHubble):
    def limits(self, params):
        return [lj.Limit("offset", self.offset, -1.0, 1.0)]


class Chronometers(lj.GaussianLikelihood):
    scale: float = 1.0
    data = np.array([70.0, 190.0])
    covariance = np.array([[4.0, 3.0], [3.0, 25.0]])

    def theory(self, cosmo):
        return self.scale * cosmo.hubble(np.array([0.0, 1.0]))


class Tilt(lj.Likelihood):
    def log_likelihood(self, cosmo):
        return -abs(cosmo.params.n_s - 0.96)


class Amplitude(lj.Likelihood):
    def log_likelihood(self, cosmo):
        return -abs(cosmo.sigma8() - 0.8)


class LinearPower(lj.Likelihood):
    def log_likelihood(self, cosmo):
        return jax.lax.cond(cosmo.params.h > 0, lambda: -cosmo.linear_power(0.1), lambda: 0.0)


class Underdeclared(LinearPower):
    reads = ("background",)


class Misspelt(LocalHubble):
    reads = ("backgruond",)


class Vector(lj.Likelihood):
    def log_likelihood(self, cosmo):
        return cosmo.hubble(np.array([0.0, 1.0]))


class Branching(lj.Likelihood):
    def log_likelihood(self, cosmo):
        return 0.0 if cosmo.hubble(0.0) > 70 else -1.0


class ShortTheory(Chronometers):
    def theory(self, cosmo):
        return cosmo.hubble(np.zeros(1))


class FreeCovariance(Chronometers):
    @property
    def covariance(self):
        return self.scale * np.eye(2)


class Overriding(Chronometers):
    def log_likelihood(self, cosmo):
        return 0.0


class Singular(Chronometers):
    covariance = np.ones((2, 2))
"""

H = {"h": {"uniform": [0.5, 0.9]}}
FREE_SIGMA8 = {"sigma8": {"uniform": [0.5, 1.1]}}
GROWTH = {"fsigma8": "limberjack"}
# Without dark energy or radiation, H(z) = H0 (1 + z)^1.5 and f sigma8 = sigma8 / (1 + z).
MATTER_ONLY = {"Omega_m": 1.0}


def make_entry(class_name):
    return {"likelihood": f"user_likelihoods:{class_name}"}


def make_gaussian_entry(mean, variance):
    """Build a `parameter_gaussian` entry from means by name, with one variance for all."""
    covariance = (variance * np.eye(len(mean))).tolist()
    normal = {"parameters": list(mean), "mean": list(mean.values()), "covariance": covariance}
    return {"parameter_gaussian": normal}


@pytest.fixture(scope="module")
def module_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("likelihoods")
    (directory / "user_likelihoods.py").write_text(MODULE)
    return directory


@pytest.fixture(scope="module")
def build_analysis(module_directory):
    def build(data, parameters, **keys):
        config = {"data": data, "parameters": parameters, **keys}
        return lj.Analysis.from_dict(config, module_directory)

    return build


@pytest.fixture(scope="module")
def joint_analysis(build_analysis):
    data = [
        make_gaussian_entry({"S8": 1.4}, 0.01),
        make_entry("LocalHubble"),
        make_entry("Chronometers"),
        GROWTH,
    ]
    parameters = MATTER_ONLY | H | FREE_SIGMA8 | {"offset": {"normal": [0, 1]}}
    return build_analysis(data, parameters)


JOINT_POINT = {"h": 0.7, "sigma8": 0.8, "offset": 0.5}


def test_gaussian_parts_join_the_data_vector_with_fsigma8_first(joint_analysis):
    analysis, z = joint_analysis, joint_analysis.growth_rates.z
    assert analysis.measurements is None
    assert analysis.data.tolist() == [*analysis.growth_rates.values, 1.4, 70, 190]
    assert_allclose(analysis.covariance[10:, 10:], [[0.01, 0, 0], [0, 4, 3], [0, 3, 25]])
    assert not analysis.covariance[:10, 10:].any()
    expected = [*(0.8 / (1 + z)), 0.8 / np.sqrt(0.3), 70, 70 * 2**1.5]
    assert_allclose(analysis.theory(JOINT_POINT), expected, rtol=1e-3)


def test_log_likelihood_is_the_sum_of_all_parts(joint_analysis):
    analysis = joint_analysis
    residuals = analysis.theory(JOINT_POINT) - analysis.data
    chi2 = residuals @ np.linalg.solve(analysis.covariance, residuals)
    hubble_term = -0.5 * 2.5**2
    assert_allclose(analysis.log_likelihood(JOINT_POINT), hubble_term - chi2 / 2, rtol=1e-10)
    vector = analysis.vector(JOINT_POINT)
    terms = jax.jit(analysis.compute_part_log_likelihoods)(vector)
    assert_allclose(terms["data.1 (user_likelihoods:LocalHubble)"], hubble_term, rtol=1e-10)
    assert_allclose(sum(terms.values()), hubble_term - chi2 / 2, rtol=1e-10)
    non_gaussian = jax.jit(analysis.compute_non_gaussian_log_likelihood)(vector)
    assert_allclose(non_gaussian, hubble_term, rtol=1e-10)


def test_all_parts_and_derived_values_share_one_solution(build_analysis, monkeypatch):
    data = [GROWTH, make_entry("LinearPower"), make_gaussian_entry({"S8": 0.8}, 0.01)]
    analysis = build_analysis(data, H | {"A_s": 2e-9}, model={"linear": "bbks"})
    calls = []
    for owner, method in [(Background, "solve"), (lj.BBKS, "spectrum")]:

        def record_call(*args, method=method, original=getattr(owner, method)):  # noqa: B008
            calls.append(method)
            return original(*args)

        monkeypatch.setattr(owner, method, record_call)
    with jax.checking_leaks():
        jax.eval_shape(analysis.log_likelihood_of_vector, np.array([0.7]))
    assert calls == ["solve", "spectrum"]


def test_a_background_likelihood_needs_no_model_and_reports_no_amplitude(build_analysis):
    analysis = build_analysis(make_entry("LocalHubble"), H | {"offset": {"uniform": [-2, 2]}})
    assert analysis.reads == {"background"}
    assert analysis.derived_names == ["Omega_m", "H0", "ombh2", "omch2"]
    params = {"h": 0.7, "offset": 1.0}
    assert analysis.data.shape == analysis.theory(params).shape == (0,)
    value, gradient = jax.value_and_grad(analysis.log_likelihood)(params)
    assert_allclose([value, gradient["h"], gradient["offset"]], [-2, 200, 2], rtol=1e-10)


@pytest.mark.parametrize(
    ("class_name", "owners"), [("LocalHubble", []), ("LinearPower", ["Emulator"])]
)
def test_only_the_models_that_are_read_limit_the_prior(class_name, owners, build_analysis):
    parameters = {"h": {"uniform": [0.4, 0.8]}}
    analysis = build_analysis(make_entry(class_name), parameters, model={"linear": "emulator"})
    expected = [(f"h >= 0.55 (the range of {owner})", "range") for owner in owners]
    assert [(one.name, one.kind) for one in analysis.boundaries] == expected


def test_a_likelihoods_limits_are_boundaries(build_analysis):
    analysis = build_analysis(make_entry("BoundedHubble"), {"offset": {"uniform": [0, 4]}})
    assert [boundary.kind for boundary in analysis.boundaries] == ["range"]
    assert 0 < analysis.centre["offset"] < 1
    assert np.isfinite(analysis.log_likelihood({"offset": 0.9}))
    assert analysis.log_likelihood({"offset": 1.1}) == -np.inf
    with pytest.raises(lj.InputError, match=r"offset = 1.1 is outside .*BoundedHubble"):
        analysis.check_point({"offset": 1.1})


def test_a_parameter_that_is_read_directly_may_be_free(build_analysis):
    analysis = build_analysis(make_entry("Tilt"), {"n_s": {"uniform": [0.9, 1.0]}})
    assert_allclose(analysis.log_likelihood({"n_s": 0.9}), -0.06)


def test_constraints_mask_every_term_and_renormalise_the_prior(build_analysis):
    analysis = build_analysis(
        [make_gaussian_entry({"x": 0.6}, 0.04), make_entry("LocalHubble")],
        {"h": 0.73, "w0": {"uniform": [-1.5, -0.5]}},
        constraints=["w0 < -1.25"],
        derived={"x": "w0 + 2"},
    )
    inside, outside = {"w0": -1.3}, {"w0": -1.2}
    expected = stats.uniform(-1.5, 0.25).logpdf(-1.3) - 0.1**2 / 0.04 / 2
    assert_allclose(analysis.log_posterior(inside), expected, rtol=1e-3)
    assert analysis.centre["w0"] < -1.25
    vector = analysis.vector(outside)
    assert analysis.log_likelihood(outside) == -np.inf
    assert jax.jit(analysis.compute_non_gaussian_log_likelihood)(vector) == -np.inf
    assert np.isnan(jax.jit(analysis.theory_of_vector)(vector)).all()
    with pytest.raises(lj.InputError, match=r"constraints\.0"):
        analysis.theory(outside)


FREE_SCALE = {"scale": {"uniform": [0.5, 2]}}
BAD_SIZE = {"parameter_gaussian": {"parameters": ["h"], "mean": [0.7, 1], "covariance": [[1]]}}


@pytest.mark.parametrize(
    ("data", "changes", "message"),
    [
        ({}, {}, "an entry needs one of sacc, twopoint, fsigma8, parameter_gaussian, likelihood"),
        (GROWTH | {"prefix": "a"}, {}, "sacc or twopoint is required with prefix"),
        ({"likelihood": "fsigma8"}, {}, "data.likelihood: expected module:Class"),
        ({"likelihood": "limberjax:Halofit"}, {}, "data.likelihood: .* subclass of lj.Likelihood"),
        (make_entry("Absent"), {}, "data.likelihood: The module user_likelihoods has no Absent"),
        ([make_entry("Tilt")] * 2, {}, "data.1.likelihood repeats data.0.likelihood"),
        ([make_entry("LocalHubble"), make_entry("BoundedHubble")], {}, "parameter named offset"),
        (make_entry("Vector"), {}, r"data.likelihood .* a scalar, but returns .* shape \(2,\)"),
        (make_entry("Branching"), {}, "data.likelihood .* raised TracerBoolConversionError"),
        (make_entry("Misspelt"), {}, "data.likelihood .* Did you mean 'background'"),
        (make_entry("Underdeclared"), {"model": {"linear": "bbks"}}, "Add 'linear' to reads"),
        (make_entry("ShortTheory"), {}, r"theory must return an array of shape \(2,\)"),
        (make_entry("FreeCovariance"), {"parameters": FREE_SCALE}, "not depend on a free"),
        (make_entry("Overriding"), {}, "cannot override log_likelihood"),
        (make_entry("Singular"), {}, "data.likelihood .* not positive definite"),
        (make_entry("Tilt") | {"likelihood_data": [1]}, {}, "likelihood_data needs"),
        (make_entry("Chronometers") | {"likelihood_data": [1]}, {}, "has 1 values, but data has 2"),
        (make_entry("LinearPower"), {}, "LinearPower.*model.linear is required"),
        (GROWTH, {"parameters": {"A_s": 2e-9}}, "model.linear is required, because fsigma8"),
        (GROWTH, {"parameters": {"m_nu": {"uniform": [0, 1]}}}, "model.linear is required"),
        (make_gaussian_entry({"S8": 1}, 1), {"parameters": {"A_s": 2e-9}}, "model.linear is req"),
        (make_entry("LocalHubble"), {"parameters": FREE_SIGMA8}, "sigma8 is free, but .* no like"),
        (make_entry("Amplitude"), {"parameters": {"n_s": {"normal": [1, 0.01]}}}, "n_s is free"),
        (make_entry("LocalHubble"), {"tracers": {"lens": {}}}, "tracers has lens, but data has no"),
        (
            make_entry("LinearPower"),
            {"model": {"linear": "bbks", "nonlinear": "hmcode"}},
            "model.nonlinear is hmcode, but no likelihood",
        ),
        (GROWTH, {"model": {"growth": {"spline": {"z": [0, 1]}}}}, "h is free, but"),
        (make_gaussian_entry({"H_0": 70}, 1), {}, "parameter_gaussian.parameters .* mean 'H0'"),
        (make_gaussian_entry({"H0": 70}, -1), {}, "parameter_gaussian.covariance is not positive"),
        (BAD_SIZE, {}, "data.parameter_gaussian.covariance must be 1 x 1"),
    ],
)
def test_bad_input_raises_before_compilation(data, changes, message, build_analysis, caplog):
    with jax.log_compiles(), pytest.raises(lj.InputError, match=message):
        build_analysis(data, **({"parameters": H} | changes))
    assert "Compiling" not in caplog.text


def test_a_growth_model_that_nothing_reads_is_rejected(build_analysis):
    with pytest.raises(lj.InputError, match=r"model\.growth is spline, but no likelihood"):
        build_analysis(make_entry("LocalHubble"), H, model={"growth": {"spline": {"z": [0, 1]}}})


def test_a_replacement_cosmology_is_rejected_beside_parameter_gaussian(joint_analysis):
    with pytest.raises(lj.InputError, match=r"data.0 \(parameter_gaussian\) reads S8"):
        joint_analysis.theory({"offset": 0.0}, lj.Cosmology())


def test_a_replacement_cosmology_is_compared_through_conversions(build_analysis):
    parameters = {"Omega_m": {"uniform": [0.2, 0.4]}, "S8": {"uniform": [0.6, 1.0]}}
    analysis, cosmology = build_analysis(GROWTH, parameters), lj.Cosmology(sigma8=0.8)
    with pytest.raises(lj.InputError, match=r"sigma8 = 0.7 through Omega_m, S8, but .* = 0.8"):
        analysis.theory({"Omega_m": 0.3, "S8": 0.7}, cosmology)
    with pytest.raises(lj.InputError, match=r"params gives S8, but .* also needs Omega_m"):
        analysis.theory({"S8": 0.8}, cosmology)


def test_other_data_leave_the_two_point_grids_unchanged(small_config):
    alone = lj.Analysis.from_dict(small_config)
    small_config["data"] = [make_gaussian_entry({"lens_b": 1.0}, 1e-12), small_config["data"]]
    joint = lj.Analysis.from_dict(small_config)
    assert joint.data.tolist() == [*alone.data, 1.0]
    assert joint.two_point.redshifts.tolist() == alone.two_point.redshifts.tolist()
    assert joint.two_point.binning.ell.tolist() == alone.two_point.binning.ell.tolist()


def test_percivals_factor_counts_each_match_of_a_pattern(small_config):
    small_config["data"]["simulations"] = 100
    small_config["parameters"]["*_dz"] = {"normal": [0, 0.01]}
    assert "9 points and 4 parameters" in lj.Analysis.from_dict(small_config).notes[0]


def write_config(directory, data, parameters):
    path = directory / "config.yaml"
    path.write_text(yaml.safe_dump({"data": data, "parameters": parameters}))
    return path


def test_check_reports_every_part(module_directory, monkeypatch, capsys):
    data = [make_entry("LocalHubble"), make_gaussian_entry({"H0": 68.0}, 4.0)]
    path = write_config(module_directory, data, H)
    monkeypatch.setattr(cli.preparing, "use_compile_cache", lambda: None)
    assert not cli.app(["check", str(path), "--set", "parameters.offset=1"], standalone_mode=False)
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["data.0", "(user_likelihoods:LocalHubble)", "-2.00"] in lines
    assert ["data.1", "(parameter_gaussian)", "1", "1.00", "-0.50"] in lines


def test_simulate_rejects_a_non_gaussian_part_by_name(module_directory, tmp_path):
    path = write_config(module_directory, [GROWTH, make_entry("LocalHubble")], H)
    with pytest.raises(lj.InputError, match=r"data.1 \(user_likelihoods:LocalHubble\)"):
        lj.simulate(path, tmp_path / "simulated.fits")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("noise", [False, True])
def test_simulate_replaces_the_data_of_every_gaussian_part(noise, module_directory, tmp_path):
    data = [make_entry("Chronometers"), make_gaussian_entry({"H0": 68.0}, 4.0), GROWTH]
    path = write_config(module_directory, data, MATTER_ONLY | H | {"sigma8": 0.8})
    lj.simulate(path, tmp_path / "simulated.yaml", truth={"h": 0.6}, noise=noise, seed=3)
    original, simulated = map(lj.Analysis.from_file, [path, tmp_path / "simulated.yaml"])
    assert_allclose(simulated.covariance, original.covariance, rtol=1e-14)
    expected = np.array([*(0.8 / (1 + original.growth_rates.z)), 60, 60 * 2**1.5, 60])
    unit_normals = noise * np.random.default_rng(3).standard_normal(len(expected))
    errors = np.linalg.cholesky(original.covariance) @ unit_normals
    assert_allclose(simulated.data, expected + errors, rtol=2e-3)


def test_a_simulated_config_keeps_the_parameters_of_a_prefix(small_config, tmp_path):
    small_config["data"]["prefix"] = "des_"
    small_config["model"] |= {"linear": "bbks", "nonlinear": "none"}
    small_config["parameters"] = {"des_lens_b": 1.5, "des_A_IA": {"uniform": [0, 4]}}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(small_config))
    lj.simulate(tmp_path / "config.yaml", tmp_path / "simulated.fits")
    simulated = lj.Analysis.from_file(tmp_path / "simulated.yaml")
    assert simulated.log_likelihood({"des_A_IA": 2.0}) > -1e-3
    assert simulated.log_likelihood({"des_A_IA": 0.0}) < -0.1


def test_a_survey_file_has_the_keys_of_a_config(tmp_path):
    sample = {"kind": "shear", "nz": {"smail": {"z0": 0.5}}, "per_arcmin2": 10, "ellipticity": 0.3}
    survey = {"sky_fraction": 0.1, "bands": [100, 200], "samples": {"source": sample}}
    settings = {"model": {"linear": "bbks", "nonlinear": "none", "limber_above": 0}}
    settings |= {"parameters": {"Omega_m": 0.3, "S8": {"uniform": [0.5, 1.0]}}}
    settings |= {"constraints": ["S8 > 0.9"], "derived": {"double": "2 * S8"}}
    (tmp_path / "settings.yaml").write_text(json.dumps(settings))
    (tmp_path / "survey.yaml").write_text(
        json.dumps({"include": "settings.yaml", "survey": survey})
    )
    truth = lj.simulate(tmp_path / "survey.yaml", tmp_path / "simulated.fits")
    assert truth["double"] == 2 * truth["S8"] > 1.8
    simulated = lj.Analysis.from_file(tmp_path / "simulated.yaml")
    assert_allclose(simulated.constraint_fraction, 0.2, rtol=1e-3)


NEW_BUILT_IN = """
from limberjax.data.schema import StrictSchema
from limberjax.likelihoods.part import LikelihoodPart
from limberjax.registry.entries import REGISTRY

import limberjax as lj


class Entry(StrictSchema):
    hubble_constant: float | None = None


class Part(LikelihoodPart):
    schema, data_keys, name = Entry, ("hubble_constant",), "hubble_constant"

    def __init__(self, inputs):
        super().__init__(inputs)
        self.measured = inputs.entries[self.key].hubble_constant

    def compute_log_likelihood(self, cosmo, values):
        return -abs(cosmo.hubble(0.0) - self.measured)


REGISTRY["likelihood"]["hubble_constant"] = "__main__:Part"
analysis = lj.Analysis.from_dict({"data": {"hubble_constant": 73}, "parameters": {"H0": 70}})
print(analysis.log_likelihood({}))
"""


def test_a_built_in_likelihood_needs_one_file_and_one_registry_line():
    output = subprocess.check_output([sys.executable, "-c", NEW_BUILT_IN], timeout=120)
    assert_allclose(float(output), -3)
