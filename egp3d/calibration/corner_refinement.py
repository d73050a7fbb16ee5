"""Sub-pixel corner refinement by point symmetry.

A chessboard is symmetric under a half turn about each corner, whatever the blur, gamma or ink bleed. The centre of
symmetry therefore has none of the bias of edge-based refinement.
"""

import cv2
import numpy as np
from scipy.ndimage import map_coordinates

from egp3d.calibration.board import Board
from egp3d.utils.arrays import Array

# Sample offsets on half of the unit disc. Each is compared with its reflection through the corner.
_HALF_DISC = np.array([(x, y) for x in range(-7, 8) for y in range(8) if (y, x) > (0, 0) and x * x + y * y < 54]) / 7
_SAMPLE_WEIGHTS = np.exp(-0.6 * (_HALF_DISC**2).sum(1))
_MIN_RADIUS_PX = 2.0
_ITERATION_COUNT = 8
_MAX_ASYMMETRY = 0.7  # relative to the contrast around the corner


def refine_corners(gray: Array, board: Board, ids: Array, pixels: Array) -> tuple[Array, Array]:
    """Refine (N, 2) `pixels` of the corners `ids` in an (H, W) float32 image, by Gauss-Newton.

    Returns:
        The refined (N, 2) pixels, and an (N,) mask of those that converged on a symmetric point.
    """
    board_points = board.corners[ids, :2] / board.square_m  # in squares
    image_from_board = cv2.findHomography(board_points, pixels)[0]
    if image_from_board is None:
        return pixels, np.zeros(len(ids), bool)

    def project(points: Array) -> Array:
        return cv2.perspectiveTransform(points.reshape(1, -1, 2), image_from_board).reshape(points.shape)

    diagonals = project(board_points + 0.5) - project(board_points - 0.5)
    square_px = float(np.median(np.linalg.norm(diagonals, axis=1))) / 2**0.5
    # In squares. Around a ChArUco corner, only the white margin and the marker's black border are symmetric.
    radius = 1.2 * (0.5 - 0.35 * board.marker_m / board.square_m) if board.dictionary else 0.55
    radius = min(max(radius, _MIN_RADIUS_PX / square_px), 0.6)
    centers = board_points[:, None]
    offsets = np.stack([project(centers + sign * radius * _HALF_DISC) - project(centers) for sign in (1, -1)])
    origin, layers = _crop_with_gradients(gray, pixels, np.abs(offsets).max() + 8, max(radius * square_px / 9, 0.55))

    refined = pixels.copy()
    max_step_px = radius * square_px / 3
    for _ in range(_ITERATION_COUNT):
        coordinates = np.moveaxis(refined[:, None] + offsets - origin, -1, 0)[::-1]
        intensity, dx, dy = (map_coordinates(layer, coordinates, order=1, mode="nearest") for layer in layers)
        residuals = intensity[0] - intensity[1]
        # A linear illumination gradient is fitted too, because it would otherwise shift the corner.
        illumination = np.moveaxis(offsets[0], -1, 0) * intensity.sum(0)
        jacobian = np.stack([dx[0] - dx[1], dy[0] - dy[1], *illumination], -1)
        weighted_transpose = (jacobian * _SAMPLE_WEIGHTS[:, None]).mT
        normal_matrix = weighted_transpose @ jacobian
        normal_matrix += np.eye(4) * (1e-6 * normal_matrix + 1e-9)
        solution = -np.linalg.solve(normal_matrix, weighted_transpose @ residuals[..., None])
        step = solution[:, :2, 0].clip(-max_step_px, max_step_px)
        refined += step

    asymmetry = (residuals + (jacobian @ solution)[..., 0]).std(1) / (intensity.std((0, 2)) + 1e-9)
    inside_image = ((refined > 2) & (refined < np.array(gray.shape[::-1]) - 3)).all(1)
    converged = np.abs(step).max(1) < 0.05 + 0.002 * square_px
    near_detection = np.abs(refined - pixels).max(1) < 0.3 * square_px
    return refined, inside_image & converged & near_detection & (asymmetry < _MAX_ASYMMETRY)


def _crop_with_gradients(gray: Array, pixels: Array, margin_px: float, blur_px: float) -> tuple[Array, list[Array]]:
    """Return the (u, v) origin of a crop around `pixels`, and the blurred crop with its x and y gradients."""
    left, top = (pixels.min(0) - margin_px).clip(0).astype(int)
    right, bottom = (pixels.max(0) + margin_px).astype(int)
    crop = gray[top:bottom, left:right]
    crop = np.minimum(crop, 1.2 * np.percentile(crop[::3, ::3], 98))  # a highlight would outweigh the pattern
    blurred = cv2.GaussianBlur(crop, (0, 0), blur_px)
    gradients = [cv2.Sobel(blurred, cv2.CV_32F, *order, ksize=1, scale=0.5) for order in ((1, 0), (0, 1))]
    return np.array([left, top]), [blurred, *gradients]
