"""The non-Limber correction of a data vector: its range in ell, and each point's weights on it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from limberjax.cosmology import Cosmology
from limberjax.projection.ell_interpolation import EllInterpolation, get_bao_redshift_ranges
from limberjax.projection.kernels import Pairs
from limberjax.projection.non_limber_taper import compute_non_limber_taper, select_non_limber_ell
from limberjax.projection.spectra import evaluate_non_limber_correction
from limberjax.tracers.probes import Tracer
from limberjax.two_point_statistics.binning import Band, Binning, collect_requested_ell

MAX_DELTA_CHI2 = 0.2
# Once the non-Limber correction is enabled, raising limber_above adds little run time.
_TARGET_DELTA_CHI2 = MAX_DELTA_CHI2 / 2
_CANDIDATES = np.outer(10.0 ** np.arange(1, 7), [1, 1.5, 2, 3, 4, 5, 7]).ravel()
# Limber's error is measured up to this ell, and over all of the data only where needed.
_DEFAULT_ELL_MAX = 4000.0

TheoryInputs: TypeAlias = tuple[Cosmology, Sequence[Tracer]]
Chi2Function: TypeAlias = Callable[[np.ndarray], np.ndarray]


class LimberChoice(NamedTuple):
    """A measured `limber_above`, and the note that reports the measurement."""

    limber_above: float
    note: str


@dataclass(frozen=True)
class NonLimberPlanner:
    """Measures the error of Limber's approximation in the data, and bins the correction.

    Attributes:
        tracers: The tracers at the reference parameters.
        pairs: The tracer indices of each spectrum.
        pair_indices: The spectrum that each data point reads.
        bands: Each point's weights on that spectrum.
        ell_accuracy: The factor on the number of multipoles.
    """

    tracers: Sequence[Tracer]
    pairs: Pairs
    pair_indices: Sequence[int]
    bands: Sequence[Band]
    ell_accuracy: float

    def build_binning(self, limber_above: float) -> Binning | None:
        """Build each point's weights on the correction; None if no point reads so low an ell."""
        if not limber_above or (interpolation := self._build_interpolation(limber_above)) is None:
            return None
        return Binning.from_interpolation(interpolation, self.bands, self.pair_indices)

    def select_limber_above(
        self, inputs: Sequence[TheoryInputs], compute_chi2: Chi2Function, current: float = 0.0
    ) -> LimberChoice:
        """Select the lowest `limber_above` whose error is tolerable for every one of `inputs`.

        Args:
            inputs: The cosmology and the tracers at each parameter vector that is checked.
            compute_chi2: The delta chi2 of each row of a [row, point] matrix of theory errors.
            current: The present choice. It is kept if it leaves at most `MAX_DELTA_CHI2`, and is
                never lowered.
        """
        data_ell_max = float(np.ceil(collect_requested_ell(self.bands)[-1]))
        # An error that persists above this ell may continue beyond the default range.
        high_ell = _DEFAULT_ELL_MAX / 2
        has_high_band = any(band.ell.min() > high_ell for band in self.bands)
        if not has_high_band and current <= high_ell:
            choice = self._select_up_to(_DEFAULT_ELL_MAX, inputs, compute_chi2, current)
            if choice.limber_above <= high_ell or data_ell_max <= _DEFAULT_ELL_MAX:
                return choice
        return self._select_up_to(
            max(data_ell_max, _DEFAULT_ELL_MAX), inputs, compute_chi2, current
        )

    def _select_up_to(
        self,
        ell_max: float,
        inputs: Sequence[TheoryInputs],
        compute_chi2: Chi2Function,
        current: float,
    ) -> LimberChoice:
        """`select_limber_above`, against spectra that are non-Limber up to `ell_max`."""
        interpolation = self._build_interpolation(ell_max)
        assert interpolation is not None
        candidates = np.unique([0.0, current, *_CANDIDATES[ell_max > _CANDIDATES], ell_max])
        requested_ell = interpolation.requested_ell
        tapers = [compute_non_limber_taper(requested_ell, ell) for ell in candidates[1:]]
        omitted = 1 - np.array([0 * requested_ell, *tapers]).T
        errors = [self._compute_errors(point, interpolation, omitted) for point in inputs]
        delta_chi2 = np.max([compute_chi2(error) for error in errors], axis=0)

        index = int(np.searchsorted(candidates, current))
        if delta_chi2[index] > MAX_DELTA_CHI2:
            is_adequate = (delta_chi2 <= _TARGET_DELTA_CHI2) | (candidates == candidates[-1])
            index += int(np.argmax(is_adequate[index:]))
        limber_above = float(candidates[index])
        measurement = f"Limber's approximation is off by delta chi2 = {delta_chi2[0]:.2g} here"
        if not limber_above:
            return LimberChoice(
                0.0, f"{measurement}, so it is used at every ell (model.limber_above: 0)"
            )
        return LimberChoice(
            limber_above,
            f"{measurement}, so spectra are non-Limber up to model.limber_above: {limber_above:g}, "
            f"which leaves {delta_chi2[index]:.2g}",
        )

    def _compute_errors(
        self, inputs: TheoryInputs, interpolation: EllInterpolation, omitted: np.ndarray
    ) -> np.ndarray:
        """Compute each data point's error, as [candidate, point].

        `omitted` is the fraction of the non-Limber correction left out, as [ell, candidate].
        """
        at_nodes = evaluate_non_limber_correction(*inputs, self.pairs, interpolation.ell)
        corrections = np.asarray(at_nodes) @ interpolation.interpolation_matrix.T
        errors = []
        for band, pair in zip(self.bands, self.pair_indices, strict=True):
            rows = np.searchsorted(interpolation.requested_ell, band.ell)
            errors.append((band.weights * corrections[pair, rows]) @ omitted[rows])
        return np.transpose(errors)

    def _build_interpolation(self, limber_above: float) -> EllInterpolation | None:
        requested_ell, bao_ranges = (
            collect_requested_ell(self.bands),
            get_bao_redshift_ranges(self.tracers),
        )
        return select_non_limber_ell(requested_ell, limber_above, bao_ranges, self.ell_accuracy)
