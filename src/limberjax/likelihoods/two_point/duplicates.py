"""Detection of two-point measurements that a config would count twice."""

from collections.abc import Hashable, Mapping
from itertools import combinations

import numpy as np

from limberjax.data.measurements import DataPoint, Measurements
from limberjax.data.windows import Window
from limberjax.likelihoods.duplicates import raise_if_duplicated


def check_duplicate_points(data_sets: Mapping[str, Measurements]) -> None:
    """Reject two-point measurements that occur twice, in one data set or in two.

    Points of two sets are the same if their statistic, scale and value agree to five digits, and
    so do either their tracers' names or their variances. A prefix or another file format therefore
    hides no duplicate, and other measurements of the same tracers are accepted.

    Args:
        data_sets: After cuts, by their keys in the config.
    """
    for key, part in data_sets.items():
        first_rows: dict[Hashable, int] = {}
        repeated = []
        variances = part.covariance.diagonal()
        for row, point in enumerate(part.points):
            numbers = point.scale, part.values[row], variances[row]
            identity = point.statistic, frozenset(point.tracers), numbers
            first_row = first_rows.setdefault(identity, row)
            if first_row != row and _is_same_window(point, part.points[first_row]):
                repeated.append(point.format_label())
        raise_if_duplicated(repeated, key, key)
    if len(data_sets) < 2:
        return
    fingerprints = {key: _compute_fingerprints(part) for key, part in data_sets.items()}
    for first, second in combinations(data_sets, 2):
        seen = set().union(*fingerprints[first])
        points = zip(data_sets[second].points, fingerprints[second], strict=True)
        raise_if_duplicated([p.format_label() for p, own in points if own & seen], first, second)


def _is_same_window(first: DataPoint, second: DataPoint) -> bool:
    if isinstance(first.window, Window) or isinstance(second.window, Window):
        are_both_stored = type(first.window) is type(second.window)
        return are_both_stored and np.array_equal(first.build_window(), second.build_window())
    return first.window == second.window


def _compute_fingerprints(part: Measurements) -> list[set[Hashable]]:
    """Compute two keys for each point: one with its tracers' names, and one with its variance."""
    fingerprints: list[set[Hashable]] = []
    rows = zip(part.points, part.values, part.covariance.diagonal(), strict=True)
    for point, value, variance in rows:
        common = f"{point.statistic} {point.scale:.5g} {value:.5g}"
        fingerprints.append({(common, frozenset(point.tracers)), (common, f"{variance:.5g}")})
    return fingerprints
