"""Checks that refuse a calibration that its views cannot support, however low its RMS error."""

from collections.abc import Mapping, Sequence

import numpy as np

from egp3d.calibration.bundle_adjustment import BundleResult
from egp3d.calibration.coverage import MIN_VIEWS, compute_tilt_spread_degrees
from egp3d.calibration.depth_bias import DepthBias
from egp3d.calibration.result import ParameterEstimate
from egp3d.core.intrinsics import Intrinsics
from egp3d.errors import InputError
from egp3d.geometry.transforms import to_pose_matrix
from egp3d.utils.arrays import Array
from egp3d.utils.text import format_count

_MIN_TILT_SPREAD_DEGREES = 9
_MIN_COVERED_FRACTION = 0.12
_MAX_FOCAL_RELATIVE_STD = 0.01
_MAX_REPROJECTION_RADIANS = 0.003
_MAX_RELATIVE_DEPTH_BIAS = 0.08
_MAX_DEPTH_SCALE_ERROR = 0.2
_TILT_HINT = "Add views with the board tilted about 30 degrees to the left, to the right, up and down."


class InsufficientDataError(InputError):
    """The views do not determine a reliable calibration."""


def check_view_count(usable_count: int, rejected: Mapping[str, str], detected_count: int = 0) -> None:
    """Require `MIN_VIEWS` usable views, and at least half of `detected_count`."""
    if usable_count < detected_count / 2:
        raise InsufficientDataError(
            f"Only {usable_count} of {detected_count} views agree on the extrinsics. Hold the board still for each "
            "view, and check that the images are paired correctly and that neither is mirrored."
        )
    if usable_count < MIN_VIEWS:
        message = (
            f"The board is usable in {format_count(usable_count, 'view')}; calibration needs {MIN_VIEWS}. "
            "Add tilted views, some near the image's corners."
        )
        if rejected:
            name, reason = next(iter(rejected.items()))
            message += f" View {name}: {reason}"
        raise InsufficientDataError(message)


def check_tilt_spread(board_poses: Array) -> None:
    """Require (views, 6) pose vectors whose normals differ enough to constrain the focal length."""
    spread = compute_tilt_spread_degrees(np.array([to_pose_matrix(pose) for pose in board_poses]))
    if spread < _MIN_TILT_SPREAD_DEGREES:
        raise InsufficientDataError(
            f"The board's orientation varies by {2 * spread:.0f} degrees; the focal length needs "
            f"{2 * _MIN_TILT_SPREAD_DEGREES}. {_TILT_HINT}"
        )


def check_fit_quality(fit: BundleResult, covered_fraction: float, parameters: Sequence[ParameterEstimate]) -> None:
    """Require a low reprojection error, well-constrained focal lengths and enough image coverage."""
    for camera, errors in zip(fit.estimate.cameras, fit.reprojection_errors, strict=True):
        error_px = np.nanmedian(errors)
        limit_px = max(_MAX_REPROJECTION_RADIANS * camera.fx, 1)
        if error_px > limit_px:
            raise InsufficientDataError(
                f"The best {camera.lens} model has a reprojection error of {error_px:.1f} px; the limit is "
                f"{limit_px:.1f} px. Check that the board is flat and still and that neither image is mirrored, "
                "or try the other lens model."
            )
    check_tilt_spread(fit.estimate.board_poses)
    relative_std = max(each.standard_deviation / each.value for each in parameters if each.name.endswith("fx"))
    if not relative_std < _MAX_FOCAL_RELATIVE_STD:
        raise InsufficientDataError(
            f"The focal length is uncertain by {relative_std:.1%}; the limit is {_MAX_FOCAL_RELATIVE_STD:.0%}. "
            f"Move the board closer. {_TILT_HINT}"
        )
    if covered_fraction < _MIN_COVERED_FRACTION:
        raise InsufficientDataError(
            f"The board covered {covered_fraction:.0%} of the image; calibration needs {_MIN_COVERED_FRACTION:.0%}. "
            "Add views near the image's edges and corners."
        )


def check_lens_invertible(camera: Intrinsics, initial: Intrinsics) -> None:
    """Require the fitted lens model to be invertible over nearly as much of the image as the initial one."""
    before, after = (np.isfinite(each.resize(64, 64).get_rays()[0]).mean() for each in (initial, camera))
    if after < before - 0.05:
        raise InsufficientDataError(
            f"The lens model is not invertible in {1 - after:.0%} of the image. Add views near the image's corners."
        )


def check_depth_scale(bias: DepthBias) -> None:
    """Refuse a depth bias so large that the square size or the depth unit must be wrong."""
    if abs(bias.bias_m) > _MAX_RELATIVE_DEPTH_BIAS * bias.distance_m or abs(bias.scale - 1) > _MAX_DEPTH_SCALE_ERROR:
        raise InsufficientDataError(
            f"Depth puts the board at {bias.distance_m + bias.bias_m:.2f} m, but its size puts it at "
            f"{bias.distance_m:.2f} m. Measure a printed square, and check the depth unit."
        )
