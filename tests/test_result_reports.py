"""What a `Result` reports and exports, on draws from distributions with known properties."""

import math
from dataclasses import replace

import arviz
import numpy as np
import pytest
from rich.console import Console
from scipy import stats

import limberjax as lj
from limberjax.inference.result import Result, build_getdist_names
from limberjax.inference.summaries import compute_goodness_of_fit
from limberjax.parameters.priors import JointPrior, Prior
from limberjax.report.tables import build_posterior_table, format_convergence_report

SHAPE = (4, 1000)


def build_result(free, derived=None, priors=None, **fields):
    stats = {"log_likelihood": -np.ones(SHAPE), "diverging": np.zeros(SHAPE, bool)}
    gradients = {"total": 10_000, "sampling": 8000}
    result = Result(free | (derived or {}), list(free), stats, 100, gradients, {}, 0, **fields)
    priors = {name: Prior(**(priors or {}).get(name, {"normal": (0, 10)})) for name in free}
    return result.with_prior(JointPrior(priors))


def draw_truncated_normal(rng, mean, sd, low, high):
    distribution = stats.truncnorm((low - mean) / sd, (high - mean) / sd, mean, sd)
    return distribution.rvs(SHAPE, random_state=rng)


def format_table(result, truth=None):
    console = Console(width=120)
    with console.capture() as capture:
        console.print(build_posterior_table(result, truth))
    return capture.get()


def test_p_value_matches_the_closed_form_and_counts_only_constrained_parameters(rng):
    """Two of five parameters are constrained, so 6 points leave 4 degrees of freedom."""
    fit = compute_goodness_of_fit(7.0 + rng.chisquare(2, 100_000), 6, 5)
    assert fit.chi2 == pytest.approx(7.0, abs=1e-3)
    assert fit.degrees_of_freedom == pytest.approx(4, abs=0.03)
    assert fit.p_value == pytest.approx(math.exp(-7 / 2) * (1 + 7 / 2), rel=0.02)
    assert math.isnan(compute_goodness_of_fit(rng.chisquare(2, 1000), 2, 2).p_value)


@pytest.mark.parametrize("inflation", [1, 4])
def test_p_value_is_uniform_when_the_best_draw_is_far_above_the_minimum(rng, inflation):
    """A linear model with 30 parameters and 400 points; the best of 2000 draws is 10 too high."""
    minima = rng.chisquare(370, 2000) / inflation
    chi2 = minima[:, None] + rng.chisquare(30, (len(minima), 2000))
    p_values = [compute_goodness_of_fit(draws, 400, 30, inflation).p_value for draws in chi2]
    assert stats.kstest(p_values, "uniform").statistic < 0.04


def test_report_separates_rising_one_sided_and_flat_posteriors(rng):
    unit = {"uniform": (0, 1)}
    cases = {
        "pushed": (unit, draw_truncated_normal(rng, 1.5, 0.1, 0, 1)),
        "upper_limit": (unit, draw_truncated_normal(rng, 0, 0.2, 0, 1)),
        "cut_tail": (unit, draw_truncated_normal(rng, 0.85, 0.1, 0, 1)),
        "flat": (unit, rng.uniform(0, 1, SHAPE)),
        "log_flat": ({"log_uniform": (1e-3, 1)}, 10 ** rng.uniform(-3, 0, SHAPE)),
        "interior": (unit, draw_truncated_normal(rng, 0.65, 0.1, 0, 1)),
        "log_interior": ({"log_uniform": (1e-5, 1e5)}, rng.lognormal(0, 2, SHAPE)),
        "far_bounds": ({"normal": (0, 1), "bounds": (-5, 5)}, rng.normal(0, 1, SHAPE)),
        "two_modes": (unit, rng.normal(rng.choice([0.4, 0.94], SHAPE), 0.012)),
    }
    free = {name: draws for name, (_, draws) in cases.items()}
    result = build_result(free, priors={name: prior for name, (prior, _) in cases.items()})
    assert format_convergence_report(result).splitlines()[1:] == [
        "Warning: a prior bound cuts a rising posterior in pushed (upper, 1), "
        "upper_limit (lower, 0).",
        "The posterior has mass at a prior bound of cut_tail (upper, 1).",
        "The posterior reaches both prior bounds of flat, log_flat.",
    ]


def test_convergence_failure_overrides_good_diagnostics(rng):
    result = build_result({"x": rng.normal(size=SHAPE)})
    failed = replace(result, convergence_failures=["Too many transitions diverged."])
    assert result.converged and not failed.converged
    assert format_convergence_report(failed).splitlines() == [
        "NOT CONVERGED after 10,000 gradients.",
        "Too many transitions diverged.",
    ]


def test_modes_are_reported_only_when_there_are_several(rng):
    free = {"A_IA": rng.normal(rng.choice([-1, 4.4], SHAPE), 0.3)}
    modes = [
        {"mass": 0.51, "mass_error": 0.02, "mean": {"A_IA": -1.0}},
        {"mass": 0.49, "mass_error": 0.02, "mean": {"A_IA": 4.4}},
    ]
    assert "49.0% +- 2.0% of the mass at A_IA = 4.40" in format_convergence_report(
        build_result(free, modes=modes)
    )
    assert "mass" not in format_convergence_report(build_result(free, modes=modes[:1]))


def test_table_hides_only_large_generated_families(rng):
    shown = ["shift_nz_all", "src_nz_high_dz", "offset_nz_1"]
    names = [*shown, *(f"lens_nz_{row}" for row in range(20))]
    table = format_table(build_result({name: rng.normal(size=SHAPE) for name in names}))
    assert all(name in table for name in shown)
    assert "lens_nz_" not in table and "summary.json" in table


