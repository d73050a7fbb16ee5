"""The k-nearest-neighbor concave hull of Moreira and Santos."""

import cv2
import numpy as np

from egp3d.geometry.neighbors import NeighborIndex
from egp3d.utils.arrays import Array

NEIGHBOR_COUNT = 20


def compute_concave_hull(points: Array, neighbor_count: int = NEIGHBOR_COUNT) -> Array:
    """Return the indices of the hull vertices of (N, 2) points, counterclockwise.

    `neighbor_count` is doubled until a valid hull is found. The convex hull is the last resort.
    """
    index = NeighborIndex(points)
    while neighbor_count < min(len(points), 40 * NEIGHBOR_COUNT):
        hull = _trace_boundary(points, index, neighbor_count)
        if hull is not None and _contains_most_points(points, hull):
            return hull
        neighbor_count *= 2
    return np.asarray(cv2.convexHull(points.astype(np.float32), returnPoints=False)).ravel()


def _trace_boundary(points: Array, index: NeighborIndex, neighbor_count: int) -> Array | None:
    """From the lowest y, step to the outermost neighbor that does not cross the path. Return None if none is left."""
    positions = points[:, 0] + 1j * points[:, 1]
    is_available = np.ones(len(points), bool)
    hull = [int(points[:, 1].argmin())]
    heading = 1 + 0j
    while True:
        current = hull[-1]
        is_available[current] = False
        is_available[hull[0]] = len(hull) > 3
        neighbors = index.query(points[current], min(neighbor_count + 8, len(points)))[1][0]
        neighbors = neighbors[is_available[neighbors] & (positions[neighbors] != positions[current])][:neighbor_count]
        steps = positions[neighbors] - positions[current]
        path = positions[hull] - positions[current]
        for choice in np.argsort((np.angle(steps / -heading) - 1e-9) % (2 * np.pi)):
            relative_path = (
                path[int(neighbors[choice] == hull[0]) : -1] / steps[choice]
            )  # the step now runs from 0 to 1
            starts, ends = relative_path[:-1], relative_path[1:]
            crosses_line = starts.imag * ends.imag < 0
            intersections = (starts.real * ends.imag - ends.real * starts.imag)[crosses_line] / (
                ends.imag - starts.imag
            )[crosses_line]
            if not ((intersections > 0) & (intersections < 1)).any():
                break
        else:
            return None
        if neighbors[choice] == hull[0]:
            return np.array(hull)
        hull.append(int(neighbors[choice]))
        heading = steps[choice]


def _contains_most_points(points: Array, hull: Array) -> bool:
    """Whether `hull` contains 95% of a sample of the points, which tolerates a few outliers."""
    polygon = points[hull].astype(np.float32)
    sample = points[:: 1 + len(points) // 300]
    return bool(
        np.mean([cv2.pointPolygonTest(polygon, tuple(map(float, point)), False) >= 0 for point in sample]) > 0.95
    )
