"""Identification of the coordinate columns of a curve's table: z or ell, and bin edges."""

from itertools import permutations
from typing import NamedTuple

import numpy as np

from limberjax.data.tables import names
from limberjax.data.tables.table import Table, is_counting_column
from limberjax.errors import InputError

# Bin edges are often rounded to a few decimals.
_WIDTH_TOLERANCE = 0.01
_MAX_INTEGER_REDSHIFT_ROWS = 20


class Coordinates(NamedTuple):
    """The indices of the coordinate columns, each None if the table lacks it."""

    sample: int | None = None
    lower_edge: int | None = None
    upper_edge: int | None = None


def find_named_coordinates(table: Table, coordinate: str) -> Coordinates:
    """Find the columns that the header names as `coordinate` ("z" or "ell") or as bin edges."""
    if coordinate == "ell":
        return Coordinates(table.find_column(names.MULTIPOLE, "ell"))
    return Coordinates(
        table.find_column(names.REDSHIFT, "z"),
        table.find_column(names.LOWER_EDGE, "the lower bin edge"),
        table.find_column(names.UPPER_EDGE, "the upper bin edge"),
    )


def infer_bin_coordinates(table: Table) -> Coordinates | None:
    """Find the edges of adjacent bins, and their centres, among the first three data columns."""
    indices = table.data_indices
    if len(indices) < 3 or table.row_count < 3:
        return None
    values = {index: table.columns[index].values for index in indices[:3]}
    for lower, upper, other in permutations(values):
        if _are_adjacent_bins(values[lower], values[upper]):
            is_centre = (values[lower] < values[other]) & (values[other] < values[upper])
            return Coordinates(
                other if len(indices) > 3 and is_centre.all() else None, lower, upper
            )
    return None


def validate_first_column(table: Table, coordinate: str, value_pattern: str) -> None:
    """Raise if the first data column, which no header identifies, is probably not `coordinate`."""
    indices = table.data_indices
    first, second = (table.get_values(index) for index in indices[:2])
    advice = f"or add a header that names the column {coordinate}."
    is_distribution = value_pattern == names.NZ
    # An n(z) in the first column is not sorted, but a bias may be.
    misplaced = [] if is_distribution else table.find_columns(value_pattern)
    if indices[0] in misplaced + table.find_columns(names.UNSUPPORTED_COORDINATE):
        label = table.format_columns(indices[:1])
        raise InputError(
            f"Column {label} of the {table.source} must be {coordinate}. Move it, {advice}"
        )
    first_row = np.array([table.columns[index].values[0] for index in indices])
    if len(indices) > max(table.row_count, 3) and _is_increasing(first_row):
        raise InputError(
            f"The {table.source} has {table.row_count} rows of {len(indices)} numbers, and seems "
            f"to store {coordinate} as a row. Transpose it, {advice}"
        )
    if is_counting_column(first) and (
        (len(indices) > 2 and _is_increasing(second))
        or (is_distribution and len(first) > _MAX_INTEGER_REDSHIFT_ROWS)
    ):
        raise InputError(
            f"Column {indices[0] + 1} of the {table.source} counts from {first[0]:g} to "
            f"{first[-1]:g}, and seems to be a row index. Remove it, {advice}"
        )


def get_increasing_values(table: Table, index: int, coordinate: str) -> np.ndarray:
    """Get a coordinate column of shape [row], which must be strictly increasing."""
    values = table.get_values(index)
    if (invalid := np.flatnonzero(np.diff(values) <= 0)).size:
        previous, value = values[invalid[0] : invalid[0] + 2]
        raise InputError(
            f"{table.format_location(invalid[0] + 1)} has {coordinate} = {value:g} after "
            f"{previous:g} in column {table.format_columns([index])}, but {coordinate} must be "
            "sorted in strictly increasing order."
        )
    return values


def get_bin_edges(table: Table, coordinates: Coordinates) -> np.ndarray:
    """Get the edges, of shape [row + 1]. One column of edges suffices for bins of equal width."""
    indices = [i for i in (coordinates.lower_edge, coordinates.upper_edge) if i is not None]
    columns = [get_increasing_values(table, index, "z") for index in indices]
    if len(columns) == 2 and _are_adjacent_bins(*columns):
        return np.append(columns[0], columns[1][-1])
    if len(columns) == 1 and table.row_count > 1 and has_equal_widths(edges := columns[0]):
        width = np.diff(edges).mean()
        if coordinates.upper_edge is None:
            return np.append(edges, edges[-1] + width)
        return np.append(edges[0] - width, edges)
    raise InputError(
        f"The {table.source} must have the lower and upper edges of adjacent bins. The columns "
        f"read as edges are: {table.format_columns(indices)}."
    )


def has_equal_widths(edges: np.ndarray) -> bool:
    """Whether the bins between `edges` have the same width, to within rounding."""
    widths = np.diff(edges)
    return bool(np.allclose(widths, widths.mean(), rtol=_WIDTH_TOLERANCE, atol=0))


def _are_adjacent_bins(lower: np.ndarray, upper: np.ndarray) -> bool:
    return bool((lower < upper).all() and np.allclose(lower[1:], upper[:-1]))


def _is_increasing(values: np.ndarray) -> bool:
    return bool((np.diff(values) > 0).all())
