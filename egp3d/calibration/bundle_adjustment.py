"""Joint least-squares fit of intrinsics, extrinsics, board poses and board deformation to detected corners.

A pose vector is a rotation vector in radians followed by a translation in metres.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from egp3d.calibration.detection import Corners
from egp3d.core.intrinsics import Intrinsics
from egp3d.geometry import lens
from egp3d.geometry.transforms import transform_points
from egp3d.utils.arrays import Array, set_readonly

# Standard deviations of the Gaussian priors. They regularize the lens model where the board never reached, and
# are negligible wherever there are corners.
_DISTORTION_PRIOR_STDS = {"brown": (0.3, 0.3, 0.003, 0.003, 0.15), "fisheye": (0.2, 0.05, 0.02, 0.01)}
_DEFORMATION_PRIOR_STDS = (0.002, 0.002, 0.004, 0.004, 0.004)
_OUTLIER_THRESHOLD_STDS = 4.5
_MIN_NOISE_PX = 0.01
_RAYLEIGH_MEDIAN = 1.177  # median length of a 2D standard normal vector
_SOFT_WEIGHTING_ROUNDS = 2
_MAX_ITERATIONS = 60
_MAX_DAMPING_TRIALS = 12
_POSE_STEP = 1e-7  # of the finite differences


class Observations(NamedTuple):
    """One camera's corners in every view."""

    pixels: Array  # (views, corners, 2)
    valid_mask: Array  # (views, corners); False where a corner was not detected

    @classmethod
    def from_detections(cls, detections: Sequence[Corners], corner_count: int) -> "Observations":
        pixels = np.zeros((len(detections), corner_count, 2))
        valid_mask = np.zeros((len(detections), corner_count), bool)
        for index, corners in enumerate(detections):
            pixels[index, corners.ids] = corners.pixels
            valid_mask[index, corners.ids] = True
        return cls(pixels, valid_mask)

    def select_views(self, indices: Array) -> "Observations":
        return Observations(self.pixels[indices], self.valid_mask[indices])


class BundleEstimate(NamedTuple):
    cameras: list[Intrinsics]  # one or two
    extrinsics: Array  # pose vector of the second camera from the first; empty for one camera
    board_poses: Array  # (views, 6) pose vectors of the first camera from the board
    board_deformation: Array = set_readonly(np.zeros(len(_DEFORMATION_PRIOR_STDS)))  # see `deform_board`


class BundleResult(NamedTuple):
    estimate: BundleEstimate
    residuals: Array  # (cameras, views, corners, 2) in pixels; NaN where a corner was not detected
    inlier_mask: Array  # (cameras, views, corners)
    # Of each camera's fx, fy, cx, cy and distortion terms, then of the extrinsics and the board deformation.
    standard_deviations: Array

    @property
    def reprojection_errors(self) -> Array:
        """(cameras, views, corners) lengths of the residuals."""
        return np.asarray(np.linalg.norm(self.residuals, axis=-1))


def deform_board(points: Array, deformation: Array) -> Array:
    """Apply a printed board's errors to its (N, 3) corners, preserving its area.

    `deformation` is stretch, shear, bow in x, bow in y and twist, relative to half the board's longer side.
    """
    half_size = np.abs(points).max()
    x, y, _ = points.T / half_size
    stretch, shear, *curvatures = deformation
    height = np.column_stack([x * x, y * y, x * y]) @ curvatures
    deformed = np.column_stack([x + stretch * x + shear * y, y - stretch * y, height - height.mean()])
    return np.asarray(half_size * deformed)


def adjust_bundle(
    board_points: Array,
    observations: Sequence[Observations],
    initial: BundleEstimate,
    prior_cameras: Sequence[Intrinsics] | None,
    rounds: int = 4,
) -> BundleResult:
    """Minimize the reprojection error by iteratively reweighted least squares.

    Args:
        board_points: (corners, 3) in metres, in the board's frame.
        observations: One entry per camera.
        initial: The starting values.
        prior_cameras: The means of the priors on the intrinsics. With None, only the board poses are fitted.
        rounds: Each round after the first weights the cameras by their noise and down-weights outlier corners.
    """
    problem = _BundleProblem(board_points, observations, initial, prior_cameras)
    shared = problem.pack(initial)
    board_poses = initial.board_poses
    valid_mask = np.stack([camera.valid_mask for camera in observations])
    weights = valid_mask.astype(float)
    for round_index in range(rounds):
        shared, board_poses, normal_matrix = problem.minimize(shared, board_poses, weights)
        residuals = np.where(valid_mask[..., None], problem.compute_residuals(shared, board_poses), np.nan)
        errors = np.linalg.norm(residuals, axis=-1)
        noise = np.fmax(np.nanmedian(errors, (1, 2), keepdims=True) / _RAYLEIGH_MEDIAN, _MIN_NOISE_PX)
        inlier_mask = errors < _OUTLIER_THRESHOLD_STDS * noise
        # Outliers are down-weighted first, and dropped only once they no longer bias the fit.
        if round_index < _SOFT_WEIGHTING_ROUNDS:
            weights = np.nan_to_num(1 / np.hypot(1, errors / (2.5 * noise))) / noise
        else:
            weights = inlier_mask / noise
    deviations = np.sqrt(np.abs(np.diag(np.linalg.inv(normal_matrix)))) if prior_cameras else np.zeros(0)
    return BundleResult(problem.unpack(shared, board_poses), residuals, inlier_mask, deviations)


