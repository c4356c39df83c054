"""Replacement and evaluation of the entries of `parameters`, without data or a cosmology."""

from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import TypeAlias

from limberjax.config.cosmological_parameters import (
    ALTERNATIVE_NAMES,
    COSMOLOGICAL_NAMES,
    declare_cosmological_parameters,
)
from limberjax.config.schema import Config
from limberjax.parameters.expressions import parse_constraint, parse_expression
from limberjax.parameters.priors import Prior
from limberjax.parameters.space import ParameterSpace, is_pattern

Settings: TypeAlias = dict[str, float | Prior | str]
"""Entries of `parameters`: numbers, priors and expressions."""


def get_quantity(name: str) -> str:
    """Get the name that identifies a parameter and all its alternatives, such as h for H0."""
    return next((group[0] for group in ALTERNATIVE_NAMES.values() if name in group), name)


def build_cosmological_space(
    settings: Settings, derived: Mapping[str, str] | None = None, has_growth_model: bool = False
) -> ParameterSpace:
    """Build a space for the values that need only arithmetic. It has no default amplitude."""
    space = ParameterSpace(settings, derived=derived)
    declare_cosmological_parameters(
        space, has_own_amplitude=True, has_growth_model=has_growth_model
    )
    return space


def replace_settings(config: Config, model_names: Collection[str], new: Settings) -> Settings:
    """Return `config.parameters` with each entry of `new` in place of that of the same quantity.

    Patterns and intermediate names that no longer set any parameter are removed.

    Args:
        config: The config.
        model_names: All names that its models read.
        new: The entries that take precedence.
    """
    quantities = set(map(get_quantity, new))
    kept = {
        name: x for name, x in config.parameters.items() if get_quantity(name) not in quantities
    }
    settings = kept | new
    read = {*model_names, *COSMOLOGICAL_NAMES}
    inequalities = (
        one for text in config.constraints for one in parse_constraint(text, "constraints")
    )
    read.update(name for inequality in inequalities for name in inequality.margin.names)
    read.update(*(_list_references(text, settings) for text in config.derived.values()))
    intermediate = collect_references(config.parameters, config.parameters) - read
    for pattern in (key for key in kept if key not in read and is_pattern(key)):
        if all(name in settings for name in model_names if fnmatchcase(name, pattern)):
            del settings[pattern]
    unread = intermediate - collect_references(settings.keys() - intermediate, settings)
    return {name: setting for name, setting in settings.items() if name not in unread}


def collect_references(names: Iterable[str], settings: Settings) -> set[str]:
    """Collect the names that the expressions of `names` read, directly or not."""
    pending, references = list(names), set[str]()
    while pending:
        if isinstance(setting := settings.get(pending.pop()), str):
            found = set(_list_references(setting, settings)) - references
            references |= found
            pending += found
    return references


def _list_references(text: str, settings: Settings) -> tuple[str, ...]:
    return (text,) if text in settings else parse_expression(text, "parameters").names
