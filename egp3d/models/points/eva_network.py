"""PU-EVA's network, in its published form and in the default form, which works in local frames.

The attributes that hold layers name the tensors in weight files, so they cannot be renamed.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from egp3d.models.points.encoder import LEVEL_COUNT, Encoder, add_linear, align_feature_signs, build_mlp
from egp3d.models.points.knn_graph import (
    EDGE_CHUNK_SIZE,
    EDGE_FEATURE_COUNT,
    KnnGraph,
    StepCallback,
    gather_features,
    run_in_chunks,
)

ANCHOR_COUNT = 12  # neighbors in each affine combination, and so the maximum number of distinct anchors
_ENCODER_WIDTH = 48
_ENCODER_GROWTH = 32
_FEATURE_WIDTH = 64
_KEY_WIDTH = 32
_REFINER_NEIGHBOR_COUNT = 3


class Form(NamedTuple):
    local: bool  # local frames, denoising and refinement; otherwise as published
    second_order: bool = True
    duplication: bool = False  # duplicated features with learned codes, instead of edge vectors


FORMS = {
    "default": Form(local=True),
    "published": Form(local=False),
    "first-order": Form(local=False, second_order=False),
    "duplication": Form(local=False, duplication=True),
}


class EdgeVectorExpansion(nn.Module):
    """One new point for each anchor: an affine combination of the neighbors, plus a second-order correction."""

    def __init__(self, form: Form) -> None:
        super().__init__()
        self._form = form
        output_width = 2 * _KEY_WIDTH + (_FEATURE_WIDTH if form.second_order else 0)  # queries, keys and values
        self.own = nn.Linear(_FEATURE_WIDTH, output_width)
        self.other = nn.Linear(_FEATURE_WIDTH, output_width, bias=False)
        self.edge = build_mlp(EDGE_FEATURE_COUNT, _KEY_WIDTH, output_width)
        if form.second_order:
            self.place = nn.Linear(3, _FEATURE_WIDTH)
            self.error = build_mlp(_FEATURE_WIDTH, _FEATURE_WIDTH, 3, output_gain=0.05)

    def forward(self, graph: KnnGraph, features: Tensor, rows: slice, anchors: Tensor) -> Tensor:
        """Return (n, R, 3) offsets in local frames, for (n, R) `anchors` that index each point's neighbors."""
        neighbors = graph.neighbors[rows, :ANCHOR_COUNT]
        edges = graph.compute_edges(rows, ANCHOR_COUNT)
        neighbor_features = gather_features(features, neighbors.T)
        if self._form.local:
            neighbor_features = align_feature_signs(neighbor_features, edges.normal_cosines)
        edge_vectors = add_linear(self.edge(edges.features), neighbor_features, self.other.weight)
        edge_vectors = edge_vectors.add_(self.own(features[rows])).transpose(0, 1)  # (n, K, C)
        queries, keys, values = edge_vectors.tensor_split([_KEY_WIDTH, 2 * _KEY_WIDTH], -1)
        queries = queries.gather(1, anchors[..., None].expand(-1, -1, _KEY_WIDTH))
        # The biases favor the anchor and the center point (the last logit), so that new points start out distinct.
        logits = queries @ keys.mT * (0.3 / _KEY_WIDTH**0.5) + 3 * F.one_hot(anchors, neighbors.shape[1])
        weights = F.pad(logits, (0, 1), value=3.5).softmax(-1)[..., :-1]
        offsets: Tensor = weights @ edges.features[..., :3].transpose(0, 1).contiguous() * 2
        if not self._form.second_order:
            return offsets
        context = weights @ values + values.amax(1, keepdim=True) / 2 + self.place(offsets)
        correction: Tensor = self.error(F.silu(context))
        return offsets + 0.3 * correction


