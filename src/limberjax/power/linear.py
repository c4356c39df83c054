"""The base classes of linear models, and of the spectrum P(k, z) that they return."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from limberjax.background.expansion import compute_hubble_distance
from limberjax.background.parameters import Parameters
from limberjax.background.solution import Background
from limberjax.numerics.arrays import Scalar, Values
from limberjax.numerics.fusion import materialize_array
from limberjax.power.wavenumbers import WavenumberGrid, build_wavenumber_grid
from limberjax.validity import Limit, apply_limits

K_PIVOT = 0.05
"""The wavenumber in 1/Mpc at which `A_s` is defined."""

# Near 8 Mpc/h, so that for sigma8 the integration nodes are fine across the BAO.
_TYPICAL_RADIUS = 12.0


class LinearSpectrum(ABC):
    """The linear matter spectrum of one cosmology. It is valid for one trace, and is no pytree.

    A subclass must define `ln_power`, and may define `cold`. `Cosmology` supplies `grid`.
    """

    grid: WavenumberGrid

    @abstractmethod
    def ln_power(self, ln_k: Values, z: Values) -> jax.Array:
        """Compute ln(P / Mpc^3) at ln(k Mpc) and z, which broadcast."""

    def integrate(self, windows: Values, z: Values) -> jax.Array:
        """Multiply P on `grid` by a [k, n] matrix, with shape z.shape + (n,).

        Override this where the spectrum's structure makes it cheaper.
        """
        return jnp.exp(self.ln_power(self.grid.ln_k, z[..., None])) @ windows

    def integrate_columns(self, windows: Values, z: Values, columns: jax.Array) -> jax.Array:
        """Compute the entries of `integrate` at `columns`, which has shape z.shape + (m,)."""
        return jnp.take_along_axis(self.integrate(windows, z), columns, axis=-1)

    def rescaled(self, factor: Callable[[Values], jax.Array]) -> "LinearSpectrum":
        """Multiply by a function of redshift, such as a normalisation or a growth ratio."""
        return RescaledSpectrum(self, factor)

    def cold(self) -> "LinearSpectrum":
        """Get the spectrum of CDM and baryons. Models with massive neutrinos override this."""
        return self

    @property
    def has_cold(self) -> bool:
        """Whether `cold` holds with massive neutrinos: by default, if it is overridden."""
        return type(self).cold is not LinearSpectrum.cold

    def with_grid(self, grid: WavenumberGrid) -> "LinearSpectrum":
        """Return this spectrum, or a copy with `grid` set if it has none."""
        if hasattr(self, "grid"):
            return self
        spectrum = copy.copy(self)
        # A subclass may be a frozen dataclass.
        object.__setattr__(spectrum, "grid", grid)
        return spectrum

    def variance(self, radius: Scalar | Values, z: Values) -> jax.Array:
        """Compute sigma^2 in spheres of a radius in Mpc, which broadcasts with z."""
        ln_x, weights = _build_top_hat_quadrature(self.grid.accuracy)
        ln_k = ln_x - jnp.log(radius)[..., None]
        return jnp.exp(self.ln_power(ln_k, z[..., None]) + 3 * ln_k) @ weights


@dataclass(frozen=True)
class SeparableSpectrum(LinearSpectrum):
    """P(k, z) = P(k) growth(z)^2, with ln P(k) tabulated on the grid."""

    grid: WavenumberGrid
    table: jax.Array
    growth: Callable[[Values], jax.Array]

    def ln_power(self, ln_k: Values, z: Values) -> jax.Array:
        return self.grid.interpolate(self.table, ln_k) + 2 * jnp.log(self.growth(z))

    def integrate(self, windows: Values, z: Values) -> jax.Array:
        return self.growth(z)[..., None] ** 2 * (jnp.exp(self.table) @ windows)

    def integrate_columns(self, windows: Values, z: Values, columns: jax.Array) -> jax.Array:
        return self.growth(z)[..., None] ** 2 * (jnp.exp(self.table) @ windows)[columns]

    def rescaled(self, factor: Callable[[Values], jax.Array]) -> LinearSpectrum:
        return replace(
            self, growth=lambda z: materialize_array(self.growth(z) * jnp.sqrt(factor(z)))
        )


class RescaledSpectrum(LinearSpectrum):
    """Another spectrum times a function of redshift."""

    def __init__(self, spectrum: LinearSpectrum, factor: Callable[[Values], jax.Array]) -> None:
        self.spectrum = spectrum
        self.factor = factor
        if hasattr(spectrum, "grid"):
            self.grid = spectrum.grid

    def ln_power(self, ln_k: Values, z: Values) -> jax.Array:
        return self.spectrum.ln_power(ln_k, z) + jnp.log(self.factor(z))

    def integrate(self, windows: Values, z: Values) -> jax.Array:
        return self.spectrum.with_grid(self.grid).integrate(windows, z) * self.factor(z)[..., None]

    def cold(self) -> LinearSpectrum:
        cold = RescaledSpectrum(self.spectrum.cold(), self.factor)
        return cold.with_grid(self.grid) if hasattr(self, "grid") else cold

    @property
    def has_cold(self) -> bool:
        return self.spectrum.has_cold


class TotalMatterSpectrum(LinearSpectrum):
    """Another spectrum that has no cold part, so that `cold` is defined only at `m_nu` = 0."""

    def __init__(self, spectrum: LinearSpectrum, m_nu: Scalar, model_name: str) -> None:
        self.grid = spectrum.grid
        self.spectrum = spectrum
        self.m_nu = m_nu
        self.model_name = model_name

    def ln_power(self, ln_k: Values, z: Values) -> jax.Array:
        return self.spectrum.ln_power(ln_k, z)

    def integrate(self, windows: Values, z: Values) -> jax.Array:
        return self.spectrum.integrate(windows, z)

    def integrate_columns(self, windows: Values, z: Values, columns: jax.Array) -> jax.Array:
        return self.spectrum.integrate_columns(windows, z, columns)

    def variance(self, radius: Scalar | Values, z: Values) -> jax.Array:
        return self.spectrum.variance(radius, z)

    def cold(self) -> LinearSpectrum:
        hint = (
            f"{self.model_name} has only the total-matter spectrum. Give a table its argument "
            "`cold`, or define the method `cold` of your LinearSpectrum."
        )
        limits = [Limit("m_nu", self.m_nu, 0.0, 0.0, hint)]
        factor = apply_limits(limits, "the cold spectrum", jnp.ones(()))
        return self.spectrum.rescaled(lambda z: factor)

    @property
    def has_cold(self) -> bool:
        return False


class LinearModel(eqx.Module):
    """A source of linear matter spectra."""

    own_amplitude: ClassVar[bool] = False
    """Whether the model fixes the amplitude itself, unless the user gives sigma8."""

    @abstractmethod
    def spectrum(
        self, params: Parameters, background: Background, grid: WavenumberGrid
    ) -> LinearSpectrum:
        """Compute the spectrum for `params.A_s`. `Cosmology` rescales it if sigma8 was given."""

    def limits(self, params: Parameters) -> list[Limit]:
        """List the ranges, of its own parameters or of `params`, in which the model is valid."""
        return []

    def has_scale_dependent_growth(self, params: Parameters) -> bool | jax.Array:
        """Whether P(k, z) may differ from P(k, 0) D(z)^2, so that sigma8(z) must integrate it."""
        return True


class TransferFunction(LinearModel):
    """A linear model whose growth does not depend on scale, so without massive neutrinos."""

    @abstractmethod
    def transfer(self, params: Parameters, k: np.ndarray) -> jax.Array:
        """Compute T(k) at wavenumbers in 1/Mpc, tending to 1 on large scales."""

    def spectrum(
        self, params: Parameters, background: Background, grid: WavenumberGrid
    ) -> LinearSpectrum:
        ln_transfer_squared = jnp.log(self.transfer(params, np.exp(grid.ln_k)) ** 2)
        table = compute_ln_primordial_power(params, grid.ln_k) + ln_transfer_squared
        table = apply_limits(self.limits(params), type(self).__name__, table)
        return SeparableSpectrum(grid, table, background.compute_unnormalised_growth)

    def limits(self, params: Parameters) -> list[Limit]:
        hint = "This fitting formula cannot represent massive neutrinos."
        return [Limit("m_nu", params.m_nu, 0.0, 0.0, hint)]

    def has_scale_dependent_growth(self, params: Parameters) -> bool | jax.Array:
        return params.m_nu > 0


def compute_ln_primordial_power(params: Parameters, ln_k: Values) -> jax.Array:
    """Compute ln(P / Mpc^3) for T(k) = 1 and an unnormalised growth of 1.

    P = 8 pi^2 / 25 A_s (k / k_pivot)^(n_s - 1) k (c / H0)^4 / Omega_m^2: Eq. 11 of
    arXiv:2310.08306, with c restored.
    """
    amplitude = (
        8
        * np.pi**2
        / 25
        * params.A_s
        * (compute_hubble_distance(params) ** 2 / params.Omega_m) ** 2
    )
    return jnp.log(amplitude) + ln_k + (params.n_s - 1) * (ln_k - np.log(K_PIVOT))


@cache
def _build_top_hat_quadrature(accuracy: float) -> tuple[np.ndarray, np.ndarray]:
    """Build nodes in ln(kR), and weights that include the squared window over 2 pi^2."""
    grid = build_wavenumber_grid(accuracy)
    ln_x = grid.ln_k + np.log(_TYPICAL_RADIUS)
    is_used = ln_x < np.log(1e4)
    x = np.exp(ln_x[is_used])
    oscillating = np.where(x < 1e-3, 1.0, 3 * (np.sin(x) - x * np.cos(x)) / x**3) ** 2
    # Oscillations too fast for the nodes would alias into derivatives: taper them to their mean.
    mean = 4.5 * (1 + x**2) / x**6
    window = oscillating - (mean - oscillating) * np.expm1(-((x / 25) ** 8))
    return ln_x[is_used], window * grid.weights[is_used] / (2 * np.pi**2)
