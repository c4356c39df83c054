"""The fingerprint of a run's inputs, and the comparison of two fingerprints."""

import hashlib
import json
from collections.abc import Iterator
from fnmatch import fnmatchcase
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from limberjax.analysis import Analysis
from limberjax.registry.modules import ClassReference

_PACKAGES = ("limberjax", "jax", "jaxlib", "blackjax", "numpy", "scipy")
_CHECKSUM_PREFIX = "sha256:"
# Patterns of the keys that change no number in a run.
_IGNORED_KEYS = ("model.geometry_only", "truth", "truth.*")
# The value that a stored record implies by lacking a key: the behaviour before that key existed.
_IMPLIED_VALUES = {
    "data*.covariance_correction": "hartlap",
    "data*.windows": "as_stored",
    "data*.bin_average*": True,
    "data*.theta_unit": "arcmin",
    "tracers.*.beam": False,
}


def get_package_versions() -> dict[str, str]:
    """Get the versions of the packages that the draws depend on."""
    return {name: version(name) for name in _PACKAGES}


def compute_input_fingerprint(analysis: Analysis) -> dict[str, Any]:
    """Describe an analysis as JSON, with checksums for paths so that its files can be moved.

    `config` has every setting by its dotted key, and `stated` the keys not at their defaults.
    A `module:Class` counts by its name and by the source files under its key. `priors`,
    `prior_correlations` and `derived_names` map a checkpoint's draws to parameter values.
    """
    config = dict(_flatten_config(analysis.config.model_dump(exclude_none=True)))
    stated = dict(_flatten_config(analysis.config.model_dump(exclude_defaults=True)))
    files = {key: _compute_checksum(path) for key, path in config.items() if isinstance(path, Path)}
    correlation = analysis.prior.correlation
    record = {
        "config": config | files,
        "stated": [key for key in stated if key in config and not _is_ignored(key)],
        "parameter_names": analysis.parameter_names,
        "derived_names": analysis.derived_names,
        "priors": {
            name: prior.model_dump(exclude_none=True) for name, prior in analysis.priors.items()
        },
        "prior_correlations": [
            (row, column, correlation[row, column])
            for row, column in np.argwhere(np.triu(correlation, 1)).tolist()
        ],
    }
    return dict(json.loads(json.dumps(record)))


def restore_limber_above(analysis: Analysis, record: dict[str, Any]) -> Analysis:
    """Replace a measured `model.limber_above` by the one in the fingerprint `record`.

    The measurement can differ between releases and machines, and one run must use one value.
    """
    stored = record["config"].get("model.limber_above")
    if stored is None or not analysis.is_limber_above_measured:
        return analysis
    return analysis.with_limber_above(stored)


def get_file_checksums(record: dict[str, Any]) -> dict[str, str]:
    """Get the checksums in the fingerprint `record`, by their keys in the config."""
    return {key: value for key, value in record["config"].items() if _is_checksum(value)}


def diff_fingerprints(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """Describe each difference. A key that one side lacks counts only if it is not the default."""
    differences = []
    for key in dict.fromkeys(old["stated"] + new["stated"]):
        old_value, new_value = (
            old["config"].get(key, get_implied_value(key)),
            new["config"].get(key, "absent"),
        )
        if old_value == new_value or _is_ignored(key):  # An older record may state an ignored key.
            continue
        if _is_checksum(old_value) and _is_checksum(new_value):
            differences.append(f"the file in {key} has other contents")
        elif key in old["config"] or old_value == "absent":
            differences.append(f"{key} was {old_value} and is {new_value}")
        else:
            advice = f"set it to {str(old_value).lower()} in the config to resume"
            differences.append(f"{key} was {old_value} and is {new_value} ({advice})")
    if not differences and old["parameter_names"] != new["parameter_names"]:
        differences.append("the free parameters are in another order")
    return differences


def get_implied_value(key: str) -> Any:
    """Get the behaviour from before the dotted `key` existed, or "absent" if it is unchanged."""
    implied = (value for pattern, value in _IMPLIED_VALUES.items() if fnmatchcase(key, pattern))
    return next(implied, "absent")


def _is_ignored(key: str) -> bool:
    return any(fnmatchcase(key, pattern) for pattern in _IGNORED_KEYS)


def _flatten_config(entry: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each leaf with its dotted key. A list of scalars, such as bounds, is one leaf."""
    if isinstance(entry, list | tuple) and any(isinstance(one, dict | Path) for one in entry):
        entry = dict(enumerate(entry))
    if isinstance(entry, ClassReference):
        yield key, entry.name
        entry = entry.source_files
    if isinstance(entry, dict):
        for name, value in entry.items():
            yield from _flatten_config(value, f"{key}.{name}" if key else name)
    else:
        yield key, entry


def _compute_checksum(path: Path) -> str:
    # Measurements in memory can replace a file that was never written.
    if not path.is_file():
        return "absent"
    with path.open("rb") as file:
        return _CHECKSUM_PREFIX + hashlib.file_digest(file, "sha256").hexdigest()


def _is_checksum(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(_CHECKSUM_PREFIX)
