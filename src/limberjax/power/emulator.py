"""An emulator of CAMB's linear matter spectra. docs/emulator.md gives its method and accuracy."""

from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy

from limberjax.background.expansion import compute_densities, compute_Omega_nu
from limberjax.background.parameters import Parameters
from limberjax.background.solution import Background
from limberjax.errors import InputError
from limberjax.numerics.arrays import Values, get_array_module, is_fixed_at
from limberjax.numerics.interpolation import interpolate_uniform
from limberjax.power.emulator_weights import (
    SHIPPED_WEIGHTS,
    EmulatorRanges,
    EmulatorWeights,
    load_weights,
)
from limberjax.power.evolving import (
    EvolvingSpectrum,
    RedshiftSpline,
    build_extension_matrix,
    compute_ln_curvature_factor,
    compute_ln_reference_power,
)
from limberjax.power.linear import LinearModel, LinearSpectrum
from limberjax.power.wavenumbers import WavenumberGrid
from limberjax.validity import Limit, apply_limits

NETWORK_REDSHIFTS = RedshiftSpline(18)
"""The redshifts at which the network runs."""

K_NODES = np.concatenate([np.geomspace(5e-5, 1.2, 33), [1.9, 3, 4.7, 7.3, 11, 17, 25, 37, 55]])
"""The wavenumbers of its outputs, in 1/Mpc."""

PHASE_RANGE = (0.3, 200.0)
"""The range of k times the sound horizon outside which there are no BAO."""
PHASE_COUNT = 153


class Emulator(LinearModel):
    """CAMB's linear spectrum, with massive neutrinos, clustering dark energy and curvature.

    Args:
        path: Weights made by `train_emulator`. By default, those that ship with the package.
    """

    # The weights are constants of the compiled program, not leaves: they are neither copied at
    # each call nor differentiated. The file's time stamp invalidates the cache after retraining.
    path: Path = eqx.field(static=True)
    _modified: int = eqx.field(static=True, repr=False)

    def __init__(self, path: str | PathLike[str] | None = None) -> None:
        if path is None:
            self.path, self._modified = SHIPPED_WEIGHTS, 0
            return
        self.path = Path(path).resolve()
        if not self.path.is_file():
            raise InputError(f"There is no file of emulator weights at {self.path}.")
        self._modified = self.path.stat().st_mtime_ns
        load_weights(self.path, self._modified)

    @property
    def ranges(self) -> EmulatorRanges:
        """The parameter ranges on which it was trained."""
        return load_weights(self.path, self._modified).ranges

    def limits(self, params: Parameters) -> list[Limit]:
        return self.ranges.limits(params)

    def has_scale_dependent_growth(self, params: Parameters) -> bool | jax.Array:
        return params.m_nu > 0

    def spectrum(
        self, params: Parameters, background: Background, grid: WavenumberGrid
    ) -> LinearSpectrum:
        weights = load_weights(self.path, self._modified)
        features = ExpansionFeatures.from_parameters(params)
        ln_growth_ratio = features.ln_growth - jnp.log(
            background.compute_unnormalised_growth(NETWORK_REDSHIFTS.z)
        )
        cold, neutrino_response = jnp.split(run_network(weights.layers, features.inputs), 2, axis=1)
        cold = cold + 2 * ln_growth_ratio[:, None]
        shape = (
            compute_ln_reference_power(params, grid.ln_k)
            + compute_ln_curvature_factor(params, grid.ln_k)
            + _compute_bao(weights, params, features, grid.ln_k)
        )
        shape = apply_limits(self.limits(params), type(self).__name__, shape)
        to_grid = build_extension_matrix(np.log(K_NODES), grid.ln_k)
        table = cold_table = shape + cold @ to_grid
        if not is_fixed_at(params.m_nu, 0):
            dilution = features.neutrino_fraction[:, None] * (neutrino_response - 1)
            table = shape + (cold + 2 * jnp.log(1 + dilution)) @ to_grid
        return EvolvingSpectrum(
            grid, NETWORK_REDSHIFTS, table, cold_table, background.compute_unnormalised_growth
        )


class ExpansionFeatures(NamedTuple):
    """The features of the expansion history that the emulator reads, at `NETWORK_REDSHIFTS`."""

    inputs: jax.Array
    """The network's inputs, as [redshift, input]. All are continuous as m_nu tends to 0."""
    ln_growth: jax.Array
    """A growth factor good to a few per cent, which the network corrects."""
    dark_energy_fraction: jax.Array
    neutrino_fraction: jax.Array
    """The massive neutrinos' fraction of the matter."""

    @classmethod
    def from_parameters(cls, params: Parameters) -> "ExpansionFeatures":
        """Compute the features of one cosmology."""
        a = 1 / (1 + NETWORK_REDSHIFTS.z)
        density = compute_densities(params, NETWORK_REDSHIFTS.z)
        dark_energy = jnp.asarray(density.dark_energy / density.total)
        curvature = density.curvature / density.total
        w = params.w0 + params.wa * (1 - a)
        horizon = jax.lax.rsqrt(density.total * (a * params.h) ** 2)  # In units of 2998 Mpc.
        # The growth rate is close to Omega_m(a)^0.55 (Linder 2005).
        rate_deficit = jnp.exp(0.55 * jnp.log(1 - dark_energy - curvature)) - 1
        ln_growth_deficit, clustering, conformal_time = (
            jnp.stack([rate_deficit, (1 + w) * dark_energy, horizon])
            @ _build_ln_a_integration_matrix().T
        )
        Omega_cold = params.Omega_m - compute_Omega_nu(params)
        omega_cold = Omega_cold * params.h**2
        # The part of the neutrinos' energy that is due to mass: their momenta sum to 1.6 meV / a.
        momenta = 1.6e-3 / a
        nonrelativistic_mass = jnp.sqrt(params.m_nu**2 + momenta**2) - momenta
        inputs = [
            np.log(a),
            a,
            jnp.log(omega_cold),
            params.Omega_b / Omega_cold,
            jnp.log(params.Omega_b * params.h**2),
            params.N_eff,
            params.T_cmb,
            jnp.log(params.m_nu + 0.03),
            nonrelativistic_mass / omega_cold,
            nonrelativistic_mass / omega_cold / (params.m_nu + 0.05),
            # w0 and wa come only with dark energy, so they have no effect where there is none.
            dark_energy,
            dark_energy * (1 + w),
            dark_energy * params.wa * a,
            dark_energy[1],
            curvature,
            jnp.log(horizon),
            jnp.log(conformal_time + 2 * horizon[0]),
            clustering,
            ln_growth_deficit,
        ]
        return cls(
            inputs=jnp.stack(jnp.broadcast_arrays(*inputs), axis=-1),
            ln_growth=np.log(a) + ln_growth_deficit,
            dark_energy_fraction=dark_energy,
            neutrino_fraction=1 - Omega_cold / (density.matter * a**3),
        )


