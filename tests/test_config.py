"""Configs: what each option builds, and the message for each fault."""

import sys

import equinox as eqx
import jax
import numpy as np
import pytest
import yaml
from numpy.testing import assert_allclose
from scipy import stats
from shared_data import merged

import limberjax as lj
import limberjax.inference.sampler  # importing BlackJAX compiles, which the tests would notice
from limberjax import cli
from limberjax.emulator_training.ranges import read_ranges
from limberjax.parameters.priors import JointPrior, Prior

ELL, Z = np.array([50.0, 150.0, 400.0]), np.linspace(0, 2, 101)
# An analysis of noisy data uses fewer nodes than angular_cl does.
ACROSS_GRIDS = 1e-3
COSMOLOGY = lj.Cosmology(linear=lj.EisensteinHu(), sigma8=0.8)


def expected_theory(first, second):
    return lj.angular_cl_matrix(COSMOLOGY, [first, second], ELL)[np.triu_indices(2)].ravel()


@pytest.fixture
def run_expecting_input_error(tmp_path, monkeypatch, capsys, caplog):
    """Run the command on a config, check that it is refused cleanly, and give its message."""

    def run(config, *options):
        text = config if isinstance(config, str) else yaml.safe_dump(config)
        (tmp_path / "config.yaml").write_text(text)
        arguments = ["run", str(tmp_path / "config.yaml"), "--output", str(tmp_path / "run")]
        monkeypatch.setattr(sys, "argv", ["limberjax", *arguments, *options])
        for commands in (cli.preparing, cli.sampling):
            monkeypatch.setattr(commands, "use_compile_cache", lambda: None)
        with jax.log_compiles(), pytest.raises(SystemExit) as stop:
            cli.main()
        assert stop.value.code == 2
        assert "Compiling" not in caplog.text
        return capsys.readouterr().err

    return run


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": {"sacc": "absent.fits"}}, "absent.fits does not exist"),
        ({"data": {"sacc": "config.yaml"}}, "Cannot read the SACC file"),
        ({"data": {"sac": "x"}}, "Did you mean 'sacc'"),
        ({"model": {"linear": None}}, "model.linear is required"),
        ({"model": {"nonlinear": "halo"}}, "'halofit'"),
        (
            {"model": {"limber_above": -1}},
            "limber_above: Input should be greater",
        ),
        ({"parameters": {"Omega_M": 0.3}}, "Did you mean 'Omega_m'"),
        ({"parameters": {"lens_m": {"normal": [0, 1]}}}, "Nothing in this model reads"),
        ({"parameters": {"lens_b": None}}, "must give lens_b"),
        ({"parameters": {"lens_b": "source_b"}}, "neither a number, a prior"),
        ({"parameters": {"h": 70}}, "100 km/s/Mpc"),
        ({"parameters": {"h": {"uniform": [0.8, 0.6]}}}, "parameters.h: impossible prior"),
        ({"parameters": {"h": {"normal": [0.7, 0]}}}, "must be positive"),
        ({"parameters": {"h": {"normal": [0.7, 0.001], "bounds": [0.8, 0.9]}}}, "exclude all"),
        ({"parameters": {"h": {"uniform": [60, 80]}}}, "100% of their draws violate h <= 2"),
        ({"parameters": {"m_nu": {"uniform": [0, 0.5]}}}, "massive neutrinos"),
        ({"parameters": {"A_s": 2e-9}}, "Both sigma8 and A_s"),
        ({"parameters": {"alpha_IA": {"uniform": [-5, 5]}}}, "A_IA is fixed at 0"),
        ({"parameters": {"sigma8": 0.8, "lens_b": 1.0}}, "nothing to sample"),
        ({"parameters": {"lens_stretch": {"uniform": [-3, -1]}}}, "stretch"),
        ({"parameters": {"sigma8_today": {"uniform": [0, 1]}}}, "sigma8_today is derived"),
        ({"parameters": {"S8": {"uniform": [0, 1]}}}, "Both sigma8 and S8"),
        ({"parameters": {"ombh2": 0.022}}, "insufficient: converting ombh2"),
        ({"parameters": {"h": "n_s - 0.3", "n_s": "h + 0.3"}}, "h -> n_s -> h"),
        ({"parameters": {"h": "sqrt(0.5)"}}, "parameters.h is 'sqrt(0.5)'"),
        ({"parameters": {"sigma8": None, "logA": 3, "lens_b": "S8"}}, "parameters.lens_b is 'S8'"),
        ({"constraints": ["S8 > 2"]}, "constraints.0 (S8 > 2) leaves no prior"),
        ({"data": {"sacc": "~nobody-here.fits"}}, "does not exist"),
        ({"tracers": {"lense": {"rsd": True}}}, "Did you mean 'lens'"),
        ({"tracers": {"source": {"rsd": True}}}, "rsd does not apply"),
        ({"tracers": {"lens": {"kind": "shear"}}, "parameters": {"lens_b": None}}, "spin"),
    ],
)
def test_faulty_configs(changes, message, small_config, run_expecting_input_error):
    assert message in run_expecting_input_error(merged(small_config, changes))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "Expected keys"),
        ("data: [", "Cannot read the config"),
        ("data: 1\ndata: 2", "given twice"),
        ("data: !!python/object/apply:print [1]", "Cannot read the config"),
    ],
)
def test_faulty_yaml(text, message, run_expecting_input_error):
    assert message in run_expecting_input_error(text)


