"""Window functions: the weights over ell or theta that define a data point."""

from typing import NamedTuple

import numpy as np

from limberjax.numerics.quadrature import build_bin_quadrature


class Window(NamedTuple):
    """A point that is the sum of `weights` times its statistic at `scales` (ell, or arcmin)."""

    scales: np.ndarray
    weights: np.ndarray


class TopHat(NamedTuple):
    """A point that is the weighted mean of its statistic over a bin.

    Attributes:
        low, high: The edges, in arcmin or in ell. The mean over ell runs over the integers from
            `low` up to but not including `high`.
        power: The weight is scale^power: 1 for modes or area, 0 for uniform (in ell only), and
            -1 for uniform in the logarithm.
    """

    low: float
    high: float
    power: int

    def build_window(self, harmonic: bool) -> Window:
        """Build the normalised weights on every integer ell, or on quadrature nodes in theta."""
        if not harmonic:
            return Window(*build_bin_quadrature(self.low, self.high, by_area=self.power == 1))
        ell = np.arange(np.ceil(self.low), self.high, dtype=float)
        return Window(ell, ell**self.power / np.sum(ell**self.power))
