"""How well a set of board views covers image position, distance and tilt, and which view to add next."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from egp3d.calibration.board import Board
from egp3d.calibration.detection import Corners
from egp3d.core.intrinsics import Intrinsics
from egp3d.geometry.transforms import make_transform
from egp3d.utils.arrays import Array

MIN_VIEWS = 8
TARGET_VIEWS = 16
_TARGET_TILT_DEGREES = 18
_TARGET_DISTANCE_RATIO = 1.4
_MIN_CORNERS_PER_CELL = 6
_MIN_POSE_CORNERS = 6
_CELL_NAMES = [f"{row} {column}" for row in ("top", "middle", "bottom") for column in ("left", "centre", "right")]
_TILT_NAMES = ("left edge", "right edge", "top edge", "bottom edge")


def estimate_board_pose(board: Board, corners: Corners, camera: Intrinsics) -> Array:
    """Return the 4x4 camera_from_board in metres, or all NaN if the lens model unprojects too few corners."""
    rays = camera.unproject_pixels(corners.pixels)[:, :2]
    valid_mask = np.isfinite(rays[:, 0])
    if valid_mask.sum() < _MIN_POSE_CORNERS:
        return np.full((4, 4), np.nan)
    board_points = board.corners[corners.ids[valid_mask]]
    arguments = board_points, np.ascontiguousarray(rays[valid_mask]), np.eye(3), np.zeros(4)
    solved, rotation_vector, translation = cv2.solvePnP(*arguments, flags=cv2.SOLVEPNP_IPPE)
    if not (solved and np.isfinite(rotation_vector).all()):  # IPPE is degenerate for a fronto-parallel board
        _, rotation_vector, translation = cv2.solvePnP(*arguments, flags=cv2.SOLVEPNP_ITERATIVE)
    return make_transform(translation.ravel(), rotation_vector)


def compute_covered_fraction(detections: Sequence[Corners], camera: Intrinsics) -> float:
    """Return the fraction of the image area inside the convex hull of all corners."""
    hull = cv2.convexHull(np.vstack([corners.pixels for corners in detections]).astype(np.float32))
    return cv2.contourArea(hull) / (camera.width * camera.height)


def compute_tilt_spread_degrees(poses: Array) -> float:
    """Return half the largest angle between the normals of (N, 4, 4) board poses.

    Parallel boards, tilted or not, leave the focal length unconstrained.
    """
    normals = poses[:, :3, 2]
    return float(np.degrees(np.arccos(np.abs(normals @ normals.T).min().clip(0, 1))) / 2)


class Coverage(NamedTuple):
    """Coverage of the infrared image, whose intrinsics are the depth camera's."""

    view_count: int = 0
    covered_cells: tuple[bool, ...] = (False,) * 9  # a 3x3 grid in row-major order
    covered_tilts: tuple[bool, ...] = (False,) * 4  # left, right, top or bottom edge farther away
    distance_fraction: float = 0.0  # of the target range of distances

    @classmethod
    def from_detections(cls, detections: Sequence[Corners], poses: Sequence[Array], camera: Intrinsics) -> "Coverage":
        """Compute the coverage of infrared `detections`, given the 4x4 camera_from_board of each."""
        if not detections:
            return cls()
        pixels = np.vstack([corners.pixels for corners in detections])
        cells = (pixels * 3 // (camera.width, camera.height)).clip(0, 2).astype(int)
        covered_cells = np.bincount(cells @ (1, 3), minlength=9) >= _MIN_CORNERS_PER_CELL

        normals = np.array(poses)[:, :3, 2]
        x, y = (normals[:, :2] * np.sign(normals[:, 2:])).T
        covered_tilts = np.array([x.max(), -x.min(), y.max(), -y.min()]) > np.sin(np.radians(_TARGET_TILT_DEGREES))

        distances = np.linalg.norm(np.array(poses)[:, :3, 3], axis=1)
        distance_fraction = min(np.log(distances.max() / distances.min()) / np.log(_TARGET_DISTANCE_RATIO), 1)
        return cls(
            len(detections), tuple(covered_cells.tolist()), tuple(covered_tilts.tolist()), float(distance_fraction)
        )

    @property
    def complete(self) -> bool:
        return not self.advice

    @property
    def advice(self) -> str:
        """The next instruction for the user; empty once the coverage is complete."""
        if not self.view_count:
            return "Hold the board still in the middle of the image."
        if not all(self.covered_tilts):
            return f"Tilt the board's {_TILT_NAMES[self.covered_tilts.index(False)]} away from the camera."
        if not all(self.covered_cells):
            return f"Move the board to the {_CELL_NAMES[self.covered_cells.index(False)]} of the image."
        if self.distance_fraction < 1:
            return "Move the board closer, and then farther away."
        if self.view_count < TARGET_VIEWS:
            return "Show the board at a new position or angle."
        return ""
