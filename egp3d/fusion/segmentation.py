"""Separating the scanned object from its support and surroundings, in each keyframe."""

from typing import NamedTuple

import cv2
import numpy as np

from egp3d.fusion.view import View
from egp3d.geometry.morphology import dilate
from egp3d.geometry.transforms import apply_transform
from egp3d.processing.plane_fitting import find_background_planes
from egp3d.processing.segmentation import isolate
from egp3d.utils.arrays import Array

_MIN_OBJECT_PIXEL_COUNT = 200
_MAX_SUPPORT_GAP, _PLANE_TOLERANCE = 0.08, 0.008  # relative to depth
_SUPPORT_MARGIN_PX = 25
_MAX_GROWTH = 3.0  # of the object's radius, from the first keyframe's


class Subject(NamedTuple):
    """Where the object is, in the frame of one camera."""

    center: Array
    radius_m: float
    support_plane: Array | None  # (a, b, c, d) with a unit normal; positive above the plane

    def transformed(self, new_from_old: Array) -> "Subject":
        plane = None if self.support_plane is None else self.support_plane @ np.linalg.inv(new_from_old)
        return Subject(apply_transform(new_from_old, self.center), self.radius_m, plane)


def compute_heights(points: Array, plane: Array) -> Array:
    return np.asarray(points @ plane[:3].astype(points.dtype) + float(plane[3]))


def refit_plane(points: Array, plane: Array, tolerance_m: float) -> Array:
    """Return the least-squares plane of the `points` near `plane`, with the same orientation."""
    for _ in range(3):
        heights = np.abs(compute_heights(points, plane))
        inlier_mask = heights < tolerance_m
        if inlier_mask.sum() < 50:
            break
        inliers = points[inlier_mask].astype(float)
        normal = np.linalg.eigh(np.cov(inliers.T))[1][:, 0]
        normal *= np.sign(normal @ plane[:3])
        plane = np.append(normal, -normal @ inliers.mean(0))
        tolerance_m = min(tolerance_m, 4 * float(np.median(heights[inlier_mask])) + 1e-6)
    return plane


def find_subject(view: View) -> tuple[Subject, Array] | None:
    """Return the most prominent object and its mask, or None if nothing stands clear of the background."""
    mask = isolate(view.frame) & np.isfinite(view.depth)
    if mask.sum() < _MIN_OBJECT_PIXEL_COUNT:
        return None
    points = view.points[mask].astype(float)
    center = points.mean(0)
    radius_m = float(np.quantile(np.linalg.norm(points - center, axis=1), 0.98))
    planes = [
        np.append(-plane, 1) / np.linalg.norm(plane)
        for plane in find_background_planes(view.depth, view.camera.get_rays())
    ]
    gaps = [np.quantile(compute_heights(points, plane), 0.02) for plane in planes]
    if not planes or min(gaps) > _MAX_SUPPORT_GAP * center[2]:
        return Subject(center, radius_m, None), mask
    plane = refit_plane(view.points[_get_margin(mask)], planes[np.argmin(gaps)], _PLANE_TOLERANCE * center[2])
    return Subject(center, radius_m, plane), mask


def propagate_mask(view: View, subject: Subject, seed_points: Array) -> Array:
    """Return the mask of the connected surfaces, above the support, that contain `seed_points` of the object."""
    offsets = view.points - subject.center.astype(np.float32)
    distances = np.sqrt(np.einsum("...i,...i", offsets, offsets))
    candidate_mask = distances < _MAX_GROWTH * subject.radius_m
    if subject.support_plane is not None:
        tolerance_m = _PLANE_TOLERANCE * subject.center[2]
        plane = refit_plane(view.points[candidate_mask][::4], subject.support_plane, tolerance_m)
        candidate_mask &= compute_heights(view.points, plane) > tolerance_m
    # On a grid of twice the size, the cell between two pixels is set if they lie on one surface.
    grid = np.zeros(np.multiply(view.depth.shape, 2), np.uint8)
    grid[1::2, 1::2] = candidate_mask
    grid[1::2, ::2], grid[::2, 1::2] = view.filter.left_links, view.filter.upper_links
    label_count, grid_labels = cv2.connectedComponents(grid, connectivity=4)
    labels: Array = grid_labels[1::2, 1::2]

    pixels = np.rint(view.camera.project(seed_points))
    is_inside = ((pixels >= 0) & (pixels < view.depth.shape[::-1])).all(1)
    columns, rows = pixels[is_inside].astype(int).T
    is_visible = np.abs(view.depth[rows, columns] / seed_points[is_inside, 2] - 1) < 0.02
    is_selected = np.bincount(labels[rows, columns][is_visible], minlength=label_count) >= 3
    # A part that self-occlusion disconnects has no seeds yet, but lies within the object's radius.
    is_near = distances < 1.2 * subject.radius_m
    pixel_counts = np.bincount(labels.ravel(), minlength=label_count)
    is_selected |= (np.bincount(labels[is_near], minlength=label_count) > 0.7 * pixel_counts) & (pixel_counts >= 20)
    is_selected[0] = False
    return np.asarray(is_selected[labels])


def get_support_mask(view: View, object_mask: Array, subject: Subject) -> Array:
    """Return the pixels of the support plane around the object."""
    if subject.support_plane is None:
        return np.zeros_like(object_mask)
    heights = compute_heights(view.points, subject.support_plane)
    return np.asarray(_get_margin(object_mask) & (np.abs(heights) < _PLANE_TOLERANCE * view.depth))


def _get_margin(mask: Array) -> Array:
    image = mask.astype(np.uint8)
    return np.asarray(dilate(image, _SUPPORT_MARGIN_PX) > dilate(image, 4))
