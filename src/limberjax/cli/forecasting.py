"""The commands that fit, forecast, and work on finished runs."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from limberjax.cli.common import (
    NOT_CONVERGED,
    Assignments,
    Overwrite,
    Seed,
    out,
    parse_assignments,
    parse_named_numbers,
    print_analysis_summary,
    print_message,
    use_compile_cache,
)
from limberjax.errors import InputError

if TYPE_CHECKING:
    from limberjax.analysis import Analysis

Output = Annotated[
    Path | None, typer.Option("--output", "-o", help="A directory for the numbers and the plots.")
]
FlatAsNormal = Annotated[
    bool,
    typer.Option(
        "--flat-as-normal",
        help="In the errors, count a flat prior as a normal one of equal variance, unbounded.",
    ),
]


def fit(
    config: Annotated[Path, typer.Argument(help="The analysis, as a YAML file.")],
    output: Output = None,
    starts: Annotated[int, typer.Option(help="The number of initial optimiser starts.")] = 4,
    seed: Seed = 0,
    flat_as_normal: FlatAsNormal = False,
    overwrite: Overwrite = False,
    assignments: Assignments = None,
) -> None:
    """Find the best fit, with its chi2 and Laplace errors. Exit status 3 if it did not converge."""
    use_compile_cache()
    from limberjax.analysis import Analysis
    from limberjax.report.forecast_tables import (
        build_chi2_table,
        build_error_table,
        format_fit_report,
    )
    from limberjax.workflows import forecast
    from limberjax.workflows.forecast_outputs import write_fit_outputs

    analysis = Analysis.from_file(config, parse_assignments(assignments))
    print_analysis_summary(analysis)
    with _stage_output(output, "fit.json", overwrite) as staging:
        _validate_inputs_are_kept(output, "fit.json", analysis)
        result, analysis = forecast.fit_with_refinement(analysis, starts, seed, flat_as_normal)
        if result.spectra:
            out.print(build_chi2_table(result))
        out.print(build_error_table(result.laplace, "best fit", result.at_edge))
        print_message("\n".join(format_fit_report(result)))
        if staging:
            write_fit_outputs(staging, analysis, result)
    if output:
        print_message(f"Wrote {output}.")
    if not result.converged:
        raise typer.Exit(NOT_CONVERGED)


def fisher(
    source: Annotated[str, typer.Argument(help="A config, a survey file, lsst_y1 or lsst_y10.")],
    output: Output = None,
    fiducial: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE",
            help="A value other than the source's truth or the prior's centre.",
        ),
    ] = None,
    at_best_fit: Annotated[
        bool, typer.Option("--at-best-fit", help="Take the best fit as the fiducial point.")
    ] = False,
    fix: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Hold a parameter, or a pattern such as '*_dz', fixed."),
    ] = None,
    prior: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=WIDTH", help="Add a normal prior about the fiducial value."),
    ] = None,
    flat_as_normal: FlatAsNormal = False,
    ignore_bounds: Annotated[
        bool,
        typer.Option(
            "--ignore-bounds", help="Do not truncate the posterior at the priors' bounds."
        ),
    ] = False,
    changed: Annotated[
        str | None,
        typer.Option(
            metavar="CONFIG",
            help="Show the bias if the data follow this model instead. --set applies to it too.",
        ),
    ] = None,
    overwrite: Overwrite = False,
    assignments: Assignments = None,
) -> None:
    """Forecast errors and the w0-wa figure of merit from exact derivatives."""
    use_compile_cache()
    values, widths = (
        parse_named_numbers(fiducial, "--fiducial"),
        parse_named_numbers(prior, "--prior"),
    )
    from limberjax.report.forecast_tables import build_error_table, format_fisher_report
    from limberjax.report.inventory import format_survey_tables
    from limberjax.workflows import forecast
    from limberjax.workflows.forecast_outputs import write_fisher_outputs
    from limberjax.workflows.sources import load_source

    overrides = parse_assignments(assignments)
    with _stage_output(output, "fisher.json", overwrite) as staging:
        analysis, _, survey_bins = load_source(source, values, overrides)
        changed_analysis = None if changed is None else load_source(changed, {}, overrides).analysis
        for loaded in filter(None, (analysis, changed_analysis)):
            _validate_inputs_are_kept(output, "fisher.json", loaded)
        if survey_bins:
            out.print(*format_survey_tables(analysis, survey_bins))
        result = forecast.fisher(
            analysis,
            values,
            at_best_fit=at_best_fit,
            fix=fix or (),
            priors=widths,
            flat_as_normal=flat_as_normal,
            ignore_bounds=ignore_bounds,
            changed=changed_analysis,
        )
        out.print(build_error_table(result, "fiducial"))
        print_message("\n".join(format_fisher_report(result)))
        if staging:
            write_fisher_outputs(staging, result)
    if output:
        print_message(f"Wrote {output}.")


def plot(
    runs: Annotated[list[Path], typer.Argument(help="Directories from run, fit or fisher.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The figure: .png, .pdf or .svg.")
    ] = Path("corner.png"),
    parameter: Annotated[
        list[str] | None,
        typer.Option(
            "--parameter", "-p", help="A parameter to show; by default the main cosmological ones."
        ),
    ] = None,
    label: Annotated[
        list[str] | None,
        typer.Option(help="A label for each run; by default the directories' names."),
    ] = None,
    truth: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="A value to mark.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the figure.")] = False,
) -> None:
    """Draw the 68% and 95% contours of one run or forecast, or of several together."""
    use_compile_cache()
    true_values = parse_named_numbers(truth, "--truth")
    from limberjax.run_storage.output_directory import wrap_write_errors
    from limberjax.workflows.plot import plot as plot_runs

    with wrap_write_errors(output):
        if output.exists() and not overwrite:
            raise InputError(f"{output} already exists. Choose another name, or pass --overwrite.")
    plot_runs(runs, output, parameters=parameter, labels=label, truth=true_values)
    print_message(f"Wrote {output}.")


def evidence(
    run: Annotated[Path, typer.Argument(help="The directory of a converged run.")],
    config: Annotated[
        Path | None, typer.Option(help="The run's config, if its data files have moved.")
    ] = None,
    seed: Seed = 0,
    assignments: Assignments = None,
) -> None:
    """Estimate a finished run's Bayesian evidence, with its error, by bridge sampling."""
    use_compile_cache()
    from limberjax.report.forecast_tables import format_evidence_report
    from limberjax.workflows.evidence import evidence as compute_evidence

    result = compute_evidence(run, config, seed=seed, overrides=parse_assignments(assignments))
    print_message("\n".join(format_evidence_report(result)))


def _stage_output(
    output: Path | None, result_name: str, overwrite: bool
) -> AbstractContextManager[Path | None]:
    from limberjax.run_storage.forecast_directory import stage_forecast_files

    if output is None and overwrite:
        raise InputError("--overwrite replaces the results in a directory, so it needs --output.")
    return stage_forecast_files(output, result_name, overwrite) if output else nullcontext()


def _validate_inputs_are_kept(output: Path | None, result_name: str, analysis: "Analysis") -> None:
    from limberjax.run_storage.input_files import list_input_files
    from limberjax.run_storage.output_directory import validate_inputs_are_kept

    if output:
        validate_inputs_are_kept(output, result_name, list_input_files(analysis))
