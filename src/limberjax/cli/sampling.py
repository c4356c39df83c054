"""The commands that sample a posterior."""

import os
import signal
import socket
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Annotated, Any

import typer

from limberjax.cli.common import (
    NOT_CONVERGED,
    STARTED,
    Assignments,
    Overwrite,
    Seed,
    err,
    out,
    parse_assignments,
    print_analysis_summary,
    print_message,
    use_compile_cache,
)

Ess = Annotated[
    int, typer.Option(help="The bulk effective sample size to reach for every parameter.")
]
Chains = Annotated[
    int | None,
    typer.Option(
        help="The number of chains, one per core. By default 4, or enough for every MPI rank; "
        "64 on a GPU.",
        show_default=False,
    ),
]

_STOP_SIGNALS = {signal.SIGINT: "Interrupted", signal.SIGTERM: "Terminated (SIGTERM)"}


def run(
    config: Annotated[Path, typer.Argument(help="The analysis, as a YAML file.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The run directory to write.")],
    ess: Ess = 1000,
    chains: Chains = None,
    seed: Seed = 0,
    sampler: Annotated[
        str, typer.Option(help="microcanonical, hmc, nuts or metropolis.")
    ] = "microcanonical",
    max_gradients: Annotated[
        int | None,
        typer.Option(help="Stop after this many gradient evaluations; by default 1000 x ESS."),
    ] = None,
    overwrite: Overwrite = False,
    mpi: Annotated[
        bool | None,
        typer.Option(
            help="Whether to share the run among MPI ranks. By default, if launched by MPI.",
            show_default=False,
        ),
    ] = None,
    assignments: Assignments = None,
) -> None:
    """Sample a posterior to convergence, alone or under mpirun.

    The same command resumes a killed run, and a higher --ess extends a finished one.

    Exit status: 0 converged, 2 bad input, 3 not converged.
    """
    use_compile_cache()
    options = {"ess": ess, "chains": chains, "seed": seed, "max_gradients": max_gradients}
    _run_sampler(config, output, None, overwrite, mpi, assignments, sampler=sampler, **options)


def demo(
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="The directory to write; by default a new limberjax-demo."
        ),
    ] = None,
    ess: Ess = 1000,
    chains: Chains = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Write a synthetic survey and its config, and recover its parameters."""
    use_compile_cache()
    from limberjax.run_storage.output_directory import lock_output_directory, stage_output_files
    from limberjax.workflows.simulate import simulate as write_simulation

    names = (Path("limberjax-demo" + f"-{number}" * (number > 1)) for number in count(1))
    directory = output or next(name for name in names if overwrite or not name.exists())
    with lock_output_directory(directory, overwrite), stage_output_files(directory) as staging:
        truth = write_simulation("demo", staging / "synthetic.fits", noise=True, seed=seed)
    config = directory / "synthetic.yaml"
    print_message(f"Wrote {directory / 'synthetic.fits'} and its config {config}, for you to edit.")
    _run_sampler(
        config, directory / "run", truth, overwrite, None, ess=ess, chains=chains, seed=seed
    )


def _run_sampler(
    config: Path,
    output: Path,
    truth: Mapping[str, float] | None,
    overwrite: bool,
    use_mpi: bool | None,
    assignments: list[str] | None = None,
    **sampling: Any,
) -> None:
    with _exit_on_stop_signal(output):
        from limberjax.analysis import Analysis
        from limberjax.report.progress import display_progress
        from limberjax.report.tables import build_posterior_table, format_convergence_report
        from limberjax.workflows.mpi import is_slurm_task_without_mpi, join_mpi_ranks, serve_jobs
        from limberjax.workflows.run import run as run_analysis

        def load_analysis() -> Analysis:
            return Analysis.from_file(config, parse_assignments(assignments))

        if use_mpi is None and is_slurm_task_without_mpi():
            print_message(
                "srun did not set up MPI, so each task runs alone and needs its own --output. "
                "For the tasks to share one run, use srun --mpi=pmix."
            )
        with join_mpi_ranks(output, use_mpi) as ranks:
            if ranks and ranks.rank:
                serve_jobs(ranks, load_analysis)
                return
            analysis = load_analysis()
            print_analysis_summary(analysis)
            with display_progress(err, sampling["ess"]) as on_progress:
                result = run_analysis(
                    analysis,
                    output,
                    overwrite=overwrite,
                    truth=truth,
                    started=STARTED,
                    ranks=ranks,
                    on_progress=on_progress,
                    **sampling,
                )
    out.print(build_posterior_table(result, truth))
    print_message(format_convergence_report(result))
    print_message(f"Wrote {output} in {time.perf_counter() - STARTED:.1f} s.")
    if not result.converged:
        raise typer.Exit(NOT_CONVERGED)


@contextmanager
def _exit_on_stop_signal(output: Path) -> Iterator[None]:
    """On SIGINT or SIGTERM, print how to resume and exit: `output` is always consistent.

    A thread does that, since Python runs no handler while the main thread is compiling.
    """
    show_cursor = "\x1b[?25h" if err.is_terminal else ""
    advice = f"The same `limberjax run` command, without --overwrite, resumes the run in {output}."
    receiver, sender = socket.socketpair()
    sender.setblocking(False)

    def wait_for_signal() -> None:
        while received := receiver.recv(1):
            if received[0] in _STOP_SIGNALS:
                cause = _STOP_SIGNALS[signal.Signals(received[0])]
                with suppress(OSError):
                    os.write(2, os.fsencode(f"{show_cursor}\n{cause}. {advice}\n"))
                os._exit(128 + received[0])

    watcher = threading.Thread(target=wait_for_signal, daemon=True)
    watcher.start()
    previous_descriptor = signal.set_wakeup_fd(sender.fileno())
    previous_handlers = {number: signal.signal(number, lambda *_: None) for number in _STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(previous_descriptor)
        sender.shutdown(socket.SHUT_WR)
        watcher.join()
        sender.close()
        receiver.close()
