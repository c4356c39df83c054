"""The `params` and `prior` entries that limberjax likelihoods add to Cobaya's input.

They complete the user's input to one cosmology: each quantity is set once, by Cobaya's input if
possible and else by the first config that gives it, and is passed on to CAMB and other configs.
"""

import inspect
from collections import ChainMap
from collections.abc import Mapping
from contextlib import suppress
from numbers import Real
from operator import itemgetter
from typing import Any, NamedTuple, Self

from cobaya.component import ComponentNotFoundError, get_component_class
from cobaya.input import update_info
from cobaya.log import get_logger

from limberjax.analysis import Analysis
from limberjax.config.cosmological_parameters import COSMOLOGICAL_NAMES
from limberjax.config.parameter_settings import (
    Settings,
    build_cosmological_space,
    collect_references,
    get_quantity,
    replace_settings,
)
from limberjax.errors import InputError
from limberjax.inference.labels import format_tex_label
from limberjax.interop.cobaya_binding import load_limber_analysis
from limberjax.interop.cobaya_names import (
    CAMB_NAMES,
    PRIVATE_SIGMA8,
    THETA_NAMES,
    VARYING,
    export_parameter,
    list_input_names,
    list_quantities,
    select_inputs,
    translate_extra_args,
)
from limberjax.interop.cobaya_priors import build_correlation_factor, build_sampled_params
from limberjax.parameters.priors import Prior

logger = get_logger("limberjax")

# The derived parameters of limberjax that a Boltzmann code provides too.
_BOLTZMANN_OUTPUTS = {
    "camb": ("H0", "ombh2", "omch2", "sigma8"),
    "classy": ("H0", "Omega_m", "sigma8"),
}
# Every analysis that defines one of these reports it, as a free or a derived parameter.
_REPORTED_NAMES = ("Omega_m", "H0", "ombh2", "omch2", "S8", "sigma8")
_CAMB_INPUTS = (*CAMB_NAMES.values(), *THETA_NAMES, "sigma8", "omegabh2", "omegach2", "omegak")


class _OtherComponents(NamedTuple):
    """Cobaya's input without its limberjax likelihoods, with the other components' defaults.

    Attributes:
        inputs: The entries of `params` that are sampled, fixed or functions of those.
        outputs: The names that other components compute.
        boltzmann_codes: The `extra_args` of "camb" and "classy", if they are among the theories.
    """

    inputs: dict[str, Any]
    outputs: set[str]
    boltzmann_codes: dict[str, dict[str, Any]]

    @classmethod
    def from_info(cls, info: dict[str, Any]) -> Self:
        updated: Any = update_info(info, strict=False)
        params, theories = updated["params"], updated.get("theory", {})
        codes = {
            code: options.get("extra_args") or {}
            for name, options in theories.items()
            if (code := str(options.get("class") or name).lower()) in _BOLTZMANN_OUTPUTS
        }
        outputs = {name for name, entry in params.items() if entry.get("derived") is not True}
        for options in (*theories.values(), *updated.get("likelihood", {}).values()):
            outputs.update(options.get("params") or (), options.get("output_params") or ())
        outputs.update(*(_BOLTZMANN_OUTPUTS[code] for code in codes))
        inputs = {name: x for name, x in params.items() if "prior" in x or "value" in x}
        return cls(inputs, outputs, codes)


def build_defaults(likelihood_class: type, config_path: str) -> dict[str, Any]:
    """Build the `params`, `prior` and `derived_by` of a likelihood of that class and config.

    All limberjax likelihoods of one input get the same result, as Cobaya requires.
    """
    paths, info = _split_input(_find_cobaya_input(), likelihood_class)
    if config_path not in paths.values():
        paths = {None: config_path}
    analyses = [load_limber_analysis(path) for path in paths.values()]
    others = _OtherComponents.from_info(info)

    input_names = ChainMap(*map(list_input_names, analyses))
    cobaya_names = select_inputs(others.inputs, input_names)
    given: Settings = dict.fromkeys(cobaya_names, VARYING)
    for extra_args in others.boltzmann_codes.values():
        given = translate_extra_args(extra_args) | given
    if "h" not in map(get_quantity, given) and others.inputs.keys() & THETA_NAMES:
        given["H0"] = VARYING

    params: dict[str, Any] = {}
    prior: dict[str, str] = {}
    chosen: Settings = {}
    # A correlated prior is conditional on the members that Cobaya's input fixes.
    fixed = [name for name, x in others.inputs.items() if isinstance(x.get("value"), Real)]
    for analysis, own in zip(analyses, _choose_settings(analyses, given), strict=True):
        if sampled := {
            name: x for name, x in build_sampled_params(analysis).items() if name in own
        }:
            prior |= build_correlation_factor(analysis, sampled, fixed)
        params |= sampled
        chosen |= own

    if "camb" in others.boltzmann_codes:
        exported = _select_camb_exports(given, chosen, others)
    else:
        exported = {x: x for x in chosen if x in COSMOLOGICAL_NAMES and len(analyses) > 1}
    exported = {name: key for name, key in exported.items() if key not in params}
    params |= _build_exported_params(exported, given, chosen, cobaya_names)
    if PRIVATE_SIGMA8 in params and "sigma8" in params:
        params["sigma8"]["drop"] = True

    derived_by: dict[str, str | None] = {}
    for likelihood_name, analysis in zip(paths, analyses, strict=True):
        free = (name for name in analysis.priors if name in _REPORTED_NAMES)
        for name in (*analysis.derived_names, *free):
            if name not in {*params, *others.inputs, *others.outputs}:
                derived_by.setdefault(name, likelihood_name)
    params |= {name: {"derived": True, "latex": format_tex_label(name)} for name in derived_by}
    # Cobaya stores an empty mapping as null, from which it cannot resume.
    return {"params": params, "derived_by": derived_by} | ({"prior": prior} if prior else {})


