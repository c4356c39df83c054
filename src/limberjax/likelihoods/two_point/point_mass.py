"""The tangential shear of a lens's enclosed mass on scales below the model's validity.

An excess mass M adds M / (pi R^2 Sigma_crit) to gamma_t at every larger radius R (MacCrann et al.
2020, arXiv:1903.07101). It is the same mass for every source bin.
"""

from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from limberjax.cosmology import Cosmology
from limberjax.data.covariance_matrix import Covariance
from limberjax.data.measurements import DataPoint
from limberjax.errors import InputError
from limberjax.likelihoods.two_point.tracer_model import TracerModel
from limberjax.parameters.space import ParameterValues
from limberjax.projection.kernels import TracerBatch, compute_radial_kernels, stack_tracers
from limberjax.projection.perturbation_theory import remove_intrinsic_alignment
from limberjax.projection.redshift_grid import RedshiftGrid
from limberjax.tracers.evolution import CRITICAL_DENSITY
from limberjax.tracers.line_of_sight import LineOfSight, evaluate_line_of_sight
from limberjax.tracers.terms import DENSITY, SHEAR
from limberjax.two_point_statistics.registry import STATISTICS

MASS_UNIT = 1e13
"""In solar masses."""


class PointMasses:
    """The lenses' point masses: parameters of the theory, or marginalised in the covariance."""

    def __init__(
        self,
        points: Sequence[DataPoint],
        tracers: Mapping[str, TracerModel],
        redshift_grid: RedshiftGrid,
    ) -> None:
        self._models, self._redshift_grid = list(tracers.values()), redshift_grid
        index = {name: position for position, name in enumerate(tracers)}
        self._lens_indices = [
            index[n] for n, model in tracers.items() if model.point_mass is not None
        ]
        self._source_indices = np.zeros(len(points), dtype=int)
        # 1 / (pi theta^2) at each lens's points, as [point, lens].
        self._profiles = np.zeros((len(points), len(self._lens_indices)))
        for row, point in enumerate(points):
            for lens, source in (point.tracers, point.tracers[::-1]):
                if index[lens] not in self._lens_indices:
                    continue
                if response := STATISTICS[point.statistic].compute_point_mass_response(point):
                    self._profiles[row, self._lens_indices.index(index[lens])] = response / np.pi
                    self._source_indices[row] = index[source]
        for position, profile in zip(self._lens_indices, self._profiles.T, strict=True):
            if not profile.any():
                raise InputError(
                    f"{list(tracers)[position]} has a point mass, which changes only gamma_t, but "
                    "none of its gamma_t points is fitted."
                )
        self._masses = [self._models[lens].point_mass for lens in self._lens_indices]
        self.in_theory = any(isinstance(mass, str) for mass in self._masses)
        self.in_covariance = any(isinstance(mass, float) for mass in self._masses)

    def compute_shear(
        self, sight: LineOfSight, batches: Sequence[TracerBatch], values: ParameterValues
    ) -> jax.Array:
        """Compute the contribution to each point of the masses that are parameters."""
        masses = jnp.array(
            [values[mass] if isinstance(mass, str) else 0.0 for mass in self._masses]
        )
        return self._compute_unit_mass_shear(sight, batches) @ masses

    def compute_covariance(self, cosmology: Cosmology, values: ParameterValues) -> Covariance:
        """Compute the [point, point] covariance of the marginalised masses, at fixed geometry."""

        @jax.jit
        def compute_unit_mass_shear(cosmology: Cosmology, batches: list[TracerBatch]) -> jax.Array:
            return self._compute_unit_mass_shear(
                evaluate_line_of_sight(cosmology.solve(), self._redshift_grid.z), batches
            )

        batches = stack_tracers([model.build_tracer(values) for model in self._models])
        widths = np.array([mass if isinstance(mass, float) else 0.0 for mass in self._masses])
        scatter = np.asarray(compute_unit_mass_shear(cosmology, batches)) * widths
        factor = scipy.sparse.csr_array(scatter)
        return factor @ factor.T

    def _compute_unit_mass_shear(
        self, sight: LineOfSight, batches: Sequence[TracerBatch]
    ) -> jax.Array:
        """Compute gamma_t per `MASS_UNIT`, as [point, lens].

        1 / Sigma_crit is the lensing kernel divided by the mean density.
        """
        kernels = remove_intrinsic_alignment(
            compute_radial_kernels(batches, sight, self._redshift_grid), batches
        )
        row = {label: position for position, label in enumerate(kernels.labels)}
        lenses = kernels.density[np.array([row[lens, DENSITY] for lens in self._lens_indices])]
        params = sight.background.params
        density = CRITICAL_DENSITY * params.h**2 * params.Omega_m / MASS_UNIT
        per_lens = lenses * self._redshift_grid.weights / (density * sight.transverse_distance**2)
        sources = np.array(
            [row.get((source, SHEAR), 0) for source in self._source_indices.tolist()]
        )
        return (kernels.values @ per_lens.T)[sources] * self._profiles
