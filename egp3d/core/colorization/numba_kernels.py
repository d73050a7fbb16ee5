"""Per-pixel geometry, compiled by Numba. Import this on first use: Numba is slow to load.

Loops are scalar, which keeps the first compilation short. Each works on a
range of rows without the GIL, so that ranges can run in parallel.
"""

from typing import Any

import numpy as np

from egp3d.core.colorization.projection import (
    NEUTRAL_GRAY,
    ColorProjection,
    is_hidden,
    project_to_color,
    to_occlusion_cell,
)
from egp3d.geometry import lens
from egp3d.geometry.lens import HALF, ONE
from egp3d.utils.arrays import Array
from egp3d.utils.jit import jit_compile, jit_inline

_ROUNDING_BIAS = 2304 * (
    1 | 1 << 21 | 1 << 42
)  # to round each packed colour, and make up for the weights' rounding down


for _formula in (lens.compute_atan_ratio, lens.distort, lens.project, project_to_color, to_occlusion_cell, is_hidden):
    jit_inline(_formula)


@jit_compile
def project_row_to_color(scratch: Array, xs: Array, ys: Array, view: ColorProjection) -> None:
    """From depth in scratch[3] along rays, put colour u, v and 1/z in scratch[:3]; 1/z is 0 outside the image."""
    fisheye = view.lens.fisheye > 0
    for column in range(scratch.shape[1]):
        u, v, inverse_depth, inside = project_to_color(xs[column], ys[column], scratch[3, column], view, fisheye)
        scratch[0, column] = u
        scratch[1, column] = v
        scratch[2, column] = inverse_depth if inside else ONE - ONE


@jit_compile
def splat_occluders(inverse_depth: Array, rays: Array, view: ColorProjection, occlusion: Array) -> None:
    """Keep the greatest 1/z that lands in each cell of `occlusion`."""
    scratch = np.empty((4, inverse_depth.shape[1]), np.float32)
    for row in range(inverse_depth.shape[0]):
        for column in range(inverse_depth.shape[1]):
            scratch[3, column] = ONE / inverse_depth[row, column]
        project_row_to_color(scratch, rays[0, row], rays[1, row], view)
        for column in range(inverse_depth.shape[1]):
            value = scratch[2, column]
            if value > 0:
                x, y = (
                    np.uint32(to_occlusion_cell(scratch[0, column], view)),
                    np.uint32(to_occlusion_cell(scratch[1, column], view)),
                )
                if value > occlusion[y, x]:
                    occlusion[y, x] = value


@jit_compile
def count_points(depth: Array, rays: Array, mask: Array, row_offsets: Array) -> None:
    """Mark the pixels that give a point. `row_offsets` gets the index of each row's first, and then the total."""
    total = 0
    for row in range(depth.shape[0]):
        for column in range(depth.shape[1]):
            is_valid = (depth[row, column] > 0) & (rays[0, row, column] == rays[0, row, column])
            mask[row, column] = is_valid
            total += is_valid
        row_offsets[row + 1] = total


@jit_compile
def emit_points(
    first_row: int, end_row: int, depth: Array, rays: Array, view: ColorProjection, image: Array,
    occlusion: Array, mask: Array, row_offsets: Array, points: Array, colors: Array, colored: Array,
) -> None:  # fmt: skip
    """Write each measured pixel's point and colour, in row-major order."""
    scratch = np.empty((4, depth.shape[1]), np.float32)
    for row in range(first_row, end_row):
        for column in range(depth.shape[1]):
            scratch[3, column] = depth[row, column]
        project_row_to_color(scratch, rays[0, row], rays[1, row], view)
        index = np.uint64(row_offsets[row])
        for column in range(depth.shape[1]):
            if not mask[row, column]:
                continue
            z = scratch[3, column]
            points[index, 0] = rays[0, row, column] * z
            points[index, 1] = rays[1, row, column] * z
            points[index, 2] = z
            u, v, inverse_depth = scratch[0, column], scratch[1, column], scratch[2, column]
            is_visible = inverse_depth > 0
            if is_visible:
                occluder = occlusion[
                    np.uint32(to_occlusion_cell(v, view) + HALF), np.uint32(to_occlusion_cell(u, view) + HALF)
                ]
                is_visible = not is_hidden(inverse_depth, occluder, view)
            colored[index] = is_visible
            for channel in range(3):
                colors[index, channel] = (
                    image[np.uint32(v + HALF), np.uint32(u + HALF), channel] if is_visible else NEUTRAL_GRAY
                )
            index += np.uint64(1)


