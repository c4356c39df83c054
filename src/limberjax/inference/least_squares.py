"""The local optimiser for a Gaussian likelihood with no boundary but the priors' bounds."""

import numpy as np
import scipy.optimize

from limberjax.inference.fit_objective import (
    MAX_BOUND_DISTANCE,
    MIN_BOUND_GRADIENT,
    FitObjective,
    Minimum,
    PredictedStep,
)

_MAX_EVALUATIONS = 300


class LeastSquaresOptimizer:
    """SciPy's trust-region least squares on the residuals of the data and the normal priors."""

    def __init__(self, objective: FitObjective) -> None:
        self._objective = objective

    def find_minimum(self, start: np.ndarray) -> Minimum:
        """Minimise from the position `start`."""
        result = scipy.optimize.least_squares(
            self._objective.compute_residuals,
            start,
            self._objective.compute_jacobian,
            (self._objective.low, self._objective.high),
            ftol=1e-9,
            max_nfev=_MAX_EVALUATIONS,
        )
        chi2 = float(result.fun @ result.fun)
        return Minimum(result.x, chi2, result.fun, result.jac, result.success)

    def predict_step(self, minimum: Minimum) -> PredictedStep:
        """Compute the Gauss-Newton step from `minimum` within the bounds."""
        below = self._objective.low - minimum.position
        above = self._objective.high - minimum.position
        step = scipy.optimize.lsq_linear(
            minimum.jacobian, -minimum.residuals, (below, above), method="bvls"
        )
        gradient = minimum.residuals @ minimum.jacobian
        on_bound = np.where(gradient > 0, -below, above) < MAX_BOUND_DISTANCE
        on_bound &= abs(gradient) > MIN_BOUND_GRADIENT
        on_bound |= (step.active_mask != 0) & (np.minimum(-below, above) < MAX_BOUND_DISTANCE)
        return PredictedStep(step.x, minimum.value - 2 * step.cost, on_bound, np.zeros(0, bool))
