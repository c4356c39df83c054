"""Standard output and error that cannot end a command by failing."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO


class _GuardedStream:
    """A text stream that discards all its output from its first failed write on."""

    def __init__(self, stream: TextIO, description: str, failures: list[str]) -> None:
        self._stream, self._description, self._failures = stream, description, failures

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._discard_on_failure():
            self._stream.write(text)
            self._stream.flush()
        return len(text)

    @contextmanager
    def _discard_on_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            descriptor = self._stream.fileno()
            # A reader that closed its pipe, as `head` does, has all that it asked for.
            if not isinstance(error, BrokenPipeError):
                path = os.path.realpath(f"/dev/fd/{descriptor}")
                self._failures.append(
                    f"Cannot write {self._description} to {path}: {error.strerror}."
                )
            null_descriptor = os.open(os.devnull, os.O_WRONLY)
            os.dup2(null_descriptor, descriptor)
            os.close(null_descriptor)


@contextmanager
def guard_standard_streams() -> Iterator[list[str]]:
    """Let the block outlive a closed pipe or a full log. Yield a list that gains each failure."""
    failures: list[str] = []
    stdout: Any = sys.stdout and _GuardedStream(sys.stdout, "standard output", failures)
    stderr: Any = sys.stderr and _GuardedStream(sys.stderr, "standard error", failures)
    with redirect_stdout(stdout), redirect_stderr(stderr):
        yield failures
