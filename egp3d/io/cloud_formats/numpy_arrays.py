"""NPY and NPZ files."""

import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from egp3d.errors import InputError
from egp3d.io.cloud_formats.column_names import MAX_UNNAMED_COLUMNS
from egp3d.io.cloud_formats.contents import FORMAT, CloudContents, split_columns
from egp3d.io.cloud_formats.table import MAX_FILE_BYTES, PointCountCallback, PointTable, make_table
from egp3d.io.format_version import check_format_version
from egp3d.utils.arrays import Array

_VECTOR_NAMES = {"colors": ("red", "green", "blue"), "normals": ("nx", "ny", "nz")}


def read_npy(path: Path, column_names: Sequence[str] | None = None) -> PointTable:
    """Read a structured array, an (N, C) or (C, N) table, or an (H, W, C) organized cloud."""
    return _convert_array(np.load(path, mmap_mode="r", allow_pickle=False), column_names)


def read_npz(path: Path, column_names: Sequence[str] | None = None) -> PointTable:
    """Read `points`, and any of `colors`, `normals` and other arrays that have one value per point."""
    with zipfile.ZipFile(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_FILE_BYTES:
            raise InputError("The file unpacks to over the limit of 1 GB. Crop or thin the cloud first.")
    with np.load(path, allow_pickle=False) as arrays:
        if "points" not in arrays:
            raise InputError("There is no array named 'points'. Save it under that name, or as a .npy file.")
        is_from_egp3d = {"format", "unit", "frame"} <= set(arrays)
        if is_from_egp3d:
            check_format_version(arrays["format"].item(), FORMAT)
        table = _convert_array(arrays["points"], column_names)
        if column_names or table.names or len(table.columns) != 3:
            return table
        columns = dict(zip("xyz", table.columns, strict=True))
        point_count = len(columns["x"])
        for name in arrays:
            try:
                array = arrays[name]
            except ValueError:  # pickled objects, which are never loaded
                continue
            if name in _VECTOR_NAMES and array.size in (3 * point_count, 4 * point_count) and point_count:
                vectors = _convert_array(array, _VECTOR_NAMES[name], is_geometry=False).columns
                columns |= split_columns(np.column_stack(vectors[:3]), *_VECTOR_NAMES[name])
            elif array.shape == (point_count,) and array.dtype.kind in "biuf":
                columns.setdefault(name, array)
    return PointTable(list(columns.values()), list(columns), table.grid_shape, is_from_egp3d=is_from_egp3d)


def write_npz(stream: BinaryIO, contents: CloudContents, text: bool, progress: PointCountCallback) -> None:
    """Write each array of `contents` under its name."""
    arrays: dict[str, Any] = {
        "format": FORMAT,
        "unit": contents.unit,
        "frame": contents.axes,
        "points": contents.points,
        "colors": contents.colors,
        "colored": contents.colored,
        "normals": contents.normals,
        "mask": contents.mask,
        "model": contents.model_name,
    }
    reserved_names = {*arrays, "file", "allow_pickle"}  # the last two are parameters of `np.savez`
    arrays |= {f"{name}_" if name in reserved_names else name: array for name, array in contents.attributes.items()}
    np.savez(stream, **{name: array for name, array in arrays.items() if array is not None})
    progress(len(contents.points))


def _convert_array(array: Array, column_names: Sequence[str] | None, is_geometry: bool = True) -> PointTable:
    if array.dtype.names:
        return make_table(array.ravel(), (array.shape[0], array.shape[1]) if array.ndim == 2 else None)
    max_columns = max(MAX_UNNAMED_COLUMNS, len(column_names or ()))
    if array.ndim >= 2 and array.shape[-1] > max_columns:
        array = np.moveaxis(array, 0 if len(array) > 1 else 1, -1)  # channels first, perhaps in a batch of one
    elif array.ndim == 2 and len(array) == 3 and array.shape[1] > 10 and not column_names:
        array = array.T
    is_color_image = is_geometry and array.ndim == 3 and array.dtype == np.uint8
    if array.ndim < 2 or not 3 <= array.shape[-1] <= max_columns or array.dtype.kind not in "iuf" or is_color_image:
        raise InputError(
            f"Expected a row for each point, starting with x, y and z; got a {array.dtype} array with axes of "
            f"{sorted(array.shape)}. For a depth image, add --color, --depth-unit, and --intrinsics or --rig."
        )
    grid_shape = (array.shape[0], array.shape[1]) if array.ndim == 3 else None
    return PointTable(list(array.reshape(-1, array.shape[-1]).T), None, grid_shape)
