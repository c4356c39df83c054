"""Assignment of a header's names to the columns of a text table."""

from collections.abc import Callable, Sequence

import numpy as np

from limberjax.data.tables.cells import WHITESPACE
from limberjax.data.tables.layout import split_header
from limberjax.data.tables.metadata import is_certain_header, is_metadata
from limberjax.data.tables.table import Column
from limberjax.errors import InputError


def find_column_names(
    preamble: Sequence[tuple[str, bool]],
    columns: Sequence[Column],
    delimiter: str,
    is_key_name: Callable[[str], bool],
    source: str,
) -> list[str]:
    """Find the names of the columns, or return [] if there is no header.

    The header is the last line that fits the columns, contains a key name and is not metadata; one
    that passes `is_certain_header` takes precedence. Without one, it is the last line that fits
    and is not a comment. Titles and rows of units are thereby skipped.

    Args:
        preamble: Each line above the data, and whether it is a comment.
        columns: The unnamed columns.
        delimiter: The delimiter of the data rows.
        is_key_name: Whether a name marks its line as the header.
        source: The file's description and path, for messages.
    """
    candidate: list[str] = []
    fallback: list[str] = []
    for line, is_comment in reversed(preamble):
        splits = list(split_header(line, delimiter))
        is_delimited = delimiter != WHITESPACE and delimiter in line and not is_comment
        # Tabs that only align the rows leave empty columns, which the header does not count.
        has_fixed_positions = is_delimited and (delimiter != "\t" or line.endswith("\t"))
        aligned = [_align_names(one, columns, is_delimited, has_fixed_positions) for one in splits]
        # A split with one name for each column takes precedence over a partial one.
        names = min(filter(None, aligned), key=lambda one: len(one) != len(columns), default=[])
        cells = names or (splits[0] if is_delimited else [])
        has_key_name = any(map(is_key_name, cells))
        if has_key_name and is_metadata(line, cells, is_comment, is_key_name):
            continue
        if has_key_name and names:
            if is_certain_header(names, is_comment, is_key_name):
                return names
            candidate = candidate or names
        elif has_key_name and len(cells) > 1 and not candidate:
            raise InputError(
                f"The header {line[:80]!r} of the {source} has {len(splits[0])} names, but the "
                f"rows have {len(columns)} columns. Check for decimal commas, thousands "
                "separators and missing names."
            )
        is_title = is_comment or not (is_delimited or set(line).isdisjoint(",;|"))
        if not (fallback or is_title) and len(names) <= len(columns) and names in splits:
            fallback = names
    return candidate or fallback


def count_leading_columns(columns: Sequence[Column]) -> int:
    """Count the columns before the trailing text, which starts after at least two numeric ones."""
    numeric_count = 0
    for index, column in enumerate(columns):
        if numeric_count >= 2 and not (column.is_numeric or column.is_empty):
            return index
        numeric_count += column.is_numeric
    return len(columns)


def _align_names(
    names: list[str], columns: Sequence[Column], is_delimited: bool, has_fixed_positions: bool
) -> list[str]:
    """Return the names by column index, or [] if their number does not fit the columns."""
    first, leading_count = columns[0], count_leading_columns(columns)
    if len(names) == len(columns) or (is_delimited and len(names) > len(columns)):
        return names
    filled = [index for index, column in enumerate(columns) if not column.is_empty]
    # R and DataFrame.to_string write no name above the row index.
    numeric_count = sum(column.is_numeric for column in columns[:leading_count])
    has_row_index = numeric_count > 2 and first.is_integer and (np.diff(first.values) == 1).all()
    if len(names) == len(columns) - 1 and (has_row_index or not first.is_numeric):
        return ["", *names]
    if len(names) == len(filled) and all(names) and not has_fixed_positions:
        name_by_index = dict(zip(filled, names, strict=True))
        return [name_by_index.get(index, "") for index in range(len(columns))]
    if leading_count < len(columns) and len(names) >= leading_count:
        return names if is_delimited else names[:leading_count]
    return []
