"""The files of a fit or a forecast."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from limberjax.errors import InputError
from limberjax.inference.fisher import Fisher
from limberjax.inference.fit import Fit
from limberjax.inference.result import build_getdist_names
from limberjax.run_storage.forecast_schema import StoredFit, StoredForecast
from limberjax.run_storage.formats import FORECAST_FORMAT, check_version
from limberjax.run_storage.output_directory import (
    lock_output_directory,
    stage_output_files,
    wrap_write_errors,
    write_atomically,
)

FORECAST_FILES = ("fisher.json", "fit.json")


@contextmanager
def stage_forecast_files(directory: Path, name: str, overwrite: bool) -> Iterator[Path]:
    """Yield a staging directory whose files move into `directory` on success.

    Raises:
        InputError: If `directory` holds a result of another kind than `name`.
    """
    with wrap_write_errors(directory):
        for other in sorted({"summary.json", "checkpoint.npz", *FORECAST_FILES} - {name}):
            if (directory / other).exists():
                raise InputError(
                    f"{directory} holds another kind of result ({other}): choose another."
                )
    with lock_output_directory(directory, overwrite), stage_output_files(directory) as staging:
        yield staging


def write_fisher(directory: Path, fisher: Fisher) -> None:
    """Write fisher.json, and the covariance in the form that Cobaya reads."""
    record = StoredForecast.from_fisher(fisher)
    if {"w0", "wa"} <= set(fisher.parameter_names):
        record.figure_of_merit = fisher.figure_of_merit()
    _write_files(directory / "fisher.json", record, fisher)


def write_fit(directory: Path, fit: Fit) -> None:
    """Write fit.json, and the Laplace covariance in the form that Cobaya reads."""
    _write_files(directory / "fit.json", StoredFit.from_fit(fit), fit.laplace)


def read_fisher(path: Path) -> tuple[Fisher, bool]:
    """Read the normal approximation in a fisher.json or a fit.json, and whether it converged."""
    document = json.loads(path.read_text(encoding="utf-8"))
    check_version(document, path, FORECAST_FORMAT)
    if "converged" not in document:
        return StoredForecast.model_validate(document).to_fisher(), True
    record = StoredFit.model_validate(document)
    return record.to_fisher(), record.converged


def _write_files(path: Path, record: StoredForecast, fisher: Fisher) -> None:
    write_atomically(path, record.model_dump_json(indent=1, exclude_unset=True) + "\n")
    names = [name for name in fisher.parameter_names if np.isfinite(fisher.errors[name])]
    header = " ".join(build_getdist_names(names).values())
    covariance = fisher.covariance(*names) if names else np.empty(0)
    write_atomically(
        path.with_name("covariance.txt"),
        lambda file: np.savetxt(file, covariance, header=header, encoding="utf-8"),
    )
