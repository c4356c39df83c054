"""The command under a batch system: launchers, signals, failing logs and the compilation cache."""

import os
import shutil
import signal
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest

import limberjax as lj
from limberjax.cli.compile_cache import MAX_CACHE_BYTES
from limberjax.workflows.mpi import is_slurm_task_without_mpi, join_mpi_ranks

CONFIG = Path(__file__).with_name("stored_run") / "config.yaml"
COMMAND = sys.executable, "-m", "limberjax"
LAUNCHER_PREFIXES = "SLURM_", "PMI_", "PMIX_", "OMPI_COMM_", "MPI_LOCAL"


@pytest.fixture
def environment(monkeypatch):
    """A replacement for `os.environ` in this process, without launcher or cache variables."""
    removed = *LAUNCHER_PREFIXES, "JAX_COMPILATION_CACHE", "XDG_CACHE_HOME"
    kept = {name: value for name, value in os.environ.items() if not name.startswith(removed)}
    monkeypatch.setattr(os, "environ", kept)
    return kept


def mock_mpi(monkeypatch, output_directories):
    world = SimpleNamespace(size=len(output_directories), allgather=lambda _: output_directories)
    package = SimpleNamespace(MPI=SimpleNamespace(COMM_WORLD=world))
    monkeypatch.setitem(sys.modules, "mpi4py", package)
    monkeypatch.setitem(sys.modules, "mpi4py.run", SimpleNamespace(set_abort_status=lambda _: None))
    return world


@pytest.mark.parametrize(
    ("variables", "use_mpi", "expect_join"),
    [
        ({}, None, False),
        ({"PMI_SIZE": "2"}, None, True),
        ({"PMI_SIZE": "2"}, False, False),
        ({"PMI_PORT": "unused", "MPI_LOCALNRANKS": "1", "SLURM_STEP_NUM_TASKS": "1"}, None, True),
        ({"SLURM_STEP_NUM_TASKS": "2", "PMIX_RANK": "0"}, None, True),
        ({"SLURM_STEP_NUM_TASKS": "1", "PMIX_RANK": "0"}, None, False),
        ({"SLURM_STEP_NUM_TASKS": "2"}, None, False),
        ({"SLURM_STEP_NUM_TASKS": "2"}, True, True),
    ],
)
def test_ranks_join_under_a_launcher(environment, monkeypatch, variables, use_mpi, expect_join):
    environment.update(variables)
    world = mock_mpi(monkeypatch, ["/run", "/run"])
    with join_mpi_ranks(Path("/run"), use_mpi) as ranks:
        assert ranks is (world if expect_join else None)
    assert is_slurm_task_without_mpi() == (variables == {"SLURM_STEP_NUM_TASKS": "2"})


def test_ranks_share_one_output_directory_or_each_have_their_own(environment, monkeypatch):
    environment["PMI_SIZE"] = "3"
    mock_mpi(monkeypatch, ["/a", "/b", "/c"])
    with join_mpi_ranks(Path("/a")) as ranks:
        assert ranks is None
    mock_mpi(monkeypatch, ["/a", "/a", "/c"])
    with pytest.raises(lj.InputError, match="3 ranks have 2 output"), join_mpi_ranks(Path("/a")):
        pass


def test_unusable_mpi_names_the_option_that_declines_it(environment, monkeypatch):
    environment.update(PMI_PORT="unused", MPI_LOCALNRANKS="2")
    mock_mpi(monkeypatch, ["/a"])
    with pytest.raises(lj.InputError, match=r"sees 1.*--no-mpi"), join_mpi_ranks(Path("/a")):
        pass
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    with pytest.raises(ImportError, match="--no-mpi"), join_mpi_ranks(Path("/a")):
        pass


