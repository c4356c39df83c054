"""Halofit's neutrino terms, against CCL's on the same linear spectrum."""

import numpy as np
import pytest

import limberjax as lj

ccl = pytest.importorskip("pyccl")
reference = pytest.importorskip("ccl_reference")


@pytest.mark.parametrize(("Omega_m", "m_nu"), [(0.3, 0.06), (0.2, 0.6), (0.45, 0.6)])
def test_matches_ccl(Omega_m, m_nu):
    # The terms read only the neutrinos' fraction of the matter, so any linear spectrum works.
    k, z = np.geomspace(1e-5, 1e3, 1200), np.linspace(0, 1.5, 16)
    table = np.asarray(lj.Cosmology(linear=lj.EisensteinHu()).linear_power(k, z[:, None]))
    actual = lj.Cosmology(
        Omega_m=Omega_m, m_nu=m_nu, linear=lj.TabulatedPower(k, z, table), nonlinear=lj.Halofit()
    )
    a = 1 / (1 + z)
    linear = ccl.Pk2D(a_arr=a[::-1].copy(), lk_arr=np.log(k), pk_arr=np.log(table[::-1]))
    reference.raise_accuracy()
    expected = linear.apply_halofit(reference.cosmology(Omega_m=Omega_m, m_nu=m_nu))
    test_k = np.geomspace(1e-3, 30, 60)
    np.testing.assert_allclose(actual.power(test_k, z[:, None]), expected(test_k, a), rtol=3e-4)
