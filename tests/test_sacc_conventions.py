"""SACC data types, angle units and n(z) uncertainties."""

from dataclasses import replace

import numpy as np
import pytest
import sacc
import yaml
from astropy.io import fits
from data_files import NZ, Z, build_analysis, build_shear_sacc, save_sacc
from numpy.testing import assert_allclose

import limberjax as lj
from limberjax.data.measurements import DataPoint, Measurements, Statistic, TracerKind, TracerTable
from limberjax.data.sacc_file import read_sacc, write_sacc
from limberjax.data.windows import TopHat, Window
from limberjax.workflows.starter import write_starting_config


@pytest.mark.parametrize("cross_type", ["cl_02", "cl_20"])
def test_types_that_name_spins_are_e_modes(cross_type, small_sacc, small_config, tmp_path):
    renamed = {"cl_00": "cl_00", "cl_0e": cross_type, "cl_ee": "cl_22"}
    for point in small_sacc.data:
        point.data_type = renamed[point.data_type]
    path = save_sacc(small_sacc, tmp_path / "spins.fits")
    analysis = build_analysis({"sacc": path}, {"lens_b": 1.0})
    assert_allclose(analysis.data, small_sacc.mean)
    assert [(p.statistic, p.spin2_count) for p in analysis.measurements.points[::3]] == [
        ("cl", spin2_count) for spin2_count in range(3)
    ]


def test_spin_type_with_several_modes_at_one_ell_is_rejected(tmp_path):
    contents = build_shear_sacc([{"ell": 50.0}] * 4, "cl_22")
    with pytest.raises(lj.InputError, match=r"4 points of type cl_22.*not all E-modes"):
        build_analysis({"sacc": save_sacc(contents, tmp_path / "data.fits")})


def test_written_files_have_standard_long_types_in_their_tracers_order(tmp_path):
    tables = {
        "lens": TracerTable(TracerKind.DENSITY, Z, NZ),
        "source": TracerTable(TracerKind.SHEAR, Z, NZ),
        "kappa": TracerTable(TracerKind.CMB_LENSING),
    }
    cases = [
        ("cl", "lens lens", "galaxy_density_cl", "lens lens"),
        ("cl", "lens source", "galaxy_shearDensity_cl_e", "source lens"),
        ("cl", "source source", "galaxy_shear_cl_ee", "source source"),
        ("cl", "lens kappa", "cmbGalaxy_convergenceDensity_cl", "kappa lens"),
        ("cl", "kappa source", "cmbGalaxy_convergenceShear_cl_e", "kappa source"),
        ("cl", "kappa kappa", "cmb_convergence_cl", "kappa kappa"),
        ("xi", "lens lens", "galaxy_density_xi", "lens lens"),
        ("gamma_t", "lens source", "galaxy_shearDensity_xi_t", "source lens"),
        ("xi_minus", "source source", "galaxy_shear_xi_minus", "source source"),
    ]
    points = [DataPoint(Statistic(name), tuple(pair.split()), 10.0) for name, pair, _, _ in cases]
    windows = [TopHat(5, 1e6, 0), TopHat(5, 20, -1), Window(np.array([9.0, 11]), np.full(2, 0.5))]
    points += [replace(points[0], window=window) for window in windows]
    size = len(points)
    measurements = Measurements(tuple(points), np.arange(size), np.eye(size), tables)
    write_sacc(measurements, tmp_path / "data.fits", "a test")
    stored = sacc.Sacc.load(str(tmp_path / "data.fits")).data[: len(cases)]
    assert [(p.data_type, " ".join(p.tracers)) for p in stored] == [case[2:] for case in cases]
    assert {point.data_type for point in stored} <= set(sacc.data_types.required_tags_verbose)
    for point, window in zip(read_sacc(tmp_path / "data.fits").points[-3:], windows, strict=True):
        assert_allclose(point.window, window)


@pytest.mark.parametrize("location", ["tag", "metadata", "column", "config"])
def test_stated_angle_unit_applies_to_angles_and_edges(location, tmp_path):
    tags = {"theta": 0.5, "theta_min": 0.25, "theta_max": 1.0}
    tags |= {"theta_unit": "degrees"} if location == "tag" else {}
    contents = build_shear_sacc([tags], "galaxy_shear_xi_plus")
    contents.metadata |= {"units": "deg" if location == "metadata" else "dimensionless"}
    data = {"sacc": save_sacc(contents, tmp_path / "data.fits")}
    if location == "column":
        with fits.open(data["sacc"], mode="update") as extensions:
            (table,) = (one for one in extensions if one.header.get("SACCTYPE") == "data")
            table.columns["theta"].unit = "deg"
    data |= {"theta_unit": "deg"} if location == "config" else {}
    (point,) = build_analysis(data).measurements.points
    assert_allclose([point.scale, point.window.low, point.window.high], [30, 15, 60])


