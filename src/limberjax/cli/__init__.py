"""The command line. It imports JAX only inside a command, so that help is instant."""

import gc
import logging
import os
import sys
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from limberjax import __version__
from limberjax.cli import forecasting, preparing, sampling
from limberjax.cli.common import BAD_INPUT, err, out
from limberjax.cli.streams import guard_standard_streams
from limberjax.errors import InputError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

for _command in (
    sampling.run,
    sampling.demo,
    forecasting.fit,
    forecasting.fisher,
    forecasting.plot,
    forecasting.evidence,
    preparing.check,
    preparing.simulate,
    preparing.train_emulator,
):
    app.command()(_command)


@app.callback(invoke_without_command=True)
def _handle_global_options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Differentiable angular power spectra, and posteriors from survey data in seconds."""
    if version:
        out.print(__version__)
        raise typer.Exit


def main() -> None:
    """Run the command line, and convert input errors to exit status 2."""
    # Imports and tracing make millions of long-lived objects, so garbage collection at Python's
    # default threshold, and again at exit, takes a sixth of a short command's time.
    gc.set_threshold(200_000)
    # GetDist warns whenever it smooths a flat posterior by its rule of thumb, which is harmless.
    logging.root.addFilter(lambda record: "bandwidth optimizer failed" not in str(record.msg))
    try:
        Path.home()
    except RuntimeError:  # Astropy cannot be imported without one. Nothing can be cached in this.
        os.environ["HOME"] = os.devnull
    with guard_standard_streams() as stream_failures:
        try:
            app()
        except (InputError, ImportError) as error:
            _exit_with_error(str(error))
        except OSError as error:
            if error.filename is None:
                raise
            _exit_with_error(f"Cannot access {error.filename}: {error.strerror}.")
        except SystemExit:
            if not stream_failures:
                raise
            message = f"{stream_failures[0]} The command finished, but that text is lost."
            out.print(f"Error: {message}", soft_wrap=True)
            _exit_with_error(message)
        finally:
            gc.freeze()


def _exit_with_error(message: str) -> NoReturn:
    err.print(f"Error: {message}", style="red", soft_wrap=True)
    sys.exit(BAD_INPUT)
