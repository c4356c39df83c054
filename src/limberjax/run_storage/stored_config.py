"""The config in a run directory, read with the defaults of the release that wrote it."""

import json
from pathlib import Path
from typing import Any

from limberjax.config.document import ConfigDocument
from limberjax.config.overrides import Overrides
from limberjax.config.schema import Config
from limberjax.data.files import wrap_read_errors
from limberjax.data.sacc_file import read_sacc
from limberjax.data.windows import Window
from limberjax.likelihoods.data_config import DataConfig
from limberjax.likelihoods.two_point.data_sets import read_selected_points
from limberjax.likelihoods.two_point.tracer_config import TracerConfig
from limberjax.run_storage.provenance import get_implied_value


def read_run_config(run_directory: Path, overrides: Overrides | None = None) -> Config:
    """Read the resolved_config.yaml of a finished run."""
    document = ConfigDocument.from_file(run_directory / "resolved_config.yaml", overrides)
    config = document.validate(Config)
    with wrap_read_errors(run_directory / "summary.json", "summary"):
        version = json.loads((run_directory / "summary.json").read_bytes())["format_version"]
    return _restore_version_1_defaults(config) if version == 1 else config


def _restore_version_1_defaults(config: Config) -> Config:
    """State each implied value where the data give it an effect: elsewhere it is rejected."""
    for index, data in enumerate(config.data_sets):
        if data.simulations is not None:
            correction = get_implied_value("data.covariance_correction")
            config = _update_data_set(config, index, covariance_correction=correction)
        if data.sacc and data.theta_unit is None:
            unit = get_implied_value("data.theta_unit")
            points = read_sacc(data.sacc, config.model.fit_b_modes, unit).points
            if not all(point.statistic.harmonic for point in points):
                config = _update_data_set(config, index, theta_unit=unit)

    selected, options = read_selected_points(config)
    tracers = dict(config.tracers)
    for index, part in selected.items():
        data = config.data_sets[index]
        if data.windows is None and any(isinstance(p.window, Window) for p in part.points):
            config = _update_data_set(config, index, windows=get_implied_value("data.windows"))
        sampled = sorted({p.statistic for p in part.points if p.edges and not p.window})
        if data.bin_average is None and sampled:
            choices = dict.fromkeys(sampled, get_implied_value("data.bin_average"))
            config = _update_data_set(config, index, bin_average=choices)
        for name, table in part.tracers.items():
            if table.beam is not None and options[name].beam is None:
                update = {"beam": get_implied_value(f"tracers.{name}.beam")}
                tracers[name] = tracers.get(name, TracerConfig()).model_copy(update=update)
    return config.model_copy(update={"tracers": tracers})


def _update_data_set(config: Config, index: int, **changes: Any) -> Config:
    data_sets: list[DataConfig] = list(config.data_sets)
    data_sets[index] = data_sets[index].model_copy(update=changes)
    data = data_sets if isinstance(config.data, list) else data_sets[0]
    return config.model_copy(update={"data": data})
