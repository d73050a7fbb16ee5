"""Writing a cloud as a depth image, with its intrinsics in a JSON file beside it."""

import json
import logging
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from egp3d.core.depth_encoding import MILLIMETER, encode_depth
from egp3d.core.point_cloud import PointCloud
from egp3d.errors import InputError
from egp3d.geometry.transforms import apply_transform
from egp3d.io.images import encode_png
from egp3d.io.json_file import read_json
from egp3d.utils.filesystem import write_atomically
from egp3d.utils.text import format_count

logger = logging.getLogger(__name__)

FORMAT = 1
ALIGNMENTS = ("depth", "color", "realsense")


def write_depth_image(cloud: PointCloud, path: Path, align: str, overwrite: bool) -> None:
    """Write 16-bit millimetres to a PNG file, or float32 metres to a TIFF file. Holes are 0.

    `align` is one of `ALIGNMENTS`. With "depth", the image is on the grid of `cloud.mask`. With "color", it is z in
    the color camera, at its size. "realsense" has those pixels but keeps the depth camera's z, as `rs.align` does.
    """
    assert cloud.rig is not None
    depth_m = cloud.to_depth_image()
    if align != "depth":
        from egp3d.core.colorization.depth_alignment import align_depth_to_color

        depth_m = align_depth_to_color(depth_m, cloud.rig)
        camera = cloud.rig.color
        color_from_depth = np.eye(4)
        if align == "realsense":
            depth_from_color = np.linalg.inv(cloud.rig.color_from_depth)
            depth_m = apply_transform(depth_from_color, camera.unproject(depth_m))[..., 2].astype(np.float32)
    else:
        camera = cloud.grid_intrinsics
        color_from_depth = cloud.rig.color_from_depth
    if path.suffix.lower() == ".png":
        unit_m = MILLIMETER
        values = encode_depth(depth_m, unit_m)
        if lost_count := np.count_nonzero((values == 0) & (depth_m > unit_m)):
            logger.warning("%s has holes at %s beyond 65.5 m. Use TIFF.", path, format_count(int(lost_count), "pixel"))
        data = encode_png(values)
    else:
        unit_m = 1.0
        data = cv2.imencode(".tiff", np.nan_to_num(depth_m), [cv2.IMWRITE_TIFF_COMPRESSION, 1])[1].tobytes()
    metadata: dict[str, Any] = {
        "format": FORMAT,
        "image": path.name,
        "model": cloud.model_name,
        "align": align,
        "depth_unit_m": unit_m,
        **camera.to_dict(),
        "intrinsic_matrix": [camera.fx, 0, 0, 0, camera.fy, 0, camera.cx, camera.cy, 1],  # by columns, for Open3D
        # The keys of a rig file. The depth is already corrected, so they have no bias.
        "depth": camera.to_dict(),
        "color": cloud.rig.color.to_dict(),
        "color_from_depth": color_from_depth.tolist(),
    }
    # The image appears last, so that it never exists without its intrinsics.
    with write_atomically(path, overwrite=overwrite) as temporary_image_path:
        temporary_image_path.write_bytes(data)
        intrinsics_path = get_intrinsics_path(path)
        is_replaceable = overwrite or _describes_image(intrinsics_path, path)
        with write_atomically(intrinsics_path, overwrite=is_replaceable) as temporary_path:
            temporary_path.write_text(json.dumps(metadata, indent=1), encoding="utf-8")


def get_intrinsics_path(image_path: Path) -> Path:
    """Return NAME.json, or NAME.png.json if that is some other file, such as a rig."""
    path = image_path.with_suffix(".json")
    if path.exists() and not _describes_image(path, image_path):
        return image_path.with_name(f"{image_path.name}.json")
    return path


def _describes_image(path: Path, image_path: Path) -> bool:
    try:
        return bool(read_json(path, FORMAT).get("image") == image_path.name)
    except (OSError, InputError):
        return False
