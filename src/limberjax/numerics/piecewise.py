"""Users' tables as piecewise cubics, with exact integrals of the curve and of its square."""

from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from limberjax.errors import InputError
from limberjax.numerics.arrays import Values, get_array_module, is_concrete, to_float_array
from limberjax.numerics.fusion import materialize_array

MAX_KNOTS = 1_000_000
# Tables are padded to a power of four of at least this, so that most share a compiled program.
_MIN_TABLE_SIZE = 512

# Four Gauss points on [0, 1] are exact for a cubic's square.
_GAUSS = [((x + 1) / 2, w / 2) for x, w in zip(*np.polynomial.legendre.leggauss(4), strict=True)]


class PiecewiseCubic(eqx.Module):
    """A curve that is a cubic in each interval between knots."""

    rows: Values
    """Per interval: left knot, four monomial coefficients, and the two integrals up to the knot."""
    end: Values
    """The last knot."""
    is_uniform: bool = eqx.field(static=True)
    """Whether the knots are evenly spaced, so that an interval is found without a search."""

    @classmethod
    def from_akima(cls, x: np.ndarray, y: Values, reference: Values | None = None) -> Self:
        """Build the curve of Akima (1970) through samples: a continuous slope, without ringing.

        Its weights are those of `reference` (by default `y`, not differentiated), so that the
        curve is linear in `y`. Unlike Akima's, it does not overshoot in a table that lists only
        the corners of a step function.
        """
        xp = get_array_module(y, reference)
        if reference is None:
            reference = y if xp is np else jax.lax.stop_gradient(y)
        width = np.diff(x)
        chords = _compute_extended_chords(width, y)
        chord_changes = abs(
            get_array_module(reference).diff(_compute_extended_chords(width, reference))
        )
        before, after = chord_changes[:-2], chord_changes[2:]
        is_linear = before + after == 0
        weight = _isolate_steps(
            (before + 0.5 * is_linear) / (before + after + is_linear), width, reference
        )
        slope = (1 - weight) * chords[1:-2] + weight * chords[2:-1]
        chord, left, right = chords[2:-2], slope[:-1], slope[1:]
        quadratic = (3 * chord - 2 * left - right) / width
        return cls._from_coefficients(
            x, [y[:-1], left, quadratic, (left + right - 2 * chord) / width**2]
        )

    @classmethod
    def from_steps(cls, edges: np.ndarray, heights: Values) -> Self:
        """Build a curve that is constant between edges."""
        return cls._from_coefficients(edges, [heights, *np.zeros((3, len(heights)))])

    @classmethod
    def _from_coefficients(cls, x: np.ndarray, coefficients: list[Any]) -> Self:
        xp = get_array_module(coefficients)
        width = np.diff(x)
        before = [xp.cumsum(part) - part for part in _integrate_interval(coefficients, width)]
        rows = xp.stack([x[:-1], *coefficients, *before], axis=-1)
        size = _MIN_TABLE_SIZE
        while size < len(rows):
            size *= 4
        # Repeating the last interval is harmless whichever copy a lookup selects.
        padded = rows[np.minimum(np.arange(size), len(rows) - 1)]
        is_uniform = np.abs(x - np.linspace(x[0], x[-1], len(x))).max() < 1e-9 * width.min()
        return cls(padded, np.asarray(x[-1]), is_uniform=bool(is_uniform))

    def __call__(self, x: Values) -> jax.Array:
        """Evaluate the curve, continued at its end values beyond the table."""
        row, offset = self._locate_interval(x)
        return _evaluate_cubic(row[1:5], offset)

    def evaluate_within_table(self, x: Values) -> jax.Array:
        """Evaluate the curve, with zero beyond the table."""
        return self(x) * (x >= self.rows[0, 0]) * (x <= self.end)

    def compute_integrals(self, x: Values) -> tuple[jax.Array, jax.Array]:
        """Integrate the curve and its square up to `x`. Both are zero outside the table."""
        row, offset = self._locate_interval(x)
        curve_integral, square_integral = _accumulate_integrals(row, materialize_array(offset))
        return materialize_array(curve_integral), materialize_array(square_integral)

    def integrate_continued(self, x: Values) -> jax.Array:
        """Integrate the curve from the first knot to `x`, continued at its end values."""
        row, offset = self._locate_interval(x)
        beyond = x - row[0] - offset
        return materialize_array(
            _accumulate_integrals(row, offset)[0] + _evaluate_cubic(row[1:5], offset) * beyond
        )

    def average_integral(self, lower: jax.Array, upper: jax.Array) -> jax.Array:
        """Average the integral of the curve between `lower` and `upper`."""
        rows = jnp.asarray(self.rows)
        # Copies of the last interval all have zero width, so they share its constant.
        increments = _integrate_twice(list(rows[:-1].T), jnp.diff(rows[:, 0]))
        rows = rows.at[:, 6].set(jnp.pad(jnp.cumsum(increments), (1, 0)))
        x = jnp.stack([lower, upper])
        row, offset = self._locate_interval(x, rows)
        integral, _ = _accumulate_integrals(row, offset)
        twice = row[6] + _integrate_twice(row, offset) + integral * (x - row[0] - offset)
        is_empty = upper == lower
        width = jnp.where(is_empty, 1, upper - lower)
        return materialize_array(jnp.where(is_empty, integral[0], (twice[1] - twice[0]) / width))

    def _locate_interval(
        self, x: Values, rows: Values | None = None
    ) -> tuple[list[jax.Array], jax.Array]:
        rows = jnp.asarray(self.rows if rows is None else rows)
        start = rows[0, 0]
        x = jnp.clip(x, start, self.end)
        if self.is_uniform:
            # With one interval the second row repeats the first, and every index is valid.
            spacing = jnp.where(rows[1, 0] > start, rows[1, 0], self.end) - start
            interval = ((x - start) / spacing).astype(jnp.int32)
        else:
            interval = jnp.searchsorted(rows[:, 0], x, side="right", method="scan_unrolled") - 1
        row = list(jnp.moveaxis(jnp.take(rows, interval, axis=0, mode="clip"), -1, 0))
        return row, x - row[0]


