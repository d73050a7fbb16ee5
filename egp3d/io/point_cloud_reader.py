"""Reading cloud files. A new format takes a module in `cloud_formats` and a line in `_READERS`."""

import logging
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np

from egp3d.core.point_cloud import PointCloud
from egp3d.errors import InputError
from egp3d.io.cloud_formats import column_names as standard
from egp3d.io.cloud_formats.numpy_arrays import read_npy, read_npz
from egp3d.io.cloud_formats.pcd import read_pcd
from egp3d.io.cloud_formats.ply import read_ply
from egp3d.io.cloud_formats.table import MAX_FILE_BYTES, PointTable
from egp3d.io.cloud_formats.text import read_text
from egp3d.utils.arrays import Array, set_readonly
from egp3d.utils.filesystem import add_path_to_errors
from egp3d.utils.text import format_count

logger = logging.getLogger(__name__)

_TEXT_FORMATS = ("xyz", "csv", "tsv", "txt", "pts", "asc", "xyzrgb", "xyzn")
_READERS: dict[str, Callable[[Path, Sequence[str] | None], PointTable]] = {
    "ply": read_ply,
    "pcd": read_pcd,
    "npy": read_npy,
    "npz": read_npz,
    **dict.fromkeys(_TEXT_FORMATS, read_text),
}
READABLE_FORMATS = tuple(_READERS)

# A cloud is stored relative to its center when float32 would blur it: if it is far from zero for its size, or if its
# coordinates are so large that float32 steps exceed a thousandth of their unit.
_MAX_DISTANCE_TO_SIZE = 1000
_MAX_FLOAT32_COORDINATE = 2**14


def is_cloud_file(path: str | PathLike[str]) -> bool:
    """Whether `path` has the extension of a readable cloud format."""
    return Path(path).suffix.lower()[1:] in _READERS and not Path(path).is_dir()


def read_cloud(path: str | PathLike[str], columns: str | Sequence[str] | None = None) -> PointCloud:
    """Read a cloud in the file's own unit and axes, with its colors, normals and other per-point attributes.

    `columns` names the file's columns in order, such as "id,x,y,z,r,g,b"; "_" skips one. It is needed where the file
    does not name them and their values are ambiguous. Points that are not finite are left out, as are the (0, 0, 0)
    points that sensors write for pixels without depth.
    """
    path = Path(path)
    table = read_point_table(path, columns)
    values = dict(zip(table.names or (), table.columns, strict=True))
    coordinates = [values.pop(name) for name in standard.COORDINATES]
    is_valid = np.isfinite(coordinates[0]) & np.isfinite(coordinates[1]) & np.isfinite(coordinates[2])
    is_zero = (coordinates[0] == 0) & (coordinates[1] == 0) & (coordinates[2] == 0)
    if not (table.is_mesh or table.is_from_egp3d) and _are_placeholders(is_zero, coordinates, is_valid):
        logger.warning("%s: Leaving out %s at (0, 0, 0).", path, format_count(int(is_zero.sum()), "invalid point"))
        is_valid &= ~is_zero
    if not is_valid.all():
        coordinates = [column[is_valid] for column in coordinates]
        values = {name: column[is_valid] for name, column in values.items()}

    origin = _choose_origin(coordinates)
    points = _stack_columns(coordinates, origin)
    colors = pop_colors(values)
    normals = None
    if values.keys() >= set(standard.NORMALS):
        normals = _stack_columns([values.pop(name) for name in standard.NORMALS], np.zeros(3))
    own_fields = {name: values.pop(name, None) for name in ("colored", "confidence", "filled") if table.is_from_egp3d}
    return PointCloud(
        points,
        colors,
        colored=own_fields.get("colored"),
        confidence=own_fields.get("confidence"),
        filled=own_fields.get("filled"),
        origin=origin,
        normals=normals,
        attributes={name: _narrow_type(column) for name, column in values.items()},
    )


def read_point_table(path: Path, columns: str | Sequence[str] | None = None) -> PointTable:
    """Read every row of a cloud file. The columns have unique, normalized names, which include x, y and z."""
    names = columns.replace(",", " ").split() if isinstance(columns, str) else columns
    file_format = path.suffix.lower()[1:]
    with add_path_to_errors(path):
        if file_format not in _READERS:
            raise InputError(f"'{path.suffix}' is not a cloud format. Use {', '.join(READABLE_FORMATS[:6])}.")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError("The file is over the limit of 1 GB. Crop or thin the cloud first.")
        try:
            with warnings.catch_warnings(action="ignore"):
                table = _READERS[file_format](path, names)
        except (InputError, OSError, MemoryError):
            raise
        except Exception as error:  # each parser has its own types
            cause = " ".join(str(error).split())[:80]
            raise InputError(f"This is not a whole {file_format.upper()} file ({cause}). Export it again.") from error
        if names and file_format not in _TEXT_FORMATS:  # the text reader has applied them, to skip non-numeric columns
            if len(names) > len(table.columns):
                raise InputError(f"{len(names)} column names were given, but there are {len(table.columns)} columns.")
            table = replace(table, columns=table.columns[: len(names)], names=names)
        elif table.names is None:
            table = replace(table, names=standard.infer_column_names(table.columns, is_pts=file_format == "pts"))
        return _normalize_names(table)


