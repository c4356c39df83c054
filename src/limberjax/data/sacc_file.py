"""Reading and writing SACC files, through the sacc library."""

import io
import re
import warnings
from collections import Counter
from collections.abc import Mapping
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import sacc
import scipy
from astropy.io import fits

from limberjax.data.angle_units import parse_angle_unit, require_angle_unit
from limberjax.data.covariance_matrix import (
    Covariance,
    join_covariances,
    select_covariance,
    split_diagonal_blocks,
)
from limberjax.data.files import wrap_read_errors
from limberjax.data.measurements import (
    DataPoint,
    Measurements,
    Statistic,
    TracerKind,
    TracerTable,
    check_size,
    format_skipped_note,
    group_rows_by_spectrum,
)
from limberjax.data.sacc_types import DATA_TYPES, SPIN_TYPES, count_spin2_fields, select_data_type
from limberjax.data.sacc_uncertainties import read_photo_z_prior
from limberjax.data.windows import TopHat, Window
from limberjax.errors import InputError

_KIND_OF_QUANTITY = {
    "galaxy_density": TracerKind.DENSITY,
    "galaxy_shear": TracerKind.SHEAR,
    "cmb_convergence": TracerKind.CMB_LENSING,
}
_QUANTITY_OF_KIND = {kind: quantity for quantity, kind in _KIND_OF_QUANTITY.items()}
_SPIN_ZERO = {TracerKind.DENSITY, TracerKind.CMB_LENSING}
# SACC has no standard key for the unit of theta. This matches tags and metadata such as
# `theta_unit`, `units` and TreeCorr's `sep_units`; the group is absent if it may be another unit.
_UNIT_KEY = re.compile(r"(?:.*/)?(theta|angle|ang|sep)?[_ -]?units?", re.IGNORECASE)


def read_sacc(path: Path, b_modes: bool = False, theta_unit: str | None = None) -> Measurements:
    """Read the supported points, in the file's order. The notes list the others.

    `theta_unit` replaces the unit that the file states. With neither, angles are in arcmin.
    """
    contents = _load_sacc(path)
    check_size(len(contents.data), path)
    if contents.covariance is None:
        raise InputError(f"The SACC file {path} has no covariance.")

    types = Counter(point.data_type for point in contents.data)
    statistics = {name: DATA_TYPES[name][0] for name in types if name in DATA_TYPES}
    requested_types = {
        name for name, one in statistics.items() if b_modes or one is not Statistic.CL_BB
    }
    rows = [row for row, point in enumerate(contents.data) if point.data_type in requested_types]
    if not rows:
        raise InputError(
            f"The SACC file {path} has no data type that we model; it has {', '.join(types)}."
        )
    notes = [
        f"{count} points of type {name} left out: {format_skipped_note(statistics.get(name))}"
        for name, count in types.items()
        if name not in requested_types
    ]
    notes += [
        f"The file says: {text}"
        for text in contents.metadata.values()
        if re.search("synthetic|approximate", str(text), re.IGNORECASE)
    ]
    modelled = [contents.data[row] for row in rows]
    with wrap_read_errors(path, "SACC file"):
        _check_spin_types(modelled, path)
        if theta_unit or all(statistics[name].harmonic for name in requested_types):
            arcmin_per_unit = [require_angle_unit(theta_unit or "arcmin", "the config")] * len(rows)
        else:
            arcmin_per_unit = _read_theta_units(contents, modelled, path)
        points = tuple(map(_convert_point, modelled, arcmin_per_unit, [path] * len(modelled)))
        covariance = select_covariance(_read_covariance(contents.covariance), rows)
        prior = read_photo_z_prior(contents, path)
    values = np.array([point.value for point in modelled], dtype=float)
    tracers = _convert_tracers(contents, modelled, path)
    prior = prior and prior.select_tracers(tracers)
    return Measurements(points, values, covariance, tracers, tuple(notes), prior)


