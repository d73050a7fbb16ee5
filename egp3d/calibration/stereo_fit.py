"""The joint fit of both cameras, with rejection of views whose two images are inconsistent."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from egp3d.calibration.board import Board
from egp3d.calibration.bundle_adjustment import BundleEstimate, BundleResult, Observations, adjust_bundle
from egp3d.calibration.fit_checks import check_view_count
from egp3d.core.intrinsics import Intrinsics
from egp3d.geometry.transforms import to_pose_matrix, to_pose_vector, transform_points
from egp3d.utils.arrays import Array, subsample_indices

logger = logging.getLogger(__name__)

_MAX_EXTRINSICS_CANDIDATES = 40
_MAX_ERROR_RATIO = 3  # of a view's error to the median view's
_REVERSED_REASON = "The corners are numbered from opposite ends in the two images."
_NONPLANAR_REASON = "The corners do not lie on a flat grid. The board was bent, blurred or partly covered."


class CameraFit(NamedTuple):
    """The calibration of one camera by itself."""

    observations: Observations
    prior: Intrinsics
    result: BundleResult

    @property
    def camera(self) -> Intrinsics:
        return self.result.estimate.cameras[0]


def compute_view_rms(projected: Array, observations: Observations) -> Array:
    """Return each view's RMS distance in pixels from (views, corners, 2) `projected` pixels to the detected ones."""
    residuals = np.nan_to_num(projected - observations.pixels, nan=1e4)
    squared_errors = np.where(observations.valid_mask, (residuals**2).sum(-1), 0)
    return np.asarray(np.sqrt(squared_errors.sum(-1) / observations.valid_mask.sum(-1)))


def calibrate_stereo(
    board: Board, depth_fit: CameraFit, color_fit: CameraFit, view_names: Sequence[str], rejected: dict[str, str]
) -> BundleResult:
    """Fit both cameras to the consistent views, and add the reason for each other view to `rejected`."""
    camera_fits = depth_fit, color_fit
    cameras = [fit.camera for fit in camera_fits]
    board_poses = depth_fit.result.estimate.board_poses.copy()
    points = transform_points(board_poses, board.corners)

    def compute_errors(extrinsics: Array, points: Array) -> Array:
        return compute_view_rms(cameras[1].project(transform_points(extrinsics, points)), color_fit.observations)

    def reject_view(index: int, reason: str) -> None:
        inlier_mask[index] = False
        rejected[view_names[index]] = reason
        logger.info("Rejected view %s: %s", view_names[index], reason)

    # Each view implies extrinsics. The candidate with the least median error exposes gross outliers.
    candidates = _list_extrinsics_candidates(board_poses, color_fit.result.estimate.board_poses)
    extrinsics = min(candidates, key=lambda candidate: np.median(compute_errors(candidate, points)))
    errors = compute_errors(extrinsics, points)
    reversed_errors = compute_errors(extrinsics, points[:, ::-1])
    inlier_mask = (errors < max(8 * np.median(errors), 1)) & (errors < reversed_errors)
    for index in np.flatnonzero(~inlier_mask).tolist():
        is_reversed = reversed_errors[index] < errors[index]
        reject_view(index, _REVERSED_REASON if is_reversed else _describe_motion(errors[index]))

    while True:
        inliers = np.flatnonzero(inlier_mask)
        check_view_count(len(inliers), rejected, len(view_names))
        result = adjust_bundle(
            board.corners,
            [fit.observations.select_views(inliers) for fit in camera_fits],
            BundleEstimate(cameras, extrinsics, board_poses[inliers]),
            [fit.prior for fit in camera_fits],
        )
        cameras = result.estimate.cameras
        extrinsics = result.estimate.extrinsics
        board_poses[inliers] = result.estimate.board_poses
        # Both images share one board pose, so an inconsistent pair has a much larger error than the rest.
        view_errors = _compute_view_errors(result)
        error_ratios = (view_errors / np.maximum(np.median(view_errors, 1, keepdims=True), 0.02)).max(0)
        if error_ratios.max() < _MAX_ERROR_RATIO:
            return result
        errors = compute_errors(extrinsics, points)
        for position in np.flatnonzero(error_ratios >= max(_MAX_ERROR_RATIO, error_ratios.max() / 2)):
            index = inliers[position]
            single_camera_error = max(_compute_view_errors(fit.result)[0, index] for fit in camera_fits)
            is_nonplanar = single_camera_error > 0.7 * view_errors[:, position].max()
            reject_view(index, _NONPLANAR_REASON if is_nonplanar else _describe_motion(errors[index]))


def _list_extrinsics_candidates(depth_from_board: Array, color_from_board: Array) -> list[Array]:
    """Return color_from_depth for a subset of the views. All poses are pose vectors."""
    return [
        to_pose_vector(to_pose_matrix(color_from_board[index]) @ np.linalg.inv(to_pose_matrix(depth_from_board[index])))
        for index in subsample_indices(len(depth_from_board), _MAX_EXTRINSICS_CANDIDATES)
    ]


def _compute_view_errors(result: BundleResult) -> Array:
    """Return the (cameras, views) 70th percentile of the reprojection errors, which ignores a few outlier corners."""
    return np.asarray(np.nanquantile(result.reprojection_errors, 0.7, -1))


def _describe_motion(error_px: float) -> str:
    return f"The two images disagree by {error_px:.1f} px. The board or the camera moved between the exposures."
