"""The commands that prepare data, configs and emulators."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from limberjax.cli.common import (
    Assignments,
    Seed,
    out,
    parse_assignments,
    parse_named_numbers,
    print_analysis_summary,
    print_message,
    use_compile_cache,
)
from limberjax.errors import InputError


def check(
    file: Annotated[
        Path,
        typer.Argument(
            help="A config, a survey file or a preset; or a data file, to start a config from."
        ),
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Where to write the starting config.")
    ] = None,
    assignments: Assignments = None,
) -> None:
    """Show what is read, cut and left out, and the chi2 at the centre of the priors."""
    use_compile_cache()
    import numpy as np

    from limberjax.report.inventory import (
        build_part_table,
        build_spectrum_table,
        build_tracer_table,
        format_survey_tables,
    )
    from limberjax.workflows.sources import PRESETS, load_source
    from limberjax.workflows.starter import write_starting_config

    overrides = parse_assignments(assignments)
    if file.suffix.lower() not in (".yaml", ".yml") and str(file) not in PRESETS:
        data_path, file = file, output or Path(f"{file.name.split('.')[0]}.yaml")
        write_starting_config(data_path, file)
        print_message(f"Wrote the starting config {file}.")
    elif output is not None:
        raise InputError("--output names the config made from a data file, but this is a config.")
    analysis, _, survey_bins = load_source(file, {}, overrides)
    if survey_bins:
        out.print(*format_survey_tables(analysis, survey_bins))
        print_analysis_summary(analysis)
        return
    theory = np.asarray(analysis.theory(analysis.centre))
    if measurements := analysis.measurements:
        out.print(
            build_tracer_table(analysis, measurements),
            build_spectrum_table(analysis, measurements, theory),
        )
    if len(analysis.parts) > 1 or not measurements:
        out.print(build_part_table(analysis, theory))
    print_analysis_summary(analysis)
    if len(analysis.data):
        chi2 = analysis.likelihood.compute_goodness_of_fit(theory - analysis.data)
        print_message(f"chi2 at the centre of the priors: {chi2:.2f}")


def simulate(
    source: Annotated[str, typer.Argument(help="A config, a survey file, lsst_y1 or lsst_y10.")],
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", help="The SACC file to write; without two-point data, the config."
        ),
    ],
    noise: Annotated[bool, typer.Option(help="Add a draw from the covariance.")] = False,
    truth: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE",
            help="A value other than the source's truth or the prior's centre.",
        ),
    ] = None,
    seed: Seed = 0,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the files.")] = False,
    assignments: Assignments = None,
) -> None:
    """Write simulated data, with a config that analyses them."""
    use_compile_cache()
    from limberjax.workflows.simulate import write_simulation

    values = parse_named_numbers(truth, "--truth")
    _, (*data_paths, config_path) = write_simulation(
        source, output, values, noise, seed, overwrite, parse_assignments(assignments)
    )
    files = f"{', '.join(map(str, data_paths))} and its config " if data_paths else ""
    print_message(f"Wrote {files}{config_path}.")


def train_emulator(
    output: Annotated[Path, typer.Argument(help="The .npz file of weights to write.")],
    ranges: Annotated[
        Path | None,
        typer.Option(help="A YAML file of the ranges to change, such as 'h: [0.4, 1.0]'."),
    ] = None,
    runs: Annotated[int | None, typer.Option(help="The number of CAMB runs.")] = None,
    steps: Annotated[int | None, typer.Option(help="The number of optimiser steps.")] = None,
    workers: Annotated[int, typer.Option(help="The number of processes that run CAMB.")] = 1,
    seed: Seed = 0,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file.")] = False,
) -> None:
    """Train an emulator of CAMB on your own ranges. The same command resumes an interrupted one."""
    from limberjax.emulator_training.ranges import read_ranges
    from limberjax.emulator_training.train import train_emulator as train
    from limberjax.run_storage.output_directory import is_same_file, wrap_write_errors

    with wrap_write_errors(output):
        if ranges and is_same_file(output, ranges):
            raise InputError(f"The output {output} is the --ranges file. Choose another name.")
        if output.exists() and not overwrite:
            raise InputError(f"{output} already exists. Choose another name, or pass --overwrite.")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("limberjax").setLevel(logging.INFO)
    sizes = {name: size for name, size in [("runs", runs), ("steps", steps)] if size is not None}
    train(output, read_ranges(ranges), workers=workers, seed=seed, **sizes)
    print_message(f"Wrote {output}. In a config, use it as linear: {{emulator: {output}}}.")
