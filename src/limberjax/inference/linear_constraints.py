"""Prior bounds and linearised constraints, as intervals along directions in parameter space."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from limberjax.inference.quadratic_program import solve_quadratic_program


class LinearConstraint(NamedTuple):
    """The condition `margin` + `gradient` . offset >= 0 on the offset from a fiducial point."""

    name: str
    margin: float
    gradient: np.ndarray


class Intervals(NamedTuple):
    """The conditions `low` <= `directions` @ offset <= `high`. The first rows are the axes."""

    directions: np.ndarray
    """As [direction, parameter]."""
    low: np.ndarray
    high: np.ndarray
    constraint_names: list[list[str]]
    """For each direction, the constraints that narrow its interval."""

    def compute_axis_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Compute the interval of each parameter's offset if the other offsets are zero."""
        with np.errstate(divide="ignore", invalid="ignore"):
            ends = np.sort(np.array([self.low, self.high])[..., None] / self.directions, axis=0)
        crossed = self.directions != 0
        return (
            ends[0].max(axis=0, where=crossed, initial=-np.inf),
            ends[1].min(axis=0, where=crossed, initial=np.inf),
        )

    def clip_offsets(self, offsets: np.ndarray, units: np.ndarray) -> np.ndarray:
        """Return the nearest offsets within the intervals, with distances measured in `units`."""
        count = len(offsets)
        if len(self.directions) == count:
            return np.clip(offsets, self.low, self.high)
        values, normals = self.directions @ offsets, self.directions * units
        margins = np.append(values - self.low, self.high - values)
        step, _ = solve_quadratic_program(
            np.eye(count), np.zeros(count), np.vstack([normals, -normals]), margins
        )
        return offsets + step * units


def build_intervals(
    low: np.ndarray, high: np.ndarray, constraints: Sequence[LinearConstraint]
) -> Intervals:
    """Join the bounds `low` and `high` on each parameter's offset with `constraints`.

    Parallel conditions share one interval, since expectation propagation is exact for one interval
    and only approximate for two along the same direction.
    """
    directions, lows, highs = list(np.eye(len(low))), list(low), list(high)
    names: list[list[str]] = [[] for _ in directions]
    for name, margin, gradient in constraints:
        if not gradient.any():
            continue
        scale = gradient[np.flatnonzero(gradient)[0]]
        parallel = np.isclose(directions, gradient / scale, rtol=1e-9, atol=0).all(axis=1)
        row = int(np.append(parallel, True).argmax())
        if row == len(directions):
            directions.append(gradient / scale)
            lows.append(-np.inf)
            highs.append(np.inf)
            names.append([])
        if lows[row] < (end := -margin / scale) < highs[row]:
            (lows if scale > 0 else highs)[row] = end
            names[row].append(name)
    matrix = np.reshape(directions, (len(directions), len(low)))
    return Intervals(matrix, np.array(lows), np.array(highs), names)
