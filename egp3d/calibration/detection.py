"""Detecting a board's corners in one colour or 16-bit infrared image."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from egp3d.calibration.board import Board
from egp3d.calibration.corner_refinement import refine_corners
from egp3d.utils.arrays import Array

_SEARCH_WIDTH_PX = 1000  # large images are searched at about this width first
_MIN_CORNERS = 8
_MIN_REFINED_FRACTION = 0.6


class Corners(NamedTuple):
    ids: Array  # (N,) indices into `Board.corners`
    pixels: Array  # (N, 2) as u, v
    layout: str = ""  # "legacy" or "new", for a ChArUco board whose two layouts differ

    def select(self, indices: Array) -> "Corners":
        return self._replace(ids=self.ids[indices], pixels=self.pixels[indices])


def to_grayscale(image: Array) -> Array:
    """Convert an (H, W) or RGB image to (H, W) float32, keeping its range."""
    return (cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.ndim == 3 else image).astype(np.float32)


def normalize_local_contrast(image: Array) -> Array:
    """Return (H, W) uint8 log intensity, locally standardized to remove range, fall-off and specular highlights."""
    log_intensity: Array = cv2.log(to_grayscale(image) + np.float32(1 + 0.1 * np.median(image[::8, ::8])))
    window = (max(image.shape[:2]) // 12 | 1,) * 2
    log_intensity -= cv2.blur(log_intensity, window)
    variance = cv2.blur(np.minimum(log_intensity * log_intensity, 4), window).clip(0)
    local_std = np.sqrt(variance + 0.04**2)
    return np.asarray((128 + 120 * np.tanh(0.6 * log_intensity / local_std)).astype(np.uint8))


def find_board(image: Array, board: Board, thorough: bool = True) -> Corners | None:
    """Return the board's sub-pixel corners in an (H, W) or RGB image, or None.

    A chessboard must be fully visible; a ChArUco board need not. Without `thorough`, one image scale is searched.
    """
    best = None
    for scale, gray in _iter_search_images(image, thorough):
        corners = _detect_charuco(gray, board) if board.dictionary else _detect_chessboard(gray, board, thorough)
        if corners and (best is None or len(corners.ids) > len(best.ids)):
            best = corners._replace(pixels=(corners.pixels + 0.5) / scale - 0.5)
        if best and len(best.ids) == board.columns * board.rows:
            break
    if best is None or not has_planar_spread(best, board):
        return None
    pixels, valid_mask = refine_corners(to_grayscale(image), board, best.ids, best.pixels)
    best = best._replace(pixels=pixels).select(valid_mask)
    return best if valid_mask.mean() > _MIN_REFINED_FRACTION and has_planar_spread(best, board) else None


def has_planar_spread(corners: Corners, board: Board) -> bool:
    """Return whether there are enough corners, far enough from collinear, to estimate a pose."""
    if len(corners.ids) < _MIN_CORNERS:
        return False
    covariance = np.cov(board.corners[corners.ids, :2].T / board.square_m)
    return bool(np.linalg.eigvalsh(covariance)[0] > 0.2)


def diagnose_detection_failure(image: Array, board: Board) -> str:
    """Return why a ChArUco `board` was not detected in `image`, or "" if nothing like one is visible."""
    if not board.dictionary:
        return ""
    if find_board(np.ascontiguousarray(image[:, ::-1]), board, thorough=False):
        return "The image is mirrored. Turn mirroring off in the camera's settings."
    scale = min(2.0, _SEARCH_WIDTH_PX / image.shape[1])
    gray = cv2.resize(normalize_local_contrast(image), None, fx=scale, fy=scale, interpolation=cv2.INTER_LINEAR)
    decoded, _, undecoded = cv2.aruco.ArucoDetector(board.get_marker_dictionary()).detectMarkers(gray)
    if len(decoded) >= _MIN_CORNERS:
        transposed = replace(board, columns=board.rows, rows=board.columns)
        if find_board(image, transposed, thorough=False):
            return f"The board's width and height are swapped: it is {transposed}."
        return f"The marker layout does not match {board}. Check the board's size in squares."
    if len(undecoded) >= _MIN_CORNERS and cv2.checkChessboard(gray, (board.columns // 2 + 1, board.rows // 2 + 1)):
        return "The markers cannot be decoded. Move closer or use larger squares, and check the dictionary."
    return ""


def _iter_search_images(image: Array, thorough: bool) -> Iterator[tuple[Array, Array]]:
    """Yield the (x, y) scale and the contrast-normalized image for each search scale, most promising first."""
    size = np.array(image.shape[1::-1])
    is_small = size[0] <= 0.6 * _SEARCH_WIDTH_PX
    first_scale = 2.0 if is_small else 1 / max(round(size[0] / _SEARCH_WIDTH_PX), 1)
    scales = [first_scale]
    if thorough:
        scales += [first_scale * (2 if first_scale < 1 else 1.5), first_scale / 2]
    for scale in scales:
        scaled_size = np.maximum((size * scale).round().astype(int), 16)
        interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
        resized = cv2.resize(image, scaled_size.tolist(), interpolation=interpolation)
        yield scaled_size / size, normalize_local_contrast(resized)


def _detect_chessboard(gray: Array, board: Board, thorough: bool) -> Corners | None:
    size = board.columns, board.rows
    flags = cv2.CALIB_CB_ADAPTIVE_THRESH | cv2.CALIB_CB_FAST_CHECK
    detected, pixels = cv2.findChessboardCorners(gray, size, flags=flags)
    if not detected and thorough:
        detected, pixels = cv2.findChessboardCornersSB(gray, size, flags=cv2.CALIB_CB_EXHAUSTIVE)
    if not detected:
        return None
    grid = pixels.reshape(board.rows, board.columns, 2).astype(float)
    row_axis = grid[0, -1] - grid[0, 0]
    column_axis = grid[-1, 0] - grid[0, 0]
    if row_axis[0] * column_axis[1] <= row_axis[1] * column_axis[0]:  # numbered as if seen from behind
        grid = grid[:, ::-1]
    return Corners(np.arange(board.columns * board.rows), grid.reshape(-1, 2))


def _detect_charuco(gray: Array, board: Board) -> Corners | None:
    parameters = cv2.aruco.DetectorParameters()
    parameters.minMarkerPerimeterRate = 0.015
    parameters.minMarkerDistanceRate = 0.05
    parameters.perspectiveRemovePixelPerCell = 8
    parameters.perspectiveRemoveIgnoredMarginPerCell = 0.3
    marker_detector = cv2.aruco.ArucoDetector(board.get_marker_dictionary(), parameters)
    marker_corners, marker_ids, _ = marker_detector.detectMarkers(gray)
    if len(marker_corners) < 3:
        return None

    def interpolate_corners(layout: str, min_adjacent_markers: int) -> dict[int, Array]:
        options = cv2.aruco.CharucoParameters()
        options.minMarkers = min_adjacent_markers
        detector = cv2.aruco.CharucoDetector(board.make_charuco_board(layout == "legacy"), options)
        pixels, ids = detector.detectBoard(gray, markerCorners=marker_corners, markerIds=marker_ids)[:2]
        return {} if ids is None else dict(zip(map(int, ids.flat), pixels.reshape(-1, 2), strict=True))

    layouts = ("new", "legacy") if board.rows % 2 else ("",)
    corners_by_layout = {layout: interpolate_corners(layout, 2) for layout in layouts}
    layout, pixels_by_id = max(corners_by_layout.items(), key=lambda item: len(item[1]))
    if len(pixels_by_id) < _MIN_CORNERS // 2:
        return None
    # With the layout known, one adjacent marker suffices, so a specular highlight on a marker loses no corner.
    pixels_by_id = interpolate_corners(layout, 1) | pixels_by_id
    ids = sorted(pixels_by_id)
    return Corners(np.array(ids), np.array([pixels_by_id[index] for index in ids], float), layout)
