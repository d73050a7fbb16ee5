"""Drawing point sprites on the CPU, several times faster than software OpenGL. Import this on first use."""

import math

import numpy as np

from egp3d.utils.arrays import Array
from egp3d.utils.jit import jit_compile
from egp3d.visualization.point_sprites import PointSprites, Viewport

_MIN_RADIUS_PX = 0.71  # reaches the nearest pixel centre
_MAX_RADIUS_PX = 128.0


def rasterize_sprites(image: Array, sprites: PointSprites, viewport: Viewport, columns: range) -> None:
    """Draw opaque discs into `columns` of the (height, width) uint32 0xAARRGGBB `image`, with a depth test.

    As in the OpenGL shader, a disc's diameter is inversely proportional to its distance from the eye.
    """
    points, rgba, sizes = (np.ascontiguousarray(values, np.float32) for values in sprites[:3])
    _draw_discs(
        image,
        points,
        rgba,
        sizes,
        viewport.clip_from_cloud,
        viewport.eye,
        viewport.focal_px,
        columns.start,
        columns.stop,
    )


@jit_compile
def _draw_discs(
    image: Array,
    points: Array,
    rgba: Array,
    sizes: Array,
    clip_from_cloud: Array,
    eye: Array,
    focal_px: float,
    first_column: int,
    end_column: int,
) -> None:
    height, width = image.shape
    z_buffer = np.full((height, width), np.inf, np.float32)
    m = clip_from_cloud
    for index in range(len(points)):
        px, py, pz = points[index, 0], points[index, 1], points[index, 2]
        w = m[3, 0] * px + m[3, 1] * py + m[3, 2] * pz + m[3, 3]
        if not w > 0:
            continue
        # Integer coordinates are pixel centres.
        x = (1 + (m[0, 0] * px + m[0, 1] * py + m[0, 2] * pz + m[0, 3]) / w) * width / 2 - 0.5
        y = (1 - (m[1, 0] * px + m[1, 1] * py + m[1, 2] * pz + m[1, 3]) / w) * height / 2 - 0.5
        distance = math.sqrt((px - eye[0]) ** 2 + (py - eye[1]) ** 2 + (pz - eye[2]) ** 2)
        radius = min(max(sizes[index] * focal_px / (2 * distance), _MIN_RADIUS_PX), _MAX_RADIUS_PX)
        if not (first_column - radius < x < end_column + radius and -radius < y < height + radius):
            continue
        color = 255
        for channel in range(3):
            color = color << 8 | int(255 * rgba[index, channel] + 0.5)
        for row in range(max(math.ceil(y - radius), 0), min(math.floor(y + radius) + 1, height)):
            half_chord = math.sqrt(max(radius**2 - (row - y) ** 2, 0.0))
            start = max(math.ceil(x - half_chord), first_column, 0)
            for column in range(start, min(math.floor(x + half_chord) + 1, end_column, width)):
                if w < z_buffer[row, column]:
                    z_buffer[row, column] = w
                    image[row, column] = color