class CubicPieces(NamedTuple):
    """A piecewise cubic whose knots may be traced. It is zero outside them."""

    knots: jax.Array
    """Non-decreasing, as [interval + 1]."""
    coefficients: jax.Array
    """Of the powers of the distance from the left knot, as [interval, 4]."""


def integrate_product(first: CubicPieces, second: CubicPieces, x: Values) -> jax.Array:
    """Integrate the product of two curves exactly, up to each of the 1-d `x`.

    For derivatives, a knot of `first` lies just below an equal knot of `second`.
    """
    points = jnp.concatenate([first.knots, second.knots, x])
    order = jnp.argsort(jax.lax.stop_gradient(points), stable=True)
    points = materialize_array(points[order])
    lower, width = points[:-1], jnp.diff(points)
    nodes, weights = np.transpose(_GAUSS)
    product, start = 1.0, 0
    for knots, coefficients in (first, second):
        interval = jnp.cumsum((order[:-1] >= start) & (order[:-1] < start + len(knots))) - 1
        is_inside = (interval >= 0) & (interval < len(coefficients))
        interval = jnp.clip(interval, 0, len(coefficients) - 1)
        offset = lower - knots[interval] + nodes[:, None] * width
        product *= is_inside * _evaluate_cubic(
            list(materialize_array(coefficients[interval].T)), offset
        )
        start += len(knots)
    integral = jnp.pad(jnp.cumsum(weights @ product * width), (1, 0))
    return jnp.empty_like(integral).at[order].set(integral, unique_indices=True)[start:]


def validate_knots(name: str, x: Any) -> np.ndarray:
    """Validate `x` as a concrete, finite, strictly ascending table axis."""
    if not is_concrete(x):
        raise InputError(f"{name} must be concrete: close over it, or make it static under jit.")
    knots = np.asarray(to_float_array(name, x))
    if knots.ndim != 1 or not 2 <= len(knots) <= MAX_KNOTS:
        raise InputError(
            f"{name} must be a 1-d array of 2 to {MAX_KNOTS:,} values, not of shape {knots.shape}."
        )
    if (unsorted := np.flatnonzero(np.diff(knots) <= 0)).size:
        previous, value = knots[unsorted[0] : unsorted[0] + 2]
        problem = (
            f"{value:g} is repeated" if value == previous else f"{value:g} follows {previous:g}"
        )
        raise InputError(f"{name} must be sorted in strictly increasing order, but {problem}.")
    return knots


