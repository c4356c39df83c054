"""A table's columns in memory, and their selection by name or number."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from limberjax.data.tables import names
from limberjax.data.tables.cells import COMMA_NUMBER
from limberjax.errors import InputError

MAX_ROW_COUNT = 1_000_000
_MAX_LISTED_COLUMNS = 12


class Column(NamedTuple):
    """One column of a table.

    Attributes:
        name: Its name in the header, or "".
        values: Floats of shape [row], with NaN where a cell is not a number.
        cells: The cells as parsed, of shape [row], masked where they are empty.
        is_numeric: False for a column of text or of empty cells.
    """

    name: str
    values: np.ndarray
    cells: np.ma.MaskedArray
    is_numeric: bool

    @property
    def is_empty(self) -> bool:
        """Whether every cell is empty."""
        return bool(np.ma.getmaskarray(self.cells).all())

    @property
    def is_integer(self) -> bool:
        """Whether every cell is an integer."""
        return bool((self.values == np.round(self.values)).all())


@dataclass(frozen=True)
class Table:
    """Columns of equal length.

    Attributes:
        source: The file's description and path, for messages.
        columns: All columns, in the file's order.
        line_numbers: The line of each row, counted from 1, or None for a binary file.
        starts_with_counting_row: Whether the first row is literally 0, 1, 2..., and so may be
            the header that pandas writes by default.
        has_uncommented_preamble: Whether a line above the first row is not a comment.
        has_later_integers: Whether a cell below a counting row is also written as an integer.
            By default, pandas writes every float with a decimal point or an exponent.
    """

    source: str
    columns: tuple[Column, ...]
    line_numbers: np.ndarray | None = None
    starts_with_counting_row: bool = False
    has_uncommented_preamble: bool = False
    has_later_integers: bool = False

    @property
    def row_count(self) -> int:
        """The number of data rows."""
        return len(self.columns[0].values)

    @property
    def has_header(self) -> bool:
        """Whether any column has a name."""
        return any(column.name for column in self.columns)

    @property
    def data_indices(self) -> list[int]:
        """The indices of the numeric columns, except row indices that the header identifies."""
        indices = [index for index, column in enumerate(self.columns) if column.is_numeric]
        while self.has_header and indices and _is_row_index(self.columns[indices[0]]):
            del indices[0]
        return indices

    def find_columns(self, pattern: str) -> list[int]:
        """Find the indices of the columns whose names match a pattern from `names`."""
        return [
            index
            for index, column in enumerate(self.columns)
            if column.name and names.matches_name(pattern, column.name)
        ]

    def find_column(self, pattern: str, quantity: str) -> int | None:
        """Find the index of the column whose name matches `pattern`; several are an error."""
        indices = self.find_columns(pattern)
        indices = [index for index in indices if self.columns[index].is_numeric] or indices
        exact = [index for index in indices if self.columns[index].name.lower() == quantity]
        if len(exact) == 1 and quantity in ("z", "ell"):
            return exact[0]
        if len(indices) > 1:
            raise InputError(
                f"The {self.source} has several columns for {quantity}: "
                f"{self.format_columns(indices)}. Keep one."
            )
        return indices[0] if indices else None

    def get_values(self, index: int) -> np.ndarray:
        """Get a column as finite floats of shape [row], or raise an error that names the cell."""
        column, label = self.columns[index], self.format_columns([index])
        if column.is_empty:
            raise InputError(f"Column {label} of the {self.source} is empty.")
        invalid_rows = np.flatnonzero(~np.isfinite(column.values))
        if not invalid_rows.size:
            return column.values
        location, cell = self.format_location(invalid_rows[0]), column.cells[invalid_rows[0]]
        if cell is np.ma.masked:
            raise InputError(f"{location} has no value in column {label}.")
        text = str(cell)[:40]
        if COMMA_NUMBER.fullmatch(text):
            raise InputError(
                f"{location} has {text!r} in column {label}. Write numbers with decimal points, "
                "without decimal commas or thousands separators."
            )
        raise InputError(
            f"{location} has {text!r} in column {label}: expected a number, and not NaN, "
            "infinity or text."
        )

    def drop_first_row(self) -> Self:
        """Return a copy without the first row."""
        columns = tuple(c._replace(values=c.values[1:], cells=c.cells[1:]) for c in self.columns)
        line_numbers = None if self.line_numbers is None else self.line_numbers[1:]
        return replace(
            self, columns=columns, line_numbers=line_numbers, starts_with_counting_row=False
        )

    def format_location(self, row_index: int) -> str:
        """Format a row's location as the start of a sentence."""
        if self.line_numbers is None:
            return f"Index {row_index} of the {self.source}"
        return f"Line {self.line_numbers[row_index]} of the {self.source}"

    def format_columns(self, indices: list[int]) -> str:
        """List columns by number, counted from 1, and by name."""
        labels = [
            f"{index + 1} ({name[:40]!r})" if (name := self.columns[index].name) else f"{index + 1}"
            for index in indices[:_MAX_LISTED_COLUMNS]
        ]
        return ", ".join(labels + ["..."] * (len(indices) > len(labels))) or "none"


def validate_row_count(row_count: int, source: str) -> None:
    """Raise if a table has more than `MAX_ROW_COUNT` rows."""
    if row_count > MAX_ROW_COUNT:
        raise InputError(f"The {source} exceeds the limit of {MAX_ROW_COUNT:,} rows.")


def is_counting_column(values: np.ndarray) -> bool:
    """Whether the values are 0, 1, 2... or 1, 2, 3..., as a row index is."""
    return bool(len(values) > 1 and values[0] in (0, 1) and (np.diff(values) == 1).all())


def _is_row_index(column: Column) -> bool:
    return column.is_integer and names.matches_name(names.ROW_INDEX, column.name)
