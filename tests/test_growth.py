"""Growth models and the f sigma8 likelihood."""

import ccl_reference
import jax
import numpy as np
import pytest
import shared_data
from numpy.testing import assert_allclose

import limberjax as lj
from limberjax.data.fsigma8 import load_built_in_growth_rates, read_growth_rates

FITTED = lj.Cosmology(linear=lj.EisensteinHu())
NODES = np.linspace(0, 3, 101)


def compute_planck_growth(z):
    params = {"Omega_m": 0.3153, "Omega_b": 0.0493, "h": 0.6736, "m_nu": 0.06, "N_eff": 3.046}
    return ccl_reference.cosmology(**params).growth_factor(1 / (1 + z))


def test_process_is_the_papers_equation_15_with_an_exact_derivative(rng):
    v = rng.standard_normal(101)
    kernel = np.exp(-((NODES - NODES[:, None]) ** 2) / (2 * 0.3**2))
    expected = (
        compute_planck_growth(NODES) + 0.02 * np.linalg.cholesky(kernel + 1e-6 * np.eye(101)) @ v
    )
    cosmology = FITTED.replace(growth=lj.GaussianProcessGrowth(v, amplitude=0.02))
    assert_allclose(cosmology.growth_factor(NODES), expected, atol=1e-4)
    z = NODES + 0.01
    slope = (cosmology.growth_factor(z + 1e-5) - cosmology.growth_factor(z - 1e-5)) / 2e-5
    assert_allclose(cosmology.fsigma8(z), -0.81 * (1 + z) * slope, rtol=1e-6)
    ratio = cosmology.growth_factor(3 + NODES) / compute_planck_growth(3 + NODES)
    assert_allclose(ratio, ratio[0], rtol=1e-4)


def test_spline_passes_through_its_nodes():
    z, ratios = np.array([0.24, 0.53, 0.83, 1.5]), np.array([0.9, 1.1, 0.8, 1.2])
    growth = FITTED.replace(growth=lj.SplineGrowth(z, ratios)).growth_factor
    assert_allclose(growth(z), ratios * compute_planck_growth(z), rtol=1e-4)
    ends = np.array([0, 0.1, 2, 5])
    assert_allclose(growth(ends), ratios[[0, 0, 3, 3]] * compute_planck_growth(ends), rtol=1e-4)


def test_scaling_the_growth_is_scaling_sigma8_and_the_intrinsic_alignment():
    scaled = FITTED.replace(
        growth=lj.GrowthFunction(lambda z, gr, by: by * gr.growth_factor(z), 0.7)
    )
    lowered = FITTED.replace(sigma8=0.7 * 0.81)
    nz, ell = lj.gaussian_nz(NODES, 0.6, 0.15), np.array([20.0, 300, 2000])

    def spectra(cosmology, amplitude):
        shear = lj.WeakLensing(NODES, nz, alignment=lj.NLA(amplitude))
        return lj.angular_cl(cosmology, lj.NumberCounts(NODES, nz, rsd=True), shear, ell)

    assert_allclose(spectra(scaled, 0.7), spectra(lowered, 1.0), rtol=1e-7)
    assert_allclose(scaled.fsigma8(NODES), lowered.fsigma8(NODES), rtol=1e-7)


def test_chi2_of_the_7x2pt_and_the_rsd(survey_data):
    both = shared_data.analysis("7x2pt_rsd")
    point = shared_data.paper_point(both)
    residual = both.theory(point) - both.data
    terms = residual * np.linalg.solve(both.covariance, residual)
    assert len(terms) == 675
    assert terms[:665].sum() == pytest.approx(655.5, abs=0.4)
    assert terms[665:].sum() == pytest.approx(7.05, abs=0.05)


def test_built_in_points_alone_give_the_same_chi2():
    parameters = {"Omega_m": 0.287, "Omega_b": 0.045, "h": 0.725, "sigma8": {"uniform": [0.5, 1.1]}}
    config = {"data": {"fsigma8": "limberjack"}, "model": {"linear": "eisenstein_hu"}}
    analysis = lj.Analysis.from_dict(config | {"parameters": parameters})
    assert -2 * analysis.log_likelihood({"sigma8": 0.809}) == pytest.approx(7.05, abs=0.05)


def test_built_in_points_are_the_published_files(survey_data):
    stored = read_growth_rates(survey_data / "rsd/fsigma8.txt", survey_data / "rsd/fsigma8_cov.txt")
    for ours, theirs in zip(load_built_in_growth_rates("limberjack"), stored, strict=True):
        assert_allclose(ours, theirs, rtol=1e-4)


def test_gradient_is_finite_where_the_process_crosses_zero(survey_data):
    analysis = shared_data.analysis("7x2pt_gp")
    crossing = analysis.centre | {f"growth_v_{node}": -1.9 for node in range(101)}
    assert 0 < analysis.cosmology(crossing).growth_factor(2.0) < 1e-6
    value, gradient = jax.jit(jax.value_and_grad(analysis.log_likelihood_of_vector))(
        analysis.vector(crossing)
    )
    assert np.isfinite(value)
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize(
    "text",
    [
        "0.4 0.5 0.05\n0.8 0.4 0.1\n",
        "\ufeffMy 2 points\r\nz,fs8,err\r\n0.4,0.5,0.05,BOSS\r\n\r\n,,\r\n0.8,0.4,0.1,eBOSS\r\n",
        '"z";"fs8";"err"\n"0.4";"0.5";"5e-2"\n0.8; 0.4; 0.1 # last\n',
    ],
)
def test_read_table_accepts_common_export_formats(text, tmp_path):
    (tmp_path / "table").write_text(text, encoding="utf-8")
    rates = read_growth_rates(tmp_path / "table", None)
    assert_allclose(
        [rates.z, rates.values, np.diag(rates.covariance)], [[0.4, 0.8], [0.5, 0.4], [0.0025, 0.01]]
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,4;0,5;0,05\n", "decimal commas"),
        ("0.4 0.5 0.05\n0.8 0.4\n", "Line 2"),
        ("0.4 O.5 0.05\n0.8 0.4 0.1\n", "Line"),
        ("z,a,b,c\n#N/A,0.5,0.05,x\n0.8,0.4,0.1,y\n", "Line 2"),
        ("z,a,b,c\n,0.5,0.05,x\n0.8,0.4,0.1,y\n", "Line 2"),
        (",z,fs8\n0,0.4,0.5\n", "row index"),
        ("0.4 0.5\n", "2 numeric columns"),
        ("0.4 nan 0.1\n", "NaN"),
        ("z fs8\n", "no rows"),
    ],
)
def test_ambiguous_tables_are_rejected(text, message, tmp_path):
    (tmp_path / "table").write_text(text)
    with pytest.raises(lj.InputError, match=message):
        read_growth_rates(tmp_path / "table", None)


def test_batches_of_process_lengths_have_the_derivatives_of_finite_differences(rng):
    v, lengths = rng.standard_normal(31), np.linspace(0.2, 0.5, 64)

    def total(length):
        # Several factorisations at once are what jaxlib 0.10 cannot batch.
        models = (lj.GaussianProcessGrowth(v, length=length * scale) for scale in (1, 1.1, 1.2))
        return sum(lj.Cosmology(growth=model).growth_factor(1.0) for model in models)

    slopes = jax.jit(jax.vmap(jax.grad(total)))(lengths)
    differences = [(total(one + 1e-5) - total(one - 1e-5)) / 2e-5 for one in lengths[::21]]
    assert_allclose(slopes[::21], differences, rtol=1e-4)
