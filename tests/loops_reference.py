"""FAST-PT and CCL's perturbation-theory tracers: the references for one-loop bias and TATT."""

import fastpt
import numpy as np
import pyccl as ccl
from pyccl import nl_pt

from limberjax.power.perturbation_theory import Field

Z = np.linspace(0, 4, 401)


def fast_pt_spectra(linear_power, per_decade=200):
    """k, and the loop spectra by pair of fields. A wider range adds rounding errors."""
    k = np.geomspace(1e-5, 1e3, 8 * per_decade)
    power, calculator = linear_power(k), fastpt.FASTPT(k, n_pad=len(k))
    bias = calculator.one_loop_dd_bias_b3nl(power, C_window=0.75)
    a00e, c00e, a0e0e, a0b0b = calculator.IA_ta(power, C_window=0.75)
    ae2e2, ab2b2 = calculator.IA_tt(power, C_window=0.75)
    a0e2, b0e2, d0ee2, d0bb2 = calculator.IA_mix(power, C_window=0.75)
    return k, {
        (Field.MATTER, Field.DENSITY_SQUARED): bias[2],
        (Field.DENSITY_SQUARED, Field.DENSITY_SQUARED): bias[3],
        (Field.MATTER, Field.TIDE_SQUARED): bias[4],
        (Field.DENSITY_SQUARED, Field.TIDE_SQUARED): bias[5],
        (Field.TIDE_SQUARED, Field.TIDE_SQUARED): bias[6],
        (Field.MATTER, Field.THIRD_ORDER): bias[8],
        (Field.MATTER, Field.WEIGHTED_TIDE_E): a00e + c00e,
        (Field.MATTER, Field.TORQUE_E): a0e2 + b0e2,
        (Field.WEIGHTED_TIDE_E, Field.WEIGHTED_TIDE_E): a0e0e,
        (Field.WEIGHTED_TIDE_E, Field.TORQUE_E): d0ee2,
        (Field.TORQUE_E, Field.TORQUE_E): ae2e2,
        (Field.WEIGHTED_TIDE_B, Field.WEIGHTED_TIDE_B): a0b0b,
        (Field.WEIGHTED_TIDE_B, Field.TORQUE_B): d0bb2,
        (Field.TORQUE_B, Field.TORQUE_B): ab2b2,
    }


def calculator(cosmo, **settings):
    """CCL's calculator, by default on grids fine enough to be a reference."""
    fine = {
        "log10k_min": -4.5,
        "log10k_max": 2.7,
        "nk_per_decade": 80,
        "a_arr": np.geomspace(0.2, 1, 120),
    }
    return nl_pt.EulerianPTCalculator(with_NC=True, with_IA=True, cosmo=cosmo, **fine | settings)


def lens(cosmo, z, nz, count_slope=None, **biases):
    """A lens as a list of (radial kernel, field). Each bias is a number or samples at `Z`."""
    density = ccl.NumberCountsTracer(cosmo, dndz=(z, nz), bias=(z, 1 + 0 * z), has_rsd=False)
    field = nl_pt.PTNumberCountsTracer(**{name: (Z, b + 0 * Z) for name, b in biases.items()})
    if count_slope is None:
        return [(density, field)]
    magnification = ccl.NumberCountsTracer(
        cosmo, dndz=(z, nz), mag_bias=(z, count_slope + 0 * z), has_rsd=False
    )
    return [(density, field), (magnification, nl_pt.PTMatterTracer())]


def source(cosmo, z, nz, **amplitudes):
    """The same for shear, with a1, a2 and a1delta."""
    c1, cdelta, c2 = nl_pt.translate_IA_norm(cosmo, z=Z, **amplitudes)
    shapes = ccl.WeakLensingTracer(
        cosmo, dndz=(z, nz), has_shear=False, ia_bias=(z, 1 + 0 * z), use_A_ia=False
    )
    return [
        (shapes, nl_pt.PTIntrinsicAlignmentTracer(c1=(Z, c1), c2=(Z, c2), cdelta=(Z, cdelta))),
        (ccl.WeakLensingTracer(cosmo, dndz=(z, nz)), nl_pt.PTMatterTracer()),
    ]


def spectrum(cosmo, pt, first, second, ell, b_modes=False):
    """C_ell, summed over the parts of two tracers. Only their first parts have B-modes."""
    total = 0
    for left, left_field in first[:1] if b_modes else first:
        for right, right_field in second[:1] if b_modes else second:
            power = pt.get_biased_pk2d(left_field, tracer2=right_field, return_ia_bb=b_modes)
            total += ccl.angular_cl(cosmo, left, right, ell, p_of_k_a=power)
    return total
