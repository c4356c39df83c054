"""The linear map from spectra on shared multipoles to data points, fixed at set-up."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from limberjax.projection.ell_interpolation import (
    BaoRanges,
    EllInterpolation,
    build_ell_interpolation,
)


class Band(NamedTuple):
    """The weights of one data point on a spectrum at the multipoles `ell`.

    Points that have the same weights should share one object, which is then processed once.
    """

    ell: np.ndarray
    weights: np.ndarray


class Binning(NamedTuple):
    """The multipoles at which spectra are needed, and each band's weights on them.

    Attributes:
        ell: The multipoles, ascending.
        spectrum_rows: The index of the spectrum that each band reads.
        columns: If every band reads one multipole, its index in `ell`; otherwise None.
        weights: As [band] with `columns`, and otherwise as [band, ell].
    """

    ell: np.ndarray
    spectrum_rows: np.ndarray
    columns: np.ndarray | None
    weights: np.ndarray

    @classmethod
    def from_interpolation(
        cls, interpolation: EllInterpolation, bands: Sequence[Band], spectrum_rows: Sequence[int]
    ) -> Self:
        """Build the dense binning of `bands`, whose multipoles `interpolation` must provide."""
        requested_ell, ell, matrix = interpolation
        weights_by_id = {
            key: band.weights @ matrix[np.searchsorted(requested_ell, band.ell)]
            for key, band in {id(band): band for band in bands}.items()
        }
        weights = np.array([weights_by_id[id(band)] for band in bands])
        return cls(ell, np.array(spectrum_rows), None, weights)

    def __call__(self, spectra: jax.Array) -> jax.Array:
        """Compute each band's value, from spectra of shape [spectrum, ell]."""
        if self.columns is not None:
            return self.weights * spectra.ravel()[self.spectrum_rows * len(self.ell) + self.columns]
        return jnp.einsum("pl,pl->p", self.weights, spectra[self.spectrum_rows])


def collect_requested_ell(bands: Sequence[Band]) -> np.ndarray:
    """Collect every multipole that a band reads, ascending."""
    return np.unique(np.concatenate(list({id(band.ell): band.ell for band in bands}.values())))


def build_binning(
    bands: Sequence[Band], spectrum_rows: Sequence[int], bao_ranges: BaoRanges, accuracy: float
) -> Binning:
    """Build the binning with the fewest multipoles. Each band reads one of `spectrum_rows`."""
    interpolation = build_ell_interpolation(collect_requested_ell(bands), bao_ranges, accuracy)
    if interpolation.ell is interpolation.requested_ell and all(
        len(band.ell) == 1 for band in bands
    ):
        columns = np.searchsorted(interpolation.ell, [band.ell[0] for band in bands])
        weights = np.array([band.weights[0] for band in bands])
        return Binning(interpolation.ell, np.array(spectrum_rows), columns, weights)
    return Binning.from_interpolation(interpolation, bands, spectrum_rows)
