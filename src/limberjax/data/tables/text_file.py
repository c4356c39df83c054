"""Reading a text table with astropy.io.ascii."""

import re
import warnings
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import numpy as np

from limberjax.data.files import wrap_read_errors
from limberjax.data.tables import cells, layout
from limberjax.data.tables.cells import WHITESPACE, split_cells
from limberjax.data.tables.header import count_leading_columns, find_column_names
from limberjax.data.tables.table import MAX_ROW_COUNT, Column, Table, validate_row_count
from limberjax.data.tables.truncation import is_truncated
from limberjax.errors import InputError

_MAX_PREAMBLE_LINES = 1000
_TRUNCATION_SAMPLE_ROWS = 20

_TYPOGRAPHY = str.maketrans({"\N{MINUS SIGN}": "-", "\N{NO-BREAK SPACE}": " "})
# Empty rows of a spreadsheet, and the rules and fences of Markdown and reStructuredText.
_BLANK_LINE = re.compile(r'[\s,;|"]*|[\s|+:]*[-=]{3}[-=\s|+:]*|```\w*')
# A spreadsheet's #N/A or #DIV/0! is a cell, and "#," starts a header with a row index.
_COMMENT_LINE = re.compile(r'\s*"?(#(?!N/A|[A-Z/0]+[!?]|[,;])|%|!|//)')
_INLINE_COMMENT = re.compile(r'((?<![\w.])[\d.][-+\d.eEdD]*"?[\s,;|]*)#(?!N/A|[A-Z/0]+[!?]).*')
# UTF-16 text, workbooks and other binary files start with control characters.
_BINARY_SIGNATURE = re.compile(r"[\x00-\x08]")
_PLUS_MINUS = re.compile(r"±|\+/-")


def read_text_table(path: Path, description: str, is_key_name: Callable[[str], bool]) -> Table:
    """Read a delimited text table, skipping titles, comments, empty rows and footers.

    Args:
        path: A UTF-8 file.
        description: What the file contains, such as "n(z) table", for messages.
        is_key_name: Whether a column name, such as z, marks its line as the header.
    """
    source = f"{description} {path}"
    with wrap_read_errors(path, description):
        lines, comments, unterminated_line = _read_lines(path, source)
        texts, line_numbers = list(lines.values()), np.array(list(lines))
        delimiter = layout.detect_delimiter(texts)
        if not (indices := layout.find_data_rows(texts, delimiter, is_key_name)):
            raise InputError(f"The {source} has no rows of numbers.")
        validate_row_count(len(indices), source)
        rows = texts[indices.start : indices.stop]
        line_numbers = line_numbers[indices.start : indices.stop]
        columns = _parse_columns(rows, delimiter, source)
        preamble = [
            (_PLUS_MINUS.sub(" ", line), number in comments)
            for number in range(1, line_numbers[0])
            if (line := lines.get(number) or comments.get(number))
        ]
        names = find_column_names(preamble, columns, delimiter, is_key_name, source)
    is_counting = len(rows) > 1 and layout.is_counting_row(split_cells(rows[0], delimiter))
    later_cells = (cell for row in islice(rows, 1, None) for cell in split_cells(row, delimiter))
    table = Table(
        source,
        _name_columns(columns, names),
        line_numbers,
        starts_with_counting_row=is_counting,
        has_uncommented_preamble=indices.start > 0,
        has_later_integers=is_counting and any(map(str.isdigit, later_cells)),
    )
    if unterminated_line == line_numbers[-1]:
        _validate_last_number(table, rows, delimiter)
    _validate_alignment(table, columns, delimiter)
    return table


def _read_lines(path: Path, source: str) -> tuple[dict[int, str], dict[int, str], int | None]:
    """Return the lines and the comments by line number, and the number of a line with no end."""
    lines, comments, unterminated_line = {}, {}, None
    # Numbers are ASCII, so an undecodable byte can only alter a title or a label.
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        if _BINARY_SIGNATURE.search(file.read(16)):
            raise InputError(f"The {source} is not UTF-8 text. Save it as CSV in UTF-8.")
        file.seek(0)
        for number, line in enumerate(file, start=1):
            text = line.rstrip("\n").replace("\0", "?")
            text = text if text.isascii() else text.translate(_TYPOGRAPHY)
            if _COMMENT_LINE.match(text):
                comments[number] = text.strip()
            elif not _BLANK_LINE.fullmatch(text):
                lines[number] = _INLINE_COMMENT.sub(r"\1", text) if "#" in text else text
                unterminated_line = None if line[-1].isspace() else number
                if len(lines) > MAX_ROW_COUNT + _MAX_PREAMBLE_LINES:
                    validate_row_count(len(lines), source)
    return lines, comments, unterminated_line


