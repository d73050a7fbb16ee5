"""Numba kernels that select, light and size the points of a cloud. Import this on first use."""

import math

import numpy as np

from egp3d.utils.arrays import Array
from egp3d.utils.jit import jit_compile, jit_inline

Vector = tuple[float, float, float]

FRUSTUM_MARGIN = 1.05  # a point just outside the view may still reach into it
_MAX_SPACING_PITCHES = 3.0  # limits the size of points on grazing surfaces
_DIAMETER_PER_DIAGONAL = 1.12  # a disc must span the diagonal of its grid cell, plus a margin for rounding


@jit_compile
def cull_points(points: Array, selected: Array, clip_from_cloud: Array, nearest_index: Array) -> None:
    """Clear `selected` for points outside the view frustum.

    If the (height, width) `nearest_index` is not empty, it is used as a z-buffer over the frustum and its margin,
    and points that share a pixel with a nearer one are cleared too.
    """
    height, width = nearest_index.shape
    nearest_index[:] = -1
    nearest_w = np.full((height, width), np.inf, np.float32)
    m = clip_from_cloud
    for index in range(len(points)):
        if not selected[index]:
            continue
        px, py, pz = points[index, 0], points[index, 1], points[index, 2]
        w = m[3, 0] * px + m[3, 1] * py + m[3, 2] * pz + m[3, 3]
        x = (m[0, 0] * px + m[0, 1] * py + m[0, 2] * pz + m[0, 3]) / (w * FRUSTUM_MARGIN)
        y = (m[1, 0] * px + m[1, 1] * py + m[1, 2] * pz + m[1, 3]) / (w * FRUSTUM_MARGIN)
        selected[index] = w > 0 and abs(x) < 1 and abs(y) < 1
        if height == 0 or not selected[index]:
            continue
        row = min(int((1 - y) * height / 2), height - 1)
        column = min(int((1 + x) * width / 2), width - 1)
        selected[index] = False
        if w < nearest_w[row, column]:
            nearest_w[row, column] = w
            nearest_index[row, column] = index
    for row in range(height):
        for column in range(width):
            if nearest_index[row, column] >= 0:
                selected[nearest_index[row, column]] = True


@jit_inline
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@jit_inline
def _get_offset(points: Array, start: int, end: int) -> Vector:
    """Return the vector between two points. Its z is infinite if either index is negative."""
    if start < 0 or end < 0:
        return 0.0, 0.0, math.inf
    return (
        np.float64(points[end, 0] - points[start, 0]),
        np.float64(points[end, 1] - points[start, 1]),
        np.float64(points[end, 2] - points[start, 2]),
    )


@jit_inline
def _compute_tangent(points: Array, previous: int, index: int, following: int, view: Vector) -> tuple[Vector, float]:
    """Return the tangent along one grid axis, and the squared spacing perpendicular to `view`.

    A step that crosses a depth discontinuity is ignored. The tangent is zero if both do.
    """
    backward = _get_offset(points, previous, index)
    forward = _get_offset(points, index, following)
    depth = points[index, 2]
    max_step = min(3 * min(abs(backward[2]), abs(forward[2])) + 0.01 * depth, 0.04 * depth)
    tangent = 0.0, 0.0, 0.0
    spacing_squared = 0.0
    for step in (backward, forward):
        if abs(step[2]) < max_step:
            tangent = tangent[0] + step[0], tangent[1] + step[1], tangent[2] + step[2]
            spacing_squared = max(spacing_squared, _dot(step, step) - _dot(step, view) ** 2)
    return tangent, spacing_squared


@jit_compile
def emit_grid_sprites(
    points: Array, mask: Array, selected: Array, stride: int, focal_px: float, eye: Array, light: Array
) -> tuple[Array, Array, Array]:
    """Return the index, light cosine and diameter of the `selected` points on every `stride`-th row and column.

    `mask` is the cloud's (H, W) grid, and `focal_px` that grid's focal length. Diameters close the surface as seen
    from `eye`, or from any direction if `eye` is NaN.
    """
    height, width = mask.shape
    grid = np.full((height + 2, width + 2), -1, np.int32)  # point indices, with a border
    count = 0
    for row in range(height):
        for column in range(width):
            if mask[row, column]:
                grid[row + 1, column + 1] = count
                count += 1
    indices = np.empty(count, np.int32)
    cosines = np.empty(count, np.float32)
    diameters = np.empty(count, np.float32)
    count = 0
    for row in range(1, height + 1, stride):
        for column in range(1, width + 1, stride):
            index = grid[row, column]
            if index < 0 or not selected[index]:
                continue
            view = 0.0, 0.0, 0.0
            if not math.isnan(eye[0]):
                ray = points[index, 0] - eye[0], points[index, 1] - eye[1], points[index, 2] - eye[2]
                distance = math.sqrt(_dot(ray, ray))
                view = ray[0] / distance, ray[1] / distance, ray[2] / distance
            down, row_spacing = _compute_tangent(points, grid[row - 1, column], index, grid[row + 1, column], view)
            right, column_spacing = _compute_tangent(points, grid[row, column - 1], index, grid[row, column + 1], view)
            pitch_squared = (points[index, 2] / focal_px) ** 2
            diagonal_squared = max(row_spacing, pitch_squared) + max(column_spacing, pitch_squared)
            diagonal = math.sqrt(min(diagonal_squared, 2 * pitch_squared * _MAX_SPACING_PITCHES**2))
            if _dot(down, down) == 0:
                down = 0.0, 1.0, 0.0
            if _dot(right, right) == 0:
                right = 1.0, 0.0, 0.0
            normal = (
                down[1] * right[2] - down[2] * right[1],
                down[2] * right[0] - down[0] * right[2],
                down[0] * right[1] - down[1] * right[0],
            )
            indices[count] = index
            cosines[count] = _dot(normal, (light[0], light[1], light[2])) / math.sqrt(_dot(normal, normal) + 1e-40)
            diameters[count] = _DIAMETER_PER_DIAGONAL * stride * diagonal
            count += 1
    return indices[:count], cosines[:count], diameters[:count]
