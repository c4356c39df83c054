"""One-loop bias and TATT, against FAST-PT and CCL."""

import ccl_reference
import jax
import loops_reference as reference
import numpy as np
import pytest
from numpy.testing import assert_allclose
from pyccl import nl_pt

import limberjax as lj
from limberjax.power.perturbation_theory import compute_one_loop_power

pytestmark = pytest.mark.filterwarnings("ignore:EulerianPTCalculators assume linear galaxy bias")

COSMOLOGY = lj.Cosmology(linear=lj.EisensteinHu())
Z, ELL = np.linspace(0, 2.5, 501), np.geomspace(10, 3000, 12).round()
LENS_NZ = [np.exp(-(((Z - mean) / 0.08) ** 2) / 2) for mean in (0.5, 0.62)]
SOURCE_NZ = [Z**2 * np.exp(-((Z / scale) ** 2)) for scale in (0.5, 0.8)]
BIASES = [
    {"b1": 1.6, "b2": 0.9, "bs": -0.5, "b3nl": 0.6, "bk2": 0.3},
    {"b1": 1 + reference.Z, "b2": 1.5 * reference.Z, "bs": 0.4, "b3nl": -0.2, "bk2": 0.0},
]
ALIGNMENTS = [
    {"a1": 1.2, "a2": -1.5, "a1delta": 0.9},
    {"a1": 0.7 * (1 + reference.Z), "a2": 2 / (1 + reference.Z), "a1delta": 1 - reference.Z},
]


def build_tables(amplitudes):
    return {name: (reference.Z, x + 0 * reference.Z) for name, x in amplitudes.items()}


def build_tracers(biases=BIASES, alignments=ALIGNMENTS):
    lenses = [
        lj.NumberCounts(Z, nz, lj.OneLoopBias(**build_tables(bias)), magnification=0.9)
        for nz, bias in zip(LENS_NZ, biases, strict=True)
    ]
    return lenses + [
        lj.WeakLensing(Z, nz, m=0.1, alignment=lj.TATT(**build_tables(alignment)))
        for nz, alignment in zip(SOURCE_NZ, alignments, strict=True)
    ]


@pytest.fixture(scope="module")
def ccl_spectrum():
    """CCL's spectrum of two of the tracers in `survey`."""
    cosmo = ccl_reference.cosmology()
    pt = reference.calculator(cosmo)
    parts = [reference.lens(cosmo, Z, n, 0.9, **b) for n, b in zip(LENS_NZ, BIASES, strict=True)]
    parts += [
        reference.source(cosmo, Z, n, **a) for n, a in zip(SOURCE_NZ, ALIGNMENTS, strict=True)
    ]
    calibration = [1, 1, 1.1, 1.1]

    def spectrum(i, j, ell, b_modes=False):
        raw = reference.spectrum(cosmo, pt, parts[i], parts[j], ell, b_modes)
        return calibration[i] * calibration[j] * raw

    return spectrum


def test_each_one_loop_integral_matches_fast_pt():
    k, fast_pt = reference.fast_pt_spectra(lambda k: np.asarray(COSMOLOGY.linear_power(k)))
    used = (k > 1e-3) & (k < 5)
    actual = jax.jit(
        lambda: compute_one_loop_power(COSMOLOGY.solve().linear, tuple(fast_pt), np.log(k[used]))
    )()
    expected = np.array(list(fast_pt.values()))[:, used]
    # Some cross zero, so each is held to itself plus the matter spectrum.
    scale = np.abs(expected) + COSMOLOGY.power(k[used])
    np.testing.assert_array_less(np.abs(actual - expected) / scale, 5e-4)


def test_total_spectra_match_ccl_and_fast_pt():
    cosmo, k, z = ccl_reference.cosmology(), np.geomspace(1e-3, 5, 60), 0.6
    pt, bias, alignment = reference.calculator(cosmo), BIASES[0], ALIGNMENTS[0]
    fields = {
        "matter": (None, nl_pt.PTMatterTracer()),
        "galaxies": (lj.OneLoopBias(**bias), reference.lens(cosmo, Z, LENS_NZ[0], **bias)[0][1]),
        "shapes": (
            lj.TATT(**alignment),
            reference.source(cosmo, Z, SOURCE_NZ[0], **alignment)[0][1],
        ),
    }
    for first, second, b_modes in [
        ("galaxies", "galaxies", False),
        ("galaxies", "matter", False),
        ("galaxies", "shapes", False),
        ("shapes", "matter", False),
        ("shapes", "shapes", False),
        ("shapes", "shapes", True),
    ]:
        (left, ccl_left), (right, ccl_right) = fields[first], fields[second]
        expected = pt.get_biased_pk2d(ccl_left, tracer2=ccl_right, return_ia_bb=b_modes)
        actual = lj.biased_power(COSMOLOGY, left, right, k, z, b_modes=b_modes)
        assert_allclose(actual, expected(k, 1 / (1 + z)), rtol=2e-3)


def test_angular_spectra_match_ccl(ccl_spectrum):
    actual = lj.angular_cl_matrix(COSMOLOGY, build_tracers(), ELL)
    b_modes = lj.angular_cl_matrix(COSMOLOGY, build_tracers()[2:], ELL, b_modes=True)
    for i, j in zip(*np.triu_indices(4), strict=True):
        assert_allclose(actual[i, j], ccl_spectrum(i, j, ELL), rtol=3e-3)
        if i >= 2:
            assert_allclose(b_modes[i - 2, j - 2], ccl_spectrum(i, j, ELL, b_modes=True), rtol=3e-3)


def test_zero_higher_order_amplitudes_give_linear_bias_and_nla():
    biases = [dict.fromkeys(BIASES[0], 0.0) | {"b1": b1} for b1 in (1.6, 2.0)]
    alignments = [{"a1": a1, "a2": 0.0, "a1delta": 0.0} for a1 in (1.2, -0.5)]
    plain = [
        lj.NumberCounts(Z, nz, bias["b1"], magnification=0.9)
        for nz, bias in zip(LENS_NZ, biases, strict=True)
    ] + [
        lj.WeakLensing(Z, nz, m=0.1, alignment=lj.NLA(alignment["a1"]))
        for nz, alignment in zip(SOURCE_NZ, alignments, strict=True)
    ]
    with_loops = build_tracers(biases, alignments)
    spectra = [lj.angular_cl_matrix(COSMOLOGY, tracers, ELL) for tracers in (with_loops, plain)]
    assert_allclose(*spectra, rtol=1e-10)
    assert not lj.angular_cl_matrix(COSMOLOGY, with_loops[2:], ELL, b_modes=True).any()


def test_derivatives_match_finite_differences():
    @jax.jit
    def spectra(x):
        lens = lj.NumberCounts(Z, LENS_NZ[0], lj.OneLoopBias.coevolution(x[1], x[2]))
        source = lj.WeakLensing(Z, SOURCE_NZ[0], alignment=lj.TATT(1.0, x[3], 0.5))
        return lj.angular_cl_matrix(COSMOLOGY.replace(Omega_m=x[0]), [lens, source], ELL)

    centre, step = np.array([0.3, 1.6, 0.0, 0.0]), 1e-5
    weights = 1 / spectra(centre)
    gradient = jax.jit(jax.grad(lambda x: (weights * spectra(x)).sum()))(centre)
    changes = [spectra(centre + e) - spectra(centre - e) for e in step * np.eye(4)]
    assert_allclose(gradient, (weights * np.array(changes)).sum((1, 2, 3)) / 2 / step, rtol=1e-5)
