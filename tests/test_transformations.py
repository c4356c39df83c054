"""Every public function under jit, vmap and differentiation, with every parameter."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import limberjax as lj

FITTED = lj.Cosmology(linear=lj.EisensteinHu())
# Every value at which a formula could be singular: w = -1, flat space, and dz = A_IA = 0.
COSMOLOGY = {"Omega_m": 0.3, "Omega_b": 0.05, "h": 0.7, "n_s": 0.96, "w0": -1.0, "wa": 0.0}
COSMOLOGY |= {"Omega_k": 0.0, "N_eff": 3.044, "T_cmb": 2.7255}
Z, ELL = np.linspace(0, 2.5, 126), np.array([10.0, 100.0, 1500.0])
REDSHIFTS, K = np.array([0.0, 0.4, 3.0]), np.array([0.003, 0.2, 8.0])


def build_cosmology(p, **more):
    return FITTED.replace(**{name: p[name] for name in COSMOLOGY}, **more)


def compute_background(p):
    model, z = build_cosmology(p, m_nu=p["m_nu"], sigma8=p["sigma8"]), p["stretch_z"] * REDSHIFTS
    names = ["hubble", "comoving_distance", "transverse_comoving_distance", "luminosity_distance"]
    names += ["angular_diameter_distance", "growth_factor", "growth_rate"]
    values = [getattr(model, name)(z) for name in names]
    return [*values, model.redshift_at_distance(1e3 * z), model.replace(m_nu=0.0).fsigma8(z)]


def compute_power(p):
    model, k = build_cosmology(p, A_s=1e-9 * p["A_s"]), p["k"] * K
    spectra = [model.linear_power(k, p["z"]), model.power(k, p["z"] * REDSHIFTS)]
    return [*spectra, model.sigma(1 / k[1:], p["z"]), model.sigma8(REDSHIFTS)]


def compute_other_fitting_formulae(p):
    models = (lj.BBKS(), lj.EisensteinHu(wiggles=False))
    return [
        build_cosmology(p, sigma8=p["sigma8"], linear=model).linear_power(K) for model in models
    ]


def compute_cross_spectrum(p):
    lens = lj.NumberCounts(
        Z, lj.gaussian_nz(Z, 0.5, 0.08), p["b"], dz=p["dz"], stretch=p["stretch"]
    )
    source = lj.WeakLensing(
        Z, lj.smail_nz(Z, 0.5), p["m"], alignment=lj.NLA(p["A"], 1.0), dz=p["dz"]
    )
    return [lj.angular_cl(build_cosmology(p, sigma8=p["sigma8"]), lens, source, p["ell"] * ELL)]


def compute_all_tracer_spectra(p):
    nz = lj.gaussian_nz(Z, 0.7, 0.1)
    all_kinds = [
        lj.NumberCounts(
            Z, nz, lj.PowerLaw(p["b"], p["slope"]), rsd=True, magnification=p["s"], dz=p["dz"]
        ),
        lj.WeakLensing(Z, nz, alignment=lj.NLA(p["A"], p["slope"]), stretch=p["stretch"], dz=0.01),
        lj.SourcePlane(1.0, m=p["m"]),
        lj.CMBLensing(),
        lj.ISW(),
        lj.KernelTracer((0.3, 0.9), lj.InverseGrowth(p["b"])),
    ]
    return [lj.angular_cl_matrix(FITTED.replace(Omega_m=p["Omega_m"]), all_kinds, ELL)]


def compute_parametric_nz(p):
    parent = lj.smail_nz(Z, p["z0"], p["alpha"], p["beta"])
    edges = p["edge"] * np.array([0.4, 0.8])
    binned = lj.tomographic_bins(Z, parent, edges, p["scatter"], p["offset"])[0]
    return [binned[10:50], lj.gaussian_nz(Z, p["z0"], p["scatter"])[15:35]]


def compute_growth_models(p):
    models = [
        lj.GaussianProcessGrowth(p["v"] * np.cos(np.arange(21.0)), p["amplitude"], p["length"]),
        lj.SplineGrowth([0.2, 0.8, 1.5], p["v"] * np.array([2, 1.5, 2.2])),
        lj.GrowthFunction(lambda z, _, index: (1 + z) ** -index, p["v"]),
    ]
    return [FITTED.replace(growth=model).fsigma8(REDSHIFTS + 0.1) for model in models]


CASES = {
    compute_background: COSMOLOGY | {"m_nu": 0.2, "sigma8": 0.8, "stretch_z": 1.0},
    compute_power: COSMOLOGY | {"A_s": 2.1, "k": 1.0, "z": 0.6},
    compute_other_fitting_formulae: COSMOLOGY | {"sigma8": 0.8},
    compute_cross_spectrum: COSMOLOGY
    | {"sigma8": 0.8, "b": 1.5, "dz": 0.0, "stretch": 1.0, "m": 0.0, "A": 0.0, "ell": 1.0},
    compute_all_tracer_spectra: {
        "Omega_m": 0.3,
        "b": 1.5,
        "slope": 0.5,
        "s": 0.8,
        "dz": 0.0,
        "A": 1.0,
        "stretch": 1.0,
        "m": 0.0,
    },
    compute_parametric_nz: {
        "z0": 0.5,
        "alpha": 2.0,
        "beta": 1.5,
        "edge": 1.0,
        "scatter": 0.05,
        "offset": 0.0,
    },
    compute_growth_models: {"v": 0.5, "amplitude": 0.2, "length": 0.3},
}
UNREAD = {
    compute_background: {"Omega_b", "n_s"},
    compute_other_fitting_formulae: {"w0", "wa", "Omega_k", "N_eff"},
}


@pytest.mark.parametrize("function", CASES, ids=lambda function: function.__name__)
def test_derivatives_match_finite_differences(function, rng):
    names, point = list(CASES[function]), np.array(list(CASES[function].values()))

    def flat(vector):
        return jnp.concatenate(
            [jnp.ravel(x) for x in function(dict(zip(names, vector, strict=True)))]
        )

    steps = 1e-6 * np.eye(len(point))
    batch = jax.jit(jax.vmap(flat))(np.vstack([point, point + steps, point - steps]))
    value, (above, below) = batch[0], np.split(batch[1:], 2)
    assert_allclose(flat(point), value, rtol=1e-6)
    scale = np.abs(value) + (value == 0)
    differences = (above - below) / 2e-6 / scale
    inert = np.array(names)[np.abs(differences).max(axis=1) < 1e-6]
    assert set(inert) == UNREAD.get(function, set())
    weights = rng.standard_normal(len(value))

    @jax.jit
    def along(direction):
        """One program gives the forward derivatives, the reverse ones, and the second ones."""

        def value_and_gradient(vector):
            outputs, pull_back = jax.vjp(flat, vector)
            return outputs, pull_back(weights / scale)[0]

        (_, reverse), (forward, second) = jax.jvp(value_and_gradient, (point,), (direction,))
        return forward / scale, reverse, second

    forward, reverse, hessian = map(np.array, zip(*map(along, np.eye(len(point))), strict=True))
    assert_allclose(forward, differences, rtol=2e-5, atol=2e-6)
    assert_allclose(reverse[0], forward @ weights, rtol=1e-7, atol=1e-9)
    assert np.isfinite(hessian).all()
    assert_allclose(hessian, hessian.T, atol=1e-7 * np.abs(hessian).max())


def test_gradient_is_finite_for_massless_neutrinos():
    def distance(m_nu):
        return FITTED.replace(m_nu=m_nu).comoving_distance(1.0)

    assert jax.grad(distance)(0.0) == 0
    assert np.isfinite(jax.hessian(distance)(0.0))


def test_gradients_reach_every_sample_of_a_distribution(rng):
    table = lj.gaussian_nz(Z, 1.0, 0.5)

    @jax.jit
    @jax.value_and_grad
    def total(nz):
        counts = lj.NumberCounts(lj.RedshiftDistribution.from_table(Z, nz, reference=table))
        return lj.angular_cl(FITTED, counts, counts, 100.0)

    value, gradient = total(table)
    concrete = lj.NumberCounts(Z, table)
    assert_allclose(value, lj.angular_cl(FITTED, concrete, concrete, 100.0), rtol=1e-9)
    assert (gradient != 0).all()
    change = 1e-5 * rng.standard_normal(len(Z))
    assert_allclose(
        gradient @ change, (total(table + change)[0] - total(table - change)[0]) / 2, rtol=1e-5
    )


@pytest.mark.parametrize("dz", [-0.15, 0.0123])
def test_a_shifted_edge_has_the_gradient_of_a_moved_table(dz):
    z, nz = np.linspace(0.1, 0.4, 31), np.linspace(2, 1, 31)

    def auto(table_z, shift):
        counts = lj.NumberCounts(table_z, nz, dz=shift)
        return lj.angular_cl(FITTED, counts, counts, ELL)

    expected = (auto(z + dz + 2e-3, 0.0) - auto(z + dz - 2e-3, 0.0)) / 4e-3
    assert_allclose(jax.jacfwd(lambda shift: auto(z, shift))(dz), expected, rtol=5e-3)


def test_derivative_curves_are_smooth_in_ell():
    ell = np.geomspace(10, 3000, 400)

    def ln_spectra(Omega_m):
        nz = lj.gaussian_nz(Z, 0.5, 0.05)
        three = [lj.NumberCounts(Z, nz), lj.WeakLensing(Z, nz), lj.CMBLensing()]
        return jnp.log(lj.angular_cl_matrix(FITTED.replace(Omega_m=Omega_m), three, ell))

    # Tenth differences remove the BAO, and multiply any jaggedness by 430.
    assert np.abs(np.diff(jax.jacfwd(ln_spectra)(0.3), 10)).max() < 430 * 5e-4


def test_new_values_and_tables_do_not_recompile(caplog):
    def plain_use(h, bias, dz, m_nu, samples, ell):
        z = np.linspace(0, 2, samples)
        nz, model = lj.gaussian_nz(z, h, 0.1), FITTED.replace(h=h, w0=-h)
        model.replace(m_nu=m_nu).hubble(bias)
        lj.angular_cl(model, lj.NumberCounts(z, nz, bias, dz=dz), lj.WeakLensing(z, nz, m=dz), ell)

    on_device = jnp.asarray(np.float64(0.1))
    with jax.log_compiles():
        plain_use(0.7, 1.5, 0.0, 0.0, 200, [10.0, 20.0, 30.0, 40.0, 50.0])
        assert "Compiling" in caplog.text
        caplog.clear()
        plain_use(1, np.float32(2), on_device, 0.3, 333, np.arange(5) + 2)
    assert "Compiling" not in caplog.text


def test_many_spectra_and_their_gradient_need_little_memory():
    def total(Omega_m):
        bins = [
            lj.WeakLensing(Z, lj.gaussian_nz(Z, mean, 0.1)) for mean in np.linspace(0.3, 1.7, 8)
        ]
        return lj.angular_cl_matrix(
            FITTED.replace(Omega_m=Omega_m), bins, np.geomspace(10, 3000, 100)
        ).sum()

    assert jax.jit(jax.grad(total)).lower(0.3).compile().memory_analysis().temp_size_in_bytes < 5e7


@pytest.mark.parametrize("imports", ["limberjax, jax", "jax, limberjax"])
def test_import_turns_on_double_precision_and_loads_nothing_heavy(imports):
    script = f"""import sys, {imports}
limberjax.angular_cl
assert jax.numpy.ones(1).dtype == "float64"
assert not {{"sacc", "matplotlib", "blackjax", "pydantic", "scipy.interpolate"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, env={})
