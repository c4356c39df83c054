"""The schema of a config file."""

import json
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Annotated, Any, Self

from pydantic import (
    Field,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    Tag,
    field_serializer,
)

from limberjax.config.cosmological_parameters import get_default_parameters
from limberjax.config.model_config import ModelConfig
from limberjax.data.schema import StrictSchema
from limberjax.data.yaml_text import format_yaml
from limberjax.likelihoods.data_config import DataConfig
from limberjax.likelihoods.parameter_gaussian import MultivariateNormal
from limberjax.likelihoods.two_point.tracer_config import TracerConfig
from limberjax.parameters.config_fields import BY_FORM, Setting
from limberjax.parameters.space import is_pattern
from limberjax.registry.builder import has_index_suffix


class AnalysisSettings(StrictSchema):
    """The keys that a config and a survey file share."""

    model: ModelConfig = ModelConfig.model_validate({})
    tracers: dict[str, TracerConfig] = Field(default_factory=dict)
    parameters: dict[str, Setting]
    multivariate_normal: list[MultivariateNormal] = Field(default_factory=list)
    constraints: list[str] = Field(default_factory=list)
    """Inequalities that are part of the prior."""
    derived: dict[str, str] = Field(default_factory=dict)
    """Expressions to report, by name."""
    truth: dict[str, float] | None = None
    """The true values of simulated data: the default point of `fisher` and `simulate`."""

    @property
    def default_parameters(self) -> dict[str, float]:
        """The defaults of the cosmological and feedback parameters that this model reads.

        A parameter that a pattern matches has none: it falls back to the pattern's entry.
        """
        defaults = get_default_parameters(self._given_names)
        if self.model.has_own_amplitude:
            defaults.pop("sigma8", None)
        patterns = list(filter(is_pattern, self.parameters))
        return defaults | {
            name: value
            for name, value in self.model.parameter_defaults.items()
            if not (has_index_suffix(name) and any(fnmatchcase(name, x) for x in patterns))
        }

    @property
    def omitted_parameters(self) -> dict[str, float]:
        """The entries of `default_parameters` that the config does not give."""
        given = self._given_names
        return {name: value for name, value in self.default_parameters.items() if name not in given}

    def format_default_notes(self) -> list[str]:
        """Format a note that lists `omitted_parameters`, if there are any."""
        listed = ", ".join(f"{name} = {value:g}" for name, value in self.omitted_parameters.items())
        return [f"Not given under parameters, so fixed at the default: {listed}"] if listed else []

    @property
    def _given_names(self) -> set[str]:
        return set(self.parameters).union(*(group.parameters for group in self.multivariate_normal))

    @field_serializer("parameters", mode="wrap")
    def _serialize_parameters(
        self, parameters: Any, serialize: SerializerFunctionWrapHandler, info: SerializationInfo
    ) -> Any:
        """Treat `default_parameters` as pydantic treats the defaults of fields.

        A dump includes them, and omits them under `exclude_defaults` even if they were given. So
        a config and its resolved copy have the same fingerprint.
        """
        if not info.exclude_defaults:
            return serialize(parameters) | self.omitted_parameters
        defaults = self.default_parameters
        return serialize(
            {name: value for name, value in parameters.items() if value != defaults.get(name)}
        )


class _DataSection(StrictSchema):
    data: Annotated[
        Annotated[DataConfig, Tag("<mapping>")]
        | Annotated[list[DataConfig], Field(min_length=1), Tag("<list>")],
        BY_FORM,
    ]


# The order of the base classes makes `data` the first key.
class Config(AnalysisSettings, _DataSection):
    """A whole analysis."""

    @property
    def data_sets(self) -> list[DataConfig]:
        """The entries of `data`, which are independent data sets."""
        return self.data if isinstance(self.data, list) else [self.data]

    @property
    def data_entries(self) -> dict[str, DataConfig]:
        """The entries of `data` by their config keys: `data`, or `data.0`, `data.1` and so on."""
        if isinstance(self.data, list):
            return {f"data.{index}": entry for index, entry in enumerate(self.data)}
        return {"data": self.data}

    def with_data_entries(self, changes: Mapping[str, DataConfig]) -> Self:
        """Return a copy in which `changes` replace the entries with the same config keys."""
        entries = [changes.get(key, entry) for key, entry in self.data_entries.items()]
        return self.model_copy(
            update={"data": entries if isinstance(self.data, list) else entries[0]}
        )

    def with_limber_above(self, limber_above: float) -> Self:
        """Return a copy with `model.limber_above` set."""
        model = self.model.model_copy(update={"limber_above": limber_above})
        return self.model_copy(update={"model": model})

    def to_yaml(self) -> str:
        """Format the config with its defaults and absolute paths, so it runs from any directory."""
        text = json.dumps(self.model_dump(exclude_none=True), default=str)
        return format_yaml(json.loads(text))
