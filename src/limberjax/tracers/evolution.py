"""Functions of redshift that scale a term: bias, magnification and intrinsic alignment."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from limberjax.numerics.arrays import (
    Scalar,
    get_array_module,
    is_concrete,
    mask_with_nan,
    to_float_scalar,
)
from limberjax.numerics.cells import compute_cell_weights
from limberjax.numerics.fusion import broadcast_by_matmul
from limberjax.numerics.piecewise import PiecewiseCubic, validate_knots, validate_samples
from limberjax.parameter_fields import parameter
from limberjax.tracers.grid_hints import find_table_features
from limberjax.tracers.line_of_sight import LineOfSight
from limberjax.validity import Limit, check_limits, is_within_limits

CRITICAL_DENSITY = 2.77536627e11
"""In h^2 solar masses per Mpc^3; CCL's value."""

# C1 rho_crit of Bridle & King (2007).
_ALIGNMENT_CONSTANT = 5e-14 * CRITICAL_DENSITY


class Evolution(eqx.Module):
    """A smooth function of redshift and cosmology."""

    @abstractmethod
    def __call__(self, sight: LineOfSight) -> Scalar:
        """Compute the values at `sight.z`."""

    def limits(self) -> list[Limit]:
        """List the ranges of the model's own parameters."""
        return []


EvolutionLike: TypeAlias = (
    Evolution | ArrayLike | tuple[ArrayLike, ArrayLike] | Callable[[LineOfSight], jax.Array]
)


class Constant(Evolution):
    """The same at every redshift."""

    value: Scalar = parameter(name="b")

    def __call__(self, sight: LineOfSight) -> Scalar:
        return self.value


class Tabulated(Evolution):
    """Akima interpolation of samples, constant beyond the first and the last.

    On cells it is integrated through its antiderivative, so the table may have steps.
    """

    curve: PiecewiseCubic
    features: bytes = eqx.field(static=True, default=b"")
    """Those of `find_table_features`, for the choice of cells."""

    def __call__(self, sight: LineOfSight) -> Scalar:
        values = self.curve(sight.z)
        if sight.cell_edges is None:
            return values
        widths = compute_cell_weights(get_array_module(sight.cell_edges).asarray(sight.cell_edges))
        excess = (
            compute_cell_weights(self.curve.integrate_continued(sight.cell_edges)) - values * widths
        )
        # Shells beyond the farthest source can have zero width.
        return values + excess / jnp.where(widths > 0, widths, 1.0)


class Formula(Evolution):
    """A plain function of the `LineOfSight`. Each new function object compiles anew."""

    function: Callable[[LineOfSight], jax.Array] = eqx.field(static=True)

    def __call__(self, sight: LineOfSight) -> Scalar:
        return self.function(sight)


class PowerLaw(Evolution):
    """amplitude ((1 + z) / (1 + pivot))^slope."""

    amplitude: Scalar = parameter(name="b")
    slope: Scalar = parameter(name="b_slope")
    pivot: Scalar = 0.0

    def __init__(self, amplitude: ArrayLike, slope: ArrayLike, pivot: ArrayLike = 0.0) -> None:
        self.amplitude = to_float_scalar("amplitude", amplitude)
        self.slope = to_float_scalar("slope", slope)
        self.pivot = to_float_scalar("pivot", pivot)

    def __call__(self, sight: LineOfSight) -> Scalar:
        ln_ratio = get_array_module(sight.z, self.pivot).log((1 + sight.z) / (1 + self.pivot))
        amplitude, slope = broadcast_by_matmul(ln_ratio, self.amplitude, self.slope)
        return amplitude * jnp.exp(slope * ln_ratio)


class InverseGrowth(Evolution):
    """amplitude / D(z): the bias of galaxies whose clustering does not evolve."""

    amplitude: Scalar = parameter(name="b")

    def __init__(self, amplitude: ArrayLike) -> None:
        self.amplitude = to_float_scalar("amplitude", amplitude)

    def __call__(self, sight: LineOfSight) -> Scalar:
        return self.amplitude / sight.growth_factor


class NLA(Evolution):
    """The non-linear intrinsic-alignment model (Bridle & King 2007), per unit tidal field.

    The ellipticity is -amplitude ((1 + z) / (1 + pivot))^slope 0.013877 Omega_m / D(z), so a
    positive amplitude subtracts from the lensing kernel, as in CCL.
    """

    strength: PowerLaw

    def __init__(
        self, amplitude: ArrayLike, slope: ArrayLike = 0.0, pivot: ArrayLike = 0.62
    ) -> None:
        self.strength = PowerLaw(amplitude, slope, pivot)

    def __call__(self, sight: LineOfSight) -> Scalar:
        return -self.strength(sight) * compute_tidal_response(sight)


class AlignmentResponse(Evolution):
    """-A(z) 0.013877 Omega_m / D(z): the ellipticity per unit tidal field for an amplitude A(z)."""

    amplitude: Evolution

    def __call__(self, sight: LineOfSight) -> Scalar:
        return -self.amplitude(sight) * compute_tidal_response(sight)


class _RangeChecked(Evolution):
    """Another model, or NaN where a traced parameter is outside its `limits`."""

    model: Evolution

    def __call__(self, sight: LineOfSight) -> Scalar:
        return mask_with_nan(is_within_limits(self.model.limits()), jnp.asarray(self.model(sight)))


def compute_tidal_response(sight: LineOfSight) -> jax.Array:
    """Compute 0.013877 Omega_m / D(z): the unit of intrinsic-alignment amplitudes."""
    return _ALIGNMENT_CONSTANT * sight.background.params.Omega_m / sight.growth_factor


def collect_table_features(tree: Any) -> np.ndarray:
    """Collect the features of every `Tabulated` in a pytree, as in `GridHints.features`."""
    tables = filter(_is_table, jax.tree.leaves(tree, is_leaf=_is_table))
    features = [np.frombuffer(table.features).reshape(2, -1) for table in tables]
    return np.hstack([np.empty((2, 0)), *features])


def strip_table_features(tree: Any) -> Any:
    """Return a pytree without those static features, so that a new table does not recompile."""
    return jax.tree.map(
        lambda node: Tabulated(node.curve) if _is_table(node) else node, tree, is_leaf=_is_table
    )


def _is_table(node: Any) -> bool:
    return isinstance(node, Tabulated)


def to_evolution(name: str, given: Any) -> Evolution:
    """Convert a model, a number, a (z, values) pair or a function of the `LineOfSight`."""
    if isinstance(given, Evolution):
        if not (limits := given.limits()):
            return given
        check_limits(limits, type(given).__name__)
        return _RangeChecked(given)
    if callable(given):
        return Formula(given)
    if isinstance(given, tuple | list) and len(given) == 2:
        z = validate_knots(f"The redshifts of {name}", given[0])
        values = validate_samples(name, given[1], len(z))
        features = find_table_features(z, np.asarray(values) if is_concrete(values) else None)
        return Tabulated(PiecewiseCubic.from_akima(z, values), features.tobytes())
    return Constant(to_float_scalar(f"{name} (a number, a (z, values) pair or a model)", given))
