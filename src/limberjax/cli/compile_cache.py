"""JAX's persistent compilation cache: its directory, its size limit, and repair of its entries."""

import os
import re
import warnings
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs

MAX_CACHE_BYTES = 2**30

_READ_FAILURE = r"Error reading persistent compilation cache entry for '([\w.-]+)'"


def enable_compile_cache() -> None:
    """Configure the cache, before JAX is imported. Without a writable home directory it is off."""
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        if (directory := _create_default_directory()) is None:
            return
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(directory)
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(MAX_CACHE_BYTES))
    _repair_on_read_failure(Path(os.environ["JAX_COMPILATION_CACHE_DIR"]))


def _create_default_directory() -> Path | None:
    """Create the user's cache directory, privately since JAX runs what it finds there."""
    try:
        directory = platformdirs.user_cache_path("limberjax")
        if not directory.is_absolute():
            return None
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Under a size limit, JAX writes nothing while any entry lacks its access-time file. An
        # interrupted write, or one without the limit, leaves such an entry.
        for entry in directory.glob("*-cache"):
            entry.with_name(entry.name.removesuffix("cache") + "atime").touch()
    except (OSError, RuntimeError):  # no home directory, or a read-only one as on some nodes
        return None
    return directory if os.access(directory, os.W_OK) else None


def _repair_on_read_failure(directory: Path) -> None:
    """Delete a damaged entry when JAX warns of it, so that JAX stores the recompiled program.

    JAX never overwrites an entry, and its warning names only the program, not the file.
    """
    show_warning = warnings.showwarning

    def repair_or_show(message: Warning | str, *arguments: Any, **options: Any) -> None:
        match = re.match(_READ_FAILURE, str(message))
        if not (match and _delete_damaged_entries(directory, match[1])):
            show_warning(message, *arguments, **options)

    warnings.filterwarnings("always", _READ_FAILURE)
    warnings.showwarning = repair_or_show


def _delete_damaged_entries(directory: Path, program_name: str) -> int:
    """Delete and count the program's entries that are not whole zlib streams.

    Where JAX compresses with Zstandard, those are all of its entries, which costs only time.
    """
    deleted_count = 0
    for entry in directory.glob(f"{program_name}-*-cache"):
        with suppress(OSError):  # read-only, or deleted by another process
            try:
                zlib.decompress(entry.read_bytes())
            except zlib.error:
                entry.unlink()
                deleted_count += 1
    return deleted_count
