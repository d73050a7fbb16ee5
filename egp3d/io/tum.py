"""Sequences in the layout of the TUM RGB-D dataset: depth.txt and rgb.txt list the images and their times."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from egp3d.core.rig import Rig
from egp3d.errors import InputError
from egp3d.io.frame_directory import read_pair
from egp3d.io.frame_listing import FrameListing, FrameLoader, describe_unpaired_frames, list_by_lower_name
from egp3d.io.json_file import read_json
from egp3d.io.rig_file import read_rig
from egp3d.io.source_options import SourceOptions
from egp3d.processing.synchronization import match_timestamps
from egp3d.utils.arrays import validate_finite
from egp3d.utils.filesystem import add_path_to_errors

_TUM_UNIT_M = 1 / 5000
_MAX_SKEW_S = 0.02
_FREIBURG_INTRINSICS = {  # fx, fy, cx, cy
    "1": (517.3, 516.5, 318.6, 255.3),
    "2": (520.9, 521.0, 325.1, 249.7),
    "3": (535.4, 539.2, 320.1, 247.6),
}


def is_tum_directory(path: Path) -> bool:
    return path.is_dir() and {"depth.txt", "rgb.txt"} <= list_by_lower_name(path).keys()


def list_tum_frames(path: Path, options: SourceOptions) -> FrameListing:
    """List the depth images that have a color image within 20 ms, named by their times."""
    entries = list_by_lower_name(path)
    freiburg_match = re.search(r"(?:freiburg|fr)([123])", path.resolve().name, re.IGNORECASE)
    camera: Rig | Sequence[float] | None = options.camera
    if camera is None and "rig.json" in entries:
        camera = read_rig(entries["rig.json"])
    if camera is None and freiburg_match:
        camera = _FREIBURG_INTRINSICS[freiburg_match[1]]
    if camera is None:
        raise InputError(
            f"{path}: TUM directories hold no intrinsics. Keep freiburg1, 2 or 3 in its name, or add a rig.json."
        )
    depth_paths, color_paths = _read_image_list(entries["depth.txt"]), _read_image_list(entries["rgb.txt"])
    depth_times_s, color_times_s = sorted(depth_paths), sorted(color_paths)
    matches = match_timestamps(depth_times_s, color_times_s, _MAX_SKEW_S)
    if not matches:
        raise InputError(f"{path}: No depth image has a colour image within 20 ms. Check depth.txt and rgb.txt.")

    notes = describe_unpaired_frames(len(depth_paths), len(matches))
    unit_m = options.depth_unit_m or _read_depth_unit(entries.get("rig.json"))
    if unit_m is None and not freiburg_match:
        notes.append('Depth is read in TUM\'s unit, 1/5000 m. For another, add "depth_unit_m" to rig.json.')
    frames: dict[str, FrameLoader] = {}
    for depth_index, color_index in matches.items():
        depth_time_s, color_time_s = depth_times_s[depth_index], color_times_s[color_index]
        frames[f"{depth_time_s:.6f}"] = partial(
            read_pair,
            depth_paths[depth_time_s],
            color_paths[color_time_s],
            unit_m or _TUM_UNIT_M,
            camera,
            depth_time_s=depth_time_s,
            color_time_s=color_time_s,
        )
    return FrameListing(frames, notes)


def _read_depth_unit(rig_path: Path | None) -> float | None:
    if rig_path is None:
        return None
    with add_path_to_errors(rig_path):
        unit_m = read_json(rig_path).get("depth_unit_m")
        return None if unit_m is None else float(validate_finite("depth_unit_m", unit_m))


def _read_image_list(path: Path) -> dict[float, Path]:
    """Return the image paths of depth.txt or rgb.txt, by time in seconds."""
    image_paths = {}
    with add_path_to_errors(path):
        for line_number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
            if match := re.fullmatch(r"\s*(\d+(?:\.\d*)?)[\s,;]+(\D\S*(?: +\S+)*?)[\s,;]*", line):
                image_paths[float(match[1])] = path.parent / match[2].replace("\\", "/")
            elif re.match(r"\s*\d", line):  # any other line is a comment, a title or a header
                raise InputError(
                    f"Line {line_number} is not a timestamp with a decimal point and a file name. Correct it."
                )
    return image_paths
