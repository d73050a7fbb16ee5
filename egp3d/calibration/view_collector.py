"""Selecting board views automatically from a stream of frames."""

import logging
from typing import NamedTuple

import numpy as np

from egp3d.calibration import solver
from egp3d.calibration.board import Board
from egp3d.calibration.coverage import Coverage, estimate_board_pose
from egp3d.calibration.detection import Corners
from egp3d.calibration.fit_checks import InsufficientDataError
from egp3d.calibration.result import Calibration
from egp3d.calibration.views import BoardView, StereoDetection, detect_board_pair
from egp3d.core.frame import Frame
from egp3d.core.rig import Rig
from egp3d.errors import InputError
from egp3d.utils.arrays import Array
from egp3d.utils.progress import ProgressCallback, ignore_progress

logger = logging.getLogger(__name__)

MAX_COLLECTED_VIEWS = 60
# The board is stationary when its corners move less than this angle for this long.
_MAX_DRIFT_RADIANS = 0.0012
_MIN_STATIONARY_S = 0.2
# A pose is new when it differs from every collected one by this rotation, or by this fraction of its distance.
_MIN_NEW_ROTATION_RADIANS = np.radians(12)
_MIN_NEW_TRANSLATION_FRACTION = 0.14


class CollectorStep(NamedTuple):
    """The outcome of one frame."""

    frame: Frame
    detection: StereoDetection
    accepted: bool
    coverage: Coverage
    message: str  # the next instruction for the user


class _Candidate(NamedTuple):
    """The first view of the period for which the board has been stationary."""

    view: BoardView
    time_s: float | None


class ViewCollector:
    """Accepts a frame as a view when the board is stationary in a new pose."""

    def __init__(self, board: str | Board) -> None:
        self.board = Board.parse(board)
        self.coverage = Coverage()
        self.views: list[BoardView] = []
        self._poses: list[Array] = []
        self._rig: Rig | None = None
        self._candidate: _Candidate | None = None

    def process_frame(self, frame: Frame) -> CollectorStep:
        """Detect the board in `frame`, and add it to `views` if it qualifies."""
        if frame.infrared is None:
            raise InputError("This source has no infrared image, which calibration needs. Use a mode that has one.")
        self._check_image_sizes(frame.rig)
        self._rig = frame.rig
        measured_m = frame.rig.invert_depth_correction(frame.depth)
        name = f"{len(self.views) + 1:02}"
        detection = detect_board_pair(name, self.board, frame.infrared, frame.color, measured_m, thorough=False)
        accepted = False
        message = detection.failure_message
        if (view := detection.view) is None:
            self._candidate = None
        elif not frame.in_sync:
            message = "Infrared and colour are out of sync. Add light, or shorten the exposure."
        elif not self._is_new_pose(pose := estimate_board_pose(self.board, view.infrared, frame.rig.depth)):
            self._candidate = None
        elif self._is_stationary(view, frame):
            self._add_view(view, pose, frame.rig)
            accepted = True
        else:
            message = "Hold it still."
        message = message or self.coverage.advice or "That is enough to solve."
        return CollectorStep(frame, detection, accepted, self.coverage, message)

    def solve(
        self, factory: Rig | None = None, lens: str = "auto", progress: ProgressCallback = ignore_progress
    ) -> Calibration:
        """Calibrate from the collected views. `factory` is the initial and reference rig; by default, the frames'."""
        initial = factory or self._rig
        if initial is None:
            raise InsufficientDataError("No frame has been processed. Show the board to the camera first.")
        return solver.solve(list(self.views), self.board, initial, lens, progress=progress)

    def _check_image_sizes(self, rig: Rig) -> None:
        if not (self.views and self._rig):
            return
        expected, actual = solver.get_image_sizes(self._rig), solver.get_image_sizes(rig)
        if actual != expected:
            raise InputError(f"The camera's mode has changed from {expected} to {actual}. Switch back, or start again.")

    def _add_view(self, view: BoardView, pose: Array, rig: Rig) -> None:
        self.views.append(view)
        self._poses.append(pose)
        self.coverage = Coverage.from_detections([each.infrared for each in self.views], self._poses, rig.depth)
        logger.info("Accepted view %s at %.2f m", view.name, np.linalg.norm(pose[:3, 3]))

    def _is_new_pose(self, pose: Array) -> bool:
        distance = np.linalg.norm(pose[:3, 3])
        if not np.isfinite(distance) or len(self.views) >= MAX_COLLECTED_VIEWS:
            return False
        return all(
            abs(other[:3, 2] @ pose[:3, 2]) < np.cos(_MIN_NEW_ROTATION_RADIANS)
            or np.linalg.norm(other[:3, 3] - pose[:3, 3]) > _MIN_NEW_TRANSLATION_FRACTION * distance
            for other in self._poses
        )

    def _is_stationary(self, view: BoardView, frame: Frame) -> bool:
        """Compare `view` with the candidate, which it replaces if it moved. Without timestamps, two frames suffice."""
        candidate = self._candidate
        if (
            candidate is None
            or _has_moved(candidate.view.infrared, view.infrared, frame.rig.depth.fx)
            or _has_moved(candidate.view.color, view.color, frame.rig.color.fx)
        ):
            self._candidate = _Candidate(view, frame.depth_time_s)
            return False
        if frame.depth_time_s is None or candidate.time_s is None:
            return True
        return abs(frame.depth_time_s - candidate.time_s) >= _MIN_STATIONARY_S


def _has_moved(before: Corners, after: Corners, focal_length_px: float) -> bool:
    """Compare each corner with its nearest earlier one, so that the corner order does not matter."""
    drift_px = np.median(np.linalg.norm(after.pixels[:, None] - before.pixels, axis=-1).min(1))
    return bool(drift_px >= max(_MAX_DRIFT_RADIANS * focal_length_px, 0.3))
