"""The distance between a depth image and the truth."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from egp3d.core.intrinsics import Intrinsics
from egp3d.geometry.morphology import dilate
from egp3d.utils.arrays import Array


class DepthMetrics(NamedTuple):
    """Lower is better. Distances are in millimetres per metre of depth, and the others in per cent."""

    cd: float  # Chamfer distance: the mean of both directions' mean
    hd: float  # Hausdorff distance, at the 99.9th percentile
    flying: float  # of points near an edge, those over 5 mm/m from any true surface
    outline: float  # of true pixels near an edge, those that are missing or over 1% out

    def to_dict(self) -> dict[str, float]:
        """Return the keys of `--json` and `--csv`."""
        return {"cd": self.cd, "hd": self.hd, "flying": self.flying, "outline": self.outline}


def find_edge_band(truth: Array) -> Array:
    """Return the known pixels of (H, W) `truth` that lie within three pixels of a step of over 3%."""
    known = np.isfinite(truth)
    is_step = dilate(np.where(known, truth, 0), 1) * dilate(np.where(known, 1 / truth, 0), 1) > 1.03
    return np.asarray((dilate(is_step.astype(np.uint8), 3) > 0) & known)


def compute_depth_metrics(depth: Array, truth: Array, camera: Intrinsics) -> DepthMetrics:
    """Compare two (H, W) depth images from `camera`, in metres with NaN holes. Holes in `truth` are not scored."""
    truth = np.where(np.isfinite(camera.get_rays()[0]), truth, np.nan)
    known = np.isfinite(truth)
    scored = known & np.isfinite(depth)
    if not scored.any():
        return DepthMetrics(*[np.nan] * 4)
    points = camera.unproject(depth)[scored]
    reference = camera.unproject(truth)[known]
    to_truth = _compute_relative_distances(points, reference)
    to_cloud = _compute_relative_distances(reference, points)
    band = find_edge_band(truth)
    return DepthMetrics(
        cd=float(to_truth.mean() + to_cloud.mean()) / 2,
        hd=float(max(np.percentile(to_truth, 99.9), np.percentile(to_cloud, 99.9))),
        flying=_compute_percentage(to_truth[band[scored]] > 5),
        outline=_compute_percentage(~(np.abs(depth[band] / truth[band] - 1) <= 0.01)),
    )


def _compute_relative_distances(queries: Array, points: Array) -> Array:
    """Return each query's distance to the nearest of `points`, in millimetres per metre of its depth."""
    return np.asarray(1000 * KDTree(points, balanced_tree=False).query(queries, workers=-1)[0] / queries[:, 2])


def _compute_percentage(flags: Array) -> float:
    return 100 * float(flags.mean()) if len(flags) else np.nan
