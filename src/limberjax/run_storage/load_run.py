"""Reading a finished run."""

import json
import math
from os import PathLike
from pathlib import Path
from typing import Any

import getdist
import xarray

from limberjax.data.files import wrap_read_errors
from limberjax.errors import InputError
from limberjax.inference.result import TOTAL_LOG_LIKELIHOOD, Result, to_getdist_name, to_netcdf_name
from limberjax.inference.summaries import ReachedBound
from limberjax.run_storage.formats import RUN_FORMAT, check_version
from limberjax.run_storage.output_directory import find_result_file


def load_run(folder: str | PathLike[str]) -> Result:
    """Load the draws in a run directory. The run's data files are not needed."""
    directory = Path(folder)
    summary_path = find_result_file(directory)
    if summary_path is None or summary_path.name != "summary.json":
        raise InputError(
            f"{directory} holds no finished run: it has no summary.json. If its run was stopped, "
            "the same command resumes it."
        )
    with wrap_read_errors(summary_path, "summary"):
        summary = json.loads(summary_path.read_text(encoding="utf-8"))
        check_version(summary, summary_path, RUN_FORMAT)
        names = list(summary["parameters"])
        fields = {
            "target_ess": summary.get("target_ess", 0 if summary["converged"] else math.inf),
            "gradient_evaluations": summary["gradient_evaluations"],
            "timings": summary["seconds_by_stage"],
            "seed": summary["seed"],
            "data_point_count": summary["data_points"],
        }
        if summary["format_version"] > 1:
            fields |= _parse_version_2_fields(summary)
    if summary["format_version"] == 1:
        fields["bounds"] = _read_version_1_bounds(directory, names)
    with (
        wrap_read_errors(directory / "chains.nc", "chains"),
        xarray.open_datatree(directory / "chains.nc", engine="h5netcdf") as tree,
    ):
        samples = {name: tree["posterior"][to_netcdf_name(name)].to_numpy() for name in names}
        stats = {
            "log_likelihood" if key == TOTAL_LOG_LIKELIHOOD else str(key): values.to_numpy()
            for key, values in tree["sample_stats"].data_vars.items()
        }
    return Result(samples, list(fields["bounds"]), stats, **fields)


def _parse_version_2_fields(summary: dict[str, Any]) -> dict[str, Any]:
    """Parse the fields of `Result` that summary.json has held since format version 2."""
    return {
        "bounds": {
            name: (-math.inf if low is None else low, math.inf if high is None else high)
            for name, (low, high) in summary["prior_bounds"].items()
        },
        "reached_bounds": [ReachedBound(**bound) for bound in summary["reached_bounds"]],
        "variance_inflation": summary["variance_inflation"],
        "convergence_failures": summary["convergence_failures"],
        "modes": [
            {key: math.nan if value is None else value for key, value in mode.items()}
            for mode in summary["modes"]
        ],
    }


def _read_version_1_bounds(directory: Path, names: list[str]) -> dict[str, tuple[float, float]]:
    """Read the bounds of the free parameters among `names` from GetDist's files."""
    with wrap_read_errors(directory / "chain.paramnames", "list of parameters"):
        columns = getdist.ParamNames(str(directory / "chain.paramnames"))
    with wrap_read_errors(directory / "chain.ranges", "list of bounds"):
        ranges = getdist.parampriors.ParamBounds(str(directory / "chain.ranges"))
    return {
        name: (ranges.lower.get(key, -math.inf), ranges.upper.get(key, math.inf))
        for name in names
        if (key := to_getdist_name(name)) in columns.getRunningNames()
    }
