"""Closing the holes that lie within one surface, such as saturated patches. Real openings stay open."""

from dataclasses import replace

import cv2
import numpy as np
from scipy import ndimage

from egp3d.core.colorization.numba_backend import colorize_depth
from egp3d.core.frame import Frame
from egp3d.core.point_cloud import PointCloud
from egp3d.errors import InputError
from egp3d.utils.arrays import Array

_BAND_WIDTH_PX = 4  # sensor pixels around a hole that must lie on one surface
_MAX_FIT_ERROR = 0.012  # of a quadric through that band, relative to depth, at the 95th percentile
_MAX_ROLL_OFF = 0.3  # slope at which the band curves away from the camera toward the hole, as at a silhouette
_MAX_COLOR_DISTANCE = 30  # in RGB, between the hole's median color and a matching pixel of the band
_MIN_MATCHING_FRACTION = 0.1  # of the band; a hole that shows another color is an opening
_MIN_COLOR_CHECK_RADIUS_PX = 2  # sensor pixels; a narrower hole is too small for a reliable color
_MIN_BACKGROUND_GAP = 0.05  # behind a hole's surface, relative to depth
_MAX_BACKGROUND_FRACTION = 0.25  # of a hole; with more measured background it is an opening


def fill_holes(cloud: PointCloud, frame: Frame) -> PointCloud:
    """Return `cloud`, which was made from `frame`, with its enclosed single-surface holes closed.

    The new points are True in `filled`, and have a confidence of 0.
    """
    if cloud.mask is None:
        raise InputError("Hole filling needs a cloud on the depth grid. Use the live or large model.")
    depth = cloud.to_depth_image()
    scale = depth.shape[1] // frame.depth.shape[1]
    margin = _BAND_WIDTH_PX * scale
    sensor_depth = cv2.resize(frame.depth, depth.shape[::-1], interpolation=cv2.INTER_NEAREST)
    labels, _ = ndimage.label(~cloud.mask)
    holes = []
    for label, (rows, columns) in enumerate(ndimage.find_objects(labels), 1):
        if rows.start == 0 or columns.start == 0 or rows.stop == depth.shape[0] or columns.stop == depth.shape[1]:
            continue
        window = np.s_[
            max(rows.start - margin, 0) : rows.stop + margin, max(columns.start - margin, 0) : columns.stop + margin
        ]
        hole = labels[window] == label
        band_distance = _compute_distance(~hole) * cloud.mask[window]
        band_distance[band_distance > margin] = 0
        surface = _interpolate_surface(depth[window], hole, band_distance, frame.rig.depth.fx * scale)
        if surface is not None and not _shows_background(sensor_depth[window][hole], surface[hole]):
            depth[window][hole] = surface[hole]
            holes.append((window, hole, band_distance > 0))

    candidate = PointCloud(*colorize_depth(depth, frame))
    assert candidate.mask is not None and candidate.colored is not None
    colors = candidate.to_color_image()
    is_colored = np.zeros(depth.shape, bool)
    is_colored[candidate.mask] = candidate.colored
    is_accepted = cloud.mask.copy()
    for window, hole, band in holes:
        is_narrow = _compute_distance(hole).max() <= _MIN_COLOR_CHECK_RADIUS_PX * scale
        visible = is_colored[window]
        if is_narrow or _has_matching_color(colors[window][hole & visible], colors[window][band & visible]):
            is_accepted[window] |= hole

    result = candidate.only(is_accepted)
    is_filled = ~cloud.mask[result.mask]
    confidence = None
    if cloud.confidence is not None:
        confidence = np.zeros(len(result), np.float32)
        confidence[~is_filled] = cloud.confidence
    return replace(
        cloud,
        **{name: getattr(result, name) for name in ("points", "colors", "colored", "mask")},
        confidence=confidence,
        filled=is_filled,
    )


def _shows_background(sensor_depth: Array, surface_depth: Array) -> bool:
    """Return whether the sensor sees through a hole. The cloud of an isolated object lacks those points."""
    return bool((sensor_depth > surface_depth * (1 + _MIN_BACKGROUND_GAP)).mean() > _MAX_BACKGROUND_FRACTION)


def _compute_distance(mask: Array) -> Array:
    """Return each pixel's distance to the nearest one outside `mask`."""
    return cv2.distanceTransform(mask.astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)


def _interpolate_surface(depth: Array, hole: Array, band_distance: Array, focal_px: float) -> Array | None:
    """Return a depth image that continues the band across `hole`, or None if the band is not one smooth surface.

    `band_distance` is the distance to the hole on the band's pixels, and 0 elsewhere.
    """
    band = band_distance > 0
    y, x = np.indices(depth.shape) / max(depth.shape) - 0.5
    basis = np.stack([np.ones_like(x), x, y, x * x, x * y, y * y], -1)
    quadric = basis @ np.linalg.lstsq(basis[band], 1 / depth[band])[0]  # in 1/z, where a plane is linear
    residual = np.where(band, depth * quadric - 1, 0)
    if np.percentile(np.abs(residual[band]), 95) > _MAX_FIT_ERROR or quadric[hole].min() <= 0:
        return None
    distances = band_distance[band] - band_distance[band].mean()
    plane = basis[band, :3] @ np.linalg.lstsq(basis[band, :3], 1 / depth[band])[0]
    roll_off = -focal_px * (distances @ (depth[band] * plane - 1)) / max(distances @ distances, 1)
    if roll_off > _MAX_ROLL_OFF:
        return None

    return np.asarray((1 + _extend_inward(residual, band)) / np.where(hole, quadric, 1))


def _extend_inward(values: Array, mask: Array) -> Array:
    """Extend `values` from `mask` over the image, ever smoother, so that a patch meets its rim without a step."""
    sums = np.dstack([values * mask, mask]).astype(np.float32)
    blend = np.zeros_like(sums)
    for level in range(1, max(mask.shape).bit_length()):
        size = (2**level + 1,) * 2
        blend += cv2.blur(cv2.blur(sums, size), size) * 4.0**-level
    return np.asarray(blend[..., 0] / blend[..., 1].clip(min=1e-20))


def _has_matching_color(hole_colors: Array, band_colors: Array) -> bool:
    """Return whether enough of the band has the hole's median color. Where color is unknown, geometry decides."""
    if not len(hole_colors) or not len(band_colors):
        return True
    distances = np.linalg.norm(band_colors - np.median(hole_colors, 0), axis=1)
    return bool((distances < _MAX_COLOR_DISTANCE).mean() >= _MIN_MATCHING_FRACTION)
