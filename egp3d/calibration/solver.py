"""Calibrating a rig from board views: initialization, view rejection and cross-validation."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from egp3d.calibration import fit_checks
from egp3d.calibration.board import Board
from egp3d.calibration.bundle_adjustment import BundleEstimate, BundleResult, Observations, adjust_bundle
from egp3d.calibration.coverage import compute_covered_fraction, estimate_board_pose
from egp3d.calibration.depth_bias import fit_depth_bias
from egp3d.calibration.detection import Corners, has_planar_spread
from egp3d.calibration.result import Calibration, list_parameters
from egp3d.calibration.stereo_fit import CameraFit, calibrate_stereo, compute_view_rms
from egp3d.calibration.views import BoardView
from egp3d.core.intrinsics import Intrinsics
from egp3d.core.rig import Rig
from egp3d.errors import InputError
from egp3d.geometry.transforms import to_pose_matrix, to_pose_vector, transform_points
from egp3d.utils.arrays import Array, subsample_indices
from egp3d.utils.progress import ProgressCallback, ignore_progress

logger = logging.getLogger(__name__)

MAX_VIEWS = 500
LENS_MODELS = ("brown", "fisheye")
_FOLD_COUNT = 5
SOLVER_STEP_COUNT = 4 + _FOLD_COUNT  # two cameras, the stereo fit, the folds and the depth bias

type Size = tuple[int, int]  # width and height


class ImageSizes(NamedTuple):
    infrared: Size
    color: Size

    def __str__(self) -> str:
        return "{}x{} with {}x{} colour".format(*self.infrared, *self.color)


def get_image_sizes(rig: Rig) -> ImageSizes:
    return ImageSizes((rig.depth.width, rig.depth.height), (rig.color.width, rig.color.height))


def check_lens_option(lens: str) -> None:
    """Raise `InputError` unless `lens` is "auto" or one of `LENS_MODELS`."""
    if lens not in ("auto", *LENS_MODELS):
        raise InputError(f"Unknown lens model {lens!r}. Use auto, {', '.join(LENS_MODELS)}.")


def solve(
    views: Sequence[BoardView],
    board: Board,
    initial: Rig | ImageSizes,
    lens: str = "auto",
    *,
    skipped: Mapping[str, str] | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Calibration:
    """Fit both cameras' intrinsics, the extrinsics and the depth bias.

    Args:
        views: Detections of `board`.
        board: The board, whose square size sets the metric scale.
        initial: The factory rig, to start from and compare with; or only the image sizes.
        lens: "brown", "fisheye", or "auto" for the factory's model or else the better fit.
        skipped: The reason for each image pair that gave no view. These are reported as rejected.
        progress: Called after each of `SOLVER_STEP_COUNT` steps. It may raise to cancel.

    Raises:
        InsufficientDataError: The views do not determine a reliable calibration.
    """
    check_lens_option(lens)
    if len(views) > MAX_VIEWS:
        raise InputError(f"There are {len(views)} views, over the limit of {MAX_VIEWS}. Twenty varied ones are enough.")
    factory = initial if isinstance(initial, Rig) else None
    rejected = dict(skipped or {})
    for view in views:
        if not (has_planar_spread(view.infrared, board) and has_planar_spread(view.color, board)):
            rejected[view.name] = "Too little of the board is visible."
    usable = [view for view in views if view.name not in rejected]
    fit_checks.check_view_count(len(usable), rejected)

    depth_hint = initial.depth if isinstance(initial, Rig) else initial.infrared
    depth_fit = _calibrate_camera(board, [view.infrared for view in usable], depth_hint, lens)
    progress(1, SOLVER_STEP_COUNT)
    color_fit = _calibrate_camera(board, [view.color for view in usable], initial.color, lens)
    progress(2, SOLVER_STEP_COUNT)
    fit_checks.check_tilt_spread(depth_fit.result.estimate.board_poses)

    fit = calibrate_stereo(board, depth_fit, color_fit, [view.name for view in usable], rejected)
    usable = [view for view in usable if view.name not in rejected]
    progress(3, SOLVER_STEP_COUNT)

    depth_camera = fit.estimate.cameras[0]
    covered_fraction = compute_covered_fraction([view.infrared for view in usable], depth_camera)
    parameters = list_parameters(fit, factory)
    fit_checks.check_fit_quality(fit, covered_fraction, parameters)
    fit_checks.check_lens_invertible(depth_camera, depth_fit.prior)
    held_out_px = _cross_validate(board, usable, fit, [depth_fit.prior, color_fit.prior], progress)

    rig = _make_rig(fit.estimate)
    board_poses = np.array([to_pose_matrix(pose) for pose in fit.estimate.board_poses])
    bias = fit_depth_bias(usable, board_poses, rig.depth)
    if bias:
        fit_checks.check_depth_scale(bias)
        rig = replace(rig, depth_scale=bias.scale, depth_offset_m=bias.offset_m)
    factory_px = float(np.median(compute_transfer_errors(factory, board, usable))) if factory else None
    progress(SOLVER_STEP_COUNT, SOLVER_STEP_COUNT)
    logger.info("Calibrated from %d of %d views; held-out error %.3f px", len(usable), len(views), held_out_px)
    return Calibration(
        rig=rig,
        board=board,
        views=views,
        rejected=dict(sorted(rejected.items())),
        held_out_px=held_out_px,
        factory=factory,
        factory_px=factory_px,
        infrared_residuals=fit.residuals[0][fit.inlier_mask[0]],
        color_residuals=fit.residuals[1][fit.inlier_mask[1]],
        outlier_corner_count=int(np.isfinite(fit.reprojection_errors).sum() - fit.inlier_mask.sum()),
        parameters=parameters,
        covered_fraction=covered_fraction,
        bias=bias,
    )


def compute_transfer_errors(rig: Rig, board: Board, views: Sequence[BoardView]) -> Array:
    """Return each view's RMS reprojection error in colour pixels, with the board's pose fitted in infrared only."""
    infrared, color = _stack_observations(board, views)
    initial = _initialize_camera(board, [view.infrared for view in views], rig.depth)
    board_poses = adjust_bundle(board.corners, [infrared], initial, None, rounds=1).estimate.board_poses
    return compute_view_rms(rig.project_to_color(transform_points(board_poses, board.corners)), color)


def _make_rig(estimate: BundleEstimate) -> Rig:
    depth, color = estimate.cameras
    return Rig(depth, color, to_pose_matrix(estimate.extrinsics))


def _stack_observations(board: Board, views: Sequence[BoardView]) -> tuple[Observations, Observations]:
    infrared = Observations.from_detections([view.infrared for view in views], len(board.corners))
    color = Observations.from_detections([view.color for view in views], len(board.corners))
    return infrared, color


def _cross_validate(
    board: Board, views: Sequence[BoardView], fit: BundleResult, priors: list[Intrinsics], progress: ProgressCallback
) -> float:
    """Return the median transfer error in colour pixels, each view scored by a fit to the other folds."""
    inliers = [
        observations._replace(valid_mask=inlier_mask)
        for observations, inlier_mask in zip(_stack_observations(board, views), fit.inlier_mask, strict=True)
    ]
    errors = []
    for fold in range(_FOLD_COUNT):
        training_mask = np.arange(len(views)) % _FOLD_COUNT != fold
        initial = fit.estimate._replace(board_poses=fit.estimate.board_poses[training_mask])
        training = [observations.select_views(training_mask) for observations in inliers]
        estimate = adjust_bundle(board.corners, training, initial, priors, rounds=2).estimate
        errors.append(compute_transfer_errors(_make_rig(estimate), board, views[fold::_FOLD_COUNT]))
        progress(4 + fold, SOLVER_STEP_COUNT)
    return float(np.median(np.concatenate(errors)))


def _estimate_board_poses(board: Board, detections: Sequence[Corners], camera: Intrinsics) -> Array:
    """Return (views, 6) pose vectors. A view without a solution starts 1 m in front of the camera."""
    poses = [estimate_board_pose(board, corners, camera) for corners in detections]
    return np.array([to_pose_vector(pose) if np.isfinite(pose).all() else (0, 0, 0, 0, 0, 1) for pose in poses])


def _initialize_camera(board: Board, detections: Sequence[Corners], camera: Intrinsics) -> BundleEstimate:
    return BundleEstimate([camera], np.zeros(0), _estimate_board_poses(board, detections, camera))


def _iter_initial_cameras(hint: Intrinsics | Size, lens: str) -> Iterator[list[Intrinsics]]:
    """Yield the candidate initial intrinsics for each lens model to try."""
    if isinstance(hint, Intrinsics):
        yield [hint if lens in ("auto", hint.lens) else replace(hint, lens=lens, distortion=())]
        return
    width, height = hint
    focal_lengths = width * np.geomspace(0.35, 2.8, 7)
    for model in LENS_MODELS if lens == "auto" else [lens]:
        yield [
            Intrinsics(width, height, focal, focal, (width - 1) / 2, (height - 1) / 2, model) for focal in focal_lengths
        ]


def _compute_robust_error(result: BundleResult) -> float:
    """Return the power mean of order 1/2 of the reprojection errors, which outliers barely affect."""
    return float(np.nanmean(result.reprojection_errors**0.5)) ** 2


def _calibrate_camera(board: Board, detections: Sequence[Corners], hint: Intrinsics | Size, lens: str) -> CameraFit:
    """Calibrate one camera, starting from its factory intrinsics or from a search over focal lengths."""
    observations = Observations.from_detections(detections, len(board.corners))
    subset = subsample_indices(len(detections), 12)

    def score_candidate(camera: Intrinsics) -> float:
        initial = _initialize_camera(board, [detections[index] for index in subset], camera)
        result = adjust_bundle(board.corners, [observations.select_views(subset)], initial, None, rounds=1)
        return _compute_robust_error(result)

    fits = []
    for candidates in _iter_initial_cameras(hint, lens):
        prior = min(candidates, key=score_candidate)
        first = adjust_bundle(board.corners, [observations], _initialize_camera(board, detections, prior), [prior])
        # Planar pose estimation has two solutions, and poor initial intrinsics may have selected the wrong one.
        board_poses = _estimate_board_poses(board, detections, first.estimate.cameras[0])
        second = adjust_bundle(board.corners, [observations], first.estimate._replace(board_poses=board_poses), [prior])
        fits.append(CameraFit(observations, prior, min(first, second, key=_compute_robust_error)))
    return _select_lens_model(fits)


def _select_lens_model(fits: Sequence[CameraFit]) -> CameraFit:
    """Prefer Brown, unless fisheye fits clearly better or the lens is wide with strong barrel distortion."""
    camera = fits[0].camera
    is_wide_barrel = camera.fx < 0.65 * camera.width and camera.distortion[0] < -0.18
    error_weights = {"brown": 1, "fisheye": 0.95 if is_wide_barrel else 1.15}
    return min(fits, key=lambda fit: _compute_robust_error(fit.result) * error_weights[fit.prior.lens])
