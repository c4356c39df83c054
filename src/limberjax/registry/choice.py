"""The config fields that name a model: `name`, `{name: options}` or `module:Class`."""

import inspect
from pkgutil import resolve_name
from typing import Annotated, Any, TypeAlias

import pydantic

from limberjax.data.schema import get_base_directory
from limberjax.errors import InputError, make_unknown_name_error
from limberjax.parameter_fields import list_parameter_fields
from limberjax.registry.builder import ModelBuilder
from limberjax.registry.entries import BASE_CLASSES, REGISTRY, SUPPLIED_ARGUMENTS
from limberjax.registry.modules import ClassReference

ModelChoice: TypeAlias = str | dict[str, ModelBuilder] | ClassReference
"""A validated field: a registered name, one with its options, or a user's class."""


def get_model_name(choice: ModelChoice) -> str:
    """Get the registered name, or `module:Class`."""
    if isinstance(choice, ClassReference):
        return choice.name
    return choice if isinstance(choice, str) else next(iter(choice))


def load_model_class(kind: str, choice: ModelChoice) -> type | None:
    """Import the model class or `ModelBuilder` that `choice` names; None if it names no model."""
    if isinstance(choice, ClassReference):
        return choice.model_class
    entry = REGISTRY[kind][get_model_name(choice)]
    return None if entry is None else resolve_name(entry)


def get_parameter_defaults(kind: str, choice: ModelChoice) -> dict[str, float]:
    """Get the default of each parameter field of the model that `choice` names."""
    model_class = load_model_class(kind, choice)
    if model_class is None or issubclass(model_class, ModelBuilder):
        return {}
    fields = list_parameter_fields(model_class)
    return {field.name: field.default for field in fields if field.default is not None}


def validate_choice(kind: str, given: Any, info: pydantic.ValidationInfo) -> ModelChoice:
    """Convert a config's entry to a `ModelChoice`, importing and checking any `module:Class`."""
    if isinstance(given, str) and ":" in given:
        given = ClassReference(given, get_base_directory(given, info))
    if isinstance(given, ClassReference):
        _check_model_class(kind, given)
        return given
    if isinstance(given, str):
        name = _validate_name(kind, given)
        model_class = load_model_class(kind, name)
        if model_class is not None and issubclass(model_class, pydantic.BaseModel):
            required = [key for key, one in model_class.model_fields.items() if one.is_required()]
            if required:
                example = "FILE" if required == ["root"] else f"{{{required[0]}: ...}}"
                raise InputError(f"{name} needs options: write {{{name}: {example}}}.")
        return name
    if not isinstance(given, dict) or len(given) != 1:
        raise InputError(
            f"give exactly one of {', '.join(REGISTRY[kind])}, or module:Class, not {given!r}"
        )
    ((key, options),) = given.items()
    name = _validate_name(kind, key)
    model_class = load_model_class(kind, name)
    if model_class is None or not issubclass(model_class, pydantic.BaseModel):
        raise InputError(f"{name} takes no options, but was given {options!r}.")
    # Validating the mapping puts `name` in the location of each error.
    adapter = pydantic.TypeAdapter(dict[str, model_class])  # type: ignore[valid-type]
    return adapter.validate_python({name: options}, context=info.context)


def _validate_name(kind: str, given: Any) -> str:
    if (name := str(given).lower()) not in REGISTRY[kind]:
        error = make_unknown_name_error("name", given, REGISTRY[kind])
        raise InputError(f"{error} Name a class of your own as module:Class, without options.")
    return name


def _check_model_class(kind: str, reference: ClassReference) -> None:
    """Raise unless the class is of `kind` and can be constructed from its parameters alone."""
    model_class: Any = reference.model_class
    base_class = resolve_name(BASE_CLASSES[kind])
    if not issubclass(model_class, base_class):
        bases = ", ".join(base.__name__ for base in model_class.__bases__)
        raise InputError(
            f"{reference.name} must be a subclass of lj.{base_class.__name__}, not of {bases}."
        )
    if missing := sorted(getattr(model_class, "__abstractmethods__", ())):
        raise InputError(f"{reference.name} must define the method {', '.join(missing)}.")
    fields = list_parameter_fields(model_class)
    arguments = [*SUPPLIED_ARGUMENTS.get(kind, ()), *(field.field_name for field in fields)]
    try:
        inspect.signature(model_class.__init__).bind(None, **dict.fromkeys(arguments))
    except TypeError as error:
        raise InputError(
            f"{reference.name} cannot be constructed from ({', '.join(arguments)}): {error}. "
            "Annotate each parameter as float or mark it with lj.parameter, and give every other "
            "field a default."
        ) from None


def _make_validator(kind: str) -> pydantic.BeforeValidator:
    def validate(given: Any, info: pydantic.ValidationInfo) -> ModelChoice:
        return validate_choice(kind, given, info)

    return pydantic.BeforeValidator(validate)


LinearChoice = Annotated[Any, _make_validator("linear")]
NonlinearChoice = Annotated[Any, _make_validator("nonlinear")]
BaryonChoice = Annotated[Any, _make_validator("baryons")]
GrowthChoice = Annotated[Any, _make_validator("growth")]
BiasChoice = Annotated[Any, _make_validator("bias")]
AlignmentChoice = Annotated[Any, _make_validator("alignment")]
