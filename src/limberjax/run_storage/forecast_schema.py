"""The schema of fisher.json and fit.json. Field names are stored keys, and must not change."""

from importlib.metadata import version
from typing import Annotated, Any, Self

import numpy as np
import pydantic

from limberjax.inference.fisher import Fisher
from limberjax.inference.fit import Fit
from limberjax.inference.linear_constraints import LinearConstraint
from limberjax.run_storage.formats import FORECAST_FORMAT

# JSON has no infinity and no NaN. Pydantic writes both as null, which these types read back.
_Number = Annotated[float, pydantic.BeforeValidator(lambda x: np.nan if x is None else x)]
_LowerBound = Annotated[float, pydantic.BeforeValidator(lambda x: -np.inf if x is None else x)]
_UpperBound = Annotated[float, pydantic.BeforeValidator(lambda x: np.inf if x is None else x)]
_Array = Annotated[
    np.ndarray,
    pydantic.PlainValidator(lambda values: np.array(values, dtype=float)),
    pydantic.PlainSerializer(lambda array: array.tolist(), return_type=list[Any]),
]


class _Record(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(arbitrary_types_allowed=True, from_attributes=True)


class _StoredParameter(_Record):
    value: _Number
    sd: _Number
    bounds: tuple[_LowerBound, _UpperBound] | None = None
    bias: _Number | None = None


class _StoredConstraint(_Record):
    name: str
    margin: float
    gradient: _Array


class _StoredPart(_Record):
    statistic: str
    tracers: list[str]
    points: int
    chi2: float
    probability: float


class StoredForecast(_Record):
    """fisher.json. Keys with a default are absent where they do not apply, or from older files."""

    format_version: int
    versions: dict[str, str]
    notes: list[str]
    warnings: list[str]
    parameters: dict[str, _StoredParameter]
    figure_of_merit: _Number | None = None
    parameter_names: list[str]
    data_matrix: _Array
    prior_matrix: _Array
    derived_slopes: _Array
    offset_pull: _Array | None
    offset_chi2: float | None
    # Files without this key hold untruncated errors.
    ignore_bounds: bool = True
    gradient: _Array | None = None
    constraints: list[_StoredConstraint] = []

    @classmethod
    def from_fisher(cls, fisher: Fisher, **other_fields: Any) -> Self:
        """Build the record of `fisher`. `other_fields` add to its keys, or replace them."""
        rows: dict[str, dict[str, Any]] = {
            name: {"value": value, "sd": fisher.errors[name]}
            for name, value in fisher.fiducial.items()
        }
        for name, bounds in fisher.bounds.items():
            rows[name]["bounds"] = bounds
        for name, shift in fisher.bias.items() if fisher.offset_pull is not None else ():
            rows[name]["bias"] = shift
        fields = {
            "format_version": FORECAST_FORMAT,
            "versions": {name: version(name) for name in ("limberjax", "jax")},
            "notes": fisher.notes,
            "warnings": fisher.warnings,
            "parameters": rows,
            "parameter_names": fisher.parameter_names,
            "data_matrix": fisher.data_matrix,
            "prior_matrix": fisher.prior_matrix,
            "derived_slopes": fisher.derived_slopes,
            "offset_pull": fisher.offset_pull,
            "offset_chi2": fisher.offset_chi2,
            "ignore_bounds": fisher.ignore_bounds,
            "gradient": fisher.gradient,
            "constraints": fisher.constraints,
        }
        return cls.model_validate(fields | other_fields)

    def to_fisher(self) -> Fisher:
        """Rebuild the normal approximation."""
        count = len(self.parameter_names)
        return Fisher(
            parameter_names=self.parameter_names,
            fiducial={name: row.value for name, row in self.parameters.items()},
            data_matrix=self.data_matrix.reshape(count, count),
            prior_matrix=self.prior_matrix.reshape(count, count),
            derived_slopes=self.derived_slopes.reshape(len(self.parameters) - count, count),
            bounds={name: row.bounds for name, row in self.parameters.items() if row.bounds},
            offset_pull=self.offset_pull,
            offset_chi2=self.offset_chi2,
            notes=tuple(self.notes),
            ignore_bounds=self.ignore_bounds,
            gradient=self.gradient,
            constraints=tuple(
                LinearConstraint(one.name, one.margin, one.gradient) for one in self.constraints
            ),
        )


class StoredFit(StoredForecast):
    """fit.json: the normal approximation at the best fit, and the goodness of that fit."""

    converged: bool
    chi2: float
    unbiased_chi2: float | None = None
    prior_chi2: float
    non_gaussian_log_likelihood: float | None = None
    effective_parameters: float
    degrees_of_freedom: float
    probability: _Number
    at_edge: list[str]
    active_boundaries: dict[str, str] = {}
    spectra: list[_StoredPart]
    theory: _Array

    @classmethod
    def from_fit(cls, fit: Fit) -> Self:
        """Build the record of `fit`, whose attributes have the names of the keys above."""
        keys = cls.model_fields.keys() - StoredForecast.model_fields.keys()
        fields = {key: value for key in keys if (value := getattr(fit, key)) is not None}
        fields["spectra"] = [
            {"statistic": key[0], "tracers": key[1:], "probability": part.probability}
            | part._asdict()
            for key, part in fit.spectra.items()
        ]
        return cls.from_fisher(fit.laplace, warnings=fit.warnings, **fields)
