"""The Fisher matrix of a target at a point, from its derivatives."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from limberjax.inference.fisher import Fisher
from limberjax.inference.fit_target import FitTarget
from limberjax.inference.jacobian import Jacobian, Linearization
from limberjax.inference.linear_constraints import LinearConstraint

# Derivatives that move the data by less than this across the prior, in sigmas, are rounding errors.
_MIN_RESPONSE = 1e-9


def compute_fisher(
    jacobian: Jacobian,
    vector: np.ndarray,
    flat_as_normal: bool = False,
    changed_theory: np.ndarray | None = None,
    non_gaussian_pull: np.ndarray | float = 0.0,
    notes: Sequence[str] = (),
) -> Fisher:
    """Compute the forecast at the point `vector`, with the bias if there is a changed model.

    Args:
        changed_theory: The changed model's prediction for the Gaussian parts.
        non_gaussian_pull: The gradient of the non-Gaussian log-likelihood less the changed model's.
            For a term that is in fact Gaussian it equals J^T C^-1 (changed - fiducial theory).
    """
    linearization = jacobian.linearize(vector)
    fisher = build_fisher(jacobian, vector, linearization, flat_as_normal)
    fisher = replace(fisher, notes=(*notes, *fisher.notes))
    if changed_theory is None:
        return fisher
    target = jacobian.target
    offset = target.likelihood.whiten_residuals(changed_theory - jacobian.compute_theory(vector))
    pull = compute_response(target, vector, linearization) @ offset + non_gaussian_pull
    return replace(fisher, offset_pull=pull, offset_chi2=float(offset @ offset))


def build_fisher(
    jacobian: Jacobian,
    vector: np.ndarray,
    linearization: Linearization,
    flat_as_normal: bool,
    on_boundary: np.ndarray | bool = False,
) -> Fisher:
    """Build the normal approximation from the `linearization` about `vector`.

    A normal prior adds its curvature. A flat one only sets bounds; if `flat_as_normal`, it adds the
    curvature of a normal with its variance, and all bounds and constraints are ignored. A boundary
    that is not a constraint truncates the result only if `on_boundary` marks it.
    """
    target = jacobian.target
    prior, names = target.prior, target.parameter_names
    response = compute_response(target, vector, linearization)
    notes = list(linearization.notes)
    if target.has_non_gaussian_terms:
        notes.append("The errors include the Hessian of the non-Gaussian terms at this point.")
    if flat_as_normal:
        notes.append("Flat priors count as normal ones of equal variance.")
    is_constraint = np.array([one.kind == "constraint" for one in target.boundaries], bool)
    margins, gradients = jacobian.linearize_margins(vector)
    return Fisher(
        parameter_names=list(names),
        fiducial=dict(zip(names, vector.tolist(), strict=True)) | linearization.derived,
        data_matrix=response @ response.T + linearization.non_gaussian_matrix,
        prior_matrix=compute_prior_curvature(
            prior.residual_jacobian, prior.compute_widths(vector) if flat_as_normal else np.inf
        ),
        derived_slopes=linearization.derived_derivatives,
        bounds={
            n: (float(a), float(b)) for n, a, b in zip(names, prior.low, prior.high, strict=True)
        },
        notes=tuple(notes),
        ignore_bounds=flat_as_normal,
        constraints=tuple(
            LinearConstraint(target.boundaries[row].name, float(margins[row]), gradients[row])
            for row in np.flatnonzero(is_constraint | on_boundary).tolist()
        ),
    )


def compute_response(
    target: FitTarget, vector: np.ndarray, linearization: Linearization
) -> np.ndarray:
    """Compute the derivatives of the whitened theory, as [parameter, point]."""
    response = target.likelihood.whiten_residuals(linearization.derivatives)
    response[
        np.linalg.norm(response, axis=1) * target.prior.compute_widths(vector) < _MIN_RESPONSE
    ] = 0
    return response


def compute_prior_curvature(
    residual_jacobian: np.ndarray, flat_widths: np.ndarray | float
) -> np.ndarray:
    """Compute the normal priors' inverse covariance, with flat ones as normals of `flat_widths`."""
    is_flat = ~residual_jacobian.any(axis=1)
    return residual_jacobian @ residual_jacobian.T + np.diag(is_flat / flat_widths**2)
