"""From a `ModelChoice` to a function of the parameter values that builds the model."""

from dataclasses import dataclass
from typing import Any

from limberjax.numerics.arrays import to_float_scalar
from limberjax.parameter_fields import list_parameter_fields
from limberjax.parameters.space import ParameterSpace, ParameterValues
from limberjax.registry.builder import ModelBuilder, ModelFactory, ParameterScope
from limberjax.registry.choice import ModelChoice, get_model_name, load_model_class


@dataclass(frozen=True)
class BoundModel:
    """A model whose parameters are declared. Calling it with their values builds the model.

    Attributes:
        factory: The function that builds it, or that returns None if there is no model.
        parameter_names: The names that it reads.
    """

    factory: ModelFactory
    parameter_names: list[str]

    def __call__(self, values: ParameterValues, **arguments: Any) -> Any:
        return self.factory(values, **arguments)


def bind_model(kind: str, choice: ModelChoice, space: ParameterSpace, key: str) -> BoundModel:
    """Declare the parameters of the model that the config's `key` names, without a prefix."""
    scope = ParameterScope(space, f"{key} ({get_model_name(choice)})")
    return BoundModel(get_builder(kind, choice).bind(scope), scope.parameter_names)


def get_builder(kind: str, choice: ModelChoice) -> ModelBuilder:
    """Get the builder of any choice: its options, their defaults, or that of a plain class."""
    if isinstance(choice, dict):
        return next(iter(choice.values()))
    model_class = load_model_class(kind, choice)
    if model_class is not None and issubclass(model_class, ModelBuilder):
        return model_class()
    return _FieldBuilder(model_class)


@dataclass(frozen=True)
class _FieldBuilder(ModelBuilder):
    """Passes each parameter field of a model class to its constructor."""

    model_class: type | None

    def bind(self, scope: ParameterScope) -> ModelFactory:
        if (model_class := self.model_class) is None:
            return lambda values, **arguments: None
        names = {}
        for field in list_parameter_fields(model_class):
            if field.is_required or field.default is not None:
                names[field.field_name] = scope.declare(field.name, field.default)
            elif name := scope.declare_optional(field.name):
                names[field.field_name] = name

        def build_model(values: ParameterValues, **arguments: Any) -> Any:
            fields = {field: to_float_scalar(name, values[name]) for field, name in names.items()}
            return model_class(**arguments, **fields)

        return build_model
