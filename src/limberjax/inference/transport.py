"""A change of variables under which a posterior, or one region of it, is close to a unit normal.

The data constrain a few combinations of parameters and leave the rest to the prior. In unit-normal
coordinates u those combinations are curved degeneracies, above all because the map from u to a
bounded parameter is not linear. So the transport is a linear map followed by an additive coupling
(Dinh et al. 2014), which sorts directions into levels and shifts each level by a function of the
earlier ones. Its Jacobian determinant is 1, so sampling is exact however poor the fit.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias

import jax
import numpy as np

from limberjax.numerics.arrays import Values, get_array_module, is_concrete

PriorMap: TypeAlias = Callable[[Values], Values]

_FINITE_DIFFERENCE_STEP = 1e-5


# Not an Equinox module, whose method calls would take longer than this arithmetic in NumPy.
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Transport:
    """u = w + features(u) @ coupling_weights, where w = centre + linear x.

    The features are the standardised parameters at conditioning_offset + u @
    conditioning_projector, and their squares. Coordinates are on the last axis. The fields of a
    stack of transports have a leading axis, and broadcast against [transport, draw, dimension].

    Attributes:
        conditioning_projector: Projects onto all levels but the last.
        feature_mean, feature_sd: Of the parameters, which they standardise.
        coupled_level_count: Each iteration of the coupling determines one more level.
    """

    prior_map: PriorMap = field(metadata={"static": True})
    centre: np.ndarray
    linear: np.ndarray
    inverse_linear: np.ndarray
    conditioning_offset: np.ndarray
    conditioning_projector: np.ndarray
    feature_mean: np.ndarray
    feature_sd: np.ndarray
    coupling_weights: np.ndarray
    coupled_level_count: np.ndarray

    @classmethod
    def from_normal(cls, prior_map: PriorMap, centre: np.ndarray, linear: np.ndarray) -> Self:
        """The linear map to the normal of mean `centre` and covariance `linear @ linear.T`."""
        size = len(centre)
        return cls(
            prior_map,
            centre,
            linear,
            np.linalg.inv(linear),
            conditioning_offset=np.zeros(size),
            conditioning_projector=np.zeros((size, size)),
            feature_mean=np.zeros(size),
            feature_sd=np.ones(size),
            coupling_weights=np.zeros((2 * size, size)),
            coupled_level_count=np.array(0),
        )

    def with_linear_map(self, centre: np.ndarray, linear: np.ndarray) -> Self:
        """A copy with the same coupling after another linear map."""
        return replace(self, centre=centre, linear=linear, inverse_linear=np.linalg.inv(linear))

    def __call__(self, x: Values) -> Values:
        """Map x to u. It can be differentiated in reverse mode, by x alone."""
        w = self.centre + x @ self.linear.mT
        return _apply_coupling(self, w) if is_concrete(w) else _apply_traced_coupling(self, w)

    def compute_features(self, u: Values, offset: Values | float = 0.0) -> Values:
        """The coupling's inputs, [..., 2 * dimension], with `offset` added to every coordinate."""
        conditioning = self.conditioning_offset + u @ self.conditioning_projector
        standard = (self.prior_map(conditioning + offset) - self.feature_mean) / self.feature_sd
        return get_array_module(standard).concatenate([standard, standard**2], axis=-1)

    def remove_coupling(self, u: Values) -> Any:
        """Map u to w."""
        return u - self.compute_features(u) @ self.coupling_weights

    def invert(self, u: Values) -> Any:
        """Map u to x."""
        return (self.remove_coupling(u) - self.centre) @ self.inverse_linear.mT

    def compute_gradient_in_u(self, u: np.ndarray, gradient_in_x: np.ndarray) -> np.ndarray:
        """Convert gradients at `u` from x to u."""
        gradient_in_w = gradient_in_x @ self.inverse_linear
        return gradient_in_w - self._linearise_coupling(u)(gradient_in_w)

    def compute_gradient_in_w(self, u: Values, gradient_in_u: Values) -> Any:
        """Convert gradients at `u` from u to w."""
        compute_excess = self._linearise_coupling(u)
        return self._iterate_levels(
            lambda in_w: gradient_in_u + compute_excess(in_w), gradient_in_u
        )

    def _linearise_coupling(self, u: Values) -> Callable[[Values], Any]:
        """Return the map from the gradient in w to its excess over the gradient in u."""
        # Each feature depends on one coordinate, so one finite difference differentiates them all.
        step, size = _FINITE_DIFFERENCE_STEP, u.shape[-1]
        above, below = self.compute_features(u, np.reshape([step, -step], (2,) + (1,) * u.ndim))
        derivatives = (above - below) / (2 * step)

        def compute_excess(gradient_in_w: Values) -> Values:
            by_feature = (gradient_in_w @ self.coupling_weights.mT) * derivatives
            return (by_feature[..., :size] + by_feature[..., size:]) @ self.conditioning_projector

        return compute_excess

    def _iterate_levels(self, update: Callable[[Values], Values], value: Values) -> Values:
        if not is_concrete(self.coupled_level_count, value):
            return jax.lax.fori_loop(0, self.coupled_level_count, lambda _, x: update(x), value)
        # Further iterations change nothing, so a stack can share its largest count.
        for _ in range(self.coupled_level_count.max()):
            value = update(value)
        return value


def _apply_coupling(transport: Transport, w: Values) -> Values:
    return transport._iterate_levels(
        lambda u: w + transport.compute_features(u) @ transport.coupling_weights, w
    )


def _run_forward_pass(transport: Transport, w: Values) -> tuple[Values, tuple[Transport, Values]]:
    u = _apply_coupling(transport, w)
    return u, (transport, u)


def _run_backward_pass(saved: tuple[Transport, Values], in_u: Values) -> tuple[None, Values]:
    transport, u = saved
    return None, transport.compute_gradient_in_w(u, in_u)


# JAX cannot reverse a loop whose length is an argument.
_apply_traced_coupling = jax.custom_vjp(_apply_coupling)
_apply_traced_coupling.defvjp(_run_forward_pass, _run_backward_pass)
