"""Best fits and Fisher forecasts of an analysis or a described survey."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import repeat
from os import PathLike
from typing import TypeAlias

import numpy as np
from jax.typing import ArrayLike
from scipy.special import chdtrc

from limberjax.analysis import Analysis
from limberjax.config.overrides import Overrides
from limberjax.errors import InputError
from limberjax.inference.best_fit import evaluate_fixed_model, find_best_fit
from limberjax.inference.fisher import Fisher, make_unconstrained_fisher
from limberjax.inference.fisher_matrix import compute_fisher
from limberjax.inference.fit import Fit, PartChi2
from limberjax.inference.jacobian import Jacobian
from limberjax.report.spectrum_chi2 import compute_spectrum_chi2
from limberjax.validity import Limit, check_limits
from limberjax.workflows.changed_model import (
    check_convertible_parameters,
    check_same_data,
    evaluate_changed_analysis,
    validate_changed_theory,
)
from limberjax.workflows.sources import get_truth, load_source, refine_at

Source: TypeAlias = Analysis | str | PathLike[str]

# In eV: the lowest mass sum that oscillations allow. Towards 0 the neutrinos stay relativistic,
# so the derivative by m_nu varies rapidly and does not represent the effect of a detectable mass.
_MIN_NEUTRINO_MASS = 0.06
_NEUTRINO_SECANT_ENDS = {"m_nu": _MIN_NEUTRINO_MASS, "omnuh2": _MIN_NEUTRINO_MASS / 93.14}


def fit(
    analysis: Source,
    *,
    starts: int = 4,
    seed: int = 0,
    flat_as_normal: bool = False,
    overrides: Overrides | None = None,
) -> Fit:
    """Find the best fit, with its chi2 and p-value, each spectrum's chi2, and Laplace errors.

    Args:
        analysis: An `Analysis`, or the path of its config.
        starts: The number of initial searches: from the priors' centre, and from random points.
            Unless it is 1, more follow wherever there are signs of another minimum.
        flat_as_normal: For the errors alone, count a flat prior as a normal one of equal variance.
        overrides: Values by dotted config key, as for `--set`.
    """
    if isinstance(analysis, Analysis):
        analysis = _reject_overrides(analysis, overrides)
    else:
        analysis = Analysis.from_file(analysis, overrides)
    return fit_with_refinement(analysis, starts, seed, flat_as_normal)[0]


def fit_with_refinement(
    analysis: Analysis, starts: int = 4, seed: int = 0, flat_as_normal: bool = False
) -> tuple[Fit, Analysis]:
    """Return `fit`'s result, and the analysis with the `limber_above` that the best fit needs."""
    if analysis.parameter_names:
        initial_notes = analysis.notes
        best_fit, analysis, _ = _fit_and_refine(analysis, starts, seed, flat_as_normal)
        notes = (
            *(note for note in analysis.notes if note not in initial_notes),
            *best_fit.laplace.notes,
        )
        best_fit = replace(best_fit, laplace=replace(best_fit.laplace, notes=notes))
    else:
        best_fit = evaluate_fixed_model(analysis, np.asarray(analysis.theory({})))
    residuals = best_fit.theory - analysis.data
    spectra = {
        key: PartChi2(*part) for key, part in compute_spectrum_chi2(analysis, residuals).items()
    }
    if (analysis.likelihood.variance_inflation != 1).any():
        best_fit = replace(
            best_fit, unbiased_chi2=analysis.likelihood.compute_goodness_of_fit(residuals)
        )
    return replace(best_fit, spectra=spectra), analysis


