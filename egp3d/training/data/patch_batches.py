"""Random batches of training patches, with their true surface."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from egp3d.geometry.neighbors import NeighborIndex
from egp3d.models.points.knn_graph import KnnGraph, build_graph, find_nearest, pack_patches
from egp3d.training.data.patches import DENSE_POINT_COUNT, SPARSE_POINT_COUNT, Patches
from egp3d.training.distributed import DistributedContext

_SPARSE_PER_DENSE_SPACING = 2.45
_DISC_RADIUS = 0.36  # in sparse point spacings


class TrueSurface(NamedTuple):
    """The dense points of a batch, in the packed coordinates of its graph."""

    points: Tensor  # (M, 3)
    normals: Tensor  # (M, 3)
    neighbor_index: NeighborIndex
    spacing: Tensor  # (M,): the spacing of the sparse points in each dense point's patch

    def compute_distances(self, query_points: Tensor) -> Tensor:
        """Return distances to the surface in sparse spacings, treating each true point as a small disc."""
        nearest = find_nearest(self.neighbor_index, query_points)[:, 0]
        offsets = (query_points - self.points[nearest]) / self.spacing[nearest, None]
        heights = (offsets * self.normals[nearest]).sum(1)
        tangent_distances = (offsets.square().sum(1) - heights.square()).clamp(min=1e-8).sqrt()
        return (heights.square() + (tangent_distances - _DISC_RADIUS).relu().square() + 1e-6).sqrt()


class PatchSampler:
    """Samples with torch's random generator. All processes sample the whole batch, and each keeps its shard."""

    def __init__(self, patches: Patches, batch_size: int, context: DistributedContext) -> None:
        self._patches = patches
        self._batch_size = batch_size
        self._context = context

    def sample_batch(self, plain: bool = False) -> tuple[KnnGraph, TrueSurface]:
        """Return randomly rotated patches, some with added noise. `plain` is passed to `build_graph`."""
        rng = np.random.default_rng(int(torch.randint(2**62, ())))
        indices = rng.integers(len(self._patches["sparse"]), size=self._batch_size)
        rotations = Rotation.random(self._batch_size, rng).as_matrix()
        sparse, dense, normals = (self._patches[name][indices] @ rotations for name in ("sparse", "dense", "normals"))
        dense_spacing = [np.median(NeighborIndex(patch).query(patch[::8], 2)[0][:, 1]) for patch in dense]
        spacing = _SPARSE_PER_DENSE_SPACING * np.array(dense_spacing)
        noise_levels = self._patches["exact"][indices] * rng.uniform(-0.4, 0.5, self._batch_size).clip(0) * spacing
        sparse = sparse + rng.standard_normal(sparse.shape) * noise_levels[:, None, None]
        sparse, dense, normals, spacing = map(self._context.shard_batch, (sparse, dense, normals, spacing))

        to_tensor = partial(torch.tensor, dtype=torch.float32, device=self._context.device)
        true_points = pack_patches(dense)
        surface = TrueSurface(
            points=to_tensor(true_points),
            normals=to_tensor(normals.reshape(-1, 3)),
            neighbor_index=NeighborIndex(true_points),
            spacing=to_tensor(spacing.repeat(DENSE_POINT_COUNT)),
        )
        return build_graph(pack_patches(sparse), self._context.device, SPARSE_POINT_COUNT, plain), surface

    def sample_queries(self, surface: TrueSurface, height_deviation: float) -> Tensor:
        """Return a point near each true point: mostly along the surface, sometimes far off it or past its boundary."""
        tangent_noise = self._sample_noise(3)
        height_noise = self._sample_noise(1)
        outlier_noise = self._sample_noise(1)
        tangents = tangent_noise - surface.normals * (tangent_noise * surface.normals).sum(1, keepdim=True)
        heights = surface.normals * height_noise * height_deviation * (0.3 + outlier_noise.abs())
        offsets = tangents * 0.3 + heights
        offsets = torch.where(outlier_noise > 1, 2.5 * offsets, offsets)
        return surface.points + offsets * surface.spacing[:, None]

    def _sample_noise(self, width: int) -> Tensor:
        noise: Tensor = self._context.shard_batch(torch.randn(self._batch_size, DENSE_POINT_COUNT, width))
        return noise.flatten(0, 1).to(self._context.device)
