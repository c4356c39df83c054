"""The B-mode terms of the data points, for the pairs of tracers whose models predict B-modes."""

from collections.abc import Sequence

import jax
import numpy as np

from limberjax.data.measurements import DataPoint, Measurements, Statistic
from limberjax.errors import InputError
from limberjax.projection.kernels import Pairs
from limberjax.tracers.probes import Tracer
from limberjax.two_point_statistics.base import ModeBands
from limberjax.two_point_statistics.binning import Band


def require_bb_points(measurements: Measurements | None) -> None:
    """Raise unless `measurements` has a BB point, as `model.fit_b_modes` requires."""
    if not (measurements and any(p.statistic is Statistic.CL_BB for p in measurements.points)):
        raise InputError("model.fit_b_modes is true, but the data have no BB points after cuts.")


class BModeTerms:
    """Further bands, on BB spectra, whose values are added to the points' E-mode values.

    Attributes:
        pairs: The pairs of tracers whose BB spectra are needed.
        bands: One for each point that has a B-mode term.
        spectrum_rows: The row of `ProjectedSpectra.limber` that each band reads.
    """

    def __init__(
        self,
        points: Sequence[DataPoint],
        point_bands: Sequence[ModeBands],
        pair_indices: Sequence[int],
        pairs: Pairs,
        tracers: Sequence[Tracer],
    ) -> None:
        has_b_modes = [all(tracers[index].has_b_modes for index in pair) for pair in pairs]
        bands_by_row: dict[int, Band] = {}
        for row, (e_mode, b_mode) in enumerate(point_bands):
            if b_mode is not None and has_b_modes[pair_indices[row]]:
                bands_by_row[row] = b_mode
            elif e_mode is None:
                raise InputError(
                    "model.fit_b_modes is true, but the model gives "
                    f"{' x '.join(points[row].tracers)} no B-modes. Give A2_IA or b_TA."
                )
        self._point_rows = np.array(list(bands_by_row), dtype=int)
        required, positions = np.unique(
            np.array(pair_indices)[self._point_rows], return_inverse=True
        )
        self.pairs = tuple(pairs[index] for index in required)
        self.bands = list(bands_by_row.values())
        self.spectrum_rows: list[int] = (len(pairs) + positions).tolist()

    def sum_modes(self, values: jax.Array) -> jax.Array:
        """Sum each point's terms. `values` has every point's E-mode term, and then `bands`'."""
        if not self.bands:
            return values
        return values[: -len(self.bands)].at[self._point_rows].add(values[-len(self.bands) :])
