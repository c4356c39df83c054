"""Models that a config names as `module:Class`, and the names of their parameters."""

import pickle
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import yaml
from numpy.testing import assert_allclose
from shared_data import merged

import limberjax as lj
from limberjax import cli
from limberjax.config.schema import Config
from limberjax.data.measurements import TracerKind, TracerTable
from limberjax.data.schema import validate_document
from limberjax.likelihoods.two_point.tracer_config import TracerConfig
from limberjax.likelihoods.two_point.tracer_model import build_tracer_models
from limberjax.parameters.priors import Prior
from limberjax.parameters.space import ParameterSpace
from limberjax.projection.kernels import stack_tracers
from limberjax.registry.modules import ClassReference

MODULE = """
from __future__ import annotations

import equinox as eqx
import jax.numpy as jnp

import limberjax as lj


class Scaled(lj.NonlinearModel):
    factor: float = 1.5
    power: float = eqx.field(static=True, default=2.0)

    def ln_power(self, linear, background, ln_k, z):
        return linear.ln_power(ln_k, z) + self.power * jnp.log(self.factor)

    def limits(self, params):
        return [lj.Limit("factor", self.factor, 0.1, 4.0)]


class Feedback(lj.NonlinearModel):
    nonlinear: lj.NonlinearModel
    strength: float = lj.parameter(1.0, name="factor")

    def ln_power(self, linear, background, ln_k, z):
        return self.nonlinear.ln_power(linear, background, ln_k, z) + jnp.log(self.strength)


class Unchanged(lj.NonlinearModel):
    nonlinear: lj.NonlinearModel

    def ln_power(self, *arguments):
        return self.nonlinear.ln_power(*arguments)


class HubbleClash(Scaled):
    H0: float = 70.0


class Required(lj.NonlinearModel):
    depth: float

    def ln_power(self, linear, background, ln_k, z):
        return linear.ln_power(ln_k, z) - self.depth


class VectorDefault(Scaled):
    factor: float = lj.parameter((1.0, 2.0))


class Incomplete(lj.NonlinearModel):
    pass


class Squared(lj.Evolution):
    root: float = lj.parameter(1.0, name="root_b")

    def __call__(self, sight):
        return self.root**2

    def limits(self):
        return [lj.Limit("root", self.root, 0.0, 3.0)]


class OwnAlignment(lj.Evolution):
    A_IA: float = 0.0

    def __call__(self, sight):
        return lj.NLA(2 * self.A_IA)(sight)


class OwnAmplitude(lj.BBKS):
    own_amplitude = True


instance = Scaled()
"""
SIBLING_USER = """
import helpers
import limberjax as lj

class Bias(lj.Evolution):
    def __call__(self, sight):
        return helpers.VALUE
"""
FREE = {"uniform": [0.5, 2.5]}
Z = np.linspace(0, 2, 21)


@pytest.fixture(autouse=True)
def user_module(tmp_path):
    (tmp_path / "my_models.py").write_text(MODULE)


def build_analysis(config, directory, **changes):
    return lj.Analysis.from_dict(merged(config, changes), directory)


def write_sibling_modules(directory, value):
    directory.mkdir(exist_ok=True)
    (directory / "biases.py").write_text(SIBLING_USER)
    (directory / "helpers.py").write_text(f"VALUE = {value}\n")
    return ClassReference("biases:Bias", directory)


def test_user_models_are_sampled_like_built_in_ones(small_config, tmp_path):
    """P = factor^2 P_linear, b = root^2 and twice NLA, against built-in models."""
    own = build_analysis(
        small_config,
        tmp_path,
        model={"nonlinear": "my_models:Scaled"},
        tracers={
            "lens": {"bias": "my_models:Squared"},
            "source": {"alignment": "my_models:OwnAlignment"},
        },
        parameters={"lens_b": None, "factor": FREE, "lens_root_b": FREE, "source_A_IA": FREE},
    )
    built_in = build_analysis(
        small_config, tmp_path, model={"nonlinear": "none"}, parameters={"A_IA": FREE}
    )
    assert own.parameter_names == ["sigma8", "factor", "lens_root_b", "source_A_IA"]
    point = {"sigma8": 0.8, "factor": 1.3, "lens_root_b": 1.2, "source_A_IA": 0.6}
    expected = 1.3**2 * built_in.theory({"sigma8": 0.8, "lens_b": 1.2**2, "A_IA": 1.2})
    assert_allclose(own.theory(point), expected, rtol=1e-10)
    with pytest.raises(lj.InputError, match=r"factor = 5 is outside the range \[0.1, 4\]"):
        own.theory(point | {"factor": 5.0})


