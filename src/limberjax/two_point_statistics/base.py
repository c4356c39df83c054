"""`TwoPointStatistic`: a linear function of the E- and B-mode spectra of two tracers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from limberjax.data.measurements import DataPoint
from limberjax.data.windows import Window
from limberjax.errors import InputError
from limberjax.two_point_statistics.beams import Beams
from limberjax.two_point_statistics.binning import Band


class ModeBands(NamedTuple):
    """One data point: `e_mode` applied to C_ell, plus `b_mode` applied to C_ell^BB.

    The two may have different multipoles.

    Attributes:
        e_mode: The weights on the spectrum of the tracers' scalar fields or E-modes. It is None
            for a point that measures B-modes alone, which the model must then predict.
        b_mode: The weights on the BB spectrum, if any. They apply where the model has B-modes.
    """

    e_mode: Band | None
    b_mode: Band | None = None

    def build_e_mode_band(self) -> Band:
        """Return `e_mode`, or zero weights on the multipoles of `b_mode` if it is None."""
        if self.e_mode is not None:
            return self.e_mode
        assert self.b_mode is not None
        return Band(self.b_mode.ell, np.zeros_like(self.b_mode.weights))


class TwoPointStatistic(ABC):
    """The weights over ell of one kind of data point, computed once at set-up.

    A new statistic defines `compute_weights`, and has an entry in `registry.STATISTICS`.
    """

    @abstractmethod
    def compute_weights(self, points: Sequence[DataPoint]) -> list[ModeBands]:
        """Compute the weights of each of `points`, without beams. Bad windows raise InputError."""

    def build_bands(self, points: Sequence[DataPoint], beams: Beams) -> list[ModeBands]:
        """Build the weights of each of `points`, times the beams of its tracers."""
        return [
            ModeBands(*(band and beams.multiply_band(band, point.tracers) for band in bands))
            for point, bands in zip(points, self.compute_weights(points), strict=True)
        ]

    def compute_point_mass_response(self, point: DataPoint) -> float:
        """Compute the value of `point` for a tangential shear of 1 / theta^2, theta in radians.

        It is 0 for a statistic that does not model the point mass of a lens.
        """
        return 0.0


def build_validated_window(point: DataPoint, variable: str, bounds: tuple[float, float]) -> Window:
    """Build the window of `point`, which must be finite and have `variable` within `bounds`."""
    window, (low, high) = point.build_window(), bounds
    label = f"The point {point.format_label()}"
    if not (len(window.weights) and np.isfinite(window.weights).all()):
        raise InputError(f"{label} has a window that is empty or not finite, or has invalid edges.")
    if not low <= window.scales.min() <= window.scales.max() <= high:
        raise InputError(f"{label} extends outside the range of {variable}, {low:g} to {high:g}.")
    return window
