"""Turning a depth image into coloured points on the CPU."""

import cv2
import numpy as np

from egp3d.core.colorization.projection import compute_occluders, get_occlusion_map_shape, make_color_projection
from egp3d.core.frame import Frame
from egp3d.geometry.morphology import dilate
from egp3d.utils.arrays import Array, as_readonly_array, set_readonly


def colorize_depth(depth: Array, frame: Frame) -> tuple[Array, Array, Array, Array]:
    """Unproject and color (H, W) `depth` in metres, which is on the frame's depth grid or a multiple of it.

    Returns the `points`, `colors`, `colored` and `mask` of a `PointCloud`.
    """
    from egp3d.core.colorization import numba_kernels
    from egp3d.utils import parallel

    depth = as_readonly_array(depth, np.float32)
    projection = make_color_projection(frame.rig)
    rows, columns = depth.shape
    rays = frame.rig.depth.resize(columns, rows).get_rays()
    mask = np.empty(depth.shape, bool)
    row_offsets = np.zeros(rows + 1, np.int64)
    occlusion, _ = parallel.run_in_parallel(
        lambda: compute_occlusion_map(frame), lambda: numba_kernels.count_points(depth, rays, mask, row_offsets)
    )
    point_count = int(row_offsets[-1])
    points = np.empty((point_count, 3), np.float32)
    colors = np.empty((point_count, 3), np.uint8)
    colored = np.empty(point_count, bool)
    inputs = depth, rays, projection, frame.color, occlusion, mask, row_offsets
    parallel.run_row_chunks(numba_kernels.emit_points, rows, *inputs, points, colors, colored)
    return set_readonly(points), set_readonly(colors), set_readonly(colored), set_readonly(mask)


def compute_occlusion_map(frame: Frame) -> Array:
    """Return the maximum 1/z that the color camera sees in each cell of its image."""
    from egp3d.core.colorization import numba_kernels

    projection = make_color_projection(frame.rig)
    occlusion = np.zeros(get_occlusion_map_shape(projection), np.float32)
    if not projection.parallax:
        return occlusion
    numba_kernels.splat_occluders(
        compute_occluders(frame.inverse_depth, dilate), frame.rig.depth.get_rays(), projection, occlusion
    )
    return cv2.dilate(occlusion, np.ones((2, 2), np.uint8))