@pytest.mark.parametrize(
    ("tracers", "cuts", "message"),
    [
        (["lens", "lens"], [50, 150], "No data points remain"),
        (["lens", "sorce"], [0, 500], "Did you mean 'source'"),
        (["lens", "lens"], [500, 0], "[lowest, highest]"),
    ],
)
def test_faulty_cuts(tracers, cuts, message, small_config, run_expecting_input_error, tmp_path):
    (tmp_path / "cuts.yml").write_text(
        yaml.safe_dump({"order": [{"tracers": tracers, "ell_cuts": cuts}]})
    )
    assert message in run_expecting_input_error(
        merged(small_config, {"data": {"cuts": "cuts.yml"}})
    )


def test_a_covariance_that_is_not_positive_definite_is_refused(
    small_sacc, small_config, run_expecting_input_error
):
    covariance = small_sacc.covariance.dense.copy()
    covariance[0, 1] = covariance[1, 0] = 1.5 * np.sqrt(covariance[0, 0] * covariance[1, 1])
    small_sacc.add_covariance(covariance, overwrite=True)
    small_sacc.save_fits(small_config["data"]["sacc"], overwrite=True)
    assert "smallest eigenvalue of its correlation matrix is -0.5" in run_expecting_input_error(
        small_config
    )


def test_a_used_folder_is_left_alone(small_config, run_expecting_input_error, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "summary.json").write_text("mine")
    assert "--overwrite" in run_expecting_input_error(small_config)
    assert [path.read_text() for path in (tmp_path / "run").iterdir()] == ["mine"]


def test_cuts_are_strict_and_keep_the_files_order(small_sacc, small_config, tmp_path):
    entries = [(["source", "source"], [50, 1e4]), (["source", "lens"], [0, 400])]
    order = [{"tracers": tracers, "ell_cuts": cuts} for tracers, cuts in entries]
    (tmp_path / "cuts.yml").write_text(yaml.safe_dump({"order": order}))
    analysis = lj.Analysis.from_dict(merged(small_config, {"data": {"cuts": "cuts.yml"}}), tmp_path)
    assert_allclose(analysis.data, small_sacc.mean[[3, 4, 7, 8]])


def test_resolved_config_reads_back_from_anywhere(small_config, tmp_path):
    text = yaml.safe_dump(merged(small_config, {"parameters": {"sigma8": None}})).replace(
        "parameters:", "parameters:\n  A_s: 2e-9\n  h: {normal: [0.7, 0.01], bounds: [0.68, .inf]}"
    )
    (tmp_path / "config.yaml").write_text(text)
    config = lj.Analysis.from_file(tmp_path / "config.yaml").config
    assert config.parameters["A_s"] == 2e-9
    (tmp_path / "resolved.yaml").write_text(config.to_yaml())
    resolved = lj.Analysis.from_file(tmp_path / "resolved.yaml").config
    assert resolved.model_dump() == config.model_dump()


