"""All that inference needs to know of a problem."""

from collections.abc import Sequence
from typing import Protocol, Self, runtime_checkable

import jax
import numpy as np

from limberjax.numerics.arrays import Values


class UnitNormalPrior(Protocol):
    """A prior, as a map from independent unit normals on the last axis. NumPy in, NumPy out."""

    low: np.ndarray
    high: np.ndarray

    def from_unit_normal(self, u: Values) -> Values:
        """The parameter vectors."""

    def transform_marginals(self, u: Values) -> Values:
        """The same as if the parameters were independent, so that each reads one coordinate."""

    def to_unit_normal(self, values: np.ndarray) -> np.ndarray:
        """The inverse of `from_unit_normal`."""

    def log_density(self, values: Values) -> Values:
        """The normalised log density of parameter vectors."""


class Target(Protocol):
    """A likelihood and a prior."""

    parameter_names: list[str]

    @property
    def prior(self) -> UnitNormalPrior:
        """The prior."""

    def log_likelihood_of_vector(self, vector: jax.Array) -> jax.Array:
        """A differentiable log-likelihood; -inf where the model is undefined."""

    def derived(self, vectors: np.ndarray) -> dict[str, np.ndarray]:
        """Further quantities to report, for parameter vectors along the last axis."""


class Boundary(Protocol):
    """A surface inside the prior's support, beyond which the likelihood is zero."""

    @property
    def name(self) -> str:
        """The inequality, as text for messages."""

    @property
    def kind(self) -> str:
        """`constraint` if it is part of the prior, `range` if it is a model's, or `physical`."""


@runtime_checkable
class BoundedTarget(Target, Protocol):
    """A target that knows its boundaries."""

    @property
    def boundaries(self) -> Sequence[Boundary]:
        """Those that the prior can cross; there may be none."""

    @property
    def constraint_fraction(self) -> float:
        """The mass of `prior` that the constraints keep."""

    def compute_margins(self, vector: jax.Array) -> jax.Array:
        """A differentiable function for each boundary that is positive inside, [boundary]."""


def get_constraint_fraction(target: Target) -> float:
    """Get the mass of the prior that the target's constraints keep; 1 if it has none."""
    return target.constraint_fraction if isinstance(target, BoundedTarget) else 1.0


@runtime_checkable
class RefinableTarget(Target, Protocol):
    """A target that chose an approximation before the posterior's location was known."""

    def refine_non_limber(self, vectors: np.ndarray) -> Self | None:
        """A more accurate target if one is needed at `vectors`, [point, parameter]; else None."""
