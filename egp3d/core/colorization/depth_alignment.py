"""Rendering a depth image in the color camera. Import this on first use: Numba is slow to load."""

from dataclasses import replace

import numpy as np

from egp3d.core.colorization import numba_kernels  # noqa: F401  (it makes `project_to_color` callable from kernels)
from egp3d.core.colorization.projection import ColorProjection, make_color_projection, project_to_color
from egp3d.core.rig import Rig
from egp3d.geometry.grid_surface import compute_max_surface_step
from egp3d.utils.arrays import Array
from egp3d.utils.jit import jit_compile

_EDGE_TOLERANCE = 1e-4  # in barycentric coordinates, so that rounding opens no crack between triangles


def align_depth_to_color(depth: Array, rig: Rig) -> Array:
    """Return the color camera's z at each of its pixels, in metres, with NaN where it sees no measured surface.

    `depth` is (H, W) metres with NaN holes, on the depth camera's grid or a multiple of it. Each pixel is drawn as
    four triangles around its center, and the nearest surface wins. Nothing is interpolated across a depth edge.
    """
    camera = rig.depth.resize(depth.shape[1], depth.shape[0])
    corner_camera = replace(
        camera, width=camera.width + 1, height=camera.height + 1, cx=camera.cx + 0.5, cy=camera.cy + 0.5
    )
    inverse_depth = np.zeros((rig.color.height, rig.color.width), np.float32)
    _draw_pixels(
        np.pad(1 / depth.astype(np.float32), 1, constant_values=np.nan),
        camera.get_rays(),
        corner_camera.get_rays(),
        make_color_projection(rig),
        compute_max_surface_step(camera.fx),
        inverse_depth,
    )
    return np.asarray(1 / np.where(inverse_depth > 0, inverse_depth, np.nan))


@jit_compile
def _draw_pixels(
    padded: Array, rays: Array, corner_rays: Array, projection: ColorProjection, max_step: float, output: Array
) -> None:
    """Draw `padded`, which is 1/z with a border of one NaN pixel, into `output`."""
    vertices = np.empty((5, 3))  # u, v and 1/z of a pixel's corners, clockwise, and then of its center
    for row in range(rays.shape[1]):
        for column in range(rays.shape[2]):
            center = padded[row + 1, column + 1]
            if not center > 0:
                continue
            is_in_image = False
            is_in_front = True
            for index in range(5):
                if index == 4:
                    x, y = rays[0, row, column], rays[1, row, column]
                    value = center
                else:
                    corner_row = row + index // 2
                    corner_column = column + (index + 1) // 2 % 2
                    x, y = corner_rays[0, corner_row, corner_column], corner_rays[1, corner_row, corner_column]
                    value = _interpolate_corner(padded, corner_row, corner_column, center, max_step)
                u, v, inverse_z, inside = project_to_color(x, y, 1 / value, projection, projection.lens.fisheye > 0)
                vertices[index, 0] = u
                vertices[index, 1] = v
                vertices[index, 2] = inverse_z
                is_in_image |= inside
                is_in_front &= inverse_z > 0
            if is_in_image and is_in_front:
                for index in range(4):
                    _draw_triangle(vertices[4], vertices[index], vertices[(index + 1) % 4], output)


@jit_compile
def _interpolate_corner(padded: Array, row: int, column: int, center: float, max_step: float) -> float:
    """Return the mean of the four pixels around a corner that are on the same surface as `center`."""
    total = 0.0
    count = 0
    for index in range(4):
        value = padded[row + index // 2, column + index % 2]
        if abs(value - center) <= max_step * center:
            total += value
            count += 1
    return total / count


@jit_compile
def _draw_triangle(a: Array, b: Array, c: Array, output: Array) -> None:
    """Keep the maximum 1/z at each pixel center inside a triangle whose vertices are (u, v, 1/z)."""
    area = (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0])
    if not abs(area) > 0:
        return
    left = int(np.ceil(max(min(a[0], b[0], c[0]) - 1e-3, 0)))
    top = int(np.ceil(max(min(a[1], b[1], c[1]) - 1e-3, 0)))
    right = int(np.floor(min(max(a[0], b[0], c[0]) + 1e-3, output.shape[1] - 1)))
    bottom = int(np.floor(min(max(a[1], b[1], c[1]) + 1e-3, output.shape[0] - 1)))
    for v in range(top, bottom + 1):
        for u in range(left, right + 1):
            weight_b = ((u - a[0]) * (c[1] - a[1]) - (v - a[1]) * (c[0] - a[0])) / area
            weight_c = ((b[0] - a[0]) * (v - a[1]) - (b[1] - a[1]) * (u - a[0])) / area
            if min(weight_b, weight_c, 1 - weight_b - weight_c) >= -_EDGE_TOLERANCE:
                output[v, u] = max(output[v, u], a[2] + weight_b * (b[2] - a[2]) + weight_c * (c[2] - a[2]))
