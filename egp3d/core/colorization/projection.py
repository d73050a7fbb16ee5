"""Projection into the color camera, and the occlusion test.

These formulas are written once: `numba_kernels` compiles them for the CPU, and `torch_backend` runs them on tensors.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from egp3d.core.rig import Rig
from egp3d.geometry.lens import HALF, ONE, LensParameters, project
from egp3d.utils.arrays import Values

NEUTRAL_GRAY = 128  # the grey of points that the colour camera cannot see

# Parallax against an occluder, in depth pixels, that hides a point: always above ONE, and
# down to _MIN_PARALLAX when the occluder is also nearer by the fraction _MIN_DEPTH_STEP.
_MIN_PARALLAX = np.float32(0.2)
_MIN_DEPTH_STEP = np.float32(0.12)

Dilate = Callable[[Values, int], Values]  # the maximum within a radius


class ColorProjection(NamedTuple):
    """A rig's colour camera, as flat numbers."""

    pose: tuple[Values, ...]  # the top three rows of color_from_depth
    lens: LensParameters
    width: Values
    height: Values
    cells_per_pixel: Values  # the occlusion map has cells about the size of a depth pixel
    parallax: Values  # in depth pixels, of a point at one metre


@lru_cache(maxsize=16)
def make_color_projection(rig: Rig) -> ColorProjection:
    """Flatten `rig` into the float32 scalars that the kernels take."""
    return ColorProjection(
        pose=tuple(map(np.float32, rig.color_from_depth[:3].flat)),
        lens=LensParameters(*map(np.float32, rig.color.bounded_lens_parameters)),
        width=np.float32(rig.color.width),
        height=np.float32(rig.color.height),
        cells_per_pixel=np.float32(min(rig.depth.fx / rig.color.fx, 1)),
        parallax=np.float32(rig.baseline_m * rig.depth.fx),
    )


def get_occlusion_map_shape(view: ColorProjection) -> tuple[int, int]:
    """Return the rows and columns of the occlusion map, with a margin for the 2x2 footprint."""
    return int(view.height * view.cells_per_pixel) + 3, int(view.width * view.cells_per_pixel) + 3


def project_to_color(
    x: Values, y: Values, z: Values, view: ColorProjection, fisheye: bool
) -> tuple[Values, Values, Values, Values]:
    """Project depth `z`, in metres along the depth camera's ray (x, y, 1).

    Returns the color pixel's u and v, 1/z in the color camera, and whether the pixel is inside the image.
    """
    pose = view.pose
    color_z = (x * pose[8] + y * pose[9] + pose[10]) * z + pose[11]
    color_x = (x * pose[0] + y * pose[1] + pose[2]) * z + pose[3]
    color_y = (x * pose[4] + y * pose[5] + pose[6]) * z + pose[7]
    u, v, is_valid = project(color_x, color_y, color_z, view.lens, fisheye)
    inside = is_valid & (u > -HALF) & (v > -HALF) & (u + HALF < view.width) & (v + HALF < view.height)
    return u, v, ONE / color_z, inside


def to_occlusion_cell(pixel: Values, view: ColorProjection) -> Values:
    """Convert a color pixel coordinate to an occlusion map coordinate.

    An occluder covers the floor of its coordinate and the next cell; a point reads the nearest cell.
    """
    return (pixel + HALF) * view.cells_per_pixel + HALF


def is_hidden(inverse_depth: Values, occluder: Values, view: ColorProjection) -> Values:
    """Whether `occluder` hides a point. Both are 1/z, compared by parallax so that a slope does not hide itself."""
    difference = occluder - inverse_depth
    parallax_px = difference * view.parallax
    return (parallax_px > ONE) | ((parallax_px > _MIN_PARALLAX) & (difference > inverse_depth * _MIN_DEPTH_STEP))


def compute_occluders(inverse_depth: Values, dilate: Dilate) -> Values:
    """Return the (..., H, W) inverse depth of what may block the color camera. `inverse_depth` is 0 in holes.

    Objects also block where the sensor lost them: in holes that they enclose, and along their rims.
    """
    width = inverse_depth.shape[-1]
    rim_radius = max(width // 100, 2)
    hole_radius = max(width // 20, 4)

    def close_holes(radius: int) -> Values:
        return -dilate(-dilate(inverse_depth, radius), radius)

    large_hole_fill = dilate(inverse_depth, rim_radius).clip(min=close_holes(hole_radius))
    small_hole_fill = close_holes(1)  # an isolated dropout takes the depth of its farther neighbor
    return dilate(inverse_depth + (inverse_depth == 0) * small_hole_fill + (small_hole_fill == 0) * large_hole_fill, 1)
