"""No measurement is counted twice."""

import numpy as np
import pytest
import sacc
from data_files import build_analysis, build_shear_sacc, save_sacc

import limberjax as lj

ELL = [{"ell": 50.0}, {"ell": 150.0}, {"ell": 400.0}]


@pytest.fixture
def data(tmp_path):
    return {"sacc": save_sacc(build_shear_sacc(ELL), tmp_path / "data.fits")}


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ({}, {}, "data.0 and data.1 share 3 points"),
        ({}, {"prefix": "b_", "simulations": 100}, "share 3 points.*b_source x b_source"),
        (
            {"cuts": [{"ell": [0, 200]}]},
            {"cuts": [{"ell": [100, 500]}]},
            "share 1 points.*: cl of source x source at ell = 150. Remove",
        ),
    ],
)
def test_one_file_listed_twice_is_rejected(data, first, second, message):
    with pytest.raises(lj.InputError, match=message):
        build_analysis([data | first, data | second])


def test_copy_with_another_covariance_is_rejected_and_other_values_are_accepted(data, tmp_path):
    contents = build_shear_sacc(ELL, "galaxy_shear_cl_ee")
    contents.add_covariance(np.full(3, 2.0), overwrite=True)
    with pytest.raises(lj.InputError, match="share 3 points"):
        build_analysis([data, {"sacc": save_sacc(contents, tmp_path / "copy.fits")}])
    contents.mean = 1.01 * contents.mean
    other = {"sacc": save_sacc(contents, tmp_path / "other.fits")}
    assert len(build_analysis([data, other]).data) == 6


def test_disjoint_cuts_of_one_file_are_accepted_with_a_note(data):
    analysis = build_analysis([data | {"cuts": [{"ell": ell}]} for ell in ([0, 99], [99, 500])])
    assert analysis.data.tolist() == [1, 2, 3]
    assert any("covariance between their points is ignored" in note for note in analysis.notes)


def test_spectrum_stored_in_both_orders_is_rejected(small_sacc, tmp_path):
    small_sacc.covariance = None
    point = small_sacc.data[3]
    small_sacc.data.append(sacc.DataPoint("cl_e0", point.tracers[::-1], point.value, ell=50.0))
    small_sacc.add_covariance(np.ones(10))
    with pytest.raises(lj.InputError, match=r"repeats 1 points.*source x lens at ell = 50"):
        build_analysis({"sacc": save_sacc(small_sacc, tmp_path / "both.fits")})


def test_growth_rates_are_compared_up_to_rounding(tmp_path):
    def build_with(rows):
        np.savetxt(tmp_path / "rates.txt", rows)
        return build_analysis(
            [{"fsigma8": "limberjack"}, {"fsigma8": {"values": tmp_path / "rates.txt"}}]
        )

    fast_sound, boss, six_df = [1.4, 0.482, 0.116], [0.38, 0.497, 0.045], [0.07, 0.42, 0.06]
    with pytest.raises(lj.InputError, match=r"share 2 points.*z = 0\.38.*z = 0\.07"):
        build_with([fast_sound, boss, six_df])
    with pytest.raises(lj.InputError, match=r"data\.1\.fsigma8 repeats 1 points.*z = 1\.4"):
        build_with([fast_sound, fast_sound])
    assert len(build_with([fast_sound, [0.38, 0.44, 0.06]]).data) == 12
