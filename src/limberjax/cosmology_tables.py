"""The background, growth and linear-spectrum tables of one cosmology, without range checks."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from limberjax.background.growth import GrowthHistory, compute_logarithmic_rate
from limberjax.background.parameters import Parameters
from limberjax.background.solution import Background
from limberjax.errors import InputError, make_unknown_name_error
from limberjax.numerics.arrays import (
    Scalar,
    Values,
    is_concrete,
    is_fixed_at,
    require_double_precision,
)
from limberjax.power.linear import LinearSpectrum, TotalMatterSpectrum
from limberjax.power.wavenumbers import build_wavenumber_grid

READS = ("background", "growth", "sigma8", "linear", "nonlinear")
"""What can be read from a cosmology. Each depends on all of those before it."""
PROVISIONAL_A_S = 2.1e-9
"""The `A_s` that a linear model receives when sigma8, or its own table, sets the amplitude."""

Reads: TypeAlias = str | Iterable[str]
"""One name in `READS`, or several."""

_Z_TODAY = np.zeros(())


class UndeclaredReadError(InputError):
    """A quantity was read that was not declared when the cosmology was solved."""


def expand_reads(reads: Reads) -> frozenset[str]:
    """Return "background", the names in `reads`, and all that those depend on."""
    names = [reads] if isinstance(reads, str) else list(reads)
    for name in names:
        if name not in READS:
            raise make_unknown_name_error("entry of reads", name, READS)
    return frozenset(READS[: max(map(READS.index, names), default=0) + 1])


@dataclass(frozen=True, eq=False)
class CosmologyTables:
    """The solutions of a cosmology's models.

    Only `solve` stores a table. One that is missing is computed at each use and never cached, so
    that no tracer escapes from an inner `scan`, `cond` or `jit`.

    Attributes:
        cosmology: The `Cosmology` that holds the parameters and the models.
        reads: The names in `READS` that may be read, or None for all.
        known_scale_dependence: The linear model's `has_scale_dependent_growth`, if it was concrete
            before `jit` traced the parameters.
    """

    cosmology: Any
    reads: frozenset[str] | None = None
    known_scale_dependence: bool | None = None
    _background: Background | None = field(default=None, repr=False)
    _growth_history: GrowthHistory | None = field(default=None, repr=False)
    _raw_linear: LinearSpectrum | None = field(default=None, repr=False)
    _linear: LinearSpectrum | None = field(default=None, repr=False)

    def solve(self, reads: Reads | None = None) -> Self:
        """Return a copy that stores the background, the growth, and any spectrum in `reads`."""
        names = expand_reads(reads or ())
        for name in READS[: len(names)]:
            self._require_declared(name)
        solved = self._solve_background()
        return solved._solve_linear() if self._uses_linear_model(names) else solved

    @property
    def params(self) -> Parameters:
        """The cosmological parameters."""
        return self.cosmology.params

    @property
    def accuracy(self) -> float:
        """The factor on the size of every grid."""
        return self.cosmology.accuracy

    @property
    def background(self) -> Background:
        """The expansion, distances and General Relativity's growth."""
        background = self._solve_background()._background
        assert background is not None
        return background

    @property
    def linear(self) -> LinearSpectrum:
        """The linear spectrum, normalised and with the growth model applied."""
        self._require_declared("linear")
        return self._get_linear()

    @property
    def sigma8_parameter(self) -> Scalar:
        """`params.sigma8`, or the value that gives the same spectrum as `params.A_s`."""
        self._require_declared("sigma8")
        if self.params.sigma8 is not None:
            return self.params.sigma8
        raw_linear = self._solve_linear()._raw_linear
        assert raw_linear is not None
        return jnp.sqrt(raw_linear.variance(8 / self.params.h, _Z_TODAY))

    @property
    def sigma8_today(self) -> Scalar:
        """sigma8 times D(0)."""
        if self.cosmology.growth is None:
            return self.sigma8_parameter
        return self._scale_sigma8(_Z_TODAY)

    @property
    def sigma8_needs_spectrum(self) -> bool:
        """Whether `sigma8` and `fsigma8` are known to read the linear spectrum, and its range.

        If that depends on a traced `m_nu`, the linear model applies its own limits.
        """
        return self.params.sigma8 is None or is_fixed_at(self._has_scale_dependent_growth, True)

    def compute_growth_factor(self, z: Values) -> jax.Array:
        """Compute D(z) of the growth model."""
        self._require_declared("growth")
        history = self._solve_background()._growth_history
        assert history is not None
        return history(z)

    def compute_growth_rate(self, z: Values) -> jax.Array:
        """Compute f = dln D / dln a of the growth model."""
        self._require_declared("growth")
        if self.cosmology.growth is None:
            return self.background.growth_rate(z)
        return compute_logarithmic_rate(self.compute_growth_factor, z)

    def compute_sigma8(self, z: Values) -> jax.Array:
        """Compute the linear rms overdensity of total matter in spheres of 8 Mpc/h."""
        solved = self.solve("sigma8")
        return self._select_by_growth(solved._integrate_sigma8, solved._scale_sigma8, z)

    def compute_fsigma8(self, z: Values) -> jax.Array:
        """Compute dsigma8 / dln a."""
        solved = self.solve("sigma8")
        return self._select_by_growth(solved._differentiate_sigma8, solved._scale_fsigma8, z)

    def compute_ln_power(self, ln_k: Values, z: Values) -> jax.Array:
        """Compute ln(P / Mpc^3) at ln(k Mpc) and z, with the non-linear model if there is one."""
        solved = self.solve("nonlinear")
        if self.cosmology.nonlinear is None:
            return solved.linear.ln_power(ln_k, z)
        return self.cosmology.nonlinear.ln_power(solved.linear, solved.background, ln_k, z)

    @property
    def _has_scale_dependent_growth(self) -> bool | jax.Array:
        if self.known_scale_dependence is not None:
            return self.known_scale_dependence
        return self.cosmology.linear.has_scale_dependent_growth(self.params)

    def _require_declared(self, name: str) -> None:
        if self.reads is not None and name not in self.reads:
            raise UndeclaredReadError(
                f"A method of the cosmology reads {name!r}, but reads declares nothing beyond "
                f"{READS[len(self.reads) - 1]!r}. Add {name!r} to reads."
            )

    def _uses_linear_model(self, reads: frozenset[str]) -> bool:
        """Whether the expanded `reads` need the linear spectrum, or may for a traced `m_nu`."""
        if "linear" in reads or "sigma8" not in reads:
            return "linear" in reads
        is_separable = is_fixed_at(self._has_scale_dependent_growth, False)
        return self.params.sigma8 is None or not is_separable

    def _solve_background(self) -> Self:
        if self._background is not None:
            return self
        require_double_precision()
        background = Background.solve(self.params, self.accuracy, self.cosmology.expansion)
        growth = self.cosmology.growth
        history = background.growth_factor if growth is None else growth.history(background)
        return replace(self, _background=background, _growth_history=history)

    def _solve_linear(self) -> Self:
        if self._linear is not None:
            return self
        solved, params, model = self._solve_background(), self.params, self.cosmology.linear
        background, grid = solved.background, build_wavenumber_grid(self.accuracy)
        provisional = replace(params, A_s=PROVISIONAL_A_S) if params.A_s is None else params
        raw_linear = model.spectrum(provisional, background, grid)
        if not isinstance(raw_linear, LinearSpectrum):
            raise InputError(
                f"{type(model).__name__}.spectrum must return a LinearSpectrum, "
                f"not {type(raw_linear).__name__}."
            )
        raw_linear = raw_linear.with_grid(grid)
        normalisation: Scalar = 1.0
        if params.sigma8 is not None:
            normalisation = params.sigma8**2 / raw_linear.variance(8 / params.h, _Z_TODAY)

        def compute_rescaling(z: Values) -> jax.Array:
            if self.cosmology.growth is None:
                return jnp.asarray(normalisation)
            growth_ratio = solved.compute_growth_factor(z) / background.growth_factor(z)
            return normalisation * growth_ratio**2

        linear = raw_linear.rescaled(compute_rescaling).with_grid(raw_linear.grid)
        if not linear.has_cold:
            linear = TotalMatterSpectrum(linear, params.m_nu, type(model).__name__)
        return replace(solved, _raw_linear=raw_linear, _linear=linear)

    def _get_linear(self) -> LinearSpectrum:
        linear = self._solve_linear()._linear
        assert linear is not None
        return linear

    def _select_by_growth(
        self, scale_dependent: GrowthHistory, scale_independent: GrowthHistory, z: Values
    ) -> jax.Array:
        """Evaluate the function that applies. A traced `m_nu` needs both."""
        is_dependent = self._has_scale_dependent_growth
        if is_concrete(is_dependent):
            return scale_dependent(z) if is_dependent else scale_independent(z)
        return jnp.where(is_dependent, scale_dependent(z), scale_independent(z))

    def _scale_sigma8(self, z: Values) -> jax.Array:
        return self.sigma8_parameter * self.compute_growth_factor(z)

    def _scale_fsigma8(self, z: Values) -> jax.Array:
        return self.compute_growth_rate(z) * self._scale_sigma8(z)

    def _integrate_sigma8(self, z: Values) -> jax.Array:
        return jnp.sqrt(self._get_linear().variance(8 / self.params.h, z))

    def _differentiate_sigma8(self, z: Values) -> jax.Array:
        return compute_logarithmic_rate(self._integrate_sigma8, z) * self._integrate_sigma8(z)
