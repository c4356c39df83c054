"""HMcode-2020."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hmcode_brute_force import compute_power
from scipy.interpolate import CubicSpline

import limberjax as lj

K = np.geomspace(1e-10, 1e10, 81)
Z = np.array([0, 0.4, 1, 3, 6, 10, 30, 100, 400, 1500.0])[:, None]
EXTENDED = {"m_nu": 0.4, "w0": -0.7, "wa": -0.5, "Omega_k": 0.06, "Omega_m": 0.36, "sigma8": 0.7}


def build_cosmology(**changes):
    return lj.Cosmology(**{"linear": lj.EisensteinHu(), "nonlinear": lj.HMcode(8.0)} | changes)


@pytest.mark.parametrize("changes", [{}, EXTENDED], ids=["LCDM", "extended"])
def test_agrees_with_camb_on_its_linear_spectrum(changes):
    reference = pytest.importorskip("hmcode_reference")
    solution = reference.solve(**changes)
    for temperature in reference.TEMPERATURES:
        assert np.abs(reference.errors(solution, temperature, **changes)).max() < 0.003


HEAVY_NEUTRINOS = {"m_nu": 0.6, "Omega_m": 0.15, "sigma8": 0.6, "Omega_b": 0.045}
CORNERS = [
    *({"w0": w0, "wa": wa, "Omega_k": Omega_k, "sigma8": sigma8}
      for w0, wa, Omega_k in [(-2, -2, -0.1), (-2, 1, 0.1), (-0.4, 0.2, 0.1), (-0.4, -2, -0.1)]
      for sigma8 in (0.5, 1.2)),
    *({"Omega_m": Omega_m, "Omega_b": Omega_b, "h": h, "sigma8": sigma8, "n_s": n_s}
      for Omega_m, Omega_b, h in [(0.1, 0.03, 0.91), (0.7, 0.07, 0.55), (0.7, 0.07, 0.91)]
      for sigma8, n_s in [(0.5, 0.87), (1.2, 1.07)]),
]  # fmt: skip


@pytest.mark.parametrize(
    "corner", [{}, {"Omega_b": 0.065}, *(pytest.param(c, marks=pytest.mark.slow) for c in CORNERS)]
)
def test_agrees_with_camb_for_heavy_neutrinos(corner):
    reference = pytest.importorskip("hmcode_reference")
    pytest.importorskip("camb", "2.1", reason="earlier versions approximate the cold spectrum")
    changes = HEAVY_NEUTRINOS | corner
    solution = reference.solve(**changes)
    of_camb = reference.compute_interpolation_errors(solution, **changes)
    for temperature in reference.TEMPERATURES:
        errors = reference.errors(solution, temperature, **changes)
        explained = np.clip(errors, np.minimum(of_camb, 0), np.maximum(of_camb, 0))
        assert np.abs(errors - explained).max() < 0.004
    if not corner:
        for with_cold in (True, False):
            assert np.abs(reference.errors(solution, 7.8, 1.0, with_cold, **changes)).max() < 0.004


@pytest.mark.parametrize(
    "expansion", [(0.15, -0.1, -2.0, -2.0), (0.1, 0.1, -1.4, 1.0)], ids=["phantom", "stalled"]
)
def test_agrees_with_dense_quadrature_where_dark_energy_sets_in_fast(expansion):
    expansion = dict(zip(("Omega_m", "Omega_k", "w0", "wa"), expansion, strict=True))
    cosmo = build_cosmology(**expansion, Omega_b=0.02, sigma8=1.2, nonlinear=lj.HMcode())
    k, z = np.geomspace(1e-4, 100, 400), np.array([0.25, 0.5, 1.5])
    linear, power = np.log(cosmo.linear_power(k, z[:, None])), cosmo.power(k, z[:, None])
    beyond_bao = np.flatnonzero((k > 0.6) & (k < 7))[::10]
    for row, redshift in enumerate(z):
        ln_linear = CubicSpline(np.log(k), linear[row])
        expected = compute_power(k[beyond_bao], redshift, ln_linear, h=0.67, **expansion)
        np.testing.assert_allclose(power[row, beyond_bao], expected, rtol=3e-3)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"sigma8": 0.05, "n_s": 0.6, "nonlinear": lj.HMcode(9.0)},
        {"sigma8": 2.0, "Omega_m": 0.08, "w0": -2.5, "nonlinear": lj.HMcode(7.0)},
        {"Omega_m": 1.0, "w0": -0.4, "wa": 0.3},
    ],
)
def test_is_finite_everywhere_and_linear_on_large_scales_and_early(changes):
    cosmo = build_cosmology(**changes)
    boost = np.asarray(cosmo.power(K, Z) / cosmo.linear_power(K, Z))
    assert np.isfinite(boost).all()
    assert boost.min() > 0.5
    np.testing.assert_allclose(boost[:, K < 1e-4], 1, atol=1e-3)
    np.testing.assert_allclose(boost[-1, K < 1e3], 1, atol=2e-3)


def test_a_long_list_of_points_matches_a_grid_in_bounded_memory():
    cosmo = build_cosmology()
    k, z = (np.tile(points.T, 120) for points in np.broadcast_arrays(K, Z))
    program = jax.jit(lambda cosmo, k, z: cosmo.power(k, z)).lower(cosmo, k, z).compile()
    np.testing.assert_allclose(program(cosmo, k, z), np.tile(cosmo.power(K, Z).T, 120), rtol=1e-7)
    # Taken all at once, each of the 97,200 redshifts would need some 20 kB.
    assert program.memory_analysis().temp_size_in_bytes < 2000 * z.size


def test_a_replacement_growth_acts_as_an_amplitude_at_each_redshift():
    def wobble(z):
        return 1 + 0.2 * jnp.sin(9 * z)

    growth = lj.GrowthFunction(lambda z, background: background.growth_factor(z) * wobble(z))
    power = build_cosmology(growth=growth).power(K[30:50, None], Z[:4, 0])
    for row, z in enumerate(Z[:4, 0]):
        rescaled = build_cosmology(sigma8=0.81 * wobble(z)).power(K, Z)
        np.testing.assert_allclose(power[:, row], rescaled[row, 30:50], rtol=1e-8)


def test_gradient_matches_finite_differences():
    point = {"Omega_m": 0.3, "Omega_b": 0.05, "h": 0.67, "n_s": 0.96, "sigma8": 0.8, "T": 7.8}
    point |= {"m_nu": 0.2, "w0": -1.0, "wa": 0.0, "Omega_k": 0.0}

    @jax.jit
    @jax.value_and_grad
    def total(point):
        params = {name: value for name, value in point.items() if name != "T"}
        cosmo = build_cosmology(**params, linear=lj.Emulator(), nonlinear=lj.HMcode(point["T"]))
        return jnp.log(cosmo.power(K[30:50], Z)).sum()

    _, gradient = total(point)
    for name, value in point.items():
        above, below = (float(total(point | {name: value + step})[0]) for step in (1e-5, -1e-5))
        assert float(gradient[name]) == pytest.approx((above - below) / 2e-5, rel=1e-4), name
    assert np.isfinite(list(total(point | {"m_nu": 0.0})[1].values())).all()


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({"nonlinear": lj.HMcode(10**7.8)}, "log10_T_AGN"),
        ({"Omega_m": 0.12, "Omega_k": -0.2}, "Omega_k / Omega_m"),
        ({"Omega_m": 0.03, "Omega_b": 0.005}, "Omega_m"),
    ],
)
def test_values_outside_the_range_are_rejected(changes, name):
    with pytest.raises(lj.InputError, match=f"^{name} = .* of HMcode"):
        build_cosmology(**changes).power(1.0)


def test_a_batch_of_cosmologies_calls_lapack_one_matrix_at_a_time():
    """Two batched calls at once hang a machine with two cores."""

    def power(Omega_m):
        return lj.Cosmology(Omega_m=Omega_m, linear=lj.EisensteinHu(), nonlinear=lj.HMcode()).power(
            1.0
        )

    Omega_m = np.linspace(0.25, 0.35, 8)
    program = jax.jit(jax.vmap(power)).lower(Omega_m)
    calls = [line for line in program.as_text().splitlines() if "@lapack" in line]
    assert calls
    assert not any("tensor<8x" in line for line in calls)
    np.testing.assert_allclose(program.compile()(Omega_m)[3], power(Omega_m[3]), rtol=1e-9)
