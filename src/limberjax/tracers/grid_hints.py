"""The support and sharp features of a radial profile, which set the redshift grid."""

from dataclasses import dataclass
from typing import Self

import numpy as np

# A tail that holds less than this fraction of the profile gets no nodes.
_NEGLIGIBLE_TAIL = 1e-7
_CENTRAL_RANGE_TAIL = 1e-3
# The step that resolves curvature, as a fraction of its scale sqrt(peak / |n''|).
_STEP_PER_CURVATURE_SCALE = 0.35
# The step at a full-height jump, as a fraction of the profile's width.
_STEP_AT_JUMP = 1e-3
# Discontinuities below this fraction of the peak are not listed in `GridHints.jumps`.
_MIN_JUMP = 3e-3
MAX_ALIASED_JUMP = 0.03
"""The largest discontinuity, as a fraction of the peak, that needs no anti-aliasing."""


@dataclass(frozen=True)
class GridHints:
    """The extent and the sharp features of a profile. It is hashable, so it survives `jit`."""

    support: tuple[float, float]
    """The redshifts outside which the profile is negligible."""
    central_range: tuple[float, float]
    """The redshifts that hold nearly all of its square."""
    _features: bytes
    _jumps: bytes = b""
    is_from_values: bool = True
    """False if the values were traced, so that only their redshifts are known."""

    @classmethod
    def from_samples(cls, z: np.ndarray, values: np.ndarray | None) -> Self:
        """Build from point samples. Traced values may have features as fine as their spacing."""
        if values is None:
            return cls._from_knots(z)
        height = values / np.abs(values).max()
        steps = _compute_curvature_steps(z, height)
        mean_height = (np.abs(height[1:]) + np.abs(height[:-1])) / 2
        return cls._from_features(z, mean_height, z[1:-1], steps, z[[0, -1]], height[[0, -1]])

    @classmethod
    def from_steps(cls, edges: np.ndarray, heights: np.ndarray | None) -> Self:
        """Build from a profile that is constant between edges."""
        if heights is None:
            return cls._from_knots(edges)
        height = heights / np.abs(heights).max()
        jumps = np.diff(height, prepend=0, append=0)
        return cls._from_features(edges, np.abs(height), np.empty(0), np.empty(0), edges, jumps)

    @property
    def features(self) -> np.ndarray:
        """Two rows: redshifts, and the largest step that resolves the profile at each."""
        return np.frombuffer(self._features).reshape(2, -1)

    @property
    def jumps(self) -> np.ndarray:
        """Two rows: the redshifts of discontinuities, and their heights as fractions of the peak.

        They include any at z <= 0, which a shift may expose.
        """
        return np.frombuffer(self._jumps).reshape(2, -1)

    @classmethod
    def _from_knots(cls, z: np.ndarray) -> Self:
        ends = (float(z[0]), float(z[-1]))
        steps = np.maximum(np.gradient(z), (z[-1] - z[0]) / 400)
        jumps = np.array([ends, (1.0, 1.0)]).tobytes()
        return cls(ends, ends, np.array([z, steps]).tobytes(), jumps, is_from_values=False)

    @classmethod
    def _from_features(
        cls,
        edges: np.ndarray,
        height: np.ndarray,
        curvature_z: np.ndarray,
        curvature_steps: np.ndarray,
        jump_z: np.ndarray,
        jumps: np.ndarray,
    ) -> Self:
        area = height * np.diff(edges)
        finest = _STEP_AT_JUMP * area.sum()
        z = np.concatenate([curvature_z, jump_z])
        steps = np.concatenate([np.maximum(curvature_steps, finest), finest / (jumps**2 + 1e-12)])
        return cls(
            _find_central_range(edges, area, _NEGLIGIBLE_TAIL),
            _find_central_range(edges, area * height, _CENTRAL_RANGE_TAIL),
            _select_sharp_features(z, steps).tobytes(),
            np.array([jump_z, np.abs(jumps)])[:, np.abs(jumps) >= _MIN_JUMP].tobytes(),
        )


def find_table_features(z: np.ndarray, values: np.ndarray | None) -> np.ndarray:
    """Find the sharp features of a table such as b(z), in the form of `GridHints.features`.

    Unknown values may have features as fine as their spacing, and a step between two close knots.
    """
    if values is not None:
        steps = _compute_curvature_steps(z, values / (np.abs(values).max() or 1.0))
    else:
        width = np.diff(z)
        narrower, wider = np.sort([width[:-1], width[1:]], axis=0)
        steps = np.where(wider > 2 * narrower, narrower, np.maximum(narrower, np.ptp(z) / 400))
    return _select_sharp_features(z[1:-1], steps)


def _compute_curvature_steps(z: np.ndarray, height: np.ndarray) -> np.ndarray:
    """Compute the step that resolves the curvature at each inner knot, for a peak height of 1."""
    width = np.diff(z)
    curvature = np.abs(np.diff(np.diff(height) / width)) * 2 / (width[1:] + width[:-1])
    return _STEP_PER_CURVATURE_SCALE / np.sqrt(curvature + 1e-12)


def _select_sharp_features(z: np.ndarray, steps: np.ndarray) -> np.ndarray:
    return np.array([z, steps])[:, (steps < 0.1 * (1 + z)) & (z > 0)]


def _find_central_range(edges: np.ndarray, area: np.ndarray, tail: float) -> tuple[float, float]:
    cumulative_fraction = np.cumsum(area) / area.sum()
    first, last = np.searchsorted(cumulative_fraction, [tail, 1 - tail])
    return float(edges[first]), float(edges[last + 1])
