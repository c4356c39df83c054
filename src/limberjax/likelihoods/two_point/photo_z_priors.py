"""Conversion and comparison of a data file's n(z) uncertainties and a config's photo-z priors."""

from typing import Any

import numpy as np
import scipy

from limberjax.data.measurements import PhotoZPrior
from limberjax.parameters.priors import JointPrior, Prior
from limberjax.parameters.space import ParameterSpace

# In standard deviations, or as a correlation: priors that were copied with rounding still agree.
_PRIOR_TOLERANCE = 0.05
_MIN_EIGENVALUE = 1e-10


def build_photo_z_settings(prior: PhotoZPrior) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Build the entries of `parameters` and of `multivariate_normal` that state `prior`.

    A parameter of zero variance is fixed. Fully correlated parameters, which no multivariate
    normal prior can state, get independent priors; `format_photo_z_notes` then reports that.
    """
    names, errors = prior.parameter_names, np.sqrt(np.diag(prior.covariance))
    count, component = scipy.sparse.csgraph.connected_components(prior.covariance != 0)
    parameters: dict[str, Any] = {}
    groups = []
    for rows in (np.flatnonzero(component == number) for number in range(count)):
        block = prior.covariance[np.ix_(rows, rows)]
        scale = np.outer(errors[rows], errors[rows])
        if len(rows) > 1 and np.linalg.eigvalsh(block / scale)[0] > _MIN_EIGENVALUE:
            members, mean = [names[row] for row in rows], prior.mean[rows].tolist()
            groups.append({"parameters": members, "mean": mean, "covariance": block.tolist()})
            continue
        for row in rows:
            mean, error = float(prior.mean[row]), float(errors[row])
            parameters[names[row]] = {"normal": [mean, error]} if error else mean
    return parameters, groups


def format_photo_z_notes(
    prior: PhotoZPrior | None, space: ParameterSpace, joint_prior: JointPrior
) -> list[str]:
    """Report where the config's priors ignore a file's n(z) uncertainties, or differ."""
    if prior is None or not prior.keys:
        return []
    names, errors = prior.parameter_names, np.sqrt(np.diag(prior.covariance))
    mean, covariance = _compute_config_moments(prior, space, joint_prior)
    tolerance = _PRIOR_TOLERANCE * errors
    agrees = np.isclose(mean, prior.mean, atol=tolerance + 1e-12, rtol=0)
    agrees &= (np.abs(covariance - prior.covariance) <= 2 * np.outer(errors, tolerance)).all(axis=1)
    notes = []
    if not agrees.all():
        listed = ", ".join(
            f"{names[row]} = {prior.mean[row]:.4g} +- {errors[row]:.3g}"
            for row in np.flatnonzero(~agrees)
        )
        notes.append(
            f"The data file's n(z) uncertainties are ignored or replaced: it gives {listed}, but "
            "the config has other means, widths or correlations. `limberjax check DATA_FILE` "
            "writes a config with the file's priors"
        )
    if prior.is_approximate:
        notes.append(
            "The data file has an NZLinearUncertainty, of which a prior on dz represents only the "
            "change in the mean redshift: its changes to the shape of n(z) are ignored"
        )
    return notes


def _compute_config_moments(
    prior: PhotoZPrior, space: ParameterSpace, joint_prior: JointPrior
) -> tuple[np.ndarray, np.ndarray]:
    """Compute the config's mean and covariance of the parameters. Other priors have a NaN mean."""
    names = prior.parameter_names
    moments = []
    for name, (_, suffix) in zip(names, prior.keys, strict=True):
        setting = space[name] if name in space else float(suffix == "stretch")
        normal = setting.normal if isinstance(setting, Prior) else None
        moments.append((setting, 0.0) if isinstance(setting, float) else normal or (np.nan, 0.0))
    mean, errors = np.array(moments).T
    correlation = np.eye(len(names))
    rows = [row for row, name in enumerate(names) if name in joint_prior.names]
    columns = [joint_prior.names.index(names[row]) for row in rows]
    correlation[np.ix_(rows, rows)] = joint_prior.correlation[np.ix_(columns, columns)]
    return mean, correlation * np.outer(errors, errors)
