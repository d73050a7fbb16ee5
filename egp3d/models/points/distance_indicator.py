"""EGP3D's local distance indicator, which predicts a query's distance to the surface from the nearest points.

The attributes that hold layers name the tensors in weight files, so they cannot be renamed.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from egp3d.models.points.encoder import LEVEL_COUNT, Encoder, align_feature_signs, build_mlp
from egp3d.models.points.knn_graph import KnnGraph, StepCallback, gather_features, run_in_chunks

_WIDTH = 32
_NEIGHBOR_COUNT = 4


class DistanceIndicator(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = Encoder(_WIDTH, _WIDTH)
        self.relative = build_mlp(9, 2 * _WIDTH, LEVEL_COUNT * _WIDTH)
        self.attention = nn.Linear(2 * LEVEL_COUNT * _WIDTH, LEVEL_COUNT)
        self.head = build_mlp(3 + (LEVEL_COUNT + 1) * _WIDTH, 64, 32, 16, 2, output_gain=0.05)

    def compute_features(self, graph: KnnGraph, on_step: StepCallback | None = None) -> Tensor:
        """Return (N, 5 * width): the four levels, and the last level's maximum over each point's neighbors."""
        levels = self.encoder(graph, on_step)
        last_level = levels[:, -_WIDTH:].contiguous()
        patch_features = run_in_chunks(
            len(last_level), lambda rows: gather_features(last_level, graph.neighbors[rows]).amax(1)
        )
        return torch.cat([levels, patch_features], -1)

    def forward(self, graph: KnnGraph, features: Tensor, query_points: Tensor) -> Tensor:
        """Map (M, 3) `query_points` to (M,) unsigned distances, working in the frame of each one's nearest point."""
        neighbors = graph.find_nearest(query_points, _NEIGHBOR_COUNT)
        nearest = neighbors[:, 0]
        local_queries = graph.to_local(nearest, query_points[:, None])
        normals = graph.normals[neighbors] @ graph.axes[nearest]
        normal_cosines = normals[..., 2:]
        offsets = graph.to_local(nearest, gather_features(graph.points, neighbors)) - local_queries
        squared_distances = (offsets * offsets).sum(-1, keepdim=True)
        plane_distances = (offsets * normals).sum(-1, keepdim=True)
        terms = [
            offsets,
            squared_distances,
            (3 * offsets[..., 2:]).tanh(),
            plane_distances * normal_cosines * 3,
            normals * normal_cosines,
        ]
        relative_features = self.relative(torch.cat(terms, -1)).unflatten(-1, (LEVEL_COUNT, _WIDTH))

        levels, patch_features = gather_features(features, neighbors).split([LEVEL_COUNT * _WIDTH, _WIDTH], -1)
        levels = align_feature_signs(levels.unflatten(-1, (LEVEL_COUNT, _WIDTH)).clone(), normal_cosines[..., None])
        gate = self.attention(torch.cat([relative_features, levels], -1).flatten(2)).sigmoid()[..., None]
        blended = (gate * relative_features + (1 - gate) * levels).flatten(2)  # the paper's equation 1
        pooled = (blended * (-squared_distances).softmax(1)).sum(1)

        # The head predicts a signed height and a distance past the boundary; their norm is not smooth at zero.
        head_input = torch.cat([local_queries[:, 0], pooled, patch_features[:, 0]], -1)
        height_residual, boundary_residual = self.head(head_input).unbind(-1)
        height = 0.5 * height_residual - (offsets[..., 2] * (-2 * squared_distances[..., 0]).softmax(1)).sum(1)
        tangent_distance = (squared_distances[:, 0, 0] - offsets[:, 0, 2] ** 2 + 1e-4).sqrt()
        boundary_distance = F.softplus(boundary_residual + tangent_distance - 0.9, beta=12)
        local_distance: Tensor = (height * height + boundary_distance * boundary_distance + 1e-6).sqrt()
        return local_distance * graph.scale[nearest, 0]