def read_sacc_distributions(path: Path) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Read z and n(z) of every tracer that has them, by name. The file needs no data."""
    return {
        str(name): (np.asarray(tracer.z, float), np.asarray(tracer.nz, float))
        for name, tracer in _load_sacc(path).tracers.items()
        if hasattr(tracer, "nz")
    }


def write_sacc(measurements: Measurements, path: Path, description: str) -> None:
    """Write a FITS file with the same points, order, windows and covariance."""
    contents = sacc.Sacc()
    contents.metadata["origin"] = description
    kinds = {
        name: TracerKind.SHEAR if table.kind is TracerKind.SOURCE_PLANE else table.kind
        for name, table in measurements.tracers.items()
    }
    quantities = _QUANTITY_OF_KIND | {TracerKind.ISW: "cmb_temperature"}
    for name, table in measurements.tracers.items():
        quantity = quantities.get(kinds[name] or TracerKind.KERNEL, "generic")
        if table.z is not None:
            contents.add_tracer("NZ", name, table.z, table.nz, quantity=quantity)
        elif table.beam is not None:
            contents.add_tracer("Map", name, 0, *table.beam, quantity=quantity)
        else:
            contents.add_tracer("Misc", name, quantity=quantity)
    points = measurements.points
    windows: dict[int, dict[str, Any]] = {}
    for rows in group_rows_by_spectrum(points).values():
        windows |= _build_window_tags({row: points[row] for row in rows if points[row].window})
    for row, point in enumerate(points):
        data_type, pair = select_data_type(point, [kinds[name] for name in point.tracers])
        tags = {_get_scale_tag(point.statistic): point.scale} | windows.get(row, {})
        contents.add_data_point(data_type, pair, measurements.values[row], **tags)
    covariance = measurements.covariance
    if isinstance(covariance, np.ndarray):
        contents.add_covariance(covariance)
    elif covariance.count_nonzero() == len(points):
        contents.add_covariance(covariance.diagonal())
    else:
        contents.add_covariance(split_diagonal_blocks(covariance))
    contents.save_fits(str(path), overwrite=True)


def _load_sacc(path: Path) -> sacc.Sacc:
    # The library prints and warns about old layouts, which it reads correctly.
    with (
        wrap_read_errors(path, "SACC file"),
        warnings.catch_warnings(),
        redirect_stdout(io.StringIO()),
    ):
        warnings.simplefilter("ignore")
        return sacc.Sacc.load(str(path))


def _read_covariance(stored: Any) -> Covariance:
    if isinstance(stored, sacc.covariance.DiagonalCovariance):
        return scipy.sparse.diags_array(np.asarray(stored.diag, float), format="csr")
    if isinstance(stored, sacc.covariance.BlockDiagonalCovariance):
        blocks = [scipy.sparse.csr_array(np.asarray(block, float)) for block in stored.blocks]
        return join_covariances(blocks)
    return np.asarray(stored.covmat, float)


def _check_spin_types(points: list[Any], path: Path) -> None:
    """Reject types that name spins where they also hold B-modes, as rows of the same ell."""
    counts = Counter(
        (point.data_type, *point.tracers, point.tags.get("ell"))
        for point in points
        if point.data_type in SPIN_TYPES
    )
    for (data_type, first, second, ell), count in counts.items():
        if count > 1 and ell is not None:
            raise InputError(
                f"{path} has {count} points of type {data_type} for {first} x {second} at "
                f"ell = {ell:g}, so they are not all E-modes. Store the E-modes as "
                f"{SPIN_TYPES[data_type]}, and the others under their own types."
            )


def _read_theta_units(contents: sacc.Sacc, points: list[Any], path: Path) -> list[float]:
    """Read each point's unit in arcmin: from its tags, its FITS column, or the metadata."""
    column_units = {}
    # The sacc library discards column units. An HDF5 file, which raises OSError, stores none.
    with suppress(OSError), fits.open(path) as extensions:
        for table in extensions:
            for column in table.columns if table.header.get("SACCTYPE") == "data" else ():
                if column.name == "theta" and column.unit:
                    unit = require_angle_unit(column.unit, f"the theta column in {path}")
                    column_units[table.header["SACCNAME"]] = unit
    file_unit = _find_angle_unit(contents.metadata, path) or 1.0
    return [
        _find_angle_unit(point.tags, path) or column_units.get(point.data_type, file_unit)
        for point in points
    ]


def _find_angle_unit(entries: Mapping[str, Any], path: Path) -> float | None:
    """Find the angle unit among tags or metadata, in arcmin."""
    stated = {}
    for key, text in entries.items():
        if match := _UNIT_KEY.fullmatch(str(key)):
            unit = (
                require_angle_unit(text, f"{key} in {path}") if match[1] else parse_angle_unit(text)
            )
            if unit:
                stated[unit] = f"{key} = {text}"
    if len(stated) > 1:
        raise InputError(
            f"{path} states different angle units ({', '.join(stated.values())}). "
            "Set data.theta_unit."
        )
    return next(iter(stated), None)


def _build_window_tags(points: dict[int, DataPoint]) -> dict[int, dict[str, Any]]:
    """Build one spectrum's window tags by row: top hats if SACC has them, or else one matrix."""
    tags: dict[int, dict[str, Any]] = {}
    windows = {}
    for row, point in points.items():
        window = point.window
        if isinstance(window, TopHat) and not (point.statistic.harmonic and window.power == 1):
            window_class = sacc.LogTopHatWindow if window.power < 0 else sacc.TopHatWindow
            tags[row] = {"window": window_class(window.low, window.high)}
        else:
            windows[row] = window if isinstance(window, Window) else point.build_window()
    if not windows:
        return tags
    scales = np.unique(np.concatenate([window.scales for window in windows.values()]))
    matrix = np.zeros((len(scales), len(windows)))
    for column, window in enumerate(windows.values()):
        matrix[np.searchsorted(scales, window.scales), column] = window.weights
    stored = sacc.BandpowerWindow(scales, matrix)
    return tags | {row: {"window": stored, "window_ind": i} for i, row in enumerate(windows)}