@jit_compile
def sample_guide(
    top: int, left: int, inverse_depth: Array, rays: Array, view: ColorProjection, image: Array, guide: Array
) -> None:
    """Fill (3, s, s, H, W) `guide`, from pixel (top, left) on, with each sub-pixel's colour at its pixel's 1/z."""
    scale, columns, pixels = guide.shape[1], min(guide.shape[4], inverse_depth.shape[1] - left), image.reshape(-1)
    scratch, taps = np.empty((4, columns * scale), np.float32), np.empty((7, columns * scale), np.uint32)
    for row in range(min(guide.shape[3], inverse_depth.shape[0] - top)):
        for column in range(columns):
            for sub_column in range(scale):
                scratch[3, column * scale + sub_column] = ONE / inverse_depth[top + row, left + column]
        for sub_row in range(scale):
            fine_row = (top + row) * scale + sub_row
            project_row_to_color(scratch, rays[0, fine_row, left * scale :], rays[1, fine_row, left * scale :], view)
            _compute_bilinear_taps(scratch, image.shape[0], image.shape[1], taps)
            for sub_column in range(scale):
                red, green, blue = (
                    guide[0, sub_row, sub_column, row],
                    guide[1, sub_row, sub_column, row],
                    guide[2, sub_row, sub_column, row],
                )
                for column in range(columns):
                    index = np.uint64(column * scale + sub_column)
                    start, right, below = taps[0, index], taps[1, index], taps[2, index]
                    total = _ROUNDING_BIAS + _pack_rgb(pixels, start) * taps[3, index]
                    total += _pack_rgb(pixels, start + right) * taps[4, index]
                    total += _pack_rgb(pixels, start + below) * taps[5, index]
                    total += _pack_rgb(pixels, start + below + right) * taps[6, index]
                    red[column], green[column], blue[column] = total >> 12, total >> 33, total >> 54


@jit_compile
def _compute_bilinear_taps(projected: Array, rows: int, columns: int, taps: Array) -> None:
    """Store each point's top left byte offset, its two strides, and four bilinear weights that sum to 4,096 or 0."""
    for index in range(projected.shape[1]):
        is_visible, zero = projected[2, index] > 0, ONE - ONE
        u, v = (
            max(projected[0, index] if is_visible else zero, zero),
            max(projected[1, index] if is_visible else zero, zero),
        )
        x, y, total_weight = np.int32(u), np.int32(v), np.float32(4096 * is_visible)
        a, b = u - np.float32(x), v - np.float32(y)
        taps[0, index] = 3 * (y * columns + x)
        taps[1, index], taps[2, index] = 3 * (x < columns - 1), 3 * columns * (y < rows - 1)
        taps[3, index], taps[4, index] = (
            np.int32((ONE - a) * (ONE - b) * total_weight),
            np.int32(a * (ONE - b) * total_weight),
        )
        taps[5, index], taps[6, index] = np.int32((ONE - a) * b * total_weight), np.int32(a * b * total_weight)


@jit_inline
def _pack_rgb(pixels: Array, index: Any) -> Any:
    """Red, green and blue, 21 bits apart in one integer, so that one multiplication weights all three."""
    return (
        np.int64(pixels[index])
        | np.int64(pixels[index + np.uint32(1)]) << 21
        | np.int64(pixels[index + np.uint32(2)]) << 42
    )
