"""The forms in which an intrinsic alignment can be given."""

import ccl_reference
import numpy as np
import pyccl
import pytest

import limberjax as lj

COSMOLOGY = lj.Cosmology(linear=lj.EisensteinHu())
Z, ELL = np.linspace(0, 2, 500), np.array([20.0, 150.0, 1000.0])
NZ = lj.gaussian_nz(Z, 0.6, 0.1)


def compute_amplitude(z):
    return 3 * z - 0.5


def compute_response(sight):
    Omega_m = sight.background.params.Omega_m
    return -compute_amplitude(sight.z) * 0.013877 * Omega_m / sight.growth_factor


@pytest.mark.parametrize("alignment", [(Z, compute_amplitude(Z)), compute_response])
def test_tables_and_functions_match_ccl(alignment):
    ccl_reference.raise_accuracy()
    reference = ccl_reference.cosmology()
    ccl_tracer = pyccl.WeakLensingTracer(reference, dndz=(Z, NZ), ia_bias=(Z, compute_amplitude(Z)))
    expected = pyccl.angular_cl(reference, ccl_tracer, ccl_tracer, ELL)
    tracer = lj.WeakLensing(Z, NZ, alignment=alignment)
    np.testing.assert_allclose(lj.angular_cl(COSMOLOGY, tracer, tracer, ELL), expected, rtol=5e-4)


@pytest.mark.parametrize(
    "options",
    [
        {"alignment": 1.0},
        {"alignment": Z},
        {"alignment": (Z, Z, Z)},
        {"alignment": (Z, ["text"] * len(Z))},
        {"m": [Z, Z[1:]]},
        {"dz": {"values": Z}},
    ],
)
def test_errors_name_the_argument_and_print_no_array(options):
    with pytest.raises(lj.InputError, match=next(iter(options))) as caught:
        lj.WeakLensing(Z, NZ, **options)
    assert len(str(caught.value)) < 200
