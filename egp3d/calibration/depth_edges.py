"""Occluding edges in a depth image: the boundaries of objects in front of a background."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from egp3d.core.frame import Frame
from egp3d.core.rig import Rig
from egp3d.geometry.morphology import dilate
from egp3d.utils.arrays import Array, subsample_indices

_MIN_RELATIVE_STEP = 0.03  # in depth, from the foreground to its background
_MAX_PIXELS = 500_000  # larger images are subsampled
_MAX_CANDIDATES = 9000
_MAX_SHADOW_FRACTION = 1 / 16  # of the image width
_UNKNOWN_DEPTH = np.float32(1e9)  # marks a hole that may belong to either side of an edge
# Offsets and Gaussian weights of the 5x5 patch to which each edge is fitted.
_PATCH_Y, _PATCH_X = np.mgrid[-2:3, -2:3].reshape(2, -1).astype(np.float32)
_PATCH_WEIGHTS = np.exp(-(_PATCH_X**2 + _PATCH_Y**2) / 3)
_PATCH_WEIGHTS /= _PATCH_WEIGHTS.sum()
_IDEAL_MOMENT = float((_PATCH_WEIGHTS * _PATCH_X.clip(0)).sum())  # of a straight, sharp edge through the centre
_COVERAGE_PER_PIXEL = float(_PATCH_WEIGHTS[_PATCH_X == 0].sum())  # change in foreground coverage as an edge moves


class DepthEdges(NamedTuple):
    """Edge points in the depth camera's frame, in metres, at the depth of the foreground."""

    points: Array  # (N, 3)
    tangent_points: Array  # (N, 3), each one pixel further along its edge

    def project_to_color(self, rig: Rig) -> tuple[Array, Array]:
        """Return (N, 2) colour pixels, and (N, 2) unit normals there that point away from the foreground."""
        pixels = rig.project_to_color(self.points)
        x, y = (rig.project_to_color(self.tangent_points) - pixels).T
        return pixels, np.column_stack([y, -x]) / np.hypot(x, y)[:, None]

    def select(self, indices: Array) -> "DepthEdges":
        return DepthEdges(self.points[indices], self.tangent_points[indices])


def find_depth_edges(frame: Frame) -> DepthEdges:
    """Return the sub-pixel foreground edges of `frame`.

    A straight edge is fitted to the 5x5 patch around each depth step, so thin structures and corners are left out.
    So are the rims of holes that have no farther surface beyond them, such as the far rim of a stereo shadow.
    """
    stride = int(np.ceil(np.sqrt(frame.depth.size / _MAX_PIXELS)))
    inverse_depth = frame.inverse_depth[::stride, ::stride]
    if min(inverse_depth.shape) < 9:
        return DepthEdges(np.zeros((0, 3)), np.zeros((0, 3)))
    max_shadow_px = max(int(inverse_depth.shape[1] * _MAX_SHADOW_FRACTION), 4)
    pixels, patches, foreground = _extract_step_patches(inverse_depth, max_shadow_px)

    # The zeroth moment of the foreground gives the edge's offset, and the first its direction.
    moments = foreground @ np.column_stack([_PATCH_WEIGHTS * _PATCH_X, _PATCH_WEIGHTS * _PATCH_Y])
    moment_lengths = np.hypot(*moments.T)
    offsets = (foreground @ _PATCH_WEIGHTS - 0.5) / _COVERAGE_PER_PIXEL
    is_straight = (moment_lengths > 0.7 * _IDEAL_MOMENT) & (np.abs(offsets) < 0.6)
    patches, foreground, offsets = patches[is_straight], foreground[is_straight], offsets[is_straight, None]
    normals = -moments[is_straight] / moment_lengths[is_straight, None]
    pixels = pixels[is_straight] + normals * offsets

    inward_distances = offsets - normals @ np.stack([_PATCH_X, _PATCH_Y])
    foreground_mask = (foreground > 0.9) & (inward_distances > 0.4)
    edge_inverse_depth = _extrapolate_to_edge(patches, inward_distances, foreground_mask)
    valid_mask = _is_abrupt(foreground, inward_distances, patches < _UNKNOWN_DEPTH)
    valid_mask &= _has_background(inverse_depth, pixels, normals, max_shadow_px)

    tangents = normals[:, ::-1] * (-1, 1)
    points = frame.rig.depth.unproject_pixels(stride * pixels) / edge_inverse_depth
    tangent_points = frame.rig.depth.unproject_pixels(stride * pixels + tangents) / edge_inverse_depth
    valid_mask &= np.isfinite(points + tangent_points).all(1)
    return DepthEdges(points, tangent_points).select(valid_mask)


