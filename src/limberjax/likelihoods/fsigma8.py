"""The likelihood of f sigma8 measurements."""

from collections.abc import Mapping
from itertools import combinations
from pathlib import Path
from typing import Annotated, Literal

import jax
import numpy as np
import scipy
from pydantic import Tag

from limberjax.background.solution import Z_MAX
from limberjax.cosmology import Cosmology
from limberjax.data.fsigma8 import GrowthRates, load_built_in_growth_rates, read_growth_rates
from limberjax.data.schema import AnyCase, StrictSchema
from limberjax.likelihoods.duplicates import raise_if_duplicated
from limberjax.likelihoods.gaussian import FactorizedGaussian
from limberjax.likelihoods.part import (
    ExportedData,
    GaussianPart,
    ParameterPoint,
    PartInputs,
    check_table_redshifts,
)
from limberjax.parameters.config_fields import BY_FORM, FilePath
from limberjax.parameters.priors import JointPrior
from limberjax.parameters.space import ParameterSpace, ParameterValues
from limberjax.solved_cosmology import SolvedCosmology
from limberjax.validity import Limit, check_limits

# Compilations round redshifts, values and errors to two decimals.
_DUPLICATE_ATOL, _DUPLICATE_ERROR_RTOL = 0.00501, 0.15


class GrowthRateFiles(StrictSchema):
    """Text files of f sigma8 measurements."""

    values: FilePath
    covariance: FilePath | None = None


class FSigma8Entry(StrictSchema):
    """The key of a `data` entry that gives f sigma8 measurements."""

    fsigma8: (
        Annotated[
            Annotated[Literal["limberjack"], AnyCase, Tag("<value>")]
            | Annotated[GrowthRateFiles, Tag("<mapping>")],
            BY_FORM,
        ]
        | None
    ) = None


class FSigma8Part(GaussianPart):
    """The f sigma8 points of all entries, in `growth_rates`."""

    schema = FSigma8Entry
    data_keys = ("fsigma8",)
    joins_entries = True
    name = "fsigma8"
    reads = frozenset({"growth", "sigma8"})

    def __init__(self, inputs: PartInputs) -> None:
        super().__init__(inputs)
        tables = {
            f"{key}.fsigma8": read_growth_rates(entry.fsigma8.values, entry.fsigma8.covariance)
            if isinstance(entry.fsigma8, GrowthRateFiles)
            else load_built_in_growth_rates(entry.fsigma8)
            for key, entry in inputs.entries.items()
        }
        redshifts, measured, covariances = zip(*tables.values(), strict=True)
        z, data = np.concatenate(redshifts), np.concatenate(measured)
        check_limits([Limit("The redshift of an f sigma8 point", z, 0, Z_MAX)], "limberjax")
        _check_duplicates(tables)
        self.growth_rates = GrowthRates(z, data, scipy.linalg.block_diag(*covariances))
        self.gaussian = FactorizedGaussian(
            data, self.growth_rates.covariance, "The f sigma8 covariance"
        )
        self.labels = [f"f sigma8 at z = {redshift:.6g}" for redshift in z]
        self._has_power_table = inputs.config.model.has_power_table

    def finish_setup(
        self, reference: ParameterPoint, space: ParameterSpace, prior: JointPrior
    ) -> None:
        """Check that a table of P(k, z) covers the points."""
        if self._has_power_table:
            check_table_redshifts(reference.cosmology, self.growth_rates.z)

    def compute_theory(self, cosmo: SolvedCosmology, values: ParameterValues) -> jax.Array:
        """Compute f sigma8 at each redshift."""
        return cosmo.compute_fsigma8(self.growth_rates.z)

    def export_data(self, data: np.ndarray, output: Path, description: str) -> ExportedData:
        """Describe a table of z, f sigma8 and the error, and a covariance file."""
        table, matrix = (f"{output.stem}_fsigma8{suffix}.txt" for suffix in ("", "_covariance"))
        rows = np.column_stack([self.growth_rates.z, data, self.gaussian.errors])
        header = f"{description}\nz fs8 error"
        files = GrowthRateFiles.model_construct(values=Path(table), covariance=Path(matrix))
        return ExportedData(
            {"fsigma8": files},
            {
                output.with_name(table): lambda path: np.savetxt(path, rows, header=header),
                output.with_name(matrix): lambda path: np.savetxt(
                    path, self.growth_rates.covariance
                ),
            },
        )

    def raise_nan_cause(self, theory: jax.Array, cosmology: Cosmology) -> None:
        """Raise the error of the range-checked method."""
        cosmology.fsigma8(self.growth_rates.z)
        super().raise_nan_cause(theory, cosmology)


def _check_duplicates(tables: Mapping[str, GrowthRates]) -> None:
    """Reject points that are repeated in one table, or agree up to rounding in two."""
    columns = {
        key: np.array([rates.z, rates.values, np.sqrt(np.abs(np.diag(rates.covariance)))])
        for key, rates in tables.items()
    }
    for key, table in columns.items():
        distinct, counts = np.unique(table, axis=1, return_counts=True)
        raise_if_duplicated(_format_points(distinct[:, counts > 1]), key, key)
    for first, second in combinations(columns, 2):
        a, b = columns[first][:, :, None], columns[second][:, None, :]
        matches = (np.abs(a[:2] - b[:2]) <= _DUPLICATE_ATOL).all(axis=0)
        matches &= np.abs(a[2] - b[2]) <= _DUPLICATE_ERROR_RTOL * np.maximum(a[2], b[2])
        shared = columns[second][:, matches.any(axis=0)]
        raise_if_duplicated(_format_points(shared), first, second)


def _format_points(columns: np.ndarray) -> list[str]:
    return [f"f sigma8 = {value:.3g} at z = {z:g}" for z, value, _ in columns.T]
