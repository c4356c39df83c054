"""Searching for all the modes of a posterior that hold an appreciable mass.

The optimiser starts from points spread over the prior, and then from probes. A probe changes some
coordinates of a known mode, and is followed if the posterior there is higher than the known modes
predict. That finds modes that differ in few of many parameters, whose basins are too small for the
prior's draws. Rounds repeat while they find new modes.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, ndtri
from scipy.stats import qmc

from limberjax.errors import InputError
from limberjax.inference.compiled_sampler import MAX_COMPONENTS
from limberjax.inference.mode import SAME_MODE_DISTANCE, Mode, fit_laplace, has_barrier
from limberjax.inference.probes import build_pair_probes, draw_random_probes
from limberjax.inference.target import RefinableTarget
from limberjax.inference.workers import Workers, make_evaluation_job, make_optimisation_job

_FIRST_START_COUNT = 2
_PRIOR_START_COUNT = 12
_PROBE_START_COUNT = 6
_MAX_PRIOR_DRAWS = 200
_MAX_ROUNDS = 24
# In log mass below the heaviest mode. The margin allows for the Laplace approximation's error.
_NEGLIGIBLE_LOG_MASS = 10.0
_MAX_REFINEMENT_POINTS = 4


class SearchResult(NamedTuple):
    """The modes, heaviest first."""

    modes: list[Mode]
    gradient_count: int
    is_complete: bool
    """False if new modes were still being found when the search reached its limit."""


def search_modes(
    workers: Workers, rng: np.random.Generator, may_refine: bool = True
) -> SearchResult:
    """Find the modes. With `may_refine`, `workers` change to a refined target if they need one."""
    gradient_count = 0
    while True:
        result = _Search(workers, rng).run()
        gradient_count += result.gradient_count
        target, refined = workers.compiled.target, None
        if may_refine and isinstance(target, RefinableTarget):
            positions = np.array([mode.position for mode in result.modes[:_MAX_REFINEMENT_POINTS]])
            refined = target.refine_non_limber(np.asarray(target.prior.from_unit_normal(positions)))
        if refined is None:
            return result._replace(gradient_count=gradient_count)
        workers.replace_target(refined)


class _Search:
    def __init__(self, workers: Workers, rng: np.random.Generator) -> None:
        self._workers, self._rng, self._dimension = workers, rng, workers.compiled.dimension
        self._prior = workers.compiled.target.prior
        self._modes: list[Mode] = []
        self._gradient_count = 0

    def run(self) -> SearchResult:
        self._optimise(self._draw_starts(_FIRST_START_COUNT, 0.5))
        for index in range(_MAX_ROUNDS):
            found = self._optimise(self._draw_starts(_PRIOR_START_COUNT, 1.0))
            probes = draw_random_probes(self._modes, self._rng)
            if index == 0:
                probes = np.vstack([probes, build_pair_probes(self._modes[0], self._rng)])
            found |= self._optimise(self._select_probes(probes))
            if not found or len(self._modes) > MAX_COMPONENTS:
                break
        return SearchResult(self._modes[:MAX_COMPONENTS], self._gradient_count, not found)

    def _evaluate(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self._gradient_count += len(u)
        rows = self._workers(make_evaluation_job(u, has_barrier=True))
        return rows[:, -1], rows[:, :-1]

    def _draw_starts(self, count: int, scale: float) -> np.ndarray:
        """Draw up to `count` points at which the model is defined, from the scaled prior."""
        sampler = qmc.LatinHypercube(self._dimension, seed=self._rng)
        for size in (count, _MAX_PRIOR_DRAWS):
            starts = scale * ndtri(sampler.random(size))
            starts = starts[np.isfinite(self._evaluate(starts)[0])]
            if 2 * len(starts) > count:
                break
            scale = 1.2
        if not len(starts) and not self._modes:
            raise InputError(
                f"The likelihood is undefined at all of {_MAX_PRIOR_DRAWS} points drawn from the "
                "prior."
            )
        return starts[:count]

    def _select_probes(self, probes: np.ndarray) -> np.ndarray:
        """Keep the probes whose density most exceeds the known modes' prediction."""
        highest = max(mode.log_density for mode in self._modes)
        predicted = logsumexp([self._predict_density(mode, probes) for mode in self._modes], axis=0)
        is_far = highest - predicted > SAME_MODE_DISTANCE**2
        probes, predicted = probes[is_far], predicted[is_far]
        ratio = (highest - self._evaluate(probes)[0]) / (highest - predicted)
        best = np.argsort(ratio)[:_PROBE_START_COUNT]
        return probes[best[ratio[best] < 1]]

    def _predict_density(self, mode: Mode, u: np.ndarray) -> np.ndarray:
        """The Laplace approximation at `u`, with the prior's map linearised at the mode.

        A likelihood is closer to quadratic in the parameters than in u.
        """
        step, to_parameters = 1e-5, self._prior.from_unit_normal
        origin = np.asarray(to_parameters(mode.position))
        jacobian = (to_parameters(mode.position + step * np.eye(len(origin))) - origin) / step
        scale = np.linalg.norm(jacobian, axis=0) + 1e-300
        offsets = (to_parameters(u) - origin) / scale @ np.linalg.pinv(jacobian / scale)
        return mode.log_density - mode.compute_distance(mode.position + offsets) ** 2 / 2

    def _optimise(self, starts: np.ndarray) -> bool:
        """Optimise from each start, and return whether that found a new mode."""
        rows = self._workers(make_optimisation_job(starts, self._modes[0] if self._modes else None))
        self._gradient_count += int(rows[:, -1].sum())
        found = False
        for row in rows[np.argsort(-rows[:, -2])]:
            found |= self._add_maximum(row[:-2], row[-2])
        return found

    def _add_maximum(self, position: np.ndarray, log_density: float) -> bool:
        """Record a maximum unless it is known or negligible, and return whether it is new."""
        nearby = [m for m in self._modes if m.compute_distance(position) < SAME_MODE_DISTANCE]
        # No Laplace approximation is more than sqrt(2) times wider than the prior.
        max_log_mass = log_density + self._dimension * np.log(2) / 2
        threshold = self._modes[0].log_mass - _NEGLIGIBLE_LOG_MASS if self._modes else -np.inf
        if max_log_mass <= threshold or any(log_density < m.log_density + 1 for m in nearby):
            return False
        candidate = fit_laplace(self._evaluate, position)
        if candidate.log_mass < threshold:
            return False
        connected = [
            m for m in self._modes if not has_barrier(self._evaluate, position, m.position)
        ]
        if any(_is_subsumed(candidate, mode) for mode in connected):
            return False
        replaced = [id(mode) for mode in connected if _is_subsumed(mode, candidate)]
        modes = [candidate, *(mode for mode in self._modes if id(mode) not in replaced)]
        modes.sort(key=lambda mode: -mode.log_mass)
        self._modes = [m for m in modes if m.log_mass > modes[0].log_mass - _NEGLIGIBLE_LOG_MASS]
        return not replaced


def _is_subsumed(mode: Mode, connected: Mode) -> bool:
    """Whether chains started at a maximum with no barrier to `mode` would cover `mode` too.

    The optimiser gives such pairs when it stops at a boundary. A much wider mode needs its own
    component even so.
    """
    log_volume_ratio = np.linalg.slogdet(mode.root)[1] - np.linalg.slogdet(connected.root)[1]
    is_covered = log_volume_ratio < 2 or mode.log_mass < connected.log_mass - 4
    return mode.log_density <= connected.log_density and is_covered