def test_limits_of_a_bias_apply_to_concrete_and_traced_values(tmp_path):
    model_class = ClassReference("my_models:Squared", tmp_path).model_class
    with pytest.raises(lj.InputError, match=r"root = 4 is outside the range \[0, 3\] of Squared"):
        lj.NumberCounts(Z, Z, bias=model_class(4.0))

    def compute_bias(root):
        return lj.NumberCounts(Z, Z, bias=model_class(root)).terms[0].response(None)

    assert_allclose(jax.vmap(compute_bias)(np.array([2.0, 4.0])), [4.0, np.nan])


def test_baryon_model_wraps_the_nonlinear_model(small_config, tmp_path):
    analysis = build_analysis(small_config, tmp_path, model={"baryons": "my_models:Feedback"})
    model = analysis.cosmology(analysis.centre).nonlinear
    assert (model.nonlinear, model.strength) == (lj.Halofit(), 1.0)


def test_baryon_model_keeps_the_limits_of_the_model_that_it_wraps(small_config, tmp_path):
    analysis = build_analysis(
        small_config,
        tmp_path,
        model={"nonlinear": "my_models:Scaled", "baryons": "my_models:Unchanged"},
        parameters={"factor": {"uniform": [1, 5]}},
    )
    assert [boundary.kind for boundary in analysis.boundaries] == ["range"]
    assert "factor" in analysis.boundaries[0].name


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"parameters": {"lens_stretch": {"uniform": [-1, 3]}}}, "stretch"),
        (
            {
                "tracers": {"lens": {"bias": "my_models:Squared"}},
                "parameters": {"lens_b": None, "lens_root_b": {"uniform": [0, 4]}},
            },
            "root",
        ),
    ],
)
def test_prior_beyond_a_tracer_limit_is_a_boundary(changes, expected, small_config, tmp_path):
    analysis = build_analysis(small_config, tmp_path, **changes)
    assert expected in analysis.boundaries[0].name
    assert {boundary.kind for boundary in analysis.boundaries} == {"range"}


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({"lens_dz": {"uniform": [0, 1e4]}}, "Narrow the prior of lens_dz"),
        ({"lens_stretch": -1.0}, "stretch = -1"),
    ],
)
def test_impossible_photo_z_is_an_input_error(parameters, expected, small_config, tmp_path):
    with pytest.raises(lj.InputError, match=expected):
        build_analysis(small_config, tmp_path, parameters=parameters)


def test_defaults_are_noted_and_stay_python_floats(small_config, tmp_path):
    analysis = build_analysis(small_config, tmp_path, model={"nonlinear": "my_models:Scaled"})
    assert any("factor = 1.5" in note for note in analysis.notes)
    factors = []
    jax.eval_shape(
        lambda x: factors.append(analysis.cosmology_of_vector(x).nonlinear.factor), np.ones(2)
    )
    assert type(factors[0]) is float