def _extract_step_patches(inverse_depth: Array, max_shadow_px: int) -> tuple[Array, Array, Array]:
    """Return the (N, 2) pixels near a depth step, their (N, 25) patches, and each patch's foreground coverage."""
    hole_mask = inverse_depth == 0
    # A wide hole beside an object is its shadow on the background. A narrow one may belong to either.
    shadow_mask = cv2.morphologyEx(hole_mask.astype(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8)) > 0
    filled = np.where(hole_mask, _UNKNOWN_DEPTH, inverse_depth)
    filled = np.where(shadow_mask, _erode(filled, max_shadow_px), filled)
    nearest = dilate(inverse_depth, 2)
    farthest = _erode(filled, 2)
    step = nearest - farthest
    wide_step = dilate(nearest, 2) - _erode(farthest, 2)  # on a slope, twice `step`
    step_mask = (step > _MIN_RELATIVE_STEP * nearest) & (step > 0.7 * wide_step)

    candidates = np.argwhere(step_mask[3:-3, 3:-3]) + 3
    rows, columns = candidates[subsample_indices(len(candidates), _MAX_CANDIDATES)].T
    patches = sliding_window_view(filled, (5, 5))[rows - 2, columns - 2].reshape(-1, 25)
    relative_depth = (patches - farthest[rows, columns, None]) / step[rows, columns, None]
    foreground = np.where(patches < _UNKNOWN_DEPTH, ((relative_depth - 0.5) * 1.4 + 0.5).clip(0, 1), 0.5)
    return np.column_stack([columns, rows]), patches, foreground


def _erode(image: Array, radius: int) -> Array:
    return -dilate(-image, radius)


@np.errstate(all="ignore")
def _compute_masked_mean(values: Array, mask: Array) -> Array:
    """Return the (N, 1) mean of each row where `mask` is true; NaN for an empty row."""
    return np.asarray(np.where(mask, values, 0).sum(1, keepdims=True) / mask.sum(1, keepdims=True))


def _extrapolate_to_edge(patches: Array, inward_distances: Array, mask: Array) -> Array:
    """Return the (N, 1) inverse depth at each edge. On a round object it lies behind every measured pixel."""
    mean_value = _compute_masked_mean(patches, mask)
    mean_distance = _compute_masked_mean(inward_distances, mask)
    centered = inward_distances - mean_distance
    covariance = _compute_masked_mean(centered * (patches - mean_value), mask)
    slope = covariance / (_compute_masked_mean(centered**2, mask) + 0.05)
    return np.asarray(mean_value - slope * (mean_distance + 0.5))


def _is_abrupt(foreground: Array, inward_distances: Array, valid_mask: Array) -> Array:
    """Exclude creases, such as where a table meets a wall, across which depth changes gradually."""
    inside = _compute_masked_mean(foreground, valid_mask & (np.abs(inward_distances - 1.25) < 0.55))
    outside = _compute_masked_mean(foreground, valid_mask & (np.abs(inward_distances + 1.25) < 0.55))
    return np.asarray(~(inside - outside < 0.9)[:, 0])  # NaN, beside a hole, passes


def _has_background(inverse_depth: Array, pixels: Array, normals: Array, max_shadow_px: int) -> Array:
    """Return whether the first surface outside each edge is farther than the foreground's own continuation."""
    distances = np.concatenate([[-2, -8], np.arange(2, max_shadow_px + 3)])
    samples = (pixels[:, None] + normals[:, None] * distances[:, None]).round().astype(int)
    columns, rows = np.moveaxis(samples.clip(0, np.array(inverse_depth.shape[::-1]) - 1), -1, 0)
    values = inverse_depth[rows, columns]
    near_inside, far_inside, outside = values[:, 0], values[:, 1], values[:, 2:]
    first_valid = np.argmax(outside > 0, 1)
    background = outside[np.arange(len(outside)), first_valid]
    # A receding surface, such as a table top, is also farther beyond a hole in it.
    is_same_surface = np.abs(far_inside - near_inside) < _MIN_RELATIVE_STEP * near_inside
    slope = np.where(is_same_surface, np.minimum(near_inside - far_inside, 0) / 6, 0)
    continuation = near_inside + slope * np.minimum(first_valid + 4, 12)
    return np.asarray((background > 0) & (background < (1 - 0.8 * _MIN_RELATIVE_STEP) * continuation))
