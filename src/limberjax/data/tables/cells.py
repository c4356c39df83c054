"""The syntax of the cells of a text table."""

import csv
import re
from itertools import groupby

WHITESPACE = " "
"""The delimiter that stands for any run of spaces and tabs."""

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eEdD][-+]?\d+)?", re.ASCII)
COMMA_NUMBER = re.compile(r"[-+]?[\d.]*\d(,\d+)+(\.\d*)?([eE][-+]?\d+)?")
"""A number with a decimal comma or a thousands separator. The two cannot be distinguished."""
MISSING = re.compile(r"|-+|\?|\.+|\*+|[-+]?(nan|inf|infinity)|n/?a|null|none|#\S+", re.IGNORECASE)
DECIMAL_PREFIX = re.compile(r"[-+<>~]?\d*\.\d")


def split_cells(line: str, delimiter: str) -> list[str]:
    """Split one line into unquoted cells, without the empty cells at its end."""
    if delimiter == WHITESPACE:
        line = line.replace("\t", " ").strip()
    cells = [
        c.strip() for c in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    ]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def is_number(cell: str) -> bool:
    """Whether a cell is a number, including one whose comma is rejected later."""
    return bool(NUMBER.fullmatch(cell) or COMMA_NUMBER.fullmatch(cell))


def is_text(cell: str) -> bool:
    """Whether a cell is neither a number nor a marker of a missing number."""
    return not (is_number(cell) or MISSING.fullmatch(cell))


def find_number_indices(cells: list[str]) -> list[int]:
    """Find a row's numbers, except those in its trailing text, such as a reference's year."""
    indices: list[int] = []
    for index, cell in enumerate(cells):
        if len(indices) >= 2 and is_text(cell):
            break
        if is_number(cell):
            indices.append(index)
    return indices


def count_adjacent_numbers(cells: list[str]) -> int:
    """Count the numbers in the longest sequence of cells that has no text."""
    groups = (group for has_text, group in groupby(cells, is_text) if not has_text)
    return max((sum(map(is_number, group)) for group in groups), default=0)


def join_leading_words(cells: list[str]) -> list[str]:
    """Make one cell of a label such as BOSS DR12 at the start of a whitespace-separated row."""
    count = next((index for index, cell in enumerate(cells) if not is_text(cell)), 0)
    return ["_".join(cells[:count]).replace(" ", "_"), *cells[count:]] if count else cells
