"""`include` and `--set`: the merged config, its paths, its inputs and its errors."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import jax
import numpy as np
import pytest
import yaml

import limberjax as lj
import limberjax.inference.sampler  # importing BlackJAX compiles
from limberjax import cli
from limberjax.config.document import ConfigDocument
from limberjax.config.overrides import parse_overrides
from limberjax.run_storage.input_files import list_input_files
from limberjax.run_storage.provenance import compute_input_fingerprint

FLAT = {"uniform": [0.5, 1.1]}
BASE = {
    "data": {"fsigma8": "limberjack"},
    "model": {"linear": "eisenstein_hu"},
    "parameters": {"Omega_m": {"normal": [0.3, 0.02], "bounds": [0.2, 0.4]}, "sigma8": FLAT},
}
OFFSET_MODULE = """
import limberjax as lj

class Offset(lj.Likelihood):
    def log_likelihood(self, cosmo):
        return {} + 0 * cosmo.hubble(0.0)
"""


def write_yaml(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.safe_dump(content, sort_keys=False))
    return path


@pytest.fixture
def merge(tmp_path):
    """Merge the content of a config with that of an included file, and apply `--set` values."""

    def merge_content(base, content, *assignments):
        write_yaml(tmp_path / "base.yaml", base)
        path = write_yaml(tmp_path / "config.yaml", {"include": ["base.yaml"]} | content)
        return ConfigDocument.from_file(path, parse_overrides(assignments)).content

    return merge_content


@pytest.fixture
def run_command(monkeypatch, capsys):
    """Run the command in this process, and return its exit status and output."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["limberjax", *map(str, arguments)])
        for commands in (cli.preparing, cli.sampling, cli.forecasting):
            monkeypatch.setattr(commands, "use_compile_cache", lambda: None)
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, "".join(capsys.readouterr())

    return run


def test_keys_override_priors_replace_and_data_sets_accumulate(merge):
    content = {
        "data": [{"sacc": "a.fits"}],
        "model": {"nonlinear": "none"},
        "parameters": {"h": 0.7, "Omega_m": {"normal": [0.31, 0.01]}, "sigma8": None, "S8": FLAT},
    }
    merged = merge(BASE, content)
    assert merged == {
        "data": [{"fsigma8": "limberjack"}, {"sacc": "a.fits"}],
        "model": {"linear": "eisenstein_hu", "nonlinear": "none"},
        "parameters": {"Omega_m": {"normal": [0.31, 0.01]}, "h": 0.7, "S8": FLAT},
    }
    assert list(merged["parameters"]) == ["Omega_m", "h", "S8"]


def test_options_merge_but_nested_priors_and_alternatives_are_replaced(merge):
    process = {"nodes": 11, "amplitude": {"uniform": [0, 1]}}
    base = {
        "model": {"linear": {"emulator": "a.npz"}, "growth": {"gaussian_process": process}},
        "tracers": {"lens": {"rsd": True, "nz": {"smail": {"z0": 1}}, "free_nz": FLAT}},
        "constraints": ["h < 1"],
    }
    update = {"amplitude": {"normal": [0.2, 0.1]}}
    lens = {"nz": {"table": {"file": "nz.txt"}}, "free_nz": {"normal": [1, 0.1]}}
    content = {
        "model": {"linear": {"table": "b.npz"}, "growth": {"gaussian_process": update}},
        "tracers": {"lens": lens},
        "constraints": ["h < 2"],
    }
    assert merge(base, content) == {
        "model": {"linear": {"table": "b.npz"}, "growth": {"gaussian_process": process | update}},
        "tracers": {"lens": {"rsd": True} | lens},
        "constraints": ["h < 1", "h < 2"],
    }


def test_constraints_accumulate_unless_cleared_or_set(merge):
    base, content = {"constraints": ["h < 1"]}, {"constraints": ["h > 0", "h < 1"]}
    assert merge(base, content)["constraints"] == ["h < 1", "h > 0"]
    assert merge(base, content, "constraints=[h < 2]")["constraints"] == ["h < 2"]
    for empty in (None, []):
        assert merge(base, {"constraints": empty})["constraints"] == []


@pytest.mark.parametrize(
    ("content", "assignments"),
    [
        ({"tracers": {"lens": {"rsd": False}}}, []),
        ({}, ["tracers.lens.rsd=false"]),
        ({}, ["tracers.lens={rsd: false, other: 1}"]),
    ],
)
def test_tracer_override_takes_precedence_over_a_later_pattern(merge, content, assignments):
    pattern = {"rsd": True, "bias": "b"}
    base = {"tracers": {"lens": {"bias": "a", "other": 1}, "lens*": pattern}}
    tracers = merge(base, content, *assignments)["tracers"]
    assert list(tracers.items()) == [("lens*", pattern), ("lens", {"other": 1, "rsd": False})]


