"""What the format modules exchange with the cloud reader and writer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
from numpy.lib import recfunctions

from egp3d.errors import InputError
from egp3d.utils.arrays import Array

MAX_FILE_BYTES = 1_000_000_000
MAX_POINTS = 30_000_000
MAX_COLUMNS = 4096
SIGNATURE = "egp3d cloud format"  # starts the header comment of the files that egp3d writes
_MAX_HEADER_BYTES = 1 << 20
_ROWS_PER_CHUNK = 32768

type PointCountCallback = Callable[[int], None]  # takes the number of points written; it may raise `Cancelled`


@dataclass(frozen=True)
class PointTable:
    """The numeric columns of a cloud file, before they are interpreted."""

    columns: Sequence[Array]  # each (N,)
    names: Sequence[str] | None = None  # None if the file does not name its columns
    grid_shape: tuple[int, int] | None = None  # the rows and columns of an organized cloud
    is_mesh: bool = False
    is_from_egp3d: bool = False


def make_table(records: Array, grid_shape: tuple[int, int] | None = None, **flags: bool) -> PointTable:
    """Return the numeric scalar fields of a structured (N,) array."""
    names = [name for name in records.dtype.names or () if records.dtype[name].kind in "biuf"]
    return PointTable([records[name] for name in names], names, grid_shape, **flags)


def check_point_count(point_count: int) -> None:
    if not 0 <= point_count <= MAX_POINTS:
        raise InputError(
            f"The file claims {point_count:,} points, over the limit of {MAX_POINTS:,}. Crop or thin it first."
        )


def check_complete(expected_count: int, actual_count: int) -> None:
    if actual_count < expected_count:
        raise InputError(
            f"The header lists {expected_count:,} points, but {actual_count:,} follow. Copy the file again."
        )


def read_header_lines(stream: BinaryIO, last_keyword: str) -> list[str]:
    """Return the non-empty lines up to the one that starts with `last_keyword`, and leave `stream` at the data."""
    lines = []
    while stream.tell() < _MAX_HEADER_BYTES and (line := stream.readline(_MAX_HEADER_BYTES)):
        if text := line.decode("latin-1").strip():  # comments come in any encoding, and keywords are ASCII
            lines.append(text)
            if text.split()[0].lower() == last_keyword.lower():
                return lines
    raise ValueError(f"no {last_keyword} line")


def write_header_lines(stream: BinaryIO, lines: Sequence[str]) -> None:
    stream.write("".join(f"{line}\n" for line in lines).encode("ascii", "backslashreplace"))


def write_rows(stream: BinaryIO, columns: Mapping[str, Array], text: bool, progress: PointCountCallback) -> None:
    """Write (N,) `columns` as one packed little-endian record, or one line of `text`, for each point."""
    record_type = np.dtype([(name, column.dtype.newbyteorder("<")) for name, column in columns.items()])
    # Nine digits restore a float32 exactly. `%` writes a decimal point in every locale.
    line_format = " ".join({"f": "%.9g", "d": "%.15g"}.get(column.dtype.char, "%d") for column in columns.values())
    point_count = len(next(iter(columns.values())))
    for start in range(0, point_count, _ROWS_PER_CHUNK):
        records = np.empty(min(_ROWS_PER_CHUNK, point_count - start), record_type)
        for name, column in columns.items():
            records[name] = column[start : start + len(records)]
        if text:
            values = recfunctions.structured_to_unstructured(records, np.dtype(np.float64))
            stream.write((f"{line_format}\n" * len(records) % tuple(values.ravel().tolist())).encode())
        else:
            stream.write(records.tobytes())
        progress(start + len(records))
