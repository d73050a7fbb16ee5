"""Implicit fields, which map (M, 3) points to their (M,) unsigned distances from one cloud's surface."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import weight_norm

from egp3d.models.points.encoder import build_mlp
from egp3d.models.points.knn_graph import KnnGraph, gather_features

_ANCHOR_COUNT = 5  # blended for each query
_CODE_WIDTH = 8
_QUADRIC_WIDTH = 6  # offset, two slopes and three curvatures
_DISC_WIDTH = 3  # center and radius


class GlobalField(nn.Module):
    """As published: eight layers of 512 with a skip at the fourth, initialized to the distance from a sphere."""

    def __init__(self, width: int = 512, depth: int = 8, skip_index: int = 4) -> None:
        super().__init__()
        self._skip_index = skip_index
        self.layers = nn.ModuleList()
        for index in range(depth):
            input_width = 3 if index == 0 else width
            output_width = width - 3 if index + 1 == skip_index else width
            layer = nn.Linear(input_width, output_width)
            nn.init.normal_(layer.weight, 0, math.sqrt(2 / output_width))
            nn.init.zeros_(layer.bias)
            self.layers.append(weight_norm(layer))
        output_layer = nn.Linear(width, 1)
        nn.init.normal_(output_layer.weight, math.sqrt(math.pi / width), 1e-4)
        nn.init.constant_(output_layer.bias, -1.0)
        self.layers.append(weight_norm(output_layer))

    def forward(self, query_points: Tensor) -> Tensor:
        activations = query_points
        for index, layer in enumerate(self.layers):
            if index > 0:
                activations = F.relu(activations)
            if index == self._skip_index:
                activations = torch.cat([activations, query_points], 1) / math.sqrt(2)
            activations = layer(activations)
        return activations[:, 0].abs()


class AnchoredField(nn.Module):
    """One small network, with a latent code at each input point. Initialized to a blend of their tangent discs.

    Each anchor defines a height field over its tangent plane, and a disc that bounds the surface.
    """

    def __init__(self, graph: KnnGraph) -> None:
        super().__init__()
        self._graph = graph
        self.height_network = build_mlp(3 + _CODE_WIDTH, 24, 24, 1, output_gain=0.02)
        codes = 0.3 * torch.randn(len(graph.points), _CODE_WIDTH)
        self.anchors = nn.Parameter(F.pad(codes, (0, _QUADRIC_WIDTH + _DISC_WIDTH)))

    def keep_only_disc_gradients(self) -> None:
        """Zero all other gradients. An image edge constrains where a surface ends, not its curvature."""
        assert self.anchors.grad is not None
        self.height_network.zero_grad()
        self.anchors.grad[:, :-_DISC_WIDTH] = 0

    def forward(self, query_points: Tensor) -> Tensor:
        frames = self._graph.find_nearest_frames(query_points, _ANCHOR_COUNT)
        offsets = frames.to_local(query_points.T[:, None])
        anchors = gather_features(self.anchors, frames.indices).movedim(-1, 0).contiguous()
        codes, quadrics, disc_centers, disc_radii = anchors.split([_CODE_WIDTH, _QUADRIC_WIDTH, 2, 1])
        x, y, z = offsets
        monomials = torch.stack([torch.full_like(x, 0.3), x, y, x * x, y * y, x * y])
        quadric_heights = (quadrics * monomials).sum(0) * 0.5
        residual_heights = 0.3 * self.height_network(torch.cat([offsets, codes]).movedim(0, -1))[..., 0]
        heights = (z - quadric_heights - residual_heights) * frames.scale
        weights = (-2.5 * (x * x + y * y + 3 * z * z)).softmax(0)
        normals = frames.axes[:, 2]
        normal_signs = (normals * normals[:, :1]).sum(0).sign()
        height: Tensor = (weights * heights * normal_signs).sum(0)

        disc_distances = ((offsets[:2] - disc_centers).square().sum(0) + 1e-4).sqrt() - 0.75 - disc_radii[0]
        soft_minimum = -(-8 * disc_distances).logsumexp(0) / 8
        boundary_distance = F.softplus(soft_minimum, beta=30) * frames.scale[0]
        return (height * height + boundary_distance * boundary_distance + 1e-14).sqrt()


def project_to_surface(field: nn.Module, query_points: Tensor, differentiable: bool = False) -> tuple[Tensor, Tensor]:
    """Move (M, 3) points down the field's gradient by their distance. Return those points and the (M,) distances."""
    with torch.enable_grad():
        query_points = query_points.detach().requires_grad_()
        distances = field(query_points)
        (gradients,) = torch.autograd.grad(distances.sum(), query_points, create_graph=differentiable)
        projected_points = query_points - distances[:, None] * F.normalize(gradients, dim=1)
    if differentiable:
        return projected_points, distances
    return projected_points.detach(), distances.detach()
