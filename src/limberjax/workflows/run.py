"""Sampling an analysis into a run directory."""

import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any, cast

import jax
import numpy as np

from limberjax.analysis import Analysis
from limberjax.inference.chains import SamplerState
from limberjax.inference.compiled_sampler import CompiledSampler
from limberjax.inference.result import Result
from limberjax.inference.sampler import Progress, SamplerOptions, run_chains
from limberjax.inference.workers import LocalWorkers
from limberjax.run_storage.checkpoint import Checkpoint
from limberjax.run_storage.input_files import list_input_files
from limberjax.run_storage.output_directory import (
    WriteError,
    lock_output_directory,
    stage_output_files,
    validate_inputs_are_kept,
    wrap_write_errors,
)
from limberjax.run_storage.provenance import compute_input_fingerprint, restore_limber_above
from limberjax.workflows.mpi import Communicator, MpiWorkers


def run(
    analysis: Analysis,
    output: str | PathLike[str],
    *,
    overwrite: bool = False,
    truth: Mapping[str, float] | None = None,
    started: float | None = None,
    ranks: Communicator | None = None,
    on_progress: Callable[[Progress], None] = lambda progress: None,
    **sampling: Any,
) -> Result:
    """Sample the posterior, and write the chains, the summary and the plots to a directory.

    Args:
        analysis: The analysis to sample.
        output: A new or empty directory; or one that holds this same run, which is then resumed,
            or extended to a higher `ess` or `max_gradients`.
        overwrite: Start again in any directory. Old results stay until the new ones are complete.
        truth: Values to mark on the corner plot.
        started: The `time.perf_counter()` from which the summary counts its seconds.
        ranks: An MPI communicator of which this is rank 0, and whose others are in `serve_jobs`.
        on_progress, sampling: See `sample`.
    """
    started = started or time.perf_counter()
    directory, options = Path(output), SamplerOptions(**sampling)
    input_files = list_input_files(analysis)
    validate_inputs_are_kept(directory, "summary.json", input_files)
    checkpoint = Checkpoint(directory, compute_input_fingerprint(analysis))
    with wrap_write_errors(directory):
        resumable = checkpoint.path.is_file()
    if resumable and not overwrite:
        analysis = restore_limber_above(analysis, checkpoint.read_record()["inputs"])
        checkpoint.inputs = compute_input_fingerprint(analysis)
    local = LocalWorkers(CompiledSampler(analysis))
    workers = MpiWorkers(local, ranks, checkpoint.inputs) if ranks else local
    options.check(workers)
    with (
        lock_output_directory(directory, overwrite or resumable),
        _add_resume_advice(),
        ThreadPoolExecutor(1) as background,
    ):
        saved = None
        if checkpoint.path.is_file() and not overwrite:
            saved = checkpoint.load(options, local.compiled.prior_map)
            options._replace(chains=len(saved.positions)).check(workers)
        # The plotting modules are imported while the interpreter waits for the compiler.
        outputs_import: Future[Any] = background.submit(
            import_module, "limberjax.workflows.run_outputs"
        )
        compiled = local.compiled

        def save(chains: SamplerState) -> None:
            nonlocal analysis, compiled
            if local.compiled is not compiled:  # The modes needed a higher `limber_above`.
                compiled = local.compiled
                analysis = cast(Analysis, compiled.target)
                checkpoint.inputs = compute_input_fingerprint(analysis)
                on_progress(Progress(analysis.notes[-1]))
            checkpoint.save(chains)

        result = run_chains(workers, options, on_progress, saved, save)
        if isinstance(workers, MpiWorkers):
            workers.stop_workers()
        on_progress(Progress("writing", result.gradient_evaluations["total"]))
        run_outputs = outputs_import.result()
        result = _add_data_properties(result, analysis)
        theory_compiled = background.submit(analysis.theory, result.best_draw)
        plot_error = None
        with stage_output_files(
            directory, input_files, keep_other_results=not overwrite
        ) as staging:
            run_outputs.write_chains(staging, analysis, result)
            try:
                run_outputs.write_plots(staging, analysis, result, truth, theory_compiled.result)
            except WriteError:
                raise
            except Exception as error:  # It would recur on resuming, so commit the draws first.
                plot_error = error
            seconds = time.perf_counter() - started
            run_outputs.write_summary(staging, analysis, result, options, checkpoint, seconds)
    if plot_error:
        raise plot_error
    return result


def _add_data_properties(result: Result, analysis: Analysis) -> Result:
    """Set the fields of `result` that its p-value needs, from the Gaussian parts alone."""
    likelihood, inflation, stats = analysis.likelihood, 1.0, dict(result.sample_stats)
    if (likelihood.variance_inflation != 1).any():
        residuals = np.asarray(analysis.theory(result.best_draw)) - analysis.data
        inflation = likelihood.compute_goodness_of_fit(residuals) / likelihood.delta_chi2(residuals)
    if analysis.has_non_gaussian_terms and len(analysis.data):
        vectors = result.vectors.reshape(-1, len(result.parameter_names))
        terms = np.asarray(jax.lax.map(analysis.compute_non_gaussian_log_likelihood, vectors))
        total = stats["log_likelihood"]
        stats["chi2"] = np.maximum(-2 * (total - terms.reshape(total.shape)), 0)
    return replace(
        result,
        sample_stats=stats,
        data_point_count=len(analysis.data),
        variance_inflation=float(inflation),
    )


@contextmanager
def _add_resume_advice() -> Iterator[None]:
    try:
        yield
    except WriteError as error:
        raise WriteError(
            f"{error} The draws saved so far are safe: fix that and run again, without "
            "--overwrite, to resume."
        ) from error
