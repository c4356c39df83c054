"""Which likelihood `evidence` integrates: one with the run's defaults and a shared covariance."""

import shutil
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import sacc
import yaml
from data_files import (
    MODEL,
    apply_binning,
    build_analysis,
    build_shear_sacc,
    build_spectrum_extension,
    save_sacc,
    save_twopoint,
)
from numpy.testing import assert_allclose

import limberjax as lj
from limberjax.inference.evidence import Evidence

VERSION_1_RUN = Path(__file__).with_name("stored_run") / "run"


@pytest.fixture
def integrated(monkeypatch):
    """The analyses that reach the bridge sampler, which is replaced by a mock."""
    analyses = []

    def record_analysis(analysis, result, seed):
        analyses.append(analysis)
        return Evidence._make([0.0] * len(Evidence._fields))

    module = import_module("limberjax.workflows.evidence")
    monkeypatch.setattr(module, "estimate_evidence", record_analysis)
    return analyses


@pytest.fixture
def data(tmp_path):
    contents = build_shear_sacc([{"ell": 50.0 + row} for row in range(8)])
    return {"sacc": save_sacc(contents, tmp_path / "data.fits"), "simulations": 20}


def write_version_1_run(tmp_path, data):
    directory = shutil.copytree(VERSION_1_RUN, tmp_path / "run")
    config = {"data": data, "model": MODEL, "parameters": {}}
    (directory / "resolved_config.yaml").write_text(yaml.safe_dump(config))
    return directory


def test_covariance_that_depends_on_the_model_is_rejected(data, integrated):
    with pytest.raises(lj.InputError, match=r"fitted_parameter_count.*correction: hartlap"):
        lj.evidence(VERSION_1_RUN, build_analysis(data))
    for choice in ({"fitted_parameter_count": 2}, {"covariance_correction": "hartlap"}):
        lj.evidence(VERSION_1_RUN, build_analysis(data | choice))
    assert len(integrated) == 2


def test_version_1_run_has_the_hartlap_factor(data, integrated, tmp_path):
    directory = write_version_1_run(tmp_path, data)
    lj.evidence(directory)
    lj.evidence(directory, directory / ".." / "run" / "resolved_config.yaml")
    assert_allclose([np.diag(analysis.covariance) for analysis in integrated], 19 / 10)


def test_version_1_run_has_its_windows_beam_and_bin_average(integrated, tmp_path):
    contents = sacc.Sacc()
    contents.add_tracer("Map", "kappa", 0, [0, 2000], [1, 0.6], quantity="cmb_convergence")
    window = sacc.Window([40, 50, 60], [1, 1, 1])
    contents.add_data_point("cl_00", ("kappa", "kappa"), 1.0, ell=50.0, window=window)
    contents.add_covariance(np.ones(1))
    table = build_spectrum_extension("cl", ["GEF"] * 2, ["nz_source"] * 2, [50], [20, 100])
    data = [
        {"sacc": save_sacc(contents, tmp_path / "map.fits")},
        {"twopoint": save_twopoint(tmp_path / "2pt.fits", [table])},
    ]
    lj.evidence(write_version_1_run(tmp_path, data))
    (analysis,) = integrated
    assert apply_binning(analysis, np.ones_like)[0] == pytest.approx(3)
    assert analysis.measurements.points[1].window[:2] == (20, 100)


def test_version_1_run_has_angles_in_arcmin(integrated, tmp_path):
    contents = build_shear_sacc([{"theta": 2.0, "theta_unit": "deg"}], "galaxy_shear_xi_plus")
    lj.evidence(write_version_1_run(tmp_path, {"sacc": save_sacc(contents, tmp_path / "a.fits")}))
    assert integrated[0].measurements.points[0].scale == 2