class DuplicationExpansion(nn.Module):
    """The baseline that PU-EVA compares with: copies of each feature, distinguished by learned codes."""

    def __init__(self) -> None:
        super().__init__()
        self.codes = nn.Embedding(ANCHOR_COUNT, _FEATURE_WIDTH)
        self.head = build_mlp(_FEATURE_WIDTH, _FEATURE_WIDTH, _FEATURE_WIDTH, 3, output_gain=0.3)

    def forward(self, graph: KnnGraph, features: Tensor, rows: slice, anchors: Tensor) -> Tensor:
        offsets: Tensor = self.head(F.silu(features[rows, None] + self.codes.weight[: anchors.shape[1]]))
        return offsets


class SurfaceRefiner(nn.Module):
    """Projects nearby points onto the surface. The nearest input points each predict a displacement and a weight."""

    def __init__(self) -> None:
        super().__init__()
        self.place = nn.Linear(7, _FEATURE_WIDTH)
        self.head = build_mlp(_FEATURE_WIDTH, _FEATURE_WIDTH, _FEATURE_WIDTH // 2, 4, output_gain=0.05)
        self.own = nn.Linear(_FEATURE_WIDTH, _FEATURE_WIDTH)
        nn.init.kaiming_normal_(self.place.weight, a=0.5)

    def forward(
        self, graph: KnnGraph, features: Tensor, query_points: Tensor, on_step: StepCallback | None = None
    ) -> Tensor:
        """Return the projections of (M, 3) `query_points`."""
        context = self.own(features) + self.place.bias

        def project_chunk(rows: slice) -> Tensor:
            frames = graph.find_nearest_frames(query_points[rows], _REFINER_NEIGHBOR_COUNT)
            x, y, z = frames.to_local(query_points[rows].T.contiguous()[:, None])
            terms = torch.stack([x, y, z, x * x, y * y, x * y, (3 * z).tanh()]).movedim(0, -1)
            hidden = add_linear(gather_features(context, frames.indices), terms, self.place.weight)
            move_x, move_y, move_z, logits = self.head(F.silu(hidden, inplace=True)).movedim(-1, 0).contiguous()
            displacements = frames.to_world(torch.stack([move_x * 0.5, move_y * 0.5, move_z * 0.5 - z]))
            weights: Tensor = (4 * logits - 2 * (x * x + y * y + z * z)).softmax(0)
            return query_points[rows] + (displacements * weights).sum(1).T

        return run_in_chunks(len(query_points), project_chunk, on_step)


class EvaNetwork(nn.Module):
    def __init__(self, form: str = "default") -> None:
        super().__init__()
        self.form = FORMS[form]
        self.encoder = Encoder(_ENCODER_WIDTH, _ENCODER_GROWTH, dynamic=not self.form.local)
        self.squeeze = nn.Linear(LEVEL_COUNT * _ENCODER_WIDTH, _FEATURE_WIDTH)
        self.unit = DuplicationExpansion() if self.form.duplication else EdgeVectorExpansion(self.form)
        if self.form.local:
            self.refiner = SurfaceRefiner()

    def compute_features(self, graph: KnnGraph, on_step: StepCallback | None = None) -> Tensor:
        features: Tensor = self.squeeze(self.encoder(graph, on_step))
        return features

    def expand(self, graph: KnnGraph, features: Tensor, count: int, on_step: StepCallback | None = None) -> Tensor:
        """Return (N, count, 3) new points. Anchors are the nearest neighbors, or random ones in the published form."""

        def expand_chunk(rows: slice) -> Tensor:
            shape = graph.neighbors[rows, :ANCHOR_COUNT].shape
            order = torch.arange(shape[1]).expand(shape) if self.form.local else torch.rand(shape).argsort(1)
            anchors = order[:, torch.arange(count) % shape[1]].to(features.device)
            return graph.points[rows, None] + graph.to_world(rows, self.unit(graph, features, rows, anchors))

        return run_in_chunks(len(features), expand_chunk, on_step, EDGE_CHUNK_SIZE)
