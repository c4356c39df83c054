"""A data set's `bin_average` and `windows` options."""

from dataclasses import replace

import numpy as np

from limberjax.data.measurements import DataPoint, Measurements
from limberjax.data.windows import TopHat, Window
from limberjax.errors import InputError
from limberjax.likelihoods.two_point.entry import TwoPointEntry

# Mode-coupled windows sum to roughly 1. Unit weights on two or more multipoles sum to at least 2.
_MIN_WINDOW_SUM, _MAX_WINDOW_SUM = 0.5, 2.0


def apply_bin_average(
    measurements: Measurements, entry: TwoPointEntry, key: str
) -> tuple[Measurements, TwoPointEntry]:
    """Turn the average over bins on or off, as `entry.bin_average` says.

    Returns:
        The measurements, and `entry` with `false` for each statistic whose stored edges are unused
        by default. `key` is the location of `entry` in the config.
    """
    present = {point.statistic for point in measurements.points}
    given = entry.bin_average
    choices = dict.fromkeys(present, given) if isinstance(given, bool) else given or {}
    for statistic in choices.keys() - present:
        raise InputError(f"{key}.bin_average.{statistic} applies to no data point after cuts.")
    points = tuple(
        _set_bin_average(point, choices[point.statistic], key)
        if point.statistic in choices
        else point
        for point in measurements.points
    )
    sampled = {p.statistic for p in points if p.edges and not p.window} - choices.keys()
    averaged = {p.statistic for p in points if p.window}
    if defaults := dict.fromkeys(sorted(sampled - averaged), False):
        entry = entry.model_copy(update={"bin_average": choices | defaults})
    notes = [
        f"{statistic} is evaluated at each point's ell, as WINDOWS = SAMPLE says. "
        f"To average over the file's bin edges, set {key}.bin_average: true"
        for statistic in sorted(sampled)
    ]
    return replace(measurements, points=points, notes=(*measurements.notes, *notes)), entry


def apply_window_normalisation(
    measurements: Measurements, entry: TwoPointEntry, key: str
) -> Measurements:
    """Apply `entry.windows`; without it, reject stored weights whose sum is far from 1."""
    points = list(measurements.points)
    windows = {row: p.window for row, p in enumerate(points) if isinstance(p.window, Window)}
    if entry.windows and not windows:
        raise InputError(
            f"{key}.windows is {entry.windows}, but no point has stored window weights."
        )
    # Empty and non-finite windows get their own message when the bands are built.
    sums = {
        row: float(np.sum(window.weights, dtype=float))
        for row, window in windows.items()
        if np.any(window.weights) and np.isfinite(window.weights).all()
    }
    outliers = {
        r: total for r, total in sums.items() if not _MIN_WINDOW_SUM <= total < _MAX_WINDOW_SUM
    }
    if entry.windows is None and outliers:
        row, total = next(iter(outliers.items()))
        raise InputError(
            f"The window weights of {len(outliers)} of the {len(points)} points in "
            f"{entry.sacc} do not sum to about 1: the sums are {min(outliers.values()):.4g} to "
            f"{max(outliers.values()):.4g} ({total:.4g} for {points[row].format_label()}). Set "
            f"{key}.windows to normalised if the data are weighted means, as Firecrown assumes, "
            "or to as_stored if they are weighted sums."
        )
    for row, total in sums.items() if entry.windows == "normalised" else ():
        if total <= 0:
            raise InputError(
                f"{key}.windows is normalised, but the window weights of "
                f"{points[row].format_label()} sum to {total:.4g}."
            )
        scales, weights = windows[row]
        points[row] = replace(points[row], window=Window(scales, weights / total))
    return replace(measurements, points=tuple(points))


def _set_bin_average(point: DataPoint, choice: bool | list[float], key: str) -> DataPoint:
    location = f"{key}.bin_average.{point.statistic}"
    if isinstance(choice, list):
        index = int(np.searchsorted(choice, point.scale, side="right"))
        if not 0 < index < len(choice):
            raise InputError(
                f"The edges in {location} run from {choice[0]:g} to {choice[-1]:g}, which does "
                f"not include {point.format_label()}."
            )
        return replace(point, window=TopHat(choice[index - 1], choice[index], power=1))
    if choice and not (point.window or point.edges):
        raise InputError(
            f"{key}.bin_average is true for {point.format_label()}, but the file stores no bin "
            f"edges for it. Set {location} to the list of edges."
        )
    return replace(point, window=(point.window or point.edges) if choice else None)
