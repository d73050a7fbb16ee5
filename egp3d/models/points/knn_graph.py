"""The k-nearest-neighbor graph of a cloud, with features invariant to its unit, position, orientation and density."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from egp3d.geometry.neighbors import NeighborIndex, compute_principal_axes
from egp3d.utils.arrays import Array

NEIGHBOR_COUNT = 16
EDGE_FEATURE_COUNT = 11
NODE_FEATURE_COUNT = 8
# Points processed at a time, so that intermediate tensors stay in the CPU cache.
CHUNK_SIZE = 4096
EDGE_CHUNK_SIZE = 1024  # for layers that run on every edge
_QUERY_CHUNK_SIZE = 8 * CHUNK_SIZE
_MIN_COMPILED_INDEX_POINTS = 200_000
_PLANE_FIT_POINT_COUNT = 13  # a point and its nearest neighbors
_PLAIN_SCALE = 0.11  # about the spacing of a 256-point patch in the unit sphere

StepCallback = Callable[[], None]  # called after each chunk; it may raise to cancel


class Edges(NamedTuple):
    """The neighbor axis comes first, which makes pooling over it fastest."""

    features: Tensor  # (K, n, EDGE_FEATURE_COUNT); the first three are half the offset in the local frame
    normal_cosines: Tensor  # (K, n, 1), between each neighbor's normal and the point's own


class LocalFrames(NamedTuple):
    """K local frames for each of n points. Coordinates come first, because a last axis of 3 does not vectorize."""

    indices: Tensor  # (K, n), of the graph points that the frames belong to
    origins: Tensor  # (3, K, n)
    axes: Tensor  # (3, 3, K, n), as columns
    scale: Tensor  # (K, n)

    def rotate_to_local(self, vectors: Tensor) -> Tensor:
        """Rotate (3, K, n) vectors from the cloud's axes to each frame's."""
        return (self.axes * vectors[:, None]).sum(0)

    def to_local(self, positions: Tensor) -> Tensor:
        """Map (3, K, n) or (3, 1, n) positions to each frame."""
        return self.rotate_to_local(positions - self.origins) / self.scale

    def to_world(self, offsets: Tensor) -> Tensor:
        """Map (3, K, n) offsets from each frame to offsets in the cloud's frame."""
        return (self.axes * offsets).sum(1) * self.scale


class KnnGraph(NamedTuple):
    """One cloud, or several patches that lie far enough apart to share no neighbors.

    A point's local frame has the point as origin, `axes` as basis and `scale` as unit length.
    """

    points: Tensor  # (N, 3)
    neighbors: Tensor  # (N, K) indices, nearest first, without the point itself
    axes: Tensor  # (N, 3, 3), as columns; the last is the normal, of either sign
    scale: Tensor  # (N, 1), about the distance between neighbors
    frame_planes: Tensor  # (13, N): `points`, `axes` and `scale` again, transposed for `LocalFrames`
    node_features: Tensor  # (N, NODE_FEATURE_COUNT)
    neighbor_index: NeighborIndex
    patch_size: int

    @property
    def normals(self) -> Tensor:
        return self.axes[:, :, 2]

    def to_local(self, rows: Tensor | slice, query_points: Tensor) -> Tensor:
        """Map (n, M, 3) positions to the local frames of the n points in `rows`."""
        return (query_points - self.points[rows, None]) @ self.axes[rows] / self.scale[rows, None]

    def to_world(self, rows: Tensor | slice, offsets: Tensor) -> Tensor:
        """Map (n, M, 3) offsets from the local frames of the n points in `rows` to offsets in the cloud's frame."""
        return offsets @ self.axes[rows].mT * self.scale[rows, None]

    def compute_edges(self, rows: slice, neighbor_count: int = NEIGHBOR_COUNT) -> Edges:
        own = self._gather_frames(torch.arange(*rows.indices(len(self.points)), device=self.points.device)[None])
        neighbors = self._gather_frames(self.neighbors[rows, :neighbor_count].T)
        x, y, z = own.to_local(neighbors.origins)
        normal_x, normal_y, normal_cosines = own.rotate_to_local(neighbors.axes[:, 2])
        features = [
            *(x / 2, y / 2, z / 2),
            (z * 4).tanh(),
            *(z * x, z * y),
            *(normal_x * normal_cosines * 2, normal_y * normal_cosines * 2),
            normal_cosines.abs() - 1,
            (-(x * x + y * y + z * z).sqrt()).exp() * 3 - 0.6,
            (neighbors.scale / own.scale).log() * 2,
        ]
        return Edges(torch.stack(features).flatten(1).T.view(*x.shape, -1), normal_cosines[..., None])

    def find_nearest(self, query_points: Tensor, count: int) -> Tensor:
        return find_nearest(self.neighbor_index, query_points, count)

    def find_nearest_frames(self, query_points: Tensor, count: int) -> LocalFrames:
        """Return the local frames of the `count` graph points nearest to each of (n, 3) `query_points`."""
        return self._gather_frames(self.find_nearest(query_points, count).T)

    def _gather_frames(self, indices: Tensor) -> LocalFrames:
        values = gather_planes(self.frame_planes, indices)
        return LocalFrames(indices, origins=values[:3], axes=values[3:12].unflatten(0, (3, 3)), scale=values[12])


