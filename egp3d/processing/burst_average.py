"""A dense reference from a burst of a still scene. It uses depth alone: no model, and no colour."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from egp3d.errors import InputError
from egp3d.geometry.flying_pixels import find_flying_pixels
from egp3d.geometry.morphology import dilate
from egp3d.utils.arrays import Array

METHOD_DESCRIPTION = "Mean of each pixel's readings within 3.5 standard deviations of its median"
_MIN_INLIER_FRACTION = 0.8  # of a pixel's readings, for it to be trusted
_MAX_MOVED_FRACTION = 0.02  # of the object's pixels


class CaptureRejectedError(InputError):
    """A capture failed a quality check, which the message names."""


class BurstAverage(NamedTuple):
    """The (H, W) statistics of a burst."""

    depth: Array  # metres, with NaN holes
    trusted: Array  # False where a pixel is mixed, flickers or is missing
    noise: Array  # each pixel's standard deviation from frame to frame, in metres
    frame_count: int

    def compute_repeatability_m(self, mask: Array) -> float:
        """Return the median standard error of the mean within `mask`. It excludes errors common to all frames."""
        return float(np.median(self.noise[mask & self.trusted]) / np.sqrt(self.frame_count))


def _compute_median(stack: Array) -> Array:
    """Return the median of the finite values along the last axis; several times faster than `np.nanmedian`."""
    sorted_stack = np.sort(stack, -1)
    count = np.isfinite(stack).sum(-1, keepdims=True)
    lower = np.take_along_axis(sorted_stack, (count - 1) // 2, -1)
    upper = np.take_along_axis(sorted_stack, count // 2, -1)
    return np.asarray((lower + upper)[..., 0] / 2)


def _smooth_noise(noise: Array, depth: Array) -> Array:
    """Median-filter per-pixel `noise`, which a few frames estimate poorly, and give it a floor relative to `depth`."""
    floor = np.nan_to_num(depth) * np.float32(2e-4)
    return np.asarray(np.maximum(cv2.medianBlur(np.nan_to_num(noise).astype(np.float32), 5), floor))


def _check_not_frozen(depths: Sequence[Array]) -> None:
    """Reject repeated images. Sensor noise makes every real image differ, so repeats would understate the noise."""
    repeat_count = sum(np.array_equal(first, second, equal_nan=True) for first, second in pairwise(depths))
    if repeat_count:
        raise CaptureRejectedError(
            f"The depth stream is frozen: {repeat_count} of {len(depths)} frames repeat the previous frame exactly. "
            "Unplug the camera and plug it in again."
        )


def average_burst(depths: Sequence[Array]) -> BurstAverage:
    """Average (H, W) depth images of a static scene, in metres, without each pixel's outliers."""
    _check_not_frozen(depths)
    stack = np.stack(depths, -1)
    median = _compute_median(stack)
    residuals = np.nan_to_num(stack - median[..., None], nan=np.inf)
    is_valid = np.isfinite(residuals)
    clipped_residuals = np.minimum(np.abs(residuals), 0.05 * np.nan_to_num(median)[..., None])
    initial_noise = (clipped_residuals * is_valid).sum(-1) / np.maximum(is_valid.sum(-1), 1) * 1.25
    tolerance = 3.5 * _smooth_noise(initial_noise, median) + initial_noise * (initial_noise < 0.002 * median)
    inliers = np.abs(residuals) <= tolerance[..., None]
    count = inliers.sum(-1)
    residuals = np.where(inliers, residuals, 0)
    mean_residual = residuals.sum(-1) / np.maximum(count, 1)
    noise = np.sqrt(((residuals * residuals).sum(-1) - count * mean_residual**2).clip(0) / np.maximum(count - 1, 1))
    depth = (median + mean_residual).astype(np.float32)
    is_stable = (count >= _MIN_INLIER_FRACTION * len(depths)) & (
        initial_noise <= 3 * _smooth_noise(initial_noise, median) + 0.001 * depth
    )
    return BurstAverage(depth, is_stable & ~find_flying_pixels(depth), noise.astype(np.float32), len(depths))


def check_static_scene(depths: Sequence[Array], mask: Array) -> None:
    """Raise `CaptureRejectedError` if the thirds of a burst differ around the (H, W) `mask`.

    Noise is estimated from successive frames, which slow motion hardly changes.
    """
    region = dilate(mask.astype(np.uint8), 3) > 0
    stack = np.stack([depth[region] for depth in depths], -1)
    thirds = np.stack([_compute_median(part) for part in np.array_split(stack, 3, -1)], -1)
    steps = np.abs(np.diff(stack))
    noise = np.fmax(_compute_median(steps), np.nanmedian(steps)) * 1.05
    tolerance = 8 * noise / np.sqrt(len(depths) / 3) + 0.002 * _compute_median(thirds)
    moved = np.fmax.reduce(thirds, -1) - np.fmin.reduce(thirds, -1) > tolerance
    if moved.sum() > _MAX_MOVED_FRACTION * mask.sum():
        raise CaptureRejectedError(
            "The object or the camera moved. Let go of both, wait until they are still, and try again."
        )
