"""One view of a board: its corners in the infrared and colour images, and the depth measured on it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import cv2
import numpy as np

from egp3d.calibration.board import Board
from egp3d.calibration.detection import Corners, diagnose_detection_failure, find_board
from egp3d.errors import InputError
from egp3d.utils.arrays import Array, set_readonly, subsample_indices, validate_finite

_MAX_DEPTH_SAMPLES = 150
_NO_SAMPLES = set_readonly(np.zeros((0, 3)))


class BoardView(NamedTuple):
    name: str
    infrared: Corners
    color: Corners
    depth_samples: Array  # (N, 3): u, v and uncorrected depth in metres, on the board's white squares
    dark_depth_samples: Array = _NO_SAMPLES  # the same on its black squares

    def to_dict(self) -> dict[str, Any]:
        """Return the view as stored in rig.json. Corners are rows of id, u and v."""
        return {
            "name": self.name,
            "infrared": _to_corner_rows(self.infrared),
            "color": _to_corner_rows(self.color),
            "depths": self.depth_samples.round(6).tolist(),
            "dark_depths": self.dark_depth_samples.round(6).tolist(),
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], board: Board) -> "BoardView":
        """Invert `to_dict`, checking that the corner ids exist on `board`."""
        name = str(data.get("name"))

        def read_rows(key: str) -> Array:
            rows = validate_finite(key, data.get(key) or _NO_SAMPLES, 2)
            if rows.shape[1] != 3:
                raise InputError(f'View {name}: "{key}" has {rows.shape[1]} columns; expected 3.')
            return rows

        def read_corners(key: str) -> Corners:
            rows = read_rows(key)
            if not np.isin(rows[:, 0], np.arange(len(board.corners))).all():
                raise InputError(
                    f"View {name} does not list corners of {board}: expected ids from 0 to {len(board.corners) - 1}."
                )
            return Corners(rows[:, 0].astype(int), rows[:, 1:])

        return cls(name, read_corners("infrared"), read_corners("color"), read_rows("depths"), read_rows("dark_depths"))


class StereoDetection(NamedTuple):
    """The detection in each image. `view` is set if both succeeded, and `failure_message` otherwise."""

    infrared: Corners | None
    color: Corners | None
    view: BoardView | None = None
    failure_message: str = ""


def detect_board_pair(
    name: str, board: Board, infrared: Array, color: Array, measured_m: Array | None = None, thorough: bool = True
) -> StereoDetection:
    """Detect `board` in an (H, W) infrared image and an RGB image taken together.

    `measured_m` is the (H, W) depth in metres before any bias correction. `thorough` is as in `find_board`.
    """
    infrared_corners = find_board(infrared, board, thorough)
    color_corners = find_board(color, board, thorough)
    if infrared_corners and color_corners:
        if not board.dictionary:
            color_corners = _match_corner_order(color_corners, infrared_corners, board)
        view = BoardView(name, infrared_corners, color_corners, *_sample_depth(measured_m, infrared, infrared_corners))
        return StereoDetection(infrared_corners, color_corners, view)
    if color_corners:
        hint = diagnose_detection_failure(infrared, board) or (
            "Keep all of it in the infrared image. If it looks blank there, use a laser print: ink is often clear."
        )
        message = f"The board is seen in colour, not in IR. {hint}"
    elif infrared_corners:
        hint = diagnose_detection_failure(color, board) or (
            "Keep all of it in the colour image, hold it still, and add light."
        )
        message = f"The board is seen in IR, not in colour. {hint}"
    else:
        message = diagnose_detection_failure(color, board) or (
            f"No board is detected. Show all of {board} to the camera."
        )
    return StereoDetection(infrared_corners, color_corners, failure_message=message)


def _to_corner_rows(corners: Corners) -> Any:
    return np.column_stack([corners.ids, corners.pixels.round(4)]).tolist()


def _match_corner_order(corners: Corners, reference: Corners, board: Board) -> Corners:
    """Renumber chessboard `corners`, whose order is ambiguous, assuming that both cameras are the same way up."""
    grid = np.arange(board.rows * board.columns).reshape(board.rows, board.columns)
    quarter_turns = (0, 1, 2, 3) if board.rows == board.columns else (0, 2)
    orders = [np.rot90(grid, count).ravel() for count in quarter_turns]

    def fit_board_axes(ids: Array, pixels: Array) -> Array:
        return np.asarray(np.linalg.lstsq(board.corners[ids] + (0, 0, 1), pixels)[0][:2])

    reference_axes = fit_board_axes(reference.ids, reference.pixels)
    best = max(orders, key=lambda order: (fit_board_axes(order[corners.ids], corners.pixels) * reference_axes).sum())
    return corners._replace(ids=best[corners.ids])


def _sample_depth(measured_m: Array | None, infrared: Array, corners: Corners) -> tuple[Array, Array]:
    """Return (N, 3) rows of u, v and depth from the brightest third of the board, and from the darkest.

    Time-of-flight sensors have a different bias on black squares, which return little light.
    """
    if measured_m is None:
        return _NO_SAMPLES, _NO_SAMPLES
    board_mask = np.zeros(measured_m.shape, np.uint8)
    cv2.fillConvexPoly(board_mask, cv2.convexHull(corners.pixels.round().astype(np.int32)), (1,))
    rows, columns = np.nonzero(board_mask * (measured_m > 0))
    if not len(rows):
        return _NO_SAMPLES, _NO_SAMPLES
    local_mean = cv2.blur(infrared.astype(np.float32), (31, 31))
    brightness = infrared[rows, columns] / (local_mean[rows, columns] + 1)
    samples = np.column_stack([columns, rows, measured_m[rows, columns]])
    bright = samples[brightness >= np.quantile(brightness, 0.67)]
    dark = samples[brightness <= np.quantile(brightness, 0.33)]
    return (
        bright[subsample_indices(len(bright), _MAX_DEPTH_SAMPLES)],
        dark[subsample_indices(len(dark), _MAX_DEPTH_SAMPLES)],
    )
