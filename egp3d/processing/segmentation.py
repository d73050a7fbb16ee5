"""Segmenting one object: background planes are removed, and the rest is split into connected components."""

from dataclasses import dataclass, field

import cv2
import numpy as np

from egp3d.core.frame import Frame
from egp3d.geometry.flying_pixels import find_flying_pixels
from egp3d.geometry.morphology import dilate
from egp3d.processing.plane_fitting import (
    PLANE_CLEARANCE_FRACTION,
    PLANE_INLIER_FRACTION,
    compute_height_above_plane,
    find_background_planes,
    fit_plane,
)
from egp3d.utils.arrays import Array

_MAX_SURFACE_STEP = 0.018  # the largest step within one surface, as a fraction of the depth
_MIN_PIXELS = 30


def isolate(frame: Frame, at: tuple[float, float] | None = None) -> Array:
    """Return the (H, W) mask of the object at depth pixel (x, y), or of the most prominent one. It may be empty."""
    segmenter = ObjectSegmenter()
    if at:
        segmenter.pick(*at)
    return segmenter(frame)


@dataclass
class ObjectSegmenter:
    """Tracks an object from frame to frame. Corrections are in depth pixels, and may come from another thread."""

    _previous_mask: Array | None = None
    _clicks: list[tuple[float, float, bool]] = field(default_factory=list)
    _erased: list[tuple[float, float]] = field(default_factory=list)

    def pick(self, x: float, y: float, add: bool = False) -> None:
        """Select the object at a depth pixel, or `add` it to the selection."""
        self._clicks.append((x, y, add))

    def erase(self, x: float, y: float) -> None:
        """Exclude a small disc around a depth pixel, until the next `pick`."""
        self._erased.append((x, y))

    def reset(self) -> None:
        """Clear the selection and all corrections."""
        self._previous_mask = None
        self._clicks = []
        self._erased = []

    def __call__(self, frame: Frame) -> Array:
        """Return the object's (H, W) mask in `frame`."""
        labels, planes = _label_components(frame)
        sizes = np.bincount(labels.ravel())
        radius_px = max(frame.rig.depth.width // 60, 2)
        is_selected = np.zeros(len(sizes), bool)
        previous_mask = self._previous_mask
        if previous_mask is not None and previous_mask.shape == labels.shape:
            overlap = np.bincount(labels[previous_mask], minlength=len(sizes))
            is_selected = overlap > 0.3 * np.minimum(sizes, np.count_nonzero(previous_mask))
        is_selected[0] = False
        if not (is_selected.any() or self._clicks):
            is_selected[_find_most_prominent_label(labels, sizes, frame.depth)] = True
        while self._clicks:
            x, y, add = self._clicks.pop(0)
            if not add:
                is_selected[:] = False
                self._erased = []
            is_selected[_find_nearest_label(labels, round(x), round(y), radius_px)] = True
        is_selected[0] = False
        while stacked := _find_stacked_labels(is_selected, labels, frame, planes):
            is_selected[stacked] = True
        mask = _grow_mask_to_support_plane(is_selected[labels], labels == 0, frame, planes).astype(np.uint8)
        for x, y in list(self._erased):
            cv2.circle(mask, (round(x), round(y)), radius_px, (0,), -1)
        self._previous_mask = mask > 0
        return self._previous_mask


def get_bounding_box(mask: Array, margin: int, step: int = 1) -> tuple[slice, slice]:
    """Return the row and column slices around `mask`. Sizes in multiples of `step` let a compiled model be reused."""
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    spans = []
    for start, length, limit in (top, height, mask.shape[0]), (left, width, mask.shape[1]):
        size = min(-(-(length + 2 * margin) // step) * step, limit)
        first = min(max(start - (size - length) // 2, 0), limit - size)
        spans.append(slice(first, first + size))
    return spans[0], spans[1]


def _label_components(frame: Frame) -> tuple[Array, list[Array]]:
    """Return (H, W) component labels, which are 0 on the background planes, and those planes."""
    depth = frame.depth
    rays = frame.rig.depth.get_rays()
    planes = find_background_planes(depth, rays)
    is_foreground = np.isfinite(depth + rays[0])
    for plane in planes:
        is_foreground &= compute_height_above_plane(depth, rays, plane) > PLANE_CLEARANCE_FRACTION * depth
    is_foreground &= ~find_flying_pixels(np.where(dilate(is_foreground.astype(np.uint8), 3), depth, np.nan))
    # On a grid of twice the size, the cell between two pixels is set if they lie on one surface.
    log_depth = np.log(np.where(is_foreground, depth, np.nan))
    grid = np.zeros(np.array(depth.shape) * 2, np.uint8)
    max_step = max(_MAX_SURFACE_STEP, 4 / frame.rig.depth.fx)
    grid[::2, ::2] = is_foreground
    grid[::2, 1:-1:2] = np.abs(np.diff(log_depth, axis=1)) < max_step
    grid[1:-1:2, ::2] = np.abs(np.diff(log_depth, axis=0)) < max_step
    labels: Array = cv2.connectedComponents(grid, connectivity=4)[1][::2, ::2]
    return labels * (np.bincount(labels.ravel()) >= _MIN_PIXELS)[labels], planes


def _find_most_prominent_label(labels: Array, sizes: Array, depth: Array) -> int:
    """Return the label that scores highest for being large, near, central and clear of the image border."""
    rows, columns = np.nonzero(labels)
    center_distance = ((rows / len(labels) - 0.5) ** 2 + (columns / labels.shape[1] - 0.5) ** 2) / 0.06
    scores = (
        np.bincount(labels[rows, columns], np.exp(-center_distance) / depth[rows, columns] ** 2, len(sizes))
        / np.maximum(sizes, 1) ** 0.5
    )
    scores[np.concatenate([labels[[0, -1]].ravel(), labels[:, [0, -1]].ravel()])] *= 0.2
    return int(scores.argmax())


def _find_nearest_label(labels: Array, x: int, y: int, radius_px: int) -> int:
    """Return the nearest label within `radius_px`, since a click may land in a hole or beside a thin structure."""
    top, left = max(y - radius_px, 0), max(x - radius_px, 0)
    rows, columns = np.nonzero(window := labels[top : max(y + radius_px + 1, 0), left : max(x + radius_px + 1, 0)])
    return int(window[rows, columns][np.hypot(rows + top - y, columns + left - x).argmin()]) if len(rows) else 0


def _find_stacked_labels(is_selected: Array, labels: Array, frame: Frame, planes: list[Array]) -> list[int]:
    """Return adjacent labels whose footprint overlaps the selection's, as when an overhang hides their connection."""
    if not (planes and is_selected.any()):
        return []
    window = get_bounding_box(is_selected[labels], 4)
    touching = np.unique(labels[window][dilate(is_selected[labels[window]].view(np.uint8), 4) > 0])
    if not (others := [int(label) for label in touching if label and not is_selected[label]]):
        return []

    def get_points(mask: Array) -> Array:
        z = frame.depth[mask]
        return np.column_stack([*frame.rig.depth.get_rays()[:, mask] * z, z])

    object_points = get_points(is_selected[labels])
    support_plane = min(planes, key=lambda plane: np.mean(1 - object_points @ plane) / np.linalg.norm(plane))
    plane_axes = np.linalg.svd(support_plane[None])[2][1:].T
    footprint = cv2.convexHull((object_points @ plane_axes).astype(np.float32))

    def overlaps_footprint(label: int) -> bool:
        plane_points = (get_points(labels == label) @ plane_axes).astype(np.float32)
        hull = cv2.convexHull(plane_points)
        overlap = cv2.intersectConvexConvex(footprint, hull)[0]
        distances = [
            cv2.pointPolygonTest(footprint, point.tolist(), True)
            for point in plane_points[:: 1 + len(plane_points) // 40]
        ]
        return bool(
            np.median(distances) > -PLANE_INLIER_FRACTION * object_points[0, 2]
            or overlap > 0.25 * min(cv2.contourArea(footprint), cv2.contourArea(hull))
        )

    return list(filter(overlaps_footprint, others))


def _grow_mask_to_support_plane(mask: Array, unlabeled: Array, frame: Frame, planes: list[Array]) -> Array:
    """Recover the object's base, which is within the noise of the global plane fit but not of a local one."""
    if not mask.any():
        return mask
    radius_px = int(np.ceil(PLANE_CLEARANCE_FRACTION * frame.rig.depth.fx * 1.3))
    window = get_bounding_box(mask, 4 * radius_px)
    depth = frame.depth[window]
    rays = frame.rig.depth.get_rays()[:, *window]
    grown = mask[window].astype(np.uint8)
    candidates = unlabeled[window] & np.isfinite(depth)
    log_depth = np.nan_to_num(np.log(depth))
    outside = dilate(grown, radius_px + 1) == 0
    allowed = candidates.copy()
    for plane in planes:
        height = compute_height_above_plane(depth, rays, plane)
        if (inliers := candidates & outside & (np.abs(height) < PLANE_CLEARANCE_FRACTION * depth)).sum() > 50:
            height = compute_height_above_plane(depth, rays, fit_plane(depth[inliers], rays[:, inliers]))
            noise = 1.4826 * np.median(np.abs(height[inliers]))
            allowed &= height > max(1.5 * noise, 0.0005 * np.median(depth[inliers]))
            allowed &= cv2.medianBlur(np.nan_to_num(height), 3) > 1.5 * noise
        else:
            allowed &= height > PLANE_INLIER_FRACTION * depth
    for _ in range(radius_px if planes else 0):
        count = cv2.boxFilter(grown, cv2.CV_32F, (3, 3), normalize=False)
        neighbor_mean = cv2.boxFilter(log_depth * grown, -1, (3, 3), normalize=False) / np.maximum(count, 1)
        grown |= allowed & (count >= 2) & (np.abs(log_depth - neighbor_mean) < _MAX_SURFACE_STEP / 2)
    mask = mask.copy()
    mask[window] = grown
    return mask
