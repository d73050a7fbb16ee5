"""Dense EdgeConv features, for PU-EVA and for EGP3D's distance indicator.

The attributes that hold layers name the tensors in weight files, so they cannot be renamed.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from egp3d.models.points.knn_graph import (
    EDGE_CHUNK_SIZE,
    EDGE_FEATURE_COUNT,
    NODE_FEATURE_COUNT,
    Edges,
    KnnGraph,
    StepCallback,
    gather_features,
    run_in_chunks,
)

LEVEL_COUNT = 4  # a stem and three dense blocks


def build_mlp(*widths: int, output_gain: float = 1.0) -> nn.Sequential:
    """Return linear layers with SiLU between them. `output_gain` scales the last layer's initial weights."""
    layers: list[nn.Module] = []
    for input_width, output_width in pairwise(widths):
        linear = nn.Linear(input_width, output_width)
        nn.init.kaiming_normal_(linear.weight, a=0.5)
        nn.init.zeros_(linear.bias)
        layers += [linear, nn.SiLU(inplace=True)]
    linear.weight.data *= output_gain
    return nn.Sequential(*layers[:-1])


def align_feature_signs(features: Tensor, normal_cosines: Tensor) -> Tensor:
    """In place, multiply the second half of neighbors' channels by `normal_cosines`, to cancel a flipped normal."""
    features[..., features.shape[-1] // 2 :] *= normal_cosines
    return features


def add_linear(accumulator: Tensor, inputs: Tensor, weight: Tensor) -> Tensor:
    """Add `F.linear(inputs, weight)` to `accumulator` in place, which saves an allocation and a pass over memory."""
    accumulator.view(-1, len(weight)).addmm_(inputs.flatten(0, -2), weight.T)
    return accumulator


class DenseBlock(nn.Module):
    """Three convolutions over each point's edges, each of which feeds all the later ones."""

    def __init__(self, input_width: int, width: int, growth: int) -> None:
        super().__init__()
        self.own = nn.Linear(input_width, growth)
        self.other = nn.Linear(input_width, growth, bias=False)
        self.edge = nn.Linear(EDGE_FEATURE_COUNT, growth, bias=False)
        self.second = nn.Linear(growth, growth)
        self.third = nn.Linear(2 * growth, growth)
        self.merge = build_mlp(3 * growth + input_width, width, width)
        for layer in (self.edge, self.second, self.third):
            nn.init.kaiming_normal_(layer.weight, a=0.5)

    def forward(self, features: Tensor, messages: Tensor, edges: Edges | None) -> Tensor:
        """Map (n, input_width) features to (n, width). `messages` is `self.other` of each neighbor, (K, n, growth).

        It is overwritten. Without `edges`, this is the published block, which uses max-pooling throughout.
        """
        if edges:
            messages = add_linear(align_feature_signs(messages, edges.normal_cosines), edges.features, self.edge.weight)
        first = F.silu(messages.add_(self.own(features)), inplace=True)
        second = F.silu(self.second(first), inplace=True)
        first_weight, second_weight = self.third.weight.chunk(2, 1)
        third = add_linear(F.linear(first, first_weight), second, second_weight)
        pooled = [layer.mean(0) * 2 if edges else layer.amax(0) for layer in (first, second)]
        merged: Tensor = self.merge(torch.cat([*pooled, third.amax(0) + self.third.bias, features], -1))
        return merged


class Encoder(nn.Module):
    def __init__(self, width: int, growth: int, dynamic: bool = False) -> None:
        """If `dynamic`, each block finds neighbors in feature space within a patch, as published."""
        super().__init__()
        self._dynamic = dynamic
        self.stem = build_mlp(NODE_FEATURE_COUNT, width, width)
        self.blocks = nn.ModuleList(DenseBlock(width * level, width, growth) for level in range(1, LEVEL_COUNT))

    def forward(self, graph: KnnGraph, on_step: StepCallback | None = None) -> Tensor:
        """Return (N, LEVEL_COUNT * width): the concatenated features of all levels."""
        features: Tensor = self.stem(graph.node_features)
        for block in self.blocks:
            assert isinstance(block, DenseBlock)
            features = torch.cat([features, self._run_block(block, graph, features, on_step)], -1)
        return features

    def _run_block(self, block: DenseBlock, graph: KnnGraph, features: Tensor, on_step: StepCallback | None) -> Tensor:
        messages = block.other(features)
        neighbors = _find_feature_neighbors(graph, features) if self._dynamic else graph.neighbors

        def run_chunk(rows: slice) -> Tensor:
            edges = None if self._dynamic else graph.compute_edges(rows)
            return block.forward(features[rows], gather_features(messages, neighbors[rows].T), edges)

        return run_in_chunks(len(features), run_chunk, on_step, EDGE_CHUNK_SIZE)


def _find_feature_neighbors(graph: KnnGraph, features: Tensor) -> Tensor:
    """Return (N, K) indices of the points with the most similar features in the same patch."""
    patches = features.detach().view(-1, graph.patch_size, features.shape[1])
    neighbor_count = graph.neighbors.shape[1]
    patch_indices = torch.cdist(patches, patches).topk(neighbor_count + 1, largest=False).indices[..., 1:]
    patch_starts = graph.patch_size * torch.arange(len(patches), device=features.device)
    return (patch_indices + patch_starts[:, None, None]).flatten(0, 1)
