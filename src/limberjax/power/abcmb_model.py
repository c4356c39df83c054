"""ABCMB, a Boltzmann solver written in JAX, as a linear model."""

import io
from contextlib import redirect_stdout
from functools import cache
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from limberjax.background.expansion import EV_PER_KELVIN, compute_Omega_c
from limberjax.background.parameters import Parameters
from limberjax.background.solution import Background
from limberjax.errors import make_missing_extra_error
from limberjax.numerics.arrays import Scalar
from limberjax.power.camb_solver import HELIUM_FRACTION, N_EFF_PER_SPECIES
from limberjax.power.linear import K_PIVOT, LinearSpectrum
from limberjax.power.solver import BoltzmannSolver
from limberjax.power.wavenumbers import WavenumberGrid
from limberjax.validity import Limit, check_limits


class ABCMB(BoltzmannSolver):
    """A differentiable Boltzmann solver for flat LCDM: for Fisher matrices and checks, not chains.

    Its derivatives are exact, and in forward mode only (`jax.jacfwd`, `jax.jvp`). Those with
    respect to `w0`, `wa`, `Omega_k` and, without `massive_neutrinos`, `m_nu` are NaN. It pins its
    own version of JAX, so it needs an environment of its own with the `abcmb` extra.

    Args:
        k_max: The highest wavenumber to solve, in 1/Mpc. Beyond it the spectrum is extrapolated
            with the shape of Eisenstein and Hu's.
        massive_neutrinos: Whether to evolve them. That makes the equations twice as many, so it is
            chosen here rather than by `m_nu`.
    """

    k_max: float = eqx.field(static=True)
    massive_neutrinos: bool = eqx.field(static=True)

    def __init__(self, k_max: float = 3.0, massive_neutrinos: bool = False) -> None:
        check_limits([Limit("k_max", k_max, 1.0, 20.0)], "ABCMB")
        self.k_max, self.massive_neutrinos = float(k_max), bool(massive_neutrinos)
        _build_solver(self.massive_neutrinos)

    def limits(self, params: Parameters) -> list[Limit]:
        flat = "It solves flat LCDM only."
        limits = [
            *super().limits(params),
            Limit("w0", params.w0, -1.0, -1.0, flat),
            Limit("wa", params.wa, 0.0, 0.0, flat),
            Limit("Omega_k", params.Omega_k, 0.0, 0.0, flat),
        ]
        if not self.massive_neutrinos:
            return [*limits, Limit("m_nu", params.m_nu, 0.0, 0.0, "Set massive_neutrinos=True.")]
        return [
            *limits,
            Limit("m_nu", params.m_nu, 1e-3, hint="For no mass, set massive_neutrinos=False."),
            Limit("N_eff", params.N_eff, 3 * N_EFF_PER_SPECIES),
        ]

    def spectrum(
        self, params: Parameters, background: Background, grid: WavenumberGrid
    ) -> LinearSpectrum:
        # The solver does not read these parameters, so it has no derivative with respect to them.
        unread = [params.w0, params.wa, params.Omega_k]
        if not self.massive_neutrinos:
            unread.append(params.m_nu)
        factor = jnp.prod(jnp.stack([_mask_derivative(value) for value in unread]))
        return super().spectrum(params, background, grid).rescaled(lambda z: factor)

    def modes(self, params: Parameters, k: np.ndarray, z: np.ndarray) -> jax.Array:
        solver = _build_solver(self.massive_neutrinos)
        solver = eqx.tree_at(lambda s: s.PE.k_axis_perturbations, solver, jnp.asarray(k))
        ln_a = -np.log1p(z)

        def solve(inputs: dict[str, Any]) -> jax.Array:
            # These are the stages of ABCMB's own call, without its CMB spectra or its banner.
            inputs = solver.add_derived_parameters(inputs)
            with redirect_stdout(io.StringIO()):
                early = solver.get_BG_pre_recomb(inputs)
            recombination = solver.RecModel((early.recomb_inputs, inputs))
            history = solver.get_BG(inputs, early, recombination)
            history = eqx.tree_at(lambda h: h.lna_transfer_start, history, ln_a.min())
            table = solver.PE.full_evolution((history, inputs))
            interpolate_in_time = jnp.vectorize(
                lambda contrast: jnp.interp(ln_a, table.lna, contrast), signature="(t)->(z)"
            )
            return interpolate_in_time(jnp.stack([table.delta_cb.T, table.delta_m.T])).swapaxes(
                1, 2
            )

        # Given NaN, its integrator would raise rather than return NaN.
        contrast = jax.lax.cond(
            jnp.isnan(params.h),
            lambda _: jnp.full((2, len(z), len(k)), jnp.nan),
            solve,
            _build_solver_inputs(params, self.massive_neutrinos),
        )
        primordial = params.A_s * (k / K_PIVOT) ** (params.n_s - 1)
        return jnp.log(2 * np.pi**2 / k**3 * primordial * contrast**2)


@jax.custom_jvp
def _mask_derivative(parameter: Scalar) -> jax.Array:
    """Return 1, whose forward derivative is NaN in any direction that changes `parameter`."""
    return jnp.ones_like(parameter)


_mask_derivative.defjvps(lambda tangent, *_: jnp.where(tangent == 0, 0.0, jnp.nan))


def _build_solver_inputs(params: Parameters, massive_neutrinos: bool) -> dict[str, Any]:
    return {
        "h": params.h,
        "omega_b": params.Omega_b * params.h**2,
        "omega_cdm": compute_Omega_c(params) * params.h**2,
        "TCMB0": params.T_cmb * EV_PER_KELVIN,
        "Neff": params.N_eff,
        "YHe": HELIUM_FRACTION,
        "N_nu_massive": 3.0 * massive_neutrinos,
        "m_nu_massive": params.m_nu / 3,
    }


@cache
def _build_solver(massive_neutrinos: bool) -> Any:
    # Its tables must be concrete even if the model is first made inside a traced function.
    with jax.ensure_compile_time_eval():
        try:
            from abcmb.main import Model
            from abcmb.species import MassiveNeutrino
        except ImportError as error:
            raise make_missing_extra_error(
                "ABCMB, in an environment of its own", "abcmb"
            ) from error
        species = (MassiveNeutrino,) if massive_neutrinos else None
        # Its default of 17 neutrino multipoles loses 0.5% of the power at k = 3 /Mpc.
        return Model(species, l_max=100, l_max_massless_nu=30, max_steps_PE=65536)