class _Neighborhoods(NamedTuple):
    neighbors: Array  # (N, K)
    nearest_distances: Array  # (N,)
    mean_distances: Array  # (N,)
    axes: Array  # (N, 3, 3)
    deviations: Array  # (N, 3), along each axis
    centroids: Array  # (N, 3), in those axes


def gather_features(features: Tensor, indices: Tensor) -> Tensor:
    """Return `features[indices]` for (N, C) features. On a CPU this is several times faster, also backward."""
    return features.index_select(0, indices.ravel()).view(*indices.shape, -1)


def gather_planes(planes: Tensor, indices: Tensor) -> Tensor:
    """Return `planes[:, indices]` for (C, N) planes."""
    return planes.gather(1, indices.reshape(1, -1).expand(len(planes), -1)).view(len(planes), *indices.shape)


def build_index(points: Array) -> NeighborIndex:
    """Index (N, 3) float32 points, with the compiled tree if there are enough of them to repay loading it."""
    if len(points) < _MIN_COMPILED_INDEX_POINTS:
        return NeighborIndex(points)
    from egp3d.models.points.kd_tree import CompiledNeighborIndex

    return CompiledNeighborIndex(points)


def find_nearest(index: NeighborIndex, query_points: Tensor, count: int = 1) -> Tensor:
    """Return (N, count) indices of the points nearest to each of (N, 3) `query_points`."""
    return torch.from_numpy(index.query(query_points.detach().cpu().numpy(), count)[1]).to(query_points.device)


def pack_patches(patches: Array) -> Array:
    """Translate (P, M, 3) patches in the unit sphere into one (P * M, 3) cloud, in which they share no neighbors."""
    centers = np.column_stack(np.unravel_index(np.arange(len(patches)), (64, 16, 16))) * 5
    return np.asarray((patches + centers[:, None]).reshape(-1, 3), np.float32)


