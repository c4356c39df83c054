"""Corrections for a covariance that was estimated from a finite number of simulations."""

from collections.abc import Collection
from dataclasses import replace

from limberjax.data.measurements import Measurements
from limberjax.errors import InputError
from limberjax.likelihoods.two_point.entry import TwoPointEntry


def compute_hartlap_factor(simulation_count: int, point_count: int) -> float:
    """Compute the factor on a sample covariance that makes its inverse unbiased.

    Hartlap, Simon & Schneider (2007), Eq. 17.
    """
    return (simulation_count - 1) / (simulation_count - point_count - 2)


def compute_percival_factor(simulation_count: int, point_count: int, parameter_count: int) -> float:
    """Compute the factor on a sample covariance that matches errors to the best fit's scatter.

    This is the Gaussian approximation of Percival et al. (2022, arXiv:2108.10402).
    """
    excess = simulation_count - point_count
    b = (excess - 2) / ((excess - 1) * (excess - 4))
    scatter = 1 + b * (point_count - parameter_count)
    return (simulation_count - 1) * scatter / (excess + parameter_count - 1)


def count_fitted_parameters(
    names: Collection[str], tracers: Collection[str], all_tracers: Collection[str]
) -> int:
    """Count the free parameters `names`, except those of tracers not in `tracers`.

    `names` should omit generated parameters, such as `free_nz` factors and growth nodes. They can
    outnumber the data while their priors constrain them, and would cancel the correction.
    """
    own, any_tracer = (tuple(f"{name}_" for name in group) for group in (tracers, all_tracers))
    return sum(name.startswith(own) or not name.startswith(any_tracer) for name in names)


def correct_covariance(
    measurements: Measurements, entry: TwoPointEntry, key: str, parameter_count: int
) -> tuple[Measurements, float]:
    """Apply `entry.covariance_correction` to measurements after cuts.

    Returns:
        The measurements, and the ratio of the applied factor to Hartlap's.
    """
    if (simulation_count := entry.simulations) is None:
        return measurements, 1.0
    point_count, is_hartlap = len(measurements.points), entry.covariance_correction == "hartlap"
    if simulation_count < (minimum := point_count + (3 if is_hartlap else 5)):
        raise InputError(
            f"A covariance from {simulation_count} simulations cannot describe {point_count} "
            f"points: {key}.simulations must be at least {minimum} for covariance_correction: "
            f"{entry.covariance_correction}."
        )
    factor = hartlap = compute_hartlap_factor(simulation_count, point_count)
    note = f"Hartlap correction: the covariance is multiplied by {factor:.4f}"
    if not is_hartlap:
        if entry.fitted_parameter_count is not None:
            parameter_count = entry.fitted_parameter_count
        parameter_count = min(parameter_count, point_count)
        factor = compute_percival_factor(simulation_count, point_count, parameter_count)
        note = (
            f"Percival correction for {simulation_count} simulations, {point_count} points and "
            f"{parameter_count} parameters: the covariance is multiplied by {factor:.4f} "
            f"({key}.covariance_correction: hartlap gives {hartlap:.4f})"
        )
    corrected = replace(
        measurements, covariance=factor * measurements.covariance, notes=(*measurements.notes, note)
    )
    return corrected, factor / hartlap
