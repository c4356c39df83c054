"""The parts that evaluate a user's `Likelihood`, from `likelihood: module:Class`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import pydantic

from limberjax.cosmology import detect_reads
from limberjax.cosmology_tables import expand_reads
from limberjax.data.schema import StrictSchema
from limberjax.errors import InputError
from limberjax.likelihoods.base import GaussianLikelihood
from limberjax.likelihoods.gaussian import FactorizedGaussian
from limberjax.likelihoods.part import (
    ExportedData,
    GaussianPart,
    LikelihoodPart,
    LimitGroups,
    ParameterPoint,
    PartInputs,
    PointTracer,
)
from limberjax.numerics.arrays import is_concrete
from limberjax.parameters.space import ParameterSpace, ParameterValues
from limberjax.registry.binding import bind_model
from limberjax.registry.choice import validate_choice
from limberjax.registry.modules import ClassReference
from limberjax.solved_cosmology import SolvedCosmology


def _validate_class_name(given: Any, info: pydantic.ValidationInfo) -> Any:
    if given is None:
        return None
    if not (isinstance(given, ClassReference) or (isinstance(given, str) and ":" in given)):
        raise InputError(f"expected module:Class, such as my_models:LocalHubble, not {given!r}")
    return validate_choice("likelihood", given, info)


class CustomEntry(StrictSchema):
    """The keys of a `data` entry that names a user's likelihood."""

    likelihood: Annotated[Any, pydantic.BeforeValidator(_validate_class_name)] = None
    likelihood_data: list[float] | None = None
    """Values that replace the `data` of a `GaussianLikelihood`, as `simulate` writes them."""

    @pydantic.model_validator(mode="after")
    def _check_likelihood_data(self) -> Self:
        if self.likelihood_data is not None and not self.has_gaussian_class:
            raise ValueError("likelihood_data needs likelihood to name a lj.GaussianLikelihood")
        return self

    @property
    def has_gaussian_class(self) -> bool:
        """Whether `likelihood` names a `GaussianLikelihood`."""
        reference = self.likelihood
        return reference is not None and issubclass(reference.model_class, GaussianLikelihood)


class CustomPart(LikelihoodPart):
    """A user's `Likelihood`, constructed from the parameter values at each evaluation."""

    schema = CustomEntry
    data_keys = ("likelihood",)

    def __init__(self, inputs: PartInputs) -> None:
        super().__init__(inputs)
        self._entry: CustomEntry = inputs.entries[self.key]
        self._reference: ClassReference = self._entry.likelihood
        self.name = self._reference.name

    @classmethod
    def from_inputs(cls, inputs: PartInputs) -> LikelihoodPart:
        """Build a Gaussian part for a `GaussianLikelihood`, and a general one otherwise."""
        (entry,) = inputs.entries.values()
        return CustomGaussianPart(inputs) if entry.has_gaussian_class else CustomPart(inputs)

    def declare_parameters(self, space: ParameterSpace) -> None:
        """Declare the parameter fields of the class."""
        key = f"{self.key}.likelihood"
        self._build_likelihood = bind_model("likelihood", self._reference, space, key)

    def find_reads(self, space: ParameterSpace, trace: PointTracer) -> None:
        """Trace the user's code, which also checks the shape of its result."""
        with self._wrap_errors():
            trace(self._trace_reads)

    def collect_limits(self, point: ParameterPoint) -> LimitGroups:
        """Collect the limits that the class declares."""
        return [(self.name, self._build_likelihood(point.values).limits(point.cosmology.params))]

    def compute_log_likelihood(self, cosmo: SolvedCosmology, values: ParameterValues) -> jax.Array:
        """Call the user's `log_likelihood`."""
        result = self._build_likelihood(values).log_likelihood(cosmo)
        return _validate_result(result, (), "log_likelihood")

    def _trace_reads(self, point: ParameterPoint) -> None:
        evaluate: Callable[[Any], jax.Array] = partial(
            self.compute_log_likelihood, values=point.values
        )
        if (declared := self._reference.model_class.reads) is None:  # type: ignore[attr-defined]
            self.reads = detect_reads(point.cosmology, evaluate)
        else:
            self.reads = expand_reads(declared)
            evaluate(point.cosmology.solve(self.reads))
        if "linear" not in self.reads:  # A spectrum reads every parameter.
            solved = point.cosmology.solve(self.reads)
            names: set[str] = set()
            params = _AttributeRecorder(solved.params, names.add, {})
            evaluate(_AttributeRecorder(solved, lambda name: None, {"params": params}))
            self.parameter_reads = frozenset(names)
        list(self.collect_limits(point))

    @contextmanager
    def _wrap_errors(self) -> Iterator[None]:
        """Convert any error of the user's code to an `InputError` that names the config key."""
        location = f"{self.key}.likelihood ({self.name})"
        try:
            yield
        except InputError as error:
            raise InputError(f"{location}: {error}") from error
        except Exception as error:
            raise InputError(f"{location} raised {type(error).__name__}: {error}") from error