def run_network(layers: tuple[Values, ...], inputs: jax.Array) -> jax.Array:
    """Compute the correction to the cold matter's ln P, then delta_nu / delta_cb, at `K_NODES`."""
    for layer in layers[:-1]:
        inputs = jax.nn.silu(inputs @ layer[:-1] + layer[-1])
    return inputs @ layers[-1][:-1] + layers[-1][-1]


def compute_acoustic_terms(
    ranges: EmulatorRanges, params: Parameters, features: ExpansionFeatures
) -> jax.Array:
    """Compute the basis functions in which ln(sound horizon) and the BAO are linear.

    They are polynomials in the densities of cold matter and baryons, alone and times each of the
    small changes that other parameters make to the expansion before recombination.
    """
    Omega_cold = params.Omega_m - compute_Omega_nu(params)
    temperature_ratio = params.T_cmb / 2.7255
    min_density, max_density = np.add(ranges.omega_b, ranges.omega_c)
    # The margins keep both angles away from 0 and pi, where arccos has no derivative.
    ln_density = jnp.log(
        Omega_cold * params.h**2 / temperature_ratio**3 / np.sqrt(min_density * max_density)
    )
    density_angle = jnp.arccos(ln_density / (np.log(max_density / min_density) / 2 + 0.5))
    baryon_angle = jnp.arccos(2 * jnp.sqrt(params.Omega_b / Omega_cold) - 1)
    species, mass = params.N_eff - 3.044, params.m_nu
    earlier, later = 10 * features.dark_energy_fraction[:2]
    changes = [
        (1.0, 8),
        (species, 3),
        (mass**2, 3),
        (later, 3),
        (earlier - later, 1),
        (species**2, 0),
        (mass, 1),
        (mass**3, 1),
        (later**2, 0),
        (species * mass**2, 0),
        (jnp.log(temperature_ratio), 0),
    ]
    change, density_order, baryon_order = np.transpose(
        [
            (index, order, other)
            for index, (_, degree) in enumerate(changes)
            for order in range(degree + 1)
            for other in range(degree + 1 - order)
        ]
    )
    # High orders are scaled down, so that a regression on few runs prefers the low ones.
    to_terms = np.eye(len(changes))[:, change] * 0.7 ** (density_order + baryon_order)
    sizes = jnp.stack([size for size, _ in changes]) @ to_terms
    return sizes * jnp.cos(density_order * density_angle) * jnp.cos(baryon_order * baryon_angle)


def compute_phase_index(ln_phase: Any) -> Any:
    """Compute the fractional index among the BAO nodes of ln(k times the sound horizon)."""
    first, last = _stretch_phase(np.log(PHASE_RANGE))
    return (_stretch_phase(ln_phase) - first) * ((PHASE_COUNT - 1) / (last - first))


def interpolate_bao(table: jax.Array, ln_phase: jax.Array) -> jax.Array:
    """Interpolate the BAO in ln P from a table that is zero near both ends."""
    return interpolate_uniform(table, jnp.clip(compute_phase_index(ln_phase), 2, PHASE_COUNT - 3))


def _stretch_phase(ln_phase: Any) -> Any:
    # Even in the phase until diffusion has damped the BAO, and in its logarithm at both ends.
    phase = get_array_module(ln_phase).exp(ln_phase)
    return 4 * ln_phase + 190 * phase / (phase + 100)


def _compute_bao(
    weights: EmulatorWeights, params: Parameters, features: ExpansionFeatures, ln_k: np.ndarray
) -> jax.Array:
    fitted = compute_acoustic_terms(weights.ranges, params, features) @ weights.acoustic
    return interpolate_bao(fitted[1:], ln_k + fitted[0])


@cache
def _build_ln_a_integration_matrix() -> np.ndarray:
    """Build the matrix that integrates values at `NETWORK_REDSHIFTS` from the first up to each."""
    fine = RedshiftSpline(20 * (NETWORK_REDSHIFTS.count - 1) + 1).z
    weights, ln_a = NETWORK_REDSHIFTS.compute_weights(fine), -np.log1p(fine)
    return scipy.integrate.cumulative_trapezoid(weights, ln_a, axis=0, initial=0)[::20]
