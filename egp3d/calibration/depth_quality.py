"""Depth quality on a flat surface: fill rate, spatial and temporal noise, flatness, tilt and distance."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from egp3d.core.intrinsics import Intrinsics
from egp3d.errors import InputError
from egp3d.utils.arrays import Array

_MIN_PLANE_POINTS = 30
_MAX_FIT_POINTS = 20_000
_TRIMMING_ITERATIONS = 6
_MAD_TO_STD = 1.4826
# A point is an outlier if it is farther from the plane than both of these.
_OUTLIER_STDS = 5
_OUTLIER_DEPTH_FRACTION = 0.02
# A surface over either of these limits is not one plane.
_MAX_OUTLIER_RATE = 0.02
_MAX_RELATIVE_FLATNESS = 0.05
_FLATNESS_DEGREE = 4


class Region(NamedTuple):
    """A rectangle in fractions of the depth image's width and height. The default is the central 60% of each."""

    left: float = 0.2
    top: float = 0.2
    right: float = 0.8
    bottom: float = 0.8

    def validate(self) -> "Region":
        if not (0 <= self.left < self.right <= 1 and 0 <= self.top < self.bottom <= 1):
            raise InputError(
                f"The region is {tuple(self)}; expected left, top, right and bottom as fractions from 0 to 1, "
                "such as 0.2,0.2,0.8,0.8."
            )
        return self

    def to_slices(self, shape: tuple[int, ...], scale: int = 1) -> tuple[slice, slice]:
        """Return the region's rows and columns in an image of `shape` once that is enlarged `scale` times."""
        return _to_slice(self.top, self.bottom, shape[0], scale), _to_slice(self.left, self.right, shape[1], scale)


@dataclass(frozen=True, eq=False)
class DepthQuality:
    """The metrics of one depth stream in a region. Residuals are along z. A metric is None without enough data."""

    frame_count: int
    fill_rate: float  # fraction of pixels with depth, from 0 to 1
    outlier_rate: float | None  # fraction of those that are far from the plane; the metrics below exclude them
    plane_rms_mm: float | None  # about each frame's own plane; the mean over frames
    temporal_noise_mm: float | None  # pooled standard deviation of a pixel between frames
    flatness_mm: float | None  # peak to valley of a smooth surface through the mean residuals
    tilt_degrees: float | None  # between the plane's normal and the optical axis
    distance_m: float | None  # to the plane, along the optical axis
    last_residuals_mm: Array  # (h, w) of the region in the last frame; positive is farther, and NaN is a hole
    mean_residuals_mm: Array  # the same, averaged over frames

    @property
    def is_planar(self) -> bool:
        if self.outlier_rate is None or self.flatness_mm is None or self.distance_m is None:
            return False
        return (
            self.outlier_rate <= _MAX_OUTLIER_RATE
            and self.flatness_mm <= 1000 * _MAX_RELATIVE_FLATNESS * self.distance_m
        )

    def to_dict(self, true_distance_m: float | None = None) -> dict[str, float | None]:
        """Return the metrics under their JSON and CSV names. `z_error_mm` is measured minus true distance."""
        z_error_mm = 1000 * (self.distance_m - true_distance_m) if self.distance_m and true_distance_m else None
        return {
            "frame_count": self.frame_count,
            "fill_rate": self.fill_rate,
            "outlier_rate": self.outlier_rate,
            "plane_rms_mm": self.plane_rms_mm,
            "temporal_noise_mm": self.temporal_noise_mm,
            "flatness_mm": self.flatness_mm,
            "tilt_degrees": self.tilt_degrees,
            "distance_m": self.distance_m,
            "z_error_mm": z_error_mm,
        }


class _PlaneFit(NamedTuple):
    plane: Array  # (3,), such that plane . point = 1
    residuals_m: Array  # (h, w)
    inlier_mask: Array


