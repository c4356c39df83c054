"""Runs that are killed, resumed, extended and shared between ranks."""

import errno
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from hashlib import sha256
from importlib.util import find_spec
from itertools import count
from pathlib import Path

import getdist
import numpy as np
import pytest
import xarray
import yaml
from numpy.testing import assert_array_equal
from shared_data import merged
from test_sampler import walled

import limberjax as lj
from limberjax.inference.archive import deserialize_arrays, serialize_arrays
from limberjax.inference.compiled_sampler import CompiledSampler
from limberjax.inference.sampler import SamplerOptions, run_chains
from limberjax.inference.workers import LocalWorkers
from limberjax.run_storage.checkpoint import Checkpoint
from limberjax.run_storage.provenance import (
    compute_input_fingerprint,
    diff_fingerprints,
    get_file_checksums,
)
from limberjax.workflows import run as run_module
from limberjax.workflows import run_outputs

STORED = Path(__file__).with_name("stored_run")
CONFIG = STORED / "config.yaml"
ENDLESS = "--ess", 1_000_000


@pytest.fixture(scope="module")
def workers():
    return LocalWorkers(CompiledSampler(lj.Analysis.from_file(CONFIG)))


@pytest.fixture
def run(workers, monkeypatch):
    """`lj.run` of the small analysis, without compiling again and without plots."""
    monkeypatch.setattr(run_module, "CompiledSampler", lambda analysis: workers.compiled)
    monkeypatch.setattr(run_outputs, "write_plots", lambda *arguments: None)
    return lambda directory, **options: lj.run(workers.compiled.target, directory, **options)


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    """The command as a process, which is ended when the block is left."""
    environment = os.environ | {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path_factory.mktemp("cache")),
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    }

    @contextmanager
    def start(directory, *options, launcher=()):
        command = [*launcher, sys.executable, "-m", "limberjax", "run", CONFIG, "-o", directory]
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen([*map(str, [*command, *options])], env=environment, **pipes) as job:
            try:
                yield job
            finally:
                job.terminate()

    return start


@pytest.fixture
def two_ranks():
    if not (shutil.which("mpirun") and find_spec("mpi4py")):
        (pytest.fail if os.environ.get("LIMBERJAX_REQUIRE_MPI") else pytest.skip)("no MPI")
    return "mpirun", "-n", "2"


def read_record(directory):
    return json.loads(
        deserialize_arrays((directory / "checkpoint.npz").read_bytes())["record"].item()
    )


def count_saved_blocks(directory):
    return (
        read_record(directory)["state"]["blocks"] if (directory / "checkpoint.npz").exists() else 0
    )


def wait_for_blocks(job, directory, more):
    wanted = count_saved_blocks(directory) + more
    while count_saved_blocks(directory) < wanted:
        assert job.poll() is None, job.stderr.read()
        time.sleep(0.01)


def assert_at_most_one_block_lost(directory):
    assert (
        0 <= len(list(directory.glob("checkpoint_blocks/*"))) - count_saved_blocks(directory) <= 1
    )


def read_draws(directory):
    with xarray.open_dataset(directory / "chains.nc", group="posterior", engine="h5netcdf") as file:
        return file["sigma8"].values


def read_summary(directory):
    return json.loads((directory / "summary.json").read_text())


def read_files(directory):
    files = (path for path in directory.rglob("*") if path.is_file() and path.name != ".lock")
    return {path: path.read_bytes() for path in files}


def assert_finishes_as_if_uninterrupted(job, directory, budget, workers):
    """The job stops at a budget, so that it goes past every kill however late that came."""
    errors = job.communicate()[1]
    assert job.returncode == 3, errors
    uninterrupted = run_chains(workers, SamplerOptions(ess=ENDLESS[1], max_gradients=budget))
    assert_array_equal(read_draws(directory), uninterrupted.samples["sigma8"])
    assert read_summary(directory)["gradient_evaluations"] == uninterrupted.gradient_evaluations


