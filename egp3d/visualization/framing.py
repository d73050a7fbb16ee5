"""Choosing the first view of a frame."""

import math
from typing import NamedTuple

import numpy as np

from egp3d.core.frame import Frame
from egp3d.processing.segmentation import isolate
from egp3d.utils.arrays import Array

_MARGIN = 1.25
_MAX_FOV_DEGREES = 80
_MAX_OBJECT_FRACTION = 0.15  # of the image; a larger region that reaches the border is a wall or the floor
_NEAREST_PERCENTILE = 60
_MAX_SAMPLES = 5000
# The view covers at least this much of the sensor's image.
_MIN_WIDTH_FRACTION = 0.28
_LIVE_WIDTH_FRACTION = 1.0


class CameraPose(NamedTuple):
    """An orbit camera. Angles are in degrees; with both zero it looks along the sensor's optical axis."""

    center: Array  # (3,) in the depth camera's frame
    distance: float
    vertical_fov: float
    azimuth: float  # positive moves the eye to the right
    elevation: float  # positive moves the eye up


class Subject(NamedTuple):
    points: Array  # (N, 3) in the depth camera's frame
    min_half_width: float  # of the view, as the tangent of an angle


def find_subject(frame: Frame, is_live: bool) -> Subject:
    """Return the most prominent object or, failing that, the nearest structure around the image centre.

    A live scene can move, so its view covers the width of the sensor's image.
    """
    intrinsics = frame.rig.depth
    valid_mask = np.isfinite(frame.depth + intrinsics.get_rays()[0])
    mask = None if is_live else _find_object(frame, valid_mask)
    if mask is None:
        mask = _find_nearest_structure(frame.depth, valid_mask)
    min_width_px = intrinsics.width * (_LIVE_WIDTH_FRACTION if is_live else _MIN_WIDTH_FRACTION)
    return Subject(intrinsics.unproject(frame.depth)[mask], min_width_px / 2 / intrinsics.fx)


def frame_subject(subject: Subject, aspect_ratio: float, azimuth: float, elevation: float) -> CameraPose:
    """Fit `subject` in a view of width / height `aspect_ratio`. The angles are offsets from the sensor's viewpoint."""
    if not len(subject.points):
        return CameraPose(np.array([0.0, 0.0, 1.0]), 1.0, 60, azimuth, elevation)
    points = subject.points[:: 1 + len(subject.points) // _MAX_SAMPLES].astype(np.float64)
    low, high = np.percentile(points[:, :2] / points[:, 2:], [0.5, 99.5], 0)
    center = np.append((low + high) / 2, 1) * np.median(points[:, 2])
    distance = float(np.linalg.norm(center))
    azimuth -= math.degrees(math.atan2(center[0], center[2]))
    elevation += math.degrees(math.asin(center[1] / distance))

    x, y, z = _get_camera_axes(azimuth, elevation) @ (points - center).T
    tangents = np.maximum(np.abs(x) / aspect_ratio, np.abs(y)) / np.maximum(z + distance, 0.1 * distance)
    half_height = max(_MARGIN * np.percentile(tangents, 99), subject.min_half_width / min(aspect_ratio, 4 / 3))
    fov = math.degrees(2 * math.atan(half_height))
    return CameraPose(center, distance, min(fov, _MAX_FOV_DEGREES), azimuth, elevation)


def _find_object(frame: Frame, valid_mask: Array) -> Array | None:
    mask = isolate(frame) & valid_mask
    touches_border = mask[[0, -1]].any() or mask[:, [0, -1]].any()
    is_background = touches_border and mask.mean() > _MAX_OBJECT_FRACTION
    return mask if mask.any() and not is_background else None


def _find_nearest_structure(depth: Array, valid_mask: Array) -> Array:
    height, width = depth.shape
    mask = np.zeros_like(valid_mask)
    central_region = np.s_[height // 4 : height - height // 4, width // 4 : width - width // 4]
    mask[central_region] = valid_mask[central_region]
    if not mask.any():
        mask = valid_mask
    if not mask.any():
        return mask
    return np.asarray(mask & (depth <= np.percentile(depth[mask], _NEAREST_PERCENTILE)))


def _get_camera_axes(azimuth: float, elevation: float) -> Array:
    """Return the rows right, down and forward."""
    yaw = math.radians(azimuth)
    pitch = math.radians(elevation)
    forward = np.array([-math.sin(yaw) * math.cos(pitch), math.sin(pitch), math.cos(yaw) * math.cos(pitch)])
    right = np.array([math.cos(yaw), 0, math.sin(yaw)])
    return np.array([right, np.cross(forward, right), forward])
