"""Reading a rig in any supported format, and writing rig.json, OpenCV YAML and ROS camera_info."""

import json
import logging
import tempfile
from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from egp3d.core.intrinsics import Intrinsics
from egp3d.core.rig import Rig
from egp3d.errors import InputError, WriteError
from egp3d.io import rig_readers
from egp3d.io.calibration_yaml import YAML_SUFFIXES, read_yaml
from egp3d.io.json_file import FORMAT, read_json
from egp3d.utils.arrays import Array
from egp3d.utils.filesystem import add_path_to_errors, check_not_exists, write_atomically

logger = logging.getLogger(__name__)

# The parser of each file format, under a top-level key that identifies it. A JSON file with none is a rig.json.
_PARSERS: dict[str, Callable[[Mapping[str, Any]], Rig]] = {
    "color_from_depth": Rig.from_dict,
    "m2": rig_readers.parse_opencv_stereo,
    "cam0": rig_readers.parse_kalibr_chain,
    "intrinsic_matrix": rig_readers.parse_open3d_intrinsics,
    "intrinsic": rig_readers.parse_open3d_intrinsics,
}
_EVIDENCE_KEYS = ("camera", "board", "summary", "rejected", "views", "factory")


def read_rig(path: str | PathLike[str]) -> Rig:
    """Read a calibration.

    `path` is a rig.json or frame.json, an OpenCV stereo YAML, a Kalibr camchain, an Open3D intrinsic JSON, or a
    directory of ROS camera_info or iai_kinect2 files.
    """
    path = Path(path)
    with add_path_to_errors(path):
        if path.is_dir():
            return rig_readers.read_rig_directory(path)
        data = _read_mapping(path)
        for key, parse in _PARSERS.items():
            if key in data:
                logger.debug("Reading %s with %s", path, parse.__name__)
                return parse(data)
        if path.suffix.lower() in YAML_SUFFIXES:
            raise InputError(
                "This file does not hold both cameras: expected OpenCV's M1, D1, M2, D2, R and T, or Kalibr's cam0 "
                "and cam1. If each camera has its own file, give the directory with depth.yaml, color.yaml and "
                "pose.yaml."
            )
        return Rig.from_dict(data)


def read_rig_evidence(path: str | PathLike[str]) -> dict[str, Any]:
    """Return what is stored beside a rig: the camera's identifier, its factory values and the board detections."""
    path = Path(path)
    with add_path_to_errors(path):
        data = _read_mapping(rig_readers.find_rig_files(path)["pose"] if path.is_dir() else path)
    return {key: data[key] for key in _EVIDENCE_KEYS if key in data}


def write_rig(
    rig: Rig, path: str | PathLike[str], extra: Mapping[str, Any] | None = None, *, overwrite: bool = False
) -> None:
    """Write .json, .yml or .yaml for OpenCV, or without a suffix a directory of ROS camera_info.

    JSON also holds every entry of `extra`. The other formats hold only its "camera".
    """
    suffix = check_rig_path(Path(path), overwrite)
    extra = extra or {}
    identity = {"camera": str(extra["camera"])} if "camera" in extra else {}
    with write_atomically(path, overwrite=overwrite) as temporary_path:
        if suffix == ".json":
            temporary_path.write_text(format_rig_json({**rig.to_dict(), **extra}), encoding="utf-8")
        elif suffix:
            temporary_path.write_text(_format_opencv_yaml(rig, identity), encoding="utf-8")
        else:
            _write_ros_directory(rig, identity, temporary_path)


def format_rig_json(entries: Mapping[str, Any]) -> str:
    """Return a JSON object with the format version and `entries`, one per line."""
    lines = [
        f" {json.dumps(key)}: {json.dumps(value, allow_nan=False)}"
        for key, value in {"format": FORMAT, **entries}.items()
    ]
    return "{\n" + ",\n".join(lines) + "\n}\n"


