"""Calibrations from other tools: OpenCV, ROS camera_info, iai_kinect2, Kalibr and Open3D."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from egp3d.core.intrinsics import Intrinsics
from egp3d.core.rig import DEPTH_BIAS_FIELDS, Rig
from egp3d.errors import InputError
from egp3d.geometry.transforms import make_transform
from egp3d.io.calibration_yaml import YAML_SUFFIXES, read_numbers, read_yaml
from egp3d.utils.arrays import Array
from egp3d.utils.filesystem import add_path_to_errors

_LENS_MODELS = {
    **dict.fromkeys(("plumb_bob", "rational_polynomial", "brown", "radtan", "none"), "brown"),
    **dict.fromkeys(("equidistant", "fisheye", "kannala_brandt"), "fisheye"),
}
_DEPTH_WORDS = {"depth", "ir", "infra", "infra1", "infrared"}
_COLOR_WORDS = {"color", "colour", "rgb"}
_SECOND_IMAGER_WORDS = {"infra2", "ir2", "right"}  # a stereo camera's depth is in its first imager's frame
_FILE_NAME_WORDS = {"depth": _DEPTH_WORDS, "color": _COLOR_WORDS, "pose": {"pose", "extrinsics"}}
_KINECT2_IMAGE_SIZES = {"calib_ir": (512, 424), "calib_color": (1920, 1080)}  # iai_kinect2 stores none


def parse_opencv_stereo(data: Mapping[str, Any]) -> Rig:
    """Parse `stereoCalibrate`'s M1, D1, M2, D2, R and T. Camera 1 is depth, and T is in metres."""
    return _make_rig(_parse_camera(data, "1"), _parse_camera(data, "2"), data)


def parse_open3d_intrinsics(data: Mapping[str, Any]) -> Rig:
    """Parse a `PinholeCameraIntrinsic` or `PinholeCameraParameters`, as the rig of depth aligned with colour."""
    entry = data["intrinsic"] if isinstance(data.get("intrinsic"), dict) else data
    matrix = read_numbers(entry, ["intrinsic_matrix"], [9]).reshape(3, 3)
    if not matrix[:2, 2].any():  # Open3D writes column-major; files written by hand are often row-major
        matrix = matrix.T
    width, height = _read_image_size(entry, "")
    camera = Intrinsics(width, height, *_unpack_camera_matrix(matrix))
    return Rig(camera, camera)


def parse_kalibr_chain(data: Mapping[str, Any]) -> Rig:
    """Parse a camchain file. Each camera's `rostopic` says whether it is the depth or the colour camera."""
    entries: list[Mapping[str, Any]] = []
    while isinstance(entry := data.get(f"cam{len(entries)}"), dict):
        entries.append(entry)
    depth_index, color_index = _select_kalibr_cameras([str(entry.get("rostopic", "")) for entry in entries])
    camera_from_first = [np.eye(4)]
    for entry in entries[1 : max(depth_index, color_index) + 1]:
        camera_from_previous = read_numbers(entry, ["t_cn_cnm1"], [16]).reshape(4, 4)
        camera_from_first.append(camera_from_previous @ camera_from_first[-1])
    color_from_depth = camera_from_first[color_index] @ np.linalg.pinv(camera_from_first[depth_index])
    return Rig(_parse_kalibr_camera(entries[depth_index]), _parse_kalibr_camera(entries[color_index]), color_from_depth)


def read_rig_directory(directory: Path) -> Rig:
    """Read one YAML file each for the depth camera, the colour camera and the extrinsics.

    They may be ROS camera_info, OpenCV or iai_kinect2 files. The last adds a file with `depthShift` in millimetres.
    """
    paths = find_rig_files(directory)
    cameras = []
    for role in ("depth", "color"):
        with add_path_to_errors(paths[role]):
            data = read_yaml(paths[role])
            default_size = _KINECT2_IMAGE_SIZES.get(paths[role].stem.lower()) if "cameramatrix" in data else None
            cameras.append(_parse_camera(data, "", default_size))
    with add_path_to_errors(paths["pose"]):
        rig = _make_rig(cameras[0], cameras[1], read_yaml(paths["pose"]))
    if "shift" not in paths:
        return rig
    with add_path_to_errors(paths["shift"]):
        shift_mm = read_numbers(read_yaml(paths["shift"]), ["depthshift"], [1])[0]
        return replace(rig, depth_offset_m=shift_mm / 1000)


def find_rig_files(directory: Path) -> dict[str, Path]:
    """Return the "depth", "color" and "pose" files of a directory, and iai_kinect2's "shift" file if it has one."""
    files = sorted(
        path for path in directory.iterdir() if path.suffix.lower() in YAML_SUFFIXES and not path.name.startswith(".")
    )
    paths = {}
    by_stem = {path.stem.lower(): path for path in files}
    if {"calib_ir", "calib_depth"} <= by_stem.keys():
        paths["shift"] = by_stem["calib_depth"]
        files.remove(paths["shift"])
    for role, words in _FILE_NAME_WORDS.items():
        matches = [path for path in files if _split_words(path.stem) & words]
        if len(matches) != 1:
            cause = f"Both {matches[0].name} and {matches[1].name} are" if matches else f"There is no {role}.yaml"
            raise InputError(f"{cause} here. Expected one each of depth.yaml, color.yaml and pose.yaml.")
        paths[role] = matches[0]
    return paths