def test_table_accepts_a_constant_and_a_partial_truth(rng):
    result = build_result({"b": rng.normal(size=SHAPE)}, {"S8": np.full(SHAPE, 0.8)})
    assert "S8" in format_table(result, {"S8": 0.8})


def test_repr_is_a_few_lines(rng):
    text = repr(build_result({f"x{index}": rng.normal(size=SHAPE) for index in range(30)}))
    assert text.startswith("Result: 4 chains of 1000 draws, converged")
    assert len(text.splitlines()) == 10 and len(text) < 400


def test_arviz_summarises_the_draws_and_finds_no_pointwise_likelihood(rng):
    free = {"x": rng.normal(3, 1, SHAPE), "chain": rng.normal(size=SHAPE)}
    data = build_result(free).to_arviz()
    assert float(arviz.summary(data).loc["x", "mean"]) == pytest.approx(free["x"].mean(), abs=1e-2)
    with pytest.raises(TypeError, match=r"log.likelihood"):
        arviz.loo(data)


def test_getdist_names_are_distinct_and_valid_names_are_kept(rng):
    assert build_getdist_names(["a b", "a_b", "a?b", "a_b_2", "c d"]) == {
        "a b": "a_b_3",
        "a_b": "a_b",
        "a?b": "a_b_4",
        "a_b_2": "a_b_2",
        "c d": "c_d",
    }
    both = build_result({"a b": rng.normal(5, 1, SHAPE), "a_b": rng.normal(-5, 1, SHAPE)})
    assert both.to_getdist().mean(["a_b_2", "a_b"]) == pytest.approx([5, -5], abs=0.1)
    only_spaced = build_result({"a b": rng.normal(5, 1, SHAPE)})
    axes = lj.plot([both, only_spaced], parameters=["a b"]).axes[0]
    peaks = [line.get_xdata()[np.argmax(line.get_ydata())] for line in axes.lines]
    assert peaks == pytest.approx([5, 5], abs=0.5)


def test_derived_parameters_inherit_the_bounds_of_their_only_free_parameter(rng):
    sigma8, Omega_m = rng.uniform(0.5, 1.1, SHAPE), rng.uniform(0.15, 0.6, SHAPE)
    derived = {
        "sigma8_today": sigma8,
        "S8": sigma8 * np.sqrt(Omega_m / 0.3),
        "S8_at_fixed_sigma8": 0.8 * np.sqrt(Omega_m / 0.3),
    }
    priors = {"sigma8": {"uniform": (0.5, 1.1)}, "Omega_m": {"uniform": (0.15, 0.6)}}
    chains = build_result({"sigma8": sigma8, "Omega_m": Omega_m}, derived, priors).to_getdist()
    assert (chains.getLower("sigma8_today"), chains.getUpper("sigma8_today")) == (0.5, 1.1)
    assert chains.getUpper("S8_at_fixed_sigma8") == pytest.approx(0.8 * math.sqrt(2))
    assert chains.getUpper("S8") is None


@pytest.mark.parametrize("names", [["x"], ["x", "y"]])
def test_user_labels_render_as_mathematics_clear_of_the_panels(rng, names):
    result = build_result({name: rng.normal(size=SHAPE) for name in names})
    figure = lj.plot([result] * 2, labels=[r"WL + $\kappa$", "a long label " * 5])
    figure.canvas.draw()
    assert figure.legends[0].texts[0].get_parse_math()
    box = figure.legends[0].get_window_extent()
    assert not any(box.overlaps(axes.bbox) for axes in figure.axes)
    assert figure.bbox.contains(*box.p0) and figure.bbox.contains(*box.p1)


def test_invalid_mathematics_is_rejected_in_labels_and_literal_in_names(rng):
    result = build_result({"x": rng.normal(size=SHAPE)})
    with pytest.raises(lj.InputError, match=r"label .*nonsense.* is not valid mathtext"):
        lj.plot(result, labels=[r"$\nonsense$"])
    figure = lj.plot([result.to_getdist(r"$\nonsense$"), result])
    assert not figure.legends[0].texts[0].get_parse_math()


def test_bias_alone_is_plotted_beside_constant_derived_parameters(rng):
    constants = dict.fromkeys(["S8", "sigma8_today"], np.full(SHAPE, 0.81))
    result = build_result({"lens_b": rng.normal(1.6, 0.1, SHAPE)}, constants)
    assert [axes.get_xlabel() for axes in lj.plot(result).axes] == [r"$\mathrm{lens\_b}$"]
    assert result.to_getdist().getParamNames().list() == ["lens_b"]


@pytest.mark.parametrize(
    ("free_by_run", "expected"),
    [
        ([["Omega_m", "h"]], [r"\Omega_\mathrm{m}", "h"]),
        ([["Omega_m", "H0"]], [r"\Omega_\mathrm{m}", "H_0"]),
        ([["Omega_m", "h"], ["Omega_m", "H0"]], [r"\Omega_\mathrm{m}", "H_0"]),
        ([["h", "offset"]], ["h", r"\mathrm{offset}"]),
        ([["sigma8", "depth"]], [r"\sigma_8", r"\mathrm{depth}"]),
    ],
)
def test_default_corner_plot_omits_redundant_parameters(rng, free_by_run, expected):
    results = []
    for names in free_by_run:
        free = {name: rng.normal(1, 0.01, SHAPE) for name in names}
        H0 = free["H0"] if "H0" in free else 100 * free.get("h", np.ones(SHAPE))
        S8 = free.get("sigma8", np.ones(SHAPE))
        derived = {"H0": H0, "ombh2": 0.05 * (H0 / 100) ** 2, "S8": S8}
        results.append(build_result(free, derived))
    labels = [axes.get_xlabel() for axes in lj.plot(results).axes]
    assert sorted(filter(None, labels)) == sorted(f"${label}$" for label in expected)
