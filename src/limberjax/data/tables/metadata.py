"""Distinction of a table's header from metadata that also names a quantity, as "zmax: 3" does."""

import re
from collections.abc import Callable
from itertools import pairwise, takewhile

from limberjax.data.tables import names

_LABEL = re.compile(r"[#%!/\s]*([^:,;\t]*[^\W\d])\s*[:=]\s+\D")
_HEADER_LABEL = r".*(col|column|field|name|header|format|data)s?(are)?"
_OPERATOR = re.compile(r"[:=<>~]")
_BRACKETS = re.compile(r"\(.*?\)|\[.*?\]")
# A number, a range, or a literal such as None; or anything that starts with an operator.
_VALUE = re.compile(
    r"[-+]?\.?\d[-+\d.,:eEdD]*|[-+]?inf|nan|none|null|auto|true|false|[:=<>~].*", re.IGNORECASE
)


def is_metadata(
    line: str, cells: list[str], is_comment: bool, is_key_name: Callable[[str], bool]
) -> bool:
    """Whether a line with a key name states a value, and does not name the columns.

    Args:
        line: A line above the data.
        cells: Its cells, without a leading label such as "Columns:".
        is_comment: Whether it is a comment.
        is_key_name: Whether a name marks its line as the header.
    """
    if any(is_key_name(cell) and _OPERATOR.search(_BRACKETS.sub("", cell)) for cell in cells):
        return True
    label = _LABEL.match(line)
    has_other_label = bool(label and not names.matches_name(_HEADER_LABEL, label[1]))
    is_comment_with_value = is_comment and any(map(_VALUE.fullmatch, cells))
    if (has_other_label or is_comment_with_value) and _count_quantities(cells, is_key_name) < 2:
        return True
    if not any(is_key_name(key) and _VALUE.fullmatch(value) for key, value in pairwise(cells)):
        return False
    # Outside a comment, numbers after the coordinates are names, as in "z,0.3,0.5".
    leading = list(takewhile(lambda cell: not _VALUE.fullmatch(cell), cells))
    pattern = f"{names.ANY_QUANTITY}|{names.ROW_INDEX}"
    keys = list(filter(is_key_name, leading))
    edge_pattern = f"{names.LOWER_EDGE}|{names.UPPER_EDGE}"
    return (
        is_comment
        or not all(names.matches_name(pattern, cell) for cell in leading)
        or (len(keys) == 1 and names.matches_name(edge_pattern, keys[0]))
        or any(_OPERATOR.match(cell) or is_key_name(cell) for cell in cells[len(leading) :])
    )


def is_certain_header(
    cells: list[str], is_comment: bool, is_key_name: Callable[[str], bool]
) -> bool:
    """Whether a line names two quantities, or else is neither a comment nor has a value."""
    has_value = any(map(_VALUE.fullmatch, cells))
    return _count_quantities(cells, is_key_name) > 1 or not (is_comment or has_value)


def _count_quantities(cells: list[str], is_key_name: Callable[[str], bool]) -> int:
    return sum(is_key_name(cell) or names.matches_name(names.ANY_QUANTITY, cell) for cell in cells)