def test_override_of_a_shadowed_tracer_pattern_is_rejected(merge):
    base = {"tracers": {"lens*": {}, "*": {"rsd": True}}}
    with pytest.raises(lj.InputError, match=r"tracers\.lens\*\.rsd would have no effect"):
        merge(base, {}, "tracers.lens*.rsd=false")


def test_multivariate_priors_are_replaced_by_member(merge):
    def make_group(*names):
        return {"parameters": list(names), "mean": [0, 0], "covariance": "c.txt"}

    base = {
        "parameters": {"a": FLAT, "z": 1},
        "multivariate_normal": [make_group("c", "d"), make_group("e", "f")],
    }
    content = {"parameters": {"c": 0, "d": FLAT}, "multivariate_normal": [make_group("a", "b")]}
    assert merge(base, content) == {
        "parameters": {"z": 1, "c": 0, "d": FLAT},
        "multivariate_normal": [make_group("e", "f"), make_group("a", "b")],
    }


def test_file_that_is_included_twice_is_merged_once(tmp_path):
    write_yaml(tmp_path / "base.yaml", BASE)
    write_yaml(tmp_path / "a" / "a.yaml", {"include": "../base.yaml", "parameters": {"sigma8": 1}})
    write_yaml(tmp_path / "b.yaml", {"include": ["base.yaml"]})
    content = ConfigDocument.from_dict({"include": ["a/a.yaml", "b.yaml"]}, tmp_path).content
    assert content["data"] == BASE["data"] and content["parameters"]["sigma8"] == 1


@pytest.mark.parametrize(
    ("assignment", "section", "expected"),
    [
        ("parameters.sigma8=8e-1", "parameters", BASE["parameters"] | {"sigma8": 0.8}),
        ("parameters.Omega_m=null", "parameters", {"sigma8": FLAT}),
        ("parameters.Omega_m.uniform=[0.5, 1.1]", "parameters", {"Omega_m": FLAT, "sigma8": FLAT}),
        (
            "parameters.Omega_m={uniform: [0.5, 1.1]}",
            "parameters",
            {"Omega_m": FLAT, "sigma8": FLAT},
        ),
        ("model.linear.table=p.npz", "model", {"linear": {"table": "p.npz"}}),
        ("data.0.fsigma8={values: a.txt}", "data", {"fsigma8": {"values": "a.txt"}}),
        ("constraints=[w0 + wa <= 0]", "constraints", ["w0 + wa <= 0"]),
        ("tracers.z0.5.rsd=true", "tracers", {"z0.5": {"rsd": True}}),
        ("derived.x=h**2 / 3", "derived", {"x": "h**2 / 3"}),
    ],
)
def test_set_assigns_one_value_after_merging(merge, assignment, section, expected):
    assert merge(BASE, {"tracers": {"z0.5": {}}}, assignment)[section] == expected


def test_paths_and_modules_are_relative_to_the_file_that_gives_them(tmp_path):
    for directory, z in ((tmp_path / "base", 0.5), (tmp_path / "top", 1.0)):
        directory.mkdir()
        (directory / "rates.txt").write_text(f"{z} 0.45 0.05\n")
        (directory / "terms.py").write_text(OFFSET_MODULE.format(z))
    rates, term = {"fsigma8": {"values": "rates.txt"}}, {"likelihood": "terms:Offset"}
    base = write_yaml(tmp_path / "base" / "base.yaml", BASE | {"data": [rates, term]})
    content = {"include": ["../base/base.yaml"], "data": term}
    analysis = lj.Analysis.from_file(write_yaml(tmp_path / "top" / "config.yaml", content))
    assert analysis.growth_rates.z.tolist() == [0.5]
    vector = np.array([0.3, 0.8])
    assert float(jax.jit(analysis.compute_non_gaussian_log_likelihood)(vector)) == 0.5 + 1.0
    inputs = {path.resolve() for path in list_input_files(analysis)}
    assert {base, tmp_path / "base" / "terms.py", tmp_path / "top" / "terms.py"} <= inputs


def test_set_finds_a_file_beside_the_config_or_in_the_working_directory(tmp_path, monkeypatch):
    config = write_yaml(tmp_path / "configs" / "config.yaml", BASE)
    monkeypatch.chdir(tmp_path)
    overrides = {"data.fsigma8": {"values": "rates.txt"}}
    Path("rates.txt").write_text("0.5 0.45 0.05\n")
    assert lj.Analysis.from_file(config, overrides).growth_rates.z.tolist() == [0.5]
    Path("configs/rates.txt").write_text("1.0 0.45 0.05\n")
    with pytest.raises(lj.InputError, match=r"data\.fsigma8: 'rates\.txt' may mean"):
        lj.Analysis.from_file(config, overrides)
    Path("rates.txt").unlink()
    assert lj.Analysis.from_file(config, overrides).growth_rates.z.tolist() == [1.0]


