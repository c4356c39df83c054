"""The analysis of a config in the parameters and priors of a complete Cobaya model."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from cobaya.log import get_logger
from cobaya.theories.cosmo import BoltzmannBase
from scipy.special import ndtr

from limberjax.analysis import Analysis
from limberjax.config.correlated_priors import build_correlated_priors
from limberjax.config.cosmological_parameters import COSMOLOGICAL_NAMES
from limberjax.config.document import ConfigDocument
from limberjax.config.parameter_settings import Settings, get_quantity, replace_settings
from limberjax.config.schema import Config
from limberjax.errors import InputError
from limberjax.interop.cobaya_names import (
    THETA_NAMES,
    list_input_names,
    list_quantities,
    select_inputs,
    translate_extra_args,
)
from limberjax.interop.cobaya_priors import convert_from_scipy
from limberjax.parameters.priors import Prior
from limberjax.parameters.space import UnconstrainedParameterError

logger = get_logger("limberjax")

_POINT_COUNT = 1024
# An unbounded prior is checked to this many standard deviations.
_MAX_SIGMAS = 5.0
# In km/s/Mpc: the range assumed for H0 where a Boltzmann code computes it from theta.
_COMPUTED_H0_RANGE = (40.0, 100.0)
# Relative. Two names of one quantity may differ by this much, as conventions for neutrinos do.
_CONSISTENCY_TOLERANCE = 1e-3


class BoundAnalysis(NamedTuple):
    """An analysis, and Cobaya's name for each of its `parameter_names`."""

    analysis: Analysis
    cobaya_names: list[str]


def load_limber_analysis(path: str) -> Analysis:
    """Load a config for its names and priors only, without measuring `model.limber_above`."""
    config = _read_config(path)
    if (
        any(data.sacc or data.twopoint for data in config.data_sets)
        and config.model.limber_above is None
    ):
        config = config.with_limber_above(0)
    return Analysis(config)


def is_H0_computed(input_params: Any) -> bool:
    """Check whether Cobaya's inputs set H0 only through an angular scale."""
    others = [name for name in input_params if name not in THETA_NAMES]
    return len(others) < len(input_params) and "h" not in list_quantities(others)


def bind_analysis(path: str, template: Analysis, model: Any, likelihood: Any) -> BoundAnalysis:
    """Build the analysis whose parameters are the inputs of `model`.

    Args:
        path: The config.
        template: The result of `load_limber_analysis` for it.
        model: Cobaya's `Model`.
        likelihood: The component of `model` that evaluates the analysis.

    Raises:
        InputError: If the inputs do not define one cosmology, or a prior leaves a model's range.
    """
    points, is_allowed = _draw_input_points(model)
    params = {name: x for name, x in model.info()["params"].items() if name in points}
    input_names = list_input_names(template)
    cobaya_names = select_inputs(params, input_names)
    for name, key in cobaya_names.items():
        if params[key].get("drop"):
            raise InputError(f"params.{key} sets limberjax's {name}, so it cannot have drop: True.")
    if is_H0_computed(likelihood.input_params):
        cobaya_names["H0"] = "H0"
        points["H0"] = np.random.default_rng(1).uniform(*_COMPUTED_H0_RANGE, _POINT_COUNT)

    codes = [theory for theory in model.theory.values() if isinstance(theory, BoltzmannBase)]
    settings: Settings = {}
    for code in codes:
        settings |= translate_extra_args(code.extra_args)
    distributions = dict(zip(model.prior.params, model.prior.pdf, strict=True))
    for name, key in cobaya_names.items():
        settings[name] = _build_setting(points[key], distributions.get(key))

    config = _read_config(path)
    # Cobaya may sample S8 or a physical density, whose conversion needs these to be stated.
    omitted = config.omitted_parameters
    defaults = {name: omitted[name] for name in ("Omega_m", "Omega_b", "h") if name in omitted}
    config = config.model_copy(
        update={
            "parameters": config.parameters | defaults | build_correlated_priors(config)[0],
            "multivariate_normal": [],
        }
    )
    others = [component for component in model.components if component is not likelihood]
    shared = {
        name for name, key in cobaya_names.items() if any(key in x.input_params for x in others)
    }
    analysis = _build_analysis(config, template, settings, shared)
    if missing := [name for name in analysis.priors if name not in cobaya_names]:
        raise InputError(
            f"{missing[0]} is free in {path}, but Cobaya's params give it no prior and no value."
        )

    keys = [cobaya_names[name] for name in analysis.parameter_names]
    vectors = np.reshape([points[key] for key in keys], (len(keys), _POINT_COUNT))
    redundant = [key for key in points if key in input_names and key not in cobaya_names.values()]
    for key in (key for key in redundant if not params[key].get("drop")):
        _check_consistency(analysis, vectors, input_names[key], key, points[key], cobaya_names)
    _check_ranges(analysis, vectors.T[is_allowed], keys)
    for code in codes:
        _check_boltzmann_inputs(analysis, code)
    return BoundAnalysis(analysis, keys)


def _read_config(path: str) -> Config:
    return ConfigDocument.from_file(path).validate(Config)


