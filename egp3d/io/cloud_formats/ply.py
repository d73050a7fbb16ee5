"""PLY files. Only the vertex element is parsed, so the other elements that programs add do not matter."""

import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

import numpy as np

from egp3d.io.cloud_formats.contents import CloudContents, get_attribute_columns, split_columns
from egp3d.io.cloud_formats.table import (
    SIGNATURE,
    PointCountCallback,
    PointTable,
    check_complete,
    check_point_count,
    make_table,
    read_header_lines,
    write_header_lines,
    write_rows,
)
from egp3d.utils.arrays import Array

_TYPE_NAMES = {
    "int8": "char",
    "uint8": "uchar",
    "int16": "short",
    "uint16": "ushort",
    "int32": "int",
    "uint32": "uint",
    "float32": "float",
    "float64": "double",
}
_NUMPY_TYPES = {ply_name: numpy_name for numpy_name, ply_name in _TYPE_NAMES.items()}
_BYTE_ORDERS: dict[str, Literal["=", "<", ">"]] = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}


class _Property(NamedTuple):
    name: str
    value_type: np.dtype
    length_type: np.dtype | None  # of a list


class _Element(NamedTuple):
    name: str
    row_count: int
    properties: list[_Property]


def read_ply(path: Path, column_names: Sequence[str] | None = None) -> PointTable:
    """Read the scalar vertex properties of an ASCII or binary PLY file."""
    with path.open("rb") as stream:
        header = read_header_lines(stream, "end_header")
        is_ascii, elements = _parse_header(header)
        is_mesh = any(element.name == "face" and element.row_count for element in elements)
        for element in elements:
            if element.name == "vertex":
                check_point_count(element.row_count)
            records = _read_ascii_element(stream, element) if is_ascii else _read_binary_element(stream, element)
            if element.name == "vertex":
                check_complete(element.row_count, len(records))
                return make_table(records, is_mesh=is_mesh, is_from_egp3d=any(SIGNATURE in line for line in header))
    raise ValueError("no vertex element")


def write_ply(stream: BinaryIO, contents: CloudContents, text: bool, progress: PointCountCallback) -> None:
    """Write a cloud, or a mesh if `contents` has faces."""
    columns = split_columns(contents.points, "x", "y", "z") | split_columns(contents.colors, "red", "green", "blue")
    columns |= split_columns(contents.normals, "nx", "ny", "nz") | get_attribute_columns(contents)
    header = [
        "ply",
        f"format {'ascii' if text else 'binary_little_endian'} 1.0",
        *(f"comment {comment}" for comment in contents.comments),
        f"element vertex {len(contents.points)}",
        *(f"property {_TYPE_NAMES[column.dtype.name]} {name}" for name, column in columns.items()),
    ]
    if contents.faces is not None:
        header += [f"element face {len(contents.faces)}", "property list uchar int vertex_indices"]
    write_header_lines(stream, [*header, "end_header"])
    write_rows(stream, columns, text, progress)
    if contents.faces is not None:
        face_columns = {"length": np.full(len(contents.faces), 3, np.uint8)}
        face_columns |= split_columns(contents.faces.astype(np.int32), "first", "second", "third")
        write_rows(stream, face_columns, text, lambda _: progress(len(contents.points)))


def _parse_header(lines: Sequence[str]) -> tuple[bool, list[_Element]]:
    """Return whether the data is ASCII, and the elements in file order."""
    if not lines[0].lower().endswith("ply"):
        raise ValueError('the first line is not "ply"')
    encoding = next(line.lower().split()[1] for line in lines if line.lower().startswith("format"))

    def parse_type(name: str) -> np.dtype:
        return np.dtype(_NUMPY_TYPES.get(name.lower(), name.lower())).newbyteorder(_BYTE_ORDERS[encoding])

    elements: list[_Element] = []
    for keyword, *words in map(str.split, lines):
        match keyword.lower(), words:
            case "element", [name, row_count]:
                elements.append(_Element(name.lower(), int(row_count), []))
            case "property", ["list", length_type, value_type, name]:
                elements[-1].properties.append(_Property(name, parse_type(value_type), parse_type(length_type)))
            case "property", [value_type, *name_words]:
                elements[-1].properties.append(_Property("_".join(name_words), parse_type(value_type), None))
    return encoding == "ascii", elements


def _get_record_type(element: _Element) -> np.dtype:
    return np.dtype([(each.name, each.value_type) for each in element.properties if each.length_type is None])


def _read_ascii_element(stream: BinaryIO, element: _Element) -> Array:
    record_type = _get_record_type(element)
    if not element.properties:
        return np.zeros(0, record_type)
    lines: Iterator[bytes] = itertools.islice(filter(bytes.strip, stream), element.row_count)
    if any(each.length_type for each in element.properties):
        lines = (_remove_lists(line, element) for line in lines)
    if element.name != "vertex" or not element.row_count:
        for _ in lines:
            pass
        return np.zeros(0, record_type)
    # Values are parsed as doubles: survey coordinates are often declared as float, yet printed in full.
    names = record_type.names or ()
    records = np.loadtxt(lines, [(name, "f8") for name in names], ndmin=1)
    integer_names = [name for name in names if record_type[name].kind != "f" and not (records[name] % 1).any()]
    return records.astype([(name, "i8" if name in integer_names else "f8") for name in names], copy=False)


def _remove_lists(line: bytes, element: _Element) -> bytes:
    values = iter(line.split())
    scalars = []
    for each in element.properties:
        value = next(values)
        if each.length_type is None:
            scalars.append(value)
        else:
            list(itertools.islice(values, int(value)))
    return b" ".join(scalars)


def _read_binary_element(stream: BinaryIO, element: _Element) -> Array:
    record_type = _get_record_type(element)
    if any(each.length_type for each in element.properties):
        data = bytearray()
        for _, each in ((row, each) for row in range(element.row_count) for each in element.properties):
            if each.length_type is None:
                data += stream.read(each.value_type.itemsize)
            else:
                length = np.frombuffer(stream.read(each.length_type.itemsize), each.length_type).item()
                stream.seek(max(length, 0) * each.value_type.itemsize, os.SEEK_CUR)
    else:
        data = bytearray(min(element.row_count * record_type.itemsize, os.fstat(stream.fileno()).st_size))
        del data[stream.readinto(data) :]  # type: ignore[attr-defined]
    if not record_type.itemsize:
        return np.zeros(0, record_type)
    return np.frombuffer(data, record_type, len(data) // record_type.itemsize)
