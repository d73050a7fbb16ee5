"""Dense registration of one view to another, with tests of whether the result can be trusted."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from egp3d.fusion.registration_kernel import build_normal_equations
from egp3d.fusion.view import COARSE_INTENSITY, FINE_INTENSITY, View
from egp3d.geometry.lens import LensParameters
from egp3d.geometry.transforms import apply_transform, make_transform
from egp3d.utils.arrays import Array

MIN_SAMPLE_COUNT = 100
_MIN_STRIDED_SAMPLE_COUNT = 1500
_MIN_PLANE_SIGMA, _MIN_INTENSITY_SIGMA = 3e-4, 0.006
_MAX_PLANE_SIGMA = 0.008  # relative to depth
_INLIER_DEPTH_ERROR = 0.02
_MIN_OVERLAP, _MAX_VIOLATION, _MAX_OCCLUSION = 0.25, 0.13, 0.25
_MIN_CONTRAST, _MIN_CORRELATION = 0.02, 0.5
_MAX_FEATURE_DISAGREEMENT = 0.07  # relative to depth
_MAX_NOISE_FRACTION, _MAX_NOISE_FRACTION_WITH_FEATURES = 0.6, 0.85
_MAX_UNCERTAINTY = 0.002  # standard deviation of the least determined motion, relative to depth


class _Stage(NamedTuple):
    channel: int
    max_depth_error: float
    sample_stride: int
    max_iterations: int
    tolerance: float  # of the step, relative to depth


_COARSE = _Stage(COARSE_INTENSITY, 0.08, 3, 14, 6e-4)
_FINE = _Stage(FINE_INTENSITY, 0.025, 2, 8, 2e-4)
_FINAL = _Stage(FINE_INTENSITY, 0.025, 1, 10, 4e-5)


class Samples(NamedTuple):
    """Rows from `View.get_samples`. The first `subject_count` must match; the others only add constraints."""

    values: Array
    subject_count: int
    intensity_weight: float  # of a photometric residual, relative to a geometric one

    @property
    def subject_points(self) -> Array:
        return self.values[: self.subject_count, :3]


@dataclass(frozen=True, eq=False)
class Registration:
    target_from_source: Array
    information: Array  # 6x6, of a rotation vector and a translation in the source's frame
    overlap: float  # fraction of the subject's samples that match the target
    correlation: float  # of the matching samples' intensities; NaN without contrast
    depth_agrees: bool
    noise_fraction: float  # of the information about the least determined motion; 1 if there is too little
    plane_sigma: float = np.nan  # robust deviation of the point-to-plane residuals, relative to depth
    features_agree: bool = False

    @property
    def is_constrained(self) -> bool:
        """Whether depth and color determine all six degrees of freedom."""
        return self.noise_fraction < (_MAX_NOISE_FRACTION_WITH_FEATURES if self.features_agree else _MAX_NOISE_FRACTION)

    @property
    def is_consistent(self) -> bool:
        """Skew between color and depth decorrelates the intensities during fast motion, but not the features."""
        return self.depth_agrees and (self.features_agree or not self.correlation < _MIN_CORRELATION)

    @property
    def is_reliable(self) -> bool:
        return self.is_consistent and self.is_constrained


def register(samples: Samples, target: View, initial: Array, coarse: bool = True) -> Registration:
    """Refine the `initial` target_from_source by Gauss-Newton. `coarse` gives a wide basin; else full precision."""
    estimate = initial
    reference_depth = float(np.median(samples.subject_points[:, 2]))
    lens = LensParameters._make(map(float, target.camera.bounded_lens_parameters))
    plane_sigma, intensity_sigma = (0.01, 0.05) if coarse else (0.003, 0.02)
    for stage in (_COARSE, _FINE) if coarse else (_FINAL,):
        stride = min(stage.sample_stride, 1 + samples.subject_count // _MIN_STRIDED_SAMPLE_COUNT)
        values, subject_count = np.ascontiguousarray(samples.values[::stride]), samples.subject_count // stride
        residuals = np.empty((len(values), 4), np.float32)
        metric = _compute_displacement_metric(apply_transform(estimate, samples.subject_points[::8]))
        for _ in range(stage.max_iterations):
            system = build_normal_equations(
                values, target.maps, lens, estimate, stage.channel, stage.max_depth_error,
                plane_sigma, intensity_sigma, samples.intensity_weight, reference_depth, residuals,
            )  # fmt: skip
            _, plane_errors, source_intensity, target_intensity = residuals[:subject_count].T
            if np.isfinite(plane_errors).sum() * stride < MIN_SAMPLE_COUNT:
                return Registration(estimate, np.zeros((6, 6)), 0.0, np.nan, False, 1.0)
            plane_sigma = _estimate_sigma(plane_errors, _MIN_PLANE_SIGMA)
            intensity_sigma = _estimate_sigma(source_intensity - target_intensity, _MIN_INTENSITY_SIGMA)
            damping = metric / (0.005 * reference_depth) ** 2
            step = -np.linalg.solve(system[0, :, :6] + damping, system[0, :, 6])
            estimate = make_transform(step[3:], step[:3]) @ estimate
            if step @ metric @ step < (stage.tolerance * reference_depth) ** 2:
                break
    return _assess(estimate, system, residuals[:subject_count], metric / reference_depth**2 / stride, plane_sigma)


def register_from_features(samples: Samples, target: View, feature_pose: Array) -> Registration:
    """Refine a target_from_source that features gave, and record whether the result stays near it."""
    registration = register(samples, target, feature_pose)
    points = samples.subject_points[::8]
    shifts = np.linalg.norm(apply_transform(registration.target_from_source - feature_pose, points), axis=1)
    return replace(registration, features_agree=bool(np.mean(shifts / points[:, 2]) < _MAX_FEATURE_DISAGREEMENT))


def _assess(estimate: Array, system: Array, residuals: Array, metric: Array, plane_sigma: float) -> Registration:
    depth_errors, plane_errors, source_intensity, target_intensity = residuals.T
    measured_count = np.isfinite(depth_errors).sum()
    overlap = float((np.isfinite(plane_errors) & (np.abs(depth_errors) < _INLIER_DEPTH_ERROR)).mean())
    violation = (depth_errors < -2 * _INLIER_DEPTH_ERROR).sum() / measured_count  # the target sees through the source
    occlusion = (depth_errors > 2 * _INLIER_DEPTH_ERROR).sum() / measured_count
    correlation = _correlate(source_intensity, target_intensity)
    depth_agrees = (
        overlap > _MIN_OVERLAP
        and violation < _MAX_VIOLATION
        and occlusion < _MAX_OCCLUSION
        and plane_sigma < _MAX_PLANE_SIGMA
    )
    hessian, noise = system[:, :, :6]
    noise_fraction = eigh(noise, hessian + metric, eigvals_only=True)[-1]
    min_information = eigh(hessian - noise, metric, eigvals_only=True)[0]
    if min_information < _MAX_UNCERTAINTY**-2:
        noise_fraction = 1.0
    adjoint = _compute_adjoint(estimate)
    return Registration(
        estimate,
        adjoint.T @ hessian @ adjoint,
        overlap,
        correlation,
        bool(depth_agrees),
        float(noise_fraction),
        plane_sigma,
    )


def _correlate(first: Array, second: Array) -> float:
    valid_mask = np.isfinite(first)
    if valid_mask.sum() < MIN_SAMPLE_COUNT:
        return np.nan
    covariance = np.cov(first[valid_mask], second[valid_mask])
    variances = covariance.diagonal()
    if variances.max() < _MIN_CONTRAST**2:
        return np.nan
    return float(covariance[0, 1] / np.sqrt(variances.prod() + 1e-18))


def _estimate_sigma(residuals: Array, minimum: float) -> float:
    magnitudes = np.abs(residuals[np.isfinite(residuals)])
    return max(1.4826 * float(np.median(magnitudes)), minimum) if len(magnitudes) else minimum


def _compute_displacement_metric(points: Array) -> Array:
    """Return the 6x6 M for which twist @ M @ twist is the mean squared displacement of `points`."""
    second_moment = points.T @ points / len(points)
    cross = np.cross(np.eye(3), points.mean(0))
    return np.block([[np.trace(second_moment) * np.eye(3) - second_moment, cross], [cross.T, np.eye(3)]])


def _compute_adjoint(target_from_source: Array) -> Array:
    """Return the 6x6 map from twists in the source's frame to twists in the target's."""
    rotation = target_from_source[:3, :3]
    cross = np.cross(np.eye(3), target_from_source[:3, 3])
    return np.block([[rotation, np.zeros((3, 3))], [cross @ rotation, rotation]])
