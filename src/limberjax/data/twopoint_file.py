"""Reading CosmoSIS's 2pt FITS files."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from astropy.io import fits

from limberjax.data.angle_units import require_angle_unit
from limberjax.data.covariance_matrix import select_covariance
from limberjax.data.files import wrap_read_errors
from limberjax.data.measurements import (
    DataPoint,
    Measurements,
    Statistic,
    TracerKind,
    TracerTable,
    check_size,
    format_skipped_note,
)
from limberjax.data.twopoint_names import Field, name_fields
from limberjax.data.windows import TopHat
from limberjax.errors import InputError

Distributions: TypeAlias = dict[str, dict[int, tuple[np.ndarray, np.ndarray]]]
"""Samples of z and n(z), by the extension's name in lower case and then by bin."""

# A quantity's code is two letters for the field, then F (Fourier space) or R (real space).
_KIND_OF_FIELD = {
    "GP": TracerKind.DENSITY,
    "GE": TracerKind.SHEAR,
    "GB": TracerKind.SHEAR,
    "G+": TracerKind.SHEAR,
    "G-": TracerKind.SHEAR,
    "CK": TracerKind.CMB_LENSING,
}
# KiDS stores its band powers and COSEBIs under the codes of spectra, which they are not.
_NOT_SPECTRA = {"peee", "peeb", "pnee", "pneb", "pnn", "en", "bn"}


def is_twopoint(path: Path) -> bool:
    """Whether this is a FITS file with 2pt extensions."""
    try:
        with fits.open(path) as extensions:
            return any("2PTDATA" in extension.header for extension in extensions)
    except OSError:
        return False


def read_twopoint(
    path: Path,
    b_modes: bool = False,
    theta_unit: str | None = None,
    kernel_names: Mapping[str, Mapping[str, str]] | None = None,
) -> Measurements:
    """Read the supported points, in the covariance's order.

    The tracer for bin 1 of the extension `nz_source` is `source_1`. Its n(z) is read as samples at
    Z_MID, as CosmoSIS reads it.

    Args:
        theta_unit: Replaces the unit that the file states for angles.
        kernel_names: By data extension and kernel, the name to use in place of the kernel's.
    """
    with wrap_read_errors(path, "2pt file"), fits.open(path) as extensions:
        if "COVMAT" not in extensions:
            raise InputError(f"The 2pt file {path} has no covariance (a COVMAT extension).")
        header = extensions["COVMAT"].header
        check_size(header["NAXIS1"], path)
        blocks, notes = [], []
        for block in range(len(header["NAME_*"])):
            table, start = extensions[header[f"NAME_{block}"]], header[f"STRT_{block}"]
            statistic = _identify_statistic(table)
            if statistic is None or (statistic is Statistic.CL_BB and not b_modes):
                reason = format_skipped_note(statistic)
                notes.append(f"{len(table.data)} points of {table.name} left out: {reason}")
            else:
                blocks.append((table, statistic, start))
        spectra = [(statistic, _read_fields(table)) for table, statistic, _ in blocks]
        field_names, naming_notes = name_fields(spectra, kernel_names or {})
        distributions = _read_distributions(extensions)
        points: list[DataPoint] = []
        values: list[float] = []
        rows: list[int] = []
        tracers: dict[str, TracerTable] = {}
        for table, statistic, start in blocks:
            pairs: list[list[str]] = [[] for _ in range(len(table.data))]
            for side, field in enumerate(_read_fields(table), start=1):
                for pair, number in zip(pairs, map(int, table.data[f"BIN{side}"]), strict=True):
                    pair.append(f"{field_names[field]}_{number}")
                    if pair[-1] not in tracers:
                        tracers[pair[-1]] = _build_tracer_table(distributions, field, number, path)
            points += _read_points(table, statistic, pairs, theta_unit, path)
            values.extend(table.data["VALUE"])
            rows.extend(range(start, start + len(pairs)))
        if not points:
            raise InputError(f"The 2pt file {path} has nothing that we model: {'; '.join(notes)}.")
        covariance = np.array(select_covariance(extensions["COVMAT"].data, rows), dtype=float)
    # Tracers are in order of first appearance, which sets the order of generated parameters.
    tracers = {name: tracers[name] for point in points for name in point.tracers}
    return Measurements(
        tuple(points), np.array(values, dtype=float), covariance, tracers, (*notes, *naming_notes)
    )