def test_equal_merged_configs_have_equal_fingerprints(tmp_path):
    expected = BASE | {"parameters": BASE["parameters"] | {"h": 0.7, "n_s": 0.9}}
    write_yaml(tmp_path / "base.yaml", BASE)
    path = write_yaml(
        tmp_path / "config.yaml", {"include": ["base.yaml"], "parameters": {"h": 0.7}}
    )
    merged = lj.Analysis.from_file(path, {"parameters.n_s": 0.9})
    assert compute_input_fingerprint(merged) == compute_input_fingerprint(
        lj.Analysis.from_dict(expected)
    )


@pytest.mark.parametrize(
    ("include", "assignment", "message"),
    [
        (["loop.yaml"], None, "include forms a loop: {0}/config.yaml -> {0}/loop.yaml -> {0}/conf"),
        (
            ["absent.yaml"],
            None,
            "under include in the config {0}/config.yaml: {0}/absent.yaml does",
        ),
        ({"a": 1}, None, "include must be a list of file names, not {{'a': 1}}"),
        (["base.yaml"], "parameters.h", "--set 'parameters.h' must have the form KEY=VALUE"),
        (
            ["base.yaml"],
            "parameters.h=[0.7",
            "--set parameters.h: the value '[0.7' is invalid YAML",
        ),
        (
            ["base.yaml"],
            "parameters..h=1",
            "Cannot set parameters..h: the key has an empty segment",
        ),
        (["base.yaml"], "parameter.h=1", "Did you mean 'parameters'"),
        (["base.yaml"], "parameters.sigma_8=null", "Did you mean 'sigma8'"),
        (["base.yaml"], "data.fsigma8.values=a", "data.fsigma8 is 'limberjack', which has no key"),
        (["base.yaml"], "data.1.prefix=a", "data is a list of length 1"),
        (["base.yaml"], "include=[a.yaml]", "Cannot set include"),
    ],
)
def test_bad_include_or_set_exits_before_compiling(
    tmp_path, run_command, caplog, include, assignment, message
):
    write_yaml(tmp_path / "base.yaml", BASE)
    write_yaml(tmp_path / "loop.yaml", {"include": ["config.yaml"]})
    config = write_yaml(tmp_path / "config.yaml", {"include": include})
    options = ["--set", assignment] if assignment else []
    with jax.log_compiles():
        status, output = run_command("run", config, "-o", tmp_path / "run", *options)
    assert status == 2 and message.format(tmp_path) in output
    assert "Compiling" not in caplog.text


@pytest.mark.parametrize(
    "arguments",
    [
        ["check", "config.yaml"],
        ["check", "lsst_y1"],
        ["run", "config.yaml", "-o", "run"],
        ["fit", "config.yaml"],
        ["fisher", "config.yaml"],
        ["fisher", "lsst_y1"],
        ["simulate", "config.yaml", "-o", "simulated.fits"],
        ["evidence", Path(__file__).with_name("stored_run") / "run"],
        ["evidence", Path(__file__).with_name("stored_run") / "run", "--config", "config.yaml"],
    ],
)
def test_every_command_applies_set(tmp_path, monkeypatch, run_command, arguments):
    monkeypatch.chdir(tmp_path)
    write_yaml(tmp_path / "config.yaml", BASE)
    status, output = run_command(*arguments, "--set", "model.accuracy=99")
    assert status == 2 and "model.accuracy: Input should be less than" in output


def test_no_command_overwrites_an_included_file(tmp_path, run_command, small_config):
    base = write_yaml(tmp_path / "base.yaml", small_config)
    config = write_yaml(tmp_path / "config.yaml", {"include": ["base.yaml"]})
    status, output = run_command("simulate", config, "-o", tmp_path / "base.fits", "--overwrite")
    assert status == 2 and str(base) in output
    assert yaml.safe_load(base.read_text()) == small_config


@pytest.mark.slow
@pytest.mark.skipif(not (shutil.which("mpirun") and find_spec("mpi4py")), reason="no MPI")
def test_every_mpi_rank_applies_include_and_set(tmp_path):
    hubble = {"parameters": ["H0"], "mean": [70], "covariance": [[4]]}
    base = {"data": {"parameter_gaussian": hubble}, "parameters": {"H0": {"uniform": [50, 90]}}}
    write_yaml(tmp_path / "base.yaml", base)
    config = write_yaml(tmp_path / "config.yaml", {"include": ["base.yaml"]})
    command = ["mpirun", "-n", "2", sys.executable, "-m", "limberjax", "run", config]
    options = ["-o", tmp_path / "run", "--ess", "200", "--set", "data.parameter_gaussian.mean=[75]"]
    environment = os.environ | {
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    }
    subprocess.run([*command, *options], env=environment, check=True, timeout=280)
    means = lj.load_run(tmp_path / "run").samples["H0"].mean(axis=1)
    assert means == pytest.approx(75, abs=1.5)
