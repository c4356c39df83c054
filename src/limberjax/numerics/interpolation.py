"""Local polynomial interpolation of smooth tables."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from limberjax.numerics.arrays import ArrayT, Values, get_array_module
from limberjax.numerics.fusion import materialize_array

STENCIL = 6

# Six samples at -2..3 to the monomial coefficients, on [0, 1], of the quintic that matches the
# value and the five-point first and second differences at both ends. Neighbouring quintics
# therefore join with two continuous derivatives, as Hessians need.
_TO_QUINTIC = (
    np.array(
        [
            [0, 0, 24, 0, 0, 0],
            [2, -16, 0, 16, -2, 0],
            [-1, 16, -30, 16, -1, 0],
            [-9, 39, -70, 66, -33, 7],
            [13, -64, 126, -124, 61, -12],
            [-5, 25, -50, 50, -25, 5],
        ]
    )
    / 24
)


class Quintic(NamedTuple):
    """A polynomial in the fraction of one table interval; `coefficients[n]` multiplies t^n."""

    coefficients: Sequence[jax.Array]

    @classmethod
    def from_samples(cls, samples: jax.Array) -> "Quintic":
        """Build it from the `STENCIL` samples around the interval, on the last axis."""
        columns = materialize_array(jnp.moveaxis(samples, -1, 0))
        return cls(list(materialize_array(jnp.tensordot(_TO_QUINTIC, columns, 1))))

    def __call__(self, t: jax.Array) -> jax.Array:
        value = self.coefficients[-1]
        for coefficient in self.coefficients[-2::-1]:
            value = value * t + coefficient
        return value

    def differentiate(self) -> "Quintic":
        """Differentiate with respect to the fraction."""
        return Quintic([n * c for n, c in enumerate(self.coefficients) if n])

    def solve(self, target: jax.Array | float) -> jax.Array:
        """Find the fraction at which a monotonic, nearly linear interval equals `target`."""
        return _find_root(Quintic([self.coefficients[0] - target, *self.coefficients[1:]]))


@jax.custom_jvp
def _find_root(quintic: Quintic) -> jax.Array:
    t = jnp.clip(-quintic.coefficients[0] / sum(quintic.coefficients[1:]), 0, 1)
    # From the chord, two Newton steps converge to rounding error.
    for _ in range(2):
        t = jnp.clip(t - quintic(t) / quintic.differentiate()(t), -0.5, 1.5)
    return materialize_array(t)


@_find_root.defjvp
def _find_root_jvp(
    primals: tuple[Quintic], tangents: tuple[Quintic]
) -> tuple[jax.Array, jax.Array]:
    t = _find_root(*primals)
    return t, materialize_array(-tangents[0](t) / primals[0].differentiate()(t))


def gather_stencil(table: jax.Array, interval: jax.Array) -> jax.Array:
    """Gather the `STENCIL` rows of a table around each interval, which lies in [2, len - 4]."""
    # One slice per point: its reverse pass is three times faster than that of six single indices.
    windows = jax.vmap(
        lambda start: jax.lax.dynamic_slice_in_dim(
            table, start, STENCIL, allow_negative_indices=False
        )
    )(interval.ravel() - 2)
    return windows.reshape(*interval.shape, STENCIL, *table.shape[1:])


@jax.custom_jvp
def interpolate_uniform(table: jax.Array, position: jax.Array) -> jax.Array:
    """Interpolate a 1-d table at fractional indices, which must lie in [2, len - 3]."""
    quintic, _, t = _locate_interval(table, position)
    return materialize_array(quintic(t))


@interpolate_uniform.defjvp
def _interpolate_uniform_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    # As weights on a window of samples, the table's part transposes into a single scatter.
    quintic, interval, t = _locate_interval(*primals)
    weights = Quintic(list(_TO_QUINTIC))(t[..., None])
    from_table = jnp.sum(weights * gather_stencil(tangents[0], interval), axis=-1)
    return materialize_array(quintic(t)), materialize_array(
        from_table + materialize_array(quintic.differentiate()(t)) * tangents[1]
    )


def _locate_interval(table: jax.Array, position: jax.Array) -> tuple[Quintic, jax.Array, jax.Array]:
    position = materialize_array(position)
    interval = materialize_array(jnp.clip(position.astype(jnp.int32), 2, len(table) - 4))
    windows = jnp.stack(
        [table[start : len(table) - STENCIL + 1 + start] for start in range(STENCIL)], axis=1
    )
    rows = (
        (windows @ _TO_QUINTIC.T)
        .at[interval - 2]
        .get(mode="promise_in_bounds", wrap_negative_indices=False)
    )
    return (
        Quintic(list(jnp.moveaxis(materialize_array(rows), -1, 0))),
        interval,
        position - interval,
    )


def interpolate_columns(table: jax.Array, position: jax.Array) -> jax.Array:
    """Interpolate each column of a 2-d table at fractional rows. Columns become the last axis."""
    position = materialize_array(position)
    interval = materialize_array(jnp.clip(position.astype(jnp.int32), 2, len(table) - 4))
    weights = materialize_array(Quintic(list(_TO_QUINTIC))((position - interval)[..., None]))
    samples = gather_stencil(table, interval)
    return materialize_array(
        sum(weights[..., n, None] * samples[..., n, :] for n in range(STENCIL))
    )


def find_fractional_index(table: jax.Array, value: jax.Array) -> jax.Array:
    """Find the index of `value` in a smooth, ascending 1-d table, clipped to [2, len - 3]."""
    value = jnp.clip(value, table[2], table[-3])
    interval = jnp.searchsorted(table, value, method="scan_unrolled") - 1
    interval = jnp.clip(interval, 2, len(table) - 4)
    return interval + Quintic.from_samples(gather_stencil(table, interval)).solve(value)


def build_lagrange_matrix(nodes: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Build the [x, nodes] matrix that interpolates from the `STENCIL` nearest ascending nodes."""
    first = np.clip(np.searchsorted(nodes, x) - STENCIL // 2, 0, len(nodes) - STENCIL)
    columns = np.arange(STENCIL)[:, None] + first
    stencil_nodes = nodes[columns]
    weights = np.ones(stencil_nodes.shape)
    for offset in range(1, STENCIL):
        other = np.roll(stencil_nodes, offset, axis=0)
        weights *= (x - other) / (stencil_nodes - other)
    matrix = np.zeros((len(x), len(nodes)))
    matrix[np.arange(len(x)), columns] = weights
    return matrix


def evaluate_lagrange_basis(nodes: Values, x: Values) -> Values:
    """Evaluate the Lagrange basis polynomials of a few nodes at `x`, on a new last axis."""
    xp, weights = get_array_module(nodes, x), 1.0
    for offset in range(1, len(nodes)):
        other = xp.roll(nodes, offset)
        weights = weights * (x[..., None] - other) / (nodes - other)
    return xp.asarray(weights)


def compute_spline_weights(knots: np.ndarray, x: Values, boundary: str = "not-a-knot") -> Values:
    """Compute the weight of each knot's value in a cubic spline at `x`, on a new last axis.

    `boundary` is the `bc_type` of `scipy.interpolate.CubicSpline`.
    """
    xp = get_array_module(x)
    interval = xp.sum(x[..., None] >= knots[1:-1], axis=-1)
    offset = (x - xp.asarray(knots)[interval])[..., None]
    spline = scipy.interpolate.CubicSpline(knots, np.eye(len(knots)), bc_type=boundary)
    cubic, quadratic, linear, constant = xp.asarray(spline.c)[:, interval]
    return constant + offset * (linear + offset * (quadratic + offset * cubic))


def evaluate_smooth_step(x: ArrayT) -> ArrayT:
    """Evaluate a twice differentiable step, which is 0 below -1 and 1 above +1."""
    t = x.clip(-1, 1)
    return 0.5 + t * (15 - 10 * t**2 + 3 * t**4) / 16