class CustomGaussianPart(CustomPart, GaussianPart):
    """A user's `GaussianLikelihood`."""

    compute_log_likelihood = GaussianPart.compute_log_likelihood

    def compute_theory(self, cosmo: SolvedCosmology, values: ParameterValues) -> jax.Array:
        """Call the user's `theory`."""
        result = self._build_likelihood(values).theory(cosmo)
        return _validate_result(result, self.gaussian.data.shape, "theory")

    def export_data(self, data: np.ndarray, output: Path, description: str) -> ExportedData:
        """Describe the same class with `data` as its `likelihood_data`."""
        return ExportedData({"likelihood": self._reference, "likelihood_data": data.tolist()})

    def _trace_reads(self, point: ParameterPoint) -> None:
        likelihood = self._build_likelihood(point.values)
        if type(likelihood).log_likelihood is not GaussianLikelihood.log_likelihood:
            raise InputError(
                "a GaussianLikelihood cannot override log_likelihood, which is -chi2 / 2. "
                "Subclass lj.Likelihood instead."
            )
        with jax.ensure_compile_time_eval():
            arrays = likelihood.data, likelihood.covariance
        if not is_concrete(arrays):
            raise InputError(
                "data and covariance must not depend on a free parameter. Move it into theory, or "
                "subclass lj.Likelihood."
            )
        data, covariance = (np.asarray(array, dtype=float) for array in arrays)
        if data.ndim != 1 or not data.size or covariance.shape != 2 * data.shape:
            raise InputError(
                "data and covariance must have the shapes (n,) and (n, n) with n > 0, not "
                f"{data.shape} and {covariance.shape}."
            )
        if (replacement := self._entry.likelihood_data) is not None:
            if len(replacement) != len(data):
                raise InputError(
                    f"likelihood_data has {len(replacement)} values, but data has {len(data)}."
                )
            data = np.array(replacement)
        self.gaussian = FactorizedGaussian(data, covariance)
        self.labels = [f"{type(likelihood).__name__}[{index}]" for index in range(len(data))]
        super()._trace_reads(point)


@jax.tree_util.register_pytree_node_class
class _AttributeRecorder:
    """A proxy that calls `record` with each attribute name that it reads from `target`.

    `overrides` replace some attributes. It is a pytree, so it keeps recording inside a jitted
    function that receives it as an argument.
    """

    def __init__(
        self, target: Any, record: Callable[[str], None], overrides: dict[str, Any]
    ) -> None:
        self._target, self._record, self._overrides = target, record, overrides

    def __getattr__(self, name: str) -> Any:
        self._record(name)
        return self._overrides[name] if name in self._overrides else getattr(self._target, name)

    def tree_flatten(self) -> tuple[tuple[Any, Any], Callable[[str], None]]:
        """Return the children, and `record` as static data."""
        return (self._target, self._overrides), self._record

    @classmethod
    def tree_unflatten(cls, record: Callable[[str], None], children: tuple[Any, Any]) -> Self:
        """Invert `tree_flatten`."""
        return cls(children[0], record, children[1])


def _validate_result(result: Any, shape: tuple[int, ...], method: str) -> jax.Array:
    if result is None or (array := jnp.asarray(result)).shape != shape:
        found = "None" if result is None else f"an array of shape {array.shape}"
        expected = f"an array of shape {shape}, like data" if shape else "a scalar"
        raise InputError(f"{method} must return {expected}, but returns {found}.")
    if jnp.iscomplexobj(array):
        raise InputError(f"{method} must return real values, but returns {array.dtype}.")
    return array.astype(float)
