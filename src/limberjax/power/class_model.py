"""CLASS (Blas, Lesgourgues & Tram 2011, arXiv:1104.2933) as a linear model."""

from types import ModuleType
from typing import Any

import equinox as eqx
import jax
import numpy as np
import scipy

from limberjax.background.expansion import compute_Omega_c
from limberjax.background.parameters import Parameters
from limberjax.errors import make_missing_extra_error
from limberjax.power.camb_solver import HELIUM_FRACTION, N_EFF_PER_SPECIES
from limberjax.power.evolving import compute_ln_curvature_factor
from limberjax.power.linear import K_PIVOT
from limberjax.power.solver import BoltzmannSolver, SolverError, call_solver
from limberjax.validity import Limit, check_limits


class CLASS(BoltzmannSolver):
    """The Boltzmann solver CLASS: a few seconds for each spectrum.

    It works under `jit` and `vmap`. Its derivatives are finite differences, at two more spectra for
    each parameter other than `A_s`, `sigma8` and `n_s`. It needs the `class` extra.

    Args:
        k_max: The highest wavenumber to solve, in 1/Mpc. Beyond it the spectrum is extrapolated
            with the shape of Eisenstein and Hu's.
    """

    k_max: float = eqx.field(static=True)

    def __init__(self, k_max: float = 60.0) -> None:
        check_limits([Limit("k_max", k_max, 1.0, 1000.0)], "CLASS")
        _import_classy()
        self.k_max = float(k_max)

    def modes(self, params: Parameters, k: np.ndarray, z: np.ndarray) -> jax.Array:
        return call_solver(_solve_modes, params, k, z)


def _import_classy() -> ModuleType:
    try:
        import classy
    except ImportError as error:
        raise make_missing_extra_error("CLASS", "class") from error
    return classy


def _solve_modes(params: Parameters, k: np.ndarray, z: np.ndarray) -> np.ndarray:
    classy = _import_classy()
    solver = classy.Class()
    solver.set(_build_class_settings(params, k.max(), z.max()))
    try:
        solver.compute()
        tables = [
            solver.get_pk_and_k_and_z(nonlinear=False, only_clustering_species=cold)
            for cold in (params.m_nu > 0, False)
        ]
    except classy.CosmoError as error:
        raise SolverError(str(error)) from error
    finally:
        solver.struct_cleanup()
    return np.array([_resample_power(params, table, np.log(k), z) for table in tables])


def _build_class_settings(params: Parameters, k_max: float, z_max: float) -> dict[str, Any]:
    settings = {
        "output": "mPk",
        # The synchronous gauge is CAMB's too, and CLASS has no other before recombination.
        "matter_source_in_current_gauge": "yes",
        "z_max_pk": z_max,
        "P_k_max_1/Mpc": k_max,
        "k_per_decade_for_bao": 140,
        "k_per_decade_for_pk": 15,
        "h": params.h,
        "Omega_b": params.Omega_b,
        "Omega_cdm": float(compute_Omega_c(params)),
        "Omega_k": params.Omega_k,
        "T_cmb": params.T_cmb,
        "N_ur": params.N_eff,
        "YHe": HELIUM_FRACTION,
        "A_s": params.A_s,
        "n_s": params.n_s,
        "k_pivot": K_PIVOT,
    }
    if params.m_nu > 0:
        massless = params.N_eff - 3 * N_EFF_PER_SPECIES
        settings |= {"N_ur": massless, "N_ncdm": 1, "deg_ncdm": 3, "m_ncdm": params.m_nu / 3}
    if (params.w0, params.wa) != (-1, 0):
        settings |= {"Omega_Lambda": 0, "w0_fld": params.w0, "wa_fld": params.wa}
    return settings


def _resample_power(
    params: Parameters,
    table: tuple[np.ndarray, ...],
    ln_k: np.ndarray,
    z: np.ndarray,
) -> np.ndarray:
    """Resample CLASS's [k, z] table to ln P without the curvature factor, as [z, k]."""
    power, class_k, class_z = table
    class_ln_k = np.log(class_k)
    # What remains is constant on large scales, which is how the spline continues there.
    ln_transfer = (
        np.log(power.T) - params.n_s * class_ln_k - compute_ln_curvature_factor(params, class_ln_k)
    )
    spline = scipy.interpolate.RectBivariateSpline(-np.log1p(class_z), class_ln_k, ln_transfer)
    return spline(-np.log1p(z)[:, None], ln_k, grid=False) + params.n_s * ln_k