def test_parametric_options_build_the_tracers_that_python_would(small_config):
    changes = {
        "tracers": {
            "l*": {
                "rsd": True,
                "bias": "power_law",
                "nz": {"gaussian": {"mean": 0.6, "width": 0.07}},
            },
            "source": {
                "nz": {"smail": {"z0": 0.5}},
                "photo_z": {"edges": [0.6, 1.0], "scatter": 0.05},
            },
        },
        "parameters": {"lens_b_slope": 0.7, "lens_s": 0.9, "lens_stretch": 1.1, "A_IA": 1.0}
        | {
            "shift": {"normal": [0.02, 0.01]},
            "lens_dz": "shift",
            "source_dz": "shift",
            "source_m": 0.05,
        },
    }
    analysis, z = lj.Analysis.from_dict(merged(small_config, changes)), np.linspace(0, 3, 500)
    lens = lj.NumberCounts(
        z, lj.gaussian_nz(z, 0.62, 0.077), lj.PowerLaw(1.5, 0.7), rsd=True, magnification=0.9
    )
    binned = lj.tomographic_bins(z, lj.smail_nz(z, 0.5), [0.6, 1.0], 0.05)[0]
    source = lj.WeakLensing(z, binned, 0.05, alignment=lj.NLA(1.0), dz=0.02)
    assert analysis.parameter_names == ["sigma8", "lens_b", "shift"]
    assert_allclose(
        analysis.theory(analysis.centre), expected_theory(lens, source), rtol=ACROSS_GRIDS
    )


def test_tables_and_free_samples(small_config, small_sacc, tmp_path):
    edges, counts = np.array([0.3, 0.4, 0.6, 0.65]), np.array([2.0, 7.0, 1.0])
    np.savetxt(tmp_path / "histogram.csv", np.c_[edges[:-1], edges[1:], counts], delimiter=",")
    np.savetxt(tmp_path / "bias.txt", np.c_[Z, 0 * Z, 1 + Z], header="z unused b", comments="")
    lens = {
        "nz": {"histogram": {"file": "histogram.csv"}},
        "bias": {"file": "bias.txt", "column": 3},
    }
    changes = {"tracers": {"lens": lens, "source": {"free_nz": {"normal": [1, 0.1]}}}}
    analysis = lj.Analysis.from_dict(merged(small_config, changes), tmp_path)
    factors = 1 + 0.3 * np.sin(3 * Z)
    params = analysis.centre | {f"source_nz_{row}": factors[row] for row in range(1, 101)}
    counts = lj.NumberCounts(
        lj.RedshiftDistribution.from_histogram(edges, counts), bias=lj.PowerLaw(1.5, 1)
    )
    shear = lj.WeakLensing(Z, small_sacc.tracers["source"].nz * factors)
    assert_allclose(analysis.theory(params), expected_theory(counts, shear), rtol=ACROSS_GRIDS)


@pytest.mark.parametrize("kind", ["isw", "kernel"])
def test_tracers_without_a_distribution(kind, small_config, tmp_path):
    kernel = 1e-3 * lj.gaussian_nz(Z, 0.5, 0.1)
    np.savetxt(tmp_path / "kernel.txt", np.c_[Z, kernel])
    lens = {"kind": kind} | ({"z_max": 3} if kind == "isw" else {"kernel": {"file": "kernel.txt"}})
    tracers = {"lens": lens, "source": {"kind": "source_plane", "z_source": 1.2}}
    config = merged(small_config, {"tracers": tracers, "parameters": {"lens_b": None}})
    first = lj.ISW(3) if kind == "isw" else lj.KernelTracer(Z, kernel)
    theory = lj.Analysis.from_dict(config, tmp_path).theory({"sigma8": 0.8})
    assert_allclose(theory, expected_theory(first, lj.SourcePlane(1.2)), rtol=ACROSS_GRIDS)


