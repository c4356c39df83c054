"""CAMB itself as a linear model, called from compiled code."""

import equinox as eqx
import jax
import numpy as np

from limberjax.background.parameters import Parameters
from limberjax.power.camb_solver import import_camb, solve_modes
from limberjax.power.solver import BoltzmannSolver, SolverError, call_solver
from limberjax.validity import Limit, check_limits


class CAMB(BoltzmannSolver):
    """The Boltzmann solver CAMB at raised precision: under a second a spectrum with CAMB 2.1.

    It works under `jit` and `vmap`. Its derivatives are finite differences, at two more spectra for
    each parameter other than `A_s`, `sigma8` and `n_s`. It needs the `camb` extra.

    Args:
        k_max: The highest wavenumber to solve, in 1/Mpc. Time grows in proportion above about 10.
            Beyond it the spectrum is extrapolated with the shape of Eisenstein and Hu's.
    """

    k_max: float = eqx.field(static=True)

    def __init__(self, k_max: float = 60.0) -> None:
        check_limits([Limit("k_max", k_max, 1.0, 1000.0)], "CAMB")
        import_camb()
        self.k_max = float(k_max)

    def modes(self, params: Parameters, k: np.ndarray, z: np.ndarray) -> jax.Array:
        return call_solver(_solve_on_host, params, k, z)


def _solve_on_host(params: Parameters, k: np.ndarray, z: np.ndarray) -> np.ndarray:
    try:
        return solve_modes(params, k, z)
    except import_camb().CAMBError as error:
        raise SolverError(str(error)) from error
