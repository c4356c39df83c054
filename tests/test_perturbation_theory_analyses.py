"""Perturbation theory, B-modes and point masses in a config."""

import ccl_reference
import jax
import numpy as np
import pyccl as ccl
import pytest
import sacc
from numpy.testing import assert_allclose
from shared_data import merged

import limberjax as lj
from limberjax.data.sacc_file import read_sacc, write_sacc

COSMOLOGY = lj.Cosmology(linear=lj.EisensteinHu())
Z, ELL, THETA = np.linspace(0, 2, 201), np.array([60.0, 300, 1200]), np.array([3.0, 12, 60])
NZ = {
    "lens": np.exp(-(((Z - 0.5) / 0.08) ** 2)),
    "near": Z**2 * np.exp(-((Z / 0.5) ** 2)),
    "far": Z**4 * np.exp(-((Z / 0.6) ** 2)),
}
ROWS = [
    ("cl_00", "lens", "lens"),
    ("cl_0e", "lens", "far"),
    ("cl_ee", "near", "far"),
    ("cl_bb", "near", "far"),
    ("xi_plus_re", "near", "near"),
    ("xi_minus_re", "near", "near"),
    ("xi_0e", "lens", "near"),
    ("xi_e0", "far", "lens"),
]
TATT = {"A_IA": 1.1, "alpha_IA": -1.0, "A2_IA": -2.5, "alpha2_IA": 0.7, "b_TA": 1.3}


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    contents = sacc.Sacc()
    for name, nz in NZ.items():
        quantity = "galaxy_density" if name == "lens" else "galaxy_shear"
        contents.add_tracer("NZ", name, Z, nz, quantity=quantity)
    for data_type, *pair in ROWS:
        if data_type.startswith("cl"):
            contents.add_ell_cl(data_type, *pair, ELL, np.full(3, 1e-4))
        else:
            contents.add_theta_xi(data_type, *pair, THETA, np.full(3, 1e-4))
    contents.add_covariance(np.diag((0.2 * contents.mean) ** 2))
    path = tmp_path_factory.mktemp("perturbation_theory") / "data.fits"
    contents.save_fits(str(path))
    return {
        "data": {"sacc": str(path)},
        "model": {"linear": "eisenstein_hu", "limber_above": 0},
        "parameters": {"lens_b": 1.7},
    }


def build_analysis(config, **changes):
    return lj.Analysis.from_dict(merged(config, changes))


def test_every_statistic_combines_e_and_b_modes_as_the_public_functions_do(config):
    fitted = build_analysis(
        config,
        model={"fit_b_modes": True},
        tracers={"lens": {"coevolution": True}},
        parameters=TATT | {"lens_b2": 0.8, "lens_bk2": 0.2, "near_m": 0.1},
    )
    alignment = lj.TATT(
        lj.PowerLaw(1.1, -1.0, 0.62), lj.PowerLaw(-2.5, 0.7, 0.62), lj.PowerLaw(1.43, -1.0, 0.62)
    )
    lens = lj.NumberCounts(Z, NZ["lens"], lj.OneLoopBias(1.7, 0.8, -0.4, 0.7, 0.2))
    near = lj.WeakLensing(Z, NZ["near"], m=0.1, alignment=alignment)
    far = lj.WeakLensing(Z, NZ["far"], alignment=alignment)
    spectra = lj.angular_cl_matrix(COSMOLOGY, [lens, near, far], ELL)
    expected = [
        *spectra[[0, 0, 1], [0, 2, 2]],
        lj.angular_cl(COSMOLOGY, near, far, ELL, b_modes=True),
        lj.correlation(COSMOLOGY, near, near, THETA, "xi_plus"),
        lj.correlation(COSMOLOGY, near, near, THETA, "xi_minus"),
    ]
    assert_allclose(fitted.theory({})[:18], np.ravel(expected), rtol=1e-3)


