"""Tables of one quantity against z or ell: n(z), histograms, biases, kernels and beams."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from limberjax.data.tables import names
from limberjax.data.tables.coordinates import (
    Coordinates,
    find_named_coordinates,
    get_bin_edges,
    get_increasing_values,
    has_equal_widths,
    infer_bin_coordinates,
    validate_first_column,
)
from limberjax.data.tables.npz_file import read_npz_table
from limberjax.data.tables.table import Table
from limberjax.data.tables.text_file import read_text_table
from limberjax.errors import InputError


class _CurveFormat(NamedTuple):
    coordinate: str
    value_pattern: str

    def is_key_name(self, name: str) -> bool:
        redshift_pattern = f"{names.REDSHIFT}|{names.LOWER_EDGE}|{names.UPPER_EDGE}"
        pattern = names.MULTIPOLE if self.coordinate == "ell" else redshift_pattern
        return names.matches_name(pattern, name)


_FORMATS = {
    "n(z) table": _CurveFormat("z", names.NZ),
    "histogram": _CurveFormat("z", names.NZ),
    "bias table": _CurveFormat("z", names.BIAS),
    "kernel table": _CurveFormat("z", names.KERNEL),
    "beam table": _CurveFormat("ell", names.BEAM),
}


def read_curve(
    path: Path, column: int | str | None, description: str
) -> tuple[np.ndarray, np.ndarray]:
    """Read point samples from a text or npz file.

    Args:
        path: The file.
        column: The name of the values' column or array, or a text column's number counted from 1.
            None selects the only candidate.
        description: "n(z) table", "bias table", "kernel table" or "beam table".

    Returns:
        The strictly increasing z (ell for a beam) and the values, each of shape [row].
    """
    table, coordinates, value_index = _read_table(path, column, description)
    values = table.get_values(value_index)
    if coordinates.sample is not None:
        coordinate = _FORMATS[description].coordinate
        samples = get_increasing_values(table, coordinates.sample, coordinate)
    elif description == "n(z) table":
        edges = get_bin_edges(table, coordinates)
        samples = (edges[1:] + edges[:-1]) / 2
    else:
        raise InputError(
            f"The {table.source} has bin edges, but its values are interpolated between points. "
            "Give the coordinate of each point in one column."
        )
    if description == "n(z) table":
        _validate_density(table, coordinates, value_index)
    return samples, values


def read_histogram(path: Path, column: int | str | None) -> tuple[np.ndarray, np.ndarray]:
    """Read redshift bin edges, of shape [row + 1], and counts, of shape [row]; see `read_curve`."""
    table, coordinates, value_index = _read_table(path, column, "histogram")
    edges = get_bin_edges(table, coordinates)
    if value_index in table.find_columns(names.DENSITY) and not has_equal_widths(edges):
        raise InputError(
            f"Column {table.format_columns([value_index])} of the {table.source} is named as a "
            "density, but a histogram holds counts. Multiply it by the bin widths and rename it."
        )
    return edges, table.get_values(value_index)


def _read_table(
    path: Path, column: int | str | None, description: str
) -> tuple[Table, Coordinates, int]:
    """Return the table, its coordinate columns, and the index of its value column."""
    curve_format = _FORMATS[description]
    if path.suffix.lower() == ".npz":
        table, column = read_npz_table(path, description, column, curve_format.is_key_name), None
    else:
        table = read_text_table(path, description, curve_format.is_key_name)
    coordinates = find_named_coordinates(table, curve_format.coordinate)
    is_named = coordinates != Coordinates()
    if table.starts_with_counting_row and _has_counting_header(table, description, is_named):
        table = table.drop_first_row()
    if not is_named:
        coordinates = _infer_coordinates(table, description)
    candidates = [index for index in table.data_indices if index not in coordinates]
    if column is None:
        named = [i for i in table.find_columns(curve_format.value_pattern) if i not in coordinates]
        return table, coordinates, _select_default_column(table, candidates, named)
    return table, coordinates, _select_requested_column(table, candidates, column)


def _validate_density(table: Table, coordinates: Coordinates, value_index: int) -> None:
    """Raise if the values of an n(z) table may be counts in bins of unequal width."""
    if table.row_count < 2 or value_index in table.find_columns(names.DENSITY):
        return
    sample, lower, upper = (None if i is None else table.get_values(i) for i in coordinates)
    if lower is not None and upper is not None:
        edges = np.cumsum(np.append(0, upper - lower))
    elif lower is not None or upper is not None:
        edges = np.asarray(upper if lower is None else lower)
    elif value_index in table.find_columns(names.COUNT):
        edges = np.asarray(sample)
    else:
        return
    if not has_equal_widths(edges):
        raise InputError(
            f"The {table.source} has bins of unequal width, so counts and densities differ. If "
            f"column {table.format_columns([value_index])} holds counts, give it with both bin "
            "edges as nz: {histogram: ...}. If it holds densities, name it dndz in the header."
        )


def _infer_coordinates(table: Table, description: str) -> Coordinates:
    indices, (coordinate, value_pattern) = table.data_indices, _FORMATS[description]
    if len(indices) < 2:
        raise InputError(
            f"The {table.source} needs columns of {coordinate} and of values, but its numeric "
            f"columns, apart from a row index, are: {table.format_columns(indices)}."
        )
    if coordinate == "z" and (coordinates := infer_bin_coordinates(table)):
        return coordinates
    if description == "histogram":
        return Coordinates(None, *indices[:2])
    validate_first_column(table, coordinate, value_pattern)
    return Coordinates(indices[0])


def _has_counting_header(table: Table, description: str, has_named_coordinates: bool) -> bool:
    """Whether a first row of 0, 1... is the default header of pandas, and not the point (0, 1)."""
    if len(table.data_indices) < 2 or (has_named_coordinates and table.has_uncommented_preamble):
        return False
    x, y = (table.get_values(index) for index in table.data_indices[:2])
    if x[1] <= 0:
        return True
    if has_named_coordinates and table.has_later_integers:
        return False
    if table.row_count == 2:
        if description != "histogram":  # A curve needs both rows as points.
            return False
    elif description == "beam table" or (description == "bias table" and table.has_later_integers):
        # A beam is 1 at ell = 0, and a bias may be 1 at z = 0. As data, the row must continue the
        # next two in both spacing and value. That is no evidence for an n(z) or a kernel.
        x_steps, y_steps = np.diff(x[:3]), abs(np.diff(y[:3]))
        if x_steps[0] <= 2 * x_steps[1] and y_steps[0] <= 3 * y_steps[1] + 0.05:
            return False
    raise InputError(
        f"{table.format_location(0)} counts from 0, and may be either data or the default header "
        "of pandas. If it is a header, delete it; if it is data, write its 0 as 0.0."
    )


def _select_default_column(table: Table, candidates: list[int], named: list[int]) -> int:
    """Select the only candidate, or the only column that is `named` for the quantity."""
    error_indices = table.find_columns(names.ERROR)
    if len(named) == 1:
        # In "z nz nz_lens", the name nz does not single out one column.
        stem = names.normalize_name(table.columns[named[0]].name)
        similar = set(table.find_columns(f"{stem}.*")) - set(error_indices)
        if not similar & set(candidates) - set(named):
            return named[0]
    if len(candidates) == 1:
        # In "z lens error" with no values under lens, the only numbers are not the values.
        empty = [index for index, one in enumerate(table.columns) if one.name and one.is_empty]
        return empty[0] if empty and candidates[0] in error_indices else candidates[0]
    if not candidates:
        raise InputError(f"The {table.source} has no numeric column of values.")
    advice = "say which to use with column"
    if table.line_numbers is None:
        advice = "store the coordinate and the values as two arrays"
    raise InputError(
        f"The {table.source} has the value columns {table.format_columns(candidates)}: {advice}."
    )


def _select_requested_column(table: Table, candidates: list[int], column: int | str) -> int:
    all_names = [one.name for one in table.columns]
    if isinstance(column, str):
        matches = [index for index, name in enumerate(all_names) if name == column] or [
            index for index, name in enumerate(all_names) if name.lower() == column.lower()
        ]
    else:
        # A user may or may not count a row index, row labels and unnamed empty columns.
        first_data_index = min(table.data_indices, default=0)
        counted = [
            index
            for index, one in enumerate(table.columns)
            if index >= first_data_index and (one.name or not one.is_empty)
        ]
        matches = sorted({column - 1, *counted[column - 1 : column]}) if column > 0 else []
    valid = [index for index in matches if index in candidates]
    if len(valid) > 1:
        raise InputError(
            f"column: {column!r} matches the columns {table.format_columns(valid)} of the "
            f"{table.source}. Give a unique name, or remove its row index and empty columns."
        )
    empty = [i for i in matches if i < len(all_names) and table.columns[i].is_empty]
    if empty and (all_names[empty[0]] or not table.has_header or not valid):
        return empty[0]  # Table.get_values reports it.
    if not valid:
        raise InputError(
            f"column: {column!r} is not a value column of the {table.source}. "
            f"Its value columns are: {table.format_columns(candidates)}."
        )
    return valid[0]