def _build_lens_prior(camera: Intrinsics) -> Array:
    """Return two whitened linear constraints on a camera's parameters.

    They keep the pixel aspect ratio, and the slope of the radial distortion at the image corner, near the prior.
    """
    corner_radius_squared = min((camera.width**2 + camera.height**2) / 4 / camera.fx**2, 1.5)
    powers = np.array((1, 2, 0, 0, 3) if camera.lens == "brown" else (1, 2, 3, 4))  # of r^2; 0 for tangential terms
    constraints = np.zeros((2, 4 + len(powers)))
    constraints[0, :2] = np.array([1 / camera.fx, -1 / camera.fy]) / 0.005
    constraints[1, 4:] = (powers > 0) * (2 * powers + 1) * corner_radius_squared**powers / 0.2
    return constraints


class _BundleProblem:
    """Levenberg-Marquardt with the board poses eliminated by a Schur complement, so cost is linear in the views.

    The shared parameters are each camera's intrinsics, then the extrinsics, then the board deformation.
    """

    def __init__(
        self,
        board_points: Array,
        observations: Sequence[Observations],
        initial: BundleEstimate,
        prior_cameras: Sequence[Intrinsics] | None,
    ) -> None:
        self._board_points = board_points
        self._pixels = np.stack([camera.pixels for camera in observations])
        self._initial_cameras = initial.cameras
        self._parameter_counts = [4 + len(_DISTORTION_PRIOR_STDS[camera.lens]) for camera in initial.cameras]
        self._prior_mean = self.pack(
            BundleEstimate(list(prior_cameras or initial.cameras), initial.extrinsics, initial.board_poses)
        )
        camera_stds = [
            (camera.fx, camera.fy, 0.05 * camera.width, 0.05 * camera.height, *_DISTORTION_PRIOR_STDS[camera.lens])
            for camera in initial.cameras
        ]
        stds = np.concatenate([*camera_stds, np.ones(6 * (len(observations) - 1)), _DEFORMATION_PRIOR_STDS])
        self._difference_steps = stds * 1e-6
        self._free_count = len(stds) if prior_cameras else 0
        self._prior_precision = np.diag(stds**-2.0)
        offset = 0
        for camera in prior_cameras or ():
            constraints = _build_lens_prior(camera)
            block = slice(offset, offset + constraints.shape[1])
            self._prior_precision[block, block] += constraints.T @ constraints
            offset = block.stop

    def pack(self, estimate: BundleEstimate) -> Array:
        """Return the shared parameters of `estimate` as one vector."""
        intrinsics = [
            (camera.fx, camera.fy, camera.cx, camera.cy, *camera.distortion, *[0.0] * 5)[:count]
            for camera, count in zip(estimate.cameras, self._parameter_counts, strict=True)
        ]
        extrinsics = estimate.extrinsics[: 6 * (len(estimate.cameras) - 1)]
        return np.concatenate([*intrinsics, extrinsics, estimate.board_deformation])

    def unpack(self, shared: Array, board_poses: Array) -> BundleEstimate:
        """Invert `pack`. Rational distortion terms are not fitted, and keep their initial values."""
        boundaries = [*np.cumsum(self._parameter_counts), -len(_DEFORMATION_PRIOR_STDS)]
        *intrinsics, extrinsics, deformation = np.split(shared, boundaries)
        cameras = [
            replace(initial, fx=abs(fx), fy=abs(fy), cx=cx, cy=cy, distortion=(*terms, *initial.distortion[5:]))
            for initial, (fx, fy, cx, cy, *terms) in zip(self._initial_cameras, intrinsics, strict=True)
        ]
        return BundleEstimate(cameras, extrinsics, board_poses, deformation)

    @np.errstate(all="ignore")
    def compute_residuals(self, shared: Array, board_poses: Array) -> Array:
        """Return projected minus detected corners, (cameras, views, corners, 2) in pixels and always finite."""
        estimate = self.unpack(shared, board_poses)
        points = transform_points(board_poses, deform_board(self._board_points, estimate.board_deformation))
        projected = []
        for index, camera in enumerate(estimate.cameras):
            if index > 0:
                points = transform_points(estimate.extrinsics, points)
            x, y, z = np.moveaxis(points, -1, 0)
            u, v, _ = lens.project(x, y, z, camera.lens_parameters, camera.lens == "fisheye")
            projected.append(np.stack([u, v], -1))
        return np.asarray(np.nan_to_num(np.stack(projected) - self._pixels, nan=1e6).clip(-1e6, 1e6))

    def minimize(self, shared: Array, board_poses: Array, weights: Array) -> tuple[Array, Array, Array]:
        """Return the optimal shared parameters and board poses, and the shared parameters' reduced normal matrix."""
        free_count = self._free_count
        prior_precision = self._prior_precision[:free_count, :free_count]
        errors, cost = self._compute_cost(shared, board_poses, weights)
        damping = 1e-4
        for _ in range(_MAX_ITERATIONS):
            jacobian = self._compute_jacobian(shared, board_poses, weights, errors)
            hessians = jacobian @ jacobian.mT
            gradients = jacobian @ errors[..., None]
            prior_gradient = prior_precision @ (shared - self._prior_mean)[:free_count]
            for _ in range(_MAX_DAMPING_TRIALS):
                shared_step, pose_steps = _solve_damped_step(
                    hessians, gradients, prior_precision, prior_gradient, damping
                )
                new_shared = shared + np.pad(shared_step, (0, len(shared) - free_count))
                new_poses = board_poses + pose_steps
                new_errors, new_cost = self._compute_cost(new_shared, new_poses, weights)
                if new_cost < cost:
                    break
                damping *= 8
            else:
                break
            converged = cost - new_cost < 1e-5 * cost + 1e-9
            shared, board_poses = new_shared, new_poses
            errors, cost = new_errors, new_cost
            damping /= 8
            if converged:
                break
        eliminated = np.linalg.solve(hessians[:, :6, :6] + np.eye(6) * 1e-9, hessians[:, :6, 6:])
        normal_matrix = (hessians[:, 6:, 6:] - hessians[:, 6:, :6] @ eliminated).sum(0) + prior_precision
        return shared, board_poses, normal_matrix

    def _compute_cost(self, shared: Array, board_poses: Array, weights: Array) -> tuple[Array, float]:
        """Return the weighted residuals, one row per view, and the total cost including the prior."""
        weighted = self.compute_residuals(shared, board_poses) * weights[..., None]
        errors = weighted.swapaxes(0, 1).reshape(len(board_poses), -1)
        prior_offset = shared - self._prior_mean
        return errors, float((errors**2).sum() + prior_offset @ self._prior_precision @ prior_offset)

    def _compute_jacobian(self, shared: Array, board_poses: Array, weights: Array, errors: Array) -> Array:
        """Return forward differences, (views, 6 + free shared parameters, residuals). The view's pose comes first."""
        rows = [
            (self._compute_cost(shared, board_poses + step, weights)[0] - errors) / _POSE_STEP
            for step in np.eye(6) * _POSE_STEP
        ]
        rows += [
            (self._compute_cost(shared + step, board_poses, weights)[0] - errors) / step.sum()
            for step in np.diag(self._difference_steps)[: self._free_count]
        ]
        return np.stack(rows, 1)


def _solve_damped_step(
    hessians: Array, gradients: Array, prior_precision: Array, prior_gradient: Array, damping: float
) -> tuple[Array, Array]:
    """Return the step of the shared parameters and the (views, 6) steps of the poses, from per-view blocks."""
    damped = hessians + np.eye(hessians.shape[-1]) * (damping * hessians + 1e-9)
    # The last column is the right-hand side; the others couple each pose to the shared parameters.
    eliminated = np.linalg.solve(damped[:, :6, :6], np.concatenate([hessians[:, :6, 6:], gradients[:, :6]], -1))
    reduction = (hessians[:, 6:, :6] @ eliminated).sum(0)
    schur_complement = damped[:, 6:, 6:].sum(0) + prior_precision - reduction[:, :-1]
    shared_gradient = gradients[:, 6:, 0].sum(0) + prior_gradient
    shared_step = np.linalg.solve(schur_complement, reduction[:, -1] - shared_gradient)
    return shared_step, -eliminated[..., -1] - eliminated[..., :-1] @ shared_step
