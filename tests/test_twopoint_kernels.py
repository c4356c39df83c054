"""The kernels of a 2pt file: where their n(z) comes from, and which field each stands for."""

import numpy as np
import pytest
from astropy.io import fits
from data_files import (
    NZ,
    apply_binning,
    build_analysis,
    build_shear_sacc,
    build_spectrum_extension,
    save_sacc,
    save_twopoint,
)
from numpy.testing import assert_allclose, assert_array_equal

import limberjax as lj
from limberjax.config.schema import Config
from limberjax.likelihoods.two_point.data_sets import read_data_sets

JOINT = "stage3/des_y3_kids1000_joint/DES-Y3_xipm_and_KiDS-1000_COSEBIs_2.0_300.0.fits"
ELL = [100, 1000]


def read_tracer_tables(data, tracers):
    config = {"data": data, "model": {"linear": "bbks"}, "parameters": {}, "tracers": tracers}
    return read_data_sets(Config.model_validate(config))[0]["data"].measurements.tracers


def test_nz_comes_from_an_extension_of_another_name(survey_data):
    data = {"twopoint": survey_data / JOINT}
    with pytest.raises(
        lj.InputError, match=r"nz_source_kids \(bins 1, 2, 3, 4, 5\); nz_source_des"
    ):
        build_analysis(data)
    tables = read_tracer_tables(data, {"*": {"nz": {"twopoint": {"extension": "nz_source_des"}}}})
    for number in range(1, 5):
        expected = fits.getdata(survey_data / JOINT, "nz_source_des")[f"BIN{number}"]
        assert_array_equal(tables[f"source_{number}"].nz, expected)


def test_nz_comes_from_a_second_file(survey_data):
    directory = survey_data / "stage3/hsc_y3"
    options = {"*": {"nz": {"twopoint": {"file": directory / "nz_average.fits"}}}}
    tables = read_tracer_tables({"twopoint": directory / "hsc_y3_real.fits"}, options)
    assert_array_equal(tables["sample_3"].nz, fits.getdata(directory / "nz_average.fits")["BIN3"])


@pytest.fixture
def data_without_nz(tmp_path):
    table = build_spectrum_extension("cl", ["GEF"] * 2, ["nz_source"] * 2, ELL)
    return {"twopoint": save_twopoint(tmp_path / "data.fits", [table], ["nz_a", "nz_b"])}


def test_nz_from_a_sacc_file_serves_cuts_and_the_model(data_without_nz, tmp_path):
    data = data_without_nz | {"cuts": [{"k_max": 0.1}]}
    with pytest.raises(lj.InputError, match="extensions: nz_a"):
        build_analysis(data)
    path = save_sacc(build_shear_sacc([{"ell": 10.0}], names=["wl_0"]), tmp_path / "nz.sacc")
    nz = {"sacc": {"file": path, "tracer": "wl_0"}}
    measurements = build_analysis(data, tracers={"source_1": {"nz": nz}}).measurements
    assert_array_equal(measurements.tracers["source_1"].nz, NZ)
    assert [point.scale for point in measurements.points] == [100]


@pytest.mark.parametrize(
    ("nz", "message"),
    [
        ({"twopoint": {}}, "needs extension.*nz_a.*nz_b"),
        ({"twopoint": {"extension": "nz_c"}}, "no bin 1 of 'nz_c'.*nz_a"),
        ({"twopoint": {"extension": "NZ_A", "bin": 2}}, "no bin 2 of 'NZ_A'"),
        ({"sacc": {}}, "tracers.source_1.nz.sacc needs file"),
    ],
)
def test_nz_that_is_not_in_the_file_is_rejected(nz, message, data_without_nz):
    with pytest.raises(lj.InputError, match=message):
        build_analysis(data_without_nz, tracers={"source_1": {"nz": nz}})


def test_two_maps_under_one_kernel_take_their_own_cuts_and_beams(tmp_path):
    tables = [
        build_spectrum_extension(name, ["GEF", "CKF"], ["nz_source", "nz_cmb"], ELL)
        for name in ("spt", "planck")
    ]
    data = {"twopoint": save_twopoint(tmp_path / "data.fits", tables)}
    assert list(build_analysis(data | {"drop": ["*planck*"]}).measurements.tracers) == [
        "source_1",
        "cmb_spt_1",
    ]
    np.savetxt(tmp_path / "beam.txt", [[0, 0.5], [2000, 0.5]])
    analysis = build_analysis(
        data | {"cuts": [{"tracers": ["*", "cmb_planck_1"], "ell": [0, 500]}]},
        tracers={"cmb_spt_1": {"beam": {"file": tmp_path / "beam.txt"}}},
    )
    assert_allclose(apply_binning(analysis, lambda ell: ell), [50, 500, 100])


def test_kernel_names_separate_maps_that_the_file_does_not(tmp_path):
    tables = [
        build_spectrum_extension("shear", ["GEF", "CKF"], ["nz_source", "nz_cmb"], ELL),
        build_spectrum_extension("auto", ["CKF", "CKF"], ["nz_cmb", "nz_cmb"], ELL),
    ]
    data = {"twopoint": save_twopoint(tmp_path / "data.fits", tables)}
    merged = build_analysis(data)
    assert list(merged.measurements.tracers) == ["source_1", "cmb_1"]
    assert any("taken as one map in shear, auto" in note for note in merged.notes)
    separate = build_analysis(data | {"kernel_names": {"AUTO": {"nz_cmb": "planck"}}})
    assert list(separate.measurements.tracers) == ["source_1", "cmb_1", "planck_1"]
    for names, message in [
        ({"auto": {"nz_cmb": "source"}}, "different fields"),
        ({"autos": {"nz_cmb": "planck"}}, "Did you mean 'auto'"),
        ({"auto": {"cmb": "planck"}}, "Did you mean 'nz_cmb'"),
    ]:
        with pytest.raises(lj.InputError, match=message):
            build_analysis(data | {"kernel_names": names})


def test_one_kernel_for_galaxies_and_a_map_gives_two_tracers(tmp_path):
    table = build_spectrum_extension("cross", ["GPF", "CKF"], ["nz_lens", "nz_lens"], ELL)
    data = {"twopoint": save_twopoint(tmp_path / "data.fits", [table], ["nz_lens"])}
    kinds = {name: table.kind for name, table in read_tracer_tables(data, {}).items()}
    assert kinds == {"lens_density_1": "density", "lens_cmb_lensing_1": "cmb_lensing"}
