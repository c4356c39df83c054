"""Fitting a transport to draws and to the log density's gradients at them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.linalg

from limberjax.inference.transport import PriorMap, Transport

_RIDGE = 0.003
# How many parameters come before each level but the first.
_PARAMETER_LEVELS = (2, 4, 8, 16)


class CouplingForm(NamedTuple):
    """A form of coupling."""

    degree: int
    width_threshold: float | None
    """The width, relative to the prior's, below which a principal axis is in the second level.

    That suits many parameters in one curved degeneracy. With None, levels are single parameters,
    which suits a posterior that reaches the bounds of a few priors.
    """


_FORMS = [CouplingForm(1, 0.0)] + [
    CouplingForm(degree, fraction) for fraction in (0.12, 0.25, 0.5, 0.8, None) for degree in (1, 2)
]


def fit_transport(prior_map: PriorMap, u: np.ndarray, gradient: np.ndarray) -> Transport:
    """Fit a transport to draws `u` and the gradients there, both [draw, dimension].

    The gradients make the fit exact for a normal posterior from few draws, and reduce its noise.
    """
    return fit_form(prior_map, u, gradient, select_form(prior_map, u, gradient))


def select_form(prior_map: PriorMap, u: np.ndarray, gradient: np.ndarray) -> CouplingForm:
    """Choose the form of coupling, if any, that best predicts the gradients of held-out draws."""
    held_out = np.arange(len(u)) // 8 % 4 == 0

    def compute_misfit(form: CouplingForm) -> float:
        fitted = fit_form(prior_map, u[~held_out], gradient[~held_out], form)
        in_w = fitted.compute_gradient_in_w(u[held_out], gradient[held_out])
        # x plus its gradient vanishes for a unit normal.
        return np.linalg.norm(fitted.invert(u[held_out]) + in_w @ fitted.linear, axis=1).mean()

    return min(_FORMS, key=compute_misfit)


def fit_form(
    prior_map: PriorMap, u: np.ndarray, gradient: np.ndarray, form: CouplingForm
) -> Transport:
    """`fit_transport` with a given form of coupling."""
    centre, root = _fit_normal(u, gradient)
    transport, parameters = Transport.from_normal(prior_map, centre, root), np.asarray(prior_map(u))
    if form.width_threshold is None:
        levels = np.split(
            _sort_axes_by_nonlinearity(u, parameters, root), _PARAMETER_LEVELS, axis=1
        )
    else:
        widths, axes = np.linalg.eigh(root)
        levels = [axes[:, widths >= form.width_threshold], axes[:, widths < form.width_threshold]]
    levels = [directions for directions in levels if directions.size]
    if len(levels) == 1:
        return transport

    projector = np.eye(len(centre)) - levels[-1] @ levels[-1].T
    transport = replace(
        transport,
        conditioning_offset=centre - centre @ projector,
        conditioning_projector=projector,
        feature_mean=parameters.mean(axis=0),
        feature_sd=parameters.std(axis=0),
        coupled_level_count=np.array(len(levels) - 1),
    )
    features = np.asarray(transport.compute_features(u))
    for level_index, shifted in enumerate(levels[1:], start=1):
        earlier, rest = np.hstack(levels[:level_index]), np.hstack(levels[level_index:])
        feature_rows = np.flatnonzero(np.tile(earlier.any(axis=1), form.degree))
        # The linear map absorbs whatever part of a feature is linear in the earlier levels.
        affine = np.column_stack(
            [np.ones(len(u)), (transport.remove_coupling(u) - centre) @ earlier]
        )
        # Along the rest the gradient has zero mean given the earlier levels (Stein's identity), and
        # adding it to the draws cancels nearly all the noise of the regression.
        whitened = np.linalg.solve(root, rest)
        given_earlier = rest @ np.linalg.solve(whitened.T @ whitened, rest.T)
        conditional_mean = (u - centre + gradient @ given_earlier) @ shifted
        transport.coupling_weights[feature_rows] += (
            _regress_nonlinear_part(features[:, feature_rows], affine, conditional_mean) @ shifted.T
        )
    return fit_linear_map(transport, u, gradient)


def fit_linear_map(transport: Transport, u: np.ndarray, gradient: np.ndarray) -> Transport:
    """Fit the linear map of `transport` again, and keep its coupling."""
    in_w = transport.compute_gradient_in_w(u, gradient)
    return transport.with_linear_map(*_fit_normal(transport.remove_coupling(u), in_w))


def _sort_axes_by_nonlinearity(
    u: np.ndarray, parameters: np.ndarray, root: np.ndarray
) -> np.ndarray:
    """Sort the axes by their conditional width times the nonlinearity of their prior's map."""
    centred, values = u - u.mean(axis=0), parameters - parameters.mean(axis=0)
    explained = np.mean(centred * values, axis=0) ** 2 / (centred.var(axis=0) * values.var(axis=0))
    nonlinearity = np.sqrt(np.maximum(1 - explained, 1e-12))
    return np.eye(len(root))[:, scipy.linalg.qr(root * nonlinearity, mode="r", pivoting=True)[1]]


def _regress_nonlinear_part(
    features: np.ndarray, affine: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """The coefficients of `features` in a ridge regression with unpenalised `affine` terms."""
    nonlinear = features - affine @ np.linalg.lstsq(affine, features)[0]
    scale = nonlinear.std(axis=0) + 0.05 * nonlinear.std(axis=0).max() + 1e-3
    nonlinear /= scale
    normal = nonlinear.T @ nonlinear + _RIDGE * len(values) * np.eye(len(scale))
    return np.linalg.solve(normal, nonlinear.T @ values) / scale[:, None]


def _fit_normal(u: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean, and the root of the geometric mean of cov(u) and cov(gradient)^-1.

    That is the normal closest in Fisher divergence, as in nutpie's adaptation.
    """
    draw_covariance, gradient_covariance = (np.atleast_2d(np.cov(part.T)) for part in (u, gradient))
    root, inverse_root = compute_matrix_powers(gradient_covariance, 0.5, -0.5)
    # Only a boundary that cuts the posterior gives the gradient a mean beyond its noise. The width
    # along that mean is then the draws', and not that of the uncut normal.
    mean_gradient = gradient.mean(axis=0)
    if np.sum((inverse_root @ mean_gradient) ** 2) > 0.5 + 10 * u.shape[1] / len(u):
        second_moment = gradient_covariance + np.outer(mean_gradient, mean_gradient)
        root, inverse_root = compute_matrix_powers(second_moment, 0.5, -0.5)
        mean_gradient = np.zeros_like(mean_gradient)
    covariance = (
        inverse_root @ compute_matrix_powers(root @ draw_covariance @ root, 0.5)[0] @ inverse_root
    )
    return u.mean(axis=0) + covariance @ mean_gradient, compute_matrix_powers(covariance, 0.5)[0]


def compute_matrix_powers(matrix: np.ndarray, *powers: float) -> list[np.ndarray]:
    """Raise a symmetric positive matrix to each of `powers`."""
    values, vectors = np.linalg.eigh(matrix)
    values = np.maximum(values, 1e-15 * values[-1])
    return [(vectors * values**power) @ vectors.T for power in powers]
