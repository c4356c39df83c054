"""One run on several MPI ranks.

Rank 0 makes every decision and writes every file. The others compute their part of each job, so
nodes that round differently cannot diverge in control flow.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from threadpoolctl import threadpool_limits

from limberjax.analysis import Analysis
from limberjax.errors import InputError, make_missing_extra_error
from limberjax.inference.archive import Arrays
from limberjax.inference.compiled_sampler import CompiledSampler
from limberjax.inference.target import Target
from limberjax.inference.workers import PER_CHAIN, LocalWorkers
from limberjax.run_storage.provenance import (
    compute_input_fingerprint,
    diff_fingerprints,
    restore_limber_above,
)

Communicator: TypeAlias = Any

# Starting MPI only to ask would slow every run, and fail where no MPI is installed. So the launcher
# is recognised by its variables. Open MPI's, Hydra and `srun --mpi=pmi2` state the rank count.
_RANK_COUNT_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE")
_NO_MPI_ADVICE = "For independent runs, each with its own --output, pass --no-mpi."


def is_slurm_task_without_mpi() -> bool:
    """Whether srun started several tasks, and gave them no way to join as MPI ranks."""
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1 and _get_min_rank_count() is None


def _get_min_rank_count() -> int | None:
    """Get the lowest rank count that the launcher's variables allow; None if MPI is not needed."""
    for name in _RANK_COUNT_VARIABLES:
        if name in os.environ:
            return count if (count := int(os.environ[name])) > 1 else None
    # With `-pmi-port`, Hydra states only the rank count on this node. Its proxies may be the
    # tasks of a Slurm step, so Slurm's count does not apply.
    if "PMI_PORT" in os.environ:
        return int(os.environ.get("MPI_LOCALNRANKS", 1))
    if "PMIX_RANK" in os.environ:
        task_count = os.environ.get("SLURM_STEP_NUM_TASKS")
        return None if task_count == "1" else int(task_count or 1)
    return None


@contextmanager
def join_mpi_ranks(
    output_directory: Path, use_mpi: bool | None = None
) -> Iterator[Communicator | None]:
    """Yield the ranks that share the run, or None if this process runs alone.

    Ranks that each have another `output_directory` run alone. Among ranks that share a run, an
    error on one ends them all.

    Args:
        use_mpi: Whether to start MPI; by default, if the environment shows an MPI launcher.
    """
    min_rank_count = _get_min_rank_count()
    if not (min_rank_count if use_mpi is None else use_mpi):
        yield None
        return
    try:
        from mpi4py import MPI
        from mpi4py.run import set_abort_status
    except (ImportError, RuntimeError) as error:
        missing = make_missing_extra_error(f"an MPI library and mpi4py ({error})", "mpi")
        raise ImportError(f"{missing}\n{_NO_MPI_ADVICE}") from None
    world = MPI.COMM_WORLD
    if world.size < (min_rank_count or 1):
        raise InputError(
            f"{min_rank_count} ranks were launched, but mpi4py sees {world.size}. Launch them with "
            f"the MPI that mpi4py loads. {_NO_MPI_ADVICE}"
        )
    directory_count = len(set(world.allgather(str(output_directory.absolute()))))
    if directory_count == world.size:
        yield None
        return
    try:
        if directory_count > 1:
            raise InputError(
                f"{world.size} ranks have {directory_count} output directories. Give all the same "
                "--output to share one run, or each its own to run independently."
            )
        yield world
    except BaseException as error:
        set_abort_status(2 if isinstance(error, InputError) else 1)
        raise


class MpiWorkers:
    """On rank 0, the workers of all the ranks. The others must be in `serve_jobs`."""

    def __init__(self, local: LocalWorkers, ranks: Communicator, record: dict[str, Any]) -> None:
        self._local, self._ranks = local, ranks
        self.min_chain_count = ranks.size
        chains_per_rank = -(-local.default_chain_count // (1 if local.vectorised else ranks.size))
        self.default_chain_count = chains_per_rank * ranks.size
        self._handshake = {"inputs": record}

    @property
    def compiled(self) -> CompiledSampler:
        """Rank 0's compiled sampler."""
        return self._local.compiled

    def replace_target(self, target: Target) -> None:
        """Do all later jobs on `target`, an analysis that differs only in its `limber_above`."""
        assert isinstance(target, Analysis)
        self._local.replace_target(target)
        self._handshake = {"inputs": compute_input_fingerprint(target)}

    def __call__(self, job: Arrays) -> np.ndarray:
        """Scatter the job over the ranks, and gather its result."""
        split = {key: np.array_split(job[key], self._ranks.size) for key in job.keys() & PER_CHAIN}
        rank_jobs = [
            job | self._handshake | {key: parts[rank] for key, parts in split.items()}
            for rank in range(self._ranks.size)
        ]
        self._handshake = {}
        own_job = self._ranks.scatter(rank_jobs)
        own_job.pop("inputs", None)
        return np.concatenate(self._ranks.gather(self._local(own_job)))

    def stop_workers(self) -> None:
        """Send the empty job on which the other ranks exit."""
        self._ranks.scatter([{}] * self._ranks.size)


def serve_jobs(ranks: Communicator, load_analysis: Callable[[], Analysis]) -> None:
    """Compute the jobs that rank 0 sends, until it sends an empty one."""
    try:
        analysis = load_analysis()
    except InputError as error:
        # An error that all ranks raise is reported once, by rank 0, which then ends the job.
        ranks.scatter(None)
        raise InputError(f"On rank {ranks.rank}: {error}") from None
    with threadpool_limits(1):
        while job := ranks.scatter(None):
            # The first job has rank 0's inputs, and so has the first after they change.
            if record := job.pop("inputs", None):
                analysis = restore_limber_above(analysis, record)
                if changes := diff_fingerprints(record, compute_input_fingerprint(analysis)):
                    raise InputError(
                        f"Rank {ranks.rank} reads another analysis than rank 0: {changes[0]}."
                    )
                workers = LocalWorkers(CompiledSampler(analysis))
            ranks.gather(workers(job))
