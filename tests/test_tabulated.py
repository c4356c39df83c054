"""A linear spectrum from a user's table."""

from functools import cache

import jax
import numpy as np
import pytest

import limberjax as lj

K, Z = np.geomspace(1e-4, 50, 500), np.linspace(0, 3, 16)
BETWEEN_K, BETWEEN_Z = np.geomspace(1.3e-4, 40, 60), np.array([0, 0.33, 1.7, 3])[:, None]
FORMULA = lj.Cosmology(sigma8=0.7, linear=lj.EisensteinHu())


@cache
def compute_power_table():
    return np.asarray(FORMULA.linear_power(K, Z[:, None]))


def build_tabulated(**settings):
    return lj.Cosmology(linear=lj.TabulatedPower(K, Z, compute_power_table(), **settings))


def test_table_is_rescaled_only_if_sigma8_is_given():
    expected = FORMULA.linear_power(BETWEEN_K, BETWEEN_Z)
    np.testing.assert_allclose(
        build_tabulated().linear_power(BETWEEN_K, BETWEEN_Z), expected, rtol=1e-4
    )
    doubled = build_tabulated().replace(sigma8=1.4).linear_power(BETWEEN_K, BETWEEN_Z)
    np.testing.assert_allclose(doubled, 4 * expected, rtol=1e-4)


def test_beyond_the_last_redshift_it_needs_extend_growth():
    z = BETWEEN_Z + 5
    with pytest.raises(lj.InputError, match="table"):
        build_tabulated().linear_power(BETWEEN_K, z)
    with pytest.raises(lj.InputError, match="extend_growth"):
        jax.jit(lambda: build_tabulated().solve().linear.ln_power(np.zeros(()), z))()
    extended = build_tabulated(extend_growth=True).linear_power(BETWEEN_K, z)
    np.testing.assert_allclose(extended, FORMULA.linear_power(BETWEEN_K, z), rtol=1e-4)


def test_cold_table_and_power_law_tails():
    linear = lj.TabulatedPower(K, Z, np.tile(K**-2, (16, 1)), cold=np.tile(K**-1, (16, 1)))
    ln_k, z = np.array([-20.0, 0.3, 20.0]), np.array(1.0)

    @jax.jit
    def total_and_cold():
        spectrum = lj.Cosmology(linear=linear).solve().linear
        return spectrum.ln_power(ln_k, z), spectrum.cold().ln_power(ln_k, z)

    np.testing.assert_allclose(total_and_cold(), [-2 * ln_k, -ln_k], rtol=1e-5)


def test_is_differentiable_in_the_table():
    def power(table):
        return lj.Cosmology(linear=lj.TabulatedPower(K, Z, table)).linear_power(0.1, 0.5)

    value, gradient = jax.jit(jax.value_and_grad(power))(compute_power_table())
    # The spectrum is homogeneous of degree one in the table.
    assert np.sum(gradient * compute_power_table()) == pytest.approx(value)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"k": K[::-1]}, "k must be sorted"),
        ({"k": K / 100}, "The last k"),
        ({"k": K * 100}, "The first k"),
        ({"z": Z + 0.1}, "The first z"),
        ({"z": Z[:2]}, "number of redshifts"),
        ({"power": np.ones((500, 16))}, r"power must have shape \[z, k\]"),
        ({"power": np.zeros((16, 500))}, "power must be positive"),
        ({"cold": np.full((16, 500), np.nan)}, "cold must be finite"),
    ],
)
def test_invalid_tables_are_rejected(change, message):
    with pytest.raises(lj.InputError, match=message):
        lj.TabulatedPower(**{"k": K, "z": Z, "power": np.ones((16, 500))} | change)
