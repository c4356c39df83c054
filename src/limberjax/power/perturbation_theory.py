"""One-loop spectra of the fields in which galaxy bias and intrinsic alignment are expanded.

The density's are those of McDonald & Roy (2009, arXiv:0902.0991), and the shapes' those of Blazek
et al. (2019, arXiv:1708.09247), for wavevectors across the line of sight.
"""

from enum import Enum, auto
from functools import cache
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from limberjax.numerics.arrays import Values
from limberjax.numerics.interpolation import interpolate_uniform
from limberjax.numerics.mode_coupling import Directions, Kernel, ModeCoupling
from limberjax.power.linear import LinearSpectrum

# In 1/Mpc: the integrals' range, and the part of it that its ends do not disturb.
_K_INTEGRATED, _K_ACCURATE = (1e-5, 1e5), (1e-4, 300.0)
_NODE_COUNT = 640
# Above the accurate range every spectrum falls about like P(k) sigma^2(1 / k).
_HIGH_K_SLOPE = -2.4


class Field(Enum):
    """The matter density, and the operators built from it. s_ij is the tidal tensor."""

    MATTER = auto()
    DENSITY_SQUARED = auto()
    TIDE_SQUARED = auto()
    THIRD_ORDER = auto()
    """psi, in FAST-PT's normalisation: 64/315 of that in Saito et al. (2014, arXiv:1405.1447)."""
    WEIGHTED_TIDE_E = auto()
    """The E-mode of delta s_ij."""
    WEIGHTED_TIDE_B = auto()
    TORQUE_E = auto()
    """The E-mode of s_ik s_kj."""
    TORQUE_B = auto()


FieldPairs: TypeAlias = tuple[tuple[Field, Field], ...]


def compute_one_loop_power(linear: LinearSpectrum, pairs: FieldPairs, ln_k: Values) -> jax.Array:
    """Compute the spectra in Mpc^3 at z = 0, as [pair, ...]. `MATTER` comes first in its pairs."""
    integrals = _build_mode_coupling(pairs, linear.grid.accuracy)
    nodes = integrals.ln_k
    table = integrals(jnp.exp(linear.ln_power(nodes, np.zeros(()))))
    low, high = np.log(_K_ACCURATE)
    position = (jnp.clip(ln_k, low, high) - nodes[0]) / (nodes[1] - nodes[0])
    high_k_factor = jnp.exp(_HIGH_K_SLOPE * jnp.maximum(ln_k - high, 0))
    return jax.vmap(interpolate_uniform, (0, None))(table, position) * high_k_factor


@cache
def _build_mode_coupling(pairs: FieldPairs, accuracy: float) -> ModeCoupling:
    low, high = np.log(_K_INTEGRATED)
    ln_k = np.linspace(low, high, 64 * round(_NODE_COUNT * max(accuracy, 0.8) / 64))
    return ModeCoupling.from_kernels(ln_k, [_build_kernels(*pair) for pair in pairs])


def _build_kernels(first: Field, second: Field) -> tuple[Kernel | None, Kernel | None]:
    """Build the kernels of P(q) P(k - q), and of P(k) P(q)."""
    if second is Field.THIRD_ORDER:
        return (
            None,
            lambda directions: (
                8
                / 21
                * (directions.q[0] ** 2 - 1)
                * _compute_second_order_kernel(Field.TIDE_SQUARED, directions)
            ),
        )

    def compute_22_kernel(directions: Directions) -> np.ndarray:
        return (
            2
            * _compute_second_order_kernel(first, directions)
            * _compute_second_order_kernel(second, directions)
        )

    def compute_13_kernel(directions: Directions) -> np.ndarray:
        # One of the field's two factors is itself of second order, from the modes k and -q.
        return (
            4
            * _compute_f2_kernel(-directions.q[0], directions.ratios)
            * _compute_second_order_kernel(second, directions)
        )

    # For the density's squares, that part only redefines b1 and b3nl.
    is_shape = second in (Field.WEIGHTED_TIDE_E, Field.TORQUE_E)
    return compute_22_kernel, compute_13_kernel if first is Field.MATTER and is_shape else None


def _compute_second_order_kernel(field: Field, directions: Directions) -> np.ndarray:
    """Compute the coefficient of delta(q) delta(p) in a field."""
    q, p = directions.q, directions.p
    cosine = (q * p).sum(axis=0)
    if field is Field.MATTER:
        return _compute_f2_kernel(cosine, directions.ratios)
    if field is Field.DENSITY_SQUARED:
        return np.ones_like(cosine)
    if field is Field.TIDE_SQUARED:
        return cosine**2 - 1 / 3
    project_mode = (
        _project_e_mode if field in (Field.WEIGHTED_TIDE_E, Field.TORQUE_E) else _project_b_mode
    )
    tides = project_mode(q, q) + project_mode(p, p)
    if field in (Field.WEIGHTED_TIDE_E, Field.WEIGHTED_TIDE_B):
        return tides / 2
    return cosine * project_mode(q, p) - tides / 3


def _compute_f2_kernel(cosine: np.ndarray, ratios: float) -> np.ndarray:
    """Compute F2, the second-order density in a matter-dominated universe."""
    return 5 / 7 + cosine * ratios / 2 + 2 / 7 * cosine**2


def _project_e_mode(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """Project the tensor u_i v_j, with k along axis 0 and the line of sight along axis 2."""
    return u[0] * v[0] - u[1] * v[1]


def _project_b_mode(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    return u[0] * v[1] + u[1] * v[0]
