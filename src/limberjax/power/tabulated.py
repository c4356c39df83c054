"""A linear spectrum from a table of P(k, z)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from limberjax.background.parameters import Parameters
from limberjax.background.solution import Background
from limberjax.errors import InputError
from limberjax.numerics.arrays import (
    Values,
    get_array_module,
    is_concrete,
    mask_with_nan,
    to_float_array,
)
from limberjax.numerics.interpolation import STENCIL, build_lagrange_matrix, compute_spline_weights
from limberjax.numerics.piecewise import validate_knots
from limberjax.power.linear import LinearModel, LinearSpectrum
from limberjax.power.nonlinear import NonlinearModel
from limberjax.power.wavenumbers import WavenumberGrid
from limberjax.validity import Limit, check_limits, is_within_limits

# In 1/Mpc. Between these the spectrum is far from a power law, so a table must span them.
_REQUIRED_K_RANGE = (1e-3, 5.0)
_MIN_REDSHIFT_COUNT, _MAX_REDSHIFT_COUNT = 4, 1000


class TabulatedPower(LinearModel):
    """Your own linear spectrum. Results can be differentiated with respect to the table.

    The table does not respond to the cosmological parameters, so give `Cosmology` those that it
    was made for. It is used unchanged, unless you give `sigma8`, which rescales it.

    Args:
        k: Ascending wavenumbers in 1/Mpc, spanning 1e-3 to 5 at least. Beyond its ends the
            spectrum continues as a power law.
        z: Four or more ascending redshifts, from 0.
        power: The total-matter spectrum in Mpc^3, as [z, k].
        cold: The same for CDM and baryons alone, if neutrinos are massive.
        extend_growth: Continue beyond the last redshift with the scale-independent growth
            factor. Without it the spectrum is undefined there.
    """

    own_amplitude: ClassVar[bool] = True

    k: tuple[float, ...] = eqx.field(static=True, repr=False)
    z: tuple[float, ...] = eqx.field(static=True, repr=False)
    power: Values
    cold: Values | None
    extend_growth: bool = eqx.field(static=True)

    def __init__(
        self,
        k: ArrayLike,
        z: ArrayLike,
        power: ArrayLike,
        cold: ArrayLike | None = None,
        *,
        extend_growth: bool = False,
    ) -> None:
        k, z = validate_knots("k", k), validate_knots("z", z)
        units = "k is in 1/Mpc, and must reach where P(k) is close to a power law."
        limits = [
            Limit("The first k", k[0], 1e-10, _REQUIRED_K_RANGE[0], units),
            Limit("The last k", k[-1], _REQUIRED_K_RANGE[1], hint=units),
            Limit("The number of wavenumbers", len(k), STENCIL),
            Limit("The first z", z[0], 0.0, 0.0, "sigma8 is defined today."),
            Limit("The number of redshifts", len(z), _MIN_REDSHIFT_COUNT, _MAX_REDSHIFT_COUNT),
        ]
        check_limits(limits, "TabulatedPower")
        self.k, self.z = tuple(k.tolist()), tuple(z.tolist())
        self.power = _validate_power_table("power", power, (len(z), len(k)))
        self.cold = None if cold is None else _validate_power_table("cold", cold, (len(z), len(k)))
        self.extend_growth = bool(extend_growth)

    def spectrum(
        self, params: Parameters, background: Background, grid: WavenumberGrid
    ) -> LinearSpectrum:
        to_grid = build_resampling_matrix(np.log(self.k), grid.ln_k).T
        return TabulatedSpectrum(
            grid,
            np.array(self.z),
            jnp.log(self.power) @ to_grid,
            None if self.cold is None else jnp.log(self.cold) @ to_grid,
            background.growth_factor if self.extend_growth else None,
        )


class TabulatedNonlinear(NonlinearModel):
    """Your own non-linear spectrum, with the arguments of `TabulatedPower`.

    It is used unchanged: no parameter, linear model or growth model changes it.
    """

    table: TabulatedPower

    def __init__(
        self, k: ArrayLike, z: ArrayLike, power: ArrayLike, *, extend_growth: bool = False
    ) -> None:
        self.table = TabulatedPower(k, z, power, extend_growth=extend_growth)

    def ln_power(
        self, linear: LinearSpectrum, background: Background, ln_k: Values, z: Values
    ) -> jax.Array:
        return self.table.spectrum(background.params, background, linear.grid).ln_power(ln_k, z)


@dataclass(frozen=True)
class TabulatedSpectrum(LinearSpectrum):
    """Tables of ln P as [z, grid], joined by a cubic spline in ln(1 + z)."""

    grid: WavenumberGrid
    z: np.ndarray
    table: jax.Array
    cold_table: jax.Array | None = None
    extension_growth: Callable[[Values], jax.Array] | None = None
    """The growth factor that continues the tables past their last redshift, if any."""

    def ln_power(self, ln_k: Values, z: Values) -> jax.Array:
        return self.grid.interpolate_rows(self._interpolate_in_redshift(z), ln_k)

    def integrate(self, windows: Values, z: Values) -> jax.Array:
        return jnp.exp(self._interpolate_in_redshift(z)) @ windows

    def cold(self) -> LinearSpectrum:
        return self if self.cold_table is None else replace(self, table=self.cold_table)

    @property
    def has_cold(self) -> bool:
        return self.cold_table is not None

    def _interpolate_in_redshift(self, z: Values) -> jax.Array:
        xp = get_array_module(z)
        inside = xp.where(z > self.z[-1], self.z[-1], z)
        rows = compute_spline_weights(np.log1p(self.z), xp.log1p(inside)) @ self.table
        if (growth := self.extension_growth) is not None:
            return rows + 2 * jnp.log(growth(z) / growth(inside))[..., None]
        hint = (
            "Pass extend_growth=True (in a config, give the file as model.linear.extended_table) "
            "to continue it with the growth factor, or add redshifts. Angular spectra read it "
            "beyond the end of each n(z), to allow for photo-z shifts and stretches."
        )
        check_limits([Limit("z", z.max(initial=0), 0.0, self.z[-1], hint)], "the table of P(k, z)")
        limits = [Limit("z", z, 0.0, self.z[-1])]
        return mask_with_nan(is_within_limits(limits)[..., None], rows)


def build_resampling_matrix(knots: np.ndarray, requested: np.ndarray) -> np.ndarray:
    """Build the [requested, knots] matrix that interpolates, and extrapolates linearly."""
    inside = np.clip(requested, knots[0], knots[-1])
    matrix = build_lagrange_matrix(knots, inside)
    for end, neighbour in [(0, 1), (-1, -2)]:
        steps = np.maximum((requested - knots[end]) / (knots[end] - knots[neighbour]), 0)
        matrix[:, end] += steps
        matrix[:, neighbour] -= steps
    return matrix


def _validate_power_table(name: str, table: ArrayLike, shape: tuple[int, int]) -> Values:
    values = to_float_array(name, table)
    if values.shape != shape:
        raise InputError(f"{name} must have shape [z, k] = {shape}, not {values.shape}.")
    if is_concrete(values) and (values <= 0).any():
        raise InputError(f"{name} must be positive: give P(k, z) itself, not its logarithm.")
    return values
