"""Subsampling, normalization and patch extraction for unorganized points."""

import numpy as np

from egp3d.geometry.neighbors import NeighborIndex
from egp3d.utils.arrays import Array

_MAX_BLOCK_POINTS = 80_000


def sample_farthest_points(points: Array, count: int, first: int = 0) -> Array:
    """Return `count` indices of (N, 3) points by farthest-point sampling. Every prefix is evenly spread too."""
    x, y, z = np.ascontiguousarray((points - points.mean(0)).T, np.float32)
    indices = np.full(count, first)
    squared_distances = np.full(len(points), np.inf, np.float32)
    for index in range(1, count):
        last = indices[index - 1]
        np.minimum(
            squared_distances, (x - x[last]) ** 2 + (y - y[last]) ** 2 + (z - z[last]) ** 2, out=squared_distances
        )
        indices[index] = squared_distances.argmax()
    return indices


def downsample_farthest_points(points: Array, count: int) -> Array:
    """Return `count` indices of (N, 3) points by farthest-point sampling in spatial blocks, in linear time."""
    if len(points) <= _MAX_BLOCK_POINTS or count < 2:
        return sample_farthest_points(points, count)
    halves = np.array_split(np.argsort(points[:, np.ptp(points, axis=0).argmax()]), 2)
    half_counts = count - count // 2, count // 2
    return np.concatenate(
        [
            half[downsample_farthest_points(points[half], half_count)]
            for half, half_count in zip(halves, half_counts, strict=True)
        ]
    )


def compute_bounding_sphere(points: Array) -> tuple[Array, float]:
    """Return the (3,) centroid and the radius that normalize (N, 3) points to the unit sphere."""
    center = points.mean(0, dtype=np.float64)
    return center, float(np.linalg.norm(points - center, axis=1).max()) or 1.0


def compute_bounding_spheres(patches: Array) -> tuple[Array, Array]:
    """Return the (P, 1, 3) centroids and (P, 1, 1) radii of (P, N, 3) patches."""
    centers = patches.mean(1, keepdims=True)
    return centers, np.linalg.norm(patches - centers, axis=2, keepdims=True).max(1, keepdims=True)


def sample_covering_patches(points: Array, size: int, overlap: float = 3) -> Array:
    """Return (P, size) indices of k-nearest-neighbor patches that cover each point about `overlap` times."""
    patch_count = max(round(overlap * len(points) / size), 1) if len(points) > size else 1
    seeds = sample_farthest_points(points, patch_count)
    return NeighborIndex(points).query(points[seeds], min(size, len(points)))[1]
