"""Atomic writes: of one file, and of all the files of a result in a locked output directory.

A result is written to a staging directory, and renaming that to `.committed` is the one step that
replaces the old result. Its files are then moved into the output directory. If the process dies
during those moves, the next one to read or lock the directory completes them.
"""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from limberjax.errors import InputError

_LOCK_NAME = ".lock"
_STAGING_PREFIX = ".unfinished-"
_COMMITTED_NAME = ".committed"
_OBSOLETE_LIST = ".obsolete.json"
_RECOVERY_TIMEOUT_SECONDS = 5

# The file that identifies each kind of result, and a pattern for the result's other files. A fit
# or a forecast is never written beside a run, so a run beside one is newer and takes precedence.
_RESULT_FILES = {
    "summary.json": r"chain_\d+\.txt|chain\.(paramnames|ranges)|chains\.nc|resolved_config\.yaml"
    r"|growth\.txt|(growth|corner|spectra|correlation)\.png",
    "fit.json": r"covariance\.txt|fitted_config\.yaml|(corner|spectra)\.png",
    "fisher.json": r"covariance\.txt|corner\.png",
}
# Each holds the config that made the result, so it may be both the input and the output.
_CONFIG_COPIES = ("resolved_config.yaml", "fitted_config.yaml")


class WriteError(InputError):
    """A file or directory could not be written. The message names its path and the cause."""


@contextmanager
def lock_output_directory(directory: Path, overwrite: bool) -> Iterator[None]:
    """Create and lock the output directory, which must be empty unless `overwrite` is set."""
    lock = filelock.FileLock(directory / _LOCK_NAME, blocking=False)
    with wrap_write_errors(directory):
        if directory.exists() and not directory.is_dir():
            raise InputError(f"The output {directory} is a file, not a directory.")
        _require_empty(directory, overwrite)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise InputError(f"Another run is writing to {directory}.") from None
    try:
        with wrap_write_errors(directory):
            _install_committed_files(directory)
            _require_empty(directory, overwrite)
            for pattern in (f"{_STAGING_PREFIX}*", f"checkpoint_blocks/{_STAGING_PREFIX}*"):
                for abandoned in directory.glob(pattern):
                    shutil.rmtree(abandoned)
        yield
    finally:
        lock.release()


@contextmanager
def stage_output_files(
    directory: Path, input_files: Collection[Path] = (), keep_other_results: bool = False
) -> Iterator[Path]:
    """Yield a staging directory whose files replace those in a locked `directory`, all or none.

    If they are a run, a fit or a forecast, the files of any earlier result are removed, except
    `input_files` and, with `keep_other_results`, those of another kind of result.
    """
    with wrap_write_errors(directory):
        temporary = tempfile.TemporaryDirectory(prefix=_STAGING_PREFIX, dir=directory)
    with temporary as temporary_directory:
        staging = Path(temporary_directory, f"{_STAGING_PREFIX}files")
        with wrap_write_errors(directory):
            staging.mkdir()
        yield staging
        for new in staging.iterdir():
            with wrap_write_errors(new):
                if (directory / new.name).is_dir():
                    raise WriteError(f"Cannot write {directory / new.name}: it is a directory.")
                _sync_to_disk(new)
        with wrap_write_errors(directory):
            obsolete = [
                name
                for name in _list_obsolete_files(directory, staging, keep_other_results)
                if not any(is_same_file(directory / name, path) for path in input_files)
            ]
            (staging / _OBSOLETE_LIST).write_text(json.dumps(obsolete))
            _sync_to_disk(staging / _OBSOLETE_LIST)
            staging.replace(directory / _COMMITTED_NAME)
            _install_committed_files(directory)


def validate_inputs_are_kept(
    directory: Path, result_name: str, input_files: Collection[Path]
) -> None:
    """Raise if a file of the result `result_name`, such as "fit.json", would replace an input."""
    pattern = f"{re.escape(result_name)}|{_RESULT_FILES[result_name]}|checkpoint\\.npz"
    with wrap_write_errors(directory):
        for path in directory.glob("*"):
            if path.name in _CONFIG_COPIES or not re.fullmatch(pattern, path.name, re.IGNORECASE):
                continue
            if any(is_same_file(path, input_file) for input_file in input_files):
                raise InputError(
                    f"{path} is an input of this command, and the output has a file of that name. "
                    "Choose another output directory, or move the file."
                )


