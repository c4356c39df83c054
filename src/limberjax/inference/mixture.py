"""A mixture of transports: a normalised approximation q to a posterior p of any shape.

Component k has the density q_k of a base distribution under its transport, and the responsibility
r_k = weight_k q_k / q. The base is a multivariate Student's t close to a unit normal: its tails
keep p / q moderate where the fit is poor, so that chains do not stick there.

The sampler's state is a point and a component, with the joint density
p r_k, whose marginal is p whatever the mixture. Given k, that density is q_k times p / q, so it is
nearly a unit normal in the component's own coordinates x.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import gammaln, logsumexp

from limberjax.inference.transport import PriorMap, Transport
from limberjax.numerics.arrays import Values, get_array_module, is_concrete

_TRANSPORT_FIELDS = tuple(field.name for field in fields(Transport) if field.name != "prior_map")
_OVERLAP_DRAW_COUNT = 256
# In draws. It bounds the memory of the finite differences, which are four times their result.
_CHUNK_SIZE = 512


class Decomposition(NamedTuple):
    """A mixture evaluated at some points."""

    x: Any
    """Each component's coordinates, [component, draw, dimension]."""
    log_responsibilities: Any
    """[component, draw]."""
    log_density: Any
    """ln q + dimension / 2 ln(2 pi), [draw]. The engine's log density omits the same constant."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Mixture:
    """Weighted transports.

    Attributes:
        transports: A stack. Its vectors are [component, 1, dimension].
        log_weights: Normalised, [component].
        log_volumes: The log determinant of each transport, [component].
        preconditioners: Trajectories run in y, where x = preconditioner y. Jumps need components
            that cover the posterior's tails, and trajectories a metric that follows its stiffness.
    """

    transports: Transport
    log_weights: np.ndarray
    log_volumes: np.ndarray
    preconditioners: np.ndarray
    inverse_preconditioners: np.ndarray

    @classmethod
    def from_components(cls, components: Sequence[Transport], log_weights: Any = 0.0) -> Self:
        """Stack transports. The weights need not be normalised, and are equal by default."""
        stack = jax.tree.map(
            lambda *arrays: np.stack([a[None] if a.ndim == 1 else a for a in arrays]), *components
        )
        log_weights = np.zeros(len(components)) + log_weights
        normalised = log_weights - np.logaddexp.reduce(log_weights)
        identity = np.tile(np.eye(stack.centre.shape[-1]), (len(components), 1, 1))
        return cls(stack, normalised, np.linalg.slogdet(stack.linear)[1], identity, identity)

    def with_preconditioners(self, preconditioners: np.ndarray) -> Self:
        """A copy with these matrices, [component, dimension, dimension]."""
        inverses = np.linalg.inv(preconditioners)
        return replace(self, preconditioners=preconditioners, inverse_preconditioners=inverses)

    @classmethod
    def from_arrays(cls, prior_map: PriorMap, arrays: Mapping[str, Any]) -> Self:
        """The inverse of `arrays`. Other keys are ignored."""
        stack = Transport(prior_map, **{name: arrays[name] for name in _TRANSPORT_FIELDS})
        return cls(stack, *(arrays[field.name] for field in fields(cls)[1:]))

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """All fitted fields, by name."""
        stack = {name: getattr(self.transports, name) for name in _TRANSPORT_FIELDS}
        return stack | {field.name: getattr(self, field.name) for field in fields(self)[1:]}

    @property
    def component_count(self) -> int:
        """The number of components, including any padding."""
        return len(self.log_weights)

    @property
    def components(self) -> list[Transport]:
        """The transports, unstacked."""
        return [self.get_component(index) for index in range(self.component_count)]

    def get_component(self, index: Any) -> Transport:
        """One transport. `index` may be traced."""
        component = jax.tree.map(lambda array: array[index], self.transports)
        vectors = ("centre", "conditioning_offset", "feature_mean", "feature_sd")
        return replace(component, **{name: getattr(component, name)[0] for name in vectors})

    def pad(self, capacity: int) -> Self:
        """Append components of zero weight, up to `capacity` in all."""
        indices = np.arange(capacity) % self.component_count
        padded = jax.tree.map(lambda array: array[indices], self)
        padded.log_weights[self.component_count :] = -np.inf
        return padded

    def decompose(self, u: Values) -> Decomposition:
        """Evaluate every component at `u`, [draw, dimension]. `u` and the fields may be traced."""
        x = self.transports.invert(u[None])
        terms = (self.log_weights - self.log_volumes)[:, None] + compute_base_log_density(x)
        log_density = (logsumexp if is_concrete(x) else jax.nn.logsumexp)(terms, axis=0)
        return Decomposition(x, terms - log_density, log_density)

    def differentiate_responsibilities(
        self, u: np.ndarray, decomposition: Decomposition
    ) -> np.ndarray:
        """The gradient of each ln r_k with respect to `u`, [component, draw, dimension]."""
        x, nu = decomposition.x, _compute_degrees_of_freedom(self.dimension)
        in_x = -x * (nu + self.dimension) / (nu + np.sum(x**2, axis=-1, keepdims=True))
        chunks = [slice(first, first + _CHUNK_SIZE) for first in range(0, len(u) or 1, _CHUNK_SIZE)]
        convert = self.transports.compute_gradient_in_u
        scores = np.hstack([convert(u[None, chunk], in_x[:, chunk]) for chunk in chunks])
        return scores - np.sum(np.exp(decomposition.log_responsibilities)[..., None] * scores, 0)

    def draw_points(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Independent draws of u from the mixture, [count, dimension], ordered by component."""
        counts, size = rng.multinomial(count, np.exp(self.log_weights)), self.dimension
        pairs = zip(self.components, counts, strict=True)
        return np.concatenate([one(draw_base_points(n, size, rng)) for one, n in pairs])

    @property
    def dimension(self) -> int:
        """The number of parameters."""
        return self.transports.centre.shape[-1]

    def group_components(self, min_overlap: float, labels: np.ndarray | None = None) -> np.ndarray:
        """Label the sets of components that are connected by overlaps, [component].

        Two overlap if either has a mean responsibility above `min_overlap` for the other's draws.
        Components with equal `labels` are connected too.
        """
        x = np.random.default_rng(0).standard_normal((_OVERLAP_DRAW_COUNT, self.dimension))
        overlaps = [
            np.exp(self.decompose(transport(x)).log_responsibilities).mean(axis=1)
            for transport in self.components
        ]
        is_connected = np.array(overlaps) > min_overlap
        if labels is not None:
            is_connected |= labels == labels[:, None]
        return connected_components(is_connected, directed=False)[1]


