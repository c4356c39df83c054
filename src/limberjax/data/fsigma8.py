"""Measurements of f sigma8 from redshift-space distortions."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from limberjax.data.tables import names
from limberjax.data.tables.matrices import read_matrix
from limberjax.data.tables.table import Table
from limberjax.data.tables.text_file import read_text_table
from limberjax.errors import InputError

# An inverse covariance has a diagonal of about 1 / error^2, and errors are below 0.2.
_MAX_ERROR_TO_VALUE_RATIO = 5


class GrowthRates(NamedTuple):
    """f sigma8 at some redshifts, with the covariance."""

    z: np.ndarray
    values: np.ndarray
    covariance: np.ndarray


# The ten points of arXiv:2310.08306, Table 3: redshifts, values, errors, and the correlations
# above the diagonal. No Alcock-Paczynski correction is applied.
_LIMBERJACK_SURVEYS = {
    "BOSS DR12 (Alam et al. 2017)": (
        [0.38, 0.51, 0.61],
        [0.497490, 0.457523, 0.436148],
        [0.045095, 0.037721, 0.034435],
        [0.47725, 0.17041, 0.51029],
    ),
    "eBOSS DR16 quasars (Alam et al. 2021)": ([1.48], [0.462], [0.045], []),
    "WiggleZ (Blake et al. 2012)": (
        [0.44, 0.60, 0.73],
        [0.413, 0.390, 0.437],
        [0.080, 0.063, 0.072],
        [0.50992, 0.0, 0.55996],
    ),
    "VIPERS (Pezzotta et al. 2017)": ([0.60, 0.86], [0.55, 0.40], [0.12, 0.11], [0.0]),
    "6dFGS (Beutler et al. 2012)": ([0.067], [0.423], [0.055], []),
}
BUILT_IN = {"limberjack": _LIMBERJACK_SURVEYS}


def load_built_in_growth_rates(name: str) -> GrowthRates:
    """Load a named compilation, whose surveys are independent of each other."""
    surveys = BUILT_IN[name].values()
    z, values, errors = (np.concatenate([survey[part] for survey in surveys]) for part in range(3))
    correlation, start = np.eye(len(z)), 0
    for redshifts, _, _, upper in surveys:
        rows, columns = np.add(np.triu_indices(len(redshifts), 1), start)
        correlation[rows, columns] = correlation[columns, rows] = upper
        start += len(redshifts)
    return GrowthRates(z, values, correlation * np.outer(errors, errors))


def read_growth_rates(values: Path, covariance: Path | None) -> GrowthRates:
    """Read a table of z, f sigma8 and the error, which a covariance file makes optional.

    Columns are identified by their names in the header, or else by that order.
    """
    table = read_text_table(values, "f sigma8 table", _is_key_name)
    if table.starts_with_counting_row:  # no measurement has z = 0, f sigma8 = 1 and error = 2
        table = table.drop_first_row()
    z_index, value_index, error_index = _find_columns(table, requires_errors=covariance is None)
    z, measured = table.get_values(z_index), table.get_values(value_index)
    if z.min() < 0:
        location = table.format_location(int(z.argmin()))
        raise InputError(f"{location} has z = {z.min():g}: redshifts must not be negative.")
    variances = None if error_index is None else _get_variances(table, error_index, measured)
    if covariance is None:
        return GrowthRates(z, measured, np.diag(np.asarray(variances)))
    matrix = read_matrix(covariance, "f sigma8 covariance", len(z))
    _validate_covariance(matrix, measured, variances, covariance)
    return GrowthRates(z, measured, matrix)


def _is_key_name(name: str) -> bool:
    return names.matches_name(f"{names.REDSHIFT}|{names.FSIGMA8}", name)


def _find_columns(table: Table, requires_errors: bool) -> tuple[int, int, int | None]:
    """Find the indices of z, f sigma8 and the error. Unnamed ones take the remaining columns."""
    named = [
        table.find_column(names.REDSHIFT, "z"),
        table.find_column(names.FSIGMA8, "f sigma8"),
        _find_error_column(table, requires_errors),
    ]
    remaining = [index for index in table.data_indices if index not in named]
    indices = [remaining.pop(0) if index is None and remaining else index for index in named]
    z_index, value_index, error_index = indices
    is_ambiguous = remaining and None in named
    if (
        z_index is None
        or value_index is None
        or is_ambiguous
        or (requires_errors and error_index is None)
    ):
        raise InputError(
            f"The {table.source} has {len(table.data_indices)} numeric columns, apart from any "
            f"row index: {table.format_columns(table.data_indices)}. It needs z, f sigma8 and the "
            "error (optional with a covariance file), in that order or named z, fs8 and error."
        )
    if named[1] is None and z_index + 1 < value_index and not table.columns[z_index + 1].is_empty:
        table.get_values(z_index + 1)  # reports a column of text in the position of f sigma8
    is_reordered = z_index > value_index or (error_index is not None and value_index > error_index)
    if is_reordered and named.count(None) > 1:
        raise InputError(
            f"The columns {table.format_columns(table.data_indices)} of the {table.source} are "
            "not in the order z, f sigma8, error. Name them z, fs8 and error."
        )
    return z_index, value_index, error_index


def _find_error_column(table: Table, requires_errors: bool) -> int | None:
    """Find the column that is named as the total error, or else as the only error.

    Without `requires_errors`, the column only checks a covariance, so it may be one component.
    """
    totals = _find_qualified_columns(table, names.TOTAL_ERROR)
    components = [i for i in _find_qualified_columns(table, names.PARTIAL_ERROR) if i not in totals]
    if not totals:
        index = table.find_column(f"{names.ERROR}|{names.VARIANCE}", "the error")
    elif len(totals) == 1 and (components or totals != table.find_columns(names.UNQUALIFIED_TOTAL)):
        _validate_total_error(table, totals[0], components)
        return totals[0]
    else:
        index = table.find_column(
            f"{names.ERROR}|{names.VARIANCE}|{names.TOTAL_ERROR}", "the error"
        )
    if components and requires_errors:
        raise InputError(
            f"The {table.source} has no total error, only a component of it in column "
            f"{table.format_columns(components)}. Give the total in a column named sigma_total."
        )
    return index


def _find_qualified_columns(table: Table, pattern: str) -> list[int]:
    """Find the numeric columns that match `pattern`, with text in brackets as in "error (stat)"."""
    return [
        index
        for index, column in enumerate(table.columns)
        if column.is_numeric and names.matches_name(pattern, re.sub(r"[][()]", "", column.name))
    ]


def _validate_total_error(table: Table, index: int, components: list[int]) -> None:
    """Raise if the total error is below one of its components, beyond rounding."""
    total = table.get_values(index) ** (0.5 if index in table.find_columns(names.VARIANCE) else 1)
    for component in components:
        if (abs(table.columns[component].values) > 1.1 * total).all():
            raise InputError(
                f"Column {table.format_columns([index])} of the {table.source} is named as the "
                f"total error, but is below column {table.format_columns([component])}."
            )


def _get_variances(table: Table, index: int, measured: np.ndarray) -> np.ndarray:
    """Get the variances from a column of standard deviations, or one named as the variance."""
    errors, label = table.get_values(index), table.format_columns([index])
    if errors.min() <= 0:
        location = table.format_location(int(errors.argmin()))
        raise InputError(
            f"{location} has {errors.min():g} in column {label}: errors must be positive."
        )
    if index in table.find_columns(names.RELATIVE):
        raise InputError(f"Column {label} of the {table.source} must hold absolute errors.")
    if index in table.find_columns(names.VARIANCE):
        return errors
    is_named = index == _find_error_column(table, requires_errors=False)
    if not is_named and (errors > abs(measured)).all() and (table.has_header or errors.max() < 1):
        raise InputError(
            f"Column {label} of the {table.source} is read as the error, but exceeds f sigma8 in "
            "every row. Add a header that names the columns z, fs8 and error."
        )
    return errors**2


def _validate_covariance(
    matrix: np.ndarray, measured: np.ndarray, variances: np.ndarray | None, path: Path
) -> None:
    """Reject a matrix whose diagonal shows that it is not the covariance of `measured`."""
    diagonal = np.diag(matrix)
    # The tolerance allows for rounded published errors; it catches rows in different orders.
    if variances is not None and np.allclose(diagonal, variances, rtol=0.2, atol=0):
        return
    if np.allclose(diagonal, 1, atol=0.01):
        raise InputError(
            f"The f sigma8 covariance {path} has a diagonal of all ones, so it is a correlation "
            "matrix. Multiply each entry by the errors of its row and its column."
        )
    typical_error, typical_value = np.sqrt(np.median(abs(diagonal))), np.median(abs(measured))
    if typical_error > _MAX_ERROR_TO_VALUE_RATIO * typical_value:
        raise InputError(
            f"The f sigma8 covariance {path} gives errors of about {typical_error:.3g} for values "
            f"of about {typical_value:.3g}. If it is an inverse covariance, invert it; if it is "
            "scaled, remove the factor."
        )
    if variances is not None:
        raise InputError(
            f"The errors in the f sigma8 table are not the square roots of the diagonal of {path}. "
            "Check that their rows are in the same order, or remove the error column."
        )