@pytest.mark.slow
def test_mpi_ranks_with_their_own_output_directories_run_independently(tmp_path):
    if not (shutil.which("mpirun") and find_spec("mpi4py")):
        pytest.skip("no MPI")
    tasks = [
        ["-n", 1, *COMMAND, "run", CONFIG, "--ess", 100, "--seed", seed, "-o", tmp_path / str(seed)]
        for seed in (1, 2)
    ]
    command = ["mpirun", "--allow-run-as-root", "--oversubscribe", *tasks[0], ":", *tasks[1]]
    subprocess.run([*map(str, command)], check=True, capture_output=True, timeout=600)
    assert [lj.load_run(tmp_path / str(seed)).seed for seed in (1, 2)] == [1, 2]


def test_slurm_task_outlives_a_closed_pipe_and_says_how_to_resume_on_sigterm(tmp_path):
    read_end, write_end = os.pipe()
    os.close(read_end)
    with subprocess.Popen(
        [*COMMAND, "run", CONFIG, "-o", tmp_path / "run", "--ess", "1000000"],
        env=os.environ | {"SLURM_STEP_NUM_TASKS": "4", "JAX_COMPILATION_CACHE_DIR": str(tmp_path)},
        stdout=write_end,
        stderr=subprocess.PIPE,
        text=True,
    ) as job:
        os.close(write_end)
        try:
            while not (tmp_path / "run" / "checkpoint.npz").exists():
                assert job.poll() is None, job.stderr.read()
                time.sleep(0.05)
        finally:
            job.terminate()
        errors = job.communicate()[1]
    assert job.returncode == 128 + signal.SIGTERM
    assert "The same `limberjax run` command, without --overwrite, resumes" in errors


def test_closed_pipe_does_not_change_the_exit_status():
    read_end, write_end = os.pipe()
    os.close(read_end)
    for arguments, expected_status in [(["--version"], 0), (["plot", "--truth", "x", "run"], 2)]:
        finished = subprocess.run([*COMMAND, *arguments], stdout=write_end, stderr=write_end)
        assert finished.returncode == expected_status
    os.close(write_end)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux's /dev/full")
def test_full_disk_under_the_log_is_named():
    with Path("/dev/full").open("w") as log:
        finished = subprocess.run([*COMMAND, "--version"], stdout=log, stderr=subprocess.PIPE)
    assert finished.returncode == 2
    assert b"Cannot write standard output to /dev/full: No space left" in finished.stderr


def test_command_runs_without_a_home_directory_or_a_cache(environment, tmp_path):
    """As in a container whose user has no HOME and no entry in the password database."""
    environment.pop("HOME", None)
    script = (
        "import atexit, os, pwd; pwd.getpwuid = {}.__getitem__; from limberjax.cli import main; "
        "atexit.register(lambda: print('cache:', os.getenv('JAX_COMPILATION_CACHE_DIR'))); main()"
    )
    command = [sys.executable, "-c", script, "check", CONFIG]
    finished = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.endswith("cache: None\n")
    assert not list(tmp_path.iterdir())


def test_truncated_cache_entry_is_replaced_in_a_cache_of_limited_size(environment, tmp_path):
    environment.update(HOME=str(tmp_path), JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0")
    script = (
        "from limberjax.cli.common import use_compile_cache; use_compile_cache(); import jax; "
        "jax.jit(jax.lax.sin)(1.0); print(jax.config.jax_compilation_cache_max_size)"
    )

    def compile_program():
        finished = subprocess.run(
            [sys.executable, "-c", script], env=environment, capture_output=True, check=True
        )
        assert int(finished.stdout) == MAX_CACHE_BYTES and b"Warning" not in finished.stderr

    compile_program()
    (entry,) = tmp_path.rglob("jit_sin-*-cache")
    contents = entry.read_bytes()
    entry.write_bytes(contents[: len(contents) // 2])
    # An entry without an access-time file, as release 0.1.0 wrote them.
    intact_entry = entry.with_name("jit_sin-0-cache")
    intact_entry.write_bytes(contents)
    compile_program()
    assert entry.stat().st_size == pytest.approx(len(contents), rel=0.1)
    assert intact_entry.exists()
