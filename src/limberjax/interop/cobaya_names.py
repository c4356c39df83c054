"""The names of cosmological parameters in Cobaya's theory codes, and conversions to them."""

from collections.abc import Collection, Mapping
from functools import cache
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from limberjax.analysis import Analysis
from limberjax.config.cosmological_parameters import COSMOLOGICAL_NAMES
from limberjax.config.parameter_settings import Settings, build_cosmological_space, get_quantity
from limberjax.parameters.priors import Prior
from limberjax.parameters.space import ParameterSpace, ParameterValues

# Each parameter's name with its number or expression, or with None if it varies.
_Entries: TypeAlias = tuple[tuple[str, float | str | None], ...]

CAMB_NAMES = {
    "H0": "H0",
    "ombh2": "ombh2",
    "omch2": "omch2",
    "A_s": "As",
    "n_s": "ns",
    "m_nu": "mnu",
    "Omega_k": "omk",
    "w0": "w",
    "wa": "wa",
    "N_eff": "nnu",
    "T_cmb": "TCMB",
}
"""The arguments of CAMB, by limberjax's names."""

PRIVATE_SIGMA8 = "limberjax_sigma8"
"""A name for sigma8 that CAMB does not read: it rejects sigma8 unless it computes a spectrum."""

ALIASES = {camb_name: name for name, camb_name in CAMB_NAMES.items()} | {
    PRIVATE_SIGMA8: "sigma8",
    "HMCode_logT_AGN": "log10_T_AGN",
    "omegam": "Omega_m",
    "omegab": "Omega_b",
    "omegac": "Omega_c",
    "omegak": "Omega_k",
    "omegabh2": "ombh2",
    "omegach2": "omch2",
    # CLASS
    "omega_b": "ombh2",
    "omega_cdm": "omch2",
    "Omega_cdm": "Omega_c",
    "ln_A_s_1e10": "logA",
    "w0_fld": "w0",
    "wa_fld": "wa",
}
"""limberjax's names, by those of other codes."""

THETA_NAMES = ("cosmomc_theta", "thetastar", "theta_s_100", "100*theta_s")
"""Angular scales from which a Boltzmann code computes H0."""

VARYING = Prior(uniform=(0, 1))
"""The setting of a parameter that varies, where its distribution has no effect."""


def list_input_names(analysis: Analysis) -> dict[str, str]:
    """Map each name by which Cobaya may set a parameter of `analysis` to limberjax's name."""
    names = [*analysis.space.supported_names, *analysis.config.parameters, *COSMOLOGICAL_NAMES]
    own = {name: name for name in names if name != "sigma8_today"}
    return {alias: name for alias, name in ALIASES.items() if name in own} | own


def select_inputs(params: Mapping[str, Any], input_names: Mapping[str, str]) -> dict[str, str]:
    """Select one of Cobaya's input `params` for each quantity that they set.

    A parameter that is not dropped is preferred, and then a function of others, since theory
    codes receive those.

    Returns:
        Cobaya's name by limberjax's name.
    """

    def get_priority(cobaya_name: str) -> tuple[bool, bool]:
        entry = params[cobaya_name]
        return not entry.get("drop"), not isinstance(entry.get("value", 0.0), Real)

    ordered = sorted((name for name in params if name in input_names), key=get_priority)
    by_quantity = {get_quantity(input_names[name]): name for name in ordered}
    return {input_names[name]: name for name in by_quantity.values()}


def translate_extra_args(extra_args: Mapping[str, Any]) -> Settings:
    """Select the cosmological parameters among a Boltzmann code's `extra_args`."""
    return {
        name: float(value)
        for key, value in extra_args.items()
        if (name := ALIASES.get(key, key)) in COSMOLOGICAL_NAMES and isinstance(value, Real)
    }


def list_quantities(cobaya_names: Collection[str]) -> set[str]:
    """List the quantities that these parameters of a theory code set."""
    return {"h" if x in THETA_NAMES else get_quantity(ALIASES.get(x, x)) for x in cobaya_names}


def export_parameter(name: str, settings: Settings, cobaya_names: Mapping[str, str]) -> float | str:
    """Express the parameter `name` as the `value` of one of Cobaya's `params`.

    Args:
        name: limberjax's name of the parameter.
        settings: The cosmological parameters and those that they read. A prior marks one that
            varies in Cobaya.
        cobaya_names: Cobaya's name for each of those that vary, if it differs.

    Returns:
        A number, or the source of a lambda function of Cobaya's parameters. Expressions appear in
        it only as string literals, so that Cobaya never evaluates them as Python.
    """
    space = build_cosmological_space(settings)
    if isinstance(definition := space[name], float):
        return definition
    arguments = {key: cobaya_names.get(key, key) for key in sorted(space.get_free_inputs(name))}
    if isinstance(definition, Prior):
        return f"lambda {arguments[name]}: {arguments[name]}"
    entries = tuple((key, None if isinstance(x, Prior) else x) for key, x in settings.items())
    inputs = ", ".join(f"{key!r}: {argument}" for key, argument in arguments.items())
    return (
        f"lambda {', '.join(arguments.values())}: import_module({__name__!r})"
        f".evaluate_parameter({name!r}, {entries!r}, {{{inputs}}})"
    )


def evaluate_parameter(name: str, entries: _Entries, inputs: Mapping[str, float]) -> float:
    """Compute the parameter `name` from the values `inputs` of the varying ones that it reads.

    Cobaya stores calls of this function in its `updated.yaml`, so they are a file format.
    """
    vector = np.array(list(inputs.values()), dtype=float)
    return float(ParameterValues(_build_space(entries), list(inputs), vector)[name])


@cache
def _build_space(entries: _Entries) -> ParameterSpace:
    return build_cosmological_space({key: VARYING if x is None else x for key, x in entries})