def test_a_disk_that_fills_at_any_write_loses_one_block_at_most(run, tmp_path, monkeypatch):
    uninterrupted, interrupted = run(tmp_path / "uninterrupted", ess=1500), tmp_path / "interrupted"

    def fill_after(writes):
        calls = count()

        def fsync(descriptor):
            if next(calls) == writes:
                os.ftruncate(descriptor, 10)
                raise OSError(errno.ENOSPC, "No space left on device")

        monkeypatch.setattr(os, "fsync", fsync)

    # A block takes two writes, so these fail at each of them, and then at each output in turn.
    last = count_saved_blocks(tmp_path / "uninterrupted")
    for writes in [0, 1, *[2, 3] * (last // 2), *range(4, 100)]:
        before = count_saved_blocks(interrupted)
        fill_after(writes)
        try:
            resumed = run(interrupted, ess=1500)
            break
        except lj.InputError as error:
            assert "No space left on device" in str(error)
        assert count_saved_blocks(interrupted) == min(before + writes // 2, last)
        assert_at_most_one_block_lost(interrupted)
    assert_array_equal(read_draws(interrupted), uninterrupted.samples["sigma8"])
    assert resumed.gradient_evaluations == uninterrupted.gradient_evaluations
    assert not list(interrupted.glob(".unfinished*"))


def test_run_resumes_after_a_truncated_write(run, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    uninterrupted = run(tmp_path / "uninterrupted", ess=3000)
    # The first limit stops a block, and the second chains.nc.
    for largest_file in (10_000, 100_000):
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, limits[1]))
        try:
            with pytest.raises(lj.InputError, match="File too large"):
                run(tmp_path / "run", ess=3000)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert not list((tmp_path / "run").glob("chain*"))
    run(tmp_path / "run", ess=3000)
    assert_array_equal(read_draws(tmp_path / "run"), uninterrupted.samples["sigma8"])


def test_run_resumes_around_a_step_size_reduction(tmp_path):
    workers, request, states = (
        LocalWorkers(CompiledSampler(walled())),
        SamplerOptions(ess=100, sampler="hmc"),
        [],
    )
    checkpoint = Checkpoint(tmp_path, {"config": {}, "stated": [], "parameter_names": []})

    def save(chains):
        checkpoint.save(chains)
        states.append((chains.target_acceptance_index, checkpoint.path.read_bytes()))

    uninterrupted = run_chains(workers, request, save=save)
    first_shortened = [acceptance_index for acceptance_index, _ in states].index(1)
    for _, state in states[first_shortened - 1 : first_shortened + 6]:
        checkpoint.path.write_bytes(state)
        saved = checkpoint.load(request, workers.compiled.prior_map)
        resumed = run_chains(workers, request, chains=saved)
        assert_array_equal(resumed.samples["x0"], uninterrupted.samples["x0"])


def test_a_finished_run_is_kept_or_extended_or_overwritten(run, tmp_path):
    first = run(tmp_path, ess=200, chains=3)
    assert run(tmp_path, ess=200).gradient_evaluations == first.gradient_evaluations
    longer, length = run(tmp_path, ess=4000), first.samples["sigma8"].shape[1]
    assert longer.converged
    assert read_summary(tmp_path)["parameters"]["sigma8"]["ess_bulk"] >= 4000
    assert_array_equal(read_draws(tmp_path)[:, :length], first.samples["sigma8"])
    assert read_draws(tmp_path).shape[1] > length

    again = run(tmp_path, ess=200, seed=1, overwrite=True)
    assert len(list(tmp_path.glob("checkpoint_blocks/*"))) == count_saved_blocks(tmp_path)
    assert_array_equal(run(tmp_path, ess=200, seed=1).samples["sigma8"], again.samples["sigma8"])


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(STORED, tmp_path / "moved") / "run"


def test_stored_version_1_directory_is_read_and_extended(stored, run):
    old, before = read_summary(stored), read_draws(stored)
    assert old["format_version"] == 1
    assert before.mean() == pytest.approx(old["parameters"]["sigma8"]["mean"])
    chains = getdist.loadMCSamples(str(stored / "chain"), no_cache=True)
    assert chains.mean("sigma8") == pytest.approx(before.mean())
    resolved = lj.Analysis.from_file(stored / "resolved_config.yaml")
    assert not diff_fingerprints(read_record(stored)["inputs"], compute_input_fingerprint(resolved))

    assert run(stored, ess=2000).converged
    new = read_summary(stored)
    assert old.keys() <= new.keys()
    np.testing.assert_allclose(read_draws(stored)[:, : before.shape[1]], before, rtol=1e-12)
    assert new["versions_at_start"] == old["versions"]
    digest = sha256((STORED / "rates.txt").read_bytes()).hexdigest()
    assert new["input_checksums"] == {"data.fsigma8.values": f"sha256:{digest}"}


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"parameters": {"sigma8": {"uniform": [0.5, 1.2]}}}, {}, r"sigma8.uniform was \[0.5, 1.1"),
        ({"parameters": {"w0": -0.9}}, {}, "parameters.w0 was absent and is -0.9"),
        ({"parameters": {"Omega_m": None}}, {}, "Omega_m.uniform was .* and is absent"),
        ({"data": {"fsigma8": {"values": "other.txt"}}}, {}, "values has other contents"),
        ({}, {"seed": 1}, "--seed was 0 and is 1"),
        ({}, {"chains": 4}, "--chains was 2 and is 4"),
        ({}, {"sampler": "nuts"}, "--sampler was microcanonical and is nuts"),
    ],
)
def test_resume_rejects_other_inputs_or_options(stored, changes, options, message):
    other = (STORED / "rates.txt").read_text().replace("0.452", "0.453")
    (stored.parent / "other.txt").write_text(other)
    config, before = merged(yaml.safe_load(CONFIG.read_text()), changes), read_files(stored)
    with pytest.raises(lj.InputError, match=message):
        lj.run(lj.Analysis.from_dict(config, stored.parent), stored, **options)
    assert read_files(stored) == before


