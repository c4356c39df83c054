"""The model that a forecast's data follow, where it is not the one that is fitted."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike

from limberjax.analysis import Analysis
from limberjax.config.parameter_settings import get_quantity
from limberjax.errors import InputError
from limberjax.inference.jacobian import Jacobian
from limberjax.workflows.sources import get_truth, refine_at


class ChangedModel(NamedTuple):
    """The changed model at the fiducial point: `compute_fisher`'s arguments of these names."""

    changed_theory: np.ndarray
    non_gaussian_pull: np.ndarray | float
    notes: list[str]


def validate_changed_theory(analysis: Analysis, changed: ArrayLike) -> ChangedModel:
    """Build the `ChangedModel` of the theory vector `changed`."""
    theory = np.asarray(changed, dtype=float)
    if theory.shape != analysis.data.shape or not np.isfinite(theory).all():
        raise InputError(f"The changed theory must be {len(analysis.data)} finite numbers.")
    notes = ["The non-Gaussian terms are the same under the changed theory."]
    return ChangedModel(theory, 0.0, notes if analysis.has_non_gaussian_terms else [])


def check_same_data(analysis: Analysis, changed: Analysis) -> None:
    """Raise unless both analyses have the same Gaussian points and non-Gaussian terms."""
    labels = (
        [label for part, _ in one.gaussian_rows for label in part.labels]
        for one in (analysis, changed)
    )
    for row, pair in enumerate(zip_longest(*labels, fillvalue="absent")):
        if pair[0] != pair[1]:
            raise InputError(
                f"The changed model must predict the same points, but point {row} is {pair[0]} in "
                f"the analysis and {pair[1]} in the changed one. Give both the same data and cuts."
            )
    terms, changed_terms = (
        ", ".join(sorted(part.name for part in one.parts if not part.is_gaussian)) or "none"
        for one in (analysis, changed)
    )
    if terms != changed_terms:
        raise InputError(
            f"The changed model must have the same non-Gaussian terms, but the analysis has "
            f"{terms} and the changed one has {changed_terms}. Give both the same data."
        )


def check_convertible_parameters(analysis: Analysis, changed: Analysis) -> None:
    """Raise if `changed` frees an alternative of a free parameter, and it has no fiducial value."""
    free_names = {get_quantity(name): name for name in analysis.parameter_names}
    known = {*_list_computed_names(analysis, changed), *analysis.derived_names, *get_truth(changed)}
    for name in changed.parameter_names:
        if name not in known and (other := free_names.get(get_quantity(name))):
            raise InputError(
                f"The changed model has a free {name}, which cannot be computed from the "
                f"analysis's {other}. Sample {other} in both, or give truth.{name} in the changed "
                "config."
            )


def evaluate_changed_analysis(
    analysis: Analysis,
    changed: Analysis,
    jacobian: Jacobian,
    point: Mapping[str, float],
    varied_names: Sequence[str],
) -> ChangedModel:
    """Evaluate `changed` at the fiducial `point` of `analysis`, which `jacobian` differentiates.

    A parameter that is free in `changed` alone takes its `truth`, or else the value that `analysis`
    computes from `point`, or else its prior's centre. `varied_names` get a bias.
    """
    names = analysis.parameter_names
    vector = np.array([point[name] for name in names])
    fiducial = analysis.space.build_values(vector)
    computed = {name: float(fiducial[name]) for name in _list_computed_names(analysis, changed)}
    values = changed.centre | computed | jacobian.linearize_derived(vector)[0] | get_truth(changed)
    params = {name: point.get(name, values[name]) for name in changed.parameter_names}
    try:
        changed.check_point(params)
    except InputError as error:
        raise InputError(f"In the changed model: {error}") from None
    theory = np.asarray(refine_at(changed, params).theory(params))
    listed = ", ".join(f"{name} = {params[name]:g}" for name in params if name not in point)
    notes = [f"The changed model has {listed}."] if listed else []
    if not changed.has_non_gaussian_terms:
        return ChangedModel(theory, 0.0, notes)

    _, gradient, hessian = jacobian.expand_non_gaussian(vector)
    for name, derivative, row in zip(names, gradient, hessian, strict=True):
        if name in varied_names and name not in params and (derivative or row.any()):
            raise InputError(
                f"The non-Gaussian terms depend on {name}, so the bias needs their derivative by "
                f"it in both models, but it is not free in the changed one. Give {name} a prior "
                "there, or fix it in the forecast."
            )
    compute_gradient = jax.jit(jax.grad(changed.compute_non_gaussian_log_likelihood))
    changed_gradient = np.asarray(compute_gradient(changed.vector(params)))
    derivatives = dict(zip(params, changed_gradient, strict=True))
    pull = gradient - [derivatives.get(name, 0.0) for name in names]
    if not np.isfinite(pull).all():
        raise InputError(
            "The changed model's non-Gaussian terms are undefined at the fiducial point."
        )
    notes.append(
        "The bias includes the change in the gradient of the non-Gaussian terms, but the changed "
        "model's chi2 is that of the Gaussian parts alone."
    )
    return ChangedModel(theory, pull, notes)


def _list_computed_names(analysis: Analysis, changed: Analysis) -> list[str]:
    """List the free parameters of `changed` that are arithmetic on those of `analysis`."""
    space = analysis.space
    return [x for x in changed.parameter_names if space.is_free(x) and not space.needs_solution(x)]