def test_bb_points_require_fit_b_modes_and_follow_cuts(config, tmp_path):
    plain = build_analysis(config, parameters=TATT)
    assert plain.notes[0] == "3 points of type cl_bb left out: model.fit_b_modes is off"
    assert len(plain.data) == 21
    cuts = {"cuts": [{"statistic": "cl_bb", "ell": [100, 2000]}]}
    fitted = build_analysis(config, data=cuts, model={"fit_b_modes": True}, parameters=TATT)
    write_sacc(fitted.measurements, tmp_path / "copy.fits", "a copy")
    points = read_sacc(tmp_path / "copy.fits", b_modes=True).points
    assert [point.scale for point in points if point.statistic == "cl_bb"] == [300, 1200]
    assert len(points) == 23


def test_linear_models_trace_no_perturbation_theory(config):
    def format_jaxpr(**parameters):
        model = build_analysis(config, parameters=parameters | {"A_IA": 1.0})
        return str(jax.make_jaxpr(model.theory_of_vector)(np.empty(0)))

    plain = format_jaxpr()
    assert "fft" not in plain
    assert len(format_jaxpr(lens_b2=0, A2_IA=0, b_TA=0)) == len(plain)
    assert "fft" in format_jaxpr(b_TA=1.0)


def test_point_masses_match_the_critical_density_and_marginalise_exactly(config):
    width, free = 3.0, {"lens_point_mass": {"normal": [0, 3.0]}, "A_IA": 2.0}
    sampled = build_analysis(config, parameters=free)
    without, with_one = (sampled.theory({"lens_point_mass": mass}) for mass in (0.0, 1.0))
    response = np.asarray(with_one - without)

    cosmo, z = ccl_reference.cosmology(), np.linspace(0.15, 0.85, 71)
    lenses = np.interp(z, Z, NZ["lens"]) / np.interp(z, Z, NZ["lens"]).sum()
    radius = np.outer(cosmo.angular_diameter_distance(1 / (1 + z)), np.radians(THETA / 60))
    expected = [np.zeros(15)]
    for name in ("near", "far"):
        inverse_density = [
            NZ[name][behind]
            @ (1 / ccl.sigma_critical(cosmo, a_lens=a, a_source=1 / (1 + Z[behind])))
            for a, behind in zip(1 / (1 + z), z[:, None] + 1e-6 < Z, strict=True)
        ]
        expected.append(lenses * inverse_density / NZ[name].sum() @ (1e13 / (np.pi * radius**2)))
    assert_allclose(response, np.concatenate(expected), rtol=1e-3)

    # The marginal likelihood of a linear parameter is the posterior's peak, up to a constant.
    marginalised = build_analysis(
        config, tracers={"lens": {"point_mass": width}}, parameters={"A_IA": 2.0}
    )
    precision, residuals = np.linalg.inv(sampled.covariance), sampled.data - without
    best = response @ precision @ residuals / (response @ precision @ response + width**-2)
    peak = sampled.likelihood.chi2(without + best * response) + (best / width) ** 2
    assert peak < 0.99 * sampled.likelihood.chi2(without)
    assert_allclose(marginalised.likelihood.chi2(without), peak, rtol=1e-8)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"model": {"fit_b_modes": True}, "parameters": {"A_IA": 1}},
            "gives near x far no B-modes",
        ),
        ({"model": {"fit_b_modes": True}, "data": {"drop": ["far"]}}, "no BB points"),
        ({"parameters": {"b_TA": {"uniform": [0, 2]}}}, "A_IA is fixed at 0"),
        ({"parameters": {"alpha2_IA": {"uniform": [0, 2]}}}, "A2_IA is fixed at 0"),
        ({"parameters": {"near_b2": 1}}, "Nothing in this model reads"),
        ({"tracers": {"near": {"coevolution": True}}}, "does not apply"),
        (
            {"tracers": {"lens": {"coevolution": True}}, "parameters": {"lens_bs": 1}},
            "sets lens_bs",
        ),
        ({"tracers": {"lens": {"point_mass": 0}}}, "greater than 0"),
        (
            {"tracers": {"lens": {"point_mass": 1}}, "parameters": {"lens_point_mass": 1}},
            "only one",
        ),
        (
            {"tracers": {"lens": {"point_mass": 1}}, "data": {"cuts": [{"theta": [100, 200]}]}},
            "none of its gamma_t points",
        ),
    ],
)
def test_invalid_configs_are_rejected(changes, message, config):
    with pytest.raises(lj.InputError, match=message):
        build_analysis(config, **changes)