def build_graph(points: Array, device: str | torch.device, patch_size: int = 0, plain: bool = False) -> KnnGraph:
    """Build the graph of (N, 3) points, which are one cloud or, with `patch_size`, from `pack_patches`.

    A `plain` graph keeps the cloud's own axes and one scale, as the published PU-EVA does.
    """
    patch_size = patch_size or len(points)
    index = build_index(points)
    neighborhoods = _analyze_neighborhoods(points, index, min(NEIGHBOR_COUNT, patch_size - 1))
    if plain:
        patches = points.reshape(-1, patch_size, 3)
        centered_points = (patches - patches.mean(1, keepdims=True)).reshape(-1, 3)
        node_features = np.pad(centered_points, ((0, 0), (0, NODE_FEATURE_COUNT - 3)))
        axes = np.tile(np.eye(3), (len(points), 1, 1))
        scale = np.full((len(points), 1), _PLAIN_SCALE)
    else:
        axes = neighborhoods.axes
        scale = _estimate_scale(neighborhoods)
        node_features = _compute_node_features(neighborhoods, scale, patch_size)
    to_tensor = partial(torch.tensor, dtype=torch.float32, device=device)
    return KnnGraph(
        points=to_tensor(points),
        neighbors=torch.from_numpy(neighborhoods.neighbors).to(device),
        axes=to_tensor(axes),
        scale=to_tensor(scale),
        frame_planes=to_tensor(np.vstack([points.T, axes.reshape(-1, 9).T, scale.T])).contiguous(),
        node_features=to_tensor(node_features),
        neighbor_index=index,
        patch_size=patch_size,
    )


def _analyze_neighborhoods(points: Array, index: NeighborIndex, neighbor_count: int) -> _Neighborhoods:
    chunks = []
    for start in range(0, len(points), _QUERY_CHUNK_SIZE):
        query_points = points[start : start + _QUERY_CHUNK_SIZE]
        distances, indices = index.query(query_points, neighbor_count + 1)
        offsets = points[indices] - query_points[:, None]
        axes, deviations = compute_principal_axes(offsets[:, :_PLANE_FIT_POINT_COUNT])
        centroids = (offsets.mean(1, keepdims=True) @ axes)[:, 0]
        axes *= np.where(centroids < 0, -1, 1)[:, None]  # so that congruent neighborhoods get equal axes
        chunks.append((indices[:, 1:], distances[:, 1], distances[:, 1:].mean(1), axes, deviations, np.abs(centroids)))
    return _Neighborhoods(*(np.concatenate(arrays) for arrays in zip(*chunks, strict=True)))


def _estimate_scale(neighborhoods: _Neighborhoods) -> Array:
    """Return the (N, 1) point spacing, smoothed geometrically over each point and its six nearest neighbors."""
    distances = neighborhoods.mean_distances
    indices = np.column_stack([np.arange(len(distances)), neighborhoods.neighbors[:, :6]])
    smoothed_distances = np.exp(np.log(distances + 1e-9)[indices].mean(1))
    return np.asarray(np.maximum(smoothed_distances, 0.3 * distances)[:, None] / 1.6)


def _compute_node_features(neighborhoods: _Neighborhoods, scale: Array, patch_size: int) -> Array:
    def compute_patch_quartile(distances: Array) -> Array:
        quartiles = np.quantile((distances / scale[:, 0]).reshape(-1, patch_size), 0.25, 1)
        return np.asarray(quartiles.repeat(patch_size)[:, None])

    # The whole patch's roughness distinguishes noise from shape, and its regularity holes from random gaps.
    roughness = compute_patch_quartile(neighborhoods.deviations[:, 2])
    regularity = compute_patch_quartile(neighborhoods.nearest_distances)
    return np.hstack(
        [
            neighborhoods.deviations / scale - (1.1, 1, 0.2),
            neighborhoods.centroids / scale,
            np.tanh(5 * roughness),
            2 * regularity - 1,
        ]
    )


def count_chunks(row_count: int, chunk_size: int = CHUNK_SIZE) -> int:
    return -(-row_count // chunk_size)


def run_in_chunks(
    row_count: int,
    compute: Callable[[slice], Tensor],
    on_step: StepCallback | None = None,
    chunk_size: int = CHUNK_SIZE,
    dim: int = 0,
) -> Tensor:
    """Concatenate `compute(rows)` along `dim`, over consecutive slices of `chunk_size` rows."""
    chunks = []
    for start in range(0, row_count, chunk_size):
        chunks.append(compute(slice(start, start + chunk_size)))
        if on_step:
            on_step()
    return torch.cat(chunks, dim)