def _parse_columns(rows: list[str], delimiter: str, source: str) -> list[Column]:
    """Parse the data rows into unnamed columns. Short rows are padded with empty cells."""
    from astropy.io import ascii as astropy_ascii

    if delimiter == WHITESPACE:
        if cells.is_text(split_cells(rows[-1], delimiter)[0]):
            rows = [" ".join(cells.join_leading_words(split_cells(row, delimiter))) for row in rows]
        text = _PLUS_MINUS.sub(" ", "\n".join(rows)).replace("\t", " ")
        width = max(len(row.split()) for row in text.split("\n"))
    else:
        text, width = "\n".join(rows), 1 + max(row.count(delimiter) for row in rows)
        if delimiter == "\t":
            # astropy strips a line's leading tabs, which would shift its cells.
            text, delimiter = text.replace("\t", "\x01"), "\x01"
    header = delimiter.join(f"column{index}" for index in range(width))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "OverflowError")  # also raised for 1e-320
        parsed = astropy_ascii.read(
            # The C parser accepts only ASCII.
            f"{header}\n{text}\n".encode("ascii", "backslashreplace").decode(),
            format="csv",
            delimiter=delimiter,
            guess=False,
            fast_reader="force",
        )
    if len(parsed) != len(rows):
        raise InputError(
            f"The {source} has an unclosed quotation mark, or a line break inside a cell."
        )
    columns = [_convert_column(np.ma.array(column.data)) for column in parsed.itercols()]
    while columns[-1].is_empty:
        columns.pop()
    return columns


def _convert_column(parsed: np.ma.MaskedArray) -> Column:
    if parsed.dtype.kind != "U":
        values = np.ma.filled(parsed.astype(float), np.nan)
        return Column("", values, parsed, bool(parsed.count()))
    # A string column contains text, a damaged number, or Fortran's D exponents.
    texts = parsed.filled("").tolist()
    numbers = [text if cells.NUMBER.fullmatch(text) else "nan" for text in texts]
    values = np.array([float(number.lower().replace("d", "e")) for number in numbers])
    is_numeric = any(cells.is_number(text) or cells.DECIMAL_PREFIX.match(text) for text in texts)
    return Column("", values, parsed, is_numeric)


def _name_columns(columns: list[Column], names: list[str]) -> tuple[Column, ...]:
    """Apply the names, adding named empty columns and dropping unnamed trailing text."""
    count = max(len(names), count_leading_columns(columns))
    row_count = len(columns[0].values)
    empty = Column("", np.full(row_count, np.nan), np.ma.masked_all(row_count), False)
    padded = zip([*columns, *[empty] * count], [*names, *[""] * count], strict=False)
    return tuple(column._replace(name=name) for column, name in islice(padded, count))


def _validate_alignment(table: Table, parsed_columns: list[Column], delimiter: str) -> None:
    """Reject rows with too few or too many cells, whose numbers would shift to other columns.

    Only a named column between explicit delimiters may have gaps, provided that it is not read.
    """
    for index, column in enumerate(table.columns):
        if not column.is_numeric:
            continue
        is_last_before_excess = index + 1 == len(table.columns) < len(parsed_columns)
        if column.name and delimiter != WHITESPACE and not is_last_before_excess:
            continue
        is_number = np.isfinite(column.values)
        if index > 1 and 0 < is_number.sum() < table.row_count / 2:
            raise InputError(
                f"{table.format_location(int(is_number.argmax()))} has more numbers than the other "
                "rows. Check it for decimal commas and thousands separators."
            )
        # A NaN that is written out occupies its cell, and shifts nothing.
        if not column.name or column.cells.dtype.kind == "U" or np.ma.is_masked(column.cells):
            table.get_values(index)


def _validate_last_number(table: Table, rows: list[str], delimiter: str) -> None:
    *previous_rows, last_row = (split_cells(r, delimiter) for r in rows[-_TRUNCATION_SAMPLE_ROWS:])
    index = len(last_row) - 1
    previous_cells = [row[index] for row in previous_rows if len(row) > index]
    if rows[-1].endswith(last_row[-1]) and is_truncated(last_row[-1], previous_cells):
        raise InputError(
            f"{table.format_location(-1)} seems to be truncated: it ends in {last_row[-1]!r} with "
            f"no line end, and the previous row has {previous_cells[-1]!r}. Copy the file again, "
            "or add a line end if it is complete."
        )