def _draw_input_points(model: Any) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Evaluate all input parameters at corners and at draws of the independent priors.

    Returns:
        The values by name, and whether the external priors are non-zero at each point.
    """
    quantiles = np.random.default_rng(0).random((len(model.prior.pdf), _POINT_COUNT))
    is_corner = np.arange(_POINT_COUNT) < _POINT_COUNT // 2
    columns = []
    for distribution, quantile in zip(model.prior.pdf, quantiles, strict=True):
        tails = distribution.ppf(ndtr([-_MAX_SIGMAS, _MAX_SIGMAS]))
        bounds = np.where(np.isfinite(distribution.support()), distribution.support(), tails)
        columns.append(
            np.where(is_corner, np.where(quantile < 0.5, *bounds), distribution.ppf(quantile))
        )
    rows, is_allowed = [], []
    for sampled in np.reshape(columns, (-1, _POINT_COUNT)).T:
        rows.append(dict(model.parameterization.to_input(sampled)))
        is_allowed.append(np.isfinite(sum(model.prior.logps_external(rows[-1]))))
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}, np.array(is_allowed)


def _build_setting(values: np.ndarray, distribution: Any) -> float | Prior:
    """Build the prior that sets up the analysis for an input with these `values`.

    Only its range matters, since Cobaya evaluates the actual prior.
    """
    if distribution is not None and (prior := convert_from_scipy(distribution)):
        return prior
    finite = values[np.isfinite(values)]
    low, high = float(finite.min()), float(finite.max())
    return low if high - low <= 1e-14 * abs(low) else Prior(uniform=(low, high))


def _build_analysis(
    config: Config, template: Analysis, settings: Settings, shared: set[str]
) -> Analysis:
    """Build the analysis, fixing those of the `shared` parameters that have no effect on it."""
    while True:
        parameters = replace_settings(config, template.space.supported_names, settings)
        try:
            return Analysis(config.model_copy(update={"parameters": parameters}))
        except UnconstrainedParameterError as error:
            if not error.names <= shared:
                raise
            for name in error.names:
                prior = settings[name]
                assert isinstance(prior, Prior)
                settings = settings | {name: prior.compute_quantile(0.0)}


def _check_consistency(
    analysis: Analysis,
    vectors: np.ndarray,
    name: str,
    key: str,
    expected: np.ndarray,
    cobaya_names: Mapping[str, str],
) -> None:
    """Raise unless Cobaya's `key`, a second input for one quantity, equals limberjax's `name`."""
    space = analysis.space
    selected = next(x for x in cobaya_names if get_quantity(x) == get_quantity(name))
    if name in space and not space.needs_solution(name):
        if not space.is_free(selected) and np.ptp(expected):
            return  # The quantity has no effect on this analysis, which therefore fixes it.
        actual = space.build_values(vectors)[name]
        if np.allclose(actual, expected, rtol=_CONSISTENCY_TOLERANCE, atol=0, equal_nan=True):
            return
    raise InputError(
        f"Cobaya's params {cobaya_names[selected]} and {key} set the same quantity, but are not "
        "conversions of each other. Remove one, or give it drop: True."
    )


def _check_ranges(analysis: Analysis, vectors: np.ndarray, keys: list[str]) -> None:
    """Raise if a model's range, and no constraint or physical limit, excludes one of `vectors`."""
    is_range = np.array([boundary.kind == "range" for boundary in analysis.boundaries])
    if not is_range.any():
        return
    is_outside = np.asarray(jax.vmap(analysis.compute_margins)(vectors)) < 0
    is_cut = is_outside[~is_outside[:, ~is_range].any(axis=1)].sum(axis=0) > 0
    if names := [one.name for one, cut in zip(analysis.boundaries, is_cut, strict=True) if cut]:
        raise InputError(
            f"The priors of {', '.join(keys)} extend beyond a model's range, which would cut the "
            f"posterior without notice: {'; '.join(names)}. Narrow them under Cobaya's params, use "
            "a model with a wider range, or state the cut under constraints in the config. An "
            f"unbounded prior counts to {_MAX_SIGMAS:g} standard deviations."
        )


def _check_boltzmann_inputs(analysis: Analysis, code: Any) -> None:
    """Raise if a Boltzmann code would use its own default for a parameter that limberjax sets."""
    inputs = code.get_attr_list_with_helpers("input_params")
    received = list_quantities([*inputs, *code.extra_args])
    free = (name for name in analysis.priors if name in COSMOLOGICAL_NAMES)
    required = {"Omega_m", "Omega_b", "h", *map(get_quantity, free)}
    if not (getattr(code, "needs_perts", False) or code.extra_args.get("output", "").strip()):
        required -= {"sigma8", "n_s"}
    if missing := sorted(required - received):
        raise InputError(
            f"{code.get_name()} does not receive limberjax's {', '.join(missing)} under any name, "
            "so the two would use different cosmologies. State each under params with a name that "
            f"{code.get_name()} reads; for classy, also list all its inputs under its input_params."
        )
    known = {*COSMOLOGICAL_NAMES, *analysis.space.supported_names, "tau", "tau_reio"}
    if unread := [name for name in inputs if not list_quantities([name]) & known]:
        logger.warning(
            "limberjax's cosmology ignores these parameters of %s: %s.",
            *(code.get_name(), ", ".join(unread)),
        )
