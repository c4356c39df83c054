"""A `TwoPointStatistic` with separate E- and B-mode weights, as COSEBIs and band powers have."""

import numpy as np
from data_files import NZ, Z, build_analysis, build_shear_sacc, save_sacc
from numpy.testing import assert_allclose

import limberjax as lj
from limberjax.data.measurements import DataPoint, Statistic
from limberjax.two_point_statistics.base import ModeBands, TwoPointStatistic
from limberjax.two_point_statistics.beams import Beams
from limberjax.two_point_statistics.binning import Band
from limberjax.two_point_statistics.registry import STATISTICS, build_point_bands

E_FACTORS, E_WEIGHTS = np.array([1.0, 2.0]), np.array([0.7, 0.3])
B_FACTORS, B_WEIGHTS = np.array([0.5, 3.0]), np.array([20.0, -50.0])


class LeakyBandPower(TwoPointStatistic):
    """Reads E- and B-modes at different multiples of each point's ell."""

    def compute_weights(self, points):
        return [
            ModeBands(
                Band(point.scale * E_FACTORS, E_WEIGHTS), Band(point.scale * B_FACTORS, B_WEIGHTS)
            )
            for point in points
        ]


def test_new_statistic_applies_its_own_e_and_b_weights(monkeypatch, tmp_path):
    monkeypatch.setitem(STATISTICS, Statistic.CL, LeakyBandPower())
    centres = np.array([100.0, 700.0])
    path = save_sacc(build_shear_sacc([{"ell": ell} for ell in centres]), tmp_path / "data.fits")
    model = {"linear": "bbks", "nonlinear": "none", "limber_above": 0}
    analysis = build_analysis({"sacc": path}, {"A_IA": 1.0, "A2_IA": -4.0}, model=model)

    cosmology = analysis.cosmology({})
    source = lj.WeakLensing(Z, NZ, alignment=lj.TATT(1.0, -4.0))
    e_modes = lj.angular_cl(cosmology, source, source, np.outer(centres, E_FACTORS))
    b_modes = lj.angular_cl(cosmology, source, source, np.outer(centres, B_FACTORS), b_modes=True)
    assert np.all(abs(b_modes @ B_WEIGHTS) > 0.1 * e_modes @ E_WEIGHTS)
    assert_allclose(analysis.theory({}), e_modes @ E_WEIGHTS + b_modes @ B_WEIGHTS, rtol=1e-3)


def test_beams_multiply_both_modes_of_a_new_statistic():
    beams = Beams({"map": np.array([[0.0, 1000.0], [1.0, 0.0]])})
    point = DataPoint(Statistic.CL, ("map", "map"), 100.0)
    ((e_mode, b_mode),) = LeakyBandPower().build_bands([point], beams)
    assert_allclose(e_mode.weights, E_WEIGHTS * np.array([0.9, 0.8]) ** 2)
    assert_allclose(b_mode.weights, B_WEIGHTS * np.array([0.95, 0.7]) ** 2)


def test_every_tag_has_a_statistic_and_equal_windows_share_their_weights():
    points = [DataPoint(tag, (name, name), 30.0) for name in "ab" for tag in Statistic]
    bands = build_point_bands(points, Beams({}))
    for tag, first, second in zip(Statistic, bands, bands[len(Statistic) :], strict=False):
        assert (first.e_mode is None) == (tag is Statistic.CL_BB)
        if not tag.harmonic:
            assert first.e_mode is second.e_mode
            assert first.b_mode is second.b_mode