def test_every_file_that_a_config_names_has_a_checksum(small_config, tmp_path):
    np.savetxt(tmp_path / "nz.txt", [[0.3, 0], [0.4, 1], [0.5, 2], [0.6, 1], [0.7, 0]])
    np.savetxt(tmp_path / "prior.txt", 1e-4 * np.eye(2))
    shifts = {"parameters": ["lens_dz", "source_dz"], "mean": [0, 0], "covariance": "prior.txt"}
    config = small_config | {
        "data": [small_config["data"]],
        "tracers": {"lens": {"nz": {"table": {"file": "nz.txt"}}}},
        "multivariate_normal": [shifts],
    }
    assert get_file_checksums(
        compute_input_fingerprint(lj.Analysis.from_dict(config, tmp_path))
    ).keys() == {
        "data.0.sacc",
        "tracers.lens.nz.table.file",
        "multivariate_normal.0.covariance",
    }


def test_changed_model_or_damaged_checkpoint_is_rejected(stored, run):
    last = max(stored.glob("checkpoint_blocks/*"))
    block = deserialize_arrays(last.read_bytes())
    last.write_bytes(serialize_arrays(block | {"log_density": block["log_density"] + 0.06}))
    with pytest.raises(lj.InputError, match=r"has changed by 0\.06"):
        run(stored)
    last.write_bytes(last.read_bytes()[:-100])
    with pytest.raises(lj.InputError, match=f"Cannot resume from .*{last.name}"):
        run(stored)


def test_sigkill_sigint_and_a_concurrent_run_do_not_change_the_draws(
    launch, run, workers, tmp_path
):
    with launch(tmp_path, *ENDLESS) as job:
        wait_for_blocks(job, tmp_path, 6)
        job.send_signal(signal.SIGSTOP)
        for overwrite in (False, True):
            with pytest.raises(lj.InputError, match="Another run is writing"):
                run(tmp_path, overwrite=overwrite)
        job.kill()
        job.wait()
    assert_at_most_one_block_lost(tmp_path)
    with launch(tmp_path, *ENDLESS) as job:
        wait_for_blocks(job, tmp_path, 16)
        job.send_signal(signal.SIGINT)
        errors = job.communicate()[1]
    assert job.returncode == 130
    assert "Interrupted" in errors
    assert "Traceback" not in errors
    assert_at_most_one_block_lost(tmp_path)

    options = {
        "ess": ENDLESS[1],
        "max_gradients": read_record(tmp_path)["state"]["gradients"]["total"],
    }
    uninterrupted = run_chains(workers, SamplerOptions(**options))
    assert_array_equal(run(tmp_path, **options).samples["sigma8"], uninterrupted.samples["sigma8"])


def test_a_dead_rank_ends_the_job_and_two_ranks_resume_to_the_draws_of_one_process(
    launch, two_ranks, workers, tmp_path
):
    directory = tmp_path / "run"
    noting_pids = *two_ranks, "sh", "-c", 'echo $$ > "$0/$OMPI_COMM_WORLD_RANK"; exec "$@"'
    with launch(directory, *ENDLESS, launcher=(*noting_pids, tmp_path)) as job:
        wait_for_blocks(job, directory, 10)
        os.kill(int((tmp_path / "1").read_text()), signal.SIGKILL)
        assert job.wait(120) != 0
    assert_at_most_one_block_lost(directory)
    budget = read_record(directory)["state"]["gradients"]["total"] + 5000
    with launch(directory, *ENDLESS, "--max-gradients", budget, launcher=two_ranks) as job:
        assert_finishes_as_if_uninterrupted(job, directory, budget, workers)


@pytest.mark.slow
def test_bad_input_under_mpi_ends_every_rank_with_one_message(launch, two_ranks, tmp_path):
    with launch(tmp_path, "--chains", 1, launcher=two_ranks) as job:
        errors = job.communicate(timeout=300)[1]
    assert job.returncode == 2
    assert errors.count("2 ranks need at least as many chains") == 1


@pytest.mark.slow
def test_twenty_kills_at_random_moments(launch, workers, tmp_path, rng):
    """While compiling, warming up and sampling."""
    budget = 300_000
    options = *ENDLESS, "--max-gradients", budget
    moments = [("compiling", 2)] * 2 + [("warming up", 0.05)] * 4 + [("sampling", 0.3)] * 10
    for stage, longest in moments + [("sampling", 1.5)] * 4:
        before = count_saved_blocks(tmp_path)
        with launch(tmp_path, *options) as job:
            next(line for line in job.stderr if line.startswith((stage, "sampling", "writing")))
            time.sleep(rng.uniform(0, longest))
            job.kill()
        assert job.returncode == -signal.SIGKILL
        assert_at_most_one_block_lost(tmp_path)
        print(f"killed after {stage!r}, with {count_saved_blocks(tmp_path)} blocks saved")
        assert count_saved_blocks(tmp_path) >= before
    with launch(tmp_path, *options) as job:
        assert_finishes_as_if_uninterrupted(job, tmp_path, budget, workers)
