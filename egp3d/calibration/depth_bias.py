"""The sensor's depth error against the board plane. It is fitted last, so it cannot bias intrinsics or extrinsics."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from egp3d.calibration.views import BoardView
from egp3d.core.intrinsics import Intrinsics
from egp3d.utils.arrays import Array

_MIN_VIEWS = 3
_MIN_SAMPLES_PER_VIEW = 20
_SCALE_PRIOR_STD = 0.02  # views at one distance cannot separate scale from offset; the prior then selects offset
_MAD_TO_STD = 1.4826


class DepthBias(NamedTuple):
    """True depth is measured depth times `scale`, plus `offset_m`."""

    scale: float
    offset_m: float
    bias_m: float  # mean of measured minus true depth
    distance_m: float  # mean distance of the board
    scatter_m: float  # standard deviation between views, after correction
    dark_offset_m: float | None  # depth on black squares minus depth on white ones; None without samples


class _MedianError(NamedTuple):
    distance_m: float
    error_m: float  # measured minus true depth


def fit_depth_bias(views: Sequence[BoardView], poses: Array, camera: Intrinsics) -> DepthBias | None:
    """Fit a robust line to each view's median depth error, or return None if too few views have depth.

    `poses` is the (N, 4, 4) depth_from_board of each view, and `camera` the depth camera.
    """
    view_medians = []
    dark_offsets = []
    for view, depth_from_board in zip(views, poses, strict=True):
        if white := _compute_median_error(view.depth_samples, depth_from_board, camera):
            view_medians.append(white)
            if black := _compute_median_error(view.dark_depth_samples, depth_from_board, camera):
                dark_offsets.append(black.error_m - white.error_m)
    if len(view_medians) < _MIN_VIEWS:
        return None
    distances, errors = np.array(view_medians).T
    measured = distances + errors
    slope = 0.0
    for _ in range(4):
        residuals = errors - slope * measured
        residuals -= np.median(residuals)
        scatter = max(_MAD_TO_STD * float(np.median(np.abs(residuals))), 1e-4)
        inlier_mask = np.abs(residuals) <= 4 * scatter
        centered = measured[inlier_mask] - measured[inlier_mask].mean()
        slope = float(centered @ errors[inlier_mask] / (centered @ centered + (scatter / _SCALE_PRIOR_STD) ** 2))
    bias = float(errors[inlier_mask].mean())
    return DepthBias(
        scale=1 - slope,
        offset_m=slope * float(measured[inlier_mask].mean()) - bias,
        bias_m=bias,
        distance_m=float(distances[inlier_mask].mean()),
        scatter_m=scatter,
        dark_offset_m=float(np.median(dark_offsets)) if len(dark_offsets) >= _MIN_VIEWS else None,
    )


def _compute_median_error(samples: Array, depth_from_board: Array, camera: Intrinsics) -> _MedianError | None:
    """Compare (N, 3) rows of u, v and depth with the board plane, or return None if there are too few."""
    if len(samples) < _MIN_SAMPLES_PER_VIEW:
        return None
    normal = depth_from_board[:3, 2]
    true_m = depth_from_board[:3, 3] @ normal / (camera.unproject_pixels(samples[:, :2]) @ normal)
    if np.isfinite(true_m).sum() < _MIN_SAMPLES_PER_VIEW:
        return None
    return _MedianError(np.nanmedian(true_m), np.nanmedian(samples[:, 2] - true_m))
