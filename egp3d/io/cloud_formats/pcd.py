"""PCD files, the format of the Point Cloud Library."""

import itertools
import logging
import re
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from egp3d.errors import InputError
from egp3d.io.cloud_formats.contents import CloudContents, get_attribute_columns, split_columns
from egp3d.io.cloud_formats.table import (
    MAX_COLUMNS,
    MAX_FILE_BYTES,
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

logger = logging.getLogger(__name__)

_PADDING_PREFIX = "#"  # of the names that pypcd4 gives to PCL's "_" fields


def read_pcd(path: Path, column_names: Sequence[str] | None = None) -> PointTable:
    """Read an ASCII, binary or compressed PCD file. The header's sizes are checked before anything is allocated."""
    with path.open("rb") as stream:
        header = read_header_lines(stream, "DATA")
        metadata = _parse_header(header)
        records = _read_records(stream, metadata, path.stat().st_size - stream.tell())
    check_complete(metadata.points, len(records))
    is_organized = min(metadata.height, metadata.width) > 1 and metadata.height * metadata.width == len(records)
    return make_table(
        records[[name for name in records.dtype.names or () if not name.startswith(_PADDING_PREFIX)]],
        (metadata.height, metadata.width) if is_organized else None,
        is_from_egp3d=SIGNATURE in header[0],
    )


def is_organized_color_pcd(path: Path, max_pixels: int) -> bool:
    """Whether `path` is a PCD file whose header declares colors and a grid of up to `max_pixels`."""
    if path.suffix.lower() != ".pcd":
        return False
    try:
        with path.open("rb") as stream:
            metadata = _parse_header(read_header_lines(stream, "DATA"))
    except (OSError, ValueError):  # reading it as a cloud reports the cause
        return False
    has_grid = min(metadata.height, metadata.width) > 1 and metadata.points <= max_pixels
    return has_grid and not {"rgb", "rgba"}.isdisjoint(metadata.fields)


def write_pcd(stream: BinaryIO, contents: CloudContents, text: bool, progress: PointCountCallback) -> None:
    """Write a cloud, which is organized if `contents` has a grid shape."""
    if contents.points.dtype == np.float64 and not text:
        logger.warning("Writing the PCD file as ASCII, because Open3D reads binary double-precision points as zeros.")
        text = True
    columns = split_columns(contents.points, "x", "y", "z")
    if contents.colors is not None:
        red, green, blue = contents.colors.T.astype(np.uint32)
        columns["rgb"] = red << 16 | green << 8 | blue
    columns |= split_columns(contents.normals, "normal_x", "normal_y", "normal_z") | get_attribute_columns(contents)
    height, width = contents.grid_shape or (1, len(contents.points))
    header = [
        *(f"# {comment}" for comment in contents.comments),
        "VERSION 0.7",
        "FIELDS " + " ".join(columns),
        "SIZE " + " ".join(str(column.itemsize) for column in columns.values()),
        "TYPE " + " ".join(column.dtype.kind.upper() for column in columns.values()),
        "COUNT" + " 1" * len(columns),
        f"WIDTH {width}",
        f"HEIGHT {height}",
        "VIEWPOINT 0 0 0 1 0 0 0",
        f"POINTS {len(contents.points)}",
        f"DATA {'ascii' if text else 'binary'}",
    ]
    write_header_lines(stream, header)
    write_rows(stream, columns, text, progress)


def _parse_header(lines: Sequence[str]) -> Any:
    """Return pypcd4's `MetaData`. VERSION is skipped, and COUNT is optional, as in files before version 0.7."""
    import pypcd4

    entries = {line.split()[0].upper(): " ".join(line.split()[1:]) for line in lines if not line.startswith("#")}
    entries.pop("VERSION", None)
    entries.setdefault("COUNT", " ".join("1" for _ in entries.get("FIELDS", "").split()))
    metadata = pypcd4.MetaData.parse_header([f"{key} {value}" for key, value in entries.items()])
    check_point_count(metadata.points)
    if sum(metadata.count) > MAX_COLUMNS:
        raise InputError(
            f"The header declares {sum(metadata.count):,} values per point, over the limit of {MAX_COLUMNS:,}. "
            "Check its COUNT line."
        )
    return metadata


def _read_records(stream: BinaryIO, metadata: Any, data_bytes: int) -> Array:
    import lzf

    record_type = metadata.build_dtype()
    if not metadata.points:
        return np.zeros(0, record_type)
    if metadata.data.value == "ascii":
        # Floats are parsed as doubles: survey coordinates are often declared as F4, yet printed in full.
        return np.loadtxt(stream, [(name, "f8") for name in record_type.names], ndmin=1)
    if metadata.data.value == "binary":
        return np.fromfile(stream, record_type, min(metadata.points, data_bytes // record_type.itemsize))
    compressed_bytes, byte_count = struct.unpack("<II", stream.read(8))
    if byte_count > MAX_FILE_BYTES:
        raise InputError("The file unpacks to over the limit of 1 GB. Crop or thin the cloud first.")
    # Compressed data is stored field by field, and PCL leaves the padding fields out of it.
    has_padding = byte_count == metadata.points * record_type.itemsize
    names = [name for name in record_type.names if has_padding or not name.startswith(_PADDING_PREFIX)]
    record_type = np.dtype([(name, record_type[name]) for name in names])
    check_complete(metadata.points, byte_count // record_type.itemsize)
    data = lzf.decompress(stream.read(min(compressed_bytes, data_bytes)), byte_count)
    records = np.empty(metadata.points, record_type)
    offset = 0
    for _, group in itertools.groupby(names, lambda name: re.sub(r"__\d{4}$", "", name)):
        field_names = list(group)  # a field with a COUNT above 1 has several
        values = np.frombuffer(data, record_type[field_names[0]], len(records) * len(field_names), offset)
        for index, name in enumerate(field_names):
            records[name] = values[index :: len(field_names)]
        offset += values.nbytes
    return records