def test_model_with_its_own_amplitude_gets_no_default_sigma8(small_config, tmp_path):
    changes = {"model": {"linear": "my_models:OwnAmplitude"}, "parameters": {"sigma8": None}}
    config = validate_document(merged(small_config, changes), Config, "the config", tmp_path)
    assert "sigma8" not in yaml.safe_load(config.to_yaml())["parameters"]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"nonlinear": "missing:Scaled"}, "model.nonlinear: There is no module missing in"),
        ({"nonlinear": "nowhere/my_models:Scaled"}, "There is no module my_models in"),
        ({"nonlinear": "my_models:Scald"}, "Unknown class 'Scald'. Did you mean 'Scaled'?"),
        (
            {"nonlinear": "my_models:instance"},
            "model.nonlinear: my_models:instance must be a class",
        ),
        ({"nonlinear": "my_models:"}, "model.nonlinear: 'my_models:' must have the form"),
        ({"nonlinear": "my_models.Scaled"}, "a class of your own as module:Class"),
        (
            {"growth": "my_models:Scaled"},
            "model.growth: my_models:Scaled must be a subclass of lj.G",
        ),
        ({"nonlinear": "my_models:Incomplete"}, "must define the method ln_power"),
        ({"nonlinear": "my_models:Feedback"}, "missing a required argument: 'nonlinear'"),
        ({"baryons": "my_models:Scaled"}, "model.baryons: my_models:Scaled cannot be constructed"),
        ({"nonlinear": "my_models:VectorDefault"}, "VectorDefault.factor must be one finite"),
        ({"nonlinear": "my_models:Required"}, "must give depth, which has no default in model.non"),
        ({"nonlinear": "my_models:HubbleClash"}, "the cosmology both have a parameter named H0"),
        (
            {"nonlinear": "my_models:Scaled", "baryons": "my_models:Feedback"},
            "model.nonlinear (my_models:Scaled) both have a parameter named factor",
        ),
        (
            {"nonlinear": "broken:Model"},
            "raised ZeroDivisionError: division by zero (broken.py, line 2",
        ),
        ({"nonlinear": {"halofit": {"depth": 1}}}, "model.nonlinear: halofit takes no options"),
        ({"linear": "table"}, "model.linear: table needs options: write {table: FILE}"),
        ({"growth": {"spline": {"z": 1}}}, "model.growth.spline.z: Input should be a valid list"),
    ],
)
def test_invalid_model_exits_with_status_2_before_compiling(
    changes, expected, small_config, tmp_path, monkeypatch, capsys, caplog
):
    (tmp_path / "broken.py").write_text("import math\n1 / 0\n")
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(merged(small_config, {"model": changes})))
    monkeypatch.setattr(sys, "argv", ["limberjax", "check", str(tmp_path / "config.yaml")])
    monkeypatch.setattr(cli.preparing, "use_compile_cache", lambda: None)
    with jax.log_compiles(), pytest.raises(SystemExit) as stop:
        cli.main()
    assert stop.value.code == 2
    assert expected in capsys.readouterr().err
    assert "Compiling" not in caplog.text


@pytest.mark.parametrize(
    ("tracers", "expected"),
    [
        ({"lens": {"bias": "my_models:Scaled"}}, "tracers.lens.bias: my_models:Scaled must be a"),
        ({"source": {"alignment": "tat"}}, "tracers.source.alignment: Unknown name 'tat'. Did"),
        ({"lens": {"alignment": "nla"}}, "alignment does not apply to a tracer of kind density"),
        ({"lens": {"bias": "my_models:Squared"}}, "Nothing in this model reads parameters.lens_b"),
    ],
)
def test_invalid_tracer_model_is_an_input_error(tracers, expected, small_config, tmp_path):
    with pytest.raises(lj.InputError, match=expected):
        build_analysis(small_config, tmp_path, tracers=tracers)


def test_modules_of_one_name_in_two_directories_stay_distinct(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "biases", imported := type(sys)("biases"))
    path = list(sys.path)
    first, second = (write_sibling_modules(tmp_path / f"config{x}", x) for x in (1, 2))
    assert [reference.model_class()(None) for reference in (first, second)] == [1, 2]
    assert second.source_files == {
        name: tmp_path / "config2" / f"{name}.py" for name in ("biases", "helpers")
    }
    assert sys.modules["biases"] is imported
    assert "helpers" not in sys.modules
    assert sys.path == path


def test_module_is_executed_again_only_after_an_edit(tmp_path):
    first = write_sibling_modules(tmp_path, 1)
    assert pickle.loads(pickle.dumps(first)).model_class is first.model_class
    assert write_sibling_modules(tmp_path, 2).model_class()(None) == 2


def test_installed_module_and_package_beside_the_config(tmp_path):
    installed = ClassReference("limberjax.power.halofit:Halofit", tmp_path)
    assert (installed.model_class, str(installed)) == (lj.Halofit, installed.name)
    assert installed.path.name == "halofit.py"
    (tmp_path / "package").mkdir()
    (tmp_path / "package" / "models.py").write_text(MODULE)
    local = ClassReference("package.models:Scaled", tmp_path)
    assert ClassReference(str(local), Path("/")).path == tmp_path / "package" / "models.py"
    assert "package" not in sys.modules


