"""The likelihood of all two-point data of a config."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from limberjax.cosmology import Cosmology, raise_if_nan
from limberjax.data.measurements import Measurements, group_rows_by_spectrum
from limberjax.data.sacc_file import write_sacc
from limberjax.errors import InputError
from limberjax.likelihoods.gaussian import FactorizedGaussian
from limberjax.likelihoods.part import (
    ExportedData,
    GaussianPart,
    LimitGroups,
    ParameterPoint,
    PartInputs,
    check_table_redshifts,
)
from limberjax.likelihoods.two_point.b_modes import require_bb_points
from limberjax.likelihoods.two_point.covariance_correction import (
    correct_covariance,
    count_fitted_parameters,
)
from limberjax.likelihoods.two_point.data_sets import (
    DataSet,
    format_shared_file_notes,
    join_data_sets,
    read_data_sets,
)
from limberjax.likelihoods.two_point.entry import TwoPointEntry
from limberjax.likelihoods.two_point.model import TwoPointModel
from limberjax.likelihoods.two_point.photo_z_priors import format_photo_z_notes
from limberjax.likelihoods.two_point.tracer_model import build_tracer_models, merge_tracer_configs
from limberjax.parameters.priors import JointPrior
from limberjax.parameters.space import ParameterSpace, ParameterValues
from limberjax.solved_cosmology import SolvedCosmology

SACC_SUFFIXES = (".fits", ".sacc")


class TwoPointPart(GaussianPart):
    """All two-point entries as option likelihood, so that they share tracers and option projection.

    Attributes:
        measurements: The data after cuts and covariance corrections.
        tracer_options: The options of each tracer.
        model: The prediction for `measurements`.
        limber_above: The multipole above which Limber's approximation is used.
        is_limber_above_measured: Whether the config left `limber_above` to be measured.
    """

    schema = TwoPointEntry
    data_keys = ("sacc", "twopoint")
    joins_entries = True
    name = "two_point"
    reads = frozenset({"background", "nonlinear"})

    def __init__(self, inputs: PartInputs) -> None:
        super().__init__(inputs)
        config, measurements = inputs.config, inputs.measurements
        self._data_sets: dict[str, DataSet] = {}
        if measurements is None:
            self._data_sets, self.tracer_options = read_data_sets(config)
            separate = (data_set.measurements for data_set in self._data_sets.values())
            measurements = join_data_sets(separate, self.tracer_options)
        else:
            self.tracer_options = merge_tracer_configs(list(measurements.tracers), config.tracers)
        self.measurements: Measurements = measurements
        self._model_config, self._given_parameters = config.model, config.parameters
        if config.model.fit_b_modes:
            require_bb_points(measurements)
        self.is_limber_above_measured = config.model.limber_above is None
        self.limber_above: float = config.model.limber_above or 0.0
        self.labels = [
            f"{point.statistic} of {' x '.join(sorted(point.tracers))} at {point.scale:.6g}"
            for point in measurements.points
        ]

    @classmethod
    def from_inputs(cls, inputs: PartInputs) -> Self | None:
        """Build the part. Without two-point data, reject the options that only they read."""
        if inputs.entries or inputs.measurements is not None:
            return cls(inputs)
        if inputs.config.tracers:
            raise InputError(
                f"tracers has {', '.join(inputs.config.tracers)}, but data has no two-point entry."
            )
        # Stored runs of f sigma8 data may state it, so there it gives a note instead.
        limber_above = inputs.config.model.limber_above
        if limber_above and all(entry.fsigma8 is None for entry in inputs.config.data_sets):
            raise InputError(
                f"model.limber_above is {limber_above:g}, but data has no two-point entry."
            )
        if inputs.config.model.fit_b_modes:
            require_bb_points(None)
        return None

    def declare_parameters(self, space: ParameterSpace) -> None:
        """Declare the parameters of each tracer."""
        self._space = space
        self._tracers = build_tracer_models(self.measurements.tracers, self.tracer_options, space)

    def finish_setup(
        self, reference: ParameterPoint, space: ParameterSpace, prior: JointPrior
    ) -> None:
        """Complete the covariance, choose the grids, and measure `limber_above` if it is unset."""
        inflation = self._correct_data_sets(space, prior) if self._data_sets else None
        data, covariance = self.measurements.values, self.measurements.covariance
        self.gaussian = FactorizedGaussian(data, covariance, variance_inflation=inflation)
        self.notes = list(self.measurements.notes)
        self.model = TwoPointModel(
            self.measurements.points,
            self._tracers,
            reference.values,
            self._model_config.accuracy,
            self.gaussian.signal_to_noise,
        )
        if self._model_config.has_power_table:
            check_table_redshifts(reference.cosmology, self.model.redshifts)
        if (point_masses := self.model.compute_point_mass_covariance(*reference)) is not None:
            self.gaussian = FactorizedGaussian(
                data, covariance + point_masses, variance_inflation=inflation
            )
            self.notes.append("Point masses are marginalised: the covariance includes them")
        if self.is_limber_above_measured:
            self.limber_above, self.approximation_note = self._select_limber_above([reference])
        self.model = self.model.with_non_limber(self.limber_above)

    def refine_approximation(self, points: Sequence[ParameterPoint]) -> Self | None:
        """Return a copy with a higher measured `limber_above`, if `points` need option."""
        if not self.is_limber_above_measured:
            return None
        limber_above, note = self._select_limber_above(points)
        if limber_above == self.limber_above:
            return None
        note = f"Measured again away from the centre of the priors: {note}"
        return self.with_limber_above(limber_above, note)

    def with_limber_above(self, limber_above: float, note: str) -> Self:
        """Return a copy that is non-Limber up to `limber_above`, with `note` as its report."""
        part = copy.copy(self)
        part.limber_above, part.approximation_note = limber_above, note
        part.model = self.model.with_non_limber(limber_above)
        return part

    def update_config(self, config: Any) -> Any:
        """Record `limber_above`, and each entry's default for `bin_average`."""
        entries = {key: data_set.entry for key, data_set in self._data_sets.items()}
        return config.with_data_entries(entries).with_limber_above(self.limber_above)

    def collect_limits(self, point: ParameterPoint) -> LimitGroups:
        """Collect the ranges of the tracers' models."""
        for tracer in self._tracers.values():
            yield from tracer.compute_limits(point.values)

    def compute_theory(self, cosmo: SolvedCosmology, values: ParameterValues) -> jax.Array:
        """Compute the binned two-point statistics."""
        return self.model(cosmo, values)

    def export_data(self, data: np.ndarray, output: Path, description: str) -> ExportedData:
        """Describe a SACC file at `output` with the points, windows and covariance after cuts."""
        if output.suffix.lower() not in SACC_SUFFIXES:
            raise InputError(
                f"The output {output} must be a file whose name ends in .fits or .sacc."
            )
        names = self.measurements.tracers
        for name in names:
            if not (name.isascii() and name.isprintable()):
                raise InputError(
                    f"The tracer name {name!r} cannot be stored in a FITS file, which allows only "
                    "printable ASCII characters: rename its sample or prefix."
                )
        as_stored = any(entry.windows == "as_stored" for entry, _ in self._data_sets.values())
        measurements = replace(self.measurements, values=data)
        # The file omits dropped tracers, so a key or pattern under `tracers` may match none.
        options = {name: option for name, option in self.tracer_options.items() if name in names}
        parameters = self._given_parameters | self._build_prefix_aliases()
        return ExportedData(
            {"sacc": Path(output.name), "windows": "as_stored" if as_stored else None},
            {output: lambda path: write_sacc(measurements, path, description)},
            {"tracers": options, "parameters": parameters} if self._data_sets else {},
        )

    def draw_noise(self, rng: np.random.Generator) -> np.ndarray:
        """Draw from the covariance of the file, which has no term for marginalised point masses."""
        gaussian = FactorizedGaussian(self.measurements.values, self.measurements.covariance)
        return gaussian.unwhiten_residuals(rng.standard_normal(len(self.labels)))

    def group_rows(self) -> dict[tuple[str, ...], np.ndarray]:
        """Group the points by (statistic, tracer, tracer)."""
        spectra = group_rows_by_spectrum(self.measurements.points)
        return {(str(statistic), *pair): rows for (statistic, *pair), rows in spectra.items()}

    def raise_nan_cause(self, theory: jax.Array, cosmology: Cosmology) -> None:
        """Raise an error that names the model that is undefined."""
        raise_if_nan(theory, cosmology, self.model.redshifts)

    def _build_prefix_aliases(self) -> dict[str, str]:
        """Map `<tracer>_<name>` to each `<prefix><name>` that the tracer reads.

        One SACC file has no data-set prefixes, so its config must name each tracer's parameter.
        """
        aliases = {}
        for tracer, table in self.measurements.tracers.items():
            for shared_name in self._space.declared_names if table.prefix else ():
                own_name = f"{tracer}_{shared_name.removeprefix(table.prefix)}"
                is_unset = self._space.is_declared(own_name) and own_name not in self._space
                if shared_name.startswith(table.prefix) and is_unset:
                    aliases[own_name] = shared_name
        return aliases

    def _correct_data_sets(self, space: ParameterSpace, prior: JointPrior) -> np.ndarray:
        """Apply what depends on the priors to `measurements`, and return the variance inflation."""
        given_names = [name for name in prior.names if space.is_given(name)]
        corrected, inflation = [], []
        for key, (entry, measurements) in self._data_sets.items():
            count = count_fitted_parameters(given_names, measurements.tracers, self.tracer_options)
            measurements, factor = correct_covariance(measurements, entry, key, count)
            notes = format_photo_z_notes(measurements.photo_z_prior, space, prior)
            notes += format_shared_file_notes(key, self._data_sets)
            corrected.append(replace(measurements, notes=(*measurements.notes, *notes)))
            inflation.append(np.full(len(measurements.points), factor))
        self.measurements = join_data_sets(corrected, self.tracer_options)
        return np.concatenate(inflation)

    def _select_limber_above(self, points: Sequence[ParameterPoint]) -> tuple[float, str]:
        return self.model.select_limber_above(points, self.gaussian.delta_chi2, self.limber_above)