def validate_samples(name: str, y: Any, length: int) -> Values:
    """Validate `y` as a finite table column of the given length."""
    samples = to_float_array(name, y)
    if samples.shape != (length,):
        raise InputError(
            f"{name} must have length {length} to match its redshifts, not shape {samples.shape}."
        )
    return samples


def _compute_extended_chords(width: np.ndarray, y: Values) -> Values:
    """Compute the slopes between samples, continued linearly by two at each end."""
    xp = get_array_module(y)
    chords = xp.diff(y) / width
    low, high = chords[:2], chords[::-1][:2]
    steps = np.array([1.0, 2.0])
    below = low[0] + steps[::-1] * (low[0] - low[-1])
    return xp.concatenate([below, chords, high[0] + steps * (high[0] - high[-1])])


def _isolate_steps(weight: Values, width: np.ndarray, y: Values) -> Values:
    """Give the knot between a step and a wider interval the slope of that interval.

    `weight` is that of the right interval's chord in each knot's slope. Akima's weights can
    carry the slope of a narrow step into a wide neighbour, and overshoot by many times its height.
    A step is an interval under half as wide as a flat neighbour, or 20 times narrower and 10 times
    steeper than its neighbour.
    """
    if np.abs(np.diff(np.log(width))).max(initial=0) < np.log(2.01):
        return weight
    xp = get_array_module(weight, y)
    slope = abs(xp.diff(y)) / width

    def is_beside_step(wide: slice, narrow: slice) -> Values:
        ratio = width[wide] / width[narrow]
        is_steep = (ratio > 20) & (slope[narrow] > 10 * slope[wide])
        return is_steep | ((ratio > 2.01) & (slope[wide] == 0))

    left, right = slice(None, -1), slice(1, None)
    takes_left, takes_right = is_beside_step(left, right), is_beside_step(right, left)
    # The slopes at the ends of the table are extrapolated from the two nearest intervals.
    weight = xp.where(
        xp.concatenate([np.zeros(1, bool), takes_left, takes_right[-1:]]), 0.0, weight
    )
    return xp.where(xp.concatenate([takes_left[:1], takes_right, np.zeros(1, bool)]), 1.0, weight)


@jax.custom_jvp
def _accumulate_integrals(row: list[jax.Array], offset: jax.Array) -> tuple[jax.Array, jax.Array]:
    curve_integral, square_integral = _integrate_interval(row[1:5], offset)
    return row[5] + curve_integral, row[6] + square_integral


def _accumulate_integrals_jvp(primals: Any, tangents: Any) -> Any:
    """The derivative of an integral is its integrand, which is cheaper than differentiating it."""
    (row, offset), (row_tangent, offset_tangent) = primals, tangents
    if any(not isinstance(tangent, SymbolicZero) for tangent in row_tangent):
        dense = jax.tree.map(
            lambda t: jnp.zeros(t.shape) if isinstance(t, SymbolicZero) else t, tangents
        )
        return jax.jvp(_accumulate_integrals.fun, primals, dense)
    value = _evaluate_cubic(row[1:5], offset)
    return _accumulate_integrals(row, offset), (value * offset_tangent, value**2 * offset_tangent)


_accumulate_integrals.defjvp(_accumulate_integrals_jvp, symbolic_zeros=True)


def _evaluate_cubic(coefficients: list[Any], offset: Any) -> Any:
    constant, linear, quadratic, cubic = coefficients
    return constant + offset * (linear + offset * (quadratic + offset * cubic))


def _integrate_twice(row: list[jax.Array], offset: jax.Array) -> jax.Array:
    """Integrate the curve's integral from the left knot of a row of `rows` to `offset` above it."""
    scaled = [value / divisor for value, divisor in zip(row[1:5], (2, 6, 12, 20), strict=True)]
    return offset * (row[5] + offset * _evaluate_cubic(scaled, offset))


def _integrate_interval(coefficients: list[Any], offset: Any) -> tuple[Any, Any]:
    weighted = [(weight, _evaluate_cubic(coefficients, offset * node)) for node, weight in _GAUSS]
    return offset * sum(w * y for w, y in weighted), offset * sum(w * y * y for w, y in weighted)
