"""Nearest-neighbor queries and local frames of unorganized points."""

import numpy as np

from egp3d.utils.arrays import Array

_MIN_PARALLEL_QUERIES = 4000  # fewer are faster on one core


class NeighborIndex:
    """A k-d tree over (N, D) points."""

    def __init__(self, points: Array) -> None:
        from scipy.spatial import KDTree

        self._tree = KDTree(points, leafsize=24, balanced_tree=False, compact_nodes=False)

    def query(self, queries: Array, count: int = 1) -> tuple[Array, Array]:
        """Return the distances and indices of the `count` nearest points, each (Q, count), nearest first."""
        distances, indices = self._tree.query(
            queries, count, workers=-1 if len(queries) >= _MIN_PARALLEL_QUERIES else 1
        )
        return distances.reshape(-1, count), indices.reshape(-1, count)


def compute_nearest_distances(queries: Array, points: Array) -> Array:
    """Return the (Q,) distances from (Q, D) `queries` to the nearest of (N, D) `points`."""
    return NeighborIndex(points).query(queries)[0][:, 0]


def compute_principal_axes(offsets: Array) -> tuple[Array, Array]:
    """Run PCA on (N, K, 3) neighborhoods.

    Returns (N, 3, 3) axes as columns, with the normal last, and the (N, 3) standard deviations along them.
    """
    centered = offsets - offsets.mean(1, keepdims=True)
    variances, axes = np.linalg.eigh(centered.mT @ centered / offsets.shape[1])
    return axes[..., ::-1].copy(), np.sqrt(variances[:, ::-1].clip(0))


def estimate_normals(points: Array, count: int = 10) -> Array:
    """Return (N, 3) unit normals of (N, 3) points, from `count` neighbors each. Their sign is arbitrary."""
    neighbor_indices = NeighborIndex(points).query(points, min(count, len(points)))[1]
    axes, _ = compute_principal_axes(points[neighbor_indices])
    return axes[..., 2]
