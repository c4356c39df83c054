"""Which parameters a config may free or omit, and a cosmology that replaces the config's."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import limberjax as lj
from limberjax.config.schema import Config
from limberjax.data.files import read_yaml

SPLINE = {"spline": {"z": [0.0, 1.0, 2.0]}}
PROCESS = {"gaussian_process": {"nodes": 11}}
SIGMA8, OMEGA_M = {"uniform": [0.5, 1.1]}, {"uniform": [0.2, 0.4]}


def build_growth_analysis(model=None, **parameters):
    model = {"linear": "eisenstein_hu"} | (model or {})
    config = {"data": {"fsigma8": "limberjack"}, "model": model, "parameters": parameters}
    return lj.Analysis.from_dict(config)


@pytest.fixture
def table_config(small_config, tmp_path):
    k, z = np.geomspace(1e-4, 50, 50), np.linspace(0, 2, 5)
    np.savez(tmp_path / "power.npz", k=k, z=z, power=np.outer((1 + z) ** -2, k / (1e-6 + k**4)))
    small_config["model"]["linear"] = {"extended_table": str(tmp_path / "power.npz")}
    return small_config


def test_omitted_parameters_are_reported_and_recorded(tmp_path):
    analysis = build_growth_analysis(Omega_m=OMEGA_M, A_s=2e-9, w0=-0.9)
    config = analysis.config
    (note,) = (note for note in analysis.notes if "default" in note)
    assert "Omega_b = 0.05, h = 0.67, n_s = 0.96, wa = 0," in note
    assert not any(name in note for name in ("Omega_m", "sigma8", "w0"))

    (tmp_path / "resolved.yaml").write_text(config.to_yaml())
    resolved = read_yaml(tmp_path / "resolved.yaml", "config", Config)
    assert [resolved.parameters[name] for name in ("h", "n_s", "w0")] == [0.67, 0.96, -0.9]
    assert not lj.Analysis(resolved).config.format_default_notes()
    # A run's fingerprint is made of these two dumps.
    for options in ({"exclude_none": True}, {"exclude_defaults": True}):
        assert resolved.model_dump(**options) == config.model_dump(**options)
    assert list(config.model_dump(exclude_defaults=True)["parameters"]) == ["Omega_m", "A_s", "w0"]


def test_defaults_leave_out_a_tables_amplitude_and_correlated_parameters(table_config):
    del table_config["parameters"]["sigma8"]
    table_config["model"] |= {"geometry_only": True, "baryons": "schneider_teyssier"}
    table_config["multivariate_normal"] = [
        {"parameters": ["h"], "mean": [0.7], "covariance": [[1e-4]]}
    ]
    omitted = lj.Analysis.from_dict(table_config).config.omitted_parameters
    assert omitted["eta_b"] == 0.5
    assert omitted.keys().isdisjoint({"sigma8", "h"})


@pytest.mark.parametrize(
    ("name", "bounds"),
    [("Omega_m", [0.2, 0.4]), ("h", [0.6, 0.8]), ("m_nu", [0, 0.3]), ("w0", [-1.2, -0.8])],
)
def test_a_table_takes_free_background_parameters_only_as_geometry(name, bounds, table_config):
    table_config["parameters"][name] = {"uniform": bounds}
    with pytest.raises(lj.InputError, match=f"{name} is free, .*model.geometry_only: true"):
        lj.Analysis.from_dict(table_config)
    table_config["model"]["geometry_only"] = True
    assert name in lj.Analysis.from_dict(table_config).parameter_names


def test_geometry_only_needs_a_table(small_config):
    small_config["model"]["geometry_only"] = True
    with pytest.raises(lj.InputError, match=r"model\.geometry_only applies only"):
        lj.Analysis.from_dict(small_config)


@pytest.mark.parametrize(
    ("growth", "anchor"), [(SPLINE, "growth_ratio_1"), (PROCESS, "growth_v_0")]
)
@pytest.mark.parametrize("amplitude", [{"sigma8": SIGMA8}, {"A_s": {"uniform": [1e-9, 3e-9]}}])
def test_a_growth_model_and_the_amplitude_cannot_both_be_free(growth, anchor, amplitude):
    (name,) = amplitude
    with pytest.raises(lj.InputError, match=f"{name} is free, but model.growth"):
        build_growth_analysis({"growth": growth}, **amplitude)
    anchored = build_growth_analysis({"growth": growth}, **amplitude, **{anchor: 1.0})
    assert name in anchored.parameter_names


@pytest.mark.parametrize(
    ("model", "name"),
    [({"nonlinear": "hmcode"}, "log10_T_AGN"), ({"baryons": "schneider_teyssier"}, "eta_b")],
)
def test_fsigma8_alone_rejects_nonlinear_models(model, name):
    with pytest.raises(lj.InputError, match=f"model.{next(iter(model))} is .* reads the non-lin"):
        build_growth_analysis(model, sigma8=SIGMA8, **{name: {"uniform": [0.7, 0.8]}})


@pytest.fixture(scope="module")
def growth_analysis():
    return build_growth_analysis(Omega_m=OMEGA_M, sigma8="amplitude", amplitude=SIGMA8)


def test_cosmological_names_are_optional_beside_a_cosmology(growth_analysis):
    # Without dark energy, f sigma8 = sigma8 / (1 + z).
    cosmology = lj.Cosmology(Omega_m=1.0, sigma8=0.7, linear=lj.BBKS())
    expected = 0.7 / (1 + growth_analysis.growth_rates.z)
    for params in ({}, {"amplitude": 0.7}, {"Omega_m": 1.0, "amplitude": 0.7}):
        assert_allclose(growth_analysis.theory(params, cosmology), expected, rtol=1e-3)
    compute_theory = jax.jit(lambda value: growth_analysis.theory({"Omega_m": value}, cosmology))
    assert_allclose(compute_theory(1.0), expected, rtol=1e-3)
    assert np.isnan(compute_theory(0.3)).all()


@pytest.mark.parametrize(
    ("params", "changes", "message"),
    [
        ({"Omega_m": 0.25}, {}, "Omega_m = 0.25, but the cosmology has Omega_m = 0.3"),
        ({"amplitude": 0.7}, {}, "0.7 through amplitude, but the cosmology has sigma8 = 0.81"),
        ({"amplitude": 0.7}, {"A_s": 2e-9}, "has no parameter sigma8"),
        ({"Omega_m": np.nan}, {}, "Omega_m must be finite"),
    ],
)
def test_a_value_that_disagrees_with_the_cosmology_is_rejected(
    params, changes, message, growth_analysis
):
    with pytest.raises(lj.InputError, match=message):
        growth_analysis.theory(params, lj.Cosmology(**changes))


def test_tracer_and_feedback_parameters_beside_a_cosmology(small_config):
    small_config["model"]["baryons"] = "a_mod"
    small_config["parameters"]["A_mod"] = {"uniform": [0.5, 1.0]}
    analysis = lj.Analysis.from_dict(small_config)
    cosmology = lj.Cosmology(nonlinear=lj.AMod(lj.Halofit(), 0.8))
    with pytest.raises(lj.InputError, match=r"lacks the free parameters lens_b\."):
        analysis.theory({}, cosmology)
    with pytest.raises(lj.InputError, match=r"A_mod = 0.7, but the cosmology has A_mod = 0.8"):
        analysis.theory({"lens_b": 1.0, "A_mod": 0.7}, cosmology)
    with pytest.raises(lj.InputError, match="lens_b must be finite"):
        analysis.theory(analysis.centre | {"lens_b": np.nan})
