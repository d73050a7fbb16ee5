"""The `eva` model: PU-EVA, for clouds that have no grid."""

import logging
import math
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor

from egp3d.core.frame import Frame
from egp3d.core.point_cloud import PointCloud
from egp3d.geometry.sampling import compute_bounding_spheres, downsample_farthest_points, sample_covering_patches
from egp3d.models.devices import DeviceFallback
from egp3d.models.points import repulsion
from egp3d.models.points.edge_guide import TUNED_EDGE_WEIGHTS, EdgeGuide, EdgeWeights
from egp3d.models.points.encoder import LEVEL_COUNT
from egp3d.models.points.eva_network import ANCHOR_COUNT, EvaNetwork
from egp3d.models.points.knn_graph import (
    EDGE_CHUNK_SIZE,
    KnnGraph,
    StepCallback,
    build_graph,
    count_chunks,
    gather_features,
    pack_patches,
)
from egp3d.models.points.preprocessing import NormalizedCloud, StepCounter
from egp3d.utils.arrays import Array
from egp3d.utils.progress import ProgressCallback

logger = logging.getLogger(__name__)

MAX_POINTS = 3_000_000
_PATCH_SIZE = 256
_PATCHES_PER_BATCH = 16
_GUIDANCE_STEP_COUNT = 40
_MAX_GUIDED_POINTS = 60_000


class EvaModel:
    name = "eva"
    uses_grid = False

    def __init__(self, network: EvaNetwork, device: str | None = None) -> None:
        self._fallback = DeviceFallback(lambda device: deepcopy(network).to(device).requires_grad_(False), device)

    @property
    def device(self) -> str:
        return self._fallback.device

    def upsample(
        self,
        data: Frame | PointCloud,
        rate: float = 4,
        *,
        progress: ProgressCallback | None = None,
        edges: EdgeWeights | None = TUNED_EDGE_WEIGHTS,
    ) -> PointCloud:
        """Return `rate` times as many points, from 2 to 16, in the coordinate frame and unit of `data`.

        A frame of one object is also guided by its color edges, unless `edges` is None.
        """
        cloud = NormalizedCloud.from_source(data, rate, self.name, MAX_POINTS)
        logger.info("Upsampling %d points to %d on %s", len(cloud.points), cloud.target_point_count, self.device)
        return self._fallback.run(lambda network: _upsample_cloud(network, self.device, cloud, edges, progress))


def _upsample_cloud(
    network: EvaNetwork,
    device: str,
    cloud: NormalizedCloud,
    edge_weights: EdgeWeights | None,
    progress: ProgressCallback | None,
) -> PointCloud:
    points = cloud.points
    output_counts = [cloud.target_point_count]  # one for each pass
    if cloud.target_point_count > ANCHOR_COUNT * len(points):
        output_counts.insert(0, 4 * len(points))
    input_counts = [len(points), *output_counts[:-1]]
    network_step_count = LEVEL_COUNT * sum(count_chunks(count, EDGE_CHUNK_SIZE) for count in input_counts)
    repulsion_step_count = repulsion.STEPS_PER_CHUNK * sum(map(count_chunks, output_counts))
    on_step = StepCounter(progress, network_step_count + repulsion_step_count)

    input_graph = build_graph(points, device)
    for pass_index, output_count in enumerate(output_counts):
        if network.form.local:
            graph = input_graph if pass_index == 0 else build_graph(points, device)
            points = _upsample_in_local_frames(network, graph, output_count, on_step)
        else:
            points = _upsample_in_patches(network, device, points, output_count, on_step)
    if edge_weights and len(cloud.points) <= _MAX_GUIDED_POINTS:
        guide = EdgeGuide.from_cloud(cloud, edge_weights)
        if guide:
            points = _apply_edge_guidance(points, input_graph, guide)
    return cloud.to_point_cloud(points, input_graph.neighbor_index)


def _upsample_in_local_frames(network: EvaNetwork, graph: KnnGraph, output_count: int, on_step: StepCallback) -> Array:
    input_count = len(graph.points)
    count_per_input = math.ceil(output_count / input_count)
    features = network.compute_features(graph, on_step)
    candidates = network.expand(graph, features, count_per_input, on_step)

    # For a fractional rate, randomly chosen inputs drop their last point.
    keep_mask = np.ones((input_count, count_per_input), bool)
    keep_mask[np.random.default_rng(0).choice(input_count, keep_mask.size - output_count, replace=False), -1] = False
    points = candidates[torch.from_numpy(keep_mask)]
    if count_per_input > ANCHOR_COUNT:  # anchors repeat, and repulsion cannot separate coincident points
        jitter = torch.randn(points.shape, generator=torch.Generator().manual_seed(0)).to(points)
        points += 1e-2 * graph.scale.median() * jitter

    def project(query_points: Tensor) -> Tensor:
        return network.refiner.forward(graph, features, query_points, on_step)

    return repulsion.relax_points(points, graph, project, on_step).cpu().numpy()


def _upsample_in_patches(
    network: EvaNetwork, device: str, points: Array, output_count: int, on_step: StepCallback
) -> Array:
    """As published: overlapping patches give a surplus of points, and farthest-point sampling selects among them."""
    patches = points[sample_covering_patches(points, _PATCH_SIZE)]
    count_per_input = math.ceil(1.5 * output_count / len(points))
    candidate_batches = []
    for batch in np.array_split(patches, math.ceil(len(patches) / _PATCHES_PER_BATCH)):
        centers, radii = compute_bounding_spheres(batch)
        graph = build_graph(pack_patches((batch - centers) / radii), device, batch.shape[1], plain=True)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            new_points = network.expand(graph, network.compute_features(graph, on_step), count_per_input)
        offsets = (new_points - graph.points[:, None]).cpu().numpy().reshape(*batch.shape[:2], -1, 3)
        candidate_batches.append((batch[:, :, None] + offsets * radii[..., None]).reshape(-1, 3))
    candidates = np.vstack(candidate_batches)
    return candidates[downsample_farthest_points(candidates, output_count)]


def _apply_edge_guidance(points: Array, graph: KnnGraph, guide: EdgeGuide) -> Array:
    """Fit a smooth, mostly tangential displacement field to the edge losses, and apply it to (M, 3) `points`."""
    initial_points = torch.tensor(points, device=graph.points.device)
    neighbors = graph.find_nearest(initial_points, 4)
    offsets = gather_features(graph.points, neighbors) - initial_points[:, None]
    weights = (-(offsets / gather_features(graph.scale, neighbors)).square().sum(-1)).softmax(1)
    local_displacements = torch.zeros_like(graph.points, requires_grad=True)  # one for each input point
    axis_gains = graph.points.new_tensor([1, 1, 0.2])
    optimizer = torch.optim.Adam([local_displacements], 0.04)
    hull_indices = guide.compute_hull(initial_points)

    def displace_points(rows: Tensor | slice) -> Tensor:
        displacements = graph.to_world(slice(None), (local_displacements * axis_gains)[:, None])[:, 0]
        return initial_points[rows] + (gather_features(displacements, neighbors[rows]) * weights[rows, :, None]).sum(1)

    with torch.enable_grad():
        for _ in range(_GUIDANCE_STEP_COUNT):
            optimizer.zero_grad()
            edge_loss = guide.compute_loss(displace_points(hull_indices))
            (edge_loss + guide.stiffness * local_displacements.square().sum()).backward()
            optimizer.step()
    return displace_points(slice(None)).detach().cpu().numpy()
