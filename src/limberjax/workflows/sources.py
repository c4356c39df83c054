"""The analysis that a config, a survey file or a preset describes."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np

from limberjax.analysis import Analysis
from limberjax.config.cosmological_parameters import COSMOLOGICAL_NAMES
from limberjax.config.document import ConfigDocument
from limberjax.config.overrides import Overrides
from limberjax.config.parameter_settings import get_quantity
from limberjax.config.schema import AnalysisSettings, Config
from limberjax.errors import InputError, make_unknown_name_error
from limberjax.forecasting.survey import SurveyBin, SurveyFile, build_bins, simulate_measurements
from limberjax.likelihoods.data_config import DataConfig
from limberjax.run_storage.input_files import iterate_paths

PRESETS = {path.stem: path for path in sorted(Path(__file__).with_name("surveys").glob("*.yaml"))}


class LoadedSource(NamedTuple):
    """An analysis, and the file that describes it."""

    analysis: Analysis
    path: Path
    survey_bins: Mapping[str, SurveyBin]
    """Empty unless the file describes a survey."""


def load_source(
    source: str | PathLike[str], truth: Mapping[str, float], overrides: Overrides | None = None
) -> LoadedSource:
    """Read a config, or simulate the noiseless data of a survey file or a preset in memory.

    Args:
        source: The path of a config or a survey file, or the name of a preset.
        truth: Values that replace a survey's own true values. They have no effect on a config.
        overrides: Values that replace the file's, by dotted key.
    """
    path = PRESETS.get(str(source), Path(source))
    document = ConfigDocument.from_file(path, overrides, "config or survey")
    if "survey" not in document.content:
        return LoadedSource(Analysis.from_file(path, overrides), path, {})
    file = document.validate(SurveyFile)
    bins = build_bins(file.survey)
    shared = {key: getattr(file, key) for key in AnalysisSettings.model_fields}
    config = Config.model_construct(data=DataConfig.model_construct(), **shared)
    truth = {**(file.truth or {}), **truth}
    measurements, params = simulate_measurements(file.survey, bins, config, truth)
    analysis = Analysis(config.model_copy(update={"truth": params}), measurements)
    # Only the covariance can say whether Limber's approximation was good enough.
    analysis = refine_at(analysis, params)
    if config.model.limber_above is None and analysis.config.model.limber_above:
        measurements, _ = simulate_measurements(file.survey, bins, analysis.config, params)
        notes, analysis = analysis.notes, Analysis(analysis.config, measurements)
        analysis.notes = notes
    analysis.source_paths = (*document.paths, *iterate_paths(file.model_dump()))
    return LoadedSource(analysis, path, bins)


def refine_at(analysis: Analysis, params: Mapping[str, float]) -> Analysis:
    """Return `analysis`, or a copy with the higher `limber_above` that it needs at `params`."""
    return analysis.refine_non_limber(np.asarray(analysis.vector(params))[None]) or analysis


def get_truth(analysis: Analysis) -> dict[str, float]:
    """Get the config's `truth` for the parameters that are free in it.

    Raises:
        InputError: If a free parameter has no entry, and `truth` has an alternative of it or an
            unknown name. A complete `truth` may keep the names of models that were removed.
    """
    config, space = analysis.config, analysis.space
    truth = config.truth or {}
    missing = {get_quantity(name): name for name in analysis.parameter_names if name not in truth}
    known = {*COSMOLOGICAL_NAMES, *space.supported_names, *config.derived}
    for name, value in truth.items():
        if free_name := missing.get(get_quantity(name)):
            raise InputError(
                f"truth.{name} is {value:g}, but the free parameter for that quantity is "
                f"{free_name}. Give truth.{free_name} instead."
            )
        if missing and name not in known and name not in space:
            error = make_unknown_name_error("free parameter", name, analysis.parameter_names)
            raise InputError(
                f"truth.{name} is {value:g}, and truth lacks {', '.join(missing.values())}. {error}"
            )
    return {name: truth[name] for name in analysis.parameter_names if name in truth}