def check_rig_path(path: Path, overwrite: bool) -> str:
    """Raise unless a rig can be written to `path`, and return its lower-case suffix. A directory is never replaced."""
    suffix = path.suffix.lower()
    if suffix not in (".json", *YAML_SUFFIXES, ""):
        raise InputError(f"{path} cannot hold a rig. End it in .json, in .yml for OpenCV, or in nothing for ROS.")
    try:
        if not (overwrite and suffix) or path.is_dir():
            check_not_exists(path)
        existing_parent = next(parent for parent in path.absolute().parents if parent.exists())
        tempfile.TemporaryFile(dir=existing_parent).close()
    except WriteError:
        raise
    except OSError as error:
        raise WriteError(f"Cannot write {path}: {error.strerror}. Choose a writable directory.") from error
    return suffix


def is_rig_path(path: Path) -> bool:
    """Return whether `path` names a rig's file or directory rather than frames."""
    if path.is_dir():
        return any(file.suffix.lower() in YAML_SUFFIXES for file in path.iterdir())
    return path.suffix.lower() in (".json", *YAML_SUFFIXES)


def to_ros_camera_model(camera: Intrinsics) -> tuple[str, Array, Array]:
    """Return ROS's name for the distortion model, its coefficients, and the 3x4 projection matrix."""
    if camera.lens == "fisheye":
        model, term_count = "equidistant", 4
    elif len(camera.distortion) <= 5:
        model, term_count = "plumb_bob", 5
    else:
        model, term_count = "rational_polynomial", 8
    terms = np.zeros(term_count)
    terms[: len(camera.distortion)] = camera.distortion
    projection = np.array([[camera.fx, 0, camera.cx, 0], [0, camera.fy, camera.cy, 0], [0, 0, 1, 0]])
    return model, terms, projection


def _read_mapping(path: Path) -> dict[str, Any]:
    return read_yaml(path) if path.suffix.lower() in YAML_SUFFIXES else read_json(path)


def _format_opencv_yaml(rig: Rig, identity: Mapping[str, str]) -> str:
    storage = cv2.FileStorage(".yml", cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)
    storage.write("format", FORMAT)
    for number, camera in enumerate((rig.depth, rig.color), 1):
        model, terms, projection = to_ros_camera_model(camera)
        storage.write(f"size{number}", np.array([[camera.width, camera.height]], np.int32))
        storage.write(f"model{number}", model)
        storage.write(f"M{number}", projection[:, :3])
        storage.write(f"D{number}", terms[None])
    storage.write("R", rig.color_from_depth[:3, :3].copy())
    storage.write("T", rig.color_from_depth[:3, 3:].copy())
    storage.write("depth_scale", rig.depth_scale)
    storage.write("depth_offset_m", rig.depth_offset_m)
    for key, value in identity.items():
        storage.write(key, value)
    return storage.releaseAndGetString()


def _write_ros_directory(rig: Rig, identity: Mapping[str, str], directory: Path) -> None:
    import yaml

    contents = {
        "depth": _to_camera_info("depth", rig.depth),
        "color": _to_camera_info("color", rig.color),
        "pose": {
            "format": FORMAT,
            "rotation": _to_ros_matrix(rig.color_from_depth[:3, :3]),
            "translation": _to_ros_matrix(rig.color_from_depth[:3, 3:]),
            "depth_scale": rig.depth_scale,
            "depth_offset_m": rig.depth_offset_m,
            **identity,
        },
    }
    directory.mkdir()
    for name, data in contents.items():
        text = yaml.safe_dump(data, default_flow_style=None, sort_keys=False)
        (directory / f"{name}.yaml").write_text(text, encoding="utf-8")


def _to_camera_info(name: str, camera: Intrinsics) -> dict[str, Any]:
    model, terms, projection = to_ros_camera_model(camera)
    return {
        "image_width": camera.width,
        "image_height": camera.height,
        "camera_name": name,
        "camera_matrix": _to_ros_matrix(projection[:, :3]),
        "distortion_model": model,
        "distortion_coefficients": _to_ros_matrix(terms[None]),
        "rectification_matrix": _to_ros_matrix(np.eye(3)),
        "projection_matrix": _to_ros_matrix(projection),
    }


def _to_ros_matrix(matrix: Array) -> dict[str, Any]:
    return {"rows": matrix.shape[0], "cols": matrix.shape[1], "data": matrix.ravel().tolist()}
