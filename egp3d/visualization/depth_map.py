"""Clouds as depth images, for the 2D views, the difference map and the depth profile."""

from typing import NamedTuple

import cv2
import numpy as np

from egp3d.core.frame import Frame
from egp3d.core.intrinsics import Intrinsics
from egp3d.core.point_cloud import PointCloud
from egp3d.utils.arrays import Array
from egp3d.visualization.colormap import DIVERGING_COLORMAP, ColorScale, apply_depth_colormap
from egp3d.visualization.shading import LIGHT_DIRECTION, compute_brightness, shade_mapped_colors

_PROFILE_SAMPLES_PER_PIXEL = 4
_CORRESPONDENCE_STRIDE = 4
_MIN_DIFFERENCE_LIMIT_MM = 0.1


class DepthMap(NamedTuple):
    """An image that covers part of the sensor's image, at any resolution."""

    values_m: Array  # (H, W) float32, NaN in holes
    extent: tuple[float, float, float, float]  # left, top, width and height, in the sensor's pixel coordinates

    def sample(self, pixels: Array) -> Array:
        """Return the nearest value at each of the sensor's (N, 2) x and y `pixels`, or NaN outside the map."""
        height, width = self.values_m.shape
        columns, rows = np.floor((pixels - self.extent[:2]) / self.extent[2:] * (width, height)).astype(int).T
        is_inside = (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)
        return np.where(is_inside, self.values_m[rows.clip(0, height - 1), columns.clip(0, width - 1)], np.nan)


def make_depth_map(cloud: PointCloud, grid: Intrinsics, sensor: Intrinsics) -> DepthMap:
    """`cloud` was made from a frame with the intrinsics `grid`, which are `sensor` after cropping or binning.

    A cloud without a mask is projected onto `grid`, and the nearest point in each pixel is kept.
    """
    scale_x = sensor.fx / grid.fx
    scale_y = sensor.fy / grid.fy
    left = sensor.cx - (grid.cx + 0.5) * scale_x
    top = sensor.cy - (grid.cy + 0.5) * scale_y
    depth_m = _rasterize_points(cloud.points, grid) if cloud.mask is None else cloud.to_depth_image()
    return DepthMap(depth_m, (left, top, grid.width * scale_x, grid.height * scale_y))


def subtract_depth_maps(minuend: DepthMap, subtrahend: DepthMap) -> DepthMap:
    """Return the signed difference of two maps of one extent, on the finer grid. The coarser one is replicated."""
    size = max(minuend.values_m.shape, subtrahend.values_m.shape)[::-1]
    first, second = (
        cv2.resize(depth_map.values_m, size, interpolation=cv2.INTER_NEAREST) for depth_map in (minuend, subtrahend)
    )
    return DepthMap(first - second, minuend.extent)


def choose_difference_scale(difference: DepthMap) -> ColorScale:
    """Return a scale in millimetres that is symmetric about zero, and covers about 90% of the differences."""
    magnitudes_mm = 1000 * np.abs(difference.values_m[::3, ::3])
    magnitudes_mm = magnitudes_mm[np.isfinite(magnitudes_mm)]
    limit_mm = np.percentile(magnitudes_mm, 90) if len(magnitudes_mm) else 0
    limit_mm = float(f"{max(limit_mm, _MIN_DIFFERENCE_LIMIT_MM):.1g}")
    return ColorScale(DIVERGING_COLORMAP, -limit_mm, limit_mm, "mm")


def render_depth_map(depth_map: DepthMap, depth_range_m: tuple[float, float], focal_px: float | None) -> Array:
    """Return an (H, W, 3) uint8 image, black in holes. With the sensor's `focal_px`, the relief is shaded."""
    depth_m = depth_map.values_m
    colors = apply_depth_colormap(depth_m, depth_range_m)
    if focal_px is None:
        return colors
    slope_per_step = focal_px * depth_m.shape[1] / depth_map.extent[2] / 2 / depth_m
    slope_x, slope_y = (
        np.nan_to_num(cv2.Sobel(depth_m, -1, order_x, 1 - order_x, ksize=1) * slope_per_step) for order_x in (1, 0)
    )
    light_x, light_y, light_z = LIGHT_DIRECTION
    cosine = (slope_x * light_x + slope_y * light_y - light_z) / np.sqrt(slope_x**2 + slope_y**2 + 1)
    image = (255 * shade_mapped_colors(colors, compute_brightness(cosine))).astype(np.uint8)
    image[np.isnan(depth_m)] = 0
    return image


def render_infrared(frame: Frame) -> Array | None:
    """Return the infrared image as uint8, with a gamma of 0.5 and its brightest 1% saturated."""
    if frame.infrared is None:
        return None
    white_level = max(float(np.percentile(frame.infrared[::4, ::4], 99)), 1)
    return np.asarray(255 * np.sqrt(np.minimum(frame.infrared / white_level, 1)), np.uint8)


def sample_profile(depth_map: DepthMap, start: Array, end: Array) -> tuple[Array, Array]:
    """Return the distances from `start` in sensor pixels, and the values there, along the line to `end`."""
    length_px = float(np.linalg.norm(end - start))
    sample_count = int(_PROFILE_SAMPLES_PER_PIXEL * length_px) + 2
    return np.linspace(0, length_px, sample_count), depth_map.sample(np.linspace(start, end, sample_count))


class PixelCorrespondence:
    """Maps pixels between a frame's depth and colour images, using the measured depth closest to each."""

    def __init__(self, frame: Frame) -> None:
        rig = frame.rig
        step = _CORRESPONDENCE_STRIDE
        rows, columns = np.nonzero(np.isfinite(frame.depth[::step, ::step]))
        depth_pixels = step * np.column_stack([columns, rows])
        points = rig.depth.unproject_pixels(depth_pixels) * frame.depth[step * rows, step * columns, None]
        color_pixels = rig.project_to_color(points)
        valid_mask = np.isfinite(color_pixels).all(1)
        self.color_scale = rig.color.fx / rig.depth.fx  # colour pixels per depth pixel
        # The principal points stand in for a frame without depth.
        self._depth_pixels = depth_pixels[valid_mask] if valid_mask.any() else np.array([[rig.depth.cx, rig.depth.cy]])
        self._color_pixels = color_pixels[valid_mask] if valid_mask.any() else np.array([[rig.color.cx, rig.color.cy]])

    def to_color(self, depth_pixel: Array) -> Array:
        return _transfer_pixel(depth_pixel, self._depth_pixels, self._color_pixels, self.color_scale)

    def to_depth(self, color_pixel: Array) -> Array:
        return _transfer_pixel(color_pixel, self._color_pixels, self._depth_pixels, 1 / self.color_scale)


def _transfer_pixel(pixel: Array, source_pixels: Array, target_pixels: Array, scale: float) -> Array:
    nearest = np.square(source_pixels - pixel).sum(1).argmin()
    return np.asarray(target_pixels[nearest] + scale * (pixel - source_pixels[nearest]))


def _rasterize_points(points: Array, intrinsics: Intrinsics) -> Array:
    x, y = intrinsics.project(points).round().T
    is_inside = (x >= 0) & (x < intrinsics.width) & (y >= 0) & (y < intrinsics.height)
    depth_m = np.full((intrinsics.height, intrinsics.width), np.nan, np.float32)
    np.fmin.at(depth_m, (y[is_inside].astype(int), x[is_inside].astype(int)), points[is_inside, 2])
    return depth_m
