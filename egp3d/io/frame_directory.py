"""Frame directories, sequences of them, and bare pairs of images."""

import json
import re
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from egp3d.core.depth_encoding import choose_depth_unit, encode_depth
from egp3d.core.frame import Frame
from egp3d.core.intrinsics import Intrinsics
from egp3d.core.plausibility import check_aligned_intrinsics, check_float_depth_scale, check_rig_intrinsics
from egp3d.core.rig import MAX_DEPTH_PIXELS, Rig
from egp3d.errors import InputError
from egp3d.io.images import encode_png, read_color, read_depth, read_image
from egp3d.io.json_file import read_json
from egp3d.utils.arrays import validate_finite
from egp3d.utils.filesystem import add_path_to_errors, natural_sort_key, write_atomically

FORMAT = 1
_DEFAULT_DEPTH_UNIT_M = 0.0001  # for a frame that has no unit of its own
_METADATA = "frame.json"
_DEPTH = "depth.png"
_COLOR = "color.png or color.jpg"
_INFRARED = "ir.png"
_FILE_PATTERNS = {
    _METADATA: r"frame\.json",
    _DEPTH: r"depth\.png",
    _COLOR: r"colou?r\.(png|jpe?g)",
    _INFRARED: r"ir\.png",
}

StrPath = str | PathLike[str]


def find_frames(path: StrPath) -> list[Path]:
    """Return the frame directories that `path` names: itself, its parent, or its children in natural order."""
    path = Path(path)
    with add_path_to_errors(path):
        if not path.exists():
            raise InputError("Nothing has that name. Give a frame directory, a recording, a camera, or 'demo'.")
        if path.is_file():
            if not _is_in_frame_directory(path):
                raise InputError(
                    "This file is not part of a frame directory. Give a directory with depth.png, a colour image and "
                    "frame.json, or open a depth image together with its colour image, intrinsics and unit."
                )
            return [path.parent]
        if _is_frame_directory(path):
            return [path]
        directories = [
            child
            for child in path.iterdir()
            if not child.name.startswith(".") and child.is_dir() and _is_frame_directory(child)
        ]
        if not directories:
            raise InputError(f"No frames here. A frame directory holds {_DEPTH}, {_COLOR}, and {_METADATA}.")
    return sorted(directories, key=natural_sort_key)


def is_bare_image(path: Path) -> bool:
    """Whether `path` is an image that no frame.json describes."""
    is_image = re.fullmatch(r"\.(png|jpe?g|tiff?|bmp|p[gp]m|exr|raw)", path.suffix, re.IGNORECASE)
    return bool(is_image) and path.is_file() and not _is_in_frame_directory(path)


def read_frame(folder: StrPath) -> Frame:
    """Read a frame directory."""
    directory = Path(folder)
    with add_path_to_errors(directory):
        files = _list_frame_files(directory)
        if missing_names := [name for name in (_METADATA, _DEPTH, _COLOR) if name not in files]:
            raise InputError(f"There is no {', and no '.join(missing_names)}. Add it to the frame directory.")
    with add_path_to_errors(files[_METADATA]):
        metadata = read_json(files[_METADATA], FORMAT)
        rig = Rig.from_dict(metadata)
        check_rig_intrinsics(rig)
        if metadata.get("depth_unit_m") is None:
            raise InputError('What is the depth unit? Add "depth_unit_m", in metres per step: 0.001 for millimetres.')
        depth_time_s, color_time_s = (
            None if metadata.get(key) is None else float(validate_finite(key, metadata[key]))
            for key in ("depth_time_s", "color_time_s")
        )
    raw = read_depth(files[_DEPTH])
    color = read_color(files[_COLOR])
    infrared = read_image(files[_INFRARED], MAX_DEPTH_PIXELS) if _INFRARED in files else None
    with add_path_to_errors(directory):
        unit_m = metadata["depth_unit_m"]
        return Frame.from_raw(
            raw, unit_m, color, rig, infrared=infrared, depth_time_s=depth_time_s, color_time_s=color_time_s
        )