def _get_scale_tag(statistic: Statistic) -> str:
    return "ell" if statistic.harmonic else "theta"


def _convert_point(point: Any, arcmin_per_unit: float, path: Path) -> DataPoint:
    statistic = DATA_TYPES[point.data_type][0]
    if (tag := _get_scale_tag(statistic)) not in point.tags:
        raise InputError(f"A point of type {point.data_type} in {path} has no {tag}.")
    first, second = (str(name) for name in point.tracers)
    factor = 1.0 if statistic.harmonic else arcmin_per_unit
    window = _convert_window(point.tags, statistic.harmonic, factor)
    scale = factor * float(point.tags[tag])
    return DataPoint(statistic, (first, second), scale, window, count_spin2_fields(point.data_type))


def _convert_window(tags: dict[str, Any], harmonic: bool, factor: float) -> Window | TopHat | None:
    """Convert the stored window, with its scales multiplied by `factor`."""
    stored = tags.get("window")
    if isinstance(stored, sacc.BandpowerWindow | sacc.Window):
        # The points of a spectrum share one array of scales, which a product would copy.
        scales = stored.values if factor == 1 else factor * stored.values
        if isinstance(stored, sacc.BandpowerWindow):
            return Window(scales, stored.weight[:, int(tags["window_ind"])])
        return Window(scales, stored.weight)
    if stored is not None:
        power = -1 if isinstance(stored, sacc.LogTopHatWindow) else 0 if harmonic else 1
        return TopHat(factor * float(stored.min), factor * float(stored.max), power)
    if not harmonic and {"theta_min", "theta_max"} <= tags.keys():
        return TopHat(factor * float(tags["theta_min"]), factor * float(tags["theta_max"]), 1)
    return None


def _convert_tracers(contents: sacc.Sacc, points: list[Any], path: Path) -> dict[str, TracerTable]:
    """Convert the tracers in use. A `generic` one gets the only kind that its data types allow."""
    spectra = {(point.data_type, tuple(point.tracers)) for point in points}
    allowed: dict[str, set[TracerKind]] = {}
    for name in {name for _, pair in spectra for name in pair}:
        if name not in contents.tracers:
            raise InputError(f"{path} has data for the tracer {name!r}, but not the tracer.")
        stored = contents.tracers[name]
        candidates = (
            {TracerKind.DENSITY, TracerKind.SHEAR}
            if hasattr(stored, "nz")
            else set(_QUANTITY_OF_KIND)
        )
        stated = _KIND_OF_QUANTITY.get(stored.quantity)
        allowed[name] = {stated} if stated else candidates
    stated_kinds = {name: kinds for name, kinds in allowed.items() if len(kinds) == 1}
    # Files put a pair in either order, so one tracer's kind can determine its partner's.
    for _ in range(len(allowed)):
        for data_type, pair in spectra:
            kinds = [
                {kind} if kind in _QUANTITY_OF_KIND else _SPIN_ZERO
                for kind in DATA_TYPES[data_type][1:]
            ]
            orders = [
                order
                for order in (kinds, kinds[::-1])
                if all(map(set.__and__, order, map(allowed.__getitem__, pair)))
            ]
            for side, name in enumerate(pair):
                allowed[name] = allowed[name] & set().union(*(order[side] for order in orders))
    allowed |= stated_kinds
    with_nz = [str(name) for name, stored in contents.tracers.items() if hasattr(stored, "nz")]
    reason = f"{path} has no n(z) for it. Its tracers with one: {', '.join(with_nz) or 'none'}."
    return {
        str(name): _convert_tracer(
            stored, next(iter(allowed[name])) if len(allowed[name]) == 1 else None, reason
        )
        for name, stored in contents.tracers.items()
        if name in allowed
    }


def _convert_tracer(stored: Any, kind: TracerKind | None, missing_nz_reason: str) -> TracerTable:
    table = TracerTable(kind, missing_nz_reason=missing_nz_reason)
    if stored.quantity not in ("generic", *_KIND_OF_QUANTITY):
        table = replace(table, kind=None, unmodelled=str(stored.quantity))
    if hasattr(stored, "nz"):
        return replace(table, z=np.asarray(stored.z, float), nz=np.asarray(stored.nz, float))
    has_beam = np.size(getattr(stored, "beam", ())) > 1
    return replace(table, beam=np.array([stored.ell, stored.beam], float) if has_beam else None)
