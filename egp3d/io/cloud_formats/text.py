"""Tables of numbers in text files, as people and spreadsheets save them. They are parsed in chunks."""

import array
import itertools
import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, TextIO

import numpy as np

from egp3d.errors import InputError
from egp3d.io.cloud_formats.column_names import COLUMNS_HINT, is_essential_column, normalize_column_names
from egp3d.io.cloud_formats.contents import CloudContents, split_columns
from egp3d.io.cloud_formats.table import PointCountCallback, PointTable, check_point_count, write_rows
from egp3d.io.cloud_formats.text_layout import (
    TextLayout,
    clean_text,
    detect_layout,
    is_content_line,
    is_number,
    split_cells,
)
from egp3d.utils.arrays import Array

logger = logging.getLogger(__name__)

_MAX_PREAMBLE_LINES = 200
_CHUNK_CHARACTERS = 1 << 20


def read_text(path: Path, column_names: Sequence[str] | None = None) -> PointTable:
    """Read one point per line. `column_names` replaces the header, if there is one."""
    try:
        with path.open(encoding="utf-8-sig") as stream:
            lines = ((number, clean_text(line).rstrip()) for number, line in enumerate(stream, 1))
            non_empty_lines = (item for item in lines if item[1].strip(" \t,;|"))
            layout = detect_layout(list(itertools.islice(non_empty_lines, _MAX_PREAMBLE_LINES)), column_names)
        with path.open(encoding="utf-8-sig") as stream:
            return _read_rows(stream, layout, path)
    except UnicodeDecodeError:
        raise InputError("This is not UTF-8 text. Save it again as UTF-8, or as PLY.") from None


def write_xyz(stream: BinaryIO, contents: CloudContents, text: bool, progress: PointCountCallback) -> None:
    """Write coordinates, and then any normals: most XYZ readers take no header, and read further columns as those."""
    columns = split_columns(contents.points, "x", "y", "z") | split_columns(contents.normals, "nx", "ny", "nz")
    write_rows(stream, columns, True, progress)


def _read_rows(stream: TextIO, layout: TextLayout, path: Path) -> PointTable:
    for _ in range(layout.first_line_number - 1):
        stream.readline()
    # An `array.array` grows in place, so the peak memory stays near the size of the result.
    columns = {index: array.array("d") for index in layout.column_indices}
    line_number = layout.first_line_number
    while lines := stream.readlines(_CHUNK_CHARACTERS):
        text = clean_text("".join(lines))
        try:
            values = _parse_chunk(text, layout, list(columns))
        except ValueError:
            for index in _find_text_columns(text, line_number, layout, list(columns)):
                assert layout.names is not None
                logger.warning("%s: Leaving out the column %r, which is not all numbers.", path, layout.names[index])
                del columns[index]
            values = _parse_chunk(text, layout, list(columns), checks_width=False)
        for column, column_values in zip(columns.values(), values.T, strict=True):
            column.frombytes(column_values.tobytes())
            check_point_count(len(column))
        line_number += len(lines)
    names = None if layout.names is None else [layout.names[index] for index in columns]
    return PointTable([np.frombuffer(column) for column in columns.values()], names)


def _parse_chunk(text: str, layout: TextLayout, indices: list[int], checks_width: bool = True) -> Array:
    """Return the (N, len(indices)) numbers in `text`, or raise `ValueError`."""
    reads_all = len(indices) == layout.column_count
    if layout.separator != "," and "," in text:
        text = "\n".join(filter(is_content_line, text.split("\n")))
        if reads_all and re.search(r"\d,\d", text) and re.search(r"\d\.\d", text):
            raise InputError("The numbers have both commas and points. Save them without thousands separators.")
        text = text.replace(",", ".")
    elif '"' in text:
        text = re.sub(r'"([-+]?\d+),(\d+(?:[eE][-+]?\d+)?)"', r"\1.\2", text)
    lines = [row for line in text.split("\n") if (row := line.rstrip(" \t,;|"))]
    if "#" in text or "//" in text:
        lines = list(filter(is_content_line, lines))
    if not lines:
        return np.zeros((0, len(indices)))
    usecols = None if reads_all and checks_width else indices
    values = np.loadtxt(lines, delimiter=layout.separator, usecols=usecols, comments=None, quotechar='"', ndmin=2)
    if values.shape[1] != len(indices):
        raise ValueError("the rows have another width")
    return values


def _find_text_columns(text: str, first_line_number: int, layout: TextLayout, indices: list[int]) -> list[int]:
    """Return the optional columns that hold something other than numbers. Raise `InputError` for any other fault."""
    names = normalize_column_names(layout.names or ())
    text_indices = set()
    for number, line in enumerate(text.split("\n"), first_line_number):
        if not is_content_line(line):
            continue
        cells = split_cells(line, layout.separator)
        # With spaces between values, an empty cell shifts the ones after it.
        may_be_short = bool(names) and layout.separator is not None
        if len(cells) > layout.column_count or (len(cells) < layout.column_count and not may_be_short):
            raise InputError(
                f"Line {number} has {len(cells)} values, not {layout.column_count}: {line[:60]!r}. Correct it."
            )
        for index in indices:
            cell = cells[index] if index < len(cells) else ""
            if is_number(cell):
                continue
            if not names or is_essential_column(names[index]):
                hint = "Correct it." if names else f"Correct it. {COLUMNS_HINT}"
                raise InputError(f"Line {number} has {cell[:30]!r} where a number belongs. {hint}")
            text_indices.add(index)
    return sorted(text_indices)