def is_same_file(first: Path, second: Path) -> bool:
    """Compare by inode, since links and case-insensitive disks give one file several names."""
    return first.exists() and second.exists() and first.samefile(second)


def find_result_file(directory: Path) -> Path | None:
    """Find the summary.json, fit.json or fisher.json of the finished result in `directory`.

    It first completes a replacement of the result that was interrupted after its commit.
    """
    try:
        if not directory.is_dir():
            raise InputError(f"The directory {directory} does not exist, or is not a directory.")
        if (directory / _COMMITTED_NAME).exists():
            lock = filelock.FileLock(directory / _LOCK_NAME, timeout=_RECOVERY_TIMEOUT_SECONDS)
            with wrap_write_errors(directory), lock:
                _install_committed_files(directory)
        paths = (directory / name for name in _RESULT_FILES)
        return next((path for path in paths if path.exists()), None)
    except OSError as error:
        raise InputError(f"Cannot read {directory}: {error.strerror}.") from None


def write_atomically(path: Path, contents: bytes | str | Callable[[Path], object]) -> None:
    """Create or replace the file `path`, which at all times has its old or its new contents.

    Args:
        path: The destination. A symbolic link is followed, and an existing file keeps its mode.
        contents: Bytes; text, which is encoded as UTF-8; or a function that writes the temporary
            path that it is given, which has the same file name as `path`.

    Raises:
        WriteError: If the write fails. The message names `path`, and the old file is unchanged.
    """
    with wrap_write_errors(path):
        destination = Path(os.path.realpath(path))
        if destination.exists() and not destination.is_file():
            raise WriteError(f"Cannot write {path}: it exists and is not a regular file.")
        with tempfile.TemporaryDirectory(prefix=_STAGING_PREFIX, dir=destination.parent) as staging:
            temporary_path = Path(staging) / path.name
            if callable(contents):
                contents(temporary_path)
            else:
                temporary_path.write_bytes(
                    contents.encode() if isinstance(contents, str) else contents
                )
            _sync_to_disk(temporary_path)
            if destination.exists():
                shutil.copymode(destination, temporary_path)
            temporary_path.replace(destination)


@contextmanager
def wrap_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` to a `WriteError` that names `path` without any staging directory."""
    try:
        yield
    except OSError as error:
        final_path = Path(*(part for part in path.parts if not part.startswith(_STAGING_PREFIX)))
        raise WriteError(f"Cannot write {final_path}: {error.strerror or error}.") from error


def _list_obsolete_files(directory: Path, staging: Path, keep_other_results: bool) -> list[str]:
    """List the files of the results in `directory`, if `staging` holds a result to replace them."""
    if not (new_results := [name for name in _RESULT_FILES if (staging / name).exists()]):
        return []
    replaced = new_results if keep_other_results else _RESULT_FILES
    results = [name for name in replaced if (directory / name).exists()]
    return results + [
        path.name
        for path in directory.iterdir()
        if path.is_file() and any(re.fullmatch(_RESULT_FILES[name], path.name) for name in results)
    ]


def _install_committed_files(directory: Path) -> None:
    """Move the committed files into the locked `directory`. It can be repeated after a kill.

    The old result's JSON file is removed first and the new one's arrives last, so that other
    programs never find one beside files of another result.
    """
    committed = directory / _COMMITTED_NAME
    if not committed.exists():
        return
    if (obsolete_list := committed / _OBSOLETE_LIST).exists():
        obsolete = json.loads(obsolete_list.read_text())
        for path in sorted(directory.iterdir(), key=lambda path: path.name not in _RESULT_FILES):
            if path.name in obsolete:
                path.unlink()
        obsolete_list.unlink()
    for new in sorted(committed.iterdir(), key=lambda path: path.name in _RESULT_FILES):
        new.replace(directory / new.name)
    committed.rmdir()


def _sync_to_disk(path: Path) -> None:
    """Call fsync, so that a power failure cannot keep a file's new name but lose its contents."""
    if path.is_file():
        with path.open("r+b") as file:
            os.fsync(file.fileno())


def _require_empty(directory: Path, overwrite: bool) -> None:
    is_used = any(
        not entry.name.startswith((_LOCK_NAME, _STAGING_PREFIX)) for entry in directory.glob("*")
    )
    if is_used and not overwrite:
        raise InputError(
            f"The directory {directory} already exists and is not empty. Choose another, or pass "
            "--overwrite to replace the results in it."
        )
