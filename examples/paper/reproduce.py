"""Run the analyses of LimberJack.jl (arXiv:2310.08306, Sect. 3.2) and compare with its tables.

    python examples/paper/reproduce.py DATA --output runs/paper

DATA holds des_eboss_planck_7x2pt/7x2pt_approx_cov.fits and 7x2pt.yml; see docs/paper.md.
"""

import argparse
import sys
import time
from pathlib import Path

import jax
import numpy as np
import yaml
from rich.console import Console
from rich.table import Table

import limberjax as lj
from limberjax.report.corner import plot_corner
from limberjax.report.correlation import plot_correlation
from limberjax.report.growth import compute_growth_bands, plot_growth
from limberjax.report.numbers import format_with_precision

HERE = Path(__file__).parent
PUBLISHED = yaml.safe_load((HERE / "published.yaml").read_text())
PROCESS = {"gaussian_process": {"nodes": 101, "amplitude": 0.2, "length": 0.3, "bounds": [-2, 2]}}
SPLINE = {"spline": {"z": [0.24, 0.53, 0.83, 1.5]}}
# The growth model, and whether the f sigma8 points are used. The tables show the first four.
ANALYSES = {
    "7x2pt": ("ode", False),
    "7x2pt+RSD": ("ode", True),
    "7x2pt GP": (PROCESS, False),
    "7x2pt+RSD GP": (PROCESS, True),
    "7x2pt spline": (SPLINE, False),
}
COLUMNS = list(ANALYSES)[:4]


def analysis_of(data, growth, rsd):
    config = yaml.safe_load((HERE.parent / "des_y1" / "config.yaml").read_text())
    folder = data / "des_eboss_planck_7x2pt"
    config["data"] = {"sacc": folder / "7x2pt_approx_cov.fits", "cuts": folder / "7x2pt.yml"}
    config["data"] |= {"fsigma8": "limberjack"} if rsd else {}
    config["model"]["growth"] = growth
    config["parameters"] |= {f"eBOSS__{index}_b": {"uniform": [0.8, 5.0]} for index in (0, 1)}
    if growth != "ode":
        config["parameters"]["sigma8"] = 0.81
    return lj.Analysis.from_dict(config)


def gradient_cost(analysis, result):
    """The median time of the value and gradient, over that of the value."""
    vectors = np.column_stack([result.samples[name].ravel() for name in result.parameter_names])
    value = analysis.log_likelihood_of_vector
    functions = jax.jit(jax.value_and_grad(value)), jax.jit(value)
    times = np.empty((500, 2))
    for row, column in np.ndindex(times.shape):
        start = time.perf_counter()
        jax.block_until_ready(functions[column](vectors[row % len(vectors)]))
        times[row, column] = time.perf_counter() - start
    return np.divide(*np.median(times, axis=0))


def efficiency(result):
    worst = min(row.ess_bulk for row in result.statistics.values())
    return worst / result.gradient_evaluations["sampling"]


def table_4(analyses, results):
    headers = ["samples per call", "paper", "gradient / value", "paper"]
    table = Table("analysis", *headers, title="Table 4")
    for name, (theirs, cost) in zip(COLUMNS, PUBLISHED["table_4"], strict=True):
        ours, ratio = efficiency(results[name]), gradient_cost(analyses[name], results[name])
        table.add_row(name, f"{ours:.3f}", str(theirs), f"{ratio:.2f}", str(cost))
    table.add_row("7x2pt, Metropolis-Hastings", *metropolis(analyses["7x2pt"]))
    return table


def metropolis(analysis):
    """Effective samples per likelihood call, ours and the paper's."""
    result = lj.sample(analysis, sampler="metropolis")
    return f"{efficiency(result):.4f}", str(PUBLISHED["table_4_metropolis"])


def table_6(results):
    headers = [header for name in COLUMNS for header in (name, "paper")]
    table = Table("parameter", *headers, title="Table 6 (our 7x2pt covariance is partly modelled)")
    for parameter, published in PUBLISHED["table_6"].items():
        cells = []
        for name, theirs in zip(COLUMNS, published, strict=True):
            ours = results[name].statistics[parameter][:2]
            cells += [
                f"{format_with_precision(mean, sd)} +- {format_with_precision(sd, sd)}"
                for mean, sd in (ours, theirs)
            ]
        table.add_row(parameter, *cells)
    return table


def figures(analyses, results, bands, folder):
    samples = {name: results[name].to_getdist(name) for name in COLUMNS}
    main = ["Omega_m", "sigma8_today", "S8"]
    plot_correlation(analyses["7x2pt"], folder / "fig06_correlation.png")
    plot_corner([samples[name] for name in COLUMNS[:2]], folder / "fig09_lcdm.png", main)
    plot_corner([samples[name] for name in COLUMNS[::-1]], folder / "fig10_process.png", main)
    for figure, names in {
        "fig11_growth.png": ["7x2pt GP", "7x2pt"],
        "fig11_growth_rsd.png": ["7x2pt+RSD GP", "7x2pt+RSD"],
        "fig12_spline.png": ["7x2pt GP", "7x2pt spline"],
    }.items():
        rates = analyses["7x2pt+RSD"].growth_rates
        plot_growth({name: bands[name] for name in names}, rates, folder / figure)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--output", type=Path, default=Path("runs/paper"))
    parser.add_argument("--overwrite", action="store_true")
    arguments, console = parser.parse_args(), Console(width=190)
    analyses = {name: analysis_of(arguments.data, *choice) for name, choice in ANALYSES.items()}
    results, bands = {}, {}
    for name, analysis in analyses.items():
        start, folder = time.perf_counter(), arguments.output / name.replace(" ", "_")
        results[name] = result = lj.run(analysis, folder, overwrite=arguments.overwrite)
        bands[name] = compute_growth_bands(analysis, result)
        console.print(
            f"{name}: converged {result.converged}, {result.divergences} divergences, "
            f"{time.perf_counter() - start:.0f} s"
        )
    figures(analyses, results, bands, arguments.output)
    console.print(table_4(analyses, results), table_6(results))
    z, narrowing = bands["7x2pt GP"].z, 1 - bands["7x2pt+RSD GP"].sd[0] / bands["7x2pt GP"].sd[0]
    for low, high in [(0, 0.2), (0.2, 1), (1, 2.5)]:
        mean = narrowing[(z >= low) & (z <= high)].mean()
        console.print(f"RSD narrows D(z) by {mean:.0%} at z of {low}-{high} (the paper: 20-30%)")


if __name__ == "__main__":
    try:
        main()
    except lj.InputError as error:
        sys.exit(f"Error: {error}")
