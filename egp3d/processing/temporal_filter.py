"""Averaging depth over earlier frames where the scene is static."""

import cv2
import numpy as np

from egp3d.core.frame import Frame
from egp3d.geometry.morphology import dilate
from egp3d.utils.arrays import Array

_MAX_HISTORY_FRAMES = 16
_MAX_GAP_FRAMES = 3  # for which a static pixel may be missing
# Fractions of the depth.
_MAX_CHANGE = 0.02
_MAX_NOISE = 0.008


class TemporalFilter:
    """A running mean of each pixel's depth, which restarts where the scene moves.

    Noise is independent between pixels and motion is not, so motion is detected from the mean change of a window.
    """

    def __init__(self) -> None:
        self._previous_frame: Frame | None = None

    def __call__(self, frame: Frame) -> Frame:
        """Return `frame` with filtered depth. A change of rig resets the filter."""
        previous_frame = self._previous_frame
        self._previous_frame = frame
        depth = frame.depth
        if previous_frame is None or previous_frame.rig != frame.rig:
            self._mean = depth
            self._sample_count = np.isfinite(depth).astype(np.float32)
            self._gap_length = np.zeros_like(depth)
            return frame

        change = depth / self._mean - 1
        has_jumped = np.abs(change) > _MAX_CHANGE
        is_tracked = np.abs(change) <= _MAX_CHANGE
        weight = is_tracked.astype(np.float32)
        coverage_3 = _apply_box_filter(weight, 3) + 1e-6
        motion_score = _compute_motion_score(np.where(is_tracked, change, 0), weight, coverage_3)
        is_near_jump = dilate(has_jumped.view(np.uint8), 2) > 0
        count = np.minimum(self._sample_count, _MAX_HISTORY_FRAMES * (3 - motion_score).clip(0, 1) ** 2) * ~is_near_jump

        is_hole = np.isnan(depth)
        self._gap_length = (self._gap_length + 1) * is_hole
        is_held = is_hole & (count >= 3) & (self._gap_length <= _MAX_GAP_FRAMES) & (coverage_3 > 0.3)
        blended = depth + np.where(is_tracked, self._mean - depth, 0) * (count / (count + 1))
        self._mean = np.where(is_held, self._mean, blended)
        self._sample_count = np.where(is_hole, count * is_held, count * is_tracked + 1)
        return frame.with_depth(self._mean)


def _compute_motion_score(change: Array, weight: Array, coverage_3: Array) -> Array:
    """Return the z-score of the mean relative `change` in 3x3 and 9x9 windows, whichever is larger."""
    coverage_9 = _apply_box_filter(weight, 9) + 1e-6
    mean_3 = _apply_box_filter(change, 3) / coverage_3
    mean_9 = _apply_box_filter(change, 9) / coverage_9
    noise = np.minimum(_apply_box_filter(np.abs(change - mean_3) * weight, 9) / coverage_9 * 1.33, _MAX_NOISE) + 1e-5
    score_3 = np.abs(mean_3) * np.sqrt(coverage_3 * 9) - noise * 0.7
    score_9 = np.abs(mean_9) * np.sqrt(coverage_9 * 81)
    return np.asarray(np.maximum(score_3, score_9) / noise)


def _apply_box_filter(image: Array, size: int) -> Array:
    return cv2.blur(image, (size, size))