def compute_base_log_density(x: Values) -> Any:
    """The log density of the base distribution at `x`, plus dimension / 2 ln(2 pi)."""
    xp, size = get_array_module(x), x.shape[-1]
    nu = _compute_degrees_of_freedom(size)
    normalisation = gammaln((nu + size) / 2) - gammaln(nu / 2) - size / 2 * np.log(nu / 2)
    return normalisation - (nu + size) / 2 * xp.log1p(xp.sum(x**2, axis=-1) / nu)


def draw_base_points(count: int, dimension: int, rng: np.random.Generator) -> np.ndarray:
    """Independent draws of x from the base distribution, [count, dimension]."""
    nu = _compute_degrees_of_freedom(dimension)
    return rng.standard_normal((count, dimension)) / np.sqrt(rng.chisquare(nu, (count, 1)) / nu)


def _compute_degrees_of_freedom(dimension: int) -> int:
    """Of the base distribution. In proportion to the dimension, it stays equally near a normal."""
    return dimension + 5


def select_categories(log_probabilities: Values, uniform: Values | float) -> Any:
    """Sample the first axis of `log_probabilities` by inverse transform of `uniform` in [0, 1)."""
    cumulative = get_array_module(log_probabilities).exp(log_probabilities).cumsum(axis=0)
    return (cumulative <= uniform * cumulative[-1]).sum(axis=0)