def read_twopoint_distributions(path: Path) -> Distributions:
    """Read every n(z) extension of a FITS file, which needs no data."""
    with wrap_read_errors(path, "2pt file"), fits.open(path) as extensions:
        return _read_distributions(extensions)


def format_distributions(distributions: Distributions) -> str:
    """List n(z) extensions with their bins, for a message."""
    listed = (f"{name} (bins {', '.join(map(str, bins))})" for name, bins in distributions.items())
    return "; ".join(listed) or "none"


def _read_distributions(extensions: fits.HDUList) -> Distributions:
    distributions = {}
    for table in extensions:
        columns = [column.name.upper() for column in getattr(table, "columns", ())]
        if "Z_MID" in columns:
            z = table.data["Z_MID"].astype(float)
            distributions[table.name.lower()] = {
                int(match[1]): (z, table.data[column].astype(float))
                for column in columns
                if (match := re.fullmatch(r"BIN(\d+)", column))
            }
    return distributions


def _read_fields(table: Any) -> list[Field]:
    return [
        Field(
            table.name.lower(),
            table.header[f"KERNEL_{side}"].lower(),
            _KIND_OF_FIELD[table.header[f"QUANT{side}"][:2]],
        )
        for side in (1, 2)
    ]


def _identify_statistic(table: Any) -> Statistic | None:
    codes = [table.header.get(f"QUANT{side}", "") for side in (1, 2)]
    modelled = all(code[:2] in _KIND_OF_FIELD for code in codes)
    if not modelled or table.name.lower() in _NOT_SPECTRA or table.header.get("WINDOWS") == "CLBP":
        return None
    if any(code.startswith("GB") for code in codes):
        return Statistic.CL_BB if codes == ["GBF", "GBF"] else None
    if all(code.endswith("F") for code in codes):
        return Statistic.CL
    signs = "".join(code[1] for code in codes if code[1] in "+-")
    by_signs = {
        "": Statistic.XI,
        "+": Statistic.GAMMA_T,
        "++": Statistic.XI_PLUS,
        "--": Statistic.XI_MINUS,
    }
    return by_signs.get(signs)


def _build_tracer_table(
    distributions: Distributions, field: Field, number: int, path: Path
) -> TracerTable:
    if field.kind is not TracerKind.CMB_LENSING and number in distributions.get(field.kernel, ()):
        return TracerTable(field.kind, *distributions[field.kernel][number], bin_number=number)
    reason = (
        f"{path} has no n(z) for bin {number} of the kernel {field.kernel}. "
        f"Its n(z) extensions: {format_distributions(distributions)}."
    )
    return TracerTable(field.kind, bin_number=number, missing_nz_reason=reason)


def _read_points(
    table: Any, statistic: Statistic, pairs: list[list[str]], theta_unit: str | None, path: Path
) -> list[DataPoint]:
    def read_scales(column: str) -> list[float]:
        factor = 1.0
        if not statistic.harmonic:
            if not (unit := theta_unit or table.columns[column].unit or table.columns["ANG"].unit):
                raise InputError(
                    f"The angles of {table.name} in {path} have no unit (TUNIT). "
                    "Set data.theta_unit."
                )
            factor = require_angle_unit(unit, f"{table.name} in {path}")
        return [factor * float(scale) for scale in table.data[column]]

    edges: list[TopHat | None] = [None] * len(pairs)
    if {"ANGLEMIN", "ANGLEMAX"} <= {name.upper() for name in table.columns.names}:
        edges = list(
            map(TopHat, read_scales("ANGLEMIN"), read_scales("ANGLEMAX"), [1] * len(pairs))
        )
    # CosmoSIS reads spectra at ANG. Real-space files say SAMPLE too where, as in DES Y3, their
    # published analysis averages over the bins.
    is_sampled = statistic.harmonic and table.header.get("WINDOWS", "SAMPLE").upper() == "SAMPLE"
    spin2_count = [field.kind for field in _read_fields(table)].count(TracerKind.SHEAR)
    return [
        DataPoint(
            statistic, (first, second), scale, None if is_sampled else edge, spin2_count, edge
        )
        for (first, second), scale, edge in zip(pairs, read_scales("ANG"), edges, strict=True)
    ]
