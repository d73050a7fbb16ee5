"""Scenes in the layout of the BOP benchmark, with one sensor or several."""

import re
from functools import partial
from pathlib import Path

from egp3d.errors import AmbiguousSourceError, InputError
from egp3d.io.frame_directory import read_pair
from egp3d.io.frame_listing import FrameListing, FrameLoader, describe_unpaired_frames, list_by_lower_name
from egp3d.io.json_file import read_json
from egp3d.io.source_options import SourceOptions
from egp3d.utils.arrays import validate_finite
from egp3d.utils.filesystem import add_path_to_errors

_CAMERA_FILE_PATTERN = re.compile(r"scene_camera(?:_(.+))?\.json")


def is_bop_scene(path: Path) -> bool:
    return path.is_dir() and bool(_list_sensors(list_by_lower_name(path)))


def list_bop_frames(path: Path, options: SourceOptions) -> FrameListing:
    """List a scene's frames. `options.streams` names the sensor if several have depth and color."""
    entries = list_by_lower_name(path)
    with add_path_to_errors(path):
        sensor = _select_sensor(entries, options)
        suffix = f"_{sensor}" if sensor else ""
        depth_paths = _list_images(entries, f"depth{suffix}")
        color_paths = _list_images(entries, f"rgb{suffix}", f"gray{suffix}")
    camera_path = entries[f"scene_camera{suffix}.json"]
    frames: dict[str, FrameLoader] = {}
    with add_path_to_errors(camera_path):
        cameras = {int(key): entry for key, entry in read_json(camera_path).items() if key.isdecimal()}
        for image_id in sorted(depth_paths.keys() & color_paths.keys()):
            entry = cameras.get(image_id)
            if not isinstance(entry, dict) or len(matrix := validate_finite("cam_K", entry.get("cam_k"), 1)) != 9:
                raise InputError(f"Image {image_id} has no cam_K of nine numbers. Add it.")
            unit_m = options.depth_unit_m or float(validate_finite("depth_scale", entry.get("depth_scale"))) / 1000
            camera = options.camera or matrix[[0, 4, 2, 5]].tolist()
            frames[f"{image_id:06}"] = partial(read_pair, depth_paths[image_id], color_paths[image_id], unit_m, camera)
    if not frames:
        raise InputError(f"{path}: No depth image has a colour image of the same number. Check the subdirectories.")
    return FrameListing(frames, describe_unpaired_frames(len(depth_paths), len(frames)))


def _list_sensors(entries: dict[str, Path]) -> list[str]:
    """Return the sensors that have a scene_camera file. A single-sensor scene has one, named ""."""
    return sorted(match[1] or "" for name in entries if (match := _CAMERA_FILE_PATTERN.fullmatch(name)))


def _select_sensor(entries: dict[str, Path], options: SourceOptions) -> str:
    sensors = _list_sensors(entries)
    if options.streams:
        if len(options.streams) > 1 or options.streams[0].lower() not in sensors:
            raise InputError(f"Expected one of the sensors {sensors}; got {list(options.streams)}.")
        return options.streams[0].lower()
    if "" in sensors:
        return ""
    complete_sensors = [
        sensor
        for sensor in sensors
        if f"depth_{sensor}" in entries and (f"rgb_{sensor}" in entries or f"gray_{sensor}" in entries)
    ]
    if len(complete_sensors) > 1:
        raise AmbiguousSourceError("sensors", [(sensor,) for sensor in complete_sensors])
    return (complete_sensors or sensors)[0]


def _list_images(entries: dict[str, Path], *directory_names: str) -> dict[int, Path]:
    """Return the images of the first of `directory_names` that exists, by image ID."""
    directory = next((entries[name] for name in directory_names if name in entries), None)
    if directory is None:
        raise InputError(f"There is no {directory_names[0]} directory. Add the scene's images.")
    return {int(file.stem): file for file in directory.iterdir() if file.stem.isdecimal()}
