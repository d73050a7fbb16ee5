"""Validating and normalizing the input of a point model, and turning its output into a cloud."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from egp3d.core.colorization.projection import NEUTRAL_GRAY
from egp3d.core.frame import Frame
from egp3d.core.point_cloud import PointCloud
from egp3d.errors import InputError
from egp3d.geometry.neighbors import NeighborIndex
from egp3d.geometry.sampling import compute_bounding_sphere
from egp3d.utils.arrays import Array, set_readonly, validate_finite
from egp3d.utils.progress import ProgressCallback
from egp3d.utils.text import format_count

MIN_POINTS = 20
MAX_OUTPUT_POINTS = 20_000_000
_MIN_SORTED_POINTS = 16_384  # a smaller cloud fits in the CPU cache in any order


def check_rate(rate: float) -> float:
    value = float(validate_finite("The rate", rate))
    if not 2 <= value <= 16:
        raise InputError(f"The rate is {value:g}. Use 2 to 16.")
    return value


@dataclass(frozen=True, eq=False)
class NormalizedCloud:
    cloud: PointCloud
    frame: Frame | None
    indices: Array  # (N,), of the finite, distinct points in `cloud`
    points: Array  # (N, 3) float32: those points, mapped to the unit sphere
    center: Array  # of the bounding sphere, in the frame and unit of `cloud`
    radius: float
    target_point_count: int
    model_name: str

    @classmethod
    def from_source(cls, data: Frame | PointCloud, rate: float, model_name: str, max_point_count: int) -> Self:
        rate = check_rate(rate)
        frame = data if isinstance(data, Frame) else None
        cloud = PointCloud.from_frame(data) if isinstance(data, Frame) else data
        if not isinstance(cloud, PointCloud):
            raise InputError(f"{model_name} takes a Frame or a PointCloud, not a {type(data).__name__}.")
        if len(cloud) > max_point_count or len(cloud) * rate > MAX_OUTPUT_POINTS:
            raise InputError(
                f"{len(cloud):,} points at {rate:g}x are too many: {model_name} takes up to {max_point_count:,} and "
                f"makes up to {MAX_OUTPUT_POINTS:,}. Isolate an object, crop the cloud, or use a lower rate."
            )
        finite_indices = np.flatnonzero(np.isfinite(cloud.points).all(1))
        indices = finite_indices[_find_distinct_points(cloud.points[finite_indices])]
        if len(indices) < MIN_POINTS:
            raise InputError(
                f"The cloud has {format_count(len(indices), 'distinct point')}, too few to define a surface. "
                f"Give at least {MIN_POINTS}."
            )
        center, radius = compute_bounding_sphere(cloud.points[indices])
        if len(indices) >= _MIN_SORTED_POINTS:
            indices = indices[_sort_spatially(cloud.points[indices])]
        points = ((cloud.points[indices] - center) / radius).astype(np.float32)
        return cls(cloud, frame, indices, points, center, radius, round(len(finite_indices) * rate), model_name)

    def to_point_cloud(self, upsampled_points: Array, input_index: NeighborIndex) -> PointCloud:
        """Undo the normalization of (M, 3) points. `input_index` indexes `self.points`.

        Each point gets the color, normal and attributes of its nearest input point, or its color from the frame.
        """
        points = set_readonly((upsampled_points * self.radius + self.center).astype(np.float32))
        nearest_points = self.cloud.take(self.indices[input_index.query(upsampled_points)[1][:, 0]])
        cloud = replace(nearest_points, points=points, removed=0, confidence=None, model_name=self.model_name)
        if self.frame is None or cloud.colored is None:
            return cloud
        height, width = self.frame.color.shape[:2]
        pixels = np.nan_to_num(self.frame.rig.project_to_color(points), nan=-1).round()
        colored = cloud.colored & ((pixels >= 0) & (pixels < (width, height))).all(1)
        columns, rows = pixels[colored].astype(int).T
        colors = np.full(points.shape, NEUTRAL_GRAY, np.uint8)
        colors[colored] = self.frame.color[rows, columns]
        return replace(cloud, colors=colors, colored=colored)


def _find_distinct_points(points: Array) -> Array:
    """Return the sorted indices of the first occurrences among (N, 3) float32 points."""
    keys = (points + np.float32(0)).view("V12")[:, 0]  # adding zero turns -0.0 into 0.0
    return np.sort(np.unique(keys, return_index=True)[1])


def _sort_spatially(points: Array) -> Array:
    """Return the order of a k-d tree's leaves, in which neighbor searches and gathers mostly hit the CPU cache."""
    return np.asarray(KDTree(points, balanced_tree=False, compact_nodes=False).indices)


class StepCounter:
    """A `StepCallback` that reports its call count to `progress`."""

    def __init__(self, progress: ProgressCallback | None, step_count: int) -> None:
        self._progress = progress
        self._step_count = max(step_count, 1)
        self._finished_count = 0

    def __call__(self) -> None:
        self._finished_count += 1
        if self._progress:
            self._progress(min(self._finished_count, self._step_count), self._step_count)
