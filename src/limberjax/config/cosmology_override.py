"""Checks on a `Cosmology` that a caller passes in place of the config's."""

from collections.abc import Collection, Iterable
from typing import Any

from limberjax.cosmology import PARAMETER_NAMES, Cosmology
from limberjax.errors import InputError
from limberjax.numerics.arrays import get_array_module, is_concrete
from limberjax.parameter_fields import collect_parameter_values
from limberjax.parameters.space import ParameterSpace, ParameterValues


def check_agreement(
    cosmology: Cosmology,
    space: ParameterSpace,
    values: ParameterValues,
    names: Iterable[str],
    given_names: Collection[str],
) -> Any:
    """Check that the values that a caller gave equal those that `cosmology` holds.

    Args:
        cosmology: The one that replaces the config's.
        space: The config's parameter space.
        values: The named values. Free parameters that the caller omitted have arbitrary ones.
        names: The names that the config's cosmology reads.
        given_names: The free parameters that the caller gave.

    Returns:
        Whether the traced values agree. A concrete value that disagrees raises.
    """
    held = _collect_named_values(cosmology)
    agrees: Any = True
    compared: set[str] = set()
    incomplete: dict[str, tuple[str, set[str]]] = {}
    for name in names:
        inputs = space.get_free_inputs(name)
        if omitted := inputs.difference(given_names):
            incomplete |= dict.fromkeys(sorted(inputs - omitted), (name, omitted))
        elif inputs:
            compared |= inputs
            agrees = agrees & _compare_value(name, values[name], held.get(name), sorted(inputs))
    for given, (name, omitted) in incomplete.items():
        if given not in compared:
            raise InputError(
                f"params gives {given}, but comparing {name} with the cosmology's also needs "
                f"{', '.join(sorted(omitted))}. Give all of them, or none."
            )
    return agrees


def _compare_value(name: str, value: Any, expected: Any, inputs: list[str]) -> Any:
    listed = ", ".join(inputs)
    if expected is None:
        raise InputError(
            f"params gives {listed}, but the cosmology has no parameter {name}, so the value "
            "would be ignored. Omit it from params."
        )
    is_close = get_array_module(value, expected).isclose(value, expected, rtol=1e-9, atol=0)
    if is_concrete(is_close) and not is_close:
        route = "" if inputs == [name] else f" through {listed}"
        raise InputError(
            f"params gives {name} = {value:.10g}{route}, but the cosmology has {name} = "
            f"{expected:.10g}. Omit it from params, or change the cosmology."
        )
    return is_close


def _collect_named_values(cosmology: Cosmology) -> dict[str, Any]:
    """Collect the cosmology's parameters and its models' under their names in a config."""
    values = {name: getattr(cosmology.params, name) for name in PARAMETER_NAMES}
    for model in (cosmology.linear, cosmology.nonlinear, cosmology.growth):
        values = collect_parameter_values(model) | values
    return values
