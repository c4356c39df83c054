"""Field types that the sections of a config share."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Self

import pydantic
from pydantic import Discriminator, Field, Tag

from limberjax.data.schema import StrictSchema, resolve_path
from limberjax.parameters.priors import Prior


def _get_form_tag(given: Any) -> str:
    if isinstance(given, list):
        return "<list>"
    return "<mapping>" if isinstance(given, dict | pydantic.BaseModel) else "<value>"


def _get_parameter_tag(given: Any) -> str:
    return "<name>" if isinstance(_parse_number(given), str) else _get_form_tag(given)


def _parse_number(given: Any) -> Any:
    try:
        return float(given) if isinstance(given, str) else given
    except ValueError:
        return given


def _make_discriminator(get_tag: Callable[[Any], str]) -> Discriminator:
    message = "Expected another kind of entry here (one value, a list, or keys with values)"
    return Discriminator(get_tag, custom_error_type="form", custom_error_message=message)


BY_FORM = _make_discriminator(_get_form_tag)
FilePath = Annotated[Path, pydantic.WrapValidator(resolve_path)]
Number = Annotated[float, Field(strict=True), pydantic.BeforeValidator(_parse_number)]
NumberOrPrior = Annotated[
    Annotated[Number, Tag("<value>")] | Annotated[Prior, Tag("<mapping>")], BY_FORM
]
Setting = Annotated[
    Annotated[Number, Tag("<value>")]
    | Annotated[Prior, Tag("<mapping>")]
    | Annotated[str, Tag("<name>")],
    _make_discriminator(_get_parameter_tag),
]


class Choice(StrictSchema):
    """A section that takes exactly one of its keys."""

    @pydantic.model_validator(mode="after")
    def _validate_single_key(self) -> Self:
        if sum(value is not None for _, value in self) != 1:
            raise ValueError(f"give exactly one of {', '.join(type(self).model_fields)}")
        return self
