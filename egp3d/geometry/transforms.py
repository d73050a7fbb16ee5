"""Rigid transforms, as 4x4 matrices, as 6-vectors of rotation and translation, and with quaternions.

A rotation vector is the axis scaled by the angle in radians. A quaternion is (x, y, z, w), as in ROS and TUM files.
"""

import cv2
import numpy as np
from numpy.typing import ArrayLike

from egp3d.utils.arrays import Array


def make_transform(translation: ArrayLike = (0, 0, 0), rotation_vector: ArrayLike = (0, 0, 0)) -> Array:
    """Return the 4x4 transform that rotates by `rotation_vector` and then adds `translation`."""
    matrix = np.eye(4)
    matrix[:3, :3] = cv2.Rodrigues(np.asarray(rotation_vector, float))[0]
    matrix[:3, 3] = translation
    return matrix


def make_transform_from_quaternion(translation: ArrayLike, quaternion: ArrayLike) -> Array:
    """Return the 4x4 transform that rotates by a nonzero `quaternion` and then adds `translation`."""
    from scipy.spatial.transform import Rotation  # deferred: the SDK environments have no SciPy

    return make_transform(translation, Rotation.from_quat(quaternion).as_rotvec())


def get_rotation_vector(pose: Array) -> Array:
    """Return the (3,) rotation vector of a 4x4 transform."""
    return cv2.Rodrigues(pose[:3, :3])[0].ravel()


def get_quaternion(pose: Array) -> Array:
    """Return the (4,) unit quaternion of a 4x4 transform, with w >= 0."""
    rotation_vector = get_rotation_vector(pose)
    angle = np.linalg.norm(rotation_vector)
    return np.append(rotation_vector * np.sinc(angle / (2 * np.pi)) / 2, np.cos(angle / 2))


def apply_transform(pose: Array, points: Array) -> Array:
    """Apply a 4x4 transform to (..., 3) points."""
    return np.asarray(points @ pose[:3, :3].T + pose[:3, 3])


def to_pose_vector(matrix: Array) -> Array:
    """Convert a 4x4 transform to a (6,) vector: the rotation vector, then the translation."""
    return np.append(get_rotation_vector(matrix), matrix[:3, 3])


def to_pose_matrix(vector: Array) -> Array:
    """Convert a (6,) pose vector to a 4x4 transform."""
    return make_transform(vector[3:], vector[:3])


def transform_points(poses: Array, points: Array) -> Array:
    """Apply (..., 6) pose vectors to (..., N, 3) points."""
    from scipy.spatial.transform import Rotation

    return np.asarray(points @ Rotation.from_rotvec(poses[..., :3]).as_matrix().mT + poses[..., None, 3:])
