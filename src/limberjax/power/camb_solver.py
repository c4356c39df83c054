"""Running CAMB (Lewis, Challinor & Lasenby 2000) in our conventions, at chosen wavenumbers."""

from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from limberjax.background.expansion import NEUTRINO_TEMPERATURE, compute_Omega_c, compute_Omega_nu
from limberjax.background.parameters import Parameters
from limberjax.errors import make_missing_extra_error
from limberjax.power.evolving import clip_k_squared, compute_spatial_curvature
from limberjax.power.linear import K_PIVOT

HELIUM_FRACTION = 0.2454
"""By mass. It is fixed because nucleosynthesis tables end below our highest baryon densities."""

# What each massive species adds to N_eff at CCL's neutrino temperature, 0.71611 T_cmb.
N_EFF_PER_SPECIES = NEUTRINO_TEMPERATURE**4 * (11 / 4) ** (4 / 3)


class Precision(NamedTuple):
    """CAMB's `AccuracyBoost` and `lAccuracyBoost`."""

    general: float
    multipoles: float


HIGH_PRECISION = Precision(2, 3)
SMALL_SCALE_PRECISION = Precision(1, 2)
K_SMALL_SCALES = 1.5
"""In 1/Mpc. Above it modes are costly, and the two precisions agree to 0.01%."""


def import_camb() -> ModuleType:
    """Import the `camb` package, or raise with the command that installs it."""
    try:
        import camb
    except ImportError as error:
        raise make_missing_extra_error("CAMB", "camb") from error
    return camb


def build_camb_parameters(
    params: Parameters, precision: Precision, k_max: float, z: np.ndarray | None = None
) -> Any:
    """Build a `camb.CAMBparams` for spectra up to `k_max` in 1/Mpc, from concrete parameters."""
    settings = import_camb().CAMBparams(
        WantCls=False, DoLensing=False, Want_CMB=False, Want_CMB_lensing=False
    )
    neutrinos = float(compute_Omega_nu(params))
    settings.H0 = 100 * params.h
    settings.ombh2 = params.Omega_b * params.h**2
    settings.omch2 = float(compute_Omega_c(params)) * params.h**2
    settings.omnuh2 = neutrinos * params.h**2
    settings.omk = params.Omega_k
    settings.TCMB = params.T_cmb
    settings.YHe = HELIUM_FRACTION
    settings.num_nu_massless = params.N_eff
    if params.m_nu > 0:
        # Below N_eff = 3.04 the massless remainder is slightly negative, as in our background.
        settings.num_nu_massless -= 3 * N_EFF_PER_SPECIES
        settings.num_nu_massive = 3
        settings.nu_mass_eigenstates = 1
        settings.nu_mass_numbers = [3]
        settings.nu_mass_fractions = [1.0]
        settings.nu_mass_degeneracies = [3 * N_EFF_PER_SPECIES]
    # Unlike a fluid, the parameterised post-Friedmann model may cross w = -1.
    settings.set_dark_energy(params.w0, wa=params.wa, dark_energy_model="ppf")
    settings.InitPower.set_params(As=params.A_s, ns=params.n_s)
    settings.set_matter_power([0.0] if z is None else z, k_max, silent=True)
    settings.Accuracy.AccuracyBoost, settings.Accuracy.lAccuracyBoost = precision
    return settings


def compute_drag_horizon(params: Parameters) -> float:
    """Compute the sound horizon at the drag epoch, in Mpc."""
    background = import_camb().get_background(
        build_camb_parameters(params, HIGH_PRECISION, K_SMALL_SCALES)
    )
    return background.get_derived_params()["rdrag"]


def solve_modes(params: Parameters, k: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Compute ln(P / Mpc^3) without the curvature factor, as [cold or total, z, k].

    `k` is in 1/Mpc. CAMB's own k grid moves with the parameters. Evolving fixed modes is cheaper,
    and makes the result smooth in the parameters.
    """
    curvature = compute_spatial_curvature(params)
    k_squared = clip_k_squared(curvature, k)
    contrast = np.empty((2, len(z), len(k)))
    for precision, is_selected in [
        (HIGH_PRECISION, k <= K_SMALL_SCALES),
        (SMALL_SCALE_PRECISION, k > K_SMALL_SCALES),
    ]:
        if is_selected.any():
            # CAMB starts its thermal history according to k_max, and aborts if that is too late.
            settings = build_camb_parameters(params, precision, max(k[is_selected].max(), 3.0))
            solver = import_camb().get_background(settings)
            # Rounding can put z = 0 just after today.
            times = np.minimum(solver.conformal_time(z), solver.tau0)
            eigenvalues = np.sqrt(k_squared[is_selected] + curvature)
            contrast[..., is_selected] = solver.get_time_evolution(
                eigenvalues, times, ["delta_nonu", "delta_tot"], precision.multipoles
            ).T
    transfer = contrast / (k_squared - 3 * curvature)
    primordial = params.A_s * (k / K_PIVOT) ** (params.n_s - 1)
    return np.log(2 * np.pi**2 * k * primordial * transfer**2)