def test_resolved_config_finds_the_module_from_any_directory(small_config, tmp_path):
    changes = {
        "model": {"nonlinear": "my_models:Scaled"},
        "tracers": {"lens": {"bias": "my_models:Squared"}},
    }
    config = validate_document(merged(small_config, changes), Config, "the config", tmp_path)
    resolved = validate_document(yaml.safe_load(config.to_yaml()), Config, "", tmp_path / "run")
    assert resolved.model.nonlinear.model_class is config.model.nonlinear.model_class
    assert resolved.tracers["lens"].bias.path == tmp_path / "my_models.py"


def build_sources(parameters, alignments=None):
    """Build two sources of each of two data sets, with every free parameter at 0.25."""
    tables = {
        f"{prefix}source_{index}": TracerTable(TracerKind.SHEAR, Z, Z * (2 - Z), prefix=prefix)
        for prefix in ("des_", "kids_")
        for index in (1, 2)
    }
    options = {name: TracerConfig(alignment=(alignments or {}).get(name)) for name in tables}
    space = ParameterSpace(parameters)
    models = build_tracer_models(tables, options, space)
    free_names = list(space.finalize())
    values = space.build_values(np.full(len(free_names), 0.25))
    return free_names, [model.build_tracer(values) for model in models.values()]


def get_amplitudes(sources):
    return [source.terms[1].response.strength.amplitude for source in sources]


def test_most_specific_intrinsic_alignment_parameter_wins():
    _, sources = build_sources({"A_IA": 1.0, "des_A_IA": 2.0, "des_source_2_A_IA": 3.0})
    assert get_amplitudes(sources) == [2.0, 3.0, 1.0, 1.0]


def test_pattern_gives_each_source_its_own_amplitude():
    free_names, sources = build_sources({"A_IA": 1.0, "des_*A_IA": Prior(uniform=(0, 1))})
    assert free_names == ["des_source_1_A_IA", "des_source_2_A_IA"]
    assert get_amplitudes(sources) == [0.25, 0.25, 1.0, 1.0]


@pytest.mark.parametrize(
    ("parameters", "term_counts", "has_one_loop_terms"),
    [
        ({}, [1, 1, 1, 1], [False] * 4),
        ({"des_source_1_A_IA": 1.0}, [2, 2, 1, 1], [False] * 4),
        ({"A_IA": 1.0, "kids_source_2_A2_IA": 1.0}, [2] * 4, [False, False, True, True]),
        ({"des_A_IA": 1.0, "b_TA": 1.0}, [2, 2, 1, 1], [True, True, False, False]),
    ],
)
def test_sources_of_one_data_set_share_a_structure(parameters, term_counts, has_one_loop_terms):
    _, sources = build_sources(parameters)
    assert [len(source.terms) for source in sources] == term_counts
    assert [source.loops is not None for source in sources] == has_one_loop_terms
    assert len(stack_tracers(sources[:2])) == len(stack_tracers(sources[2:])) == 1


def test_shared_slope_needs_one_non_zero_amplitude():
    free = Prior(uniform=(0, 1))
    assert build_sources({"alpha_IA": free, "kids_A_IA": 1.0})[0] == ["alpha_IA"]
    with pytest.raises(lj.InputError, match="des_alpha_IA is free, but has no effect while A_IA"):
        build_sources({"des_alpha_IA": free, "kids_A_IA": 1.0})


def test_shared_parameter_that_every_source_overrides_is_unread():
    with pytest.raises(lj.InputError, match=r"Nothing in this model reads parameters\.A_IA"):
        build_sources({"A_IA": 1.0, "des_A_IA": 1.0, "kids_A_IA": 1.0})


def test_two_alignment_models_cannot_share_a_parameter(tmp_path):
    alignments = {"des_source_1": f"{tmp_path}/my_models:OwnAlignment", "des_source_2": "none"}
    with pytest.raises(lj.InputError, match="both have a parameter named A_IA"):
        build_sources({"A_IA": 1.0}, alignments)
    _, sources = build_sources({"des_A_IA": 1.0, "kids_A_IA": 2.0}, alignments)
    assert sources[0].terms[1].response.A_IA == 1.0
    assert len(sources[1].terms) == 1
