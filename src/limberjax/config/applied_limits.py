"""The limits of the built-in models that a user's model calls without declaring them."""

from collections.abc import Callable, Iterable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state

from limberjax.cosmology import Cosmology
from limberjax.numerics.arrays import Values
from limberjax.numerics.batch_evaluation import trace_pruned
from limberjax.validity import LIMIT_OBSERVER, Limit

_LimitKey = tuple[str, float, float]


class AppliedLimits:
    """The undeclared limits that models apply in one abstract trace of the spectrum.

    Attributes:
        notes: A warning for each model that is called under `jit`, `vmap` or control flow. The
            values of its limits cannot leave that inner trace, so they are not boundaries.
    """

    def __init__(
        self,
        build_cosmology: Callable[[Values], Cosmology],
        list_declared: Callable[[Values], Iterable[Limit]],
        reads: frozenset[str],
        size: int,
    ) -> None:
        """Both functions take a vector of the `size` free parameters."""
        self._build_cosmology, self._list_declared = build_cosmology, list_declared
        self._reads = reads
        self._limits: list[tuple[str, Limit]] = []
        self.notes: list[str] = []
        self._compute_values = trace_pruned(self._record_limits, size)

    def __len__(self) -> int:
        return len(self._limits)

    def collect_limits(self, vector: Values) -> Iterator[tuple[str, list[Limit]]]:
        """Yield each limit at `vector`, with the name of its model."""
        values = self._compute_values(jnp.asarray(vector, dtype=float))
        for (owner, limit), value in zip(self._limits, values, strict=True):
            yield owner, [limit._replace(value=value)]

    def _record_limits(self, vector: jax.Array) -> list[jax.Array]:
        declared = set(map(_get_key, self._list_declared(vector)))
        trace_state = get_opaque_trace_state()
        groups: dict[_LimitKey, list[tuple[str, Limit]]] = {}
        nested_owners: set[str] = set()

        def record_call(owner: str, limits: list[Limit]) -> None:
            for limit in limits:
                if _get_key(limit) in declared:
                    continue
                if get_opaque_trace_state() == trace_state:
                    groups.setdefault(_get_key(limit), []).append((owner, limit))
                else:
                    nested_owners.add(owner)

        token = LIMIT_OBSERVER.set(record_call)
        try:
            solved = self._build_cosmology(vector).solve(self._reads)
            if "nonlinear" in self._reads:
                solved.compute_ln_power(np.full((3, 2), -2.0), np.zeros(2))
        finally:
            LIMIT_OBSERVER.reset(token)
        self.notes = [
            f"{owner} is called under jit, vmap or control flow, so its range may cut the priors "
            "without being a boundary. Return its limits from your model's limits method."
            for owner in sorted(nested_owners)
        ]
        self._limits = [(owner, x._replace(value=None)) for (owner, x), *_ in groups.values()]
        return [jnp.hstack([jnp.ravel(x.value) for _, x in group]) for group in groups.values()]


def _get_key(limit: Limit) -> _LimitKey:
    return limit.name, limit.low, limit.high
