"""The fields of a model that a config can fix or sample."""

import dataclasses
from numbers import Real
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from limberjax.errors import InputError

_METADATA_KEY = "limberjax_parameter"


class ParameterField(NamedTuple):
    """One parameter of a model class.

    Attributes:
        field_name: The attribute, and the argument of the constructor.
        name: The name in a config, before any tracer's prefix.
        default: The value if a config gives none. None leaves the argument out.
        is_required: Whether a config must give it.
    """

    field_name: str
    name: str
    default: float | None
    is_required: bool


def parameter(default: Any = dataclasses.MISSING, *, name: str | None = None) -> Any:
    """Mark a field of a model or likelihood as a parameter that a config can fix or sample.

    A field that is annotated `float`, and is not static, is a parameter without this marker.

    Args:
        default: The value if the config gives none: a number, or None for a term that is then
            absent. Without a default the config must give the parameter.
        name: The name in a config; by default the field's. A model of one tracer gives
            `<tracer>_<name>`.
    """
    if name is not None and not (isinstance(name, str) and name.isidentifier()):
        raise InputError(f"The name of lj.parameter must be an identifier, not {name!r}.")
    return eqx.field(default=default, metadata={_METADATA_KEY: name})


def list_parameter_fields(model_class: type) -> list[ParameterField]:
    """List the parameters of a model class, in the order of its fields."""
    parameters: dict[str, ParameterField] = {}
    for field in filter(_is_parameter, dataclasses.fields(model_class)):
        label = f"{model_class.__name__}.{field.name}"
        name = field.metadata.get(_METADATA_KEY) or field.name
        if name in parameters:
            raise InputError(
                f"{label} and {model_class.__name__}.{parameters[name].field_name} are both "
                f"named {name}."
            )
        default: Any = field.default
        if field.default_factory is not dataclasses.MISSING:
            default = field.default_factory()
        is_required = default is dataclasses.MISSING
        if is_required or default is None:
            default = None
        elif isinstance(default, Real) and np.isfinite(float(default)):
            default = float(default)
        else:
            raise InputError(f"The default of {label} must be one finite number, not {default!r}.")
        parameters[name] = ParameterField(field.name, name, default, is_required)
    return list(parameters.values())


def collect_parameter_values(model: Any) -> dict[str, Any]:
    """Collect the parameters of a model and of those that it wraps, by their names in a config.

    A field that holds a vector gives `<name>_<index>`. The outermost model's name wins.
    """
    if not isinstance(model, eqx.Module):
        return {}
    wrapped: dict[str, Any] = {}
    own: dict[str, Any] = {}
    for field in dataclasses.fields(model):
        value = getattr(model, field.name)
        name = field.metadata.get(_METADATA_KEY) or field.name
        if not _is_parameter(field):
            wrapped |= collect_parameter_values(value)
        elif isinstance(value, np.ndarray | jax.Array) and value.ndim:
            own |= {f"{name}_{index}": entry for index, entry in enumerate(value)}
        else:
            own[name] = value
    return wrapped | own


def _is_parameter(field: dataclasses.Field[Any]) -> bool:
    # `from __future__ import annotations` leaves the annotation as a string.
    is_shorthand = field.type in (float, "float") and not field.metadata.get("static")
    return _METADATA_KEY in field.metadata or (is_shorthand and field.init)
