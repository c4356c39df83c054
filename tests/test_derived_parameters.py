"""Derived parameters for each split of the parameters into fixed and free."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import limberjax as lj

OMEGA_M = {"uniform": [0.2, 0.5]}


def build_analysis(**parameters):
    config = {"data": {"fsigma8": "limberjack"}, "model": {"linear": "eisenstein_hu"}}
    return lj.Analysis.from_dict(config | {"parameters": parameters})


@pytest.mark.parametrize("Omega_m", [OMEGA_M, 0.4], ids=["free", "fixed"])
@pytest.mark.parametrize("batch_shape", [(), (2, 3)])
def test_constant_derived_values_are_numpy_arrays_of_the_batch_shape(Omega_m, batch_shape):
    analysis = build_analysis(sigma8=0.81, Omega_m=Omega_m)
    derived = analysis.derived(np.full((*batch_shape, len(analysis.parameter_names)), 0.4))
    assert list(derived) == analysis.derived_names
    values = {"S8": 0.81 * np.sqrt(0.4 / 0.3), "sigma8": 0.81, "sigma8_today": 0.81, "Omega_m": 0.4}
    values |= {"H0": 67, "ombh2": 0.05 * 0.67**2, "omch2": 0.35 * 0.67**2}
    assert derived.keys() == values.keys() - set(analysis.parameter_names)
    for name in derived:
        expected = values[name]
        assert type(derived[name]) is np.ndarray
        assert derived[name].shape == batch_shape
        assert_allclose(derived[name], expected, rtol=1e-14)


def test_analysis_in_A_s_derives_sigma8():
    analysis = build_analysis(A_s={"uniform": [1e-9, 4e-9]})
    derived = analysis.derived(np.array([[1e-9], [4e-9]]))
    assert_allclose(derived["sigma8"][1], 2 * derived["sigma8"][0], rtol=1e-12)
    assert_allclose(derived["sigma8"], derived["sigma8_today"], rtol=1e-12)


def test_free_sigma8_is_not_also_derived():
    assert "sigma8" not in build_analysis(sigma8={"uniform": [0.5, 1.0]}).derived_names
