"""The prediction for a set of two-point measurements."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Self

import jax
import numpy as np

from limberjax.cosmology import Cosmology, raise_if_nan
from limberjax.data.covariance_matrix import Covariance
from limberjax.data.measurements import DataPoint
from limberjax.errors import InputError
from limberjax.likelihoods.two_point.b_modes import BModeTerms
from limberjax.likelihoods.two_point.non_limber import Chi2Function, LimberChoice, NonLimberPlanner
from limberjax.likelihoods.two_point.point_mass import PointMasses
from limberjax.likelihoods.two_point.tracer_model import TracerModel
from limberjax.parameters.space import ParameterValues
from limberjax.projection.ell_interpolation import get_bao_redshift_ranges
from limberjax.projection.kernels import Pairs, stack_tracers
from limberjax.projection.projector import Projector
from limberjax.projection.redshift_grid import GridRequirements, build_redshift_grid
from limberjax.projection.spectra import MAX_TRACERS
from limberjax.solved_cosmology import SolvedCosmology
from limberjax.tracers.probes import Tracer
from limberjax.two_point_statistics.beams import Beams
from limberjax.two_point_statistics.binning import Binning, build_binning
from limberjax.two_point_statistics.registry import build_point_bands
from limberjax.validity import Limit, check_limits


class TwoPointModel:
    """From parameters to data points: tracers, their projection, the statistics and point masses.

    It uses Limber's approximation at every ell until `with_non_limber` is called.

    Args:
        points: The data points to predict.
        tracers: The model of each tracer that they name.
        reference: Valid parameter values, at which the grids are chosen.
        accuracy: The factor on the size of every grid.
        signal_to_noise: That of the two-point data. More precise data get finer grids.
    """

    def __init__(
        self,
        points: Sequence[DataPoint],
        tracers: Mapping[str, TracerModel],
        reference: ParameterValues,
        accuracy: float,
        signal_to_noise: float,
    ) -> None:
        check_limits([Limit("The number of tracers", len(tracers), 1, MAX_TRACERS)], "limberjax")
        self._tracer_models, self._accuracy = list(tracers.values()), accuracy
        reference_tracers = self.build_tracers(reference)
        pairs, pair_indices = _index_pairs(points, list(tracers), reference_tracers)
        beams = Beams({name: one.beam for name, one in tracers.items() if one.beam is not None})
        point_bands = build_point_bands(points, beams)
        e_mode_bands = [bands.build_e_mode_band() for bands in point_bands]
        self._b_modes = BModeTerms(points, point_bands, pair_indices, pairs, reference_tracers)
        # Numerical errors must stay far below the noise. They fall as the sixth power of the step
        # in ell, and as at least the fourth power of the step in redshift.
        ell_accuracy = accuracy * np.clip((signal_to_noise / 1000) ** (1 / 6), 0.85, 1.5)
        redshift_accuracy = accuracy * np.clip((signal_to_noise / 150) ** (1 / 4), 1, 2)
        self.binning = build_binning(
            e_mode_bands + self._b_modes.bands,
            pair_indices + self._b_modes.spectrum_rows,
            get_bao_redshift_ranges(reference_tracers),
            ell_accuracy,
        )
        photo_z_ranges = (model.photo_z_range for model in self._tracer_models)
        self._requirements = tuple(
            map(GridRequirements.from_tracer, reference_tracers, photo_z_ranges)
        )
        # The lowest multipoles of a window or a correlation function have negligible weight.
        ell_min = float(max(self.binning.ell[0], 2 if self.binning.columns is not None else 8))
        grid = build_redshift_grid(
            self._requirements, ell_min, redshift_accuracy, round_up_size=False
        )
        self._projector = Projector(grid, self.binning.ell, pairs, self._b_modes.pairs)
        self._point_masses = PointMasses(points, tracers, grid)
        self._planner = NonLimberPlanner(
            reference_tracers, pairs, pair_indices, e_mode_bands, ell_accuracy
        )
        self._non_limber_binning: Binning | None = None

    @property
    def redshifts(self) -> np.ndarray:
        """The redshifts at which the model reads P(k, z)."""
        return np.asarray(self._projector.redshift_grid.coarse_z)

    def with_non_limber(self, limber_above: float) -> Self:
        """Return a copy that is non-Limber up to `limber_above`; 0 is Limber at every ell."""
        model = copy.copy(self)
        model._non_limber_binning = binning = self._planner.build_binning(limber_above)
        if binning is None:
            model._projector = replace(self._projector, fftlog_grid=None)
        else:
            model._projector = self._projector.with_non_limber(
                self._requirements, binning.ell, self._accuracy, round_up_size=False
            )
        return model

    def select_limber_above(
        self,
        inputs: Sequence[tuple[Cosmology, ParameterValues]],
        compute_chi2: Chi2Function,
        current: float = 0.0,
    ) -> LimberChoice:
        """Call `NonLimberPlanner.select_limber_above` with the tracers at each of `inputs`."""
        return self._planner.select_limber_above(
            [(cosmology, self.build_tracers(values)) for cosmology, values in inputs],
            lambda errors: compute_chi2(raise_if_nan(errors, inputs[0][0], self.redshifts)),
            current,
        )

    def compute_point_mass_covariance(
        self, cosmology: Cosmology, values: ParameterValues
    ) -> "Covariance | None":
        """Compute the [point, point] covariance of marginalised point masses; None without any."""
        if not self._point_masses.in_covariance:
            return None
        return self._point_masses.compute_covariance(cosmology, values)

    def build_tracers(self, values: ParameterValues) -> list[Tracer]:
        """Build the tracers at these parameter values."""
        return [model.build_tracer(values) for model in self._tracer_models]

    def __call__(self, cosmology: SolvedCosmology, values: ParameterValues) -> jax.Array:
        """Compute the theory at each point. The cosmology's range is not checked."""
        batches = stack_tracers(self.build_tracers(values))
        spectra = self._projector(cosmology, batches)
        theory = self._b_modes.sum_modes(self.binning(spectra.limber))
        if self._non_limber_binning is not None:
            assert spectra.non_limber_correction is not None
            theory += self._non_limber_binning(spectra.non_limber_correction)
        if self._point_masses.in_theory:
            theory += self._point_masses.compute_shear(spectra.sight, batches, values)
        return theory


def _index_pairs(
    points: Sequence[DataPoint], names: Sequence[str], tracers: Sequence[Tracer]
) -> tuple[Pairs, list[int]]:
    """Find the distinct pairs of tracer indices, and the index of each point's pair."""
    tracer_index = {name: index for index, name in enumerate(names)}
    pairs: dict[tuple[int, int], int] = {}
    pair_indices = []
    for point in points:
        first, second = sorted(tracer_index[name] for name in point.tracers)
        if point.spin2_count not in (None, tracers[first].is_shear + tracers[second].is_shear):
            raise InputError(
                f"The data type of {' x '.join(point.tracers)} has {point.spin2_count} fields of "
                "spin 2, which contradicts the kinds of those tracers. Set kind under tracers."
            )
        pair_indices.append(pairs.setdefault((first, second), len(pairs)))
    return tuple(pairs), pair_indices
