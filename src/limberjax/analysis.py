"""`Analysis`: a parameter space, a cosmology and likelihoods, joined into a posterior."""

import copy
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from os import PathLike
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from limberjax.config.cosmology_override import check_agreement
from limberjax.config.document import ConfigDocument
from limberjax.config.joint_model import JointModel
from limberjax.config.overrides import Overrides
from limberjax.config.schema import Config
from limberjax.cosmology import Cosmology
from limberjax.data.covariance_matrix import densify_covariance
from limberjax.data.measurements import Measurements
from limberjax.errors import InputError, make_unknown_name_error
from limberjax.likelihoods.accessors import PartAccessors
from limberjax.likelihoods.data_config import build_parts
from limberjax.likelihoods.gaussian import FactorizedGaussian
from limberjax.likelihoods.part import GaussianPart, LikelihoodPart, ParameterPoint
from limberjax.numerics.arrays import (
    Scalar,
    Values,
    get_array_module,
    is_concrete,
    mask_with_nan,
    to_float_scalar,
)
from limberjax.parameters.space import ParameterValues
from limberjax.solved_cosmology import SolvedCosmology
from limberjax.validity import check_limits

Params = Mapping[str, ArrayLike]

_MIN_REPORTED_ASYMMETRY = 1e-4


class Analysis(PartAccessors):
    """The likelihoods of a config and their priors. Set-up checks the config before it compiles.

    `params` is a dict of the free parameters. Every method that takes one works under `jit`,
    `vmap` and differentiation.

    Attributes:
        config: With the defaults that depend on the data, such as a measured `model.limber_above`.
        parameter_names: The free parameters, in the config's order.
        priors: The prior of each, by name.
        prior: Their joint distribution, without the constraints.
        centre: The median of each prior, or another valid point if that is outside a boundary.
        derived_names: The keys of `derived`.
        parts: The terms of the log-likelihood.
        reads: What they read from the cosmology; see `Likelihood.reads`.
        data: The points of all Gaussian parts, after cuts.
        likelihood: `data` with its factorised covariance, which gives `chi2(theory)`.
        boundaries: The constraints and limits that the priors can cross, each with a `name` and a
            `kind`: "constraint", "physical" or "range".
        constraint_fraction: The prior mass that the config's constraints keep.
        notes: What was cut, left out or assumed, and the data files' own caveats.
        source_paths: The config or survey file and those that it includes. May be empty.
    """

    source_paths: tuple[Path, ...] = ()

    def __init__(self, config: Config, measurements: Measurements | None = None) -> None:
        """Set up the analysis. In-memory `measurements` replace the config's SACC or 2pt files."""
        self.config, self.parts = config, build_parts(config, measurements)
        self._model = model = JointModel(config, self.parts)
        self.space, self.reads, self.derived_names = model.space, model.reads, model.derived_names
        self.priors, self.prior = model.priors, model.prior
        self.parameter_names = list(self.priors)
        self.valid_region = region = model.boundaries
        self.boundaries, self.constraint_fraction = region.crossed, region.constraint_fraction
        centre = region.reference_point
        self.centre = dict(zip(self.parameter_names, centre.tolist(), strict=True))

        reference = model.build_point_of_vector(centre)
        for part in self.parts:
            part.finish_setup(reference, self.space, self.prior)
        gaussians = [part.gaussian for part in self._gaussian_parts]
        self.likelihood = FactorizedGaussian.from_independent(gaussians)
        self.data = self.likelihood.data

        self.notes = [note for part in self.parts for note in part.notes]
        if (asymmetry := self.likelihood.asymmetry) > _MIN_REPORTED_ASYMMETRY:
            self.notes.append(
                f"Mirrored correlations differ by up to {asymmetry:.2g}; their mean is used."
            )
        if config.model.limber_above and self.two_point is None:
            self.notes.append("model.limber_above has no effect without two-point data.")
        self.notes += [*config.format_default_notes(), *region.notes, *model.notes]
        self._apply_part_choices()

    @classmethod
    def from_file(cls, path: str | PathLike[str], overrides: Overrides | None = None) -> Self:
        """Read a YAML config. Paths in it are relative to the file.

        `overrides` maps dotted keys, such as "parameters.m_nu", to values that replace the file's.
        """
        return cls._from_document(ConfigDocument.from_file(path, overrides))

    @classmethod
    def from_dict(cls, config: dict[str, Any], folder: str | PathLike[str] = ".") -> Self:
        """Build an analysis from the contents of a config. Paths in it are relative to `folder`."""
        return cls._from_document(ConfigDocument.from_dict(config, folder))

    @cached_property
    def covariance(self) -> np.ndarray:
        """The covariance of `data`, as a dense array, with any terms that are marginalised."""
        return densify_covariance(self.likelihood.covariance)

    @property
    def gaussian_rows(self) -> list[tuple[GaussianPart, slice]]:
        """Each Gaussian part, with its rows of `data`."""
        parts = self._gaussian_parts
        stops = accumulate(len(part.labels) for part in parts)
        return [
            (part, slice(stop - len(part.labels), stop))
            for part, stop in zip(parts, stops, strict=True)
        ]

    @property
    def has_non_gaussian_terms(self) -> bool:
        """Whether the log-likelihood has terms besides -chi2 / 2 of `data`."""
        return not all(part.is_gaussian for part in self.parts)

    def log_likelihood(self, params: Params) -> jax.Array:
        """Sum all parts, of which a Gaussian one gives -chi2 / 2. It is -inf outside a boundary."""
        return self._compiled_log_likelihood(self.vector(params))

    def log_posterior(self, params: Params) -> jax.Array:
        """Add to `log_likelihood` the log prior density, normalised within the constraints."""
        return self._compiled_log_posterior(self.vector(params))

    def theory(self, params: Params, cosmology: Cosmology | None = None) -> jax.Array:
        """Predict `data`. Outside a boundary it raises, or gives NaN for traced `params`.

        A `cosmology` replaces the config's, and the config's constraints are then not applied.
        `params` may then omit the names that only the cosmology reads. One that it gives must equal
        the cosmology's value, and derivatives with respect to it come through `cosmology` alone.
        """
        optional = {} if cosmology is None else self._get_optional_params(cosmology)
        vector = self.vector({**optional, **params})
        values = self._build_checked_values(vector)
        agrees: Any = True
        if cosmology is not None:
            names = self._model.cosmology_names
            agrees = check_agreement(cosmology, self.space, values, names, params)
        if cosmology is not None or is_concrete(vector):
            self._check_values(values, cosmology)
        theory = self._compiled_theory(vector, cosmology)
        if not is_concrete(agrees):
            return mask_with_nan(agrees, theory)
        if is_concrete(theory) and np.isnan(theory).any():
            self._raise_nan_cause(theory, cosmology or self.cosmology_of_vector(vector))
        return theory

    def cosmology(self, params: Params) -> Cosmology:
        """Build the cosmology at `params`."""
        return self.cosmology_of_vector(self.vector(params))

    def derived(self, vectors: np.ndarray) -> dict[str, np.ndarray]:
        """Compute each of `derived_names` for parameter vectors along the last axis.

        Each has shape `vectors.shape[:-1]`, even if it depends on no free parameter. Concrete
        vectors give NumPy arrays.
        """

        def compute_row(vector: jax.Array) -> dict[str, Scalar]:
            values = self.space.build_values(vector)
            return {name: values[name] for name in self.derived_names}

        batch_shape = vectors.shape[:-1]
        flat = vectors.reshape(math.prod(batch_shape), vectors.shape[-1])
        columns = jax.lax.map(compute_row, flat)
        xp = get_array_module(columns)
        return {name: xp.asarray(columns[name]).reshape(batch_shape) for name in self.derived_names}

    def vector(self, params: Params) -> Values:
        """Convert `params` to an array in the order of `parameter_names`."""
        if params.keys() != self.priors.keys():
            for name in params.keys() - self.priors.keys():
                raise make_unknown_name_error("free parameter", name, self.parameter_names)
            missing = [name for name in self.parameter_names if name not in params]
            raise InputError(f"params lacks the free parameters {', '.join(missing)}.")
        values = [params[name] for name in self.parameter_names]
        if any(getattr(value, "ndim", 0) for value in values):
            raise InputError("Each parameter must be one number; use jax.vmap for a batch.")
        return get_array_module(values).asarray(values, dtype=float)

    def check_point(self, params: Params) -> None:
        """Raise an `InputError` that names a constraint or limit that concrete `params` violate."""
        self._check_values(self._build_checked_values(self.vector(params)))

    def enforce_limits(self, cosmology: Cosmology) -> None:
        """Raise if a concrete parameter is outside the range of a model that the data read."""
        for owner, limits in cosmology.collect_limits(self.reads):
            check_limits(limits, owner)

    def cosmology_of_vector(self, vector: Values) -> Cosmology:
        """Evaluate `cosmology` for a parameter vector."""
        return self._model.build_point_of_vector(vector).cosmology

    def theory_of_vector(self, vector: jax.Array, cosmology: Cosmology | None = None) -> jax.Array:
        """Evaluate `theory` for a traced parameter vector, without `jit`."""
        return self._compute_theory(*self._solve_point(vector, cosmology))

    def log_likelihood_of_vector(self, vector: jax.Array) -> jax.Array:
        """Evaluate `log_likelihood` for a traced parameter vector, without `jit`."""
        solution = self._solve_point(vector)
        total = -self.likelihood.chi2(self._compute_theory(*solution)) / 2
        if self.has_non_gaussian_terms:
            total += self._sum_non_gaussian_terms(*solution)
        return _replace_nan_log_density(total)

    def compute_non_gaussian_log_likelihood(self, vector: jax.Array) -> jax.Array:
        """Compute the sum of the parts that are not Gaussian for a traced vector; 0 without any."""
        if not self.has_non_gaussian_terms:
            return jnp.zeros(())
        return _replace_nan_log_density(self._sum_non_gaussian_terms(*self._solve_point(vector)))

    def compute_part_log_likelihoods(self, vector: jax.Array) -> dict[str, jax.Array]:
        """Compute each part's term of `log_likelihood` for a traced vector, by the part's label."""
        cosmo, values, is_valid = self._solve_point(vector)
        terms = {part.label: part.compute_log_likelihood(cosmo, values) for part in self.parts}
        return {
            label: _replace_nan_log_density(mask_with_nan(is_valid, term))
            for label, term in terms.items()
        }

    def compute_margins(self, vector: Values) -> jax.Array:
        """Compute a differentiable margin for each of `boundaries`, which is positive inside."""
        return self.valid_region.compute_margins(vector)

    def refine_non_limber(self, vectors: ArrayLike) -> Self | None:
        """Measure Limber's error again at `vectors`, as [point, parameter], such as a best fit.

        Returns:
            A copy with a higher `model.limber_above`, if the present one leaves a delta chi2 above
            0.2 at any of the points. Otherwise None, as also if the config stated `limber_above`.
        """
        rows = np.atleast_2d(np.asarray(vectors, dtype=float))
        points = [self._model.build_point_of_vector(vector) for vector in rows]
        parts = [part.refine_approximation(points) or part for part in self.parts]
        return None if parts == self.parts else self._replace_parts(parts)

    @classmethod
    def _from_document(cls, document: ConfigDocument) -> Self:
        analysis = cls(document.validate(Config))
        analysis.source_paths = document.paths
        return analysis

    @property
    def _gaussian_parts(self) -> list[GaussianPart]:
        return [part for part in self.parts if isinstance(part, GaussianPart)]

    def _replace_parts(self, parts: Sequence[LikelihoodPart]) -> Self:
        outdated = {part.approximation_note for part in self.parts}
        other = copy.copy(self)
        other.parts = list(parts)
        other.notes = [note for note in self.notes if note not in outdated]
        other._apply_part_choices()
        return other

    def _apply_part_choices(self) -> None:
        """Record the choices of `parts` in the config and the notes, and wrap them in `jit`."""
        for part in self.parts:
            self.config = part.update_config(self.config)
        self.notes += [part.approximation_note for part in self.parts if part.approximation_note]
        self._compiled_theory = jax.jit(self.theory_of_vector)
        self._compiled_log_likelihood = jax.jit(self.log_likelihood_of_vector)
        self._compiled_log_posterior = jax.jit(self._compute_log_posterior)

    def _solve_point(
        self, vector: jax.Array, cosmology: Cosmology | None = None
    ) -> tuple[SolvedCosmology, ParameterValues, jax.Array]:
        """Solve the cosmology once for all parts, and test the limits and the constraints."""
        values = self.space.build_values(vector)
        if cosmology is None:
            point, cosmo = self._model.build_point(values), self._model.get_solved_cosmology(values)
            is_allowed = self.space.satisfies_constraints(values)
        else:
            point, cosmo = ParameterPoint(cosmology, values), cosmology.solve(self.reads)
            is_allowed = True
        is_valid = self._model.satisfies_limits(point)
        return cosmo, values, is_valid if is_allowed is True else is_valid & is_allowed

    def _compute_theory(
        self, cosmo: SolvedCosmology, values: ParameterValues, is_valid: jax.Array
    ) -> jax.Array:
        theories = [part.compute_theory(cosmo, values) for part in self._gaussian_parts]
        return mask_with_nan(is_valid, jnp.concatenate(theories)) if theories else jnp.zeros(0)

    def _sum_non_gaussian_terms(
        self, cosmo: SolvedCosmology, values: ParameterValues, is_valid: jax.Array
    ) -> jax.Array:
        parts = [part for part in self.parts if not part.is_gaussian]
        terms = [part.compute_log_likelihood(cosmo, values) for part in parts]
        return mask_with_nan(is_valid, jnp.sum(jnp.stack(terms)))

    def _compute_log_posterior(self, vector: jax.Array) -> jax.Array:
        total = self.prior.log_density(vector) + self.log_likelihood_of_vector(vector)
        if self.constraint_fraction < 1:
            total -= math.log(self.constraint_fraction)
        return _replace_nan_log_density(total)

    def _get_optional_params(self, cosmology: Cosmology) -> dict[str, float]:
        """Get placeholders for the free parameters that `cosmology` makes redundant."""
        if not isinstance(cosmology, Cosmology):
            raise InputError(f"cosmology must be a Cosmology, not {type(cosmology).__name__}.")
        for part in self.parts:
            if part.value_names:
                raise InputError(
                    f"cosmology cannot replace the config's, because {part.label} reads "
                    f"{', '.join(part.value_names)} from the config's parameters."
                )
        return {name: self.centre[name] for name in self._model.cosmology_only_names}

    def _build_checked_values(self, vector: Values) -> ParameterValues:
        if is_concrete(vector):
            for name, value in zip(self.parameter_names, vector, strict=True):
                to_float_scalar(name, value)
        return self.space.build_values(vector)

    def _check_values(self, values: ParameterValues, cosmology: Cosmology | None = None) -> None:
        point = ParameterPoint(cosmology or self._model.build_point(values).cosmology, values)
        for owner, limits in self._model.collect_limits(point):
            check_limits(limits, owner)
        if cosmology is None:
            self.space.check_constraints(values)

    def _raise_nan_cause(self, theory: jax.Array, cosmology: Cosmology) -> None:
        # The last parts are the cheapest to diagnose, and have the most specific messages.
        for part, rows in reversed(self.gaussian_rows):
            if np.isnan(theory[rows]).any():
                part.raise_nan_cause(theory[rows], cosmology)


def _replace_nan_log_density(log_density: Values) -> jax.Array:
    return jnp.where(jnp.isnan(log_density), -jnp.inf, log_density)