def test_unknown_angle_unit_is_rejected(tmp_path):
    contents = build_shear_sacc([{"theta": 5.0, "theta_unit": "Mpc"}], "galaxy_shear_xi_plus")
    with pytest.raises(lj.InputError, match="angle unit 'Mpc' of theta_unit"):
        build_analysis({"sacc": save_sacc(contents, tmp_path / "data.fits")})


def build_starting_analysis(uncertainty, tmp_path):
    contents = build_shear_sacc([{"ell": 500.0}], names=("a", "b"))
    contents.add_tracer_uncertainty_object(uncertainty)
    save_sacc(contents, tmp_path / "data.fits")
    write_starting_config(tmp_path / "data.fits", tmp_path / "config.yaml")
    config = yaml.safe_load((tmp_path / "config.yaml").read_text())
    config["model"]["limber_above"] = 0
    return lj.Analysis.from_dict(config, tmp_path)


def sample_prior(analysis, names, rng):
    draws = analysis.prior.from_unit_normal(rng.standard_normal((20_000, len(analysis.priors))))
    return np.asarray(draws)[:, [analysis.parameter_names.index(name) for name in names]]


def list_uncertainty_notes(analysis):
    return [note for note in analysis.notes if "n(z) uncertainties are ignored" in note]


def test_shift_uncertainty_becomes_priors_or_a_note(tmp_path):
    uncertainty = sacc.NZShiftUncertainty("shift", ["a", "b"], [0.05, -0.01], [0.02, 0.03])
    analysis = build_starting_analysis(uncertainty, tmp_path)
    assert_allclose(
        [analysis.priors[f"{n}_dz"].normal for n in "ab"], [[0.05, 0.02], [-0.01, 0.03]]
    )
    assert not list_uncertainty_notes(analysis)
    data = {"sacc": tmp_path / "data.fits", "prefix": "x_", "drop": ["x_b"]}
    for parameters in ({}, {"x_a_dz": 0.05}, {"x_a_dz": {"normal": [0, 0.02]}}):
        (note,) = list_uncertainty_notes(build_analysis(data, parameters))
        assert "it gives x_a_dz = 0.05 +- 0.02, but" in note


def test_shift_stretch_prior_gives_the_moments_of_the_formats_definition(tmp_path, rng):
    mean = np.array([0.03, 1.1, -0.02, 0.95])
    factor = np.array([[10, 0, 0, 0], [-8, 15, 0, 0], [6, 0, 9, 0], [0, 9, 5, 20]]) / 1e3
    uncertainty = sacc.NZShiftStretchUncertainty("both", ["a", "b"], mean, factor)
    analysis = build_starting_analysis(uncertainty, tmp_path)
    assert not list_uncertainty_notes(analysis)

    # Transform a fine n(z) as the sacc library documents, and measure its mean and width.
    z, columns = np.linspace(-1, 2.2, 161), []
    for shift, w in (mean + rng.standard_normal((20_000, 4)) @ factor.T).T.reshape(2, 2, -1, 1):
        nz = np.exp(-((((z - 0.6) * w - shift) / 0.2) ** 2) / 2)
        mean_z = nz @ z / nz.sum(axis=1)
        columns += [mean_z - 0.6, np.sqrt(nz @ z**2 / nz.sum(axis=1) - mean_z**2) / 0.2]
    draws = sample_prior(analysis, ["a_dz", "a_stretch", "b_dz", "b_stretch"], rng).T
    assert_allclose(draws.mean(axis=1), np.mean(columns, axis=1), atol=2e-3)
    assert_allclose(draws.std(axis=1), np.std(columns, axis=1), rtol=0.03)
    assert_allclose(np.corrcoef(draws), np.corrcoef(columns), atol=0.04)


def test_linear_uncertainty_gives_a_prior_on_the_mean_redshift(tmp_path):
    # These modes are the derivatives of n(z - dz) by dz, times 0.01 and 0.02.
    mode = 2 * (Z - 0.6) / 0.2**2 * NZ
    matrix = np.kron(np.diag([0.01, 0.02]), mode[:, None])
    analysis = build_starting_analysis(
        sacc.NZLinearUncertainty("modes", ["a", "b"], matrix), tmp_path
    )
    widths = [analysis.priors[f"{name}_dz"].normal[1] for name in "ab"]
    assert_allclose(widths, [0.01, 0.02], rtol=1e-3)
    assert any("shape of n(z) are ignored" in note for note in analysis.notes)
