"""The search for the global minimum of a fit's objective, by local searches from several starts."""

import numpy as np
from scipy.special import ndtri

from limberjax.errors import InputError
from limberjax.inference.constrained_newton import ConstrainedNewtonOptimizer
from limberjax.inference.fit import CHI2_RESOLUTION
from limberjax.inference.fit_objective import FitObjective, LocalOptimizer, Minimum, PredictedStep
from limberjax.inference.least_squares import LeastSquaresOptimizer

_START_ATTEMPTS = 200
# The standard deviation of the random starts, in the priors' unit normal coordinates.
_START_SCATTER = 0.7
# The most batches of random starts, and the most rounds of scans.
_MAX_ROUNDS = 3
_MAX_SCAN_STARTS = 6
_SCAN_QUANTILES = np.linspace(0.01, 0.99, 15)
# A parameter is scanned if the residuals' non-linear change exceeds this times the linear one.
_MAX_NONLINEARITY = 0.3
# A fit has converged if one more step lowers the objective by less than this.
_TOLERANCE = 0.01


class MinimumSearch:
    """Local searches by least squares where that applies, and by Newton's method otherwise."""

    def __init__(self, objective: FitObjective) -> None:
        self._objective, target = objective, objective.target
        self._prior, self._parameter_count = target.prior, len(target.parameter_names)
        self._optimizer: LocalOptimizer = (
            ConstrainedNewtonOptimizer(objective)
            if target.has_non_gaussian_terms or target.boundaries
            else LeastSquaresOptimizer(objective)
        )

    def find_minima(self, start_count: int, seed: int) -> list[Minimum]:
        """Search from the target's centre and `start_count` - 1 random points; lowest first.

        With more than one start, further batches follow while they find new minima, and then
        searches from the other minima along each parameter's axis through the lowest one.
        """
        rng, find_minimum = np.random.default_rng(seed), self._optimizer.find_minimum
        minima = [find_minimum(self._find_valid_start(np.zeros(self._parameter_count), rng))]
        if start_count == 1:
            return minima
        for _ in range(_MAX_ROUNDS):
            known_values = np.array([minimum.value for minimum in minima])
            batch = list(map(find_minimum, self._draw_starts(start_count - 1, rng)))
            minima += batch
            if all(abs(known_values - new.value).min() < CHI2_RESOLUTION for new in batch):
                break
        for _ in range(_MAX_ROUNDS):
            lowest = min(minima, key=lambda minimum: minimum.value)
            batch = list(map(find_minimum, self._scan_axes(lowest)))
            minima += batch
            if all(new.value > lowest.value - CHI2_RESOLUTION for new in batch):
                break
        return sorted(minima, key=lambda minimum: minimum.value)

    def check_convergence(self, minimum: Minimum) -> tuple[bool, PredictedStep]:
        """Return whether `minimum` is stationary, and the step that remains from it."""
        predicted = self._optimizer.predict_step(minimum)
        if predicted.decrease < _TOLERANCE:
            return True, predicted
        # The Gauss-Newton prediction omits the theory's second derivatives, which dominate where
        # its first derivatives vanish, so the step is also evaluated.
        positions = (minimum.position + predicted.step / 2**power for power in range(16))
        trials = list(map(self._objective.compute_value, positions))
        stationary = np.isfinite(trials[-1]) and min(trials) > minimum.value - _TOLERANCE
        return bool(minimum.reached_tolerance and stationary), predicted

    def _draw_starts(self, count: int, rng: np.random.Generator) -> list[np.ndarray]:
        """Draw a Latin hypercube, so that a few starts cover each parameter's range."""
        strata = rng.permuted(np.tile(np.arange(count), (self._parameter_count, 1)), axis=1).T
        unit_normals = _START_SCATTER * ndtri((strata + rng.random(strata.shape)) / count)
        return [self._find_valid_start(self._to_position(row), rng) for row in unit_normals]

    def _find_valid_start(self, start: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the position `start`, or a random one if the objective is not finite there.

        Constraints may keep too little of the prior for a draw to satisfy them, so the later
        attempts shrink towards the target's centre.
        """
        for attempt in range(_START_ATTEMPTS):
            if np.isfinite(self._objective.compute_value(start)):
                return start
            unit_normals = _START_SCATTER * rng.standard_normal(self._parameter_count)
            start = self._to_position(unit_normals) * 0.8 ** max(attempt - _START_ATTEMPTS // 2, 0)
        raise InputError(f"The model is undefined at all of {_START_ATTEMPTS} starting points.")

    def _to_position(self, unit_normals: np.ndarray) -> np.ndarray:
        return self._objective.to_position(np.asarray(self._prior.from_unit_normal(unit_normals)))

    def _scan_axes(self, minimum: Minimum) -> list[np.ndarray]:
        """Find the other local minima along each axis through `minimum`, lowest first."""
        unit_normals = np.outer(ndtri(_SCAN_QUANTILES), np.ones(self._parameter_count))
        grids = self._objective.to_position(
            np.asarray(self._prior.transform_marginals(unit_normals))
        ).T
        candidates: list[tuple[float, np.ndarray]] = []
        for index, grid in enumerate(grids):
            coordinates = np.union1d(grid, minimum.position[index])
            positions = np.tile(minimum.position, (len(coordinates), 1))
            positions[:, index] = coordinates
            if self._is_linear(minimum, positions[0]) and self._is_linear(minimum, positions[-1]):
                continue
            values = np.array([np.inf, *map(self._objective.compute_value, positions), np.inf])
            is_minimum = values[1:-1] < np.minimum(values[:-2], values[2:]) - 1e-6
            is_minimum &= coordinates != minimum.position[index]
            candidates += zip(values[1:-1][is_minimum], positions[is_minimum], strict=True)
        candidates.sort(key=lambda candidate: candidate[0])
        return [position for _, position in candidates[:_MAX_SCAN_STARTS]]

    def _is_linear(self, minimum: Minimum, position: np.ndarray) -> bool:
        """Whether up to `position` the residuals are linear, and non-Gaussian terms constant."""
        start, end = map(self._objective.compute_non_gaussian_term, (minimum.position, position))
        if start[0] != end[0]:
            return False
        linear = minimum.jacobian @ (position - minimum.position)
        nonlinear = self._objective.compute_residuals(position) - minimum.residuals - linear
        return bool(np.linalg.norm(nonlinear) <= _MAX_NONLINEARITY * np.linalg.norm(linear))
