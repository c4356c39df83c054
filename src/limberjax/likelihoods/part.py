"""`LikelihoodPart`: one term of an analysis, as the analysis sets it up and evaluates it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import jax
import numpy as np

from limberjax.cosmology import Cosmology
from limberjax.data.measurements import Measurements
from limberjax.data.schema import StrictSchema
from limberjax.errors import InputError
from limberjax.likelihoods.gaussian import FactorizedGaussian
from limberjax.parameters.priors import JointPrior
from limberjax.parameters.space import ParameterSpace, ParameterValues
from limberjax.solved_cosmology import SolvedCosmology
from limberjax.validity import Limit

LimitGroups: TypeAlias = Iterable[tuple[str, Sequence[Limit]]]
"""Limits, in groups with the name of the model that has them."""


class PartInputs(NamedTuple):
    """What a part is built from.

    Attributes:
        entries: The entries of the config's `data` that select the part, by their config keys.
        config: The whole `Config`, whose class is defined in a higher layer.
        measurements: Two-point data in memory, which replace the config's files.
    """

    entries: Mapping[str, Any]
    config: Any
    measurements: Measurements | None = None


class ParameterPoint(NamedTuple):
    """The unsolved cosmology and the named values at one parameter vector."""

    cosmology: Cosmology
    values: ParameterValues


class ExportedData(NamedTuple):
    """How a config states simulated data for one part.

    Attributes:
        entry: The keys of its entry in `data`, with paths relative to the config.
        writers: For each file, the function that writes its contents to a given path.
        settings: Other keys of the config that must change.
    """

    entry: Mapping[str, Any]
    writers: Mapping[Path, Callable[[Path], None]] = MappingProxyType({})
    settings: Mapping[str, Any] = MappingProxyType({})


PointTracer: TypeAlias = Callable[[Callable[[ParameterPoint], None]], None]
"""Calls its argument at a point whose free parameters are abstract. It compiles nothing."""


class LikelihoodPart(ABC):
    """One term of the log-likelihood. A built-in one is a subclass in `REGISTRY["likelihood"]`.

    An analysis calls `from_inputs`, `declare_parameters`, `find_reads`, then `finish_setup`.

    Attributes:
        schema: The keys that it adds to an entry of the config's `data`. All need defaults.
        data_keys: The keys of `schema` that select it.
        joins_entries: Whether all entries that select it form one part. Such parts come first, in
            the registry's order. The others follow, one for each entry, in the config's order.
        name: Its kind, or the `module:Class` of a user's likelihood.
        key: The config key of its first entry, for messages.
        reads: The names in `READS` that it reads from the cosmology.
        parameter_reads: The cosmological parameters that it reads directly.
        value_names: The sampled, fixed or derived names that it reads, other than its own.
        notes: Messages for the user about its data.
        approximation_note: The report of an approximation that it measured, such as Limber's.
    """

    schema: ClassVar[type[StrictSchema]]
    data_keys: ClassVar[tuple[str, ...]]
    joins_entries: ClassVar[bool] = False

    name: str
    reads: frozenset[str] = frozenset({"background"})
    parameter_reads: frozenset[str] = frozenset()
    value_names: Sequence[str] = ()
    approximation_note: str | None = None

    def __init__(self, inputs: PartInputs) -> None:
        """Read the data. It compiles nothing."""
        self.key = next(iter(inputs.entries), "data")
        self.notes: list[str] = []

    @classmethod
    def from_inputs(cls, inputs: PartInputs) -> "LikelihoodPart | None":
        """Build the part, or return None if `inputs` has no data for it."""
        return cls(inputs) if inputs.entries else None

    @property
    def is_gaussian(self) -> bool:
        """Whether it has data, a covariance and a theory."""
        return isinstance(self, GaussianPart)

    @property
    def label(self) -> str:
        """A name that is unique within the analysis."""
        return self.name if self.joins_entries else f"{self.key} ({self.name})"

    def declare_parameters(self, space: ParameterSpace) -> None:  # noqa: B027
        """Declare the names that it reads."""

    def find_reads(self, space: ParameterSpace, trace: PointTracer) -> None:  # noqa: B027
        """Set `reads` and `parameter_reads`, if they depend on code or on the parameter space."""

    def finish_setup(  # noqa: B027
        self, reference: ParameterPoint, space: ParameterSpace, prior: JointPrior
    ) -> None:
        """Make the choices that need the priors, or the valid concrete point `reference`."""

    def refine_approximation(self, points: Sequence[ParameterPoint]) -> Self | None:
        """Return a more accurate copy if an approximation fails at `points`; otherwise None."""
        return None

    def update_config(self, config: Any) -> Any:
        """Return `config` with the defaults that depend on the data filled in."""
        return config

    def collect_limits(self, point: ParameterPoint) -> LimitGroups:
        """Collect the ranges of its own models."""
        return ()

    @abstractmethod
    def compute_log_likelihood(self, cosmo: SolvedCosmology, values: ParameterValues) -> jax.Array:
        """Compute ln L, a scalar. The analysis applies the range checks."""


class GaussianPart(LikelihoodPart):
    """A part with normal errors and a fixed covariance.

    Attributes:
        gaussian: The data and their covariance, set by the end of `finish_setup`.
        labels: A description of each point.
    """

    gaussian: FactorizedGaussian
    labels: Sequence[str]

    @abstractmethod
    def compute_theory(self, cosmo: SolvedCosmology, values: ParameterValues) -> jax.Array:
        """Compute the prediction for the data, of shape [point]."""

    @abstractmethod
    def export_data(self, data: np.ndarray, output: Path, description: str) -> ExportedData:
        """Describe a copy of this part with simulated `data`. Nothing is written yet.

        Args:
            data: The values that replace the measured ones.
            output: The path after which any files are named.
            description: The text that marks the files as simulated.
        """

    def draw_noise(self, rng: np.random.Generator) -> np.ndarray:
        """Draw a vector of errors for simulated data."""
        return self.gaussian.unwhiten_residuals(rng.standard_normal(len(self.labels)))

    def compute_log_likelihood(self, cosmo: SolvedCosmology, values: ParameterValues) -> jax.Array:
        """Compute -chi2 / 2."""
        return -self.gaussian.chi2(self.compute_theory(cosmo, values)) / 2

    def group_rows(self) -> dict[tuple[str, ...], np.ndarray]:
        """Group the points that reports give one chi2 for, by a tuple of names."""
        return {(self.label,): np.arange(len(self.labels))}

    def raise_nan_cause(self, theory: jax.Array, cosmology: Cosmology) -> None:
        """Raise the `InputError` that explains a NaN in its concrete `theory`."""
        label = self.labels[int(np.argmax(np.isnan(theory)))]
        raise InputError(f"The theory of {self.label} is NaN for {label}.")


def check_table_redshifts(cosmology: Cosmology, z: np.ndarray) -> None:
    """Raise if a table of P(k, z) ends below the largest of the redshifts `z`."""
    jax.eval_shape(lambda: cosmology.solve().linear.ln_power(np.zeros(()), z))
