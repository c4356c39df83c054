"""Detection of a text file that ends inside its last number, as an interrupted copy does."""

import re

from limberjax.data.tables.cells import NUMBER

_SCIENTIFIC = re.compile(r".*[eEdD][-+]\d{2,}")
_CUT_SCIENTIFIC = re.compile(r"[-+]?[1-9](\.\d*)?([eEdD]-\d)?")
_MIN_FIXED_FORMAT_ROWS = 5
_MAX_DROPPED_ZEROS = 3
_FULL_PRECISION_LENGTH = 12


def is_truncated(last_cell: str, previous_cells: list[str]) -> bool:
    """Whether the last cell of a file without a final line end is cut short.

    Args:
        last_cell: The last cell of the file.
        previous_cells: The cells above it in the same column, in the file's order.
    """
    if not previous_cells or not all(map(NUMBER.fullmatch, [*previous_cells, last_cell])):
        return False
    value, previous_value = (abs(_parse_number(cell)) for cell in (last_cell, previous_cells[-1]))
    is_scientific = all(map(_SCIENTIFIC.fullmatch, previous_cells))
    if is_scientific and value == 0:
        return False
    # A mantissa that has lost its negative exponent.
    is_cut = _SCIENTIFIC.fullmatch(previous_cells[-1]) and _CUT_SCIENTIFIC.fullmatch(last_cell)
    if is_cut and value > 1000 * previous_value > 0:
        return True
    # The number of characters after the decimal point is constant in a fixed format.
    *lengths, last_length = (len(cell.partition(".")[2]) for cell in [*previous_cells, last_cell])
    if len(set(lengths)) == 1:
        # Spreadsheets drop trailing zeros, so equal lengths alone do not show a fixed format.
        is_padded = any(cell.endswith("0") for cell in previous_cells)
        tolerance = 0 if is_scientific or is_padded else _MAX_DROPPED_ZEROS
        min_row_count = 2 if is_scientific else _MIN_FIXED_FORMAT_ROWS
        return len(lengths) >= min_row_count and last_length < lengths[0] - tolerance
    return min(lengths) >= _FULL_PRECISION_LENGTH and last_length < _FULL_PRECISION_LENGTH // 2


def _parse_number(cell: str) -> float:
    return float(cell.lower().replace("d", "e"))
