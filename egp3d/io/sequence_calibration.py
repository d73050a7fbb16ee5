"""Finds the calibration and depth unit of a directory of images, in the files beside them."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from egp3d.core.intrinsics import Intrinsics
from egp3d.core.rig import Rig
from egp3d.errors import InputError
from egp3d.io.frame_listing import list_by_lower_name
from egp3d.io.images import read_color, read_depth
from egp3d.io.json_file import read_json
from egp3d.io.rig_file import read_rig
from egp3d.io.source_options import SourceOptions
from egp3d.utils.arrays import Array, validate_finite
from egp3d.utils.filesystem import add_path_to_errors

_MILLIMETRE = 0.001
_MAX_TEXT_BYTES = 100_000
_CALIBRATION_NAME = re.compile(
    r"(?!.*(pose|traj|extrinsic))(.*(intrinsic|camera|calib).*|rig|(cam_)?k)\.(json|ya?ml|txt)"
)
_3DMATCH_NAME = "camera-intrinsics.txt"  # lies beside the directories of a scene's sequences
_7SCENES_DEPTH_NAME = re.compile(r"frame-\d+\.depth\.(png|pgm)", re.IGNORECASE)


class SequenceCalibration(NamedTuple):
    camera: Rig | Sequence[float]  # as `read_pair` takes it
    depth_unit_m: float
    notes: list[str]


class _CalibrationFile(NamedTuple):
    camera: Rig | Sequence[float]
    depth_unit_m: float | None = None  # if the file states it
    convention: str | None = None  # the name of a format whose depth is in millimetres by default


def find_sequence_calibration(
    directory: Path, options: SourceOptions, depth_path: Path, color_path: Path
) -> SequenceCalibration:
    """Return the calibration from `options`, completed from the files. The paths are those of the first frame."""
    if options.camera is not None and options.depth_unit_m:
        return SequenceCalibration(options.camera, options.depth_unit_m, [])
    depth = read_depth(depth_path)
    stored = _read_stored_calibration(directory, depth.shape, color_path)
    camera = options.camera or (stored.camera if stored else None)
    if camera is None:
        raise InputError(
            f"{directory} has no intrinsics. Add --intrinsics FX,FY,CX,CY or --rig FILE, or put a rig.json in it."
        )
    if unit_m := options.depth_unit_m or (stored.depth_unit_m if stored else None):
        return SequenceCalibration(camera, unit_m, [])
    if depth.dtype.kind == "f":
        return SequenceCalibration(camera, 1.0, ["Floating-point depth is read in metres."])
    convention = stored.convention if stored else None
    if convention is None and _7SCENES_DEPTH_NAME.fullmatch(depth_path.name):
        convention = "7-Scenes"
    if convention is None:
        raise InputError(
            f"What unit is the depth in {directory} in? Add --depth-unit, in metres per step: 0.001 for millimetres. "
            'Or add "depth_unit_m" to a rig.json in it.'
        )
    return SequenceCalibration(camera, _MILLIMETRE, [f"Depth is read in millimetres, as is usual for {convention}."])


def _read_stored_calibration(directory: Path, depth_shape: Sequence[int], color_path: Path) -> _CalibrationFile | None:
    entries = list_by_lower_name(directory)
    for name in ("intrinsic", "intrinsics"):
        if name in entries and entries[name].is_dir():
            entries |= list_by_lower_name(entries[name])
    if "rig.json" in entries:
        return _read_calibration_file(entries["rig.json"], depth_shape)
    if {"intrinsic_depth.txt", "intrinsic_color.txt"} <= entries.keys():
        return _read_scannet_calibration(entries, depth_shape, read_color(color_path).shape)
    paths = sorted(path for name, path in entries.items() if _CALIBRATION_NAME.fullmatch(name))
    if len(paths) > 1:
        names = ", ".join(path.name for path in paths[:5])
        raise InputError(
            f"{directory} has {len(paths)} calibration files ({names}). Keep one, or add --depth-unit with --rig or "
            "--intrinsics."
        )
    path = paths[0] if paths else directory.parent / _3DMATCH_NAME
    return _read_calibration_file(path, depth_shape) if path.is_file() else None


def _read_calibration_file(path: Path, depth_shape: Sequence[int]) -> _CalibrationFile:
    suffix = path.suffix.lower()
    if suffix == ".txt":
        return _CalibrationFile(_read_pinhole(path), convention="3DMatch" if path.name == _3DMATCH_NAME else None)
    rig = read_rig(path)
    if suffix != ".json":
        return _CalibrationFile(rig)
    with add_path_to_errors(path):
        data = read_json(path)
        unit_m = None
        if data.get("depth_unit_m") is not None:
            unit_m = float(validate_finite("depth_unit_m", data["depth_unit_m"]))
        if "intrinsic_matrix" not in data:
            return _CalibrationFile(rig, unit_m)
        if unit_m is None and data.get("depth_scale"):  # Open3D's RealSense metadata has steps per metre
            unit_m = 1 / float(validate_finite("depth_scale", data["depth_scale"]))
    if (rig.depth.height, rig.depth.width) != tuple(depth_shape):
        return _CalibrationFile(rig, unit_m, "Open3D")  # reading a frame reports the two sizes
    pinhole = rig.depth.fx, rig.depth.fy, rig.depth.cx, rig.depth.cy  # also fits aligned color of another size
    return _CalibrationFile(pinhole, unit_m, "Open3D")


def _read_scannet_calibration(
    entries: dict[str, Path], depth_shape: Sequence[int], color_shape: Sequence[int]
) -> _CalibrationFile:
    for name in ("extrinsic_depth.txt", "extrinsic_color.txt"):
        if name in entries and not np.allclose(matrix := _read_matrix(entries[name]), np.eye(len(matrix)), atol=1e-4):
            raise InputError(
                f"{entries[name]}: Expected the identity matrix, as in ScanNet's aligned scans. Give the cameras' "
                "relative pose in --rig, and add --depth-unit."
            )
    depth = Intrinsics(depth_shape[1], depth_shape[0], *_read_pinhole(entries["intrinsic_depth.txt"]))
    color = Intrinsics(color_shape[1], color_shape[0], *_read_pinhole(entries["intrinsic_color.txt"]))
    return _CalibrationFile(Rig(depth, color), convention="ScanNet")


def _read_pinhole(path: Path) -> tuple[float, float, float, float]:
    """Return (fx, fy, cx, cy) from a text file with a row-major camera matrix."""
    matrix = _read_matrix(path)
    if matrix[2, :3].tolist() != [0, 0, 1]:
        raise InputError(f"{path}: Expected a camera matrix whose third row is 0 0 1; got {matrix[2, :3].tolist()}.")
    return float(matrix[0, 0]), float(matrix[1, 1]), float(matrix[0, 2]), float(matrix[1, 2])


def _read_matrix(path: Path) -> Array:
    """Return the 3x3 or 4x4 matrix in a text file. Lines that do not start with a number are skipped."""
    with add_path_to_errors(path):
        if path.stat().st_size > _MAX_TEXT_BYTES:
            raise InputError(f"The file is over the limit of {_MAX_TEXT_BYTES:,} bytes for a matrix.")
        lines = path.read_text("utf-8-sig", "replace").splitlines()
        cells = [cell for line in lines if re.match(r"\s*[-+.\d]", line) for cell in re.findall(r"[^\s,;]+", line)]
        if len(cells) not in (9, 16):
            raise InputError(f"Expected the 9 or 16 numbers of a matrix, with decimal points; got {len(cells)} values.")
        return validate_finite("The matrix", cells, 1).reshape(3 if len(cells) == 9 else 4, -1)