def fisher(
    analysis: Source,
    fiducial: Mapping[str, float] | None = None,
    *,
    at_best_fit: bool = False,
    fix: Sequence[str] = (),
    priors: Mapping[str, float] | None = None,
    flat_as_normal: bool = False,
    ignore_bounds: bool = False,
    changed: Source | ArrayLike | None = None,
    overrides: Overrides | None = None,
) -> Fisher:
    """Compute a Fisher forecast from exact derivatives, the covariance and the priors.

    Non-Gaussian terms add their Hessian. Only the fiducial point must be in the models' ranges.

    Args:
        analysis: An `Analysis`, the path of a config or a survey file, or a preset's name.
        fiducial: Free parameters that are not at their default: the best fit if `at_best_fit`,
            and otherwise the source's `truth` or the centre of their priors.
        fix: Parameters to hold at their fiducial values. A name may hold * and ?.
        priors: The widths of further normal priors, on free or derived parameters.
        flat_as_normal: Count a flat prior as a normal one of equal variance, with no bounds.
        ignore_bounds: Do not truncate the posterior at the priors' bounds or the constraints, so
            that flat priors have no effect.
        changed: The model that the data follow, for `Fisher.bias`: a theory vector, or a second
            analysis of the same points. Parameters free in both take their fiducial values.
        overrides: Values by dotted config key, as for `--set`. They apply to `changed` too.
    """
    stated = dict(fiducial or {})
    analysis = _load_analysis(analysis, stated, overrides)
    if isinstance(changed, Analysis | str | PathLike):
        changed = _load_analysis(changed, {}, overrides)
    if not analysis.parameter_names:
        raise InputError("No parameter has a prior, so there are no errors to forecast.")
    truth = {} if at_best_fit else get_truth(analysis)
    point = analysis.centre | truth | stated
    _check_point(analysis, point)
    # A matrix of zeros finds misspelt names before the model compiles.
    empty = make_unconstrained_fisher(analysis.parameter_names, analysis.derived_names)
    varied_names = empty.with_priors(priors or {}).fixed(*fix).parameter_names
    model = None
    if isinstance(changed, Analysis):
        check_same_data(analysis, changed)
        check_convertible_parameters(analysis, changed)
    elif changed is not None:
        model = validate_changed_theory(analysis, changed)

    notes = []
    if at_best_fit:
        best_fit, analysis, jacobian = _fit_and_refine(analysis)
        point = best_fit.params | stated
        _check_point(analysis, point)
        notes = [_format_point_note("the best fit", stated), *best_fit.search_warnings]
    if stated or not at_best_fit:
        refined = refine_at(analysis, point)
        if not at_best_fit or refined is not analysis:
            analysis, jacobian = refined, _build_jacobian(refined)
    if truth:
        notes = _describe_truth(analysis, stated)
    elif not at_best_fit:
        notes = _describe_default_point(analysis, jacobian, point, stated)
    unused = [name for name in analysis.config.truth or () if name not in analysis.priors]
    if unused and not at_best_fit:
        notes.append(f"truth has {', '.join(unused)}, which are not free: those values are unused.")

    if isinstance(changed, Analysis):
        model = evaluate_changed_analysis(analysis, changed, jacobian, point, varied_names)
    forecast = compute_fisher(
        jacobian,
        np.asarray(analysis.vector(point)),
        flat_as_normal,
        changed_theory=model.changed_theory if model else None,
        non_gaussian_pull=model.non_gaussian_pull if model else 0.0,
        notes=[*analysis.notes, *notes, *(model.notes if model else ())],
    )
    forecast = forecast.with_priors(priors or {}).fixed(*fix)
    return forecast.without_bounds() if ignore_bounds else forecast


def _load_analysis(
    source: Source, truth: Mapping[str, float], overrides: Overrides | None
) -> Analysis:
    if isinstance(source, Analysis):
        return _reject_overrides(source, overrides)
    return load_source(source, truth, overrides).analysis


def _reject_overrides(analysis: Analysis, overrides: Overrides | None) -> Analysis:
    if overrides:
        raise InputError(
            f"overrides ({', '.join(overrides)}) apply to a config's path, not to an Analysis: "
            "pass them to Analysis.from_file."
        )
    return analysis


def _build_jacobian(analysis: Analysis) -> Jacobian:
    secant_ends = {}
    for name, end in _NEUTRINO_SECANT_ENDS.items():
        setting = analysis.config.parameters.get(name)
        if (free_name := setting if isinstance(setting, str) else name) in analysis.priors:
            secant_ends[free_name] = end
    return Jacobian(analysis, secant_ends)


def _fit_and_refine(
    analysis: Analysis, starts: int = 4, seed: int = 0, flat_as_normal: bool = False
) -> tuple[Fit, Analysis, Jacobian]:
    """Fit, and fit again for as long as the best fit needs a higher `limber_above`."""
    while True:
        jacobian = _build_jacobian(analysis)
        best_fit = find_best_fit(jacobian, starts, seed, flat_as_normal)
        if (refined := refine_at(analysis, best_fit.params)) is analysis:
            return best_fit, analysis, jacobian
        analysis = refined


def _check_point(analysis: Analysis, point: Mapping[str, float]) -> None:
    vector = analysis.vector(point)
    prior = analysis.prior
    hints = repeat("Widen the prior, or give another fiducial value.")
    check_limits(
        map(Limit, analysis.parameter_names, vector, prior.low, prior.high, hints), "its prior"
    )
    analysis.check_point(point)


def _describe_truth(analysis: Analysis, stated: Mapping[str, float]) -> list[str]:
    truth, notes = analysis.config.truth or {}, [_format_point_note("the truth", stated)]
    if missing := [name for name in analysis.priors if name not in {*truth, *stated}]:
        notes.append(f"truth lacks {', '.join(missing)}: the centre of each prior is used.")
    return notes


def _describe_default_point(
    analysis: Analysis, jacobian: Jacobian, point: Mapping[str, float], stated: Mapping[str, float]
) -> list[str]:
    if stated.keys() == point.keys():
        return []
    notes = [_format_point_note("the centre of the priors", stated)]
    theory = jacobian.compute_theory(np.asarray(analysis.vector(point)))
    chi2 = analysis.likelihood.compute_goodness_of_fit(theory - analysis.data)
    if len(theory) and chdtrc(len(theory), chi2) < 1e-3:
        notes.append(f"The data are far from it (chi2 = {chi2:.0f}): try --at-best-fit.")
    return notes


def _format_point_note(origin: str, changes: Mapping[str, float]) -> str:
    return f"The fiducial point is {origin}{', with your changes' if changes else ''}."
