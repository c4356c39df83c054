"""The measured `limber_above`: at fitted parameters, and for data that need it at every ell."""

import numpy as np
import pytest
import sacc
import yaml

import limberjax as lj
from limberjax.workflows import run_outputs


def compute_delta_chi2(analysis, params, expected):
    difference = analysis.theory(params) - expected
    return difference @ np.linalg.solve(analysis.covariance, difference)


def test_limber_above_is_raised_where_the_fit_needs_it(small_sacc, small_config):
    del small_config["model"]["limber_above"]
    small_config["parameters"]["lens_b"] = {"uniform": [-20, 20]}
    analysis = lj.Analysis.from_dict(small_config)
    assert analysis.is_limber_above_measured
    assert analysis.config.model.limber_above == 0

    fit = {"sigma8": 0.8, "lens_b": 12.0}
    median_vector, fit_vector = analysis.vector(analysis.centre), analysis.vector(fit)
    assert analysis.refine_non_limber([median_vector]) is None
    refined = analysis.refine_non_limber([median_vector, fit_vector])
    limber_above = refined.config.model.limber_above
    assert refined.refine_non_limber([median_vector, fit_vector]) is None
    assert len(refined.notes) == len(analysis.notes)
    assert f"non-Limber up to model.limber_above: {limber_above:g}" in refined.notes[-1]

    tables = small_sacc.tracers
    tracers = [
        lj.NumberCounts(tables["lens"].z, tables["lens"].nz, fit["lens_b"]),
        lj.WeakLensing(tables["source"].z, tables["source"].nz),
    ]
    non_limber = lj.angular_cl_matrix(
        analysis.cosmology(fit), tracers, [50, 150, 400], limber_above=400
    )
    expected = non_limber[np.triu_indices(2)].ravel()
    assert compute_delta_chi2(refined, fit, expected) < 0.1
    assert compute_delta_chi2(analysis, fit, expected) > 1

    resumed = analysis.with_limber_above(limber_above)
    assert resumed.config == refined.config
    np.testing.assert_array_equal(resumed.theory(fit), refined.theory(fit))


def test_a_run_corrects_limber_above_at_its_mode(small_sacc, small_config, tmp_path, monkeypatch):
    monkeypatch.setattr(run_outputs, "write_plots", lambda *arguments: None)
    lens, ell = small_sacc.tracers["lens"], [15.0, 25.0]
    tracer = lj.NumberCounts(lens.z, lens.nz, 12.0)
    spectrum = np.asarray(
        lj.angular_cl(lj.Cosmology(linear=lj.BBKS()), tracer, tracer, ell, limber_above=100)
    )
    contents = sacc.Sacc()
    contents.add_tracer_object(lens)
    contents.add_ell_cl("cl_00", "lens", "lens", ell, spectrum)
    contents.add_covariance(np.diag((0.002 * spectrum) ** 2))
    contents.save_fits(str(tmp_path / "lens.fits"))
    config = {
        "data": {"sacc": str(tmp_path / "lens.fits")},
        "model": {"linear": "bbks"},
        "parameters": {"lens_b": {"log_uniform": [0.01, 20]}},
    }
    analysis = lj.Analysis.from_dict(config)
    assert analysis.config.model.limber_above == 0
    assert -2 * analysis.log_likelihood({"lens_b": 12.0}) > 10

    result = lj.run(analysis, tmp_path / "run", ess=200)
    row = result.statistics["lens_b"]
    assert row.mean == pytest.approx(12, abs=0.3 * row.sd)
    resolved = yaml.safe_load((tmp_path / "run/resolved_config.yaml").read_text())
    assert resolved["model"]["limber_above"] > 25
    resumed = lj.run(analysis, tmp_path / "run", ess=200)
    np.testing.assert_array_equal(resumed.vectors, result.vectors)


def test_a_stated_limber_above_is_kept(small_config):
    analysis = lj.Analysis.from_dict(small_config)
    assert not analysis.is_limber_above_measured
    assert analysis.refine_non_limber([[0.8, 12.0]]) is None


def test_a_thin_shell_is_non_limber_beyond_ell_4000(tmp_path):
    z, ell = np.linspace(0.995, 1.005, 101), np.array([6000.0, 9000.0])
    contents = sacc.Sacc()
    nz = np.exp(-0.5 * ((z - 1) / 5e-4) ** 2)
    contents.add_tracer("NZ", "shell", z, nz, quantity="galaxy_density")
    contents.add_ell_cl("cl_00", "shell", "shell", ell, [1e-7, 1e-7])
    contents.add_covariance(np.eye(2) * 1e-11**2)
    contents.save_fits(str(tmp_path / "shell.fits"))
    analysis = lj.Analysis.from_dict(
        {
            "data": {"sacc": str(tmp_path / "shell.fits")},
            "model": {"linear": "eisenstein_hu"},
            "parameters": {"shell_b": {"uniform": [0.5, 1.5]}},
        }
    )
    assert analysis.config.model.limber_above == 9000
