"""Upsampling baselines that use no model."""

import cv2
import numpy as np

from egp3d.core.colorization.numba_backend import colorize_depth
from egp3d.core.frame import Frame
from egp3d.core.point_cloud import PointCloud
from egp3d.geometry.neighbors import NeighborIndex
from egp3d.geometry.sampling import downsample_farthest_points
from egp3d.models.live.config import SCALES
from egp3d.utils.arrays import Array
from egp3d.utils.progress import ProgressCallback, ignore_progress


def interpolate_depth(depth: Array, scale: int) -> Array:
    """Plain bilinear enlargement, over the measured pixels only."""
    total, weight = (
        cv2.resize(image, None, fx=scale, fy=scale)
        for image in (np.nan_to_num(depth), np.isfinite(depth).astype(np.float32))
    )
    return np.asarray(total / np.where(weight > 0.2, weight, np.nan))


class InterpolationBaseline:
    name, device = "interpolation", "cpu"
    uses_grid = True

    def upsample(self, frame: Frame, rate: int = 4, *, progress: ProgressCallback = ignore_progress) -> PointCloud:
        return PointCloud(*colorize_depth(interpolate_depth(frame.depth, SCALES[rate]), frame), rig=frame.rig)


def upsample_midpoints(cloud: PointCloud, rate: int) -> PointCloud:
    """The plain alternative: the middles of each point's edges, thinned evenly."""
    middles = (
        cloud.points[:, None] + cloud.points[NeighborIndex(cloud.points).query(cloud.points, 2 * rate + 1)[1]]
    ) / 2
    return PointCloud(middles.reshape(-1, 3)[downsample_farthest_points(middles.reshape(-1, 3), rate * len(cloud))])
