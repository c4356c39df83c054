"""Alternative cosmological parameters, as a fixed table of conversions, and the derived ones."""

from collections.abc import Callable, Collection
from dataclasses import replace
from inspect import signature
from typing import Any

from limberjax.background.expansion import compute_Omega_nu
from limberjax.background.parameters import DEFAULT_PARAMETERS, Parameters
from limberjax.cosmology import PARAMETER_NAMES
from limberjax.errors import InputError
from limberjax.numerics.arrays import get_array_module
from limberjax.parameters.space import Formula, ParameterSpace, ParameterValues
from limberjax.solved_cosmology import SolvedCosmology

ALTERNATIVE_NAMES = {
    "the matter density": ("Omega_m", "Omega_c", "omch2", "ombch2"),
    "the baryon density": ("Omega_b", "ombh2"),
    "the Hubble constant": ("h", "H0"),
    "the amplitude": ("sigma8", "S8", "A_s", "logA"),
    "the neutrino mass": ("m_nu", "omnuh2"),
}
"""The names that set each quantity. A config gives at most one of each group."""

COSMOLOGICAL_NAMES = tuple(
    dict.fromkeys([*PARAMETER_NAMES, *sum(ALTERNATIVE_NAMES.values(), ()), "sigma8_today"])
)
"""The arguments of `Cosmology`, their alternatives, and the derived names."""

_DERIVED_AMPLITUDES = ("S8", "sigma8", "sigma8_today")
_DEFAULT_COSMOLOGY = Parameters(**DEFAULT_PARAMETERS, A_s=None)
# A default would make these conversions arbitrary, so the config must give their other inputs.
_REQUIRED_INPUTS = {
    "Omega_c": ("Omega_b",),
    "omch2": ("h", "Omega_b"),
    "ombch2": ("h",),
    "ombh2": ("h",),
    "S8": ("Omega_m",),
}


def _compute_Omega_nu(h: Any, m_nu: Any, T_cmb: Any) -> Any:
    return compute_Omega_nu(replace(_DEFAULT_COSMOLOGY, h=h, m_nu=m_nu, T_cmb=T_cmb))


def _compute_mass_per_omnuh2(T_cmb: Any) -> Any:
    """Compute m_nu / omnuh2 in eV, where omnuh2 is the rest-mass density of the neutrinos."""
    return 93.14 * (2.7255 / T_cmb) ** 3


# In both tables, the argument names of a function are the parameters that it reads.
_TO_NATIVE: dict[str, tuple[str, Callable[..., Any]]] = {
    "H0": ("h", lambda H0: H0 / 100),
    "ombh2": ("Omega_b", lambda ombh2, h: ombh2 / h**2),
    "omnuh2": ("m_nu", lambda omnuh2, T_cmb: omnuh2 * _compute_mass_per_omnuh2(T_cmb)),
    "Omega_c": (
        "Omega_m",
        lambda Omega_c, Omega_b, h, m_nu, T_cmb: (
            Omega_c + Omega_b + _compute_Omega_nu(h, m_nu, T_cmb)
        ),
    ),
    "omch2": (
        "Omega_m",
        lambda omch2, Omega_b, h, m_nu, T_cmb: (
            omch2 / h**2 + Omega_b + _compute_Omega_nu(h, m_nu, T_cmb)
        ),
    ),
    "ombch2": (
        "Omega_m",
        lambda ombch2, h, m_nu, T_cmb: ombch2 / h**2 + _compute_Omega_nu(h, m_nu, T_cmb),
    ),
    "S8": ("sigma8", lambda S8, Omega_m: S8 * (Omega_m / 0.3) ** -0.5),
    "logA": ("A_s", lambda logA: 1e-10 * get_array_module(logA).exp(logA)),
}
_FROM_NATIVE: dict[str, Callable[..., Any]] = {
    "H0": lambda h: 100 * h,
    "ombh2": lambda Omega_b, h: Omega_b * h**2,
    "omnuh2": lambda m_nu, T_cmb: m_nu / _compute_mass_per_omnuh2(T_cmb),
    "Omega_c": lambda Omega_m, Omega_b, h, m_nu, T_cmb: (
        Omega_m - Omega_b - _compute_Omega_nu(h, m_nu, T_cmb)
    ),
    "omch2": lambda Omega_c, h: Omega_c * h**2,
    "ombch2": lambda ombh2, omch2: ombh2 + omch2,
    "logA": lambda A_s: get_array_module(A_s).log(1e10 * A_s),
    "sigma8_today": lambda sigma8: sigma8,
    "S8": lambda sigma8_today, Omega_m: sigma8_today * (Omega_m / 0.3) ** 0.5,
}


def get_default_parameters(given_names: Collection[str]) -> dict[str, float]:
    """Get the default cosmological parameters, except those that a given alternative replaces."""
    return {
        name: value
        for name, value in DEFAULT_PARAMETERS.items()
        if not any(other in given_names for other in _get_group(name) if other != name)
    }


