"""Finding the header, the separator and the first data row of a text table."""

import csv
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass

from egp3d.errors import InputError
from egp3d.io.cloud_formats.column_names import (
    COLUMNS_HINT,
    SKIPPED_COLUMN,
    has_coordinates,
    is_placeholder_header,
    normalize_column_names,
)

logger = logging.getLogger(__name__)

_NUMBER = re.compile(r"[-+]?(?:(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
_COMMENT = re.compile(r"\s*(//|#(?![A-Z/0]+[!?]|N/A))")  # and not a spreadsheet's error value
_MAX_LINE_LENGTH = 10_000

type NumberedLine = tuple[int, str]


@dataclass(frozen=True)
class TextLayout:
    first_line_number: int  # of the data, counted from 1
    separator: str | None  # None for any whitespace
    column_count: int
    column_indices: Sequence[int]  # those to read
    names: Sequence[str] | None = None  # of all the columns


def clean_text(text: str) -> str:
    return text.replace("\N{MINUS SIGN}", "-")


def is_number(cell: str) -> bool:
    """Whether `cell` is a number, with a decimal point or a decimal comma."""
    return _NUMBER.fullmatch(cell) is not None


def is_content_line(line: str) -> bool:
    """Whether `line` is neither empty nor a comment."""
    return bool(line.strip(" \t,;|")) and not _COMMENT.match(line)


def split_cells(line: str, separator: str | None) -> list[str]:
    """Return the unquoted cells of `line`, up to its last non-empty one."""
    line = line[:_MAX_LINE_LENGTH].rstrip(" \t,;|")
    if separator is None:
        return line.replace('"', "").split()
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


def detect_layout(lines: Sequence[NumberedLine], column_names: Sequence[str] | None) -> TextLayout:
    """Return the layout of a table from its first non-empty `lines`. An ambiguous one raises `InputError`."""
    for position, (number, line) in enumerate(lines):
        rows = [row for row in lines[position + 1 :] if is_content_line(row[1])]
        separator = _detect_separator(line)
        cells = split_cells(line, separator)
        if is_content_line(line) and _is_data_row(cells, column_names):
            _check_preamble(lines[:position], separator, len(cells), is_named=bool(column_names))
            return _make_layout_from_data((number, line), rows, separator, column_names)
        if rows and not column_names and (layout := _make_layout_from_header(number, line, rows)):
            return layout
    raise InputError(f"No line starts with three numbers. Give one point a line, as x, y and z. {COLUMNS_HINT}")


def _detect_separator(line: str) -> str | None:
    """A comma separates columns only if nothing else does; otherwise it is a decimal comma."""
    unquoted = re.sub(r'"[^"]*"', "0", line[:_MAX_LINE_LENGTH])
    for separator in ";|":
        if separator in unquoted:
            return separator
    has_words = re.search(r"[a-df-z]", unquoted, re.IGNORECASE)
    if "\t" in unquoted.strip():
        return "\t" if has_words or re.match(r"\t0\t1\t", unquoted) else None
    is_space_separated = not has_words and re.search(r"[\d.] +[-+.\d]", unquoted)
    return "," if "," in unquoted and not is_space_separated else None


def _is_data_row(cells: Sequence[str], column_names: Sequence[str] | None) -> bool:
    if column_names:
        return sum(map(is_number, cells)) >= 3
    first_cells = [cell for cell in cells if cell][:3]
    return len(first_cells) == 3 and all(map(is_number, first_cells))


def _check_preamble(lines: Sequence[NumberedLine], separator: str | None, column_count: int, is_named: bool) -> None:
    """Refuse a line before the data that is a damaged row, or a header with unknown names, rather than a title."""
    for number, line in lines:
        cells = split_cells(line, separator)
        if is_content_line(line) and _is_damaged_row(cells, column_count):
            raise InputError(f"Line {number} is not a row of {column_count} numbers: {line[:60]!r}. Correct it.")
    if lines and not is_named:
        number, line = lines[-1]
        names = split_cells(_strip_header_marks(line), separator)
        if len(names) == column_count and not is_placeholder_header(names, may_be_title=separator is None):
            raise InputError(f"Line {number} names no x, y and z columns: {line[:60]!r}. {COLUMNS_HINT}")


def _is_damaged_row(cells: Sequence[str], column_count: int) -> bool:
    numbers = list(filter(is_number, cells))
    has_decimals = any(re.search("[.,]", cell) for cell in numbers)
    if len(numbers) >= 2 and 2 * len(numbers) >= len(cells):
        return has_decimals or len(cells) == column_count
    return len(cells) == column_count and all(re.match(r"\W*\d", cell) for cell in cells)


def _make_layout_from_data(
    first_row: NumberedLine, rows: Sequence[NumberedLine], separator: str | None, column_names: Sequence[str] | None
) -> TextLayout:
    number, line = first_row
    cells = split_cells(line, separator)
    first_index = next(index for index, cell in enumerate(cells) if cell)  # after empty or index columns
    if rows and _is_index_header(first_row, cells[first_index:], [split_cells(row, separator) for _, row in rows]):
        number = rows[0][0]
    if not column_names:
        return TextLayout(number, separator, len(cells), range(first_index, len(cells)))
    if len(column_names) > len(cells):
        raise InputError(f"{len(column_names)} column names were given, but line {number} has {len(cells)} values.")
    names = [*column_names, *[SKIPPED_COLUMN] * (len(cells) - len(column_names))]
    return _make_named_layout(number, separator, names)


def _is_index_header(row: NumberedLine, cells: Sequence[str], later_rows: Sequence[Sequence[str]]) -> bool:
    """Whether `cells` are column numbers, as pandas writes them for an array, rather than a point."""
    starts_at_zero, starts_at_one = (list(cells) == [str(start + i) for i in range(len(cells))] for start in (0, 1))
    if not (starts_at_zero or (starts_at_one and len(later_rows) >= 10)):
        return False
    if all(any(re.search("[.,]", cell) for cell in later_cells) for later_cells in later_rows):
        logger.warning("Line %d, %r, is taken as a header of column numbers.", row[0], row[1][:60])
        return True
    if starts_at_zero:
        raise InputError(
            f"Line {row[0]}, {row[1][:60]!r}, may be column numbers or a point. Replace it with a header such as "
            "x,y,z, or put one above it."
        )
    return False


def _make_layout_from_header(number: int, line: str, rows: Sequence[NumberedLine]) -> TextLayout | None:
    header = _strip_header_marks(line)
    separator = _detect_separator(header)
    names = split_cells(header, separator)
    if not has_coordinates(normalize_column_names(names)):
        return None
    if len(rows) > 1 and re.fullmatch(r"\D*|\d+", rows[0][1]):  # a row of units, or CloudCompare's point count
        rows = rows[1:]
    first_number, first_line = rows[0]
    if separator is None or separator not in first_line:
        separator = _detect_separator(first_line)
    if (cell_count := len(split_cells(first_line, separator))) > len(names):
        raise InputError(
            f"Line {number} names {len(names)} columns, but the next has {cell_count}. "
            "Name them all, and use decimal points if commas separate them."
        )
    return _make_named_layout(first_number, separator, names)


def _make_named_layout(first_line_number: int, separator: str | None, names: Sequence[str]) -> TextLayout:
    indices = [index for index, name in enumerate(names) if name not in ("", SKIPPED_COLUMN)]
    return TextLayout(first_line_number, separator, len(names), indices, names)


def _strip_header_marks(line: str) -> str:
    """Remove a leading comment mark, a label such as "columns:", and units in brackets."""
    return re.sub(r"^\s*(#|//)\s*([\w ]+: +)?|^[\w ]+: +| *[(\[][^)\]]*[)\]]", "", line[:_MAX_LINE_LENGTH])
