"""Relative poses from SIFT features, which need no initial estimate."""

from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import cKDTree

from egp3d.fusion.view import View
from egp3d.geometry.transforms import apply_transform, make_transform
from egp3d.utils.arrays import Array

_MAX_IMAGE_WIDTH, _MAX_FEATURE_COUNT = 640, 600
_MAX_DISTANCE_RATIO, _MAX_REPROJECTION_ERROR, _MIN_INLIER_COUNT = 0.8, 0.008, 10


class Features(NamedTuple):
    points: Array  # (N, 3) in the depth camera's frame
    descriptors: Array  # (N, 128) uint8


def detect_features(view: View, mask: Array) -> Features:
    """Return the features of the color image that lie on the depth pixels of `mask`."""
    rig, points = view.frame.rig, view.points[mask & view.colored_mask]
    if not len(points):
        return Features(points, np.empty((0, 128), np.uint8))
    pixels = np.nan_to_num(rig.project_to_color(points))
    left, top, width, height = cv2.boundingRect(pixels.clip(0).astype(np.float32))
    gray = cv2.cvtColor(view.frame.color[top : top + height, left : left + width], cv2.COLOR_RGB2GRAY)
    footprint_px = rig.color.fx / view.camera.fx
    scale = min(_MAX_IMAGE_WIDTH / max(gray.shape), 1.5 / footprint_px, 1)
    size = np.maximum(np.rint(np.array(gray.shape[::-1]) * scale), 1).astype(int)
    image = cv2.resize(gray, size.tolist(), interpolation=cv2.INTER_AREA)
    keypoints, descriptors = cv2.SIFT.create(_MAX_FEATURE_COUNT, contrastThreshold=0.015).detectAndCompute(image, None)
    if not keypoints:
        return Features(points[:0], np.empty((0, 128), np.uint8))
    locations = (np.array([keypoint.pt for keypoint in keypoints]) + 0.5) * gray.shape[::-1] / size - 0.5 + (left, top)
    distances, indices = cKDTree(pixels, balanced_tree=False, compact_nodes=False).query(locations)
    has_depth = distances < footprint_px
    return Features(points[indices[has_depth]], descriptors[has_depth].astype(np.uint8))


def estimate_pose(source: Features, target: Features) -> tuple[Array, int] | None:
    """Return target_from_source and its inlier count, or None if too few features agree."""
    if min(len(source.points), len(target.points)) < _MIN_INLIER_COUNT:
        return None
    first, second = (features.descriptors.astype(np.float32) for features in (source, target))
    distances = (first**2).sum(1)[:, None] + (second**2).sum(1) - 2 * first @ second.T
    nearest = np.partition(distances, 1, axis=1)
    is_distinct = nearest[:, 0] < _MAX_DISTANCE_RATIO**2 * nearest[:, 1]
    if is_distinct.sum() < _MIN_INLIER_COUNT:
        return None
    source_points = source.points[is_distinct].astype(float)
    target_points = target.points[distances[is_distinct].argmin(1)].astype(float)
    success, rotation, translation, inliers = cv2.solvePnPRansac(
        source_points, target_points[:, :2] / target_points[:, 2:], np.eye(3), None,
        iterationsCount=300, reprojectionError=_MAX_REPROJECTION_ERROR,
    )  # fmt: skip
    if not success or len(inliers) < _MIN_INLIER_COUNT:
        return None
    target_from_source = make_transform(translation.ravel(), rotation.ravel())
    errors = np.linalg.norm(apply_transform(target_from_source, source_points) - target_points, axis=1)
    inlier_count = int((errors < 0.05 * target_points[:, 2]).sum())
    return (target_from_source, inlier_count) if inlier_count >= _MIN_INLIER_COUNT else None
