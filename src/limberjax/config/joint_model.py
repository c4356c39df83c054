"""`JointModel`: the parameter space and the cosmology that all likelihoods of a config share."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from limberjax.config.applied_limits import AppliedLimits
from limberjax.config.correlated_priors import build_correlated_priors
from limberjax.config.cosmological_parameters import define_derived_parameters, select_derived_names
from limberjax.config.cosmology_builder import CosmologyBuilder
from limberjax.config.schema import Config
from limberjax.config.unread_parameters import check_unread_parameters, may_read_linear_model
from limberjax.cosmology import Cosmology
from limberjax.cosmology_tables import expand_reads
from limberjax.errors import InputError
from limberjax.likelihoods.part import LikelihoodPart, ParameterPoint
from limberjax.numerics.arrays import Values, get_array_module, is_concrete
from limberjax.parameters.boundaries import Boundaries
from limberjax.parameters.priors import JointPrior
from limberjax.parameters.space import ParameterSpace, ParameterValues
from limberjax.solved_cosmology import SolvedCosmology
from limberjax.validity import Limit


class JointModel:
    """Declares and validates all parameters of a config, and solves its cosmology.

    Attributes:
        space: The finalised parameter space.
        priors: The prior of each free parameter, in the order of a parameter vector.
        prior: Their joint distribution, without the constraints.
        reads: The names in `READS` that the parts, the constraints or `derived` read.
        derived_names: The derived parameters that the analysis defines.
        cosmology_names: The names that the cosmology and its models read.
        cosmology_only_names: The free parameters that enter only through the cosmology.
        boundaries: The constraints and limits that the priors can cross.
        notes: Messages for the user about limits that set-up cannot check.
    """

    def __init__(self, config: Config, parts: Sequence[LikelihoodPart]) -> None:
        marginals, correlations = build_correlated_priors(config)
        space = ParameterSpace(config.parameters | marginals, config.constraints, config.derived)
        self.space, self._parts = space, parts
        self._builder = CosmologyBuilder(config.model, space)
        self.cosmology_names = space.declared_names
        define_derived_parameters(space, self._solve_cosmology)
        for part in parts:
            part.declare_parameters(space)
        self.priors = space.finalize()
        self.prior = JointPrior(self.priors, correlations)
        other_names = set(space.declared_names) - set(self.cosmology_names)
        cosmology_inputs = space.get_free_inputs(*self.cosmology_names)
        self.cosmology_only_names = cosmology_inputs - space.get_free_inputs(*other_names)

        for part in parts:
            part.find_reads(space, self._trace_point)
        readers = {part.label: expand_reads(part.reads) for part in parts}
        constrained = [
            name for _, inequality in space.constraints for name in inequality.margin.names
        ]
        for key, names in [("constraints", constrained), ("derived", list(config.derived))]:
            if space.needs_solution(*names):
                readers[key] = expand_reads("sigma8")
        self.reads = frozenset[str]().union(*readers.values())
        self.derived_names = select_derived_names(space, reads_amplitude="sigma8" in self.reads)
        self._trace_point(lambda point: self._check_models(config, readers, point))
        self._applied_limits = (
            self._find_applied_limits() if config.model.has_user_spectrum else None
        )
        self.notes = [] if self._applied_limits is None else self._applied_limits.notes
        self.boundaries = Boundaries(
            space, self.prior, lambda values: self.collect_limits(self.build_point(values))
        )

    def build_point(self, values: ParameterValues) -> ParameterPoint:
        """Build the unsolved cosmology at `values`, once for each such object."""
        return ParameterPoint(values.compute_once(self._builder), values)

    def build_point_of_vector(self, vector: Values) -> ParameterPoint:
        """Build the unsolved cosmology and the named values from the free parameters."""
        return self.build_point(self.space.build_values(vector))

    def get_solved_cosmology(self, values: ParameterValues) -> SolvedCosmology:
        """Get the cosmology at `values`, solved once for all parts and derived values."""
        return values.compute_once(self._solve_cosmology)

    def collect_limits(self, point: ParameterPoint) -> Iterator[tuple[str, Sequence[Limit]]]:
        """Yield the limits of every model that is read, in groups with the model's name."""
        yield from self._collect_declared_limits(point)
        # They belong to the config's models, and not to a cosmology that replaces those.
        if self._applied_limits and point.cosmology is self.build_point(point.values).cosmology:
            yield from self._applied_limits.collect_limits(point.values.vector)

    def satisfies_limits(self, point: ParameterPoint) -> Any:
        """Test all of `collect_limits`. Concrete values add nothing to a traced program."""
        limits = [limit for _, group in self.collect_limits(point) for limit in group]
        concrete = [limit for limit in limits if is_concrete(limit.value)]
        traced = [limit for limit in limits if not is_concrete(limit.value)]
        return bool(_test_limits(concrete)) and _test_limits(traced)

    def _collect_declared_limits(
        self, point: ParameterPoint
    ) -> Iterator[tuple[str, Sequence[Limit]]]:
        yield from point.cosmology.collect_limits(self.reads)
        if "nonlinear" in self.reads:
            yield from self._builder.collect_wrapped_limits(point.cosmology)
        for part in self._parts:
            yield from part.collect_limits(point)

    def _find_applied_limits(self) -> AppliedLimits:
        def list_declared(vector: Values) -> list[Limit]:
            groups = self._collect_declared_limits(self.build_point_of_vector(vector))
            return [limit for _, limits in groups for limit in limits]

        def build_cosmology(vector: Values) -> Cosmology:
            return self.build_point_of_vector(vector).cosmology

        return AppliedLimits(build_cosmology, list_declared, self.reads, len(self.priors))

    def _solve_cosmology(self, values: ParameterValues) -> SolvedCosmology:
        return self.build_point(values).cosmology.solve(self.reads)

    def _trace_point(self, function: Callable[[ParameterPoint], None]) -> None:
        """Call `function` with abstract free parameters, so that it needs no valid point."""
        vector: Any = jax.ShapeDtypeStruct((len(self.priors),), jnp.float64)
        jax.eval_shape(lambda vector: function(self.build_point_of_vector(vector)), vector)

    def _check_models(
        self, config: Config, readers: dict[str, frozenset[str]], point: ParameterPoint
    ) -> None:
        for label, reads in readers.items() if config.model.linear is None else ():
            if may_read_linear_model(point.cosmology, reads):
                cause = "" if "linear" in reads else " to find sigma8(z) with A_s or m_nu > 0"
                raise InputError(
                    f"model.linear is required, because {label} reads the power spectrum{cause}. "
                    "Set it to emulator, for example."
                )
        check_unread_parameters(
            config.model, self.space, self._builder, self._parts, point.cosmology
        )


def _test_limits(limits: Sequence[Limit]) -> Any:
    """Test whether all values are in range, with inequality comparison for each side."""
    if not limits:
        return True
    xp = get_array_module([limit.value for limit in limits])
    values = [xp.ravel(xp.asarray(limit.value)) for limit in limits]
    bounds = [limit.accepted_range for limit in limits]
    low, high = np.repeat(bounds, [value.size for value in values], axis=0).T
    joined = xp.concatenate(values)
    return ((joined >= low) & (joined <= high)).all()
