"""Reading, cutting and joining the two-point data sets of a config."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from limberjax.background.expansion import compute_densities, compute_hubble_distance
from limberjax.cosmology import Cosmology
from limberjax.data.cuts import CutRule, apply_cuts_file, apply_rules, match_tracer_names
from limberjax.data.measurements import Measurements, TracerKind, concatenate_measurements
from limberjax.data.sacc_file import read_sacc
from limberjax.data.twopoint_file import read_twopoint
from limberjax.errors import InputError
from limberjax.likelihoods.two_point.distributions import build_fixed_distribution
from limberjax.likelihoods.two_point.duplicates import check_duplicate_points
from limberjax.likelihoods.two_point.entry import TwoPointEntry
from limberjax.likelihoods.two_point.stored_nz import clear_stored_nz, load_stored_nz, require_nz
from limberjax.likelihoods.two_point.tracer_config import TracerConfig
from limberjax.likelihoods.two_point.tracer_model import merge_tracer_configs
from limberjax.likelihoods.two_point.window_options import (
    apply_bin_average,
    apply_window_normalisation,
)


class TwoPointSettings(Protocol):
    """The members of `Config` that select the two-point data."""

    @property
    def data_entries(self) -> Mapping[str, Any]:
        """The entries of `data`, by their config keys."""

    @property
    def tracers(self) -> Mapping[str, TracerConfig]:
        """The options of tracers, by name or pattern."""

    @property
    def model(self) -> Any:
        """The `model` section."""


class DataSet(NamedTuple):
    """One entry's measurements after cuts, and the entry with its defaults filled in."""

    entry: TwoPointEntry
    measurements: Measurements


def read_data_sets(config: TwoPointSettings) -> tuple[dict[str, DataSet], dict[str, TracerConfig]]:
    """Read and cut each two-point data set, and apply its window options.

    Returns:
        The data sets by config key, and the options of each tracer. An n(z) from a 2pt or SACC file
        is in the measurements, and is removed from the options.
    """
    keys = list(config.data_entries)
    selected, options = read_selected_points(config)
    check_duplicate_points({keys[index]: measurements for index, measurements in selected.items()})
    data_sets = {}
    for index, measurements in selected.items():
        key = keys[index]
        measurements, entry = apply_bin_average(measurements, config.data_entries[key], key)
        measurements = apply_window_normalisation(measurements, entry, key)
        data_sets[key] = DataSet(entry, measurements)
    return data_sets, clear_stored_nz(options)


def read_selected_points(
    config: TwoPointSettings,
) -> tuple[dict[int, Measurements], dict[str, TracerConfig]]:
    """Read and cut each two-point data set, by its index, and merge every tracer's options."""
    entries = list(config.data_entries.values())
    files = {
        index: _read_file(entry, config.model.fit_b_modes)
        for index, entry in enumerate(entries)
        if entry.sacc or entry.twopoint
    }
    names = [entries[i].prefix + name for i, file in files.items() for name in file.tracers]
    options = merge_tracer_configs(names, config.tracers)
    return {i: _select_points(file, entries[i], options) for i, file in files.items()}, options


def join_data_sets(
    data_sets: Iterable[Measurements], options: Mapping[str, TracerConfig]
) -> Measurements:
    """Concatenate independent data sets, and give each tracer the kind that `options` state."""
    joined = concatenate_measurements(list(data_sets))
    tables = {
        name: replace(table, kind=options[name].kind or table.kind)
        for name, table in joined.tracers.items()
    }
    return replace(joined, tracers=tables)


def format_shared_file_notes(key: str, data_sets: Mapping[str, DataSet]) -> list[str]:
    """Format a note for each data set before the one at `key` that reads the same file."""
    keys = list(data_sets)
    return [
        f"{other} and {key} read one file, but are taken as independent: "
        "its covariance between their points is ignored"
        for other in keys[: keys.index(key)]
        if _get_path(data_sets[other].entry) == _get_path(data_sets[key].entry)
    ]


def apply_config_cuts(
    measurements: Measurements, rules: Sequence[CutRule], options: Mapping[str, TracerConfig]
) -> Measurements:
    """Apply the scale cuts `rules`.

    For k_max, a pair lies at the lowest mean redshift of its lenses, or else of its sources.
    """
    tables = measurements.tracers

    @cache
    def compute_pair_distance(pair: tuple[str, str]) -> float:
        kinds = {name: options[name].kind or tables[name].kind for name in pair}
        for kind in (TracerKind.DENSITY, TracerKind.SHEAR):
            if names := [name for name in pair if kinds[name] is kind]:
                for name in names:
                    require_nz(tables[name], options[name], f"Tracer {name!r}: ")
                profiles = (
                    build_fixed_distribution(tables[name], options[name]).profile for name in names
                )
                return _compute_planck_distance(min(float(profile.mean) for profile in profiles))
        raise InputError(f"k_max cannot cut {' x '.join(pair)}, which has no n(z): cut it by ell.")

    return apply_rules(measurements, rules, compute_pair_distance)


def _get_path(entry: TwoPointEntry) -> Path:
    return entry.sacc or entry.twopoint or Path()


def _read_file(entry: TwoPointEntry, fit_b_modes: bool) -> Measurements:
    if entry.sacc:
        measurements = read_sacc(entry.sacc, fit_b_modes, entry.theta_unit)
    else:
        measurements = read_twopoint(
            _get_path(entry), fit_b_modes, entry.theta_unit, entry.kernel_names
        )
    if entry.theta_unit and all(point.statistic.harmonic for point in measurements.points):
        raise InputError(
            f"data.theta_unit is set, but {_get_path(entry)} has no real-space points."
        )
    return measurements


def _select_points(
    measurements: Measurements, entry: TwoPointEntry, options: Mapping[str, TracerConfig]
) -> Measurements:
    names = [entry.prefix + name for name in measurements.tracers]
    dropped = {name for pattern in entry.drop for name in match_tracer_names(pattern, names)}
    if isinstance(entry.cuts, Path):
        measurements = apply_cuts_file(measurements, entry.cuts)
    measurements = measurements.add_prefix(entry.prefix)
    measurements = measurements.remove_unmodelled_tracers(
        [name for name in names if options[name].kind]
    )
    used = {name: options[name] for name in measurements.tracers if name not in dropped}
    measurements = load_stored_nz(measurements, entry, used)
    if isinstance(entry.cuts, list):
        measurements = apply_config_cuts(measurements, entry.cuts, clear_stored_nz(options))
    kept = [dropped.isdisjoint(point.tracers) for point in measurements.points]
    return measurements.select_points(kept, f"dropped with {', '.join(sorted(dropped))}")


def _compute_planck_distance(z: float) -> float:
    """Compute the comoving distance in Mpc to `z` for Planck 2018, in NumPy to compile nothing.

    The cosmology is fixed because scale cuts must not depend on the parameters.
    """
    params = Cosmology.planck18().params
    nodes, weights = np.polynomial.legendre.leggauss(16)
    inverse_expansion_rate = compute_densities(params, z * (nodes + 1) / 2).total ** -0.5
    return float(compute_hubble_distance(params) * z / 2 * weights @ inverse_expansion_rate)
