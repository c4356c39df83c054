"""A SACC file's n(z) uncertainties, as one normal prior on photo-z shifts and stretches."""

from pathlib import Path
from typing import Any

import numpy as np
import sacc

from limberjax.data.measurements import PhotoZPrior
from limberjax.errors import InputError


def read_photo_z_prior(contents: sacc.Sacc, path: Path) -> PhotoZPrior | None:
    """Combine the file's `tracer_uncertainties`, which are independent; None if it has none."""
    uncertainties = list(contents.tracer_uncertainties.values())
    if not uncertainties:
        return None
    parts = [_convert_uncertainty(uncertainty, contents, path) for uncertainty in uncertainties]
    keys = list(dict.fromkeys(key for part_keys, _, _ in parts for key in part_keys))
    mean = np.array([float(suffix == "stretch") for _, suffix in keys])
    covariance = np.zeros((len(keys), len(keys)))
    for part_keys, offset, factor in parts:
        rows = [keys.index(key) for key in part_keys]
        mean[rows] += offset
        covariance[np.ix_(rows, rows)] += factor @ factor.T
    is_approximate = any(isinstance(one, sacc.NZLinearUncertainty) for one in uncertainties)
    return PhotoZPrior(keys, mean, covariance, is_approximate)


def _convert_uncertainty(
    uncertainty: Any, contents: sacc.Sacc, path: Path
) -> tuple[list[tuple[str, str]], np.ndarray, np.ndarray]:
    """Convert one uncertainty to `dz` and `stretch`.

    Returns:
        The (tracer, suffix) of each parameter; the offsets of their means from dz = 0 and
        stretch = 1; and their response to unit normal variables, as [parameter, variable].
    """
    names = [str(name) for name in uncertainty.tracer_names]
    mean = np.asarray(uncertainty.mean, dtype=float)
    factor = np.asarray(uncertainty.linear_transformation, dtype=float)
    label = f"The {type(uncertainty).__name__} {uncertainty.name!r} in {path}"
    for name in names:
        if not hasattr(contents.tracers.get(name), "nz"):
            raise InputError(f"{label} applies to {name!r}, which is not an n(z) tracer there.")
    if not (np.isfinite(mean).all() and np.isfinite(factor).all()):
        raise InputError(f"{label} holds NaN or infinity.")

    def check_row_count(expected: int) -> None:
        if len(mean) != expected:
            raise InputError(f"{label} has {len(mean)} rows, but its tracers need {expected}.")

    shifts = [(name, "dz") for name in names]
    if isinstance(uncertainty, sacc.NZLinearUncertainty):
        gradients = [_compute_mean_z_gradient(contents.tracers[name]) for name in names]
        stops = np.cumsum([len(gradient) for gradient in gradients])
        check_row_count(stops[-1])
        responses = list(map(np.matmul, gradients, np.split(factor, stops[:-1])))
        return shifts, np.zeros(len(names)), np.array(responses)
    if isinstance(uncertainty, sacc.NZShiftUncertainty):
        check_row_count(len(names))
        return shifts, mean, factor
    check_row_count(2 * len(names))
    # sacc defines n((z - mean_z) w + mean_z - shift), with shift and w interleaved. That is
    # dz = shift / w and stretch = 1 / w, which we linearise about the mean.
    shift, w = mean[0::2, None], mean[1::2, None]
    if w.min() <= 0:
        raise InputError(f"{label} has a mean stretch factor of {w.min():g}; it must be positive.")
    responses = [factor[0::2] / w - shift / w**2 * factor[1::2], -factor[1::2] / w**2]
    keys = shifts + [(name, "stretch") for name in names]
    return keys, np.append(shift / w, 1 / w - 1), np.concatenate(responses)


def _compute_mean_z_gradient(tracer: Any) -> np.ndarray:
    """Compute the derivative of the mean redshift by each sample of n(z), by the trapezoid rule."""
    z, nz = np.asarray(tracer.z, dtype=float), np.asarray(tracer.nz, dtype=float)
    weights = np.convolve(np.diff(z), [0.5, 0.5])
    return weights * (z - np.average(z, weights=weights * nz)) / (weights @ nz)
