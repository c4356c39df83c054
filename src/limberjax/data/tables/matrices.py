"""Covariance matrices in text files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from limberjax.data.tables.table import is_counting_column
from limberjax.data.tables.text_file import read_text_table
from limberjax.errors import InputError


def read_matrix(path: Path, description: str, size: int, labels: Sequence[str] = ()) -> np.ndarray:
    """Read a square matrix, with or without a header and a column of row labels.

    Args:
        path: The file.
        description: What the file contains, such as "prior covariance", for messages.
        size: The expected number of rows and of columns.
        labels: The names of the variables. A matrix labelled with them is put in this order.

    Returns:
        An array of shape [size, size].
    """
    expected_labels = [label.lower() for label in labels]
    table = read_text_table(path, description, lambda name: name.lower() in expected_labels)
    if table.starts_with_counting_row:  # a covariance cannot start with a variance of 0
        table = table.drop_first_row()
    indices = [index for index, column in enumerate(table.columns) if column.is_numeric]
    if len(indices) == size + 1:
        first = table.columns[indices[0]]
        if is_counting_column(first.values) or (table.has_header and not first.name):
            del indices[0]
    if (table.row_count, len(indices)) != (size, size):
        raise InputError(
            f"The {table.source} is {table.row_count} x {len(indices)}, but must be "
            f"{size} x {size}."
        )
    matrix = np.column_stack([table.get_values(index) for index in indices])
    column_labels = [table.columns[index].name.lower() for index in indices]
    row_labels = [str(cell).lower() for cell in table.columns[0].cells]
    column_order = _find_order(column_labels, expected_labels, table.source)
    row_order = _find_order(row_labels, expected_labels, table.source)
    if not (row_order or column_order):
        return matrix
    return matrix[np.ix_(row_order or column_order, column_order or row_order)]


def _find_order(labels: list[str], expected_labels: list[str], source: str) -> list[int]:
    """Find the index of each expected label, or return [] if the file uses none of them."""
    if set(labels).isdisjoint(expected_labels):
        return []
    if sorted(labels) != sorted(set(expected_labels)):
        raise InputError(
            f"The {source} is labelled {', '.join(labels)}, but its parameters are "
            f"{', '.join(expected_labels)}."
        )
    return [labels.index(label) for label in expected_labels]
