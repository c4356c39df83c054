"""Angular power spectra at one multipole, or averaged over a window or a top hat in ell."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from limberjax.data.measurements import DataPoint
from limberjax.data.windows import TopHat
from limberjax.errors import InputError
from limberjax.numerics.interpolation import evaluate_lagrange_basis
from limberjax.projection.spectra import ELL_MAX
from limberjax.two_point_statistics.base import ModeBands, TwoPointStatistic, build_validated_window
from limberjax.two_point_statistics.beams import Beams
from limberjax.two_point_statistics.binning import Band

_TopHatKey: TypeAlias = tuple[TopHat, tuple[str, ...]]
"""A top hat in ell, and the tracers whose beams multiply it."""

MAX_TOP_HAT_ELL = 1e6
# Top hats with more multipoles than this, in total, share interpolation nodes.
_MAX_EXPLICIT_TERMS = 50_000
_SEGMENTS_PER_OCTAVE = 8
_SEGMENT_NODES = (np.polynomial.legendre.leggauss(8)[0] + 1) / 2


@dataclass(frozen=True)
class WindowedSpectrum(TwoPointStatistic):
    """C_ell summed over each point's window; with `is_b_mode`, C_ell^BB."""

    is_b_mode: bool = False

    def compute_weights(self, points: Sequence[DataPoint]) -> list[ModeBands]:
        windows = (build_validated_window(point, "ell", (0, ELL_MAX)) for point in points)
        return [self._assign_mode(Band(*window)) for window in windows]

    def build_bands(self, points: Sequence[DataPoint], beams: Beams) -> list[ModeBands]:
        # Wide top hats are compressed, and the beams must be applied before that.
        keys: dict[int, _TopHatKey] = {}
        for row, point in enumerate(points):
            if isinstance(point.window, TopHat):
                _check_top_hat(point.window, point)
                beams.check_range(np.ceil(point.window.high) - 1, point.tracers)
                keys[row] = point.window, beams.select_names(point.tracers)
        top_hat_bands = _build_top_hat_bands(list(dict.fromkeys(keys.values())), beams)
        other_points = [point for row, point in enumerate(points) if row not in keys]
        other_bands = iter(super().build_bands(other_points, beams))
        return [
            self._assign_mode(top_hat_bands[keys[row]]) if row in keys else next(other_bands)
            for row in range(len(points))
        ]

    def _assign_mode(self, band: Band) -> ModeBands:
        return ModeBands(None, band) if self.is_b_mode else ModeBands(band)


def _check_top_hat(top_hat: TopHat, point: DataPoint) -> None:
    low, high, power = top_hat
    label = f"The point {point.format_label()} has a top-hat window from {low:g} to {high:g}"
    if high > MAX_TOP_HAT_ELL:
        raise InputError(f"{label}; the limit is ell = {MAX_TOP_HAT_ELL:,.0f} (1e6).")
    # The weights ell and 1 / ell are zero and infinite at ell = 0.
    if not (low >= 0 and max(np.ceil(low), power) < high and (low > 0 or power >= 0)):
        raise InputError(
            f"{label}, which are invalid edges: they must be >= 0 (> 0 for logarithmic "
            "weights) and enclose an integer ell of non-zero weight."
        )


def _build_top_hat_bands(keys: Sequence[_TopHatKey], beams: Beams) -> dict[_TopHatKey, Band]:
    if sum(top_hat.high - top_hat.low for top_hat, _ in keys) > _MAX_EXPLICIT_TERMS:
        return _compress_top_hats(keys, beams)
    bands = {}
    for top_hat, names in keys:
        ell, weights = top_hat.build_window(harmonic=True)
        bands[top_hat, names] = Band(ell, weights * beams.evaluate_product(ell, names))
    return bands


def _compress_top_hats(keys: Sequence[_TopHatKey], beams: Beams) -> dict[_TopHatKey, Band]:
    """Build bands on at most about 1000 shared multipoles, however wide the top hats are.

    The spectrum is taken as a polynomial on each short segment of ell. The weights and beams are
    summed against each Lagrange polynomial at every integer ell, so they need not be smooth.
    """
    starts, stops = np.ceil([top_hat[:2] for top_hat, _ in keys]).astype(int).T
    min_ell, max_ell = max(starts.min(), 1), stops.max()
    count = int(_SEGMENTS_PER_OCTAVE * np.log2(max_ell / min_ell)) + 2
    boundaries = np.union1d(np.geomspace(min_ell, max_ell, count).round(), [starts.min()])
    groups = defaultdict(list)
    for row, (top_hat, names) in enumerate(keys):
        groups[top_hat.power, names].append(row)

    all_nodes, all_weights, totals = [], [], np.zeros(len(keys))
    for start, stop in pairwise(boundaries.astype(int)):
        ell = np.arange(start, stop, dtype=float)
        nodes = ell if len(ell) <= len(_SEGMENT_NODES) else start + np.ptp(ell) * _SEGMENT_NODES
        basis = np.eye(len(ell)) if nodes is ell else evaluate_lagrange_basis(nodes, ell)
        weights = np.zeros((len(keys), len(nodes)))
        for (power, names), rows in groups.items():
            first, last = np.clip([starts[rows] - start, stops[rows] - start], 0, len(ell))
            if (first == last).all():
                continue
            density = (np.maximum(ell, 1) if power < 0 else ell) ** power
            terms = (density * beams.evaluate_product(ell, names))[:, None] * basis
            sums = np.pad(np.cumsum(np.column_stack([density, terms]), axis=0), [(1, 0), (0, 0)])
            totals[rows] += sums[last, 0] - sums[first, 0]
            weights[rows] = sums[last, 1:] - sums[first, 1:]
        all_nodes.append(nodes)
        all_weights.append(weights)
    nodes, weights = np.concatenate(all_nodes), np.concatenate(all_weights, axis=1)
    weights /= totals[:, None]
    return {key: Band(nodes, row) for key, row in zip(keys, weights, strict=True)}
