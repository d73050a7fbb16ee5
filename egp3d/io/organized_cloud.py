"""Recovering a frame from an organized PCD file, which keeps its camera's pixel grid."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from egp3d.core.frame import Frame
from egp3d.core.intrinsics import Intrinsics
from egp3d.core.plausibility import check_float_depth_scale
from egp3d.core.rig import MAX_DEPTH_PIXELS, Rig
from egp3d.errors import InputError
from egp3d.io.cloud_formats.pcd import is_organized_color_pcd
from egp3d.io.frame_listing import FrameListing
from egp3d.io.point_cloud_reader import pop_colors, read_point_table
from egp3d.io.source_options import SourceOptions
from egp3d.utils.arrays import Array, subsample_indices
from egp3d.utils.filesystem import add_path_to_errors

logger = logging.getLogger(__name__)

_SAMPLE_COUNT = 2000
_MAX_PINHOLE_ERROR_PX = 0.05  # above this, lens distortion is fitted too
_MAX_ERROR_PX = 0.5


def is_organized_frame(path: Path) -> bool:
    """Whether `path` is an organized PCD file with colors whose points come from one camera at its origin."""
    if not is_organized_color_pcd(path, MAX_DEPTH_PIXELS):
        return False
    try:
        _read_frame(path)
    except InputError as error:
        logger.info("Reading the file as a cloud: %s", error)
        return False
    return True


def list_organized_frame(path: Path, options: SourceOptions) -> FrameListing:
    """List the one frame of an organized PCD file. Its coordinates are metres, unless `options` gives a unit."""
    unit_m = options.depth_unit_m or 1
    frame = _read_frame(path)
    frame = frame.with_depth(frame.depth * np.float32(unit_m))
    with add_path_to_errors(path):
        check_float_depth_scale(frame.depth, unit_m)
    return FrameListing({path.stem: lambda: frame}, name=path.stem)


def _read_frame(path: Path) -> Frame:
    """Return an aligned frame in the file's unit, with intrinsics fitted to its points."""
    table = read_point_table(path)
    values = dict(zip(table.names or (), table.columns, strict=True))
    colors = pop_colors(values)
    if table.grid_shape is None or colors is None:
        raise InputError(f"{path} is not an organized cloud with colours.")
    points = np.column_stack([values[axis] for axis in "xyz"]).astype(np.float32)
    is_valid = np.isfinite(points).all(1) & (points[:, 2] > 0)
    indices = np.flatnonzero(is_valid)
    indices = indices[subsample_indices(len(indices), _SAMPLE_COUNT)]
    rows, columns = np.unravel_index(indices, table.grid_shape)
    camera = _fit_intrinsics(points[indices].astype(float), np.column_stack([columns, rows]), table.grid_shape)
    if camera is None or (points[:, 2] < 0).any():
        raise InputError(f"{path}: The points do not lie on the rays of a camera with x right, y down and z forward.")
    depth = np.where(is_valid, points[:, 2], np.nan).reshape(table.grid_shape)
    return Frame(depth, colors.reshape(*table.grid_shape, 3), Rig(camera, camera))


def _fit_intrinsics(points: Array, pixels: Array, shape: tuple[int, int]) -> Intrinsics | None:
    """Return the camera that projects (N, 3) `points` to (N, 2) `pixels`, or None if there is none."""
    from scipy.optimize import least_squares

    if len(points) < 20 or not np.ptp(pixels, axis=0).all():
        return None
    rays = points[:, :2] / points[:, 2:]
    (fx, cx), (fy, cy) = (
        np.linalg.lstsq(np.column_stack([rays[:, axis], np.ones(len(rays))]), pixels[:, axis])[0] for axis in (0, 1)
    )
    if min(fx, fy) <= 1:
        return None
    pinhole = Intrinsics(shape[1], shape[0], fx, fy, cx, cy)

    def make_camera(parameters: Array) -> Intrinsics:
        fx, fy, cx, cy, *distortion = parameters
        return replace(pinhole, fx=max(fx, 1), fy=max(fy, 1), cx=cx, cy=cy, distortion=distortion)

    def compute_residuals(camera: Intrinsics) -> Array:
        return np.asarray(np.nan_to_num(camera.project(points) - pixels, nan=100).ravel())

    if np.abs(compute_residuals(pinhole)).max() <= _MAX_PINHOLE_ERROR_PX:
        return pinhole
    initial = np.array([fx, fy, cx, cy, 0, 0, 0, 0, 0])
    fit = least_squares(lambda x: compute_residuals(make_camera(x)), initial, x_scale="jac", max_nfev=30)
    return make_camera(fit.x) if np.percentile(np.abs(fit.fun), 99) <= _MAX_ERROR_PX else None