def test_analysis_works_under_vmap_and_hessian(small_config):
    analysis = lj.Analysis.from_dict(merged(small_config, {"parameters": {"sigma8": 0.8}}))
    biases = 1.5 + 1e-3 * np.array([-1, 0, 1])
    values = jax.vmap(analysis.log_posterior)({"lens_b": biases})
    hessian = jax.hessian(analysis.log_posterior)({"lens_b": 1.5})["lens_b"]["lens_b"]
    assert_allclose(hessian, np.diff(values, 2)[0] / 1e-6, rtol=1e-5)


@pytest.mark.parametrize(
    ("prior", "expected"),
    [
        (Prior(uniform=(-1, 3)), stats.uniform(-1, 4)),
        (Prior(log_uniform=(1e-3, 10)), stats.loguniform(1e-3, 10)),
        (Prior(normal=(2, 0.5)), stats.norm(2, 0.5)),
        (Prior(normal=(2, 0.5), bounds=(1.8, 4)), stats.truncnorm(-0.4, 4, 2, 0.5)),
        (Prior(normal=(0, 1), bounds=(4, np.inf)), stats.truncnorm(4, np.inf)),
    ],
)
def test_priors_match_scipy(prior, expected):
    joint, u = JointPrior({"x": prior}), np.linspace(-4, 4, 17)[:, None]
    values = joint.from_unit_normal(u)
    assert_allclose(values, expected.ppf(stats.norm.cdf(u)), rtol=1e-8, atol=1e-12)
    assert_allclose(jax.jit(joint.from_unit_normal)(u), values, rtol=1e-9, atol=1e-12)
    assert_allclose(joint.log_density(values), expected.logpdf(values[:, 0]), rtol=1e-8)


@pytest.mark.parametrize(
    ("model", "parameters", "nonlinear"),
    [
        ({"nonlinear": "hmcode"}, {"log10_T_AGN": 8.0}, lj.HMcode(8.0)),
        ({"baryons": "a_mod"}, {"A_mod": 0.7}, lj.AMod(lj.Halofit(), 0.7)),
        (
            {"baryons": "schneider_teyssier"},
            {"k_s": 9.0},
            lj.SchneiderTeyssier(lj.Halofit(), k_s=9),
        ),
        ({"nonlinear": "None"}, {}, None),
    ],
)
def test_model_names_build_their_models(model, parameters, nonlinear, small_config):
    changes = {"model": model | {"linear": "emulator"}, "parameters": parameters}
    analysis = lj.Analysis.from_dict(merged(small_config, changes))
    assert eqx.tree_equal(
        analysis.cosmology(analysis.centre), lj.Cosmology(sigma8=0.8, nonlinear=nonlinear)
    )


def test_a_prior_beyond_the_emulator_names_its_bounds(small_config):
    wide = {
        "Omega_b": {"uniform": [0.03, 0.08]},
        "h": {"uniform": [0.6, 0.9]},
        "m_nu": {"uniform": [0, 0.5]},
    }
    changes = {"model": {"linear": "emulator"}, "parameters": wide}
    analysis = lj.Analysis.from_dict(merged(small_config, changes))
    names = [boundary.name for boundary in analysis.boundaries if boundary.kind == "range"]
    (name,) = (name for name in names if "Omega_b h^2 <= 0.055" in name)
    assert "Emulator" in name and any(name in note for note in analysis.notes)
    with pytest.raises(lj.InputError, match=r"0\.0648 is outside the range \[0\.008, 0\.055\]"):
        analysis.theory(analysis.centre | {"Omega_b": 0.08, "h": 0.9})


def test_emulator_ranges_file(tmp_path):
    (tmp_path / "ranges.yaml").write_text("m_nu: [0, 1]")
    assert read_ranges(tmp_path / "ranges.yaml") == lj.EmulatorRanges(m_nu=(0, 1))
    (tmp_path / "ranges.yaml").write_text("mnu: [0, 1]")
    with pytest.raises(lj.InputError, match="Did you mean 'm_nu'"):
        read_ranges(tmp_path / "ranges.yaml")
