"""Checks that user-supplied intrinsics and depth units can belong to their image."""

import numpy as np

from egp3d.core.intrinsics import Intrinsics
from egp3d.core.rig import Rig
from egp3d.errors import InputError
from egp3d.utils.arrays import Array

_MAX_CENTER_OFFSET = 0.2  # of the principal point from the image center, as a fraction of the image size
_CENTERED_OFFSET = 0.05  # an uncropped camera's principal point is this close to the center
_FOCAL_LENGTH_RANGE = (0.1, 50)  # in image widths
_FLOAT_DEPTH_RANGE_M = (0.02, 200)


def check_aligned_intrinsics(rig: Rig) -> None:
    """Raise `InputError` unless `rig.depth`, typed as four bare numbers, can describe an uncropped depth image."""
    camera = rig.depth
    min_focal_px, max_focal_px = (camera.width * limit for limit in _FOCAL_LENGTH_RANGE)
    if not (min_focal_px <= camera.fx <= max_focal_px and 0.5 <= camera.fy / camera.fx <= 2):
        raise InputError(
            f"The focal lengths fx {camera.fx:g} and fy {camera.fy:g} do not fit a {camera.width}x{camera.height} "
            "depth image. Give fx, fy, cx, cy in that order, in pixels."
        )
    _check_not_color_sized(rig, min_offset=_CENTERED_OFFSET)
    if _compute_center_offset(camera, camera) > _MAX_CENTER_OFFSET:
        raise InputError(
            f"The principal point cx {camera.cx:g}, cy {camera.cy:g} is far from the center of the "
            f"{camera.width}x{camera.height} depth image. Give the intrinsics at that size, or a rig file if the "
            "image is a crop."
        )


def check_rig_intrinsics(rig: Rig) -> None:
    """Raise `InputError` for the mistakes of a hand-written rig. Cropped images, which are off center, pass."""
    for name, camera in ("depth", rig.depth), ("color", rig.color):
        if camera.cx == camera.cy == 0 and min(camera.width, camera.height) > 1:
            raise InputError(
                f"The {name} camera's principal point is cx 0, cy 0, as in a transposed camera matrix. Expected about "
                f"{camera.width / 2:g}, {camera.height / 2:g}."
            )
    _check_not_color_sized(rig, min_offset=_MAX_CENTER_OFFSET)


def check_float_depth_scale(depth_m: Array, unit_m: float) -> None:
    """Raise `InputError` if float depth, which is as often in millimetres as in metres, has the wrong unit."""
    valid_depth_m = depth_m[np.isfinite(depth_m)]
    min_m, max_m = _FLOAT_DEPTH_RANGE_M
    if len(valid_depth_m) and not min_m <= (median_m := np.median(valid_depth_m)) <= max_m:
        raise InputError(
            f"With a depth unit of {unit_m:g} m, the median depth is {median_m:g} m; expected {min_m} to {max_m} m. "
            "Give a unit of 1 for metres, or 0.001 for millimetres."
        )


def _check_not_color_sized(rig: Rig, min_offset: float) -> None:
    depth = rig.depth
    if (
        _compute_center_offset(depth, depth) > min_offset
        and _compute_center_offset(depth, rig.color) < _CENTERED_OFFSET
    ):
        raise InputError(
            f"The depth principal point cx {depth.cx:g}, cy {depth.cy:g} belongs to the {rig.color.width}x"
            f"{rig.color.height} colour image, not to the {depth.width}x{depth.height} depth image. Multiply fx, fy, "
            f"cx and cy by {depth.width / rig.color.width:.6g}."
        )


def _compute_center_offset(camera: Intrinsics, image: Intrinsics) -> float:
    """Return how far `camera`'s principal point is from the center of `image`, as a fraction of that image's size."""
    return max(abs((camera.cx + 0.5) / image.width - 0.5), abs((camera.cy + 0.5) / image.height - 0.5))
