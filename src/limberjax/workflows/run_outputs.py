"""The files of a finished run."""

import io
import json
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import getdist
import jax
import numpy as np

from limberjax.analysis import Analysis
from limberjax.inference.result import Result
from limberjax.inference.sampler import SamplerOptions
from limberjax.inference.summaries import GoodnessOfFit
from limberjax.report.corner import plot_corner
from limberjax.report.correlation import plot_correlation
from limberjax.report.growth import compute_growth_bands, plot_growth
from limberjax.report.spectra import plot_spectra
from limberjax.run_storage.checkpoint import Checkpoint
from limberjax.run_storage.formats import RUN_FORMAT
from limberjax.run_storage.output_directory import write_atomically
from limberjax.run_storage.provenance import get_file_checksums, get_package_versions


def write_chains(directory: Path, analysis: Analysis, result: Result) -> None:
    """Write the draws for ArviZ and GetDist, and the resolved config."""
    # HDF5 does not fail cleanly on a full disk, so it writes to memory.
    netcdf = io.BytesIO()
    result.to_datatree().to_netcdf(netcdf, engine="h5netcdf")
    write_atomically(directory / "chains.nc", netcdf.getvalue())
    samples = result.to_getdist()
    for number, chain in enumerate(samples.getSeparateChains(), start=1):
        write_atomically(directory / f"chain_{number}.txt", partial(_write_getdist_chain, chain))
    write_atomically(directory / "chain.paramnames", str(samples.paramNames))
    write_atomically(directory / "chain.ranges", str(samples.ranges))
    write_atomically(directory / "resolved_config.yaml", analysis.config.to_yaml())


def write_plots(
    directory: Path,
    analysis: Analysis,
    result: Result,
    truth: Mapping[str, float] | None,
    best_theory: Callable[[], jax.Array],
) -> None:
    """Plot the contours, any free or measured growth, and the Gaussian parts' data."""
    has_growth = analysis.growth_rates is not None or analysis.config.model.growth != "ode"
    if has_growth and "sigma8" in analysis.reads:
        bands = compute_growth_bands(analysis, result)
        write_atomically(directory / "growth.txt", bands.write_table)
        write_atomically(
            directory / "growth.png",
            partial(plot_growth, {"posterior": bands}, analysis.growth_rates),
        )
    # Chains that never moved have no contours.
    if all(result.statistics[name].ess_bulk > 0 for name in result.parameter_names):
        write_atomically(directory / "corner.png", partial(plot_corner, [result], truth=truth))
    if not len(analysis.data):
        return
    write_atomically(directory / "correlation.png", partial(plot_correlation, analysis))
    theory = np.asarray(best_theory())
    chi2 = analysis.likelihood.delta_chi2(theory - analysis.data)
    title = rf"The best draw: $\chi^2$ = {chi2:.1f} for {len(analysis.data)} points"
    write_atomically(
        directory / "spectra.png", partial(plot_spectra, analysis, theory, title=title)
    )


def write_summary(
    directory: Path,
    analysis: Analysis,
    result: Result,
    options: SamplerOptions,
    checkpoint: Checkpoint,
    seconds: float,
) -> None:
    """Write summary.json. A number that is not finite, or does not apply, is null."""
    chain_count, draw_count = result.sample_stats["diverging"].shape
    goodness_of_fit = result.goodness_of_fit or GoodnessOfFit(*[np.nan] * 4)
    assert result.reached_bounds is not None
    summary = {
        "format_version": RUN_FORMAT,
        "converged": result.converged,
        "convergence_failures": list(result.convergence_failures),
        "divergences": result.divergences,
        "seconds": seconds,
        "seconds_by_stage": result.timings,
        "gradient_evaluations": result.gradient_evaluations,
        "sampler": options.sampler,
        "target_ess": options.ess,
        "chains": chain_count,
        "draws_per_chain": draw_count,
        "seed": result.seed,
        "data_points": len(analysis.data),
        "lowest_chi2": goodness_of_fit.chi2,
        "unbiased_chi2": goodness_of_fit.unbiased_chi2,
        "variance_inflation": result.variance_inflation,
        "degrees_of_freedom": goodness_of_fit.degrees_of_freedom,
        "p_value": goodness_of_fit.p_value,
        "max_log_likelihood": result.sample_stats["log_likelihood"].max(),
        "reached_bounds": [bound._asdict() for bound in result.reached_bounds],
        "modes": [{**mode, "mean": dict(mode["mean"])} for mode in result.modes],
        "notes": analysis.notes,
        "versions": get_package_versions(),
        "versions_at_start": checkpoint.first_versions,
        "input_checksums": get_file_checksums(checkpoint.inputs),
        "prior_bounds": {name: result.bounds[name] for name in result.parameter_names},
        "parameters": {name: row._asdict() for name, row in result.statistics.items()},
    }
    # JSON has no infinity and no NaN.
    finite = json.loads(json.dumps(summary, default=float), parse_constant=lambda _: None)
    write_atomically(directory / "summary.json", json.dumps(finite, indent=1) + "\n")


def _write_getdist_chain(chain: getdist.chains.WeightedSamples, path: Path) -> None:
    chain.saveAsText(str(path.with_suffix("")))