def declare_cosmological_parameters(
    space: ParameterSpace, *, has_own_amplitude: bool, has_growth_model: bool
) -> list[str]:
    """Declare the arguments of `Cosmology`, and define each alternative in terms of them.

    Args:
        space: The parameter space.
        has_own_amplitude: Whether the linear model sets the amplitude if the config does not.
        has_growth_model: Whether D(0) may differ from 1.

    Returns:
        The arguments that the config gives, directly or through an alternative.
    """
    given = [name for name in COSMOLOGICAL_NAMES if space.is_given(name)]
    _check_given_names(given, has_growth_model)
    _check_sufficient(given, space)
    for name in given:
        if name in _TO_NATIVE:
            native, function = _TO_NATIVE[name]
            space.define(native, _build_formula(function, f"parameters.{name} sets {native}"))
    stated = [name for name in PARAMETER_NAMES if space.declare(name, match_patterns=False)]
    for name, default in get_default_parameters(given).items():
        if not (name == "sigma8" and has_own_amplitude):
            space.declare(name, default)
    for name, function in _FROM_NATIVE.items():
        formula = _build_formula(function, f"{name} is derived from the cosmological parameters")
        is_computable = not (name == "sigma8_today" and has_growth_model)
        if is_computable and name not in given and all(x in space for x in formula.inputs):
            space.define(name, formula)
    return stated


def define_derived_parameters(
    space: ParameterSpace, solve_cosmology: Callable[[ParameterValues], SolvedCosmology]
) -> None:
    """Define the derived parameters that need a solved cosmology, and report the standard ones.

    Args:
        space: A parameter space in which only the cosmology has declared its names.
        solve_cosmology: Builds and solves the cosmology. Its result is cached by `compute_once`.
    """
    inputs = tuple(space.declared_names)

    def define_solved_value(name: str, get_value: Callable[[SolvedCosmology], Any]) -> None:
        def compute_value(values: ParameterValues) -> Any:
            return get_value(values.compute_once(solve_cosmology))

        if name not in space:
            space.define(name, Formula(inputs, compute_value, f"{name} is derived", True))

    define_solved_value("sigma8", lambda solved: solved.sigma8_parameter)
    define_solved_value("sigma8_today", lambda solved: solved.sigma8_today)
    if "S8" not in space:
        space.define("S8", _build_formula(_FROM_NATIVE["S8"], "S8 is derived"))
    space.report((*_DERIVED_AMPLITUDES, "Omega_m", "H0", "ombh2", "omch2"))


def select_derived_names(space: ParameterSpace, *, reads_amplitude: bool) -> list[str]:
    """Select the derived names that an analysis defines.

    Args:
        space: A finalized parameter space.
        reads_amplitude: Whether a likelihood depends on the amplitude of the power spectrum. If
            none does, sigma8 and S8 are reported only where they follow from a free parameter.
    """
    return [
        name
        for name in space.derived_names
        if name not in _DERIVED_AMPLITUDES
        or reads_amplitude
        or (space.is_free("sigma8") and not space.needs_solution(name))
    ]


def _get_group(name: str) -> tuple[str, ...]:
    return next((group for group in ALTERNATIVE_NAMES.values() if name in group), (name,))


def _build_formula(function: Callable[..., Any], description: str) -> Formula:
    inputs = tuple(signature(function).parameters)
    return Formula(inputs, lambda values: function(*(values[x] for x in inputs)), description)


def _check_given_names(given: Collection[str], has_growth_model: bool) -> None:
    """Reject a redundant set of cosmological parameters, or one that cannot be converted."""
    if "sigma8_today" in given:
        raise InputError("sigma8_today is derived, so parameters cannot give it: give sigma8.")
    for quantity, group in ALTERNATIVE_NAMES.items():
        if len(found := [name for name in group if name in given]) > 1:
            raise InputError(
                f"Both {found[0]} and {found[1]} set {quantity}, so parameters is redundant: give "
                f"only one of {', '.join(group)}. The others are computed from it."
            )
    if "S8" in given and has_growth_model:
        raise InputError(
            "parameters.S8 cannot be converted to sigma8 with model.growth, because S8 then "
            "includes D(0). Give sigma8; S8 is reported as a derived parameter."
        )


def _check_sufficient(given: Collection[str], space: ParameterSpace) -> None:
    """Reject a conversion that would read a default that the config never mentions."""
    for name in given:
        for group in map(_get_group, _REQUIRED_INPUTS.get(name, ())):
            if not any(other in given or space.is_in_expression(other) for other in group):
                raise InputError(
                    f"parameters is insufficient: converting {name} to {_TO_NATIVE[name][0]} also "
                    f"needs one of {', '.join(group)}. Give one as a number or a prior."
                )
