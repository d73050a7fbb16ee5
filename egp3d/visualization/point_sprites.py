"""What to draw for a cloud: which points, how large, and in what colour."""

import math
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from egp3d.core.intrinsics import Intrinsics
from egp3d.core.point_cloud import PointCloud
from egp3d.geometry.neighbors import NeighborIndex, compute_principal_axes
from egp3d.utils.arrays import Array, as_readonly_array
from egp3d.visualization.colormap import apply_depth_colormap
from egp3d.visualization.shading import (
    LIGHT_DIRECTION,
    compute_brightness,
    shade_clay,
    shade_colors,
    shade_mapped_colors,
)

_MIN_DIAMETER_PX = 1.6  # a smaller disc may miss the centre of its pixel
_MAX_UNORGANIZED_POINTS = 500_000  # their normals need a neighbour search


class ColorMode(StrEnum):
    """The values are stored in the settings file."""

    RGB = "rgb"
    DEPTH = "depth"
    SHADING = "shading"


class SpriteStyle(NamedTuple):
    color_mode: ColorMode = ColorMode.RGB
    lighting: bool = True  # shade the RGB and depth colours
    point_size: float = 1.0  # relative to the size that closes the surface
    hide_uncolored: bool = False


class Viewport(NamedTuple):
    """A snapshot of a view's camera, for use on any thread."""

    clip_from_cloud: Array  # (4, 4) float32; w is the distance along the optical axis
    eye: Array  # (3,) float64, in the cloud's frame
    width_px: int
    height_px: int
    focal_px: float


class PointSprites(NamedTuple):
    points: Array
    rgba: Array  # float32, from 0 to 1
    sizes: Array  # diameters, in the unit of `points`
    stride: int  # 1 in `stride` squared of the points is drawn


class _SurfaceSamples(NamedTuple):
    indices: Array
    cosines: Array  # between the normal and the light
    diameters: Array


def build_frame_sprites(
    cloud: PointCloud,
    intrinsics: Intrinsics,
    style: SpriteStyle,
    depth_range_m: tuple[float, float],
    viewport: Viewport | None = None,
    max_count: int | None = None,
) -> PointSprites:
    """Return the sprites of a cloud that was made from a frame with these depth `intrinsics`.

    With `viewport`, only points in its frustum are included. With `max_count`, the grid is subsampled to about that
    many. Without it, the only other points left out are those behind a nearer point in the same screen pixel.
    """
    from egp3d.visualization.sprite_kernels import FRUSTUM_MARGIN, cull_points, emit_grid_sprites

    selected = np.ones(len(cloud), bool)
    if style.hide_uncolored and cloud.colored is not None:
        selected &= cloud.colored
    if cloud.mask is None:
        stride = _compute_stride(len(cloud), _MAX_UNORGANIZED_POINTS)
        samples = _sample_unorganized_cloud(cloud, stride**2)
        samples = _SurfaceSamples(*(values[selected[samples.indices]] for values in samples))
    else:
        if viewport:
            view_shape = (0, 0) if max_count else (viewport.height_px, viewport.width_px)
            z_buffer_shape = [round(FRUSTUM_MARGIN * size) for size in view_shape]
            cull_points(cloud.points, selected, viewport.clip_from_cloud, np.empty(z_buffer_shape, np.int32))
        stride = _compute_stride(int(np.count_nonzero(selected)), max_count) if max_count else 1
        focal_px = intrinsics.fx * cloud.mask.shape[1] / intrinsics.width
        eye = viewport.eye if viewport else np.full(3, np.nan)
        mask = as_readonly_array(cloud.mask, bool)  # one Numba signature for every cloud
        light = LIGHT_DIRECTION.astype(np.float64)
        samples = _SurfaceSamples(*emit_grid_sprites(cloud.points, mask, selected, stride, focal_px, eye, light))
    points = np.take(cloud.points, samples.indices, 0)
    diameters = samples.diameters * np.float32(style.point_size)
    if viewport:
        diameters = _adapt_diameters_to_viewport(diameters, points, viewport)
    return PointSprites(points, _add_alpha(_compute_colors(cloud, samples, style, depth_range_m)), diameters, stride)


def build_unorganized_sprites(cloud: PointCloud, center: Array, radius: float, budget: int) -> dict[str, PointSprites]:
    """Return the sprites, by `ColorMode`, of at most `budget` random points, moved into the unit sphere."""
    indices = np.random.default_rng(0).permutation(len(cloud))[:budget]
    points = ((cloud.points[indices] - center) / radius).astype(np.float32)
    cosines, diameters = _estimate_surface(points)
    colors = {ColorMode.SHADING: shade_clay(0.25 + 0.75 * cosines)}
    if cloud.colors is not None:
        colors[ColorMode.RGB] = cloud.colors[indices] / np.float32(255)
    return {mode: PointSprites(points, _add_alpha(rgb), diameters, 1) for mode, rgb in colors.items()}


def _compute_stride(point_count: int, max_count: int) -> int:
    return max(math.ceil(math.sqrt(point_count / max_count)), 1)


def _estimate_surface(points: Array) -> tuple[Array, Array]:
    """Return each point's unsigned light cosine and its diameter, from its nearest neighbours."""
    distances, neighbor_indices = NeighborIndex(points).query(points, min(9, len(points)))
    spacing = np.minimum(distances[:, -1], 4 * np.median(distances[:, -1]))
    normals = compute_principal_axes(points[neighbor_indices])[0][..., 2]
    return np.abs(normals @ LIGHT_DIRECTION).astype(np.float32), (0.8 * spacing).astype(np.float32)


@lru_cache(maxsize=2)
def _sample_unorganized_cloud(cloud: PointCloud, step: int) -> _SurfaceSamples:
    indices = np.arange(0, len(cloud), step)
    cosines, diameters = _estimate_surface(cloud.points[indices])
    return _SurfaceSamples(indices, cosines, 1.5 * diameters)


def _adapt_diameters_to_viewport(diameters: Array, points: Array, viewport: Viewport) -> Array:
    """Enforce `_MIN_DIAMETER_PX`, and compensate for the shader, which divides by range instead of by depth."""
    offsets = points - viewport.eye.astype(np.float32)
    ranges = np.sqrt(np.einsum("ij,ij->i", offsets, offsets))
    depths = np.maximum(np.einsum("ij,j->i", offsets, viewport.clip_from_cloud[3, :3]), 1e-6)
    return np.asarray(np.maximum(diameters / depths, _MIN_DIAMETER_PX / viewport.focal_px) * ranges)


def _compute_colors(
    cloud: PointCloud, samples: _SurfaceSamples, style: SpriteStyle, depth_range_m: tuple[float, float]
) -> Array:
    brightness = compute_brightness(samples.cosines)
    if style.color_mode is ColorMode.DEPTH:
        colors = apply_depth_colormap(cloud.points[samples.indices, 2], depth_range_m)
        shade = shade_mapped_colors
    elif style.color_mode is ColorMode.RGB and cloud.colors is not None:
        colors = np.take(cloud.colors, samples.indices, 0)
        shade = shade_colors
    else:
        return shade_clay(brightness)
    return shade(colors, brightness) if style.lighting else colors / np.float32(255)


def _add_alpha(rgb: Array) -> Array:
    rgba = np.ones((len(rgb), 4), np.float32)
    rgba[:, :3] = rgb
    return rgba
