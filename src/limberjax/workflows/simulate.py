"""Simulated data, from a config or from a described survey."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from limberjax.analysis import Analysis
from limberjax.config.overrides import Overrides
from limberjax.errors import InputError
from limberjax.likelihoods.data_config import DataConfig
from limberjax.likelihoods.part import ExportedData
from limberjax.likelihoods.two_point.likelihood import SACC_SUFFIXES
from limberjax.run_storage.input_files import list_input_files
from limberjax.run_storage.output_directory import is_same_file, wrap_write_errors, write_atomically
from limberjax.validity import Limit, check_limits
from limberjax.workflows.sources import PRESETS, get_truth, load_source, refine_at

_Writer: TypeAlias = Callable[[Path], None]


class Simulation(NamedTuple):
    """The true value of each free and derived parameter, and the files, with the config last."""

    truth: dict[str, float]
    paths: list[Path]


def simulate(
    source: str | PathLike[str],
    output: str | PathLike[str],
    *,
    truth: dict[str, float] | None = None,
    noise: bool = False,
    seed: int = 0,
    overwrite: bool = False,
    overrides: Overrides | None = None,
) -> dict[str, float]:
    """Write simulated data for every likelihood, and a config that analyses them.

    Args:
        source: A config, whose points, windows and covariances are kept; a survey file; or the
            name of a preset (`lsst_y1`, `lsst_y10`, `demo`). Its likelihoods must be Gaussian.
        output: The SACC file for the two-point data. The config and any other files are named
            after it. Without two-point data, it may be the config's own name.
        truth: Free parameters that differ from the source's `truth`, or else their priors' centre.
        noise: Whether to add a draw from the covariance.
        seed: The seed of that draw.
        overwrite: Whether existing files may be replaced.
        overrides: Values that replace the source's, by dotted key.

    Returns:
        The value of every free and derived parameter.
    """
    return write_simulation(
        source, Path(output), truth or {}, noise, seed, overwrite, overrides
    ).truth


def write_simulation(
    source: str | PathLike[str],
    output: Path,
    truth: dict[str, float],
    noise: bool,
    seed: int,
    overwrite: bool,
    overrides: Overrides | None,
) -> Simulation:
    """Implement `simulate`, and also return the paths of the files."""
    check_limits([Limit("seed", seed, 0)], "simulate")
    config_path = _check_output(output, PRESETS.get(str(source), Path(source)), overwrite)
    analysis, _, survey_bins = load_source(source, truth, overrides)
    if labels := [part.label for part in analysis.parts if not part.is_gaussian]:
        raise InputError(
            f"Cannot simulate {', '.join(labels)}: only a Gaussian likelihood has data and a "
            "covariance. Remove it from data, or derive it from lj.GaussianLikelihood."
        )
    description = f"SYNTHETIC data, {'noisy' if noise else 'noiseless'}"
    exports = _export_parts(analysis, analysis.data, output, description)
    paths = [*(path for export in exports for path in export.writers), config_path]
    for input_path in list_input_files(analysis):
        if any(is_same_file(path, input_path) for path in paths):
            raise InputError(f"{input_path} holds the config's own data: choose another output.")
    _check_absent(paths, overwrite)

    params = analysis.centre | get_truth(analysis) | truth
    data, notes = analysis.data, [note for part in analysis.parts for note in part.notes]
    if not survey_bins:
        analysis.check_point(params)
        analysis = refine_at(analysis, params)
        data, notes = np.asarray(analysis.theory(params)), []
    if noise:
        rng = np.random.default_rng(seed)
        data = data + np.concatenate([part.draw_noise(rng) for part, _ in analysis.gaussian_rows])

    exports = _export_parts(analysis, data, output, description)
    text = _format_config(analysis, exports, params, config_path, notes)

    def write_config(path: Path) -> None:
        path.write_text(text, encoding="utf-8")

    writers = [item for export in exports for item in export.writers.items()]
    _write_together([(config_path, write_config), *writers])
    derived = analysis.derived(np.asarray(analysis.vector(params)))
    return Simulation(params | {name: float(value) for name, value in derived.items()}, paths)


def _export_parts(
    analysis: Analysis, data: np.ndarray, output: Path, description: str
) -> list[ExportedData]:
    return [
        part.export_data(data[rows], output, description) for part, rows in analysis.gaussian_rows
    ]


def _format_config(
    analysis: Analysis,
    exports: Sequence[ExportedData],
    params: Mapping[str, float],
    path: Path,
    notes: Iterable[str],
) -> str:
    entries = [DataConfig.model_construct(**export.entry) for export in exports]
    changes: dict[str, Any] = {
        "data": entries if len(entries) > 1 else entries[0],
        "truth": {name: float(value) for name, value in params.items()},
    }
    for export in exports:
        changes |= export.settings
    comments = [
        f"An analysis of SYNTHETIC data. Edit it, then: limberjax run {path.name} -o DIR",
        "Under parameters, a number fixes and a prior frees. The true values are last.",
        *notes,
    ]
    header = "".join(f"# {comment}\n" for comment in comments)
    return header + analysis.config.model_copy(update=changes).to_yaml()


def _write_together(writers: Sequence[tuple[Path, _Writer]]) -> None:
    """Complete every file before any is replaced, so that they remain a matching set."""
    (path, write), *remaining = writers

    def write_all(temporary_path: Path) -> None:
        write(temporary_path)
        if remaining:
            _write_together(remaining)

    write_atomically(path, write_all)


def _check_output(output: Path, source_path: Path, overwrite: bool) -> Path:
    """Raise unless `output` and its config can be written, and return the config's path."""
    with wrap_write_errors(output):
        if output.suffix.lower() not in (*SACC_SUFFIXES, ".yaml") or output.is_dir():
            raise InputError(
                f"The output {output} must be a file whose name ends in .fits or .sacc, or in "
                ".yaml if there are no two-point data."
            )
        config_path = output.with_suffix(".yaml")
        if is_same_file(config_path, source_path):
            raise InputError(
                f"The new config would be {config_path}, which is in use as the source "
                f"{source_path}: rename the output."
            )
        _check_absent([output, config_path], overwrite)
        if not output.parent.is_dir():
            raise InputError(f"The directory {output.parent} does not exist.")
    return config_path


def _check_absent(paths: Iterable[Path], overwrite: bool) -> None:
    for path in paths:
        if path.exists() and not overwrite:
            raise InputError(f"{path} already exists. Choose another name, or pass --overwrite.")
