"""A Gaussian measurement of sampled, fixed or derived parameters."""

from pathlib import Path
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field, Tag

from limberjax.data.schema import StrictSchema
from limberjax.data.tables.matrices import read_matrix
from limberjax.errors import InputError
from limberjax.likelihoods.gaussian import FactorizedGaussian
from limberjax.likelihoods.part import ExportedData, GaussianPart, PartInputs, PointTracer
from limberjax.parameters.config_fields import BY_FORM, FilePath
from limberjax.parameters.space import ParameterSpace, ParameterValues
from limberjax.solved_cosmology import SolvedCosmology


class MultivariateNormal(StrictSchema):
    """A normal distribution of named parameters. The covariance is a nested list or a text file."""

    parameters: list[str] = Field(min_length=1)
    mean: list[float]
    covariance: Annotated[
        Annotated[FilePath, Tag("<value>")] | Annotated[list[list[float]], Tag("<list>")],
        BY_FORM,
    ]

    def build_gaussian(self, description: str, label: str) -> FactorizedGaussian:
        """Read and factorise the covariance.

        Args:
            description: What a covariance file contains, for messages.
            label: The subject of the messages about the matrix.
        """
        size, matrix = len(self.parameters), self.covariance
        if isinstance(matrix, Path):
            matrix = read_matrix(matrix, description, size, self.parameters).tolist()
        if {len(self.mean), len(matrix), *map(len, matrix)} != {size}:
            raise InputError(f"{label} must be {size} x {size}, with as many means.")
        return FactorizedGaussian(np.array(self.mean), np.array(matrix), label)


class ParameterGaussianEntry(StrictSchema):
    """The key of a `data` entry that gives a measurement of parameters."""

    parameter_gaussian: MultivariateNormal | None = None


class ParameterGaussianPart(GaussianPart):
    """Data whose theory is the values of named parameters."""

    schema = ParameterGaussianEntry
    data_keys = ("parameter_gaussian",)
    name = "parameter_gaussian"
    reads = frozenset[str]()

    def __init__(self, inputs: PartInputs) -> None:
        super().__init__(inputs)
        self._normal: MultivariateNormal = inputs.entries[self.key].parameter_gaussian
        self._location = f"{self.key}.parameter_gaussian"
        self.labels = self.value_names = self._normal.parameters
        self.gaussian = self._normal.build_gaussian(
            f"covariance in {self._location}", f"{self._location}.covariance"
        )

    def declare_parameters(self, space: ParameterSpace) -> None:
        """Require a value for each name."""
        for name in self.value_names:
            space.require_value(name, f"{self._location}.parameters")

    def find_reads(self, space: ParameterSpace, trace: PointTracer) -> None:
        """Read sigma8 if a name is derived from the solved cosmology."""
        if space.needs_solution(*self.value_names):
            self.reads = frozenset({"background", "sigma8"})

    def compute_theory(self, cosmo: SolvedCosmology, values: ParameterValues) -> jax.Array:
        """Stack the values of the names."""
        return jnp.asarray([values[name] for name in self.value_names])

    def export_data(self, data: np.ndarray, output: Path, description: str) -> ExportedData:
        """Describe the same entry with `data` as its mean."""
        normal = self._normal.model_copy(update={"mean": data.tolist()})
        return ExportedData({"parameter_gaussian": normal})
