"""An exact k-d tree for float32 3D points. Its queries are faster than SciPy's, but loading Numba takes time."""

import numpy as np

from egp3d.geometry.neighbors import NeighborIndex
from egp3d.utils.arrays import Array
from egp3d.utils.jit import jit_compile
from egp3d.utils.parallel import run_row_chunks

_LEAF_SIZE = 16
_MAX_DEPTH = 1024  # each split halves an extent, which float32 allows under 300 times for each axis
# The columns of the node table. A node covers rows START to END of the reordered points; its children are adjacent.
_START, _END, _AXIS, _LEFT_CHILD = range(4)


class CompiledNeighborIndex(NeighborIndex):
    def __init__(self, points: Array) -> None:
        self._points = np.array(points, np.float32, order="C")
        self._original_indices = np.arange(len(points))
        nodes = np.zeros((2 * len(points), 4), np.int32)
        splits = np.zeros(len(nodes), np.float32)
        node_count = _build_tree(self._points, self._original_indices, nodes, splits)
        self._nodes = nodes[:node_count].copy()
        self._splits = splits[:node_count].copy()

    def query(self, queries: Array, count: int = 1) -> tuple[Array, Array]:
        queries = np.array(queries, np.float32, order="C")
        squared_distances = np.full((len(queries), count), np.inf, np.float32)
        indices = np.zeros((len(queries), count), np.int64)
        tree = self._points, self._nodes, self._splits
        run_row_chunks(_query_tree, len(queries), *tree, queries, squared_distances, indices)
        return np.sqrt(squared_distances), self._original_indices[indices]


@jit_compile
def _build_tree(points: Array, original_indices: Array, nodes: Array, splits: Array) -> int:
    """Split each node at the middle of its widest axis, reordering `points` in place. Return the node count."""
    nodes[0, _END] = len(points)
    node_count = 1
    node = -1
    while node + 1 < node_count:
        node += 1
        start, end = nodes[node, _START], nodes[node, _END]
        if end - start <= _LEAF_SIZE:
            continue
        widest_extent = 0.0
        for axis in range(3):
            low = high = points[start, axis]
            for row in range(start, end):
                low = min(low, points[row, axis])
                high = max(high, points[row, axis])
            if high - low > widest_extent:
                widest_extent = high - low
                nodes[node, _AXIS] = axis
                splits[node] = (low + high) / 2

        middle = start
        for row in range(start, end):
            if points[row, nodes[node, _AXIS]] < splits[node]:
                for axis in range(3):
                    points[row, axis], points[middle, axis] = points[middle, axis], points[row, axis]
                original_indices[row], original_indices[middle] = original_indices[middle], original_indices[row]
                middle += 1
        if start < middle < end:  # otherwise the points coincide, and the node stays a leaf
            nodes[node, _LEFT_CHILD] = node_count
            nodes[node_count, _START] = start
            nodes[node_count, _END] = middle
            nodes[node_count + 1, _START] = middle
            nodes[node_count + 1, _END] = end
            node_count += 2
    return node_count


@jit_compile
def _query_tree(
    first_query: int,
    end_query: int,
    points: Array,
    nodes: Array,
    splits: Array,
    queries: Array,
    squared_distances: Array,
    indices: Array,
) -> None:
    """Fill rows of `squared_distances`, which start infinite, and `indices` into `points`, nearest first."""
    last = indices.shape[1] - 1
    pending_nodes = np.zeros(_MAX_DEPTH, np.int32)
    pending_bounds = np.zeros(_MAX_DEPTH, np.float32)  # lower bounds of the squared distance to each pending node
    for query in range(first_query, end_query):
        x, y, z = queries[query, 0], queries[query, 1], queries[query, 2]
        pending_nodes[0] = 0
        pending_bounds[0] = 0
        pending_count = 1
        limit = squared_distances[query, last]
        while pending_count:
            pending_count -= 1
            node = pending_nodes[pending_count]
            bound = pending_bounds[pending_count]
            if bound >= limit:
                continue
            while nodes[node, _LEFT_CHILD]:
                offset = queries[query, nodes[node, _AXIS]] - splits[node]
                pending_nodes[pending_count] = nodes[node, _LEFT_CHILD] + (offset < 0)
                pending_bounds[pending_count] = max(bound, offset * offset)
                pending_count += 1
                node = nodes[node, _LEFT_CHILD] + (offset >= 0)
            for row in range(np.uint32(nodes[node, _START]), np.uint32(nodes[node, _END])):
                dx, dy, dz = points[row, 0] - x, points[row, 1] - y, points[row, 2] - z
                squared_distance = dx * dx + dy * dy + dz * dz
                if squared_distance < limit:
                    rank = last
                    while rank > 0 and squared_distances[query, rank - 1] > squared_distance:
                        squared_distances[query, rank] = squared_distances[query, rank - 1]
                        indices[query, rank] = indices[query, rank - 1]
                        rank -= 1
                    squared_distances[query, rank] = squared_distance
                    indices[query, rank] = row
                    limit = squared_distances[query, last]