def _split_words(name: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", name.lower()))


def _select_kalibr_cameras(topics: Sequence[str]) -> tuple[int, int]:
    """Return the indices of the depth and the colour camera. Of two cameras, one recognized topic is enough."""
    words = [_split_words(topic) for topic in topics]
    candidates = [index for index in range(len(topics)) if not words[index] & _SECOND_IMAGER_WORDS]
    color = [index for index in candidates if words[index] & _COLOR_WORDS]
    depth = [index for index in candidates if words[index] & _DEPTH_WORDS and index not in color]
    unrecognized = [index for index in candidates if index not in color + depth]
    if color or depth:
        color, depth = color or unrecognized, depth or unrecognized
    if len(depth) != 1 or len(color) != 1:
        raise InputError(
            f"Expected one infrared and one colour camera; the rostopic entries are {list(topics)}. "
            "Put 'ir' in the depth camera's, and 'color' in the colour camera's, as in /ir/image_raw."
        )
    return depth[0], color[0]


def _parse_kalibr_camera(entry: Mapping[str, Any]) -> Intrinsics:
    projection = str(entry.get("camera_model", "pinhole")).strip().lower()
    if projection != "pinhole":
        raise InputError(f"camera_model is {projection!r}; expected pinhole. Use pinhole-radtan or pinhole-equi.")
    fx, fy, cx, cy = read_numbers(entry, ["intrinsics"], [4])
    width, height = read_numbers(entry, ["resolution"], [2])
    lens = _parse_lens_model(str(entry.get("distortion_model", "")))
    return Intrinsics(width, height, fx, fy, cx, cy, lens, read_numbers(entry, ["distortion_coeffs"], [4, 0]).tolist())


def _parse_lens_model(name: str) -> str:
    if (lens := _LENS_MODELS.get(name.strip().lower())) is None:
        raise InputError(f"Unknown distortion model {name!r}. Use {', '.join(_LENS_MODELS)}.")
    return lens


def _parse_camera(data: Mapping[str, Any], suffix: str, default_size: tuple[int, int] | None = None) -> Intrinsics:
    """Parse one camera. `suffix` is its number in a stereo file, and "" in a file of its own."""
    matrix = read_numbers(data, ["camera_matrix", "cameramatrix", "k", f"m{suffix}"], [9]).reshape(3, 3)
    fx, fy, cx, cy = _unpack_camera_matrix(matrix)
    terms = read_numbers(data, ["distortion_coefficients", "distortioncoefficients", "dist", f"d{suffix}"])
    if terms.any() and not (terms % 1).any():
        raise InputError(f"The distortion terms {terms.tolist()} are all integers. Change decimal commas to points.")
    width, height = _read_image_size(data, suffix, default_size)
    model = str(data.get(f"model{suffix}", data.get("distortion_model", ""))).strip()
    if len(terms) == 4 and not model and "fisheye_model" not in data:
        raise InputError("Four terms may be either lens model. Add 'distortion_model: plumb_bob' or 'equidistant'.")
    lens = "fisheye" if data.get("fisheye_model") == "1" else _parse_lens_model(model or "brown")
    if not terms[8:].any():  # OpenCV pads with thin prism and tilt terms
        terms = terms[:8]
    return Intrinsics(width, height, fx, fy, cx, cy, lens, terms.tolist())


def _unpack_camera_matrix(matrix: Array) -> tuple[float, float, float, float]:
    """Return fx, fy, cx and cy of a 3x3 camera matrix."""
    if np.tril(matrix, -1).any() or abs(matrix[2, 2] - 1) > 1e-6:
        raise InputError(
            f"The camera matrix is {matrix.tolist()}; expected the rows [fx, 0, cx], [0, fy, cy] and [0, 0, 1]. "
            "If it is column-major, transpose it, and check whether the rotation is too."
        )
    return matrix[0, 0], matrix[1, 1], matrix[0, 2], matrix[1, 2]


def _read_image_size(data: Mapping[str, Any], suffix: str, default: tuple[int, int] | None = None) -> tuple[Any, Any]:
    for width_key, height_key in ("image_width", "image_height"), ("width", "height"):
        if width_key in data:
            return read_numbers(data, [width_key], [1])[0], read_numbers(data, [height_key], [1])[0]
    keys = [f"size{suffix}", "img_size", "image_size"]
    if default and not any(key in data for key in keys):
        return default
    width, height = read_numbers(data, keys, [2])
    return width, height


def _make_rig(depth: Intrinsics, color: Intrinsics, data: Mapping[str, Any]) -> Rig:
    """Add the extrinsics in `data`, a rotation matrix or vector and a translation in metres, and any depth bias."""
    rotation = read_numbers(data, ["rotation", "r"], [9, 3])
    translation = read_numbers(data, ["translation", "t"], [3])
    if len(rotation) == 3:
        color_from_depth = make_transform(translation, rotation)
    else:
        color_from_depth = make_transform(translation)
        color_from_depth[:3, :3] = rotation.reshape(3, 3)
    bias = {key: read_numbers(data, [key], [1])[0] for key in DEPTH_BIAS_FIELDS if key in data}
    return Rig(depth, color, color_from_depth, **bias)
