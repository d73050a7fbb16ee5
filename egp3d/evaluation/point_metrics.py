"""Distances between a point cloud and its ground truth."""

from typing import NamedTuple

import numpy as np
import torch

from egp3d.geometry.neighbors import NeighborIndex, compute_nearest_distances, estimate_normals
from egp3d.geometry.sampling import compute_bounding_sphere
from egp3d.models.points.point_losses import compute_uniformity
from egp3d.utils.arrays import Array


class PointMetrics(NamedTuple):
    """Lower is better. Distances are in thousandths of the clouds' unit. The names are the keys of JSON and CSV."""

    cd: float  # Chamfer distance: the mean of both directions' mean nearest-neighbor distance
    hd: float  # Hausdorff distance: the largest nearest-neighbor distance in either direction
    p2f: float  # the mean distance to the true surface
    uniformity: float  # PU-GAN's measure, without a unit


class OrientedPoints(NamedTuple):
    points: Array  # (N, 3)
    normals: Array  # (N, 3), of unit length and either sign


def compute_point_metrics(points: Array, true_points: Array, surface: OrientedPoints | None = None) -> PointMetrics:
    """Compare (M, 3) `points` with (N, 3) `true_points`; all NaN for fewer than two points.

    `surface` is a denser sample of the true surface for `p2f`, if one is known.
    """
    if len(points) < 2:
        return PointMetrics(np.nan, np.nan, np.nan, np.nan)
    to_truth = compute_nearest_distances(points, true_points)
    to_prediction = compute_nearest_distances(true_points, points)
    surface = surface or OrientedPoints(true_points, estimate_normals(true_points))
    return PointMetrics(
        cd=1000 * float((to_truth.mean() + to_prediction.mean()) / 2),
        hd=1000 * float(max(to_truth.max(), to_prediction.max())),
        p2f=1000 * float(_compute_surface_distances(points, surface).mean()),
        uniformity=_measure_uniformity(points, true_points),
    )


def _compute_surface_distances(points: Array, surface: OrientedPoints) -> Array:
    """Return the (M,) distances to `surface`, treating each of its points as a small disc."""
    index = NeighborIndex(surface.points)
    distances, nearest = (array[:, 0] for array in index.query(points))
    heights = np.abs(((points - surface.points[nearest]) * surface.normals[nearest]).sum(1))
    tangent_distances = np.sqrt((distances**2 - heights**2).clip(0))
    disc_radius = np.median(index.query(surface.points[::16], 7)[0][:, -1])
    return np.asarray(np.hypot(heights, (tangent_distances - disc_radius).clip(0)))


def _measure_uniformity(points: Array, true_points: Array) -> float:
    """Return the uniformity in the truth's unit sphere, in up to 200 balls that each hold about 1% of the truth."""
    center, radius = compute_bounding_sphere(true_points)
    actual = torch.tensor((points - center) / radius, dtype=torch.float32)
    expected = torch.tensor((true_points - center) / radius, dtype=torch.float32)
    seeds = expected[:: 1 + len(expected) // 200]
    ball_radius = float(torch.cdist(seeds, expected).kthvalue(max(len(expected) // 100, 1)).values.median())
    return float(compute_uniformity(actual, expected, seeds, ball_radius))
