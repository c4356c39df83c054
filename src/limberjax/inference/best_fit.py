"""The best fit within the priors' bounds and the boundaries, with its errors and diagnostics."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import jax
import numpy as np

from limberjax.errors import InputError
from limberjax.inference.fisher import Fisher, remove_negative_eigenvalues
from limberjax.inference.fisher_matrix import (
    build_fisher,
    compute_prior_curvature,
    compute_response,
)
from limberjax.inference.fit import Fit, SecondaryMinimum
from limberjax.inference.fit_objective import FitObjective, Minimum, PredictedStep
from limberjax.inference.fit_target import FitTarget
from limberjax.inference.jacobian import Jacobian, Linearization, compute_derived
from limberjax.inference.minimum_search import MinimumSearch
from limberjax.validity import Limit, check_limits

# Another minimum is reported if its chi2 is within this of the lowest (a likelihood ratio of 1%)
# and some parameter differs by more than this many of its errors.
_MAX_SECONDARY_DELTA_CHI2, _MIN_SECONDARY_DISTANCE = 9.0, 4.0


def find_best_fit(
    jacobian: Jacobian, starts: int = 4, seed: int = 0, flat_as_normal: bool = False
) -> Fit:
    """Minimise from the target's centre and from random points around it."""
    check_limits([Limit("starts", starts, 1, 1000), Limit("seed", seed, 0)], "the fit")
    target, objective = jacobian.target, FitObjective(jacobian)
    search = MinimumSearch(objective)
    minima = search.find_minima(starts, seed)
    converged, last_step = search.check_convergence(minima[0])
    vector = objective.to_vector(minima[0].position)
    linearization = jacobian.linearize(vector)
    laplace = build_fisher(jacobian, vector, linearization, flat_as_normal, last_step.on_boundary)
    if last_step.on_bound.any() or last_step.on_boundary.any():
        gradient = _compute_outward_gradient(jacobian, vector, minima[0], linearization, last_step)
        laplace = replace(laplace, gradient=gradient)
    active = list(compress(target.boundaries, last_step.on_boundary))
    squares, point_count = minima[0].residuals ** 2, len(target.likelihood.data)
    non_gaussian = jacobian.compute_non_gaussian_gradient(vector)[0]
    return Fit(
        chi2=float(squares[:point_count].sum()),
        prior_chi2=float(squares[point_count:].sum()),
        effective_parameters=_count_effective_parameters(target, vector, linearization),
        theory=jacobian.compute_theory(vector),
        laplace=laplace,
        at_edge=list(compress(target.parameter_names, last_step.on_bound)),
        converged=converged and all(boundary.kind != "range" for boundary in active),
        minima=[minimum.value for minimum in minima],
        prior_offsets=_compute_prior_offsets(target, vector),
        secondary_minimum=_find_secondary_minimum(objective, minima, laplace),
        non_gaussian_log_likelihood=non_gaussian if target.has_non_gaussian_terms else None,
        active_boundaries={boundary.name: boundary.kind for boundary in active},
    )


def evaluate_fixed_model(target: FitTarget, theory: np.ndarray) -> Fit:
    """Build the `Fit` of a target that has no free parameters and predicts `theory`."""
    chi2 = float(np.sum(target.likelihood.whiten_residuals(theory - target.likelihood.data) ** 2))
    non_gaussian = None
    if target.has_non_gaussian_terms:
        non_gaussian = float(jax.jit(target.compute_non_gaussian_log_likelihood)(np.empty(0)))
        if not np.isfinite(non_gaussian):
            raise InputError(f"The non-Gaussian terms have ln L = {non_gaussian} for this model.")
    derived = {name: float(value) for name, value in compute_derived(target, np.empty(0)).items()}
    empty = np.empty((0, 0))
    return Fit(
        chi2=chi2,
        prior_chi2=0.0,
        effective_parameters=0.0,
        theory=theory,
        laplace=Fisher([], derived, empty, empty, np.empty((len(derived), 0)), {}),
        at_edge=[],
        converged=True,
        minima=[chi2 - 2 * (non_gaussian or 0)],
        non_gaussian_log_likelihood=non_gaussian,
    )


def _compute_outward_gradient(
    jacobian: Jacobian,
    vector: np.ndarray,
    minimum: Minimum,
    linearization: Linearization,
    last_step: PredictedStep,
) -> np.ndarray:
    """Compute the log posterior's gradient along the normals of the active bounds and boundaries.

    Its other components vanish at the optimum, up to the tolerance of the search.
    """
    target = jacobian.target
    response = compute_response(target, vector, linearization)
    gradient = jacobian.compute_non_gaussian_gradient(vector)[1]
    gradient = gradient - np.hstack([response, target.prior.residual_jacobian]) @ minimum.residuals
    if not last_step.on_boundary.any():
        return gradient * last_step.on_bound
    units = target.prior.compute_widths(vector)
    boundary_normals = jacobian.linearize_margins(vector)[1][last_step.on_boundary] * units
    boundary_normals /= np.linalg.norm(boundary_normals, axis=1, keepdims=True)
    normals = np.vstack([np.eye(len(vector))[last_step.on_bound], boundary_normals]).T
    return normals @ np.linalg.lstsq(normals, gradient * units, rcond=None)[0] / units


def _count_effective_parameters(
    target: FitTarget, vector: np.ndarray, linearization: Linearization
) -> float:
    """Compute `Fit.effective_parameters`."""
    widths = target.prior.compute_widths(vector)
    scales = np.outer(widths, widths)
    response = compute_response(target, vector, linearization)
    gaussian = response @ response.T * scales
    # A flat prior that is narrower than the data's constraint takes no degree of freedom.
    others = compute_prior_curvature(target.prior.residual_jacobian, widths) * scales
    others += remove_negative_eigenvalues(linearization.non_gaussian_matrix * scales)
    return float(np.trace(np.linalg.solve(gaussian + others, gaussian)))


def _compute_prior_offsets(target: FitTarget, vector: np.ndarray) -> dict[str, float]:
    """Compute `Fit.prior_offsets`."""
    normal = np.flatnonzero(target.prior.residual_jacobian.any(axis=1))
    widths = target.prior.compute_widths(vector)[normal]
    whitening = target.prior.residual_jacobian[np.ix_(normal, normal)] * widths[:, None]
    residuals = target.prior.compute_residuals(vector)[normal]
    marginal = np.linalg.solve(whitening.T, residuals)
    conditional = whitening @ residuals / np.linalg.norm(whitening, axis=1)
    offsets = np.where(abs(marginal) >= abs(conditional), marginal, conditional)
    return {target.parameter_names[i]: float(x) for i, x in zip(normal, offsets, strict=True)}


def _find_secondary_minimum(
    objective: FitObjective, minima: Sequence[Minimum], laplace: Fisher
) -> SecondaryMinimum | None:
    lowest, *others = minima
    errors = np.sqrt(np.diag(laplace.covariance()))
    for other in others:
        distances = abs(other.position - lowest.position) * objective.units / errors
        delta_chi2, index = other.value - lowest.value, distances.argmax()
        if delta_chi2 < _MAX_SECONDARY_DELTA_CHI2 and distances[index] > _MIN_SECONDARY_DISTANCE:
            value = float(objective.to_vector(other.position)[index])
            return SecondaryMinimum(laplace.parameter_names[index], value, delta_chi2)
    return None