class QualityAccumulator:
    """Running statistics of one depth stream in a region. Its memory does not grow with the number of frames."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        """`shape` is the region's height and width in pixels."""
        self._frame_count = 0
        self._fill_rate_sum = 0.0
        self._plane_count = 0
        self._plane_sum = np.zeros(3)
        self._rms_sum_m = 0.0
        self._outlier_rate_sum = 0.0
        self._last_residuals_m = np.full(shape, np.nan)
        self._valid_counts = np.zeros(shape)
        self._residual_sums = np.zeros(shape)
        self._inlier_counts = np.zeros(shape)
        self._depth_sums = np.zeros(shape)
        self._squared_depth_sums = np.zeros(shape)

    def add_depth(self, depth_m: Array, camera: Intrinsics) -> None:
        """Add the region's (h, w) depth, with NaN holes. `camera` is cropped to the region."""
        rays = camera.get_rays()
        in_view_mask = np.isfinite(rays[0])
        valid_mask = in_view_mask & np.isfinite(depth_m)
        self._frame_count += 1
        self._fill_rate_sum += valid_mask.sum() / max(in_view_mask.sum(), 1)
        fit = _fit_plane(depth_m, rays, valid_mask)
        if fit is None:
            self._last_residuals_m = np.full(depth_m.shape, np.nan)
            return
        self._plane_count += 1
        self._plane_sum += fit.plane
        self._rms_sum_m += float(np.sqrt(np.mean(fit.residuals_m[fit.inlier_mask] ** 2)))
        self._outlier_rate_sum += 1 - fit.inlier_mask.sum() / valid_mask.sum()
        self._last_residuals_m = fit.residuals_m
        self._valid_counts += valid_mask
        self._residual_sums += np.where(valid_mask, fit.residuals_m, 0)
        inlier_depth = np.where(fit.inlier_mask, depth_m, 0).astype(np.float64)
        self._inlier_counts += fit.inlier_mask
        self._depth_sums += inlier_depth
        self._squared_depth_sums += inlier_depth**2

    def compute_quality(self) -> DepthQuality:
        """Return the metrics of the frames added so far."""
        mean_residuals_mm = 1000 * self._residual_sums / np.where(self._valid_counts > 0, self._valid_counts, np.nan)
        has_plane = self._plane_count > 0
        a, b, c = (self._plane_sum / max(self._plane_count, 1)).tolist()
        never_outlier_mask = (self._inlier_counts == self._valid_counts) & (self._valid_counts > 0)
        return DepthQuality(
            frame_count=self._frame_count,
            fill_rate=float(self._fill_rate_sum / max(self._frame_count, 1)),
            outlier_rate=float(self._outlier_rate_sum / self._plane_count) if has_plane else None,
            plane_rms_mm=1000 * self._rms_sum_m / self._plane_count if has_plane else None,
            temporal_noise_mm=self._compute_temporal_noise_mm(),
            flatness_mm=_compute_flatness(mean_residuals_mm, never_outlier_mask),
            tilt_degrees=math.degrees(math.atan2(math.hypot(a, b), c)) if has_plane else None,
            distance_m=1 / c if c > 0 else None,
            last_residuals_mm=1000 * self._last_residuals_m,
            mean_residuals_mm=mean_residuals_mm,
        )

    def _compute_temporal_noise_mm(self) -> float | None:
        mask = self._inlier_counts > 1
        if not mask.any():
            return None
        counts = self._inlier_counts[mask]
        squared_deviations = self._squared_depth_sums[mask] - self._depth_sums[mask] ** 2 / counts
        return 1000 * math.sqrt(max(squared_deviations.sum() / (counts - 1).sum(), 0))


def _to_slice(start: float, stop: float, size: int, scale: int) -> slice:
    first = min(round(start * size), size - 1)
    return slice(first * scale, max(round(stop * size), first + 1) * scale)


def _select_fit_pixels(mask: Array) -> tuple[Array, ...]:
    """Return the rows and columns of at most `_MAX_FIT_POINTS` pixels of `mask`, spread evenly."""
    indices = np.flatnonzero(mask)
    return np.unravel_index(indices[:: 1 + len(indices) // _MAX_FIT_POINTS], mask.shape)


def _fit_plane(depth_m: Array, rays: Array, valid_mask: Array) -> _PlaneFit | None:
    """Fit a plane that minimizes the z residuals, ignoring outliers. Return None for too few points.

    Inverse depth is linear in the ray's x and y. Weighting by depth squared turns its residuals into z residuals.
    """
    if valid_mask.sum() < _MIN_PLANE_POINTS:
        return None
    pixels = _select_fit_pixels(valid_mask)
    depth = depth_m[pixels].astype(np.float64)
    design = np.column_stack([rays[0][pixels], rays[1][pixels], np.ones(len(depth))])
    weights = np.ones(len(depth))
    for iteration in range(_TRIMMING_ITERATIONS + 1):
        plane = np.linalg.lstsq(design * weights[:, None], weights / depth)[0]
        plane_depth = 1 / np.maximum(design @ plane, 1e-3)
        errors = np.abs(depth - plane_depth)
        std = _MAD_TO_STD * np.median(errors)
        outlier_threshold = max(_OUTLIER_STDS * std, _OUTLIER_DEPTH_FRACTION * np.median(depth))
        # Trim hard to find the dominant surface, then make the last fit to all of its points.
        threshold = outlier_threshold if iteration == _TRIMMING_ITERATIONS - 1 else 1.5 * std
        weights = np.minimum(plane_depth, 2 * depth) ** 2 * (errors <= threshold)
    residuals_m = depth_m - 1 / np.maximum(rays[0] * plane[0] + rays[1] * plane[1] + plane[2], 1e-3)
    return _PlaneFit(plane, residuals_m, np.abs(residuals_m) <= outlier_threshold)


def _compute_flatness(residuals: Array, mask: Array) -> float | None:
    """Return the range of a low-order polynomial fitted to (h, w) `residuals` where `mask` is true."""
    if mask.sum() < _MIN_PLANE_POINTS:
        return None
    rows, columns = _select_fit_pixels(mask)
    x, y = 2 * columns / mask.shape[1] - 1, 2 * rows / mask.shape[0] - 1
    degrees = range(_FLATNESS_DEGREE + 1)
    terms = np.column_stack([x**i * y**j for i in degrees for j in degrees if i + j <= _FLATNESS_DEGREE])
    return float(np.ptp(terms @ np.linalg.lstsq(terms, residuals[rows, columns])[0]))
