"""Redshift distributions that a config takes from a 2pt or SACC file."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from limberjax.data.measurements import Measurements, TracerKind, TracerTable
from limberjax.data.sacc_file import read_sacc_distributions
from limberjax.data.twopoint_file import (
    Distributions,
    format_distributions,
    read_twopoint_distributions,
)
from limberjax.errors import InputError
from limberjax.likelihoods.two_point.entry import TwoPointEntry
from limberjax.likelihoods.two_point.tracer_config import TracerConfig, TwoPointNzConfig


def require_nz(table: TracerTable, config: TracerConfig, message_prefix: str = "") -> None:
    """Reject a galaxy sample whose n(z) is neither in its data file nor in its options."""
    if config.nz and (config.nz.sacc or config.nz.twopoint):
        raise InputError(
            f"{message_prefix}nz.sacc and nz.twopoint apply only to the tracers of a data file."
        )
    if table.nz is None and config.nz is None:
        raise InputError(
            f"{message_prefix}{table.missing_nz_reason} Give one under tracers, as "
            "nz: {twopoint: {extension: NAME}} or nz: {sacc: {tracer: NAME}}, with file: PATH for "
            "another file; or as nz: {table: {file: PATH}}."
        )


def load_stored_nz(
    measurements: Measurements, entry: TwoPointEntry, options: Mapping[str, TracerConfig]
) -> Measurements:
    """Put into the tracers' tables each n(z) that `options` take from a 2pt or SACC file."""
    read_sacc, read_twopoint = cache(read_sacc_distributions), cache(read_twopoint_distributions)
    tables = dict(measurements.tracers)
    for name, option in options.items():
        if not (option.nz and (source := option.nz.sacc or option.nz.twopoint)):
            continue
        file_format = "twopoint" if isinstance(source, TwoPointNzConfig) else "sacc"
        key = f"tracers.{name}.nz.{file_format}"
        if (kind := option.kind or tables[name].kind) not in (
            TracerKind.DENSITY,
            TracerKind.SHEAR,
            None,
        ):
            raise InputError(f"{key} does not apply to a tracer of kind {kind}.")
        if not (path := source.file or getattr(entry, file_format)):
            raise InputError(f"{key} needs file, since the data are not in a {file_format} file.")
        if isinstance(source, TwoPointNzConfig):
            number = tables[name].bin_number if source.bin is None else source.bin
            z, nz = _select_twopoint_nz(read_twopoint(path), source.extension, number, key, path)
        elif (tracer := source.tracer or name.removeprefix(entry.prefix)) in read_sacc(path):
            z, nz = read_sacc(path)[tracer]
        else:
            raise InputError(
                f"{key}: {path} has no n(z) for the tracer {tracer!r}. Set tracer to one of "
                f"those with an n(z): {', '.join(read_sacc(path)) or 'none'}."
            )
        tables[name] = replace(tables[name], z=z, nz=nz)
    return replace(measurements, tracers=tables)


def clear_stored_nz(options: Mapping[str, TracerConfig]) -> dict[str, TracerConfig]:
    """Remove the `nz` options that `load_stored_nz` applies."""
    return {
        name: option.model_copy(update={"nz": None})
        if option.nz and (option.nz.sacc or option.nz.twopoint)
        else option
        for name, option in options.items()
    }


def _select_twopoint_nz(
    distributions: Distributions, extension: str | None, number: int | None, key: str, path: Path
) -> tuple[np.ndarray, np.ndarray]:
    available = f"The n(z) extensions of {path}: {format_distributions(distributions)}."
    if extension is None and len(distributions) != 1:
        raise InputError(f"{key} needs extension. {available}")
    if number is None:
        raise InputError(f"{key} needs bin, since the tracer is not from a 2pt file. {available}")
    extension = extension or next(iter(distributions))
    if number not in distributions.get(extension.lower(), ()):
        raise InputError(f"{key}: there is no bin {number} of {extension!r}. {available}")
    return distributions[extension.lower()][number]