def read_pair(
    depth: StrPath, color: StrPath, depth_unit_m: float, camera: Rig | Sequence[float], **optional: Any
) -> Frame:
    """Read a depth image (16-bit or float, in multiples of `depth_unit_m`) and a colour image.

    `camera` is a whole rig, or (fx, fy, cx, cy) of the depth image when the two images are aligned.
    """
    raw = read_depth(Path(depth))
    image = read_color(Path(color))
    rig = camera if isinstance(camera, Rig) else make_aligned_rig(camera, raw.shape, image.shape)
    check_rig_intrinsics(rig)
    frame = Frame.from_raw(raw, depth_unit_m, image, rig, **optional)
    if raw.dtype.kind == "f":
        with add_path_to_errors(Path(depth)):
            check_float_depth_scale(frame.depth, depth_unit_m)
    return frame


def write_frame(frame: Frame, folder: StrPath) -> None:
    """Write a new frame directory, losslessly if the frame knows its depth unit. It never overwrites."""
    files = encode_frame_files(frame)
    with write_atomically(folder) as temporary_path:
        temporary_path.mkdir()
        for name, data in files.items():
            (temporary_path / name).write_bytes(data)


def encode_frame_files(frame: Frame) -> dict[str, bytes]:
    """Return the contents of a frame directory, by file name."""
    depth_m = frame.rig.invert_depth_correction(frame.depth)
    unit_m = choose_depth_unit(depth_m, frame.depth_unit_m or _DEFAULT_DEPTH_UNIT_M)
    files = {_DEPTH: encode_png(encode_depth(depth_m, unit_m)), "color.png": encode_png(frame.color)}
    if frame.infrared is not None:
        files[_INFRARED] = encode_png(frame.infrared)
    metadata: dict[str, Any] = {"format": FORMAT, "depth_unit_m": unit_m}
    if frame.depth_time_s is not None:
        metadata["depth_time_s"] = frame.depth_time_s
    if frame.color_time_s is not None:
        metadata["color_time_s"] = frame.color_time_s
    files[_METADATA] = json.dumps(metadata | frame.rig.to_dict(), indent=1).encode()
    return files


def make_aligned_rig(intrinsics: Sequence[float], depth_shape: Sequence[int], color_shape: Sequence[int]) -> Rig:
    """Return the rig of aligned images, from the depth image's (fx, fy, cx, cy) and the shapes of both."""
    if len(intrinsics) != 4:
        raise InputError(f"The intrinsics have {len(intrinsics)} numbers. Give four: fx, fy, cx, cy.")
    fx, fy, cx, cy = intrinsics
    camera = Intrinsics(depth_shape[1], depth_shape[0], fx, fy, cx, cy)
    color_height, color_width = color_shape[:2]
    if abs(color_width / color_height * camera.height / camera.width - 1) > 0.01:
        raise InputError(
            f"Depth is {camera.width}x{camera.height} and colour {color_width}x{color_height}, so they are "
            "not aligned. Give a rig.json with both cameras and their pose."
        )
    rig = Rig(camera, camera.resize(color_width, color_height))
    check_aligned_intrinsics(rig)
    return rig


def _get_file_role(path: Path) -> str | None:
    """Return the key of `_FILE_PATTERNS` that the name of `path` matches."""
    return next((role for role, pattern in _FILE_PATTERNS.items() if re.fullmatch(pattern, path.name, re.I)), None)


def _is_in_frame_directory(path: Path) -> bool:
    return bool(_get_file_role(path)) and _METADATA in map(_get_file_role, path.parent.iterdir())


def _is_frame_directory(directory: Path) -> bool:
    return any(_get_file_role(path) in (_METADATA, _DEPTH) for path in directory.iterdir())


def _list_frame_files(directory: Path) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for path in sorted(directory.iterdir()):
        if role := _get_file_role(path):
            if role in files:
                raise InputError(f"Both {files[role].name} and {path.name} are here. Keep only the right one.")
            files[role] = path
    return files
