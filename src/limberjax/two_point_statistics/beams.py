"""The tracers' beams, which multiply a spectrum before any statistic is taken of it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from limberjax.errors import InputError
from limberjax.two_point_statistics.binning import Band

# A beam that has fallen to this value may end below the highest multipole.
_NEGLIGIBLE_BEAM = 1e-3


class Beams(NamedTuple):
    """The beams of the tracers that have one, by tracer name, each as two rows: ell and beam."""

    tables: Mapping[str, np.ndarray]

    def select_names(self, tracers: Sequence[str]) -> tuple[str, ...]:
        """Select those of `tracers` that have a beam, sorted and with repeats."""
        return tuple(sorted(name for name in tracers if name in self.tables))

    def check_range(self, max_ell: float, tracers: Sequence[str]) -> None:
        """Raise if a beam of `tracers` ends below `max_ell` before it is negligible."""
        for name in self.select_names(tracers):
            last_ell, last_value = self.tables[name][:, -1]
            if max_ell > last_ell and abs(last_value) > _NEGLIGIBLE_BEAM:
                raise InputError(
                    f"The beam of {name} ends at ell = {last_ell:g}, but the data need {max_ell:g}."
                )

    def evaluate_product(self, ell: np.ndarray, tracers: Sequence[str]) -> np.ndarray:
        """Evaluate the product of the beams of `tracers`, which is 1 if they have none."""
        tables = (self.tables[name] for name in self.select_names(tracers))
        return np.prod([np.interp(ell, table[0], table[1], right=0) for table in tables], axis=0)

    def multiply_band(self, band: Band, tracers: Sequence[str]) -> Band:
        """Multiply the weights of `band` by the beams of `tracers`. Without any, return `band`."""
        if not self.select_names(tracers):
            return band
        self.check_range(band.ell.max(), tracers)
        return Band(band.ell, band.weights * self.evaluate_product(band.ell, tracers))
