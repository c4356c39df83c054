"""Growth histories of free shape around Planck's: a Gaussian process, and a spline."""

from functools import cache
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from limberjax.background.growth import GrowthHistory, GrowthModel
from limberjax.background.parameters import PLANCK18, Parameters
from limberjax.background.solution import Z_MAX, Background
from limberjax.errors import InputError
from limberjax.numerics.arrays import (
    Scalar,
    Values,
    get_array_module,
    to_float_array,
    to_float_scalar,
)
from limberjax.numerics.interpolation import compute_spline_weights
from limberjax.numerics.linear_systems import compute_inverse_cholesky
from limberjax.numerics.piecewise import validate_knots, validate_samples
from limberjax.parameter_fields import parameter
from limberjax.validity import Limit, check_limits

# Added to the unit-variance kernel's diagonal, or close nodes would have no Cholesky factor.
_JITTER = 1e-6
# The width of the softplus that keeps D / D_Planck positive.
_SOFTPLUS_WIDTH = 0.1


class GaussianProcessGrowth(GrowthModel):
    """D(z) = D_Planck(z) + a Gaussian process (arXiv:2310.08306, Eqs. 14-15).

    At the evenly spaced nodes the process is L v, with L the Cholesky factor of
    amplitude^2 exp(-(z - z')^2 / (2 length^2)). Between them it is the conditional mean, whose
    derivative is analytic. Above `z_max`, D follows the mean's shape.

    The process can cross zero, where intrinsic alignment (1 / D) and ln P are singular. So
    D / D_Planck passes through a softplus of width 0.1, which adds 5e-6 to a ratio of 1 and 7e-4
    to one of 0.5.

    Args:
        v: One unit-normal value for each node.
        amplitude, length: The kernel's hyperparameters. Both are differentiable.
        z_max: The last node's redshift.
    """

    depends_on_background: ClassVar[bool] = False
    v: Values = parameter(name="growth_v")
    amplitude: Scalar = parameter(name="growth_amplitude")
    length: Scalar = parameter(name="growth_length")
    z_max: float = eqx.field(static=True, default=3.0)

    def __init__(
        self, v: ArrayLike, amplitude: ArrayLike = 0.2, length: ArrayLike = 0.3, z_max: float = 3.0
    ) -> None:
        self.v = to_float_array("v", v)
        self.amplitude = to_float_scalar("amplitude", amplitude)
        self.length = to_float_scalar("length", length)
        self.z_max = float(z_max)
        if self.v.ndim != 1 or len(self.v) < 2:
            raise InputError(f"v must hold one value per node, not have shape {self.v.shape}.")
        check_limits(
            [Limit("z_max", self.z_max, 0.1, Z_MAX), *self.limits()], "GaussianProcessGrowth"
        )

    def limits(self) -> list[Limit]:
        spacing = self.z_max / (len(self.v) - 1)
        hint = "It must be at least the spacing of the nodes."
        return [
            Limit("The growth's amplitude", self.amplitude, 0.0),
            Limit("The growth's length", self.length, spacing, hint=hint),
        ]

    def history(self, background: Background) -> GrowthHistory:
        nodes = np.linspace(0, self.z_max, len(self.v))
        covariance = self._evaluate_kernel(nodes, nodes) + _JITTER * np.eye(len(nodes))
        weights = compute_inverse_cholesky(covariance) @ self.v
        mean = solve_planck_background().growth_factor

        def compute_growth(z: Values) -> jax.Array:
            xp = get_array_module(z)
            clipped_z = xp.where(z <= self.z_max, z, self.z_max)
            ratio = 1 + self.amplitude * (self._evaluate_kernel(clipped_z, nodes) @ weights) / mean(
                clipped_z
            )
            return mean(z) * _SOFTPLUS_WIDTH * jax.nn.softplus(ratio / _SOFTPLUS_WIDTH)

        return compute_growth

    def _evaluate_kernel(self, z: Values, nodes: np.ndarray) -> Values:
        xp = get_array_module(z, self.length)
        # The cap keeps subnormal numbers, which are slow to multiply, out of the matrix.
        return xp.exp(-xp.minimum((z[..., None] - nodes) ** 2 / (2 * self.length**2), 200))


class SplineGrowth(GrowthModel):
    """D(z) = D_Planck(z) times a smooth curve through free ratios at concrete redshifts.

    The logarithm of the ratio is a cubic spline with zero derivative at both ends, and is
    constant beyond them. See Garcia-Garcia et al. (2021, arXiv:2105.12108).
    """

    depends_on_background: ClassVar[bool] = False
    z: tuple[float, ...] = eqx.field(static=True)
    ratios: Values = parameter(name="growth_ratio")

    def __init__(self, z: ArrayLike, ratios: ArrayLike) -> None:
        self.z = tuple(validate_knots("The spline's redshifts", z).tolist())
        self.ratios = validate_samples("ratios", ratios, len(self.z))
        check_limits(self.limits(), "SplineGrowth")

    def limits(self) -> list[Limit]:
        return [Limit("The smallest growth ratio", self.ratios.min(), 1e-3)]

    def history(self, background: Background) -> GrowthHistory:
        knots = np.array(self.z)
        ln_ratios = jnp.log(self.ratios)
        mean = solve_planck_background().growth_factor

        def compute_growth(z: Values) -> jax.Array:
            weights = compute_spline_weights(knots, jnp.clip(z, knots[0], knots[-1]), "clamped")
            return mean(z) * jnp.exp(weights @ ln_ratios)

        return compute_growth


@cache
def solve_planck_background() -> Background:
    """Solve the Planck 2018 background once, and cache it as NumPy constants."""
    flat_lcdm: dict[str, Any] = {
        "A_s": None,
        "w0": -1.0,
        "wa": 0.0,
        "Omega_k": 0.0,
        "T_cmb": 2.7255,
    }
    solve = jax.jit(lambda: Background.solve(Parameters(**PLANCK18, **flat_lcdm))).lower().compile()
    with jax.core.eval_context():
        return jax.tree.map(np.asarray, solve())
