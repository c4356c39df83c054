"""The format versions of the output directories."""

from pathlib import Path
from typing import Any

from limberjax.errors import InputError

# Version 2 renamed sample_stats/log_likelihood in chains.nc, and added keys to summary.json.
RUN_FORMAT = 2
FORECAST_FORMAT = 1


def check_version(stored: dict[str, Any], path: Path, max_version: int) -> None:
    """Raise unless the `format_version` in `stored` is from 1 to `max_version`."""
    if stored["format_version"] not in range(1, max_version + 1):
        raise InputError(
            f"{path} has format version {stored['format_version']}, and this limberjax reads "
            f"versions up to {max_version}: upgrade it."
        )
