"""Detection of a text table's delimiter, data rows and header, which astropy needs as arguments.

astropy's own guessing is not used: it takes a title or a damaged first row for the header.
"""

import re
from collections.abc import Callable, Iterator, Sequence

from limberjax.data.tables.cells import (
    DECIMAL_PREFIX,
    WHITESPACE,
    count_adjacent_numbers,
    find_number_indices,
    is_number,
    is_text,
    join_leading_words,
    split_cells,
)

_SAMPLE_LINE_COUNT = 30
_HEADER_PREFIX = re.compile(r"^[#%!/\s]*([^:,;\t]*[^\W\d]\s*[:=]\s+(?=\D))?")
_INLINE_COMMENT = re.compile(r"\s#\s.*")
# "f sigma8", "z (mean)" and "W [1/Mpc]" are each one name in a whitespace-separated header.
_SPACE_INSIDE_NAME = re.compile(
    r"(?<=\bf) (?=\\?s|\N{GREEK SMALL LETTER SIGMA})| (?=[(\[])| (?=[^(\[{]*[)\]}])"
)
_PROSE = re.compile(
    r"\s(of|vs\.?|versus|against|at|in|the|and|for|with|per|by|from)\s"
    r"|\b(distributions?|table|results|measurements)\b",
    re.IGNORECASE,
)


def detect_delimiter(lines: Sequence[str]) -> str:
    """Choose the delimiter that yields the most adjacent numbers in the last lines."""
    sample = lines[-_SAMPLE_LINE_COUNT:]

    def compute_score(delimiter: str) -> tuple[int, int]:
        split_lines = [line for line in sample if delimiter in line.replace("\t", " ").strip()]
        counts = [count_adjacent_numbers(split_cells(line, delimiter)) for line in split_lines]
        return sum(count for count in counts if count > 1), sum(counts)

    # At a tie, the comma comes last: in "0,4 0,5" it is a decimal comma.
    delimiter = max((";", "|", WHITESPACE, ","), key=compute_score)
    return "\t" if delimiter == WHITESPACE and _is_tab_separated(sample) else delimiter


def find_data_rows(
    lines: Sequence[str], delimiter: str, is_key_name: Callable[[str], bool]
) -> range:
    """Find the indices of the lines between the title or header and the footer.

    Rows with damaged cells are included, so that they are reported and not skipped.

    Args:
        lines: The lines that are neither blank nor comments.
        delimiter: The result of `detect_delimiter`.
        is_key_name: Whether a cell is a column name that marks its line as the header.
    """
    sample = [split_cells(line, delimiter) for line in reversed(lines[-_SAMPLE_LINE_COUNT:])]
    reference = max(sample, key=count_adjacent_numbers, default=[])
    if not (adjacent_count := count_adjacent_numbers(reference)):
        return range(0)
    has_labels = is_text(reference[0])
    joins_labels = has_labels and delimiter == WHITESPACE
    positions = find_number_indices(join_leading_words(reference) if joins_labels else reference)

    def get_cells(index: int) -> list[str]:
        cells = split_cells(lines[index], delimiter)
        return join_leading_words(cells) if joins_labels else cells

    def get_data_cells(cells: list[str]) -> list[str]:
        return [cells[position] for position in positions if position < len(cells)]

    def is_complete(cells: list[str]) -> bool:
        if not any(map(is_text, cells)):
            return count_adjacent_numbers(cells) >= min(2, adjacent_count)
        return sum(map(is_number, get_data_cells(cells))) == len(positions)

    def is_header(index: int) -> bool:
        cells = split_cells(lines[index], delimiter)
        return len(cells) > 1 and any(map(is_key_name, cells)) and not _PROSE.search(lines[index])

    start = next((index for index in range(len(lines)) if is_complete(get_cells(index))), 0)
    # Below a header, any line with a number is a row. Elsewhere it may be a title.
    header_index = next(filter(is_header, reversed(range(start))), None)
    while start > 0 and start - 1 != header_index:
        data_cells = get_data_cells(get_cells(start - 1))
        is_below_header = header_index == start - 2
        if not (
            _is_damaged_row(data_cells) or (is_below_header and any(map(is_number, data_cells)))
        ):
            break
        start -= 1
    stop = len(lines)
    while stop > start + 1 and _is_footer(split_cells(lines[stop - 1], delimiter), positions):
        stop -= 1
    # The default header of pandas, above a row index or a text column.
    if stop > start + 1 and is_counting_row([cell for cell in get_cells(start) if cell]):
        first, second = (find_number_indices(get_cells(index)) for index in (start, start + 1))
        start += len(first) != len(second)
    return range(start, stop)


def is_counting_row(cells: list[str]) -> bool:
    """Whether the cells are literally 0, 1, 2..., the header that pandas writes by default."""
    return len(cells) > 1 and cells == [str(index) for index in range(len(cells))]


def split_header(line: str, delimiter: str) -> Iterator[list[str]]:
    """Yield each way to split a line into column names: its delimiter may differ from the rows'."""
    if delimiter != WHITESPACE and delimiter in line and not line.startswith(("#", "%", "!", "/")):
        yield split_cells(line, delimiter)
        return
    text = _INLINE_COMMENT.sub("", _HEADER_PREFIX.sub("", line)).strip("| ")
    separators = [separator for separator in ";|\t," if separator in text]
    for separator in separators:
        yield split_cells(text, separator)
    text = _SPACE_INSIDE_NAME.sub("", text)
    if set(separators) <= {"\t"} and not _PROSE.search(text):
        yield split_cells(text, WHITESPACE)
        yield re.split(r"\s{2,}", text)


def _is_tab_separated(lines: Sequence[str]) -> bool:
    """Whether each tab separates two cells, as a spreadsheet writes, and is not alignment."""
    rows = [line for line in lines if count_adjacent_numbers(split_cells(line, WHITESPACE)) > 1]
    tab_counts = {row.count("\t") for row in rows}
    words_by_cell = (cell.split() for row in rows for cell in row.split("\t"))
    return (
        len(tab_counts) == 1
        and 0 not in tab_counts
        and not any(len(words) > 1 and is_number(words[0]) for words in words_by_cell)
    )


def _is_damaged_row(data_cells: list[str]) -> bool:
    """Whether a line's cells in the numeric columns are those of a row, and not of a title."""
    numbers, words = list(filter(is_number, data_cells)), list(filter(is_text, data_cells))
    if not numbers:
        return False
    has_decimals = not all(number.isdigit() for number in numbers)
    return (
        len(numbers) > len(words)
        or all(map(_contains_digit, words))
        or (has_decimals and (len(words) == 1 or is_number(data_cells[0])))
    )


def _is_footer(cells: list[str], number_positions: list[int]) -> bool:
    """Whether a last line is a note: text, with no number where the rows have one."""
    data_cells = [cells[position] for position in number_positions if position < len(cells)]
    return (
        any(map(is_text, cells[:1]))
        and all(is_text(cell) or not cell for cell in data_cells)
        and count_adjacent_numbers(cells) < 2
        and not (number_positions[0] > 0 and any(map(DECIMAL_PREFIX.match, cells)))
    )


def _contains_digit(cell: str) -> bool:
    return any(character.isdigit() for character in cell)