def _find_cobaya_input() -> dict[str, Any]:
    """Find the argument of the running call of Cobaya's `update_info`; empty if there is none.

    Cobaya shows a component only its own options when it asks for defaults, and cannot remove a
    default afterwards. Without the input, a redundant default is rejected later at set-up.
    """
    frame = inspect.currentframe()
    while frame and frame.f_code is not update_info.__code__:
        frame = frame.f_back
    return dict(frame.f_locals.get("info", {})) if frame else {}


def _split_input(
    info: dict[str, Any], likelihood_class: type
) -> tuple[dict[str | None, str], dict[str, Any]]:
    """Split Cobaya's input into the config of each limberjax likelihood, and the remainder."""
    paths: dict[str | None, str] = {}
    others = {}
    for name, options in (info.get("likelihood") or {}).items():
        if _is_subclass(name, options, likelihood_class):
            paths[name] = options["config"]
        else:
            others[name] = options
    remainder = {key: info[key] for key in ("theory", "params", "auto_params") if info.get(key)}
    return paths, remainder | {"likelihood": others}


def _is_subclass(name: str, options: Any, likelihood_class: type) -> bool:
    """Check whether an entry of `likelihood` is a `likelihood_class` with a config."""
    if not (isinstance(options, Mapping) and options.get("config")):
        return False
    if not (found := options.get("external")):
        with suppress(ComponentNotFoundError):
            found = get_component_class(
                name, "likelihood", options.get("python_path"), options.get("class")
            )
    return isinstance(found, type) and issubclass(found, likelihood_class)


def _choose_settings(analyses: list[Analysis], given: Settings) -> list[Settings]:
    """Select the priors and cosmological settings of each analysis that stay in effect.

    For each quantity `given` takes precedence, then the first config in which it varies, and then
    the first that fixes it.
    """
    candidates = []
    for index, analysis in enumerate(analyses):
        parameters = analysis.config.parameters
        names = parameters.keys() & COSMOLOGICAL_NAMES
        names |= collect_references(names, parameters)
        own = analysis.priors | {name: x for name, x in parameters.items() if name in names}
        candidates += [(not analysis.space.is_free(name), index, name, own[name]) for name in own]

    chosen: list[Settings] = [{} for _ in analyses]
    given_quantities, first = set(map(get_quantity, given)), {}
    for _, index, name, setting in sorted(candidates, key=itemgetter(0, 1)):
        if (quantity := get_quantity(name)) in given_quantities:
            continue
        if quantity not in first:
            first[quantity], chosen[index][name] = (name, setting), setting
        elif first[quantity] != (name, setting):
            logger.warning(
                "The configs differ in %s: all use the %s of the first one in which it varies, or "
                "else of the first one. State it under params to choose.",
                *(name, first[quantity][0]),
            )

    for analysis, own in zip(analyses, chosen, strict=True):
        external = dict(ChainMap(given, *(other for other in chosen if other is not own)))
        kept = replace_settings(analysis.config, analysis.space.supported_names, external)
        for name in analysis.config.parameters.keys() - kept.keys():
            own.pop(name, None)
    return chosen


def _select_camb_exports(
    given: Settings, chosen: Settings, others: _OtherComponents
) -> dict[str, str]:
    """Map the parameters that CAMB would otherwise not receive to their names in Cobaya."""
    passed = [name for name, entry in others.inputs.items() if not entry.get("drop")]
    passed += others.boltzmann_codes["camb"]
    received = list_quantities([name for name in passed if name in _CAMB_INPUTS])
    exported = {name: key for name, key in CAMB_NAMES.items() if get_quantity(name) not in received}
    if not {*given, *chosen} & {"A_s", "logA"}:
        exported.pop("A_s", None)
    if "sigma8" in chosen or not isinstance(chosen.get("S8", VARYING), Prior):
        exported["sigma8"] = PRIVATE_SIGMA8
    return {name: key for name, key in exported.items() if key not in others.inputs}


def _build_exported_params(
    exported: dict[str, str], given: Settings, chosen: Settings, cobaya_names: dict[str, str]
) -> dict[str, Any]:
    """Build the entries of `params` that give `exported` as numbers or functions."""
    settings = given | chosen
    names = settings.keys() & COSMOLOGICAL_NAMES
    names |= collect_references(names, settings)
    settings = {name: x for name, x in settings.items() if name in names}
    params: dict[str, Any] = {}
    for name, key in exported.items():
        inputs = build_cosmological_space(settings).get_free_inputs(name)
        if computed := inputs & given.keys() - cobaya_names.keys():
            raise InputError(
                f"The config's {name} depends on {computed.pop()}, which the Boltzmann code "
                f"computes. State {key} under Cobaya's params."
            )
        params[key] = {"value": export_parameter(name, settings, cobaya_names)}
        if inputs:
            params[key]["derived"] = name in _REPORTED_NAMES and key == name
    return params
