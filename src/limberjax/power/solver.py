"""Boltzmann solvers as linear models, and calling those not written in JAX from compiled code."""

import warnings
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from threading import Lock
from typing import Any, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from limberjax.background.expansion import compute_Omega_c
from limberjax.background.parameters import Parameters
from limberjax.background.solution import Background
from limberjax.numerics.arrays import mask_with_nan
from limberjax.power.evolving import (
    EvolvingSpectrum,
    RedshiftSpline,
    build_extension_matrix,
    compute_ln_curvature_factor,
    compute_ln_reference_power,
)
from limberjax.power.linear import LinearModel, LinearSpectrum
from limberjax.power.wavenumbers import WavenumberGrid
from limberjax.validity import Limit, is_within_limits, register_limits

_Point: TypeAlias = dict[str, Any]

_SOLVER_REDSHIFTS = RedshiftSpline(40)
_K_MIN = 5e-5
# The solver never sees the primordial spectrum, so derivatives by A_s and n_s are exact and free.
_NOMINAL: _Point = {"A_s": 2e-9, "n_s": 1.0, "sigma8": None}
# Half-widths of the central differences: the solver's noise and the truncation both stay near 0.1%.
_FINITE_DIFFERENCE_STEPS = {
    "Omega_m": 1e-3,
    "Omega_b": 2e-4,
    "h": 2e-3,
    "w0": 0.01,
    "wa": 0.02,
    "Omega_k": 2e-3,
    "m_nu": 4e-3,
    "N_eff": 0.03,
    "T_cmb": 5e-3,
}
# Solvers keep global state, and XLA may run several callbacks at once.
_SOLVER_LOCK = Lock()


class SolverError(RuntimeError):
    """A Boltzmann solver could not solve a cosmology. The spectrum there is NaN."""


class BoltzmannSolver(LinearModel):
    """A linear model that evolves the perturbations, up to `k_max` in 1/Mpc."""

    k_max: eqx.AbstractVar[float]

    @abstractmethod
    def modes(self, params: Parameters, k: np.ndarray, z: np.ndarray) -> jax.Array:
        """Compute ln(P / Mpc^3) without the curvature factor, as [cold or total, z, k].

        `k` is in 1/Mpc. `params.h` is NaN where the cosmology is out of range.
        """

    def limits(self, params: Parameters) -> list[Limit]:
        return [
            Limit("Omega_b h^2", params.Omega_b * params.h**2, 0.004, 0.1),
            Limit("Omega_c h^2", compute_Omega_c(params) * params.h**2, 0.01, 1.0),
            Limit("w0 + wa", params.w0 + params.wa, high=-0.05),
            Limit("N_eff", params.N_eff, 2.0, 10.0),
            Limit("T_cmb", params.T_cmb, 2.0, 3.5),
        ]

    def has_scale_dependent_growth(self, params: Parameters) -> bool | jax.Array:
        return params.m_nu > 0

    def spectrum(
        self, params: Parameters, background: Background, grid: WavenumberGrid
    ) -> LinearSpectrum:
        register_limits(self.limits(params), type(self).__name__)
        ln_nodes = grid.ln_k[(grid.ln_k > np.log(_K_MIN)) & (grid.ln_k < np.log(self.k_max))]
        ln_growth = jnp.log(background.compute_unnormalised_growth(_SOLVER_REDSHIFTS.z))
        # Far enough outside its range a solver ends the process, so it must never be called there.
        is_valid = (
            is_within_limits([*params.limits(), *self.limits(params)])
            & jnp.isfinite(ln_growth).all()
        )
        nominal = replace(params, **_NOMINAL)
        masked_params = replace(nominal, h=mask_with_nan(is_valid, jnp.asarray(params.h)))
        ratios = (
            self.modes(masked_params, np.exp(ln_nodes), _SOLVER_REDSHIFTS.z)
            - compute_ln_reference_power(nominal, ln_nodes)
            - 2 * ln_growth[:, None]
        )
        shape = compute_ln_reference_power(params, grid.ln_k) + compute_ln_curvature_factor(
            params, grid.ln_k
        )
        cold, total = shape + ratios @ build_extension_matrix(ln_nodes, grid.ln_k)
        return EvolvingSpectrum(
            grid, _SOLVER_REDSHIFTS, total, cold, background.compute_unnormalised_growth
        )


def call_solver(
    solve: Callable[[Parameters, np.ndarray, np.ndarray], np.ndarray],
    params: Parameters,
    k: np.ndarray,
    z: np.ndarray,
) -> jax.Array:
    """Compute `BoltzmannSolver.modes` by a host callback, with finite-difference derivatives."""
    result = jax.ShapeDtypeStruct((2, len(z), len(k)), float)

    def solve_on_host(point: _Point) -> np.ndarray:
        values: _Point = {name: float(value) for name, value in point.items()}
        if np.isfinite(list(values.values())).all():
            try:
                with _SOLVER_LOCK:
                    return solve(Parameters(**values, **_NOMINAL), k, z)
            except SolverError as error:
                warnings.warn(f"The Boltzmann solver failed at {values}: {error}", stacklevel=1)
        return np.full(result.shape, np.nan)

    callback = partial(jax.pure_callback, solve_on_host, result, vmap_method="sequential")
    return _call_with_finite_differences(
        callback,
        {name: jnp.asarray(getattr(params, name), float) for name in _FINITE_DIFFERENCE_STEPS},
    )


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _call_with_finite_differences(
    function: Callable[[_Point], jax.Array], point: _Point
) -> jax.Array:
    return function(point)


@partial(_call_with_finite_differences.defjvp, symbolic_zeros=True)
def _compute_finite_difference_jvp(
    function: Callable[[_Point], jax.Array], primals: tuple[_Point], tangents: tuple[_Point]
) -> tuple[jax.Array, jax.Array]:
    (point,), (tangent,) = primals, tangents
    value = _call_with_finite_differences(function, point)
    output_tangent = jnp.zeros_like(value)
    for name, step in _FINITE_DIFFERENCE_STEPS.items():
        if isinstance(tangent[name], SymbolicZero):
            continue
        # At m_nu = 0 the neutrinos stop counting as matter, and a difference must not span that.
        centre = jnp.maximum(point[name], 1.25 * step) if name == "m_nu" else point[name]
        above, below = (
            _call_with_finite_differences(function, point | {name: centre + shift})
            for shift in (step, -step)
        )
        output_tangent += (above - below) / (2 * step) * tangent[name]
    return value, output_tangent