def pop_colors(values: dict[str, Array]) -> Array | None:
    """Remove the color columns from `values`, which has normalized names, and return them as (N, 3) uint8 RGB."""
    if values.keys() >= set(standard.COLORS):
        for name in values.keys() & {"alpha", "a"}:
            if len(values[name]) and values[name].min() == values[name].max() and values[name][0] in (1, 255):
                del values[name]  # an opaque alpha channel carries no information
        return _scale_colors([values.pop(name) for name in standard.COLORS])
    if standard.PACKED_COLOR not in values:
        return None
    packed = values.pop(standard.PACKED_COLOR)
    # PCL stores the bits of 0xAARRGGBB in a float. Other programs store that integer's value.
    if packed.dtype.kind == "f" and not ((np.abs(packed) < 2**32).all() and np.array_equal(packed, packed.round())):
        packed = packed.astype(np.float32, copy=False).view(np.uint32)
    packed = packed.astype(np.int64)
    return np.column_stack([(packed >> shift).astype(np.uint8) for shift in (16, 8, 0)])


def _normalize_names(table: PointTable) -> PointTable:
    original_names = table.names or ()
    columns: dict[str, Array] = {}
    for index, name in enumerate(standard.normalize_column_names(original_names)):
        if original_names[index] == standard.SKIPPED_COLUMN:
            continue
        if name in columns and standard.is_essential_column(name):
            raise InputError(f"Two columns could be {name}. {standard.COLUMNS_HINT}")
        if not name or name in columns:
            name = f"{name or 'column'}_{index + 1}"
        columns[name] = table.columns[index]
    if not standard.has_coordinates(list(columns)):
        raise InputError(
            f"No columns are named x, y and z; there are {', '.join(original_names)[:80]}. {standard.COLUMNS_HINT}"
        )
    return replace(table, columns=list(columns.values()), names=list(columns))


def _are_placeholders(is_zero: Array, coordinates: Sequence[Array], is_valid: Array) -> bool:
    """Whether the points at (0, 0, 0) are repeated, or far from the surface that the others sample."""
    neighbor_count = 20
    zero_count = int(is_zero.sum())
    if zero_count != 1 or np.count_nonzero(is_valid) <= 2 * neighbor_count:
        return zero_count > 1
    squared_distances = np.zeros(len(is_zero))
    for column in coordinates:
        squared_distances += np.square(column, dtype=float)
    nearest = np.partition(squared_distances, (1, neighbor_count))  # NaN sorts last
    return bool(nearest[neighbor_count] < 1.5**2 * nearest[1])


def _choose_origin(coordinates: Sequence[Array]) -> Array:
    if not len(coordinates[0]):
        return np.zeros(3)
    bounds = np.array([(column.min(), column.max()) for column in coordinates], float)
    size = np.ptp(bounds, axis=1).max()
    distance = np.abs(bounds).max()
    if size > 0 and (distance > _MAX_DISTANCE_TO_SIZE * size or distance > max(_MAX_FLOAT32_COORDINATE, 2 * size)):
        return np.asarray(bounds.mean(1))
    return np.zeros(3)


def _stack_columns(columns: Sequence[Array], origin: Array) -> Array:
    """Return three columns minus `origin` as (N, 3) float32, without a double-precision copy of all three."""
    vectors = np.empty((len(columns[0]), 3), np.float32)
    for axis, column in enumerate(columns):
        np.subtract(column, origin[axis], out=vectors[:, axis], casting="same_kind")
    return set_readonly(vectors)


def _scale_colors(channels: Sequence[Array]) -> Array:
    """Channels run from 0 to 1, which filtering may overshoot, or to 255, or to 65535."""
    max_value = max(float(np.fmax.reduce(channel, initial=0)) for channel in channels)
    full_scale = 255 if max_value < 512 else 65535
    if channels[0].dtype.kind == "f" and max_value < 2:
        full_scale = 1
    return np.column_stack(
        [(np.nan_to_num(channel) * (255 / full_scale)).round().clip(0, 255).astype(np.uint8) for channel in channels]
    )


def _narrow_type(column: Array) -> Array:
    """Return a copy in a type that PLY and PCD have. Text is parsed as float64, which only large values need."""
    if column.dtype.kind == "b":
        return column.astype(np.uint8)
    if column.itemsize < 8 and column.dtype != np.float16:
        return column.astype(column.dtype.newbyteorder("="))
    with np.errstate(over="ignore"):
        narrowed = column.astype(np.float32)
    fits = not (np.abs(narrowed) > 1000).any() or np.array_equal(narrowed, column, equal_nan=True)
    return narrowed if fits else column.astype(np.float64)
